"""The geometry codes in which a verifier gives a box."""

import numpy as np

from edgeship.geometry import decode, encode


def test_geometry_codes_round_trip():
    boxes = np.array([[3, -5, 120, 18, 0.5], [0, 0, 20, 4, 179]])
    np.testing.assert_allclose(decode(encode(boxes)), boxes, atol=1e-9)
