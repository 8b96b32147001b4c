"""The rows of a frame that are still needed, and all that the cascade asks of their pixels.

This is the seam below the cascade's decisions. The host can hold the rows for any engine, and a GPU
can hold them for its own engines.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeship.engines.native import place_rows
from edgeship.engines.protocol import Outputs
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.scan.chips import ChipScorer, cut_chips, cuts_at
from edgeship.scan.screening import OFF_THE_MAP, Screener, find_peaks

DATA_PX = 4  # one black pixel may be a shadow
_SPARE_ROWS = 160
_BAND_PX_A_THREAD, _LEAST_BAND_PX, _MOST_BAND_PX = 2_500_000, 16_000_000, 40_000_000


class HeldFrame(ABC):
    """A frame that arrives a few rows at a time. Places are given in the frame's pixels.

    It is given a black border, as if no-data surrounded it, so that windows are centred on every
    part of it: window (column, row) has its centre at (column, row) × stride.

    pass_rows: how many rows are worth waiting for before any are screened. A sensor's lines, of
    which no `height_px` is known, are never waited for.
    screened: how many rows of windows have been scored.
    """

    def __init__(self, screener: Screener, width_px: int, threads: int, height_px: int = 0) -> None:
        self.screener, self.width_px = screener, width_px
        bands = max(1, math.ceil(width_px * height_px / self._band_px(threads)))
        self.pass_rows = 0 if screener.rows_a_pass else math.ceil(height_px / bands)
        self.height_px = self.screened = 0
        self._threads, self._border_px = threads, screener.size_px // 2
        self._bordered_width_px = self._bordered(width_px)
        # The rows from `_first_row` on lie at `_start` to `_end` of a block of `_capacity`.
        self._first_row, self._start, self._end, self._capacity = -self._border_px, 0, 0, 0
        self._edge = np.full(
            (1, screener.windows(self._bordered_width_px)), OFF_THE_MAP, np.float32
        )
        self._scores = self._edge  # the last rows of the map, whose neighbours are yet to come
        self._append_black(self._border_px)

    def append(self, rows: Pixels, last: bool = False) -> None:
        self._append(rows)
        self.height_px += len(rows)
        if last:
            self._append_black(self._bordered(self.height_px) - self._border_px - self.height_px)

    def forget_above(self, row: int) -> None:
        """Lets go of rows, except those that the screener still needs."""
        count = max(0, min(row, self._top_of(self.screened - 2)) - self._first_row)
        self._start, self._first_row = self._start + count, self._first_row + count

    def peaks(self, ended: bool) -> Integers:
        """Screens the new rows. Returns the (x, y) of the peaks whose neighbours are now known."""
        screener, stride = self.screener, self.screener.stride_px
        fresh = self._score_map(self._top_of(self.screened))
        # The screener was never taught what to say of a window that is centred on no data.
        if len(likely := np.flatnonzero(fresh >= screener.threshold)):
            rows, columns = np.divmod(likely, fresh.shape[1])
            centres = np.column_stack([columns, rows + self.screened]) * stride + DATA_PX // 2
            fresh.flat[likely[~self.has_data(centres)]] = OFF_THE_MAP
        first_row = self.screened - len(self._scores)
        scores = np.concatenate([self._scores, fresh, *([self._edge] if ended else [])])
        self._scores, self.screened = scores[-2:], self.screened + len(fresh)
        peaks = find_peaks(scores, screener.threshold)
        peaks[:, 1] += first_row
        return peaks * stride

    def has_data(self, places: Floats | Integers) -> NDArray[np.bool_]:
        return np.asarray(self.chips_around(places, DATA_PX).any(axis=(1, 2, 3)))

    def chips_around(self, places: Floats | Integers, size_px: int) -> Pixels:
        """The squares that are centred on (x, y) places."""
        centres = np.rint(places[..., :2]).astype(np.int64)
        return self._cut(self._cuts(centres, size_px), size_px)

    def score(self, scorer: ChipScorer, centres: Integers, shrink: int, flips: Integers) -> Outputs:
        """The chips around (x, y) centres, each in all those flips."""
        return self._score(scorer, self._cuts(centres[:, None], scorer.size_px, shrink, flips))

    def _cuts(
        self, centres: Integers, size_px: int, shrink: int = 1, flips: ArrayLike = 0
    ) -> Integers:
        """The cuts around centres, counted from the first pixel that is held."""
        cuts = cuts_at(centres, size_px, shrink, flips)
        cuts[:, 0] -= self._first_row
        cuts[:, 1] += self._border_px
        return cuts

    def _top_of(self, window_row: int) -> int:
        return window_row * self.screener.stride_px - self._border_px

    def _place_of(self, row: int) -> int:
        """Where a row of the frame lies in the block."""
        return self._start + row - self._first_row

    def _bordered(self, extent_px: int) -> int:
        stride = self.screener.stride_px
        return -(-extent_px // stride) * stride + self.screener.size_px

    def _append_black(self, count: int) -> None:
        self._append(np.empty((count, 0, 3), np.uint8))

    def _append(self, rows: Pixels) -> None:
        if self._end + len(rows) > self._capacity:
            kept = self._end - self._start
            if kept + len(rows) > self._capacity:
                spare = max(self.pass_rows * 5 // 4, _SPARE_ROWS)  # a strip may overrun a pass
                self._capacity = max(kept, _SPARE_ROWS) + len(rows) + spare
            self._move_to_top()
            self._start, self._end = 0, kept
        self._write(rows)
        self._end += len(rows)

    @abstractmethod
    def close(self) -> None:
        """Lets go of the memory that holds the rows."""

    @abstractmethod
    def _band_px(self, threads: int) -> int:
        """The most pixels for one pass. Each batch of looks costs time in Python, and a wait."""

    @abstractmethod
    def _move_to_top(self) -> None:
        """Puts the rows that are held at the top of a block of `_capacity` rows."""

    @abstractmethod
    def _write(self, rows: Pixels) -> None:
        """Puts rows, with their border, after those that are held."""

    @abstractmethod
    def _score_map(self, top: int) -> Floats:
        """The screener's scores, from that row of the frame down."""

    @abstractmethod
    def _cut(self, cuts: Integers, size_px: int) -> Pixels:
        """The chips at those cuts."""

    @abstractmethod
    def _score(self, scorer: ChipScorer, cuts: Integers) -> Outputs: ...


class HostFrame(HeldFrame):
    """Held in the host's memory."""

    _block: Pixels = np.empty((0, 0, 3), np.uint8)

    def close(self) -> None:
        self._block = HostFrame._block

    def _band_px(self, threads: int) -> int:
        return min(max(_BAND_PX_A_THREAD * threads, _LEAST_BAND_PX), _MOST_BAND_PX)

    def _move_to_top(self) -> None:
        kept = self._block[self._start : self._end]
        if len(self._block) < self._capacity:
            self._block = np.empty((self._capacity, self._bordered_width_px, 3), np.uint8)
        # One-dimensional, so that NumPy moves overlapping rows without a temporary copy.
        self._block.reshape(-1)[: kept.size] = kept.reshape(-1)

    def _write(self, rows: Pixels) -> None:
        room = self._block[self._end : self._end + len(rows)]
        place_rows(rows, room, self._border_px, self._threads)

    def _score_map(self, top: int) -> Floats:
        return self.screener.candidates_map(self._block[self._place_of(top) : self._end])

    def _cut(self, cuts: Integers, size_px: int) -> Pixels:
        return cut_chips(self._block[self._start : self._end], cuts, size_px, self._threads)

    def _score(self, scorer: ChipScorer, cuts: Integers) -> Outputs:
        return scorer.score(self._block[self._start : self._end], cuts, self._threads)
