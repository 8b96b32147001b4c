"""One curve for each frame, from its values to the 8-bit picture that the model knows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edgeship.frames.source import Values
from edgeship.geometry import Floats, Pixels

# How water and the brightest land look in Planet's visual product.
_WATER = np.array([56, 74, 72], np.float32)
_HEADROOM = 180.0
# 8-bit pictures are stored in wider types multiplied by one of these.
_STRETCHES = (1 / 255, 1, 257, 256, 16, 4095 / 255, 4, 10000 / 255)


@dataclass(frozen=True)
class Tone:
    """`curve` maps (…, 3) values to levels from 0 to 255; None leaves 8-bit values as they are."""

    description: str
    dtype: np.dtype[Any]
    curve: Callable[[Floats], Floats] | None = None

    def apply(self, values: Values) -> Pixels:
        if self.curve is None:
            return values
        if self.dtype.kind == "f" or self.dtype.itemsize > 2:
            return self._levels(values)
        codes = values.view(self.dtype.str.replace("i", "u"))
        pixels = np.empty(values.shape, np.uint8)
        for band, table in enumerate(self._tables):
            pixels[..., band] = table.take(codes[..., band])
        return pixels

    @cached_property
    def _tables(self) -> Pixels:
        codes = np.arange(256**self.dtype.itemsize).astype(self.dtype)
        return np.ascontiguousarray(self._levels(np.repeat(codes[:, None], 3, axis=1)).T)

    def _levels(self, values: Values) -> Pixels:
        assert self.curve is not None
        with np.errstate(invalid="ignore", over="ignore"):  # NaN is no-data, and is blacked out
            # Level 0 is kept for no-data.
            levels: Floats = np.clip(self.curve(values.astype(np.float32)) + 0.5, 1, 255)
            return levels.astype(np.uint8)


def fixed_tone(dtype: np.dtype[Any], scale: tuple[float, float] | None) -> Tone | None:
    """The curve, wherever it can be known without looking at the pixels."""
    if scale:
        return _linear(dtype, *scale, "from --scale")
    return Tone("8-bit, unchanged", dtype) if dtype == np.uint8 else None


def _linear(dtype: np.dtype[Any], black: float, white: float, reason: str) -> Tone:
    gain = 255 / (white - black)
    return Tone(
        f"linear from {black:g} to {white:g}, {reason}", dtype, lambda v: (v - black) * gain
    )


def fit_tone(sample: Values) -> Tone:
    """A curve for a frame with these valid pixels, shaped (count, 3), in reading order.

    A percentile stretch would turn open sea into full-scale noise. Here the gain follows the
    brightness of the water, which is the darkest thing in the frame, and land only bends the top.
    """
    dtype, values = sample.dtype, sample.astype(np.float64)
    if not len(values):
        return _linear(dtype, 0, 255, "as there is no data")
    for stretch in _STRETCHES:
        if _is_stretched_8_bit(sample, stretch):
            return _linear(dtype, 0, 255 * stretch, "as the values are those of an 8-bit picture")

    dark = np.percentile(values, 3, axis=0)
    above = (values - dark).mean(axis=1)
    steps = np.abs(np.diff(above))[above[1:] <= np.percentile(above, 15)]
    noise = np.median(steps) if len(steps) else 0.0
    bright = max(np.percentile(above, 99), 1e-30)
    # Corrected reflectance can put water at zero or below, where its noise has to stand in.
    gain = _WATER.mean() / max(dark.mean(), 25 * noise, bright / 40)
    gain = np.clip(_HEADROOM / bright, gain, 1.4 * gain)
    bend = max(0.0, gain / _HEADROOM - 1 / bright)
    water, gain, bend = dark.astype(np.float32), np.float32(gain), np.float32(bend)

    def curve(values: Floats) -> Floats:
        lit = values - water
        return np.asarray(_WATER + gain * lit / (1 + bend * np.maximum(lit, 0)))

    levels = ", ".join(f"{level:.6g}" for level in dark)
    return Tone(f"fitted: water at {levels}; gain {gain:.6g}; bend {bend:.6g}", dtype, curve)


def _is_stretched_8_bit(sample: Values, stretch: float) -> bool:
    if sample.min() < 0 or not 16 * stretch < sample.max() < 255.01 * stretch:
        return False
    values = sample[:: len(sample) // 20_000 + 1].astype(np.float64)
    rounded_to_whole = stretch > 1 and stretch % 1 > 0
    error = np.abs(values - np.rint(values / stretch) * stretch).max()
    return bool(error < (1 if rounded_to_whole else 2e-3 * min(stretch, 1)))
