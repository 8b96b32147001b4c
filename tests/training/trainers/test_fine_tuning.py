"""Fine-tuning the shipped cascades on simulated frames."""

import json

import numpy as np
import pytest

from edgeship import Detector
from edgeship.datasets.simulator import simulate_harbour, simulate_sea
from edgeship.geometry import Box
from edgeship.run import load_run
from edgeship.training import recipe
from edgeship.training.sources import find_sources
from edgeship.training.train import train
from edgeship.training.trainers.fine_tuning import FineTuningChange
from support import (
    HARBOUR,
    SHIPS,
    assert_same_ships,
    shortened,
    write_picture,
)


@pytest.fixture(scope="module")
def tuned_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    for seed in range(4):
        frame = simulate_harbour(700, 400, seed=seed)
        write_picture(folder / "data" / f"{seed}.png", frame.pixels)
        sides = [np.ptp(ship.corners(), axis=0) for ship in frame.ships]
        lines = [
            f"0 {ship.x_px / 700} {ship.y_px / 400} {w / 700} {h / 400}"
            for ship, (w, h) in zip(frame.ships, sides, strict=True)
        ]
        (folder / "data" / f"{seed}.txt").write_text("\n".join(lines))
    brief = recipe.load_recipe(
        shortened("ships", folder, rounds=1, steps_a_round=3, learning_rate=2e-4)
    )
    train(brief, find_sources(folder / "data", "ship"), folder / "run", init="ships")
    return load_run(folder / "run")


@pytest.mark.recipes
def test_fine_tuning_round_trip(tuned_run, cli, tmp_path, detector):
    assert (len(tuned_run.training["scenes"]), tuned_run.training["dev_scenes"]["frames"]) == (3, 1)
    assert {"0.png", "lb_1.jpg"} < set(tuned_run.training["seen_frames"])
    assert cli("export", tuned_run.path, "-o", "bundle").code == 0
    tuned = Detector(tmp_path / "bundle", "native", threshold=0.5)
    assert_same_ships(tuned.detect(HARBOUR.pixels).detections, SHIPS, within_px=5)
    assert not np.array_equal(tuned.score_map(HARBOUR.pixels), detector.score_map(HARBOUR.pixels))


@pytest.mark.recipes
def test_fine_tuning_on_finer_pixels_keeps_large_ships_and_says_what_changed(cli, tmp_path):
    large = [Box(130, 110, 110, 17, 60), Box(340, 230, 90, 15, 150)]
    for seed in range(4):
        pixels = simulate_sea(480, 340, large, seed=seed).pixels.repeat(2, 0).repeat(2, 1)
        write_picture(tmp_path / "data" / f"{seed}.png", pixels)
    boxes = [2 * np.r_[np.min(s.corners(), axis=0), np.max(s.corners(), axis=0)] for s in large]
    labels = {"ships": [{"box": box.tolist()} for box in boxes]}
    (tmp_path / "data/labels.json").write_text(json.dumps({f"{n}.png": labels for n in range(4)}))
    (tmp_path / "fine.toml").write_text(
        'based_on = "ships"\njudge = false\npixel_size_m = 1.5\n[[fine_tuning]]\nrounds = 1\n'
        "steps_a_round = 2\nlearning_rate = 1e-4\nbatch = { composites = 1, scenes = 2 }\n"
    )
    ran = cli("train", "fine.toml", "--data", "data", "--init", "ships-fast", "-o", "run")
    assert "resampled to 3 m" in ran.err
    assert "on the 1 held-back frame." in ran.err
    header, before, after = ran.out.splitlines()
    assert header.endswith("300 m and over")
    assert (before.split()[0], after.split()[0]) == ("before", "after")
    assert after.endswith("2 of 2")
    assert "Before and after" in (tmp_path / "run" / "report.html").read_text()
    ran = cli("evaluate", "run", "--data", "data", "--json")
    assert "trained or tuned on 4 of these frames" in ran.err
    figures = json.loads(ran.out)
    assert (figures["model"]["engine"], figures["found"], figures["seen_before"]) == ("keras", 8, 4)


@pytest.mark.recipes
def test_fine_tuning_with_the_fast_recipe_drops_the_judge(tuned_run, tmp_path):
    fast = recipe.load_recipe("ships-fast")
    brief = fast.fine_tuning[0].model_copy(update={"rounds": 1, "steps_a_round": 1})
    sources = find_sources(tuned_run.path.with_name("data"), "ship")
    fast = fast.model_copy(update={"fine_tuning": (brief, *fast.fine_tuning[1:])})
    _, verifier = train(fast, sources, tmp_path / "run", init="ships").models
    assert (verifier.looks, verifier.passes_on) == (fast.looks, False)


def test_fine_tuning_that_did_harm_says_so():
    def figures(f1, short, long):
        lengths = {
            "0–100 m": {"found": short, "ships": 9},
            "200–300 m": {"found": long, "ships": 8},
        }
        return {"frames": 5, "f1": f1, "recall_by_length": lengths}

    lost = "It got worse for ships of 200–300 m: it finds 6 of 8, against 8 before."
    better = FineTuningChange(figures(0.7, 2, 8), figures(0.8, 7, 6)).verdict()
    assert better == f"F1 rose from 0.700 to 0.800 on the 5 held-back frames. {lost}"
    retuned = FineTuningChange(
        figures(0.7, 2, 8) | {"f1_retuned": 0.79}, figures(0.8, 2, 8)
    ).verdict()
    assert retuned.endswith("with no training, gives 0.790.")
    assert (
        "made the model worse" in FineTuningChange(figures(0.7, 2, 8), figures(0.6, 2, 8)).verdict()
    )


@pytest.mark.recipes
def test_fine_tuning_that_blows_up_says_so_without_numpy_warnings(
    tuned_run, cli, tmp_path, recwarn
):
    (tmp_path / "wild.toml").write_text(
        'based_on = "ships-fast"\n[[fine_tuning]]\nrounds = 2\nsteps_a_round = 4\n'
        "learning_rate = 50.0\nbatch = { composites = 1, scenes = 2 }\n"
    )
    data = tuned_run.path.with_name("data")
    ran = cli("train", "wild.toml", "--data", data, "--init", "ships-fast", "-o", "run")
    assert "made the model worse" in ran.err
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]
