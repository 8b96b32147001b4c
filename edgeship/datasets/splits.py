"""Train, dev and test parts of a set of chips or tiles."""

from dataclasses import dataclass

import numpy as np

from edgeship.datasets.chips import Chips
from edgeship.datasets.tiles import Tiles


@dataclass(frozen=True)
class Split[Set: (Chips, Tiles)]:
    """A set of chips or tiles, divided into train, dev and test parts."""

    train: Set
    dev: Set
    test: Set

    def parts(self) -> dict[str, Set]:
        return {"train": self.train, "dev": self.dev, "test": self.test}


def split_at_random[Set: (Chips, Tiles)](
    chips: Set, dev: float, test: float, seed: int
) -> Split[Set]:
    """Splits with two calls of scikit-learn's splitter, as the published ShipsNet split did."""
    from sklearn.model_selection import train_test_split

    held = round(dev + test, 9)
    train, rest = train_test_split(np.arange(len(chips)), test_size=held, random_state=seed)
    dev_part, test_part = train_test_split(
        rest, test_size=round(test / held, 12), random_state=seed + 1
    )
    return Split(chips[train], chips[dev_part], chips[test_part])


def split_by_scene(chips: Chips, dev: float, test: float, seed: int) -> Split[Chips]:
    """Keeps each acquisition in one part, so that no two parts share light, water or ships."""
    scenes, scene_of_chip, counts = np.unique(
        chips.scene_ids, return_inverse=True, return_counts=True
    )
    order = np.random.default_rng(seed).permutation(len(scenes))
    share_before = np.empty(len(scenes))
    share_before[order] = (np.cumsum(counts[order]) - counts[order]) / len(chips)
    part = np.digitize(share_before, [test, test + dev])[scene_of_chip]
    return Split(chips[part == 2], chips[part == 1], chips[part == 0])
