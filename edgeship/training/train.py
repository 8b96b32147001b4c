"""One trainer for every recipe: data in, a run folder out."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import keras

from edgeship.datasets.tiles import find_table
from edgeship.errors import InputError, UsageError
from edgeship.evaluation.seen_tiles import SEEN_TILES, fingerprints
from edgeship.run import LOGS, PAGE, PLOTS, RANGE_TEST, Run, run_entries
from edgeship.storage import replacing_folder, write_file
from edgeship.training.fitting.fitter import Fitter, Lesson
from edgeship.training.fitting.range_test import Sweep, sweep
from edgeship.training.pages import plots
from edgeship.training.pages.html import run_page
from edgeship.training.recipe import CascadeRecipe, ChipCascadeRecipe, Recipe, SegmenterRecipe
from edgeship.training.result import Outcome
from edgeship.training.sources import Sources, land_pictures, split_chips, split_tiles
from edgeship.training.trainers.cascade import CascadeCourse
from edgeship.training.trainers.chip_cascade import ChipCascadeCourse
from edgeship.training.trainers.classifier import ClassifierCourse
from edgeship.training.trainers.segmenter import SegmenterCourse


class Course(Protocol):
    """A recipe's method, with its models built and its data at hand."""

    epochs: int

    def lessons(self) -> list[Lesson]:
        """The first lesson of each kind of network that it fits."""

    def run(self, fitter: Fitter) -> Outcome: ...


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
    with replacing_folder(out, run_entries) as folder:
        course = _course(recipe, sources, init, phases, weights)
        with closing(Fitter(recipe.name, folder / LOGS, course.epochs)) as fitter:
            outcome = course.run(fitter)
        if sources.chips and (table := find_table(sources.chips)):
            names = (*outcome.names["train"], *outcome.names["dev"])
            seen = fingerprints(table.parent / name for name in names)
            outcome = replace(outcome, notes={**outcome.notes, SEEN_TILES: seen})
        _save(outcome, folder)
    return outcome


def find_learning_rates(
    recipe: Recipe,
    sources: Sources,
    out: Path,
    *,
    init: str | Path | None = None,
    weights: str | None = None,
) -> list[Sweep]:
    """Plot the range test of each network into `out`, and keep nothing that was learnt."""
    lessons = _course(recipe, sources, init, None, weights).lessons()
    sweeps = [sweep(lesson, lesson.name or recipe.name) for lesson in lessons]
    write_file(out / RANGE_TEST, plots.range_test(sweeps))
    return sweeps


def _course(
    recipe: Recipe,
    sources: Sources,
    init: str | Path | None,
    phases: slice | None,
    weights: str | None,
) -> Course:
    if isinstance(recipe, CascadeRecipe) and (sources.chips or init):
        split = split_chips(sources.chips, recipe) if sources.chips else None
        return CascadeCourse(recipe, sources, split, init, phases, weights)
    if sources.chips is None:
        raise InputError(
            f"The data holds labelled frames and no chips, and {recipe.name} starts from chips. "
            "To fine-tune the ship detector on frames, use `edgeship train ships --init ships`."
        )
    if init or sources.dev_scenes:
        raise UsageError(f"--init and --dev are for the ship cascade, and not for {recipe.name}.")
    if isinstance(recipe, SegmenterRecipe):
        return SegmenterCourse(recipe, split_tiles(sources.chips, recipe), weights)
    split = split_chips(sources.chips, recipe)
    if isinstance(recipe, ChipCascadeRecipe):
        return ChipCascadeCourse(recipe, split, land_pictures(sources, recipe))
    assert not isinstance(recipe, CascadeRecipe)
    return ClassifierCourse(recipe, split, weights)


def _save(outcome: Outcome, folder: Path) -> None:
    recipe = outcome.recipe
    training = {
        "recipe": recipe.model_dump(mode="json"),
        "chips": {part: len(names) for part, names in outcome.names.items()},
        "keras": keras.__version__,
        **outcome.notes,
    }
    split = {part: names.tolist() for part, names in outcome.names.items()}
    stages = list(outcome.models)
    run = Run(folder, outcome.task, recipe.label, recipe.preprocessing, stages, training, split)
    for stage, model in outcome.models.items():
        model.save(run.model_file(stage))
    run.save(outcome.dev, outcome.figures())
    (folder / PAGE).write_text(run_page(outcome, folder / PLOTS), "utf-8")
