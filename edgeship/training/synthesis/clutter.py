"""Clutter that looks like vessels: glint, whitecaps, foam, rocks, clouds and forest tracks."""

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edgeship.datasets import painting
from edgeship.datasets.painting import pick
from edgeship.geometry import Floats, Pixels
from edgeship.training.synthesis.harbour import Harbour

_FOAM = ((236, 240, 234),)
_WOODS = ((56, 84, 46), (62, 78, 58), (78, 98, 56), (70, 72, 50))


def roughen(harbour: Harbour, share: float) -> None:
    """Covers the picture with a rough sea, with the probability `share`. Land is laid later."""
    rng = harbour.rng
    size = harbour.size
    if rng.random() > share:
        return
    wind_deg = rng.uniform(0, 180)
    light = np.zeros((size, size), np.float32)
    if rng.random() < 0.65:  # swell, and the sun's glint on it
        swell = _streaks(rng, size, rng.uniform(1.5, 7), rng.uniform(2, 9), wind_deg)
        light += np.maximum(swell, rng.uniform(-2, 1)) * rng.exponential(4)
    if rng.random() < 0.15:  # in full glint the sea is brighter than a hull, and as rough as land
        waves = _streaks(rng, size, rng.uniform(1.2, 3.5), rng.uniform(1, 2.5), wind_deg)
        light += waves * rng.uniform(6, 28) + rng.uniform(10, 100)
    if rng.random() < 0.55:  # whitecaps, and in a gale patches of foam as large as boats
        grain_px = rng.uniform(3, 6) if rng.random() < 0.35 else rng.uniform(1.3, 3)
        crests = _streaks(rng, size, grain_px, rng.uniform(1, 2.2), wind_deg)
        crests += 0.25 * painting.mottle(rng, size, size, 30)
        crests += 0.08 * grain_px * painting.mottle(rng, size, size, 1.8)
        caps = (crests - rng.uniform(2, 3.3)).clip(0, 1) * rng.uniform(30, 220)
        light += cv2.GaussianBlur(caps, (0, 0), harbour.blur_px + 0.2)
    if rng.random() < 0.2:  # lines of foam along a front, or what is left of old wakes
        front = _streaks(rng, size, rng.uniform(30, 90), rng.uniform(1, 6), rng.uniform(0, 180))
        patchy = (painting.mottle(rng, size, size, rng.uniform(5, 40)) + rng.uniform(-0.5, 1)).clip(
            0, 1.5
        )
        light += np.exp(-((front / rng.uniform(0.02, 0.07)) ** 2)) * patchy * rng.uniform(-8, 35)
    bands: list[Floats] = [light] * 3
    if rng.random() < 0.35:  # waves move between one band's exposure and the next
        bands = [np.roll(light, rng.integers(-1, 2, 2), (0, 1)) / 2 + light / 2 for _ in range(3)]
    image = harbour.canvas.image
    image.paste(Image.fromarray(painting.to_pixels(np.asarray(image) + np.dstack(bands))))


def rocks(harbour: Harbour) -> None:
    """Lays rocks off the shore and, most often, surf on both the rocks and the shore."""
    rng = harbour.rng
    size = harbour.size
    canvas = harbour.canvas
    land = np.asarray(canvas.taken) > 127
    offshore_px = cv2.distanceTransform((~land).astype(np.uint8), cv2.DIST_L2, 3)
    height = painting.mottle(rng, size, size, rng.uniform(3, 9))
    height = height + 0.4 * painting.mottle(rng, size, size, 2.5)
    height -= rng.uniform(0.6, 1.8) + offshore_px.clip(0, size) / rng.uniform(10, 60)
    reef = cv2.GaussianBlur((height * 3).clip(0, 1), (0, 0), harbour.blur_px + 0.2) * ~land
    _paste(canvas.image, pick(rng, painting.PAVING + painting.SCRUB, 0.2), reef)
    solid = np.maximum(reef, land)
    if rng.random() < 0.7:
        near = cv2.GaussianBlur(solid, (0, 0), rng.uniform(1, 3.5)) * (1 - solid)
        breaking = painting.mottle(rng, size, size, rng.uniform(4, 20)) + rng.uniform(0, 1)
        breaking += 0.4 * painting.mottle(rng, size, size, 2.5)
        _paste(canvas.image, pick(rng, _FOAM, 0.04), near * breaking * rng.uniform(1.5, 5))
    _paste(canvas.taken, 255, 4 * cv2.GaussianBlur(solid, (0, 0), 3))


def woods(rng: Generator, size: int) -> Pixels:
    """Paints land as smooth and dark as the sea, with tracks and clearings like wakes and boats."""
    crowns = painting.mottle(rng, size, size, rng.uniform(2, 5)) * rng.uniform(1, 4)
    hills = painting.mottle(rng, size, size, rng.uniform(15, 60)) * rng.uniform(2, 7)
    ground = np.add(pick(rng, _WOODS, 0.2), (crowns + hills)[..., None])
    image = Image.fromarray(painting.to_pixels(ground))
    course = painting.mottle(rng, size, size, rng.uniform(40, 120))
    course = course + rng.uniform(0, 0.15) * painting.mottle(rng, size, size, 14)
    off_course_px = course / (np.hypot(*np.gradient(course)) + 1e-4)
    open_to_sky = painting.mottle(rng, size, size, rng.uniform(6, 25)) / 2 + rng.uniform(0.1, 0.7)
    tracks = np.exp(-((off_course_px / rng.uniform(0.8, 2.2)) ** 2)) * open_to_sky
    clearings = painting.mottle(rng, size, size, rng.uniform(3, 10)) + hills / hills.std() / 2
    bare = np.maximum(tracks, clearings - rng.uniform(1.8, 3.2)).clip(0, 1)
    bare = cv2.GaussianBlur(bare, (0, 0), 0.8) * rng.uniform(0.25, 1)
    _paste(image, pick(rng, painting.PAVING + painting.SCRUB[1:]), bare)
    return np.asarray(image)


def cumulus(harbour: Harbour) -> None:
    """Lays clouds as small as ships, with their shadows. No vessel is laid under them."""
    rng = harbour.rng
    size = harbour.size
    canvas = harbour.canvas
    grain_px = rng.uniform(10, 45)
    stretch = rng.uniform(1, 2.5)
    wind_deg = rng.uniform(0, 180)
    depth = _streaks(rng, size, grain_px, stretch, wind_deg)
    for octave in (1, 2):
        depth += (
            painting.mottle(rng, size, size, grain_px / 2.2**octave) / rng.uniform(2, 4) ** octave
        )
    opacity = ((depth - rng.uniform(1.1, 2.2)) * rng.uniform(0.6, 3)).clip(0, 0.97)
    opacity = cv2.GaussianBlur(opacity, (0, 0), rng.uniform(0.6, 2.5))
    shadow = np.roll(opacity, rng.integers(-50, 50, 2), (0, 1)) * rng.uniform(0, 0.6)
    _paste(canvas.image, (8, 14, 18), shadow)
    _paste(canvas.image, pick(rng, ((246, 244, 240),), 0.04), opacity)
    _paste(canvas.taken, 255, 4 * opacity)


def _streaks(
    rng: Generator, size: int, grain_px: float, stretch: float, angle_deg: float
) -> Floats:
    """Returns smooth noise with a deviation of about 1, stretched along one direction."""
    side = int(1.5 * size / grain_px) + 4
    turn = cv2.getRotationMatrix2D((size / 2, size / 2), angle_deg, 1)
    turn[:, 2] += size / 4
    to_noise = turn / [[grain_px * stretch], [grain_px]]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    noise = rng.standard_normal((side, side), np.float32)
    return np.asarray(cv2.warpAffine(noise, to_noise, (size, size), flags=flags))


def _paste(image: Image.Image, colour: painting.Colour | int, opacity: Floats) -> None:
    image.paste(colour, mask=Image.fromarray(painting.to_pixels(255 * opacity)))
