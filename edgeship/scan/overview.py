"""Builds the overview, which is the picture of a whole frame that a report holds."""

import math

import numpy as np
from PIL import Image

from edgeship.frames.frame import Frame
from edgeship.geometry import Pixels
from edgeship.reports.records import Bounds

_MAX_PX, _MAX_SIDE_PX = 24_000_000, 16_000
_MARGIN_M = 400  # around the areas
_MAX_CROP_SHARE = 0.25  # of the frame; areas that span more are shown in the whole of it


class Overview:
    """The scanned frame, shrunk by a whole factor to a size that a browser will show.

    If the areas lie in a small part of the frame, it shows only that. `bounds_px` is then that
    part, in the frame's own pixels.
    """

    def __init__(self, frame: Frame) -> None:
        size_px = np.array(frame.reading.scanned_size_px)
        zoom = np.array(frame.plan.zoom)
        corners = np.array([(0, 0), size_px])
        self.bounds_px: Bounds | None = None
        wanted = frame.plan.areas.corners_px() if frame.plan.areas else None
        if wanted is not None:
            margins = np.outer([-1, 1], _MARGIN_M / np.array(frame.plan.pixel_size_m))
            part = np.rint((wanted + margins) * zoom).clip(0, size_px).astype(int)
            if 0 < np.diff(part, axis=0).prod() < _MAX_CROP_SHARE * size_px.prod():
                corners = part
                self.bounds_px = tuple((part / zoom).ravel().tolist())
        left, self._top, right, self._bottom = corners.ravel().tolist()
        width_px, height_px = right - left, self._bottom - self._top
        by_area = math.sqrt(width_px * height_px / _MAX_PX)
        self._shrink = math.ceil(max(by_area, max(width_px, height_px) / _MAX_SIDE_PX))
        self._columns = slice(left, right)
        self._done_px = 0
        self._left_over = np.empty((0, width_px, 3), np.uint8)
        self._parts: list[Pixels] = []

    def add(self, strip: Pixels) -> None:
        first, end = (max(0, edge - self._done_px) for edge in (self._top, self._bottom))
        self._done_px += len(strip)
        rows = np.concatenate([self._left_over, strip[first:end, self._columns]])
        whole = len(rows) - len(rows) % self._shrink
        self._reduce(rows[:whole])
        self._left_over = rows[whole:]

    def finished(self) -> Pixels:
        """Returns the picture, once all strips have been added."""
        self._reduce(self._left_over)
        return np.concatenate(self._parts)

    def _reduce(self, rows: Pixels) -> None:
        if len(rows):
            self._parts.append(np.asarray(Image.fromarray(rows).reduce(self._shrink)))
