"""`Detector`, the public class that finds ships in frames and in a sensor's lines."""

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
from edgeship.errors import BrokenEngineError, InputError, UsageError
from edgeship.frames.geo.ground_track import GroundTrack, read_track
from edgeship.frames.opening import FrameLike, open_frame
from edgeship.frames.options import FrameOptions
from edgeship.geometry import Floats, Pixels
from edgeship.preprocessing import Preprocessing
from edgeship.reports.records import Provenance, Report
from edgeship.scan.defaults import COARSE_MODEL, FINE_MODEL, default_model
from edgeship.scan.gpu_switch import GpuSwitch
from edgeship.scan.pipeline import Pipeline
from edgeship.scan.scanner import Progress, scan_frame
from edgeship.scan.settings import ModelSettings
from edgeship.scan.stream import Stream
from edgeship.scan.unsaved_model import UnsavedModel


class Detector:
    """Finds ships in any number of frames, with a model that it loads once. Threads may share one.

    model: a shipped model's name, or the folder of a bundle. With none, each frame gets `ships` or
        `ships-10m` by its pixel size, and this detector's attributes are those of `ships`.
    engine, precision: see docs/engines.md. A named engine that cannot run raises `EngineError`.
    threshold: the lowest score to report; by default, the model's. It also decides which looks are
        taken, so the result can differ from a report that is filtered by score afterwards.
    min_length_m: leave out shorter vessels.
    exhaustive: score every window, `stride_px` apart, with the verifier, and use no screener.
    skip_water: let the native screener pass over featureless water and no-data.
    """

    def __init__(
        self,
        model: str | Path | UnsavedModel | None = None,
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
        if isinstance(model, UnsavedModel):
            bundle = model.bundle
        else:
            bundle = load_bundle(FINE_MODEL if model is None else model)
        address = None if model is None else bundle.address
        settings = ModelSettings(
            address, engine, precision, threshold, threads, min_length_m, exhaustive, stride_px,
            skip_water,
        )  # fmt: skip
        self._settings = settings
        self._is_saved = not isinstance(model, UnsavedModel)
        self._load_coarse: Callable[[], Detector] | None = None
        if model is None:
            self._load_coarse = cache(partial(self.of, replace(settings, model=COARSE_MODEL)))

        broken: set[str] = set()

        def open_stage(owner: Bundle, stage: Stage, gpu_pays: bool) -> Engine:
            if owner is bundle and isinstance(model, UnsavedModel):
                return model.engines[stage]
            # The user's engine and precision do not apply to a borrowed screener.
            choice = (engine, precision) if owner is bundle else ("auto", None)
            return open_engine(owner, stage, *choice, threads, gpu_pays=gpu_pays, broken=broken)

        self.bundle = bundle
        self.threads = thread_count(threads)
        self._initial = Pipeline(bundle, open_stage, settings)  # in use until any move to a GPU
        self._gpu_switch: GpuSwitch | None = None
        all_native = all(each.name == "native" for each in self._initial.engines)
        if engine == "auto" and all_native and self._is_saved:
            self._gpu_switch = GpuSwitch(bundle, self._initial, settings)

    @classmethod
    def of(cls, settings: ModelSettings) -> Self:
        """Makes a detector from its arguments, given as one record."""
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
        """Makes a detector from engines that no bundle holds, such as a model in training.

        The stages are a `verifier`, and perhaps a `screener` and a `judge`. `settings` are the
        keywords of `Detector` from `min_length_m` on. The result cannot be pickled.
        """
        stages = {stage.name: stage for stage in engines if isinstance(stage, Stage)}
        if "verifier" not in stages or len(stages) < len(engines):
            raise UsageError("Give a mapping from each `Stage` to its engine, with a verifier.")
        if isinstance(pixel_size_m, Preprocessing):
            preprocessing = pixel_size_m
        else:
            preprocessing = Preprocessing(pixel_size_m)
        bundle = Bundle(Path("unsaved"), "", "detect", label, preprocessing, stages, {}, {})
        return cls(UnsavedModel(bundle, engines), threshold=threshold, **settings)

    @property
    def engine(self) -> Engine:
        """The engine of the last stage."""
        return self._pipeline.engines[0]

    @property
    def provenance(self) -> Provenance:
        return self._pipeline.provenance

    @property
    def _pipeline(self) -> Pipeline:
        return self._gpu_switch.pipeline if self._gpu_switch else self._initial

    def for_pixel_size(self, pixel_size_m: float | tuple[float, float] | None) -> "Detector":
        """Returns the detector that scans frames of that pixel size.

        It is this one, unless no model was named and the pixels are coarse. `ships-10m` is then
        loaded with the same settings, once.
        """
        if isinstance(pixel_size_m, int | float):
            pixel_size_m = (pixel_size_m, pixel_size_m)
        if self._load_coarse and default_model(pixel_size_m) == COARSE_MODEL:
            return self._load_coarse()
        return self

    def use_gpu(self) -> None:
        """Moves to a GPU now, and not only once that pays, if there is one and `auto` is in use."""
        if self._gpu_switch:
            self._gpu_switch.move_to_gpu()

    def _preprocessing_for(self, pixel_size_m: tuple[float, float] | None) -> Preprocessing:
        return self.for_pixel_size(pixel_size_m).bundle.preprocessing

    def _fall_back_to_cpu(self, fault: BrokenEngineError) -> None:
        """Leaves a GPU that has failed, as when another program takes its memory.

        An engine that was named never falls back, so then the fault is raised.
        """
        if not self._gpu_switch:
            raise fault
        self._gpu_switch.fall_back_to_cpu(fault)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the settings alone, from which another process loads the model again."""
        if not self._is_saved:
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
        """Finds the ships in a file, a URL or an array. An unreadable one raises `InputError`.

        With `pictures`, the report also holds an overview and a chip of each ship. `progress` is
        called with the share of the frame that is done.
        """
        chosen = self
        pipeline = self._initial
        try:
            with open_frame(frame, options, self._preprocessing_for, self.threads) as opened:
                chosen = self.for_pixel_size(opened.reading.pixel_size_m)
                size_px = opened.reading.scanned_size_px
                if chosen._gpu_switch:
                    chosen._gpu_switch.add_work(math.prod(size_px) / 1e6)
                pipeline = chosen._pipeline
                with closing(pipeline.cascade(*size_px, pictures=pictures)) as cascade:
                    return scan_frame(opened, cascade, pipeline.provenance, pictures, progress)
        except BrokenEngineError as fault:
            if pipeline is chosen._initial:
                raise
            chosen._fall_back_to_cpu(fault)
        # The GPU failed, so the frame is scanned again from its start.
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
        """Returns a stream that scans lines as they arrive, with the results of `detect`.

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
            chosen._fall_back_to_cpu,
            width_px,
            chosen.bundle.preprocessing,
            options,
            band_offsets,
            line_rate_hz,
            chosen.provenance,
            track,
        )

    def score_map(self, pixels: Pixels) -> Floats:
        """Returns the screener's score, from 0 to 1, of each window wholly inside 8-bit RGB.

        A window of plain water may be skipped, and then scores 0.
        With the `ships` model, entry (i, j) is for `pixels[8 * i :, 8 * j :][:80, :80]`.
        """
        pixels = np.asarray(pixels)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
            raise InputError(
                f"The array is {pixels.dtype} of shape {pixels.shape}. "
                "Give uint8 of shape (rows, columns, 3), or use `detect`."
            )
        return self._initial.screener.score_map(pixels)
