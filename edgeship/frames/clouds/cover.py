"""Measures a frame's cloud cover on a sparse grid of probe pixels, as its rows are read."""

import math

import numpy as np
from numpy.typing import NDArray

from edgeship.frames.cells import CELL_PX, Cell
from edgeship.frames.clouds.estimate import CloudTest
from edgeship.frames.clouds.mask_reader import MaskReader
from edgeship.frames.sources.source import Booleans, Values

ESTIMATE = "an estimate from the pixels"

# A cloud, or a gap in an overcast sky, must contain a square of this side. No hull is that wide,
# and nor is the blot that a product's mask puts over a hull.
_SMALLEST_M = 80
_SMALLEST_IN_MASK_M = 120
_PROBE_STEP_M = 48
_NEIGHBOUR_M = 10
# A sky with no gap is overcast if these shares of it are thick cloud, and thick or shaded cloud.
_OVERCAST_THICK = 0.5
_OVERCAST_SHADED = 0.9
_MOST_MAPPED_PROBES = 4_000_000


class CloudCover:
    """Counts the cloud in a frame's rows, which it takes from the top down.

    The result does not depend on how the rows are divided. Given a `height_px`, it also keeps a map
    of the cloud.
    """

    def __init__(
        self,
        test: CloudTest,
        width_px: int,
        pixel_size_m: tuple[float, float],
        height_px: int = 0,
        mask: MaskReader | None = None,
    ) -> None:
        self._test, self._mask, self._height_px = test, mask, height_px
        pixel_m = max(pixel_size_m)
        cells = _PROBE_STEP_M / (CELL_PX * pixel_m)
        if cells < 0.75:  # two probes across a cell
            self._step_px = CELL_PX // 2
            self._first_px = CELL_PX // 4
        else:  # in the middle of a cell; a mask costs little, and is probed in every one
            self._step_px = CELL_PX * (1 if mask else round(cells))
            self._first_px = self._step_px // (2 * CELL_PX) * CELL_PX + CELL_PX // 2
        side_m = _SMALLEST_IN_MASK_M if mask else _SMALLEST_M
        self._side = max(2, 1 + math.ceil(round(side_m / (self._step_px * pixel_m), 1)))
        self._apart_px = min(max(1, round(_NEIGHBOUR_M / pixel_m)), CELL_PX // 2)
        self._x_px = np.arange(self._first_px, width_px, self._step_px)
        self._visible = self._thick = self._shaded = self._cloud = 0  # counts of probes
        self._has_gap = False
        self._map: Booleans | None = None
        self._next_row = 0
        self._no_probes = np.zeros((0, len(self._x_px)), bool)
        # The last rows of probes: which are thick, which of those are counted, and which are clear.
        self._last_thick = self._last_cloud = self._last_clear = self._no_probes

    @property
    def source(self) -> str:
        """Says whether the cover comes from the product's mask or from the estimate."""
        if not self._mask:
            return ESTIMATE
        fallback = f", and {ESTIMATE} where that cannot be read" if self._mask.has_failed else ""
        return f"the product's {self._mask.kind} mask{fallback}"

    @property
    def share(self) -> float:
        """The cloudy share of the pixels so far that have data and lie in the areas."""
        if not self._visible:
            return 0.0
        is_overcast = (
            not self._has_gap
            and self._thick > _OVERCAST_THICK * self._visible
            and self._shaded >= _OVERCAST_SHADED * self._visible
        )
        return 1.0 if is_overcast else self._cloud / self._visible

    @property
    def map(self) -> Booleans | None:
        """A coarse mask of the cloud that spans the frame, or None if there is no cloud."""
        return self._map

    def add(self, top_px: int, values: Values, cells: NDArray[np.uint8]) -> None:
        """Counts the cloud in some RGB rows, given their stored values and their cells."""
        step_px = self._step_px
        first_px = (self._first_px - top_px) % step_px
        y_px = np.arange(top_px + first_px, top_px + len(values), step_px)
        if not (len(y_px) and len(self._x_px)):
            return
        row = int(y_px[0]) // step_px
        if row != self._next_row:  # rows were skipped, or a new pass began
            self._last_thick = self._last_cloud = self._last_clear = self._no_probes
        self._next_row = row + len(y_px)
        probes = np.s_[first_px::step_px, self._first_px :: step_px]
        visible = self._cells_at_probes(cells, first_px)[: len(y_px)] == Cell.SCANNED.value

        if self._mask and visible.any():
            thick, unknown = self._mask.cloud_at(y_px, self._x_px)
            shaded = thick
            if unknown.any():
                estimated = self._test.thick_at(values, probes, self._apart_px)
                thick = np.where(unknown, estimated, thick)
                shaded = np.where(unknown, self._test.shaded_at(values[probes]), thick)
        else:
            shaded = thick = self._test.thick_at(values, probes, self._apart_px)
            if not self._has_gap:
                shaded = self._test.shaded_at(values[probes])
        self._visible += int(np.count_nonzero(visible))
        self._count_cloud(thick & visible)
        if not self._has_gap:  # once there is one, nothing makes the frame overcast
            self._look_for_gap(visible & ~shaded, int(np.count_nonzero(visible & shaded)))

    def _cells_at_probes(self, cells: NDArray[np.uint8], first_px: int) -> NDArray[np.uint8]:
        """Returns the cell under each probe, starting at pixel row `first_px` of these cells."""
        unit_px = min(self._step_px, CELL_PX)
        if unit_px < CELL_PX:
            cells = cells.repeat(2, axis=1).repeat(2, axis=0)
        step, top, left = (px // unit_px for px in (self._step_px, first_px, self._first_px))
        return cells[top::step, left::step][:, : len(self._x_px)]

    def _count_cloud(self, thick: Booleans) -> None:
        """Counts the thick probes that belong to an all-thick square, which may start earlier."""
        count = int(np.count_nonzero(thick))
        self._thick += count
        before = self._last_cloud
        kept = np.s_[1 - self._side :]
        thick = np.concatenate([self._last_thick, thick])
        cloud = np.zeros_like(thick)
        cloud[: len(before)] = before
        if count and (corners := _erode(thick, self._side)).any():
            cloud |= _dilate(corners, self._side)
            self._cloud += int(np.count_nonzero(cloud) - np.count_nonzero(before))
            self._draw(cloud)
        self._last_thick = thick[kept]
        self._last_cloud = cloud[kept]

    def _look_for_gap(self, clear: Booleans, shaded: int) -> None:
        self._shaded += shaded
        clear = np.concatenate([self._last_clear, clear])
        self._has_gap = bool(_erode(clear, self._side).any())
        self._last_clear = clear[1 - self._side :]

    def _draw(self, cloud: Booleans) -> None:
        """Puts the latest rows of probes on the map, which is subsampled for a large frame."""
        if not self._height_px:
            return
        rows = len(range(self._first_px, self._height_px, self._step_px))
        columns = cloud.shape[1]
        step = math.ceil(math.sqrt(rows * columns / _MOST_MAPPED_PROBES))
        if self._map is None:
            self._map = np.zeros((-(-rows // step), -(-columns // step)), bool)
        top = self._next_row - len(cloud)
        part = cloud[-top % step :: step, ::step]
        first = -(-top // step)
        self._map[first : first + len(part)] = part


def _erode(marked: Booleans, side: int) -> Booleans:
    """Marks the top left corner of each square that is fully marked (an erosion)."""
    for _ in range(side - 1):
        marked = marked[:-1] & marked[1:]
        marked = marked[:, :-1] & marked[:, 1:]
    return marked


def _dilate(corners: Booleans, side: int) -> Booleans:
    """Marks the whole squares that have these top left corners (a dilation)."""
    return ~_erode(np.pad(~corners, side - 1, constant_values=True), side)
