"""ONNX Runtime's CUDA provider, reading pixels that our lanes have uploaded."""

import sys
from contextlib import redirect_stdout
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime

from edgeship.bundle import Bundle, Stage
from edgeship.engines.driver import require_driver
from edgeship.engines.onnx_runtime import Graph
from edgeship.engines.pieces import Shape
from edgeship.engines.protocol import Outputs
from edgeship.errors import EngineError
from edgeship.geometry import Pixels

if TYPE_CHECKING:
    from edgeship.engines.device import Stream
    from edgeship.engines.lanes import Network

_PROVIDER = "CUDAExecutionProvider"
_OPTIONS = {
    "use_tf32": 0,  # it would make FP32 inexact
    "cudnn_conv_algo_search": "HEURISTIC",  # the default times every kernel
    "arena_extend_strategy": "kSameAsRequested",
}
_MOST_SESSIONS = 10


class CudaEngine:
    name, batch = "cuda", 1024

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        if _PROVIDER not in onnxruntime.get_available_providers():
            raise EngineError(
                "The cuda engine needs onnxruntime-gpu, and this is the CPU build. In the edgeship "
                'checkout, run: pip uninstall -y onnxruntime && pip install ".[gpu]"'
            )
        require_driver(self.name)
        from edgeship.engines import device, lanes  # a missing package must not hide the above

        with redirect_stdout(sys.stderr):  # it prints its complaints, and stdout is the report
            onnxruntime.preload_dlls()
        self.precision, self.detail = precision, f"{Graph.library} on {device.gpu_model()}"
        sessions = _Sessions(Graph(self.name, bundle, stage, precision))
        self._lanes = lanes.Lanes(stage, sessions.bind, threads)

    def run(self, images: Pixels) -> Outputs:
        return self._lanes.run(images)


class _Sessions:
    """A session plans all its kernels again when the shape changes, so each shape gets its own.

    Past a limit, shapes share the first. None is dropped, which is unsafe while others run.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._loading = graph, Lock()
        self._by_shape: dict[Shape, onnxruntime.InferenceSession] = {}

    def bind(self, address: int, stream: "Stream") -> "Network":
        return partial(self._run, address, stream)

    def _run(self, address: int, stream: "Stream", shape: Shape) -> Outputs:
        session, names = self._by_shape.get(shape) or self._add(shape), self._graph.outputs
        stream.wait()  # the session computes on a stream of its own
        with self._graph.reporting("run"):
            binding = session.io_binding()
            binding.bind_input("image", "cuda", 0, np.uint8, shape, address)
            for name in names:
                binding.bind_output(name, "cpu")
            session.run_with_iobinding(binding)
            return dict(zip(names, binding.copy_outputs_to_cpu(), strict=True))

    def _add(self, shape: Shape) -> onnxruntime.InferenceSession:
        with self._loading:
            if shape not in self._by_shape:
                loaded = list(self._by_shape.values())
                self._by_shape[shape] = self._load() if len(loaded) < _MOST_SESSIONS else loaded[0]
            return self._by_shape[shape]

    def _load(self) -> onnxruntime.InferenceSession:
        # Tensor cores want channels last, but in that layout cuDNN may take FP32 for TF32.
        layout = {"prefer_nhwc": int(self._graph.precision == "fp16")}
        session = self._graph.session((_PROVIDER, layout | _OPTIONS), threads=1)
        # It lists CUDA with no GPU, and falls back to the CPU without raising.
        if session.get_providers()[0] != _PROVIDER:
            raise EngineError(
                "The cuda engine cannot start ONNX Runtime's CUDA provider. Check that nvidia-smi "
                "shows a GPU, and install the CUDA and cuDNN versions that onnxruntime-gpu names."
            )
        return session
