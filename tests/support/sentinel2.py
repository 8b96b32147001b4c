"""Writes one set of simulated pixels in each form in which Sentinel-2 is delivered."""

import json

import numpy as np
from rasterio.warp import transform_bounds

from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from support import EAST, HARBOUR, NORTH, UTM, utm_transform, write_raster, write_zip

STARTED, SENSED = "2024-04-07T10:05:51Z", "2024-04-07T10:19:03Z"
PREFIX = "T10SEG_20240407T100551_"
COLOURS = {"B04": "red", "B03": "green", "B02": "blue"}
JP2 = {
    "driver": "JP2OpenJPEG",
    "quality": 100,
    "reversible": True,
    "blockxsize": 256,
    "blockysize": 256,
}
TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256, "compress": "deflate", "zlevel": 1}

# Many tests write the same JPEG 2000 layers, which take long to encode.
_encoded_jp2 = {}


def digital_numbers(pixels=HARBOUR.pixels):
    """Returns pixels as reflectance × 10,000, with water near 300 and a corner of no data."""
    noise = np.random.default_rng(0).integers(0, 12, pixels.shape).astype(np.int16)
    values = (12 * pixels.astype(np.int16) + noise - 450).clip(1).astype(np.uint16)
    values[-40:, :70] = 0
    return values


VALUES = digital_numbers()


def with_offset(values, offset):
    return np.where(values > 0, values + offset, 0).astype(values.dtype)


def write_layer(path, values, size_m=10, **profile):
    """Writes a tiled GeoTIFF or, if the path ends in `.jp2`, a lossless JPEG 2000 file."""
    values = np.atleast_3d(values)
    transform = utm_transform(size_m)
    if path.suffix != ".jp2":
        return write_raster(path, values, transform=transform, **TILED | profile)
    key = (values.tobytes(), values.shape, values.dtype, size_m, repr(profile))
    if key in _encoded_jp2:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_encoded_jp2[key])
    else:
        write_raster(path, values, transform=transform, **JP2 | profile)
        _encoded_jp2[key] = path.read_bytes()
    return path


def write_scl(path, shape=VALUES.shape):
    """Writes an SCL of water, with cloud in its first 20 columns."""
    classes = np.full((shape[0] // 2, shape[1] // 2), 6, np.uint8)
    classes[:, :20] = 9
    return write_layer(path, classes, 20)


def write_bands(folder, pattern="{}.tif", offset=0, values=VALUES, words=COLOURS, **profile):
    for word, band in zip(words, np.moveaxis(with_offset(values, offset), 2, 0), strict=True):
        write_layer(folder / pattern.format(word), band, **profile)
    return folder


def write_safe(folder, offset=0, values=VALUES, level="2A"):
    baseline = "0510" if offset else "0301"
    safe = folder / f"S2A_MSIL{level}_20240407T100551_N{baseline}_R022_T10SEG_20240407T174137.SAFE"
    granule = safe / "GRANULE" / f"L{level}_T10SEG_A045920_20240407T101500"
    images = granule / ("IMG_DATA/R10m" if level == "2A" else "IMG_DATA")
    size = "_10m" if level == "2A" else ""
    write_bands(images, f"{PREFIX}{{}}{size}.jp2", offset, values)
    write_layer(images / f"{PREFIX}TCI{size}.jp2", HARBOUR.pixels)
    small = values[:40, :40, 0]
    if level == "2A":
        write_scl(granule / "IMG_DATA/R20m" / f"{PREFIX}SCL_20m.jp2", values.shape)
        write_layer(granule / "IMG_DATA/R20m" / f"{PREFIX}B03_20m.jp2", small, 20)
        write_layer(granule / "IMG_DATA/R60m" / f"{PREFIX}TCI_60m.jp2", small, 60)
    for name in ("MSK_DETFOO_B02.jp2", "MSK_DETFOO_B03.jp2", f"{PREFIX}PVI.jp2"):
        write_layer(granule / "QI_DATA" / name, small)
    tag = "BOA_ADD_OFFSET" if level == "2A" else "RADIO_ADD_OFFSET"
    added = f'<{tag} band_id="3">-{offset}</{tag}>' if offset else ""
    product = (
        f"<Product><PRODUCT_START_TIME>{STARTED}</PRODUCT_START_TIME>"
        f"<PROCESSING_BASELINE>{baseline[:2]}.{baseline[2:]}</PROCESSING_BASELINE>{added}</Product>"
    )
    texts = {
        safe / f"MTD_MSIL{level}.xml": product,
        granule / "MTD_TL.xml": f"<Tile><SENSING_TIME>{SENSED}</SENSING_TIME></Tile>",
        granule / "AUX_DATA/AUX_ECMWFT": "weather",
        safe / "HTML/banner_1.png": "a banner",
        safe / "manifest.safe": "<manifest/>",
    }
    for path, text in texts.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return safe


def zipped(folder):
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    members = {str(file.relative_to(folder.parent)): file for file in files}
    return write_zip(folder.with_suffix(".zip"), members)


def write_stack(path, offset=0, values=VALUES, names=("B2", "B3", "B4"), units=None, **profile):
    """Writes the bands to one file, blue first. Any further band holds 6, SCL's class for water."""

    def describe(dataset):
        dataset.descriptions = names
        if units:
            dataset.scales, dataset.offsets = ([unit] * len(names) for unit in units)

    others = np.full((*values.shape[:2], len(names) - 3), 6, values.dtype)
    bands = np.dstack([with_offset(values, offset)[..., ::-1], others])
    return write_layer(path, bands, edit=describe, **profile)


def box(left_px, top_px, right_px, bottom_px):
    """Returns a GeoJSON polygon round some of the pixels."""
    metres = EAST + 10 * left_px, NORTH - 10 * bottom_px, EAST + 10 * right_px, NORTH - 10 * top_px
    west, south, east, north = transform_bounds(UTM, "EPSG:4326", *metres)
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    return {"type": "Polygon", "coordinates": [ring]}


def item(
    base="",
    keys=("red", "green", "blue", "scl"),
    offset=None,
    name="S2A_10SEG_20240407_0_L2A",
    **facts,
):
    """Returns a STAC item for `write_bands`' files and `SCL.tif`. Each href starts with `base`."""
    units = {} if offset is None else {"raster:bands": [{"scale": 1e-4, "offset": -offset / 1e4}]}
    files = zip(keys, [*COLOURS, "SCL"], strict=False)
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": "sentinel-2-l2a",
        "geometry": box(0, 0, 520, 400),
        "bbox": [-122.44, 37.72, -122.37, 37.77],
        "properties": {"datetime": SENSED, "constellation": "sentinel-2", **facts},
        "links": [],
        "assets": {key: {"href": f"{base}{layer}.tif", **units} for key, layer in files},
    }


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_item(folder, offset=0, values=VALUES, content=None):
    write_bands(folder, offset=offset, values=values)
    write_scl(folder / "SCL.tif", values.shape)
    return write_json(folder / "item.json", content or item(offset=offset))


def read(frame, threads=1, **options):
    """Returns a frame's pixels at their own size, and the record of how they were read."""
    with open_frame(frame, FrameOptions(**options), threads=threads) as opened:
        return opened.whole(), opened.reading
