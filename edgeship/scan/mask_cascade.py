"""Runs gates and U-Nets over a frame's squares, and splits the joined map into ships' masks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from edgeship.engines.protocol import Engine
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.looks import MIRROR_X, MIRROR_Y, TRANSPOSE
from edgeship.masks import Mask, expand_runs

# For each step (down, right) to a neighbouring square, the index of the edge that faces it.
_EDGES: dict[tuple[int, int], Any] = {(-1, 0): 0, (1, 0): -1, (0, -1): (..., 0), (0, 1): (..., -1)}
_PX_AT_ONCE = 4 * 384 * 384  # a U-Net's activations are large


@dataclass(frozen=True)
class Ensemble:
    """Networks whose scores are averaged, over the networks and over `flips` of each square."""

    engines: Sequence[Engine]
    threshold: float
    flips: Sequence[int] = (0,)

    def scores(self, squares: Pixels) -> Floats:
        """Returns the mean score of each square from gates, or of each pixel from U-Nets."""
        step = max(1, _PX_AT_ONCE // squares[0, ..., 0].size)
        parts = [
            np.mean(list(self._flipped_scores(squares[first : first + step])), axis=0)
            for first in range(0, len(squares), step)
        ]
        return np.concatenate(parts)[..., 0]

    def _flipped_scores(self, squares: Pixels) -> Iterator[Floats]:
        """Yields each network's scores for each flip of the squares, flipped back."""
        for engine, flip in product(self.engines, self.flips):
            mirrors = tuple(axis for axis, bit in ((1, MIRROR_Y), (2, MIRROR_X)) if flip & bit)
            swap = (1, 2) if flip & TRANSPOSE else (1, 1)
            flipped = np.ascontiguousarray(np.flip(squares, mirrors).swapaxes(*swap))
            yield np.flip(engine.run(flipped)["score"].swapaxes(*swap), mirrors)


@dataclass
class _Band:
    """A row of squares. `maps` has the U-Nets' scores, by column, for those segmented so far."""

    top_px: int
    size_px: tuple[int, int]
    squares: Pixels
    maps: dict[int, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class MaskCascade:
    """Segments ships in two stages: gates choose squares of `size_px`, and U-Nets mask those.

    Masks of fewer than `smallest_px` pixels are dropped.
    """

    gates: Ensemble
    unets: Ensemble
    size_px: int
    smallest_px: int

    def ships(self, strips: Iterable[Pixels]) -> list[tuple[Mask, float]]:
        """Returns each ship's mask and mean score, from the top down."""
        runs: list[Floats] = [np.empty((0, 4))]
        bands: list[_Band] = []
        for number, rows in enumerate(_in_bands(strips, self.size_px)):
            size_px = (rows.shape[1], len(rows))
            bands.append(_Band(number * self.size_px, size_px, squares_of(rows, self.size_px)))
            passed = self.gates.scores(bands[-1].squares) >= self.gates.threshold
            self._segment(
                bands, {(len(bands) - 1, column) for column in np.flatnonzero(passed).tolist()}
            )
            if len(bands) == 2:
                runs += self._runs(bands.pop(0))
        for band in bands:
            runs += self._runs(band)
        return _connected_masks(np.concatenate(runs), self.smallest_px)

    def _segment(self, bands: list[_Band], wanted: set[tuple[int, int]]) -> None:
        """Runs the U-Nets on the `wanted` (band, column) squares, and on those that masks reach.

        A gate may miss the tip of a ship, so a mask at a square's edge brings in the next square.
        """
        wanted = wanted | self._reached_neighbours(bands)
        while wanted:
            places = sorted(wanted)
            squares = np.stack([bands[row].squares[column] for row, column in places])
            for (row, column), scores in zip(places, self.unets.scores(squares), strict=True):
                bands[row].maps[column] = scores
            wanted = self._reached_neighbours(bands)

    def _reached_neighbours(self, bands: list[_Band]) -> set[tuple[int, int]]:
        """Returns the squares, not yet segmented, whose edge a neighbour's mask touches."""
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
        """Returns the runs of ship pixels, as rows of (y, first x, x after the last, score sum)."""
        width, height = band.size_px
        runs = []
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
    """Cuts a picture into squares, in reading order.

    The last ones are filled up with a mirror image, which makes no edge.
    """
    missing = [(0, -side % size_px) for side in pixels.shape[:2]]
    padded = np.pad(pixels, [*missing, (0, 0)], "symmetric")
    grid = padded.reshape(len(padded) // size_px, size_px, -1, size_px, pixels.shape[2])
    return grid.swapaxes(1, 2).reshape(-1, size_px, size_px, pixels.shape[2])


def _in_bands(strips: Iterable[Pixels], count: int) -> Iterator[Pixels]:
    """Yields the strips' rows, `count` at a time, and then any that are left."""
    rows = None
    for strip in strips:
        rows = strip if rows is None else np.concatenate([rows, strip])
        while len(rows) >= count:
            yield rows[:count]
            rows = rows[count:]
    if rows is not None and len(rows):
        yield rows


def _connected_masks(runs: Floats, smallest_px: int) -> list[tuple[Mask, float]]:
    """Joins runs that share an edge into one mask, whichever squares they came from."""
    if not len(runs):
        return []
    runs = runs[np.lexsort((runs[:, 1], runs[:, 0]))]
    y, starts, ends = runs[:, :3].T.astype(np.int64)
    labels = _component_labels(y, starts, ends)
    ships = []
    order = np.argsort(labels, kind="stable")
    order = order[np.bincount(labels, ends - starts)[labels[order]] >= smallest_px]
    for own in filter(len, np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)):
        lengths = ends[own] - starts[own]
        mask = Mask.of_pixels(expand_runs(starts[own], lengths), np.repeat(y[own], lengths))
        ships.append((mask, float(runs[own, 3].sum() / lengths.sum())))
    return ships


def _component_labels(y: Integers, starts: Integers, ends: Integers) -> Integers:
    """Labels each of the sorted runs with the index of the first run that it is connected to."""
    pitch = ends.max() + 1
    starts, ends = y * pitch + starts, y * pitch + ends
    first_below = np.searchsorted(ends, starts + pitch, "right")
    counts = np.maximum(np.searchsorted(starts, ends + pitch) - first_below, 0)
    cut = np.flatnonzero(ends[:-1] == starts[1:])  # runs that the edge of a square has split
    labels = np.arange(len(y))
    links = np.stack(
        [np.r_[np.repeat(labels, counts), cut], np.r_[expand_runs(first_below, counts), cut + 1]]
    )
    # Union-find on all links at once, until both ends of each have the same label.
    while (links[0] != links[1]).any():
        np.minimum.at(labels, links.max(axis=0), links.min(axis=0))
        while (labels != labels[labels]).any():
            labels = labels[labels]
        links = labels[links]
    return labels
