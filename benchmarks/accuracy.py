"""The accuracy figures in the cards of `ships` and `ships-fast`.

    python benchmarks/accuracy.py DATA [--model ships] [--folds FOLDER]

The shipped models were trained on DATA/scenes, so those are scanned only with --folds: the folder
in which export/rebuild_ships.py left the bundles that each lack some of the scenes.
"""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from edgeship import Detector, FrameOptions
from edgeship.datasets.labels import Scene
from edgeship.datasets.painting import to_pixels
from edgeship.datasets.scenes import load_scenes
from edgeship.evaluation.accuracy import scan_scenes
from edgeship.evaluation.scoring import score_scenes
from edgeship.geometry import Pixels
from edgeship.reports.records import Report

AIRBUS_PIXEL_M, LARGE_M = 1.5, 100


def stretched(pixels: Pixels) -> Pixels:
    low, high = np.percentile(pixels, (2, 98), axis=(0, 1))
    return to_pixels((pixels - low) * 255 / (high - low))


def filtered(kind: ImageFilter.Filter) -> Callable[[Pixels], Pixels]:
    return lambda pixels: np.asarray(Image.fromarray(pixels).filter(kind))


def striped(pixels: Pixels) -> Pixels:
    return to_pixels(pixels * np.random.default_rng(0).normal(1, 0.05, pixels.shape[1:]))


CONDITIONS: dict[str, Callable[[Pixels], Pixels]] = {
    "as they are": lambda pixels: pixels,
    "stretched from 2% to 98%": stretched,
    "sharpened": filtered(ImageFilter.UnsharpMask(2, 150, 0)),
    "blurred": filtered(ImageFilter.GaussianBlur(1.2)),
    "striped by 5%": striped,
    "a quarter as bright": lambda pixels: to_pixels(pixels / 4),
}


def summary(results: Sequence[tuple[Scene, Report]]) -> dict[str, Any]:
    """Adds how many detections the scoring rule counts neither as hits nor as false alarms."""
    score = score_scenes(results)
    detections = sum(len(report.detections) for _, report in results)
    uncounted = detections - len(score.hits) - len(score.false_alarms)
    return {"uncounted": uncounted, **score.summary()}


def altered(detectors: Mapping[Scene, Detector]) -> dict[str, Any]:
    """Scans each scene with its detector, in every condition."""
    figures = {}
    for name, change in CONDITIONS.items():
        results = [
            (scene, detector.detect(change(np.asarray(Image.open(scene.path).convert("RGB")))))
            for scene, detector in detectors.items()
        ]
        figures[name] = summary(results)
    return figures


def california(detectors: Sequence[Detector], scenes: Sequence[Scene]) -> dict[str, Any]:
    """Each scene is scanned by a model that never saw it."""
    unseen = {
        scene: next(d for d in detectors if scene.path.name not in d.bundle.training["seen_frames"])
        for scene in scenes
    }
    return altered(unseen)


def corsica(detector: Detector, folder: Path) -> dict[str, Any]:
    results = scan_scenes(detector, load_scenes(folder))
    empty = [(scene, report) for scene, report in results if not scene.ships]
    return {
        "recall_by_kind": score_scenes(results).summary()["recall_by_kind"],
        "unlabelled tiles": score_scenes(empty).summary(),
    }


def airbus(detector: Detector, folder: Path) -> dict[str, Any]:
    """A box is large by its longer side."""
    results = scan_scenes(detector, load_scenes(folder, FrameOptions(AIRBUS_PIXEL_M)))
    score = score_scenes(results)
    found, missed = (
        sum(
            np.ptp(np.reshape(ship.bounds_px, (2, 2)), axis=0).max() * AIRBUS_PIXEL_M >= LARGE_M
            for _, ship, *_ in part
        )
        for part in (score.hits, score.misses)
    )
    return {"large": {"found": int(found), "ships": int(found + missed)}, **summary(results)}


def main(data: Path, model: str, folds: Path | None) -> None:
    detector = Detector(model, "native")
    figures = {
        name: summary(scan_scenes(detector, load_scenes(data / name)))
        for name in ("ports/dev", "ports/test", "boats/mekong")
    }
    ports = load_scenes(data / "ports" / "test")
    figures["ports/test, altered"] = altered(dict.fromkeys(ports, detector))
    figures["boats/corsica"] = corsica(detector, data / "boats" / "corsica")
    figures["airbus/boxes_only"] = airbus(detector, data / "airbus" / "boxes_only")
    if folds:
        threshold, bundles = (
            detector.provenance.threshold,
            folds.glob(f"without-*.{detector.bundle.name}"),
        )
        detectors = [Detector(bundle, "native", threshold=threshold) for bundle in sorted(bundles)]
        figures["scenes"] = california(detectors, load_scenes(data / "scenes"))
        figures["ports/test, by the folds"] = {
            fold.bundle.name: summary(scan_scenes(fold, ports)) for fold in detectors
        }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="ships")
    parser.add_argument("--folds", type=Path)
    main(**vars(parser.parse_args()))
