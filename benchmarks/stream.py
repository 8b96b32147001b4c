"""The speed and memory of `edgeship stream` on one core, with an 8000-pixel swath through a pipe.

    python benchmarks/stream.py [PYTHON]

PYTHON is that of an environment with another release, whose default model then takes turns with
this one's models. The writer of the pipe has a core of its own, as a sensor would.
"""

import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import chdir
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from edgeship.datasets.simulator import simulate_sea
from edgeship.text_tables import aligned
from scale import TILE, run

LINES, LINE_RATE_HZ, ROUNDS = 50_000, 2350, 3


def timed(python: str, *options: str) -> tuple[float, float, float]:
    """Times real time as a whole process and while busy, and the peak in megabytes."""
    reader, writer = sorted(os.sched_getaffinity(0))[:2]
    command = ["taskset", "-c", str(writer), "cat", *["lines.raw"] * (LINES // len(TILE))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sensor:
        pinned = {"stdin": sensor.stdout, "preexec_fn": lambda: os.sched_setaffinity(0, {reader})}
        seconds, memory_mb, log = run("stream", "--width", 8000, *options, python=python, **pinned)
    return LINES / LINE_RATE_HZ / seconds, json.loads(log[-1])["real_time_ratio"], memory_mb


def main(others: list[str]) -> None:
    contenders = {name: (sys.executable, "--model", name) for name in ("ships-fast", "ships")}
    contenders |= {python: (python,) for python in others}
    rows = []
    for ground, tile in {"ports": TILE, "open sea": simulate_sea(2000, 2000, []).pixels}.items():
        Path("lines.raw").write_bytes(np.tile(tile, (1, 4, 1)).tobytes())
        figures = defaultdict(list)
        for _, name in product(range(ROUNDS), contenders):
            figures[name].append(timed(*contenders[name]))
        for name, rounds in figures.items():
            whole, busy, memory_mb = map(statistics.median, zip(*rounds, strict=True))
            rows.append({"ground": ground, "model": name, "× real time": whole})
            rows[-1] |= {"while busy": busy, "MB": round(memory_mb)}
    print(aligned(rows))


if __name__ == "__main__":
    pythons = [str(Path(python).absolute()) for python in sys.argv[1:]]
    with TemporaryDirectory() as folder, chdir(folder):
        main(pythons)
