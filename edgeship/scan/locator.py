"""Converts raw detections, in scanned pixels, to the frame's own pixels, metres and degrees."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Box, Floats
from edgeship.reports.records import Detection
from edgeship.scan.ship_table import AXIS, LENGTH, SCORE, RawDetections

if TYPE_CHECKING:
    from edgeship.frames.geo.georeference import Georeference


@dataclass(frozen=True)
class Locator:
    """Places raw detections in one frame and, if it has a georeference, on the Earth.

    `zoom` is the number of scanned pixels for each of the frame's, in x and in y.
    """

    zoom: tuple[float, float]
    size_px: tuple[float, float]
    pixel_size_m: tuple[float, float]
    georeference: "Georeference | None" = None
    time: datetime | None = None

    def centres(self, raw: RawDetections) -> Floats:
        """Returns the (x, y) of each detection, in the frame's pixels."""
        return np.asarray(np.minimum(raw.ships[:, :2] / self.zoom, self.size_px))

    def long_enough(self, raw: RawDetections, min_length_m: float | None) -> NDArray[np.bool_]:
        """Returns whether the length that each would be reported with reaches the minimum."""
        if not min_length_m:
            return np.ones(len(raw), bool)
        return np.array([ship.length_m or 0 for ship in self.locate(raw)]) >= min_length_m

    def locate(self, raw: RawDetections, first_id: int = 1) -> list[Detection]:
        """Returns the detections as a report has them, numbered from `first_id`."""
        if not raw:
            return []
        ships = raw.ships
        centres = self.centres(raw)
        axes = np.radians(ships[:, AXIS])
        sizes = ships[:, LENGTH:AXIS]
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
        table = np.column_stack(columns)
        fields = table.astype(object)
        fields[np.isnan(table)] = None
        boxes = np.column_stack([centres, sizes_px, _bearings(hulls * [[1], [-1]])])
        rows = zip(fields.tolist(), boxes.tolist(), raw.chips, strict=True)
        return [
            Detection(number, *known, time=self.time, box=Box(*box), chip=chip)  # type: ignore[misc]
            for number, (known, box, chip) in enumerate(rows, first_id)
        ]


def _bearings(hulls: Floats) -> Floats:
    """Returns the axis, from 0° to 180°, of each matrix's first column: a step (east, north)."""
    return np.degrees(np.arctan2(hulls[:, 0, 0], hulls[:, 1, 0])) % 180
