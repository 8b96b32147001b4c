"""Non-maximum suppression, which leaves one detection for each ship."""

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Floats
from edgeship.looks import Looks
from edgeship.scan.ship_table import AXIS, LENGTH, SCORE, WIDTH, X, Y

_MAX_PAIRS = 100_000  # at a time


def merge_reach_px(chip_px: int) -> float:
    """Returns the distance, in x or in y, beyond which two detections are never the same ship."""
    return 0.8 * chip_px


def duplicates(ships: Floats, chip_px: int, apart_px: float, looks: Looks) -> NDArray[np.bool_]:
    """Returns which rows of a ship table, sorted by y, have a better row for the same ship.

    A row is suppressed even by one that is itself suppressed. Unlike the greedy rule, that makes
    each verdict depend on close neighbours alone, so it is the same however the frame's rows
    arrive.
    """
    reach = merge_reach_px(chip_px)
    suppressed = np.zeros(len(ships), bool)
    # A part of a hull can score as well as the whole.
    ranks = ships[:, SCORE] * ships[:, LENGTH] ** looks.length_exponent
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
        # A wide hull can be seen as two slim ones, which lie closer than most real pairs do.
        abreast_px = looks.least_beam * (first[:, LENGTH] + second[:, LENGTH]) / 2
        same = _covers(first, second, abreast_px) | _covers(second, first, abreast_px)
        same |= np.hypot(*(second[:, :2] - first[:, :2]).T) < apart_px
        suppressed[np.where(ranks[upper] >= ranks[lower], lower, upper)[same]] = True
    return suppressed


def _covers(ships: Floats, others: Floats, abreast_px: Floats) -> NDArray[np.bool_]:
    """Returns whether each other centre is on the ship's hull, or under `abreast_px` abeam."""
    dx, dy = (others[:, :2] - ships[:, :2]).T
    sin, cos = np.sin(np.radians(ships[:, AXIS])), np.cos(np.radians(ships[:, AXIS]))
    along, across = np.abs(dx * sin - dy * cos), np.abs(dx * cos + dy * sin)
    is_within_length = along < ships[:, LENGTH] / 2 + 1
    is_within_beam = across < np.maximum(ships[:, WIDTH] / 2 + 1.5, abreast_px)
    return np.asarray(is_within_length & is_within_beam)
