"""The public face of the pipeline."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from edgeship.bundle import Bundle, Stage, load_bundle
from edgeship.engines import open_engine, thread_count
from edgeship.engines.protocol import Engine
from edgeship.errors import BrokenEngineError, InputError
from edgeship.frames.geo.ground_track import GroundTrack, read_track
from edgeship.frames.opening import FrameLike, open_frame
from edgeship.frames.options import FrameOptions
from edgeship.geometry import Floats, Pixels
from edgeship.preprocessing import Preprocessing
from edgeship.reports.records import Provenance, Report
from edgeship.scan.defaults import COARSE_MODEL, FINE_MODEL, default_model
from edgeship.scan.offloading import Offloader
from edgeship.scan.pipeline import Pipeline
from edgeship.scan.scanner import Progress, scan_frame
from edgeship.scan.settings import ModelSettings
from edgeship.scan.stream import Stream


class Detector:
    """A model, loaded once, for any number of frames. Threads may share one.

    model: a shipped model's name, or the folder of a bundle. With none, each frame gets `ships` or
        `ships-10m` by its pixel size, and this detector's attributes are those of `ships`.
    engine, precision: see docs/engines.md. A named engine that cannot run raises `EngineError`.
    threshold: the lowest score to report; by default, the model's. A low one also lets more
        candidates past the early stages, so it can add vessels that score well above it.
    min_length_m: leave out shorter vessels.
    exhaustive: score every window, `stride_px` apart, with the verifier, and use no screener.
    skip_water: let the native screener pass over featureless water and no-data.
    """

    def __init__(
        self,
        model: str | Path | None = None,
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
        bundle = load_bundle(FINE_MODEL if model is None else model)
        address = None if model is None else bundle.address
        settings = ModelSettings(
            address, engine, precision, threshold, threads, min_length_m, exhaustive, stride_px,
            skip_water,
        )  # fmt: skip
        self._settings: ModelSettings | None = settings
        self._load_coarse: Callable[[], Detector] | None = None
        if model is None:
            self._load_coarse = cache(partial(self.of, replace(settings, model=COARSE_MODEL)))

        broken: set[str] = set()

        def open_stage(owner: Bundle, stage: Stage, gpu_pays: bool) -> Engine:
            # The engine and precision that were asked for are about the user's model.
            choice = (engine, precision) if owner is bundle else ("auto", None)
            return open_engine(owner, stage, *choice, threads, gpu_pays=gpu_pays, broken=broken)

        self.bundle, self.threads = bundle, thread_count(threads)
        self._first, self._offloader = Pipeline(bundle, open_stage, settings), None
        if engine == "auto" and all(each.name == "native" for each in self._first.engines):
            self._offloader = Offloader(bundle, self._first, settings)

    @classmethod
    def of(cls, settings: ModelSettings) -> Self:
        return cls(**vars(settings))

    @classmethod
    def from_engines(
        cls,
        engines: Mapping[Stage, Engine],
        pixel_size_m: float | Preprocessing,
        label: str = "ship",
        threshold: float | None = None,
        **settings: Any,
    ) -> Self:
        """The same pipeline on engines that no bundle holds, such as a model in training.

        The stages are a `verifier`, and perhaps a `screener` and a `judge`. `settings` are the
        keywords of `Detector` from `min_length_m` on. The result cannot be pickled.
        """
        stages = {stage.name: stage for stage in engines}
        wanted = pixel_size_m
        wanted = wanted if isinstance(wanted, Preprocessing) else Preprocessing(wanted)
        bundle = Bundle(Path("unsaved"), "", "detect", label, wanted, stages, {}, {})
        return cls.of_unsaved(bundle, engines, threshold, None, **settings)

    @classmethod
    def of_unsaved(
        cls,
        bundle: Bundle,
        engines: Mapping[Stage, Engine],
        threshold: float | None,
        threads: int | None,
        **settings: Any,
    ) -> Self:
        """For a bundle that has no files, with an engine for each of its stages."""

        def open_stage(owner: Bundle, stage: Stage, gpu_pays: bool) -> Engine:
            return (
                engines[stage] if owner is bundle else open_engine(owner, stage, gpu_pays=gpu_pays)
            )

        detector = cls.__new__(cls)
        detector.bundle, detector.threads = bundle, thread_count(threads)
        detector._settings = detector._load_coarse = detector._offloader = None
        chosen = ModelSettings(threshold=threshold, threads=threads, **settings)
        detector._first = Pipeline(bundle, open_stage, chosen)
        return detector

    @property
    def engine(self) -> Engine:
        """That of the last stage."""
        return self._pipeline.engines[0]

    @property
    def provenance(self) -> Provenance:
        return self._pipeline.provenance

    @property
    def _pipeline(self) -> Pipeline:
        return self._offloader.pipeline if self._offloader else self._first

    def for_pixel_size(self, pixel_size_m: float | tuple[float, float] | None) -> "Detector":
        """The detector that scans such frames. It is this one, unless no model was named and they
        are coarse; `ships-10m` is then loaded with the same settings, once."""
        if isinstance(pixel_size_m, int | float):
            pixel_size_m = (pixel_size_m, pixel_size_m)
        if self._load_coarse and default_model(pixel_size_m) == COARSE_MODEL:
            return self._load_coarse()
        return self

    def use_gpu(self) -> None:
        """With the engine `auto`, moves to a GPU now if there is one, and not once that pays."""
        if self._offloader:
            self._offloader.move()

    def _preprocessing_for(self, pixel_size_m: tuple[float, float] | None) -> Preprocessing:
        return self.for_pixel_size(pixel_size_m).bundle.preprocessing

    def _retreat(self, fault: BrokenEngineError) -> None:
        """Leaves a GPU that has failed, as when another program takes its memory. An engine that
        was named never falls back."""
        if not self._offloader:
            raise fault
        self._offloader.retreat(fault)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the model again, with the same settings."""
        if self._settings is None:
            raise TypeError("A detector that was built from engines cannot be pickled.")
        return self.of, (self._settings,)

    def detect(
        self,
        frame: FrameLike,
        options: FrameOptions | None = None,
        *,
        pictures: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Find the ships in a file, a URL or an array. One that cannot be read raises `InputError`.

        With `pictures`, the report also holds an overview and a chip of each ship.
        `progress` is called with the share of the frame that is done.
        """
        chosen, pipeline = self, self._first
        try:
            with open_frame(frame, options, self._preprocessing_for, self.threads) as opened:
                chosen = self.for_pixel_size(opened.reading.pixel_size_m)
                size_px = opened.reading.scanned_size_px
                if chosen._offloader:
                    chosen._offloader.expect(math.prod(size_px) / 1e6)
                pipeline = chosen._pipeline
                with closing(pipeline.cascade(*size_px, pictures=pictures)) as cascade:
                    return scan_frame(opened, cascade, pipeline.provenance, pictures, progress)
        except BrokenEngineError as fault:
            if pipeline is chosen._first:
                raise
            chosen._retreat(fault)
        return self.detect(frame, options, pictures=pictures, progress=progress)

    def stream(
        self,
        width_px: int,
        options: FrameOptions | None = None,
        *,
        band_offsets: Sequence[int] = (0, 0, 0),
        line_rate_hz: float | None = None,
        track: GroundTrack | str | Path | None = None,
        pictures: bool = False,
    ) -> Stream:
        """Scan lines as they arrive, with the results that `detect` gives for the whole frame.

        `band_offsets` are the lines by which red, green and blue lag. With a line rate,
        `options.time` is that of the first line, and each ship gets the time of its own. `track`
        is a CSV file as for `--track`, which gives the pixel size, and each ship its position.
        """
        options = options or FrameOptions()
        if isinstance(track, str | Path):
            track = read_track(track, width_px)
        chosen = self.for_pixel_size(track.pixel_size_m if track else options.gsd_m)
        chosen.use_gpu()
        return Stream(
            lambda scanned_px: chosen._pipeline.cascade(scanned_px, pictures=pictures),
            chosen._retreat,
            width_px,
            chosen.bundle.preprocessing,
            options,
            band_offsets,
            line_rate_hz,
            chosen.provenance,
            track,
        )

    def score_map(self, pixels: Pixels) -> Floats:
        """The screener's score, from 0 to 1, for each window that lies wholly inside 8-bit RGB.

        A window of plain water may be skipped, and then scores 0.
        With the `ships` model, entry (i, j) is for `pixels[8 * i :, 8 * j :][:80, :80]`.
        """
        pixels = np.asarray(pixels)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
            raise InputError(
                f"The array is {pixels.dtype} of shape {pixels.shape}. "
                "Give uint8 of shape (rows, columns, 3), or use `detect`."
            )
        return self._first.screener.score_map(pixels)
