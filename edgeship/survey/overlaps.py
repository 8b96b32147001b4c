"""A vessel that overlapping frames of one pass both show is one vessel."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgeship.ais.records import AisMatch
from edgeship.frames.times import format_time
from edgeship.reports.features import read_feature, settle
from edgeship.reports.records import Detection, Report, Review
from edgeship.survey.pairing import Pairer

_WHOLE_HULL_SHARE = 0.85
_AIS_RANKS = {"matched": 0, "unmatched": 1, "not_checked": 2}


@dataclass(frozen=True)
class _Seen:
    """A detection, and its frame's place in the pass."""

    frame: int
    found: Detection


def merge_overlaps(frames: Sequence[Report]) -> list[Report]:
    """Each vessel stays in the frame that shows it best, with its other detections as `also_seen`.

    The frames are those of one pass, in order of time.
    """
    if len(frames) == 1:
        (report,) = frames
        alone = (
            replace(each, also_seen=()) if each.also_seen else each for each in report.detections
        )
        return [replace(report, detections=tuple(alone))]
    vessels: list[list[_Seen]] = []
    pairer = Pairer(frames)
    for index, report in enumerate(frames):
        for found, number in zip(report.detections, pairer.vessels_of(index), strict=True):
            if number == len(vessels):
                vessels.append([])
            vessels[number].append(_Seen(index, found))
    kept = defaultdict(list)
    for vessel in vessels:
        best = _as_one(vessel, frames)
        kept[best.frame].append(best.found)
    return [
        replace(report, detections=tuple(sorted(kept[index], key=lambda found: found.id)))
        for index, report in enumerate(frames)
    ]


def split_overlaps(reports: Sequence[Report]) -> list[Report]:
    """The frames of one report as they were before a survey, each with all its own detections.

    What was decided of a vessel since then holds for every one of them. `also_seen` stays, so that
    they are one vessel again, wherever a user has moved it.
    """
    if not any(report.survey for report in reports):
        return list(reports)
    others = defaultdict(list)
    for found in (found for report in reports for found in report.detections):
        for row in found.also_seen:
            feature = read_feature({"properties": row})
            verdict = found.review
            if verdict != "rejected":
                verdict = feature.detection.review or (verdict and "accepted")
            properties = {**found.properties, **feature.detection.properties}
            shared = replace(
                feature.detection, ais=found.ais, review=verdict, properties=properties
            )
            others[feature.frame].append(replace(feature, detection=shared))
    split = []
    for report in reports:
        own = [replace(found, fixed=None) for found in report.detections]
        ships = sorted([*own, *settle(others[report.frame], report)], key=lambda found: found.id)
        split.append(replace(report, survey=None, detections=tuple(ships)))
    return split


def best_match(ships: Iterable[Detection]) -> AisMatch | None:
    """Of the states of one vessel, the first that says most. A name outweighs silence."""
    matches = [found.ais for found in ships if found.ais]
    return min(matches, key=lambda match: _AIS_RANKS[match.state], default=None)


def all_properties(ships: Iterable[Detection]) -> dict[str, Any]:
    """The first value of each that is not null. A GIS gives every feature all properties."""
    properties: dict[str, Any] = {}
    for found in ships:
        properties |= {n: v for n, v in found.properties.items() if properties.get(n) is None}
    return properties


def _as_one(vessel: Sequence[_Seen], frames: Sequence[Report]) -> _Seen:
    """The surest detection of the whole hull, with all that is known from the others."""
    if len(vessel) == 1 and not vessel[0].found.also_seen:
        return vessel[0]
    whole_m = _WHOLE_HULL_SHARE * max(seen.found.length_m or 0 for seen in vessel)

    def merit(seen: _Seen) -> tuple[bool, bool, bool, float]:
        """One that stood for the vessel in an earlier survey may have been corrected there."""
        found = seen.found
        is_whole = (found.length_m or 0) >= whole_m
        return bool(found.also_seen), not math.isnan(found.score), is_whole, found.score

    best, *others = sorted(vessel, key=merit, reverse=True)
    ships = [seen.found for seen in (best, *others)]
    properties = all_properties(ships)
    merged = replace(
        best.found,
        ais=best_match(ships),
        review=_verdict(ships),
        also_seen=tuple(_brief(seen.found, frames[seen.frame], properties) for seen in others),
        properties=properties,
    )
    return _Seen(best.frame, merged)


def _verdict(ships: Sequence[Detection]) -> Review | None:
    """On a vessel, from those on its detections. One clear view outweighs a doubtful one."""
    verdicts = {found.review for found in ships}
    if verdicts & {"accepted", "added"}:
        return "added" if math.isnan(ships[0].score) else "accepted"
    return "rejected" if "rejected" in verdicts else None


def _brief(found: Detection, report: Report, shared: Mapping[str, Any]) -> dict[str, Any]:
    """With those of its properties that the vessel does not have."""
    own = {name: v for name, v in found.properties.items() if v not in (None, shared[name])}
    row = {"id": found.id, "frame": report.frame, "time": format_time(found.time)}
    return {**row, **found.measures, **own}
