"""Uneven gains from column to column are evened out, and nothing else is touched."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeship import write_report
from edgeship.datasets.simulator import simulate_sea
from edgeship.frames.cells import Cell
from edgeship.frames.options import FrameOptions
from edgeship.frames.plan import plan_lines
from edgeship.frames.sources.source import Rows
from edgeship.frames.strips import StripMaker
from edgeship.geometry import Box
from edgeship.preprocessing import Preprocessing
from edgeship.reports.reading import read_report
from support import HARBOUR, SHIPS, as_reflectance, assert_same_ships, read, write_raster

LONG_SEA = simulate_sea(200, 2200, [], seed=3).pixels


def striped(values, spread=0.08, bands=(1, 1, 1)):
    gains = 1 + np.random.default_rng(0).normal(0, spread, values.shape[1:]) * bands
    if values.dtype.kind == "f":
        return values * gains
    return np.rint(values * gains).clip(0, np.iinfo(values.dtype).max).astype(values.dtype)


def streaks(pixels):
    """Returns how much a typical column differs from the next, as a share of its brightness."""
    return np.median(np.abs(np.diff(np.log(pixels.mean(axis=0)), axis=0)), axis=0).max()


def strip_maker(pixels):
    return StripMaker(plan_lines("rows", pixels.shape[1], FrameOptions(), Preprocessing(3.0)))


def streamed(pixels, cuts=()):
    maker = strip_maker(pixels)
    strips = [strip for rows in np.split(pixels, cuts) for strip in maker.push(Rows(rows))]
    return np.concatenate([strip.pixels for strip in [*strips, *maker.flush()]])


@pytest.mark.parametrize(
    "values",
    [
        striped(HARBOUR.pixels),
        striped(HARBOUR.pixels, bands=(0, 1, 0)),
        striped(as_reflectance(HARBOUR.pixels)),
        striped(as_reflectance(HARBOUR.pixels).astype(">i2")),
        striped(HARBOUR.pixels / 255),
    ],
    ids=["8-bit", "green alone", "16-bit", "signed", "float"],
)
def test_stripes_are_removed_and_recorded(detector, values):
    given = values.copy()
    pixels, reading = read(values)
    assert streaks(pixels) < streaks(values) / 5
    assert reading.stripes == pytest.approx(0.08, abs=0.015)
    assert_same_ships(detector.detect(values).detections, SHIPS, within_px=5)
    np.testing.assert_array_equal(values, given)


def test_saved_report_says_that_stripes_were_removed(detector, tmp_path):
    report = detector.detect(write_raster(tmp_path / "a.tif", striped(HARBOUR.pixels)))
    write_report(tmp_path / "a.geojson", report)
    assert read_report(tmp_path / "a.geojson")[0].reading.stripes == report.reading.stripes > 0


def test_piers_and_noise_are_not_taken_for_stripes():
    piers = HARBOUR.pixels.copy()
    for left in range(20, 500, 60):
        piers[:, left : left + 6] = 170
    noise = np.random.default_rng(0).integers(40, 240, piers.shape, np.uint8)
    for frame in (piers, noise):
        pixels, reading = read(frame)
        assert reading.stripes is None
        np.testing.assert_array_equal(pixels, frame)


def test_no_data_and_saturation_stay_as_they_are(tmp_path):
    pixels = striped(HARBOUR.pixels)
    pixels[:, :100] = 0
    pixels[300:340, 300:380] = 255
    seen, reading = read(pixels)
    assert reading.stripes
    assert not seen[:, :100].any()
    assert (seen[300:340, 300:380] == 255).all()
    values = striped(HARBOUR.pixels / np.float32(255)).astype(np.float32)
    values[:, :100] = 9999
    seen, reading = read(write_raster(tmp_path / "a.tif", values, nodata=9999))
    assert reading.stripes
    assert not seen[:, :100].any()


def test_faint_stripes_are_left_alone():
    frame = striped(np.full((300, 300, 3), 200, np.uint8), 0.008)
    np.testing.assert_array_equal(streamed(frame), frame)


def shading(pixels, clean):
    """Returns the most that any column is brighter or darker than it should be, as a share."""
    return np.abs(np.log(pixels.mean(axis=(0, 2)) / clean.mean(axis=(0, 2)))).max()


def test_hull_along_the_columns_is_not_erased_and_leaves_no_ghost(detector):
    ships = [Box(200, 95, 120, 18, 0)]
    clean = simulate_sea(400, 600, ships, seed=1).pixels
    pixels = striped(clean, 0.03)
    assert_same_ships(detector.detect(pixels).detections, ships, within_px=8)
    assert shading(streamed(pixels)[200:380], clean[200:380]) < 0.03


def test_quay_along_the_columns_leaves_a_faint_ghost_that_soon_ends():
    clean = LONG_SEA[:900].copy()
    clean[:192, 100:] = 200
    pixels = streamed(striped(clean, 0.03))
    assert shading(pixels[200:380], clean[200:380]) < 0.2
    assert shading(pixels[576:], clean[576:]) < 0.03


def test_uneven_offsets_over_dark_water_put_no_stripes_on_what_is_bright():
    frame = np.full((400, 300, 3), 35.0)
    frame[300:] = 220
    rng = np.random.default_rng(0)
    frame += rng.normal(0, 4, frame.shape[1:]) + rng.normal(0, 1, frame.shape)
    pixels = frame.round().astype(np.uint8)
    assert streaks(streamed(pixels)[300:]) < 1.5 * streaks(pixels[300:])


@pytest.mark.parametrize(
    ("blank", "first_row"),
    [(np.s_[:60], 60), (np.s_[:110], 110), (np.s_[:192, :100], 384), (np.s_[:500], 576)],
    ids=["some rows", "most of the first block", "a corner", "several blocks"],
)
@pytest.mark.parametrize("level", [0, 255])
def test_stripes_are_removed_below_a_blank_start(blank, first_row, level):
    pixels = striped(LONG_SEA[:900])
    pixels[blank] = level
    assert streaks(streamed(pixels)[first_row : first_row + 80, :100]) < 0.02


def test_spread_is_that_of_the_columns_with_data():
    pixels = striped(HARBOUR.pixels)
    pixels[:, :250] = 0
    assert read(pixels)[1].stripes == pytest.approx(0.08, abs=0.015)


def test_one_block_without_stripes_in_a_band_is_outvoted():
    pixels = striped(LONG_SEA[:900])
    pixels[576:768, :, 0] = LONG_SEA[576:768, :, 0]
    assert streaks(streamed(pixels)[768:]) < 0.02


@pytest.mark.parametrize(("lost_row", "first_row"), [(30, 385), (100, 0), (300, 0)])
def test_stripes_are_removed_after_a_lost_line(lost_row, first_row):
    pixels = striped(LONG_SEA[:600])
    maker = strip_maker(pixels)
    strips = [
        *maker.push(Rows(pixels[:lost_row])),
        *maker.skip(1, Cell.UNREADABLE),
        *maker.push(Rows(pixels[lost_row + 1 :]), last=True),
    ]
    seen = np.concatenate([strip.pixels for strip in strips])
    assert streaks(seen[first_row:]) < 0.02


@pytest.mark.parametrize("lost_lines", [0, 2])
def test_stream_drops_a_ship_beside_damage_in_rows_that_waited(detector, lost_lines):
    pixels = HARBOUR.pixels[:180, :250].copy()
    found = []
    for black in (np.s_[:0], np.s_[120:140]):
        pixels[black] = 0
        stream = detector.stream(250)
        ships = stream.push(pixels) + (stream.skip(lost_lines) if lost_lines else [])
        found.append(len(ships + stream.flush()))
    assert found == [1, 0]


def test_correction_ends_with_the_first_clean_block():
    pixels = np.concatenate([striped(LONG_SEA[:384]), LONG_SEA[384:]])
    np.testing.assert_array_equal(streamed(pixels)[576:], LONG_SEA[576:])


def test_rough_land_does_not_bring_back_a_correction_that_has_ended():
    pixels = np.concatenate([striped(LONG_SEA[:384]), LONG_SEA[384:1152]])
    pixels[576:768] = np.random.default_rng(1).integers(40, 200, (192, 200, 1))
    np.testing.assert_array_equal(streamed(pixels)[576:], pixels[576:])


def test_stripes_that_begin_late_are_removed():
    pixels = np.concatenate([LONG_SEA[:900], striped(LONG_SEA[900:])])
    assert streaks(streamed(pixels)[1152:]) < 0.02


def test_faint_stripes_are_removed_from_the_sea_below_rough_land():
    clean = LONG_SEA[:900].copy()
    clean[:192] = np.random.default_rng(1).integers(40, 200, (192, 200, 1))
    pixels = striped(clean, 0.03)
    seen = streamed(pixels)
    np.testing.assert_array_equal(seen[:192], pixels[:192])
    assert streaks(seen[384:]) < streaks(pixels[384:]) / 3


@pytest.mark.parametrize(
    ("level", "white"), [(np.uint16(16), 4095), (np.uint16(15), 4000), (0.001, 0.3)]
)
def test_what_saturates_at_the_white_of_a_scale_stays_white(level, white):
    values = striped(HARBOUR.pixels * level)
    values[300:320, 50:150] = white
    pixels, reading = read(values, scale=(0, white))
    assert reading.stripes
    assert (pixels[300:320, 50:150] == 255).all()


def test_cloud_that_saturates_12_bits_gets_no_stripes():
    values = striped(as_reflectance(HARBOUR.pixels, gain=10, offsets=(300, 500, 700))).clip(0, 4095)
    values[300:320, 50:150] = 4095
    pixels, reading = read(values)
    assert reading.stripes
    assert not np.ptp(pixels[300:320, 50:150], axis=(0, 1)).any()


def test_half_floats_raise_no_warning():
    with warnings.catch_warnings(action="error"):
        _, reading = read(striped(HARBOUR.pixels / 255).astype(np.float16))
    assert reading.stripes == pytest.approx(0.08, abs=0.015)


def test_mosaic_is_left_alone():
    pixels = striped(np.tile(LONG_SEA[:64], (1, 251, 1)))
    np.testing.assert_array_equal(streamed(pixels), pixels)
    assert streaks(streamed(pixels[:, :50_000])) < 0.02


def test_rows_may_come_in_one_buffer_that_is_used_again():
    pixels = striped(LONG_SEA[:400])
    maker = strip_maker(pixels)
    buffer = np.empty_like(pixels[:40])
    seen = []
    for rows in np.split(pixels, 10):
        buffer[:] = rows
        seen += [strip.pixels.copy() for strip in maker.push(Rows(buffer))]
    seen += [strip.pixels for strip in maker.flush()]
    np.testing.assert_array_equal(np.concatenate(seen), streamed(pixels))


@settings(max_examples=10)
@given(st.lists(st.integers(0, 2200), max_size=12).map(sorted))
def test_result_does_not_depend_on_the_portions(cuts):
    pixels = striped(LONG_SEA)
    np.testing.assert_array_equal(streamed(pixels, cuts), streamed(pixels))
