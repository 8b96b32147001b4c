"""One frame through the cascade, decoding the next strip while this one is scanned."""

import math
from collections.abc import Callable
from contextlib import closing

import numpy as np
from PIL import Image

from edgeship.ahead import one_ahead
from edgeship.frames.frame import Frame
from edgeship.frames.validity import Tally
from edgeship.geometry import Pixels
from edgeship.reports.records import Coverage, Provenance, Report
from edgeship.scan.cascade import Cascade
from edgeship.scan.locating import Locator
from edgeship.scan.screening import Screener
from edgeship.scan.verifying import Verifier

Progress = Callable[[float], None]

_OVERVIEW_PX, _OVERVIEW_SIDE_PX = 24_000_000, 16_000


def scan_frame(
    frame: Frame,
    screener: Screener,
    verifier: Verifier,
    provenance: Provenance,
    *,
    read_ahead: bool = False,
    pictures: bool = False,
    progress: Progress | None = None,
) -> Report:
    reading = frame.reading
    width_px, height_px = reading.scanned_size_px
    cascade = Cascade(screener, verifier, width_px, pictures)
    overview = _Overview(width_px, height_px) if pictures else None
    sightings, done_px = [], 0
    with closing(one_ahead(frame.strips()) if read_ahead else frame.strips()) as strips:
        for strip in strips:
            if overview:
                overview.add(strip)
            for top in range(0, len(strip), step := screener.rows_a_pass or len(strip) or 1):
                rows = strip[top : top + step]
                done_px += len(rows)
                sightings += cascade.push(rows, last=done_px == height_px)
                if progress:
                    progress(done_px / height_px)

    size_px = (frame.width_px, frame.height_px)
    locator = Locator(frame.zoom, size_px, reading.pixel_size_m, frame.georeference, reading.time)
    if frame.areas:
        sightings = [ship for ship in sightings if frame.areas.holds(*locator.centre(ship))]
    return Report(
        frame.name,
        tuple(locator.locate(sightings)),
        coverage_of(frame.tally, reading.pixel_size_m),
        provenance,
        reading,
        overview.finished() if overview else None,
    )


def coverage_of(tally: Tally, pixel_size_m: tuple[float, float]) -> Coverage:
    counts = (tally.scanned, tally.masked, tally.unreadable)
    return Coverage(*(round(count * math.prod(pixel_size_m) / 1e6, 8) for count in counts))


class _Overview:
    """The scanned frame, shrunk by a whole factor to a size that a browser will show."""

    def __init__(self, width_px: int, height_px: int) -> None:
        by_area = math.sqrt(width_px * height_px / _OVERVIEW_PX)
        self._shrink = math.ceil(max(by_area, max(width_px, height_px) / _OVERVIEW_SIDE_PX))
        self._left_over = np.empty((0, width_px, 3), np.uint8)
        self._parts: list[Pixels] = []

    def add(self, strip: Pixels) -> None:
        rows = np.concatenate([self._left_over, strip])
        whole = len(rows) - len(rows) % self._shrink
        self._reduce(rows[:whole])
        self._left_over = rows[whole:]

    def finished(self) -> Pixels:
        self._reduce(self._left_over)
        return np.concatenate(self._parts)

    def _reduce(self, rows: Pixels) -> None:
        if len(rows):
            self._parts.append(np.asarray(Image.fromarray(rows).reduce(self._shrink)))
