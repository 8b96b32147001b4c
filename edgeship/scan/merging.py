"""One report for each ship."""

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Floats
from edgeship.scan.looking import AXIS, LENGTH, SCORE, WIDTH, X, Y

_MOST_PAIRS = 100_000  # at a time


def merge_reach_px(chip_px: int) -> float:
    """Sightings further apart than this in y are never the same ship."""
    return 0.8 * chip_px


def duplicates(ships: Floats, chip_px: int, apart_px: float) -> NDArray[np.bool_]:
    """Which sightings have a better one of the same ship. The rows must be sorted by y.

    A sighting yields even to one that yields in turn. Unlike the greedy rule, that makes each
    verdict depend on close neighbours alone, so it is the same however the rows arrive.
    """
    reach, beaten = merge_reach_px(chip_px), np.zeros(len(ships), bool)
    # How many later sightings lie within reach in y. Each is paired with all of those.
    counts = np.searchsorted(ships[:, Y], ships[:, Y] + reach, "right") - 1 - np.arange(len(ships))
    for start in range(0, len(ships), step := _MOST_PAIRS // counts.max(initial=1) + 1):
        part = counts[start : start + step]
        upper = np.repeat(np.arange(len(part)), part)
        lower = upper + 1 + np.arange(len(upper)) - (np.cumsum(part) - part)[upper]
        is_near = np.abs(ships[start + lower, X] - ships[start + upper, X]) <= reach
        upper, lower = start + upper[is_near], start + lower[is_near]
        first, second = ships[upper], ships[lower]
        same = _covers(first, second, apart_px) | _covers(second, first, apart_px)
        beaten[np.where(first[:, SCORE] >= second[:, SCORE], lower, upper)[same]] = True
    return beaten


def _covers(ships: Floats, others: Floats, apart_px: float) -> NDArray[np.bool_]:
    """Whether each other centre lies near the ship's, or on its hull if that was measured."""
    dx, dy = (others[:, :2] - ships[:, :2]).T
    sin, cos = np.sin(np.radians(ships[:, AXIS])), np.cos(np.radians(ships[:, AXIS]))
    along, across = np.abs(dx * sin - dy * cos), np.abs(dx * cos + dy * sin)
    on_hull = (along < ships[:, LENGTH] / 2 + 1) & (across < ships[:, WIDTH] / 2 + 1.5)
    close_by = np.hypot(dx, dy) < apart_px
    return np.asarray(close_by | on_hull)
