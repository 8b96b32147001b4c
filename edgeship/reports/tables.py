"""A row for each ship: CSV for programs and spreadsheets, and aligned text for people."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from edgeship.console import printable
from edgeship.frames.times import format_time
from edgeship.reports.records import MEASURES, Report
from edgeship.reports.summaries import summary_of

_CONTEXT = {
    "coverage": ("scanned_km2", "masked_km2", "unreadable_km2", "cloud_km2"),
    "provenance": ("model_sha256", "engine", "precision", "threshold", "min_length_m"),
    "reading": ("pixel_size_from",),
}
_NOT_IN_TABLE = ("frame", "time", "ais_reason", "also_seen")  # the headline has the reasons
_DECIMALS = {"score": 3, "lon": 5, "lat": 5}


def to_csv(reports: Sequence[Report]) -> bytes:
    """A CSV file has no header for a frame, so each row repeats what is known of its own. A frame
    without ships gets one row, with no id."""
    pairs = [
        (row, context)
        for report in reports
        for context in [frame_context(report)]
        for row in report.rows() or [{"frame": report.frame, "time": format_time(report.time)}]
    ]
    names = list(
        dict.fromkeys(["id", "frame", "time", *MEASURES, *(n for r, _ in pairs for n in r)])
    )
    context_names = list(frame_context(Report("")))
    columns = free_names(names, context_names)
    rows = (
        dict(zip(columns, map(row.get, names), strict=True)) | context for row, context in pairs
    )
    return csv_of([*columns, *context_names], rows)


def frame_context(report: Report) -> dict[str, Any]:
    """What a table says of a frame."""
    summary = summary_of(report)
    facts = {
        name: summary.get(group, {}).get(name) for group in _CONTEXT for name in _CONTEXT[group]
    }
    return {
        "status": report.status,
        **facts,
        "error": None if report.is_complete else report.headline(),
    }


def free_names(names: Iterable[str], reserved: Iterable[str]) -> list[str]:
    """Names for columns. A user's property that has the name of another gets `user_` before it."""
    taken, free = set(reserved), []
    for name in names:
        while not name or name.lower() in taken:
            name = f"user_{name}"
        taken.add(name.lower())
        free.append(name)
    return free


def days_table(days: Sequence[Mapping[str, Any]]) -> bytes:
    return aligned([{**day, "day": day["day"] or "no time"} for day in days]).encode()


def csv_of(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    with io.StringIO() as text:
        writer = csv.DictWriter(text, columns)
        writer.writerow({name: _inert(name) for name in columns})
        writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
        return text.getvalue().encode()


def to_table(reports: Sequence[Report]) -> bytes:
    parts = []
    for report in reports:
        rows = [
            {
                name: value if name in found.properties else _rounded(name, value)
                for name, value in row.items()
                if name not in _NOT_IN_TABLE
            }
            for row, found in zip(report.rows(), report.detections, strict=True)
        ]
        parts.append(f"{printable(report.headline())}\n{aligned(rows)}")
    return "\n".join(parts).encode()


def _rounded(name: str, value: object) -> object:
    return f"{value:.{_DECIMALS.get(name, 0)}f}" if isinstance(value, float) else value


def aligned(rows: Sequence[Mapping[str, Any]]) -> str:
    """Columns of text under their names. One that is None throughout is left out."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = []
    for name in names:
        values = [row.get(name) for row in rows]
        if all(value is None for value in values):
            continue
        cells = [
            printable(name),
            *("" if value is None else printable(_shown(value)) for value in values),
        ]
        is_text = any(cell[:1].isalpha() for cell in cells[1:])
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    return "".join("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def listed(facts: Mapping[str, Any]) -> str:
    """A line for each fact, and for each member of a group of facts."""

    def lines(group: Mapping[str, Any], indent: str) -> Iterator[tuple[str, str]]:
        for name, value in group.items():
            if isinstance(value, Mapping):
                yield indent + name, ""
                yield from lines(value, indent + "  ")
            else:
                yield indent + name, _shown(value)

    pairs = list(lines(facts, ""))
    width = max(len(name) for name, _ in pairs)
    return "".join(printable(f"{name:{width}}  {text}".rstrip()) + "\n" for name, text in pairs)


def _shown(value: object) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.

    Where the list separator is a semicolon, a cell also starts after each of those.
    """
    if isinstance(value, list | dict):
        value = json.dumps(value) if value else None
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", printable(value))
