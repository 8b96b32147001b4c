"""Time and memory of `edgeship survey`, as a whole process, on an outbox of simulated reports.

    python benchmarks/survey.py [REPORTS]

Each report has 100 detections. Ten frames that overlap make a daily pass over one coast, where a
tenth of the vessels are platforms and a fifth of the others are dark. Two more outboxes are the
worst cases: all frames on one place in one pass, and each in a pass of its own.
"""

import json
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np

from edgeship import write_report
from scale import run

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.surveys import SIDE_M, START, lonlat, report, ship

FRAMES_A_PASS, STEP_M, SHIPS_A_FRAME = 10, 5000, 100
CELL_M = 500  # each holds at most one vessel


def coast(count: int) -> int:
    """Writes the outbox and its AIS, and returns the true number of vessels."""
    rng, vessels, fixes = np.random.default_rng(0), 0, []
    cells = np.indices((STEP_M * (FRAMES_A_PASS - 1) // CELL_M + 12, SIDE_M // CELL_M))
    cells = (cells.reshape(2, -1).T + 0.5) * CELL_M
    share = SHIPS_A_FRAME * CELL_M**2 / SIDE_M**2
    is_platform = rng.random(len(cells)) < share / 10
    for day in range(count // FRAMES_A_PASS):
        is_taken = is_platform | (rng.random(len(cells)) < share * 0.97)
        places = cells + rng.uniform(-150, 150, cells.shape) * ~is_platform[:, None]
        lengths = np.where(is_platform, 80, rng.uniform(30, 300, len(cells))).round()
        vessels += is_taken.sum()
        for index in np.flatnonzero(is_taken & ~is_platform & (rng.random(len(cells)) < 0.8)):
            place = ",".join(map(str, lonlat(*places[index].tolist())))
            fixes.append(f"{366000000 + index},{day},{place},{lengths[index]}")
        for number in range(FRAMES_A_PASS):
            west_m = number * STEP_M
            seen = is_taken & (np.abs(places[:, 0] - west_m - SIDE_M / 2) < SIDE_M / 2)
            rows = np.c_[places + rng.normal(0, 8, places.shape), lengths][seen].tolist()
            frame = f"{day}-{number}.tif"
            found = report(frame, [ship(*row) for row in rows], west_m, seconds=number, days=day)
            write_report(f"outbox/{frame}.geojson", found)
    Path("vessels.csv").write_text("\n".join(["mmsi,day,lon,lat,length", *fixes]))
    duckdb.sql(f"""
        COPY (SELECT mmsi, {START.timestamp()} + 86400 * day + 180 * step AS timestamp, lon, lat,
            0 AS sog, length FROM 'vessels.csv', range(-10, 11) AS steps(step)) TO 'ais.csv'""")
    return int(vessels)


def one_place(outbox: str, count: int, days_apart: int) -> None:
    rng = np.random.default_rng(0)
    places = rng.uniform(0, SIDE_M, (SHIPS_A_FRAME, 2))
    for number in range(count):
        ships = [ship(*row) for row in (places + rng.normal(0, 8, places.shape)).tolist()]
        found = report(f"{number}.tif", ships, days=number * days_apart)
        write_report(f"{outbox}/{number}.geojson", found)


def main(count: int) -> None:
    vessels = coast(count)
    one_place("one pass", count, 0)
    one_place("many passes", count, 1)
    for arguments in (
        *(
            ["outbox", "-o", f"all.{ending}"]
            for ending in ("geojson", "gpkg", "csv", "kml", "html")
        ),
        ["outbox", "--ais", "ais.csv", "-o", "matched.gpkg"],
        ["outbox", "--ais", "ais.csv", "-o", "matched.geojson"],
        ["one pass", "-o", "other.geojson"],
        ["many passes", "-o", "other.geojson"],
    ):
        seconds, memory_mb, _ = run("survey", *arguments)
        print(f"{' '.join(arguments):45} {seconds:5.1f} s {memory_mb:5.0f} MB", flush=True)
    document = json.loads(Path("matched.geojson").read_bytes())
    rows = [feature["properties"] for feature in document["features"]]
    detections = len(rows) + sum(len(row["also_seen"]) for row in rows)
    days = document["edgeship"]["days"]
    totals = {kind: sum(day[kind] for day in days) for kind in ("matched", "dark", "fixed")}
    print(f"{detections} detections of {vessels} vessels gave {len(rows)}: {totals}")
    print(f"The AIS has {Path('ais.csv').read_bytes().count(b'\n') - 1} rows.")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        main(int(sys.argv[1]) if sys.argv[1:] else 1000)
