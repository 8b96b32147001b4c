"""Screen, verify and merge, over a frame that arrives a few rows at a time."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Box, Floats, Integers, Pixels
from edgeship.scan.chips import View, cut_chips, cuts_at
from edgeship.scan.looking import NO_SHIPS, SCORE, X, Y
from edgeship.scan.merging import duplicates, merge_reach_px
from edgeship.scan.screening import Screener, find_peaks
from edgeship.scan.verifying import Verifier

# Each pass recomputes the rows that its windows share with the last, so passes are put off until
# a ship would otherwise leave later than this many chip heights after its centre.
_LATENCY_CHIPS = 3
_PORTRAIT_CHIPS = 1.8
_SPARE_ROWS = 160
_DATA_PX = 4  # one black pixel may be a shadow


@dataclass(frozen=True)
class Sighting:
    """A finished ship, in the pixels that were scanned. `portrait` is a picture centred on it."""

    box: Box
    score: float
    portrait: Pixels | None


class Cascade:
    """The results do not depend on how the rows are cut up.

    The frame is given a black border, as if no-data surrounded it, so that windows are centred on
    every part of it: window (column, row) has its centre at (column, row) × stride.
    """

    def __init__(
        self, screener: Screener, verifier: Verifier, width_px: int, portraits: bool = False
    ) -> None:
        self._screener, self._verifier, self._width_px = screener, verifier, width_px
        self._portraits, self.chip_px = portraits, verifier.chip_px
        self._border_px = screener.size_px // 2
        self._rows = _RowBuffer(self._bordered(width_px), first_row=-self._border_px)
        self._rows.append_black(self._border_px)
        self._height_px = 0
        self._screened = 0  # rows of windows
        self._edge = np.full((1, screener.windows(self._rows.width_px)), -1, np.float32)
        self._scores = self._edge  # the last rows of the map, whose neighbours are yet to come
        self._candidates = np.empty((0, 2), np.int64)
        self._ships = NO_SHIPS
        self.settled_px = -math.inf  # every ship above this line has been handed out
        self._due_px = 0.0

    def push(self, rows: Pixels, last: bool = False) -> list[Sighting]:
        """Take more rows, and return the ships that are now final, from the top down."""
        self._rows.append(rows, self._border_px)
        self._height_px += len(rows)
        if last:
            below = self._bordered(self._height_px) - self._border_px - self._height_px
            self._rows.append_black(below)
        return self._advance(last) if last or self._height_px >= self._due_px else []

    def _bordered(self, extent_px: int) -> int:
        stride = self._screener.stride_px
        return -(-extent_px // stride) * stride + self._screener.size_px

    def _advance(self, ended: bool) -> list[Sighting]:
        stride, verifier = self._screener.stride_px, self._verifier
        self._screen(ended)
        unverified_px = min((self._screened - 1) * stride, self._height_px - verifier.reach_px)
        ready = ended | (self._candidates[:, 1] < unverified_px)
        self._verify(self._candidates[ready])
        self._candidates = self._candidates[~ready]

        merge_px = merge_reach_px(self.chip_px)
        settled_px = math.inf if ended else unverified_px - verifier.shift_px - merge_px
        y = self._ships[:, Y]
        final = (
            (y >= self.settled_px)
            & (y < settled_px)
            & ~duplicates(self._ships, self.chip_px, verifier.apart_px)
        )
        sightings = self._sightings(self._ships[final])
        self._ships, self.settled_px = self._ships[y >= settled_px - merge_px], settled_px
        if ended:
            return sightings

        waiting = [
            *self._ships[self._ships[:, Y] >= settled_px, Y][:1],
            *self._candidates[:1, 1] - verifier.shift_px,
            (self._screened - 1) * stride - verifier.shift_px,
        ]
        self._due_px = min(waiting) + _LATENCY_CHIPS * self.chip_px
        needed = [self._screened * stride - self._border_px, unverified_px - verifier.reach_px]
        if self._portraits:
            needed.append(int(settled_px) - self.chip_px)
        self._rows.forget_above(min(needed))
        return sightings

    def _screen(self, ended: bool) -> None:
        stride = self._screener.stride_px
        fresh = self._screener.score_map(
            self._rows.below(self._screened * stride - self._border_px)
        )
        # The screener was never taught what to say of a window that is centred on no data.
        if len(likely := np.flatnonzero(fresh >= self._screener.threshold)):
            rows, columns = np.divmod(likely, fresh.shape[1])
            centres = np.column_stack([columns, rows + self._screened]) * stride + _DATA_PX // 2
            fresh.flat[likely[~self._has_data(centres)]] = 0
        first_row = self._screened - len(self._scores)
        scores = np.concatenate([self._scores, fresh, *[self._edge] * ended])
        peaks = find_peaks(scores, self._screener.threshold) + np.array([0, first_row])
        self._candidates = np.concatenate([self._candidates, peaks * stride])
        self._scores, self._screened = scores[-2:], self._screened + len(fresh)

    def _verify(self, candidates: Integers) -> None:
        if not len(ships := self._verifier.verify(self._view(), candidates)):
            return
        ships[:, :2] = np.clip(ships[:, :2], 0, (self._width_px, self._height_px))
        ships = np.concatenate([self._ships, ships[self._has_data(ships)]])
        self._ships = ships[np.lexsort((ships[:, SCORE], ships[:, X], ships[:, Y]))]

    def _has_data(self, places: Floats | Integers) -> NDArray[np.bool_]:
        return np.asarray(self._pictures(places, _DATA_PX).any(axis=(1, 2, 3)))

    def _sightings(self, ships: Floats) -> list[Sighting]:
        size_px = int(_PORTRAIT_CHIPS * self.chip_px)
        portraits = list(self._pictures(ships, size_px)) if self._portraits else [None] * len(ships)
        return [
            Sighting(Box(*ship[:SCORE]), ship[SCORE], portrait)
            for ship, portrait in zip(ships.tolist(), portraits, strict=True)
        ]

    def _pictures(self, ships: Floats | Integers, size_px: int) -> Pixels:
        view = self._view()
        centres = np.rint(ships[:, :2]).astype(np.int64) - view.origin
        return cut_chips(view.pixels, cuts_at(centres, size_px), size_px)

    def _view(self) -> View:
        top = self._rows.first_row
        return View(self._rows.below(top), np.array([-self._border_px, top]))


class _RowBuffer:
    """The rows of a bordered frame that are still needed, in one block of memory."""

    def __init__(self, width_px: int, first_row: int) -> None:
        self.width_px, self.first_row = width_px, first_row
        self._block = np.zeros((0, width_px, 3), np.uint8)
        self._start = self._end = 0

    def below(self, row: int) -> Pixels:
        return self._block[self._start + row - self.first_row : self._end]

    def append(self, rows: Pixels, left_px: int) -> None:
        room, right_px = self._extend(len(rows)), left_px + rows.shape[1]
        room[:, :left_px], room[:, left_px:right_px], room[:, right_px:] = 0, rows, 0

    def append_black(self, count: int) -> None:
        self._extend(count)[:] = 0

    def forget_above(self, row: int) -> None:
        count = max(0, row - self.first_row)
        self._start, self.first_row = self._start + count, self.first_row + count

    def _extend(self, count: int) -> Pixels:
        if self._end + count > len(self._block):
            kept = self._block[self._start : self._end]
            if len(kept) + count > len(self._block):
                capacity = max(len(kept), _SPARE_ROWS) + count + _SPARE_ROWS
                self._block = np.empty((capacity, self.width_px, 3), np.uint8)
            # One-dimensional, so that NumPy moves overlapping rows without a temporary copy.
            self._block.reshape(-1)[: kept.size] = kept.reshape(-1)
            self._start, self._end = 0, len(kept)
        self._end += count
        return self._block[self._end - count : self._end]
