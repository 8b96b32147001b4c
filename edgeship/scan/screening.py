"""The first stage: a score for every window, and the peaks among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edgeship.engines import native
from edgeship.engines.protocol import Engine
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.scan.chips import ChipScorer, cuts_at

# The steps to a window's eight neighbours, in reading order.
_DOWN, _RIGHT = np.array([(-1, -1, -1, 0, 0, 1, 1, 1), (-1, 0, 1, -1, 1, -1, 0, 1)])
_COMES_FIRST = np.arange(8) < 4


@dataclass(frozen=True)
class Screener(ABC):
    """Scores the windows of `size_px` that lie wholly inside a picture, `stride_px` apart."""

    size_px: int
    stride_px: int
    threshold: float

    rows_a_pass: ClassVar[int | None] = None
    """How many rows to hand over at a time, so that slow work can show its progress."""

    def windows(self, extent_px: int) -> int:
        return max(0, (extent_px - self.size_px) // self.stride_px + 1)

    def score_map(self, pixels: Pixels) -> Floats:
        rows, columns = map(self.windows, pixels.shape[:2])
        if not rows or not columns:
            return np.zeros((rows, columns), np.float32)
        return self._score(pixels, rows, columns)

    @abstractmethod
    def _score(self, pixels: Pixels, rows: int, columns: int) -> Floats: ...


@dataclass(frozen=True)
class DenseScreener(Screener):
    """A network that scores all windows in one pass."""

    engine: Engine

    def _score(self, pixels: Pixels, rows: int, columns: int) -> Floats:
        return self.engine.run(pixels[None])["score"][0, :, :, 0]


@dataclass(frozen=True)
class SkippingScreener(Screener):
    """The same network, run only where there is more than plain water. Other windows score 0."""

    engine: native.NativeEngine

    def _score(self, pixels: Pixels, rows: int, columns: int) -> Floats:
        pixels, stage = native.packed_rows(pixels), self.engine.stage
        marks = native.features(pixels, stage, stage.cutoffs, self.engine.threads)
        return self.engine.run(pixels[None], marks[None])["score"][0, :, :, 0]


@dataclass(frozen=True)
class ExhaustiveScreener(Screener):
    """A chip classifier, run on every window in turn."""

    scorer: ChipScorer

    rows_a_pass = 64

    def _score(self, pixels: Pixels, rows: int, columns: int) -> Floats:
        grid = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
        cuts = cuts_at(grid * self.stride_px + self.size_px // 2, self.size_px)
        return self.scorer.score(pixels, cuts)["score"].reshape(rows, columns)


def find_peaks(scores: Floats, threshold: float) -> Integers:
    """(column, row) of each local maximum, leaving out the first and last rows.

    Those two rows are only neighbours. Of equal neighbours, the first in reading order wins.
    """
    width = scores.shape[1]
    flat = scores.reshape(-1)
    at = np.flatnonzero(flat[width : len(flat) - width] >= threshold) + width
    if len(at):
        others = flat.take(at[:, None] + _DOWN * width + _RIGHT, mode="clip")
        own, beside = flat[at, None], at[:, None] % width + _RIGHT
        higher = np.where(_COMES_FIRST, own > others, own >= others)
        at = at[(higher | (beside < 0) | (beside >= width)).all(axis=1)]
    return np.stack([at % width, at // width], axis=-1)
