"""The peaks of a screener's score map."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgeship.scan.screeners import find_peaks


@given(st.integers(0, 1000))
def test_peaks_are_the_local_maxima(seed):
    scores = np.random.default_rng(seed).integers(0, 4, (7, seed % 6 + 1)) / 4
    expected = [
        [x, y]
        for y, x in np.ndindex(scores.shape)
        if 0 < y < 6
        and scores[y, x] >= 0.5
        and all(
            (scores[v, u], -v, -u) <= (scores[y, x], -y, -x)
            for v, u in np.ndindex(scores.shape)
            if max(abs(v - y), abs(u - x)) == 1
        )
    ]
    assert find_peaks(scores, 0.5).tolist() == expected
