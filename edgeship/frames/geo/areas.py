"""Finds the parts of a frame that lie inside --aoi and outside --exclude."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from shapely import STRtree

from edgeship.errors import AreaError, InputError
from edgeship.frames.cells import CELL_PX, cell_pixels, cell_shape
from edgeship.frames.geo.georeference import Georeference
from edgeship.frames.geo.shapes import Shapes, load_shapes
from edgeship.frames.options import FrameOptions, as_paths
from edgeship.frames.radiometry.runs import dilate
from edgeship.frames.regions import Region
from edgeship.frames.sources.source import Booleans
from edgeship.geometry import Floats, wrap_deg

POINT_RADIUS_M = 150
# The model needs to see this far around a wanted place.
_CONTEXT_M = 400
_DEGREE_M = 111_320
_CIRCLE_SIDES = 24
# An edge is straight in longitude and latitude, and bends by centimetres in a frame over this much.
_STRAIGHT_DEG = 0.01


class Areas:
    """The --aoi and --exclude shapes near one frame, in its pixels.

    A place is *wanted* if it is to be scanned, and *needed* if the model must see it as context.
    Only the part of a shape that is near the frame is projected, so a coastline of the whole world
    never has to fit the frame's projection.
    """

    def __init__(
        self, options: FrameOptions, georeference: Georeference, size_px: tuple[int, int]
    ) -> None:
        self._size_px = size_px
        middle = (size_px[0] / 2, size_px[1] / 2)
        pixel_m = np.hypot(*georeference.ground_steps(np.array([middle]))[0]).min()
        self._context_cells = math.ceil(_CONTEXT_M / (CELL_PX * pixel_m))
        bounds = _bounds(georeference, size_px, (self._context_cells + 1) * CELL_PX)

        def in_pixels(paths: Sequence[Path]) -> STRtree:
            near = np.concatenate(
                [np.empty(0, object), *(_clipped(load_areas(p), bounds) for p in paths)]
            )
            shapes = shapely.transform(
                shapely.segmentize(near, _STRAIGHT_DEG),
                lambda points: georeference.to_pixels(points[:, 0], points[:, 1], middle),
            )
            shapely.prepare(shapes)
            return STRtree(shapes)

        self._inside = in_pixels(as_paths(options.aoi)) if options.aoi else None
        self._outside = in_pixels(as_paths(options.exclude))

    def needs_rows(self, top: int, count: int) -> bool:
        """Returns whether these rows may hold a wanted place or its context."""
        return bool(self.needs_regions([Region(top, top + count, 0, self._size_px[0])])[0])

    def needs_regions(self, regions: Sequence[Region]) -> Booleans:
        """Returns whether each region may hold a wanted place or its context."""
        margin = self._context_cells * CELL_PX
        grown = np.array(regions) + margin * np.array([-1, 1, -1, 1])
        top, bottom, left, right = grown.clip(0, np.repeat(self._size_px[::-1], 2)).T
        boxes = shapely.box(left, top, right, bottom)
        numbers = np.arange(len(regions))
        needed = ~np.isin(numbers, self._outside.query(boxes, "covered_by")[0])
        if self._inside is not None:
            needed &= np.isin(numbers, self._inside.query(boxes, "intersects")[0])
        return needed

    def masks(self, top: int, count: int) -> tuple[Booleans, Booleans | None]:
        """Returns the wanted cells of some rows, and their needed pixels (None if all are)."""
        reach = self._context_cells
        (rows, columns) = cell_shape(count, self._size_px[0])
        x_px = CELL_PX * (np.arange(columns) + 0.5)
        y_px = CELL_PX * (np.arange(-reach, rows + reach) + 0.5) + top
        wanted = self._wanted_on_grid(x_px, y_px)
        own = wanted[reach:-reach]
        if own.all():
            return own, None
        near = dilate(wanted, reach)[reach:-reach]
        return own, None if near.all() else cell_pixels(near, (count, self._size_px[0]))

    def share(self) -> float:
        """Returns the approximate share of the frame that is wanted."""
        x_px, y_px = (np.linspace(0.5, extent - 0.5, 256) for extent in self._size_px)
        return round(float(self._wanted_on_grid(x_px, y_px).mean()), 3)

    def are_wanted(self, points_px: Floats) -> Booleans:
        """Returns whether each (x, y) lies inside any given --aoi, and outside --exclude."""
        points = shapely.points(points_px)

        def covered(shapes: STRtree) -> Booleans:
            point, shape = shapes.query(points)
            is_in = shapely.intersects(shapes.geometries[shape], points[point])
            return np.isin(np.arange(len(points)), point[is_in])

        wanted = ~covered(self._outside)
        return wanted if self._inside is None else wanted & covered(self._inside)

    def corners_px(self) -> Floats | None:
        """Returns the top left and bottom right of the --aoi shapes' bounding box, if any."""
        if self._inside is None:
            return None
        corners = np.reshape(shapely.total_bounds([None, *self._inside.geometries]), (2, 2))
        return None if np.isnan(corners).any() else corners

    def _wanted_on_grid(self, x_px: Floats, y_px: Floats) -> Booleans:
        """Returns whether each point on the grid of these columns and rows is wanted."""
        wanted = ~_covered(self._outside, x_px, y_px)
        return wanted if self._inside is None else wanted & _covered(self._inside, x_px, y_px)


def load_areas(path: Path) -> STRtree:
    """Loads a file's polygons, with a circle for each point. It is cached until it changes."""
    try:
        return _load_areas(path, path.stat().st_ctime_ns)
    except OSError as error:
        raise AreaError(f"{path} cannot be read: {error.strerror}.") from error
    except InputError as error:
        raise AreaError(str(error)) from error


@lru_cache(16)
def _load_areas(path: Path, _version: int) -> STRtree:
    shapes = load_shapes(path)
    if not len(shapes):
        raise InputError(f"{path} has no shapes. Give polygons, or leave the option out.")
    is_point = shapely.get_dimensions(shapes) == 0
    centres = shapely.get_coordinates(shapes[is_point])[:, None]
    turn = np.linspace(0, 2 * np.pi, _CIRCLE_SIDES, endpoint=False)
    east = np.cos(turn) / np.maximum(np.cos(np.radians(centres[..., 1])), 1e-3)
    steps = np.stack(np.broadcast_arrays(east, np.sin(turn)), axis=-1)
    if is_point.any():
        shapes[is_point] = shapely.polygons(centres + POINT_RADIUS_M / _DEGREE_M * steps)
    return STRtree(shapes)


def _bounds(georeference: Georeference, size_px: tuple[int, int], margin_px: int) -> Floats:
    """Returns the west, south, east and north of a frame and its margin. They may pass 180°."""
    x, y = np.meshgrid(*(np.linspace(-margin_px, extent + margin_px, 9) for extent in size_px))
    lon, lat = georeference.to_lonlat(x, y)
    lon = lon[4, 4] + wrap_deg(lon - lon[4, 4])
    return np.array([lon.min(), lat.min(), lon.max(), lat.max()])


def _clipped(areas: STRtree, bounds: Floats) -> Shapes:
    """Clips shapes to the bounds, which may lie 360° of longitude away from them."""
    parts = []
    for turn_deg in (-360, 0, 360):
        box = shapely.box(*bounds + np.array([turn_deg, 0, turn_deg, 0]))
        parts.append(shapely.clip_by_rect(areas.geometries[areas.query(box)], *box.bounds))
    found = shapely.get_parts(np.concatenate(parts))
    return np.asarray(found[shapely.area(found) > 0])


def _covered(shapes: STRtree, x_px: Floats, y_px: Floats) -> Booleans:
    """Returns whether a shape covers each point on the grid of these columns and rows."""
    covered = np.zeros((len(y_px), len(x_px)), bool)
    near = shapes.geometries[shapes.query(shapely.box(x_px[0], y_px[0], x_px[-1], y_px[-1]))]
    bounds = shapely.bounds(near)
    columns = np.searchsorted(x_px, bounds[:, ::2])
    rows = np.searchsorted(y_px, bounds[:, 1::2])
    for shape, across, down in zip(near, columns.tolist(), rows.tolist(), strict=True):
        across = slice(*across)
        down = slice(*down)
        covered[down, across] |= shapely.intersects_xy(shape, x_px[across], y_px[down, None])
    return covered
