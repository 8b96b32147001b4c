"""How well masks cover labelled ships: the Airbus challenge's F2."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from edgeship.masks import Mask

_IOU_PERCENTS = np.arange(50, 100, 5)


def tile_f2(labelled: Sequence[Mask], found: Sequence[Mask]) -> float:
    """F2, averaged over the IoU thresholds. A hit is a pair whose IoU is above the threshold."""
    if not (labelled and found):
        return float(not (labelled or found))
    shared = np.array([[_shared_px(ship, mask) for mask in found] for ship in labelled])
    areas = [[mask.bitmap.sum() for mask in masks] for masks in (labelled, found)]
    unions = np.add.outer(*areas) - shared
    pairs = 100 * shared > _IOU_PERCENTS[:, None, None] * unions
    hits = np.minimum(pairs.any(axis=1).sum(axis=1), pairs.any(axis=2).sum(axis=1))
    return float(np.mean(5 * hits / (4 * len(labelled) + len(found))))


def score_tiles(tiles: Iterable[tuple[Sequence[Mask], Sequence[Mask]]]) -> dict[str, Any]:
    """From each tile's labelled and found masks. `blank_f2` is the score for finding nothing."""
    table = np.array([(tile_f2(*tile), bool(tile[0])) for tile in tiles]).reshape(-1, 2)
    scores, has_ships = table[:, 0], table[:, 1] > 0

    def mean(values: Any) -> float | None:
        return float(values.mean()) if len(values) else None

    return {
        "tiles": len(scores),
        "tiles_with_ships": int(has_ships.sum()),
        "f2": mean(scores),
        "blank_f2": mean(~has_ships),
        "f2_with_ships": mean(scores[has_ships]),
        "f2_without_ships": mean(scores[~has_ships]),
    }


def _shared_px(first: Mask, second: Mask) -> int:
    x, y = first.pixels()
    x, y, (height, width) = x - second.left_px, y - second.top_px, second.bitmap.shape
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return int(second.bitmap[y[inside], x[inside]].sum())
