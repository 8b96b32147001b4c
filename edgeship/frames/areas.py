"""The parts of a frame that lie inside --aoi and outside --exclude."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.features import rasterize

from edgeship.errors import InputError
from edgeship.frames.georeference import Georeference
from edgeship.frames.options import FrameOptions
from edgeship.frames.rasters import opening_lock
from edgeship.frames.shapes import Shape, load_shapes
from edgeship.frames.validity import CELL_PX, Mask
from edgeship.geometry import Floats, wrap_deg

POINT_RADIUS_M = 150
# The model needs to see this far around a wanted place.
_CONTEXT_M = 400
_DEGREE_M = 111_320
_MAX_CELLS = 4096


class Areas:
    """Answers for places in one frame. The shapes stay in longitude and latitude, where their edges
    are straight, so a coastline of the whole world never has to fit the frame's projection."""

    def __init__(
        self, options: FrameOptions, georeference: Georeference, size_px: tuple[int, int]
    ) -> None:
        self._georeference, self._size_px = georeference, size_px
        self._cell_m = (
            CELL_PX * np.hypot(*georeference.ground_steps(np.array([size_px]) / 2)[0]).min()
        )
        x, y = np.meshgrid(*(np.linspace(0, extent, 5) for extent in size_px))
        lon, lat = georeference.to_lonlat(x, y)
        self._middle = float(lon[2, 2])
        lon = self._unwrapped(lon)
        bounds = np.array([[lon.min(), lat.min()], [lon.max(), lat.max()]])
        bounds += np.array([[-0.1], [0.1]]) * (bounds[1] - bounds[0])
        self._inside = _near(load_areas(options.aoi), bounds) if options.aoi else None
        self._outside = _near(load_areas(options.exclude), bounds) if options.exclude else []

    def masks(self, top: int, count: int) -> tuple[Mask, Mask]:
        """For some rows: the cells that are wanted, and the pixels near enough to be needed."""
        reach = int(np.ceil(_CONTEXT_M / self._cell_m))
        rows, columns = -(-count // CELL_PX), -(-self._size_px[0] // CELL_PX)
        x, y = CELL_PX * np.arange(columns), CELL_PX * np.arange(-reach, rows + reach) + top
        wanted = self._grid(x + CELL_PX / 2, y + CELL_PX / 2)
        near = np.pad(wanted, ((0, 0), (reach, reach)))
        for _ in range(2):  # a running sum down the columns, and then along the rows
            sums = np.cumsum(np.pad(near, ((1, 0), (0, 0))), axis=0)
            near = (sums[2 * reach + 1 :] > sums[: -2 * reach - 1]).T
        needed = near.repeat(CELL_PX, axis=0).repeat(CELL_PX, axis=1)[:count, : self._size_px[0]]
        return wanted[reach:-reach], needed

    def _grid(self, x_px: Floats, y_px: Floats) -> Mask:
        """Whether each crossing of these columns and rows is wanted."""
        knots_x, knots_y = (np.linspace(at[0], at[-1] + 1, 17) for at in (x_px, y_px))
        lon, lat = self._georeference.to_lonlat(*np.meshgrid(knots_x, knots_y))
        down, across = _interpolation(y_px, knots_y), _interpolation(x_px, knots_x).T
        lon, lat = down @ self._unwrapped(lon) @ across, down @ lat @ across
        return self._wanted(lon, lat, self._cell_m / 2)

    def share(self) -> float:
        """Roughly how much of the frame is wanted."""
        x, y = (np.linspace(0.5, extent - 0.5, 256) for extent in self._size_px)
        return round(float(self._grid(x, y).mean()), 3)

    def holds(self, x_px: float, y_px: float) -> bool:
        lon, lat = self._georeference.to_lonlat([[x_px]], [[y_px]])
        return bool(self._wanted(self._unwrapped(lon), lat, 0.1).item())

    def _wanted(self, lon: Floats, lat: Floats, precision_m: float) -> Mask:
        west, south = lon.min(), lat.min()
        cell = max(precision_m / _DEGREE_M, float(np.ptp([lon, lat], (1, 2)).max()) / _MAX_CELLS)
        rows, columns = ((lat - south) / cell).astype(int), ((lon - west) / cell).astype(int)
        size = (rows.max() + 1, columns.max() + 1)
        bounds = np.array([[west, south], [west + size[1] * cell, south + size[0] * cell]])

        def covered(shapes: list[Shape]) -> Mask:
            polygons = [
                {"type": "Polygon", "coordinates": [ring.tolist() for ring in shape]}
                for shape in _near(shapes, bounds, turns=(0,))
            ]
            if not polygons:
                return np.zeros(lon.shape, bool)
            transform = Affine(cell, 0, west, 0, cell, south)
            with opening_lock:
                burnt = rasterize(polygons, size, transform=transform, dtype="uint8")
            return np.asarray(burnt[rows, columns] > 0)

        wanted = ~covered(self._outside)
        return wanted if self._inside is None else wanted & covered(self._inside)

    def _unwrapped(self, lon: Floats) -> Floats:
        return self._middle + wrap_deg(lon - self._middle)


def load_areas(path: Path | str) -> list[Shape]:
    """Polygons, with a circle for each point. A file is read again only when it has changed."""
    path = Path(path)
    return _load_areas(path, path.stat().st_mtime_ns if path.is_file() else None)


@lru_cache(4)
def _load_areas(path: Path, _version: int | None) -> list[Shape]:
    if not (shapes := load_shapes(path)):
        raise InputError(f"{path} has no shapes. Give polygons, or leave the option out.")
    return [[_as_ring(ring) for ring in shape] for shape in shapes]


def _as_ring(ring: Floats) -> Floats:
    if len(ring) == 1:
        turn = np.linspace(0, 2 * np.pi, 33)
        east = np.cos(turn) / max(np.cos(np.radians(ring[0, 1])), 1e-3)
        return np.asarray(ring + POINT_RADIUS_M / _DEGREE_M * np.c_[east, np.sin(turn)])
    ring = np.concatenate([ring, ring[:1]])
    jumps = np.abs(np.diff(ring[:, 0]))
    if ((jumps > 300) & (jumps < 360)).any():  # drawn across the antimeridian without being cut
        ring[:, 0] = np.unwrap(ring[:, 0], period=360)
    return ring


def _near(shapes: list[Shape], bounds: Floats, turns: tuple[int, ...] = (-1, 0, 1)) -> list[Shape]:
    """The shapes whose boxes meet the bounds, moved a turn round the Earth where that helps."""
    found = []
    for shape in shapes:
        low, high = shape[0].min(axis=0), shape[0].max(axis=0)
        for shift in np.array([(360 * turn, 0) for turn in turns]):
            if (low + shift <= bounds[1]).all() and (high + shift >= bounds[0]).all():
                found.append([_trimmed(ring + shift, bounds) for ring in shape])
    return found


def _trimmed(ring: Floats, bounds: Floats) -> Floats:
    """Without the vertices that cannot change what it covers within the bounds: those that lie,
    with both neighbours, beyond the same side. A continent comes down to its nearby shore."""
    for side, axis in np.ndindex(2, 2):
        beyond = ring[:, axis] > bounds[1, axis] if side else ring[:, axis] < bounds[0, axis]
        idle = beyond & np.roll(beyond, 1) & np.roll(beyond, -1)
        idle[[0, 1, -2, -1]] = False  # so that it stays a closed ring
        ring = ring[~idle]
    return ring


def _interpolation(at: Floats, knots: Floats) -> Floats:
    """The matrix that takes values at the knots to values at these places."""
    return np.stack([np.interp(at, knots, unit) for unit in np.eye(len(knots))], axis=-1)
