"""Reading a raster's blocks on several threads, so that every failure is seen.

Each thread has a dataset of its own, and reads pieces that are whole blocks. A piece that fails
is read again in halves, until the blocks at fault are known.
"""

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from threading import Event
from typing import Any

import numpy as np
from rasterio import windows

from edgeship.ahead import awaited, in_background
from edgeship.frames import gdal
from edgeship.frames.deliveries.indexes import Window
from edgeship.frames.sources.datasets import GdalFile
from edgeship.frames.sources.losses import Loss
from edgeship.frames.sources.source import Mask, Rows, Values, mapped_zeros

_LARGEST_PIECE_BYTES = 8_000_000  # GDAL's cache must hold a piece for each thread
_PIECE_WORTH_A_THREAD_PX = 125_000
_IN_A_BLOCK = re.compile("IReadBlock|JPEG|PackBits")
_URL_PAUSES_S = (0.2, 1.0)
# A server that has gone is not asked for every block in turn.
_URL_FAILURES_IN_A_ROW, _URL_PATIENCE_S = 4, 90


@dataclass(frozen=True)
class Layout:
    """How a raster is stored.

    block: the rows and columns that are decoded together.
    grain: the rows and columns of the smallest part that can be given up as unreadable.
    is_stream: whether it can only be decoded from the top down, like a PNG.
    is_planar: whether each band is stored on its own.
    is_index: whether it is made of other files.
    is_shared: whether its datasets may share open files, and so must not be read side by side.
    losses: the parts that are known to be unreadable.
    """

    block: tuple[int, int]
    grain: tuple[int, int]
    is_stream: bool = False
    is_planar: bool = False
    is_index: bool = False
    is_shared: bool = False
    losses: Sequence[Loss] = ()


class _Piece(Window):
    def cut(self, axis: int, step: int) -> list["_Piece"]:
        """At the multiples of `step`, along rows (0) or columns (1)."""
        start, end = self[2 * axis : 2 * axis + 2]
        edges = [start, *range(start - start % step + step, end, step), end]
        spans = pairwise(edges)
        if axis:
            return [self._replace(left=left, right=right) for left, right in spans]
        return [self._replace(top=top, bottom=bottom) for top, bottom in spans]

    def without(self, hole: "_Piece") -> list["_Piece"]:
        """What is left of it above, below and beside a part of itself."""
        above, below = self._replace(bottom=hole.top), self._replace(top=hole.bottom)
        before = hole._replace(left=self.left, right=hole.left)
        after = hole._replace(left=hole.right, right=self.right)
        return [part for part in (above, before, after, below) if part.within(self)]

    def halves(self, grain: tuple[int, int]) -> list["_Piece"]:
        """Empty if it lies in one grain."""
        ranges = [
            (self[2 * axis] // step + 1, -(-self[2 * axis + 1] // step))
            for axis, step in enumerate(grain)
        ]
        axis = int(np.argmax([end - first for first, end in ranges]))
        first, end = ranges[axis]
        if first >= end:
            return []
        middle = (first + end) // 2 * grain[axis]
        if axis:
            return [self._replace(right=middle), self._replace(left=middle)]
        return [self._replace(bottom=middle), self._replace(top=middle)]


@dataclass(frozen=True)
class _Target:
    """The arrays that a window of the raster is read into."""

    window: _Piece
    bands: Sequence[int]
    values: Values
    masked: Mask | None
    unreadable: Mask

    def place(self, piece: _Piece) -> tuple[slice, slice]:
        return piece.place_in(self.window)


class BlockReader:
    """`damage` is the topmost, then leftmost, failure that reading again did not mend."""

    def __init__(self, file: GdalFile, dataset: Any, layout: Layout, threads: int) -> None:
        self._file, self._layout = file, layout
        self._threads = 1 if layout.is_shared else threads
        self._datasets: dict[int, Any] = {0: dataset}  # by lane, while they are not in use
        self._cancelled = Event()
        self._failures_in_a_row, self._wasted_s = 0, 0.0
        self.damage: str | None = None
        self._failures: list[tuple[int, int, str]] = []  # from all lanes, until `damage` is set

    def read(
        self, bands: Sequence[int], parts: Sequence[Window], dtype: np.dtype[Any], has_mask: bool
    ) -> list[Rows]:
        """Some windows, side by side. A stream takes only one."""
        targets = []
        empty, zeros = (mapped_zeros, mapped_zeros) if len(parts) > 1 else (np.empty, np.zeros)
        for part in parts:
            shape = (part.bottom - part.top, part.right - part.left)
            # Band by band in memory, which GDAL fills at up to three times the speed.
            values = empty((len(bands), *shape), dtype).transpose(1, 2, 0)
            masked = zeros(shape, bool) if has_mask else None
            targets.append(_Target(_Piece(*part), bands, values, masked, zeros(shape, bool)))
        lanes = self._lanes(targets)
        # A read from a URL can stall in C, where Ctrl-C does not reach it.
        own = lanes.pop() if not self._file.location.url else None
        others = [in_background(lane) for lane in lanes]
        try:
            if own:
                own()
            for lane in others:
                awaited(lane, self._cancelled)
        except BaseException:
            self.cancel()
            raise
        if self._failures and not self.damage:
            self.damage = self._file.tidy(min(self._failures)[-1])
        return [
            Rows(t.values, t.masked, t.unreadable if self.damage and t.unreadable.any() else None)
            for t in targets
        ]

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        """A dataset that is stuck in a read is closed when its thread lets go of it."""
        self.cancel()
        with gdal.calling():
            while self._datasets:
                self._datasets.popitem()[1].close()

    def _lanes(self, targets: Sequence[_Target]) -> list[Callable[[], None]]:
        layout, target, whole = self._layout, targets[0], targets[0].window
        if layout.is_stream and layout.is_planar:
            # One dataset would go back to the top of its stream for each change of band.
            bands: list[Callable[[], None]] = [
                partial(self._run, band - 1, _only_band(target, band), [whole])
                for band in dict.fromkeys(target.bands)
            ]
            return bands if self._threads > 1 else [partial(_in_turn, bands)]
        if layout.is_stream:
            return [partial(self._run, 0, target, [whole])]
        area_px = sum(target.window.area_px for target in targets)
        count = max(1, min(self._threads, area_px // _PIECE_WORTH_A_THREAD_PX))
        share, jobs = math.ceil(count / len(targets)), []
        for target in targets:
            each = math.ceil(target.values.nbytes / _LARGEST_PIECE_BYTES / share)
            jobs += [(target, [piece]) for piece in self._pieces(target.window, share * each)]
        count = min(count, len(jobs))
        return [
            partial(_in_turn, [partial(self._run, lane, *job) for job in jobs[lane::count]])
            for lane in range(count)
        ]

    def _pieces(self, whole: _Piece, count: int) -> list[_Piece]:
        """About so many, in whole blocks."""
        rows, columns = self._layout.block
        down, across = (
            -(-(whole.bottom - whole.top) // rows),
            -(-(whole.right - whole.left) // columns),
        )
        if down >= across:
            return whole.cut(0, rows * -(-down // count))
        return whole.cut(1, columns * -(-across // count))

    def _run(self, lane: int, target: _Target, pieces: list[_Piece]) -> None:
        pending = pieces[::-1]
        while pending and not self._cancelled.is_set():
            piece = pending.pop()
            if (rest := self._without_a_loss(target, piece)) is not None:
                pending += rest[::-1]
                continue
            if (cause := self._attempt(lane, target, piece)) is None:
                continue
            if self._layout.is_stream:  # the rows before the failure may be wrong as well
                raise self._file.refusal(cause)
            if halves := piece.halves(self._layout.grain):
                pending += halves[::-1]
            elif cause := self._retry(lane, target, piece):
                self._give_up(target, piece, cause)
                self._failures_in_a_row += 1
                if self._file.location.url and self._failures_in_a_row > _URL_FAILURES_IN_A_ROW:
                    raise self._file.refusal(cause)
        if pending:
            raise InterruptedError

    def _without_a_loss(self, target: _Target, piece: _Piece) -> list[_Piece] | None:
        """Gives up the first known loss in a piece, and returns the rest. None if it has none."""
        for window, cause in self._layout.losses:
            if hole := piece.within(window):
                self._give_up(target, hole, cause)
                return piece.without(hole)
        return None

    def _retry(self, lane: int, target: _Target, piece: _Piece) -> str | None:
        for pause_s in _URL_PAUSES_S if self._file.location.url else (0,):
            time.sleep(pause_s)
            if (cause := self._attempt(lane, target, piece)) is None:
                return None
        return cause

    def _give_up(self, target: _Target, piece: _Piece, cause: str) -> None:
        place = target.place(piece)
        target.values[place], target.unreadable[place] = 0, True
        if not self.damage:
            self._failures.append((piece.top, piece.left, cause))

    def _attempt(self, lane: int, target: _Target, piece: _Piece) -> str | None:
        """Reads a piece, or returns why it could not."""
        dataset, started = self._datasets.pop(lane, None) or self._file.open(), time.monotonic()
        with gdal.calling() as messages:
            try:
                _read(dataset, target, piece)
                cause = gdal.sign_of_damage(messages)
                is_stale = cause is not None  # it has kept the bad block, and will not say so again
            except gdal.GDAL_ERRORS as error:
                cause = messages[0] if messages else str(error)
                is_stale = (
                    self._layout.is_index
                    or bool(self._file.location.url)
                    or _has_kept_damage(messages)
                )
            if is_stale:
                dataset.close()
            else:
                self._datasets[lane] = dataset
        if cause is None:
            self._failures_in_a_row = 0
        elif self._layout.is_index and not any(map(_IN_A_BLOCK.search, messages)):
            raise self._file.refusal(cause)  # a file did not open, and GDAL will not say so again
        elif self._file.location.url:
            self._wasted_s += time.monotonic() - started
            if self._wasted_s > _URL_PATIENCE_S:
                raise self._file.refusal(cause)
        return cause


def _read(dataset: Any, target: _Target, piece: _Piece) -> None:
    window, place = windows.Window.from_slices(piece[:2], piece[2:]), target.place(piece)
    planes = target.values[place].transpose(2, 0, 1)
    if len(set(dataset.dtypes)) == 1:
        dataset.read(list(target.bands), window=window, out=planes)
    else:  # a VRT may put an 8-bit alpha band beside 16-bit colours
        planes[:] = [dataset.read(band, window=window) for band in target.bands]
    if target.masked is not None:
        target.masked[place] = dataset.read_masks(1, window=window) == 0


def _has_kept_damage(messages: list[str]) -> bool:
    """Whether a block before the one that failed may have been damaged, and yet decoded."""
    return any("JPEG" in message or "PackBits" in message for message in messages)


def _only_band(target: _Target, band: int) -> _Target:
    """Bands that are asked for twice are neighbours or the outer two, so a slice has them all."""
    places = [place for place, own in enumerate(target.bands) if own == band]
    step = places[1] - places[0] if len(places) > 1 else 1
    values = target.values[..., places[0] : places[-1] + 1 : step]
    masked = target.masked if places[0] == 0 else None
    return _Target(target.window, [band] * len(places), values, masked, target.unreadable)


def _in_turn(works: Sequence[Callable[[], None]]) -> None:
    for work in works:
        work()
