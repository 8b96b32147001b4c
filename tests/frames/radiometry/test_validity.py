"""Pixels that hold no data are found, whether or not the file declares them."""

import numpy as np
import pytest

from support import (
    ANCHORAGE,
    HARBOUR,
    SHIPS,
    as_reflectance,
    assert_same_ships,
    write_picture,
    write_raster,
)


def declaring(scales, offsets):
    def edit(dataset):
        dataset.scales, dataset.offsets = scales, offsets

    return edit


def test_black_collar_of_a_dark_picture_stays_no_data(detector):
    pixels = np.pad(HARBOUR.pixels // 5, ((0, 0), (0, 104), (0, 0)))
    assert detector.detect(pixels).coverage.masked_km2 == pytest.approx(400 * 104 * 9e-6)


EVEN = as_reflectance(ANCHORAGE.pixels, 12, (20, 20, 20))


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
