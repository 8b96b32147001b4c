"""Ship tables: the arrays in which the cascade passes candidates and detections along.

A table has a row for each ship and the columns named below, in scanned pixels and degrees. A value
that is not known is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Floats, Pixels

X, Y, LENGTH, WIDTH, AXIS, SCORE = range(6)
NO_SHIPS: Floats = np.empty((0, 6))


def hull_directions(ships: Floats) -> Floats:
    """Returns the unit vector (x, y) along each ship's hull."""
    axis = np.radians(ships[:, AXIS])
    return np.stack([np.sin(axis), -np.cos(axis)], axis=-1)


@dataclass(frozen=True)
class RawDetections:
    """Detections that a `Locator` has yet to place in their frame.

    `ships` is a ship table. `chips` has a picture centred on each ship, if pictures were asked for.
    """

    ships: Floats
    chips: Sequence[Pixels | None]

    def __len__(self) -> int:
        return len(self.ships)

    @classmethod
    def concatenate(cls, parts: Sequence["RawDetections"]) -> "RawDetections":
        ships = np.concatenate([NO_SHIPS, *(part.ships for part in parts)])
        return cls(ships, [chip for part in parts for chip in part.chips])

    def where(self, kept: NDArray[np.bool_]) -> "RawDetections":
        return RawDetections(self.ships[kept], list(compress(self.chips, kept.tolist())))


NO_DETECTIONS = RawDetections(NO_SHIPS, ())
