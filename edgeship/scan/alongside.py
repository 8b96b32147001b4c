"""Tests on the pixels beside a hull, which say where another vessel may be moored to it.

Each samples three lines that run with the hull: the hull itself, a neighbour's place, and the sea
beyond. That costs far less than a look.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Floats, Integers
from edgeship.scan.held_frame import HeldFrame
from edgeship.scan.ship_table import LENGTH, WIDTH, hull_directions

_MIDDLE_OF_THE_HULL = np.linspace(-0.35, 0.35, 12)[:, None]  # in lengths
_WHOLE_HULL = np.linspace(-0.45, 0.45, 24)[:, None]
_BULGE_POINTS = 4  # of those, which is a seventh of the hull
_LINES_ABREAST = np.array([0, 1.15, 2.2])[:, None, None]  # in steps to the neighbour's place
# From a hull's side to the axis of a bunker vessel, and to the sea beyond that.
_BUNKER_PX, _BEYOND_PX = 4.5, 16.0
_OVER_THE_WAVES = 1.5  # a bulge must stand out this many times as much as the sea varies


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

    def __getitem__(self, chosen: Integers | NDArray[np.bool_]) -> "Sides":
        return Sides(self.ships[chosen], self.origins[chosen], self.outwards[chosen])


@dataclass(frozen=True)
class SideProbe:
    """Reads a frame beside hulls, less than `reach_px` from their origins.

    Whatever has under the share `plain_water` of its ship's contrast with the sea is water.
    """

    frame: HeldFrame
    reach_px: int
    plain_water: float

    def places_abreast(self, sides: Sides, gap_px: float) -> tuple[Sides, Floats]:
        """Returns the sides that are not water, and the centre that a like hull has on each."""
        beside = sides.ships[:, :2] + sides.outwards * (sides.ships[:, [WIDTH]] + gap_px)
        across = _LINES_ABREAST * (beside - sides.ships[:, :2]).T[:, None, None]
        hull, line, _ = self._contrasts(sides, _MIDDLE_OF_THE_HULL, across).sum(axis=1)
        kept = line >= self.plain_water**2 * hull
        return sides[kept], beside[kept]

    def bulges(self, sides: Sides) -> tuple[Sides, Floats]:
        """Returns the sides where something lies along part of the hull, and the middle of it.

        A shadow runs the whole length of a hull, and a quay has no plain sea beyond it.
        """
        half_width = sides.ships[:, WIDTH] / 2
        lines_px = np.stack([0 * half_width, half_width + _BUNKER_PX, half_width + _BEYOND_PX])
        across = lines_px[:, None] * sides.outwards.T[:, None, None]
        hull, line, sea = np.sqrt(self._contrasts(sides, _WHOLE_HULL, across))
        ranked = np.sort(line, axis=0)
        quarter = len(ranked) // 4
        weights = np.square(np.maximum(line - ranked[quarter], 0))
        least = np.maximum(self.plain_water * hull.mean(axis=0), _OVER_THE_WAVES * sea.mean(axis=0))
        kept = ranked[-_BULGE_POINTS] - ranked[quarter] > least
        sides, weights = sides[kept], weights[:, kept]
        along_px = (
            sides.ships[:, LENGTH] * (weights * _WHOLE_HULL).sum(axis=0) / weights.sum(axis=0)
        )
        along = along_px[:, None] * hull_directions(sides.ships)
        return sides, sides.ships[:, :2] + along + lines_px[1, kept, None] * sides.outwards

    def _contrasts(self, sides: Sides, along_the_hull: Floats, across: Floats) -> Floats:
        """Returns each point's squared distance in colour from the sea, as (line, point, side).

        `across` has the offsets of the three lines, shaped (x or y, line, 1, side). The sides go
        last because NumPy is slow along a short last axis.
        """
        ships = sides.ships
        centres, origin = ships[:, :2].T[:, None, None], sides.origins.T[:, None, None]
        along = along_the_hull * ships[:, LENGTH] * hull_directions(ships).T[:, None, None]
        offsets_px = np.rint(np.add(centres + across, along, order="C")) - origin
        points = origin + np.clip(offsets_px, 1 - self.reach_px, self.reach_px - 1)
        patches = self.frame.chips_around(np.moveaxis(points, 0, -1), 2).reshape(-1, 12).T
        sums = sum(patches[first : first + 3].astype(np.int32, order="C") for first in (0, 3, 6, 9))
        colours = np.reshape(sums, (3, *points.shape[1:]))
        sea_colour = colours[:, 2:].mean(axis=2, keepdims=True)
        return np.asarray(np.square(colours - sea_colour).sum(axis=0))
