"""The checks on a stage's looks."""

import pytest

from edgeship.looks import Looks


@pytest.mark.parametrize(
    "settings",
    [
        {"flips": ()},
        {"flips": ((8,),)},
        {"flips": ((0,), ())},
        {"sure": 2},
        {"shift": 3},
        {"abreast": 99},
        {"fore_and_aft": 0.6},
        {"least_beam": -1},
    ],
)
def test_looks_out_of_range_are_refused(settings):
    with pytest.raises(ValueError, match="out of range"):
        Looks(**settings)
