"""Opening a training run as a predictor on Keras, so that it can be evaluated before export."""

from pathlib import Path
from typing import Any

from edgeship.bundle import Bundle
from edgeship.errors import UsageError, needs_extra
from edgeship.run import RECORD, load_run
from edgeship.scan.detector import Detector
from edgeship.scan.predictors import Predictor, open_predictor
from edgeship.scan.segmenter import Segmenter
from edgeship.scan.unsaved_model import UnsavedModel


def open_bundle_or_run(model: str, **settings: Any) -> Predictor:
    """Opens a shipped model, or the folder of a bundle or a run, as a predictor."""
    if Path(model, RECORD).is_file():
        return open_run(model, **settings)
    return open_predictor(model, **settings)


def open_run(
    folder: str | Path,
    engine: str = "auto",
    precision: str | None = None,
    threshold: float | None = None,
    threads: int | None = None,
    min_length_m: float | None = None,
) -> Predictor:
    """Opens a run as a predictor, with the settings that a `Detector` takes."""
    path = Path(folder)
    if engine not in ("auto", "keras") or precision not in (None, "fp32"):
        raise UsageError(f"{path} is a training run, which only Keras runs. Export it first.")
    run = load_run(path)
    with needs_extra("train,cpu", "Evaluating a run"):
        from edgeship.engines.reference import ModelEngine, load_keras
    engines = {stage: ModelEngine(load_keras(run.model_file(stage))) for stage in run.stages}
    stages = {stage.name: stage for stage in run.stages}
    bundle = Bundle(path, "", run.task, run.label, run.preprocessing, stages, {}, run.training)
    kind = Segmenter if run.task == "segment" else Detector
    model = UnsavedModel(bundle, engines)
    return kind(model, threshold=threshold, threads=threads, min_length_m=min_length_m)
