"""Traces the outline of the part of a frame that was scanned, for its report."""

import math

import numpy as np
from numpy.typing import NDArray

from edgeship.frames.cells import CELL_PX, Cell
from edgeship.frames.frame import Frame
from edgeship.frames.geo.placement import TIE_SHARES, Placement, whole_frame
from edgeship.frames.strips import Strip
from edgeship.masks import Outline

_MAX_PROBES_PER_SIDE = 1024
_MAX_EDGES = 3000  # between probes that differ, which bounds the size of the outline


class ScannedArea:
    """A grid of probes over a frame, which notes the ones that were scanned."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._size_px = (frame.width_px, frame.height_px)
        step_px = max(CELL_PX, max(self._size_px) / _MAX_PROBES_PER_SIDE)
        self._x_px, self._y_px = (
            _middles(side, math.ceil(side / step_px)) for side in self._size_px
        )
        self._scanned = np.ones((len(self._y_px), len(self._x_px)), bool)

    def note(self, strip: Strip) -> None:
        if not strip.cells.size:
            return
        ends_px = (strip.top_px, strip.top_px + len(strip.cells) * CELL_PX)
        rows = slice(*np.searchsorted(self._y_px, ends_px))
        cells = strip.cells[(self._y_px[rows] - strip.top_px) // CELL_PX]
        self._scanned[rows] = cells[:, self._x_px // CELL_PX] == Cell.SCANNED.value

    def placement(self) -> Placement:
        """Returns where the frame and its scanned part lie, once all strips have been noted.

        The frame must have a georeference.
        """
        assert self._frame.georeference
        scanned = self._scanned
        if (cloud := self._frame.clouds.map) is not None:
            scanned = scanned & ~cloud[np.ix_(*map(_middles, cloud.shape, scanned.shape))]
        lon, lat = self._frame.georeference.to_lonlat(*(TIE_SHARES * self._size_px).T)
        ties = tuple(zip(lon.round(7).tolist(), lat.round(7).tolist(), strict=True))
        return Placement(self._size_px, ties, outline_of(scanned, self._size_px))


def _middles(length: int, count: int) -> NDArray[np.int64]:
    """Returns the middle index of each of `count` equal parts of a length."""
    return ((np.arange(count) + 0.5) * length / count).astype(np.int64)


def outline_of(scanned: NDArray[np.bool_], size_px: tuple[int, int]) -> Outline:
    """Returns the polygons of a grid that spans a frame. A very ragged grid is coarsened first."""
    if scanned.all():
        return whole_frame(size_px)
    import shapely
    from rasterio.features import shapes

    while sum(np.count_nonzero(np.diff(scanned, axis=axis)) for axis in (0, 1)) > _MAX_EDGES:
        halves = [math.ceil(side / 2) for side in scanned.shape]
        scanned = scanned[np.ix_(*map(_middles, scanned.shape, halves))]
    parts = [shapely.geometry.shape(part) for part, _ in shapes(scanned.view(np.uint8), scanned)]
    # Just over the depth of a staircase's steps, so that a slanting edge becomes one line.
    simple = shapely.simplify(shapely.MultiPolygon(parts), 0.99)
    probe_px = np.divide(size_px, scanned.shape[::-1])
    return [
        [
            np.rint(ring.coords * probe_px).astype(int).tolist()
            for ring in (polygon.exterior, *polygon.interiors)
        ]
        for polygon in shapely.get_parts(simple)
    ]
