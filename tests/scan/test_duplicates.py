"""Non-maximum suppression."""

import numpy as np

from edgeship.scan.duplicates import duplicates


def test_detection_on_a_better_ones_hull_is_a_duplicate():
    on_hull = (100, 60, 30, 8, 0, 0.8)
    best = (100, 100, 120, 18, 0, 0.9)
    alongside = (119, 101, 100, 16, 0, 0.7)
    assert duplicates(np.array([on_hull, best, alongside]), 80, 4).tolist() == [True, False, False]
    boats = np.array([(100, 100, 5, 2, 0, 0.8), (103.5, 100, 5, 2, 0, 0.9)])
    assert duplicates(boats, 80, apart_px=0).tolist() == [False, False]
    assert duplicates(boats, 80, apart_px=4).tolist() == [True, False]
