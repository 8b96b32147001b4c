"""Estimates thick cloud in a frame that has no mask, from bright, white and smooth pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeship.frames.radiometry.reflectance import stored_white
from edgeship.frames.radiometry.tone import Units, brightness_of, dark_level, percentile
from edgeship.frames.sources.source import Booleans, Values
from edgeship.geometry import Floats

# Levels of an 8-bit picture.
_THICK_LEVEL = 165
_SHADED_LEVEL = 100  # the darkest shading of an overcast sky
# Reflectances.
_ABOVE_WATER = 0.04  # what cloud adds to water
_BRIGHTEST_WATER = 0.22  # no water reaches this in all its bands
_DARKEST_SHADE = 0.04  # of an overcast sky
_SHADE = 0.09  # the usual shading of an overcast sky
_FLAT_WATER = 0.01  # the darkest pixels differ by less than this if they are water
_LEAST_SHADING = 0.06  # an overcast sky varies by more than this, and the glint on a sea by less
# Ratios of blue to red. Sand, mud and dust are redder than cloud, and water is bluer.
_REDDEST = 0.85
_REDDEST_PICTURE = 0.92  # a picture's tone curve draws the bands of bright things together
_REDDEST_ADDED = 0.8  # of the light that is added to the water's
_BLUEST = 1.5
# Shares of green. Roofs and streets exceed them.
_GREENEST = 0.07  # how far green may lie above the mean of red and blue
_LEAST_GREEN = 0.25  # how far it may lie below
_ROUGHEST = 0.5  # how far it may lie from a neighbour's green


@dataclass(frozen=True)
class CloudTest:
    """Thresholds that tell cloud. They apply to `gains × stored value + offsets`.

    thick: the level that thick cloud reaches in all bands.
    shaded: the level that the shaded parts of an overcast sky reach.
    reddest: the lowest ratio of blue to red that cloud may have.
    water: the red, green and blue of the water, with the haze that lies over everything.
    """

    thick: float
    shaded: float
    gains: tuple[float, ...] = (1, 1, 1)
    offsets: tuple[float, ...] = (0, 0, 0)
    reddest: float = _REDDEST
    water: tuple[float, ...] = (0, 0, 0)

    def thick_at(self, values: Values, probes: tuple[slice, slice], apart_px: int) -> Booleans:
        """Returns which probes are thick cloud, comparing each with pixels `apart_px` away."""
        is_thick = self._reaches(values[probes], self.thick)
        places = np.flatnonzero(is_thick)
        if not len(places):
            return is_thick
        rows, columns = np.divmod(places, is_thick.shape[1])
        y, x = probes[0].start + probes[0].step * rows, probes[1].start + probes[1].step * columns
        bands = self._calibrated(values[y, x])
        is_cloud = _is_white(bands, self.thick, self.reddest)
        # Haze is blue, and makes sand and roofs look white. What cloud adds to it is white too.
        is_cloud &= bands[2] - self.water[2] >= _REDDEST_ADDED * (bands[0] - self.water[0])
        for down, across in ((apart_px, 0), (0, apart_px)):
            beside = values[np.maximum(y - down, 0), np.maximum(x - across, 0), 1]
            is_cloud &= _is_smooth(bands[1], self.gains[1] * beside + self.offsets[1])
        is_thick[rows, columns] = is_cloud
        return is_thick

    def shaded_at(self, pixels: Values) -> Booleans:
        """Returns which RGB pixels may be part of an overcast sky."""
        is_shaded = self._reaches(pixels, self.shaded)
        if is_shaded.any():
            is_shaded[is_shaded] = _is_white(
                self._calibrated(pixels[is_shaded]), self.shaded, self.reddest
            )
        return is_shaded

    def _reaches(self, pixels: Values, level: float) -> Booleans:
        """Tests the stored blue band alone, which is quick and rules out most clear pixels."""
        lowest = (level - self.offsets[2]) / self.gains[2]
        if float(lowest).is_integer():
            lowest = int(lowest)  # so that NumPy need not convert integer pixels
        return np.asarray(np.greater_equal(pixels[..., 2], lowest, order="C"))

    def _calibrated(self, pixels: Values) -> Floats:
        """Applies the gains and offsets, and turns (pixel, band) into (band, pixel)."""
        bands = pixels.T.astype(np.float64, order="C")
        return np.asarray(bands * np.array(self.gains)[:, None] + np.array(self.offsets)[:, None])


def picture_test(black: float = 0, white: float = 255) -> CloudTest:
    """Returns fixed cloud thresholds for a picture whose values run from `black` to `white`.

    They need no sample, so sensor lines and files agree.
    """
    gain = 255 / (white - black)
    return CloudTest(
        _THICK_LEVEL, _SHADED_LEVEL, (gain,) * 3, (-gain * black,) * 3, _REDDEST_PICTURE
    )


def fitted_test(patches: Floats, units: Units, zone_floors: Sequence[float] = ()) -> CloudTest:
    """Fits a test to the sample patches of a frame that is not an 8-bit picture.

    Values of unknown units are taken as `stored_white` has them. Cloud must also be half as
    bright again as the water, which holds in any units.
    """
    gains, offsets = np.array(units.scales, float), np.array(units.offsets, float)
    if units.are_plain and stored_white(percentile(patches * gains, 99)) > 1:
        gains = np.ones(3)  # the scale does not lead to a reflectance
    white = stored_white(percentile(patches * gains + offsets, 99))
    gains, offsets = gains / white, offsets / white
    if gains.min() <= 0:
        return CloudTest(np.inf, np.inf)
    reflectances = patches * gains + offsets
    darkest = dark_level(reflectances, percent=0.5)
    if _is_all_cloud(reflectances, darkest):
        thick = _SHADE
        shaded = min(_SHADE, float(darkest.min()) / 2)
        darkest = np.zeros(3)
    else:
        water = float(darkest.mean())
        # A zone's floor lies halfway between the darkest water and its own, under haze.
        hazy = (2 * float(np.mean(floor * gains + offsets)) - water for floor in zone_floors)
        limit = max(_BRIGHTEST_WATER, 2 * water)
        water = max([water, *(level for level in hazy if level < limit)])
        # Over an evenly dark sea, with no glint or mud to confuse it with, thinner cloud shows.
        unevenness = percentile(brightness_of(reflectances), 50) - water
        margin = max(float(np.clip(2 * unevenness, _ABOVE_WATER / 2, _ABOVE_WATER)), water / 2)
        thick = max(water, 0) + margin
        shaded = max(water, 0) + margin / 2
    return CloudTest(
        thick, shaded, tuple(gains.tolist()), tuple(offsets.tolist()), water=tuple(darkest.tolist())
    )


def _is_all_cloud(reflectances: Floats, darkest: Floats) -> bool:
    """Returns whether even the darkest thing in a sample is cloud, and not water.

    It is if it is white and too bright for water. Under a thinner sky, nearly all is white and
    smooth, and the darkest pixels are the tail of its shading, where water would be flat.
    """
    if _is_white(darkest, _BRIGHTEST_WATER, _REDDEST_PICTURE):
        return True
    if darkest.min() < _DARKEST_SHADE:
        return False
    bands = np.moveaxis(reflectances, -1, 0)
    green = bands[1]
    is_cloud = _is_white(bands, 0)[:, 1:] & _is_smooth(green[:, 1:], green[:, :-1])
    is_shaded = percentile(green, 90) - percentile(green, 10) > _LEAST_SHADING
    is_flat = percentile(green, 2.5) - darkest[1] < _FLAT_WATER
    return bool(is_cloud.mean() > 0.9 and is_shaded and not is_flat)


def _is_white(bands: Floats, lowest: float, reddest: float = _REDDEST) -> Booleans:
    red, green, blue = bands
    with np.errstate(invalid="ignore", over="ignore"):
        excess = green - (red + blue) / 2
        is_grey = (excess <= _GREENEST * green) & (excess >= -_LEAST_GREEN * green)
        is_grey &= (blue >= reddest * red) & (blue <= _BLUEST * red)
    return np.asarray(is_grey & (red >= lowest) & (blue >= lowest))


def _is_smooth(green: Floats, beside: Floats) -> Booleans:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.abs(green - beside) <= _ROUGHEST * green)
