"""Reads a raster's blocks on several threads, in such a way that every failure is noticed.

Each thread has a dataset of its own, and reads pieces that are whole blocks. A piece that fails
is read again in halves, until the blocks at fault are known.
"""

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

import numpy as np
import rasterio.windows

from edgeship.background import in_background, wait_for_result
from edgeship.frames import gdal
from edgeship.frames.regions import Region
from edgeship.frames.sources.gdal_files import GdalFile
from edgeship.frames.sources.missing_files import UnreadableRegion
from edgeship.frames.sources.source import Booleans, Rows, Values, mapped_zeros

_LARGEST_PIECE_BYTES = 8_000_000  # GDAL's cache must hold a piece for each thread
_PIECE_WORTH_A_THREAD_PX = 125_000
_IN_A_BLOCK = re.compile("IReadBlock|JPEG|PackBits")
_URL_PAUSES_S = (0.2, 1.0)
# A server that has gone is not asked for every block in turn.
_URL_FAILURES_IN_A_ROW = 4
_URL_PATIENCE_S = 90


@dataclass(frozen=True)
class BlockLayout:
    """How a raster is stored.

    block: the rows and columns that are decoded together.
    damage_unit: the rows and columns of the smallest part that can be given up as unreadable.
    is_stream: whether it can only be decoded from the top down, like a PNG.
    is_planar: whether each band is stored on its own.
    is_index: whether it is made of other files.
    is_shared: whether its datasets may share open files, and so must not be read side by side.
    known_unreadable: the parts that are known to be unreadable.
    """

    block: tuple[int, int]
    damage_unit: tuple[int, int]
    is_stream: bool = False
    is_planar: bool = False
    is_index: bool = False
    is_shared: bool = False
    known_unreadable: Sequence[UnreadableRegion] = ()


@dataclass(frozen=True)
class _Buffers:
    """The arrays that a region of the raster is read into."""

    region: Region
    bands: Sequence[int]
    values: Values
    masked: Booleans | None
    unreadable: Booleans

    def place(self, piece: Region) -> tuple[slice, slice]:
        return piece.slices_in(self.region)


class BlockReader:
    """Reads regions of one raster, and marks the blocks that cannot be read.

    `damage` is the cause of the topmost, then leftmost, failure that a retry did not mend.
    """

    def __init__(self, file: GdalFile, dataset: Any, layout: BlockLayout, threads: int) -> None:
        self._file = file
        self._layout = layout
        self._threads = 1 if layout.is_shared else threads
        self._datasets: dict[int, Any] = {0: dataset}  # by worker, while they are not in use
        self._cancelled = Event()
        self._failures_in_a_row = 0
        self._wasted_s = 0.0
        self.damage: str | None = None
        self._failures: list[tuple[int, int, str]] = []  # from all workers, until `damage` is set

    def read(
        self, bands: Sequence[int], parts: Sequence[Region], dtype: np.dtype[Any], has_mask: bool
    ) -> list[Rows]:
        """Reads several regions in parallel. For a stream, there must be only one."""
        targets = []
        empty = mapped_zeros if len(parts) > 1 else np.empty
        zeros = mapped_zeros if len(parts) > 1 else np.zeros
        for part in parts:
            # Band by band in memory, which GDAL fills at up to three times the speed.
            values = empty((len(bands), *part.shape), dtype).transpose(1, 2, 0)
            masked = zeros(part.shape, bool) if has_mask else None
            targets.append(_Buffers(part, bands, values, masked, zeros(part.shape, bool)))
        tasks = self._tasks(targets)
        # A read from a URL can stall in C, where Ctrl-C does not reach it.
        own = tasks.pop() if not self._file.location.url else None
        others = [in_background(task) for task in tasks]
        try:
            if own:
                own()
            for task in others:
                wait_for_result(task, self._cancelled)
        except BaseException:
            self.cancel()
            raise
        if self._failures and not self.damage:
            self.damage = self._file.clean_message(min(self._failures)[-1])
        return [
            Rows(t.values, t.masked, t.unreadable if self.damage and t.unreadable.any() else None)
            for t in targets
        ]

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        """Closes the idle datasets. One that is stuck in a read closes when its thread drops it."""
        self.cancel()
        with gdal.calling():
            while self._datasets:
                self._datasets.popitem()[1].close()

    def _tasks(self, targets: Sequence[_Buffers]) -> list[Callable[[], None]]:
        """Divides the reading into one task for each worker thread."""
        layout = self._layout
        target = targets[0]
        whole = targets[0].region
        if layout.is_stream and layout.is_planar:
            # One dataset would go back to the top of its stream for each change of band.
            bands: list[Callable[[], None]] = [
                partial(self._run, band - 1, _only_band(target, band), whole)
                for band in dict.fromkeys(target.bands)
            ]
            return bands if self._threads > 1 else [partial(_run_in_turn, bands)]
        if layout.is_stream:
            return [partial(self._run, 0, target, whole)]
        area_px = sum(target.region.area_px for target in targets)
        count = max(1, min(self._threads, area_px // _PIECE_WORTH_A_THREAD_PX))
        share = math.ceil(count / len(targets))
        jobs = []
        for target in targets:
            each = math.ceil(target.values.nbytes / _LARGEST_PIECE_BYTES / share)
            jobs += [(target, piece) for piece in self._pieces(target.region, share * each)]
        count = min(count, len(jobs))
        return [
            partial(_run_in_turn, [partial(self._run, worker, *job) for job in jobs[worker::count]])
            for worker in range(count)
        ]

    def _pieces(self, whole: Region, count: int) -> list[Region]:
        """Cuts a region into about `count` pieces of whole blocks."""
        rows, columns = self._layout.block
        height_px, width_px = whole.shape
        down = math.ceil(height_px / rows)
        across = math.ceil(width_px / columns)
        if down >= across:
            return whole.split_rows(rows * math.ceil(down / count))
        return whole.split_columns(columns * math.ceil(across / count))

    def _run(self, worker: int, target: _Buffers, whole: Region) -> None:
        """Reads a piece. One that fails is halved until the blocks at fault can be given up."""
        pending = [whole]
        while pending and not self._cancelled.is_set():
            piece = pending.pop()
            if (rest := self._without_unreadable(target, piece)) is not None:
                pending += rest[::-1]
                continue
            if (cause := self._attempt(worker, target, piece)) is None:
                continue
            if self._layout.is_stream:  # the rows before the failure may be wrong as well
                raise self._file.read_error(cause)
            if halves := piece.halves(self._layout.damage_unit):
                pending += halves[::-1]
            elif cause := self._retry(worker, target, piece):
                self._give_up(target, piece, cause)
                self._failures_in_a_row += 1
                if self._file.location.url and self._failures_in_a_row > _URL_FAILURES_IN_A_ROW:
                    raise self._file.read_error(cause)
        if pending:
            raise InterruptedError

    def _without_unreadable(self, target: _Buffers, piece: Region) -> list[Region] | None:
        """Gives up the first known unreadable part of a piece, and returns the rest.

        Returns None if the piece has no such part.
        """
        for region, cause in self._layout.known_unreadable:
            if hole := piece.intersection(region):
                self._give_up(target, hole, cause)
                return piece.without(hole)
        return None

    def _retry(self, worker: int, target: _Buffers, piece: Region) -> str | None:
        """Reads a piece again. Returns why that failed too, or None if it succeeded."""
        pauses_s = _URL_PAUSES_S if self._file.location.url else (0,)
        for pause_s in pauses_s:
            time.sleep(pause_s)
            if (cause := self._attempt(worker, target, piece)) is None:
                return None
        return cause

    def _give_up(self, target: _Buffers, piece: Region, cause: str) -> None:
        place = target.place(piece)
        target.values[place] = 0
        target.unreadable[place] = True
        if not self.damage:
            self._failures.append((piece.top, piece.left, cause))

    def _attempt(self, worker: int, target: _Buffers, piece: Region) -> str | None:
        """Reads a piece, or returns why it could not."""
        dataset = self._datasets.pop(worker, None) or self._file.open()
        started = time.monotonic()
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
                self._datasets[worker] = dataset
        if cause is None:
            self._failures_in_a_row = 0
        elif self._layout.is_index and not any(map(_IN_A_BLOCK.search, messages)):
            raise self._file.read_error(
                cause
            )  # a file did not open, and GDAL will not say so again
        elif self._file.location.url:
            self._wasted_s += time.monotonic() - started
            if self._wasted_s > _URL_PATIENCE_S:
                raise self._file.read_error(cause)
        return cause


def _read(dataset: Any, target: _Buffers, piece: Region) -> None:
    window = rasterio.windows.Window.from_slices(
        (piece.top, piece.bottom), (piece.left, piece.right)
    )
    place = target.place(piece)
    planes = target.values[place].transpose(2, 0, 1)
    if len(set(dataset.dtypes)) == 1:
        dataset.read(list(target.bands), window=window, out=planes)
    else:  # a VRT may put an 8-bit alpha band beside 16-bit colours
        planes[:] = [dataset.read(band, window=window) for band in target.bands]
    if target.masked is not None:
        target.masked[place] = dataset.read_masks(1, window=window) == 0


def _has_kept_damage(messages: list[str]) -> bool:
    """Returns whether a block before the failed one may have been decoded despite damage."""
    return any("JPEG" in message or "PackBits" in message for message in messages)


def _only_band(target: _Buffers, band: int) -> _Buffers:
    """Returns a view of the buffers for one band.

    A band that is asked for twice is in neighbouring or outer places, so one slice covers them.
    """
    places = [place for place, own in enumerate(target.bands) if own == band]
    step = places[1] - places[0] if len(places) > 1 else 1
    values = target.values[..., places[0] : places[-1] + 1 : step]
    masked = target.masked if places[0] == 0 else None
    return _Buffers(target.region, [band] * len(places), values, masked, target.unreadable)


def _run_in_turn(tasks: Sequence[Callable[[], None]]) -> None:
    for task in tasks:
        task()
