"""Frames brought to the model's pixel size, a few rows at a time."""

import math
from functools import partial

import numpy as np
from PIL import Image

from edgeship.ahead import side_by_side
from edgeship.errors import InputError
from edgeship.geometry import Pixels

# As multiples of the model's pixel size. Pixels are measured, so the limits leave a little slack.
_FINEST, _COARSEST, _SLACK = 1 / 30, 2.5, 1.02
# A model is trained on pixels this much larger and smaller than its own.
_CLOSE_ENOUGH = 1.12
_BLOCK_ROWS, _AVERAGED_ROWS = 32, 16
# Fine pixels are first averaged in whole groups, which is quicker, down to this much too large.
_LAST_STEP = 2.0


def zoom_for(name: str, pixel_size_m: tuple[float, float], model_m: float) -> tuple[float, float]:
    """Scanned pixels for each of the frame's, along a row and down a column."""
    across, down = (size / model_m for size in pixel_size_m)
    low, high = sorted((across, down))
    if high > _COARSEST * _SLACK:
        raise InputError(
            f"{name} has pixels of {high * model_m:.3g} m, too coarse for a model that needs "
            f"{_COARSEST * model_m:g} m or finer. If that size is wrong, give --gsd."
        )
    if low < _FINEST / _SLACK**2:
        raise InputError(
            f"{name} has pixels of {low * model_m:.3g} m, finer than the {_FINEST * model_m:.3g} m "
            "that can be read. Shrink it or, if that size is wrong, give the true one with --gsd."
        )
    close = low > 1 / _CLOSE_ENOUGH and high < _CLOSE_ENOUGH and high / low < 1.03
    return (1.0, 1.0) if close else (across, down)


class Resampler:
    """Output is made in fixed blocks, so it does not depend on how the input is cut up."""

    def __init__(self, width_px: int, zoom: tuple[float, float], threads: int = 1) -> None:
        self.width_px = scaled(width_px, zoom[0])
        self._is_needed, self._threads = zoom != (1, 1), threads
        self._group = max(1, int(1 / (_LAST_STEP * zoom[1]) + 1e-6))
        self._zoom = zoom[1] * self._group  # from here on, a row is the average of such a group
        self._margin = math.ceil(2 * max(1, 1 / self._zoom)) + 1  # the bicubic filter's support
        self._rows = self._unaveraged = np.empty((0, width_px, 3), np.uint8)
        self._first = self._made = 0
        self._seen = 0.0

    def push(self, rows: Pixels) -> Pixels:
        if not self._is_needed:
            return rows
        if len(self._unaveraged):
            rows = np.concatenate([self._unaveraged, rows])
        whole = len(rows) - len(rows) % self._group
        self._unaveraged = rows[whole:].copy()
        self._average(rows[:whole])
        ready = max(0, int((self._seen - self._margin) * self._zoom))
        return self._make(ready - ready % _BLOCK_ROWS)

    def flush(self) -> Pixels:
        if not self._is_needed:
            return self._rows
        self._average(self._unaveraged)
        self._unaveraged = self._unaveraged[:0]
        return self._make(scaled(self._seen, self._zoom) if self._seen else 0)

    def _average(self, rows: Pixels) -> None:
        """Takes whole groups of rows, or the short one at the end."""
        self._seen += len(rows) / self._group
        parts = [rows]
        if self._group > 1:  # a few groups at a time, whose sums stay in the cache
            step = _AVERAGED_ROWS * self._group
            parts = [rows[top : top + step] for top in range(0, len(rows), step)]
            parts = list(side_by_side(self._averaged, parts, self._threads))
        self._rows = np.concatenate([self._rows, *parts])

    def _averaged(self, rows: Pixels) -> Pixels:
        size = min(self._group, len(rows))
        sums = rows[::size].astype(np.uint16)
        sums += size // 2
        for member in range(1, size):
            sums += rows[member::size]
        sums //= size
        return sums.astype(np.uint8)

    def _make(self, end: int) -> Pixels:
        starts = range(self._made, end, _BLOCK_ROWS)
        blocks = side_by_side(partial(self._block, end), starts, self._threads)
        made = np.concatenate([np.empty((0, self.width_px, 3), np.uint8), *blocks])
        self._made += len(made)
        first = max(0, int(self._made / self._zoom) - self._margin)
        self._rows, self._first = self._rows[first - self._first :], first
        return made

    def _block(self, end: int, start: int) -> Pixels:
        count, top = min(_BLOCK_ROWS, end - start), start / self._zoom
        bottom = min(top + count / self._zoom, self._seen)
        first = max(0, int(top) - self._margin)
        rows = self._rows[first - self._first : int(bottom) + self._margin - self._first]
        size, box = (self.width_px, count), (0, top - first, rows.shape[1], bottom - first)
        resized = Image.fromarray(rows).resize(size, Image.Resampling.BICUBIC, box, _LAST_STEP)
        return np.asarray(resized)


def scaled(extent_px: float, zoom: float) -> int:
    return max(1, round(extent_px * zoom))
