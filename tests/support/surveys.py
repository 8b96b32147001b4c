"""Builds reports without scanning a frame, with ships wherever a test wants them."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np

from edgeship.frames.geo.placement import TIE_SHARES, Placement, whole_frame
from edgeship.frames.reading import Reading
from edgeship.geometry import wrap_deg
from edgeship.reports.records import Coverage, Detection, Provenance, Report

START = datetime(2024, 3, 1, 10, tzinfo=UTC)
SIDE_M, PIXEL_M = 6000, 3
_PROVENANCE = Provenance("0.1.0", "ships", "0" * 64, "ship", "native", "int8", 0.5, "ships")


def lonlat(east_m, north_m, lon=10):
    """Returns the longitude and latitude of a place given in metres from a point on the equator."""
    return round(wrap_deg(lon + east_m / 111_319.5), 7), round(north_m / 110_574.3, 7)


def ship(east_m, north_m=3000, length_m=200, axis_deg=90, score=0.9, **more):
    return {
        "at": (east_m, north_m),
        "length_m": length_m,
        "axis_deg": axis_deg,
        "score": score,
        **more,
    }


def report(name, ships, west_m=0, south_m=0, seconds=0, days=0, lon=10, scanned_share=1):
    """Returns the report of a square frame, whose western `scanned_share` was clear of cloud."""
    time = None if seconds is None else START + timedelta(days, seconds)
    size_px, north_m = (SIDE_M // PIXEL_M,) * 2, south_m + SIDE_M
    ties = [lonlat(west_m + x, north_m - y, lon) for x, y in (SIDE_M * TIE_SHARES).tolist()]
    scanned = whole_frame((round(size_px[0] * scanned_share), size_px[1])) if scanned_share else []
    detections = []
    for number, facts in enumerate(ships, 1):
        east, north = facts["at"]
        pixels = np.round([(east - west_m) / PIXEL_M, (north_m - north) / PIXEL_M], 1).tolist()
        place = dict(zip(("lon", "lat"), lonlat(east, north, lon), strict=True))
        rest = {name: value for name, value in facts.items() if name != "at"}
        detections.append(Detection(number, *pixels, **place, width_m=30.0, time=time, **rest))
    corners = tuple(ties[index] for index in (0, 2, 8, 6))
    reading = Reading(
        "GTiff", *size_px, "uint8", (1, 2, 3), "tags", "as it is", "", (3.0, 3.0), "transform",
        size_px, "transform", corners, time, "tags",
    )  # fmt: skip
    km2 = SIDE_M**2 / 1e6
    coverage = Coverage(km2 * scanned_share, 0.0, 0.0, km2 * (1.0 - scanned_share))
    placement = Placement(size_px, tuple(ties), scanned)
    return Report(
        name, tuple(detections), coverage, _PROVENANCE, reading, time=time, placement=placement
    )


def edit(path, change):
    """Rewrites a GeoJSON file after calling `change` with its features and the whole document."""
    document = json.loads(path.read_bytes())
    change(document["features"], document)
    path.write_text(json.dumps(document, indent=2))


def properties(text):
    return [feature["properties"] for feature in json.loads(text)["features"]]
