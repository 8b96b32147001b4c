"""Screen, verify and merge, over a frame that arrives a few rows at a time."""

import math

import numpy as np

from edgeship.geometry import Floats, Integers, Pixels
from edgeship.scan.holding import HeldFrame
from edgeship.scan.looking import NO_SHIPS, SCORE, X, Y
from edgeship.scan.merging import duplicates, merge_reach_px
from edgeship.scan.sightings import NO_SIGHTINGS, Sightings
from edgeship.scan.verifying import Verifier

# Each pass recomputes the rows that its windows share with the last, so passes are put off until
# a ship would otherwise leave later than this many chip heights after its centre.
_LATENCY_CHIPS = 3
_REPORTED_CHIP_SCALE = 1.8  # a report shows a ship with its surroundings


class Cascade:
    """The results depend neither on how the rows are cut up, nor on where they are held."""

    def __init__(self, frame: HeldFrame, verifier: Verifier, pictures: bool = False) -> None:
        self._frame, self._verifier = frame, verifier
        self._pictures, self.chip_px = pictures, verifier.chip_px
        self.most_rows = frame.screener.rows_a_pass or frame.pass_rows  # for one push
        self._candidates = np.empty((0, 2), np.int64)
        self._ships = NO_SHIPS
        self.settled_px = -math.inf  # every ship above this line has been handed out
        self._due_px: float = frame.pass_rows

    def push(self, rows: Pixels, last: bool = False) -> Sightings:
        """Take more rows, and return the ships that are now final, from the top down."""
        self._frame.append(rows, last)
        is_due = last or self._frame.height_px >= self._due_px
        return self._advance(last) if is_due else NO_SIGHTINGS

    def close(self) -> None:
        self._frame.close()

    def _advance(self, ended: bool) -> Sightings:
        frame, verifier = self._frame, self._verifier
        self._candidates = np.concatenate([self._candidates, frame.peaks(ended)])
        unscreened_px = (frame.screened - 1) * frame.screener.stride_px
        unverified_px = min(unscreened_px, frame.height_px - verifier.reach_px)
        ready = ended | (self._candidates[:, 1] < unverified_px)
        self._verify(self._candidates[ready])
        self._candidates = self._candidates[~ready]

        merge_px = merge_reach_px(self.chip_px)
        settled_px = math.inf if ended else unverified_px - verifier.shift_px - merge_px
        y = self._ships[:, Y]
        final = (
            (y >= self.settled_px)
            & (y < settled_px)
            & ~duplicates(self._ships, self.chip_px, verifier.apart_px)
        )
        sightings = self._sightings(self._ships[final])
        self._ships, self.settled_px = self._ships[y >= settled_px - merge_px], settled_px
        if ended:
            return sightings

        waiting = [
            *self._ships[self._ships[:, Y] >= settled_px, Y][:1],
            *self._candidates[:1, 1] - verifier.shift_px,
            unscreened_px - verifier.shift_px,
        ]
        latest_px = min(waiting) + _LATENCY_CHIPS * self.chip_px
        self._due_px = max(latest_px, frame.height_px + frame.pass_rows)
        needed_px = unverified_px - verifier.reach_px
        if self._pictures:
            needed_px = min(needed_px, int(settled_px) - self.chip_px)
        frame.forget_above(needed_px)
        return sightings

    def _verify(self, candidates: Integers) -> None:
        frame = self._frame
        if not len(ships := self._verifier.verify(frame, candidates)):
            return
        ships[:, :2] = np.clip(ships[:, :2], 0, (frame.width_px, frame.height_px))
        ships = np.concatenate([self._ships, ships[frame.has_data(ships)]])
        self._ships = ships[np.lexsort((ships[:, SCORE], ships[:, X], ships[:, Y]))]

    def _sightings(self, ships: Floats) -> Sightings:
        if not self._pictures:
            return Sightings(ships, [None] * len(ships))
        size_px = int(_REPORTED_CHIP_SCALE * self.chip_px)
        return Sightings(ships, list(self._frame.chips_around(ships, size_px)))
