"""The `cuda` engine, in which ONNX Runtime reads pixels that are already on the device."""

import sys
from contextlib import redirect_stdout
from threading import Lock

import numpy as np
import onnxruntime

from edgeship.bundle import Bundle, Stage
from edgeship.engines.gpu.chunks import Shape
from edgeship.engines.gpu.engine import GpuEngine
from edgeship.engines.gpu.lanes import DeviceArray, Lane
from edgeship.engines.onnx_runtime import OnnxGraph
from edgeship.engines.protocol import Outputs
from edgeship.errors import BrokenEngineError, EngineError

_PROVIDER = "CUDAExecutionProvider"
_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",  # the default times every kernel
    "arena_extend_strategy": "kSameAsRequested",
}
_MAX_SESSIONS = 10


class CudaEngine(GpuEngine):
    """Runs a stage on ONNX Runtime's CUDA provider.

    A session plans all its kernels again when the shape changes, so each shape gets its own. Past a
    limit, new shapes share the first session. No session is dropped, since that is unsafe while
    others run.
    """

    name = "cuda"

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        if _PROVIDER not in onnxruntime.get_available_providers():
            raise EngineError(
                "The cuda engine needs onnxruntime-gpu, and this is the CPU build. "
                'Run: pip uninstall -y onnxruntime && pip install "edgeship[gpu]"'
            )
        with redirect_stdout(sys.stderr):  # it prints its complaints, and stdout is the report
            onnxruntime.preload_dlls()
        super().__init__(stage, precision, threads)
        self.detail = f"{OnnxGraph.library} on {self.gpu.model}"
        self._graph = OnnxGraph(self.name, bundle, stage, precision)
        self._loading = Lock()
        self._by_shape: dict[Shape, onnxruntime.InferenceSession] = {}

    def _score(self, lane: Lane, pixels: DeviceArray) -> Outputs:
        session = self._by_shape.get(pixels.shape) or self._add_session(pixels.shape)
        names = self._graph.outputs
        lane.wait()  # the session computes on a stream of its own
        with self._graph.reporting("run"):
            binding = session.io_binding()
            binding.bind_input("image", "cuda", 0, np.uint8, pixels.shape, pixels.address)
            for name in names:
                binding.bind_output(name, "cpu")
            session.run_with_iobinding(binding)
            return dict(zip(names, binding.copy_outputs_to_cpu(), strict=True))

    def _add_session(self, shape: Shape) -> onnxruntime.InferenceSession:
        with self._loading:
            if shape not in self._by_shape:
                loaded = list(self._by_shape.values())
                self._by_shape[shape] = self._load() if len(loaded) < _MAX_SESSIONS else loaded[0]
            return self._by_shape[shape]

    def _load(self) -> onnxruntime.InferenceSession:
        # Tensor cores would make FP32 inexact, and want channels last. Without `use_tf32` they are
        # ruled out for FP16 too, and cuDNN then complains that it has no plan for that layout.
        tensor_cores = dict.fromkeys(
            ("use_tf32", "prefer_nhwc"), int(self._graph.precision == "fp16")
        )
        session = self._graph.session((_PROVIDER, tensor_cores | _OPTIONS), threads=1)
        # ONNX Runtime lists CUDA even with no GPU, and falls back to the CPU without raising.
        if session.get_providers()[0] != _PROVIDER:
            raise BrokenEngineError(
                "The cuda engine cannot start ONNX Runtime's CUDA provider. Check that nvidia-smi "
                "shows a GPU, and install the CUDA and cuDNN versions that onnxruntime-gpu names."
            )
        return session
