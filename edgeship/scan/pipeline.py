"""Opens a model's stages on their engines, and puts them together for the cascade."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from edgeship.bundle import CUTOFFS_HOLD_FROM, Bundle, Stage, load_bundle
from edgeship.engines import thread_count
from edgeship.engines.protocol import Engine
from edgeship.errors import UsageError
from edgeship.reports.records import Provenance
from edgeship.scan.cascade import Cascade
from edgeship.scan.held_frame import HeldFrame, HostFrame
from edgeship.scan.scanner import provenance_of
from edgeship.scan.screeners import DenseScreener, ExhaustiveScreener, Screener
from edgeship.scan.settings import ModelSettings
from edgeship.scan.verifier import Verifier

if TYPE_CHECKING:
    from edgeship.engines.gpu.pictures import Gpu

# Whose screener a lone chip classifier borrows, by its label and chip size.
_SHIPPED_SCREENERS = {("ship", 80): "ships", ("plane", 20): "planes"}

StageOpener = Callable[[Bundle, Stage, bool], Engine]
"""A function that opens a stage's engine. Its flag says that a later stage is on a GPU already."""


def _check_settings(settings: ModelSettings, bundle: Bundle) -> None:
    if settings.threshold is not None and not 0 <= settings.threshold <= 1:
        raise UsageError(f"The threshold is {settings.threshold}. Give a score from 0 to 1.")
    stage = bundle.stage("verifier")
    stride_px = settings.stride_px
    if stride_px is not None and not (settings.exhaustive and 1 <= stride_px <= stage.input_px):
        raise UsageError(f"--stride goes with --exhaustive, and is from 1 to {stage.input_px}.")
    if settings.min_length_m and "geometry" not in stage.outputs:
        raise UsageError(f"{bundle.name} measures no lengths. Leave out --min-length.")


class Pipeline:
    """A model's screener and verifier, ready to make a cascade for each frame.

    `engines` has one for each stage in use, from the last to the first.
    """

    def __init__(self, bundle: Bundle, open_stage: StageOpener, settings: ModelSettings) -> None:
        _check_settings(settings, bundle)
        self.engines: list[Engine] = []
        self._open_stage = open_stage
        self._threads = thread_count(settings.threads)
        verifier = bundle.stage("verifier")
        last = bundle.last_stage
        threshold = last.threshold if settings.threshold is None else settings.threshold
        # The last stage is opened first, so that the earlier ones can follow it to a GPU.
        last_engine = self._open(bundle, last)
        verifier_engine = last_engine if verifier == last else self._open(bundle, verifier)
        engines = {verifier: verifier_engine, last: last_engine}
        self.verifier = Verifier.of_stages(engines, threshold)

        self.screener: Screener
        owner = None if settings.exhaustive else screener_owner(bundle)
        if owner:
            stage = owner.stage("screener")
            engine = self._open(owner, stage)
            is_own = owner is bundle
            lowest = min(stage.threshold, threshold) if is_own else stage.threshold
            # The cut-offs hold only for what the owner's own stages can find.
            cutoffs_hold = is_own and threshold >= CUTOFFS_HOLD_FROM * last.threshold
            cutoffs = stage.cutoffs if settings.skip_water and cutoffs_hold else ()
            self.screener = DenseScreener(stage.input_px, stage.step_px, lowest, engine, cutoffs)
            screened_by = f"{owner.name} on {engine.name}, {engine.precision}"
            if not is_own:
                screened_by += f", from manifest {owner.sha256[:12]}"
        else:
            stride_px = settings.stride_px or max(1, verifier.input_px // 8)
            first = self.verifier.first
            self.screener = ExhaustiveScreener(
                verifier.input_px, stride_px, first.threshold / 2, first.scorer, self._threads
            )
            screened_by = f"none: every window, {stride_px} px apart"
        if verifier_engine.name != last_engine.name:
            screened_by += f"; its verifier on {verifier_engine.name}, {verifier_engine.precision}"
        self.provenance: Provenance = provenance_of(
            bundle, last_engine, threshold, screened_by, settings.min_length_m
        )

    @property
    def gpu(self) -> "Gpu | None":
        """The GPU that all stages run on, if there is one."""
        gpus = set(map(_gpu_of, self.engines))
        return gpus.pop() if len(gpus) == 1 else None

    def cascade(self, width_px: int, height_px: int = 0, *, pictures: bool = False) -> Cascade:
        """Makes a cascade for a frame of that size or, with no height, for a sensor's lines."""
        frame: HeldFrame
        if gpu := self.gpu:
            from edgeship.scan.device_frame import DeviceFrame

            frame = DeviceFrame(gpu, self.screener, width_px, self._threads, height_px)
        else:
            frame = HostFrame(self.screener, width_px, self._threads, height_px)
        return Cascade(frame, self.verifier, pictures)

    def _open(self, bundle: Bundle, stage: Stage) -> Engine:
        gpu_in_use = any(map(_gpu_of, self.engines))
        engine = self._open_stage(bundle, stage, gpu_in_use)
        self.engines.append(engine)
        return engine


def _gpu_of(engine: Engine) -> "Gpu | None":
    return getattr(engine, "gpu", None)


def screener_owner(bundle: Bundle) -> Bundle | None:
    """Returns the bundle whose screener is used: this one, or a shipped one that suits it.

    It returns None if none suits, and the verifier then scores every window.
    """
    if "screener" in bundle.stages:
        return bundle
    shipped = _SHIPPED_SCREENERS.get((bundle.label, bundle.stage("verifier").input_px))
    owner = load_bundle(shipped) if shipped else None
    return owner if owner and owner.preprocessing.is_like(bundle.preprocessing) else None
