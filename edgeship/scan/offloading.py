"""When `auto` moves a model from the native engine to a GPU.

Starting a GPU takes longer than most frames do. The two give the same results, so the work starts
on the processor, and moves once it would have kept the processor busy for as long as that start-up.
"""

import os
from importlib.util import find_spec
from threading import Lock
from typing import cast

from edgeship.bundle import Bundle, Stage, load_bundle
from edgeship.console import say
from edgeship.engines import open_engine, say_passed_over, thread_count
from edgeship.engines.gpu import driver
from edgeship.engines.native import NativeEngine
from edgeship.engines.protocol import Engine
from edgeship.errors import BrokenEngineError, BundleError, EngineError
from edgeship.scan.pipeline import Pipeline
from edgeship.scan.screening import ExhaustiveScreener
from edgeship.scan.settings import ModelSettings

# Round figures from docs/figures.md. Being off by half costs a second at most.
_START_UP_S = 0.6
_SERIAL_S_A_MPX, _MULTIPLY_ADDS_A_CORE_S = 0.001, 200e9
_LOOKS_A_MPX = {"verifier": 100, "judge": 12}
_CANDIDATES_A_MPX = 30


class Offloader:
    """Chooses between a pipeline on the native engine and its twin on `native-cuda`."""

    def __init__(self, bundle: Bundle, on_host: Pipeline, settings: ModelSettings) -> None:
        self._model, self._sha256 = bundle.address, bundle.sha256
        self._on_host, self._settings = on_host, settings
        self._s_a_mpx = _SERIAL_S_A_MPX + _multiply_adds_a_mpx(on_host) / (
            _MULTIPLY_ADDS_A_CORE_S * thread_count(settings.threads)
        )
        self._host_s, self._only_try = 0.0, Lock()  # which is never released
        self._on_gpu: dict[int, Pipeline] = {}  # by process, since a forked child cannot use it

    @property
    def pipeline(self) -> Pipeline:
        return self._on_gpu.get(os.getpid(), self._on_host)

    def expect(self, mpx: float) -> None:
        """Takes note of work that is about to be done."""
        self._host_s += mpx * self._s_a_mpx
        if self._host_s >= _START_UP_S:
            self.move()

    def move(self) -> None:
        """Starts the GPU, unless that has been tried. Other threads work on meanwhile."""
        if not self._only_try.acquire(blocking=False):
            return
        if not find_spec("cuda") or driver.gpu_fault():
            return
        try:
            # The folder may hold another model by now, and this detector must keep to its own.
            if (bundle := load_bundle(self._model)).sha256 == self._sha256:
                self._on_gpu[os.getpid()] = Pipeline(bundle, self._open, self._settings)
        except BrokenEngineError as fault:
            say_passed_over("native-cuda", "native", fault)
        except (EngineError, BundleError) as error:
            say(f"Using the native engine, and not the GPU. {error}")

    def retreat(self, fault: BrokenEngineError) -> None:
        """Goes back to the processor for good."""
        if self._on_gpu.pop(os.getpid(), None):
            say_passed_over("native-cuda", "native", fault)

    def _open(self, bundle: Bundle, stage: Stage, _: bool) -> Engine:
        return open_engine(bundle, stage, "native-cuda", threads=self._settings.threads)


def _multiply_adds_a_mpx(pipeline: Pipeline) -> float:
    """For the chips of a coast with some ports."""
    looks: dict[str, float] = dict(_LOOKS_A_MPX)
    if not pipeline.verifier.measures:
        looks["verifier"] = _CANDIDATES_A_MPX
    if isinstance(screener := pipeline.screener, ExhaustiveScreener):
        looks["verifier"] += 1e6 / screener.stride_px**2
    engines = cast(list[NativeEngine], pipeline.engines)
    return sum(looks.get(engine.stage.name, 0) * engine.multiply_adds for engine in engines)
