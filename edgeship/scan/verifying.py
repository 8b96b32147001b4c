"""The decisions about each candidate: which looks it gets, from which stage, and if it is a ship.

Results are the tables of `looking`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.bundle import Stage
from edgeship.engines.protocol import Engine
from edgeship.geometry import Floats, Integers
from edgeship.looks import Looks
from edgeship.scan.chips import ChipScorer
from edgeship.scan.holding import HeldFrame
from edgeship.scan.looking import LENGTH, NO_SHIPS, SCORE, WIDTH, Looker, ahead, blended

_APART = 0.7  # of the chip's side, at most
_ALONG_THE_HULL = np.linspace(-0.35, 0.35, 12)[:, None]  # in lengths
_ACROSS_THE_HULL = np.array([0, 1.15, 2.2])[
    :, None, None
]  # in steps to where a neighbour would lie


@dataclass(frozen=True)
class Verifier:
    """The stages after the screener: a `first` that sees every candidate, and perhaps a `judge` for
    those that it leaves in doubt. Finds closer than `apart_px` are one ship."""

    first: Looker
    judge: Looker | None
    threshold: float
    measures: bool
    apart_px: float

    @classmethod
    def of_stages(cls, engines: Mapping[Stage, Engine], threshold: float) -> "Verifier":
        """From the verifier and, after it, any judge."""
        stage, *later = engines
        looks, measures = stage.looks or Looks(), "geometry" in stage.outputs
        shift_px = int(looks.shift * stage.input_px) if measures else 0

        def looker(stage: Stage, lowest: float) -> Looker:
            scorer = ChipScorer(engines[stage], stage.input_px)
            return Looker(scorer, stage.looks or Looks(), shift_px, lowest)

        first = looker(stage, min(stage.threshold, threshold) if later else threshold)
        judge = looker(later[0], threshold) if later else None
        apart_px = min(stage.apart_px or stage.input_px, _APART * stage.input_px)
        return cls(first, judge, threshold, measures, looks.same_ship_px if measures else apart_px)

    @property
    def chip_px(self) -> int:
        return self.first.scorer.size_px

    @property
    def shift_px(self) -> int:
        """How far a ship's centre can lie from the candidate that found it, in x and in y."""
        return self.first.shift_px

    @property
    def reach_px(self) -> int:
        """How far from a candidate any pixel is read."""
        return self.shift_px + self.chip_px

    def verify(self, frame: HeldFrame, candidates: Integers) -> Floats:
        """The ships among (x, y) candidates. One ship may be found from several."""
        if not len(candidates):
            return NO_SHIPS
        glances = self.first.glance(frame, candidates, candidates)
        if not self.measures:
            glances[:, LENGTH:SCORE] = np.nan
            return glances[glances[:, SCORE] >= self.threshold]
        promising = self.first.is_promising(glances) & ~self._is_unlikely_boat(glances)
        glances, origins = glances[promising], candidates[promising]
        ships = self._studied(frame, glances, origins, glances[:, SCORE] >= self.first.threshold)
        accepted = ships[:, SCORE] >= self.threshold
        origins = origins[accepted]
        ships = self.first.measure(frame, ships[accepted], origins)
        found = [ships]
        # Hulls side by side make one peak on the screener's map, so look on both sides.
        steps = ahead(ships)[:, ::-1] * (-1, 1)
        ships, origins = np.tile(ships, (2, 1)), np.tile(origins, (2, 1))
        steps = np.concatenate([steps, -steps])
        for _ in range(self.first.looks.abreast):
            if len(ships):
                ships, origins, steps = self._moored_alongside(frame, ships, origins, steps)
                found.append(ships)
        return np.concatenate(found)

    def _studied(
        self,
        frame: HeldFrame,
        places: Floats,
        origins: Integers,
        seen: NDArray[np.bool_] | bool = False,
    ) -> Floats:
        if not len(places):
            return NO_SHIPS
        ships, looks = self.first.study(frame, places, origins, seen), self.first.looks
        doubted = (ships[:, SCORE] >= self.first.threshold) & ~self._is_unlikely_boat(ships)
        doubted &= ships[:, SCORE] < max(looks.sure or np.inf, self.threshold)
        if self.judge and doubted.any():
            judged = self.judge.review(frame, ships[doubted], origins[doubted])
            judged[:, SCORE] = blended(
                judged[:, SCORE], ships[doubted, SCORE], looks.verifier_weight
            )
            ships[doubted] = judged
        return ships

    def _is_unlikely_boat(self, ships: Floats) -> NDArray[np.bool_]:
        """Land is full of specks that look a little like boats, too many to spend looks on."""
        looks = self.first.looks
        is_short = ships[:, LENGTH] < looks.boat * self.chip_px
        return is_short & (ships[:, SCORE] < min(looks.boat_score, self.threshold))

    def _moored_alongside(
        self, frame: HeldFrame, ships: Floats, origins: Integers, steps: Floats
    ) -> tuple[Floats, Integers, Floats]:
        """The ships that lie next to these, towards the unit `steps`, with origins and steps."""
        beside = ships[:, :2] + steps * (ships[:, [WIDTH]] + self.first.looks.gap_px)
        kept = np.flatnonzero(~self._is_water(frame, ships, beside, origins))
        glances = self.first.glance(frame, beside[kept], origins[kept])
        # A glance is drawn towards the gap between the hulls, so the study starts from `beside`.
        apart = np.hypot(*(glances[:, :2] - ships[kept, :2]).T) > 0.4 * ships[kept, WIDTH]
        kept = kept[apart & (glances[:, SCORE] >= self.first.threshold / 2)]
        others = self._studied(frame, beside[kept], origins[kept])
        accepted = others[:, SCORE] >= self.threshold
        return others[accepted], origins[kept[accepted]], steps[kept[accepted]]

    def _is_water(
        self, frame: HeldFrame, ships: Floats, beside: Floats, origins: Integers
    ) -> NDArray[np.bool_]:
        """Whether a line beside each hull is far more like the sea beyond it than the hull is."""
        # NumPy is slow along a short last axis, so the ships go last: (x or y, line, point, ship).
        centres, origin = ships[:, :2].T[:, None, None], origins.T[:, None, None]
        along = _ALONG_THE_HULL * ships[:, LENGTH] * ahead(ships).T[:, None, None]
        across = _ACROSS_THE_HULL * (beside.T[:, None, None] - centres)
        steps = np.rint(np.add(centres + across, along, order="C")) - origin
        points = origin + np.clip(steps, 1 - self.reach_px, self.reach_px - 1)
        patches = frame.chips_around(np.moveaxis(points, 0, -1), 2).reshape(-1, 12).T
        sums = sum(patches[first : first + 3].astype(np.int32, order="C") for first in (0, 3, 6, 9))
        hull, line, sea = np.reshape(sums, (3, *points.shape[1:])).swapaxes(0, 1)
        own, other = (
            np.square(part - sea.mean(axis=1, keepdims=True)).sum(axis=(0, 1))
            for part in (hull, line)
        )
        return np.asarray(other < self.first.looks.plain_water**2 * own)
