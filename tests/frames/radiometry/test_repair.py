"""Thin dead lines are filled in, and thick ones are unreadable."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeship.frames.cells import Cell
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from edgeship.frames.plan import plan_lines
from edgeship.frames.radiometry.repair import LineRepairer
from edgeship.frames.radiometry.validity import NoData
from edgeship.frames.sources.source import Rows
from edgeship.frames.strips import StripMaker
from edgeship.preprocessing import Preprocessing
from support import (
    HARBOUR,
    SHIPS,
    as_reflectance,
    assert_same_ships,
    read,
    write_raster,
)

TWELVE_BITS = as_reflectance(HARBOUR.pixels, gain=10, offsets=(300, 500, 700))


def test_gap_that_the_file_marks_as_no_data_is_not_damage(detector, tmp_path):
    pixels = HARBOUR.pixels.copy()
    pixels[200:220] = 0
    assert detector.detect(write_raster(tmp_path / "a.tif", pixels, nodata=0)).status == "ships"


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


def with_stuck_columns(values, white):
    values = values.copy()
    values[:, 10::20] = white
    return values


def repaired(values, step):
    """Returns the values as the repairer gives them back, when it takes `step` rows at a time."""
    repairer = LineRepairer(NoData())
    parts = [repairer.push(Rows(values[top : top + step])) for top in range(0, len(values), step)]
    parts.append(repairer.push(None, last=True))
    return np.concatenate([part.values for part in parts if part])


@pytest.mark.parametrize(
    "values",
    [
        with_stuck_columns(TWELVE_BITS, 4095),
        with_stuck_columns(TWELVE_BITS // 4, 1023),
        with_stuck_columns(TWELVE_BITS * 2, 8191),
        with_stuck_columns(TWELVE_BITS, 4095) << 4,
        with_stuck_columns(TWELVE_BITS, 4095).astype(np.float32),
        with_stuck_columns(TWELVE_BITS / 4095, 1),
    ],
    ids=["12 bits", "10 bits", "13 bits", "12 at the top of 16", "12 as floats", "floats up to 1"],
)
def test_columns_that_are_stuck_at_white_are_filled_in(detector, values):
    report = detector.detect(values)
    assert_same_ships(report.detections, SHIPS, within_px=5)
    assert report.reading.repaired_px == 26 * 400


@pytest.mark.parametrize("step", [1, 64, 400])
@pytest.mark.parametrize("lost", [np.s_[0], np.s_[127], np.s_[192], np.s_[:20], np.s_[-20:]])
def test_stuck_columns_are_filled_in_whatever_lines_are_lost(lost, step):
    values = with_stuck_columns(TWELVE_BITS, 4095)
    values[lost] = 0
    assert repaired(values, step).max() <= TWELVE_BITS.max()


def test_stuck_columns_are_filled_in_over_water_that_a_stretch_made_black():
    stretched = np.clip(HARBOUR.pixels.astype(int) - np.median(HARBOUR.pixels, (0, 1)), 0, 254)
    assert repaired(with_stuck_columns(stretched.astype(np.uint8), 255), 400).max() < 255


@pytest.mark.parametrize("step", [1, 16, 400])
@pytest.mark.parametrize(("top", "bottom"), [(0, 100), (58, 128)])
def test_white_hull_at_the_first_line_is_not_taken_for_stuck_columns(step, top, bottom):
    values = TWELVE_BITS.copy()
    values[:top] = 0
    values[top:bottom, 40:47] = 4095
    np.testing.assert_array_equal(repaired(values, step), values)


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


def test_stream_fills_in_lines_that_are_stuck_at_the_white_of_12_bits(detector):
    scan = detector.stream(520, FrameOptions(scale=(0, 4080)))
    lines = with_dead_lines(HARBOUR.pixels.astype(">u2") * 16, 4095).astype(">u2")
    assert_same_ships(scan.push(lines) + scan.flush(), SHIPS, within_px=5)


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_quick_check_for_dead_lines_changes_no_strip(monkeypatch, seed):
    """The rows have lines, and parts of lines, that are black or saturated in some bands."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(20, 200, (300, 280, 3), np.uint8)
    pixels[rng.random(pixels.shape) < rng.choice([0, 0.02])] = 0
    for _ in range(rng.integers(4)):
        lines = pixels if rng.random() < 0.5 else pixels.swapaxes(0, 1)
        first, along = (
            rng.integers(280),
            slice(*rng.choice([(0, 300), sorted(rng.integers(300, size=2))])),
        )
        lines[first : first + rng.choice([1, 2, 9, 30]), along, rng.integers(3) :] = rng.choice(
            [0, 0, 255]
        )
    cuts = sorted(rng.integers(1, 300, 3))

    def strips():
        maker = StripMaker(plan_lines("rows", 280, FrameOptions(), Preprocessing(3.0)))
        made = [s for rows in np.split(pixels, cuts) for s in maker.push(Rows(rows))]
        made += maker.flush()
        lost_px = sum(strip.counts_px[Cell.UNREADABLE] for strip in made)
        return np.concatenate([strip.pixels for strip in made]), lost_px, maker.repaired_px

    quick = strips()
    with monkeypatch.context() as patch:
        patch.setattr("edgeship._native.may_have_dead_lines", lambda *_: True)
        np.testing.assert_equal(quick, strips())
