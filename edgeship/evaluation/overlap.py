"""How well masks cover labelled ships: the Airbus challenge's F2."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from edgeship.masks import Mask

_IOU_PERCENTS = np.arange(50, 100, 5)


def tile_f2(labelled: Sequence[Mask], detected: Sequence[Mask]) -> float:
    """Returns F2, averaged over IoU thresholds. A hit is a pair with an IoU above the threshold."""
    if not labelled and not detected:
        return 1.0
    if not labelled or not detected:
        return 0.0
    shared = np.array([[_shared_px(ship, mask) for mask in detected] for ship in labelled])
    areas = [[mask.bitmap.sum() for mask in masks] for masks in (labelled, detected)]
    unions = np.add.outer(*areas) - shared
    pairs = 100 * shared > _IOU_PERCENTS[:, None, None] * unions
    hits = np.minimum(pairs.any(axis=1).sum(axis=1), pairs.any(axis=2).sum(axis=1))
    return float(np.mean(5 * hits / (4 * len(labelled) + len(detected))))


def score_tiles(tiles: Iterable[tuple[Sequence[Mask], Sequence[Mask]]]) -> dict[str, Any]:
    """Scores pairs of labelled and detected masks. `blank_f2` is the score of detecting nothing."""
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
    x, y = x - second.left_px, y - second.top_px
    height, width = second.bitmap.shape
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return int(second.bitmap[y[inside], x[inside]].sum())
