"""From sightings in scanned pixels to detections in the frame's pixels, metres and degrees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from edgeship.geometry import Box, Floats
from edgeship.reports.records import Detection
from edgeship.scan.cascade import Sighting

if TYPE_CHECKING:
    from edgeship.frames.georeference import Georeference


@dataclass(frozen=True)
class Locator:
    """`zoom` is the number of scanned pixels for each of the frame's, in x and in y."""

    zoom: tuple[float, float]
    size_px: tuple[float, float]
    pixel_size_m: tuple[float, float]
    georeference: "Georeference | None" = None
    time: datetime | None = None

    def centre(self, sighting: Sighting) -> tuple[float, float]:
        x_px, y_px = sighting.box.x_px / self.zoom[0], sighting.box.y_px / self.zoom[1]
        return min(x_px, self.size_px[0]), min(y_px, self.size_px[1])

    def long_enough(self, sightings: Sequence[Sighting], min_length_m: float | None) -> list[bool]:
        """By the length that each would be reported with."""
        if not min_length_m:
            return [True] * len(sightings)
        return [(ship.length_m or 0) >= min_length_m for ship in self.locate(sightings)]

    def locate(self, sightings: Sequence[Sighting], first_id: int = 1) -> list[Detection]:
        if not sightings:
            return []
        centres = np.array([self.centre(sighting) for sighting in sightings])
        axes = np.radians([sighting.box.axis_deg for sighting in sightings])
        sin, cos = np.sin(axes), np.cos(axes)
        # For each ship, the frame's pixels in a scanned pixel along its hull, and across it.
        hulls = np.stack([[sin, cos], [-cos, sin]]).transpose(2, 0, 1) / np.c_[list(self.zoom)]
        sizes = np.array([(s.box.length_px, s.box.width_px) for s in sightings])
        steps = np.diag([self.pixel_size_m[0], -self.pixel_size_m[1]])
        sizes_m = sizes * np.linalg.norm(steps @ hulls, axis=1)
        sizes_px = sizes * np.linalg.norm(hulls, axis=1)
        places = np.full_like(centres, np.nan)
        if self.georeference:
            places = np.stack(self.georeference.to_lonlat(*centres.T), axis=-1)
            steps = self.georeference.ground_steps(centres)
        table = np.column_stack([centres, places, sizes_m, _bearings(steps @ hulls)])
        boxes = np.column_stack([centres, sizes_px, _bearings(hulls * [[1], [-1]])])
        return [
            Detection(
                first_id + number,
                round(x_px, 1),
                round(y_px, 1),
                round(sighting.score, 4),
                _known(lon, 6),
                _known(lat, 6),
                _known(length_m, 1),
                _known(width_m, 1),
                _known(round(axis_deg, 1) % 180, 1),
                self.time,
                box=Box(*box),
                portrait=sighting.portrait,
            )
            for number, (sighting, box, (x_px, y_px, lon, lat, length_m, width_m, axis_deg)) in (
                enumerate(zip(sightings, boxes.tolist(), table.tolist(), strict=True))
            )
        ]


def _bearings(hulls: Floats) -> Floats:
    """Of each matrix's first column, which is a step (east, north)."""
    return np.degrees(np.arctan2(hulls[:, 0, 0], hulls[:, 1, 0])) % 180


def _known(value: float, digits: int) -> float | None:
    return None if math.isnan(value) else round(value, digits)
