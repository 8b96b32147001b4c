"""Whatever a product did to its values, the model sees the picture that it knows."""

import numpy as np
import pytest

from edgeship import FrameOptions
from edgeship.datasets.simulator import simulate_sea
from edgeship.frames.radiometry.tone import WATER
from support import (
    ANCHORAGE,
    HARBOUR,
    SHIPS,
    as_reflectance,
    assert_same_ships,
    read,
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


def hazy(pixels, haze=(245, 232, 215)):
    return np.rint(0.4 * pixels + 0.6 * np.array(haze)).astype(np.uint8)


@pytest.mark.parametrize("stretch", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
def test_haze_is_taken_out_for_a_model_that_asks_for_it(detector, stretch):
    values = hazy(HARBOUR.pixels) * stretch
    pixels, reading = read(values, tone="dehazed")
    assert reading.tone.startswith("dehazed")
    assert np.percentile(pixels, 3, axis=(0, 1)) == pytest.approx(WATER, abs=3)
    assert pixels.std(axis=(0, 1)) == pytest.approx(HARBOUR.pixels.std(axis=(0, 1)), rel=0.25)
    np.testing.assert_array_equal(read(values)[0], hazy(HARBOUR.pixels))
    report = detector.detect(values)
    assert report.reading.tone == reading.tone
    assert_same_ships(report.detections, SHIPS, within_px=5)


@pytest.mark.parametrize("stretch", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize("dimming", [2, 4])
def test_underexposed_haze_gets_its_contrast_back(detector, dimming, stretch):
    dim = hazy(HARBOUR.pixels) // dimming
    pixels, _ = read(dim * stretch, tone="dehazed")
    assert pixels.std() > HARBOUR.pixels.std() / 2
    assert_same_ships(detector.detect(dim * stretch).detections, SHIPS, within_px=5)
    np.testing.assert_array_equal(read(dim * stretch)[0], dim)


def test_clear_sea_and_grey_water_with_highlights_are_not_taken_for_underexposed_haze():
    sea = simulate_sea(300, 300, []).pixels
    grey = HARBOUR.pixels[..., [1, 1, 1]]
    for frame in (sea, grey):
        np.testing.assert_array_equal(read(frame, tone="dehazed")[0], frame)


def test_dim_grey_picture_is_never_given_less_contrast():
    frame = np.random.default_rng(0).normal(108, 5, (300, 300, 3)).astype(np.uint8)
    frame[100:200, 140:160] = 170
    np.testing.assert_array_equal(read(frame, tone="dehazed")[0], frame)


def test_what_is_bright_without_haze_is_not_dehazed():
    canal = hazy(HARBOUR.pixels)
    canal[:, 200:204] = HARBOUR.pixels[:, 200:204]
    sand = hazy(HARBOUR.pixels, (255, 215, 170))
    cloud = np.uint8(210) + HARBOUR.pixels // 8
    sky = np.tile(np.linspace(130, 250, 520).astype(np.uint8)[:, None], (400, 1, 3))
    lagoon = HARBOUR.pixels // np.uint8([9, 2, 2]) + np.uint8([0, 127, 127])
    for frame in (canal, sand, cloud, sky, lagoon):
        np.testing.assert_array_equal(read(frame, tone="dehazed")[0], frame)


def test_thick_haze_is_stretched_no_more_than_its_noise_allows():
    frame = np.rint(0.25 * HARBOUR.pixels + 180).astype(np.uint8)
    pixels, _ = read(frame, tone="dehazed")
    assert np.ptp(pixels[..., 1]) == pytest.approx(2.5 * np.ptp(frame[..., 1]), abs=2)


def test_dehazing_keeps_black_as_no_data_and_dark_specks_as_data():
    frame = hazy(HARBOUR.pixels)
    frame[:, :60] = 0
    frame[201:204, 300:310] = 40
    pixels, reading = read(frame, tone="dehazed")
    assert reading.tone.startswith("dehazed")
    assert not pixels[:, :60].any()
    assert pixels[201:204, 300:310].min() > 4
