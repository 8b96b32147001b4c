"""How often AIS matching is wrong in a simulated port, and how long it takes.

python benchmarks/ais_matching.py [tuning]

`tuning` takes the seeds that the constants were chosen on.
"""

import sys
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from edgeship.frames.geo.placement import TIE_SHARES, Placement, whole_frame
from edgeship.reports.ais import Ais
from edgeship.reports.records import Detection, Report
from support.ais_simulation import TIME, share, simulate, tally

TUNING_SEEDS, HELD_OUT_SEEDS = range(20), range(1000, 1050)
OUTCOMES = ("matched", "misnamed", "not_checked", "unmatched")
STEP_DEG = 0.005


def print_accuracy(seeds: range, folder: Path) -> None:
    ports = []
    for seed in seeds:
        report, vessels = simulate(seed, folder / "port.csv")
        ports.append(tally(Ais(folder / "port.csv").match(report), vessels))
    counts = sum(ports, Counter())
    for is_dark, kind in enumerate(("broadcasting", "dark")):
        total = sum(counts[is_dark, outcome] for outcome in OUTCOMES)
        shares = (f"{outcome} {share(counts, is_dark, outcome):.2%}" for outcome in OUTCOMES)
        print(f"{total} {kind}: {', '.join(shares)}")
    for is_dark, outcome, limit in ((False, "unmatched", 0.01), (True, "misnamed", 0.02)):
        shares = [share(port, is_dark, outcome) for port in ports]
        over = sum(each > limit for each in shares)
        print(f"{outcome} wrongly: over {limit:.0%} in {over} ports, at worst {max(shares):.1%}")


def print_speed(side: int, frames: int, days: float, folder: Path) -> None:
    """An anchorage of `side` × `side` ships, each heard every three minutes."""
    ships, rows = side**2, round(side**2 * days * 480)
    duckdb.sql(
        f"""
        SELECT 244000000 + n % {ships} AS mmsi, 'VESSEL ' || n % {ships} AS name,
            {TIME.timestamp()} + n * 180 // {ships} AS time, 0 AS sog, 0 AS cog, 100 AS length,
            4 + n % {side} * {STEP_DEG} AS lon, 52 + n % {ships} // {side} * {STEP_DEG} AS lat
        FROM range({rows}) AS rows(n)
        """
    ).to_csv(str(folder / "anchorage.csv"))
    start_s = time.perf_counter()
    ais = Ais(folder / "anchorage.csv")
    load_s, match_s = time.perf_counter() - start_s, 0.0
    for number in range(frames):
        report = anchorage(side, timedelta(days=days * (number + 0.5) / frames))
        start_s = time.perf_counter()
        report = ais.match(report)
        match_s += time.perf_counter() - start_s
        assert all(found.ais.state == "matched" for found in report.detections)
    frame_ms = match_s / frames * 1e3
    print(f"{ships} ships, {rows} fixes: {load_s:.1f} s to load, {frame_ms:.1f} ms a frame")


def anchorage(side: int, elapsed: timedelta) -> Report:
    when = TIME + elapsed
    ships = tuple(
        Detection(
            n, 0, 0, 0.9, 4 + n % side * STEP_DEG, 52 + n // side * STEP_DEG, 100, 20, 0, when
        )
        for n in range(side**2)
    )
    ties = tuple((4 + x * side * STEP_DEG, 52 + (1 - y) * side * STEP_DEG) for x, y in TIE_SHARES)
    placement = Placement((1000, 1000), ties, whole_frame((1000, 1000)))
    return Report("anchorage", ships, time=when, placement=placement)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        print_accuracy(TUNING_SEEDS if "tuning" in sys.argv else HELD_OUT_SEEDS, Path(scratch))
        print_speed(10, frames=300, days=30, folder=Path(scratch))
        print_speed(71, frames=3, days=0.25, folder=Path(scratch))
