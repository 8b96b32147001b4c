"""Choosing a cascade's threshold on labelled frames that it was not trained on."""

from collections.abc import Mapping, Sequence
from statistics import median_high
from typing import Any

import numpy as np

from edgeship.bundle import Stage
from edgeship.datasets.labels import Scene
from edgeship.engines.protocol import Engine
from edgeship.evaluation.accuracy import scan_scenes
from edgeship.evaluation.scoring import LENGTH_CLASSES, score_scenes
from edgeship.scan.detector import Detector
from edgeship.training.recipe import CascadeRecipe

# Lower ones would let in false boats, which labels without boats do not count.
_CHOICES = np.arange(0.3, 0.91, 0.1).round(1).tolist()
# F1 is flat over a wide range, where its highest point is chance. So the middle of it is taken.
_F1_SLACK = 0.02


def choose(
    engines: Mapping[Stage, Engine],
    scenes: Sequence[Scene],
    recipe: CascadeRecipe,
    earlier: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Chooses a threshold whose F1 on the frames is close to the best, and returns its figures.

    If possible, that threshold finds as many large ships as the `earlier` figures have. The
    threshold decides which looks are taken, so each one that is tried needs a scan of its own.
    """
    choices = sorted({*_CHOICES, recipe.threshold})
    figures = {threshold: measure(engines, scenes, recipe, threshold) for threshold in choices}
    best = max(each["f1"] for each in figures.values())
    good = [threshold for threshold in choices if figures[threshold]["f1"] >= best - _F1_SLACK]
    if earlier:
        wanted = min(_large_found(earlier), max(_large_found(figures[each]) for each in good))
        good = [threshold for threshold in good if _large_found(figures[threshold]) >= wanted]
    return figures[median_high(good) if best else recipe.threshold]


def measure(
    engines: Mapping[Stage, Engine],
    scenes: Sequence[Scene],
    recipe: CascadeRecipe,
    threshold: float,
) -> dict[str, Any]:
    """Returns the frames' figures at one threshold, from a scan by the real `Detector`."""
    detector = Detector.from_engines(engines, recipe.preprocessing, recipe.label, threshold)
    summary = score_scenes(scan_scenes(detector, scenes)).summary()
    return {"frames": len(scenes), "threshold": threshold, **summary}


def _large_found(figures: Mapping[str, Any]) -> int:
    """Counts the ships of 200 m or more that were found."""
    lengths = figures["recall_by_length"]
    return sum(lengths[name]["found"] for name in LENGTH_CLASSES[2:] if name in lengths)
