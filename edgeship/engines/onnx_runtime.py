"""The ONNX Runtime engine, which runs any graph in any precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime

from edgeship.bundle import Bundle, Stage
from edgeship.engines.protocol import Outputs
from edgeship.errors import BrokenEngineError
from edgeship.geometry import Pixels


class OnnxGraph:
    """One of a stage's ONNX files, from which an engine makes sessions."""

    library = f"ONNX Runtime {onnxruntime.__version__}"

    def __init__(self, engine: str, bundle: Bundle, stage: Stage, precision: str) -> None:
        self._engine = engine
        self.precision = precision
        self.outputs = list(stage.outputs)
        self._path = bundle.file(stage, f"{precision}.onnx")

    def session(
        self, provider: tuple[str, dict[str, Any]], threads: int
    ) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors arrive as exceptions
        # Between two runs the other stage, or the decoder, needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if self.precision == "int8-trt":
            # Its weights use all 8 bits, which the integer kernels of a CPU without VNNI overflow.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        with self.reporting("load"):
            return onnxruntime.InferenceSession(
                self._path, options, [provider], enable_fallback=False
            )

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        """Turns any error in the block into a `BrokenEngineError` that names the action."""
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors share no base class
            cause = " ".join(str(error).split())
            raise BrokenEngineError(
                f"The {self._engine} engine cannot {action} {self._path}: {cause}"
            ) from error


class CpuEngine:
    """Runs a stage on ONNX Runtime's CPU provider."""

    name = "onnxruntime"
    batch = 64
    detail = OnnxGraph.library

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        self.precision = precision
        self._graph = OnnxGraph(self.name, bundle, stage, precision)
        self._session = self._graph.session(("CPUExecutionProvider", {}), threads)

    def run(self, images: Pixels) -> Outputs:
        names = self._graph.outputs
        with self._graph.reporting("run"):
            results = self._session.run(names, {"image": np.ascontiguousarray(images)})
        return dict(zip(names, results, strict=True))
