"""Many reports as one: each vessel once in each pass, with fixed objects marked."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgeship.reports.reading import NO_FRAME
from edgeship.reports.records import Entry, Report
from edgeship.survey.copies import distinct_frames
from edgeship.survey.fixed import mark_fixed
from edgeship.survey.overlaps import merge_overlaps, split_overlaps
from edgeship.survey.passes import added_areas, group_passes

if TYPE_CHECKING:
    from edgeship.reports.ais import Ais

_MOST_REASONS = 5


def survey(reports: Iterable[Report | Sequence[Entry]], ais: "Ais | None" = None) -> list[Entry]:
    """The frames of reports, from a `Detector` or from `read_report`, in order of time.

    A frame may be in several of them. Of two verdicts on one detection, the later holds.
    """
    frames = distinct_frames(
        entry
        for report in reports
        for entry in ([report.entry()] if isinstance(report, Report) else split_overlaps(report))
    )
    passes = []
    for number, group in enumerate(group_passes(frames), 1):
        merged = _matched(group, ais) if ais else list(_unseen_once(merge_overlaps(group)))
        passes.append(
            [
                replace(entry, facts={**entry.facts, "survey": {"pass": number, **areas}})
                for entry, areas in zip(merged, added_areas(merged), strict=True)
            ]
        )
    failed = [
        replace(entry, facts={**entry.facts, "survey": {}})
        for entry in frames
        if entry.status == "failed"
    ]
    return [*mark_fixed(passes), *failed]


def caveats(entries: Sequence[Entry]) -> Iterator[str]:
    """What a reader of a survey's counts should know."""
    yield from (entry.headline() for entry in entries if not entry.is_complete)
    if strays := sum(len(entry.vessels) for entry in entries if entry.frame.startswith(NO_FRAME)):
        yield f"Vessels whose frame cannot be told from their place: {strays}. Fill in `frame`."
    scanned = [e for e in entries if e.status != "failed" and not e.frame.startswith(NO_FRAME)]
    if loose := [entry.frame for entry in scanned if not entry.time]:
        yield (
            f"Frames without a time: {len(loose)}, such as {loose[0]}. They are on no day, and a "
            "vessel that two of them show counts twice. Scan them again with --time."
        )
    if loose := [e.frame for e in scanned if any(found.lon is None for found in e.vessels)]:
        yield (
            f"Frames without a position: {len(loose)}, such as {loose[0]}. A vessel that two of "
            "them show counts twice."
        )
    if loose := [entry.frame for entry in scanned if "coverage" not in entry.facts]:
        yield f"Frames of unknown area: {len(loose)}, such as {loose[0]}. They add none to a day."
    matches = (found.ais for entry in entries for found in entry.vessels if found.ais)
    reasons = Counter(match.reason for match in matches if match.reason)
    for reason, count in reasons.most_common(_MOST_REASONS):
        yield f"{count} not checked against AIS: {reason}."
    if len(reasons) > _MOST_REASONS:
        yield "Other reasons for not checking are in each vessel's ais_reason."


def _matched(frames: Sequence[Entry], ais: "Ais") -> list[Entry]:
    """Names come first, since they tell which detections are one vessel. If a name is then left on
    two vessels, the pass is matched again as a whole, where a track names only one."""
    merged = merge_overlaps(ais.match_pass(frames, overlapping=True))
    names = {
        (found.ais.mmsi, number)
        for number, entry in enumerate(merged)
        for found in entry.vessels
        if found.ais and found.ais.mmsi
    }
    is_doubled = len({mmsi for mmsi, _ in names}) < len(names)
    return ais.match_pass(merged) if is_doubled else merged


def _unseen_once(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Frames that were matched one by one may list a vessel that another saw, or lists too."""
    told = {found.ais.mmsi for entry in entries for found in entry.vessels if found.ais}
    for entry in entries:
        if entry.unseen:
            entry = replace(entry, unseen=tuple(v for v in entry.unseen if v.mmsi not in told))
            told |= {vessel.mmsi for vessel in entry.unseen or ()}
        yield entry
