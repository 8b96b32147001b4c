"""Masks guessed for ships that have only an upright box.

Airbus's masks are turned rectangles, and such a rectangle touches all four sides of its box. That
leaves one degree of freedom, which the pixels decide.
"""

import math
from collections.abc import Iterator

import numpy as np

from edgeship.datasets.tiles import LabelledTile
from edgeship.geometry import Box, Integers, Pixels
from edgeship.masks import Mask

_SLIMNESS = np.geomspace(1.5, 8, 9)  # length over width
_MARGIN_PX = 6


def with_masks(tile: LabelledTile) -> LabelledTile:
    """Returns the tile with a guessed mask in place of each box."""
    guessed = (_fitted(tile.pixels, ship.bounds_px) for ship in tile.boxes)
    return LabelledTile(tile.pixels, [*tile.masks, *filter(None, guessed)], [])


def pixels_in_box(ship: Box, shape: tuple[int, ...]) -> tuple[Integers, Integers]:
    """Returns the rows and columns of the pixels whose centres lie in the box."""
    corners = np.clip(ship.corners(), 0, (shape[1] - 1, shape[0] - 1)).astype(int)
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0) + 1
    y, x = np.mgrid[top:bottom, left:right]
    along, across = ship.local(x + 0.5, y + 0.5)
    inside = (np.abs(along) <= ship.length_px / 2) & (np.abs(across) <= ship.width_px / 2)
    return y[inside], x[inside]


def _fitted(pixels: Pixels, bounds_px: tuple[float, float, float, float]) -> Mask | None:
    """Returns the rectangle in the box that best separates the ship's pixels from the water."""
    left, top = (max(0, int(side) - _MARGIN_PX) for side in bounds_px[:2])
    patch = pixels[top : int(bounds_px[3]) + _MARGIN_PX, left : int(bounds_px[2]) + _MARGIN_PX]
    rim = np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]])
    unlike = np.sqrt(np.abs(patch - np.median(rim, axis=0)).max(axis=-1))
    unlike -= unlike.mean()
    shifted = np.subtract(bounds_px, (left, top, left, top)).tolist()
    places = (pixels_in_box(box, patch.shape) for box in _inscribed(*shifted))
    choices = [place for place in places if len(place[0])]
    if not choices:
        return None
    y, x = max(choices, key=lambda place: unlike[place].sum() / len(place[0]) ** 0.4)
    return Mask.of_pixels(x + left, y + top)


def _inscribed(left: float, top: float, right: float, bottom: float) -> Iterator[Box]:
    """Yields rectangles of various slimness that touch all four sides of a box."""
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    if max(width, height) > _SLIMNESS[0] * min(width, height) or max(width, height) < 10:
        yield Box(x, y, width, height, 90)
    for slimness in _SLIMNESS.tolist():
        across, down = slimness * width - height, slimness * height - width
        if min(across, down) > 0:
            beam = math.hypot(across, down) / (slimness**2 - 1)
            axis_deg = math.degrees(math.atan2(across, down))
            yield from (Box(x, y, slimness * beam, beam, side * axis_deg) for side in (-1, 1))
