"""Reads a Sentinel-2 frame region by region, and only where the areas need it.

The regions lie on a grid of their own, so the same pixels give the same sample however they are
stored.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, groupby, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from edgeship.frames.regions import Region
from edgeship.frames.rows import RowReader, Span
from edgeship.frames.sentinel2 import is_sentinel_2
from edgeship.frames.sources.source import Rows, Source, select_bands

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
    return RegionReader(source) if is_sentinel_2(source.header) else RowReader(source)


class RegionReader(RowReader):
    """Reads regions, and keeps those of the sample until taken, so that none is decoded twice.

    Pixels that lie in no region are 0.
    """

    is_sentinel_2 = True

    def __init__(self, source: Source) -> None:
        super().__init__(source, _STRIP_PX)
        self._whole = Region(0, self.header.height_px, 0, self.header.width_px)
        self._held: dict[Region, tuple[Sequence[int], Rows]] = {}

    @cached_property
    def _regions(self) -> list[Region]:
        """The regions, row by row. They are made lazily, after too large a frame is refused."""
        return self._whole.tiles(_TILE_PX)

    def confine(self, areas: "Areas") -> None:
        """Limits all later reads, also of the cloud mask, to the regions that the areas need."""
        parts = self._whole.tiles(_STEP_PX)
        needed = compress(parts, areas.needs_regions(parts))
        tiles = groupby(sorted(needed, key=_tile_of), _tile_of)
        self._regions = [Region.around(list(parts)) for _, parts in tiles]
        if mask := self.source.cloud_mask:
            confined = _ConfinedSource(mask.source, self._regions, self._whole)
            self.source.cloud_mask = mask._replace(source=confined)

    @property
    def is_sampled_whole(self) -> bool:
        return sum(region.area_px for region in self._regions) <= _SAMPLE_PX

    @property
    def may_read_twice(self) -> bool:
        return self.is_sampled_whole

    @property
    def sampled_rows(self) -> int:
        if self.is_sampled_whole:
            return sum(row.bottom - row.top for row in self._rows_of_regions())
        return _SAMPLE_PX // _TILE_PX

    def sample(self, bands: Sequence[int]) -> Iterator[Rows]:
        """Yields all regions if they are few, and else an even scatter of those with data."""
        if self.is_sampled_whole:
            self._hold(bands, self._regions)
            _, _, left, right = Region.around(self._regions or [self._whole])
            for row in self._rows_of_regions() or [self._whole._replace(bottom=1)]:
                yield from self._strips(bands, row._replace(left=left, right=right), keep=True)
            return
        waiting = sorted(self._regions, key=lambda region: np.dot(_tile_of(region), _SCATTER) % 1)
        lacking_px = _SAMPLE_PX
        while waiting and lacking_px > 0:
            count = int(np.searchsorted(np.cumsum([w.area_px for w in waiting]), lacking_px)) + 1
            chosen = sorted(waiting[:count])
            waiting = waiting[count:]
            self._hold(bands, chosen)
            for region in chosen:
                rows = self._held_rows(bands, region)
                is_empty = not rows.values.any()
                if is_empty:  # as beyond the swath's edge, which need take no memory
                    nothing = np.broadcast_to(rows.values[0, 0].copy(), rows.values.shape)
                    self._held[region] = (bands, rows._replace(values=nothing))
                else:
                    lacking_px -= region.area_px
                if not is_empty or region == chosen[-1]:
                    yield rows

    def all_rows(self, bands: Sequence[int]) -> Iterator[Rows]:
        for span in self.spans():
            yield from self._strips(bands, self._across(span), keep=True)

    def spans(self) -> list[Span]:
        edges = {0, self.header.height_px}
        edges.update(edge for row in self._rows_of_regions() for edge in (row.top, row.bottom))
        return [(top, bottom - top) for top, bottom in pairwise(sorted(edges))]

    def take(self, bands: Sequence[int], span: Span) -> Iterator[Rows]:
        return self._strips(bands, self._across(span), keep=False)

    def _across(self, span: Span) -> Region:
        top, count = span
        return self._whole._replace(top=top, bottom=top + count)

    def _rows_of_regions(self) -> list[Region]:
        rows = groupby(self._regions, lambda region: _tile_of(region)[0])
        return [Region.around(list(row)) for _, row in rows]

    def _hold(self, bands: Sequence[int], regions: Sequence[Region]) -> None:
        unread = [region for region in regions if not self._is_held(bands, region)]
        read = self.source.read_regions(bands, unread) if unread else []
        self._held.update(zip(unread, ((bands, rows) for rows in read), strict=True))

    def _is_held(self, bands: Sequence[int], region: Region) -> bool:
        return region in self._held and set(bands) <= set(self._held[region][0])

    def _held_rows(self, bands: Sequence[int], region: Region) -> Rows:
        held_bands, rows = self._held[region]
        places = [held_bands.index(band) + 1 for band in bands]
        return rows._replace(values=select_bands(rows.values, places))

    def _strips(self, bands: Sequence[int], part: Region, keep: bool) -> Iterator[Rows]:
        """Yields a part of the frame in strips. With `keep`, regions already held stay held.

        The strips are copies, so that none of them keeps its regions in memory.
        """
        regions = [region for region in self._regions if region.intersection(part)]
        to_release = [region for region in regions if not (keep and region in self._held)]
        self._hold(bands, regions)
        pieces = {region: self._held_rows(bands, region) for region in regions}
        for region in to_release:
            del self._held[region]
        for top in range(part.top, part.bottom, self._strip_rows):
            strip = part._replace(top=top, bottom=min(top + self._strip_rows, part.bottom))
            yield _assemble(pieces, strip, len(bands), self.header.dtype)


class _ConfinedSource(Source):
    """A cloud mask that is read only under its frame's regions, and is 0 elsewhere."""

    def __init__(self, source: Source, regions: Sequence[Region], frame: Region) -> None:
        self._source = source
        self.header = source.header
        sizes = np.repeat([self.header.height_px, self.header.width_px], 2)
        edges = np.reshape(regions, (-1, 4)) * sizes / np.repeat([frame.bottom, frame.right], 2)
        outwards = np.where([0, 1, 0, 1], np.ceil(edges), np.floor(edges)).astype(int)
        self._regions = [Region(*region) for region in outwards.tolist()]

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        rows = Region(top, top + count, 0, self.header.width_px)
        parts = [part for region in self._regions if (part := region.intersection(rows))]
        pieces = dict(zip(parts, self._source.read_regions(bands, parts), strict=True))
        return _assemble(pieces, rows, len(bands), self.header.dtype)

    def cancel(self) -> None:
        if self._source.cloud_mask is None:  # or it is the frame itself, which is being cancelled
            self._source.cancel()


def _tile_of(region: Region) -> tuple[int, int]:
    return region.top // _TILE_PX, region.left // _TILE_PX


def _assemble(pieces: dict[Region, Rows], part: Region, bands: int, dtype: np.dtype[Any]) -> Rows:
    """Assembles a part of the frame from the regions that reach into it."""
    shape = part.shape
    values = np.zeros((bands, *shape), dtype).transpose(1, 2, 0)
    masks: list[Any] = [None, None]
    for region, rows in pieces.items():
        if not (shared := region.intersection(part)):
            continue
        target = shared.slices_in(part)
        own = shared.slices_in(region)
        values[target] = rows.values[own]
        for number, mask in enumerate(rows[1:]):
            if mask is not None:
                if masks[number] is None:
                    masks[number] = np.zeros(shape, bool)
                masks[number][target] = mask[own]
    return Rows(values, *masks)
