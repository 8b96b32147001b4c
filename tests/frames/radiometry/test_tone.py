"""Whatever a product did to its values, the model sees the picture that it knows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeship import FrameOptions
from edgeship.datasets.simulator import simulate_sea
from edgeship.errors import InputError
from edgeship.frames.cells import Cell
from edgeship.frames.opening import open_frame
from edgeship.frames.sources.source import Rows
from edgeship.frames.strips import StripMaker
from edgeship.preprocessing import Preprocessing
from support import (
    ANCHORAGE,
    HARBOUR,
    SHIPS,
    as_reflectance,
    assert_same_ships,
    read,
    write_picture,
    write_raster,
)


def test_open_sea_is_not_stretched_into_noise(detector):
    sea = as_reflectance(simulate_sea(600, 600, []).pixels)
    pixels, reading = read(sea)
    assert pixels.std(axis=(0, 1)).max() < 6
    assert reading.tone.startswith("fitted")
    assert detector.detect(sea).status == "no_ships"


def test_dark_16_bit_sea_is_not_taken_for_an_8_bit_picture():
    values = np.tile(HARBOUR.pixels[180:220], (50, 1, 1)).astype(np.uint16)
    values[3:6, 200:260] = 1500  # a ship, between the rows that are sampled
    assert read(values)[1].tone.startswith("fitted")


def test_scale_keeps_8_bit_black_as_no_data(detector):
    black = np.zeros((99, 99, 3), np.uint8)
    assert detector.detect(black, FrameOptions(scale=(0, 180))).status == "nothing_visible"


def test_tone_ignores_no_data(tmp_path):
    values = as_reflectance(HARBOUR.pixels)
    wide = np.hstack([values, np.full_like(values, 65535)])
    plain, padded = read(values)[0], read(write_raster(tmp_path / "a.tif", wide, nodata=65535))[0]
    assert np.abs(padded[:, :520].astype(int) - plain).max() <= 1


def test_scale_overrides_the_tone_curve():
    pixels, reading = read(HARBOUR.pixels * np.uint16(10) + 1000, scale=(1000, 3550))
    np.testing.assert_array_equal(pixels, HARBOUR.pixels)
    assert "--scale" in reading.tone


def declaring(scales, offsets):
    def edit(dataset):
        dataset.scales, dataset.offsets = scales, offsets

    return edit


def test_declared_scales_and_offsets_give_the_picture_of_the_plain_values(tmp_path):
    values = as_reflectance(HARBOUR.pixels, 12, (20, 20, 20))
    stored = (values * (1, 2, 4) + np.array([1000, 5000, 0])).astype(np.uint16)
    edit = declaring((1e-4, 5e-5, 2.5e-5), (-0.1, -0.25, 0))
    pixels, reading = read(write_raster(tmp_path / "a.tif", stored, edit=edit))
    assert np.abs(pixels.astype(int) - read(values)[0]).max() <= 1
    assert "declared" in reading.tone


def stretched(pixels, percent):
    low, high = np.percentile(pixels, (percent, 99.9), axis=(0, 1))
    return ((pixels - low) * 255 / (high - low)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p // 4,
        lambda p: p // 8,
        lambda p: ((p / 255) ** 1.6 * 77).round().astype(np.uint8),
        lambda p: (p // 5) * np.uint16(257),
        lambda p: stretched(p, 2),
        lambda p: stretched(p, 20),
    ],
    ids=["quarter", "eighth", "reflectance", "in 16 bits", "stretched", "water clipped"],
)
def test_dark_or_stretched_picture_gives_its_ships(detector, change):
    report = detector.detect(change(HARBOUR.pixels))
    assert_same_ships(report.detections, SHIPS)
    assert report.coverage.masked_km2 < 0.02 * report.coverage.scanned_km2


def test_black_collar_of_a_dark_picture_stays_no_data(detector):
    pixels = np.pad(HARBOUR.pixels // 5, ((0, 0), (0, 104), (0, 0)))
    assert detector.detect(pixels).coverage.masked_km2 == pytest.approx(400 * 104 * 9e-6)


NOISE = np.random.default_rng(0).integers(0, 5, (300, 300, 3), np.uint8)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (NOISE + 1, "darkness"),
        (np.where(NOISE.sum(axis=2, keepdims=True) == 12, 200, NOISE).astype(np.uint8), "darkness"),
        (NOISE.astype(np.uint16), "darkness"),
        (255 - NOISE, "overexposure"),
        (np.full_like(NOISE, 255), "overexposure"),
        (np.full(NOISE.shape, 4095, np.uint16), "no-data"),
    ],
)
def test_night_and_glare_are_not_empty_sea(detector, pixels, cause):
    report = detector.detect(pixels)
    assert (report.status, report.coverage.scanned_km2) == ("nothing_visible", 0)
    assert cause in report.headline()


def test_lit_patch_that_the_sample_misses_is_still_scanned(detector):
    pixels = np.tile(NOISE + 1, (100, 2, 1))[:, :520]
    pixels[700:1100] = HARBOUR.pixels
    assert len(detector.detect(pixels).detections) == len(SHIPS)


SEAM = np.add.outer(0.1 * np.arange(768), np.arange(1024))[..., None] > 560
EVEN = as_reflectance(ANCHORAGE.pixels, 12, (20, 20, 20))


@pytest.mark.parametrize(
    "values",
    [EVEN + 900 * SEAM, EVEN * (1 + 2 * SEAM), ANCHORAGE.pixels // (1 + 3 * SEAM)],
    ids=["haze", "exposure", "8-bit"],
)
def test_each_scene_of_an_uneven_mosaic_gets_its_own_curve(detector, values):
    values = values.astype(np.uint8 if values.max() < 256 else np.uint16)
    pixels, reading = read(values)
    left, right = (np.median(part) for part in (pixels[:, :450], pixels[:, 600:]))
    assert abs(left - right) < 12
    assert "zone" in reading.tone
    assert_same_ships(detector.detect(values).detections, ANCHORAGE.ships, within_px=6)


def test_flat_desert_is_not_taken_for_hazy_water():
    pixels, reading = read((EVEN + SEAM * np.array([2000, 1400, 700])).astype(np.uint16))
    assert "zone" not in reading.tone
    assert np.median(pixels[:, 600:, 0]) > 150


@pytest.mark.parametrize("nodata", [-9999, None])
def test_band_that_alone_has_no_data_hides_nothing(detector, tmp_path, nodata):
    values = as_reflectance(HARBOUR.pixels, 12, (0, 0, 0)).astype(np.int16)
    values[..., 2] -= int(np.median(values[..., 2]))
    values[..., 2][values[..., 2] < 0] = -9999
    report = detector.detect(write_raster(tmp_path / "a.tif", values, nodata=nodata))
    assert_same_ships(report.detections, SHIPS)
    assert report.coverage.masked_km2 == 0


def test_calm_water_that_compression_flattens_is_no_fill(detector, tmp_path):
    grey = HARBOUR.pixels[..., 1]
    report = detector.detect(write_picture(tmp_path / "a.jpg", grey, quality=30))
    assert (len(report.detections), report.coverage.masked_km2) == (3, 0)


def test_fill_of_whole_rows_at_the_end_of_a_large_file_is_found(detector, tmp_path):
    values = np.tile(EVEN, (12, 1, 1))
    values[-256:] = 1
    report = detector.detect(write_raster(tmp_path / "a.tif", values, tiled=True))
    assert report.coverage.masked_km2 == pytest.approx(256 * 1024 * 9e-6, rel=0.01)


ROWS, COLUMNS = np.mgrid[:400, :520]


@pytest.mark.parametrize(
    ("where", "fill"),
    [
        (abs(COLUMNS - 260) > 245, -999),
        (COLUMNS > 480, (1, 2, 3)),
        (np.random.default_rng(0).random((400, 520)) < 0.05, -999),
        ((COLUMNS + ROWS // 2) % 50 < 4, 1),
        (ROWS % 29 == 5, 16383),
    ],
    ids=["thin borders", "a value for each band", "specks", "slanted stripes", "saturated rows"],
)
def test_undeclared_fill_of_any_shape_hides_no_ship(detector, where, fill):
    values = np.where(
        where[..., None], np.int16(fill), as_reflectance(HARBOUR.pixels).astype(np.int16)
    )
    assert_same_ships(detector.detect(values).detections, SHIPS, within_px=5)


def test_values_that_are_packed_into_the_whole_range_are_no_fill(detector, tmp_path):
    packed = (as_reflectance(HARBOUR.pixels, 12, (0, 0, 0)) * 4.0 - 32_000).astype(np.int16)
    edit = declaring((2.5e-5,) * 3, (0.8,) * 3)
    report = detector.detect(write_raster(tmp_path / "a.tif", packed, nodata=-32768, edit=edit))
    assert (len(report.detections), report.coverage.masked_km2) == (3, 0)


def test_gap_that_the_file_marks_as_no_data_is_not_damage(detector, tmp_path):
    pixels = HARBOUR.pixels.copy()
    pixels[200:220] = 0
    assert detector.detect(write_raster(tmp_path / "a.tif", pixels, nodata=0)).status == "ships"


def four_bands(path, order, pixels=HARBOUR.pixels):
    values = as_reflectance(pixels, 12, (0, 100, 400))
    return write_raster(path, values[..., [*order, 0]], photometric="RGB")


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 1, 2)])
def test_pixels_tell_the_order_of_four_bands_that_are_tagged_rgb(tmp_path, order):
    pixels, reading = read(four_bands(tmp_path / "composite.tif", order))
    assert reading.bands == tuple(band + 1 for band in order)
    np.testing.assert_array_equal(
        pixels, read(as_reflectance(HARBOUR.pixels, 12, (0, 100, 400)))[0]
    )


def test_four_bands_whose_order_nothing_tells_are_refused(tmp_path):
    grey = as_reflectance(HARBOUR.pixels)[..., [1, 1, 1, 1]]
    with pytest.raises(InputError, match="--bands 3,2,1 or --bands 1,2,3"):
        read(write_raster(tmp_path / "a.tif", grey, photometric="RGB"))


def with_dead_lines(values, dead=0, bands=slice(None)):
    values, rng = values.copy(), np.random.default_rng(1)
    values[rng.choice(np.arange(2, 398), 20), :, bands] = dead
    values[:, rng.choice(np.arange(2, 518), 26), bands] = dead
    return values


@pytest.mark.parametrize(
    "values",
    [
        with_dead_lines(HARBOUR.pixels),
        with_dead_lines(HARBOUR.pixels, 255),
        with_dead_lines(HARBOUR.pixels, bands=1),
        with_dead_lines(HARBOUR.pixels // 5),
        with_dead_lines(as_reflectance(HARBOUR.pixels)),
        with_dead_lines(as_reflectance(HARBOUR.pixels), bands=0),
        with_dead_lines(HARBOUR.pixels / 255, np.nan),
    ],
    ids=["black", "white", "green alone", "dark", "16-bit", "red alone", "NaN"],
)
def test_dead_columns_and_lost_lines_are_filled_in(detector, values):
    report = detector.detect(values)
    assert_same_ships(report.detections, SHIPS, within_px=5)
    assert (report.status, report.coverage.masked_km2) == ("ships", 0)
    assert report.reading.repaired_px == pytest.approx(20 * 520 + 26 * 400, rel=0.1)


@pytest.mark.parametrize("lines", [np.s_[200:216], np.s_[:, 180:196]], ids=["rows", "columns"])
def test_gap_too_thick_to_fill_is_unreadable(detector, lines):
    pixels = HARBOUR.pixels.copy()
    pixels[lines] = 0
    report = detector.detect(pixels)
    assert_same_ships(report.detections, SHIPS)
    assert report.status == "partial"
    assert report.coverage.unreadable_km2 == pytest.approx(pixels[lines].size / 3 * 9e-6)


def test_thin_white_pier_is_not_taken_for_a_dead_line():
    pixels = HARBOUR.pixels.copy()
    pixels[150:390, 40:42] = pixels[200:202, 64:400] = 255
    np.testing.assert_array_equal(read(pixels)[0], pixels)


@settings(max_examples=25)
@given(
    st.integers(1, 150), st.lists(st.tuples(st.integers(0, 399), st.integers(1, 14)), max_size=6)
)
def test_sensor_lines_are_mended_as_a_file_is_however_they_arrive(detector, step, gaps):
    pixels = HARBOUR.pixels.copy()
    pixels[:, [112, 113, 398]] = 0
    for first, count in gaps:
        pixels[first : first + count] = 0
    with open_frame(pixels, model=Preprocessing(3.0)) as frame:
        expected, maker = list(frame.strips()), StripMaker(frame.plan)
    strips = [s for top in range(0, 400, step) for s in maker.push(Rows(pixels[top : top + step]))]
    strips += maker.flush()
    for part in ("pixels", "cells"):
        got, wanted = (
            np.concatenate([getattr(s, part) for s in each]) for each in (strips, expected)
        )
        np.testing.assert_array_equal(got, wanted)


def test_strip_says_why_each_cell_is_blank():
    pixels = HARBOUR.pixels.copy()
    pixels[:, :80] = pixels[200:216] = 0
    with open_frame(pixels, model=Preprocessing(3.0)) as frame:
        cells = np.concatenate([strip.cells for strip in frame.strips()])
    assert (cells[0, 0], cells[0, 10], cells[25, 30]) == (
        Cell.NO_DATA,
        Cell.SCANNED,
        Cell.UNREADABLE,
    )


def test_stream_leaves_out_a_ship_that_blank_lines_cut_as_a_file_does(detector):
    pixels = HARBOUR.pixels.copy()
    pixels[304:328] = 0
    scan = detector.stream(520)
    ships = [ship for row in pixels for ship in scan.push(row)] + scan.flush()
    assert_same_ships(ships, SHIPS[:2])
    assert scan.coverage == detector.detect(pixels).coverage


def test_stream_fills_in_dead_lines_too(detector):
    scan = detector.stream(520)
    assert_same_ships(scan.push(with_dead_lines(HARBOUR.pixels)) + scan.flush(), SHIPS, within_px=5)
