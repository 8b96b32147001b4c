"""Gates and U-Nets over a frame's squares, and the ships in the joined map."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from edgeship.engines.protocol import Engine
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.looks import MIRROR_X, MIRROR_Y, TRANSPOSE
from edgeship.masks import Mask, spelled_out

_EDGES: dict[tuple[int, int], Any] = {(-1, 0): 0, (1, 0): -1, (0, -1): (..., 0), (0, 1): (..., -1)}
_PX_AT_ONCE = 4 * 384 * 384  # a U-Net's activations are large


@dataclass(frozen=True)
class Ensemble:
    """Networks whose scores are averaged, as are those of a U-Net's `flips` of each square."""

    engines: Sequence[Engine]
    threshold: float
    flips: Sequence[int] = (0,)

    def scores(self, squares: Pixels) -> Floats:
        step = max(1, _PX_AT_ONCE // squares[0, ..., 0].size)
        parts = [
            np.mean(list(self._looks(squares[first : first + step])), axis=0)
            for first in range(0, len(squares), step)
        ]
        return np.concatenate(parts)[..., 0]

    def _looks(self, squares: Pixels) -> Iterator[Floats]:
        for engine, flip in product(self.engines, self.flips):
            mirrors = tuple(axis for axis, bit in ((1, MIRROR_Y), (2, MIRROR_X)) if flip & bit)
            swap = (1, 2) if flip & TRANSPOSE else (1, 1)
            flipped = np.ascontiguousarray(np.flip(squares, mirrors).swapaxes(*swap))
            yield np.flip(engine.run(flipped)["score"].swapaxes(*swap), mirrors)


@dataclass
class _Band:
    """A row of squares. `maps` has the U-Nets' scores for those that they have seen."""

    top_px: int
    size_px: tuple[int, int]
    squares: Pixels
    maps: dict[int, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Masker:
    """Masks of fewer than `smallest_px` pixels are dropped."""

    gates: Ensemble
    unets: Ensemble
    size_px: int
    smallest_px: int

    def ships(self, strips: Iterable[Pixels]) -> list[tuple[Mask, float]]:
        """Each ship's mask and mean score, from the top down."""
        runs, bands = list[Floats]([np.empty((0, 4))]), list[_Band]()
        for number, rows in enumerate(_regrouped(strips, self.size_px)):
            size_px = (rows.shape[1], len(rows))
            bands.append(_Band(number * self.size_px, size_px, squares_of(rows, self.size_px)))
            passed = self.gates.scores(bands[-1].squares) >= self.gates.threshold
            self._paint(
                bands, {(len(bands) - 1, column) for column in np.flatnonzero(passed).tolist()}
            )
            if len(bands) == 2:
                runs += self._runs(bands.pop(0))
        for band in bands:
            runs += self._runs(band)
        return _separated(np.concatenate(runs), self.smallest_px)

    def _paint(self, bands: list[_Band], wanted: set[tuple[int, int]]) -> None:
        """A gate may miss the tip of a ship, so a mask at a square's edge opens the next square."""
        while wanted := wanted | self._reached(bands):
            places = sorted(wanted)
            squares = np.stack([bands[row].squares[column] for row, column in places])
            for (row, column), scores in zip(places, self.unets.scores(squares), strict=True):
                bands[row].maps[column] = scores
            wanted = set()

    def _reached(self, bands: list[_Band]) -> set[tuple[int, int]]:
        return {
            (row + down, column + right)
            for row, band in enumerate(bands)
            for column, scores in band.maps.items()
            for (down, right), edge in _EDGES.items()
            if 0 <= row + down < len(bands) and 0 <= column + right < len(band.squares)
            if column + right not in bands[row + down].maps
            if scores[edge].max() >= self.unets.threshold
        }

    def _runs(self, band: _Band) -> list[Floats]:
        """Rows of (y, first x, x after the last, sum of the scores)."""
        (width, height), runs = band.size_px, []
        for column, scores in band.maps.items():
            left = column * self.size_px
            has_data = band.squares[column].any(axis=-1)
            on = ((scores >= self.unets.threshold) & has_data)[:height, : width - left]
            y, x = np.nonzero(np.diff(on, axis=1, prepend=False, append=False))
            sums = np.pad(scores.cumsum(axis=1, dtype=float), ((0, 0), (1, 0)))[y, x]
            y, x = y + band.top_px, x + left
            runs.append(np.column_stack([y[::2], x[::2], x[1::2], sums[1::2] - sums[::2]]))
        return runs


def squares_of(pixels: Pixels, size_px: int) -> Pixels:
    """In reading order. The last ones are filled up with a mirror image, which makes no edge."""
    missing = [(0, -side % size_px) for side in pixels.shape[:2]]
    padded = np.pad(pixels, [*missing, (0, 0)], "symmetric")
    grid = padded.reshape(len(padded) // size_px, size_px, -1, size_px, pixels.shape[2])
    return grid.swapaxes(1, 2).reshape(-1, size_px, size_px, pixels.shape[2])


def _regrouped(strips: Iterable[Pixels], count: int) -> Iterator[Pixels]:
    rows = None
    for strip in strips:
        rows = strip if rows is None else np.concatenate([rows, strip])
        while len(rows) >= count:
            yield rows[:count]
            rows = rows[count:]
    if rows is not None and len(rows):
        yield rows


def _separated(runs: Floats, smallest_px: int) -> list[tuple[Mask, float]]:
    """Runs that share an edge are one ship, whichever squares they came from."""
    if not len(runs):
        return []
    runs = runs[np.lexsort((runs[:, 1], runs[:, 0]))]
    y, starts, ends = runs[:, :3].T.astype(np.int64)
    owners, ships = _owners(y, starts, ends), []
    order = np.argsort(owners, kind="stable")
    order = order[np.bincount(owners, ends - starts)[owners[order]] >= smallest_px]
    for own in filter(len, np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)):
        lengths = ends[own] - starts[own]
        mask = Mask.of_pixels(spelled_out(starts[own], lengths), np.repeat(y[own], lengths))
        ships.append((mask, float(runs[own, 3].sum() / lengths.sum())))
    return ships


def _owners(y: Integers, starts: Integers, ends: Integers) -> Integers:
    """For each of the sorted runs, the first one that it is connected to."""
    pitch = ends.max() + 1
    starts, ends = y * pitch + starts, y * pitch + ends
    first_below = np.searchsorted(ends, starts + pitch, "right")
    counts = np.maximum(np.searchsorted(starts, ends + pitch) - first_below, 0)
    cut = np.flatnonzero(ends[:-1] == starts[1:])
    owners = np.arange(len(y))
    links = np.stack(
        [np.r_[np.repeat(owners, counts), cut], np.r_[spelled_out(first_below, counts), cut + 1]]
    )
    while (links := owners[links])[0].tolist() != links[1].tolist():
        np.minimum.at(owners, links.max(axis=0), links.min(axis=0))
        while (owners != owners[owners]).any():
            owners = owners[owners]
    return owners
