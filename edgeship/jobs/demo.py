"""Scanning a simulated harbour, for `edgeship demo`."""

import time
from dataclasses import dataclass, replace

from edgeship.datasets.simulator import simulate_harbour
from edgeship.reports.records import Report
from edgeship.scan.detector import Detector


@dataclass(frozen=True)
class DemoResult:
    """The demo's report, with the true number of ships and the time that the scan took."""

    report: Report
    simulated_ships: int
    scan_ms: float


def run_demo(seed: int) -> DemoResult:
    """Simulates a harbour, and times one scan of it with the default model."""
    harbour = simulate_harbour(seed=seed)
    detector = Detector()
    started = time.perf_counter()
    report = detector.detect(harbour.pixels, pictures=True)
    scan_ms = 1e3 * (time.perf_counter() - started)
    return DemoResult(replace(report, frame="simulated harbour"), len(harbour.ships), scan_ms)
