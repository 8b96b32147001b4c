"""Composites as a coarse sensor sees them."""

import numpy as np
import pytest

from edgeship.geometry import Box
from edgeship.preprocessing import Preprocessing
from edgeship.training.synthesis.coarse import CoarseSensor
from edgeship.training.synthesis.labelled_pictures import LabelledPicture

MODEL = Preprocessing(10, 2, "reflectance")


def with_hull(picture):
    """Adds a white hull, a fifth of the picture's side long, off its middle."""
    pixels, size = picture.pixels.copy(), len(picture.pixels)
    left, top, length = size // 5, size // 2, size // 5
    pixels[top : top + 10, left : left + length] = 230
    return LabelledPicture(
        pixels, picture.taken, (Box(left + length / 2, top + 5, length, 10, 90),)
    )


def plain(size):
    return LabelledPicture(np.full((size, size, 3), 70, np.uint8), np.zeros((size, size), np.uint8))


def test_label_of_a_coarse_composite_lies_on_its_hull():
    rng = np.random.default_rng(0)
    picture = CoarseSensor(MODEL).view(rng, lambda size: with_hull(plain(size)), 240)
    (ship,), (rows, columns) = picture.ships, np.nonzero(picture.pixels[..., 1] > 190)
    assert (ship.x_px, ship.y_px) == pytest.approx((columns.mean() + 0.5, rows.mean() + 0.5), abs=1)
    assert ship.length_px == pytest.approx(np.ptp(columns) + 1, abs=3)


def test_real_pixels_are_not_blurred_by_a_ship_laid_beside_them():
    rng, real = np.random.default_rng(0), plain(240)
    real.pixels[:] = rng.integers(40, 120, real.pixels.shape)
    picture = CoarseSensor(MODEL).view_over(rng, with_hull, real)
    np.testing.assert_array_equal(picture.pixels[:100], real.pixels[:100])
    (ship,) = picture.ships
    assert picture.pixels[int(ship.y_px), int(ship.x_px)].min() > 170
