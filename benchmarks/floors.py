"""`detect` on many kinds of input, from Python and as a command, each beside its floor.

    python benchmarks/floors.py DATA [CASE...] [--model MODEL]

The floor of a file is decoding it on every core. That of the command is the same, and starting a
Python that imports what any detector needs. DATA has scenes/ and airports/, which are tiled to make
large frames. It needs 2 GB of room in the temporary folder.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window

from edgeship import Detector, FrameOptions
from edgeship.datasets.simulator import simulate_harbour
from edgeship.datasets.tiles import read_pixels
from edgeship.engines import thread_count
from edgeship.geometry import Pixels
from edgeship.reports.formats import FORMATS
from racing import Work, seconds
from scale import write_tiff

CORES = thread_count(None)
DEFLATE = {"compress": "deflate", "tiled": True, "blockxsize": 512, "blockysize": 512}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path, metavar="DATA")
parser.add_argument("cases", nargs="*", metavar="CASE", help="a part of a row's title")
parser.add_argument("--model", default="ships")
ARGUMENTS = parser.parse_args()
DATA, MODEL = ARGUMENTS.data.resolve(), ARGUMENTS.model


@cache
def scenes() -> Pixels:
    """All four in one picture, each mirrored out to the size of the largest."""
    pictures = [read_pixels(path) for path in sorted((DATA / "scenes").glob("*.jpg"))]
    size = np.max([picture.shape for picture in pictures], axis=0)
    a, b, c, d = (np.pad(p, np.c_[0 * size, size - p.shape], "symmetric") for p in pictures)
    return np.vstack([np.hstack([a, b]), np.hstack([c, d])])


def picture(name: str, pixels: Pixels) -> str:
    Image.fromarray(pixels).save(name, quality=90)
    return name


def small_files(count: int, write: Callable[[str, Pixels], str], ending: str) -> str:
    Path("small").mkdir()
    for number, (row, column) in enumerate(np.ndindex(10, 20)):
        tile = scenes()[350 * row :, 280 * column :][:256, :256]
        first = write(f"small/{number}.{ending}", tile)
        for copy in range(1, count // 200):
            os.link(first, f"small/{number}-{copy}.{ending}")
    return "small"


def tiff(name: str, tile: Pixels, side: int | None = None, **profile: object) -> str:
    return write_tiff(name, side or len(tile), side or len(tile), tile, **DEFLATE | profile)


def reflectance() -> np.ndarray:
    """Blue, green, red and near infrared, as in an analytic product."""
    noise = np.random.default_rng(0).integers(0, 30, (*scenes().shape[:2], 4), np.uint16)
    return scenes()[..., [2, 1, 0, 0]].astype(np.uint16) * 30 + 1200 + noise


def crowded() -> str:
    return tiff("a.tif", simulate_harbour(1360, 1360, ships=48).pixels[:, 340:], 12_000)


CASES: dict[str, Callable[[], str]] = {
    "One chip": lambda: picture("a.png", scenes()[:80, :80]),
    "5 Mpx JPEG": lambda: str(DATA / "scenes" / "sfbay_1.jpg"),
    "20 Mpx PNG": lambda: picture("a.png", scenes()),
    "64 Mpx deflate GeoTIFF": lambda: tiff("a.tif", scenes(), 8000),
    "200 Mpx deflate GeoTIFF": lambda: tiff("a.tif", scenes(), 14_142),
    "25 Mpx of city": lambda: tiff("a.tif", read_pixels(DATA / "airports" / "scene_3.png"), 5000),
    "5000 ships in 144 Mpx": crowded,
    "25 Mpx, 4 bands of 16 bits": lambda: tiff("a16.tif", reflectance(), 5000),
    "100 Mpx at 0.5 m": lambda: tiff(
        "a.tif", scenes()[:1667, :1667].repeat(6, 0).repeat(6, 1), pixel_m=0.5
    ),
    "10,000 JPEGs of 256 × 256": lambda: small_files(10_000, picture, "jpg"),
    "2000 GeoTIFFs of 256 × 256": lambda: small_files(2000, partial(tiff, tiled=False), "tif"),
}


def decode(path: Path, threads: int = 1) -> None:
    if path.suffix != ".tif":
        Image.open(path).load()
        return
    with rasterio.open(path, num_threads=threads) as frame:
        for top in range(0, frame.height, 512):
            frame.read(window=Window(0, top, frame.width, min(512, frame.height - top)))


def process(*arguments: str) -> Work:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return lambda: subprocess.run([sys.executable, *arguments], check=True, **quiet)


def time_case(name: str, detector: Detector) -> None:
    path = Path(CASES[name]())
    files, bands = sorted(path.iterdir()) if path.is_dir() else [path], "16" in path.name
    options = FrameOptions(bands=(3, 2, 1) if bands else None)
    libraries = "numpy, PIL.Image" + ", rasterio" * (files[0].suffix == ".tif")
    decoding = partial(decode, threads=CORES // len(files) or 1)
    flags = ["--model", MODEL, *(["--bands=3,2,1"] if bands else [])]
    with ThreadPoolExecutor(CORES) as pool:
        works = {
            "floor": lambda: list(pool.map(decoding, files)),
            "one core": lambda: list(map(decode, files)),
            "python": lambda: list(pool.map(partial(detector.detect, options=options), files)),
            "import": process("-c", f"import {libraries}"),
            "command": process("-m", "edgeship", "detect", str(path), *flags),
        }
        s = seconds(works, 1 if len(files) > 1 else 3)
    print(
        f"| {name} | {s['one core']:.3g} | {s['floor']:.3g} | {s['python']:.3g} | "
        f"{s['python'] / s['floor']:.1f}× | {s['command']:.3g} | "
        f"{s['command'] / (s['floor'] + s['import']):.1f}× |"
    )


def time_formats(detector: Detector) -> None:
    entry = detector.detect(crowded(), pictures=True)
    works = {n: partial(f.render, [entry]) for n, f in FORMATS.items() if not f.needs_masks}
    times = ", ".join(f"{name} {s:.2g} s" for name, s in seconds(works, 3).items())
    print(f"Writing {len(entry.detections)} ships: {times}")


def time_start_up() -> None:
    commands = ("--help", "demo", f"inspect {DATA / 'scenes' / 'sfbay_1.jpg'}")
    works = {line.split()[0]: process("-m", "edgeship", *line.split()) for line in commands}
    works |= {"importing Click": process("-c", "import click"), "Detector()": Detector}
    print(", ".join(f"{name} {s:.3f} s" for name, s in seconds(works, 9).items()))


print(f"| Input | Decoding on one core, s | On {CORES} | Python, s | Ratio | Command, s | Ratio |")
print("|---|--:|--:|--:|--:|--:|--:|")
jobs = {name: partial(time_case, name, Detector(MODEL)) for name in CASES}
jobs |= {"formats": partial(time_formats, Detector(MODEL)), "start-up": time_start_up}
for title, job in jobs.items():
    if not ARGUMENTS.cases or any(word in title for word in ARGUMENTS.cases):
        with TemporaryDirectory() as folder, chdir(folder):
            job()
