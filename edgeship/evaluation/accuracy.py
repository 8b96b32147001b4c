"""A model's accuracy on labelled chips, scenes or tiles."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgeship.bundle import Bundle
from edgeship.console import say, track
from edgeship.datasets.chips import OnDisk, load_chips
from edgeship.datasets.labels import Scene
from edgeship.datasets.scene_splits import for_evaluation
from edgeship.datasets.scenes import has_scenes, load_scenes
from edgeship.datasets.tiles import Tile, find_table, load_tiles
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
    detector: Predictor,
    data: Path,
    options: FrameOptions | None = None,
    classes: Sequence[str] | None = None,
    split: str | None = None,
) -> dict[str, Any]:
    """`seen_before` counts the frames that the model was trained or tuned on, by their names."""
    if isinstance(detector, Detector):
        detector.use_gpu()
    bundle, provenance = detector.bundle, detector.provenance
    setup = {
        name: getattr(provenance, name) for name in ("model", "engine", "precision", "threshold")
    }
    has_frames = bundle.task != "segment" and not find_table(data) and has_scenes(data)
    if (classes or split) and not has_frames:
        raise UsageError("--classes and --split are for labelled frames, not for chips or tiles.")
    if provenance.min_length_m:
        if not has_frames:
            raise UsageError("--min-length is for labelled frames, and not for chips or tiles.")
        setup["min_length_m"] = provenance.min_length_m
    if bundle.task == "segment":
        tiles = load_tiles(data)
        masked = tiles[tiles.masked]
        tiles = masked[are_unseen(masked, bundle.training)]
        pairs = (
            _masks(detector, tiles.read(n), options) for n in track(range(len(tiles)), "Tiles")
        )
        return {"model": setup, **_left_out(len(masked) - len(tiles), bundle), **score_tiles(pairs)}
    if has_frames:
        scenes = load_scenes(data, options, classes, bundle.label)
        scenes, split = for_evaluation(scenes, data, split)
        seen = sum(scene.path.name in bundle.training.get("seen_frames", ()) for scene in scenes)
        results = scan_scenes(detector, scenes)
        say_if_size_is_assumed(report.reading for _, report in results)
        figures = score_scenes(results).summary()
        scored = {"split": split} if split else {}
        return {"model": setup, **scored, "frames": len(scenes), "seen_before": seen, **figures}
    chips = load_chips(data, bundle.stage("verifier").input_px, bundle.label)
    left_out = {}
    if isinstance(chips.images, OnDisk):
        unseen = are_unseen(chips.images.tiles, bundle.training)
        chips, left_out = chips[unseen], _left_out(int((~unseen).sum()), bundle)
    scores = chip_scores(detector.engine, chips.images)
    metrics = chip_metrics(chips.labels, scores, provenance.threshold)
    return {"model": setup, "chips": len(chips), **left_out, **asdict(metrics)}


def say_if_size_is_assumed(readings: Iterable[Reading]) -> None:
    """Every length, and what a model learns of lengths, is wrong if that guess is."""
    for reading in readings:
        if reading.pixel_size_from == ASSUMED_SIZE:
            say(
                f"Frames without a georeference are assumed to have pixels of "
                f"{reading.pixel_size_m[0]:g} m. If they do not, give --gsd."
            )
            return


def _left_out(count: int, bundle: Bundle) -> dict[str, int | None]:
    """Unknown for a model that has no record of its tiles."""
    return {"left_out_as_seen": count if SEEN_TILES in bundle.training else None}


def _masks(
    segmenter: Predictor, tile: Tile, options: FrameOptions | None
) -> tuple[list[Mask], list[Mask]]:
    found = segmenter.detect(tile.pixels, options).detections
    return tile.masks, [ship.mask for ship in found if ship.mask]


def scan_scenes(detector: Predictor, scenes: Sequence[Scene]) -> list[tuple[Scene, Report]]:
    results = [
        (scene, detector.detect(scene.path, scene.options)) for scene in track(scenes, "Scanning")
    ]
    for _, report in results:
        if report.status == "partial":
            raise InputError(report.headline())
    return results
