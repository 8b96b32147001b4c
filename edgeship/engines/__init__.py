"""Engines run a bundle's networks. Each is imported only when it is asked for."""

import os
from dataclasses import dataclass
from importlib import import_module

from edgeship.bundle import Bundle, Stage
from edgeship.console import say
from edgeship.engines.answers import check_answers
from edgeship.engines.gpu import driver
from edgeship.engines.protocol import Engine
from edgeship.errors import BrokenEngineError, BundleError, EngineError, UsageError, needs_extra


@dataclass(frozen=True)
class EngineSpec:
    """Names an engine's class, the extra that it needs, and its precisions, the default first."""

    module: str
    class_name: str
    extra: str
    precisions: tuple[str, ...]

    def resolve(self, precision: str | None) -> str:
        """Returns the precision to run. `int8` means whichever INT8 file suits the engine."""
        if precision == "int8" and "int8" not in self.precisions and "int8-trt" in self.precisions:
            return "int8-trt"
        return precision or self.precisions[0]


ENGINE_SPECS = {
    "native-cuda": EngineSpec("gpu.native_cuda", "NativeCudaEngine", "native-cuda", ("int8",)),
    "tensorrt": EngineSpec(
        "gpu.tensorrt_runtime", "TensorRtEngine", "tensorrt", ("int8-trt", "fp16", "fp32")
    ),
    "cuda": EngineSpec("gpu.onnx_cuda", "CudaEngine", "gpu", ("fp16", "fp32")),
    "native": EngineSpec("native", "NativeEngine", "", ("int8",)),
    "onnxruntime": EngineSpec(
        "onnx_runtime", "CpuEngine", "cpu", ("int8", "fp16", "fp32", "int8-trt")
    ),
    "keras": EngineSpec("reference", "KerasEngine", "train,cpu", ("fp32",)),
}
GPU_ENGINES = ("native-cuda", "tensorrt", "cuda")
CPU_ENGINES = ("native", "onnxruntime")
# `auto` tries first those whose results are the same on every machine. Keras is the reference, and
# is never chosen.
AUTO_ORDER = ("native-cuda", "native", "tensorrt", "cuda", "onnxruntime")
PRECISIONS = ("fp32", "fp16", "int8", "int8-trt")
# The precision that replaces a graph that export left out. On a CPU, FP16 is slower than FP32.
_HIGHER_PRECISION = {"int8": "fp32", "int8-trt": "fp16", "fp16": "fp32"}
MAX_THREADS = 1024


def open_engine(
    bundle: Bundle,
    stage: Stage,
    engine: str = "auto",
    precision: str | None = None,
    threads: int | None = None,
    *,
    gpu_pays: bool = False,
    broken: set[str] | None = None,
) -> Engine:
    """Loads a stage and checks it against its known answers. A named engine never falls back.

    `auto` prefers the native engine to a GPU, unless the caller says that `gpu_pays`. It adds the
    engines that it finds broken to `broken`, and does not try those again.
    """
    if engine != "auto" and engine not in ENGINE_SPECS:
        raise UsageError(f"There is no engine {engine!r}. Choose auto, {', '.join(ENGINE_SPECS)}.")
    if precision is not None and precision not in PRECISIONS:
        raise UsageError(f"There is no precision {precision!r}. Choose {', '.join(PRECISIONS)}.")
    threads = thread_count(threads)
    if engine != "auto":
        return _open(engine, bundle, stage, precision, threads)
    if broken is None:
        broken = set()
    reasons = []
    faults = {}
    for name in AUTO_ORDER if gpu_pays else AUTO_ORDER[1:]:
        if name in broken or (name in GPU_ENGINES and driver.gpu_fault()):
            continue
        try:
            opened = _open(name, bundle, stage, precision, threads)
        except (EngineError, BundleError) as error:
            reasons.append(str(error))
            if isinstance(error, BrokenEngineError):
                faults[name] = error
            continue
        for passed_over, fault in faults.items():
            say_fallback(passed_over, opened.name, fault)
        broken.update(faults)
        return opened
    raise EngineError(f"No engine here can run {bundle.name}. {' '.join(reasons)}")


def stored_precision(bundle: Bundle, stage: Stage, precision: str) -> str:
    """Returns the precision, or a higher one if export left its graph out for too much drift."""
    while precision in _HIGHER_PRECISION and not bundle.has(stage, f"{precision}.onnx"):
        precision = _HIGHER_PRECISION[precision]
    return precision


def say_fallback(broken: str, chosen: str, fault: BrokenEngineError) -> None:
    """Tells the user that one engine is used because another is broken."""
    say(f"Using the {chosen} engine, since {broken} is broken. {fault}")


def thread_count(threads: int | None) -> int:
    """Checks a number of threads. The default is one for each core that this process may use."""
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return cores or 1
    if not 1 <= threads <= MAX_THREADS:
        raise UsageError(f"{threads} threads cannot be used. Give 1 to {MAX_THREADS}.")
    return threads


def _open(name: str, bundle: Bundle, stage: Stage, precision: str | None, threads: int) -> Engine:
    spec = ENGINE_SPECS[name]
    is_named = precision is not None
    precision = spec.resolve(precision)
    if precision not in spec.precisions:
        raise EngineError(
            f"The {name} engine runs {' and '.join(spec.precisions)}, not {precision}. "
            "Choose another engine or precision."
        )
    stored = stored_precision(bundle, stage, precision)
    if stored in spec.precisions:
        stages = bundle.stages.values()
        if is_named and all(stored_precision(bundle, s, precision) != precision for s in stages):
            raise EngineError(
                f"{bundle.name} has no graph in {precision}, which export leaves out if it is over "
                f"its drift budget. Leave out --precision, or choose {stored}."
            )
        precision = stored
    if name in GPU_ENGINES:
        driver.require_driver(name)
    with needs_extra(spec.extra, f"The {name} engine"):
        engine_class = getattr(import_module(f"edgeship.engines.{spec.module}"), spec.class_name)
        engine: Engine = engine_class(bundle, stage, precision, threads)
    check_answers(engine, bundle, stage)
    return engine
