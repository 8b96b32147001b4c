"""Masks as a label image, which tests can compare."""

import numpy as np


def painted(masks, shape):
    """Returns a picture that has each mask's number, from 1, in its pixels, and 0 elsewhere."""
    numbers = np.zeros(shape, int)
    for number, mask in enumerate(masks, 1):
        numbers[mask.place][mask.bitmap] = number
    return numbers
