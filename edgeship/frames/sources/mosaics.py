"""The tiles of one scene, which no index lists, read as one frame."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.deliveries.names import tile_number
from edgeship.frames.sources.source import Header, Rows, Source

_OFF_GRID_PX = 0.51


@dataclass(frozen=True)
class _Tile:
    location: Location
    header: Header
    left_px: int
    top_px: int


class MosaicSource(Source):
    """Tiles lie where their transforms say, or else side by side in the order of their numbers.
    Only those that the last rows crossed are kept open."""

    def __init__(
        self, tiles: Sequence[Location], name: str, open_tile: Callable[[Location], Source]
    ) -> None:
        self._open_tile, self._sources = open_tile, dict[Location, Source]()
        headers = {}
        for tile in tiles:
            with closing(open_tile(tile)) as source:
                headers[tile] = source.header
        first = headers[tiles[0]]
        self._absent = _absent_tiles(tiles)
        places = _places_by_transform(headers) or _places_by_number(headers)
        if places is None or len({(h.dtype, len(h.colours)) for h in headers.values()}) > 1:
            raise InputError(
                f"The tiles of {name} do not fit together, in their bands, pixel sizes or "
                "coordinate systems. Scan them one at a time."
            )
        corners = np.array(places) - np.min(places, axis=0)
        self._tiles = [
            _Tile(tile, headers[tile], *corner)
            for tile, corner in zip(tiles, corners.tolist(), strict=True)
        ]
        self.header = replace(
            first,
            width_px=max(tile.left_px + tile.header.width_px for tile in self._tiles),
            height_px=max(tile.top_px + tile.header.height_px for tile in self._tiles),
            has_mask=any(header.has_mask for header in headers.values()),
            georeference=first.georeference and first.georeference.shifted(*corners[0].tolist()),
        )

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        shape = (count, self.header.width_px)
        values = np.zeros((len(bands), *shape), self.header.dtype).transpose(1, 2, 0)
        masked = np.zeros(shape, bool) if self.header.has_mask else None
        unreadable = np.full(shape, bool(self._absent))
        for tile in self._tiles:
            first = max(top, tile.top_px)
            end = min(top + count, tile.top_px + tile.header.height_px)
            if first >= end:
                if source := self._sources.pop(tile.location, None):
                    source.close()
                continue
            if tile.location not in self._sources:
                self._sources[tile.location] = self._open_tile(tile.location)
            source = self._sources[tile.location]
            rows = source.read(bands, first - tile.top_px, end - first)
            right = tile.left_px + tile.header.width_px
            place = np.s_[first - top : end - top, tile.left_px : right]
            values[place] = rows.values
            unreadable[place] = False if rows.unreadable is None else rows.unreadable
            if masked is not None:
                masked[place] = False if rows.masked is None else rows.masked
            if source.damage:
                self.damage = self.damage or f"{tile.location.file_name}: {source.damage}"
        if not unreadable.any():
            return Rows(values, masked)
        self.damage = self.damage or f"its tile {self._absent[0]} is absent"
        return Rows(values, masked, unreadable)

    def close(self) -> None:
        while self._sources:
            self._sources.popitem()[1].close()


def _number(tile: Location) -> tuple[int, int]:
    number = tile_number(tile.file_name)
    assert number is not None
    return number


def _absent_tiles(tiles: Sequence[Location]) -> list[str]:
    """The gaps in the rectangle of the tiles' numbers."""
    numbers = set(map(_number, tiles))
    rows, columns = (range(min(axis), max(axis) + 1) for axis in zip(*numbers, strict=True))
    return [
        f"R{row}C{column}" for row, column in product(rows, columns) if (row, column) not in numbers
    ]


def _places_by_transform(headers: dict[Location, Header]) -> list[tuple[int, int]] | None:
    """Each tile's top left corner, in the pixels of the first. None unless all share its grid."""
    first = next(iter(headers.values())).georeference
    places = []
    for header in headers.values():
        size = np.array([header.width_px, header.height_px])
        if not (first and header.georeference):
            return None
        corners = first.pixels_of(header.georeference, size)
        if corners is None or np.abs(corners[1] - corners[0].round() - size).max() > _OFF_GRID_PX:
            return None
        places.append(tuple(corners[0].round().astype(int).tolist()))
    return places if len(set(places)) == len(places) else None


def _places_by_number(headers: dict[Location, Header]) -> list[tuple[int, int]] | None:
    """For tiles without transforms, such as those of a product with RPCs."""
    if any(h.georeference and h.georeference.is_transform for h in headers.values()):
        return None
    heights, widths = dict[int, int](), dict[int, int]()
    for tile, header in headers.items():
        row, column = _number(tile)
        size = heights.setdefault(row, header.height_px), widths.setdefault(column, header.width_px)
        if size != (header.height_px, header.width_px):
            return None

    def start(sizes: dict[int, int], number: int) -> int:
        return sum(sizes.get(n, max(sizes.values())) for n in range(min(sizes), number))

    return [(start(widths, c), start(heights, r)) for r, c in map(_number, headers)]
