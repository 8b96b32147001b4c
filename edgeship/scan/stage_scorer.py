"""Takes one stage's looks at places in a frame: centred, flipped, and at half scale.

This is test-time augmentation, and its results are ship tables. A *close* look is at full scale,
and a *wide* one at half scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.engines.protocol import logit, sigmoid
from edgeship.geometry import GEOMETRY_CHANNELS, Floats, Integers, decode
from edgeship.looks import ALL_FLIPS, MIRROR_X, MIRROR_Y, TRANSPOSE, Looks
from edgeship.scan.chips import ChipScorer
from edgeship.scan.held_frame import HeldFrame
from edgeship.scan.ship_table import AXIS, LENGTH, NO_SHIPS, SCORE, hull_directions

# Groups of flips, as in `Looks.flips`, for a single look.
_UNFLIPPED = ((0,),)
_FLIPPED = ((ALL_FLIPS,),)
_MIN_SCORE_TO_MEASURE = 0.5  # a stage measures badly what it takes for no ship


@dataclass(frozen=True)
class StageScorer:
    """Scores and measures ships with one stage, by that stage's `looks`.

    Each ship has an *origin*, which is the candidate that led to it. No look strays more than
    `shift_px` from there.
    """

    scorer: ChipScorer
    looks: Looks
    shift_px: int
    threshold: float

    def score_once(self, frame: HeldFrame, places: Floats | Integers, origins: Integers) -> Floats:
        """Takes one unflipped look at each place."""
        return self._look(frame, self._look_centres(places, origins), _UNFLIPPED)

    def refine(
        self,
        frame: HeldFrame,
        places: Floats,
        origins: Integers,
        passed_once: NDArray[np.bool_] | bool = False,
    ) -> Floats:
        """Looks at each ship from its centre in several flips, and at long ones at half scale too.

        `passed_once` marks those whose first look reached the threshold.
        """
        ships = self._look(frame, self._look_centres(places, origins), self.looks.flips)
        lengths = ships[:, LENGTH] / self.scorer.size_px
        long = (lengths > self.looks.long) & self.is_promising(ships)
        # A hull that passed from near one end may show neither end from its middle.
        long |= (lengths > self.looks.endless) & passed_once
        if long.any():
            ships[long] = self._with_wide_view(frame, ships[long], origins[long])
        return self._clip_centres(ships, origins)

    def rescore(self, frame: HeldFrame, ships: Floats, origins: Integers) -> Floats:
        """Gives a second opinion on ships that another stage has placed and measured.

        A long one is seen at half scale first, with its surroundings, and closely only if that
        leaves doubt.
        """
        looks = self.looks
        centres = self._look_centres(ships, origins)
        long = ships[:, LENGTH] > looks.long * self.scorer.size_px
        wide = self._look(frame, centres[long], _FLIPPED, shrink=2)
        is_settled = np.abs(logit(wide[:, SCORE])) >= looks.sure_logit
        doubted = np.flatnonzero(long)[~is_settled]
        rescored = ships.copy()
        rescored[~long] = self._look(frame, centres[~long], looks.flips)
        rescored[doubted] = self._look(frame, centres[doubted], looks.flips[:1])
        close = rescored[long]
        self._measure_by_wide_view(close, wide)
        close[:, SCORE] = blend_scores(
            close[:, SCORE], wide[:, SCORE], np.where(is_settled, 1, looks.wide_weight)
        )
        rescored[long] = close
        return self._clip_centres(rescored, origins)

    def remeasure(self, frame: HeldFrame, ships: Floats, origins: Integers) -> Floats:
        """Measures the long ones among accepted ships once more, and keeps their scores.

        A long hull is often first seen from near one end, which draws its centre that way.
        """
        long = ships[:, LENGTH] > self.looks.long * self.scorer.size_px
        flips = self.looks.measuring_flips
        if not flips or not long.any():
            return ships
        centres = self._look_centres(ships[long], origins[long])
        close = self._look(frame, centres, (flips,))
        wide = self._look(frame, centres, (flips,), shrink=2)
        self._measure_by_wide_view(close, wide)
        is_clear = wide[:, SCORE] >= _MIN_SCORE_TO_MEASURE
        ships[np.flatnonzero(long)[is_clear], :SCORE] = close[is_clear, :SCORE]
        return self._clip_centres(ships, origins)

    def is_promising(self, ships: Floats) -> NDArray[np.bool_]:
        """Returns whether each ship scores enough to be worth another look."""
        return ships[:, SCORE] >= min(self.looks.second_look, self.threshold)

    def _with_wide_view(self, frame: HeldFrame, close: Floats, origins: Integers) -> Floats:
        """Looks at long ships at half scale, and blends that into their close results."""
        size_px, looks = self.scorer.size_px, self.looks
        wide = self._look(frame, self._look_centres(close, origins), _FLIPPED, shrink=2)
        # From near one end of a hull, even the wide view falls short of the middle. And the very
        # longest ships are measured by it alone.
        far = np.hypot(*(wide[:, :2] - close[:, :2]).T) > size_px / 10
        far |= wide[:, LENGTH] > looks.very_long * size_px
        wide[far] = self._look(
            frame, self._look_centres(wide[far], origins[far]), looks.flips[:1], shrink=2
        )
        trust = self._measure_by_wide_view(close, wide)
        # Without its ends, a plain hull looks like a pier, so a higher wide score counts more.
        weight = looks.wide_weight * (1 + trust * (wide[:, SCORE] > close[:, SCORE]))
        close[:, SCORE] = blend_scores(close[:, SCORE], wide[:, SCORE], weight)
        return close

    def _measure_by_wide_view(self, close: Floats, wide: Floats) -> Floats:
        """Corrects the lengths and centres in `close`. Returns each wide look's trust, 0 to 1."""
        trust = np.interp(wide[:, LENGTH] / self.scorer.size_px, self.looks.wide_trusted, (0, 1))
        close[:, LENGTH] += trust * (wide[:, LENGTH] - close[:, LENGTH])
        # Only the wide view can place the centre along the hull; the close one is better across it.
        forward = hull_directions(close)
        along = ((wide[:, :2] - close[:, :2]) * forward).sum(axis=1)
        close[:, :2] += (trust * along)[:, None] * forward
        return np.asarray(trust)

    def _clip_centres(self, ships: Floats, origins: Integers) -> Floats:
        """Moves each ship's centre, in place, to within `shift_px` of its origin."""
        ships[:, :2] = ships[:, :2].clip(origins - self.shift_px, origins + self.shift_px)
        return ships

    def _look_centres(self, ships: Floats | Integers, origins: Integers) -> Integers:
        """Returns each centre as whole pixels, within `shift_px` of its origin."""
        centres = np.rint(ships[:, :2]).astype(np.int64)
        return centres.clip(origins - self.shift_px, origins + self.shift_px)

    def _look(
        self,
        frame: HeldFrame,
        centres: Integers,
        flip_groups: Sequence[Sequence[int]],
        shrink: int = 1,
    ) -> Floats:
        """Returns the ship that the stage sees at each centre, averaged over groups of flips.

        A later group is used only where the earlier ones leave doubt.
        """
        if not len(centres):
            return NO_SHIPS.copy()
        sums = self._sum_over_flips(frame, centres, flip_groups[0], shrink)
        count = len(flip_groups[0])
        means = sums / count
        doubted = np.arange(len(centres))
        for flips in flip_groups[1:]:
            doubted = doubted[np.abs(means[0, doubted]) < self.looks.sure_logit]
            if len(doubted):
                sums[:, doubted] += self._sum_over_flips(frame, centres[doubted], flips, shrink)
                count += len(flips)
                means[:, doubted] = sums[:, doubted] / count
        ships = np.empty((SCORE + 1, len(centres)))
        ships[:SCORE] = decode(means[1:].T).T
        ships[SCORE] = sigmoid(means[0])
        ships[:AXIS] *= shrink
        ships[:2] += centres.T
        return ships.T

    def _sum_over_flips(
        self, frame: HeldFrame, centres: Integers, flips: Sequence[int], shrink: int
    ) -> Floats:
        """Returns the score's logit and then the geometry codes, summed over the flips.

        NumPy is slow along a short last axis, so each centre has a column.
        """
        outputs = frame.score(self.scorer, centres, shrink, np.array(flips))
        codes = np.zeros((1 + GEOMETRY_CHANNELS, len(centres) * len(flips)))
        codes[0] = logit(outputs["score"][:, 0].astype(float))
        if "geometry" in outputs:
            codes[1:] = outputs["geometry"].T
        sums = np.zeros((len(codes), len(centres)))
        for number, flip in enumerate(flips):
            order, signs = _INVERSE_FLIPS[flip]
            sums += codes[order, number :: len(flips)] * signs
        return sums


def blend_scores(scores: Floats, others: Floats, weight: Floats | float) -> Floats:
    """Averages two scores as logits, and returns a score. `weight` is that of the `others`."""
    return sigmoid((1 - weight) * logit(scores) + weight * logit(others))


def _inverse_of(flips: int) -> tuple[Integers, Floats]:
    """Returns the order and the signs that undo a flip in a chip's logit and geometry codes."""
    across, down, turn = (-1.0 if flips & flip else 1.0 for flip in (MIRROR_X, MIRROR_Y, TRANSPOSE))
    order = [0, 2, 1, 3, 4, 5, 6] if flips & TRANSPOSE else range(7)
    return np.array(order), np.c_[[1, across, down, 1, 1, turn, across * down]]


_INVERSE_FLIPS = [_inverse_of(flips) for flips in range(ALL_FLIPS + 1)]
