"""Decides when `auto` moves a model from the native engine to a GPU.

Starting a GPU takes longer than most frames do. The two give the same results, so the work starts
on the processor, and moves once it would have kept the processor busy for as long as that start-up.
"""

import os
from importlib.util import find_spec
from threading import Lock
from typing import cast

from edgeship.bundle import Bundle, Stage, load_bundle
from edgeship.console import say
from edgeship.engines import open_engine, say_fallback, thread_count
from edgeship.engines.gpu import driver
from edgeship.engines.native import NativeEngine
from edgeship.engines.protocol import Engine
from edgeship.errors import BrokenEngineError, BundleError, EngineError
from edgeship.scan.pipeline import Pipeline
from edgeship.scan.screeners import ExhaustiveScreener
from edgeship.scan.settings import ModelSettings

# Round figures for an H100 and its host. Being off by half costs a second at most.
_START_UP_S = 0.6
_SERIAL_S_PER_MPX = 0.001
_MULTIPLY_ADDS_PER_CORE_S = 200e9
_LOOKS_PER_MPX = {"verifier": 100, "judge": 12}
_CANDIDATES_PER_MPX = 30


class GpuSwitch:
    """Switches between a pipeline on the native engine and the same one on `native-cuda`."""

    def __init__(self, bundle: Bundle, on_host: Pipeline, settings: ModelSettings) -> None:
        self._model = bundle.address
        self._sha256 = bundle.sha256
        self._on_host = on_host
        self._settings = settings
        self._s_per_mpx = _SERIAL_S_PER_MPX + _multiply_adds_per_mpx(on_host) / (
            _MULTIPLY_ADDS_PER_CORE_S * thread_count(settings.threads)
        )
        self._host_s = 0.0
        self._tried = Lock()  # never released, so that only one thread ever tries
        self._on_gpu: dict[int, Pipeline] = {}  # by process, since a forked child cannot use it

    @property
    def pipeline(self) -> Pipeline:
        """The pipeline to use now."""
        return self._on_gpu.get(os.getpid(), self._on_host)

    def add_work(self, mpx: float) -> None:
        """Counts megapixels that are about to be scanned, and moves to the GPU once that pays."""
        self._host_s += mpx * self._s_per_mpx
        if self._host_s >= _START_UP_S:
            self.move_to_gpu()

    def move_to_gpu(self) -> None:
        """Starts the GPU, unless that has been tried. Other threads work on meanwhile."""
        if not self._tried.acquire(blocking=False):
            return
        if not find_spec("cuda") or driver.gpu_fault():
            return
        try:
            # The folder may hold another model by now, and this detector must keep to its own.
            bundle = load_bundle(self._model)
            if bundle.sha256 == self._sha256:
                self._on_gpu[os.getpid()] = Pipeline(bundle, self._open, self._settings)
        except BrokenEngineError as fault:
            say_fallback("native-cuda", "native", fault)
        except (EngineError, BundleError) as error:
            say(f"Using the native engine, and not the GPU. {error}")

    def fall_back_to_cpu(self, fault: BrokenEngineError) -> None:
        """Goes back to the processor for good."""
        if self._on_gpu.pop(os.getpid(), None):
            say_fallback("native-cuda", "native", fault)

    def _open(self, bundle: Bundle, stage: Stage, _: bool) -> Engine:
        return open_engine(bundle, stage, "native-cuda", threads=self._settings.threads)


def _multiply_adds_per_mpx(pipeline: Pipeline) -> float:
    """Estimates the work on chips in a megapixel of a coast with some ports."""
    looks: dict[str, float] = dict(_LOOKS_PER_MPX)
    if not pipeline.verifier.measures:
        looks["verifier"] = _CANDIDATES_PER_MPX
    if isinstance(pipeline.screener, ExhaustiveScreener):
        looks["verifier"] += 1e6 / pipeline.screener.stride_px**2
    engines = cast(list[NativeEngine], pipeline.engines)
    return sum(looks.get(engine.stage.name, 0) * engine.multiply_adds for engine in engines)
