"""Non-maximum suppression, which leaves one detection for each ship."""

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Floats
from edgeship.scan.ship_table import AXIS, LENGTH, SCORE, WIDTH, X, Y

_MAX_PAIRS = 100_000  # at a time


def merge_reach_px(chip_px: int) -> float:
    """Returns the distance, in x or in y, beyond which two detections are never the same ship."""
    return 0.8 * chip_px


def duplicates(ships: Floats, chip_px: int, apart_px: float) -> NDArray[np.bool_]:
    """Returns which rows of a ship table, sorted by y, have a better row for the same ship.

    A row is suppressed even by one that is itself suppressed. Unlike the greedy rule, that makes
    each verdict depend on close neighbours alone, so it is the same however the frame's rows
    arrive.
    """
    reach = merge_reach_px(chip_px)
    suppressed = np.zeros(len(ships), bool)
    # How many later rows lie within reach in y. Each is paired with all of those.
    counts = np.searchsorted(ships[:, Y], ships[:, Y] + reach, "right") - 1 - np.arange(len(ships))
    step = _MAX_PAIRS // counts.max(initial=1) + 1
    for start in range(0, len(ships), step):
        part = counts[start : start + step]
        upper = np.repeat(np.arange(len(part)), part)
        lower = upper + 1 + np.arange(len(upper)) - (np.cumsum(part) - part)[upper]
        is_near = np.abs(ships[start + lower, X] - ships[start + upper, X]) <= reach
        upper, lower = start + upper[is_near], start + lower[is_near]
        first, second = ships[upper], ships[lower]
        same = _covers(first, second, apart_px) | _covers(second, first, apart_px)
        suppressed[np.where(first[:, SCORE] >= second[:, SCORE], lower, upper)[same]] = True
    return suppressed


def _covers(ships: Floats, others: Floats, apart_px: float) -> NDArray[np.bool_]:
    """Returns whether each other centre lies near the ship's, or on its measured hull."""
    dx, dy = (others[:, :2] - ships[:, :2]).T
    sin, cos = np.sin(np.radians(ships[:, AXIS])), np.cos(np.radians(ships[:, AXIS]))
    along, across = np.abs(dx * sin - dy * cos), np.abs(dx * cos + dy * sin)
    on_hull = (along < ships[:, LENGTH] / 2 + 1) & (across < ships[:, WIDTH] / 2 + 1.5)
    close_by = np.hypot(dx, dy) < apart_px
    return np.asarray(close_by | on_hull)
