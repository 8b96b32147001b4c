"""`Segmenter`, the public class that finds ships as masks and outlines, with gates and U-Nets."""

import math
from dataclasses import astuple, replace
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from edgeship.bundle import Stage, load_bundle
from edgeship.engines import open_engine, thread_count
from edgeship.engines.protocol import Engine
from edgeship.errors import UsageError
from edgeship.frames.frame import Frame
from edgeship.frames.opening import FrameLike, open_frame
from edgeship.frames.options import FrameOptions
from edgeship.geometry import Box, wrap_deg
from edgeship.masks import Mask, Outline
from edgeship.reports.records import Report
from edgeship.scan.mask_cascade import Ensemble, MaskCascade
from edgeship.scan.scanner import Progress, Scan, provenance_of
from edgeship.scan.settings import ModelSettings
from edgeship.scan.ship_table import RawDetections
from edgeship.scan.unsaved_model import UnsavedModel

_tracing = Lock()  # rasterio swaps the warning filters while it traces, and those are global


class Segmenter:
    """Masks ships in any number of frames, with a model that it loads once. Threads may share one.

    model: the folder of a bundle from a recipe such as `airbus`.
    threshold: the lowest score of a pixel in a mask; by default, the model's.
    min_length_m: leave out shorter vessels.
    """

    def __init__(
        self,
        model: str | Path | UnsavedModel,
        engine: str = "auto",
        precision: str | None = None,
        threshold: float | None = None,
        threads: int | None = None,
        *,
        min_length_m: float | None = None,
    ) -> None:
        bundle = model.bundle if isinstance(model, UnsavedModel) else load_bundle(model)
        if threshold is not None and not 0 < threshold <= 1:
            raise UsageError(f"The threshold is {threshold}. Give a score above 0, and up to 1.")
        self.bundle = bundle
        self.threads = thread_count(threads)
        self._settings = ModelSettings(
            bundle.address, engine, precision, threshold, threads, min_length_m
        )
        self._is_saved = not isinstance(model, UnsavedModel)
        broken: set[str] = set()

        def open_stage(stage: Stage) -> Engine:
            if isinstance(model, UnsavedModel):
                return model.engines[stage]
            return open_engine(
                bundle, stage, engine, precision, threads, gpu_pays=True, broken=broken
            )

        unet, gate = bundle.stage("unet"), bundle.stage("gate")
        gates = [open_stage(stage) for stage in bundle.stages.values() if stage.kind == "gate"]
        unets = [open_stage(stage) for stage in bundle.stages.values() if stage.kind == "unet"]
        threshold = threshold or unet.threshold
        self._cascade = MaskCascade(
            Ensemble(gates, gate.threshold),
            Ensemble(unets, threshold, unet.flips),
            unet.input_px,
            unet.smallest_px or 1,
        )
        self.engine = unets[0]
        gated_by = f"{bundle.name}'s gate on {gates[0].name}, {gates[0].precision}"
        self.provenance = provenance_of(bundle, unets[0], threshold, gated_by, min_length_m)

    @classmethod
    def of(cls, settings: ModelSettings) -> Self:
        """Makes a segmenter from its arguments, given as one record."""
        return cls(
            settings.model or "",
            settings.engine,
            settings.precision,
            settings.threshold,
            settings.threads,
            min_length_m=settings.min_length_m,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the settings alone, from which another process loads the model again."""
        if not self._is_saved:
            raise TypeError("A segmenter that was built from engines cannot be pickled.")
        return self.of, (self._settings,)

    def detect(
        self,
        frame: FrameLike,
        options: FrameOptions | None = None,
        *,
        pictures: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Works as `Detector.detect` does, and gives each detection a `mask` and an outline."""
        with open_frame(frame, options, self.bundle.preprocessing, self.threads) as opened:
            scan = Scan(opened, pictures, progress)
            with scan.strips() as strips:
                segmented = self._cascade.ships(strips)
            table = np.reshape(
                [(*astuple(_box_of(mask)), score) for mask, score in segmented], (-1, 6)
            )
            raw = RawDetections(table, [None] * len(table))
            masks = []
            kept = scan.keeps(raw, 0, self.provenance.min_length_m)
            for number in np.flatnonzero(kept):
                if fitted := _in_frame(segmented[number][0], opened):
                    masks.append(fitted)
                else:
                    kept[number] = False
            report = scan.report(raw.where(kept), self.provenance)
            ships = []
            for ship, mask in zip(report.detections, masks, strict=True):
                outline_px = _trace_outline(mask)
                outline = _on_earth(outline_px, opened, ship.lon)
                ships.append(replace(ship, mask=mask, outline_px=outline_px, outline=outline))
            return replace(report, detections=tuple(ships))


def _box_of(mask: Mask) -> Box:
    """Returns the rectangle that has the mask's second moments."""
    points = np.stack(mask.pixels()) + 0.5
    variances, axes = np.linalg.eigh(np.cov(points, bias=True))
    x, y = points.mean(axis=1).tolist()
    width, length = np.sqrt(12 * variances + 1).tolist()
    return Box(x, y, length, width, math.degrees(math.atan2(axes[0, 1], -axes[1, 1])))


def _in_frame(mask: Mask, frame: Frame) -> Mask | None:
    """Resamples a mask from scanned pixels to the frame's own. Returns None if none is left.

    A pixel of the frame is in the mask if its centre is.
    """
    spans = []
    for span, zoom, extent in zip(
        mask.place[::-1], frame.plan.zoom, (frame.width_px, frame.height_px), strict=True
    ):
        own = np.arange(int(span.start / zoom), min(extent, int(span.stop / zoom) + 1))
        scanned = ((own + 0.5) * zoom).astype(int)
        inside = (scanned >= span.start) & (scanned < span.stop)
        spans.append((own[inside], scanned[inside] - span.start))
    (xs, columns), (ys, rows) = spans
    y, x = np.nonzero(mask.bitmap[np.ix_(rows, columns)])
    return Mask.of_pixels(xs[x], ys[y]) if len(x) else None


def _trace_outline(mask: Mask) -> Outline:
    """Returns the polygons around a mask's pixels."""
    from rasterio import Affine, features

    from edgeship.frames import gdal

    corner = Affine.translation(mask.left_px + 0.5, mask.top_px + 0.5)  # GDAL warns of an identity
    with gdal.calling(), _tracing:
        shapes = list(features.shapes(mask.bitmap.view(np.uint8), mask.bitmap, transform=corner))
    return [
        [[[int(x), int(y)] for x, y in ring] for ring in shape["coordinates"]]
        for shape, _ in shapes
    ]


def _on_earth(outline_px: Outline, frame: Frame, near_lon: float | None) -> Outline | None:
    """Returns an outline in longitude and latitude, or None if the frame has no georeference.

    Outer rings run anticlockwise, as RFC 7946 asks, and none jumps at the antimeridian.
    """
    if frame.georeference is None or near_lon is None:
        return None
    outline: Outline = []
    for polygon in outline_px:
        outline.append([])
        for number, ring in enumerate(polygon):
            lon, lat = frame.georeference.to_lonlat(*np.transpose(ring))
            east = wrap_deg(lon - near_lon)
            anticlockwise = (east[:-1] + east[1:]) @ np.diff(lat) > 0
            points = np.column_stack([near_lon + east, lat]).round(7).tolist()
            is_outer = number == 0
            outline[-1].append(points if anticlockwise == is_outer else points[::-1])
    return outline
