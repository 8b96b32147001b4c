"""`edgeship verify`, and the budgets for an engine's drift from the reference."""

import json
import shutil

import numpy as np
import pytest

from edgeship.bundle import SHIPPED, load_bundle
from edgeship.evaluation.parity import Drift, compare_outputs
from support import write_chips, write_picture
from support.damaged_bundles import with_wrong_native_scale

BUNDLE = load_bundle("ships")


@pytest.fixture
def small_data(tmp_path):
    """The options for a few chips and one small frame."""
    chips = write_chips(tmp_path / "chips", 30)
    frame = write_picture(tmp_path / "frames" / "a.png")
    return ["--data", chips, "--data", frame.parent]


def test_verify_fails_on_a_damaged_scale(cli, tmp_path, small_data):
    damaged = with_wrong_native_scale("ships-fast", tmp_path / "model")
    good = cli("verify", "ships-fast", *small_data, "--json")
    bad = cli("verify", damaged, *small_data, "--json")
    faults = [(row["stage"], row["engine"]) for row in json.loads(bad.out)["rows"] if row["fault"]]
    assert (good.code, bad.code) == (0, 1)
    assert faults == [
        (s, "native") for s in ("verifier", "pipeline", "skipping", "skipping in haze")
    ]


@pytest.mark.parametrize(
    ("precision", "flips", "fault"),
    [
        ("fp16", 4, None),
        ("fp16", 5, "flips 0.12% of decisions, over 0.10%"),
        ("int8", 10, None),
        ("int8", 11, "loses 0.28 points of accuracy, over 0.25"),
        ("int8-trt", 21, "flips 0.53% of decisions"),
        ("fp32", 1, "differs by up to"),
    ],
)
def test_budgets(precision, flips, fault):
    labels = np.arange(4000) < 1000
    reference = np.where(labels, 0.99, 0.01)
    scores = np.where(np.arange(4000) < flips, 0.02, reference)
    drift = compare_outputs(
        Drift("judge", "x", precision),
        BUNDLE.stage("judge"),
        {"score": reference},
        {"score": scores},
        labels,
    )
    assert (drift.flips, drift.accuracy_change) == (flips, pytest.approx(-flips / 4000))
    assert drift.fault is None if fault is None else fault in drift.fault


def test_wrong_lengths_are_over_budget_even_if_every_score_is_right():
    right = {"score": np.full((9, 1), 0.99), "geometry": np.zeros((9, 6))}
    longer = right | {"geometry": np.tile([0, 0, 0.1, 0, 0, 0], (9, 1))}
    drift = compare_outputs(
        Drift("verifier", "x", "int8"), BUNDLE.stage("verifier"), right, longer, np.ones(9, bool)
    )
    assert "geometry" in drift.fault


@pytest.mark.slow
def test_verify_fails_on_cutoffs_that_lose_hazy_ships(cli, tmp_path):
    manifest = shutil.copytree(SHIPPED / "ships", tmp_path / "greedy") / "manifest.json"
    content = json.loads(manifest.read_text())
    content["stages"][0]["cutoffs"] = [9]
    manifest.write_text(json.dumps(content))
    ran = cli("verify", "greedy", "--reference", "onnxruntime")
    assert (ran.code, ran.err.count("Over budget")) == (1, 1)
    assert "skipping in haze" in ran.err
