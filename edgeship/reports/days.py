"""A survey's counts for each day."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from edgeship.reports.records import Detection, Entry

_KINDS = ("matched", "dark", "not_checked", "fixed")


def count_days(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """A row for each UTC day, and a last one for frames without a time. Only a survey has any."""
    days: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.is_surveyed:
            days[entry.time.date().isoformat() if entry.time else None].append(entry)
    return [_row(day, days[day]) for day in sorted(days, key=lambda day: (day is None, day))]


def _row(day: str | None, entries: Sequence[Entry]) -> dict[str, Any]:
    kinds = Counter(_kind(found) for entry in entries for found in entry.vessels)
    checked = [entry.unseen for entry in entries if entry.unseen is not None]
    return {
        "day": day,
        "passes": len({entry.fact("survey", "pass") for entry in entries} - {None}),
        "frames": len(entries),
        "failed": sum(entry.status == "failed" for entry in entries),
        "seen_km2": _total(entries, "added_km2"),
        "cloud_km2": _total(entries, "added_cloud_km2"),
        "vessels": kinds.total(),
        **{kind: kinds[kind] for kind in _KINDS},
        "unseen": sum(map(len, checked)) if checked else None,
    }


def _total(entries: Sequence[Entry], area: str) -> float:
    return round(sum((entry.fact("survey", area) or 0 for entry in entries), 0.0), 3)


def _kind(found: Detection) -> str:
    if found.fixed:
        return "fixed"
    state = found.ais.state if found.ais else "not_checked"
    return "dark" if state == "unmatched" else state
