"""The accuracy figures in the card of `ships-10m`.

    python benchmarks/accuracy_10m.py DATA FOLDS

The shipped model was trained on all of DATA/sentinel2. So each frame is scanned by a bundle that
never saw it, from the folder in which export/rebuild_ships_10m.py left them.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from PIL import Image

from edgeship import Detector, FrameOptions
from edgeship.datasets.labels import Scene
from edgeship.datasets.scenes import load_scenes
from edgeship.evaluation.scoring import SceneScore, score_scenes
from edgeship.frames.sources.source import Values

OPTIONS = FrameOptions(gsd_m=10)
AIR = np.array([350, 550, 850])  # what a clear sky adds to red, green and blue, in 1/10,000
CLASSES = {
    0: "unlabelled", 5: "ship", 6: "cloud", 7: "water", 9: "foam", 11: "shallow water", 12: "waves",
    13: "cloud shadow", 14: "wake",
}  # fmt: skip


def uncorrected(values: Values) -> Values:
    return np.where(values > 0, 0.8 * values + AIR, 0).astype(np.uint16)


def true_colour(values: Values, white: int) -> Values:
    levels = np.rint(values * (255 / white)).clip(1, 255)
    return np.where(values > 0, levels, 0).astype(np.uint8)


PRODUCTS: dict[str, Callable[[Values], Values]] = {
    "L2A true colour": lambda values: true_colour(values, 2000),
    "L1C, simulated": uncorrected,
    "L1C true colour, simulated": lambda values: true_colour(uncorrected(values), 3558),
}


def scored(
    folds: Sequence[Detector],
    scenes: Sequence[Scene],
    change: Callable[[Values], Values] | None = None,
) -> SceneScore:
    results = []
    for scene in scenes:
        unseen = next(d for d in folds if scene.path.name not in d.bundle.training["seen_frames"])
        with rasterio.open(scene.path) as file:
            frame = change(np.dstack(file.read((3, 2, 1)))) if change else scene.path
        results.append((scene, unseen.detect(frame, OPTIONS)))
    return score_scenes(results)


def sea(score: SceneScore, classes: Path) -> dict[str, Any]:
    """The ships that no edge cuts, and the labels under the other reports."""

    def labels(scene: Scene) -> Values:
        with Image.open(classes / f"{scene.path.stem}.png") as picture:
            return np.asarray(picture)

    found, missed = (
        sum(
            0 < min(ship.bounds_px) <= max(ship.bounds_px) < len(labels(scene))
            for scene, ship, *_ in part
        )
        for part in (score.hits, score.misses)
    )
    under = Counter(
        CLASSES.get(int(labels(scene)[int(other.y_px - 0.5), int(other.x_px - 0.5)]), "other")
        for scene, other in score.false_alarms
    )
    summary = {"found": found, "ships": found + missed, "scanned_km2": score.scanned_km2}
    return summary | {"other reports, by the label under them": under}


def main(data: Path, folds: Path) -> None:
    detectors = [Detector(bundle, "native") for bundle in sorted(folds.glob("without-*"))]
    ports, seas = (load_scenes(data / "sentinel2" / name) for name in ("ports", "sea"))
    figures = {"ports": scored(detectors, ports).summary()}
    figures |= {
        f"ports, as {n}": scored(detectors, ports, c).summary() for n, c in PRODUCTS.items()
    }
    figures["sea"] = sea(scored(detectors, seas), data / "sentinel2" / "sea" / "classes")
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("folds", type=Path)
    main(**vars(parser.parse_args()))
