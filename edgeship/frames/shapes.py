"""GeoJSON files, as lists of shapes in longitude and latitude."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.warp import transform as reproject

from edgeship.errors import InputError
from edgeship.frames.georeference import WGS84
from edgeship.geometry import Floats

MAX_GEOJSON_MB = 500

# A polygon's rings, the outer one first, as rows of (lon, lat). A point is one ring of one row.
Shape = list[Floats]


def load_shapes(path: Path) -> list[Shape]:
    """Every polygon, closed line and point in a FeatureCollection, a Feature or a bare geometry."""
    try:
        if path.stat().st_size > MAX_GEOJSON_MB * 1e6:
            raise ValueError(f"it is over the limit of {MAX_GEOJSON_MB} MB")
        document = json.loads(path.read_bytes())
        # QGIS saves a projected layer with the `crs` member that RFC 7946 dropped.
        crs = (document.get("crs") or {}).get("properties", {}).get("name")
        with rasterio.Env():
            return [[_ring(ring, crs) for ring in shape] for shape in _shapes(document) if shape]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} cannot be used as GeoJSON: {cause}.") from error
    except CPLE_BaseError as error:
        raise InputError(f"{path} has coordinates outside its `crs`: {error}.") from error


def _shapes(node: Any) -> Iterator[Any]:
    match node and node["type"].lower():
        case None:
            pass  # a feature without a geometry
        case "featurecollection" | "geometrycollection" as kind:
            for member in node["features" if kind == "featurecollection" else "geometries"]:
                yield from _shapes(member)
        case "feature":
            yield from _shapes(node["geometry"])
        case "multipolygon" | "multilinestring" | "multipoint" as kind:
            for part in node["coordinates"]:
                yield from _shapes({"type": kind.removeprefix("multi"), "coordinates": part})
        case "polygon":
            yield node["coordinates"]
        case "point":
            yield [[node["coordinates"]]]
        case "linestring" if node["coordinates"][0] == node["coordinates"][-1]:
            yield [node["coordinates"]]
        case "linestring":
            raise ValueError("it has an open line, which has no inside. Make it a polygon")
        case kind:
            raise ValueError(f"it has the unknown type {kind!r}")


def _ring(positions: Any, crs: str | None) -> Floats:
    ring = np.array([position[:2] for position in positions], float).reshape(len(positions), 2)
    if crs and not crs.endswith(("CRS84", ":4326")):
        ring = np.transpose(reproject(crs, WGS84, *ring.T))
    if not (np.abs(ring) <= (360, 90)).all() or len(ring) in (0, 2):
        raise ValueError(
            f"{positions[:1]} does not start a shape in longitude and latitude. "
            "Save it in EPSG:4326, with longitude first"
        )
    return ring
