"""Composites, and the labels that follow their ships through augmentation."""

import numpy as np
import pytest

from edgeship.datasets.labels import Scene
from edgeship.datasets.simulator import simulate_sea
from edgeship.geometry import Box, decode
from edgeship.preprocessing import Preprocessing
from edgeship.training.batches.targets import NEGATIVE, POSITIVE, WindowGrid
from edgeship.training.synthesis import composites
from edgeship.training.synthesis.augmentation import augment, flip
from edgeship.training.synthesis.hulls import cut_out_hull
from edgeship.training.synthesis.labelled_pictures import LabelledPicture, random_square
from edgeship.training.synthesis.materials import Materials
from support import (
    turn_deg,
    write_picture,
)


def test_hull_is_outlined_by_its_colour():
    ship = Box(41, 39, 60, 11, 25)
    box, hull = cut_out_hull(simulate_sea(80, 80, [ship], seed=1).pixels)
    assert (box.x_px, box.y_px, box.length_px) == pytest.approx((41, 39, 60), abs=2.5)
    assert turn_deg(box.axis_deg, 25) < 2
    assert box.width_px == pytest.approx(11, abs=1.2)
    assert hull.sprite.width == round(2 * box.length_px)
    assert cut_out_hull(simulate_sea(80, 80, [Box(40, 40, 120, 18, 0)]).pixels) is None


@pytest.mark.parametrize("seed", range(8))
def test_labels_follow_a_ship_through_turns_flips_and_zoom(seed, monkeypatch):
    rng, pixels = np.random.default_rng(seed), np.full((400, 400, 3), 9, np.uint8)
    ship = Box(210, 190, 60, 10, 30)
    along, across = ship.local(*np.meshgrid(np.arange(400) + 0.5, np.arange(400) + 0.5))
    pixels[(np.abs(along) < 30) & (np.abs(across) < 5)] = 250
    picture = flip(
        rng, random_square(rng, LabelledPicture(pixels, pixels[..., 0], (ship,)), 240, (210, 190))
    )
    targets = WindowGrid(80, 8).targets(picture)
    row, column = np.argwhere(targets[..., POSITIVE] > 0)[0]
    dx, dy, length, _, axis = decode(targets[row, column, 3:])
    bright = np.argwhere(picture.pixels[..., 0] > 128)[:, ::-1] + 0.5
    assert bright.mean(axis=0) == pytest.approx((8 * column + 40 + dx, 8 * row + 40 + dy), abs=0.3)
    reach = Box(*bright.mean(axis=0), axis_deg=axis).local(*bright.T)[0]
    assert np.ptp(reach) == pytest.approx(length, abs=1.5)


@pytest.mark.parametrize(
    ("invent", "longest_m"), [(composites.paint_ships, 350), (composites.paint_boats, 60)]
)
def test_composites_are_seeded_and_label_boats_as_well_as_ships(invent, longest_m):
    first, again = (
        [invent(rng, Materials(), 240) for _ in range(25)]
        for rng in (np.random.default_rng(0), np.random.default_rng(0))
    )
    np.testing.assert_array_equal(first[-1].pixels, again[-1].pixels)
    lengths = [3 * ship.length_px for picture in first for ship in picture.ships]
    assert 10 < min(lengths) < 20 < longest_m < max(lengths) < 450


def test_boat_that_cannot_be_seen_is_neither_positive_nor_negative():
    seen, unseen = Box(100, 100, 12, 3, 40), Box(140, 140, 12, 3, 40)
    pixels = simulate_sea(240, 240, [seen]).pixels
    clean = LabelledPicture(pixels, pixels[..., 0], (seen, unseen))
    picture = augment(np.random.default_rng(3), clean, lambda _, pixels: pixels.copy())
    (ship,), ((x, y, _),) = picture.ships, picture.unsure
    targets = WindowGrid(80, 8).targets(picture)
    assert targets[round(ship.y_px / 8) - 5, round(ship.x_px / 8) - 5, POSITIVE] > 0
    assert not targets[round(y / 8) - 5, round(x / 8) - 5, [POSITIVE, NEGATIVE]].any()


def test_unlabelled_boat_in_a_real_frame_is_no_negative(tmp_path):
    frame = simulate_sea(240, 240, [Box(120, 120, 10, 3, 20)], seed=2)
    scene = Scene(write_picture(tmp_path / "a.png", frame.pixels), ())
    negative = WindowGrid(80, 8).targets(LabelledPicture.of_scene(scene, Preprocessing(3.0)))[
        ..., NEGATIVE
    ]
    assert (negative[10, 10], negative[10, 15]) == (0, 1)
