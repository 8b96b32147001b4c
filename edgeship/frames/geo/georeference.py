"""Maps pixels to the Earth and back, by a transform, ground control points or RPCs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike
from rasterio.crs import CRS
from rasterio.transform import get_transformer
from rasterio.warp import transform as reproject

from edgeship.errors import InputError, UsageError
from edgeship.frames import gdal
from edgeship.frames.deliveries import names
from edgeship.frames.deliveries.locations import ItemGrid, Location
from edgeship.geometry import Floats, east_north_m, wrap_deg

WGS84 = CRS.from_epsg(4326)

# GDAL reads the world files of these formats by itself, whatever it is told.
_WORLD_FILE_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP")
_LARGEST_SIDECAR_BYTES = 100_000
_MOST_STEPS = 12
_CLOSE_ENOUGH_PX = 0.05

# For each EXIF orientation, from displayed to stored pixels, on a picture of unit size.
_ORIENTATIONS = {
    2: (-1, 0, 1, 0, 1, 0), 3: (-1, 0, 1, 0, -1, 1), 4: (1, 0, 0, 0, -1, 1), 5: (0, 1, 0, 1, 0, 0),
    6: (0, 1, 0, -1, 0, 1), 7: (0, -1, 1, -1, 0, 1), 8: (0, -1, 1, 1, 0, 0),
}  # fmt: skip


@dataclass(frozen=True)
class Georeference:
    """The mapping between one frame's pixels and the Earth.

    frame, method: the frame's name and the kind of mapping, for reports and messages.
    model: the transform, RPCs or control points that rasterio makes a transformer from.
    crs: the coordinate system, or None if nothing names it.
    to_stored: the transform from the frame's pixels to those that `model` describes.
    """

    frame: str
    method: str
    model: Any
    crs: Any
    to_stored: Any = Affine.identity()  # noqa: RUF009

    @classmethod
    def of_dataset(
        cls, dataset: Any, location: Location, name: str, crs: str | None
    ) -> "Georeference | None":
        """Reads the georeference of a GDAL dataset and its sidecars, if it has one."""
        transform = dataset.transform
        if transform.is_identity or dataset.driver in _WORLD_FILE_FORMATS:
            transform = _world_file(location, name) or transform
        if not transform.is_identity:
            system = _choose_crs(crs, dataset.crs, location)
            if system is None and _looks_like_degrees(transform):
                return cls(name, "transform, taken as WGS84", transform, WGS84)
            return cls(name, "transform", transform, system)
        if dataset.rpcs:
            return cls(name, "RPCs, on the ellipsoid", dataset.rpcs, WGS84)
        points, points_crs = dataset.gcps
        if points:
            system = _choose_crs(crs, points_crs, location)
            if system is not None and system.is_geographic:
                first = points[0].x
                for point in points:  # a frame on the antimeridian has longitudes of both signs
                    point.x = first + wrap_deg(point.x - first)
            return cls(name, "ground control points", points, system)
        return None

    @classmethod
    def of_grid(cls, grid: ItemGrid, size_px: tuple[int, int], name: str) -> "Georeference":
        """Makes the georeference of a file that covers a STAC item's grid, at any pixel size."""
        shrunk = Affine.scale(*np.divide(grid.size_px, size_px))
        try:
            system = parse_crs(grid.crs)
        except UsageError:
            system = None  # which asks for --crs
        return cls(name, "STAC item's transform", Affine(*grid.transform) @ shrunk, system)

    @property
    def is_transform(self) -> bool:
        return isinstance(self.model, Affine)

    def shifted(self, left_px: int, top_px: int) -> "Georeference":
        """Returns the georeference of a larger frame, in which this one starts at this pixel."""
        a, b, c, d, e, f = self.to_stored[:6]
        c = c - a * left_px - b * top_px
        f = f - d * left_px - e * top_px
        return replace(self, to_stored=Affine(a, b, c, d, e, f))

    def pixels_of(self, other: "Georeference", size_px: Floats) -> Floats | None:
        """Returns another frame's top left and bottom right corners in this one's pixels.

        The result is None unless both have a transform into the same coordinate system.
        """
        if not (self.is_transform and other.is_transform and self.crs == other.crs):
            return None
        corners = _apply(other.model, *np.transpose([(0, 0), size_px]))
        return np.transpose(_apply(~self.model, *corners))

    def turned(self, orientation: int, stored_size: tuple[int, int]) -> "Georeference":
        """Applies an EXIF orientation, since a world file describes the picture as stored."""
        if orientation not in _ORIENTATIONS:
            return self
        a, b, c, d, e, f = _ORIENTATIONS[orientation]
        return replace(self, to_stored=Affine(a, b, c * stored_size[0], d, e, f * stored_size[1]))

    def to_lonlat(self, x_px: ArrayLike, y_px: ArrayLike) -> tuple[Floats, Floats]:
        columns, rows = _apply(self.to_stored, np.ravel(x_px), np.ravel(y_px))
        with self._locating():
            if self.is_transform:
                xs, ys = _apply(self.model, columns, rows)
            else:
                with get_transformer(self.model)() as transformer:
                    xs, ys = transformer.xy(rows, columns, offset="ul")
            lon, lat = np.array(reproject(self.crs, WGS84, xs, ys))
            if not (np.isfinite(lon).all() and (np.abs(lat) <= 90).all()):
                raise ValueError("it lies off the Earth")
        return wrap_deg(lon).reshape(np.shape(x_px)), lat.reshape(np.shape(x_px))

    def to_pixels(self, lon: Floats, lat: Floats, near: tuple[float, float]) -> Floats:
        """Returns rows of (x, y) for places near the pixel `near`, by Newton's method."""
        points = np.tile(np.array(near, float), (len(lon), 1))
        to_step = np.linalg.inv(self.ground_steps(np.array([near], float))[0])
        if not len(points):
            return points
        for _ in range(_MOST_STEPS):
            steps = east_north_m(*self.to_lonlat(*points.T), lon, lat) @ to_step.T
            points += steps
            if np.abs(steps).max() < _CLOSE_ENOUGH_PX:
                break
        return points

    def ground_steps(self, points: Floats) -> Floats:
        """Returns, for each (x, y), the 2×2 matrix from pixel steps to metres east and north."""
        around = points[:, None] + [(0, 0), (8, 0), (0, 8)]
        lon, lat = self.to_lonlat(around[..., 0], around[..., 1])
        steps = east_north_m(lon[:, :1], lat[:, :1], lon[:, 1:], lat[:, 1:])
        return steps.swapaxes(1, 2) / 8

    @contextmanager
    def _locating(self) -> Iterator[None]:
        try:
            with gdal.calling():
                yield
        except (*gdal.GDAL_ERRORS, ValueError) as error:
            raise InputError(
                f"{self.frame} cannot be placed by its {self.method} ({error}). "
                "Give its true coordinate system with --crs."
            ) from error


def parse_crs(text: str) -> Any:
    try:
        with gdal.calling():
            return CRS.from_user_input(text)
    except ValueError as error:
        raise UsageError(f"--crs {text} is not known. Give a code such as EPSG:32610.") from error


def _choose_crs(given: str | None, stored: Any, location: Location) -> Any:
    if given:
        return parse_crs(given)
    if not stored and (prj_files := location.neighbours(names.prj_names(location.file_name))):
        prj = prj_files[0]
        try:
            stored = CRS.from_wkt(_text(prj))
        except (OSError, ValueError) as error:
            raise InputError(f"{prj.file_name} is not a coordinate system. Use --crs.") from error
    return stored if stored and (stored.is_projected or stored.is_geographic) else None


def _world_file(location: Location, name: str) -> Any:
    """Returns the transform in the frame's world file, or None if it has none."""
    for file in location.neighbours(names.world_file_names(location.file_name)):
        try:
            words = re.sub(r"(#|//|;).*", "", _text(file)).replace(",", ".").split()
            if len(words) != 6:
                raise ValueError(f"it has {len(words)} values")
            a, d, b, e, x, y = numbers = list(map(float, words))
            if not (np.isfinite(numbers).all() and a * e - b * d):
                raise ValueError("its pixels have no size")
        except (OSError, ValueError) as error:
            cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            raise InputError(
                f"{name} has the world file {file.file_name}, which cannot be read ({cause}). "
                "Save it as six numbers, one on each line."
            ) from error
        return Affine(a, b, x - (a + b) / 2, d, e, y - (d + e) / 2)  # it places a pixel's centre
    return None


def _text(sidecar: Location) -> str:
    with sidecar.open() as file:
        return file.read(_LARGEST_SIDECAR_BYTES).decode("utf-8-sig")


def _looks_like_degrees(transform: Any) -> bool:
    """Returns whether a transform's units must be degrees.

    No projected frame has pixels of a millimetre at the origin of its grid.
    """
    a, b, x, d, e, y = transform[:6]
    return bool(max(np.hypot(a, d), np.hypot(b, e)) < 1e-3 and abs(x) <= 360 and abs(y) <= 90)


def _apply(transform: Any, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    a, b, c, d, e, f = transform[:6]
    return a * x + b * y + c, d * x + e * y + f
