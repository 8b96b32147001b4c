"""Decides whether a picture has the light to show ships, so night is not taken for empty sea."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from edgeship.frames.radiometry.runs import PixelRuns
from edgeship.frames.radiometry.tone import DARKEST_WATER, percentile
from edgeship.frames.sources.source import Rows
from edgeship.geometry import Floats

# In a picture that is all darker or all brighter than these, the model finds under half the ships.
DARKEST_DAY = 8
BRIGHTEST_DAY = 249
_WIDEST_LAMP_PX = 12


class Lighting(Enum):
    """How a picture is lit. Reports quote the values."""

    DAY = "day"
    PATCH = "a lit patch in a surround that is not quite black"
    NIGHT = "darkness"
    GLARE = "overexposure"


def is_nearly_all_dark(levels: Floats) -> bool:
    return percentile(np.fmax(levels[..., 1], levels[..., 2]), 95) <= DARKEST_DAY


def classify_lighting(
    levels: Floats, sample: Sequence[Rows], stretch: float, hull_px: int
) -> Lighting:
    """Classifies a picture's lighting.

    `levels` are the sample's patches from 0 to 255. The sample's own values are `stretch` times
    those.

    What is lit in a dark frame may be lamps, ships on water that a stretch made black, or a scene.
    """
    if percentile(levels, 1) >= BRIGHTEST_DAY:
        return Lighting.GLARE
    if not is_nearly_all_dark(levels):
        return Lighting.DAY
    lit = (PixelRuns.of(rows.values[..., 1] >= DARKEST_WATER * stretch) for rows in sample)
    lengths = np.concatenate([runs.lengths for runs in lit])
    if (lengths > hull_px).any():
        return Lighting.PATCH
    in_hulls_px = lengths[lengths > _WIDEST_LAMP_PX].sum()
    return Lighting.DAY if in_hulls_px > lengths.sum() / 4 else Lighting.NIGHT
