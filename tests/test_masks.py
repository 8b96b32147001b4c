"""Masks and their run-length codes."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgeship.masks import Mask
from support.painted_masks import painted


def test_code_counts_from_one_down_the_columns():
    mask = Mask.of_rle("1 2 6 2", (4, 3))
    assert painted([mask], (3, 4)).tolist() == [[1, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]]
    assert mask.rle(3) == "1 2 6 2"


@given(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9))).filter(np.any))
def test_any_bitmap_survives_its_code(bitmap):
    code = Mask(0, 0, bitmap).rle(len(bitmap))
    decoded = Mask.of_rle(code, bitmap.shape[::-1])
    np.testing.assert_array_equal(painted([decoded], bitmap.shape), bitmap)


@pytest.mark.data
def test_every_real_row_survives_a_round_trip(data):
    with (data / "airbus" / "train_ship_segmentations_v2.csv").open() as file:
        codes = [row["EncodedPixels"] for row in csv.DictReader(file) if row["EncodedPixels"]]
    assert len(codes) > 80
    assert [Mask.of_rle(code, (768, 768)).rle(768) for code in codes] == codes
