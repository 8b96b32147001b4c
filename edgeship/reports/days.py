"""Counts a survey's frames, area and vessels for each day."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from edgeship.reports.records import Detection, Report

_KINDS = ("matched", "dark", "not_checked", "fixed")


def count_days(reports: Sequence[Report]) -> list[dict[str, Any]]:
    """Returns a row of counts for each UTC day, and a last one for frames without a time.

    Only the frames of a survey are counted, so other reports give no rows.
    """
    days: dict[str | None, list[Report]] = defaultdict(list)
    for report in reports:
        if report.survey:
            days[report.time.date().isoformat() if report.time else None].append(report)
    return [_row(day, days[day]) for day in sorted(days, key=lambda day: (day is None, day))]


def _row(day: str | None, reports: Sequence[Report]) -> dict[str, Any]:
    kinds = Counter(_kind(detection) for report in reports for detection in report.vessels)
    shares = [report.survey for report in reports if report.survey]
    checked = [report.unseen for report in reports if report.unseen is not None]
    return {
        "day": day,
        "passes": len({share.pass_number for share in shares} - {None}),
        "frames": len(reports),
        "failed": sum(report.status == "failed" for report in reports),
        "seen_km2": round(sum((share.added_km2 for share in shares), 0.0), 3),
        "cloud_km2": round(sum((share.added_cloud_km2 for share in shares), 0.0), 3),
        "vessels": kinds.total(),
        **{kind: kinds[kind] for kind in _KINDS},
        "unseen": sum(map(len, checked)) if checked else None,
    }


def _kind(detection: Detection) -> str:
    if detection.fixed:
        return "fixed"
    state = detection.ais.state if detection.ais else "not_checked"
    return "dark" if state == "unmatched" else state
