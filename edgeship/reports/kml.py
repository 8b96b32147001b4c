"""KML, for Google Earth: a folder for each frame and a placemark for each ship."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from edgeship.console import printable
from edgeship.reports.geojson import FORMAT_VERSION
from edgeship.reports.records import Entry

# Google Earth renders a balloon as HTML, so balloons show our numbers and never a name.
_BALLOONS = {
    "frame": "$[status], $[ships] found",
    "ship": "Score $[score], $[length_m] m by $[width_m] m, axis $[axis_deg]°",
    "guessed-ship": "Score $[score], about $[length_m] m by $[width_m] m: pixel size assumed",
}


def to_kml(entries: Sequence[Entry]) -> bytes:
    root = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document = SubElement(root, "Document")
    SubElement(document, "name").text = "edgeship"
    for name, text in _BALLOONS.items():
        balloon = SubElement(SubElement(document, "Style", id=name), "BalloonStyle")
        SubElement(balloon, "text").text = text
    _add_data(document, {"format_version": FORMAT_VERSION})
    for entry in entries:
        folder = SubElement(document, "Folder")
        SubElement(folder, "name").text = printable(entry.frame)
        SubElement(folder, "styleUrl").text = "#frame"
        _add_data(folder, entry.summary())
        for row in entry.rows():
            placemark = SubElement(folder, "Placemark")
            SubElement(placemark, "name").text = str(row["id"])
            if row.get("review") == "rejected":
                SubElement(placemark, "visibility").text = "0"
            if row["time"]:
                SubElement(SubElement(placemark, "TimeStamp"), "when").text = row["time"]
            SubElement(placemark, "styleUrl").text = (
                "#guessed-ship" if entry.size_caveat else "#ship"
            )
            _add_data(placemark, row)
            if row["lon"] is not None:
                point = SubElement(placemark, "Point")
                SubElement(point, "coordinates").text = f"{row['lon']:.6f},{row['lat']:.6f}"
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _add_data(parent: Element, values: Mapping[str, Any]) -> None:
    data = SubElement(parent, "ExtendedData")
    for name, value in values.items():
        if value is not None:
            text = printable(value) if isinstance(value, str) else json.dumps(value)
            SubElement(SubElement(data, "Data", name=printable(name)), "value").text = text
