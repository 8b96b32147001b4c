"""Classifiers on backbones with seeded random weights: trained, exported and used to detect."""

import json

import numpy as np
import pytest

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.engines.gpu import tensorrt_builder
from edgeship.export import exporter
from edgeship.run import load_run
from edgeship.training import recipe
from edgeship.training.sources import Sources
from edgeship.training.train import train
from support import (
    HARBOUR,
    SHIPS,
    assert_same_ships,
    shortened,
    write_chips,
)

pytestmark = pytest.mark.recipes


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    return write_chips(tmp_path_factory.mktemp("chips"), 60)


@pytest.fixture(scope="module", params=["vgg16", "inception"])
def transferred(request, chips, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    chosen = recipe.load_recipe(
        shortened(request.param, folder, epochs=8, test=0.2, imbalance='"class-weights"')
    )
    result = train(chosen, Sources(chips), folder / "run", weights="random")
    drifts = exporter.export_run(load_run(folder / "run"), folder / "bundle")
    return result, drifts, folder


def test_backbone_round_trip(transferred):
    result, drifts, folder = transferred
    assert {d.precision for d in drifts if not d.skipped} == {"fp32", "fp16", "int8", "int8-trt"}
    test = result.split.test
    exact = Detector(folder / "bundle", "onnxruntime", "fp32")
    np.testing.assert_allclose(
        exact.engine.run(test.images)["score"][:, 0], result.scores["test"], atol=1e-4
    )
    assert np.ptp(result.scores["test"]) > 0.005

    report = Detector(folder / "bundle", "onnxruntime", threshold=0.02).detect(HARBOUR.pixels)
    assert report.provenance.screener.startswith("ships on")
    assert_same_ships(report.detections, SHIPS, within_px=16)
    assert report.detections[0].length_m is None


def test_exhaustive_scan_scores_each_window_as_a_chip(transferred):
    detector = Detector(transferred[2] / "bundle", "onnxruntime", exhaustive=True, stride_px=30)
    scores = detector.score_map(HARBOUR.pixels[:140, :170])
    alone = detector.engine.run(HARBOUR.pixels[None, 60:140, 30:110])["score"].item()
    assert (scores.shape, scores[2, 1]) == ((3, 4), pytest.approx(alone, abs=1e-5))


@pytest.mark.parametrize("precision", ["fp16", "int8-trt"])
def test_tensorrt_builds_the_backbones_graphs(rtx, transferred, precision):
    bundle = load_bundle(transferred[2] / "bundle")
    assert len(tensorrt_builder.build_plan(bundle, bundle.stage("verifier"), precision)) > 10**7


def test_run_has_its_page_figures_logs_and_split(transferred):
    result, _, folder = transferred
    run, page = load_run(folder / "run"), (folder / "run" / "report.html").read_text("utf-8")
    figures = json.loads((run.path / "metrics.json").read_text())
    assert figures["test"]["accuracy"] == result.results["test"]["accuracy"]
    assert all(
        f'alt="{name}"' in page for name in ("roc", "curves", "confusion", "sample positives")
    )
    assert list((run.path / "logs").glob("events.*"))
    assert run.split["dev"] == result.split.dev.names.tolist()
    np.testing.assert_array_equal(run.dev_data().images, result.split.dev.images)
