"""Removes the stripes of a push-broom sensor, each of whose detectors has a gain of its own."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeship.frames.radiometry.saturation import is_below_white, largest_value
from edgeship.frames.radiometry.stripe_measurement import (
    Measurement,
    contrast_of,
    log_gains_of,
    measure,
)
from edgeship.frames.radiometry.validity import NoData
from edgeship.frames.sources.source import Values
from edgeship.geometry import Floats

# Stripes are measured in blocks of rows. A stream waits longer than this for its first ship anyway.
BLOCK_ROWS = 192
_ROW_STEP = 4
_KEPT_MEASUREMENTS = 5
_SETTLED_STEP = 5  # in blocks, from one measurement to the next once the stripes are known
_WIDEST_SENSOR_PX = 50_000  # any wider frame is a mosaic
_CHUNK_PX = 30_000  # corrected at a time, so that they stay in the cache


@dataclass(frozen=True)
class _Correction:
    """What evens out the gains, for each (column, band).

    slopes: the share of a value that is added to it.
    ceilings: the value above which no more is added. Over dark water an uneven offset looks like a
        large gain, which would put stripes on every bright ship.
    """

    slopes: Floats
    ceilings: Floats

    def apply(self, values: Values, white: float) -> None:
        """Corrects in place the values that lie between zero and `white`."""
        step = _CHUNK_PX // len(self.slopes) + 1
        for top in range(0, len(values), step):
            rows = values[top : top + step]
            changes = self.slopes * np.minimum(np.maximum(rows, 0), self.ceilings)
            corrected = np.minimum(rows + changes, largest_value(rows))
            if rows.dtype.kind != "f":
                corrected = np.rint(corrected)
            np.copyto(rows, corrected, "unsafe", where=is_below_white(rows, white))


class Destriper:
    """Evens out the gains of the columns in RGB rows. Rows without stripes are left alone.

    `start` is shown the first block of rows, so that those can be corrected too. After that each
    block corrects the rows below it, and so no row has to wait.

    white: the value from which a pixel is shown as white. It and saturated values are left alone.
    largest_spread: the largest standard deviation of the gains that were evened out.
    """

    def __init__(self, width_px: int, no_data: NoData, white: float) -> None:
        self._no_data = no_data
        self._white = white
        self._is_mosaic = width_px > _WIDEST_SENSOR_PX
        self.is_waiting = not self._is_mosaic  # for `start`
        self._top_px = 0
        self._block_top_px = 0  # of the block to be measured next
        self._sample: list[Values] = []
        self._measurements: deque[Measurement | None] = deque(maxlen=_KEPT_MEASUREMENTS)
        self._correction: _Correction | None = None
        self.largest_spread = 0.0

    def start(self, portions: Iterable[Values]) -> None:
        """Measures the first rows, which must then be pushed like all others."""
        top_px = 0
        for values in portions:
            self._take_sample(values, top_px)
            top_px += len(values)
        self._measure_block()
        self.is_waiting = False

    def push(self, values: Values) -> Values:
        """Takes any number of rows, and returns them corrected."""
        if self._is_mosaic:
            return values
        corrected = values
        start = 0
        while start < len(values):
            end = self._block_top_px + BLOCK_ROWS - self._top_px
            if self._correction:
                corrected = values.copy("K") if corrected is values else corrected
                self._correction.apply(corrected[start:end], self._white)
            self._take_sample(values, self._top_px)
            if end <= len(values):
                self._measure_block()
            start = end
        self._top_px += len(values)
        return corrected

    def _take_sample(self, values: Values, top_px: int) -> None:
        """Keeps every few rows of the block, from rows that start at `top_px`."""
        block_top = self._block_top_px - top_px
        first = block_top if block_top >= 0 else block_top % _ROW_STEP
        if len(rows := values[first : max(0, block_top + BLOCK_ROWS) : _ROW_STEP]):
            self._sample.append(rows.copy("K"))

    def _measure_block(self) -> None:
        """Updates the correction, and chooses the next block.

        Stripes must win a vote of blocks. A clean block ends the correction, and only a striped
        one starts it. Blocks are passed over only while the last one plainly agrees with the vote.
        """
        sample, self._sample = np.concatenate(self._sample), []
        contrast = contrast_of(sample)
        if contrast is None:
            self._block_top_px += BLOCK_ROWS
            return
        latest = None
        if (bands := contrast.striped_bands).any():
            is_exposed = (sample > 0) & is_below_white(sample, self._white)
            latest = measure(sample, bands, is_exposed & ~self._no_data.is_dead(sample))
        self._measurements.append(latest)
        found = [each for each in self._measurements if each]
        goes_on = self._correction is not None and not contrast.is_clean
        if 2 * len(found) >= len(self._measurements) and (latest or goes_on):
            self._correction = self._correction_from(found)
            is_settled = latest is not None and len(self._measurements) == _KEPT_MEASUREMENTS
        else:
            self._correction = None
            is_settled = contrast.is_clean and not found
        self._block_top_px += BLOCK_ROWS * (_SETTLED_STEP if is_settled else 1)

    def _correction_from(self, measurements: Sequence[Measurement]) -> _Correction:
        log_gains = log_gains_of(measurements)
        spread = log_gains.std(axis=0).filled(0).max()
        self.largest_spread = max(self.largest_spread, float(spread))
        # NumPy is slow along a short last axis, so each column gets its own ceilings.
        ceilings = np.tile(2 * measurements[-1].levels, (len(log_gains), 1))
        return _Correction(np.expm1(-log_gains.filled(0), dtype=np.float32), ceilings)
