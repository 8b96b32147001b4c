"""TensorRT engines, built from a bundle's graphs and cached.

TensorRT 11 has no precision flags or calibrators. So the precision is in the graph and the network
is strongly typed, which works the same in version 10 and in TensorRT-RTX.
"""

import hashlib
import json
import platform
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from edgeship.bundle import Bundle, Stage
from edgeship.engines import driver
from edgeship.engines.pieces import shape_range
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.storage import cache_folder, write_file

_MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
_DIGEST_BYTES = 32
_WEIGHT_FILES = ("weights.bin", "native.npz")


class TensorRt:
    """The library, with a logger that keeps its errors for our messages."""

    def __init__(self, api: Any) -> None:
        self.api, self.is_rtx = api, "rtx" in api.__name__
        self.version = f"TensorRT{'-RTX' * self.is_rtx} {api.__version__}"
        if not self.is_rtx and int(api.__version__.split(".")[0]) < 10:
            raise EngineError(f"{self.version} is too old. Install version 10 or later.")
        errors = self._errors = deque[str](maxlen=2)

        class Logger(api.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(api.ILogger.Severity.ERROR):
                    errors.append(" ".join(message.split()))

        self.logger = Logger()

    def check(self, result: Any, action: str) -> Any:
        """TensorRT reports failure by returning False or None."""
        if result is None or result is False:
            cause = " ".join(self._errors) or "it gave no reason"
            self._errors.clear()
            raise BrokenEngineError(f"{self.version} cannot {action}: {cause}")
        return result


@cache
def load_tensorrt() -> TensorRt:
    name = next(filter(find_spec, _MODULES), _MODULES[0])
    if name.endswith("_bindings"):
        import_module("tensorrt_rtx_libs")  # it loads the shared libraries
    return TensorRt(import_module(name))


def plan_file(bundle: Bundle, stage: Stage, precision: str) -> Path:
    """Where the engine for this graph, TensorRT version, GPU and range of shapes is kept."""
    graph, gpu = bundle.file(stage, f"{precision}.onnx"), None
    if not driver.gpu_fault():  # TensorRT-RTX builds without one
        from edgeship.engines.device import gpu_model

        gpu = gpu_model()
    parts = [bundle.files[graph.name], load_tensorrt().version, gpu, shape_range(stage)]
    if f"{stage.name}.{_WEIGHT_FILES[0]}" in bundle.files:  # the graph holds no weights itself
        parts += [bundle.files.get(f"{stage.name}.{ending}") for ending in _WEIGHT_FILES]
    key = hashlib.sha256(json.dumps([*parts, platform.machine()]).encode()).hexdigest()
    return cache_folder("tensorrt") / f"{stage.name}.{precision}.{key[:24]}.plan"


def cached_plan(path: Path) -> bytes | None:
    """None if it is missing, truncated or damaged. TensorRT itself may crash on such a file."""
    with suppress(OSError):
        content = path.read_bytes()
        digest, plan = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if hashlib.sha256(plan).digest() == digest:
            return plan
    return None


def save_plan(path: Path, plan: bytes) -> None:
    write_file(path, hashlib.sha256(plan).digest() + plan)


def build_plan(bundle: Bundle, stage: Stage, precision: str) -> bytes:
    trt, graph = load_tensorrt(), bundle.file(stage, f"{precision}.onnx")
    if not trt.is_rtx:
        driver.require_driver("tensorrt")
    builder = trt.api.Builder(trt.logger)
    typed = 1 << int(trt.api.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = trt.check(builder.create_network(typed), "create a network")
    parser = trt.api.OnnxParser(network, trt.logger)
    trt.check(parser.parse_from_file(str(graph)), f"parse {graph}")
    config = trt.check(builder.create_builder_config(), "create a configuration")
    config.clear_flag(trt.api.BuilderFlag.TF32)
    profile = trt.check(builder.create_optimization_profile(), "create a profile")
    smallest, largest = shape_range(stage)
    profile.set_shape("image", smallest, largest, largest)
    trt.check(config.add_optimization_profile(profile) >= 0, "add a profile")
    return bytes(trt.check(builder.build_serialized_network(network, config), f"build {graph}"))


def build_ahead(bundle: Bundle, precisions: Sequence[str]) -> Iterator[tuple[Path, bool]]:
    """Fill the cache. Yields each engine's file, and whether it had to be built."""
    for stage, precision in product(bundle.stages.values(), precisions):
        path = plan_file(bundle, stage, precision)
        if missing := cached_plan(path) is None:
            save_plan(path, build_plan(bundle, stage, precision))
        yield path, missing
