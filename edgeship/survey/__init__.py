"""Joins many reports into a survey: each vessel once in each pass, with fixed objects marked."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgeship.reports.reading import NO_FRAME
from edgeship.reports.records import Report, SurveyShare
from edgeship.reports.unseen import list_unseen_once
from edgeship.survey.copies import distinct_frames
from edgeship.survey.fixed import mark_fixed
from edgeship.survey.overlaps import merge_overlaps, split_overlaps
from edgeship.survey.passes import added_areas, group_passes

if TYPE_CHECKING:
    from edgeship.reports.ais import Ais

_MOST_REASONS = 5


def survey(files: Iterable[Report | Sequence[Report]], ais: "Ais | None" = None) -> list[Report]:
    """Joins reports into a survey, and returns its frames in order of time.

    Each item is a `Detector`'s report, or a list from `read_report`. A frame may be in several of
    them. Of two verdicts on one detection, the later holds. Frames that failed come last.
    """
    frames = distinct_frames(
        report
        for file in files
        for report in ([file] if isinstance(file, Report) else split_overlaps(file))
    )
    passes = []
    for number, group in enumerate(group_passes(frames), 1):
        merged = _match_and_merge(group, ais) if ais else list_unseen_once(merge_overlaps(group))
        passes.append(
            [
                replace(report, survey=SurveyShare(number, *areas))
                for report, areas in zip(merged, added_areas(merged), strict=True)
            ]
        )
    failed = [
        replace(report, survey=SurveyShare()) for report in frames if report.status == "failed"
    ]
    return [*mark_fixed(passes), *failed]


def match_again(reports: Sequence[Report], ais: "Ais") -> list[Report]:
    """Matches the frames of one stored report with AIS.

    A survey is joined again, because AIS names help to tell which detections are one vessel.
    """
    if any(report.survey for report in reports):
        return survey([reports], ais)
    return [ais.match(report) for report in reports]


def caveats(reports: Sequence[Report]) -> Iterator[str]:
    """Yields the warnings that a reader of a survey's counts needs."""
    yield from (report.headline() for report in reports if not report.is_complete)
    for report in reports:
        if report.is_complete and report.downlink and report.downlink.ships_left_out:
            yield report.headline()
    strays = sum(len(report.vessels) for report in reports if report.frame.startswith(NO_FRAME))
    if strays:
        yield f"Vessels whose frame cannot be told from their place: {strays}. Fill in `frame`."
    scanned = [
        report
        for report in reports
        if report.status != "failed" and not report.frame.startswith(NO_FRAME)
    ]
    if frames := [report.frame for report in scanned if not report.time]:
        yield (
            f"Frames without a time: {len(frames)}, such as {frames[0]}. They are on no day, and a "
            "vessel that two of them show counts twice. Scan them again with --time."
        )
    frames = [
        report.frame for report in scanned if any(vessel.lon is None for vessel in report.vessels)
    ]
    if frames:
        yield (
            f"Frames without a position: {len(frames)}, such as {frames[0]}. A vessel that two of "
            "them show counts twice."
        )
    if frames := [report.frame for report in scanned if not report.coverage]:
        yield f"Frames of unknown area: {len(frames)}, such as {frames[0]}. They add none to a day."
    if len(limits_m := {report.provenance.min_length_m or 0 for report in scanned}) > 1:
        yield (
            f"The frames were scanned with a --min-length of {min(limits_m):g} to "
            f"{max(limits_m):g} m, so their counts cannot be compared."
        )
    matches = (detection.ais for report in reports for detection in report.vessels if detection.ais)
    reasons = Counter(match.reason for match in matches if match.reason)
    for reason, count in reasons.most_common(_MOST_REASONS):
        yield f"{count} not checked against AIS: {reason}."
    if len(reasons) > _MOST_REASONS:
        yield "Other reasons for not checking are in each vessel's ais_reason."


def _match_and_merge(frames: Sequence[Report], ais: "Ais") -> list[Report]:
    """Matches the frames of a pass with AIS, and merges their overlaps.

    Matching comes first, because names tell which detections are one vessel. If a name is then left
    on two vessels, the pass is matched again as a whole, where a track names only one.
    """
    merged = merge_overlaps(ais.match_pass(frames, overlapping=True))
    names = {
        (detection.ais.mmsi, number)
        for number, report in enumerate(merged)
        for detection in report.vessels
        if detection.ais and detection.ais.mmsi
    }
    is_doubled = len({mmsi for mmsi, _ in names}) < len(names)
    return ais.match_pass(merged) if is_doubled else merged
