"""Reads the tiles of one scene as one frame, where no index file lists them."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.deliveries.names import tile_number
from edgeship.frames.radiometry.validity import NoData
from edgeship.frames.sources.source import Booleans, FrameHeader, Rows, Source

_OFF_GRID_PX = 0.51


class MisfitError(InputError):
    """Raised for files that are named like the tiles of one scene, but do not fit together."""


@dataclass(frozen=True)
class _PlacedTile:
    location: Location
    header: FrameHeader
    left_px: int
    top_px: int


class MosaicSource(Source):
    """Joins tiles by their transforms, or else side by side in the order of their numbers.

    Only the tiles that the latest rows crossed are kept open.
    """

    def __init__(
        self, tiles: Sequence[Location], name: str, open_tile: Callable[[Location], Source]
    ) -> None:
        self._open_tile = open_tile
        self._sources = dict[Location, Source]()
        headers = {}
        errors = []
        for tile in tiles:
            try:
                with closing(open_tile(tile)) as source:
                    headers[tile] = source.header
            except InputError as error:
                errors.append(error)
        self._absent = _absent_tiles(list(headers)) if headers else []
        if not set(self._absent) >= _names(set(tiles) - headers.keys()):
            raise errors[0]  # the others do not show where it lies
        tiles = list(headers)
        first = next(iter(headers.values()))
        places = _places_by_transform(headers) or _places_by_number(headers)
        if places is None or len({(h.dtype, len(h.colours)) for h in headers.values()}) > 1:
            raise MisfitError(
                f"The tiles of {name} do not fit together, in their bands, pixel sizes or "
                "coordinate systems. Scan them one at a time."
            )
        corners = np.array(places) - np.min(places, axis=0)
        self._tiles = [
            _PlacedTile(tile, headers[tile], *corner)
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
        covered = np.zeros(shape, bool)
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
            _paste(
                rows,
                Rows(values[place], masked if masked is None else masked[place], unreadable[place]),
                covered[place],
                tile.header.nodata,
            )
            if source.damage:
                self.damage = self.damage or f"{tile.location.file_name}: {source.damage}"
        if not unreadable.any():
            return Rows(values, masked)
        self.damage = self.damage or f"its tile {self._absent[0]} is absent or cannot be opened"
        return Rows(values, masked, unreadable)

    def close(self) -> None:
        while self._sources:
            self._sources.popitem()[1].close()


def _paste(rows: Rows, target: Rows, covered: Booleans, nodata: float | None) -> None:
    """Copies a tile's rows into the mosaic. Where tiles overlap, empty pixels replace nothing."""
    chosen: Booleans | bool = True
    if covered.any():
        rgb = rows.values[..., np.arange(3) % rows.values.shape[2]]
        empty, _ = NoData(nodata).find(rows._replace(values=rgb))
        if empty is not None:
            chosen = ~(covered & empty)
    chosen_values = chosen if isinstance(chosen, bool) else chosen[..., None]
    np.copyto(target.values, rows.values, where=chosen_values)
    for own, theirs in zip(target[1:], rows[1:], strict=True):
        if own is not None:
            np.copyto(own, False if theirs is None else theirs, where=chosen)
    covered[:] = True


def _number(tile: Location) -> tuple[int, int]:
    number = tile_number(tile.file_name)
    assert number is not None
    return number


def _names(tiles: set[Location]) -> set[str]:
    return {f"R{row}C{column}" for row, column in map(_number, tiles)}


def _absent_tiles(tiles: Sequence[Location]) -> list[str]:
    """Returns the names of the gaps in the rectangle of the tiles' numbers."""
    numbers = set(map(_number, tiles))
    rows, columns = (range(min(axis), max(axis) + 1) for axis in zip(*numbers, strict=True))
    return [
        f"R{row}C{column}" for row, column in product(rows, columns) if (row, column) not in numbers
    ]


def _places_by_transform(headers: dict[Location, FrameHeader]) -> list[tuple[int, int]] | None:
    """Returns each tile's top left corner in the first one's pixels, or None if grids differ."""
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


def _places_by_number(headers: dict[Location, FrameHeader]) -> list[tuple[int, int]] | None:
    """Returns the top left corner of each tile that has no transform, as in a product with RPCs."""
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
