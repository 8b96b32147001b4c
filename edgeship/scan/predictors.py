"""A predictor is a `Detector` or a `Segmenter`, for code that treats the two alike."""

from pathlib import Path
from typing import Any

from edgeship.bundle import load_bundle
from edgeship.scan.detector import Detector
from edgeship.scan.segmenter import Segmenter

Predictor = Detector | Segmenter


def open_predictor(model: str | Path, *settings: Any, **named: Any) -> Predictor:
    """Loads a model as the kind of predictor that its task calls for."""
    kind = Segmenter if load_bundle(model).task == "segment" else Detector
    return kind(model, *settings, **named)
