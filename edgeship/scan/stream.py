"""`Stream`, which takes a sensor's lines through the same cascade as files."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from edgeship.errors import BrokenEngineError, InputError, UsageError
from edgeship.frames.cells import Cell
from edgeship.frames.clouds.cover import CloudCover
from edgeship.frames.geo.ground_track import GroundTrack
from edgeship.frames.options import FrameOptions
from edgeship.frames.plan import plan_lines
from edgeship.frames.resampling import scaled
from edgeship.frames.sensor import BandAligner, sensor_bands
from edgeship.frames.sources.source import MAX_WIDTH_PX, Rows, Values, select_bands
from edgeship.frames.strips import Strip, StripMaker
from edgeship.frames.times import as_utc
from edgeship.geometry import Floats
from edgeship.preprocessing import Preprocessing
from edgeship.reports.geolocation import geolocate
from edgeship.reports.records import Coverage, Detection, Provenance
from edgeship.scan.cascade import Cascade
from edgeship.scan.damage import Damage
from edgeship.scan.locator import Locator
from edgeship.scan.scanner import coverage_of
from edgeship.scan.ship_table import RawDetections

_PUSH_ROWS = 256


class Stream:
    """Scans a sensor's lines as they arrive. `Detector.stream` makes one.

    A detection's `y_px` is its line, and `x_px` its column. `lines` counts the lines so far, and
    `found` the detections.

    `on_engine_fault` is called when an engine fails. Unless it raises, `new_cascade` must from then
    on use another engine.
    """

    def __init__(
        self,
        new_cascade: Callable[[int], Cascade],
        on_engine_fault: Callable[[BrokenEngineError], None],
        width_px: int,
        model: Preprocessing,
        options: FrameOptions,
        band_offsets: Sequence[int],
        line_rate_hz: float | None,
        provenance: Provenance,
        track: GroundTrack | None,
    ) -> None:
        if not 1 <= width_px <= MAX_WIDTH_PX:
            raise UsageError(f"The width is {width_px}. Give 1 to {MAX_WIDTH_PX} pixels.")
        if options.aoi or options.exclude or options.crs:
            raise UsageError("Sensor lines have no georeference, so they take no areas or CRS.")
        if line_rate_hz is not None and not 1e-3 <= line_rate_hz < math.inf:
            raise UsageError(f"The line rate is {line_rate_hz}. Give the lines a second.")
        if track and track.width_px != width_px:
            raise UsageError(f"The track was read for lines of {track.width_px} pixels.")
        self._new_cascade = new_cascade
        self._on_engine_fault = on_engine_fault
        self._width_px = width_px
        self._options = options
        self._band_offsets = band_offsets
        self._line_rate_hz = line_rate_hz
        self.provenance = provenance
        self.track = track
        self.plan = plan = plan_lines("The stream", width_px, options, model, track)
        self._locator = Locator(plan.zoom, (width_px, math.inf), plan.pixel_size_m)
        self._counts_px: Floats = np.zeros(len(Cell))
        self.lines = self.found = 0
        self._clouds = CloudCover(plan.cloud_test, width_px, plan.pixel_size_m)
        self._start_segment()

    @property
    def coverage(self) -> Coverage:
        """The coverage so far. Lines that were skipped count as unreadable."""
        return coverage_of(self._counts_px, self._locator.pixel_size_m, self._clouds.share)

    @property
    def coverage_if_cut(self) -> Coverage:
        """The coverage if the scan broke off now.

        Lines whose ships are not yet final count as unreadable.
        """
        return coverage_of(self._counts_if_cut(), self._locator.pixel_size_m, self._clouds.share)

    def push(self, rows: Values) -> list[Detection]:
        """Takes (lines, width, bands) or one line, and returns the ships that are now final."""
        rows = self._checked_rgb(np.asarray(rows))
        ships = []
        for top in range(0, len(rows), _PUSH_ROWS):
            part = rows[top : top + _PUSH_ROWS]
            self.lines += len(part)
            strips = self._strip_maker.push(Rows(self._aligner.push(part)))
            ships += self._scan(self._noting_damage(strips))
        return ships

    def skip(self, lines: int) -> list[Detection]:
        """Accounts for lines that were lost, so that later ones keep their numbers."""
        if lines > _PUSH_ROWS:  # no ship spans this, and an overloaded scan must not work on it
            ships = self.flush()
            self._counts_px[Cell.UNREADABLE] += lines * self._width_px
            self.lines = self._first_line = self.lines + lines
            return ships
        self.lines += lines
        earlier = self._noting_damage(self._strip_maker.skip(self._realign(), Cell.NO_DATA))
        return self._scan([*earlier, *self._strip_maker.skip(lines, Cell.UNREADABLE)])

    def flush(self) -> list[Detection]:
        """Returns the remaining ships. Any later lines are taken as a new stretch of ground."""
        self._counts_px[Cell.NO_DATA] += self._realign() * self._width_px
        ships = self._scan(self._noting_damage(self._strip_maker.flush()), last=True)
        self._cascade.close()
        self._start_segment()
        return ships

    def _start_segment(self) -> None:
        """Starts a new cascade at the current line, which knows nothing of the earlier ones."""
        self._aligner = BandAligner(self._band_offsets)
        self._strip_maker = StripMaker(self.plan, clouds=self._clouds)
        self._damage = Damage(self.plan.zoom)
        self._scanned_width_px = scaled(self._width_px, self.plan.zoom[0])
        self._first_line = self.lines
        try:
            self._cascade = self._new_cascade(self._scanned_width_px)
        except BrokenEngineError as fault:
            self._on_engine_fault(fault)
            self._cascade = self._new_cascade(self._scanned_width_px)

    def _realign(self) -> int:
        """Gives up the lines that still lack a band, and returns how many they were."""
        waiting = self._aligner.waiting
        self._aligner = BandAligner(self._band_offsets)
        return waiting

    def _checked_rgb(self, rows: Values) -> Values:
        if rows.ndim == 2:
            is_one_line = len(rows) == self._width_px and rows.shape[1] != self._width_px
            # It is either (width, bands), or (lines, width) of a single band.
            rows = rows[None] if is_one_line else rows[..., None]
        if rows.ndim != 3 or rows.shape[1] != self._width_px or rows.dtype.kind not in "uif":
            raise InputError(
                f"The rows are {rows.dtype} of shape {rows.shape}. "
                f"Give numbers of shape (lines, {self._width_px}, bands)."
            )
        if rows.dtype != np.uint8 and not self._options.scale:
            raise UsageError(
                "Lines of over 8 bits need --scale, since there is no whole frame to take a tone "
                "curve from. Give the values of black and white, for example --scale 0,4095."
            )
        return select_bands(rows, sensor_bands(rows.shape[2], self._options.bands))

    def _noting_damage(self, strips: Iterable[Strip]) -> list[Strip]:
        listed = list(strips)
        for strip in listed:
            self._damage.note(strip)
        return listed

    def _scan(self, strips: Iterable[Strip], last: bool = False) -> list[Detection]:
        cascade = self._cascade
        parts = []
        try:
            for strip in strips:
                self._counts_px += strip.counts_px
                parts.append(cascade.push(strip.pixels))
            if last:
                parts.append(cascade.push(np.empty((0, self._scanned_width_px, 3), np.uint8), last))
        except BrokenEngineError as fault:
            self._on_engine_fault(fault)
            ships = self._detections_of(parts)
            self._counts_px = self._counts_if_cut()  # those lines lay on the GPU alone
            self._start_segment()
            return ships
        return self._detections_of(parts)

    def _counts_if_cut(self) -> Floats:
        """Returns the counts of pixels as if the lines whose ships are not yet final were lost."""
        settled = self._first_line + max(0, self._cascade.settled_px) / self.plan.zoom[1]
        counts = self._counts_px.copy()
        counts[Cell.SCANNED] -= np.clip(
            counts.sum() - settled * self._width_px, 0, counts[Cell.SCANNED]
        )
        counts[Cell.UNREADABLE] += self.lines * self._width_px - counts.sum()
        return counts

    def _detections_of(self, parts: Sequence[RawDetections]) -> list[Detection]:
        cascade = self._cascade
        ships = []
        if any(parts):
            raw = RawDetections.concatenate(parts)
            kept = self._locator.long_enough(raw, self.provenance.min_length_m)
            kept &= ~self._damage.touches(raw.ships, cascade.chip_px)
            ships = self._locator.locate(raw.where(kept), self.found + 1)
        self._damage.forget_above(cascade.settled_px - 2 * cascade.chip_px)
        self.found += len(ships)
        ships = list(map(self._with_line_and_time, ships))
        return geolocate(ships, self.track, self.plan.pixel_size_m) if self.track else ships

    def _with_line_and_time(self, ship: Detection) -> Detection:
        line = round(ship.y_px + self._first_line, 1)
        start = self._options.time
        time = as_utc(start) if start else None
        if time and self._line_rate_hz:
            time += timedelta(milliseconds=round(1000 * line / self._line_rate_hz))
        return replace(ship, y_px=line, time=time, box=replace(ship.box, y_px=line))
