"""What a scan finds. Whatever is unknown is None."""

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
    """One ship. `x_px` and `y_px` are its centre, from the top left of the frame as displayed.

    `axis_deg` is from 0 to 180, clockwise from true north, or from up if there is no georeference.
    `box` is the hull in the frame's own pixels, for drawing. `chip` is a small picture of the
    ship at the model's pixel size, if pictures were asked for. A segmenter also gives the `mask`,
    with its polygons in pixels as `outline_px` and, with a georeference, in WGS84 as `outline`.

    `review` is an analyst's verdict. A ship that they added has NaN for its score, and for its
    pixels if those cannot be told. `properties` are those that a user added to the report. A survey
    says whether it is a `fixed` object, and lists its detections in other frames as `also_seen`.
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
        """Those of `MEASURES`, with None for NaN."""
        values = {name: getattr(self, name) for name in MEASURES}
        if math.isnan(self.x_px + self.y_px + self.score):
            values |= {name: None for name, value in values.items() if math.isnan(value or 0)}
        return values


class _ComparedAsJson:
    """For records whose unknown numbers are NaN, which is equal to nothing."""

    def as_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.as_json() == other.as_json()

    def __hash__(self) -> int:
        return hash(tuple(self.as_json().items()))


@dataclass(frozen=True, eq=False)
class Coverage(_ComparedAsJson):
    """A frame's area, in four parts that add up to it. One that is not known is NaN.

    `masked_km2` is no-data and whatever lies outside the areas that were asked for. `cloud_km2` is
    sea or land that cloud hid.
    """

    scanned_km2: float = math.nan
    masked_km2: float = math.nan
    unreadable_km2: float = math.nan
    cloud_km2: float = 0.0

    def __bool__(self) -> bool:
        """Whether it is known at all."""
        return not math.isnan(self.scanned_km2)

    def status(self, ships: int) -> Status:
        if self.unreadable_km2 > 0:
            return "partial"
        return "ships" if ships else "no_ships" if self.scanned_km2 else "nothing_visible"

    def as_json(self) -> dict[str, Any]:
        return {name: None if math.isnan(km2) else km2 for name, km2 in vars(self).items()}


@dataclass(frozen=True, eq=False)
class Provenance(_ComparedAsJson):
    """What scanned a frame. A downlink tells only the start of `model_sha256`, and the threshold.

    `engine` and `precision` are the last stage's; `screener` says what chose its candidates.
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
    """What arrived of a message on the downlink. Without its summary, only `lost_packets` is known.

    `width_px` is that of the sensor's lines in a pass, and `ended_early` says that the pass was
    stopped, or was still under way.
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
    """A frame's pass in a survey, and the area that it adds to that. A failed frame has neither."""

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
    is_worth_retrying: whether the fault may lie outside the frame, and so may pass.
    is_cut_short: whether ships may be missing for a reason that `coverage` does not show.
    unseen: None unless AIS was checked for the frame.
    overview: the frame as the model saw it, shrunk if large, if pictures were asked for. In bytes,
        it is a JPEG. `overview_bounds_px` is the part of the frame in it, unless that is all of it.
    cloud_map: with pictures, a coarse grid over the frame that marks its cloud, if it has any.
    others, members: what a user has added to the frame's summary, and to the top of its file.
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
        """A frame that could not be scanned. It is reported, lest it pass for empty sea."""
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
        return [found for found in self.detections if found.review != "rejected"]

    @property
    def label(self) -> str:
        """What its model finds."""
        return self.provenance.label or "ship"

    @property
    def size_caveat(self) -> str | None:
        """What every format says if the pixel size is a guess, as each length and area then is."""
        source = self.reading.pixel_size_from
        if source == ASSUMED_SIZE:
            return f"pixel size assumed to be {self.reading.pixel_size_m[0]:g} m"
        return "pixel size may be assumed" if source == UNSTATED_SIZE else None

    @property
    def cloud_note(self) -> str | None:
        """What text and pictures say of the cloud, if there is any."""
        cloud_km2 = self.coverage.cloud_km2
        return f"cloud hid {_area(cloud_km2)}" if cloud_km2 > 0 else None

    def rows(self) -> list[dict[str, Any]]:
        """Each detection under its public names, which every format shares."""
        return [self._row(found) for found in self.detections]

    def _row(self, found: Detection) -> dict[str, Any]:
        row: dict[str, Any] = {"id": found.id, "frame": self.frame, "time": format_time(found.time)}
        row |= found.measures
        if found.ais:
            row |= {f"ais_{name}": value for name, value in vars(found.ais).items()}
        if found.review:
            row["review"] = found.review
        if found.fixed is not None:
            row |= {"fixed": found.fixed, "also_seen": list(found.also_seen)}
        return {**row, **found.properties}

    def headline(self) -> str:
        """One line that never lets "did not look" read as "no ships"."""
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
        count, link = len(self.vessels), self.downlink or Reception()
        line = f"{self.frame}: {count or 'no'} {self.label}{'s' * (count != 1)}"
        if shortest_m := self.provenance.min_length_m:
            line += f" of {shortest_m} m or more"
        if self.coverage:
            line += f" in {_area(self.coverage.scanned_km2)}"
        if self.cloud_note:
            line += f"; {self.cloud_note}"
        if link.ended_early:
            line += "; partial, as the pass was stopped or was still under way"
        if (unreadable_km2 := self.coverage.unreadable_km2) > 0:
            line += f"; partial, as {_area(unreadable_km2)} of it is truncated, damaged or lost"
            if damage := self.reading.damage:
                line += f" ({damage})"
        elif self.is_cut_short and not link.ended_early:
            line += "; partial, as packets were lost"
        if link.ships_left_out:
            line += f"; {link.ships_left_out} more did not fit the downlink"
        return "; ".join(filter(None, (line, self.size_caveat, *self._ais_notes())))

    def _ais_notes(self) -> list[str]:
        """How many ships are dark, and why any were not checked."""
        matches = [found.ais for found in self.vessels if found.ais and not found.fixed]
        dark = sum(match.state == "unmatched" for match in matches)
        notes = [f"{dark} dark"] if dark else []
        reasons = Counter(match.reason for match in matches if match.reason)
        notes += [f"{count} not checked against AIS: {reason}" for reason, count in reasons.items()]
        if self.unseen:
            notes.append(f"{len(self.unseen)} on AIS but not seen")
        return notes


def _area(km2: float) -> str:
    return f"{km2:,.0f} km²" if km2 >= 100 else f"{km2:.3g} km²"
