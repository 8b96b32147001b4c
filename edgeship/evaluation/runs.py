"""A training run as a detector or a segmenter, on Keras, so that it can be evaluated unexported."""

from pathlib import Path

from edgeship.bundle import Bundle
from edgeship.errors import UsageError, needs_extra
from edgeship.run import load_run
from edgeship.scan.detector import Detector
from edgeship.scan.predictors import Predictor
from edgeship.scan.segmenter import Segmenter


def open_run(
    folder: str | Path,
    engine: str = "auto",
    precision: str | None = None,
    threshold: float | None = None,
    threads: int | None = None,
    min_length_m: float | None = None,
) -> Predictor:
    """With the settings of a `Detector`."""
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
    return kind.of_unsaved(bundle, engines, threshold, threads, min_length_m=min_length_m)
