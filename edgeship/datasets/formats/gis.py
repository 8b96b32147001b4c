"""A reader of polygons in GeoJSON and GeoPackage files, which label one frame or many."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from edgeship.console import say
from edgeship.datasets.formats import pictures
from edgeship.datasets.formats.annotations import AnnotatedFrame, Annotation, reading, rectangle
from edgeship.datasets.outlines import is_upright
from edgeship.errors import InputError
from edgeship.frames.geo.shapes import load_shapes
from edgeship.frames.sources.source import FrameHeader
from edgeship.frames.times import find_time
from edgeship.geometry import east_north_m, wrap_deg

_CLASS_COLUMNS = ("class", "class_name", "classname", "category", "label", "type")
_FRAME_COLUMNS = ("frame", "image", "image_name", "file", "filename", "file_name")
_NO_CLASS = "(none)"
_LONGEST_M = 1500  # across the corners of a ship with its tow or its wake
_ONE_PASS = timedelta(minutes=2)
_STRAIGHT_DEG = 1e-8

_Row = tuple[str | None, str | None]


@dataclass(frozen=True)
class _LabelPolygon:
    """A polygon in longitude and latitude, with its class and its frame if the file has them."""

    number: int
    polygon: Any
    class_name: str | None
    frame: str | None


def read_for_frame(file: Path, picture: Path) -> AnnotatedFrame:
    """Reads the label file of one frame. Every shape in it must lie on that frame."""
    header = _located_header(picture, file)
    annotations = []
    for feature in _features(file):
        if (annotation := _annotation(feature, header)) is None:
            raise InputError(
                f"Shape {feature.number} of {file} lies outside {picture.name}. Remove it."
            )
        annotations.append(annotation)
    return AnnotatedFrame(picture, (header.width_px, header.height_px), annotations)


def read_for_frames(file: Path, candidates: Sequence[Path]) -> list[AnnotatedFrame]:
    """Gives each frame the file's shapes that lie on it, unless they name another frame."""
    features = _features(file)
    tree = shapely.STRtree([feature.polygon for feature in features])
    frames: list[AnnotatedFrame] = []
    placed: dict[int, tuple[Path, datetime | None]] = {}
    for picture in candidates:
        header = _located_header(picture, file)
        annotations = []
        time, _ = header.acquired or find_time(header.tags, picture.name)
        for feature in (features[n] for n in np.unique(tree.query(_surroundings(header))[1])):
            if feature.frame not in (None, picture.name, picture.stem):
                continue
            if (annotation := _annotation(feature, header)) is None:
                continue
            other, other_time = placed.setdefault(feature.number, (picture, time))
            if not feature.frame and time and other_time and abs(time - other_time) > _ONE_PASS:
                raise InputError(
                    f"Shape {feature.number} of {file} lies on {other.name} and {picture.name}, "
                    "which were taken at different times. Add a column `frame` with the name of "
                    "each shape's picture."
                )
            annotations.append(annotation)
        frames.append(AnnotatedFrame(picture, (header.width_px, header.height_px), annotations))
    if not placed:
        raise InputError(
            f"No shape of {file} lies on any of the {len(frames)} frames with it. Check its "
            "coordinate system and any column that names the frames."
        )
    if unplaced := len(features) - len(placed):
        say(f"{unplaced} of the {len(features)} shapes in {file} lie on none of the frames.")
    if empty := sum(not frame.annotations for frame in frames):
        say(f"{empty} of {len(frames)} frames have no shape on them, and count as having no ships.")
    return frames


def _located_header(picture: Path, file: Path) -> FrameHeader:
    """Reads a picture's header, and refuses a picture that has no georeference."""
    header = pictures.read_header(picture)
    if not (header.georeference and header.georeference.crs):
        raise InputError(
            f"{picture} has no georeference, so {file.name} cannot be placed on it. "
            "Label it in pixels, as YOLO and COCO do, or move it away."
        )
    return header


def _surroundings(header: FrameHeader) -> list[Any]:
    """Returns a box in degrees well round a frame, and its copies beyond the antimeridian."""
    assert header.georeference
    right, bottom = header.width_px, header.height_px
    lon, lat = header.georeference.to_lonlat([0, right, right, 0], [0, 0, bottom, bottom])
    lon = lon[0] + wrap_deg(lon - lon[0])
    boxes = [shapely.box(min(lon) + by, min(lat), max(lon) + by, max(lat)) for by in (-360, 0, 360)]
    return list(shapely.buffer(boxes, np.ptp(lat) / 10))


def _annotation(feature: _LabelPolygon, header: FrameHeader) -> Annotation | None:
    """Returns the shape in a frame's pixels, or None if it does not touch the frame.

    A shape whose centre lies outside is cut too short to count, and is marked as ignored.
    """
    assert header.georeference
    size = np.array([header.width_px, header.height_px])
    ring = shapely.get_coordinates(feature.polygon.exterior)
    corners = header.georeference.to_pixels(ring[:, 0], ring[:, 1], near=tuple(size / 2))
    low, high = corners.min(axis=0), corners.max(axis=0)
    if not ((high > 0).all() and (low < size).all()):
        return None
    # A box that is upright on the map is a little turned on the frame's grid, but has no axis.
    is_box = is_upright(feature.polygon)
    outline = rectangle(*low.tolist(), *high.tolist()) if is_box else corners.tolist()
    is_cut = bool((np.abs(low + high - size) > size).any())
    return Annotation(outline, feature.class_name, is_cut)


def _features(file: Path) -> list[_LabelPolygon]:
    polygons = shapely.simplify(load_shapes(file), _STRAIGHT_DEG)
    rows = _geopackage_rows(file) if file.suffix.lower() == ".gpkg" else _geojson_rows(file)
    if any(class_name for class_name, _ in rows):
        rows = [(class_name or _NO_CLASS, frame) for class_name, frame in rows]
    if len(set(rows)) <= 1 and len(rows) < len(polygons):  # mending a polygon may split it
        shared_row = rows[0] if rows else (None, None)
        rows = [shared_row] * len(polygons)
    if len(rows) != len(polygons):
        raise InputError(
            f"{file} has {len(rows)} shapes, which are read as {len(polygons)}. Mend those that "
            "are empty, cross themselves or are not features."
        )
    features = [_LabelPolygon(n + 1, polygon, *rows[n]) for n, polygon in enumerate(polygons)]
    for feature in features:
        if not feature.polygon.area:
            raise InputError(
                f"Shape {feature.number} of {file} is a point. Draw a polygon round each ship."
            )
        across_m = math.hypot(*east_north_m(*np.array(feature.polygon.bounds)))
        if feature.class_name is None and across_m > _LONGEST_M:
            raise InputError(
                f"Shape {feature.number} of {file} is {across_m / 1000:.1f} km across, so it is "
                "not a ship. Give a file with a polygon round each ship."
            )
    return features


def _geojson_rows(file: Path) -> list[_Row]:
    """Returns the class and the frame of each polygon."""
    rows = []
    with reading(file, "GeoJSON's features"):
        document = json.loads(file.read_bytes())
        for feature in document.get("features", [document]):
            if shape := feature.get("geometry"):
                is_multiple = shape["type"].startswith("Multi")
                parts = shape["coordinates"] if is_multiple else shape.get("geometries", [shape])
                rows += [_row(feature.get("properties") or {})] * len(parts)
    return rows


def _geopackage_rows(file: Path) -> list[_Row]:
    """Returns the class and the frame of each polygon.

    In a file with several layers, a polygon without a class takes its layer's name as one.
    """
    rows = []
    try:
        layers = [name for name, kind in pyogrio.list_layers(file) if kind]
        tables = {layer: pyogrio.raw.read(file, layer=layer) for layer in layers}
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"{file} has columns that cannot be read ({error}). Mend it.") from error
    for layer, (facts, _, geometries, columns) in tables.items():
        counts = shapely.get_num_geometries(shapely.from_wkb(geometries, on_invalid="fix"))
        for count, *values in zip(counts, *columns, strict=True):
            class_name, frame = _row(dict(zip(facts["fields"], values, strict=True)))
            if not class_name and len(layers) > 1:
                class_name = layer
            rows += [(class_name, frame)] * count
    return rows


def _row(properties: Mapping[str, Any]) -> _Row:
    cells = {
        name.lower(): str(cell).strip() for name, cell in properties.items() if cell is not None
    }
    class_name, frame = (
        next(filter(None, map(cells.get, names)), None)
        for names in (_CLASS_COLUMNS, _FRAME_COLUMNS)
    )
    return class_name, PureWindowsPath(frame).name if frame else None
