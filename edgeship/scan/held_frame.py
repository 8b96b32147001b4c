"""A held frame keeps the rows that are still needed, and does all the cascade's work on pixels.

The cascade's decisions are written once, against this interface. The host can hold the rows for any
engine, and a GPU can hold them for its own engines.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeship.engines.native import place_rows
from edgeship.engines.protocol import Outputs
from edgeship.geometry import Floats, Integers, Pixels
from edgeship.scan.chips import ChipScorer, cut_chips, cuts_at
from edgeship.scan.screeners import OFF_THE_MAP, Screener, find_peaks

DATA_PX = 4  # the side of the square that is tested for no-data; one black pixel may be a shadow
_SPARE_ROWS = 160
_BAND_PX_PER_THREAD = 2_500_000
_MIN_BAND_PX, _MAX_BAND_PX = 16_000_000, 40_000_000


class HeldFrame(ABC):
    """A frame that arrives a few rows at a time. Positions are given in scanned pixels.

    It is given a black border, as if no-data surrounded it, so that windows are centred on every
    part of it: window (column, row) has its centre at (column, row) × stride.

    band_rows: how many rows are worth waiting for before any are screened. A sensor's lines, of
        which no `height_px` is known, are never waited for.
    screened_rows: how many rows of windows have been scored.
    """

    def __init__(self, screener: Screener, width_px: int, threads: int, height_px: int = 0) -> None:
        self.screener = screener
        self.width_px = width_px
        bands = max(1, math.ceil(width_px * height_px / self._band_px(threads)))
        self.band_rows = 0 if screener.rows_per_push else math.ceil(height_px / bands)
        self.height_px = 0  # so far
        self.screened_rows = 0
        self._threads = threads
        self._border_px = screener.size_px // 2
        self._bordered_width_px = self._bordered(width_px)
        # The rows from `_first_row` on lie at `_start` to `_end` of a buffer of `_capacity` rows.
        self._first_row = -self._border_px
        self._start = self._end = self._capacity = 0
        self._off_map_row = np.full(
            (1, screener.windows(self._bordered_width_px)), OFF_THE_MAP, np.float32
        )
        # The last rows of the score map are kept, since their neighbours are yet to come.
        self._last_scores = self._off_map_row
        self._append_black(self._border_px)

    def append(self, rows: Pixels, last: bool = False) -> None:
        self._append(rows)
        self.height_px += len(rows)
        if last:
            self._append_black(self._bordered(self.height_px) - self._border_px - self.height_px)

    def forget_above(self, row: int) -> None:
        """Drops the rows above that one, except those that the screener still needs."""
        count = max(0, min(row, self._top_of(self.screened_rows - 2)) - self._first_row)
        self._start += count
        self._first_row += count

    def peaks(self, ended: bool) -> Integers:
        """Screens the new rows. Returns the (x, y) of the peaks whose neighbours are now known."""
        screener, stride = self.screener, self.screener.stride_px
        new_scores = self._score_map(self._top_of(self.screened_rows))
        # The screener was never taught what to say of a window that is centred on no data.
        likely = np.flatnonzero(new_scores >= screener.threshold)
        if len(likely):
            rows, columns = np.divmod(likely, new_scores.shape[1])
            centres = np.column_stack([columns, rows + self.screened_rows]) * stride + DATA_PX // 2
            new_scores.flat[likely[~self.has_data(centres)]] = OFF_THE_MAP
        first_row = self.screened_rows - len(self._last_scores)
        parts = [self._last_scores, new_scores]
        if ended:
            parts.append(self._off_map_row)
        scores = np.concatenate(parts)
        self._last_scores = scores[-2:]
        self.screened_rows += len(new_scores)
        peaks = find_peaks(scores, screener.threshold)
        peaks[:, 1] += first_row
        return peaks * stride

    def has_data(self, places: Floats | Integers) -> NDArray[np.bool_]:
        """Returns whether any pixel close around each (x, y) place is not black."""
        return np.asarray(self.chips_around(places, DATA_PX).any(axis=(1, 2, 3)))

    def chips_around(self, places: Floats | Integers, size_px: int) -> Pixels:
        """Returns the chips that are centred on (x, y) places."""
        centres = np.rint(places[..., :2]).astype(np.int64)
        return self._cut(self._cuts(centres, size_px), size_px)

    def score(self, scorer: ChipScorer, centres: Integers, shrink: int, flips: Integers) -> Outputs:
        """Scores the chip around each (x, y) centre in each of the flips."""
        return self._score(scorer, self._cuts(centres[:, None], scorer.size_px, shrink, flips))

    def _cuts(
        self, centres: Integers, size_px: int, shrink: int = 1, flips: ArrayLike = 0
    ) -> Integers:
        """Returns the cuts around centres, counted from the first pixel that is held."""
        cuts = cuts_at(centres, size_px, shrink, flips)
        cuts[:, 0] -= self._first_row
        cuts[:, 1] += self._border_px
        return cuts

    def _top_of(self, window_row: int) -> int:
        """Returns the row of the frame at which a row of windows begins."""
        return window_row * self.screener.stride_px - self._border_px

    def _buffer_row(self, row: int) -> int:
        """Returns the row of the buffer that holds a row of the frame."""
        return self._start + row - self._first_row

    def _bordered(self, extent_px: int) -> int:
        """Returns a width or height rounded up to whole strides, plus the border on both sides."""
        stride = self.screener.stride_px
        return -(-extent_px // stride) * stride + self.screener.size_px

    def _append_black(self, count: int) -> None:
        self._append(np.empty((count, 0, 3), np.uint8))

    def _append(self, rows: Pixels) -> None:
        if self._end + len(rows) > self._capacity:
            kept = self._end - self._start
            if kept + len(rows) > self._capacity:
                spare = max(self.band_rows * 5 // 4, _SPARE_ROWS)  # a strip may overrun a band
                self._capacity = max(kept, _SPARE_ROWS) + len(rows) + spare
            self._move_to_top()
            self._start, self._end = 0, kept
        self._write(rows)
        self._end += len(rows)

    @abstractmethod
    def close(self) -> None:
        """Frees the memory that holds the rows."""

    @abstractmethod
    def _band_px(self, threads: int) -> int:
        """Returns the most pixels in a band, which is the rows that are screened together.

        Bands are large because each batch of looks costs time in Python, and a wait.
        """

    @abstractmethod
    def _move_to_top(self) -> None:
        """Puts the rows that are held at the top of a buffer of `_capacity` rows."""

    @abstractmethod
    def _write(self, rows: Pixels) -> None:
        """Appends rows, with their border, to those that are held."""

    @abstractmethod
    def _score_map(self, top: int) -> Floats:
        """Returns the screener's scores, from that row of the frame down."""

    @abstractmethod
    def _cut(self, cuts: Integers, size_px: int) -> Pixels:
        """Returns the chips at those cuts."""

    @abstractmethod
    def _score(self, scorer: ChipScorer, cuts: Integers) -> Outputs:
        """Returns the scorer's outputs for the chips at those cuts."""


class HostFrame(HeldFrame):
    """A held frame in the host's memory."""

    _buffer: Pixels = np.empty((0, 0, 3), np.uint8)

    def close(self) -> None:
        self._buffer = HostFrame._buffer

    def _band_px(self, threads: int) -> int:
        return min(max(_BAND_PX_PER_THREAD * threads, _MIN_BAND_PX), _MAX_BAND_PX)

    def _move_to_top(self) -> None:
        kept = self._buffer[self._start : self._end]
        if len(self._buffer) < self._capacity:
            self._buffer = np.empty((self._capacity, self._bordered_width_px, 3), np.uint8)
        # One-dimensional, so that NumPy moves overlapping rows without a temporary copy.
        self._buffer.reshape(-1)[: kept.size] = kept.reshape(-1)

    def _write(self, rows: Pixels) -> None:
        target = self._buffer[self._end : self._end + len(rows)]
        place_rows(rows, target, self._border_px, self._threads)

    def _score_map(self, top: int) -> Floats:
        return self.screener.candidates_map(self._buffer[self._buffer_row(top) : self._end])

    def _cut(self, cuts: Integers, size_px: int) -> Pixels:
        return cut_chips(self._buffer[self._start : self._end], cuts, size_px, self._threads)

    def _score(self, scorer: ChipScorer, cuts: Integers) -> Outputs:
        return scorer.score(self._buffer[self._start : self._end], cuts, self._threads)
