"""What was stored in format 1 opens whole. format_1/ships is the native part of release 0.1.0's."""

import json

import pytest

from edgeship import Detector
from edgeship.datasets.simulator import simulate_sea
from edgeship.geometry import Box
from edgeship.run import load_run
from support import RELEASED

SHIPS = RELEASED / "ships"


def test_bundle_gives_the_results_of_the_release_that_wrote_it():
    moored = Box(400, 300, 72, 12, 50)
    ships = [Box(110, 90, 70, 12, 30), Box(380, 110, 133, 20, 100), Box(120, 300, 30, 7, 160)]
    frame = simulate_sea(520, 400, [*ships, moored, moored.moved(3, 13.5)], seed=1)
    report = Detector(SHIPS, "native").detect(frame.pixels)
    released = [
        (109.0, 90.6, 0.9995, 215.7, 38.1, 30.3),
        (378.8, 109.1, 0.9201, 416.1, 61.1, 102.1),
        (119.8, 298.7, 0.9502, 92.2, 20.6, 159.0),
        (398.7, 299.5, 0.9996, 207.8, 37.6, 50.0),
        (409.0, 309.7, 0.9988, 201.2, 42.6, 49.4),
    ]
    found = [
        (d.x_px, d.y_px, d.score, d.length_m, d.width_m, d.axis_deg) for d in report.detections
    ]
    assert found == [pytest.approx(ship, abs=1e-4) for ship in released]
    assert list(report.provenance.as_json()) == [
        "edgeship", "model", "model_sha256", "label", "engine", "precision", "threshold", "screener"
    ]  # fmt: skip


def test_run_opens(tmp_path):
    manifest = json.loads((SHIPS / "manifest.json").read_text())
    del manifest["files"]
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"split": {}}))
    assert manifest["format_version"] == 1
    assert [(s.name, s.threshold, s.looks) for s in load_run(tmp_path).stages] == [
        ("screener", 0.3, None),
        ("verifier", 0.6, None),
    ]
