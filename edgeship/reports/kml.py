"""Writes KML for Google Earth, with a folder for each frame and a placemark for each ship."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from edgeship.console import printable
from edgeship.reports.geojson import FORMAT_VERSION
from edgeship.reports.records import Report
from edgeship.reports.summaries import summary_of

# Google Earth renders a balloon as HTML, so balloons show our numbers and never a name.
_BALLOONS = {
    "frame": "$[status], $[ships] found",
    "ship": "Score $[score], $[length_m] m by $[width_m] m, axis $[axis_deg]°",
    "guessed-ship": "Score $[score], about $[length_m] m by $[width_m] m: pixel size assumed",
}


def to_kml(reports: Sequence[Report]) -> bytes:
    """Returns the reports as KML. It is built as text: an element tree takes 12 kB a ship."""
    styles = "".join(
        f'<Style id="{name}"><BalloonStyle><text>{text}</text></BalloonStyle></Style>\n'
        for name, text in _BALLOONS.items()
    )
    opening = (
        '<?xml version="1.0" encoding="utf-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2">\n'
        f"<Document><name>edgeship</name>\n{styles}{_data({'format_version': FORMAT_VERSION})}\n"
    )
    folders = (_folder(report).encode() for report in reports)
    return b"".join([opening.encode(), *folders, b"</Document></kml>\n"])


def _folder(report: Report) -> str:
    style = "#guessed-ship" if report.size_caveat else "#ship"
    placemarks = "".join(_placemark(row, style) for row in report.rows())
    return (
        f"<Folder><name>{_text(report.frame)}</name><styleUrl>#frame</styleUrl>"
        f"{_data(summary_of(report))}\n{placemarks}</Folder>\n"
    )


def _placemark(row: Mapping[str, Any], style: str) -> str:
    parts = [f"<name>{row['id']}</name>"]
    if row.get("review") == "rejected":
        parts.append("<visibility>0</visibility>")
    if row["time"]:
        parts.append(f"<TimeStamp><when>{row['time']}</when></TimeStamp>")
    parts += [f"<styleUrl>{style}</styleUrl>", _data(row)]
    if row["lon"] is not None:
        parts.append(f"<Point><coordinates>{row['lon']:.6f},{row['lat']:.6f}</coordinates></Point>")
    return f"<Placemark>{''.join(parts)}</Placemark>\n"


def _data(values: Mapping[str, Any]) -> str:
    items = "".join(
        f'<Data name="{escape(printable(name))}"><value>{_text(value)}</value></Data>'
        for name, value in values.items()
        if value is not None
    )
    return f"<ExtendedData>{items}</ExtendedData>"


def _text(value: object) -> str:
    if type(value) in (int, float):
        return str(value)
    return escape(printable(value) if isinstance(value, str) else json.dumps(value), quote=False)
