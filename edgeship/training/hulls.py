"""Real hulls, outlined in ship chips by their colour and cut out as sprites."""

import cv2
import numpy as np
from PIL import Image

from edgeship.geometry import Box, Pixels


def outline(chip: Pixels) -> tuple[Box, Image.Image] | None:
    """The box and sprite of the ship in the middle, or None unless it is whole and on its own."""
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
    box = Box(x + 0.5, y + 0.5, length, width, (angle + 90 * (side_a > side_b)) % 180)
    convex = cv2.convexHull(contour)
    size = len(chip)
    whole = contour.min() > 0 and contour.max() < size - 1
    centred = np.hypot(x - size / 2, y - size / 2) < 9
    solid = cv2.contourArea(contour) > 0.82 * cv2.contourArea(convex)
    if not (whole and centred and solid and length > 30 and 3.8 < length / width < 9):
        return None
    alpha = cv2.fillConvexPoly(np.zeros_like(mask), convex, (255,))
    return box, _straighten(np.dstack([chip, alpha]), box)


def _straighten(picture: Pixels, box: Box) -> Image.Image:
    """Sample the box at twice the resolution, so that turning it again costs little sharpness."""
    length, width = round(2 * box.length_px), round(2 * box.width_px)
    origin = np.array(box.point((1 - length) / 4, (1 - width) / 4)) - 0.5
    centre = np.array(box.point(0))
    matrix = np.column_stack([box.point(0.5) - centre, box.point(0, 0.5) - centre, origin])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return Image.fromarray(cv2.warpAffine(picture, matrix, (length, width), flags=flags))
