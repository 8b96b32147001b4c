"""The engines of GPU libraries, without a GPU: built by TensorRT-RTX, and run on a stand-in."""

import gc
import inspect
import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines import open_engine
from edgeship.engines.gpu import cache, tensorrt_builder
from edgeship.errors import BrokenEngineError, EngineError
from support import HARBOUR, SHIPS, assert_same_ships, write_picture
from support.gpu_stand_in import Cuda, tensorrt_module

pytest.importorskip("cuda.bindings")
BUNDLE = load_bundle("ships")
SCREENER, VERIFIER, _ = BUNDLE.stages.values()
CHIPS = simulate_chips(21)[0]


@pytest.fixture
def gpu(tensorrt, monkeypatch):
    """The stand-in GPU and TensorRT, with chunks so small that little work takes many."""
    monkeypatch.setattr("edgeship.engines.gpu.chunks._BATCH_PX", 4 * 80 * 80)
    monkeypatch.setattr("edgeship.engines.gpu.chunks._STRIP_WINDOWS", (16, 32))
    return tensorrt


def on_cpu(stage, precision, images):
    return open_engine(BUNDLE, stage, "onnxruntime", precision).run(images)


@pytest.mark.parametrize("count", [1, 3, 4, 5, 21])
def test_batches_are_cut_padded_and_put_together(gpu, count):
    engine = open_engine(BUNDLE, VERIFIER, "tensorrt", "fp32")
    first = engine.run(CHIPS[:count])
    engine.run(CHIPS[::-1])  # this reuses the buffers, and must not reach the earlier results
    for name, values in on_cpu(VERIFIER, "fp32", CHIPS[:count]).items():
        np.testing.assert_allclose(first[name], values, atol=1e-4, strict=True)


@pytest.mark.parametrize("shape", [(80, 80), (87, 335), (200, 328), (400, 520)])
def test_strips_are_cut_padded_and_put_together(gpu, shape):
    images = np.stack([HARBOUR.pixels, HARBOUR.pixels[::-1]])[:, : shape[0], : shape[1]]
    scores = open_engine(BUNDLE, SCREENER, "tensorrt", "fp32").run(images)["score"]
    np.testing.assert_allclose(
        scores, on_cpu(SCREENER, "fp32", images)["score"], atol=1e-4, strict=True
    )


def test_nothing_is_allocated_once_an_engine_is_warm(gpu):
    engine = open_engine(BUNDLE, VERIFIER, "tensorrt")
    engine.run(CHIPS[:16])
    gpu._log.clear()
    engine.run(CHIPS[:16])
    assert set(gpu._log) == {
        "cudaMemcpyAsync",
        "cuLaunchKernel",
        "execute",
        "cudaStreamSynchronize",
    }


def test_reading_before_the_stream_is_synchronised_is_caught(gpu, monkeypatch):
    monkeypatch.setattr("edgeship.engines.gpu.device.CudaStream.wait", lambda _: None)
    monkeypatch.setattr("edgeship.engines.gpu.device.release", lambda *_: None)
    with pytest.raises(BrokenEngineError, match="known answers"):
        open_engine(BUNDLE, VERIFIER, "tensorrt")


@pytest.mark.parametrize("version", ["10.3.0", "11.0.1"])
def test_tensorrt_reads_the_frame_on_the_device_and_runs_its_own_int8(gpu, version):
    gpu.install(version)
    detector = Detector(engine="tensorrt", precision="int8")
    gpu._traffic.clear()
    report = detector.detect(HARBOUR.pixels)
    assert_same_ships(report.detections, SHIPS)
    assert (report.provenance.engine, report.provenance.precision) == ("tensorrt", "int8-trt")
    assert 1 <= gpu._traffic["up"] / (3 * (520 + 80) * (400 + 80)) < 1.01  # with its border


def test_auto_takes_a_library_only_for_what_the_native_engines_cannot_run(gpu):
    def chosen(precision, **others):
        return open_engine(BUNDLE, VERIFIER, "auto", precision, **others).name

    assert (chosen("int8"), chosen(None, gpu_pays=True)) == ("native", "native-cuda")
    assert (chosen("fp16"), chosen("int8-trt")) == ("tensorrt", "tensorrt")


def test_tensorrt_rtx_is_absent_and_builds_nothing_on_a_gpu_that_it_cannot_run(gpu):
    tensorrt_builder.load_tensorrt().is_rtx = True
    gpu._capability = (9, 0)
    with pytest.raises(EngineError, match=r"does not run on Stand-in .*9\.0") as caught:
        open_engine(BUNDLE, VERIFIER, "tensorrt")
    assert (isinstance(caught.value, BrokenEngineError), gpu.trt._builds) == (False, [])
    gpu._capability = (8, 9)
    assert open_engine(BUNDLE, VERIFIER, "tensorrt").name == "tensorrt"


def test_plan_that_never_loaded_is_not_built_again_but_is_tried_again(gpu):
    gpu.trt._failing = "deserialize_cuda_engine"
    for _ in range(3):
        with pytest.raises(BrokenEngineError, match="cannot load its own engine"):
            open_engine(BUNDLE, VERIFIER, "tensorrt")
    gpu.trt._failing = None
    open_engine(BUNDLE, VERIFIER, "tensorrt")
    assert len(gpu.trt._builds) == 1


@pytest.mark.parametrize(
    "call",
    [
        "cudaMalloc",
        "cudaMallocHost",
        "cudaMemcpyAsync",
        "cudaStreamSynchronize",
        "cudaGetDevice",
        "cuLibraryLoadData",
        "cuLaunchKernel",
        "Builder",
        "Runtime",
        "deserialize_cuda_engine",
        "parse",
        "build_serialized_network",
        "create_execution_context",
        "set_tensor_address",
        "execute_async_v3",
    ],
)
def test_failed_call_is_exit_code_3_when_asked_for_and_named_when_auto_passes_over_it(
    gpu, cli, tmp_path, call
):
    gpu._failing = gpu.trt._failing = call
    ran = cli("detect", write_picture(tmp_path / "a.png"), "--engine", "tensorrt")
    assert (ran.code, ran.out) == (3, "")
    expected = {"build_serialized_network": "cannot build .*: no tactic fits$"}.get(call, "cannot ")
    assert re.search(f"{call} failed" if call.startswith("cu") else expected, ran.err, re.MULTILINE)
    ran = cli("detect", "a.png", "--precision", "fp32", "--model", "ships-fast", "--format=geojson")
    assert ran.code == 0
    assert json.loads(ran.out)["edgeship"]["frames"][0]["provenance"]["engine"] == "onnxruntime"
    assert ran.err.count("Using the onnxruntime engine, since tensorrt is broken. ") == 1


def test_engine_works_again_after_a_fault_and_frees_all_that_it_took(gpu):
    engine = open_engine(BUNDLE, VERIFIER, "tensorrt")
    expected = engine.run(CHIPS)["score"]
    gpu.trt._failing = "execute_async_v3"
    with pytest.raises(BrokenEngineError):
        engine.run(CHIPS[::-1])
    gpu.trt._failing = None
    np.testing.assert_array_equal(engine.run(CHIPS)["score"], expected)
    del engine
    gc.collect()
    assert (gpu._blocks, gpu._queues) == ({}, {})


def test_plan_is_cached_and_a_truncated_or_stale_one_is_rebuilt(gpu):
    def builds():
        gpu.trt._builds.clear()
        open_engine(BUNDLE, VERIFIER, "tensorrt")
        return len(gpu.trt._builds)

    assert (builds(), builds()) == (1, 0)
    old = tensorrt_builder.plan_file(BUNDLE, VERIFIER, "int8-trt")
    old.write_bytes(old.read_bytes()[:-1])
    assert (builds(), builds()) == (1, 0)
    gpu.install("11.0.0")
    new = tensorrt_builder.plan_file(BUNDLE, VERIFIER, "int8-trt")
    assert new != old
    new.write_bytes(old.read_bytes())  # whole, but not one that this version can load
    assert (builds(), builds()) == (1, 0)


@pytest.fixture
def cuda_listed(gpu, monkeypatch):
    """ONNX Runtime as its GPU build behaves with no usable GPU: it lists CUDA and uses the CPU."""
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)

    class OnCpu(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers, **others):
            super().__init__(path, options, ["CPUExecutionProvider"], **others)

    monkeypatch.setattr(onnxruntime, "InferenceSession", OnCpu)
    return OnCpu


def test_silent_fall_back_to_the_cpu_is_refused(cuda_listed, cli, tmp_path):
    ran = cli("detect", write_picture(tmp_path / "a.png"), "--engine", "cuda")
    assert ran.code == 3
    assert "CUDA provider" in ran.err


def test_cuda_engine_reads_the_frame_on_the_device(cuda_listed, monkeypatch):
    bind = onnxruntime.IOBinding.bind_input
    monkeypatch.setattr(cuda_listed, "get_providers", lambda _: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime.IOBinding,
        "bind_input",
        lambda self, name, _, *rest: bind(self, name, "cpu", *rest),
    )
    monkeypatch.setattr("edgeship.engines.gpu.onnx_cuda._MAX_SESSIONS", 2)
    detector = Detector(engine="cuda")
    assert detector.provenance.precision == "fp16"
    for _ in range(2):
        assert_same_ships(detector.detect(HARBOUR.pixels).detections, SHIPS)


@pytest.mark.parametrize(("precision", "allowed"), [("fp16", 1), ("fp32", 0)])
def test_tensor_cores_are_ruled_out_for_fp32_alone(cuda_listed, monkeypatch, precision, allowed):
    asked = []
    start = cuda_listed.__init__

    def noted(self, path, options, providers, **others):
        asked.append(providers[0][1]["use_tf32"])
        start(self, path, options, providers, **others)

    monkeypatch.setattr(cuda_listed, "__init__", noted)
    with pytest.raises(EngineError, match="CUDA provider"):
        open_engine(BUNDLE, VERIFIER, "cuda", precision)
    assert asked == [allowed]


def public(thing):
    return [name for name in vars(thing) if not name.startswith("_")]


def test_every_tensorrt_name_of_the_stand_in_is_in_the_real_bindings(rtx):
    stand_in, real = tensorrt_module(None), tensorrt_builder.load_tensorrt().api
    assert len(public(stand_in)) == 10
    for kind in public(stand_in):
        ours, theirs = getattr(stand_in, kind), getattr(real, kind)
        for name in getattr(ours, "__members__", None) or public(ours):
            assert hasattr(theirs, name), f"{kind}.{name}"
            if inspect.isfunction(method := getattr(ours, name)):
                for parameter in list(inspect.signature(method).parameters)[1:]:
                    assert f"{parameter}:" in getattr(theirs, name).__doc__, f"{kind}.{name}"


def test_every_cuda_call_is_in_the_real_bindings_and_the_stand_in():
    from cuda.bindings import driver, runtime

    folder = Path(tensorrt_builder.__file__).parent
    source = "".join((folder / name).read_text() for name in ("device.py", "kernels.py"))
    names = set(re.findall(r'(?:"|runtime\.)(cu(?:da)?[A-Z]\w+)', source))
    assert names == set(public(Cuda))
    for name in names:
        ours, theirs = getattr(Cuda, name), getattr(runtime if "cuda" in name else driver, name)
        if inspect.isfunction(ours):
            assert len(inspect.signature(theirs).parameters) == ours.__code__.co_argcount - 1
        assert all(hasattr(theirs, member) for member in getattr(ours, "__members__", ()))
    assert all(hasattr(runtime.cudaDeviceProp, field) for field in ("name", "major", "minor"))


def test_real_parser_and_builder_make_engines_of_the_shipped_graphs(
    rtx, cli, monkeypatch, tmp_path
):
    monkeypatch.setenv("EDGESHIP_CACHE", str(tmp_path))
    arguments = ["build", "ships", *(f"--precision={name}" for name in ("int8", "fp16", "fp32"))]
    first, second = cli(*arguments), cli(*arguments)
    assert (first.code, first.out.count("built"), second.out.count("cached")) == (0, 9, 9)
    assert all(len(cache.load(p)) > 10_000 for p in tmp_path.rglob("*.plan"))


def test_real_builder_takes_a_spared_judge_that_keeps_its_weights_in_float(rtx):
    bundle = load_bundle("ships-10m")
    assert len(tensorrt_builder.build_plan(bundle, bundle.stage("judge"), "int8-trt")) > 10_000


def test_real_parser_rejects_the_graph_that_is_meant_for_cpus(rtx):
    with pytest.raises(BrokenEngineError, match="cannot parse"):
        tensorrt_builder.build_plan(BUNDLE, VERIFIER, "int8")
