"""RFC 7946 GeoJSON, the format that holds a whole report and can be read back."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from edgeship.reports.days import count_days
from edgeship.reports.records import Entry

FORMAT_VERSION = 1

_encode = json.JSONEncoder(allow_nan=False).encode


def document(entries: Sequence[Entry]) -> dict[str, Any]:
    """The report, with its features in the order of the entries and their detections."""
    return {
        "type": "FeatureCollection",
        **_members(entries),
        "features": list(_features(entries)),
        "edgeship": {"format_version": FORMAT_VERSION, **_tables(entries)},
    }


def to_geojson(entries: Sequence[Entry]) -> bytes:
    """The `document` with a line for each frame and each ship, so that it can be compared."""
    opening = _encode({"type": "FeatureCollection", **_members(entries)}).removesuffix("}")
    tables = ", ".join(f'"{name}": {_lines(rows)}' for name, rows in _tables(entries).items())
    return (
        f'{opening},\n"features": {_lines(_features(entries))},\n'
        f'"edgeship": {{"format_version": {FORMAT_VERSION}, {tables}}}}}\n'
    ).encode()


def _members(entries: Sequence[Entry]) -> dict[str, Any]:
    return {name: value for entry in entries for name, value in entry.members.items()}


def _tables(entries: Sequence[Entry]) -> dict[str, list[dict[str, Any]]]:
    frames = {"frames": [entry.summary() for entry in entries]}
    return frames | {"days": days} if (days := count_days(entries)) else frames


def _features(entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
    for entry in entries:
        for row, ship in zip(entry.rows(), entry.detections, strict=True):
            geometry: dict[str, Any] | None = None
            if ship.outline:
                geometry = {"type": "MultiPolygon", "coordinates": ship.outline}
            elif ship.lon is not None:
                geometry = {"type": "Point", "coordinates": [ship.lon, ship.lat]}
            properties = row | {"outline_px": ship.outline_px} if ship.outline_px else row
            yield {"type": "Feature", "geometry": geometry, "properties": properties}


def _lines(items: Iterable[dict[str, Any]]) -> str:
    return "[" + ",".join(f"\n{_encode(item)}" for item in items) + "]"
