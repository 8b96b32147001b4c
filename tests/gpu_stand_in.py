"""TensorRT and the CUDA runtime without a GPU: real results, and as asynchronous as can be.

Nothing queued on a stream happens until that stream is synchronised. Until then a download's
target holds NaN, and a change to an upload's source is an error. So code that is right only by
luck of timing is wrong here every time.
"""
# ruff: noqa: N802, N815

import enum
import json
import types

import numpy as np
import onnx
import onnxruntime


class CudaRuntime:
    cudaError_t = enum.IntEnum("cudaError_t", {"cudaSuccess": 0, "cudaErrorMemoryAllocation": 2})
    cudaMemcpyKind = enum.Enum(
        "cudaMemcpyKind", ["cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost"]
    )
    cudaStreamNonBlocking = 1

    def __init__(self):
        self._blocks, self._queues, self._log, self._failing = {}, {}, [], None

    def _done(self, name, *values):
        self._log.append(name)
        return (self.cudaError_t(2 if name == self._failing else 0), *values)

    def _allocate(self, name, size, where):
        block = np.full(size, 0xAB, np.uint8)
        self._blocks[block.ctypes.data] = (where, block)
        return self._done(name, block.ctypes.data)

    def _block(self, address, size, where):
        kind, block = self._blocks[address]
        assert (kind, size <= len(block)) == (where, True)
        return block[:size]

    def _free(self, name, address):
        assert not any(self._queues.values()), "freed with work in flight"
        del self._blocks[address]
        return self._done(name)

    def cudaGetDevice(self):
        return self._done("cudaGetDevice", 0)

    def cudaGetDeviceProperties(self, device):
        gpu = types.SimpleNamespace(name=b"Stand-in\0\0", major=8, minor=7)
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
        self._queues[handle := len(self._log) + 1] = []
        return self._done("cudaStreamCreateWithFlags", handle)

    def cudaStreamDestroy(self, stream):
        assert not self._queues.pop(stream)
        return self._done("cudaStreamDestroy")

    def cudaStreamSynchronize(self, stream):
        queue, self._queues[stream] = self._queues[stream], []
        for work in queue:
            work()
        return self._done("cudaStreamSynchronize")

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        up = kind == self.cudaMemcpyKind.cudaMemcpyHostToDevice
        target = self._block(target, size, "device" if up else "pinned")
        source = self._block(source, size, "pinned" if up else "device")
        queued = source.copy()
        if not up:
            target[:] = 0xFF

        def copy():
            assert not up or np.array_equal(source, queued), "changed while it was being uploaded"
            target[:] = source

        self._queues[stream].append(copy)
        return self._done("cudaMemcpyAsync")


def tensorrt_module(cuda, version="10.7.0"):
    """A plan is the ONNX graph itself, after its profile."""
    module = types.ModuleType("tensorrt")
    module.__version__, module._builds, module._failing = version, [], None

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
            self._session, self._limits, self._addresses, self._stream = session, limits, {}, None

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
            self._stream, shape = stream_handle, self._shape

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
            return (
                None
                if module._failing == "create_execution_context"
                else IExecutionContext(*self._parts)
            )

    @export
    class Runtime:
        def __init__(self, logger):
            pass

        def deserialize_cuda_engine(self, serialized_engine):
            header, _, graph = serialized_engine.partition(b"\n")
            built_by, limits = json.loads(header)
            return ICudaEngine(limits, graph) if built_by == version else None

    return module
