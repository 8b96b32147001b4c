"""Resamples frames to the model's pixel size, a few rows at a time."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeship import _native
from edgeship.errors import InputError
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.preprocessing import Preprocessing

# As multiples of the model's pixel size. Pixels are measured, so the limits leave a little slack.
_FINEST = 1 / 30
_COARSEST = 2.5
_SLACK = 1.02
# A model is trained on pixels this much larger and smaller than its own.
_CLOSE_ENOUGH = 1.12
# Fine pixels are first averaged in whole groups, which is quicker. That leaves the bicubic filter
# to shrink by at least _LAST_STEP.
_LAST_STEP = 2.0
_LARGEST_GROUP = 16


def zoom_for(
    name: str, pixel_size_m: tuple[float, float], model: Preprocessing
) -> tuple[float, float]:
    """Returns the scanned pixels for each of the frame's, along a row and down a column."""
    finest_m = _FINEST * model.scanned_m
    coarsest_m = _COARSEST * model.detail_m
    if max(pixel_size_m) > coarsest_m * _SLACK:
        raise InputError(
            f"{name} has pixels of {max(pixel_size_m):.3g} m, too coarse for a model that needs "
            f"{coarsest_m:g} m or finer. Choose a model for coarser pixels or, if that size is "
            "wrong, give the true one with --gsd."
        )
    if min(pixel_size_m) < finest_m / _SLACK**2:
        raise InputError(
            f"{name} has pixels of {min(pixel_size_m):.3g} m, finer than the {finest_m:.3g} m "
            "that can be read. Shrink it or, if that size is wrong, give the true one with --gsd."
        )
    across, down = (size / model.scanned_m for size in pixel_size_m)
    low, high = sorted((across, down))
    close = low > 1 / _CLOSE_ENOUGH and high < _CLOSE_ENOUGH and high / low < 1.03
    return (1.0, 1.0) if close else (across, down)


class Taps(NamedTuple):
    """A filter: for each output line, the weights of the input lines from `first` on."""

    first: Integers
    weights: NDArray[np.int16]


class Resampler:
    """A bicubic filter in integers, whose output does not depend on how the input is cut up."""

    def __init__(self, width_px: int, zoom: tuple[float, float], threads: int = 1) -> None:
        self.width_px = scaled(width_px, zoom[0])
        self._is_needed = zoom != (1, 1)
        self._row_zoom = zoom[1]
        self._threads = threads
        self._unaveraged = np.empty((0, width_px, 3), np.uint8)
        # Averaged in groups and filtered along the rows, from row `_first` of those on.
        self._rows = np.empty((0, self.width_px, 3), np.uint8)
        self._first = self._made = self._seen_px = 0
        if self._is_needed:
            self._group_width, self._group_height = map(_group_for, zoom)
            self._zoom = zoom[1] * self._group_height
            self._groups = -(-width_px // self._group_width)
            self._across = bicubic(range(self.width_px), zoom[0] * self._group_width, self._groups)

    def push(self, rows: Pixels) -> Pixels:
        """Takes input rows, and returns the output rows that they complete."""
        if not self._is_needed:
            return rows
        self._seen_px += len(rows)
        # Only as many rows are copied as complete a group.
        lacking = min(-len(self._unaveraged) % self._group_height, len(rows))
        waiting = np.concatenate([self._unaveraged, rows[:lacking]])
        rows = rows[lacking:]
        if len(waiting) % self._group_height:
            self._unaveraged = waiting
        else:
            whole = len(rows) - len(rows) % self._group_height
            self._hold(waiting, rows[:whole])
            self._unaveraged = rows[whole:].copy()
        held = self._first + len(self._rows)
        return self._resample_down(int((held - _support(self._zoom) - 1) * self._zoom))

    def flush(self) -> Pixels:
        """Returns the output rows that are left at the end of the frame."""
        if not self._is_needed:
            return self._rows
        self._hold(self._unaveraged)
        self._unaveraged = self._unaveraged[:0]
        return self._resample_down(scaled(self._seen_px, self._row_zoom) if self._seen_px else 0)

    def _hold(self, *parts: Pixels) -> None:
        """Averages and filters whole groups of rows, or the short last one, and keeps them."""
        self._rows = np.concatenate([self._rows, *map(self._resample_across, parts)])

    def _resample_across(self, rows: Pixels) -> Pixels:
        height = -(-len(rows) // self._group_height)
        means = rows
        narrow = np.empty((height, self.width_px, 3), np.uint8)
        if not height:
            return narrow
        if self._group_height * self._group_width > 1:
            means = np.empty((height, self._groups, 3), np.uint8)
            _native.average(rows[None], self._group_height, self._group_width, means, self._threads)
        _native.filter_across(means[None], *self._across, narrow, self._threads)
        return narrow

    def _resample_down(self, end: int) -> Pixels:
        """Returns the output rows that have not yet been made, up to row `end`."""
        made = np.empty((max(0, end - self._made), self.width_px, 3), np.uint8)
        if len(made):
            first, weights = bicubic(
                range(self._made, end), self._zoom, self._first + len(self._rows)
            )
            first -= self._first
            _native.filter_down(self._rows[None], first, weights, made, self._threads)
            done = int(first[-1])
            self._rows = self._rows[done:]
            self._first = self._first + done
            self._made = end
        return made


def bicubic(lines: range, zoom: float, inputs: int) -> Taps:
    """Returns the filter for some output lines. Near an edge, it uses only the lines that exist."""
    support = _support(zoom)
    centres = (np.array(lines) + 0.5) / zoom
    count = min(math.ceil(2 * support), inputs)
    first = np.floor(centres - support + 0.5).astype(np.int64).clip(0, inputs - count)
    distances = np.abs(first[:, None] + np.arange(count) + 0.5 - centres[:, None])
    sums = _catmull_rom(2 * distances / support).cumsum(axis=1)
    # Rounding the running sum keeps the total exact.
    sums = np.rint(sums / sums[:, -1:] * _native.WEIGHT_ONE)
    return Taps(first, np.diff(sums, prepend=0).astype(np.int16))


def _catmull_rom(x: Floats) -> Floats:
    near = (1.5 * x - 2.5) * x**2 + 1
    far = ((2.5 - 0.5 * x) * x - 4) * x + 2
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _support(zoom: float) -> float:
    """Returns how many input lines the filter reaches to each side."""
    return 2 * max(1, 1 / zoom)


def _group_for(zoom: float) -> int:
    return min(max(1, int(1 / (_LAST_STEP * zoom) + 1e-6)), _LARGEST_GROUP)


def scaled(extent_px: float, zoom: float) -> int:
    """Returns a length in pixels after zooming, which is at least 1."""
    return max(1, round(extent_px * zoom))
