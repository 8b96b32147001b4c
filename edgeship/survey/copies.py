"""Merges copies of one frame, such as a report and the copy that an analyst saved."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from edgeship.console import say
from edgeship.reports.records import Detection, Report
from edgeship.survey.overlaps import all_properties, best_ais_match

_SAME_ADDITION_PX = 8
_NUMBERED = re.compile(r" \(\d+\)$")


def distinct_frames(reports: Iterable[Report]) -> list[Report]:
    """Returns one report for each scan, in order of time, each under a unique name."""
    alike: dict[Hashable, list[list[Report]]] = defaultdict(list)
    for report in reports:
        scans = alike[_scan_key(report)]
        for copies in scans:
            if _is_same_scan(copies[0], report):
                copies.append(report)
                break
        else:
            scans.append([report])
    frames = [_merge_copies(copies) for scans in alike.values() for copies in scans]
    frames.sort(
        key=lambda report: (report.time.timestamp() if report.time else math.inf, report.frame)
    )
    return list(_with_unique_names(frames))


def scanned_name(report: Report) -> str:
    """Returns the frame's name without the number that a survey adds to tell namesakes apart."""
    return _NUMBERED.sub("", report.frame)


def _scan_key(report: Report) -> Hashable:
    centre = report.placement and report.placement.centre
    return (
        scanned_name(report),
        report.time,
        centre,
        report.coverage,
        report.provenance,
        report.error,
    )


def _is_same_scan(one: Report, other: Report) -> bool:
    """Tells whether two reports agree on the scores of the detections that both still have."""
    scores = {
        detection.id: detection.score
        for detection in one.detections
        if not math.isnan(detection.score)
    }
    return all(
        scores.get(detection.id, detection.score) == detection.score
        for detection in other.detections
        if not math.isnan(detection.score)
    )


def _merge_copies(copies: Sequence[Report]) -> Report:
    """Returns one frame with all the edits made to its copies, which come oldest first."""
    if len(copies) == 1:
        return copies[0]
    detected: dict[int, list[Detection]] = defaultdict(list)
    added: list[list[Detection]] = []
    for report in copies:
        from_others = list(added)
        for detection in report.detections:
            if not math.isnan(detection.score):
                detected[detection.id].append(detection)
            elif same := _same_addition(detection, from_others):
                from_others.remove(same)
                same.append(detection)
            else:
                added.append([detection])
    versions = [*detected.values(), *added]
    ids = [
        number
        for number, (oldest, *newer) in detected.items()
        if any(_differs(version, oldest) for version in newer)
    ]
    if ids:
        say(
            f"Copies of {copies[0].frame} differ in the place or size of {len(ids)} vessels, such "
            f"as number {ids[0]}. The newest that differs from the oldest holds."
        )
    ships: dict[int, Detection] = {}
    last_id = max((detection.id for each in versions for detection in each), default=0)
    for detection in map(_merge_versions, versions):
        if detection.id in ships:
            last_id += 1
            detection = replace(detection, id=last_id)
        ships[detection.id] = detection
    lists = [report.unseen for report in copies if report.unseen is not None]
    return replace(
        copies[-1],
        others={name: value for report in copies for name, value in report.others.items()},
        detections=tuple(ships[number] for number in sorted(ships)),
        unseen=lists[-1] if lists else None,
        members={name: value for report in copies for name, value in report.members.items()},
    )


def _merge_versions(versions: Sequence[Detection]) -> Detection:
    """Merges the versions of one detection, which come oldest first.

    The oldest stands for the original, so a later copy that agrees with it undoes no change.
    """
    first, newest_first = versions[0], versions[::-1]
    return replace(
        next((detection for detection in newest_first if _differs(detection, first)), first),
        ais=best_ais_match(newest_first),
        review=next((detection.review for detection in newest_first if detection.review), None),
        also_seen=next(
            (detection.also_seen for detection in newest_first if detection.also_seen), ()
        ),
        properties=all_properties(newest_first),
    )


def _differs(one: Detection, other: Detection) -> bool:
    return one.measures != other.measures


def _same_addition(
    detection: Detection, added: Sequence[list[Detection]]
) -> list[Detection] | None:
    """Returns the versions of the vessel that an analyst added at this place, if there is one.

    It goes by place, because the ids of added vessels differ from copy to copy.
    """

    def distance_px(versions: Sequence[Detection]) -> float:
        other = versions[0]
        if detection.lon is not None and (detection.lon, detection.lat) == (other.lon, other.lat):
            return 0
        return math.hypot(detection.x_px - other.x_px, detection.y_px - other.y_px)

    near = [versions for versions in added if distance_px(versions) <= _SAME_ADDITION_PX]
    return min(near, key=distance_px, default=None)


def _with_unique_names(frames: Sequence[Report]) -> Iterator[Report]:
    taken = {report.frame for report in frames}
    uses: Counter[str] = Counter()
    for report in frames:
        name = report.frame
        uses[name] += 1
        if uses[name] > 1:
            while (numbered := f"{scanned_name(report)} ({uses[name]})") in taken:
                uses[name] += 1
            taken.add(numbered)
            report = replace(report, frame=numbered)
        yield report
