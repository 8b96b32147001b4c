"""Converts a frame's summary, which is its report without the detections, to JSON and back."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from datetime import datetime
from typing import Any

from edgeship.ais.records import UnseenVessel
from edgeship.bundle import frozen
from edgeship.frames.geo.placement import Placement
from edgeship.frames.reading import Reading
from edgeship.frames.times import as_utc, format_time
from edgeship.reports.records import Coverage, Provenance, Reception, Report, SurveyShare

_GROUPS: dict[str, Any] = {
    "coverage": Coverage,
    "provenance": Provenance,
    "reading": Reading,
    "downlink": Reception,
    "survey": SurveyShare,
}
_OWN_NAMES = {"frame", "status", "ships", "rejected", "time", "error", "placement", "ais_unseen"}
_RENAMED = {"pass": "pass_number"}


def summary_of(report: Report) -> dict[str, Any]:
    """Returns the report's summary as JSON values. Whatever is unknown is left out."""
    summary: dict[str, Any] = {"frame": report.frame, "status": report.status}
    summary["ships"] = len(report.vessels)
    if rejected := len(report.detections) - len(report.vessels):
        summary["rejected"] = rejected
    if report.error is None:
        summary["time"] = format_time(report.time)
    else:
        summary["error"] = report.error
    for name in ("coverage", "provenance", "reading", "placement", "downlink", "survey"):
        if group := getattr(report, name):
            summary[name] = group.as_json()
    for name, value in report.others.items():
        summary[name] = {**summary.get(name, {}), **value} if name in _GROUPS else value
    if report.unseen is not None:
        summary["ais_unseen"] = [{**vars(vessel)} for vessel in report.unseen]
    return summary


def report_of(summary: Mapping[str, Any]) -> Report:
    """Returns a summary's report, without detections. Unknown names go to its `others`."""
    others = {name: value for name, value in summary.items() if name not in {*_OWN_NAMES, *_GROUPS}}
    groups: dict[str, Any] = {}
    for name, kind in _GROUPS.items():
        if (stored := summary.get(name)) is not None:
            groups[name], unknown = _record(kind, stored)
            if unknown:
                others[name] = unknown
    listed = summary.get("ais_unseen")
    status = summary["status"]
    report = Report(
        str(summary["frame"]),
        **groups,
        time=_time(summary.get("time")),
        error=str(summary["error"]) if status == "failed" else None,
        unseen=None if listed is None else tuple(UnseenVessel(**vessel) for vessel in listed),
        is_cut_short=status == "partial",
        others=others,
    )
    for name, km2 in vars(report.coverage).items():
        if not isinstance(km2, int | float):
            raise ValueError(f"the {name} of {report.frame} is {km2!r}, not a number")
    return replace(report, placement=_placement(summary.get("placement"), report))


def _record(kind: Any, stored: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns a record of the values that it has fields for, and a dict of the other values."""
    names = {field.name for field in fields(kind)}
    known, unknown = {}, {}
    for key, value in stored.items():
        name = _RENAMED.get(key, key)
        if name not in names:
            unknown[key] = value
        elif value is not None:
            known[name] = _time(value) if name == "time" else frozen(value)
    if kind is Coverage:
        known.setdefault("cloud_km2", math.nan)  # 0.1.0 did not look for cloud
    return kind(**known), unknown


def _placement(stored: Mapping[str, Any] | None, report: Report) -> Placement | None:
    """Returns the stored placement, or one from the corners, which are all that 0.1.0 stored."""
    reading, coverage = report.reading, report.coverage
    size_px = (reading.width_px, reading.height_px)
    if (stored or reading.footprint) and not min(size_px) > 0:
        raise ValueError(f"{report.frame} has no width_px and height_px")
    if stored:
        return Placement(size_px, frozen(stored["tie_points"]), stored["scanned_px"])
    if reading.footprint:
        hidden_km2 = (coverage.masked_km2, coverage.unreadable_km2, coverage.cloud_km2)
        is_whole = not any(km2 > 0 for km2 in hidden_km2)
        return Placement.of_corners(size_px, reading.footprint, is_whole)
    return None


def _time(text: str | None) -> datetime | None:
    return as_utc(datetime.fromisoformat(text)) if text else None
