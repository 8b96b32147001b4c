"""Which lost ships `verify` forgives, and which it does not."""

from dataclasses import replace

import numpy as np
import pytest

from edgeship.bundle import load_bundle
from edgeship.evaluation.parity import Drift, compare_ships, skipping_drift
from support import write_chips, write_picture

BLACK = np.zeros((200, 200, 3), np.uint8)


@pytest.mark.parametrize(
    ("lost_scores", "is_over", "reason"),
    [
        ([], False, None),
        ([0.55] * 5, False, "loses 5 of 40 ships and gains 0: 5 scored at most 0.6, near the"),
        ([0.55, 0.9, 0.9], False, "threshold of 0.5; 2 scored over 0.6, within the 2 (5%) that"),
        ([0.9] * 3, True, "3 of them clear of the threshold, over the 2 (5%) that may change"),
    ],
)
def test_lost_ships_are_forgiven_or_not_with_a_reason(clean, lost_scores, is_over, reason):
    scores = [*lost_scores, *[0.99] * (40 - len(lost_scores))]
    ships = [replace(clean.detections[0], x_px=100 * n, score=s) for n, s in enumerate(scores)]
    drift = compare_ships(Drift("pipeline", "x", "int8"), 0.5, [ships], [ships[len(lost_scores) :]])
    assert (drift.ships, drift.ships_lost, bool(drift.fault)) == (40, len(lost_scores), is_over)
    assert reason in (drift.fault or drift.forgiven) if reason else drift.forgiven is None


def test_verify_fails_on_frames_in_which_the_reference_finds_nothing(cli, tmp_path):
    frames = write_picture(tmp_path / "frames" / "a.png", BLACK + 60).parent
    data = ("--data", frames, "--data", write_chips(tmp_path / "chips", 4))
    ran = cli("verify", "ships-fast", *data, "--reference", "onnxruntime")
    assert ran.code == 1
    assert "Nothing to compare: the pipeline in fp32 on onnxruntime finds no ship" in ran.err
    assert "finds no ship" in skipping_drift(load_bundle("ships-fast"), "skipping", [BLACK]).fault
