"""Every engine's agreement with Keras, and what happens when an engine cannot be trusted."""

import json
import re

import numpy as np
import onnxruntime
import pytest

from edgeship import Detector, _native
from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines import CPU_ENGINES
from edgeship.engines.gpu import driver
from edgeship.errors import BundleError
from edgeship.evaluation.parity import chip_drifts, frame_drifts
from support import HARBOUR, SHIPS, assert_same_ships, write_picture
from support.damaged_bundles import with_native_layers, with_wrong_native_scale

BUNDLE = load_bundle("ships")
no_gpu = pytest.mark.skipif(not driver.gpu_fault(), reason="needs a machine without a GPU")


def test_every_engine_stays_within_its_budget_on_chips():
    drifts = [drift for drift in chip_drifts(BUNDLE, *simulate_chips(240)) if not drift.skipped]
    assert {(drift.engine, drift.precision) for drift in drifts} >= {
        ("native", "int8"),
        *(("onnxruntime", precision) for precision in ("fp32", "fp16", "int8", "int8-trt")),
    }
    assert [drift for drift in drifts if drift.fault] == []


def test_every_engine_finds_the_ships_that_keras_finds():
    drifts = frame_drifts(BUNDLE, [HARBOUR.pixels], CPU_ENGINES)
    assert [(drift.ships_gained, drift.ships_lost) for drift in drifts] == [(0, 0)] * 5


def test_native_and_onnx_runtime_run_the_same_integers(detector):
    scores = Detector(engine="onnxruntime").score_map(HARBOUR.pixels)
    np.testing.assert_allclose(scores, detector.score_map(HARBOUR.pixels), atol=0.01)


@pytest.mark.parametrize("name", _native.instruction_sets())
def test_every_instruction_set_gives_the_same_report(clean, monkeypatch, name):
    monkeypatch.setenv("EDGESHIP_ISA", name)
    detector = Detector(engine="native")
    assert detector.engine.detail == name
    assert detector.detect(HARBOUR.pixels).detections == clean.detections


@pytest.fixture
def wrong_native(tmp_path):
    return with_wrong_native_scale("ships", tmp_path / "model")


def test_native_weights_with_a_layer_too_few_are_refused(tmp_path):
    model = with_native_layers("ships", tmp_path / "model", lambda layers: layers[:-1])
    with pytest.raises(BundleError, match=r"verifier.native.npz is damaged .*outputs of shape"):
        Detector(model, "native")


def test_engine_with_wrong_known_answers_refuses_to_run(cli, tmp_path, wrong_native):
    ran = cli(
        "detect", write_picture(tmp_path / "a.png"), "--model", wrong_native, "--engine", "native"
    )
    assert (ran.code, ran.out) == (3, "")
    assert "known answers" in ran.err


@no_gpu
def test_auto_takes_the_best_engine_that_passes(wrong_native):
    report = Detector(wrong_native).detect(HARBOUR.pixels)
    assert report.provenance.screener.endswith("; its verifier on onnxruntime, int8")
    assert report.provenance.engine == "native"
    assert Detector().provenance.screener == "ships on native, int8"
    assert_same_ships(report.detections, SHIPS)


@no_gpu
@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--engine", "cuda"], "gpu"),
        (["--engine", "tensorrt"], "nvidia-smi|tensorrt"),
        (["--engine", "native", "--precision", "fp16"], "Choose another"),
    ],
)
def test_engine_that_cannot_run_is_exit_code_3(cli, tmp_path, arguments, fix):
    ran = cli("detect", write_picture(tmp_path / "a.png"), *arguments)
    assert (ran.code, ran.out, len(ran.err.splitlines())) == (3, "", 1)
    assert re.search(fix, ran.err, re.IGNORECASE)


@no_gpu
def test_doctor_says_why_each_engine_works_or_not(cli):
    found = json.loads(cli("doctor", "--json").out)
    works = {row["engine"]: row["works"] for row in found["engines"]}
    assert works == {
        "native-cuda": False,
        "tensorrt": False,
        "cuda": False,
        "native": True,
        "onnxruntime": True,
        "keras": True,
    }
    assert found["auto"] == "native"
    assert onnxruntime.__version__ in cli("doctor", "--model", "ships-fast").out
