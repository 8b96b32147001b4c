"""The first stage, which scores every window and takes the peaks as candidates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from edgeship.engines import native
from edgeship.engines.protocol import Engine
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.scan.chips import ChipScorer, cuts_at

OFF_THE_MAP = -1  # the score of a window that is no candidate, and beats no neighbour
# The steps to a window and its eight neighbours, in reading order.
_DOWN, _RIGHT = np.indices((3, 3)).reshape(2, 9) - 1
# Finding all plain windows takes a fifth as long as scoring them with AVX-512, and each busy one
# needs the pixels of a hundred. So skipping pays only if a sample has no more than this share.
_BUSY_SHARE = 0.35
_SAMPLES_PER_SIDE, _MIN_SAMPLE_STEP = 8, 8


@dataclass(frozen=True)
class Screener(ABC):
    """Scores the windows of `size_px` that lie wholly inside a picture, `stride_px` apart."""

    size_px: int
    stride_px: int
    threshold: float

    rows_per_push: ClassVar[int | None] = None
    """How many rows to hand over at a time, so that slow work can show its progress."""

    def windows(self, extent_px: int) -> int:
        """Returns how many windows fit along a side of that length."""
        return max(0, (extent_px - self.size_px) // self.stride_px + 1)

    def score_map(self, pixels: Pixels) -> Floats:
        """Returns the score of each window, shaped (rows, columns)."""
        rows, columns = map(self.windows, pixels.shape[:2])
        if not rows or not columns:
            return np.zeros((rows, columns), np.float32)
        return self._score(pixels, rows, columns)

    def candidates_map(self, pixels: Pixels) -> Floats:
        """Returns the map to seek peaks in: `score_map`, perhaps with plain water set to 0."""
        return self.score_map(pixels)

    @abstractmethod
    def _score(self, pixels: Pixels, rows: int, columns: int) -> Floats: ...


@dataclass(frozen=True)
class DenseScreener(Screener):
    """A network that scores all windows in one pass.

    With `cutoffs`, a window with as little contrast as plain water is no candidate. Where most are
    like that, they are not even computed.
    """

    engine: Engine
    cutoffs: tuple[float, ...] = ()

    def candidates_map(self, pixels: Pixels) -> Floats:
        scores = self.score_map(pixels)
        engine = self.engine
        if self.cutoffs and isinstance(engine, native.NativeEngine):
            likely = scores >= self.threshold
            scores[likely & ~self._has_contrast(engine, pixels, likely)] = 0
        return scores

    def _score(self, pixels: Pixels, rows: int, columns: int) -> Floats:
        engine = self.engine
        if self.cutoffs and isinstance(engine, native.NativeEngine):
            pixels = native.packed_rows(pixels)
            sample = np.zeros((rows, columns), bool)
            sample[_sampled(rows), _sampled(columns)] = True
            busy = np.count_nonzero(self._has_contrast(engine, pixels, sample))
            if busy <= _BUSY_SHARE * np.count_nonzero(sample):
                marks = self._has_contrast(engine, pixels, True)
                return engine.run(pixels[None], marks[None])["score"][0, :, :, 0]
        return self.engine.run(pixels[None])["score"][0, :, :, 0]

    def _has_contrast(
        self, engine: native.NativeEngine, pixels: Pixels, among: NDArray[np.bool_] | bool
    ) -> NDArray[np.bool_]:
        return native.features(pixels, engine.stage, self.cutoffs, engine.threads, among)


def _sampled(count: int) -> slice:
    """Returns an evenly spread sample of that many rows or columns."""
    step = min(count, max(_MIN_SAMPLE_STEP, count // _SAMPLES_PER_SIDE))
    return slice(step // 2, None, step)


@dataclass(frozen=True)
class ExhaustiveScreener(Screener):
    """A chip classifier, run on every window in turn."""

    scorer: ChipScorer
    threads: int

    rows_per_push = 64

    def cuts(self, rows: int, columns: int) -> Integers:
        """Returns the cut of each window in a grid, in reading order."""
        grid = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
        return cuts_at(grid * self.stride_px + self.size_px // 2, self.size_px)

    def _score(self, pixels: Pixels, rows: int, columns: int) -> Floats:
        outputs = self.scorer.score(pixels, self.cuts(rows, columns), self.threads)
        return outputs["score"].reshape(rows, columns)


def find_peaks(scores: Floats, threshold: float) -> Integers:
    """Returns the (column, row) of each local maximum that reaches the threshold.

    The first and last rows serve only as neighbours.
    """
    width = scores.shape[1]
    flat = scores.reshape(-1)
    at = np.flatnonzero(flat[width : len(flat) - width] >= threshold) + width
    if len(at):
        around = flat.take(at[:, None] + _DOWN * width + _RIGHT, mode="clip")
        beside = at[:, None] % width + _RIGHT
        around[(beside < 0) | (beside >= width)] = OFF_THE_MAP
        at = at[is_peak(around, threshold)]
    return np.stack([at % width, at // width], axis=-1)


def is_peak(around: Floats, threshold: float) -> NDArray[np.bool_]:
    """Returns whether each window is a local maximum. Of equal neighbours, the first wins.

    A row of `around` has nine scores in reading order, with the window's own in the middle.
    """
    scores = np.ascontiguousarray(around.T)  # NumPy is slow along a short last axis
    own = scores[4]
    beats_earlier = own > scores[:4].max(axis=0)
    matches_later = own >= scores[5:].max(axis=0)
    return np.asarray((own >= threshold) & beats_earlier & matches_later)
