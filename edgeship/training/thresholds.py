"""Choosing a cascade's threshold on labelled frames that it was not trained on."""

from collections.abc import Mapping, Sequence
from statistics import median_high
from typing import Any

import numpy as np

from edgeship.bundle import Stage
from edgeship.datasets.labels import Scene
from edgeship.engines.protocol import Engine
from edgeship.evaluation.accuracy import scan_scenes
from edgeship.evaluation.scoring import score_scenes
from edgeship.scan.detector import Detector
from edgeship.training.recipe import CascadeRecipe

# Lower ones would let in false boats, which labels without boats do not count.
_CHOICES = np.arange(0.3, 0.91, 0.1).round(1).tolist()
# F1 is flat over a wide range, where its highest point is chance. So the middle of it is taken.
_F1_SLACK = 0.02


def choose(
    engines: Mapping[Stage, Engine], scenes: Sequence[Scene], recipe: CascadeRecipe
) -> tuple[float, dict[str, Any]]:
    """A threshold whose F1 is close to the best, and the frames' figures at it.

    The threshold steers the looks, so the frames are scanned again at each.
    """
    figures = {}
    for threshold in dict.fromkeys([*_CHOICES, recipe.threshold]):
        detector = Detector.from_engines(engines, recipe.preprocessing, recipe.label, threshold)
        figures[threshold] = score_scenes(scan_scenes(detector, scenes))
    best = max(score.f1 for score in figures.values())
    good = [threshold for threshold, score in figures.items() if score.f1 >= best - _F1_SLACK]
    chosen = median_high(good) if best else recipe.threshold
    return chosen, {"frames": len(scenes), **figures[chosen].summary()}
