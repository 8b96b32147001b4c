"""The records that AIS adds to a report. Importing them does not need the `ais` extra."""

from dataclasses import dataclass
from typing import Literal

AisState = Literal["matched", "unmatched", "not_checked"]


@dataclass(frozen=True)
class AisMatch:
    """The result of checking one detection against AIS.

    `time_gap_s` is from the frame to the vessel's nearest broadcast. `type`, `imo` and `length_m`
    are as the vessel declares them. `reason` says why a detection is `not_checked`.
    """

    state: AisState
    mmsi: str | None = None
    name: str | None = None
    distance_m: float | None = None
    time_gap_s: float | None = None
    type: str | None = None
    imo: str | None = None
    length_m: float | None = None
    reason: str | None = None


@dataclass(frozen=True)
class UnseenVessel:
    """A vessel that AIS puts in the scanned area at the frame's time, and no detection matches."""

    mmsi: str
    lon: float
    lat: float
    time_gap_s: float
    name: str | None = None
    type: str | None = None
    imo: str | None = None
    length_m: float | None = None
