"""The record of how a frame was read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from edgeship.frames.times import format_time


@dataclass(frozen=True)
class Reading:
    """Every decision taken about a frame. Each `…_from` field says what it rests on.

    `pixel_size_m` is along a row and down a column. `footprint` has the (lon, lat) of the corners.
    """

    format: str
    width_px: int
    height_px: int
    data_type: str
    bands: tuple[int, int, int]
    bands_from: str
    tone: str
    validity: str
    pixel_size_m: tuple[float, float]
    pixel_size_from: str
    scanned_size_px: tuple[int, int]
    position_from: str | None
    footprint: tuple[tuple[float, float], ...] | None
    time: datetime | None
    time_from: str | None

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"time": format_time(self.time)}
