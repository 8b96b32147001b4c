"""Decides which looks each candidate gets, from which stage, and whether it is a ship.

The results are ship tables.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edgeship.bundle import Stage
from edgeship.engines.protocol import Engine
from edgeship.geometry import Floats, Integers
from edgeship.looks import Looks
from edgeship.scan.alongside import Sides, is_plain_water
from edgeship.scan.chips import ChipScorer
from edgeship.scan.held_frame import HeldFrame
from edgeship.scan.ship_table import LENGTH, NO_SHIPS, SCORE, WIDTH, hull_directions
from edgeship.scan.stage_scorer import StageScorer, blend_scores

_MAX_APART = 0.7  # of the chip's side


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
        ships = self._follow_up(frame, first_looks, candidates)
        origins = candidates
        if self.first.looks.fore_and_aft:
            rejected = ships[:, SCORE] < self.threshold
            others, their_origins = self._fore_and_aft(
                frame, first_looks[rejected], candidates[rejected]
            )
            ships = np.concatenate([ships, others])
            origins = np.concatenate([origins, their_origins])
        accepted = ships[:, SCORE] >= self.threshold
        origins = origins[accepted]
        ships = self.first.remeasure(frame, ships[accepted], origins)
        return np.concatenate([ships, *self._moored_alongside(frame, ships, origins)])

    def _follow_up(self, frame: HeldFrame, first_looks: Floats, origins: Integers) -> Floats:
        """Returns a ship for each first look: refined and judged if promising, or else as is."""
        promising = self.first.is_promising(first_looks) & ~self._is_unlikely_boat(first_looks)
        places = first_looks[promising]
        passed_once = places[:, SCORE] >= self.first.threshold
        ships = first_looks.copy()
        ships[promising] = self._refine_and_judge(frame, places, origins[promising], passed_once)
        return ships

    def _fore_and_aft(
        self, frame: HeldFrame, rejected: Floats, origins: Integers
    ) -> tuple[Floats, Integers]:
        """Looks for a longer vessel ahead and astern of the boats among `rejected` first looks.

        A ship's only peak may lie on its brightest part, such as its bridge or the head of its
        wake, which looks like a doubtful boat. Returns what was seen, with its origins.
        """
        is_part = self.first.is_promising(rejected) & self._is_boat(rejected)
        parts, origins = rejected[is_part], np.tile(origins[is_part], (2, 1))
        steps = self.first.looks.fore_and_aft * self.chip_px * hull_directions(parts)
        places = np.concatenate([parts[:, :2] + steps, parts[:, :2] - steps])
        first_looks = self.first.score_once(frame, places, origins)
        kept = first_looks[:, LENGTH] > np.tile(parts[:, LENGTH], 2)
        kept &= first_looks[:, SCORE] >= self.first.threshold
        return self._refine_and_judge(frame, first_looks[kept], origins[kept]), origins[kept]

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

    def _is_boat(self, ships: Floats) -> NDArray[np.bool_]:
        return ships[:, LENGTH] < self.first.looks.boat * self.chip_px

    def _is_unlikely_boat(self, ships: Floats) -> NDArray[np.bool_]:
        """Returns whether each is as short as a boat, and scores too little for one.

        Land is full of specks that look a little like boats, too many to spend looks on.
        """
        least = min(self.first.looks.boat_score, self.threshold)
        return self._is_boat(ships) & (ships[:, SCORE] < least)

    def _moored_alongside(
        self, frame: HeldFrame, ships: Floats, origins: Integers
    ) -> Iterator[Floats]:
        """Yields the ships' neighbours. Hulls side by side make one peak on the screener's map."""
        sides = Sides.both_of(ships, origins)
        for _ in range(self.first.looks.abreast):
            if sides:
                sides = self._neighbours(frame, sides)
                yield sides.ships

    def _neighbours(self, frame: HeldFrame, sides: Sides) -> Sides:
        """Looks for a ship on each side. Returns the far sides of those that are accepted."""
        looks = self.first.looks
        places = sides.places_abreast(looks.gap_px)
        is_water = is_plain_water(frame, sides, places, looks.plain_water, self.reach_px)
        sides, places = sides[~is_water], places[~is_water]
        first_looks = self.first.score_once(frame, places, sides.origins)
        # A first look is drawn towards the gap between the hulls, so refining starts from `places`.
        distances_px = np.hypot(*(first_looks[:, :2] - sides.ships[:, :2]).T)
        kept = distances_px > 0.4 * sides.ships[:, WIDTH]
        kept &= first_looks[:, SCORE] >= self.first.threshold / 2
        others = self._refine_and_judge(frame, places[kept], sides.origins[kept])
        return replace(sides[kept], ships=others)[others[:, SCORE] >= self.threshold]
