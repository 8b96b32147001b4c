"""The record of how a frame was read."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from edgeship.frames.times import format_time

ASSUMED_SIZE = "assumed: the model's, as there is no georeference"
TRACK = "--track"
UNSTATED_SIZE = "unknown: the downlink does not say whether it was assumed"


@dataclass(frozen=True)
class Reading:
    """Every decision taken about a frame. Each `…_from` field names the source of one.

    A decoded report knows few of them. The others are then empty, zero or None.

    pixel_size_m: along a row and down a column.
    footprint: the (lon, lat) of the corners.
    tiles: the files of a scene that was put together from its tiles or its bands.
    hidden_by: `darkness` or `overexposure`, if that leaves nothing to be seen.
    repaired_px: the pixels of dead columns and lost lines that were filled in.
    stripes: how much the columns' gains varied, as a standard deviation, if they were evened out.
    damage: the cause of the first unreadable pixels.
    offset: what was taken off Sentinel-2's values, and what that rests on.
    cloud_from: the product's mask or the estimate, whichever tells where there is cloud.
    """

    format: str = ""
    width_px: int = 0
    height_px: int = 0
    data_type: str = ""
    bands: tuple[int, int, int] = (0, 0, 0)
    bands_from: str = ""
    tone: str = ""
    validity: str = ""
    pixel_size_m: tuple[float, float] = (0, 0)
    pixel_size_from: str = ""
    scanned_size_px: tuple[int, int] = (0, 0)
    position_from: str | None = None
    footprint: tuple[tuple[float, float], ...] | None = None
    time: datetime | None = None
    time_from: str | None = None
    tiles: tuple[str, ...] | None = None
    hidden_by: str | None = None
    repaired_px: int | None = None
    damage: str | None = None
    offset: str | None = None
    cloud_from: str | None = None
    stripes: float | None = None

    def __bool__(self) -> bool:
        return self != _UNKNOWN

    def as_json(self) -> dict[str, Any]:
        """Returns the fields that apply. For a file, an unknown position or time is stated too."""
        stated = ("position_from", "footprint", "time", "time_from") if self.format else ()
        return {
            name: format_time(value) if name == "time" else value
            for name, value in vars(self).items()
            if name in stated or value != getattr(_UNKNOWN, name)
        }


_UNKNOWN = Reading()
