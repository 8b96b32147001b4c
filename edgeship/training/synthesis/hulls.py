"""Real hulls, outlined in ship chips by their colour and cut out as sprites."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from edgeship.geometry import Box, Pixels


@dataclass(frozen=True)
class Hull:
    """The sprite of a hull. At `length_px` it is already as blurred as a real ship.

    The hull fills `width_share` of the sprite's width. The rest is the sensor's blur.
    """

    sprite: Image.Image
    length_px: float = math.inf
    width_share: float = 1.0


def beam_px(rng: Generator, length_px: float) -> float:
    """Returns a likely width for a hull, without blur. Small hulls are stubbier."""
    return length_px / rng.uniform(5.5, 8.2) + rng.uniform(0.4, 1.6)


def cut_out_hull(chip: Pixels) -> tuple[Box, Hull] | None:
    """Returns the box and sprite of the chip's central ship, if it is whole and on its own."""
    smooth = cv2.GaussianBlur(chip.astype(np.float32), (0, 0), 0.6)
    sea = np.median(smooth.reshape(-1, 3), axis=0)
    change = smooth - sea
    # A shadow is the sea's colour, only darker, and must not count as hull.
    darkening = np.minimum(change @ sea / (sea @ sea + 1), 0)
    contrast = np.linalg.norm(change - 0.8 * darkening[..., None] * sea, axis=-1)
    level = max(3.5 * np.median(contrast), 0.2 * np.percentile(contrast, 98), 9)
    mask = cv2.morphologyEx((contrast > level).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3)))
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3)), anchor=(1, 1))
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return None
    contour = max(contours, key=cv2.contourArea)
    (x, y), (side_a, side_b), angle = cv2.minAreaRect(contour)
    length, width = max(side_a, side_b) + 1, min(side_a, side_b) + 1
    if side_a > side_b:
        angle += 90
    box = Box(x + 0.5, y + 0.5, length, width, angle % 180)
    convex = cv2.convexHull(contour)
    size = len(chip)
    whole = contour.min() > 0 and contour.max() < size - 1
    centred = np.hypot(x - size / 2, y - size / 2) < 9
    solid = cv2.contourArea(contour) > 0.82 * cv2.contourArea(convex)
    if not (whole and centred and solid and length > 30 and 3.8 < length / width < 9):
        return None
    alpha = cv2.fillConvexPoly(np.zeros_like(mask), convex, (255,))
    sprite = Image.fromarray(_straighten(np.dstack([chip, alpha]), box))
    # Blur leaves an edge where the contrast is at half its height.
    straight = _straighten(contrast.astype(np.float32), box)
    profile = straight[:, sprite.width // 4 : -sprite.width // 4].mean(axis=1)
    share = max(0.65, float(np.mean(profile > profile.max() / 2)))
    return box.resized(length, share * width), Hull(sprite, length, share)


def _straighten(picture: NDArray[Any], box: Box) -> NDArray[Any]:
    """Samples the box at twice the resolution, so that turning it again loses little sharpness."""
    length, width = round(2 * box.length_px), round(2 * box.width_px)
    origin = np.array(box.point((1 - length) / 4, (1 - width) / 4)) - 0.5
    centre = np.array(box.point(0))
    matrix = np.column_stack([box.point(0.5) - centre, box.point(0, 0.5) - centre, origin])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(picture, matrix, (length, width), flags=flags))
