"""What export does with a graph that is over its budget."""

from dataclasses import replace
from itertools import count

import numpy as np
import onnx
import pytest

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines import open_engine
from edgeship.engines.reference import load_keras
from edgeship.errors import DriftError, EngineError, InputError
from edgeship.evaluation.parity import chip_drifts
from edgeship.export import integers
from edgeship.export.builder import BundleBuilder
from edgeship.export.exporter import export_run
from edgeship.run import DevData, Run
from support import HARBOUR, SHIPS, assert_same_ships

CHIPS, LABELS = simulate_chips(40)


def run_of(model, folder):
    """A run that holds a shipped model's networks."""
    bundle, stages = load_bundle(model), []
    folder.mkdir()
    for stage in bundle.stages.values():
        (folder / f"{stage.name}.keras").symlink_to(bundle.file(stage, "keras"))
        stages.append(replace(stage, cutoffs=()))
    run = Run(folder, bundle.task, bundle.label, bundle.preprocessing, stages, {}, {})
    run.save(DevData(CHIPS, LABELS, CHIPS[:0]), {})
    return run


def damage_native_weights(monkeypatch, is_damaged):
    """Damages the weights of each calibration, counted from 0, for which `is_damaged` holds."""
    quantise, calls = integers.quantise, count()

    def damaged(*arguments):
        *others, last = quantise(*arguments)
        return [*others, replace(last, scale=-last.scale) if is_damaged(next(calls)) else last]

    monkeypatch.setattr(integers, "quantise", damaged)


def builder_of_verifier(folder):
    bundle = load_bundle("ships-fast")
    stage = bundle.stage("verifier")
    builder = BundleBuilder(
        folder, "classify", "ship", bundle.preprocessing, [stage], {}, CHIPS, print
    )
    builder.write_graphs(stage, onnx.load(bundle.file(stage, "fp32.onnx")))
    return builder, stage


def test_stage_that_another_calibration_recovers_stays_on_the_native_engine(tmp_path, monkeypatch):
    damage_native_weights(monkeypatch, lambda call: call == 0)
    builder, stage = builder_of_verifier(tmp_path)
    reference = open_engine(builder.write_manifest(), stage, "onnxruntime", "fp32").run(CHIPS)
    bundle = builder.finish(tmp_path, builder.enforce_budgets(stage, reference, CHIPS, LABELS))
    assert open_engine(bundle, stage).name == "native"


@pytest.mark.recipes
def test_judge_over_budget_is_quantised_again_and_the_other_stages_stay_native(
    tmp_path, monkeypatch
):
    damage_native_weights(monkeypatch, lambda call: call >= 2)
    monkeypatch.setattr("edgeship.export.builder._OTHER_PERCENTILES", (99.99,))
    said = list[str]()
    drifts = export_run(run_of("ships", tmp_path / "run"), tmp_path / "bundle", said.append)
    assert not any(drift.fault for drift in drifts)
    assert any("takes the judge off the native engine" in line for line in said)
    detector = Detector(tmp_path / "bundle")
    assert detector.bundle.training["spared"].keys() == {"judge.int8.onnx", "judge.int8-trt.onnx"}
    assert (detector.engine.name, detector.engine.precision) == ("onnxruntime", "int8")
    assert detector.provenance.screener.startswith("bundle on native")
    assert_same_ships(detector.detect(HARBOUR.pixels).detections, SHIPS)


@pytest.mark.recipes
def test_stage_that_stays_over_budget_is_kept_in_float(tmp_path, monkeypatch):
    damage_native_weights(monkeypatch, lambda call: call != 1)
    monkeypatch.setattr("edgeship.export.builder._SPARED_LAYER_COUNTS", ())
    said = list[str]()
    export_run(run_of("ships-fast", tmp_path / "run"), tmp_path / "bundle", said.append)
    assert any("keeps the screener in fp32" in line for line in said)
    assert any("keeps the screener in fp16" in line for line in said)
    detector = Detector(tmp_path / "bundle")
    assert detector.provenance.screener == "bundle on onnxruntime, fp32"
    assert detector.engine.name == "native"
    assert_same_ships(detector.detect(HARBOUR.pixels).detections, SHIPS)
    bundle = detector.bundle
    assert open_engine(bundle, bundle.stage("screener"), precision="int8-trt").precision == "fp16"
    drifts = chip_drifts(bundle, CHIPS, LABELS, ["onnxruntime"], "onnxruntime")
    assert [(d.stage, d.precision) for d in drifts if d.skipped or d.fault] == [
        ("screener", "int8"),
        ("screener", "int8-trt"),
    ]


def test_precision_that_no_stage_has_is_refused_only_by_name(tmp_path):
    builder, stage = builder_of_verifier(tmp_path)
    for name in ("verifier.int8.onnx", "verifier.native.npz"):
        (tmp_path / name).unlink()
    assert open_engine(builder.write_manifest(), stage, "onnxruntime").precision == "fp32"
    with pytest.raises(EngineError, match=r"has no graph in int8.* choose fp32"):
        open_engine(builder.write_manifest(), stage, "onnxruntime", "int8")


def test_graph_that_is_wrong_even_in_fp32_is_refused(tmp_path):
    builder, stage = builder_of_verifier(tmp_path)
    drifts = builder.enforce_budgets(stage, {"score": np.full((40, 1), 0.5)}, CHIPS, LABELS)
    with pytest.raises(DriftError, match=r"not written.*verifier in fp32 .* differs by up to"):
        builder.finish(tmp_path, drifts)


def test_run_that_diverged_is_refused_with_the_cause(tmp_path):
    run = run_of("ships-fast", tmp_path / "run")
    file = run.model_file(run.stages[0])
    model = load_keras(file)
    model.trainable_weights[0].assign(model.trainable_weights[0] * 1e12)
    file.unlink()  # it is a link to the shipped file
    model.save(file)
    with pytest.raises(InputError, match=r"screener of .* diverged .* lower learning_rate"):
        export_run(run, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()
