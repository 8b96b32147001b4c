"""A frame that is damaged is partial or fails, and has no ship that the whole one lacks."""

import logging
import math
import os
import zipfile

import numpy as np
import pytest
import rasterio
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeship import Detector
from edgeship.errors import InputError
from edgeship.frames.sources import blocks, downloads, gdal_files
from support import (
    ANCHORAGE,
    HARBOUR,
    SHIPS,
    assert_same_ships,
    frames_of,
    read,
    write_copy,
    write_picture,
    write_raster,
    write_zip,
)

TILED = {"tiled": True, "blockxsize": 128, "blockysize": 128}
PIXELS = ANCHORAGE.pixels
WRITERS = {
    "deflate.tif": lambda path: write_raster(path, PIXELS, compress="deflate", **TILED),
    "lzw.tif": lambda path: write_raster(path, PIXELS, compress="lzw", **TILED),
    "jpeg.tif": lambda path: write_raster(path, PIXELS, compress="jpeg", jpeg_quality=95, **TILED),
    "tiled.jp2": lambda path: write_copy(
        path, "JP2OpenJPEG", PIXELS, quality=20, blockxsize=256, blockysize=256
    ),
    "photo.jpg": lambda path: write_picture(path, PIXELS, quality=92),
    "picture.png": lambda path: write_picture(path, PIXELS),
    "stored.zip": lambda path: write_zip(
        path, {"a.tif": write_raster(path.with_name("a.tif"), PIXELS)}, zipfile.ZIP_STORED
    ),
    "packed.zip": lambda path: write_zip(
        path, {"a.tif": write_raster(path.with_name("a.tif"), PIXELS)}
    ),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    return {name: write(folder / name) for name, write in WRITERS.items()}


def damaged(data, kind, share, length):
    at = int(share * len(data))
    noise = np.random.default_rng(length).bytes(length)
    middle = {"zero": bytes(length), "noise": noise, "drop": b""}.get(kind)
    return data[:at] if middle is None else data[:at] + middle + data[at + length :]


def decoder_can_tell(path, caplog):
    """Returns whether the format's own library, on one thread, notices the damage."""
    try:
        if path.suffix == ".jpg":
            simplejpeg.decode_jpeg(path.read_bytes(), strict=True)
        elif path.suffix in (".zip", ".png"):
            return True  # they have CRCs
        else:
            caplog.clear()
            with rasterio.Env(GDAL_NUM_THREADS=1), rasterio.open(path) as dataset:
                dataset.read()
            return "Corrupt JPEG" in caplog.text
    except (ValueError, rasterio.errors.RasterioError):
        return True
    return False


def assert_not_whole(detector, frame, whole):
    """Asserts that the frame fails by name, or is partial with no ship that the whole lacks."""
    try:
        report = detector.detect(frame)
    except InputError as error:
        assert str(error).startswith(str(frame))  # noqa: PT017
        return
    assert report.status == "partial"
    for ship in report.detections:
        nearest = min(math.dist((ship.x_px, ship.y_px), (s.x_px, s.y_px)) for s in whole.detections)
        assert nearest < 3


@pytest.mark.parametrize("name", WRITERS)
def test_damage_that_a_decoder_can_tell_is_never_scanned(
    threaded, originals, tmp_path, caplog, capfd, name
):
    caplog.set_level(logging.WARNING)
    whole, path, told = threaded.detect(originals[name]), tmp_path / name, []
    assert len(whole.detections) == len(ANCHORAGE.ships)
    kinds = ["drop"] if name == "photo.jpg" else ["zero", "noise", "cut"]

    @settings(max_examples=20)
    @given(st.sampled_from(kinds), st.integers(10, 980), st.integers(16, 4096))
    def check(kind, place, length):
        path.write_bytes(damaged(originals[name].read_bytes(), kind, place / 1000, length))
        if not decoder_can_tell(path, caplog):
            return
        told.append(kind)
        assert_not_whole(threaded, path, whole)

    check()
    assert len(told) >= 5
    assert "ERROR" not in capfd.readouterr().err


@pytest.fixture
def quick_retries(monkeypatch):
    """Keeps the number of retries, with next to no pause between them."""
    pauses = [(blocks, "_URL_PAUSES_S"), (downloads, "_PAUSES_S"), (gdal_files, "_PAUSES_S")]
    for module, name in pauses:
        monkeypatch.setattr(module, name, (0,) * len(getattr(module, name)))
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.001")


@pytest.mark.usefixtures("quick_retries")
def test_failed_requests_are_made_again_or_counted(threaded, originals, site):
    (site.folder / "a.tif").write_bytes(originals["deflate.tif"].read_bytes())
    whole = threaded.detect(originals["deflate.tif"])
    faults = st.sampled_from([503, 500, 429, "drop", "cut", "garble"])

    @settings(max_examples=12)
    @given(st.dictionaries(st.integers(0, 14), faults, min_size=1, max_size=2))
    def check(once):
        site.misbehave(once=once)
        report = threaded.detect(f"{site.url}/a.tif")
        assert (report.detections, report.coverage) == (whole.detections, whole.coverage)

    check()


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("fault", [503, "drop", "cut"])
def test_server_that_keeps_failing_gives_no_report_of_whole_sea(
    threaded, originals, site, monkeypatch, fault
):
    monkeypatch.setattr("edgeship.frames.sources.blocks._URL_PAUSES_S", (0,))
    monkeypatch.setenv("GDAL_HTTP_MAX_RETRY", "0")
    data = originals["deflate.tif"].read_bytes()
    (site.folder / "a.tif").write_bytes(data)
    site.misbehave(name="a.tif", from_byte=len(data) // 2, every=fault)
    assert_not_whole(threaded, f"{site.url}/a.tif", threaded.detect(originals["deflate.tif"]))


def zero_block(path, column, row):
    with rasterio.open(path) as dataset:
        offset = int(dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", bidx=1))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(200))
    return path


def test_only_the_damaged_block_is_unreadable(threaded, tmp_path):
    path = write_raster(
        tmp_path / "a.tif", tiled=True, blockxsize=64, blockysize=64, compress="deflate"
    )
    report = threaded.detect(zero_block(path, 7, 5))
    assert report.status == "partial"
    assert report.coverage.unreadable_km2 == pytest.approx(64 * 64 * 9e-6, rel=0.01)
    assert_same_ships(report.detections, SHIPS)


def test_cause_of_damage_is_the_same_on_any_number_of_threads(tmp_path):
    pixels = np.tile(HARBOUR.pixels, (2, 6, 1))
    path = write_raster(tmp_path / "a.tif", pixels, tiled=True, compress="deflate")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 5])
    causes = {Detector(threads=count).detect(path).reading.damage for count in (1, 2, 3, 7)}
    assert len(causes) == 1
    assert "tile" in causes.pop()


def test_ship_that_damage_cuts_in_two_is_not_reported_as_a_shorter_one(detector, tmp_path):
    path = write_raster(
        tmp_path / "a.tif", tiled=True, blockxsize=64, blockysize=64, compress="deflate"
    )
    assert_same_ships(detector.detect(zero_block(path, 5, 1)).detections, SHIPS[::2])


@pytest.mark.parametrize(
    "profile", [{}, {"compress": "lzw"}, {"tiled": True}, {"compress": "jpeg"}]
)
def test_truncated_tiff_is_never_taken_for_a_whole_one(detector, tmp_path, profile):
    path = write_raster(tmp_path / "a.tif", **profile)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert detector.detect(path).status == "partial"


def test_read_that_fails_once_is_made_again(detector, tmp_path, monkeypatch):
    sound, failures = blocks._read, [rasterio.errors.RasterioIOError("Input/output error")] * 2

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        sound(*arguments)

    monkeypatch.setattr(blocks, "_read", flaky)
    report = detector.detect(write_raster(tmp_path / "a.tif", tiled=True))
    assert (report.status, len(report.detections), failures) == ("ships", 3, [])


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-2],
        lambda data: data + b"a trailer",
        lambda data: data.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
    ],
    ids=["no end marker", "trailer", "padding in the header"],
)
def test_jpeg_whose_pixels_are_all_there_is_read(tmp_path, change):
    path = write_picture(tmp_path / "a.jpg")
    expected, _ = read(path)
    path.write_bytes(change(path.read_bytes()))
    np.testing.assert_array_equal(read(path)[0], expected)


def test_log_of_the_watcher_stays_json_beside_a_truncated_jpeg_2000(cli, originals, tmp_path):
    (tmp_path / "in").mkdir()
    data = originals["tiled.jp2"].read_bytes()
    (tmp_path / "in" / "a.jp2").write_bytes(data[: len(data) // 3])
    ran = cli("watch", "in", "-o", "out", "--once", "--settle", 0)
    assert ran.code == 1
    assert all(line.startswith('{"time"') for line in ran.err.splitlines())


def test_bug_is_reported_as_one_and_the_other_frames_are_done(cli, tmp_path, monkeypatch):
    write_picture(tmp_path / "a.png", HARBOUR.pixels)
    write_raster(tmp_path / "b.tif")
    monkeypatch.setattr("edgeship.frames.sources.rasters._header", lambda *_: 1 / 0)
    ran = cli("detect", "a.png", "b.tif")
    assert [frame["status"] for frame in frames_of(ran).values()] == ["ships", "failed"]
    assert ran.code == 1
    assert "b.tif met a bug in edgeship" in ran.err
    assert "Traceback" in ran.err


STORAGE = [{}, {"tiled": True, "blockxsize": 128, "blockysize": 128}, {"interleave": "band"}]


@pytest.mark.parametrize("storage", STORAGE, ids=["strips", "tiles", "bands"])
def test_copy_that_set_its_size_first_and_stalled_is_partial(detector, tmp_path, storage):
    path = write_raster(tmp_path / "a.tif", **storage)
    size = path.stat().st_size
    os.truncate(path, 7 * size // 10 - 16_400)
    os.truncate(path, size)
    report = detector.detect(path)
    assert (report.status, "not finished" in report.reading.damage) == ("partial", True)
    assert report.coverage.masked_km2 < 0.01 < report.coverage.unreadable_km2


@pytest.mark.parametrize("storage", STORAGE, ids=["strips", "tiles", "bands"])
@pytest.mark.parametrize("slope", [0, 0.001, -0.001, 0.005, -0.005, 0.02, -0.02, 0.3, -0.3])
def test_black_border_at_the_bottom_is_no_stalled_copy(detector, tmp_path, storage, slope):
    y, x = np.indices(HARBOUR.pixels.shape[:2])
    pixels = HARBOUR.pixels * (y < 280 + slope * (x - 260))[..., None]
    (delivered := tmp_path / "b.tif").write_bytes(
        write_raster(tmp_path / "a.tif", pixels, **storage).read_bytes()
    )
    assert detector.detect(delivered).status == "ships"
