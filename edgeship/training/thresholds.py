"""Choosing a cascade's threshold on labelled frames that it was not trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from edgeship.bundle import Stage
from edgeship.datasets.scenes import Scene
from edgeship.engines.reference import ModelEngine
from edgeship.evaluation.scoring import score_scenes
from edgeship.frames.opening import open_frame
from edgeship.reports.records import Provenance
from edgeship.scan.scanner import scan_frame
from edgeship.scan.screening import DenseScreener
from edgeship.scan.verifying import Verifier
from edgeship.training.recipe import CascadeRecipe

_CHOICES = np.arange(0.2, 0.91, 0.05).round(2).tolist()
# F1 is flat over a wide range, and false alarms are what users notice, so the top of it is taken.
_F1_SLACK = 0.04  # about one standard error, on a hundred ships


def choose(
    models: Mapping[Stage, keras.Model], scenes: Sequence[Scene], recipe: CascadeRecipe
) -> tuple[float, dict[str, Any]]:
    """The highest threshold whose F1 is close to the best, and the frames' figures at it."""
    (first, screener_model), (second, verifier_model) = models.items()
    screener = DenseScreener(
        first.input_px, first.step_px, first.threshold, ModelEngine(screener_model)
    )
    verifier = Verifier.of_stage(second, ModelEngine(verifier_model), _CHOICES[0])
    provenance = Provenance("", recipe.name, "", recipe.label, "keras", "fp32", _CHOICES[0], "")
    results = []
    for scene in scenes:
        with open_frame(scene.path, scene.options, recipe.pixel_size_m) as frame:
            results.append((scene, scan_frame(frame, screener, verifier, provenance)))
    merits = {threshold: score_scenes(results, threshold).f1 for threshold in _CHOICES}
    best = max(merits.values())
    chosen = max(threshold for threshold, merit in merits.items() if merit >= best - _F1_SLACK)
    chosen = chosen if best else recipe.threshold
    return chosen, {"frames": len(scenes), **score_scenes(results, chosen).summary()}
