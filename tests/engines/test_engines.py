"""Accuracy parity of the shipped bundle, and what happens when an engine cannot be trusted."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from edgeship import Detector, _native
from edgeship.bundle import SHIPPED, load_bundle, seal_bundle
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines import CPU_ENGINES
from edgeship.engines.gpu import driver
from edgeship.engines.operations import load_operations, save_operations
from edgeship.errors import BundleError
from edgeship.evaluation.parity import Drift, chip_drifts, compare, frame_drifts
from edgeship.preprocessing import Preprocessing
from support import HARBOUR, SHIPS, assert_same_ships, write_chips, write_picture

BUNDLE = load_bundle("ships")
no_gpu = pytest.mark.skipif(not driver.gpu_fault(), reason="needs a machine without a GPU")


@pytest.mark.parametrize(("name", "most_mb"), [("ships", 21), ("ships-fast", 5)])
def test_shipped_bundle_is_small_and_has_a_model_card(name, most_mb):
    bundle = load_bundle(name)
    assert sum(file.stat().st_size for file in bundle.path.iterdir()) < most_mb * 1e6
    assert bundle.sha256[:12] in (bundle.path / "README.md").read_text("utf-8")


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


def resealed(folder):
    return seal_bundle(
        folder, "detect", "ship", Preprocessing(3.0), list(BUNDLE.stages.values()), {}
    )


@pytest.fixture
def wrong_native(tmp_path):
    """Its checksums hold, but one scale of its native weights is off."""
    file = shutil.copytree(SHIPPED / "ships", tmp_path / "model") / "verifier.native.npz"
    layers = load_operations(file)
    layers[2] = replace(layers[2], scale=layers[2].scale * np.float32(0.6))
    save_operations(file, layers)
    return resealed(file.parent).path


def test_native_weights_with_a_layer_too_few_are_refused(tmp_path):
    file = shutil.copytree(SHIPPED / "ships", tmp_path / "model") / "verifier.native.npz"
    save_operations(file, load_operations(file)[:-1])
    with pytest.raises(BundleError, match=r"verifier.native.npz is damaged .*outputs of shape"):
        Detector(resealed(file.parent).path, "native")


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
    assert (report.provenance.engine, Detector().provenance.screener) == (
        "native",
        "ships on native, int8",
    )
    assert_same_ships(report.detections, SHIPS)


def test_verify_fails_on_a_damaged_scale(cli, tmp_path, wrong_native):
    chips, frames = (
        write_chips(tmp_path / "chips", 30),
        write_picture(tmp_path / "frames" / "a.png"),
    )
    good, bad = (
        cli("verify", model, "--data", chips, "--data", frames.parent, "--json")
        for model in ("ships", wrong_native)
    )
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
    drift = compare(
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
    drift = compare(
        Drift("verifier", "x", "int8"), BUNDLE.stage("verifier"), right, longer, np.ones(9, bool)
    )
    assert "geometry" in drift.fault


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
    assert onnxruntime.__version__ in cli("doctor").out


@pytest.mark.parametrize("name", [name for name in BUNDLE.files if name.endswith(".onnx")])
def test_graphs_are_standard_onnx_from_uint8_pixels_to_a_score(name):
    model = onnx.load(BUNDLE.path / name)
    onnx.checker.check_model(model)
    (image,) = model.graph.input
    assert (image.name, image.type.tensor_type.elem_type) == ("image", onnx.TensorProto.UINT8)
    assert model.graph.output[0].name == "score"
    assert {node.domain for node in model.graph.node} == {""}


@pytest.mark.parametrize("stage", BUNDLE.stages.values(), ids=BUNDLE.stages)
def test_score_is_never_rounded_to_fp16(stage):
    graph = onnx.shape_inference.infer_shapes(onnx.load(BUNDLE.file(stage, "fp16.onnx"))).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    makers = {name: node for node in graph.node for name in node.output}
    node = makers["score"]
    while node.op_type != "Sigmoid":
        assert types[node.input[0]] == onnx.TensorProto.FLOAT
        node = makers[node.input[0]]


@no_gpu
def test_bench_has_a_row_for_everything_and_no_number_for_what_cannot_run(cli, tmp_path):
    ran = cli("bench", "--quick", "--batches", "1,8", "--json", "b.json", "--chart", "b.png")
    rows = json.loads((tmp_path / "b.json").read_text())["rows"]
    timed = {
        (row["engine"], row["precision"], row["batch"]): row for row in rows if not row["reason"]
    }
    assert (ran.code, len(timed)) == (0, 12)
    assert timed["keras", "fp32", 8]["speedup_over_keras"] == 1
    assert (
        timed["onnxruntime", "fp32", 1]["max_drift"]
        < 1e-3
        < timed["native", "int8", 1]["max_drift"]
    )
    assert all(row["p99_ms"] >= row["p50_ms"] > 0 < row["peak_memory_mb"] for row in timed.values())
    for row in rows:
        if row["engine"] in ("cuda", "tensorrt"):
            assert "GPU" in row["reason"]
            assert not any(isinstance(value, int | float) for value in row.values())
    assert "simulated" in ran.out
    assert (tmp_path / "b.png").stat().st_size > 10_000
