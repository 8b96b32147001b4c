"""The settings for a stage's looks at a candidate. They are tuning, so a bundle carries them.

A look is one scoring of a candidate, in one flip and at one scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass

MIRROR_X, MIRROR_Y, TRANSPOSE = 1, 2, 4
ALL_FLIPS = MIRROR_X | MIRROR_Y | TRANSPOSE
_MAX_LOOKS = 8


def are_flips(flips: Sequence[object]) -> bool:
    """Returns whether there are 1 to 8, each a sum of `MIRROR_X`, `MIRROR_Y` and `TRANSPOSE`."""
    are_sums = all(isinstance(flip, int) and 0 <= flip <= ALL_FLIPS for flip in flips)
    return are_sums and 0 < len(flips) <= _MAX_LOOKS


@dataclass(frozen=True)
class Looks:
    """The settings for test-time augmentation in a stage that measures ships.

    docs/pipeline.md explains each. Lengths without a unit are shares of the chip's side. The
    defaults are those of format 1, whose manifests have no looks.
    """

    flips: tuple[tuple[int, ...], ...] = ((0, ALL_FLIPS), (MIRROR_X | MIRROR_Y, TRANSPOSE))
    measuring_flips: tuple[int, ...] = ()
    sure_logit: float = 1.0
    second_look: float = 0.15
    shift: float = 0.4
    long: float = 0.8
    endless: float = 1.1
    very_long: float = 1.4
    wide_trusted: tuple[float, float] = (0.85, 1.05)
    wide_weight: float = 0.25
    plain_water: float = 0.1
    gap_px: float = 1.0
    abreast: int = 1
    fore_and_aft: float = 0.0
    same_ship_px: float = 0.0
    least_beam: float = 0.0
    length_exponent: float = 0.0
    boat: float = 0.0
    boat_score: float = 0.0
    # For a verifier that a judge follows:
    sure: float | None = None
    verifier_weight: float = 0.0

    def __post_init__(self) -> None:
        flips = [flip for group in (*self.flips, self.measuring_flips) for flip in group]
        scores = (self.second_look, self.boat_score, self.sure or 0)
        merging = (self.least_beam, self.length_exponent)
        shares = (*scores, *merging, self.plain_water, self.verifier_weight)
        lengths = (self.boat, self.long, self.endless, self.very_long, *self.wide_trusted)
        trusted = self.wide_trusted
        checks = {
            "flips": self.flips and all(self.flips) and are_flips(flips),
            "shares": all(0 <= share <= 1 for share in shares),
            "lengths": all(0 <= length <= 16 for length in lengths),
            "wide_trusted": len(trusted) == 2 and trusted[0] < trusted[1],
            "shift and wide_weight": 0 <= self.shift <= 0.5 and 0 <= self.wide_weight <= 0.5,
            "fore_and_aft": 0 <= self.fore_and_aft <= 0.5,
            "sure_logit": self.sure_logit >= 0,
            "distances": 0 <= self.gap_px <= 16 and 0 <= self.same_ship_px <= 16,
            "abreast": isinstance(self.abreast, int) and 0 <= self.abreast <= 4,
        }
        if wrong := [name for name, holds in checks.items() if not holds]:
            raise ValueError(f"the looks are out of range in their {' and '.join(wrong)}")
