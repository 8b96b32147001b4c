"""The records of a scan's results: `Report`, `Detection` and their parts.

An unknown value is None, unless its record says otherwise.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgeship.ais.records import AisMatch, UnseenVessel
from edgeship.frames.geo.placement import Placement
from edgeship.frames.reading import ASSUMED_SIZE, UNSTATED_SIZE, Reading
from edgeship.frames.times import format_time
from edgeship.geometry import Box, Pixels
from edgeship.masks import Mask, Outline

Bounds = tuple[float, ...]  # left, top, right, bottom
Status = Literal["ships", "no_ships", "nothing_visible", "partial", "failed"]
Review = Literal["accepted", "rejected", "added"]
MEASURES = ("x_px", "y_px", "score", "lon", "lat", "length_m", "width_m", "axis_deg")


@dataclass(frozen=True)
class Detection:
    """One detected ship.

    `x_px` and `y_px` are its centre, from the top left of the frame as displayed. `axis_deg` is
    from 0 to 180, clockwise from true north, or from up if there is no georeference. `box` is the
    hull in the frame's own pixels, for drawing. `chip` is a cut-out round the ship at the model's
    pixel size, if pictures were asked for. A segmenter also gives the `mask`, with its polygons in
    pixels as `outline_px` and, with a georeference, in WGS84 as `outline`.

    `review` is an analyst's verdict. A ship that an analyst added has NaN for its score, and for
    its pixels if those are unknown. `properties` are those that a user added to the report. A
    survey says whether it is a `fixed` object, and lists its detections in other frames as
    `also_seen`.
    """

    id: int
    x_px: float
    y_px: float
    score: float
    lon: float | None = None
    lat: float | None = None
    length_m: float | None = None
    width_m: float | None = None
    axis_deg: float | None = None
    time: datetime | None = None
    ais: AisMatch | None = None
    box: Box = field(default=Box(0, 0), repr=False, compare=False)
    chip: Pixels | None = field(default=None, repr=False, compare=False)
    mask: Mask | None = field(default=None, repr=False, compare=False)
    outline_px: Outline | None = field(default=None, repr=False, compare=False)
    outline: Outline | None = field(default=None, repr=False, compare=False)
    review: Review | None = None
    fixed: bool | None = None
    also_seen: tuple[Mapping[str, Any], ...] = field(default=(), repr=False, hash=False)
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    @property
    def measures(self) -> dict[str, float | None]:
        """The fields named in `MEASURES`, with None in place of NaN."""
        values = {name: getattr(self, name) for name in MEASURES}
        if math.isnan(self.x_px + self.y_px + self.score):
            values |= {name: None for name, value in values.items() if math.isnan(value or 0)}
        return values


class _ComparedAsJson:
    """A base that compares records by their JSON, since NaN (unknown) is equal to nothing."""

    def as_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.as_json() == other.as_json()

    def __hash__(self) -> int:
        return hash(tuple(self.as_json().items()))


@dataclass(frozen=True, eq=False)
class Coverage(_ComparedAsJson):
    """A frame's area, in four parts that add up to it. An unknown part is NaN.

    `masked_km2` is no-data and whatever lies outside the areas that were asked for. `cloud_km2` is
    sea or land that cloud hid.
    """

    scanned_km2: float = math.nan
    masked_km2: float = math.nan
    unreadable_km2: float = math.nan
    cloud_km2: float = 0.0

    def __bool__(self) -> bool:
        """Tells whether the coverage is known at all."""
        return not math.isnan(self.scanned_km2)

    def status(self, ships: int) -> Status:
        """Returns the status of a frame with this coverage and this many ships."""
        if self.unreadable_km2 > 0:
            return "partial"
        if ships:
            return "ships"
        return "no_ships" if self.scanned_km2 else "nothing_visible"

    def as_json(self) -> dict[str, Any]:
        return {name: None if math.isnan(km2) else km2 for name, km2 in vars(self).items()}


@dataclass(frozen=True, eq=False)
class Provenance(_ComparedAsJson):
    """The software, model and settings that scanned a frame.

    `engine` and `precision` are the last stage's, and `screener` says what chose its candidates. A
    downlink carries only the start of `model_sha256`, and the threshold.
    """

    edgeship: str = ""
    model: str = ""
    model_sha256: str = ""
    label: str = ""
    engine: str = ""
    precision: str = ""
    threshold: float = math.nan
    screener: str = ""
    min_length_m: float | None = None

    def __bool__(self) -> bool:
        return bool(self.as_json())

    def as_json(self) -> dict[str, Any]:
        known = {name: value for name, value in vars(self).items() if value not in (None, "")}
        return {name: value for name, value in known.items() if value == value}  # not NaN


@dataclass(frozen=True)
class Reception:
    """The record of how much of a downlink message arrived.

    If the message's summary was lost, only `lost_packets` is known. `width_px` is that of the
    sensor's lines in a pass, and `ended_early` says that the pass was stopped, or was still under
    way.
    """

    lost_packets: tuple[int, ...] = ()
    frame_number: int | None = None
    frames: int | None = None
    ships_found: int | None = None
    ships_sent: int | None = None
    ships_left_out: int | None = None
    width_px: int | None = None
    ended_early: bool | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class SurveyShare:
    """A frame's pass in a survey, and the area that it adds to it. A failed frame has neither."""

    pass_number: int | None = None
    added_km2: float = 0.0
    added_cloud_km2: float = 0.0

    def as_json(self) -> dict[str, Any]:
        areas = {"added_km2": self.added_km2, "added_cloud_km2": self.added_cloud_km2}
        return {} if self.pass_number is None else {"pass": self.pass_number, **areas}


@dataclass(frozen=True)
class Report:
    """All that is known of one frame, whether it was scanned, failed, was decoded or was read back.

    error: why it failed. After a bug, there is also a `traceback`.
    is_worth_retrying: whether the fault may lie outside the frame, and so may be temporary.
    is_cut_short: whether ships may be missing for a reason that `coverage` does not show.
    reading: how the frame was read, including its size and its pixel size.
    unseen: the AIS vessels that no detection matches. None unless AIS was checked for the frame.
    downlink: how much of the message arrived, if the report was decoded from packets.
    overview: the frame as the model saw it, shrunk if large, if pictures were asked for. In bytes,
        it is a JPEG. `overview_bounds_px` is the part of the frame in it, unless that is all of it.
    cloud_map: with pictures, a coarse grid over the frame that marks its cloud, if it has any.
    others: the names and values that a user has added to the frame's summary.
    members: the names and values that a user has added at the top level of the file.
    """

    frame: str
    detections: tuple[Detection, ...] = ()
    coverage: Coverage = Coverage()
    provenance: Provenance = Provenance()
    reading: Reading = Reading()  # noqa: RUF009
    _: KW_ONLY
    time: datetime | None = None
    placement: Placement | None = field(default=None, repr=False, compare=False)
    unseen: tuple[UnseenVessel, ...] | None = None
    downlink: Reception | None = None
    survey: SurveyShare | None = None
    error: str | None = None
    traceback: str | None = field(default=None, repr=False, compare=False)
    is_worth_retrying: bool = field(default=False, repr=False, compare=False)
    is_cut_short: bool = field(default=False, repr=False, compare=False)
    overview: Pixels | bytes | None = field(default=None, repr=False, compare=False)
    overview_bounds_px: Bounds | None = field(default=None, repr=False, compare=False)
    cloud_map: NDArray[np.bool_] | None = field(default=None, repr=False, compare=False)
    others: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    members: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def failed(cls, frame: str, error: str) -> "Report":
        """Returns the report of an unscanned frame, which must not pass for empty sea."""
        return cls(frame, error=error)

    @property
    def status(self) -> Status:
        if self.error is not None:
            return "failed"
        if self.is_cut_short:
            return "partial"
        left_out = self.downlink.ships_left_out if self.downlink else None
        return self.coverage.status(len(self.vessels) + (left_out or 0))

    @property
    def is_complete(self) -> bool:
        return self.status not in ("failed", "partial")

    @property
    def vessels(self) -> list[Detection]:
        """The detections that no analyst has rejected."""
        return [detection for detection in self.detections if detection.review != "rejected"]

    @property
    def label(self) -> str:
        """The word for what the model detects, such as "ship" or "plane"."""
        return self.provenance.label or "ship"

    @property
    def size_caveat(self) -> str | None:
        """The warning that every format gives if the pixel size, and so each length, is a guess."""
        source = self.reading.pixel_size_from
        if source == ASSUMED_SIZE:
            return f"pixel size assumed to be {self.reading.pixel_size_m[0]:g} m"
        return "pixel size may be assumed" if source == UNSTATED_SIZE else None

    @property
    def cloud_note(self) -> str | None:
        """The phrase on cloud for text and pictures, or None if there is no cloud."""
        cloud_km2 = self.coverage.cloud_km2
        return f"cloud hid {_area(cloud_km2)}" if cloud_km2 > 0 else None

    def rows(self) -> list[dict[str, Any]]:
        """Returns a row for each detection, under the public names that every format shares."""
        return [self._row(detection) for detection in self.detections]

    def _row(self, detection: Detection) -> dict[str, Any]:
        row: dict[str, Any] = {
            "id": detection.id,
            "frame": self.frame,
            "time": format_time(detection.time),
        }
        row |= detection.measures
        if detection.ais:
            row |= {f"ais_{name}": value for name, value in vars(detection.ais).items()}
        if detection.review:
            row["review"] = detection.review
        if detection.fixed is not None:
            row |= {"fixed": detection.fixed, "also_seen": list(detection.also_seen)}
        return {**row, **detection.properties}

    def headline(self) -> str:
        """Returns a one-line summary that never lets "did not look" read as "no ships"."""
        if self.error is not None:
            return self.error
        if self.status == "nothing_visible":
            cause = self.reading.hidden_by
            if self.cloud_note:
                note = f"{cause} or {self.cloud_note}" if cause else self.cloud_note
                line = f"{self.frame}: nothing visible, as {note}"
                return f"{line}; {self.size_caveat}" if self.size_caveat else line
            if cause:
                return f"{self.frame}: nothing visible, because of {cause}"
            return f"{self.frame}: nothing visible, as all of it is no-data or outside the areas"
        count = len(self.vessels)
        reception = self.downlink or Reception()
        noun = self.label if count == 1 else f"{self.label}s"
        line = f"{self.frame}: {count or 'no'} {noun}"
        if shortest_m := self.provenance.min_length_m:
            line += f" of {shortest_m:g} m or more"
        if self.coverage:
            line += f" in {_area(self.coverage.scanned_km2)}"
        if self.cloud_note:
            line += f"; {self.cloud_note}"
        if reception.ended_early:
            line += "; partial, as the pass was stopped or was still under way"
        unreadable_km2 = self.coverage.unreadable_km2
        if unreadable_km2 > 0:
            line += f"; partial, as {_area(unreadable_km2)} of it is truncated, damaged or lost"
            if damage := self.reading.damage:
                line += f" ({damage})"
        elif self.is_cut_short and not reception.ended_early:
            line += "; partial, as packets were lost"
        if reception.ships_left_out:
            line += f"; {reception.ships_left_out} more did not fit the downlink"
        return "; ".join(filter(None, (line, self.size_caveat, *self._ais_notes())))

    def _ais_notes(self) -> list[str]:
        """Returns phrases on the ships that are dark, not checked, or on AIS but not seen."""
        matches = [
            detection.ais for detection in self.vessels if detection.ais and not detection.fixed
        ]
        dark = sum(match.state == "unmatched" for match in matches)
        notes = [f"{dark} dark"] if dark else []
        reasons = Counter(match.reason for match in matches if match.reason)
        notes += [f"{count} not checked against AIS: {reason}" for reason, count in reasons.items()]
        if self.unseen:
            notes.append(f"{len(self.unseen)} on AIS but not seen")
        return notes


def _area(km2: float) -> str:
    return f"{km2:,.0f} km²" if km2 >= 100 else f"{km2:.3g} km²"
