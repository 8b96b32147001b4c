"""Oriented boxes in pixels, the six numbers in which a verifier gives one, and steps on the ground.

x grows to the right and y downwards from the frame's top left corner, so the first pixel's centre
is (0.5, 0.5). An axis is measured clockwise from up.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.floating]
Integers = NDArray[np.int64]
Point = tuple[float, float]

GEOMETRY_CHANNELS = 6
_OFFSET_UNIT_PX = 8.0
_TYPICAL_SIZE_PX = np.array([60.0, 11.0])
EARTH_RADIUS_M = 6_371_000  # of a sphere, where that is near enough
_EQUATORIAL_RADIUS_M = 6378137.0
_ECCENTRICITY_SQUARED = 0.00669437999014


@dataclass(frozen=True)
class Box:
    """A rectangle whose length lies along `axis_deg`. What is not known is NaN."""

    x_px: float
    y_px: float
    length_px: float = math.nan
    width_px: float = math.nan
    axis_deg: float = math.nan

    def point(self, along_px: float, across_px: float = 0.0) -> tuple[float, float]:
        """Returns the point that lies so far ahead of the centre, and so far to starboard."""
        sin, cos = _sin_cos(self.axis_deg)
        return (
            self.x_px + along_px * sin + across_px * cos,
            self.y_px - along_px * cos + across_px * sin,
        )

    def local[Coordinate: (float, Floats)](
        self, x_px: Coordinate, y_px: Coordinate
    ) -> tuple[Coordinate, Coordinate]:
        """Returns a point as (along, across). It is the inverse of `point`."""
        sin, cos = _sin_cos(self.axis_deg)
        dx, dy = x_px - self.x_px, y_px - self.y_px
        return dx * sin - dy * cos, dx * cos + dy * sin

    def moved(self, along_px: float, across_px: float = 0.0) -> "Box":
        x_px, y_px = self.point(along_px, across_px)
        return replace(self, x_px=x_px, y_px=y_px)

    def resized(self, length_px: float, width_px: float) -> "Box":
        return replace(self, length_px=length_px, width_px=width_px)

    def turned(self, by_deg: float) -> "Box":
        return replace(self, axis_deg=self.axis_deg + by_deg)

    def corners(self) -> list[tuple[float, float]]:
        return [
            self.point(along * self.length_px / 2, across * self.width_px / 2)
            for along, across in ((1, -1), (1, 1), (-1, 1), (-1, -1))
        ]

    def warped(self, matrix: Floats) -> "Box":
        """Returns the box after a 2×3 transform that may shift, turn, mirror and zoom."""
        (a, b, c), (d, e, f) = matrix.tolist()
        sin, cos = _sin_cos(self.axis_deg)
        zoom = math.hypot(a, d)
        return Box(
            a * self.x_px + b * self.y_px + c,
            d * self.x_px + e * self.y_px + f,
            self.length_px * zoom,
            self.width_px * zoom,
            math.degrees(math.atan2(a * sin - b * cos, e * cos - d * sin)),
        )


def _sin_cos(angle_deg: float) -> tuple[float, float]:
    angle = math.radians(angle_deg)
    return math.sin(angle), math.cos(angle)


def encode(boxes: Floats) -> Floats:
    """Encodes rows of (dx, dy, length, width, axis), from a window's centre, as network targets.

    The axis is doubled so that 0° and 180°, which are the same ship, get the same code.
    """
    doubled = np.radians(2 * boxes[..., 4:])
    offset = boxes[..., :2] / _OFFSET_UNIT_PX
    size = np.log(boxes[..., 2:4] / _TYPICAL_SIZE_PX)
    return np.concatenate([offset, size, np.cos(doubled), np.sin(doubled)], axis=-1)


def decode(codes: Floats) -> Floats:
    """Turns a network's geometry codes into boxes. It is the inverse of `encode`."""
    # NumPy is slow along a short last axis, and slower still at remainders.
    dx, dy, length, width, cos, sin = np.ascontiguousarray(codes.T)
    axis = np.degrees(np.arctan2(sin, cos)) / 2
    sizes = np.exp(length) * _TYPICAL_SIZE_PX[0], np.exp(width) * _TYPICAL_SIZE_PX[1]
    return np.array([dx * _OFFSET_UNIT_PX, dy * _OFFSET_UNIT_PX, *sizes, axis + 180 * (axis < 0)]).T


def wrap_deg[Coordinate: (float, Floats)](angle_deg: Coordinate) -> Coordinate:
    """Wraps an angle into −180 to 180, so a difference in longitude goes the short way round."""
    return (angle_deg + 180) % 360 - 180


def east_north_m(lon: Floats, lat: Floats, to_lon: Floats, to_lat: Floats) -> Floats:
    """Returns the step between nearby places on the WGS84 ellipsoid, along a new last axis."""
    middle = np.radians((lat + to_lat) / 2)
    squash = 1 - _ECCENTRICITY_SQUARED * np.sin(middle) ** 2
    east = np.radians(wrap_deg(to_lon - lon)) * np.cos(middle) / squash**0.5
    north = np.radians(to_lat - lat) * (1 - _ECCENTRICITY_SQUARED) / squash**1.5
    return np.stack([_EQUATORIAL_RADIUS_M * east, _EQUATORIAL_RADIUS_M * north], axis=-1)


def to_normals(lon: Floats, lat: Floats) -> Floats:
    """Returns the unit vectors that point up from places, along a new last axis."""
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def lonlat_of_normals(normals: Floats) -> tuple[Floats, Floats]:
    """Returns the places that vectors of any length point up from: the inverse of `to_normals`."""
    x, y, z = np.moveaxis(normals, -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))
