"""What a scan finds. Whatever is unknown is None."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgeship.frames.reading import ASSUMED_SIZE, UNSTATED_SIZE, Reading
from edgeship.frames.times import as_utc, format_time
from edgeship.geometry import Box, Pixels
from edgeship.masks import Mask, Outline
from edgeship.reports.placement import Placement

Bounds = tuple[float, ...]  # left, top, right, bottom
Status = Literal["ships", "no_ships", "nothing_visible", "partial"]
AisState = Literal["matched", "unmatched", "not_checked"]
Review = Literal["accepted", "rejected", "added"]
MEASURES = ("x_px", "y_px", "score", "lon", "lat", "length_m", "width_m", "axis_deg")


@dataclass(frozen=True)
class AisMatch:
    """What AIS says of a detection.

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


@dataclass(frozen=True)
class Detection:
    """One ship. `x_px` and `y_px` are its centre, from the top left of the frame as displayed.

    `axis_deg` is from 0 to 180, clockwise from true north, or from up if there is no georeference.
    `box` is the hull in the frame's own pixels, for drawing. `portrait` is a small picture of the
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
    portrait: Pixels | None = field(default=None, repr=False, compare=False)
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


@dataclass(frozen=True)
class Coverage:
    """`masked_km2` is no-data and whatever lies outside the areas that were asked for.
    `cloud_km2` is sea or land that cloud hid. The four add up to the frame."""

    scanned_km2: float
    masked_km2: float
    unreadable_km2: float
    cloud_km2: float = 0.0

    def status(self, ships: int) -> Status:
        if self.unreadable_km2:
            return "partial"
        return "ships" if ships else "no_ships" if self.scanned_km2 else "nothing_visible"


@dataclass(frozen=True)
class Provenance:
    """`engine` and `precision` are the last stage's; `screener` says what chose its candidates."""

    edgeship: str
    model: str
    model_sha256: str
    label: str
    engine: str
    precision: str
    threshold: float
    screener: str
    min_length_m: float | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Report:
    """`overview` is the frame as the model saw it, shrunk if large, if pictures were asked for.
    `cloud_map` is then a coarse grid over the frame that marks its cloud, if it has any.
    `overview_bounds_px` is the part of the frame in the overview, unless that is all of it.
    `unseen` is None unless AIS was checked for the frame."""

    frame: str
    detections: tuple[Detection, ...]
    coverage: Coverage
    provenance: Provenance
    reading: Reading
    overview: Pixels | None = field(default=None, repr=False, compare=False)
    cloud_map: NDArray[np.bool_] | None = field(default=None, repr=False, compare=False)
    overview_bounds_px: Bounds | None = field(default=None, repr=False, compare=False)
    placement: Placement | None = field(default=None, repr=False, compare=False)
    unseen: tuple[UnseenVessel, ...] | None = None

    @property
    def time(self) -> datetime | None:
        return self.reading.time

    @property
    def status(self) -> Status:
        return self.coverage.status(len(self.detections))

    def entry(self) -> "Entry":
        facts = {
            "time": format_time(self.time),
            "coverage": {**vars(self.coverage)},
            "provenance": self.provenance.as_json(),
            "reading": self.reading.as_json(),
        }
        if self.placement:
            facts["placement"] = self.placement.as_json()
        return Entry(
            self.frame,
            self.status,
            facts,
            self.detections,
            self.overview,
            cloud_map=self.cloud_map,
            overview_bounds_px=self.overview_bounds_px,
            unseen=self.unseen,
        )


@dataclass(frozen=True)
class Entry:
    """One frame as the writers see it, whether it was scanned, failed, or came from a file.

    `facts` is whatever else is known of it, as JSON. An `overview` in bytes is a JPEG. A frame that
    met a bug has its `traceback`, for the log. `members` are those that a user added at the top of
    the file that it came from.
    """

    frame: str
    status: str
    facts: Mapping[str, Any]
    detections: tuple[Detection, ...] = ()
    overview: Pixels | bytes | None = field(default=None, repr=False, compare=False)
    traceback: str | None = field(default=None, repr=False, compare=False)
    cloud_map: NDArray[np.bool_] | None = field(default=None, repr=False, compare=False)
    overview_bounds_px: Bounds | None = field(default=None, repr=False, compare=False)
    unseen: tuple[UnseenVessel, ...] | None = None
    members: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def failed(cls, frame: str, error: str) -> "Entry":
        """It stays in the report, lest it pass for empty sea."""
        return cls(frame, "failed", {"error": error})

    @cached_property
    def time(self) -> datetime | None:
        text = self.facts.get("time")
        return as_utc(datetime.fromisoformat(text)) if text else None

    @cached_property
    def placement(self) -> Placement | None:
        return Placement.of_facts(self.facts)

    @property
    def vessels(self) -> list[Detection]:
        """The detections that no analyst has rejected."""
        return [found for found in self.detections if found.review != "rejected"]

    @property
    def is_surveyed(self) -> bool:
        return "survey" in self.facts

    def recounted(self) -> "Entry":
        """With the status that its vessels give it, after some were added or taken away."""
        if self.status not in ("ships", "no_ships"):
            return self
        return replace(self, status="ships" if self.vessels else "no_ships")

    @property
    def is_complete(self) -> bool:
        return self.status not in ("failed", "partial")

    @property
    def size_caveat(self) -> str | None:
        """What every format says if the pixel size is a guess, as each length and area then is."""
        source = self.fact("reading", "pixel_size_from")
        if source == ASSUMED_SIZE:
            return f"pixel size assumed to be {self.fact('reading', 'pixel_size_m')[0]:g} m"
        return "pixel size may be assumed" if source == UNSTATED_SIZE else None

    @property
    def cloud_note(self) -> str | None:
        """What text and pictures say of the cloud, if there is any."""
        cloud_km2 = self.fact("coverage", "cloud_km2")
        return f"cloud hid {_area(cloud_km2)}" if cloud_km2 else None

    def fact(self, group: str, name: str) -> Any:
        return self.facts.get(group, {}).get(name)

    def summary(self) -> dict[str, Any]:
        summary = {"frame": self.frame, "status": self.status, "ships": len(self.vessels)}
        if rejected := len(self.detections) - len(self.vessels):
            summary["rejected"] = rejected
        summary |= self.facts
        if self.unseen is not None:
            summary["ais_unseen"] = [{**vars(vessel)} for vessel in self.unseen]
        return summary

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
        if self.status == "failed":
            return str(self.facts["error"])
        if self.status == "nothing_visible":
            cause = self.fact("reading", "hidden_by")
            if self.cloud_note:
                note = f"{cause} or {self.cloud_note}" if cause else self.cloud_note
                line = f"{self.frame}: nothing visible, as {note}"
                return f"{line}; {self.size_caveat}" if self.size_caveat else line
            if cause:
                return f"{self.frame}: nothing visible, because of {cause}"
            return f"{self.frame}: nothing visible, as all of it is no-data or outside the areas"
        count, label = len(self.vessels), self.fact("provenance", "label") or "ship"
        line = f"{self.frame}: {count or 'no'} {label}{'s' * (count != 1)}"
        if shortest_m := self.fact("provenance", "min_length_m"):
            line += f" of {shortest_m} m or more"
        if (scanned_km2 := self.fact("coverage", "scanned_km2")) is not None:
            line += f" in {_area(scanned_km2)}"
        if self.cloud_note:
            line += f"; {self.cloud_note}"
        if unreadable_km2 := self.fact("coverage", "unreadable_km2"):
            line += f"; partial, as {_area(unreadable_km2)} of it is truncated, damaged or lost"
            if damage := self.fact("reading", "damage"):
                line += f" ({damage})"
        elif self.status == "partial":
            line += "; partial, as packets were lost"
        if left_out := self.fact("downlink", "ships_left_out"):
            line += f"; {left_out} more did not fit the downlink"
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
