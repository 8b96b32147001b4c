"""The tone for calibrated frames: one fixed curve of the reflectance above the water's.

A curve that is fitted to each frame burns out the quays of a bright port and the hulls on a dark
sea. This one does not, and it gives a crop the same look as its whole tile.
"""

import numpy as np

from edgeship.frames.radiometry.tone import WATER, Tone, Units, dark_level, percentile
from edgeship.geometry import Floats

# The curve is logarithmic. A faint boat, 0.005 above the water, gains 7 levels, and cloud is white.
_LEVELS = 67.0
_KNEE = 0.045
# Sentinel-2's true-colour pictures are linear, and white at a reflectance of 0.2 to 0.36.
PICTURE_WHITE = 0.3
# Whole numbers are white at 10,000, unless they are brighter than cloud: then they fill 16 bits.
_STORED_WHITE = 10_000
_BRIGHTEST_STORED = 18_000
_FULL_RANGE = 65_535
_BRIGHTEST = 3.0
_BRIGHTEST_WATER = 0.5
_CLEAR_WATER = np.array([0.05, 0.07, 0.09])  # at its brightest, in red, green and blue
_FAR_DARKER = 0.04
_REDDER = 0.02


def to_levels(above_water: Floats) -> Floats:
    """Converts RGB reflectances above the water's to levels from 0 to 255.

    What is darker than the water nears black without reaching it.
    """
    knees = above_water / np.float32(_KNEE)
    brighter = np.float32(_LEVELS) * np.log1p(np.maximum(knees, 0))
    return np.asarray(brighter + WATER * np.exp(np.minimum(knees, 0) * _LEVELS / WATER))


def from_levels(levels: Floats) -> Floats:
    """Converts levels to reflectances above the water's. It is the inverse of `to_levels`."""
    brighter = np.expm1(np.maximum(levels - WATER, 0) / _LEVELS)
    darker = np.log(np.clip(levels, 1, WATER) / WATER) * WATER / _LEVELS
    return np.asarray(np.float32(_KNEE) * (brighter + darker))


def stored_white(bright: float) -> float:
    """Guesses the stored value of a reflectance of 1, from a frame's 99th percentile."""
    if bright <= _BRIGHTEST:
        return 1
    return _STORED_WHITE if bright <= _BRIGHTEST_STORED else _FULL_RANGE


def reflectance_tone(patches: Floats, units: Units, stretch: float | None) -> Tone | None:
    """Returns the curve for a frame's patches, or None if its values are not reflectances.

    Taking away the water's own level also takes away any offset, and most of the haze of an
    uncorrected product. `stretch` is as `picture_stretch` gives it.
    """
    scales = np.array(units.scales, float)
    if stretch:
        steps = np.full(3, PICTURE_WHITE / (255 * stretch))
    else:
        bright = percentile(patches * scales, 99)
        steps = scales / stored_white(bright)
    if steps.min() <= 0:
        return None
    water = _water_level(patches, steps, zeros=-np.array(units.offsets) / scales)
    if (steps * water).min() > _BRIGHTEST_WATER:
        return None
    dark = water.astype(np.float32)
    gains = steps.astype(np.float32)
    levels = ", ".join(f"{level:.6g}" for level in water)
    description = f"reflectance above the water: water at {levels}; {steps.mean():.3g} a unit"
    return Tone(description, lambda values: to_levels((values - dark) * gains))


def _water_level(patches: Floats, steps: Floats, zeros: Floats) -> Floats:
    """Returns the stored red, green and blue of the water.

    `zeros` are the stored values for no light, and `steps` the reflectance of one stored unit. The
    water is the darkest 3%, unless there is less of it than that: a canal, or a gap in the cloud.
    """
    water = dark_level(patches)
    darkest = dark_level(patches, percent=0.2)
    if (steps * (water - darkest)).mean() > _FAR_DARKER:
        water = darkest
    red, _, blue = steps * (water - zeros)
    if red > blue + _REDDER:  # sand or mud, beside which clear water may lie outside the sample
        return np.asarray(np.minimum(water, zeros + _CLEAR_WATER / steps))
    return water
