"""Reads a report's GeoJSON features as detections, even after a GIS or an editor changed them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, get_args

import numpy as np

from edgeship.ais.records import AisMatch, AisState
from edgeship.frames.times import as_utc
from edgeship.geometry import Box, Floats, Point, wrap_deg
from edgeship.reports.records import MEASURES, Detection, Report, Review

_AIS_FIELDS = {f"ais_{field.name}": field.name for field in fields(AisMatch)}
_AIS_NUMBERS = ("distance_m", "time_gap_s", "length_m")
_OWN_PROPERTIES = {"id", "frame", "time", "review", "fixed", "also_seen", "outline_px", *MEASURES}
_OWN_PROPERTIES |= set(_AIS_FIELDS)
_REVIEWS: dict[str, Review] = {
    "accepted": "accepted",
    "accept": "accepted",
    "rejected": "rejected",
    "reject": "rejected",
    "added": "added",
}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_SAME_PLACE_DEG = 2e-6  # what a GIS may round off
_SAME_PLACE_PX = 1.5


@dataclass(frozen=True)
class ParsedFeature:
    """A GeoJSON feature as it was read, before it is given to a frame.

    The detection has the place of the feature's geometry, and id 0 if the feature has none.
    `stated` is the place in its properties if that differs, which means that the user moved one of
    the two.
    """

    frame: str | None
    detection: Detection
    stated: Point | None


def read_feature(feature: Mapping[str, Any]) -> ParsedFeature:
    """Parses one GeoJSON feature. A value that cannot be read raises `ValueError`."""
    row = feature.get("properties") or {}
    geometry = feature.get("geometry") or {}
    x_px, y_px, score, lon, lat, length_m, width_m, axis_deg = (_number(row, n) for n in MEASURES)
    stated = None if lon is None or lat is None else _on_earth(lon, lat)
    outline = _outline(geometry) if row.get("outline_px") else None
    place = stated if outline or not geometry else _centre(geometry)
    if stated and place and math.dist(stated, place) < _SAME_PLACE_DEG:
        place = stated
    lon, lat = place or (None, None)
    review = _REVIEWS.get(_word(row.get("review")))
    fixed = _FLAGS.get(_word(row.get("fixed")))
    properties = {name: row[name] for name in row if name not in _OWN_PROPERTIES}
    for name, ours in (("review", review), ("fixed", fixed)):
        if ours is None and _word(row.get(name)):  # the user's own property of that name
            properties[f"user_{name}"] = row[name]
    if review is None and score is None:
        review = "added"
    feature_id = feature["id"] if isinstance(feature.get("id"), int) else 0
    detection = Detection(
        int(_number(row, "id") or feature_id),
        math.nan if x_px is None else x_px,
        math.nan if y_px is None else y_px,
        math.nan if score is None else score,
        lon,
        lat,
        length_m,
        width_m,
        axis_deg,
        _time(row["time"]) if row.get("time") else None,
        _ais(row),
        outline_px=_as_list(row.get("outline_px")),
        outline=outline,
        review=review,
        fixed=fixed,
        also_seen=tuple(_as_list(row.get("also_seen")) or ()),
        properties=properties,
    )
    frame = str(row["frame"]) if row.get("frame") else None
    return ParsedFeature(frame, detection, None if stated == place else stated)


def complete_detections(features: Sequence[ParsedFeature], report: Report) -> tuple[Detection, ...]:
    """Returns one frame's detections, each with a unique id, a time, a place and a box."""
    ships, ids = [], set()
    last_id = max((feature.detection.id for feature in features), default=0)
    for feature in features:
        detection = feature.detection
        if feature.stated or math.isnan(detection.x_px) or detection.lon is None:
            detection = _with_consistent_place(feature, report)
        if detection.id in ids and feature.stated:  # a copy that was moved to another ship
            detection = replace(detection, score=math.nan, review="added", ais=None, also_seen=())
        if not detection.id or detection.id in ids:
            last_id += 1
            detection = replace(detection, id=last_id)
        if report.time and not detection.time:
            detection = replace(detection, time=report.time)
        ids.add(detection.id)
        ships.append(detection)
    boxes = _hull_boxes(ships, report)
    return tuple(replace(detection, box=box) for detection, box in zip(ships, boxes, strict=True))


def _hull_boxes(ships: Sequence[Detection], report: Report) -> list[Box]:
    """Returns each hull's box in the frame's pixels, from its measures on the ground."""
    if not ships:
        return []
    across_m, down_m = (size_m or math.nan for size_m in report.reading.pixel_size_m)
    to_pixels: Floats = np.diag([1 / across_m, -1 / down_m])
    if report.placement:
        to_pixels = np.linalg.inv(report.placement.ground_steps())
    measures = [(ship.length_m, ship.width_m, ship.axis_deg) for ship in ships]
    length_m, width_m, axis_deg = np.array(measures, float).T
    sin, cos = np.sin(np.radians(axis_deg)), np.cos(np.radians(axis_deg))
    along, across = to_pixels @ [sin, cos], to_pixels @ [cos, -sin]
    width_m = np.where(np.isnan(width_m), length_m / 6, width_m)  # an analyst marks only the ends
    sizes = length_m * np.hypot(*along), width_m * np.hypot(*across)
    boxes = np.column_stack([*sizes, np.degrees(np.arctan2(along[0], -along[1])) % 180]).tolist()
    return [Box(ship.x_px, ship.y_px, *box) for ship, box in zip(ships, boxes, strict=True)]


def _with_consistent_place(feature: ParsedFeature, report: Report) -> Detection:
    """Returns the detection with its pixels and its longitude and latitude in agreement.

    If the feature has two places, the one that differs from its pixels is the user's, and wins.
    """
    detection, placement = feature.detection, report.placement
    if placement is None:
        return detection
    if detection.lon is None or detection.lat is None:
        if math.isnan(detection.x_px + detection.y_px):
            return detection
        lon, lat = np.ravel(placement.to_lonlat(detection.x_px, detection.y_px)).round(6).tolist()
        return replace(detection, lon=lon, lat=lat)
    place = (detection.lon, detection.lat)
    if feature.stated:
        off_px = [
            math.dist(placement.to_pixels(*each)[0], (detection.x_px, detection.y_px))
            for each in (place, feature.stated)
        ]
        if off_px[0] < min(off_px[1], _SAME_PLACE_PX):
            place = feature.stated
    x_px, y_px = placement.to_pixels(*place)[0].round(1).tolist()
    return replace(detection, x_px=x_px, y_px=y_px, lon=place[0], lat=place[1])


def _centre(geometry: Mapping[str, Any]) -> Point:
    if geometry["type"] == "Point":
        return _on_earth(*map(float, geometry["coordinates"][:2]))
    import shapely

    points = shapely.get_coordinates(shapely.geometry.shape(geometry))
    points[:, 0] = points[0, 0] + wrap_deg(points[:, 0] - points[0, 0])
    return _on_earth(*((points.min(axis=0) + points.max(axis=0)) / 2).round(6).tolist())


def _on_earth(lon: float, lat: float) -> Point:
    if not (abs(lon) <= 360 and abs(lat) <= 90):
        raise ValueError(f"({lon}, {lat}) is not a longitude and a latitude")
    if abs(lon) > 180:
        lon = wrap_deg(lon)
    return lon, lat


def _outline(geometry: Mapping[str, Any]) -> Any:
    if geometry.get("type") == "Polygon":
        return [geometry["coordinates"]]
    return geometry["coordinates"] if geometry.get("type") == "MultiPolygon" else None


def _number(row: Mapping[str, Any], name: str) -> float | None:
    value = row.get(name)
    if value is None or value == "":
        return None
    try:
        if math.isfinite(number := float(value)):
            return number
    except (ValueError, TypeError):
        pass
    raise ValueError(f"its {name} is {value!r}, not a number such as 12.5")


def _word(value: object) -> str:
    return "" if value is None else str(value).strip().lower()


def _as_list(value: Any) -> Any:
    """Returns a list, which a GIS may have stored as JSON text."""
    return json.loads(value or "null") if isinstance(value, str) else value


@lru_cache(maxsize=256)
def _time(text: str) -> datetime:
    return as_utc(datetime.fromisoformat(text.strip().replace("/", "-")))  # GDAL writes slashes


def _ais(row: Mapping[str, Any]) -> AisMatch | None:
    state = _word(row.get("ais_state"))
    if not state:
        return None
    states = get_args(AisState)
    if state not in states:
        raise ValueError(f"its ais_state is {state!r}, not one of {', '.join(states)}")
    known: dict[str, Any] = {
        name: _number(row, key) if name in _AIS_NUMBERS else str(row[key])
        for key, name in _AIS_FIELDS.items()
        if row.get(key) not in (None, "")
    }
    if "mmsi" in known:
        known["mmsi"] = known["mmsi"].zfill(9)
    known["state"] = state
    return AisMatch(**known)
