"""How `detect`'s time grows with each layout of a frame, and its memory at the stated limits.

    python benchmarks/growth.py [layouts] [limits]

It needs the `dev` extra, Linux, and 3 GB of room in the temporary folder.
"""

import resource
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import rasterio.shutil
from PIL import Image

from edgeship import Detector
from edgeship.frames.sources.png_jpeg import MAX_COSTLY_PICTURE_MPX, MAX_PICTURE_MPX
from edgeship.frames.sources.source import MAX_WIDTH_PX
from scale import MEASURED, TILE, write_tiff

Writer = Callable[[int, int], str]  # of a width and a height

CAP_BYTES = 4 * 10**9
DEEP = TILE.astype(np.uint16) * 12 + np.random.default_rng(0).integers(0, 12, TILE.shape, np.uint16)
ONE_STRIP = {"compress": "lzw", "blockysize": 1_000_000}
TILED = {"compress": "zstd", "zstd_level": 1, "tiled": True, "blockxsize": 512, "blockysize": 512}
SIZES = [(4000, 4000), (4000, 8000), (8000, 8000)]


def tiff(tile: np.ndarray = TILE, **profile: object) -> Writer:
    def write(width: int, height: int) -> str:
        with rasterio.Env(GDAL_CACHEMAX=3000 * 2**20):  # or writing one strip is quadratic
            return write_tiff("a.tif", width, height, tile, **profile)

    return write


def copy(name: str, driver: str, source: Writer = tiff(), **options: object) -> Writer:  # noqa: B008
    def write(width: int, height: int) -> str:
        rasterio.shutil.copy(source(width, height), name, driver, **options)
        return name

    return write


def picture(name: str, **options: object) -> Writer:
    def write(width: int, height: int) -> str:
        repeats = (-(-height // len(TILE)), -(-width // len(TILE)), 1)
        Image.fromarray(np.tile(TILE, repeats)[:height, :width]).save(name, **options)
        return name

    return write


def zipped(source: Writer) -> Writer:
    def write(width: int, height: int) -> str:
        with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(source(width, height))
        return "a.zip"

    return write


def tiles(width: int, height: int) -> str:
    Path("order").mkdir()
    for row, column in np.ndindex(height // 2000, width // 2000):
        with rasterio.open(
            write_tiff(f"order/a_R{row + 1}C{column + 1}.tif", 2000, 2000), "r+"
        ) as tile:
            tile.transform *= rasterio.Affine.translation(2000 * column, 2000 * row)
    return "order"


def turned() -> Image.Exif:
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


LAYOUTS: dict[str, Writer] = {
    "TIFF in strips": tiff(compress="lzw"),
    "TIFF in tiles": tiff(**TILED),
    "TIFF in tiles, by band": tiff(**TILED, interleave="band"),
    "TIFF in one strip": tiff(**ONE_STRIP),
    "TIFF in one strip, by band": tiff(**ONE_STRIP, interleave="band"),
    "16-bit TIFF in one strip": tiff(DEEP, **ONE_STRIP),
    "16-bit TIFF in one strip, by band": tiff(DEEP, **ONE_STRIP, interleave="band"),
    "VRT of one strip, by band": copy("a.vrt", "VRT", tiff(**ONE_STRIP, interleave="band")),
    "VRT of tiles": copy("a.vrt", "VRT", tiff(**TILED)),
    "Tiles of a scene": tiles,
    "TIFF by band, in a zip": zipped(tiff(interleave="band")),
    "JPEG 2000 in tiles": copy("a.jp2", "JP2OpenJPEG", quality=10),
    "JPEG 2000 in one tile": copy(
        "a.jp2", "JP2OpenJPEG", quality=10, blockxsize=8000, blockysize=8000
    ),
    "NITF": copy("a.ntf", "NITF", icords="N"),
    "16-bit PNG": copy("a.png", "PNG", tiff(DEEP), zlevel=1),
    "PNG": picture("a.png", compress_level=1),
    "JPEG": picture("a.jpg"),
    "WebP": picture("a.webp", method=0),
    "BMP": picture("a.bmp"),
}


def square(mpx: float) -> tuple[int, int]:
    return (int((mpx * 1e6) ** 0.5),) * 2


WIDEST = (MAX_WIDTH_PX, 1100)
LIMITS: dict[str, tuple[Writer, tuple[int, int]]] = {
    "Widest, 8-bit": (tiff(**TILED), WIDEST),
    "Widest, 8-bit, in tiles of 2048": (
        tiff(**TILED | {"blockxsize": 2048, "blockysize": 2048}),
        (MAX_WIDTH_PX, 4100),
    ),
    "Widest, float32": (tiff(TILE / np.float32(300), **TILED), WIDEST),
    "Widest, at 6 m": (tiff(**TILED, pixel_m=6), WIDEST),
    "Widest that 7.5 m allows": (tiff(**TILED, pixel_m=7.5), (99_900, 1100)),
    "Widest, at 0.1 m": (tiff(**TILED, pixel_m=0.1), (MAX_WIDTH_PX, 2500)),
    "Largest block": (tiff(DEEP, **ONE_STRIP), square(133)),
    "Largest PNG": (picture("a.png", compress_level=1), square(MAX_PICTURE_MPX)),
    "Largest turned PNG": (
        picture("a.png", compress_level=1, exif=turned()),
        square(MAX_COSTLY_PICTURE_MPX),
    ),
    "Largest JPEG, turned": (picture("a.jpg", exif=turned()), square(MAX_PICTURE_MPX)),
    "Largest progressive JPEG": (
        picture("a.jpg", progressive=True, subsampling=0),
        square(MAX_COSTLY_PICTURE_MPX),
    ),
}


def layouts(names: list[str]) -> None:
    detector = Detector()
    print("| Layout | 16 Mpx, s | Twice as tall | Then twice as wide |\n|---|--:|--:|--:|")
    for name in names:
        seconds = []
        for size in SIZES:
            with TemporaryDirectory() as folder, chdir(folder):
                seconds.append(fastest(partial(detector.detect, LAYOUTS[name](*size))))
        taller, wider = np.divide(seconds[1:], seconds[:-1])
        print(f"| {name} | {seconds[0]:.2f} | {taller:.2f}× | {wider:.2f}× |", flush=True)


def fastest(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def limits(names: list[str]) -> None:
    """Under a cap on the address space, which is stricter than one on the memory in use."""
    print("| Frame | Memory, MB | Result |\n|---|--:|---|")
    for name in names:
        write, size = LIMITS[name]
        with TemporaryDirectory() as folder, chdir(folder):
            done = subprocess.run(
                [sys.executable, "-c", MEASURED, "detect", write(*size), "-o", "a.csv"],
                stderr=subprocess.PIPE,
                text=True,
                preexec_fn=partial(resource.setrlimit, resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES)),
            )
        *log, memory_mb = done.stderr.splitlines()
        print(f"| {name} | {float(memory_mb):.0f} | {log[-1]} |", flush=True)


if __name__ == "__main__":
    for job, cases in ((layouts, LAYOUTS), (limits, LIMITS)):
        words = sys.argv[1:]
        whole = not words or job.__name__ in words
        if chosen := [name for name in cases if whole or any(word in name for word in words)]:
            job(chosen)
