"""The second stage: judge each candidate, and measure it if the verifier can.

Results are tables with a row for each ship and the columns named below. What is not known is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.bundle import Stage
from edgeship.engines.protocol import Engine, logit, sigmoid
from edgeship.geometry import GEOMETRY_CHANNELS, Floats, Integers, decode
from edgeship.scan.chips import MIRROR_X, MIRROR_Y, TRANSPOSE, ChipScorer, View, cut_chips, cuts_at

X, Y, LENGTH, WIDTH, AXIS, SCORE = range(6)
NO_SHIPS: Floats = np.empty((0, 6))

_ACROSS = TRANSPOSE | MIRROR_X | MIRROR_Y
_ONCE, _FLIPPED, _TWICE = ((np.array(flips),) for flips in ([0], [_ACROSS], [0, _ACROSS]))
_UP_TO_FOUR_TIMES = (*_TWICE, np.array([MIRROR_X | MIRROR_Y, TRANSPOSE]))
_SURE_LOGIT = 1.0
# A look that scores under this and under the threshold is not worth another.
_SECOND_LOOK = 0.15
# From this share of the chip's side, a ship's ends may be out of view.
_LONG, _ENDLESS, _VERY_LONG = 0.8, 1.1, 1.4
_WIDE_WEIGHT = 0.25
_PLAIN = 0.1  # of a hull's contrast with the sea
_APART = 0.7  # of the chip's side, at most


@dataclass(frozen=True)
class Verifier:
    """Unless it `measures` them, finds closer than `apart_px` are one."""

    scorer: ChipScorer
    threshold: float
    measures: bool
    apart_px: float

    @classmethod
    def of_stage(cls, stage: Stage, engine: Engine, threshold: float) -> "Verifier":
        apart_px = min(stage.apart_px or stage.input_px, _APART * stage.input_px)
        measures = "geometry" in stage.outputs
        return cls(ChipScorer(engine, stage.input_px), threshold, measures, apart_px)

    @property
    def shift_px(self) -> int:
        """How far a ship's centre can lie from the candidate that found it, in x and in y."""
        return self.scorer.size_px * 2 // 5 if self.measures else 0

    @property
    def reach_px(self) -> int:
        """How far from a candidate any pixel is read."""
        return self.shift_px + self.scorer.size_px

    def verify(self, view: View, candidates: Integers) -> Floats:
        """The ships among (x, y) candidates. One ship may be found from several."""
        if not len(candidates):
            return NO_SHIPS
        if not self.measures:
            ships = self._look(view, candidates)
            return ships[ships[:, SCORE] >= self.threshold]
        glances = self._look(view, candidates)
        promising = self._is_promising(glances)
        glances, origins = glances[promising], candidates[promising]
        ships, origins = self._study(view, glances, origins, glances[:, SCORE] >= self.threshold)
        if not len(ships):
            return ships
        neighbours = self._moored_alongside(view, ships, origins)
        return np.concatenate([ships, neighbours])

    def _study(
        self, view: View, glances: Floats, origins: Integers, seen: NDArray[np.bool_] | bool = False
    ) -> tuple[Floats, Integers]:
        """Look again from the ship's centre, flipped as well; at long ones, at half scale too."""
        if not len(glances):
            return NO_SHIPS, origins
        ships = self._look(view, self._near(glances, origins), _UP_TO_FOUR_TIMES)
        size_px = self.scorer.size_px
        long = (ships[:, LENGTH] > _LONG * size_px) & self._is_promising(ships)
        # A hull that was `seen` from near one end may show neither end from its middle.
        long |= (ships[:, LENGTH] > _ENDLESS * size_px) & seen
        if long.any():
            ships[long] = self._with_wide_view(view, ships[long], origins[long])
        ships[:, :2] = np.clip(ships[:, :2], origins - self.shift_px, origins + self.shift_px)
        accepted = ships[:, SCORE] >= self.threshold
        return ships[accepted], origins[accepted]

    def _with_wide_view(self, view: View, close: Floats, origins: Integers) -> Floats:
        """Long ships, after another look at half scale."""
        size_px = self.scorer.size_px
        wide = self._look(view, self._near(close, origins), _FLIPPED, shrink=2)
        # From near one end of a hull, even the wide view falls short of the middle. And the very
        # longest ships are measured by it alone.
        far = np.hypot(*(wide[:, :2] - close[:, :2]).T) > size_px / 10
        far |= wide[:, LENGTH] > _VERY_LONG * size_px
        wide[far] = self._look(view, self._near(wide[far], origins[far]), _TWICE, shrink=2)
        trust = np.clip((wide[:, LENGTH] / size_px - 0.85) / 0.2, 0, 1)
        close[:, LENGTH] += trust * (wide[:, LENGTH] - close[:, LENGTH])
        # Only the wide view can place the centre along the hull; the close one is better across it.
        ahead = _ahead(close)
        along = ((wide[:, :2] - close[:, :2]) * ahead).sum(axis=1)
        close[:, :2] += (trust * along)[:, None] * ahead
        # Without its ends, a plain hull looks like a pier, so there the wide view may speak up.
        weight = _WIDE_WEIGHT * (1 + trust * (wide[:, SCORE] > close[:, SCORE]))
        close[:, SCORE] = sigmoid(
            (1 - weight) * logit(close[:, SCORE]) + weight * logit(wide[:, SCORE])
        )
        return close

    def _moored_alongside(self, view: View, ships: Floats, origins: Integers) -> Floats:
        """Two hulls side by side make one peak on the screener's map, so look on both sides."""
        abeam = _ahead(ships)[:, ::-1] * (-1, 1) * (ships[:, [WIDTH]] + 1)
        beside = np.concatenate([ships[:, :2] + abeam, ships[:, :2] - abeam])
        ships, origins = np.tile(ships, (2, 1)), np.tile(origins, (2, 1))
        taken = ~self._is_water(view, ships, beside, origins)
        ships, beside, origins = ships[taken], beside[taken], origins[taken]
        glances = self._look(view, self._near(beside, origins))
        # A glance is drawn towards the gap between the hulls, so the study starts from `beside`.
        apart = np.hypot(*(glances[:, :2] - ships[:, :2]).T) > 0.4 * ships[:, WIDTH]
        other = apart & (glances[:, SCORE] >= self.threshold / 2)
        return self._study(view, beside[other], origins[other])[0]

    def _is_water(
        self, view: View, ships: Floats, beside: Floats, origins: Integers
    ) -> NDArray[np.bool_]:
        """Whether a line beside each hull is far more like the sea beyond it than the hull is."""
        along = np.linspace(-0.35, 0.35, 12)[:, None, None] * ships[:, [LENGTH]] * _ahead(ships)
        across = np.array([0, 1.15, 2.2])[:, None, None] * (beside - ships[:, :2])
        steps = np.rint(ships[:, :2] + across[:, None] + along).astype(np.int64) - origins
        points = origins + np.clip(steps, 1 - self.reach_px, self.reach_px - 1) - view.origin
        patches = cut_chips(view.pixels, cuts_at(points, 2), 2)
        hull, line, sea = patches.reshape(*points.shape[:3], 4, 3).mean(axis=3)
        own, other = (np.square(part - sea.mean(axis=0)).sum(axis=(0, 2)) for part in (hull, line))
        return np.asarray(other < _PLAIN**2 * own)

    def _is_promising(self, ships: Floats) -> NDArray[np.bool_]:
        return ships[:, SCORE] >= min(_SECOND_LOOK, self.threshold)

    def _near(self, ships: Floats, origins: Integers) -> Integers:
        centres = np.rint(ships[:, :2]).astype(np.int64)
        return np.clip(centres, origins - self.shift_px, origins + self.shift_px)

    def _look(
        self, view: View, centres: Integers, turns: Sequence[Integers] = _ONCE, shrink: int = 1
    ) -> Floats:
        """What the verifier sees at each centre, averaged over groups of flips.

        A later group is spent only where the earlier ones leave doubt.
        """
        if not len(centres):
            return NO_SHIPS.copy()
        sums, counts = np.zeros((len(centres), 1 + GEOMETRY_CHANNELS)), np.zeros((len(centres), 1))
        doubted = np.arange(len(centres))
        for flips in turns:
            if len(doubted):
                sums[doubted] += self._logits(view, centres[doubted], flips, shrink).sum(axis=1)
                counts[doubted] += len(flips)
                doubted = np.flatnonzero(np.abs(sums[:, :1] / counts) < _SURE_LOGIT)
        means = sums / counts
        ships = np.column_stack([decode(means[:, 1:]), sigmoid(means[:, 0])])
        ships[:, :AXIS] *= shrink
        ships[:, :2] += centres
        if not self.measures:
            ships[:, LENGTH:SCORE] = np.nan
        return ships

    def _logits(self, view: View, centres: Integers, flips: Integers, shrink: int) -> Floats:
        """(centre, flip, channel): the score's logit, then geometry as for the unflipped chip."""
        cuts = cuts_at((centres - view.origin)[:, None], self.scorer.size_px, shrink, flips)
        outputs, shape = self.scorer.score(view.pixels, cuts), (len(centres), len(flips), -1)
        codes = outputs.get("geometry", np.zeros((len(cuts), GEOMETRY_CHANNELS))).reshape(shape)
        scores = outputs["score"].astype(float).reshape(shape)
        return np.concatenate([logit(scores), _unflip(codes, flips)], axis=-1)


def _ahead(ships: Floats) -> Floats:
    axis = np.radians(ships[:, AXIS])
    return np.stack([np.sin(axis), -np.cos(axis)], axis=-1)


def _unflip(codes: Floats, flips: Integers) -> Floats:
    """Geometry codes of flipped chips, as they would be for the chips as they lie in the frame."""
    return np.asarray((codes[..., None, :] @ _UNFLIP[flips])[..., 0, :])


def _undoing(flips: int) -> Floats:
    matrix = np.eye(GEOMETRY_CHANNELS)
    if flips & TRANSPOSE:
        matrix = matrix[:, [1, 0, 2, 3, 4, 5]] * (1, 1, 1, 1, -1, 1)
    across, down = (-1 if flips & mirror else 1 for mirror in (MIRROR_X, MIRROR_Y))
    return matrix * (across, down, 1, 1, 1, across * down)


_UNFLIP = np.stack([_undoing(flips) for flips in range(_ACROSS + 1)])
