"""The bench table, which times every model on every engine, beside Keras."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from edgeship.bench.timing import machine
from edgeship.bench.trial import TimingTrial
from edgeship.bundle import load_bundle
from edgeship.console import track
from edgeship.datasets.simulator import simulate_harbour
from edgeship.engines import GPU_ENGINES, thread_count
from edgeship.engines.gpu import driver
from edgeship.errors import EngineError, UsageError
from edgeship.evaluation.parity import engine_choices
from edgeship.frames.opening import open_frame
from edgeship.text_tables import aligned

FORMAT_VERSION = 1
MAX_BATCH = 8192
_FIGURES = (
    "batch", "chips_per_s", "mpx_per_s", "file_chips_per_s", "file_mpx_per_s", "p50_ms", "p99_ms",
    "startup_s", "peak_memory_mb", "speedup_over_keras", "file_speedup_over_keras", "max_drift",
    "flips", "detail",
)  # fmt: skip
_HEADINGS = {
    "model": "model", "engine": "engine", "precision": "precision", "batch": "batch",
    "chips_per_s": "chips/s", "mpx_per_s": "Mpx/s", "file_chips_per_s": "file chips/s",
    "file_mpx_per_s": "file Mpx/s", "p50_ms": "p50 ms", "p99_ms": "p99 ms", "startup_s": "start s",
    "peak_memory_mb": "MB", "speedup_over_keras": "× Keras", "max_drift": "drift", "flips": "flips",
    "reason": "not run because",
}  # fmt: skip


@dataclass(frozen=True)
class BenchOptions:
    """What to time. The defaults are a simulated frame, and each engine's usual batch size."""

    models: Sequence[str] = ("ships",)
    frames: Sequence[str] = ()
    batches: Sequence[int] = ()
    threads: int | None = None
    quick: bool = False


def run_bench(options: BenchOptions) -> dict[str, Any]:
    """Times every engine. One that cannot run has a `reason`, and None for every figure."""
    if not all(1 <= batch <= MAX_BATCH for batch in options.batches):
        raise UsageError(f"A batch holds 1 to {MAX_BATCH} chips.")
    threads = thread_count(options.threads)
    names = {model: load_bundle(model).name for model in options.models}
    for path in options.frames:
        with open_frame(path):
            pass  # a bad frame is one error, not a reason on every row
    engines = [("keras", "fp32"), *engine_choices()]
    rows = []
    with TemporaryDirectory() as folder:
        frames = list(options.frames) or [_simulated_frame(Path(folder), options.quick)]
        for model, name in names.items():
            results = {
                choice: _run_trial(options, model, *choice, frames)
                for choice in track(engines, f"Timing {name}")
            }
            for (engine, precision), result in results.items():
                lead = {"model": name, "engine": engine, "precision": precision}
                rows += [lead | row for row in _beside_keras(result, results[engines[0]])]
    return {
        "format_version": FORMAT_VERSION,
        "frames": list(options.frames) or "simulated",
        "threads": threads,
        "machine": machine(),
        "rows": rows,
    }


def as_text(bench: dict[str, Any]) -> str:
    rows = [{title: row[key] for key, title in _HEADINGS.items()} for row in bench["rows"]]
    frames = "a simulated frame" if bench["frames"] == "simulated" else "the given frames"
    has_drift = any(row["max_drift"] is not None for row in bench["rows"])
    drift = " Drift is from Keras, on simulated chips." if has_drift else ""
    return (
        f"{bench['machine']['processor']}, {bench['threads']} threads, on {frames}.{drift}\n"
        f"{aligned(rows)}"
    )


def _simulated_frame(folder: Path, quick: bool) -> str:
    size = (1400, 1000, 6) if quick else (3000, 2000, 20)
    Image.fromarray(simulate_harbour(*size).pixels).save(folder / "simulated.jpg", quality=92)
    return str(folder / "simulated.jpg")


def _run_trial(
    options: BenchOptions, model: str, engine: str, precision: str, frames: list[str]
) -> Any:
    """Times one engine in a new process. Returns its figures, or the `reason` why it has none."""
    try:
        if engine in GPU_ENGINES:
            driver.require_driver(engine)
    except EngineError as error:
        return {"reason": str(error).partition(". ")[0]}
    chips, budget_s = (96, 0.3) if options.quick else (600, 2.0)
    trial = TimingTrial(
        model=model,
        engine=engine,
        precision=precision,
        threads=options.threads,
        frames=frames,
        batches=list(options.batches),
        drift_chips=chips,
        budget_s=budget_s,
        started=time.time(),
    )
    process = subprocess.run(
        [sys.executable, "-P", "-m", "edgeship.bench.trial"],
        input=json.dumps(asdict(trial)),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        return {"reason": f"Its process ended with status {process.returncode}. {last_line}"}
    return json.loads(process.stdout.splitlines()[-1])


def _beside_keras(result: dict[str, Any], keras: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns an engine's rows, with its speed-up over Keras and its drift from it."""
    blank = dict.fromkeys(_FIGURES) | {"reason": result.get("reason")}
    rows = [blank | row for row in result.get("rows", [{}])]
    if "scores" in result and "scores" in keras:
        scores, reference = np.array(result["scores"]), np.array(keras["scores"])
        flipped = (scores >= result["threshold"]) != (reference >= result["threshold"])
        for row, base in zip(rows, keras["rows"], strict=True):
            row["speedup_over_keras"] = row["mpx_per_s"] / base["mpx_per_s"]
            row["file_speedup_over_keras"] = row["file_mpx_per_s"] / base["file_mpx_per_s"]
            row["max_drift"] = float(np.abs(scores - reference).max())
            row["flips"] = int(flipped.sum())
    return rows
