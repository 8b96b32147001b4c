"""The cascade, which screens, verifies and merges as a frame arrives a few rows at a time."""

import math

import numpy as np

from edgeship.geometry import Floats, Integers, Pixels
from edgeship.scan.duplicates import duplicates, merge_reach_px
from edgeship.scan.held_frame import HeldFrame
from edgeship.scan.ship_table import NO_DETECTIONS, NO_SHIPS, SCORE, RawDetections, X, Y
from edgeship.scan.verifier import Verifier

# Each screening recomputes the rows that its windows share with the last. So it is put off until a
# ship would otherwise be reported more than this many chip heights after its centre.
_LATENCY_CHIPS = 3
_REPORTED_CHIP_SCALE = 1.8  # a report shows a ship with its surroundings


class Cascade:
    """Turns one frame's rows into detections, and hands out each as soon as it is final.

    The results depend neither on how the rows are cut up, nor on where they are held.
    """

    def __init__(self, frame: HeldFrame, verifier: Verifier, pictures: bool = False) -> None:
        self._frame = frame
        self._verifier = verifier
        self._pictures = pictures
        self.chip_px = verifier.chip_px
        self.max_rows = frame.screener.rows_per_push or frame.band_rows  # for one push
        self._candidates = np.empty((0, 2), np.int64)
        self._ships = NO_SHIPS
        self.settled_px = -math.inf  # every ship above this line has been handed out
        self._due_px: float = frame.band_rows

    def push(self, rows: Pixels, last: bool = False) -> RawDetections:
        """Takes more rows, and returns the detections that are now final, from the top down."""
        self._frame.append(rows, last)
        is_due = last or self._frame.height_px >= self._due_px
        return self._advance(last) if is_due else NO_DETECTIONS

    def close(self) -> None:
        self._frame.close()

    def _advance(self, ended: bool) -> RawDetections:
        """Screens and verifies what the new rows allow, and frees the rows that are done with."""
        frame, verifier = self._frame, self._verifier
        self._candidates = np.concatenate([self._candidates, frame.peaks(ended)])
        unscreened_px = (frame.screened_rows - 1) * frame.screener.stride_px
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
            & ~duplicates(self._ships, self.chip_px, verifier.apart_px, verifier.first.looks)
        )
        detections = self._with_chips(self._ships[final])
        self._ships = self._ships[y >= settled_px - merge_px]
        self.settled_px = settled_px
        if ended:
            return detections

        waiting = [
            *self._ships[self._ships[:, Y] >= settled_px, Y][:1],
            *self._candidates[:1, 1] - verifier.shift_px,
            unscreened_px - verifier.shift_px,
        ]
        latest_px = min(waiting) + _LATENCY_CHIPS * self.chip_px
        self._due_px = max(latest_px, frame.height_px + frame.band_rows)
        needed_px = unverified_px - verifier.reach_px
        if self._pictures:
            needed_px = min(needed_px, int(settled_px) - self.chip_px)
        frame.forget_above(needed_px)
        return detections

    def _verify(self, candidates: Integers) -> None:
        """Adds the ships among the candidates to those that wait to be merged, sorted by y."""
        frame = self._frame
        ships = self._verifier.verify(frame, candidates)
        if not len(ships):
            return
        ships[:, :2] = np.clip(ships[:, :2], 0, (frame.width_px, frame.height_px))
        ships = np.concatenate([self._ships, ships[frame.has_data(ships)]])
        self._ships = ships[np.lexsort((ships[:, SCORE], ships[:, X], ships[:, Y]))]

    def _with_chips(self, ships: Floats) -> RawDetections:
        if not self._pictures:
            return RawDetections(ships, [None] * len(ships))
        size_px = int(_REPORTED_CHIP_SCALE * self.chip_px)
        return RawDetections(ships, list(self._frame.chips_around(ships, size_px)))
