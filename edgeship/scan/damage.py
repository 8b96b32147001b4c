"""Records where a frame was unreadable, so that detections there can be dropped."""

import math

import numpy as np
from numpy.typing import NDArray

from edgeship.frames.cells import CELL_PX, Cell
from edgeship.frames.radiometry.runs import PixelRuns
from edgeship.frames.strips import Strip
from edgeship.geometry import Box, Floats
from edgeship.scan.ship_table import SCORE


class Damage:
    """The unreadable parts of a frame, as rectangles.

    Detections near them are not trusted: a cut hull is measured wrongly, and a black edge can make
    a shed look like a ship.
    """

    def __init__(self, zoom: tuple[float, float]) -> None:
        self._zoom = np.array([*zoom, *zoom])
        self._parts: list[Floats] = []  # rows of (left, top, right, bottom), in scanned pixels

    def note(self, strip: Strip) -> None:
        """Records the strip's unreadable cells."""
        if strip.counts_px[Cell.UNREADABLE]:
            rows, starts, ends = PixelRuns.of(strip.cells == Cell.UNREADABLE)
            boxes = CELL_PX * np.column_stack([starts, rows, ends, rows + 1])
            self._parts.append((boxes + np.array([0, 1, 0, 1]) * strip.top_px) * self._zoom)

    def forget_above(self, y_px: float) -> None:
        self._parts = [part for part in self._parts if part[-1, 3] >= y_px]

    def touches(self, ships: Floats, view_px: int) -> NDArray[np.bool_]:
        """Returns whether each ship has damage on its hull, or in a `view_px` square around it."""
        if not self._parts:
            return np.zeros(len(ships), bool)
        return np.array([self._touches(Box(*box), view_px) for box in ships[:, :SCORE]], bool)

    def _touches(self, box: Box, view_px: int) -> bool:
        points = np.array([(box.x_px, box.y_px)]) + np.array([[-0.5], [0.5]]) * view_px
        if not math.isnan(box.length_px):
            points = np.concatenate(
                [points, box.resized(box.length_px + 2 * CELL_PX, box.width_px).corners()]
            )
        low, high = points.min(axis=0), points.max(axis=0)
        near = (part for part in self._parts if part[0, 1] <= high[1] and low[1] <= part[-1, 3])
        return any(((p[:, :2] <= high) & (low <= p[:, 2:])).all(axis=1).any() for p in near)
