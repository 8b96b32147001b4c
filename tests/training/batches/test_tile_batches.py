"""The squares and masks that a segmenter learns from."""

import numpy as np
import pytest

from edgeship.datasets.labels import Ship
from edgeship.datasets.simulator import simulate_sea
from edgeship.datasets.tiles import LabelledTile, load_tiles
from edgeship.evaluation.overlap import tile_f2
from edgeship.geometry import Box
from edgeship.masks import Mask
from edgeship.training import recipe
from edgeship.training.batches.rectangles import pixels_in_box, with_masks
from edgeship.training.batches.tiles import TileSampler
from support import (
    write_tiles,
)


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return write_tiles(tmp_path_factory.mktemp("tiles"), 30)


def test_composites_masks_lie_on_their_ships(tiles):
    mix, rng = recipe.TileMix(composites=16), np.random.default_rng(0)
    pixels, ships = next(TileSampler(load_tiles(tiles), False).batches(rng, mix, 96))
    contrast = np.abs(pixels - np.median(pixels, axis=(1, 2), keepdims=True)).max(axis=-1)
    assert np.median(contrast[ships > 0]) > 8 * np.median(contrast[ships == 0])


@pytest.mark.parametrize("axis_deg", [0, 25, 45, 110, 135])
def test_mask_guessed_from_a_box_is_the_turned_ship(axis_deg):
    ship = Box(60, 50, 70, 14, axis_deg)
    bounds = (*np.min(ship.corners(), axis=0), *np.max(ship.corners(), axis=0))
    tile = with_masks(LabelledTile(simulate_sea(120, 100, [ship]).pixels, [], [Ship(bounds)]))
    assert tile_f2([Mask.of_pixels(*pixels_in_box(ship, (100, 120))[::-1])], tile.masks) >= 0.6
