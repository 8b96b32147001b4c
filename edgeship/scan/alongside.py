"""The places beside a hull where another ship may be moored to it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Floats, Integers
from edgeship.scan.held_frame import HeldFrame
from edgeship.scan.ship_table import LENGTH, WIDTH, hull_directions

# The water test samples three lines: the hull, a neighbour's place beside it, and the sea beyond.
_ALONG_THE_HULL = np.linspace(-0.35, 0.35, 12)[:, None]  # in lengths
_ACROSS_THE_HULL = np.array([0, 1.15, 2.2])[:, None, None]  # in steps to the neighbour's place


@dataclass(frozen=True)
class Sides:
    """One side of each of some ships.

    origins: the candidate that led to each ship.
    outwards: the unit vector (x, y) from each hull's axis towards that side.
    """

    ships: Floats
    origins: Integers
    outwards: Floats

    @classmethod
    def both_of(cls, ships: Floats, origins: Integers) -> "Sides":
        outwards = hull_directions(ships)[:, ::-1] * (-1, 1)
        return cls(
            np.tile(ships, (2, 1)), np.tile(origins, (2, 1)), np.concatenate([outwards, -outwards])
        )

    def __len__(self) -> int:
        return len(self.ships)

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "Sides":
        return Sides(self.ships[chosen], self.origins[chosen], self.outwards[chosen])

    def places_abreast(self, gap_px: float) -> Floats:
        """Returns the (x, y) centre that a like hull would have on each side."""
        return np.asarray(self.ships[:, :2] + self.outwards * (self.ships[:, [WIDTH]] + gap_px))


def is_plain_water(
    frame: HeldFrame, sides: Sides, places: Floats, share: float, reach_px: int
) -> NDArray[np.bool_]:
    """Returns whether each place differs from the sea by under a `share` of what its hull does.

    That costs far less than a look. No pixel is read as far as `reach_px` from a side's origin.
    """
    ships = sides.ships
    # NumPy is slow along a short last axis, so the sides go last: (x or y, line, point, side).
    centres, origin = ships[:, :2].T[:, None, None], sides.origins.T[:, None, None]
    along = _ALONG_THE_HULL * ships[:, LENGTH] * hull_directions(ships).T[:, None, None]
    across = _ACROSS_THE_HULL * (places.T[:, None, None] - centres)
    offsets_px = np.rint(np.add(centres + across, along, order="C")) - origin
    points = origin + np.clip(offsets_px, 1 - reach_px, reach_px - 1)
    patches = frame.chips_around(np.moveaxis(points, 0, -1), 2).reshape(-1, 12).T
    sums = sum(patches[first : first + 3].astype(np.int32, order="C") for first in (0, 3, 6, 9))
    hull, line, sea = np.reshape(sums, (3, *points.shape[1:])).swapaxes(0, 1)
    sea_colour = sea.mean(axis=1, keepdims=True)
    of_hull, of_place = (np.square(each - sea_colour).sum(axis=(0, 1)) for each in (hull, line))
    return np.asarray(of_place < share**2 * of_hull)
