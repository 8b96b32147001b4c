"""Live lines through the same cascade as files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from edgeship.errors import InputError, UsageError
from edgeship.frames.arrays import choose_bands
from edgeship.frames.frame import MAX_WIDTH_PX
from edgeship.frames.options import FrameOptions
from edgeship.frames.resampling import Resampler, zoom_for
from edgeship.frames.sensor import BandAligner, sensor_bands, sensor_tone
from edgeship.frames.source import Values
from edgeship.frames.times import as_utc
from edgeship.frames.tone import Tone
from edgeship.frames.validity import Tally, no_data
from edgeship.geometry import Pixels
from edgeship.reports.records import Coverage, Detection
from edgeship.scan.cascade import Cascade
from edgeship.scan.locating import Locator
from edgeship.scan.scanner import coverage_of

_PUSH_ROWS = 256


class Stream:
    """Made by `Detector.stream`. A detection's `y_px` is its line, and `x_px` its column."""

    def __init__(
        self,
        new_cascade: Callable[[int], Cascade],
        width_px: int,
        model_m: float,
        options: FrameOptions,
        band_offsets: Sequence[int],
        line_rate_hz: float | None,
    ) -> None:
        if not 1 <= width_px <= MAX_WIDTH_PX:
            raise UsageError(f"The width is {width_px}. Give 1 to {MAX_WIDTH_PX} pixels.")
        if options.aoi or options.exclude or options.crs:
            raise UsageError("Sensor lines have no georeference, so they take no areas or CRS.")
        if line_rate_hz is not None and not 1e-3 <= line_rate_hz < math.inf:
            raise UsageError(f"The line rate is {line_rate_hz}. Give the lines a second.")
        self._new_cascade, self._width_px, self._options = new_cascade, width_px, options
        self._band_offsets, self._line_rate_hz = band_offsets, line_rate_hz
        size_m = (options.gsd_m or model_m, options.gsd_m or model_m)
        self._locator = Locator(
            zoom_for("The stream", size_m, model_m), (width_px, math.inf), size_m
        )
        self._tone: Tone | None = None
        self._tally = Tally()
        self.lines = self.found = 0
        self._begin()

    @property
    def coverage(self) -> Coverage:
        """So far. Lines that were skipped count as unreadable."""
        return coverage_of(self._tally, self._locator.pixel_size_m)

    def push(self, rows: Values) -> list[Detection]:
        """Take (lines, width, bands) or one line, and return the ships that are now final."""
        rows = self._colours(np.asarray(rows))
        ships = []
        for top in range(0, len(rows), _PUSH_ROWS):
            part = rows[top : top + _PUSH_ROWS]
            self.lines += len(part)
            pixels = self._pixels(self._aligner.push(part))
            self._tally.add(pixels)
            ships += self._scan(self._resampler.push(pixels))
        return ships

    def skip(self, lines: int) -> list[Detection]:
        """Account for lines that were lost, so that later ones keep their numbers."""
        self._tally.unreadable += lines * self._width_px
        if lines > _PUSH_ROWS:  # no ship spans this, and an overloaded scan must not work on it
            ships = self.flush()
            self.lines = self._first_line = self.lines + lines
            return ships
        blank = np.zeros((lines + self._realign(), self._width_px, 3), np.uint8)
        self.lines += lines
        return self._scan(self._resampler.push(blank))

    def flush(self) -> list[Detection]:
        """Return the remaining ships. Any later lines are taken as a new strip of ground."""
        self._realign()
        ships = self._scan(self._resampler.flush(), last=True)
        self._begin()
        return ships

    def _begin(self) -> None:
        self._aligner = BandAligner(self._band_offsets)
        self._resampler = Resampler(self._width_px, self._locator.zoom)
        self._cascade = self._new_cascade(self._resampler.width_px)
        self._first_line = self.lines

    def _realign(self) -> int:
        """Give up the lines that still lack a band, and say how many they were."""
        waiting, self._aligner = self._aligner.waiting, BandAligner(self._band_offsets)
        self._tally.masked += waiting * self._width_px
        return waiting

    def _colours(self, rows: Values) -> Values:
        rows = (
            rows[None] if rows.ndim == 2 and len(rows) == self._width_px != rows.shape[1] else rows
        )
        rows = rows[..., None] if rows.ndim == 2 else rows
        if rows.ndim != 3 or rows.shape[1] != self._width_px or rows.dtype.kind not in "uif":
            raise InputError(
                f"The rows are {rows.dtype} of shape {rows.shape}. "
                f"Give numbers of shape (lines, {self._width_px}, bands)."
            )
        if self._tone is None or self._tone.dtype != rows.dtype:
            self._tone = sensor_tone(rows.dtype, self._options.scale)
        return choose_bands(rows, sensor_bands(rows.shape[2], self._options.bands))

    def _pixels(self, values: Values) -> Pixels:
        assert self._tone is not None
        pixels = self._tone.apply(values)
        if (masked := no_data(values, toned=self._tone.curve is not None)) is not None:
            pixels[masked] = 0
        return pixels

    def _scan(self, pixels: Pixels, last: bool = False) -> list[Detection]:
        ships = self._locator.locate(self._cascade.push(pixels, last), self.found + 1)
        self.found += len(ships)
        return [self._placed(ship) for ship in ships]

    def _placed(self, ship: Detection) -> Detection:
        line, start = round(ship.y_px + self._first_line, 1), self._options.time
        time = as_utc(start) if start else None
        if time and self._line_rate_hz:
            time += timedelta(milliseconds=round(1000 * line / self._line_rate_hz))
        return replace(ship, y_px=line, time=time, box=replace(ship.box, y_px=line))
