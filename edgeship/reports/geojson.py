"""Writes RFC 7946 GeoJSON, the format that holds a whole report and can be read back."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from edgeship.reports.days import count_days
from edgeship.reports.records import Report
from edgeship.reports.summaries import summary_of

FORMAT_VERSION = 1

_encode = json.JSONEncoder(allow_nan=False).encode


def document(reports: Sequence[Report]) -> dict[str, Any]:
    """Returns the reports as one FeatureCollection, with a feature for each detection in order."""
    return {
        "type": "FeatureCollection",
        **_members(reports),
        "features": list(_features(reports)),
        "edgeship": {"format_version": FORMAT_VERSION, **_tables(reports)},
    }


def to_geojson(reports: Sequence[Report]) -> bytes:
    """Returns the `document` as text, with a line for each frame and ship to make diffs short."""
    opening = _encode({"type": "FeatureCollection", **_members(reports)}).removesuffix("}")
    tables = ", ".join(f'"{name}": {_lines(rows)}' for name, rows in _tables(reports).items())
    return (
        f'{opening},\n"features": {_lines(_features(reports))},\n'
        f'"edgeship": {{"format_version": {FORMAT_VERSION}, {tables}}}}}\n'
    ).encode()


def _members(reports: Sequence[Report]) -> dict[str, Any]:
    return {name: value for report in reports for name, value in report.members.items()}


def _tables(reports: Sequence[Report]) -> dict[str, list[dict[str, Any]]]:
    tables = {"frames": [summary_of(report) for report in reports]}
    if days := count_days(reports):
        tables["days"] = days
    return tables


def _features(reports: Sequence[Report]) -> Iterator[dict[str, Any]]:
    for report in reports:
        for row, ship in zip(report.rows(), report.detections, strict=True):
            geometry: dict[str, Any] | None = None
            if ship.outline:
                geometry = {"type": "MultiPolygon", "coordinates": ship.outline}
            elif ship.lon is not None:
                geometry = {"type": "Point", "coordinates": [ship.lon, ship.lat]}
            properties = row | {"outline_px": ship.outline_px} if ship.outline_px else row
            yield {"type": "Feature", "geometry": geometry, "properties": properties}


def _lines(items: Iterable[dict[str, Any]]) -> str:
    return "[" + ",".join(f"\n{_encode(item)}" for item in items) + "]"
