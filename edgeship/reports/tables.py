"""Writes reports as tables: CSV for programs and spreadsheets, and aligned text for people."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from edgeship.console import printable
from edgeship.frames.times import format_time
from edgeship.reports.records import MEASURES, Report
from edgeship.reports.summaries import summary_of
from edgeship.text_tables import aligned

_CONTEXT = {
    "coverage": ("scanned_km2", "masked_km2", "unreadable_km2", "cloud_km2"),
    "provenance": ("model_sha256", "engine", "precision", "threshold", "min_length_m"),
    "reading": ("pixel_size_from",),
}
CONTEXT_COLUMNS = ("status", *(name for names in _CONTEXT.values() for name in names), "error")
_NOT_IN_TABLE = ("frame", "time", "ais_reason", "also_seen")  # the headline has the reasons
_DECIMALS = {"score": 3, "lon": 5, "lat": 5}


def to_csv(reports: Sequence[Report]) -> bytes:
    """Returns CSV with a row for each ship. A frame without ships gets one row, with no id.

    CSV has no place for facts about a frame, so each row repeats those of its frame.
    """
    pairs = []
    for report in reports:
        context = frame_context(report, summary_of(report))
        own_rows = report.rows() or [{"frame": report.frame, "time": format_time(report.time)}]
        pairs += [(row, context) for row in own_rows]
    used_names = (name for row, _ in pairs for name in row)
    names = list(dict.fromkeys(["id", "frame", "time", *MEASURES, *used_names]))
    columns = unique_column_names(names, CONTEXT_COLUMNS)
    rows = (
        dict(zip(columns, map(row.get, names), strict=True)) | context for row, context in pairs
    )
    return csv_of([*columns, *CONTEXT_COLUMNS], rows)


def frame_context(report: Report, summary: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `CONTEXT_COLUMNS` of a frame, from its report and that report's summary."""
    facts = {
        name: summary.get(group, {}).get(name) for group in _CONTEXT for name in _CONTEXT[group]
    }
    return {
        "status": report.status,
        **facts,
        "error": None if report.is_complete else report.headline(),
    }


def unique_column_names(names: Iterable[str], reserved: Iterable[str]) -> list[str]:
    """Returns the names, with `user_` before any that is empty, reserved or already taken."""
    taken = set(reserved)
    unique = []
    for name in names:
        while not name or name.lower() in taken:
            name = f"user_{name}"
        taken.add(name.lower())
        unique.append(name)
    return unique


def days_table(days: Sequence[Mapping[str, Any]]) -> bytes:
    """Returns the rows of `count_days` as aligned text."""
    return aligned([{**day, "day": day["day"] or "no time"} for day in days]).encode()


def csv_of(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Returns the rows as CSV in which no cell can run as a spreadsheet formula."""
    with io.StringIO() as text:
        writer = csv.DictWriter(text, columns)
        writer.writerow({name: _escape_formulas(name) for name in columns})
        writer.writerows(
            {name: _escape_formulas(value) for name, value in row.items()} for row in rows
        )
        return text.getvalue().encode()


def to_table(reports: Sequence[Report]) -> bytes:
    """Returns each frame's headline, followed by its ships as aligned text."""
    parts = []
    for report in reports:
        rows = [
            {
                name: value if name in detection.properties else _rounded(name, value)
                for name, value in row.items()
                if name not in _NOT_IN_TABLE
            }
            for row, detection in zip(report.rows(), report.detections, strict=True)
        ]
        parts.append(f"{printable(report.headline())}\n{aligned(rows)}")
    return "\n".join(parts).encode()


def _rounded(name: str, value: object) -> object:
    return f"{value:.{_DECIMALS.get(name, 0)}f}" if isinstance(value, float) else value


def _escape_formulas(value: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula.

    Where the list separator is a semicolon, a cell also starts after each of those. Lists and dicts
    become JSON.
    """
    if isinstance(value, list | dict):
        value = json.dumps(value) if value else None
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", printable(value))
