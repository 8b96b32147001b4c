"""Builds TensorRT engines from a bundle's graphs, and caches them.

TensorRT 11 has no precision flags or calibrators. So the precision is in the graph and the network
is strongly typed, which works the same in version 10 and in TensorRT-RTX.
"""

import functools
import json
import platform
from collections import deque
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeship.bundle import Bundle, Stage
from edgeship.engines import ENGINE_SPECS, stored_precision
from edgeship.engines.gpu import cache, driver
from edgeship.engines.gpu.chunks import Chunker
from edgeship.errors import BrokenEngineError, EngineError, UsageError

if TYPE_CHECKING:
    from edgeship.engines.gpu.device import GpuModel

_RTX_CAPABILITIES = ((8, 0), (8, 6), (8, 9))  # and all from 12.0; Turing needs a build of its own
_MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
_WEIGHT_FILES = ("weights.bin", "native.npz")


class TensorRt:
    """Wraps the TensorRT library, with a logger that keeps its errors for our messages."""

    def __init__(self, api: Any) -> None:
        self.api = api
        self.is_rtx = "rtx" in api.__name__
        product_name = "TensorRT-RTX" if self.is_rtx else "TensorRT"
        self.version = f"{product_name} {api.__version__}"
        if not self.is_rtx and int(api.__version__.split(".")[0]) < 10:
            raise EngineError(f"{self.version} is too old. Install version 10 or later.")
        errors = self._errors = deque[str](maxlen=2)

        class Logger(api.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(api.ILogger.Severity.ERROR):
                    errors.append(" ".join(message.split()))

        self.logger = Logger()

    def create(self, kind: str) -> Any:
        """Returns a new `Builder` or `Runtime`, whose constructors raise TypeError if they fail."""
        try:
            return getattr(self.api, kind)(self.logger)
        except TypeError:
            return self.check(None, f"create a {kind.lower()}")

    def require_support(self, gpu: "GpuModel") -> None:
        """Refuses a GPU that TensorRT-RTX would build an engine for, and then not load it on."""
        if self.is_rtx and gpu.capability not in _RTX_CAPABILITIES and gpu.capability < (12, 0):
            raise EngineError(
                f"{self.version} does not run on {gpu}. Install TensorRT, or use native-cuda."
            )

    def check(self, result: Any, action: str) -> Any:
        """Returns a result, or raises if it is False or None, by which TensorRT reports failure."""
        if result is None or result is False:
            cause = " ".join(self._errors) or "it gave no reason"
            self._errors.clear()
            raise BrokenEngineError(f"{self.version} cannot {action}: {cause}")
        return result


@functools.cache
def load_tensorrt() -> TensorRt:
    name = next(filter(find_spec, _MODULES), _MODULES[0])
    if name.endswith("_bindings"):
        import_module("tensorrt_rtx_libs")  # it loads the shared libraries
    return TensorRt(import_module(name))


def plan_file(bundle: Bundle, stage: Stage, precision: str) -> Path:
    """Returns the cache file for this graph, TensorRT version, GPU and range of shapes."""
    graph = bundle.file(stage, f"{precision}.onnx")
    gpu = None
    if not driver.gpu_fault():  # TensorRT-RTX builds without one
        from edgeship.engines.gpu.device import gpu_model

        gpu = str(gpu_model())
    shapes = Chunker.for_library(stage).shape_range
    parts = [bundle.files[graph.name], load_tensorrt().version, gpu, shapes]
    if f"{stage.name}.{_WEIGHT_FILES[0]}" in bundle.files:  # the graph holds no weights itself
        parts += [bundle.files.get(f"{stage.name}.{ending}") for ending in _WEIGHT_FILES]
    key = json.dumps([*parts, platform.machine()])
    return cache.path("tensorrt", f"{stage.name}.{precision}", key, "plan")


def build_plan(bundle: Bundle, stage: Stage, precision: str) -> bytes:
    """Builds the serialised engine, which TensorRT calls a plan, for a stage's graph."""
    trt = load_tensorrt()
    graph = bundle.file(stage, f"{precision}.onnx")
    if not trt.is_rtx:
        driver.require_driver("tensorrt")
    builder = trt.create("Builder")
    typed = 1 << int(trt.api.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = trt.check(builder.create_network(typed), "create a network")
    parser = trt.api.OnnxParser(network, trt.logger)
    trt.check(parser.parse_from_file(str(graph)), f"parse {graph}")
    config = trt.check(builder.create_builder_config(), "create a configuration")
    config.clear_flag(trt.api.BuilderFlag.TF32)
    profile = trt.check(builder.create_optimization_profile(), "create a profile")
    smallest, largest = Chunker.for_library(stage).shape_range
    profile.set_shape("image", smallest, largest, largest)
    trt.check(config.add_optimization_profile(profile) >= 0, "add a profile")
    return bytes(trt.check(builder.build_serialized_network(network, config), f"build {graph}"))


def build_ahead(bundle: Bundle, precisions: Sequence[str]) -> Iterator[tuple[Path, bool]]:
    """Fills the cache. Yields each engine's file, and whether it had to be built."""
    spec = ENGINE_SPECS["tensorrt"]
    precisions = [spec.resolve(name) for name in precisions]
    if unknown := set(precisions) - set(spec.precisions):
        raise UsageError(f"There is no precision {unknown.pop()!r}. Choose int8, fp16 or fp32.")
    for stage, wanted in product(bundle.stages.values(), precisions):
        precision = stored_precision(bundle, stage, wanted)
        path = plan_file(bundle, stage, precision)
        missing = cache.load(path) is None
        if missing:
            cache.save(path, build_plan(bundle, stage, precision))
        yield path, missing
