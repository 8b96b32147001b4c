"""One stage's looks at places in a frame: from a ship's centre, flipped, and at half scale.

Results are tables with a row for each ship and the columns named below. What is not known is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.engines.protocol import logit, sigmoid
from edgeship.geometry import GEOMETRY_CHANNELS, Floats, Integers, decode
from edgeship.looks import ALL_FLIPS, MIRROR_X, MIRROR_Y, TRANSPOSE, Looks
from edgeship.scan.chips import ChipScorer
from edgeship.scan.holding import HeldFrame

X, Y, LENGTH, WIDTH, AXIS, SCORE = range(6)
NO_SHIPS: Floats = np.empty((0, 6))

_ONCE, _FLIPPED = ((0,),), ((ALL_FLIPS,),)
_CLEAR = 0.5  # a stage's measures of what it takes for no ship are not worth having


@dataclass(frozen=True)
class Looker:
    """A stage, and how it is looked through.

    No look strays more than `shift_px` from its origin, which is the candidate that led to it.
    """

    scorer: ChipScorer
    looks: Looks
    shift_px: int
    threshold: float

    def glance(self, frame: HeldFrame, places: Floats | Integers, origins: Integers) -> Floats:
        """One look at each place."""
        return self._look(frame, self._near(places, origins), _ONCE)

    def study(
        self,
        frame: HeldFrame,
        places: Floats,
        origins: Integers,
        seen: NDArray[np.bool_] | bool = False,
    ) -> Floats:
        """Look from each ship's centre, flipped as well; at long ones, at half scale too."""
        ships = self._look(frame, self._near(places, origins), self.looks.flips)
        lengths = ships[:, LENGTH] / self.scorer.size_px
        long = (lengths > self.looks.long) & self.is_promising(ships)
        # A hull that was `seen` from near one end may show neither end from its middle.
        long |= (lengths > self.looks.endless) & seen
        if long.any():
            ships[long] = self._with_wide_view(frame, ships[long], origins[long])
        return self._held_near(ships, origins)

    def review(self, frame: HeldFrame, ships: Floats, origins: Integers) -> Floats:
        """A second opinion on ships that another stage has placed and measured.

        A long one is seen at half scale first, with its surroundings, and closely only if that
        leaves doubt.
        """
        looks, centres = self.looks, self._near(ships, origins)
        long = ships[:, LENGTH] > looks.long * self.scorer.size_px
        wide = self._look(frame, centres[long], _FLIPPED, shrink=2)
        is_settled = np.abs(logit(wide[:, SCORE])) >= looks.sure_logit
        reviewed, doubted = ships.copy(), np.flatnonzero(long)[~is_settled]
        reviewed[~long] = self._look(frame, centres[~long], looks.flips)
        reviewed[doubted] = self._look(frame, centres[doubted], looks.flips[:1])
        close = reviewed[long]
        self._measure_by_wide_view(close, wide)
        close[:, SCORE] = blended(
            close[:, SCORE], wide[:, SCORE], np.where(is_settled, 1, looks.wide_weight)
        )
        reviewed[long] = close
        return self._held_near(reviewed, origins)

    def measure(self, frame: HeldFrame, ships: Floats, origins: Integers) -> Floats:
        """Accepted ships, with the long ones measured once more. Their scores stand.

        A long hull is often first seen from near one end, which draws its centre that way.
        """
        long = ships[:, LENGTH] > self.looks.long * self.scorer.size_px
        if (flips := self.looks.measuring_flips) and long.any():
            centres = self._near(ships[long], origins[long])
            close, wide = (self._look(frame, centres, (flips,), shrink) for shrink in (1, 2))
            self._measure_by_wide_view(close, wide)
            is_clear = wide[:, SCORE] >= _CLEAR
            ships[np.flatnonzero(long)[is_clear], :SCORE] = close[is_clear, :SCORE]
            return self._held_near(ships, origins)
        return ships

    def is_promising(self, ships: Floats) -> NDArray[np.bool_]:
        """Whether each is worth another look."""
        return ships[:, SCORE] >= min(self.looks.second_look, self.threshold)

    def _with_wide_view(self, frame: HeldFrame, close: Floats, origins: Integers) -> Floats:
        """Long ships, after another look at half scale."""
        size_px, looks = self.scorer.size_px, self.looks
        wide = self._look(frame, self._near(close, origins), _FLIPPED, shrink=2)
        # From near one end of a hull, even the wide view falls short of the middle. And the very
        # longest ships are measured by it alone.
        far = np.hypot(*(wide[:, :2] - close[:, :2]).T) > size_px / 10
        far |= wide[:, LENGTH] > looks.very_long * size_px
        wide[far] = self._look(
            frame, self._near(wide[far], origins[far]), looks.flips[:1], shrink=2
        )
        trust = self._measure_by_wide_view(close, wide)
        # Without its ends, a plain hull looks like a pier, so there the wide view may speak up.
        weight = looks.wide_weight * (1 + trust * (wide[:, SCORE] > close[:, SCORE]))
        close[:, SCORE] = blended(close[:, SCORE], wide[:, SCORE], weight)
        return close

    def _measure_by_wide_view(self, close: Floats, wide: Floats) -> Floats:
        """Mend the lengths and centres in `close`. Returns how far each wide view was trusted."""
        trust = np.interp(wide[:, LENGTH] / self.scorer.size_px, self.looks.wide_trusted, (0, 1))
        close[:, LENGTH] += trust * (wide[:, LENGTH] - close[:, LENGTH])
        # Only the wide view can place the centre along the hull; the close one is better across it.
        forward = ahead(close)
        along = ((wide[:, :2] - close[:, :2]) * forward).sum(axis=1)
        close[:, :2] += (trust * along)[:, None] * forward
        return np.asarray(trust)

    def _held_near(self, ships: Floats, origins: Integers) -> Floats:
        ships[:, :2] = ships[:, :2].clip(origins - self.shift_px, origins + self.shift_px)
        return ships

    def _near(self, ships: Floats | Integers, origins: Integers) -> Integers:
        centres = np.rint(ships[:, :2]).astype(np.int64)
        return centres.clip(origins - self.shift_px, origins + self.shift_px)

    def _look(
        self, frame: HeldFrame, centres: Integers, turns: Sequence[Sequence[int]], shrink: int = 1
    ) -> Floats:
        """What the stage sees at each centre, averaged over groups of flips.

        A later group is spent only where the earlier ones leave doubt.
        """
        if not len(centres):
            return NO_SHIPS.copy()
        sums, count = self._summed(frame, centres, turns[0], shrink), len(turns[0])
        means = sums / count
        doubted = np.arange(len(centres))
        for flips in turns[1:]:
            doubted = doubted[np.abs(means[0, doubted]) < self.looks.sure_logit]
            if len(doubted):
                sums[:, doubted] += self._summed(frame, centres[doubted], flips, shrink)
                count += len(flips)
                means[:, doubted] = sums[:, doubted] / count
        ships = np.empty((SCORE + 1, len(centres)))
        ships[:SCORE], ships[SCORE] = decode(means[1:].T).T, sigmoid(means[0])
        ships[:AXIS] *= shrink
        ships[:2] += centres.T
        return ships.T

    def _summed(
        self, frame: HeldFrame, centres: Integers, flips: Sequence[int], shrink: int
    ) -> Floats:
        """The score's logit and then the geometry codes, summed over the flips. NumPy is slow along
        a short last axis, so each centre has a column."""
        outputs = frame.score(self.scorer, centres, shrink, np.array(flips))
        codes = np.zeros((1 + GEOMETRY_CHANNELS, len(centres) * len(flips)))
        codes[0] = logit(outputs["score"][:, 0].astype(float))
        if "geometry" in outputs:
            codes[1:] = outputs["geometry"].T
        sums = np.zeros((len(codes), len(centres)))
        for number, flip in enumerate(flips):
            order, signs = _UNFLIP[flip]
            sums += codes[order, number :: len(flips)] * signs
        return sums


def blended(scores: Floats, others: Floats, weight: Floats | float) -> Floats:
    """The weighted mean of two scores' logits, as a score. `weight` is that of the `others`."""
    return sigmoid((1 - weight) * logit(scores) + weight * logit(others))


def ahead(ships: Floats) -> Floats:
    """A step of one pixel along each hull."""
    axis = np.radians(ships[:, AXIS])
    return np.stack([np.sin(axis), -np.cos(axis)], axis=-1)


def _undoing(flips: int) -> tuple[Integers, Floats]:
    """The order and the signs that turn a flipped chip's logit and geometry codes into those of the
    chip as it lies."""
    across, down, turn = (-1.0 if flips & flip else 1.0 for flip in (MIRROR_X, MIRROR_Y, TRANSPOSE))
    order = [0, 2, 1, 3, 4, 5, 6] if flips & TRANSPOSE else range(7)
    return np.array(order), np.c_[[1, across, down, 1, 1, turn, across * down]]


_UNFLIP = [_undoing(flips) for flips in range(ALL_FLIPS + 1)]
