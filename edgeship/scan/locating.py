"""From sightings in scanned pixels to detections in the frame's pixels, metres and degrees."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Box, Floats
from edgeship.reports.records import Detection
from edgeship.scan.looking import AXIS, LENGTH, SCORE
from edgeship.scan.sightings import Sightings

if TYPE_CHECKING:
    from edgeship.frames.geo.georeference import Georeference


@dataclass(frozen=True)
class Locator:
    """`zoom` is the number of scanned pixels for each of the frame's, in x and in y."""

    zoom: tuple[float, float]
    size_px: tuple[float, float]
    pixel_size_m: tuple[float, float]
    georeference: "Georeference | None" = None
    time: datetime | None = None

    def centres(self, sightings: Sightings) -> Floats:
        """The (x, y) of each, in the frame's pixels."""
        return np.asarray(np.minimum(sightings.ships[:, :2] / self.zoom, self.size_px))

    def long_enough(self, sightings: Sightings, min_length_m: float | None) -> NDArray[np.bool_]:
        """By the length that each would be reported with."""
        if not min_length_m:
            return np.ones(len(sightings), bool)
        return np.array([ship.length_m or 0 for ship in self.locate(sightings)]) >= min_length_m

    def locate(self, sightings: Sightings, first_id: int = 1) -> list[Detection]:
        if not sightings:
            return []
        ships, centres = sightings.ships, self.centres(sightings)
        axes, sizes = np.radians(ships[:, AXIS]), ships[:, LENGTH:AXIS]
        sin, cos = np.sin(axes), np.cos(axes)
        # For each ship, the frame's pixels in a scanned pixel along its hull, and across it.
        hulls = np.stack([[sin, cos], [-cos, sin]]).transpose(2, 0, 1) / np.c_[list(self.zoom)]
        steps = np.diag([self.pixel_size_m[0], -self.pixel_size_m[1]])
        sizes_m = sizes * np.linalg.norm(steps @ hulls, axis=1)
        sizes_px = sizes * np.linalg.norm(hulls, axis=1)
        places = np.full_like(centres, np.nan)
        if self.georeference:
            places = np.stack(self.georeference.to_lonlat(*centres.T), axis=-1)
            steps = self.georeference.ground_steps(centres)
        axes_deg = _bearings(steps @ hulls).round(1) % 180
        scores = ships[:, SCORE].round(4)
        columns = [centres.round(1), scores, places.round(6), sizes_m.round(1), axes_deg]
        fields = (table := np.column_stack(columns)).astype(object)
        fields[np.isnan(table)] = None
        boxes = np.column_stack([centres, sizes_px, _bearings(hulls * [[1], [-1]])])
        rows = zip(fields.tolist(), boxes.tolist(), sightings.chips, strict=True)
        return [
            Detection(number, *known, time=self.time, box=Box(*box), chip=chip)  # type: ignore[misc]
            for number, (known, box, chip) in enumerate(rows, first_id)
        ]


def _bearings(hulls: Floats) -> Floats:
    """Of each matrix's first column, which is a step (east, north)."""
    return np.degrees(np.arctan2(hulls[:, 0, 0], hulls[:, 1, 0])) % 180
