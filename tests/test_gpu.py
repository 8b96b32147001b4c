"""The GPU engines on a real GPU. This file needs neither TensorFlow, rasterio nor conftest.py."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import simulate_chips, simulate_harbour
from edgeship.engines import GPU_ENGINES, driver, open_engine
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.evaluation.parity import candidates, chip_drifts, frame_drifts

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(driver.gpu_fault()), reason="needs a GPU")]
BUNDLE = load_bundle("ships")


@pytest.fixture(params=GPU_ENGINES)
def name(request):
    try:
        Detector(engine=request.param)
    except BrokenEngineError:
        raise
    except EngineError as absent:
        pytest.skip(str(absent))
    return request.param


def test_drift_is_within_budget(name):
    drifts = chip_drifts(BUNDLE, *simulate_chips(1200), [name], "onnxruntime")
    drifts += frame_drifts(BUNDLE, [simulate_harbour().pixels], [name], "onnxruntime")
    assert len(drifts) == 3 * len(candidates([name]))
    assert [drift for drift in drifts if drift.fault or drift.skipped] == []


def test_frame_of_many_pieces_is_scored_as_on_the_cpu(name):
    pixels = simulate_harbour(4500, 1300, ships=40).pixels
    on_gpu, on_cpu = (Detector(engine=engine, precision="fp32") for engine in (name, "onnxruntime"))
    np.testing.assert_allclose(on_gpu.score_map(pixels), on_cpu.score_map(pixels), atol=1e-3)


def test_threads_may_share_an_engine(name):
    engine, chips = (
        open_engine(BUNDLE, BUNDLE.stage("verifier"), name, "fp32"),
        simulate_chips(700)[0],
    )
    expected = engine.run(chips)["score"]
    with ThreadPoolExecutor(4) as pool:
        for start, outputs in enumerate(pool.map(lambda n: engine.run(chips[n:]), range(12))):
            np.testing.assert_allclose(outputs["score"], expected[start:], atol=1e-4)
