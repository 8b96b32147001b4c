"""Loads the shapes in a GIS file, in longitude and latitude."""

import glob
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.warp import transform as reproject
from shapely import GeometryType

from edgeship.errors import InputError
from edgeship.frames import gdal
from edgeship.frames.deliveries import archives, names
from edgeship.frames.geo.georeference import WGS84
from edgeship.geometry import Floats
from edgeship.storage import scratch_folder

MAX_FILE_MB = 500

Shapes = NDArray[np.object_]  # of Shapely's geometries

_FORMATS = "GeoJSON, KML, KMZ, a Shapefile or a GeoPackage"
_WITH_NOTES = (".kml", ".kmz", ".gpkg")  # formats in which a feature may have no shape
_LEFT_OUT = re.compile("invalid|unsupported|unrecogni[sz]ed|corrupt|missing", re.IGNORECASE)
# An edge that is straight in a projection is a curve in longitude and latitude.
_EDGE_PARTS = 200
_WIDEST_CROSSING_DEG = 60


def load_shapes(path: Path) -> Shapes:
    """Returns the polygons and points of every layer. A closed line counts as a polygon."""
    try:
        if path.is_file() and path.stat().st_size > MAX_FILE_MB * 1e6:
            raise ValueError(f"it is over the limit of {MAX_FILE_MB} MB")
        with gdal.calling():
            layers = [_in_degrees(_single_parts(shapes), crs) for shapes, crs in _layers(path)]
        return np.concatenate([np.empty(0, object), *layers])
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (DataSourceError, DataLayerError) as error:
        cause = re.split(r";|\. Set ", str(error))[0].strip(". ")
        cause = re.sub(r"'?/\S*/area(?=\.)", lambda _: path.stem, cause)
        cause = "it is in no known format" if "not recognized as" in cause else cause
        raise InputError(f"{path} cannot be read ({cause}). Give {_FORMATS}.") from error
    except (ValueError, BadZipFile, RecursionError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} cannot be used: {error}.") from error
    except gdal.GDAL_ERRORS as error:
        raise InputError(f"{path} has coordinates outside its own system: {error}.") from error


def _layers(path: Path) -> Iterator[tuple[Shapes, str | None]]:
    pyogrio.set_gdal_config_options({"OGR_GEOJSON_MAX_OBJ_SIZE": MAX_FILE_MB * 20})
    with _plainly_named(path) as file, warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        layers = [
            pyogrio.raw.read(file, layer=number, columns=[], force_2d=True)
            for number, (_, kind) in enumerate(pyogrio.list_layers(file))
            if kind
        ]
    # GDAL leaves out a shape that it cannot parse, which would change the area without a word.
    for warning in caught_warnings:
        if warning.category is RuntimeWarning and _LEFT_OUT.search(str(warning.message)):
            raise ValueError(str(warning.message).rstrip("."))
    for metadata, _, geometries, _ in layers:
        lost = [number for number, shape in enumerate(geometries, 1) if shape is None]
        if lost and path.suffix.lower() not in _WITH_NOTES:
            raise ValueError(f"its feature {lost[0]} has no shape that can be read")
        yield shapely.from_wkb(geometries, on_invalid="fix"), metadata["crs"]


@contextmanager
def _plainly_named(path: Path) -> Iterator[Path]:
    """Yields a copy or link of the file under a plain name, as pyogrio gives `!` a meaning."""
    ending = path.suffix.lower()
    with scratch_folder() as folder:
        plain = folder / f"area{ending}"
        if ending in (".geojson", ".json", "") and not path.is_dir():
            plain.write_text(json.dumps(json.loads(path.read_bytes(), object_hook=_tidy_geojson)))
        elif ending == ".zip":  # its Shapefiles, in whatever folder of it they lie
            plain = folder
            for name, member in archives.members(path).items():
                if not names.is_hidden(PurePath(name)):
                    with (folder / name.replace("/", "_")).open("wb") as file:
                        member.unpack(file)
        else:
            plain.symlink_to(path.resolve(strict=True))
            for sibling in path.parent.glob(f"{glob.escape(path.stem)}.*"):
                link = plain.with_suffix(sibling.suffix.lower())
                if sibling.stem == path.stem and not link.exists():
                    link.symlink_to(sibling.resolve())
        yield plain


def _tidy_geojson(member: dict[str, Any]) -> dict[str, Any]:
    """Drops a GeoJSON object's features that have no shape, and unquotes its coordinates."""

    def numbers(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(numbers, value))
        return float(value) if isinstance(value, str) else value

    if "type" in member and isinstance(member.get("coordinates"), list):
        member["coordinates"] = numbers(member["coordinates"])
    if isinstance(features := member.get("features"), list):
        member["features"] = [f for f in features if not isinstance(f, dict) or f.get("geometry")]
    return member


def _single_parts(shapes: Shapes) -> Shapes:
    """Splits shapes into single polygons and points, and drops the empty ones."""
    shapes = shapely.get_parts(shapes)
    while (shapely.get_type_id(shapes) >= GeometryType.MULTIPOINT).any():
        shapes = shapely.get_parts(shapes)
    shapes = shapes[~shapely.is_empty(shapes)]
    for number in np.flatnonzero(shapely.get_dimensions(shapes) == 1):
        if not shapes[number].is_closed:
            raise ValueError("it has an open line, which has no inside. Make it a polygon")
        shapes[number] = shapely.Polygon(shapes[number].coords)
    return np.asarray(shapes)


def _in_degrees(shapes: Shapes, crs: str | None) -> Shapes:
    """Returns the shapes in WGS84, repaired where they are invalid."""
    system: Any = CRS.from_user_input(crs) if crs else WGS84
    if len(shapes) and system != WGS84 and (system.is_projected or system.is_geographic):
        longest = np.maximum(shapely.length(shapes) / _EDGE_PARTS, 1e-9)
        shapes = shapely.transform(
            shapely.segmentize(shapes, longest),
            lambda points: np.transpose(reproject(system, WGS84, *points.T)),
        )
    points = shapely.get_coordinates(shapes)
    off = points[~(np.abs(points) <= (360, 90)).all(axis=1)]
    if len(off):
        raise ValueError(
            f"{off[0].tolist()} is not a longitude and a latitude. Save it in EPSG:4326, with "
            "longitude first, or with the name of its coordinate system"
        )
    west, _, east, _ = shapely.bounds(shapes).T
    for number in np.flatnonzero(east - west > 360 - _WIDEST_CROSSING_DEG):
        shapes[number] = _unwrapped(shapes[number])
    invalid = ~shapely.is_valid(shapes)
    shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    return _single_parts(shapes)


def _unwrapped(polygon: Any) -> Any:
    """Gives longitudes of 0 to 360 to a polygon that was drawn across the antimeridian.

    It has two edges from one side of the map to the other, but so has a box round most of the
    world. Such a box would be a sliver if it crossed, or else has limits such as ±170°.
    """
    west, south, east, north = polygon.bounds
    lon = shapely.get_coordinates(polygon.exterior)[:, 0]
    jumps = np.abs(np.diff(lon))
    crossings = np.count_nonzero((jumps > 360 - _WIDEST_CROSSING_DEG) & (jumps < 360))
    width = np.ptp(lon % 360)
    is_sliver = north - south > max(10, 3 * width)
    is_world = is_sliver or (west == -east and width >= 10 and len(lon) == 5)
    if not crossings or crossings % 2 or is_world:  # one crossing alone goes round a pole
        return polygon

    def eastwards(points: Floats) -> Floats:
        return np.column_stack([points[:, 0] % 360, points[:, 1]])

    return shapely.transform(polygon, eastwards)
