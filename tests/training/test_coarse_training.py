"""Training for a coarse sensor, and the processes that paint for a GPU."""

import multiprocessing
from itertools import islice

import numpy as np
import pytest

from edgeship.geometry import Box
from edgeship.preprocessing import Preprocessing
from edgeship.run import load_run
from edgeship.training import recipe
from edgeship.training.batches.workers import from_workers
from edgeship.training.sources import Sources
from edgeship.training.synthesis.backdrops import Backdrop
from edgeship.training.synthesis.coarse import CoarseSensor
from edgeship.training.train import train
from support import shortened, write_chips

MODEL = Preprocessing(10, 2, "reflectance")


def with_hull(picture):
    """Adds a white hull, a fifth of the picture's side long, off its middle."""
    pixels, size = picture.pixels.copy(), len(picture.pixels)
    left, top, length = size // 5, size // 2, size // 5
    pixels[top : top + 10, left : left + length] = 230
    return Backdrop(pixels, picture.taken, (Box(left + length / 2, top + 5, length, 10, 90),))


def plain(size):
    return Backdrop(np.full((size, size, 3), 70, np.uint8), np.zeros((size, size), np.uint8))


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


def test_run_records_how_its_frames_are_prepared(tmp_path):
    brief = recipe.load_recipe(shortened("ships-10m", tmp_path, rounds=1, steps_a_round=1))
    train(brief, Sources(write_chips(tmp_path / "chips", 60)), tmp_path / "run", phases=slice(1))
    run = load_run(tmp_path / "run")
    assert run.preprocessing == MODEL
    assert 0 < run.dev_data().labels.mean() < 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_are_seeded_differ_and_end_with_their_reader():
    def numbers(rng):
        while True:
            yield int(rng.integers(2**60))

    def first_six():
        items = from_workers(numbers, np.random.default_rng(0), 3)
        taken = list(islice(items, 6))
        items.close()
        return taken

    others = set(multiprocessing.active_children())
    taken = first_six()
    assert taken == first_six()
    assert len(set(taken)) == 6
    assert set(multiprocessing.active_children()) <= others
