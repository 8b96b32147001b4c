"""Tells whether a sample of rows has stripes, and estimates the gain of each column from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.ma import MaskedArray

from edgeship.frames.sources.source import Booleans, Values
from edgeship.geometry import Floats

_FEWEST_ROWS = 16
# Stripes are sought in so many groups of adjacent columns, spread across the frame.
_PROBES, _PROBE_PX = 16, 10
_FAINTEST_STRIPES = 0.014  # as a contrast
_LEAST_CLARITY = 2.5  # how many times that contrast must exceed the scene's

_SURROUNDINGS_PX = 7
_SHADING_PX = 41  # any slower change across the frame is left as it is
_MOST_STEPS_IN_A_GAIN = 3


@dataclass(frozen=True)
class Contrast:
    """The median contrast of a column with its neighbours, in each band.

    A stripe sets a column off from both, and equally in a sample's upper and lower half. A scene
    seldom does that, and not in most columns. Over rough land a sample may be neither striped nor
    clean.
    """

    of_stripes: Floats
    of_scene: Floats

    @property
    def striped_bands(self) -> Booleans:
        is_clear = self.of_stripes > _LEAST_CLARITY * self.of_scene
        return is_clear & (self.of_stripes > _FAINTEST_STRIPES)

    @property
    def is_clean(self) -> bool:
        return bool(self.of_stripes.max() <= _FAINTEST_STRIPES)


@dataclass(frozen=True)
class Measurement:
    """The stripes in one sample.

    steps: for each (column, band), the logarithm of the next column's gain over its own. It is
        masked where the sample has no data, and 0 in a band without stripes.
    levels: the median value of each band.
    """

    steps: MaskedArray
    levels: Floats


def contrast_of(sample: Values) -> Contrast | None:
    """Returns the contrast of a few columns, or None if the sample is too small or blank."""
    count, width_px, _ = sample.shape
    if width_px < _SHADING_PX:
        return None
    places = min(_PROBES, width_px // _PROBE_PX)
    groups = sample[:, : width_px - width_px % places].reshape(count, places, -1, 3)
    with np.errstate(all="ignore"):
        probes = groups[:, :, :_PROBE_PX].astype(np.float32)  # (row, probe, column, band)
        # Fills and saturation have no contrast at all.
        probes = probes[(np.abs(probes[:, :, 0] - probes[:, :, 1]) > 0).any(axis=(1, 2))]
        if len(probes) < _FEWEST_ROWS:
            return None
        half = len(probes) // 2
        sums = np.array([probes[:half].sum(axis=0), probes[half:].sum(axis=0)])
        contrasts = 2 * sums[:, :, 1:-1] / (sums[:, :, :-2] + sums[:, :, 2:]) - 1
    upper, lower = np.where(np.isfinite(contrasts), contrasts, 0).reshape(2, -1, 3)
    has_contrast = np.logical_and(upper, lower).any(axis=1)
    if 4 * np.count_nonzero(has_contrast) < len(has_contrast):
        return None
    upper, lower = upper[has_contrast], lower[has_contrast]
    ranked = np.sort(np.abs([upper + lower, upper - lower]) / 2, axis=1)
    return Contrast(*ranked[:, len(upper) // 2])  # the medians; NumPy's own is far slower


def measure(sample: Values, is_striped: Booleans, is_usable: Booleans) -> Measurement:
    """Measures each step in the third of the rows where its surroundings are smoothest.

    That is most often water, and not a hull or a roof.
    """
    steps = np.diff(np.log(np.where(is_usable, sample, np.nan), dtype=np.float32), axis=1)
    red, green, blue = np.moveaxis(np.square(np.nan_to_num(steps)), -1, 0)
    padded = np.pad(red + green + blue, ((0, 0), (_SURROUNDINGS_PX // 2,) * 2), "edge")
    roughness = sliding_window_view(padded, steps.shape[1], axis=1).sum(axis=1)
    roughness[np.isnan(steps[..., is_striped.argmax()])] = np.inf
    smoothest = np.argsort(roughness, axis=0)[: len(sample) // 3, :, None]
    means = np.ma.masked_invalid(np.take_along_axis(steps, smoothest, axis=0)).mean(axis=0)
    usable = (sample[..., band][is_usable[..., band]] for band in range(3))
    levels = [np.median(values) if len(values) else 0 for values in usable]
    return Measurement(means * is_striped, np.array(levels, np.float32))


def log_gains_of(measurements: Sequence[Measurement]) -> MaskedArray:
    """Returns the logarithm of each (column, band)'s gain, against the columns around it.

    The median of several measurements outvotes a quay or a coast in one of them.
    """
    steps = np.ma.median(np.ma.stack([each.steps for each in measurements]), axis=0)
    profile = np.cumulative_sum(steps.filled(0), axis=0, include_initial=True)
    window = np.hanning(_SHADING_PX)
    padded = np.pad(profile, ((_SHADING_PX // 2,) * 2, (0, 0)), "reflect")
    shading = sliding_window_view(padded, _SHADING_PX, axis=0) @ (window / window.sum())
    # A quay that runs down all rows makes a far larger step than any detector does.
    largest = _MOST_STEPS_IN_A_GAIN * np.ma.median(np.abs(steps), axis=0).filled(0)
    is_unknown = np.pad(np.ma.getmaskarray(steps), ((0, 1), (0, 0)), "edge")
    return MaskedArray(np.clip(profile - shading, -largest, largest), is_unknown)
