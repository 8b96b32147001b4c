"""The native resampler, beside NumPy and Pillow."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgeship import _native
from edgeship.frames.resampling import Resampler, Taps, scaled
from support import HARBOUR
from support.integer_reference import reference_means, reference_resampled, resample_cases

ZOOMS = st.sampled_from([1 / 31, 1 / 6, 0.24, 0.3, 0.5, 0.87, 1.01, 1.3, 2.55])


def resampled(pixels, zoom, cuts=(), threads=1):
    resampler = Resampler(pixels.shape[1], zoom, threads)
    return np.concatenate([*map(resampler.push, np.split(pixels, cuts)), resampler.flush()])


@given(resample_cases())
def test_loops_agree_with_numpy(case):
    rows, group, down, across, threads = case
    means, pixels = reference_means(rows, *group), reference_resampled(rows, down, across)
    our_means, our_pixels = ~means, ~pixels
    _native.average(rows[None], *group, our_means, threads)
    narrow = np.empty((len(rows), *pixels.shape[1:]), np.uint8)
    _native.filter_across(rows[None], *across, narrow, threads)
    _native.filter_down(narrow[None], *down, our_pixels, threads)
    np.testing.assert_array_equal(our_means, means)
    np.testing.assert_array_equal(our_pixels, pixels)


@pytest.mark.parametrize("zoom", [1 / 20, 1 / 4, 0.3, 0.5, 1.3, 2.5])
def test_pixels_are_those_of_pillow_but_for_rounding(zoom):
    ours = resampled(HARBOUR.pixels, (zoom, zoom))
    theirs = Image.fromarray(HARBOUR.pixels).resize(ours.shape[1::-1], Image.BICUBIC, None, 2.0)
    difference = np.abs(ours - np.asarray(theirs, int))
    assert difference.max() <= 2
    assert abs((ours - np.asarray(theirs, int)).mean()) < 0.1


@given(st.tuples(ZOOMS, ZOOMS), st.integers(1, 200), st.integers(1, 70), st.data())
def test_cuts_and_threads_change_nothing(zoom, height, width, data):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    cuts = sorted(data.draw(st.lists(st.integers(0, height), max_size=30)))
    whole = resampled(pixels, zoom)
    assert whole.shape == (scaled(height, zoom[1]), scaled(width, zoom[0]), 3)
    np.testing.assert_array_equal(resampled(pixels, zoom, cuts, threads=3), whole)


@given(st.tuples(ZOOMS, ZOOMS), st.integers(1, 90), st.integers(1, 90), st.integers(0, 255))
def test_flat_colour_stays_as_it_is_up_to_the_edges(zoom, height, width, level):
    assert (resampled(np.full((height, width, 3), level, np.uint8), zoom) == level).all()


@pytest.mark.parametrize(
    ("first", "weights", "fault"),
    [(3, [1024, 1024], "past the picture"), (0, [1024, 1], "add up"), (0, [4096, -2048], "add up")],
)
def test_filter_that_could_overrun_is_refused(first, weights, fault):
    taps = Taps(np.array([first]), np.array([weights], np.int16))
    for run, shape in ((_native.filter_across, (4, 1, 3)), (_native.filter_down, (1, 4, 3))):
        with pytest.raises(ValueError, match=fault):
            run(np.zeros((1, 4, 4, 3), np.uint8), *taps, np.empty(shape, np.uint8), 1)


def test_output_of_the_right_size_in_another_shape_is_refused():
    rows, turned = np.zeros((1, 4, 8, 3), np.uint8), np.empty((4, 2, 3), np.uint8)
    with pytest.raises(ValueError, match="shaped"):
        _native.average(rows, 2, 2, turned, 1)
    with pytest.raises(ValueError, match="shaped"):
        _native.interleave(np.zeros((3, 2, 4, 1), np.uint8), turned)
