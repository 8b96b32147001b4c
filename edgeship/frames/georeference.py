"""From pixels to the Earth and back, by a transform, ground control points or RPCs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import ArrayLike
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import RasterioError
from rasterio.transform import get_transformer
from rasterio.warp import transform as reproject

from edgeship.errors import InputError, UsageError
from edgeship.frames.locations import Location
from edgeship.geometry import Floats, east_north_m, wrap_deg

WGS84 = CRS.from_epsg(4326)

# For each EXIF orientation, from displayed to stored pixels, on a picture of unit size.
_TURNS = {
    2: (-1, 0, 1, 0, 1, 0), 3: (-1, 0, 1, 0, -1, 1), 4: (1, 0, 0, 0, -1, 1), 5: (0, 1, 0, 1, 0, 0),
    6: (0, 1, 0, -1, 0, 1), 7: (0, -1, 1, -1, 0, 1), 8: (0, -1, 1, 1, 0, 0),
}  # fmt: skip


@dataclass(frozen=True)
class Georeference:
    """`model` is what rasterio makes a transformer from. `crs` is None if nothing names it."""

    frame: str
    method: str
    model: Any
    crs: Any
    to_stored: Any = Affine.identity()  # noqa: RUF009

    @classmethod
    def of_dataset(cls, dataset: Any, location: Location, crs: str | None) -> "Georeference | None":
        points, points_crs = dataset.gcps
        if not dataset.transform.is_identity:
            system = _choose_crs(crs, dataset.crs, location)
            if system is None and _looks_like_degrees(dataset):
                return cls(location.name, "transform, taken as WGS84", dataset.transform, WGS84)
            return cls(location.name, "transform", dataset.transform, system)
        if dataset.rpcs:
            return cls(location.name, "RPCs, on the ellipsoid", dataset.rpcs, WGS84)
        if points:
            system = _choose_crs(crs, points_crs, location)
            if system is not None and system.is_geographic:
                first = points[0].x
                for point in points:  # a frame on the antimeridian has longitudes of both signs
                    point.x = first + wrap_deg(point.x - first)
            return cls(location.name, "ground control points", points, system)
        return None

    def turned(self, orientation: int, stored_size: tuple[int, int]) -> "Georeference":
        """For the picture as displayed: a world file describes it as stored."""
        if orientation not in _TURNS:
            return self
        a, b, c, d, e, f = _TURNS[orientation]
        return replace(self, to_stored=Affine(a, b, c * stored_size[0], d, e, f * stored_size[1]))

    def to_lonlat(self, x_px: ArrayLike, y_px: ArrayLike) -> tuple[Floats, Floats]:
        columns, rows = _apply(self.to_stored, np.ravel(x_px), np.ravel(y_px))
        with self._locating():
            if isinstance(self.model, Affine):
                xs, ys = _apply(self.model, columns, rows)
            else:
                with get_transformer(self.model)() as transformer:
                    xs, ys = transformer.xy(rows, columns, offset="ul")
            lon, lat = np.array(reproject(self.crs, WGS84, xs, ys))
            if not (np.isfinite(lon).all() and (np.abs(lat) <= 90).all()):
                raise ValueError("it lies off the Earth")
        return wrap_deg(lon).reshape(np.shape(x_px)), lat.reshape(np.shape(x_px))

    def to_pixels(self, lon: Floats, lat: Floats, near: tuple[float, float]) -> Floats:
        """(x, y) rows for places close to the pixel `near`, by Newton's method on `to_lonlat`."""
        points = np.tile(np.array(near, float), (len(lon), 1))
        to_step = np.linalg.inv(self.ground_steps(points[:1])[0])
        for _ in range(8):
            points += east_north_m(*self.to_lonlat(*points.T), lon, lat) @ to_step.T
        return points

    def ground_steps(self, points: Floats) -> Floats:
        """At each (x, y), the 2×2 matrix from a step in pixels to metres east and north."""
        around = points[:, None] + [(0, 0), (8, 0), (0, 8)]
        lon, lat = self.to_lonlat(around[..., 0], around[..., 1])
        steps = east_north_m(lon[:, :1], lat[:, :1], lon[:, 1:], lat[:, 1:])
        return steps.swapaxes(1, 2) / 8

    @contextmanager
    def _locating(self) -> Iterator[None]:
        try:
            with rasterio.Env():
                yield
        except (RasterioError, CPLE_BaseError, ValueError) as error:
            raise InputError(
                f"{self.frame} cannot be placed by its {self.method} ({error}). "
                "Give its true coordinate system with --crs."
            ) from error


def parse_crs(text: str) -> Any:
    try:
        with rasterio.Env():
            return CRS.from_user_input(text)
    except ValueError as error:
        raise UsageError(f"--crs {text} is not known. Give a code such as EPSG:32610.") from error


def _choose_crs(given: str | None, stored: Any, location: Location) -> Any:
    if given:
        return parse_crs(given)
    if not stored and (prj := location.siblings().get(".prj")):
        try:
            with prj.open() as file:
                stored = CRS.from_wkt(file.read().decode("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"{prj.name} is not a coordinate system. Use --crs.") from error
    return stored if stored and (stored.is_projected or stored.is_geographic) else None


def _looks_like_degrees(dataset: Any) -> bool:
    """No projected frame has pixels of a millimetre at the origin of its grid."""
    transform = dataset.transform
    return bool(max(dataset.res) < 1e-3 and abs(transform.c) <= 360 and abs(transform.f) <= 90)


def _apply(transform: Any, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    a, b, c, d, e, f = transform[:6]
    return a * x + b * y + c, d * x + e * y + f
