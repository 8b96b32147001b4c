"""Describes how a frame is prepared for a model. Training sets it, and the bundle records it."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

ToneName = Literal["fitted", "dehazed", "reflectance"]
MOST_ENLARGEMENT = 4


@dataclass(frozen=True)
class Preprocessing:
    """The size of the pixels that a model sees, and their tone. docs/frames.md explains the tones.

    pixel_size_m: that of the frames that the model is made for. A frame that states no size is
        taken to have this one.
    enlargement: how many times such frames are enlarged for the model. Under 1, they are shrunk.
    """

    pixel_size_m: float
    enlargement: float = 1
    tone: ToneName = "fitted"

    def __post_init__(self) -> None:
        if not 0 < self.pixel_size_m < 1000:
            raise ValueError("its pixel size is not within 0 to 1000 m")
        if not 0 < self.enlargement <= MOST_ENLARGEMENT:
            raise ValueError(f"its enlargement is not above 0 and up to {MOST_ENLARGEMENT}")
        if self.tone not in get_args(ToneName):
            raise ValueError(f"its tone is not one of {', '.join(get_args(ToneName))}")

    def is_like(self, other: "Preprocessing") -> bool:
        """Returns whether both give the same pixels to a frame that does not look hazy."""
        is_same_tone = self.tone == other.tone or {self.tone, other.tone} == {"fitted", "dehazed"}
        return is_same_tone and replace(self, tone=other.tone) == other

    @property
    def scanned_m(self) -> float:
        """The size of the pixels that the networks see."""
        return self.pixel_size_m / self.enlargement

    @property
    def detail_m(self) -> float:
        """The size of the finest detail that reaches the networks."""
        return max(self.pixel_size_m, self.scanned_m)
