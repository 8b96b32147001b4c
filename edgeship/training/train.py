"""The entry point of training: a recipe and data go in, and a run folder comes out."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import keras

from edgeship.console import say
from edgeship.datasets.tiles import find_table
from edgeship.errors import InputError, UsageError
from edgeship.evaluation.seen_tiles import SEEN_TILES, fingerprints
from edgeship.run import LOGS, PAGE, PLOTS, RANGE_TEST, Run, run_entries
from edgeship.storage import replacing_folder, write_file
from edgeship.training.fitting.fitter import Fitter, Learner
from edgeship.training.fitting.range_test import Sweep, sweep
from edgeship.training.pages import plots
from edgeship.training.pages.html import run_page
from edgeship.training.recipe import CascadeRecipe, ChipCascadeRecipe, Recipe, SegmenterRecipe
from edgeship.training.result import TrainingResult
from edgeship.training.sources import Sources, land_pictures, split_chips, split_tiles
from edgeship.training.trainers.cascade import CascadeTrainer
from edgeship.training.trainers.chip_cascade import ChipCascadeTrainer
from edgeship.training.trainers.classifier import ClassifierTrainer
from edgeship.training.trainers.segmenter import SegmenterTrainer


class Trainer(Protocol):
    """The interface of the trainer for each method, once it has its networks and its data."""

    epochs: int

    def learners(self) -> list[Learner]:
        """Returns the first learner of each kind of network, for the range test."""

    def run(self, fitter: Fitter) -> TrainingResult:
        """Fits the networks and chooses their thresholds."""


def train(
    recipe: Recipe,
    sources: Sources,
    out: Path,
    *,
    init: str | Path | None = None,
    phases: slice | None = None,
    weights: str | None = None,
) -> TrainingResult:
    """Trains a recipe into `out`. An earlier run there is replaced only once this one is whole.

    `init` is a cascade to fine-tune or, with a choice of the recipe's `phases`, to go on from.
    `weights` says where a backbone's weights come from.
    """
    with replacing_folder(out, run_entries) as folder:
        trainer = _trainer_for(recipe, sources, init, phases, weights)
        say(f"Training {recipe.name}. A line follows each epoch, of at most {trainer.epochs}.")
        fitter = Fitter(recipe.name, folder / LOGS, trainer.epochs)
        with closing(fitter), _without_overflow_warnings():
            result = trainer.run(fitter)
        if sources.chips and (table := find_table(sources.chips)):
            names = (*result.names["train"], *result.names["dev"])
            seen = fingerprints(table.parent / name for name in names)
            result = replace(result, notes={**result.notes, SEEN_TILES: seen})
        _save(result, folder)
    return result


def find_learning_rates(
    recipe: Recipe,
    sources: Sources,
    out: Path,
    *,
    init: str | Path | None = None,
    weights: str | None = None,
) -> list[Sweep]:
    """Plots the range test of each network into `out`, and keeps no model."""
    learners = _trainer_for(recipe, sources, init, None, weights).learners()
    sweeps = [sweep(learner, learner.name or recipe.name) for learner in learners]
    write_file(out / RANGE_TEST, plots.range_test(sweeps))
    return sweeps


@contextmanager
def _without_overflow_warnings() -> Iterator[None]:
    """Hides NumPy's warnings on the huge outputs of a diverged network, whose figures say more.

    `np.errstate` would not reach the threads that scan the dev frames.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(overflow|invalid value) encountered", RuntimeWarning)
        yield


def _trainer_for(
    recipe: Recipe,
    sources: Sources,
    init: str | Path | None,
    phases: slice | None,
    weights: str | None,
) -> Trainer:
    if isinstance(recipe, CascadeRecipe) and (sources.chips or init):
        split = split_chips(sources.chips, recipe) if sources.chips else None
        return CascadeTrainer(recipe, sources, split, init, phases, weights)
    if sources.chips is None:
        raise InputError(
            f"The data holds labelled frames and no chips, and {recipe.name} starts from chips. "
            "To fine-tune the ship detector on frames, use `edgeship train ships --init ships`."
        )
    if init or sources.dev_scenes:
        raise UsageError(f"--init and --dev are for the ship cascade, and not for {recipe.name}.")
    if isinstance(recipe, SegmenterRecipe):
        return SegmenterTrainer(recipe, split_tiles(sources.chips, recipe), weights)
    split = split_chips(sources.chips, recipe)
    if isinstance(recipe, ChipCascadeRecipe):
        return ChipCascadeTrainer(recipe, split, land_pictures(sources, recipe))
    assert not isinstance(recipe, CascadeRecipe)
    return ClassifierTrainer(recipe, split, weights)


def _save(result: TrainingResult, folder: Path) -> None:
    recipe = result.recipe
    training = {
        "recipe": recipe.model_dump(mode="json"),
        "chips": {part: len(names) for part, names in result.names.items()},
        "keras": keras.__version__,
        **result.notes,
    }
    split = {part: names.tolist() for part, names in result.names.items()}
    stages = list(result.models)
    run = Run(folder, result.task, recipe.label, recipe.preprocessing, stages, training, split)
    for stage, model in result.models.items():
        model.save(run.model_file(stage))
    run.save(result.dev, result.figures())
    (folder / PAGE).write_text(run_page(result, folder / PLOTS), "utf-8")
