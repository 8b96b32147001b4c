"""Strips: a frame's rows as a model should see them, with the reason for each blank cell.

Files and a sensor's lines share this step.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship import _native
from edgeship.frames.cells import CELL_PX, Cell, cell_pixels, cell_shape, cells_with_any
from edgeship.frames.clouds.cover import CloudCover
from edgeship.frames.plan import FramePlan
from edgeship.frames.radiometry.repair import LineRepairer, fill_specks
from edgeship.frames.radiometry.stripes import BLOCK_ROWS, Destriper
from edgeship.frames.resampling import Resampler
from edgeship.frames.sources.source import Booleans, Rows, mask_union
from edgeship.geometry import Floats, Pixels


@dataclass(frozen=True)
class Strip:
    """Some rows of a frame as the model sees them, from the frame's row `top_px` on.

    pixels: 8-bit RGB at the model's pixel size, black wherever there is nothing to scan. Where the
    frame is resampled, they lag a few rows behind the rest, and may be empty.
    cells: the `Cell` of each square of `CELL_PX` of the frame's own pixels.
    counts_px: how many of the frame's pixels are of each kind, by `Cell`.
    """

    pixels: Pixels
    top_px: int
    cells: NDArray[np.uint8]
    counts_px: Floats


class StripMaker:
    """Turns RGB rows, given in portions of any size, into strips by a plan.

    The result does not depend on the portions, except where a column is judged by all its rows so
    far: one that is saturated, or part of a thick gap. `clouds` is given the rows' values from
    before the tone curve.
    """

    def __init__(self, plan: FramePlan, threads: int = 1, clouds: CloudCover | None = None) -> None:
        self._clouds = clouds
        self._plan = plan
        self._top_px = 0
        self._specks_px = 0
        self._repairer = LineRepairer(plan.no_data, threads)
        self._waiting: deque[Rows] = deque()
        self.destriper = Destriper(plan.width_px, plan.no_data, plan.tone.white)
        self._threads = threads
        self._resampler = Resampler(plan.width_px, plan.zoom, threads)

    @property
    def repaired_px(self) -> int:
        return self._repairer.repaired_px + self._specks_px

    def push(self, rows: Rows, last: bool = False) -> Iterator[Strip]:
        """Yields the strips that these rows complete. With `last`, none are held back."""
        if self._plan.keeps_values and rows.values.dtype == np.uint8:
            # They will be interleaved anyway, and are then quicker to probe.
            rows = rows._replace(values=_interleaved(rows.values, self._threads))
        yield from self._ready(rows, last)

    def skip(self, count: int, reason: Cell) -> Iterator[Strip]:
        """Yields blank rows in place of `count` rows that were not read."""
        yield from self._ready(None, last=True)
        width_px = self._plan.width_px
        cells = np.full(cell_shape(count, width_px), reason, np.uint8)
        counts_px = np.zeros(len(Cell))
        counts_px[reason] = count * width_px
        yield self._finished(np.zeros((count, width_px, 3), np.uint8), cells, counts_px)

    def flush(self) -> Iterator[Strip]:
        """Yields the rows that are still held back at the end of the frame."""
        yield from self._ready(None, last=True)
        if len(pixels := self._resampler.flush()):
            cells = np.empty(cell_shape(0, self._plan.width_px), np.uint8)
            yield Strip(pixels, self._top_px, cells, np.zeros(len(Cell)))

    def _ready(self, rows: Rows | None, last: bool) -> Iterator[Strip]:
        """Yields the rows that are ready. The first ones wait until stripes can be measured."""
        waiting = self._waiting
        if repaired := self._repairer.push(rows, last):
            waiting.append(repaired)
        if waiting and self.destriper.is_waiting:
            if not last and sum(len(each.values) for each in waiting) < BLOCK_ROWS:
                if repaired:
                    waiting[-1] = repaired.copy()  # the caller may use its memory again
                return
            self.destriper.start(each.values for each in waiting)
        while waiting:
            yield self._strip(waiting.popleft())

    def _strip(self, rows: Rows) -> Strip:
        plan = self._plan
        top_px = self._top_px
        is_toned = plan.tone.curve is not None or bool(plan.zones)
        blank, missing = plan.no_data.find(Rows(rows.values), black_too=is_toned)
        rows = rows._replace(values=self.destriper.push(rows.values))
        pixels = plan.tone.apply(rows.values, missing)
        for zone in plan.zones:
            pixels = zone.apply(pixels, rows.values, missing, top_px)
        wanted = None
        pixels = _interleaved(pixels, self._threads)
        if blank is not None and is_toned:
            pixels = pixels.copy() if pixels is rows.values else pixels
            self._specks_px += fill_specks(pixels, blank)
        blank = mask_union(blank, mask_union(rows.masked, rows.unreadable))
        if plan.areas:
            wanted, needed = plan.areas.masks(top_px, len(pixels))
            blank = mask_union(blank, None if needed is None else ~needed)
        if blank is not None and blank.any():
            pixels = np.array(pixels, order="C") if pixels is rows.values else pixels
            pixels[blank] = 0
        cells, counts_px = _classify_cells(pixels, wanted, rows.unreadable, self._threads)
        if self._clouds:
            self._clouds.add(top_px, rows.values, cells)
        return self._finished(pixels, cells, counts_px)

    def _finished(self, pixels: Pixels, cells: NDArray[np.uint8], counts_px: Floats) -> Strip:
        top_px = self._top_px
        self._top_px = self._top_px + len(pixels)
        return Strip(self._resampler.push(pixels), top_px, cells, counts_px)


def _interleaved(pixels: Pixels, threads: int) -> Pixels:
    """Returns the pixels in band-interleaved-by-pixel order, copying them only if needed."""
    if pixels.strides[1:] == (3, 1):
        return pixels
    if pixels.strides[1] != 1:
        return pixels.copy()
    joined = np.empty(pixels.shape, np.uint8)
    _native.interleave(pixels.transpose(2, 0, 1)[..., None], joined, threads)
    return joined


def _classify_cells(
    pixels: Pixels, wanted: Booleans | None, unreadable: Booleans | None, threads: int
) -> tuple[NDArray[np.uint8], Floats]:
    """Returns the `Cell` of each square, and the number of pixels of each kind.

    One pixel stands for each cell, except that every unreadable pixel is counted.
    """
    height, width, _ = pixels.shape
    # From the cells' middles, or as near as keeps the last, partial cell in the count.
    top, left = (min(CELL_PX // 2, (side - 1) % CELL_PX) for side in (height, width))
    probes = np.s_[top::CELL_PX, left::CELL_PX]
    cells = np.empty(cell_shape(height, width), np.uint8)
    _native.mark_black(pixels[None], top, left, CELL_PX, cells, threads)  # NO_DATA, or else SCANNED
    if wanted is not None:
        cells[~wanted] = Cell.OUTSIDE
        if unreadable is not None:  # damage where nobody looks is no loss
            unreadable = unreadable & cell_pixels(wanted, (height, width))
    readable = cells if unreadable is None else cells[~unreadable[probes]]
    lost_px = 0 if unreadable is None else np.count_nonzero(unreadable)
    counts = np.zeros(len(Cell))
    blank = np.count_nonzero(readable)
    outside = 0 if wanted is None else np.count_nonzero(readable == Cell.OUTSIDE.value)
    counts[Cell.SCANNED] = readable.size - blank
    counts[Cell.NO_DATA] = blank - outside
    counts[Cell.OUTSIDE] = outside
    if not readable.size:  # any pixels between the unreadable probes count as no data
        counts[Cell.NO_DATA] = 1
    counts *= (height * width - lost_px) / counts.sum()
    counts[Cell.UNREADABLE] = lost_px
    if unreadable is not None:
        cells[cells_with_any(unreadable)] = Cell.UNREADABLE
    return cells, counts
