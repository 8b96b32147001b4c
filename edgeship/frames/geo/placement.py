"""Where a frame lies on the Earth, in a form that a report can hold without the frame's file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgeship.geometry import Floats, Point, east_north_m, lonlat_of_normals, to_normals, wrap_deg
from edgeship.masks import Outline

# The tie points, row by row, as shares of the frame's width and height.
TIE_SHARES = np.array([(x, y) for y in (0, 0.5, 1) for x in (0, 0.5, 1)])
_NEWTON_STEPS = 5
_CLOSE_ENOUGH_PX = 0.05
_SEGMENTS_A_SIDE = 8  # a straight edge in pixels is a curve in degrees


@dataclass(frozen=True)
class Placement:
    """A frame's georeference as the (lon, lat) of nine tie points, interpolated by parabolas.

    `scanned_px` outlines the part that was scanned: no masked area, damage or cloud. It is None in
    a report that does not say.
    """

    size_px: tuple[int, int]
    tie_points: tuple[Point, ...]
    scanned_px: Outline | None

    @classmethod
    def of_corners(
        cls, size_px: tuple[int, int], corners: Sequence[Point], is_all_scanned: bool
    ) -> "Placement":
        """Makes a placement from the (lon, lat) of the corners, clockwise from the top left."""
        ties = _between_corners(np.array(corners))
        return cls(size_px, ties, whole_frame(size_px) if is_all_scanned else None)

    def as_json(self) -> dict[str, Any]:
        return {"tie_points": self.tie_points, "scanned_px": self.scanned_px}

    @property
    def centre(self) -> Point:
        return self.tie_points[4]

    @property
    def radius_m(self) -> float:
        """The distance from the centre to the farthest corner."""
        lon, lat = np.array(self.centre)[:, None]
        return float(np.hypot(*east_north_m(lon, lat, *self._ties.T).T).max())

    def to_lonlat(self, x_px: ArrayLike, y_px: ArrayLike) -> tuple[Floats, Floats]:
        lon, lat = self._unwrapped(np.column_stack([x_px, y_px])).T
        return wrap_deg(lon), lat

    def to_pixels(self, lon: ArrayLike, lat: ArrayLike) -> Floats:
        """Returns rows of (x, y). For a place far outside the frame, they are only rough."""
        wanted = np.column_stack([lon, lat]).astype(float)
        wanted[:, 0] = self._near_centre(wanted[:, 0])
        size_px = np.array(self.size_px)
        ties = self._ties
        to_step = np.linalg.pinv(np.array([ties[5] - ties[3], ties[7] - ties[1]])) * size_px
        points = size_px / 2 + (wanted - self.centre) @ to_step
        near = (np.abs(points / size_px - 0.5) < 1).all(axis=1)
        for _ in range(_NEWTON_STEPS):
            steps = (wanted[near] - self._unwrapped(points[near])) @ to_step
            points[near] += steps
            if np.abs(steps).max(initial=0) < _CLOSE_ENOUGH_PX:
                break
        return np.asarray(points)

    def ground_steps(self) -> Floats:
        """Returns the 2×2 matrix from pixel steps to metres east and north, at the centre."""
        (left, top), (right, bottom) = self._ties[[3, 1]], self._ties[[5, 7]]
        steps = east_north_m(*np.array([left, top]).T, *np.array([right, bottom]).T)
        return np.asarray(steps.T / self.size_px)

    def holds(self, lon: ArrayLike, lat: ArrayLike) -> NDArray[np.bool_]:
        """Returns whether each place lies in the frame."""
        points = self.to_pixels(lon, lat)
        return np.asarray(((points >= 0) & (points <= self.size_px)).all(axis=1))

    def scanned_at(self, lon: ArrayLike, lat: ArrayLike) -> NDArray[np.bool_]:
        """Returns whether each place was scanned or, if that is unknown, lies in the frame."""
        import shapely

        return np.asarray(shapely.intersects_xy(self.scanned_shape_px, self.to_pixels(lon, lat)))

    def footprint(self) -> Any:
        """Returns the frame as a WGS84 shape, whose longitudes run past ±180 without a break."""
        return self._on_earth(_shape(whole_frame(self.size_px)))

    def scanned_shape(self) -> Any:
        """Returns the scanned part of the footprint, or all of it if that is unknown."""
        return self._on_earth(self.scanned_shape_px)

    @cached_property
    def scanned_shape_px(self) -> Any:
        import shapely

        shape = _shape(whole_frame(self.size_px) if self.scanned_px is None else self.scanned_px)
        return shapely.make_valid(shape, method="structure", keep_collapsed=False)

    @cached_property
    def _ties(self) -> Floats:
        ties = np.array(self.tie_points, float)
        ties[:, 0] = self._near_centre(ties[:, 0])
        return ties

    def _near_centre(self, lon: Floats) -> Floats:
        return self.centre[0] + wrap_deg(lon - self.centre[0])

    def _unwrapped(self, points_px: Floats) -> Floats:
        """Returns the (lon, lat) of each pixel, with longitudes that may run past ±180."""
        share = points_px / self.size_px
        weights = np.stack(
            [(2 * share - 1) * (share - 1), 4 * share * (1 - share), share * (2 * share - 1)], -1
        )
        across = weights[:, 0]
        down = weights[:, 1]
        return np.asarray((down[:, :, None] * across[:, None]).reshape(-1, 9) @ self._ties)

    def _on_earth(self, shape_px: Any) -> Any:
        import shapely

        dense = shapely.segmentize(shape_px, max(self.size_px) / _SEGMENTS_A_SIDE)
        placed = shapely.transform(dense, self._unwrapped)
        return shapely.make_valid(placed, method="structure", keep_collapsed=False)


def whole_frame(size_px: tuple[int, int]) -> Outline:
    """Returns the outline of a whole frame."""
    width, height = size_px
    return [[[[0, 0], [width, 0], [width, height], [0, height], [0, 0]]]]


def _shape(outline: Outline) -> Any:
    import shapely

    return shapely.MultiPolygon([(shell, holes) for shell, *holes in outline])


def _between_corners(corners: Floats) -> tuple[Point, ...]:
    """Interpolates tie points along great circles, which projected rows and columns nearly are."""
    across, down = TIE_SHARES.T
    weights = [(1 - across) * (1 - down), across * (1 - down), across * down, (1 - across) * down]
    lon, lat = lonlat_of_normals(np.transpose(weights) @ to_normals(*corners.T))
    return tuple(zip(lon.tolist(), lat.tolist(), strict=True))
