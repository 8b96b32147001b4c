"""Known answers: simulated pictures and their scores, which an engine must repeat at start-up."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from edgeship.bundle import Bundle, Stage
from edgeship.engines.protocol import Engine, Outputs, logit
from edgeship.errors import BrokenEngineError, BundleError
from edgeship.geometry import Pixels

ENDING = "answers.npz"

# Scores are compared as logits, since a broken network can still saturate to the right 0 or 1.
# The limits leave room for another processor's rounding, and none for a wrong weight or layout.
_TOLERANCES = {"fp32": 0.05, "fp16": 0.4, "int8": 0.8, "int8-trt": 0.8}
_LOGIT_LIMIT = 7.0
_GEOMETRY_SHARE = 0.25  # of the tolerance, since geometry codes are smaller than logits


def save_answers(path: Path, images: Pixels, answers: Mapping[str, Outputs]) -> None:
    """Writes a stage's known answers. `answers` has the outputs of each precision's graph."""
    arrays: dict[str, Any] = {
        f"{precision}.{name}": values
        for precision, outputs in answers.items()
        for name, values in outputs.items()
    }
    np.savez_compressed(path, image=images, **arrays)


def check_answers(engine: Engine, bundle: Bundle, stage: Stage) -> None:
    """Raises `BrokenEngineError` unless the engine repeats the stage's known answers."""
    path = bundle.file(stage, ENDING)
    try:
        with np.load(path) as known:
            images = known["image"]
            expected = {name: known[f"{engine.precision}.{name}"] for name in stage.outputs}
    except (OSError, ValueError, KeyError, BadZipFile) as error:
        raise BundleError(f"{path} is damaged ({error}). Export the model again.") from error
    outputs = engine.run(images)
    for name, wanted in expected.items():
        got = outputs.get(name, np.empty(0))
        tolerance = _TOLERANCES[engine.precision]
        if name == "score":
            got, wanted = logit(got, _LOGIT_LIMIT), logit(wanted, _LOGIT_LIMIT)
        else:
            tolerance *= _GEOMETRY_SHARE
        distance = np.abs(got - wanted).max() if got.shape == wanted.shape else np.inf
        if not distance <= tolerance:  # NaN fails too
            raise BrokenEngineError(
                f"The {engine.name} engine ({engine.precision}) gets the known answers of "
                f"{bundle.name} wrong: the {stage.name}'s {name} is off by {distance:.3g}. "
                "Choose another engine, or export the model again."
            )
