"""Time and memory of whole commands on large simulated inputs.

    python benchmarks/scale.py [large-frame] [rows] [watch] [ais]

It needs the `dev` extra, Linux, and 2 GB of room in the temporary folder.
"""

import os
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from rasterio.windows import Window

from edgeship.datasets.simulator import simulate_harbour

TILE = simulate_harbour(2000, 2000, ships=10).pixels  # 2.5 ships a megapixel, as in a busy port
MEASURED = """
import atexit, sys
from edgeship.bench.timing import peak_memory_mb
from edgeship.cli import main
atexit.register(lambda: print(peak_memory_mb(), file=sys.stderr))
main()
"""


def run(
    *arguments: object, python: str = sys.executable, **options
) -> tuple[float, float, list[str]]:
    """Seconds, peak megabytes and the lines of the log."""
    started = time.perf_counter()
    command = [python, "-c", MEASURED, *map(str, arguments)]
    done = subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True, **options
    )
    *log, memory_mb = done.stderr.splitlines()
    return time.perf_counter() - started, float(memory_mb), log


def write_tiff(
    path: str, width: int, height: int, tile: np.ndarray = TILE, pixel_m: float = 3, **profile
) -> str:
    place = rasterio.Affine(pixel_m, 0, 550_000, 0, -pixel_m, 4_180_000)
    band = np.tile(tile, (1, -(-width // tile.shape[1]), 1))[:, :width].transpose(2, 0, 1)
    profile |= {"dtype": tile.dtype, "crs": "EPSG:32610", "transform": place}
    with rasterio.open(path, "w", "GTiff", width, height, len(band), **profile) as tiff:
        for top in range(0, height, len(tile)):
            rows = band[:, : height - top]
            tiff.write(rows, window=Window(0, top, width, rows.shape[1]))
    return path


def large_frame() -> None:
    for name, profile in [
        ("striped", {}),
        ("tiled", {"tiled": True, "blockxsize": 512, "blockysize": 512}),
    ]:
        seconds, memory_mb, log = run("detect", write_tiff("large.tif", 20_000, 20_000, **profile))
        print(f"20,000 × 20,000, {name}: {seconds:.1f} s, {memory_mb:.0f} MB ({log[-1]})")


def rows() -> None:
    for height in (4000, 40_000):
        seconds, memory_mb, _ = run("detect", write_tiff("tall.tif", 4000, height, tiled=True))
        print(f"4000 × {height}: {seconds:.2f} s, {memory_mb:.0f} MB")


def watch() -> None:
    source = write_tiff("frame.tif", 1000, 1000, compress="deflate", zlevel=1)
    for count in (100, 1000):
        Path(inbox := f"in{count}").mkdir()
        for number in range(count):
            os.link(source, f"{inbox}/{number}.tif")
        watching, memory_mb, _ = run("watch", inbox, "-o", f"out{count}", "--once", "--settle", 0)
        detecting, *_ = run("detect", inbox, "-o", "all.geojson")
        print(
            f"{count} frames of 1 Mpx: watch {watching:.1f} s in {memory_mb:.0f} MB, "
            f"{detecting / watching:.0%} of the rate of detect"
        )


def ais() -> None:
    import duckdb

    duckdb.sql("""
        COPY (SELECT 366000000 + i % 15000 AS MMSI,
            strftime(TIMESTAMP '2024-03-01' + INTERVAL (i * 86400 // 5000000) SECOND, '%xT%X') AS BaseDateTime,
            round(36 + hash(i % 15000) % 30000 / 1e4, 5) AS LAT,
            round(-124 + hash(i % 15000, 1) % 30000 / 1e4, 5) AS LON, 0.1 AS SOG, 211.5 AS COG,
            511.0 AS Heading, 'SIMULATED VESSEL ' || i % 15000 AS VesselName, 'IMO9000000' AS IMO,
            'WDA1234' AS CallSign, 70 AS VesselType, 1 AS Status, 200 AS Length, 32 AS Width,
            9.5 AS Draft, 70 AS Cargo, 'A' AS TransceiverClass
        FROM range(5000000) AS rows(i)) TO 'ais.csv'""")  # noqa: E501
    run("detect", write_tiff("20240301_180000_101d.tif", 6000, 6000), "-o", "report.geojson")
    seconds, memory_mb, _ = run(
        "match", "report.geojson", "--ais", "ais.csv", "-o", "matched.geojson"
    )
    matched = Path("matched.geojson").read_text().count('"matched"')
    print(f"5 million AIS rows: {seconds:.1f} s, {memory_mb:.0f} MB, {matched} ships matched")


if __name__ == "__main__":
    for job in sys.argv[1:] or ["large-frame", "rows", "watch", "ais"]:
        with TemporaryDirectory() as folder, chdir(folder):
            globals()[job.replace("-", "_")]()
