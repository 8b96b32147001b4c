"""Reads a Sentinel-2 frame region by region, and only where the areas need it.

The regions lie on a grid of their own, so the same pixels give the same sample however they are
stored.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, groupby, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from edgeship.frames.regions import Window
from edgeship.frames.rows import RowReader, Span
from edgeship.frames.sentinel2 import is_sentinel_2
from edgeship.frames.sources.source import Rows, Source, choose_bands

if TYPE_CHECKING:
    from edgeship.frames.geo.areas import Areas

_TILE_PX = 1024  # the side of ESA's JPEG 2000 tiles, and of Earth Search's blocks
_STEP_PX = 256  # by which a region shrinks to fit the areas
_SAMPLE_PX = 9 * _TILE_PX**2
_STRIP_PX = 750_000  # few, as they will be enlarged
# Steps by which the tiles of a grid are taken in an even scatter (the R2 sequence).
_SCATTER = (0.7548777, 0.5698403)


def reader_for(source: Source) -> RowReader:
    """Returns the reader that suits a source."""
    return WindowReader(source) if is_sentinel_2(source.header) else RowReader(source)


class WindowReader(RowReader):
    """Reads regions, and keeps those of the sample until taken, so that none is decoded twice.

    Pixels that lie in no region are 0.
    """

    is_sentinel_2 = True

    def __init__(self, source: Source) -> None:
        super().__init__(source, _STRIP_PX)
        self._whole = Window(0, self.header.height_px, 0, self.header.width_px)
        self._held: dict[Window, tuple[Sequence[int], Rows]] = {}

    @cached_property
    def _windows(self) -> list[Window]:
        """The regions, row by row. They are made lazily, after too large a frame is refused."""
        return self._whole.tiles(_TILE_PX)

    def confine(self, areas: "Areas") -> None:
        parts = self._whole.tiles(_STEP_PX)
        needed = compress(parts, areas.need(parts))
        tiles = groupby(sorted(needed, key=_tile_of), _tile_of)
        self._windows = [Window.around(list(parts)) for _, parts in tiles]
        if mask := self.source.cloud_mask:
            confined = _ConfinedSource(mask.source, self._windows, self._whole)
            self.source.cloud_mask = mask._replace(source=confined)

    @property
    def is_sampled_whole(self) -> bool:
        return sum(window.area_px for window in self._windows) <= _SAMPLE_PX

    @property
    def may_read_twice(self) -> bool:
        return self.is_sampled_whole

    @property
    def sampled_rows(self) -> int:
        if self.is_sampled_whole:
            return sum(row.bottom - row.top for row in self._rows_of_windows())
        return _SAMPLE_PX // _TILE_PX

    def sample(self, bands: Sequence[int]) -> Iterator[Rows]:
        """Yields all regions if they are few, and else an even scatter of those with data."""
        if self.is_sampled_whole:
            self._hold(bands, self._windows)
            _, _, left, right = Window.around(self._windows or [self._whole])
            for row in self._rows_of_windows() or [self._whole._replace(bottom=1)]:
                yield from self._strips(bands, row._replace(left=left, right=right), keep=True)
            return
        waiting = sorted(self._windows, key=lambda window: np.dot(_tile_of(window), _SCATTER) % 1)
        lacking_px = _SAMPLE_PX
        while waiting and lacking_px > 0:
            count = int(np.searchsorted(np.cumsum([w.area_px for w in waiting]), lacking_px)) + 1
            chosen = sorted(waiting[:count])
            waiting = waiting[count:]
            self._hold(bands, chosen)
            for window in chosen:
                rows = self._held_rows(bands, window)
                is_empty = not rows.values.any()
                if is_empty:  # as beyond the swath's edge, which need take no memory
                    nothing = np.broadcast_to(rows.values[0, 0].copy(), rows.values.shape)
                    self._held[window] = (bands, rows._replace(values=nothing))
                else:
                    lacking_px -= window.area_px
                if not is_empty or window == chosen[-1]:
                    yield rows

    def all_rows(self, bands: Sequence[int]) -> Iterator[Rows]:
        for span in self.spans():
            yield from self._strips(bands, self._across(span), keep=True)

    def spans(self) -> list[Span]:
        edges = {0, self.header.height_px}
        edges.update(edge for row in self._rows_of_windows() for edge in (row.top, row.bottom))
        return [(top, bottom - top) for top, bottom in pairwise(sorted(edges))]

    def take(self, bands: Sequence[int], span: Span) -> Iterator[Rows]:
        return self._strips(bands, self._across(span), keep=False)

    def _across(self, span: Span) -> Window:
        top, count = span
        return self._whole._replace(top=top, bottom=top + count)

    def _rows_of_windows(self) -> list[Window]:
        rows = groupby(self._windows, lambda window: _tile_of(window)[0])
        return [Window.around(list(row)) for _, row in rows]

    def _hold(self, bands: Sequence[int], windows: Sequence[Window]) -> None:
        unread = [window for window in windows if not self._is_held(bands, window)]
        read = self.source.read_windows(bands, unread) if unread else []
        self._held.update(zip(unread, ((bands, rows) for rows in read), strict=True))

    def _is_held(self, bands: Sequence[int], window: Window) -> bool:
        return window in self._held and set(bands) <= set(self._held[window][0])

    def _held_rows(self, bands: Sequence[int], window: Window) -> Rows:
        held_bands, rows = self._held[window]
        places = [held_bands.index(band) + 1 for band in bands]
        return rows._replace(values=choose_bands(rows.values, places))

    def _strips(self, bands: Sequence[int], part: Window, keep: bool) -> Iterator[Rows]:
        """Yields a part of the frame in strips. With `keep`, regions already held stay held.

        The strips are copies, so that none of them keeps its regions in memory.
        """
        windows = [window for window in self._windows if window.intersection(part)]
        passing = [window for window in windows if not (keep and window in self._held)]
        self._hold(bands, windows)
        pieces = {window: self._held_rows(bands, window) for window in windows}
        for window in passing:
            del self._held[window]
        for top in range(part.top, part.bottom, self._strip_rows):
            strip = part._replace(top=top, bottom=min(top + self._strip_rows, part.bottom))
            yield _assembled(pieces, strip, len(bands), self.header.dtype)


class _ConfinedSource(Source):
    """A cloud mask that is read only under its frame's regions, and is 0 elsewhere."""

    def __init__(self, source: Source, windows: Sequence[Window], frame: Window) -> None:
        self._source = source
        self.header = source.header
        sizes = np.repeat([self.header.height_px, self.header.width_px], 2)
        edges = np.reshape(windows, (-1, 4)) * sizes / np.repeat([frame.bottom, frame.right], 2)
        outwards = np.where([0, 1, 0, 1], np.ceil(edges), np.floor(edges)).astype(int)
        self._windows = [Window(*window) for window in outwards.tolist()]

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        rows = Window(top, top + count, 0, self.header.width_px)
        parts = [part for window in self._windows if (part := window.intersection(rows))]
        pieces = dict(zip(parts, self._source.read_windows(bands, parts), strict=True))
        return _assembled(pieces, rows, len(bands), self.header.dtype)

    def cancel(self) -> None:
        if self._source.cloud_mask is None:  # or it is the frame itself, which is being cancelled
            self._source.cancel()


def _tile_of(window: Window) -> tuple[int, int]:
    return window.top // _TILE_PX, window.left // _TILE_PX


def _assembled(pieces: dict[Window, Rows], part: Window, bands: int, dtype: np.dtype[Any]) -> Rows:
    """Assembles a part of the frame from the regions that reach into it."""
    shape = part.shape
    values = np.zeros((bands, *shape), dtype).transpose(1, 2, 0)
    masks: list[Any] = [None, None]
    for window, rows in pieces.items():
        if not (shared := window.intersection(part)):
            continue
        target = shared.slices_in(part)
        own = shared.slices_in(window)
        values[target] = rows.values[own]
        for number, mask in enumerate(rows[1:]):
            if mask is not None:
                if masks[number] is None:
                    masks[number] = np.zeros(shape, bool)
                masks[number][target] = mask[own]
    return Rows(values, *masks)
