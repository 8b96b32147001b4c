"""Non-maximum suppression."""

import numpy as np
import pytest

from edgeship.looks import Looks
from edgeship.scan.duplicates import duplicates


def dropped(ships, apart_px=4, **looks):
    return duplicates(np.array(ships), 80, apart_px, Looks(**looks)).tolist()


def test_detection_on_a_better_ones_hull_is_a_duplicate():
    on_hull = (100, 60, 30, 8, 0, 0.8)
    best = (100, 100, 120, 18, 0, 0.9)
    alongside = (119, 101, 100, 16, 0, 0.7)
    assert dropped([on_hull, best, alongside]) == [True, False, False]
    boats = [(100, 100, 5, 2, 0, 0.8), (103.5, 100, 5, 2, 0, 0.9)]
    assert dropped(boats, apart_px=0) == [False, False]
    assert dropped(boats, apart_px=4) == [True, False]


@pytest.mark.parametrize(
    ("other", "is_duplicate"),
    [
        ((110, 101, 107, 8, 0, 0.97), True),
        ((117, 101, 107, 8, 0, 0.97), False),
        ((110, 101, 25, 6, 0, 0.97), False),
    ],
    ids=["a strip of the same hull", "a ship abreast", "a barge alongside"],
)
def test_long_hulls_too_close_to_lie_abreast_are_one(other, is_duplicate):
    ships = [(100, 100, 115, 10, 0, 0.99), other]
    assert dropped(ships) == [False, False]
    assert dropped(ships, least_beam=0.11) == [False, is_duplicate]


@pytest.mark.parametrize(("score", "verdicts"), [(0.93, [False, True]), (0.6, [True, False])])
def test_whole_hull_wins_over_its_part_unless_it_scores_far_less(score, verdicts):
    ships = [(100, 100, 60, 10, 0, score), (103, 105, 40, 7, 0, 0.98)]
    assert dropped(ships) == [True, False]
    assert dropped(ships, length_exponent=0.25) == verdicts
