"""Frames and checks that many tests share. Every picture is simulated."""

import json
import math
import re
import socket
import subprocess
import sys
import time
import warnings
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from edgeship.datasets.simulator import simulate_chips, simulate_sea
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from edgeship.geometry import Box
from edgeship.masks import Mask
from edgeship.preprocessing import Preprocessing

SHIPS = [Box(110, 90, 70, 12, 30), Box(400, 120, 100, 17, 100), Box(250, 300, 55, 10, 160)]
HARBOUR = simulate_sea(520, 400, SHIPS, seed=1)
# Large enough to be read on several threads.
ANCHORAGE = simulate_sea(
    1024, 768, [Box(90 + 170 * (n % 6), 100 + 190 * (n // 6), 70, 12, 25 * n) for n in range(24)], 2
)
UTM, EAST, NORTH = "EPSG:32610", 550_000, 4_180_000
ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "released" / "0.1.0"  # what that release wrote
EDGESHIP = [sys.executable, "-m", "edgeship"]


def utm_transform(pixel_m=3.0):
    from affine import Affine

    return Affine(pixel_m, 0, EAST, 0, -pixel_m, NORTH)


def write_raster(path, pixels=HARBOUR.pixels, *, edit=lambda dataset: None, **profile):
    """A GeoTIFF in UTM at 3 m, unless the profile says otherwise."""
    import rasterio

    height, width, count = pixels.shape
    profile = {"driver": "GTiff", "crs": UTM, "transform": utm_transform()} | profile
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        shape = {"width": width, "height": height, "count": count, "dtype": pixels.dtype}
        with rasterio.open(path, "w", **shape, **profile) as dataset:
            dataset.write(pixels.transpose(2, 0, 1))
            edit(dataset)
    return path


def write_picture(path, pixels=HARBOUR.pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_copy(path, driver, pixels=HARBOUR.pixels, **options):
    """In a format that GDAL can only copy to."""
    import rasterio.shutil

    source = write_raster(path.with_name(f".{path.name}.tif"), pixels)
    rasterio.shutil.copy(source, path, driver, **options)
    source.unlink()
    return path


def write_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    """`members` has a file, or bytes, for each name."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else content.read_bytes()
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return path


def read(frame, tone="fitted", **options):
    """The pixels that the model would see, and the record of how they were read."""
    with open_frame(frame, FrameOptions(**options), model=Preprocessing(3.0, 1, tone)) as opened:
        return opened.whole(), opened.reading


def frames_of(ran):
    """Each frame's summary in the GeoJSON that a command printed, by its name."""
    return {frame["frame"]: frame for frame in json.loads(ran.out)["edgeship"]["frames"]}


def write_chips(folder, count, size_px=80, label="ship"):
    """Named as in ShipsNet, three to a scene."""
    chips = simulate_chips(count, size_px, label=label)
    for n, (image, is_one) in enumerate(zip(*chips, strict=True)):
        write_picture(folder / f"{int(is_one)}__scene{n // 3:03}__-122.{n:03}1_37.5.png", image)
    return folder


def shortened(name, folder, **settings):
    """A copy of a shipped recipe, as a user would make one."""
    from edgeship.training.recipe import SHIPPED

    text = (SHIPPED / f"{name}.toml").read_text()
    for key, value in settings.items():
        text = re.sub(rf"(?m)^{key} = .*", f"{key} = {value}", text)
    (folder / f"{name}.toml").write_text(text)
    return folder / f"{name}.toml"


def rectangle(left, top, width, height):
    return Mask(left, top, np.ones((height, width), bool))


def write_tiles(folder, count, side_px=160):
    """In Kaggle's layout. Two in three have a ship, whose mask is a rectangle."""
    rng, rows = np.random.default_rng(0), ["ImageId,EncodedPixels"]
    for n in range(count):
        left, top = rng.integers(4, side_px - 54, 2).tolist()
        ships = [Box(left + 24, top + 5, 48, 10, 90)] if n % 3 else []
        pixels = simulate_sea(side_px, side_px, ships, seed=n).pixels
        write_picture(folder / "train_v2" / f"{n:03}.jpg", pixels, quality=95)
        rows.append(f"{n:03}.jpg,{rectangle(left, top, 48, 10).rle(side_px) if ships else ''}")
    (folder / "ships.csv").write_text("\n".join(rows) + "\n")
    return folder


def lonlat_of(x_px, y_px):
    from rasterio.warp import transform

    (lon,), (lat,) = transform(UTM, "EPSG:4326", [EAST + 3 * x_px], [NORTH - 3 * y_px])
    return lon, lat


def assert_same_ships(found, expected, within_px=3.0, zoom=(1, 1)):
    """One to one, by the places of detections or boxes."""
    places = [(ship.x_px / zoom[0], ship.y_px / zoom[1]) for ship in found]
    assert len(places) == len(expected), places
    for ship in expected:
        assert min(math.dist(p, (ship.x_px, ship.y_px)) for p in places) <= within_px, (
            ship,
            places,
        )


def turn_deg(a, b):
    return abs((a - b + 90) % 180 - 90)


def metres_apart(a, b):
    east = ((a[0] - b[0] + 180) % 360 - 180) * math.cos(math.radians(a[1]))
    return 111_200 * math.hypot(east, a[1] - b[1])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def as_reflectance(pixels, gain=30, offsets=(900, 1500, 2200)):
    """16-bit values as an analytic product has them: haze added, and not on any 8-bit grid."""
    noise = np.random.default_rng(0).integers(0, gain, pixels.shape)
    return (gain * pixels.astype(int) + noise + offsets).astype(np.uint16)
