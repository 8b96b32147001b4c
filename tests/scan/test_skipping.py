"""The native screener passes over plain water and no-data, and loses nothing by it."""

import numpy as np
import pytest

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.datasets.fading import faded
from edgeship.engines import open_engine
from edgeship.evaluation.parity import skipping_drift
from edgeship.frames.deliveries.listing import expand
from edgeship.scan.screeners import DenseScreener
from support import HARBOUR, RELEASED, SHIPS

DENSE = Detector(engine="native", skip_water=False)
BLACK = np.zeros((200, 200, 3), np.uint8)


@pytest.mark.parametrize(
    ("model", "pixels"),
    [
        (RELEASED / "ships", HARBOUR.pixels),
        # A model of boats has cut-offs under the simulated sea's noise, so it gets a calm one.
        ("ships", np.where(HARBOUR.pixels.max(axis=2, keepdims=True) < 110, 70, HARBOUR.pixels)),
    ],
    ids=["without boats", "with boats"],
)
def test_skipped_windows_score_zero_and_the_others_as_on_the_dense_path(model, pixels):
    detector, every = (Detector(model, "native", skip_water=skip) for skip in (True, False))
    scores, dense = detector.score_map(pixels), every.score_map(pixels)
    assert (dense > 0).all()
    assert (scores == 0).mean() > 0.5
    np.testing.assert_array_equal(scores[scores > 0], dense[scores > 0])
    assert dense[scores == 0].max() < 0.2
    assert not detector.score_map(BLACK).any()


@pytest.mark.parametrize("air", [(220, 205, 190), (150, 150, 150), (62, 84, 76)])
def test_ships_that_fade_are_found_for_as_long_as_on_the_dense_path(detector, air):
    counts = [
        [len(d.detect(frame).detections) for frame in faded(HARBOUR.pixels, air)]
        for d in (detector, DENSE)
    ]
    assert counts[0] == counts[1]
    assert (counts[0][0], counts[0][-1]) == (len(SHIPS), 0)


def test_busy_picture_is_scored_whole_and_gives_the_same_candidates(monkeypatch):
    bundle = load_bundle("ships")
    engine = open_engine(bundle, bundle.stage("screener"), "native")
    screener = DenseScreener(80, 8, 1e-9, engine, (0.1,))
    pixels = HARBOUR.pixels.copy()
    pixels[:120, :120] = 70
    assert screener.score_map(pixels).all()
    whole = screener.candidates_map(pixels)
    monkeypatch.setattr("edgeship.scan.screeners._BUSY_SHARE", 1)
    assert not screener.score_map(pixels)[:4, :4].any()
    np.testing.assert_array_equal(whole, screener.candidates_map(pixels))


def test_nothing_is_skipped_at_a_threshold_below_those_that_the_cutoffs_hold_for():
    assert Detector(engine="native", threshold=0.2).score_map(BLACK).all()


@pytest.mark.data
@pytest.mark.parametrize("folder", ["scenes", "ports"])
def test_no_real_detection_changes(detector, data, folder):
    drift = skipping_drift(detector.bundle, "skipping", expand(data / folder))
    assert (drift.ships_gained, drift.ships_lost) == (0, 0)
