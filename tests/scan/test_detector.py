"""`Detector` with the shipped model on simulated frames, whole and as a sensor's lines."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeship import Detector, FrameOptions
from edgeship.datasets.simulator import simulate_harbour, simulate_sea
from edgeship.errors import InputError, UsageError
from edgeship.geometry import Box
from support import HARBOUR, SHIPS, assert_same_ships, turn_deg

BUSY = simulate_harbour(900, 1100, ships=16, seed=5)


def test_ships_are_found_and_measured(clean):
    assert_same_ships(clean.detections, SHIPS)
    for found, ship in zip(clean.detections, SHIPS, strict=True):
        assert found.length_m == pytest.approx(3 * ship.length_px, rel=0.08)
        assert found.width_m == pytest.approx(3 * ship.width_px, rel=0.2)
        assert turn_deg(found.axis_deg, ship.axis_deg) < 3
        assert (found.lon, found.lat, found.time) == (None, None, None)
    assert [found.id for found in clean.detections] == [1, 2, 3]
    assert clean.coverage.scanned_km2 == pytest.approx(520 * 400 * 9e-6)
    assert "assumed" in clean.reading.pixel_size_from


@pytest.mark.parametrize(
    ("x", "y", "axis"), [(22, 22, 135), (281, 20, 45), (20, 230, 45), (280, 229, 135)]
)
def test_ship_in_a_corner_is_reported_once(detector, x, y, axis):
    frame = simulate_sea(303, 251, [Box(x, y, 50, 9, axis)], seed=2)
    # Where a hull's end touches the border, its centre is less certain.
    assert_same_ships(detector.detect(frame.pixels).detections, frame.ships, within_px=6)


@pytest.mark.parametrize(
    ("x", "y", "axis"), [(150, 7, 90), (150, 244, 90), (7, 120, 0), (296, 120, 0)]
)
def test_ship_along_an_edge_is_reported_once(detector, x, y, axis):
    frame = simulate_sea(303, 251, [Box(x, y, 60, 11, axis)], seed=1)
    assert_same_ships(detector.detect(frame.pixels).detections, frame.ships)


@pytest.mark.parametrize("shift_px", range(8))
def test_plain_hull_longer_than_a_chip_is_found_wherever_the_windows_fall(detector, shift_px):
    moved = [replace(ship, y_px=ship.y_px - shift_px) for ship in SHIPS]
    assert_same_ships(detector.detect(HARBOUR.pixels[shift_px:]).detections, moved, within_px=6)


def test_dark_hull_hard_against_the_edge(detector):
    frame = simulate_sea(303, 251, [Box(150, 7, 60, 11, 90)], seed=3)
    assert_same_ships(detector.detect(frame.pixels).detections, frame.ships)


@pytest.mark.parametrize(("width", "height", "axis"), [(60, 60, 45), (70, 30, 90), (79, 79, 10)])
def test_ship_in_a_frame_smaller_than_a_chip_is_reported_once(detector, width, height, axis):
    frame = simulate_sea(width, height, [Box(width / 2, height / 2, 50, 9, axis)], seed=1)
    assert_same_ships(detector.detect(frame.pixels).detections, frame.ships)


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1), (7, 9)])
def test_tiny_frame_has_no_ships(detector, shape):
    assert detector.detect(np.full((*shape, 3), 70, np.uint8)).status == "no_ships"


def test_ship_on_a_strip_seam_is_reported_once(detector, monkeypatch):
    monkeypatch.setattr("edgeship.frames.rows._STRIP_PX", 1)  # strips of 32 rows
    ships = [Box(100 + 150 * n, 256 * (n % 2 + 1) + n - 2, 90, 15, 20 * n) for n in range(5)]
    frame = simulate_sea(900, 800, ships, seed=4)
    assert_same_ships(detector.detect(frame.pixels).detections, frame.ships, within_px=6)


@pytest.mark.parametrize("axis", range(0, 180, 15))
def test_400_m_ship_is_one_report_of_about_that_length(detector, axis):
    frame = simulate_sea(300, 300, [Box(148 + axis / 30, 153, 133, 20, axis)], seed=axis)
    (found,) = detector.detect(frame.pixels).detections
    assert_same_ships([found], frame.ships, within_px=6)
    assert found.length_m == pytest.approx(400, abs=35)


@pytest.mark.parametrize("axis", [0, 50, 90, 120])
def test_two_ships_moored_together_are_two(detector, axis):
    first = Box(150, 150, 72, 12, axis)
    frame = simulate_sea(300, 300, [first, first.moved(3, 13.5)], seed=axis)
    assert_same_ships(detector.detect(frame.pixels).detections, frame.ships, within_px=6)


def test_no_ships_and_nothing_visible_differ(detector):
    sea = detector.detect(simulate_sea(400, 300, []).pixels)
    black = detector.detect(np.zeros((300, 400, 3), np.uint8))
    assert (sea.status, black.status) == ("no_ships", "nothing_visible")
    assert (black.coverage.scanned_km2, black.coverage.masked_km2) == (0, sea.coverage.scanned_km2)


def test_resampling_does_not_depend_on_threads():
    fine, options = BUSY.pixels.repeat(2, 0).repeat(2, 1), FrameOptions(gsd_m=1.4)
    one, five = (Detector(threads=n).detect(fine, options).detections for n in (1, 5))
    assert len(one) > 10
    assert one == five


def test_results_do_not_depend_on_threads(detector):
    expected = detector.detect(BUSY.pixels).detections
    assert len(expected) > 10
    for threads in (1, 5):
        assert Detector(engine="native", threads=threads).detect(BUSY.pixels).detections == expected
    with ThreadPoolExecutor(4) as pool:
        assert {r.detections for r in pool.map(detector.detect, [BUSY.pixels] * 8)} == {expected}


@settings(max_examples=20)
@given(
    sizes=st.lists(st.integers(0, 9) | st.integers(1, 400), min_size=1, max_size=8).filter(any),
    gsd_m=st.sampled_from([None, None, 2.3, 4.0]),
)
def test_stream_gives_the_ships_of_detect_however_lines_are_chunked(detector, sizes, gsd_m):
    options = FrameOptions(gsd_m=gsd_m)
    found = []
    top = 0
    scan = detector.stream(900, options)
    while top < len(BUSY.pixels):
        for size in sizes:
            found += scan.push(BUSY.pixels[top : top + size])
            top += size
    expected = detector.detect(BUSY.pixels, options)
    assert (*found, *scan.flush()) == expected.detections
    assert scan.coverage == expected.coverage


def test_ship_is_reported_within_256_lines_of_its_last_pixel(detector):
    ships = [Box(60 + 100 * (n % 3), 50 + 117 * n, 60, 10, 90) for n in range(12)]
    frame = simulate_sea(330, 1700, ships, seed=6)
    scan = detector.stream(330)
    delays = []
    for line, row in enumerate(frame.pixels):
        delays += [line - ship.y_px for ship in scan.push(row)]
    assert len(delays) == len(ships)
    assert max(delays) <= 256


@pytest.mark.parametrize("lost", [3, 5000])
def test_lines_keep_their_numbers_after_a_gap(detector, lost):
    scan = detector.stream(520)
    found = scan.push(HARBOUR.pixels[:200]) + scan.skip(lost) + scan.push(HARBOUR.pixels[200:])
    assert_same_ships(found + scan.flush(), [*SHIPS[:2], Box(250, 300 + lost)])
    assert scan.coverage.unreadable_km2 == pytest.approx(lost * 520 * 9e-6)


def test_score_map_has_one_score_for_each_window(detector):
    scores = detector.score_map(HARBOUR.pixels)
    assert scores.shape == (41, 56)
    assert 0 <= scores.min() < 0.01 < 0.5 < scores[6, 9] <= 1  # the window on the first ship
    assert scores[6, 9] == detector.score_map(HARBOUR.pixels[48:128, 72:152]).item()
    assert detector.score_map(HARBOUR.pixels[:50]).shape == (0, 56)
    with pytest.raises(InputError, match="float"):
        detector.score_map(HARBOUR.pixels / 255)


def test_exhaustive_scan_finds_the_same_ships():
    report = Detector(engine="native", exhaustive=True, stride_px=9).detect(HARBOUR.pixels)
    assert_same_ships(report.detections, SHIPS)
    assert "9 px" in report.provenance.screener


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 1.5},
        {"threshold": float("nan")},
        {"threads": 0},
        {"stride_px": 4},
        {"engine": "x"},
    ],
)
def test_senseless_settings_are_refused(settings):
    with pytest.raises(UsageError):
        Detector(**settings)


@pytest.mark.parametrize("turns", range(4))
def test_peak_beyond_the_edge_does_not_hide_the_ship_inside_it(detector, turns):
    pixels = simulate_sea(200, 120, [Box(93, 60, 40, 8, 0)], seed=1).pixels[:, 2:98]
    assert len(detector.detect(np.rot90(pixels, turns)).detections) == 1
