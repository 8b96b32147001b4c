"""A model's stages on their engines, put together as the cascade uses them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from edgeship.bundle import CUTOFFS_HOLD_FROM, Bundle, Stage, load_bundle
from edgeship.engines import thread_count
from edgeship.engines.protocol import Engine
from edgeship.errors import UsageError
from edgeship.reports.records import Provenance
from edgeship.scan.cascade import Cascade
from edgeship.scan.holding import HeldFrame, HostFrame
from edgeship.scan.scanner import provenance_of
from edgeship.scan.screening import DenseScreener, ExhaustiveScreener, Screener
from edgeship.scan.settings import ModelSettings
from edgeship.scan.verifying import Verifier

if TYPE_CHECKING:
    from edgeship.engines.gpu.pictures import Gpu

# Whose screener a lone chip classifier borrows, by its label and chip size.
_SHIPPED_SCREENERS = {("ship", 80): "ships", ("plane", 20): "planes"}

Opener = Callable[[Bundle, Stage, bool], Engine]
"""Gives a stage's engine. The flag says that a later stage is on a GPU already."""


def _check(settings: ModelSettings, bundle: Bundle) -> None:
    if settings.threshold is not None and not 0 <= settings.threshold <= 1:
        raise UsageError(f"The threshold is {settings.threshold}. Give a score from 0 to 1.")
    stage, stride_px = bundle.stage("verifier"), settings.stride_px
    if stride_px is not None and not (settings.exhaustive and 1 <= stride_px <= stage.input_px):
        raise UsageError(f"--stride goes with --exhaustive, and is from 1 to {stage.input_px}.")
    if settings.min_length_m and "geometry" not in stage.outputs:
        raise UsageError(f"{bundle.name} measures no lengths. Leave out --min-length.")


class Pipeline:
    """`engines` has one for each stage in use, from the last to the first."""

    def __init__(self, bundle: Bundle, open_stage: Opener, settings: ModelSettings) -> None:
        _check(settings, bundle)
        self.engines: list[Engine] = []
        self._open_stage, self._threads = open_stage, thread_count(settings.threads)
        stage, last = bundle.stage("verifier"), bundle.last_stage
        threshold = last.threshold if settings.threshold is None else settings.threshold
        engines = {each: self._open(bundle, each) for each in dict.fromkeys((last, stage))}
        self.verifier = Verifier.of_stages(dict(reversed(engines.items())), threshold)

        self.screener: Screener
        if owner := None if settings.exhaustive else screener_owner(bundle):
            first = owner.stage("screener")
            dense, is_own = self._open(owner, first), owner is bundle
            lowest = min(first.threshold, threshold) if is_own else first.threshold
            # The cut-offs hold for what the owner's own stages can find.
            skips = (
                settings.skip_water and is_own and threshold >= CUTOFFS_HOLD_FROM * last.threshold
            )
            cutoffs = first.cutoffs if skips else ()
            self.screener = DenseScreener(first.input_px, first.step_px, lowest, dense, cutoffs)
            screened_by = f"{owner.name} on {dense.name}, {dense.precision}"
            if not is_own:
                screened_by += f", from manifest {owner.sha256[:12]}"
        else:
            stride_px, looker = (
                settings.stride_px or max(1, stage.input_px // 8),
                self.verifier.first,
            )
            grid = (stage.input_px, stride_px, looker.threshold / 2)
            self.screener = ExhaustiveScreener(*grid, looker.scorer, self._threads)
            screened_by = f"none: every window, {stride_px} px apart"
        if engines[stage].name != engines[last].name:
            screened_by += f"; its verifier on {engines[stage].name}, {engines[stage].precision}"
        self.provenance: Provenance = provenance_of(
            bundle, engines[last], threshold, screened_by, settings.min_length_m
        )

    @property
    def gpu(self) -> "Gpu | None":
        """The one that all stages run on, if there is one."""
        gpus = set(map(_gpu_of, self.engines))
        return gpus.pop() if len(gpus) == 1 else None

    def cascade(self, width_px: int, height_px: int = 0, *, pictures: bool = False) -> Cascade:
        """For a frame of that size or, with no height, for a sensor's lines."""
        frame: HeldFrame
        if gpu := self.gpu:
            from edgeship.scan.device_frame import DeviceFrame

            frame = DeviceFrame(gpu, self.screener, width_px, self._threads, height_px)
        else:
            frame = HostFrame(self.screener, width_px, self._threads, height_px)
        return Cascade(frame, self.verifier, pictures)

    def _open(self, bundle: Bundle, stage: Stage) -> Engine:
        self.engines.append(self._open_stage(bundle, stage, any(map(_gpu_of, self.engines))))
        return self.engines[-1]


def _gpu_of(engine: Engine) -> "Gpu | None":
    return getattr(engine, "gpu", None)


def screener_owner(bundle: Bundle) -> Bundle | None:
    """The bundle itself, or a shipped one whose screener suits it. Without one, every window of a
    frame is scored."""
    if "screener" in bundle.stages:
        return bundle
    shipped = _SHIPPED_SCREENERS.get((bundle.label, bundle.stage("verifier").input_px))
    owner = load_bundle(shipped) if shipped else None
    return owner if owner and owner.preprocessing == bundle.preprocessing else None
