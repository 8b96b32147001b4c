"""One report for each ship."""

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Floats
from edgeship.scan.looking import AXIS, LENGTH, SCORE, WIDTH, X, Y


def merge_reach_px(chip_px: int) -> float:
    """Sightings further apart than this in y are never the same ship."""
    return 0.8 * chip_px


def duplicates(ships: Floats, chip_px: int, apart_px: float) -> NDArray[np.bool_]:
    """Which sightings have a better one of the same ship. The rows must be sorted by y.

    A sighting yields even to one that yields in turn. Unlike the greedy rule, that makes each
    verdict depend on close neighbours alone, so it is the same however the rows arrive.
    """
    reach = merge_reach_px(chip_px)
    beaten = np.zeros(len(ships), bool)
    upper = np.arange(len(ships))
    for gap in range(1, len(ships)):
        upper = upper[upper + gap < len(ships)]
        upper = upper[ships[upper + gap, Y] - ships[upper, Y] <= reach]
        if not len(upper):
            break
        near = upper[np.abs(ships[upper + gap, X] - ships[upper, X]) <= reach]
        first, second = ships[near], ships[near + gap]
        same = _covers(first, second, apart_px) | _covers(second, first, apart_px)
        first_wins = first[:, SCORE] >= second[:, SCORE]
        beaten[near[same] + gap * first_wins[same]] = True
    return beaten


def _covers(ships: Floats, others: Floats, apart_px: float) -> NDArray[np.bool_]:
    """Whether each other centre lies near the ship's, or on its hull if that was measured."""
    dx, dy = (others[:, :2] - ships[:, :2]).T
    sin, cos = np.sin(np.radians(ships[:, AXIS])), np.cos(np.radians(ships[:, AXIS]))
    along, across = np.abs(dx * sin - dy * cos), np.abs(dx * cos + dy * sin)
    on_hull = (along < ships[:, LENGTH] / 2 + 1) & (across < ships[:, WIDTH] / 2 + 1.5)
    close_by = np.hypot(dx, dy) < apart_px
    return np.asarray(close_by | on_hull)
