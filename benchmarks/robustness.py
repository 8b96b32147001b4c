"""What the screener, raw-sensor faults and a small size cost in recall.

python benchmarks/robustness.py screener DATA/ports/test
python benchmarks/robustness.py faults DATA/ports/test
python benchmarks/robustness.py sizes DATA/shipsnet.zip
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgeship import Detector
from edgeship.datasets.painting import Canvas, to_pixels
from edgeship.datasets.scenes import load_scenes
from edgeship.evaluation.accuracy import scan_scenes
from edgeship.evaluation.scoring import score_scenes
from edgeship.frames.opening import open_frame
from edgeship.geometry import Box, Pixels
from edgeship.training.recipe import load_recipe
from edgeship.training.sources import split_chips
from edgeship.training.synthesis.materials import Materials

Fault = Callable[[np.random.Generator, Pixels], Pixels]


def screener(folder: Path) -> None:
    scenes = load_scenes(folder)
    screened, exhaustive = (
        scan_scenes(d, scenes) for d in (Detector(), Detector(exhaustive=True, stride_px=8))
    )
    passed = {(scene, ship) for scene, ship, _ in score_scenes(screened).hits}
    accepted = {(scene, ship) for scene, ship, _ in score_scenes(exhaustive).hits}
    print(f"`detect` finds {len(accepted & passed)} of the {len(accepted)} labelled ships")
    print("that the verifier finds when it sees every window.")


def misaligned(lines: int) -> Fault:
    def fault(_: np.random.Generator, pixels: Pixels) -> Pixels:
        return np.dstack([np.roll(pixels[..., n], (n - 1) * lines, axis=0) for n in range(3)])

    return fault


def striped(spread: float) -> Fault:
    return lambda rng, pixels: to_pixels(pixels * rng.normal(1, spread, pixels.shape[1:]))


def dead_columns(share: float) -> Fault:
    """Each band has detectors of its own, so a dead one takes one colour of a column."""
    return lambda rng, pixels: pixels * (rng.random(pixels.shape[1:]) >= share)


def lost_lines(share: float, run: int) -> Fault:
    """As a receiver fills them: black."""

    def fault(rng: np.random.Generator, pixels: Pixels) -> Pixels:
        kept = (rng.random(math.ceil(len(pixels) / run)) >= share).repeat(run)
        return pixels * kept[: len(pixels), None, None]

    return fault


FAULTS: dict[str, Fault] = {
    "None": lambda _, pixels: pixels,
    **{f"Red and blue {n} px off green": misaligned(n) for n in (1, 2, 4)},
    **{f"Stripes: column gains vary by {s:.0%}": striped(s) for s in (0.02, 0.05, 0.1)},
    **{f"Dead columns: {s:.1%} in each band": dead_columns(s) for s in (0.002, 0.01)},
    **{
        f"Lost lines: {s:.0%}, in runs of {n}": lost_lines(s, n)
        for s, n in ((0.01, 1), (0.05, 1), (0.05, 16))
    },
}


def faults(folder: Path) -> None:
    detector, scenes, frames = Detector(), load_scenes(folder), []
    for scene in scenes:
        with open_frame(scene.path) as frame:
            frames.append(frame.whole())
    print("| Fault | Recall | False alarms |\n|---|--:|--:|")
    for name, fault in FAULTS.items():
        rng = np.random.default_rng(0)
        reports = [detector.detect(fault(rng, pixels)) for pixels in frames]
        score = score_scenes(list(zip(scenes, reports, strict=True)))
        print(f"| {name} | {score.recall:.2f} | {len(score.false_alarms)} |")


def sizes(chips: Path) -> None:
    """Hulls from the test chips, shrunk and laid on plain water from those chips."""
    detector, real = Detector(), Materials.of_chips(split_chips(chips, load_recipe("ships")).test)
    for length_m in (45, 60, 90):
        rng, found = np.random.default_rng(0), 0
        for hull in real.hulls:
            sea = real.seas[rng.integers(len(real.seas))]
            canvas = Canvas.on_water(np.pad(sea, [(40, 40), (40, 40), (0, 0)], "symmetric"))
            size_px = np.array([1, hull.sprite.height / hull.sprite.width]) * length_m / 3
            canvas.lay(hull.sprite, Box(*rng.uniform(76, 84, 2), *size_px, rng.uniform(0, 360)))
            found += bool(detector.detect(np.asarray(canvas.image)).detections)
        print(f"At {length_m} m, {found} of {len(real.hulls)} are found.")


if __name__ == "__main__":
    {"screener": screener, "faults": faults, "sizes": sizes}[sys.argv[1]](Path(sys.argv[2]))
