"""The effects that the air, the sensor and the product's processing have on a clean picture."""

import cv2
import numpy as np
from numpy.random import Generator

from edgeship.datasets import painting
from edgeship.geometry import Box, Floats, Pixels

_AIR = ((214, 198, 184), (200, 200, 200), (168, 178, 192), (150, 156, 144), (226, 210, 196))


def degrade(rng: Generator, pixels: Pixels) -> Pixels:
    """Applies some of: glint, cloud, blur, sharpening, tone, haze, stripes, noise and JPEG."""
    if rng.random() < 0.12:
        pixels = _veil(pixels, _glint(rng, len(pixels)))
    if rng.random() < 0.15:
        pixels = _veil(pixels, _cloud(rng, len(pixels)))
    if rng.random() < 0.3:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.choice([0.4, 0.4, 0.9]) + rng.uniform(0, 0.7))
    if rng.random() < 0.45:
        amount = rng.uniform(0.2, 2.2 if rng.random() < 0.3 else 0.9)
        soft = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1, 2.5))
        pixels = cv2.addWeighted(pixels, 1 + amount, soft, -amount, 0)
    if rng.random() < 0.05:
        pixels = _misaligned(rng, pixels)
    tone = rng.random()
    if tone < 0.12:
        pixels = _stretched(rng, pixels)
    elif tone < 0.3:
        pixels = _dusty(rng, pixels)
    else:
        pixels = recolour(rng, pixels)
    if rng.random() < 0.1:
        pixels = _striped(rng, pixels)
    if rng.random() < 0.45:
        pixels = grainy(rng, pixels, rng.uniform(0.4, 6 if rng.random() < 0.15 else 2))
    if rng.random() < 0.12:
        return _underexposed(rng, pixels)
    return compress(rng, pixels) if rng.random() < 0.3 else pixels


def grainy(rng: Generator, pixels: Pixels, strength: float) -> Pixels:
    """Adds noise, which is either the same in all bands or different in each."""
    size = len(pixels)
    grain_px = rng.uniform(1, 1.8)
    bands = [painting.mottle(rng, size, size, grain_px) for _ in range(rng.choice([1, 3]))]
    return painting.to_pixels(pixels + np.float32(strength) * np.dstack(bands))


def compress(rng: Generator, pixels: Pixels) -> Pixels:
    """Passes the pixels through JPEG, at a random quality."""
    quality = (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96)))
    bgr = cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], quality)[1], cv2.IMREAD_COLOR)
    return np.ascontiguousarray(np.asarray(bgr)[..., ::-1])


def recolour(rng: Generator, pixels: Pixels) -> Pixels:
    """Changes the exposure, the white balance and the saturation, and often adds haze."""
    saturation = rng.uniform(0.6, 1.9 if rng.random() < 0.2 else 1.3)
    pixels = cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) / 3)
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, 0.18))
    levels = 255 * levels * (rng.normal(0.98, 0.08) + rng.normal(0, 0.025, 3))
    if rng.random() < 0.4:
        clarity = rng.uniform(0.18, 0.85) * rng.normal(1, 0.04, 3)
        levels = np.minimum(levels * rng.choice([1, rng.uniform(1, 1.5)]), 255)  # bright, arid land
        levels = clarity * levels + (1 - clarity) * painting.pick(rng, _AIR, 0.05)
        levels += rng.uniform(0, 1) * np.clip(250 - levels.max(), 0, 25)
    return np.asarray(cv2.LUT(pixels, painting.to_pixels(levels)[None]))


def black_out(rng: Generator, pixels: Pixels) -> Pixels:
    """Blacks out some sides of the picture, as the pipeline does beyond a frame's edge."""
    size = len(pixels)
    pixels = pixels.copy()
    if rng.random() < 0.2:  # land that a mask took out
        pixels[painting.mottle(rng, size, size, rng.uniform(50, 150)) > rng.uniform(0.2, 1.2)] = 0
        return pixels
    axis = rng.choice([0, 90, 180, 270]) if rng.random() < 0.65 else rng.uniform(0, 360)
    for turn in rng.permutation([0, 90, 180, 270])[: rng.choice([1, 1, 2, 2, 4])]:
        void = Box(size / 2, size / 2, 2 * size, size, axis + turn)
        void = void.moved(0, size / 2 + rng.uniform(0.08, 0.36) * size)
        cv2.fillConvexPoly(pixels, np.rint(void.corners()).astype(np.int32), (0, 0, 0))
    return pixels


def _dusty(rng: Generator, pixels: Pixels) -> Pixels:
    """Imitates a desert port: pale water, and all else squeezed into the last few levels."""
    saturation = rng.uniform(0.3, 0.9)
    pixels = cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) / 3)
    cast = np.multiply(painting.pick(rng, (*_AIR, _AIR[0], _AIR[-1]), 0.05), 1.0)
    cast /= cast.max()
    darkest, brightest = rng.uniform(70, 180) * cast, rng.uniform(225, 275) * cast**0.7
    curve = 1 - np.linspace(1, 0, 256)[:, None] ** rng.uniform(0.9, 2)
    return np.asarray(
        cv2.LUT(pixels, painting.to_pixels(darkest + (brightest - darkest) * curve)[None])
    )


def _stretched(rng: Generator, pixels: Pixels) -> Pixels:
    """Imitates a percentile stretch, which leaves water nearly black and land nearly white."""
    sample = pixels[::6, ::6].reshape(-1, 3)
    low, high = np.percentile(sample, (rng.uniform(2, 30), 98), axis=0)
    if rng.random() < 0.5:
        low, high = np.full(3, low.min()), np.full(3, high.max())
    gain = 255 / np.maximum(high - low, rng.uniform(90, 200))
    levels = (np.arange(256)[:, None] - low) * gain + rng.uniform(0, 50)
    return np.asarray(cv2.LUT(pixels, painting.to_pixels(levels.clip(1))[None]))


def _underexposed(rng: Generator, pixels: Pixels) -> Pixels:
    """Imitates a dark frame, stored in few levels and then brightened in part or in full."""
    gain = rng.uniform(0.22, 0.6)
    dark = cv2.convertScaleAbs(pixels, alpha=gain)
    dark = compress(rng, dark) if rng.random() < 0.5 else dark
    return np.asarray(cv2.convertScaleAbs(dark, alpha=rng.uniform(0.55, 1.1) / gain))


def _striped(rng: Generator, pixels: Pixels) -> Pixels:
    """Adds the stripes of a push-broom sensor, each of whose detectors has its own gain."""
    gains = rng.normal(1, rng.uniform(0.01, 0.07), (len(pixels), rng.choice([1, 3])))
    across: Floats = np.expand_dims(gains.astype(np.float32), int(rng.integers(2)))
    return painting.to_pixels(across * pixels)


def _misaligned(rng: Generator, pixels: Pixels) -> Pixels:
    step = rng.integers(-1, 2, 2)
    return np.dstack([np.roll(pixels[..., n], (n - 1) * step, (0, 1)) for n in range(3)])


def _veil(pixels: Pixels, opacity: Floats) -> Pixels:
    return painting.to_pixels(pixels + (240 - pixels.astype(np.float32)) * opacity[..., None])


def _glint(rng: Generator, size: int) -> Floats:
    crests = painting.mottle(rng, size, size * 2, rng.uniform(2, 5))[:, ::2]
    return np.clip((crests - rng.uniform(0, 2)) * rng.uniform(0.03, 0.2), 0, 0.5)


def _cloud(rng: Generator, size: int) -> Floats:
    grain = rng.uniform(18, 90)
    depth = sum(painting.mottle(rng, size, size, grain / 2.2**i) / 2**i for i in range(3))
    return np.asarray(np.clip((depth - rng.uniform(0, 1.4)) * rng.uniform(0.15, 0.7), 0, 0.72))
