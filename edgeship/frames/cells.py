"""The grid on which coverage is counted and areas are laid out."""

from enum import IntEnum

import numpy as np

from edgeship.frames.sources.source import Booleans

CELL_PX = 8  # of the frame's own pixels


class Cell(IntEnum):
    """Whether a cell is scanned, and if not, why it is blank."""

    SCANNED = 0
    NO_DATA = 1
    OUTSIDE = 2  # of the areas that were asked for
    UNREADABLE = 3


def cell_shape(height_px: int, width_px: int) -> tuple[int, int]:
    """Returns the rows and columns of cells that cover so many pixels."""
    return -(-height_px // CELL_PX), -(-width_px // CELL_PX)


def cell_pixels(cells: Booleans, shape_px: tuple[int, int]) -> Booleans:
    """Expands a mask of cells into a mask of pixels."""
    return cells.repeat(CELL_PX, axis=0).repeat(CELL_PX, axis=1)[: shape_px[0], : shape_px[1]]


def cells_with_any(pixels: Booleans) -> Booleans:
    """Returns which cells hold at least one marked pixel."""
    for axis in (0, 1):
        pixels = np.logical_or.reduceat(pixels, range(0, pixels.shape[axis], CELL_PX), axis)
    return pixels
