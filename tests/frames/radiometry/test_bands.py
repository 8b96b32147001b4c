"""The order of four bands that are tagged RGB is read from their pixels."""

import numpy as np
import pytest

from edgeship.errors import InputError
from support import (
    HARBOUR,
    as_reflectance,
    read,
    write_raster,
)


def four_bands(path, order, pixels=HARBOUR.pixels):
    values = as_reflectance(pixels, 12, (0, 100, 400))
    return write_raster(path, values[..., [*order, 0]], photometric="RGB")


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 1, 2)])
def test_pixels_tell_the_order_of_four_bands_that_are_tagged_rgb(tmp_path, order):
    pixels, reading = read(four_bands(tmp_path / "composite.tif", order))
    assert reading.bands == tuple(band + 1 for band in order)
    np.testing.assert_array_equal(
        pixels, read(as_reflectance(HARBOUR.pixels, 12, (0, 100, 400)))[0]
    )


def test_four_bands_whose_order_nothing_tells_are_refused(tmp_path):
    grey = as_reflectance(HARBOUR.pixels)[..., [1, 1, 1, 1]]
    with pytest.raises(InputError, match="--bands 3,2,1 or --bands 1,2,3"):
        read(write_raster(tmp_path / "a.tif", grey, photometric="RGB"))
