"""Stand-ins for CUDA and TensorRT, which give real results and are as asynchronous as can be.

Nothing queued on a stream happens until that stream is waited for. Until then a download's target
holds NaN, and a change to an upload's source is an error. So code that is right only by luck of
timing is wrong here every time. Kernels are the real ones, built for the CPU.
"""
# ruff: noqa: N802, N815

import ctypes
import enum
import json
import subprocess
import threading
import types
import weakref
from collections import Counter
from pathlib import Path

import numpy as np

KERNELS = Path(__file__).parents[2] / "cpp_ext" / "tests" / "emulated_kernels.cpp"


def build_kernels(folder, *options):
    library = folder / "kernels.so"
    flags = ["-std=c++20", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off"]
    subprocess.run(["c++", *flags, *options, KERNELS, "-o", library], check=True)
    return library


class Cuda:
    """Stands in for both CUDA's runtime and its driver.

    Its public names are CUDA's, so those for tests start with an underscore. `_log` lists the
    calls, the one named `_failing` fails, and `_traffic` counts the waits and the bytes up and
    down.
    """

    cudaMemcpyKind = enum.Enum("cudaMemcpyKind", ["cudaMemcpyDefault"])
    cudaStreamNonBlocking, cudaEventDisableTiming = 1, 2
    _Status = enum.IntEnum("_Status", {"cudaSuccess": 0, "cudaErrorMemoryAllocation": 2})
    _launching = threading.RLock()

    def __init__(self, kernels):
        self._blocks = {}
        self._queues = {}
        self._events = {}
        self._log = []
        self._failing = None
        self._library = ctypes.CDLL(kernels)
        self._kernels = []
        self._traffic = Counter()
        self._capability = (8, 7)

    def _done(self, name, *values):
        self._log.append(name)
        return (self._Status(2 if name == self._failing else 0), *values)

    def _allocate(self, name, size, where):
        block = np.full(size, 0xAB, np.uint8)
        if name != self._failing:
            self._blocks[block.ctypes.data] = (where, block)
        return self._done(name, block.ctypes.data)

    def _find(self, address, size):
        """Returns the kind of memory that those bytes lie in, and the bytes."""
        start = max(start for start in list(self._blocks) if start <= address)
        where, block = self._blocks[start]
        assert address + size <= start + len(block), "past the end of an allocation"
        return where, block[address - start :][:size]

    def _block(self, address, size, where):
        kind, block = self._find(address, size)
        assert kind == where
        return block

    def _run_queue(self, stream, until=None):
        """Runs the work that is queued on a stream: all of it, or up to and including `until`."""
        with self._launching:
            queue = self._queues.get(stream, [])
            while queue and (until is None or until in queue):
                queue.pop(0)()

    def _free(self, name, address):
        for stream in list(self._queues):  # as the real ones do
            self._run_queue(stream)
        del self._blocks[address]
        return self._done(name)

    def cudaGetDevice(self):
        return self._done("cudaGetDevice", 0)

    def cudaGetDeviceProperties(self, device):
        major, minor = self._capability
        gpu = types.SimpleNamespace(name=b"Stand-in\0\0", major=major, minor=minor)
        return self._done("cudaGetDeviceProperties", gpu)

    def cudaMalloc(self, size):
        return self._allocate("cudaMalloc", size, "device")

    def cudaMallocHost(self, size):
        return self._allocate("cudaMallocHost", size, "pinned")

    def cudaFree(self, address):
        return self._free("cudaFree", address)

    def cudaFreeHost(self, address):
        return self._free("cudaFreeHost", address)

    def cudaStreamCreateWithFlags(self, flags):
        with self._launching:
            handle = len(self._log) + 1
            self._queues[handle] = []
            return self._done("cudaStreamCreateWithFlags", handle)

    def cudaStreamDestroy(self, stream):
        self._run_queue(stream)
        del self._queues[stream]
        return self._done("cudaStreamDestroy")

    def cudaStreamSynchronize(self, stream):
        self._traffic["waits"] += 1
        self._run_queue(stream)
        return self._done("cudaStreamSynchronize")

    def cudaEventCreateWithFlags(self, flags):
        event = object()
        self._events[event] = None
        return self._done("cudaEventCreateWithFlags", event)

    def cudaEventDestroy(self, event):
        del self._events[event]
        return self._done("cudaEventDestroy")

    def cudaEventRecord(self, event, stream):
        self._events[event] = (stream, lambda: None)
        self._queues[stream].append(self._events[event][1])
        return self._done("cudaEventRecord")

    def cudaEventSynchronize(self, event):
        self._traffic["waits"] += 1
        self._run_queue(*self._events[event])
        return self._done("cudaEventSynchronize")

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        assert abs(target - source) >= size, "a copy overlaps its source"
        to, target = self._find(target, size)
        start, source = self._find(source, size)
        way = {("pinned", "device"): "up", ("device", "pinned"): "down"}.get((start, to), "within")
        self._traffic[way] += size
        queued = source.copy() if way == "up" else source
        if way == "down":
            target[:] = 0xFF

        def copy():
            assert np.array_equal(source, queued), "changed while it was being uploaded"
            target[:] = source

        self._queues[stream].append(copy)
        return self._done("cudaMemcpyAsync")

    def cuLibraryLoadData(self, code, options, values, count, others, other_values, other_count):
        return self._done("cuLibraryLoadData", code)

    def cuLibraryUnload(self, library):
        return self._done("cuLibraryUnload")

    def cuLibraryGetKernel(self, library, name):
        size = ctypes.c_int.in_dll(self._library, f"size_{name.decode()}").value
        self._kernels.append((self._library[f"launch_{name.decode()}"], size))
        return self._done("cuLibraryGetKernel", len(self._kernels) - 1)

    def cuLaunchKernel(self, kernel, x, y, z, wide, high, deep, shared, stream, parameters, extra):
        assert (x > 0, y, z, wide, high, deep, shared, extra) == (True, 1, 1, 128, 1, 1, 0, 0)
        launch, size = self._kernels[kernel]
        job = ctypes.string_at(ctypes.c_void_p.from_address(parameters).value, size)
        self._queues[stream].append(lambda: launch(x, job))
        return self._done("cuLaunchKernel")


def install(monkeypatch, kernels):
    """Puts a stand-in in the place of CUDA and of NVRTC, and returns it."""
    cuda = Cuda(kernels)
    gpu = "edgeship.engines.gpu"
    monkeypatch.setattr(f"{gpu}.device.runtime", cuda)
    monkeypatch.setattr(f"{gpu}.device.driver", cuda)
    monkeypatch.setattr(f"{gpu}.driver.gpu_fault", lambda: None)
    monkeypatch.setattr(f"{gpu}.pictures._shared", weakref.WeakValueDictionary())
    monkeypatch.setattr(f"{gpu}.kernels._compiler", lambda: "a stand-in")
    monkeypatch.setattr(f"{gpu}.kernels.compile_kernels", lambda name, _: (name.encode(), ""))
    return cuda


def tensorrt_module(cuda, version="10.7.0"):
    """Returns a stand-in for `tensorrt`. Its plan is a line of JSON, and then the ONNX graph."""
    import onnx
    import onnxruntime

    module = types.ModuleType("tensorrt")
    module.__version__ = version
    module._builds = []
    module._failing = None

    def export(member):
        setattr(module, member.__name__, member)
        return member

    export(enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1}))
    export(enum.Enum("BuilderFlag", ["TF32"]))

    @export
    class ILogger:
        Severity = enum.IntEnum("Severity", {"ERROR": 1, "WARNING": 2})

    @export
    class IOptimizationProfile:
        def set_shape(self, input, min, opt, max):
            self._range = [min, max]

    @export
    class IBuilderConfig:
        def clear_flag(self, flag):
            self._cleared = flag

        def add_optimization_profile(self, profile):
            self._profile = profile
            return 0

    @export
    class OnnxParser:
        def __init__(self, network, logger):
            self._network = network

        def parse_from_file(self, model):
            self._network.graph = onnx.load(model).SerializeToString()
            return module._failing != "parse"

    @export
    class Builder:
        def __init__(self, logger):
            if module._failing == "Builder":
                raise TypeError("pybind11::init(): factory function returned nullptr")
            self._logger = logger

        def create_network(self, flags):
            assert flags == 1 << module.NetworkDefinitionCreationFlag.STRONGLY_TYPED
            return types.SimpleNamespace()

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            assert config._cleared == module.BuilderFlag.TF32
            if module._failing == "build_serialized_network":
                self._logger.log(ILogger.Severity.WARNING, "a remark")
                self._logger.log(ILogger.Severity.ERROR, "no tactic\nfits")
                return None
            module._builds.append(network.graph)
            return json.dumps([version, config._profile._range]).encode() + b"\n" + network.graph

    @export
    class IExecutionContext:
        def __init__(self, session, limits):
            self._session = session
            self._limits = limits
            self._addresses = {}
            self._stream = None

        def _run(self, images):
            names = [output.name for output in self._session.get_outputs()]
            return dict(zip(names, self._session.run(None, {"image": images}), strict=True))

        def set_input_shape(self, name, shape):
            queued = [work.__name__ for work in cuda._queues.get(self._stream, ())]
            assert "execute" not in queued, "reshaped while it was running"
            self._shape = shape
            self._outputs = self._run(np.zeros(shape, np.uint8))
            return bool((np.clip(shape, *self._limits) == shape).all())

        def get_tensor_shape(self, name):
            return self._outputs[name].shape

        def set_tensor_address(self, name, memory):
            self._addresses[name] = memory
            return module._failing != "set_tensor_address"

        def execute_async_v3(self, stream_handle):
            assert self._stream in (None, stream_handle), "one context on two streams"
            self._stream = stream_handle
            shape = self._shape

            def execute():
                images = cuda._block(self._addresses["image"], np.prod(shape), "device")
                for name, values in self._run(images.reshape(shape)).items():
                    target = cuda._block(self._addresses[name], values.nbytes, "device")
                    target[:] = values.reshape(-1).view(np.uint8)

            cuda._queues[stream_handle].append(execute)
            cuda._log.append("execute")
            return module._failing != "execute_async_v3"

    @export
    class ICudaEngine:
        def __init__(self, limits, graph):
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.disable_quant_qdq", "1")
            self._parts = onnxruntime.InferenceSession(graph, options), limits

        def create_execution_context(self):
            if module._failing == "create_execution_context":
                return None
            return IExecutionContext(*self._parts)

    @export
    class Runtime:
        def __init__(self, logger):
            if module._failing == "Runtime":
                raise TypeError("pybind11::init(): factory function returned nullptr")

        def deserialize_cuda_engine(self, serialized_engine):
            header, _, graph = serialized_engine.partition(b"\n")
            built_by, limits = json.loads(header)
            loads = built_by == version and module._failing != "deserialize_cuda_engine"
            return ICudaEngine(limits, graph) if loads else None

    return module
