"""Takes one frame through the cascade, and decodes the next strip while this one is scanned."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from edgeship import __version__
from edgeship.background import prefetch
from edgeship.bundle import Bundle
from edgeship.engines.protocol import Engine
from edgeship.errors import UsageError
from edgeship.frames.cells import Cell
from edgeship.frames.frame import Frame
from edgeship.frames.strips import Strip
from edgeship.geometry import Floats, Pixels
from edgeship.reports.records import Coverage, Provenance, Report
from edgeship.scan.cascade import Cascade
from edgeship.scan.damage import Damage
from edgeship.scan.locator import Locator
from edgeship.scan.overview import Overview
from edgeship.scan.scanned_area import ScannedArea
from edgeship.scan.ship_table import RawDetections

Progress = Callable[[float], None]


def scan_frame(
    frame: Frame,
    cascade: Cascade,
    provenance: Provenance,
    pictures: bool,
    progress: Progress | None,
) -> Report:
    """Pushes all of a frame's rows through the cascade, and returns the report."""
    scan = Scan(frame, pictures, progress)
    with scan.strips(cascade.max_rows) as strips:
        raw = RawDetections.concatenate(
            [cascade.push(rows, scan.share_read == 1) for rows in strips]
        )
    kept = scan.keeps(raw, cascade.chip_px, provenance.min_length_m)
    return scan.report(raw.where(kept), provenance)


class Scan:
    """Reads one frame from top to bottom for a predictor, and gathers what its report needs."""

    def __init__(self, frame: Frame, pictures: bool, progress: Progress | None) -> None:
        self._frame = frame
        self._progress = progress
        self.share_read = 0.0
        self._overview = Overview(frame) if pictures else None
        self._area = ScannedArea(frame) if frame.georeference else None
        size_px = (frame.width_px, frame.height_px)
        reading = frame.reading
        self._locator = Locator(
            frame.plan.zoom, size_px, reading.pixel_size_m, frame.georeference, reading.time
        )
        self._counts_px = np.zeros(len(Cell))
        self._damage = Damage(frame.plan.zoom)

    @contextmanager
    def strips(self, max_rows: int | None = None) -> Iterator[Iterator[Pixels]]:
        """Opens a `with` block that gets an iterator over the strips' pixels, none of them empty.

        The decoder has stopped by the end of the block, even after a fault.
        """
        decoded = self._frame.strips()
        ahead = self._frame.is_worth_reading_ahead
        with closing(prefetch(decoded) if ahead else decoded) as strips:
            try:
                yield self._record_and_split(strips, max_rows)
            finally:
                self._frame.source.cancel()

    def keeps(
        self, raw: RawDetections, view_px: int, min_length_m: float | None
    ) -> NDArray[np.bool_]:
        """Returns whether each detection belongs in the report.

        It must be long enough, lie in the areas that were asked for, and have no unreadable pixel
        in the square of `view_px` that the model looked at.
        """
        kept = self._locator.long_enough(raw, min_length_m)
        kept &= ~self._damage.touches(raw.ships, view_px)
        areas = self._frame.plan.areas
        if raw and areas:
            kept &= areas.are_wanted(self._locator.centres(raw))
        return kept

    def report(self, raw: RawDetections, provenance: Provenance) -> Report:
        frame = self._frame
        return Report(
            frame.name,
            tuple(self._locator.locate(raw)),
            coverage_of(self._counts_px, frame.reading.pixel_size_m, frame.clouds.share),
            provenance,
            frame.reading,
            time=frame.reading.time,
            placement=self._area.placement() if self._area else None,
            overview=self._overview.finished() if self._overview else None,
            overview_bounds_px=self._overview.bounds_px if self._overview else None,
            cloud_map=frame.clouds.map if self._overview else None,
        )

    def _record_and_split(self, strips: Iterator[Strip], max_rows: int | None) -> Iterator[Pixels]:
        """Records each strip for the report, and yields its pixels, up to `max_rows` at a time."""
        height_px = self._frame.reading.scanned_size_px[1]
        done_px = 0
        for strip in strips:
            self._counts_px += strip.counts_px
            self._damage.note(strip)
            if self._area:
                self._area.note(strip)
            pixels = strip.pixels
            if self._overview:
                self._overview.add(pixels)
            step = max_rows or max(1, len(pixels))
            for top in range(0, len(pixels), step):
                rows = pixels[top : top + step]
                done_px += len(rows)
                self.share_read = done_px / height_px
                yield rows
                if self._progress:
                    self._progress(self.share_read)


def provenance_of(
    bundle: Bundle, last: Engine, threshold: float, screened_by: str, min_length_m: float | None
) -> Provenance:
    """Records what made a report. `last` is the engine of the stage that decides."""
    if min_length_m is not None and not 0 <= min_length_m < math.inf:
        raise UsageError(f"--min-length is {min_length_m}. Give a length in metres, such as 50.")
    model = (bundle.name, bundle.sha256, bundle.label)
    shortest_m = float(min_length_m) if min_length_m else None  # JSON takes no NumPy number
    return Provenance(
        __version__, *model, last.name, last.precision, float(threshold), screened_by, shortest_m
    )


def coverage_of(
    counts_px: Floats, pixel_size_m: tuple[float, float], cloud_share: float
) -> Coverage:
    """Returns the coverage in km², given the pixel count for each kind of `Cell`.

    `cloud_share` is the part of the scanned pixels that counts as cloud instead.
    """
    km2 = (counts_px * math.prod(pixel_size_m) / 1e6).tolist()
    cloud = cloud_share * km2[Cell.SCANNED]
    masked = km2[Cell.NO_DATA] + km2[Cell.OUTSIDE]
    areas = km2[Cell.SCANNED] - cloud, masked, km2[Cell.UNREADABLE], cloud
    return Coverage(*(round(area, 8) for area in areas))
