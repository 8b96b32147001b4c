"""Finished ships, before they are placed in their frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Floats, Pixels
from edgeship.scan.looking import NO_SHIPS


@dataclass(frozen=True)
class Sightings:
    """A table of `looking`, in the pixels that were scanned, and a picture centred on each row."""

    ships: Floats
    chips: Sequence[Pixels | None]

    def __len__(self) -> int:
        return len(self.ships)

    @classmethod
    def joined(cls, parts: Sequence["Sightings"]) -> "Sightings":
        ships = np.concatenate([NO_SHIPS, *(part.ships for part in parts)])
        return cls(ships, [chip for part in parts for chip in part.chips])

    def where(self, kept: NDArray[np.bool_]) -> "Sightings":
        return Sightings(self.ships[kept], list(compress(self.chips, kept.tolist())))


NO_SIGHTINGS = Sightings(NO_SHIPS, ())
