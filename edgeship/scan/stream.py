"""Live lines through the same cascade as files."""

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
from edgeship.frames.sources.source import MAX_WIDTH_PX, Rows, Values, choose_bands
from edgeship.frames.strips import Strip, StripMaker
from edgeship.frames.times import as_utc
from edgeship.geometry import Floats
from edgeship.preprocessing import Preprocessing
from edgeship.reports.records import Coverage, Detection, Provenance
from edgeship.reports.tracking import on_track
from edgeship.scan.cascade import Cascade
from edgeship.scan.damage import Damage
from edgeship.scan.locating import Locator
from edgeship.scan.scanner import coverage_of
from edgeship.scan.sightings import Sightings

_PUSH_ROWS = 256


class Stream:
    """Made by `Detector.stream`. A detection's `y_px` is its line, and `x_px` its column.

    `retreat` is told of an engine that fails. Unless it raises, later cascades are on another.
    """

    def __init__(
        self,
        new_cascade: Callable[[int], Cascade],
        retreat: Callable[[BrokenEngineError], None],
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
        self._new_cascade, self._width_px, self._options = new_cascade, width_px, options
        self._band_offsets, self._line_rate_hz = band_offsets, line_rate_hz
        self._retreat, self.provenance = retreat, provenance
        if track and track.width_px != width_px:
            raise UsageError(f"The track was read for lines of {track.width_px} pixels.")
        self.track = track
        self.plan = plan = plan_lines("The stream", width_px, options, model, track)
        self._locator = Locator(plan.zoom, (width_px, math.inf), plan.pixel_size_m)
        self._counts_px: Floats = np.zeros(len(Cell))
        self.lines = self.found = 0
        self._clouds = CloudCover(plan.cloud_test, width_px, plan.pixel_size_m)
        self._begin()

    @property
    def coverage(self) -> Coverage:
        """So far. Lines that were skipped count as unreadable."""
        return coverage_of(self._counts_px, self._locator.pixel_size_m, self._clouds.share)

    @property
    def coverage_if_cut(self) -> Coverage:
        """If the scan broke off now. Lines whose ships are not yet final count as unreadable."""
        return coverage_of(self._counts_if_cut(), self._locator.pixel_size_m, self._clouds.share)

    def push(self, rows: Values) -> list[Detection]:
        """Take (lines, width, bands) or one line, and return the ships that are now final."""
        rows = self._colours(np.asarray(rows))
        ships = []
        for top in range(0, len(rows), _PUSH_ROWS):
            part = rows[top : top + _PUSH_ROWS]
            self.lines += len(part)
            strips = list(self._maker.push(Rows(self._aligner.push(part))))
            for strip in strips:
                self._damage.note(strip)
            ships += self._scan(strips)
        return ships

    def skip(self, lines: int) -> list[Detection]:
        """Account for lines that were lost, so that later ones keep their numbers."""
        if lines > _PUSH_ROWS:  # no ship spans this, and an overloaded scan must not work on it
            ships = self.flush()
            self._counts_px[Cell.UNREADABLE] += lines * self._width_px
            self.lines = self._first_line = self.lines + lines
            return ships
        self.lines += lines
        unaligned = self._maker.skip(self._realign(), Cell.NO_DATA)
        return self._scan([*unaligned, *self._maker.skip(lines, Cell.UNREADABLE)])

    def flush(self) -> list[Detection]:
        """Return the remaining ships. Any later lines are taken as a new strip of ground."""
        self._counts_px[Cell.NO_DATA] += self._realign() * self._width_px
        ships = self._scan(self._maker.flush(), last=True)
        self._cascade.close()
        self._begin()
        return ships

    def _begin(self) -> None:
        self._aligner = BandAligner(self._band_offsets)
        self._maker = StripMaker(self.plan, clouds=self._clouds)
        self._damage = Damage(self.plan.zoom)
        self._scanned_width_px = scaled(self._width_px, self.plan.zoom[0])
        self._first_line = self.lines
        try:
            self._cascade = self._new_cascade(self._scanned_width_px)
        except BrokenEngineError as fault:
            self._retreat(fault)
            self._cascade = self._new_cascade(self._scanned_width_px)

    def _realign(self) -> int:
        """Give up the lines that still lack a band, and say how many they were."""
        waiting, self._aligner = self._aligner.waiting, BandAligner(self._band_offsets)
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
        if rows.dtype != np.uint8 and not self._options.scale:
            raise UsageError(
                "Lines of over 8 bits need --scale, since there is no whole frame to take a tone "
                "curve from. Give the values of black and white, for example --scale 0,4095."
            )
        return choose_bands(rows, sensor_bands(rows.shape[2], self._options.bands))

    def _scan(self, strips: Iterable[Strip], last: bool = False) -> list[Detection]:
        cascade, parts = self._cascade, []
        try:
            for strip in strips:
                self._counts_px += strip.counts_px
                parts.append(cascade.push(strip.pixels))
            if last:
                parts.append(cascade.push(np.empty((0, self._scanned_width_px, 3), np.uint8), last))
        except BrokenEngineError as fault:
            self._retreat(fault)
            ships = self._reported(parts)
            self._counts_px = self._counts_if_cut()  # those lines lay on the GPU alone
            self._begin()
            return ships
        return self._reported(parts)

    def _counts_if_cut(self) -> Floats:
        """The counts of pixels, if the lines whose ships are not yet final were lost."""
        settled = self._first_line + max(0, self._cascade.settled_px) / self.plan.zoom[1]
        counts = self._counts_px.copy()
        counts[Cell.SCANNED] -= np.clip(
            counts.sum() - settled * self._width_px, 0, counts[Cell.SCANNED]
        )
        counts[Cell.UNREADABLE] += self.lines * self._width_px - counts.sum()
        return counts

    def _reported(self, parts: Sequence[Sightings]) -> list[Detection]:
        cascade, ships = self._cascade, []
        if any(parts):
            sightings = Sightings.joined(parts)
            kept = self._locator.long_enough(sightings, self.provenance.min_length_m)
            kept &= ~self._damage.touches(sightings.ships, cascade.chip_px)
            ships = self._locator.locate(sightings.where(kept), self.found + 1)
        self._damage.forget_above(cascade.settled_px - 2 * cascade.chip_px)
        self.found += len(ships)
        ships = list(map(self._placed, ships))
        return on_track(ships, self.track, self.plan.pixel_size_m) if self.track else ships

    def _placed(self, ship: Detection) -> Detection:
        line, start = round(ship.y_px + self._first_line, 1), self._options.time
        time = as_utc(start) if start else None
        if time and self._line_rate_hz:
            time += timedelta(milliseconds=round(1000 * line / self._line_rate_hz))
        return replace(ship, y_px=line, time=time, box=replace(ship.box, y_px=line))
