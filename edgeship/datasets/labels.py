"""A labelled ship, and a frame with its labels."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeship.frames.options import FrameOptions
from edgeship.geometry import Box


@dataclass(frozen=True)
class Ship:
    """A labelled ship. `bounds_px` is (left, top, right, bottom); what is not known is NaN."""

    bounds_px: tuple[float, float, float, float]
    kind: str = "ship"
    length_px: float = math.nan
    axis_deg: float = math.nan

    @property
    def box(self) -> Box:
        left, top, right, bottom = self.bounds_px
        return Box((left + right) / 2, (top + bottom) / 2, self.length_px, math.nan, self.axis_deg)

    @property
    def diagonal_px(self) -> float:
        return math.dist(self.bounds_px[:2], self.bounds_px[2:])

    @property
    def extent_px(self) -> float:
        """The ship's length or, where none is labelled, the diagonal of its box."""
        return self.length_px if self.length_px > 0 else self.diagonal_px


@dataclass(frozen=True)
class Scene:
    """A frame with its labels.

    `ignore` holds circles (x, y, radius) round what is neither a ship nor background. It is None
    where the labels cannot mark such places. Boats, and ships cut by the frame's edge, are then
    taken to be unlabelled.

    `labelled_px` is the shape of the labelled part of the frame, or None if that is all of it.
    `split` is train, val, test or None.
    """

    path: Path
    ships: tuple[Ship, ...]
    ignore: tuple[tuple[float, float, float], ...] | None = None
    options: FrameOptions | None = None
    labelled_px: Any = None
    split: str | None = None
