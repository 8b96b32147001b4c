"""Merges the detections of one vessel in the overlapping frames of a pass, and splits them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgeship.ais.records import AisMatch
from edgeship.frames.times import format_time
from edgeship.reports.features import complete_detections, read_feature
from edgeship.reports.records import Detection, Report, Review
from edgeship.survey.association import Associator

_WHOLE_HULL_SHARE = 0.85
_AIS_RANKS = {"matched": 0, "unmatched": 1, "not_checked": 2}


@dataclass(frozen=True)
class _FrameDetection:
    """A detection, with the index of its frame in the pass."""

    frame: int
    detection: Detection


def merge_overlaps(frames: Sequence[Report]) -> list[Report]:
    """Returns the frames of a pass with each vessel in only the frame that shows it best.

    The vessel's other detections become its `also_seen`. The frames must be in order of time.
    """
    if len(frames) == 1:
        (report,) = frames
        alone = (
            replace(each, also_seen=()) if each.also_seen else each for each in report.detections
        )
        return [replace(report, detections=tuple(alone))]
    vessels: list[list[_FrameDetection]] = []
    associator = Associator(frames)
    for index, report in enumerate(frames):
        for detection, number in zip(report.detections, associator.assign(index), strict=True):
            if number == len(vessels):
                vessels.append([])
            vessels[number].append(_FrameDetection(index, detection))
    kept = defaultdict(list)
    for vessel in vessels:
        best = _merge_vessel(vessel, frames)
        kept[best.frame].append(best.detection)
    return [
        replace(report, detections=tuple(sorted(kept[index], key=lambda detection: detection.id)))
        for index, report in enumerate(frames)
    ]


def split_overlaps(reports: Sequence[Report]) -> list[Report]:
    """Undoes `merge_overlaps` in the frames of one report, so each has its own detections.

    Whatever was decided about a vessel since the survey holds for all its detections. `also_seen`
    stays, so that they merge into one vessel again, wherever a user has moved it.
    """
    if not any(report.survey for report in reports):
        return list(reports)
    others = defaultdict(list)
    for detection in (detection for report in reports for detection in report.detections):
        for row in detection.also_seen:
            feature = read_feature({"properties": row})
            verdict = feature.detection.review
            if detection.review == "rejected":
                verdict = "rejected"
            elif detection.review and not verdict:
                verdict = "accepted"
            properties = {**detection.properties, **feature.detection.properties}
            shared = replace(
                feature.detection, ais=detection.ais, review=verdict, properties=properties
            )
            others[feature.frame].append(replace(feature, detection=shared))
    split = []
    for report in reports:
        own = [replace(detection, fixed=None) for detection in report.detections]
        ships = sorted(
            [*own, *complete_detections(others[report.frame], report)],
            key=lambda detection: detection.id,
        )
        split.append(replace(report, survey=None, detections=tuple(ships)))
    return split


def best_ais_match(ships: Iterable[Detection]) -> AisMatch | None:
    """Returns the most informative AIS result: the first matched, else dark, else not checked."""
    matches = [detection.ais for detection in ships if detection.ais]
    return min(matches, key=lambda match: _AIS_RANKS[match.state], default=None)


def all_properties(ships: Iterable[Detection]) -> dict[str, Any]:
    """Merges users' properties, keeping the first value of each that is not null.

    Nulls give way because a GIS gives every feature all the properties.
    """
    properties: dict[str, Any] = {}
    for detection in ships:
        properties |= {n: v for n, v in detection.properties.items() if properties.get(n) is None}
    return properties


def _merge_vessel(vessel: Sequence[_FrameDetection], frames: Sequence[Report]) -> _FrameDetection:
    """Returns the best detection of the whole hull, with all that is known from the others."""
    if len(vessel) == 1 and not vessel[0].detection.also_seen:
        return vessel[0]
    whole_m = _WHOLE_HULL_SHARE * max(seen.detection.length_m or 0 for seen in vessel)

    def merit(seen: _FrameDetection) -> tuple[bool, bool, bool, float]:
        # The detection that an earlier survey kept comes first, as a user may have corrected it.
        detection = seen.detection
        is_whole = (detection.length_m or 0) >= whole_m
        return bool(detection.also_seen), not math.isnan(detection.score), is_whole, detection.score

    best, *others = sorted(vessel, key=merit, reverse=True)
    ships = [seen.detection for seen in (best, *others)]
    properties = all_properties(ships)
    merged = replace(
        best.detection,
        ais=best_ais_match(ships),
        review=_verdict(ships),
        also_seen=tuple(
            _also_seen_row(seen.detection, frames[seen.frame], properties) for seen in others
        ),
        properties=properties,
    )
    return _FrameDetection(best.frame, merged)


def _verdict(ships: Sequence[Detection]) -> Review | None:
    """Returns the verdict on a vessel from those on its detections. Accepting beats rejecting."""
    verdicts = {detection.review for detection in ships}
    if verdicts & {"accepted", "added"}:
        return "added" if math.isnan(ships[0].score) else "accepted"
    return "rejected" if "rejected" in verdicts else None


def _also_seen_row(
    detection: Detection, report: Report, shared: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns a detection's row for `also_seen`, with the properties that the vessel lacks."""
    own = {name: v for name, v in detection.properties.items() if v not in (None, shared[name])}
    row = {"id": detection.id, "frame": report.frame, "time": format_time(detection.time)}
    return {**row, **detection.measures, **own}
