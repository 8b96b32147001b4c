"""Training a screener and its verifier on chips alone, with negatives mined from empty frames.

This suits objects that are small, all of one size, and well covered by chips, as planes are.
"""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
from numpy.random import Generator

from edgeship.datasets.chips import Chips
from edgeship.datasets.painting import to_pixels
from edgeship.datasets.splits import Split
from edgeship.engines.protocol import sigmoid
from edgeship.engines.reference import ModelEngine
from edgeship.evaluation.metrics import chip_scores
from edgeship.geometry import Floats, Pixels
from edgeship.looks import ALL_FLIPS
from edgeship.run import DevData
from edgeship.scan.chips import cut_chips, cuts_at
from edgeship.scan.screeners import find_peaks
from edgeship.training.batches.targets import NEGATIVE, POSITIVE, chip_loss, screener_loss
from edgeship.training.fitting.fitter import Batches, Fitter, Learner, cosine_with_warmup
from edgeship.training.networks.cascade import CascadeNetworks
from edgeship.training.networks.stacks import grid_of, logits_of
from edgeship.training.recipe import ChipCascadeRecipe, ChipMix, Phase
from edgeship.training.result import TrainingResult

_FAINTEST_ALARM = 0.02
_MOST_ALARMS = 8192
_BATCH = 1024
_KEPT_A_ROUND = 1500
_HARD_SHARE = 0.2


class ChipCascadeTrainer:
    """The trainer of a chip cascade. `lands` are pictures in which there is nothing to find."""

    def __init__(
        self, recipe: ChipCascadeRecipe, split: Split[Chips], lands: Sequence[Pixels]
    ) -> None:
        keras.utils.set_random_seed(recipe.seed)
        self._recipe = recipe
        self._split = split
        self._lands = lands
        self._networks = CascadeNetworks.new(recipe, verifier_channels=1)
        self._images = np.asarray(split.train.images)
        self._labels = split.train.labels
        self._mined = self._images[~self._labels][:1]
        self._odds = np.full(len(self._labels), 1 / len(self._labels))
        self._rng = np.random.default_rng(recipe.seed)
        self.epochs = sum(phase.rounds for phase in recipe.phases)

    def learners(self) -> list[Learner]:
        return [self._learner(self._recipe.phases[0])]

    def run(self, fitter: Fitter) -> TrainingResult:
        recipe = self._recipe
        split = self._split
        models = self._networks.models(self._networks.stages(recipe))
        (first, screener), (second, verifier) = models.items()
        for phase in recipe.phases:
            learner = self._learner(phase)
            learner.compile(cosine_with_warmup(phase))
            for _ in range(phase.rounds):
                if fitter.history:
                    self._mine()
                fitter.epoch(learner, phase.steps_a_round)
        engine = ModelEngine(verifier)
        dev = np.asarray(split.dev.images)
        return TrainingResult.of_chips(
            recipe,
            "detect",
            {first: screener, replace(second, apart_px=recipe.apart_px): verifier},
            fitter.history,
            DevData(dev, split.dev.labels, extras=_augmented(self._rng, dev, first.step_px)),
            split,
            {name: chip_scores(engine, part.images) for name, part in split.parts().items()},
        )

    def _learner(self, phase: Phase[ChipMix]) -> Learner:
        return self._networks.learner(
            self._recipe, [screener_loss, chip_loss], self._batches(phase.batch)
        )

    def _batches(self, mix: ChipMix) -> Batches:
        rng = self._rng
        stride_px = grid_of(self._networks.screener).stride_px
        while True:
            chosen = rng.choice(len(self._labels), mix.chips, p=self._odds)
            mined = self._mined[rng.integers(len(self._mined), size=mix.mined)]
            images = _augmented(rng, np.concatenate([self._images[chosen], mined]), stride_px)
            labels = np.concatenate([self._labels[chosen], np.zeros(mix.mined, bool)])
            targets = np.zeros((len(labels), 1, 1, 2), np.float32)
            targets[:, 0, 0, POSITIVE], targets[:, 0, 0, NEGATIVE] = labels, ~labels
            yield images, (targets, targets)

    def _mine(self) -> None:
        """Keeps the false alarms that the networks score highest, and favours hard chips."""
        grid = grid_of(self._networks.screener)
        alarms = [self._mined[:0]]
        scores: list[Floats] = [np.empty(0)]
        for land in self._lands:
            heat = sigmoid(logits_of(self._networks.screener, land[None])[0, :, :, 0])
            peaks = find_peaks(heat, _FAINTEST_ALARM)
            cuts = cuts_at(peaks * grid.stride_px + grid.size_px // 2, grid.size_px)
            alarms.append(cut_chips(land, cuts, grid.size_px))
            scores.append(heat[peaks[:, 1], peaks[:, 0]])
        strongest = np.concatenate(alarms)[np.argsort(-np.concatenate(scores))[:_MOST_ALARMS]]
        worst = np.argsort(-self._scores(strongest))[:_KEPT_A_ROUND]
        self._mined = np.concatenate(
            [self._mined, strongest[worst], strongest[: _KEPT_A_ROUND // 2]]
        )
        errors = np.abs(self._scores(self._images) - self._labels) + 1e-6
        self._odds = _HARD_SHARE * errors / errors.sum() + (1 - _HARD_SHARE) / len(errors)

    def _scores(self, chips: Pixels) -> Floats:
        parts = (chips[start : start + _BATCH] for start in range(0, len(chips), _BATCH))
        logits = [logits_of(self._networks.verifier, part).ravel() for part in parts]
        return sigmoid(np.concatenate([np.empty(0), *logits]))


def _augmented(rng: Generator, chips: Pixels, stride_px: int) -> Pixels:
    """Flips and recolours chips, and shifts them as far as a window can be off centre.

    A few get a black side, as at a frame's edge.
    """
    count = len(chips)
    size = chips.shape[1]
    shift = stride_px // 2
    padded = np.pad(chips, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "reflect")
    pitch = padded.shape[1]
    shifts = rng.integers(-shift, shift + 1, (count, 2)) * (rng.random((count, 1)) < 0.7)
    centres = pitch // 2 + shifts + np.arange(count)[:, None] * (0, pitch)
    flips = rng.integers(ALL_FLIPS + 1, size=count)
    moved = cut_chips(padded.reshape(-1, pitch, 3), cuts_at(centres, size, 1, flips), size)
    mean = moved.mean(axis=(1, 2, 3), keepdims=True, dtype=np.float32)
    contrast = np.exp(rng.normal(0, 0.15, (count, 1, 1, 1))).astype(np.float32)
    light = rng.normal(0, 10, (count, 1, 1, 1)) + rng.normal(0, 3, (count, 1, 1, 3))
    augmented = to_pixels((moved - mean) * contrast + (mean + light.astype(np.float32)))
    for number in np.flatnonzero(rng.random(count) < 0.04):
        np.rot90(augmented[number], int(rng.integers(4)))[: rng.integers(1, size // 2)] = 0
    return augmented
