"""Decides which looks each candidate gets, from which stage, and whether it is a ship.

The results are ship tables.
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
from edgeship.scan.held_frame import HeldFrame
from edgeship.scan.ship_table import LENGTH, NO_SHIPS, SCORE, WIDTH, hull_directions
from edgeship.scan.stage_scorer import StageScorer, blend_scores

_MAX_APART = 0.7  # of the chip's side
# The water test samples three lines: the hull, a neighbour's place beside it, and the sea beyond.
_ALONG_THE_HULL = np.linspace(-0.35, 0.35, 12)[:, None]  # in lengths
_ACROSS_THE_HULL = np.array([0, 1.15, 2.2])[:, None, None]  # in steps to the neighbour's place


@dataclass(frozen=True)
class Verifier:
    """The stages after the screener, which turn candidates into ships.

    first: the verifier's own stage, which sees every candidate.
    judge: the stage, if any, for those that the first leaves in doubt.
    measures: whether the stages give a hull's size and axis as well as a score.
    apart_px: detections closer than this are one ship.
    """

    first: StageScorer
    judge: StageScorer | None
    threshold: float
    measures: bool
    apart_px: float

    @classmethod
    def of_stages(cls, engines: Mapping[Stage, Engine], threshold: float) -> "Verifier":
        """Makes one from the engines of the verifier and, after it, of any judge."""
        stage, *later = engines
        looks = stage.looks or Looks()
        measures = "geometry" in stage.outputs
        shift_px = int(looks.shift * stage.input_px) if measures else 0

        def stage_scorer(stage: Stage, lowest: float) -> StageScorer:
            scorer = ChipScorer(engines[stage], stage.input_px)
            return StageScorer(scorer, stage.looks or Looks(), shift_px, lowest)

        if later:
            first = stage_scorer(stage, min(stage.threshold, threshold))
            judge = stage_scorer(later[0], threshold)
        else:
            first = stage_scorer(stage, threshold)
            judge = None
        if measures:
            apart_px = looks.same_ship_px
        else:
            apart_px = min(stage.apart_px or stage.input_px, _MAX_APART * stage.input_px)
        return cls(first, judge, threshold, measures, apart_px)

    @property
    def chip_px(self) -> int:
        return self.first.scorer.size_px

    @property
    def shift_px(self) -> int:
        """The furthest that a ship's centre can lie from its candidate, in x and in y."""
        return self.first.shift_px

    @property
    def reach_px(self) -> int:
        """The furthest from a candidate that any pixel is read."""
        return self.shift_px + self.chip_px

    def verify(self, frame: HeldFrame, candidates: Integers) -> Floats:
        """Returns the ships at (x, y) candidates. Several candidates may give the same ship."""
        if not len(candidates):
            return NO_SHIPS
        first_looks = self.first.score_once(frame, candidates, candidates)
        if not self.measures:
            first_looks[:, LENGTH:SCORE] = np.nan
            return first_looks[first_looks[:, SCORE] >= self.threshold]
        promising = self.first.is_promising(first_looks) & ~self._is_unlikely_boat(first_looks)
        first_looks, origins = first_looks[promising], candidates[promising]
        passed_once = first_looks[:, SCORE] >= self.first.threshold
        ships = self._refine_and_judge(frame, first_looks, origins, passed_once)
        accepted = ships[:, SCORE] >= self.threshold
        origins = origins[accepted]
        ships = self.first.remeasure(frame, ships[accepted], origins)
        found = [ships]
        # Hulls side by side make one peak on the screener's map, so look on both sides.
        steps = hull_directions(ships)[:, ::-1] * (-1, 1)
        ships, origins = np.tile(ships, (2, 1)), np.tile(origins, (2, 1))
        steps = np.concatenate([steps, -steps])
        for _ in range(self.first.looks.abreast):
            if len(ships):
                ships, origins, steps = self._moored_alongside(frame, ships, origins, steps)
                found.append(ships)
        return np.concatenate(found)

    def _refine_and_judge(
        self,
        frame: HeldFrame,
        places: Floats,
        origins: Integers,
        passed_once: NDArray[np.bool_] | bool = False,
    ) -> Floats:
        """Takes the verifier's further looks at each place, and asks the judge if in doubt."""
        if not len(places):
            return NO_SHIPS
        looks = self.first.looks
        ships = self.first.refine(frame, places, origins, passed_once)
        doubted = (ships[:, SCORE] >= self.first.threshold) & ~self._is_unlikely_boat(ships)
        doubted &= ships[:, SCORE] < max(looks.sure or np.inf, self.threshold)
        if self.judge and doubted.any():
            judged = self.judge.rescore(frame, ships[doubted], origins[doubted])
            judged[:, SCORE] = blend_scores(
                judged[:, SCORE], ships[doubted, SCORE], looks.verifier_weight
            )
            ships[doubted] = judged
        return ships

    def _is_unlikely_boat(self, ships: Floats) -> NDArray[np.bool_]:
        """Returns whether each is as short as a boat, and scores too little for one.

        Land is full of specks that look a little like boats, too many to spend looks on.
        """
        looks = self.first.looks
        is_short = ships[:, LENGTH] < looks.boat * self.chip_px
        return is_short & (ships[:, SCORE] < min(looks.boat_score, self.threshold))

    def _moored_alongside(
        self, frame: HeldFrame, ships: Floats, origins: Integers, steps: Floats
    ) -> tuple[Floats, Integers, Floats]:
        """Looks for a neighbour of each ship, in the direction of its unit vector in `steps`.

        Returns the neighbours that are accepted, with their origins and steps.
        """
        beside = ships[:, :2] + steps * (ships[:, [WIDTH]] + self.first.looks.gap_px)
        kept = np.flatnonzero(~self._is_water(frame, ships, beside, origins))
        first_looks = self.first.score_once(frame, beside[kept], origins[kept])
        # A first look is drawn towards the gap between the hulls, so refining starts from `beside`.
        apart = np.hypot(*(first_looks[:, :2] - ships[kept, :2]).T) > 0.4 * ships[kept, WIDTH]
        kept = kept[apart & (first_looks[:, SCORE] >= self.first.threshold / 2)]
        others = self._refine_and_judge(frame, beside[kept], origins[kept])
        accepted = others[:, SCORE] >= self.threshold
        return others[accepted], origins[kept[accepted]], steps[kept[accepted]]

    def _is_water(
        self, frame: HeldFrame, ships: Floats, beside: Floats, origins: Integers
    ) -> NDArray[np.bool_]:
        """Returns whether a line beside each hull is far more like the sea than the hull is."""
        # NumPy is slow along a short last axis, so the ships go last: (x or y, line, point, ship).
        centres, origin = ships[:, :2].T[:, None, None], origins.T[:, None, None]
        along = _ALONG_THE_HULL * ships[:, LENGTH] * hull_directions(ships).T[:, None, None]
        across = _ACROSS_THE_HULL * (beside.T[:, None, None] - centres)
        steps = np.rint(np.add(centres + across, along, order="C")) - origin
        points = origin + np.clip(steps, 1 - self.reach_px, self.reach_px - 1)
        patches = frame.chips_around(np.moveaxis(points, 0, -1), 2).reshape(-1, 12).T
        sums = sum(patches[first : first + 3].astype(np.int32, order="C") for first in (0, 3, 6, 9))
        hull, line, sea = np.reshape(sums, (3, *points.shape[1:])).swapaxes(0, 1)
        sea_colour = sea.mean(axis=1, keepdims=True)
        hull_contrast = np.square(hull - sea_colour).sum(axis=(0, 1))
        line_contrast = np.square(line - sea_colour).sum(axis=(0, 1))
        return np.asarray(line_contrast < self.first.looks.plain_water**2 * hull_contrast)
