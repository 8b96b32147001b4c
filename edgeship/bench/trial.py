"""Timing one model on one engine, in a new process so that start-up and memory are its own.

Run as a module, it takes a `TimingTrial` as JSON on standard input and prints the figures as JSON.
"""

import json
import math
import sys
import time
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass(frozen=True)
class TimingTrial:
    """One model and engine to time.

    `drift_chips` is how many simulated chips to score for the comparison with Keras, or fewer if
    they are large. `started` is the process's launch, on the system's clock.
    """

    model: str
    engine: str
    precision: str
    threads: int | None
    frames: list[str]
    batches: list[int]
    drift_chips: int
    budget_s: float
    started: float


def measure(trial: TimingTrial) -> dict[str, Any]:
    """Returns a row of figures for each batch size, and scores to compare with Keras's."""
    from edgeship.scan.detector import Detector
    from edgeship.scan.predictors import open_predictor

    predictor = open_predictor(trial.model, trial.engine, trial.precision, threads=trial.threads)
    startup_s = time.time() - trial.started

    import numpy as np

    from edgeship.bench.timing import peak_memory_mb, times_s
    from edgeship.datasets.simulator import simulate_chips
    from edgeship.evaluation.metrics import chip_outputs
    from edgeship.frames.opening import open_frame
    from edgeship.reports.geojson import to_geojson

    def median_s(work: Any) -> float:
        return float(np.median(times_s(work, trial.budget_s, at_least=2)))

    engine, stage = predictor.engine, predictor.bundle.last_stage
    reports = list(map(predictor.detect, trial.frames))
    mpx = sum(report.reading.width_px * report.reading.height_px for report in reports) / 1e6
    scanned_mpx = sum(math.prod(report.reading.scanned_size_px) for report in reports) / 1e6
    whole_s = median_s(lambda: to_geojson([predictor.detect(path) for path in trial.frames]))
    memory_mb = peak_memory_mb()
    screener_mpx_per_s = None
    if isinstance(predictor, Detector) and "screener" in predictor.bundle.stages:
        with open_frame(trial.frames[0], model=predictor.bundle.preprocessing) as frame:
            strip = next(frame.strips()).pixels
        screener_mpx_per_s = strip.size / 3e6 / median_s(partial(predictor.score_map, strip))
        if trial.engine == "keras":  # it may have had to score the strip twice
            from edgeship.engines.reference import padded_batch

            screener_mpx_per_s *= len(padded_batch(strip[None]))

    area_ratio = max(1, stage.input_px**2 // 80**2)  # large chips go in smaller numbers
    count = max(3, trial.drift_chips // area_ratio)
    chips, _ = simulate_chips(count, stage.input_px, label=predictor.bundle.label)
    # A lone classifier covers ground only as fast as it scores windows, an eighth of a chip apart.
    window_mpx = max(1, stage.input_px // (1 if stage.kind == "unet" else 8)) ** 2 / 1e6
    rows = []
    for batch in trial.batches or [max(1, engine.batch // area_ratio)]:
        times = times_s(
            partial(engine.run, np.resize(chips, (batch, *chips.shape[1:]))), trial.budget_s
        )
        p50, p99 = np.percentile(times, [50, 99]).tolist()
        rows.append(
            {
                "batch": batch,
                "chips_per_s": batch / p50,
                "mpx_per_s": screener_mpx_per_s or window_mpx * batch / p50,
                "file_chips_per_s": scanned_mpx / window_mpx / whole_s,
                "file_mpx_per_s": mpx / whole_s,
                "p50_ms": 1e3 * p50,
                "p99_ms": 1e3 * p99,
                "startup_s": startup_s,
                "peak_memory_mb": memory_mb,
                "detail": engine.detail,
            }
        )
    scores = chip_outputs(engine, chips)["score"][:, ::97]  # of a mask, a sample is enough
    return {"rows": rows, "scores": scores.ravel().tolist(), "threshold": stage.threshold}


if __name__ == "__main__":
    from edgeship.errors import EdgeshipError

    try:
        result = measure(TimingTrial(**json.load(sys.stdin)))
    except EdgeshipError as error:
        result = {"reason": str(error)}
    print(f"\n{json.dumps(result)}")
