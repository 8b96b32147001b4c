"""Frames that several reports tell of, such as a report and the copy that an analyst saved."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from edgeship.console import say
from edgeship.reports.records import Detection, Report
from edgeship.survey.overlaps import all_properties, best_match

_SAME_ADDITION_PX = 8
_NUMBERED = re.compile(r" \(\d+\)$")


def distinct_frames(reports: Iterable[Report]) -> list[Report]:
    """Each scan once, in order of time, under a name that no other has."""
    alike: dict[Hashable, list[list[Report]]] = defaultdict(list)
    for report in reports:
        scans = alike[_identity(report)]
        if copies := next((each for each in scans if _is_same_scan(each[0], report)), None):
            copies.append(report)
        else:
            scans.append([report])
    frames = [_joined(copies) for scans in alike.values() for copies in scans]
    frames.sort(
        key=lambda report: (report.time.timestamp() if report.time else math.inf, report.frame)
    )
    return list(_named_apart(frames))


def scanned_name(report: Report) -> str:
    """The name that the frame was scanned under, before a survey told it from its namesakes."""
    return _NUMBERED.sub("", report.frame)


def _identity(report: Report) -> Hashable:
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
    """Either may have lost some of its detections to an editor."""
    scores = {found.id: found.score for found in one.detections if not math.isnan(found.score)}
    return all(
        scores.get(found.id, found.score) == found.score
        for found in other.detections
        if not math.isnan(found.score)
    )


def _joined(copies: Sequence[Report]) -> Report:
    """One frame with all that was done to its copies, which come with the oldest first."""
    if len(copies) == 1:
        return copies[0]
    detected: dict[int, list[Detection]] = defaultdict(list)
    added: list[list[Detection]] = []
    for report in copies:
        from_others = list(added)
        for found in report.detections:
            if not math.isnan(found.score):
                detected[found.id].append(found)
            elif same := _nearest(found, from_others):
                from_others.remove(same)
                same.append(found)
            else:
                added.append([found])
    versions = [*detected.values(), *added]
    if ids := [n for n, each in detected.items() if any(_differs(v, each[0]) for v in each)]:
        say(
            f"Copies of {copies[0].frame} differ in the place or size of {len(ids)} vessels, such "
            f"as number {ids[0]}. The newest that differs from the oldest holds."
        )
    ships: dict[int, Detection] = {}
    last_id = max((found.id for each in versions for found in each), default=0)
    for found in map(_latest, versions):
        if found.id in ships:
            found = replace(found, id=(last_id := last_id + 1))
        ships[found.id] = found
    lists = [report.unseen for report in copies if report.unseen is not None]
    return replace(
        copies[-1],
        others={name: value for report in copies for name, value in report.others.items()},
        detections=tuple(ships[number] for number in sorted(ships)),
        unseen=lists[-1] if lists else None,
        members={name: value for report in copies for name, value in report.members.items()},
    )


def _latest(versions: Sequence[Detection]) -> Detection:
    """The oldest stands for the original, so a copy that agrees with it undoes no change."""
    first, newest_first = versions[0], versions[::-1]
    return replace(
        next((found for found in newest_first if _differs(found, first)), first),
        ais=best_match(newest_first),
        review=next((found.review for found in newest_first if found.review), None),
        also_seen=next((found.also_seen for found in newest_first if found.also_seen), ()),
        properties=all_properties(newest_first),
    )


def _differs(one: Detection, other: Detection) -> bool:
    return one.measures != other.measures


def _nearest(found: Detection, added: Sequence[list[Detection]]) -> list[Detection] | None:
    """The versions of a vessel that was added at this place. Ids differ from copy to copy."""

    def distance_px(versions: Sequence[Detection]) -> float:
        other = versions[0]
        if found.lon is not None and (found.lon, found.lat) == (other.lon, other.lat):
            return 0
        return math.hypot(found.x_px - other.x_px, found.y_px - other.y_px)

    near = [versions for versions in added if distance_px(versions) <= _SAME_ADDITION_PX]
    return min(near, key=distance_px, default=None)


def _named_apart(frames: Sequence[Report]) -> Iterator[Report]:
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
