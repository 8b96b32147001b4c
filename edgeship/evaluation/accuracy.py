"""A model's accuracy on labelled chips, scenes or tiles."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgeship.bundle import Bundle
from edgeship.console import say, track
from edgeship.datasets.chips import LazyTileChips, load_chips
from edgeship.datasets.labels import Scene
from edgeship.datasets.scene_splits import for_evaluation
from edgeship.datasets.scenes import has_scenes, load_scenes
from edgeship.datasets.tiles import LabelledTile, find_table, load_tiles
from edgeship.errors import InputError, UsageError
from edgeship.evaluation.metrics import chip_metrics, chip_scores
from edgeship.evaluation.overlap import score_tiles
from edgeship.evaluation.scoring import score_scenes
from edgeship.evaluation.seen_tiles import SEEN_TILES, are_unseen
from edgeship.frames.options import FrameOptions
from edgeship.frames.reading import ASSUMED_SIZE, Reading
from edgeship.masks import Mask
from edgeship.reports.records import Report
from edgeship.scan.detector import Detector
from edgeship.scan.predictors import Predictor


def evaluate_on(
    predictor: Predictor,
    data: Path,
    options: FrameOptions | None = None,
    classes: Sequence[str] | None = None,
    split: str | None = None,
) -> dict[str, Any]:
    """Returns a predictor's figures on the tiles, labelled frames or chips in `data`.

    `seen_before` counts the frames that the model was trained or tuned on, by their names.
    """
    if isinstance(predictor, Detector):
        predictor.use_gpu()
    bundle, provenance = predictor.bundle, predictor.provenance
    model = {
        name: getattr(provenance, name) for name in ("model", "engine", "precision", "threshold")
    }
    has_frames = bundle.task != "segment" and not find_table(data) and has_scenes(data)
    if (classes or split) and not has_frames:
        raise UsageError("--classes and --split are for labelled frames, not for chips or tiles.")
    if provenance.min_length_m:
        if not has_frames:
            raise UsageError("--min-length is for labelled frames, and not for chips or tiles.")
        model["min_length_m"] = provenance.min_length_m
    if bundle.task == "segment":
        figures = _on_tiles(predictor, data, options)
    elif has_frames:
        figures = _on_frames(predictor, data, options, classes, split)
    else:
        figures = _on_chips(predictor, data)
    return {"model": model, **figures}


def _on_tiles(segmenter: Predictor, data: Path, options: FrameOptions | None) -> dict[str, Any]:
    tiles = load_tiles(data)
    masked = tiles[tiles.masked]
    unseen = masked[are_unseen(masked, segmenter.bundle.training)]
    pairs = (
        _labelled_and_detected_masks(segmenter, unseen.read(number), options)
        for number in track(range(len(unseen)), "Tiles")
    )
    return {**_left_out(len(masked) - len(unseen), segmenter.bundle), **score_tiles(pairs)}


def _on_frames(
    predictor: Predictor,
    data: Path,
    options: FrameOptions | None,
    classes: Sequence[str] | None,
    split: str | None,
) -> dict[str, Any]:
    bundle = predictor.bundle
    scenes = load_scenes(data, options, classes, bundle.label)
    scenes, split = for_evaluation(scenes, data, split)
    seen = sum(scene.path.name in bundle.training.get("seen_frames", ()) for scene in scenes)
    if seen:
        say(f"{bundle.name} was trained or tuned on {seen} of these frames, so they flatter it.")
    results = scan_scenes(predictor, scenes)
    say_if_size_is_assumed(report.reading for _, report in results)
    figures = {"frames": len(scenes), "seen_before": seen, **score_scenes(results).summary()}
    if (shortest_m := predictor.provenance.min_length_m) and not figures["ships"]:
        say(f"No label reaches {shortest_m:g} m, so only the false alarms mean anything.")
    return {"split": split, **figures} if split else figures


def _on_chips(predictor: Predictor, data: Path) -> dict[str, Any]:
    bundle = predictor.bundle
    chips = load_chips(data, bundle.stage("verifier").input_px, bundle.label)
    left_out = {}
    if isinstance(chips.images, LazyTileChips):
        unseen = are_unseen(chips.images.tiles, bundle.training)
        chips = chips[unseen]
        left_out = _left_out(int((~unseen).sum()), bundle)
    scores = chip_scores(predictor.engine, chips.images)
    metrics = chip_metrics(chips.labels, scores, predictor.provenance.threshold)
    return {"chips": len(chips), **left_out, **asdict(metrics)}


def say_if_size_is_assumed(readings: Iterable[Reading]) -> None:
    """Warns once if a frame's pixel size is only assumed.

    Every length, and what a model learns of lengths, is wrong if that guess is.
    """
    for reading in readings:
        if reading.pixel_size_from == ASSUMED_SIZE:
            say(
                f"Frames without a georeference are assumed to have pixels of "
                f"{reading.pixel_size_m[0]:g} m. If they do not, give --gsd."
            )
            return


def _left_out(count: int, bundle: Bundle) -> dict[str, int | None]:
    """Returns the count of seen tiles as a figure, which is None if the model has no record."""
    return {"left_out_as_seen": count if SEEN_TILES in bundle.training else None}


def _labelled_and_detected_masks(
    segmenter: Predictor, tile: LabelledTile, options: FrameOptions | None
) -> tuple[list[Mask], list[Mask]]:
    detections = segmenter.detect(tile.pixels, options).detections
    return tile.masks, [detection.mask for detection in detections if detection.mask]


def scan_scenes(predictor: Predictor, scenes: Sequence[Scene]) -> list[tuple[Scene, Report]]:
    """Scans each scene. Raises `InputError` if one can be read only in part."""
    results = [
        (scene, predictor.detect(scene.path, scene.options)) for scene in track(scenes, "Scanning")
    ]
    for _, report in results:
        if report.status == "partial":
            raise InputError(report.headline())
    return results
