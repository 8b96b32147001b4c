"""Which screener a classifier without one borrows."""

from dataclasses import replace

import pytest

from edgeship.bundle import load_bundle
from edgeship.preprocessing import Preprocessing
from edgeship.scan.pipeline import screener_owner


@pytest.mark.parametrize(
    ("preprocessing", "expected"),
    [
        (Preprocessing(3.0), "ships"),
        (Preprocessing(3.0, tone="dehazed"), "ships"),
        (Preprocessing(3.0, tone="reflectance"), None),
        (Preprocessing(3.0, enlargement=2), None),
        (Preprocessing(1.5), None),
    ],
)
def test_classifier_borrows_a_screener_that_knows_such_pixels(preprocessing, expected):
    ships = load_bundle("ships")
    stages = {"verifier": ships.stage("verifier")}
    owner = screener_owner(replace(ships, stages=stages, preprocessing=preprocessing))
    assert (owner and owner.name) == expected
