"""ONNX Runtime, which runs any graph in any precision."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from threading import Lock
from typing import Any, ClassVar

import numpy as np
import onnxruntime

from edgeship.bundle import Bundle, Stage
from edgeship.engines import pieces
from edgeship.engines.driver import require_driver
from edgeship.engines.protocol import Outputs
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.geometry import Pixels


class CpuEngine:
    name, batch = "onnxruntime", 64
    provider: ClassVar[tuple[str, dict[str, Any]]] = ("CPUExecutionProvider", {})

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        self.precision, self.detail = precision, f"ONNX Runtime {onnxruntime.__version__}"
        self._outputs = list(stage.outputs)
        self._path = bundle.file(stage, f"{precision}.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors arrive as exceptions
        # Between two runs the other stage, or the decoder, needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if precision == "int8-trt":
            # Its weights use all 8 bits, which the integer kernels of a CPU without VNNI overflow.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        with self._reporting("load"):
            self._session = onnxruntime.InferenceSession(
                self._path, options, [self.provider], enable_fallback=False
            )

    def run(self, images: Pixels) -> Outputs:
        with self._reporting("run"):
            results = self._session.run(self._outputs, {"image": np.ascontiguousarray(images)})
        return dict(zip(self._outputs, results, strict=True))

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors share no base class
            cause = " ".join(str(error).split())
            raise BrokenEngineError(
                f"The {self.name} engine cannot {action} {self._path}: {cause}"
            ) from error


class CudaEngine(CpuEngine):
    """The same session on the CUDA provider, with device memory that stays bound to it."""

    name, batch = "cuda", 1024
    # TF32 would make FP32 inexact, and the default search for kernels times every one of them.
    provider: ClassVar[tuple[str, dict[str, Any]]] = (
        "CUDAExecutionProvider",
        {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"},
    )

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        if self.provider[0] not in onnxruntime.get_available_providers():
            raise EngineError(
                "The cuda engine needs onnxruntime-gpu, and this is the CPU build. In the edgeship "
                'checkout, run: pip uninstall -y onnxruntime && pip install ".[gpu]"'
            )
        require_driver("cuda")
        with redirect_stdout(sys.stderr):  # it prints its complaints, and stdout is the report
            onnxruntime.preload_dlls()
        super().__init__(bundle, stage, precision, threads)
        # It lists CUDA with no GPU, and falls back to the CPU without raising.
        if self._session.get_providers()[0] != self.provider[0]:
            raise EngineError(
                "The cuda engine cannot start ONNX Runtime's CUDA provider. Check that nvidia-smi "
                "shows a GPU, and install the CUDA and cuDNN versions that onnxruntime-gpu names."
            )
        self._stage, self._lock = stage, Lock()
        self._staging = np.zeros(np.prod(pieces.shape_range(stage)[1]), np.uint8)
        self._bound: dict[pieces.Shape, tuple[Any, Any]] = {}

    def run(self, images: Pixels) -> Outputs:
        whole = pieces.Results(images, self._stage)
        with self._lock, self._reporting("run"):
            for piece in pieces.cut_up(images, self._stage):
                on_device, binding = self._binding(piece.shape)
                on_device.update_inplace(piece.copy_into(self._staging))
                self._session.run_with_iobinding(binding)
                whole.add(
                    piece, dict(zip(self._outputs, binding.copy_outputs_to_cpu(), strict=True))
                )
        return whole.outputs

    def _binding(self, shape: pieces.Shape) -> tuple[Any, Any]:
        if shape not in self._bound:
            on_device = onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, np.uint8, "cuda")
            binding = self._session.io_binding()
            binding.bind_ortvalue_input("image", on_device)
            for name in self._outputs:
                binding.bind_output(name, "cuda")
            self._bound[shape] = (on_device, binding)
        return self._bound[shape]
