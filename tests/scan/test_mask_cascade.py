"""Gates and U-Nets on scripted engines, and masks that are joined across squares."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from edgeship import Segmenter
from edgeship.bundle import Bundle, Stage
from edgeship.preprocessing import Preprocessing
from edgeship.scan.mask_cascade import Ensemble, MaskCascade
from edgeship.scan.unsaved_model import UnsavedModel
from support import rectangle
from support.painted_masks import painted


class RedEngine:
    """A U-Net whose score is the red value or, given `needs`, a gate that counts red pixels."""

    name = "red"
    precision = "fp32"

    def __init__(self, needs=None, gain=1):
        self.needs = needs
        self.gain = gain
        self.seen = 0

    def run(self, images):
        self.seen += len(images)
        red = images[..., :1] / 255 * self.gain
        if self.needs is None:
            return {"score": red}
        return {"score": (red.sum((1, 2)) >= self.needs).astype(float)}


def test_each_flip_of_a_square_is_turned_back():
    squares = np.random.default_rng(0).integers(0, 2, (2, 8, 8, 3), np.uint8) * 255
    flipped = Ensemble([RedEngine()], 0.5, range(8)).scores(squares)
    assert np.allclose(flipped, Ensemble([RedEngine()], 0.5).scores(squares))


def ships_in(bitmap, size_px, needs=0, smallest_px=1, unets=None, strip=5):
    pixels = np.dstack([255 * bitmap, bitmap * 0 + 9, 0 * bitmap]).astype(np.uint8)
    ensembles = Ensemble([RedEngine(needs)], 0.5), Ensemble(unets or [RedEngine()], 0.5)
    strips = (pixels[top : top + strip] for top in range(0, len(pixels), strip))
    return MaskCascade(*ensembles, size_px, smallest_px).ships(strips)


@given(
    arrays(bool, st.tuples(st.integers(1, 20), st.integers(1, 20)), fill=st.nothing()),
    st.integers(2, 9),
)
def test_ships_are_the_connected_parts_however_the_squares_fall(bitmap, size_px):
    found = painted([mask for mask, _ in ships_in(bitmap, size_px)], bitmap.shape)
    np.testing.assert_array_equal(found, ndimage.label(bitmap)[0])


@pytest.mark.parametrize("turns", range(4))
def test_ship_across_two_quarters_is_one_whole_mask_even_if_the_gate_misses_its_tip(turns):
    bitmap = np.rot90(painted([rectangle(300, 100, 87, 12)], (768, 768)), turns)
    unet = RedEngine()
    ((mask, score),) = ships_in(bitmap, 384, needs=100, smallest_px=40, unets=[unet], strip=500)
    np.testing.assert_array_equal(painted([mask], bitmap.shape), bitmap)
    assert (score, unet.seen) == (1, 2)


def test_small_masks_are_dropped_only_after_the_quarters_are_joined():
    bitmap = painted([rectangle(12, 2, 8, 5), rectangle(2, 20, 13, 3)], (32, 32)) > 0
    assert [mask.bitmap.shape for mask, _ in ships_in(bitmap, 16, smallest_px=40)] == [(5, 8)]


def test_members_of_an_ensemble_are_averaged():
    bitmap = painted([rectangle(0, 0, 10, 10)], (16, 16))
    assert ships_in(bitmap, 16, unets=[RedEngine(), RedEngine(gain=0.2)])[0][1] == pytest.approx(
        0.6
    )
    assert ships_in(bitmap, 16, unets=[RedEngine(gain=0.7), RedEngine(gain=0.2)]) == []


def test_segmenter_runs_an_unsaved_model_and_says_that_it_cannot_be_pickled():
    gate, unet = (Stage(name, 32, ("score",), 0.5) for name in ("gate", "unet"))
    stages = {"gate": gate, "unet": unet}
    bundle = Bundle(Path("unsaved"), "", "segment", "ship", Preprocessing(3.0), stages, {}, {})
    segmenter = Segmenter(UnsavedModel(bundle, {gate: RedEngine(needs=1), unet: RedEngine()}))
    pixels = np.full((64, 64, 3), (1, 60, 80), np.uint8)
    pixels[10:16, 20:50, 0] = 240
    (ship,) = segmenter.detect(pixels).detections
    assert ship.mask.place == np.s_[10:16, 20:50]
    with pytest.raises(TypeError, match="built from engines"):
        pickle.dumps(segmenter)
