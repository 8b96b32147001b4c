"""One trainer for every recipe: data in, a run folder out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from edgeship.bundle import Stage
from edgeship.datasets.scenes import Scene
from edgeship.datasets.splits import Split
from edgeship.engines.reference import ModelEngine
from edgeship.errors import InputError, UsageError
from edgeship.evaluation import metrics
from edgeship.run import LOGS, PAGE, PLOTS, DevData, Run, run_entries
from edgeship.storage import replacing_folder
from edgeship.training import cascade, thresholds
from edgeship.training.architectures import build_classifier
from edgeship.training.backbones import RANDOM
from edgeship.training.classifier import fit_classifier
from edgeship.training.fitting import Fitter
from edgeship.training.materials import Backdrop, Materials
from edgeship.training.outcome import Outcome
from edgeship.training.pages import run_page
from edgeship.training.recipe import CascadeRecipe, ClassifierRecipe, Phase, Recipe
from edgeship.training.sources import Sources, split_chips

_HELD_BACK_SHARE = 0.25


def train(
    recipe: Recipe,
    sources: Sources,
    out: Path,
    *,
    init: str | Path | None = None,
    phases: slice | None = None,
    weights: str | None = None,
) -> Outcome:
    """Write a run to `out`, replacing an earlier one only once this one is whole.

    `init` is a cascade to fine-tune or, with a choice of the recipe's `phases`, to go on from.
    `weights` is where a backbone's come from.
    """
    if (init or sources.dev_scenes) and isinstance(recipe, ClassifierRecipe):
        raise UsageError(f"--init and --dev are for a cascade, and {recipe.name} is a classifier.")
    if sources.chips is None and not init:
        raise InputError(
            f"The data holds labelled frames and no chips, and {recipe.name} starts from chips. "
            "To fine-tune the ship detector on frames, use `edgeship train ships --init ships`."
        )
    split = split_chips(sources.chips, recipe) if sources.chips else None
    with replacing_folder(out, run_entries) as folder:
        if isinstance(recipe, CascadeRecipe):
            course = (
                recipe.phases[phases]
                if phases
                else (recipe.fine_tuning,)
                if init
                else recipe.phases
            )
            outcome = _train_cascade(recipe, course, sources, split, init, folder)
        else:
            assert split is not None
            outcome = _train_classifier(recipe, split, weights, folder)
        _save(outcome, folder)
    return outcome


def _train_classifier(
    recipe: ClassifierRecipe, split: Split, weights: str | None, folder: Path
) -> Outcome:
    classifier = build_classifier(recipe, weights)
    fitter = Fitter(recipe.name, folder / LOGS, recipe.epochs)
    scores = fit_classifier(classifier, recipe, split, fitter)
    stage = Stage("verifier", recipe.chip_px, ("score",), threshold=0.5)
    dev = DevData(split.dev.images, split.dev.labels, extras=split.dev.images[:0])
    notes = {"backbone_weights": "random"} if weights == RANDOM else {}
    models = {stage: classifier.fused()}
    return Outcome(recipe, "classify", models, fitter.history, split, scores, dev, notes)


def _train_cascade(
    recipe: CascadeRecipe,
    phases: Sequence[Phase],
    sources: Sources,
    split: Split | None,
    init: str | Path | None,
    folder: Path,
) -> Outcome:
    keras.utils.set_random_seed(recipe.seed)
    stacks = cascade.Stacks.load(init) if init else cascade.Stacks.new(recipe)
    if split and init and stacks.past["recipe"]["split"] != recipe.split.model_dump(mode="json"):
        raise UsageError(
            f"{init} was trained on another split, so it may have seen this one's test chips. "
            "Use its split."
        )
    # Without chips, frames are held back to calibrate on and, failing --dev, for the threshold.
    scenes, held_back = (sources.scenes, []) if split else _hold_back(sources.scenes, recipe.seed)
    dev_scenes = sources.dev_scenes or held_back

    def materials(part: str, scenes: Sequence[Scene], lands: Sequence[Scene] = ()) -> Materials:
        real = Materials.of_chips(split.parts()[part]) if split else Materials()
        return replace(
            real,
            scenes=[Backdrop.of_scene(scene, recipe.pixel_size_m) for scene in scenes],
            lands=[Backdrop.of_scene(land, recipe.pixel_size_m) for land in lands],
        )

    fitter = Fitter(recipe.name, folder / LOGS, sum(phase.rounds for phase in phases))
    cascade.fit_cascade(stacks, recipe, phases, materials("train", scenes, sources.lands), fitter)

    notes: dict[str, Any] = {
        "started_from": Path(init).name if init else None,
        "scenes": [scene.path.name for scene in scenes],
        "seen_frames": sorted(
            {scene.path.name for scene in (*sources.scenes, *dev_scenes)}
            | {*stacks.past.get("seen_frames", ())}
        ),
    }
    threshold = stacks.past.get("threshold", recipe.threshold)
    if dev_scenes:
        models = stacks.stages(recipe.screener_threshold, threshold)
        threshold, notes["dev_scenes"] = thresholds.choose(models, dev_scenes, recipe)
    models = stacks.stages(recipe.screener_threshold, threshold)
    verifier = ModelEngine(list(models.values())[-1])
    parts = split.parts() if split else {}
    scores = {name: metrics.chip_scores(verifier, part.images) for name, part in parts.items()}
    dev = cascade.dev_data(materials("dev", held_back), recipe)
    return Outcome(recipe, "detect", models, fitter.history, split, scores, dev, notes)


def _hold_back(scenes: Sequence[Scene], seed: int) -> tuple[list[Scene], list[Scene]]:
    """A quarter of the frames that have ships, and a quarter of the others."""
    rng, held = np.random.default_rng(seed), set()
    with_ships = [scene for scene in scenes if scene.ships]
    if len(with_ships) < 2:
        raise InputError(
            "Fewer than two frames have ships, and one must be held back to choose the threshold "
            "on. Label more frames, or cut one in two."
        )
    for group in (with_ships, [scene for scene in scenes if not scene.ships]):
        count = max(round(_HELD_BACK_SHARE * len(group)), group is with_ships)
        held |= {group[i] for i in rng.permutation(len(group))[:count]}
    return [s for s in scenes if s not in held], [s for s in scenes if s in held]


def _save(outcome: Outcome, folder: Path) -> None:
    recipe, parts = outcome.recipe, outcome.split.parts() if outcome.split else {}
    figures = outcome.figures()
    training = {
        "recipe": recipe.model_dump(mode="json"),
        "chips": {name: len(part) for name, part in parts.items()},
        "keras": keras.__version__,
        **outcome.notes,
    }
    names = {name: part.names.tolist() for name, part in parts.items()}
    run = Run(
        folder,
        outcome.task,
        recipe.label,
        recipe.pixel_size_m,
        list(outcome.models),
        training,
        names,
    )
    for stage, model in outcome.models.items():
        model.save(run.model_file(stage))
    run.save(outcome.dev, figures)
    (folder / PAGE).write_text(run_page(outcome, folder / PLOTS), "utf-8")
