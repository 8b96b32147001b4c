"""The ship cascade, trained briefly from simulated chips."""

import pytest

from edgeship.datasets.labels import Scene, Ship
from edgeship.run import load_run
from edgeship.training import recipe
from edgeship.training.sources import Sources
from edgeship.training.train import train
from edgeship.training.trainers.cascade import _hold_back
from support import (
    shortened,
    write_chips,
)


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    return write_chips(tmp_path_factory.mktemp("chips"), 60)


@pytest.fixture(scope="module")
def cascade_run(chips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascade")
    brief = shortened("ships", folder, rounds=1, steps_a_round=2)
    phases = slice(3)  # the stacks, the judge and the stacks again; later phases repeat those
    train(
        recipe.load_recipe(brief), Sources(chips), folder / "run", phases=phases, weights="random"
    )
    return load_run(folder / "run")


@pytest.mark.recipes
def test_cascade_is_trained_from_chips_alone_and_never_on_its_test_scenes(cascade_run):
    assert [stage.name for stage in cascade_run.stages] == ["screener", "verifier", "judge"]
    train_ids, dev_ids, test_ids = (
        {n.split("__")[1] for n in part} for part in cascade_run.split.values()
    )
    assert test_ids
    assert not train_ids & (dev_ids | test_ids)


@pytest.mark.recipes
def test_fast_recipe_trains_the_same_stacks_and_no_judge(chips, tmp_path):
    fast, full = recipe.load_recipe("ships-fast"), recipe.load_recipe("ships")
    assert (fast.judge, fast.verifier, fast.phases) == (None, full.verifier, full.phases)
    brief = [
        phase.model_copy(update={"rounds": 1, "steps_a_round": 1}) for phase in fast.phases[:2]
    ]
    result = train(
        fast.model_copy(update={"phases": tuple(brief)}), Sources(chips), tmp_path / "run"
    )
    assert [(s.name, s.passes_on) for s in result.models] == [
        ("screener", True),
        ("verifier", False),
    ]


def test_frames_that_the_model_has_learnt_from_are_not_held_back(tmp_path):
    scenes = [Scene(tmp_path / f"{n}.png", (Ship((0, 0, 9, 9)),)) for n in range(12)]
    _, held = _hold_back(scenes, 0, {f"{n}.png" for n in range(9)})
    assert held == scenes[9:]
