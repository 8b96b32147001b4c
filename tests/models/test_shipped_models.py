"""What the shipped ship models must find and must pass over, mostly on simulated frames."""

import numpy as np
import pytest
from PIL import Image

from edgeship import Detector, FrameOptions
from edgeship.datasets import painting
from edgeship.datasets.painting import Canvas
from edgeship.datasets.scenes import load_scenes
from edgeship.datasets.simulator import simulate_sea
from edgeship.evaluation.accuracy import scan_scenes
from edgeship.evaluation.scoring import score_scenes
from edgeship.geometry import Box
from edgeship.training.synthesis import clutter
from edgeship.training.synthesis.harbour import Harbour
from edgeship.training.synthesis.materials import MUDDY, Materials
from support import HARBOUR, SHIPS, assert_same_ships, write_picture

BOATS = [Box(50 + 80 * (n % 4), 50 + 80 * (n // 4), 8, 2.5, 43 * n) for n in range(12)]


@pytest.fixture(scope="module", params=["ships", "ships-fast"])
def model(request):
    return Detector(request.param, "native")


def water(rng, colour=painting.SEAS[0], size_px=340):
    return Canvas.on_water(painting.water(rng, size_px, size_px, colour))


def boats_under_way(seed=0):
    """Returns a frame of boats that are 24 m long, each with spray of three times that."""
    rng = np.random.default_rng(seed)
    canvas = water(rng)
    for boat in BOATS:
        canvas.lay(painting.spray(rng), boat.moved(-8).resized(24, 8), solid=False)
        canvas.lay(painting.hull(rng), boat)
    return np.array(canvas.image)


def test_both_models_find_plain_ships(model):
    assert_same_ships(model.detect(HARBOUR.pixels).detections, SHIPS)


def test_boats_under_way_are_found_and_their_spray_is_not_measured(model):
    found = model.detect(boats_under_way()).detections
    assert_same_ships(found, BOATS, within_px=5)
    assert all(12 < boat.length_m < 45 for boat in found)


def test_boats_are_found_with_their_bands_displaced(model):
    pixels = boats_under_way()
    pixels = np.dstack([np.roll(pixels[..., n], 2 * (n - 1), axis=1) for n in range(3)])
    assert_same_ships(model.detect(pixels).detections, BOATS, within_px=6)


def test_dark_barges_on_muddy_water_are_found(model):
    rng = np.random.default_rng(1)
    barges = [boat.resized(15, 4) for boat in BOATS]
    canvas = water(rng, MUDDY[0])
    for barge in barges:
        sprite = painting.hull(rng)
        sprite.paste((58, 62, 70, 255), mask=sprite.getchannel("A"))
        canvas.lay(sprite, barge, blur_px=1)
    assert_same_ships(model.detect(np.array(canvas.image)).detections, barges)


def test_min_length_brings_back_a_report_without_boats(cli, tmp_path):
    frame = write_picture(tmp_path / "a.png", np.hstack([HARBOUR.pixels[:340], boats_under_way()]))
    counts = [
        cli("detect", frame, *more).out.count('"Feature"') for more in ([], ["--min-length", 60])
    ]
    assert counts == [len(SHIPS) + len(BOATS), len(SHIPS)]


@pytest.mark.data
@pytest.mark.parametrize(
    ("tile", "least"),
    [("4dfdb20aa", 1), ("1259ac4ef", 3), ("5cef5cdd3", 1), ("257b0cea8", 1)],
    ids=["bulker", "shadows", "wake brighter than the hull", "one of two in glint"],
)
def test_ships_in_open_water_are_found_on_another_sensor(detector, data, tile, least):
    scenes = load_scenes(data / "airbus" / "boxes_only", FrameOptions(1.5))
    score = score_scenes(scan_scenes(detector, [s for s in scenes if s.path.stem == tile]))
    assert len(score.hits) >= least
    assert not score.false_alarms


@pytest.mark.data
@pytest.mark.parametrize(
    ("scene", "corner", "turn_deg", "length_m"),
    [("lb_3", (907, 1100), 33, 333), ("sfbay_1", (1926, 762), 51, 180)],
)
def test_tanker_with_a_barge_alongside_is_reported_once_and_whole(
    model, data, scene, corner, turn_deg, length_m
):
    with Image.open(data / "scenes" / f"{scene}.jpg") as picture:
        crop = picture.crop((*corner, corner[0] + 240, corner[1] + 240))
    found = model.detect(np.asarray(crop.rotate(turn_deg, Image.BICUBIC))).detections
    long = [ship.length_m for ship in found if ship.length_m > 0.7 * length_m]
    assert long == [pytest.approx(length_m, rel=0.15)]


def rough_sea(harbour):
    clutter.roughen(harbour, share=1)


def surf(harbour):
    harbour.raise_coast()
    clutter.rocks(harbour)


@pytest.mark.parametrize(("lay", "most"), [(rough_sea, 6), (surf, 5), (clutter.cumulus, 11)])
def test_clutter_is_taken_for_a_vessel_about_as_often_as_the_card_says(detector, lay, most):
    reports = 0
    for rng in np.random.default_rng(2027).spawn(30):
        harbour = Harbour(rng, Materials(), water(rng, size_px=240))
        lay(harbour)
        reports += len(detector.detect(harbour.finished().pixels).detections)
    assert reports <= most


@pytest.mark.parametrize("axis", [0, 50, 90, 120])
def test_three_ships_abreast_are_three(model, axis):
    middle = Box(150, 150, 72, 12, axis)
    ships = [middle.moved(2, -13.5), middle, middle.moved(-3, 13.5)]
    frame = simulate_sea(300, 300, ships, seed=axis)
    assert_same_ships(model.detect(frame.pixels).detections, frame.ships, within_px=6)


@pytest.mark.parametrize(("shadow_px", "blur_px"), [(0, 0), (0, 1.2), (5, 0.7)])
def test_width_is_the_hulls_without_shadow_or_blur(model, shadow_px, blur_px):
    model = Detector(model.bundle.name, "native", threshold=0.3)  # one hull is faint
    widths_m = []
    for rng in np.random.default_rng(3).spawn(8):
        canvas = water(rng, size_px=200)
        canvas.shadow_px = (shadow_px, 0)
        canvas.lay(painting.hull(rng), Box(100, 100, 73, 11, 10), blur_px=blur_px, shadow=0.7)
        (found,) = model.detect(np.array(canvas.image)).detections
        widths_m.append(found.width_m)
    assert np.mean(widths_m) == pytest.approx(33, abs=4)
