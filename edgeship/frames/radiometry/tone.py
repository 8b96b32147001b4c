"""Tone curves, which map a frame's values to the kind of 8-bit picture the model was trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgeship.frames.sources.source import Booleans, Values
from edgeship.geometry import Floats, Pixels

# How water and the brightest land look in Planet's visual product.
WATER = np.array([56, 74, 72], np.float32)
_HEADROOM = 180.0
# 8-bit pictures are stored in wider types multiplied by one of these.
_STRETCHES = (1 / 255, 1, 257, 256, 16, 4095 / 255, 4, 10000 / 255)
# The model knows no water that is darker than this, in the mean of its bands.
DARKEST_WATER = 30
FAINTEST_HAZE = 100  # haze lifts even the deepest shadows over this level
_THICKEST_HAZE = 200  # any brighter water is cloud or ice
_MOST_SHADING = 10  # levels; water is flat, and cloud is not
LEAST_BLUE = 0.8  # of the red in dusty haze; sand and mud have less
_MOST_HAZE_GAIN = 2.5
# An underexposed picture of haze has nothing as bright as this, and its water is nearly grey.
_DIMMEST_HIGHLIGHT = 175
_LEAST_GREYNESS = 0.8  # the water's darkest band over its brightest
# The gain that suits land, as a multiple of a straight line's from the water to the brightest land.
_LAND_SLOPE = 1.5
_STEEPEST = 2.0
# That gain may raise the water's own by a factor of up to _LEAST_LIFT, or up to _MOST_LIFT as long
# as the water's noise stays under _NOISIEST_WATER levels.
_LEAST_LIFT = 1.4
_MOST_LIFT = 4.0
_NOISIEST_WATER = 2.0

# Looked up at a time. NumPy widens each index to eight bytes, and these should stay in the cache.
_CHUNK_PX = 130_000


@dataclass(frozen=True)
class Tone:
    """A tone curve, with a description for the report.

    `curve` maps (…, 3) values to levels from 0 to 255. If it is None, 8-bit values stay as they
    are. `gain` is the slope at the water of a curve that was fitted to this frame's values, and 0
    for any other. `white` is the value from which a straight line gives 255.
    """

    description: str
    curve: Callable[[Floats], Floats] | None = None
    gain: float = 0
    white: float = np.inf
    _tables: dict[np.dtype[Any], Pixels] = field(default_factory=dict, compare=False, repr=False)

    @property
    def is_fitted(self) -> bool:
        return self.gain > 0

    def apply(self, values: Values, missing: Booleans | None = None) -> Pixels:
        """Maps values to 8-bit pixels. A `missing` band is made as bright as the pixel's others."""
        if self.curve is None:
            return values
        if values.dtype.kind == "f" or values.dtype.itemsize > 2:
            pixels = self._levels(values)
        else:
            pixels = self._looked_up(values)
        if missing is not None:
            _estimate_missing(pixels, missing)
        return pixels

    def _looked_up(self, values: Values) -> Pixels:
        """Maps values of 8 or 16 bits through a table for each band."""
        codes = values.view(values.dtype.str.replace("i", "u"))
        pixels = np.empty((3, *values.shape[:2]), np.uint8).transpose(1, 2, 0)
        tables = self._table(values.dtype)
        step = _CHUNK_PX // values.shape[1] + 1
        for top in range(0, len(values), step):
            for band, table in enumerate(tables):
                part = np.s_[top : top + step, :, band]
                table.take(codes[part], out=pixels[part], mode="wrap")
        return pixels

    def _table(self, dtype: np.dtype[Any]) -> Pixels:
        if dtype not in self._tables:
            codes = np.arange(256**dtype.itemsize).astype(dtype)
            self._tables[dtype] = self._levels(np.repeat(codes[:, None], 3, axis=1)).T.copy()
        return self._tables[dtype]

    def _levels(self, values: Values) -> Pixels:
        assert self.curve is not None
        with np.errstate(invalid="ignore", over="ignore"):  # NaN is no-data, and is blacked out
            # Level 0 is kept for no-data.
            levels: Floats = np.clip(self.curve(values.astype(np.float32)) + 0.5, 1, 255)
            return levels.astype(np.uint8)


UNCHANGED = Tone("8-bit, unchanged")
FOR_NO_DATA = Tone("linear from 0 to 255, as there is no data", lambda values: values)


@dataclass(frozen=True)
class Units:
    """The calibration that a file declares for red, green and blue: `scale × value + offset`."""

    scales: Sequence[float] = (1, 1, 1)
    offsets: Sequence[float] = (0, 0, 0)

    @property
    def are_plain(self) -> bool:
        """Whether stored values are in proportion to what they mean, alike in all bands."""
        return len(set(self.scales)) == 1 and self.scales[0] > 0 and not any(self.offsets)

    def apply(self, values: Floats) -> Floats:
        """Applies the calibration to RGB values, unless it is a mere common factor."""
        if self.are_plain:
            return values
        return values * np.array(self.scales, np.float32) + np.array(self.offsets, np.float32)


def given_tone(dtype: np.dtype[Any], scale: tuple[float, float] | None) -> Tone | None:
    """Returns the curve that is known without reading any pixels, if there is one."""
    if scale:
        return _linear_tone(*scale, "from --scale")
    return UNCHANGED if dtype == np.uint8 else None


def picture_stretch(patches: Floats) -> float | None:
    """Returns the factor by which an 8-bit picture was multiplied to give these values, if any."""
    values = patches[np.isfinite(patches)].astype(np.float64)
    highest = values.max()
    values = values[:: len(values) // 60_000 + 1]
    if values.min() < 0:
        return None
    for stretch in _STRETCHES:
        if 16 * stretch < highest < 255.01 * stretch:
            rounded_to_whole = stretch > 1 and stretch % 1 > 0
            error = np.abs(values - np.rint(values / stretch) * stretch).max()
            if error < (1 if rounded_to_whole else 2e-3 * min(stretch, 1)):
                return stretch
    return None


def percentile(values: Values, percent: float) -> float:
    """Returns the nearest-rank percentile, ignoring NaN. NumPy's is slower than a full sort."""
    ranked = np.sort(values, axis=None)
    count = int(np.searchsorted(ranked, np.nan))
    return float(ranked[round(percent / 100 * (count - 1))])


def brightness_of(values: Values) -> Floats:
    """Returns the mean of red, green and blue."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray((values[..., 0].astype(np.float32) + values[..., 1] + values[..., 2]) / 3)


def dark_level(patches: Floats, percent: float = 3) -> Floats:
    """Returns the red, green and blue of the darkest part of a frame, taken to be water."""
    levels = []
    for band in np.moveaxis(patches, -1, 0):
        lacking = np.isnan(band)
        if lacking.any():  # it goes missing where it falls below zero
            band = np.where(lacking, np.nanmin(patches if lacking.all() else band), band)
        levels.append(percentile(band, percent))
    return np.array(levels)


def choose_tone(patches: Floats, units: Units, stretch: float | None, is_8_bit: bool) -> Tone:
    """Chooses a curve from a frame's patches.

    An 8-bit picture, however it is stored, gets a fitted curve only if its water is darker than any
    that the model knows.
    """
    if stretch and dark_level(patches).mean() / stretch >= DARKEST_WATER:
        reason = "as the values are those of an 8-bit picture"
        return UNCHANGED if is_8_bit else _linear_tone(0, 255 * stretch, reason)
    return _fitted_tone(units.apply(patches), units, is_picture=bool(stretch))


def dehazing_tone(patches: Floats, stretch: float) -> Tone | None:
    """Returns a curve that takes the haze out of an 8-bit picture, or None if it has little.

    Haze blends a scene with white. The curve undoes that, and gives the water its usual colour.
    """
    levels = patches / np.float32(stretch)
    if is_underexposed_haze(levels):
        fitted = _fitted_tone(patches, Units(), is_picture=True)
        return fitted if fitted.gain * stretch > 1 else None  # or it would take contrast away
    water = dark_level(levels).astype(np.float32)
    if not _is_hazy(brightness_of(levels), water):
        return None
    gain = np.minimum((255 - WATER.mean()) / (255 - water.mean()), _MOST_HAZE_GAIN)

    def curve(values: Floats) -> Floats:
        levels = values / np.float32(stretch)
        # The second line keeps the detail of anything far darker, which the sample has missed.
        return np.asarray(np.maximum(WATER + gain * (levels - water), levels * WATER / water / 2))

    shown = ", ".join(f"{level:.0f}" for level in water)
    return Tone(f"dehazed: water at {shown} of 255; gain {gain:.3g}", curve)


def is_underexposed_haze(levels: Floats) -> bool:
    """Returns whether a short exposure has made hazy water as dark as clear water.

    Such a picture looks well lit, but its ships have a fraction of their contrast.
    """
    if np.nanmax(brightness_of(levels)) >= _DIMMEST_HIGHLIGHT:
        return False
    water = dark_level(levels)
    is_grey = water.min() >= _LEAST_GREYNESS * water.max()
    return bool(is_grey and DARKEST_WATER <= water.mean() < FAINTEST_HAZE)


def _is_hazy(brightness: Floats, water: Floats) -> bool:
    """Returns whether a picture shows water under haze, and not sand, a lagoon or cloud."""
    shadows, dark, dim = (percentile(brightness, percent) for percent in (0.1, 3, 15))
    red, _, blue = water
    is_water = dim - dark <= _MOST_SHADING and blue >= LEAST_BLUE * red and dark <= _THICKEST_HAZE
    return bool(is_water and min(shadows, *water) >= FAINTEST_HAZE)


def _linear_tone(black: float, white: float, reason: str) -> Tone:
    gain = 255 / (white - black)
    description = f"linear from {black:g} to {white:g}, {reason}"
    return Tone(description, lambda v: (v - black) * gain, white=white)


def _fitted_tone(patches: Floats, units: Units, is_picture: bool) -> Tone:
    """Fits a curve whose gain follows the brightness of the water, while land only bends its top.

    A percentile stretch would turn open sea into full-scale noise.
    """
    dark = dark_level(patches)
    above = brightness_of(patches) - np.float32(dark.mean())
    lacking = np.isnan(above)
    if lacking.any():
        above[lacking] = np.nanmean(patches[lacking] - dark, axis=-1)
    steps = np.abs(np.diff(above))[above[:, 1:] <= percentile(above, 15)]
    noise = percentile(steps, 50) if len(steps) else 0.0
    bright = max(percentile(above, 99), 1e-30)
    if is_picture:  # whoever stretched it made its brightest ship white already
        bright = max(bright, 0.7 * above.max())
    # Corrected reflectance can put water at zero or below, where its noise has to stand in.
    gain = WATER.mean() / max(float(dark.mean()), 25 * noise, bright / 40)
    # Haze brightens the water and adds no contrast, which the land and the noise then tell.
    quiet = _NOISIEST_WATER / max(noise, 1e-30)
    slope = 1 if is_picture else _LAND_SLOPE  # a picture has been given its bend
    gain = np.clip(
        slope * _HEADROOM / bright,
        gain,
        np.clip(quiet, _LEAST_LIFT * gain, _MOST_LIFT * gain),
    )
    if is_picture:
        gain = np.minimum(gain, _STEEPEST * _HEADROOM / bright)
    bend = max(0.0, gain / _HEADROOM - 1 / bright)
    water = dark.astype(np.float32)
    gain = np.float32(gain)
    bend = np.float32(bend)

    def curve(values: Floats) -> Floats:
        lit = units.apply(values) - water
        return np.asarray(WATER + gain * lit / (1 + bend * np.maximum(lit, 0)))

    levels = ", ".join(f"{level:.6g}" for level in dark)
    declared = "" if units.are_plain else ", after the declared scale and offset"
    description = f"fitted{declared}: water at {levels}; gain {gain:.6g}; bend {bend:.6g}"
    return Tone(description, curve, float(gain))


def _estimate_missing(pixels: Pixels, missing: Booleans) -> None:
    some = missing[..., 0] | missing[..., 1] | missing[..., 2]
    levels = pixels[some]
    present = ~missing[some]
    above = ((levels - WATER) * present).sum(axis=1) / np.maximum(present.sum(axis=1), 1)
    pixels[some] = np.where(present, levels, np.clip(WATER + above[:, None], 1, 255))
