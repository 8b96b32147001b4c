"""The GPU engines on a real GPU. This file needs neither TensorFlow, rasterio nor conftest.py."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings

pytest.importorskip("cuda.bindings")

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import simulate_chips, simulate_harbour
from edgeship.engines import ENGINE_SPECS, GPU_ENGINES, open_engine
from edgeship.engines.gpu import driver
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.evaluation.parity import chip_drifts, engine_choices, frame_drifts
from support.gpu_cases import (
    assert_chips_agree,
    assert_network_agrees,
    assert_same_detections,
    assert_same_report,
)
from support.integer_reference import gather_cases, network_cases, stack_cases

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(driver.gpu_fault()), reason="needs a GPU")]
BUNDLE = load_bundle("ships")
seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)


def opened(engine, stage="verifier", precision=None):
    """Opens a stage. The test is skipped if the engine is absent, and fails if it is broken."""
    try:
        return open_engine(BUNDLE, BUNDLE.stage(stage), engine, precision)
    except BrokenEngineError:
        raise
    except EngineError as absent:
        pytest.skip(str(absent))


@pytest.fixture(params=GPU_ENGINES)
def name(request):
    return opened(request.param).name


@pytest.fixture(scope="module")
def gpu():
    return opened("native-cuda").gpu


@pytest.fixture(scope="module")
def harbour():
    return simulate_harbour(4500, 1300, ships=40).pixels


def test_drift_is_within_budget(name):
    drifts = chip_drifts(BUNDLE, *simulate_chips(1200), [name], "onnxruntime")
    drifts += frame_drifts(BUNDLE, [simulate_harbour().pixels], [name], "onnxruntime")
    assert len(drifts) == (len(BUNDLE.stages) + 1) * len(engine_choices([name]))
    assert [drift for drift in drifts if drift.fault or drift.skipped] == []


@pytest.mark.parametrize("library", ["tensorrt", "cuda"])
def test_frame_of_many_chunks_is_scored_as_on_the_cpu(library, harbour):
    engines = (opened(name, "screener", "fp32") for name in (library, "onnxruntime"))
    np.testing.assert_allclose(
        *(engine.run(harbour[None])["score"] for engine in engines), atol=1e-3
    )


def test_threads_may_share_an_engine(name):
    engine = opened(name, precision=ENGINE_SPECS[name].precisions[-1])
    chips, _ = simulate_chips(700)
    expected = engine.run(chips)["score"]
    with ThreadPoolExecutor(4) as pool:
        for start, outputs in enumerate(pool.map(lambda n: engine.run(chips[n:]), range(12))):
            np.testing.assert_allclose(outputs["score"], expected[start:], atol=1e-4)


@seeded
@given(case=network_cases() | stack_cases())
def test_random_layers_agree_with_numpy_bit_for_bit(gpu, case):
    assert_network_agrees(gpu, *case[:2])


@seeded
@given(case=gather_cases())
def test_random_chips_agree_with_numpy(gpu, case):
    assert_chips_agree(gpu, *case)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("model", ["ships", "ships-fast", "planes"])
def test_reports_are_those_of_the_native_engine(model, harbour):
    on_gpu, on_cpu = (Detector(model, engine) for engine in ("native-cuda", "native"))
    frames = [harbour, harbour[:90, :70], np.tile(harbour, (8, 2, 1))]  # the last has two bands
    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(lambda frame: on_gpu.detect(frame, pictures=True), frames))
    for report, frame in zip(reports, frames, strict=True):
        assert_same_report(report, on_cpu.detect(frame, pictures=True))


@pytest.mark.usefixtures("gpu")
def test_sensor_lines_give_the_ships_of_the_native_engine(harbour):
    streams = [Detector(engine=engine).stream(harbour.shape[1]) for engine in ("auto", "native")]
    for rows in np.array_split(harbour, 100):
        assert_same_detections(*(stream.push(rows) for stream in streams))
    assert streams[0].found
