"""The `native-cuda` engine without a GPU: its real kernels and host code, on the stand-in."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings

from support import RELEASED

pytest.importorskip("cuda.bindings")

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import (
    simulate_airfield,
    simulate_chips,
    simulate_harbour,
    simulate_sea,
)
from edgeship.engines import open_engine
from edgeship.engines.gpu import kernels
from edgeship.engines.gpu.pictures import Gpu
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.geometry import Box
from support.gpu_cases import (
    assert_chips_agree,
    assert_network_agrees,
    assert_same_detections,
    assert_same_report,
)
from support.integer_reference import gather_cases, network_cases, stack_cases

FRAME = simulate_harbour(420, 520, ships=4, seed=2).pixels
ONE_SHIP = simulate_sea(160, 120, [Box(80, 60, 50, 9, 70)], seed=1).pixels


def on_both(model="ships-fast", **settings):
    return (Detector(model, engine, **settings) for engine in ("native-cuda", "native"))


@pytest.fixture
def small_staging(monkeypatch):
    monkeypatch.setattr("edgeship.engines.gpu.lanes._STAGING_BYTES", 20_000)


@settings(max_examples=60)
@given(case=network_cases())
def test_random_networks_agree_with_numpy_bit_for_bit(cuda, small_staging, case):
    assert_network_agrees(Gpu(), *case[:2])


@settings(max_examples=40)
@given(case=stack_cases())
def test_random_stacks_agree_with_numpy_bit_for_bit(cuda, small_staging, case):
    assert_network_agrees(Gpu(), *case[:2])


@settings(max_examples=40)
@given(case=gather_cases())
def test_random_chips_agree_with_numpy(cuda, small_staging, case):
    assert_chips_agree(Gpu(), *case)


@pytest.mark.parametrize("model", ["ships-fast", "ships"])
def test_report_is_that_of_the_native_engine(cuda, model):
    on_gpu, on_cpu = (detector.detect(FRAME, pictures=True) for detector in on_both(model))
    assert len(on_cpu.detections) >= 3
    assert_same_report(on_gpu, on_cpu)


def test_planes_are_those_of_the_native_engine(cuda):
    pixels = simulate_airfield(120, 90, planes=3).pixels
    on_gpu, on_cpu = (detector.detect(pixels) for detector in on_both("planes"))
    assert on_cpu.detections
    assert_same_report(on_gpu, on_cpu)


def test_report_does_not_depend_on_bands_chunks_or_batches(cuda, small_staging, monkeypatch):
    monkeypatch.setattr("edgeship.frames.rows._STRIP_PX", 20_000)
    monkeypatch.setattr("edgeship.scan.device_frame._BAND_PX", 50_000)
    monkeypatch.setattr("edgeship.engines.gpu.native_cuda._CHUNK_BYTES", 250_000)
    monkeypatch.setattr("edgeship.engines.gpu.native_cuda._CHUNK_WIDTH_PX", 240)
    pixels = FRAME.copy()
    pixels[:150, :200] = 0
    assert_same_report(*(detector.detect(pixels, pictures=True) for detector in on_both()))


def test_sensor_lines_give_the_same_ships_as_soon(cuda):
    streams = [detector.stream(FRAME.shape[1]) for detector in on_both()]
    for rows in np.array_split(FRAME, 37):
        assert_same_detections(*(stream.push(rows) for stream in streams))
    assert streams[0].found
    assert_same_detections(*(stream.flush() for stream in streams))


def test_every_window_is_scored_from_the_frame_on_the_device(cuda):
    on_gpu, on_cpu = on_both(exhaustive=True, stride_px=32)
    cuda._traffic.clear()
    assert_same_report(on_gpu.detect(FRAME[:240]), on_cpu.detect(FRAME[:240]))
    assert cuda._traffic["up"] < 2 * FRAME[:240].size


@pytest.mark.parametrize("threshold", [0, 0.01, 0.3, 1])
@pytest.mark.parametrize("cutoffs", [(), (3.0, 1.5, 6.0)])
def test_peaks_are_those_that_the_host_finds(cuda, threshold, cutoffs):
    """The frame has ties, no data and plain water, and its rows arrive a few at a time."""
    from edgeship.scan.device_frame import DeviceFrame
    from edgeship.scan.held_frame import HostFrame
    from edgeship.scan.screeners import DenseScreener

    bundle = load_bundle("ships-fast")
    pixels = FRAME[:330].copy()
    pixels[:60, :90] = 0
    pixels[200:, 280:] = 90
    on_gpu, on_cpu = (
        DenseScreener(
            80, 8, threshold, open_engine(bundle, bundle.stage("screener"), name), cutoffs
        )
        for name in ("native-cuda", "native")
    )
    frames = DeviceFrame(on_gpu.engine.gpu, on_gpu, 420, 1), HostFrame(on_cpu, 420, 1)
    found = 0
    for top, end in [(0, 3), (3, 44), (44, 50), (50, 250), (250, 251), (251, 330)]:
        for frame in frames:
            frame.append(pixels[top:end], last=end == 330)
        peaks, expected = (frame.peaks(ended=end == 330).tolist() for frame in frames)
        assert peaks == expected
        found += len(peaks)
    assert found or threshold == 1


@pytest.mark.parametrize("shape", [(1, 80, 80), (3, 95, 130), (1, 300, 500), (2, 79, 200)])
def test_pictures_in_any_layout_get_the_native_engines_bits(cuda, monkeypatch, shape):
    monkeypatch.setattr("edgeship.engines.gpu.engine._UPLOAD_PX", 30_000)
    monkeypatch.setattr("edgeship.engines.gpu.native_cuda._CHUNK_BYTES", 250_000)
    count, height, width = shape
    images = np.random.default_rng(0).integers(0, 256, (3, count, width, height), np.uint8)
    images = images.transpose(1, 3, 2, 0)
    bundle = load_bundle("ships-fast")
    on_gpu, on_cpu = (
        open_engine(bundle, bundle.stage("screener"), name).run(images)["score"]
        for name in ("native-cuda", "native")
    )
    np.testing.assert_array_equal(on_gpu, on_cpu, strict=True)


def test_bundle_of_format_1_runs(cuda):
    assert_same_report(*(detector.detect(FRAME) for detector in on_both(RELEASED / "ships")))


def test_threads_may_share_a_detector(cuda):
    on_gpu, on_cpu = on_both()
    frames = [FRAME[:300], FRAME[200:], FRAME[:, 100:]]
    with ThreadPoolExecutor(3) as pool:
        for report, frame in zip(pool.map(on_gpu.detect, frames), frames, strict=True):
            assert_same_report(report, on_cpu.detect(frame))


def test_second_frame_allocates_nothing(cuda):
    detector = Detector("ships-fast", "native-cuda")
    assert detector.detect(ONE_SHIP).detections
    cuda._log.clear()
    detector.detect(ONE_SHIP)
    assert [call for call in cuda._log if re.search("Malloc|Free|Create", call)] == []


def test_frame_that_fails_gives_its_lane_back_while_its_error_lives(cuda):
    detector = Detector("ships-fast", "native-cuda")
    with pytest.raises(ZeroDivisionError) as _still_alive:
        detector.detect(ONE_SHIP, progress=lambda _: 1 / 0)
    stream = detector.stream(ONE_SHIP.shape[1])
    stream.flush()
    assert cuda._log.count("cudaStreamCreateWithFlags") == 1


@pytest.mark.builds
def test_large_frame_goes_up_once_and_little_comes_back(cuda):
    pixels = np.full((7750, 7750, 3), (38, 64, 80), np.uint8)
    for corner in range(0, 7000, 700):
        pixels[corner:, corner:][:520, :420] = FRAME
    on_gpu, on_cpu = on_both("ships")
    cuda._traffic.clear()
    assert_same_report(on_gpu.detect(pixels), on_cpu.detect(pixels))
    assert 1 <= cuda._traffic["up"] / pixels.size < 1.03
    assert cuda._traffic["down"] < 0.02 * pixels.size
    assert cuda._traffic["waits"] <= 100


def test_chips_of_another_size_are_refused(cuda):
    with pytest.raises(ValueError, match="not of the network's size"):
        Detector("ships-fast", "native-cuda").engine.run(simulate_chips(2, 96)[0])


def test_gpu_without_these_tensor_cores_is_named(cuda):
    cuda._capability = (7, 5)
    with pytest.raises(EngineError, match=r"8\.0 or later.*7\.5") as caught:
        Detector("ships-fast", "native-cuda")
    assert not isinstance(caught.value, BrokenEngineError)


def test_kernels_are_compiled_once_for_each_gpu_and_again_if_damaged(cuda, monkeypatch, tmp_path):
    compiled = []

    def compile_kernels(name, capability):
        compiled.append((name, capability))
        return b"code", ""

    monkeypatch.setattr(kernels, "compile_kernels", compile_kernels)

    def compilations():
        compiled.clear()
        kernels.Library("layers")
        return len(compiled)

    assert (compilations(), compilations()) == (1, 0)
    (file,) = tmp_path.rglob("*.cubin")
    file.write_bytes(file.read_bytes()[:-1])
    assert (compilations(), compilations()) == (1, 0)
    cuda._capability = (9, 0)
    assert (compilations(), compilations()) == (1, 0)


@pytest.mark.builds
@pytest.mark.parametrize(
    ("name", "capability"),
    [("layers", (8, 7)), ("layers", (9, 0)), *[("pictures", c) for c in [(7, 5), (8, 7), (9, 0)]]],
)
def test_nvrtc_compiles_every_kernel_without_spills(name, capability):
    """The kernels take a layer's sizes at run time, so these are all that any model needs."""
    code, log = kernels.compile_kernels(name, capability)
    spills = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert code.startswith(b"\x7fELF")
    assert len(spills) == log.count("Compiling entry function") > 0
    assert set(spills) == {("0", "0")}
