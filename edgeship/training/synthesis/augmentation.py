"""Augmentation of a labelled picture, which keeps labels only for what can still be seen."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from edgeship.geometry import Box, Pixels
from edgeship.training.synthesis import weather
from edgeship.training.synthesis.labelled_pictures import LabelledPicture

_VISIBLE_DEVIATIONS = 3.5
_SURROUNDINGS_PX = 20


def augment(
    rng: Generator,
    picture: LabelledPicture,
    degrade: Callable[[Generator, Pixels], Pixels] = weather.degrade,
    small_px: float = 30,
) -> LabelledPicture:
    """Flips a picture, degrades it as a sensor would, and sometimes blacks out a part of it.

    Haze and noise can hide a vessel shorter than `small_px`. It is then marked as unsure, since its
    label would teach a model to call noise a vessel.
    """
    picture = flip(rng, picture)
    untouched = rng.random() < 0.15
    pixels = picture.pixels.copy() if untouched else degrade(rng, picture.pixels)
    pixels[cv2.inRange(picture.pixels, (0, 0, 0), (0, 0, 0)) > 0] = 0  # no-data has no haze
    if rng.random() < 0.22:
        pixels = weather.black_out(rng, pixels)
    hidden = [
        ship for ship in picture.ships if ship.length_px < small_px and _is_hidden(pixels, ship)
    ]
    return replace(
        picture,
        pixels=pixels,
        ships=tuple(ship for ship in picture.ships if ship not in hidden),
        unsure=(*picture.unsure, *((s.x_px, s.y_px, s.length_px / 2 + 10) for s in hidden)),
    )


def flip(rng: Generator, picture: LabelledPicture) -> LabelledPicture:
    """Returns the picture in one of the eight symmetries of a square, at random."""
    pixels = picture.pixels
    taken = picture.taken
    size = len(picture.pixels)
    matrix = np.eye(2, 3)
    if rng.random() < 0.5:
        pixels, taken, matrix = pixels.swapaxes(0, 1), taken.T, matrix[::-1]
    for row in np.flatnonzero(rng.random(2) < 0.5).tolist():
        pixels, taken = np.flip(pixels, 1 - row), np.flip(taken, 1 - row)
        matrix[row] = (0, 0, size) - matrix[row]
    flipped = picture.with_labels_warped(matrix)
    return replace(flipped, pixels=np.ascontiguousarray(pixels), taken=taken)


def _is_hidden(pixels: Pixels, ship: Box) -> bool:
    """Tells whether a small vessel stands out from its surroundings no more than they vary."""
    side = 2 * _SURROUNDINGS_PX + 1
    middle = _SURROUNDINGS_PX
    patch = cv2.getRectSubPix(pixels, (side, side), (ship.x_px - 0.5, ship.y_px - 0.5))
    if not patch[middle, middle].any():
        return True
    patch = cv2.GaussianBlur(patch.astype(np.float32), (0, 0), 0.9)
    sample = patch[::3, ::3].reshape(-1, 3)
    ground = np.median(sample, axis=0)
    deviation = 1.5 * np.median(np.abs(sample - ground), axis=0) + 1
    reach = max(2, int(ship.length_px / 3))
    hull = patch[middle - reach : middle + reach + 1, middle - reach : middle + reach + 1]
    return bool((np.abs(hull - ground) / deviation).max() < _VISIBLE_DEVIATIONS)
