"""Every form of a frame gives the ships of its clean 8-bit twin, or a refusal with a cause."""

import functools
import os
import struct
import zipfile
import zlib

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image
from rasterio.enums import ColorInterp

from edgeship import Detector, FrameOptions
from edgeship.datasets.simulator import simulate_sea
from edgeship.errors import InputError
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources.decoders import open_source
from edgeship.geometry import Box
from support import (
    EAST,
    HARBOUR,
    NORTH,
    SHIPS,
    as_reflectance,
    assert_same_ships,
    python,
    read,
    utm_transform,
    write_picture,
    write_raster,
)


def with_bands(pixels, *bands):
    """Stacks the bands with these numbers. `n` is an infrared band, dark over water."""
    infrared = np.maximum(pixels[..., 0], pixels[..., 0].max() // 4) - pixels[..., 0].max() // 4
    infrared = infrared + np.random.default_rng(0).integers(0, 3, infrared.shape).astype(
        pixels.dtype
    )
    return np.dstack([infrared if band == "n" else pixels[..., band] for band in bands])


def setting(name, value):
    return lambda dataset: setattr(dataset, name, value)


def converted(mode, **options):
    def write(path, pixels):
        Image.fromarray(pixels).convert(mode, **options).save(path, quality=97)
        return path

    return write


def copied(driver, **options):
    def write(path, pixels):
        rasterio.shutil.copy(
            write_raster(path.with_name("source.tif"), pixels), path, driver, **options
        )
        return path

    return write


def rotated(orientation, undo):
    def write(path, pixels):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(pixels).transpose(undo).save(path, exif=exif, quality=97)
        return path

    return write


def zipped(write, member):
    def pack(path, pixels):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(write(path.with_name(member), pixels), f"files/{member}")
            archive.writestr("files/scene_udm2.tif", b"a mask")
            archive.writestr(f"__MACOSX/files/._{member}", b"a resource fork")
        return path

    return pack


def cmyk_tiff(path, pixels):
    Image.fromarray(pixels).convert("CMYK").save(path)
    return path


def palette_png(path, pixels):
    Image.fromarray(pixels).quantize(256, Image.Quantize.MAXCOVERAGE).save(path)
    return path


def palette_tiff(path, pixels):
    picture = Image.fromarray(pixels).quantize(255, Image.Quantize.MAXCOVERAGE)
    colours = dict(enumerate(map(tuple, np.reshape(picture.getpalette(), (-1, 3)))))
    indices = np.asarray(picture)[..., None]
    return write_raster(
        path, indices, photometric="palette", edit=lambda d: d.write_colormap(1, colours)
    )


PLAIN = {"driver": "PNG", "crs": None, "transform": None}
B, G, R = ColorInterp.blue, ColorInterp.green, ColorInterp.red
EXACT = {
    "plain.png": write_picture,
    "UPPER.PNG": write_picture,
    "port d'été [1] (copy) #2 {x}!.png": write_picture,
    "port d'été [1] (copy) #2 {x}!.tif": write_raster,
    "really-png.jpg": functools.partial(write_picture, format="PNG"),
    "really-tiff.png": write_raster,
    "alpha.png": converted("RGBA"),
    "pillow.tiff": write_picture,
    "exif-2.png": rotated(2, Image.Transpose.FLIP_LEFT_RIGHT),
    "exif-3.png": rotated(3, Image.Transpose.ROTATE_180),
    "exif-5.png": rotated(5, Image.Transpose.TRANSPOSE),
    "exif-8.png": rotated(8, Image.Transpose.ROTATE_270),
    "exif-6.tif": rotated(6, Image.Transpose.ROTATE_90),
    "exif-7.tif": rotated(7, Image.Transpose.TRANSVERSE),
    "exif-4.tif": rotated(4, Image.Transpose.FLIP_TOP_BOTTOM),
    "16-bit.png": lambda path, p: write_raster(path, p * np.uint16(257), **PLAIN),
    "12-in-16-bit.png": lambda path, p: write_raster(path, p * np.uint16(16), **PLAIN),
    "striped-lzw.tif": functools.partial(write_raster, compress="lzw", predictor=2),
    "one-strip.tif": functools.partial(write_raster, compress="deflate", blockysize=100_000),
    "tiled-zstd.tif": functools.partial(write_raster, tiled=True, compress="zstd"),
    "one-planar-strip.tif": functools.partial(
        write_raster, compress="lzw", blockysize=100_000, interleave="band"
    ),
    "planar.tif": functools.partial(write_raster, interleave="band", compress="packbits"),
    "big-endian.tif": lambda path, p: write_raster(
        path, p * np.uint16(256), endianness="big", bigtiff="yes"
    ),
    "cog.tif": copied("COG"),
    "lossless.jp2": copied("JP2OpenJPEG", reversible="YES", quality=100),
    "virtual.vrt": copied("VRT"),
    "order [2]!.zip": zipped(write_raster, "scene.tif"),
    "pictures.zip": zipped(write_picture, "scene.png"),
    "rgba.tif": lambda path, p: write_raster(path, np.dstack([p, np.full_like(p[..., 0], 255)])),
    "infrared-tagged-alpha.tif": lambda path, p: write_raster(path, with_bands(p, 0, 1, 2, "n")),
    "tagged-bgr.tif": lambda path, p: write_raster(
        path, p[..., ::-1], photometric="minisblack", edit=setting("colorinterp", (B, G, R))
    ),
    "named-bands.tif": lambda path, p: write_raster(
        path,
        with_bands(p, "n", 2, 1, 0, "n", "n"),
        edit=setting(
            "descriptions", ("Coastal Blue", "B2 (blue)", "GREEN", "Red", "red_edge", "nir")
        ),
    ),
    "float.tif": lambda path, p: write_raster(path, p / np.float32(255)),
    "signed.tif": lambda path, p: write_raster(path, p.astype(np.int16), nodata=-9999),
}
CLOSE = {
    "photo.jpeg": functools.partial(write_picture, quality=97),
    "progressive.jpg": functools.partial(write_picture, quality=97, progressive=True),
    "exif-6.jpg": rotated(6, Image.Transpose.ROTATE_90),
    "cmyk.jpg": converted("CMYK"),
    "cmyk.tif": cmyk_tiff,
    "palette.png": palette_png,
    "palette.tif": palette_tiff,
    "grey.png": converted("L"),
    "grey-alpha.png": converted("LA"),
    "ycbcr.tif": functools.partial(
        write_raster, compress="jpeg", photometric="ycbcr", jpeg_quality=97
    ),
    "12-bit.tif": lambda path, p: write_raster(path, as_reflectance(p, 12, (60, 90, 150))),
    "reflectance.tif": lambda path, p: write_raster(path, as_reflectance(p) / np.float32(10_000)),
    "20170719_180901_101d_3B_AnalyticMS.tif": lambda path, p: write_raster(
        path, with_bands(as_reflectance(p), 2, 1, 0, "n")
    ),
    "20230101_180901_12_2489_3B_AnalyticMS_SR_8b.tif": lambda path, p: write_raster(
        path, with_bands(as_reflectance(p, 9, (0, 0, 0)), "n", 2, "n", 1, "n", 0, "n", "n")
    ),
}
FORMS = EXACT | CLOSE


@pytest.mark.parametrize("name", EXACT)
def test_lossless_form_gives_the_very_same_pixels(tmp_path, name):
    pixels, _ = read(EXACT[name](tmp_path / name, HARBOUR.pixels))
    np.testing.assert_array_equal(pixels, HARBOUR.pixels)


@pytest.mark.parametrize("name", FORMS)
def test_form_gives_the_ships_of_its_clean_twin(detector, tmp_path, name):
    assert_same_ships(
        detector.detect(FORMS[name](tmp_path / name, HARBOUR.pixels)).detections, SHIPS
    )


@pytest.fixture(scope="module")
def real_anchorage(data):
    """Real pixels, a detector, and the ships that it finds in them."""
    pixels = read(data / "scenes" / "sfbay_1.jpg")[0][380:1400, 1640:2600]
    detector = Detector(engine="native", min_length_m=60)  # a lossy form may change a faint boat
    return pixels, detector, detector.detect(pixels).detections


@pytest.mark.data
@pytest.mark.parametrize("name", FORMS)
def test_form_of_real_pixels_gives_the_ships_of_its_clean_twin(real_anchorage, tmp_path, name):
    pixels, detector, expected = real_anchorage
    assert len(expected) == 8
    assert_same_ships(detector.detect(FORMS[name](tmp_path / name, pixels)).detections, expected)


@pytest.mark.parametrize(
    ("name", "bands"),
    [
        ("20170719_180901_101d_3B_AnalyticMS.tif", (3, 2, 1)),
        ("20230101_180901_12_2489_3B_AnalyticMS_SR_8b.tif", (6, 4, 2)),
    ],
)
def test_planets_product_name_gives_the_bands(tmp_path, name, bands):
    assert read(FORMS[name](tmp_path / name, HARBOUR.pixels))[1].bands == bands


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda p: p[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
        lambda p: p.repeat(2, axis=1)[:, ::2],
        lambda p: p.transpose(2, 0, 1).copy(),
        lambda p: np.dstack([p, np.full_like(p[..., 0], 255)]),
        lambda p: (p * np.uint16(257)).astype(">u2"),
        lambda p: p / 255,
        lambda p: p.astype(int),
        Image.fromarray,
    ],
)
def test_array_of_any_layout_gives_the_same_report(detector, clean, layout):
    assert detector.detect(layout(HARBOUR.pixels)).detections == clean.detections


def test_infrared_that_is_black_over_water_is_not_alpha(tmp_path):
    infrared = np.where(HARBOUR.pixels[..., :1] > 110, HARBOUR.pixels[..., :1], 0)
    pixels, _ = read(write_raster(tmp_path / "a.tif", np.dstack([HARBOUR.pixels, infrared])))
    np.testing.assert_array_equal(pixels, HARBOUR.pixels)


def test_vrt_with_an_8_bit_alpha_band_beside_16_bit_colours(tmp_path):
    write_raster(tmp_path / "rgb.tif", HARBOUR.pixels * np.uint16(257))
    write_raster(tmp_path / "alpha.tif", np.full((400, 520, 1), 255, np.uint8))
    bands = [("UInt16", name, "rgb", n) for n, name in enumerate(("Red", "Green", "Blue"), 1)]
    xml = "".join(
        f'<VRTRasterBand dataType="{kind}"><ColorInterp>{colour}</ColorInterp><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{file}.tif</SourceFilename>'
        f"<SourceBand>{n}</SourceBand></SimpleSource></VRTRasterBand>"
        for kind, colour, file, n in [*bands, ("Byte", "Alpha", "alpha", 1)]
    )
    size = 'rasterXSize="520" rasterYSize="400"'
    (tmp_path / "a.vrt").write_text(f"<VRTDataset {size}>{xml}</VRTDataset>")
    np.testing.assert_array_equal(read(tmp_path / "a.vrt")[0], HARBOUR.pixels)


WEDGE = np.add.outer(2 * np.arange(400), np.arange(520)) > 930  # it passes the third ship's stern


def filled(value, dtype=np.uint8):
    return np.where(WEDGE[..., None], value, HARBOUR.pixels).astype(dtype)


def reflectance_filled(fill, dtype, path):
    values = as_reflectance(HARBOUR.pixels) / (10_000 if dtype == "float32" else 1)
    return write_raster(path, np.where(WEDGE[..., None], fill, values).astype(dtype))


# Under an alpha band or a mask lies another ship, which must not be found.
HIDDEN = np.where(
    WEDGE[..., None], simulate_sea(520, 400, [Box(440, 340, 60, 11, 70)]).pixels, HARBOUR.pixels
)
OPAQUE = np.where(WEDGE, 0, 255).astype(np.uint8)
NO_DATA = {
    "black.png": lambda path: write_picture(path, filled(0)),
    "white.tif": lambda path: write_raster(path, filled(255), nodata=255),
    "negative.tif": lambda path: write_raster(
        path, filled(np.int16(-9999), np.int16), nodata=-9999
    ),
    "nan.tif": lambda path: write_raster(path, filled(np.nan, np.float32)),
    "alpha.png": lambda path: write_picture(path, np.dstack([HIDDEN, OPAQUE])),
    "alpha.tif": lambda path: write_raster(path, np.dstack([HIDDEN, OPAQUE])),
    "mask.tif": lambda path: write_raster(path, HIDDEN, edit=lambda d: d.write_mask(OPAQUE)),
    "undeclared-white.png": lambda path: write_picture(path, filled(255)),
    "undeclared-grey.tif": lambda path: write_raster(path, filled(128)),
    **{
        f"undeclared-{fill}-in-{dtype}.tif": functools.partial(reflectance_filled, fill, dtype)
        for fill, dtype in [
            *((fill, "float32") for fill in (-9999, -3.4e38, 3.4e38, -1, 1)),
            *((fill, "int16") for fill in (-9999, -999, -32768)),
            *((fill, "uint16") for fill in (1, 3000, 65535)),
        ]
    },
    "masked array": lambda _: np.ma.array(HIDDEN, mask=np.dstack([WEDGE] * 3)),
}


@pytest.mark.parametrize("name", NO_DATA)
def test_no_data_wedge_gives_no_hits_and_hides_no_ship_beside_it(detector, tmp_path, name):
    report = detector.detect(NO_DATA[name](tmp_path / name))
    assert_same_ships(report.detections, SHIPS)
    assert report.coverage.masked_km2 == pytest.approx(WEDGE.sum() * 9e-6, rel=0.06)


@pytest.mark.parametrize("size_m", [(0.15, 0.15), (0.3, 0.3), (1, 1), (4, 4), (6.6, 6.6), (2, 4)])
def test_other_pixel_sizes_are_resampled(detector, tmp_path, size_m):
    zoom = (3 / size_m[0], 3 / size_m[1])
    resized = Image.fromarray(HARBOUR.pixels).resize((round(520 * zoom[0]), round(400 * zoom[1])))
    transform = Affine(size_m[0], 0, EAST, 0, -size_m[1], NORTH)
    report = detector.detect(
        write_raster(tmp_path / "a.tif", np.asarray(resized), transform=transform)
    )
    assert_same_ships(report.detections, SHIPS, within_px=max(3, size_m[0] * 0.6), zoom=zoom)
    lengths = [ship.length_m for ship in report.detections]
    assert lengths == pytest.approx([3 * ship.length_px for ship in SHIPS], rel=0.1)


def huge_png(path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 90_000, 90_000, 8, 2, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(bytes(100))]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_jpeg_that_is_over_pillows_own_limit_has_its_header_read(tmp_path):
    data = bytearray(write_picture(tmp_path / "a.jpg").read_bytes())
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 20_000, 21_000)
    (tmp_path / "a.jpg").write_bytes(data)
    with open_source(Location(tmp_path / "a.jpg")) as source:
        assert (source.header.width_px, source.header.height_px) == (21_000, 20_000)


def cut(write, keep=0.5):
    def write_cut(path):
        data = write(path).read_bytes()
        path.write_bytes(data[: int(len(data) * keep)])

    return write_cut


VRT = '<VRTDataset rasterXSize="{0}" rasterYSize="{0}"><VRTRasterBand band="1"/></VRTDataset>'
MASK_BANDS = ("clear", "snow", "shadow", "haze_light", "haze_heavy", "cloud", "confidence", "udm1")
REFUSED = {
    "missing.tif": (lambda _: None, "does not exist"),
    "empty.png": (lambda path: path.touch(), "is empty"),
    "text.tif": (lambda path: path.write_text("not found\n"), "is not an image"),
    "vrt-in-disguise.tif": (lambda path: path.write_text(VRT.format(100)), "is not an image"),
    "cut.png": (cut(write_picture), "truncated"),
    "cut.jpg": (cut(write_picture), "truncated"),
    "cut-header.png": (cut(write_picture, 1e-4), "truncated"),
    "cut-16-bit.png": (
        cut(lambda path: FORMS["16-bit.png"](path, HARBOUR.pixels)),
        "truncated|cannot be read",
    ),
    "cut-header.tif": (cut(write_raster, 1e-4), "truncated"),
    "cut.zip": (cut(lambda path: FORMS["pictures.zip"](path, HARBOUR.pixels)), "truncated"),
    "pipe.png": (os.mkfifo, "not a regular file"),
    "coarse.tif": (
        lambda path: write_raster(path, transform=utm_transform(30)),
        "30 m, too coarse",
    ),
    "fine.tif": (lambda path: write_raster(path, transform=utm_transform(0.05)), "0.05 m, finer"),
    "no-crs.tif": (lambda path: write_raster(path, crs=None), "--crs"),
    "unnamed.tif": (
        lambda path: write_raster(path, with_bands(as_reflectance(HARBOUR.pixels), 2, 1, 0, "n")),
        "4 unnamed bands.*--bands 3,2,1",
    ),
    "20170719_180901_101d_3B_udm2.tif": (write_raster, "mask, not a scene"),
    "renamed-mask.tif": (
        lambda path: write_raster(
            path, np.ones((9, 9, 8), np.uint8), edit=setting("descriptions", MASK_BANDS)
        ),
        "mask, not a scene",
    ),
    "radar.tif": (
        lambda path: write_raster(path, np.ones((9, 9, 1), np.complex64)),
        "not brightness",
    ),
    "huge.png": (huge_png, "limit"),
    "huge.vrt": (lambda path: path.write_text(VRT.format(900_000)), "limit"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_file_that_cannot_be_read_rightly_is_refused_by_name_and_cause(tmp_path, name):
    write, cause = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause) as refusal:
        read(tmp_path / name)
    assert name in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_flags_settle_what_is_ambiguous(detector, tmp_path):
    for name, options in [
        ("unnamed.tif", {"bands": (3, 2, 1)}),
        ("no-crs.tif", {"crs": "EPSG:32610"}),
    ]:
        REFUSED[name][0](tmp_path / name)
        assert_same_ships(
            detector.detect(tmp_path / name, FrameOptions(**options)).detections, SHIPS
        )


def test_taller_tiff_takes_no_more_memory(tmp_path):
    code = """
import sys, edgeship
from edgeship.bench.timing import peak_memory_mb
edgeship.Detector(engine="native", threads=2).detect(sys.argv[1])
print(peak_memory_mb())
"""
    # A frame is scanned in equal bands of up to 16 Mpx. Both heights give bands of one size.
    band = np.tile(HARBOUR.pixels[180:220], (190, 4, 1))
    tall = [np.tile(band, (count, 1, 1)) for count in (2, 7)]
    # Left to adapt this threshold, glibc keeps some freed strips, and how many is down to chance.
    env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}
    low, high = (
        float(python(code, write_raster(tmp_path / "a.tif", p, compress="packbits"), env=env))
        for p in tall
    )
    assert high < low + 20  # the extra rows are 237 MB


@pytest.mark.data
def test_rapideye_clip_gives_exactly_its_four_ships(detector, data):
    (path,) = (data / "geo").glob("*_RE3_*.tif")
    ships = [Box(135, 46), Box(308, 69), Box(446, 86), Box(365, 306)]
    assert_same_ships(detector.detect(path).detections, ships, within_px=25 / 5)


@pytest.mark.data
def test_landsat_picture_is_refused_for_its_pixel_size(detector, data):
    with pytest.raises(InputError, match="too coarse"):
        detector.detect(next((data / "geo").glob("landsat*.tif")))
