"""The public face of the pipeline."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from edgeship.bundle import CUTOFFS_HOLD_FROM, Bundle, Stage, load_bundle
from edgeship.engines import open_engine, thread_count
from edgeship.engines.native import NativeEngine
from edgeship.engines.protocol import Engine
from edgeship.errors import InputError, UsageError
from edgeship.frames.opening import FrameLike, open_frame
from edgeship.frames.options import FrameOptions
from edgeship.geometry import Floats, Pixels
from edgeship.reports.records import Report
from edgeship.scan.cascade import Cascade
from edgeship.scan.scanner import Progress, provenance_of, scan_frame
from edgeship.scan.screening import DenseScreener, ExhaustiveScreener, Screener, SkippingScreener
from edgeship.scan.stream import Stream
from edgeship.scan.verifying import Verifier

# Whose screener a lone chip classifier borrows, by its label and chip size.
_SHIPPED_SCREENERS = {("ship", 80): "ships", ("plane", 20): "planes"}


class Detector:
    """A model, loaded once, for any number of frames. Threads may share one.

    model: a shipped model's name, or the folder of a bundle.
    engine, precision: see docs/engines.md. A named engine that cannot run raises `EngineError`.
    threshold: the lowest score to report; by default, the model's. A low one also lets more
        candidates past the early stages, so it can add vessels that score well above it.
    min_length_m: leave out shorter vessels.
    exhaustive: score every window, `stride_px` apart, with the verifier, and use no screener.
    skip_water: let the native screener pass over featureless water and no-data.
    """

    def __init__(
        self,
        model: str | Path = "ships",
        engine: str = "auto",
        precision: str | None = None,
        threshold: float | None = None,
        threads: int | None = None,
        *,
        min_length_m: float | None = None,
        exhaustive: bool = False,
        stride_px: int | None = None,
        skip_water: bool = True,
    ) -> None:
        bundle = load_bundle(model)
        settings: dict[str, Any] = {
            "min_length_m": min_length_m,
            "exhaustive": exhaustive,
            "stride_px": stride_px,
            "skip_water": skip_water,
        }
        self._load_again: Callable[[], Detector] | None = partial(
            type(self), bundle.address, engine, precision, threshold, threads, **settings
        )

        def engine_of(stage: Stage) -> Engine:
            return open_engine(bundle, stage, engine, precision, threads)

        self._assemble(bundle, engine_of, threshold, threads, **settings)

    @classmethod
    def from_engines(
        cls,
        engines: Mapping[Stage, Engine],
        pixel_size_m: float,
        label: str = "ship",
        threshold: float | None = None,
        **settings: Any,
    ) -> Self:
        """The same pipeline on engines that no bundle holds, such as a model in training.

        The stages are a `verifier`, and perhaps a `screener` and a `judge`. `settings` are the
        keywords of `Detector` from `min_length_m` on. The result cannot be pickled.
        """
        stages = {stage.name: stage for stage in engines}
        bundle = Bundle(Path("unsaved"), "", "detect", label, pixel_size_m, stages, {}, {})
        detector = cls.__new__(cls)
        detector._load_again = None
        detector._assemble(bundle, engines.__getitem__, threshold, None, **settings)
        return detector

    def _assemble(
        self,
        bundle: Bundle,
        engine_of: Callable[[Stage], Engine],
        threshold: float | None,
        threads: int | None,
        *,
        min_length_m: float | None = None,
        exhaustive: bool = False,
        stride_px: int | None = None,
        skip_water: bool = True,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise UsageError(f"The threshold is {threshold}. Give a score from 0 to 1.")
        self.bundle, self.threads = bundle, thread_count(threads)
        stage, last = bundle.stage("verifier"), bundle.last_stage
        if stride_px is not None and not (exhaustive and 1 <= stride_px <= stage.input_px):
            raise UsageError(f"--stride goes with --exhaustive, and is from 1 to {stage.input_px}.")
        if min_length_m and "geometry" not in stage.outputs:
            raise UsageError(f"{bundle.name} measures no lengths. Leave out --min-length.")
        threshold = last.threshold if threshold is None else threshold
        engines = {each: engine_of(each) for each in dict.fromkeys((stage, last))}
        self.engine, self._verifier = engines[last], Verifier.of_stages(engines, threshold)

        self._screener: Screener
        if owner := None if exhaustive else _screener_owner(bundle):
            first = owner.stage("screener")
            # The engine and precision that were asked for are about the user's model.
            dense = (
                engine_of(first) if owner is bundle else open_engine(owner, first, threads=threads)
            )
            lowest = min(first.threshold, threshold) if owner is bundle else first.threshold
            grid = (first.input_px, first.step_px, lowest)
            # The cut-offs hold for what the owner's own stages can find.
            usual = owner is bundle and threshold >= CUTOFFS_HOLD_FROM * last.threshold
            if skip_water and usual and first.cutoffs and isinstance(dense, NativeEngine):
                self._screener = SkippingScreener(*grid, dense)
            else:
                self._screener = DenseScreener(*grid, dense)
            screened_by = f"{owner.name} on {dense.name}, {dense.precision}"
            if owner is not bundle:
                screened_by += f", from manifest {owner.sha256[:12]}"
        else:
            stride_px, looker = stride_px or max(1, stage.input_px // 8), self._verifier.first
            grid = (stage.input_px, stride_px, looker.threshold / 2)
            self._screener = ExhaustiveScreener(*grid, looker.scorer)
            screened_by = f"none: every window, {stride_px} px apart"
        if engines[stage].name != self.engine.name:
            screened_by += f"; its verifier on {engines[stage].name}, {engines[stage].precision}"
        self.provenance = provenance_of(bundle, self.engine, threshold, screened_by, min_length_m)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the model again, with the same settings."""
        if self._load_again is None:
            raise TypeError("A detector that was built from engines cannot be pickled.")
        return self._load_again, ()

    def detect(
        self,
        frame: FrameLike,
        options: FrameOptions | None = None,
        *,
        pictures: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Find the ships in a file, a URL or an array. One that cannot be read raises `InputError`.

        With `pictures`, the report also holds an overview and a portrait of each ship.
        `progress` is called with the share of the frame that is done.
        """
        with open_frame(frame, options, self.bundle.pixel_size_m, self.threads) as opened:
            return scan_frame(
                opened,
                self._screener,
                self._verifier,
                self.provenance,
                pictures=pictures,
                progress=progress,
            )

    def stream(
        self,
        width_px: int,
        options: FrameOptions | None = None,
        *,
        band_offsets: Sequence[int] = (0, 0, 0),
        line_rate_hz: float | None = None,
        pictures: bool = False,
    ) -> Stream:
        """Scan lines as they arrive, with the results that `detect` gives for the whole frame.

        `band_offsets` are the lines by which red, green and blue lag. With a line rate,
        `options.time` is that of the first line, and each ship gets the time of its own.
        """
        cascade = partial(Cascade, self._screener, self._verifier, portraits=pictures)
        model_m, options = self.bundle.pixel_size_m, options or FrameOptions()
        shortest_m = self.provenance.min_length_m
        return Stream(cascade, width_px, model_m, options, band_offsets, line_rate_hz, shortest_m)

    def score_map(self, pixels: Pixels) -> Floats:
        """The screener's score, from 0 to 1, for each window that lies wholly inside 8-bit RGB.

        A window that is skipped as featureless scores 0.
        With the `ships` model, entry (i, j) is for `pixels[8 * i :, 8 * j :][:80, :80]`.
        """
        pixels = np.asarray(pixels)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
            raise InputError(
                f"The array is {pixels.dtype} of shape {pixels.shape}. "
                "Give uint8 of shape (rows, columns, 3), or use `detect`."
            )
        return self._screener.score_map(pixels)


def _screener_owner(bundle: Bundle) -> Bundle | None:
    if "screener" in bundle.stages:
        return bundle
    shipped = _SHIPPED_SCREENERS.get((bundle.label, bundle.stage("verifier").input_px))
    owner = load_bundle(shipped) if shipped else None
    return owner if owner and owner.pixel_size_m == bundle.pixel_size_m else None
