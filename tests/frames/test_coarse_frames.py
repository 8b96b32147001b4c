"""Frames of about 10 m: the choice of model, the tone, and what `ships-10m` must find."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

from edgeship import Detector, FrameOptions
from edgeship.datasets.simulator import simulate_sea
from edgeship.errors import InputError
from edgeship.evaluation.verification import _simulated_frame
from edgeship.frames.opening import open_frame
from edgeship.frames.radiometry import reflectance
from edgeship.geometry import Box
from edgeship.preprocessing import Preprocessing
from support import assert_same_ships, utm_transform, write_raster
from support.sentinel2 import box, write_json

FINE = [Box(150, 120, 90, 14, 30), Box(450, 160, 50, 9, 100), Box(300, 420, 120, 18, 160)]
SEA = simulate_sea(600, 600, FINE, seed=4).pixels
WATER = np.array([150, 300, 400])
CALIBRATED = Preprocessing(10, tone="reflectance")


def shrunk(gsd_m):
    """Returns the sea at this pixel size in reflectance × 10,000, and its ships."""
    side = round(1800 / gsd_m)
    levels = np.asarray(Image.fromarray(SEA).resize((side, side), Image.Resampling.BOX))
    above = reflectance.from_levels(levels.astype(np.float32))
    above -= np.median(above, axis=(0, 1))
    ships = [ship.warped(np.eye(2, 3) * side / 600) for ship in FINE]
    return (1e4 * above + WATER).clip(1).astype(np.uint16), ships


def toned(values):
    with open_frame(values, model=CALIBRATED) as frame:
        return frame.whole().astype(int)


@pytest.fixture(scope="module")
def any_size_detector():
    return Detector()


@pytest.mark.parametrize(
    ("gsd_m", "model"),
    [(3, "ships"), (7.5, "ships"), (7.8, "ships-10m"), (10, "ships-10m"), (15, "ships-10m")],
)
def test_each_frame_gets_the_model_for_its_pixel_size(any_size_detector, gsd_m, model):
    values, ships = shrunk(gsd_m)
    report = any_size_detector.detect(values, FrameOptions(gsd_m))
    assert report.provenance.model == model
    assert_same_ships(report.detections, ships, within_px=25 / gsd_m)


PRODUCTS = {
    "L2A": lambda values: values,
    "L1C": lambda values: (0.8 * values + [350, 550, 850]).astype(np.uint16),
    "floats": lambda values: values.astype(np.float32) / 1e4,
    "true colour": lambda values: (values * (255 / 2000)).clip(1, 255).astype(np.uint8),
}


@pytest.mark.parametrize("product", PRODUCTS)
def test_ships_are_found_and_measured_in_every_product(any_size_detector, product):
    values, ships = shrunk(10)
    found = any_size_detector.detect(PRODUCTS[product](values), FrameOptions(10)).detections
    assert_same_ships(found, ships, within_px=2.5)
    assert sorted(ship.length_m for ship in found) == pytest.approx([150, 270, 360], rel=0.12)


def test_named_model_is_never_swapped():
    values, _ = shrunk(10)
    with pytest.raises(InputError, match="10 m, too coarse"):
        Detector("ships").detect(values, FrameOptions(10))
    assert Detector("ships-10m").detect(SEA, FrameOptions(3)).provenance.model == "ships-10m"


def test_frame_of_no_stated_size_is_taken_as_10_m_by_the_named_model():
    reading = Detector("ships-10m").detect(shrunk(10)[0]).reading
    assert (reading.pixel_size_m, reading.scanned_size_px) == ((10, 10), (360, 360))


def test_settings_and_the_choice_survive_pickling():
    copy = pickle.loads(pickle.dumps(Detector(threshold=0.4, min_length_m=200)))
    report = copy.detect(shrunk(10)[0], FrameOptions(10))
    assert (report.provenance.model, report.provenance.threshold) == ("ships-10m", 0.4)
    assert len(report.detections) == 2


@pytest.mark.parametrize("spread", [(), ("--jobs", "2")])
def test_one_command_takes_frames_of_both_kinds(cli, tmp_path, spread):
    write_raster(tmp_path / "a.tif", SEA)
    write_raster(tmp_path / "b.tif", shrunk(10)[0], transform=utm_transform(10))
    frames = json.loads(cli("detect", "a.tif", "b.tif", *spread).out)["edgeship"]["frames"]
    read = json.loads(cli("inspect", "a.tif", "b.tif", "--json").out)
    assert [(f["provenance"]["model"], f["ships"]) for f in frames] == [
        ("ships", 3),
        ("ships-10m", 3),
    ]
    assert [frame["model"] for frame in read] == ["ships", "ships-10m"]


def test_stream_gets_the_model_for_its_pixel_size(any_size_detector):
    values, ships = shrunk(10)
    scan = any_size_detector.stream(180, FrameOptions(10, scale=(0, 2000)))
    assert_same_ships(scan.push(values) + scan.flush(), ships, within_px=2.5)


def test_tone_is_the_same_for_a_crop_and_under_any_even_haze():
    values, _ = shrunk(10)
    port = values.copy()
    port[:, 120:] = np.random.default_rng(0).integers(1500, 5000, (180, 60, 1))
    assert np.abs(toned(port)[:, :120] - toned(values)[:, :120]).max() <= 3
    np.testing.assert_array_equal(toned(values + np.uint16([100, 200, 300])), toned(values))
    assert np.ptp(toned(port)[:, 120:, 1]) > 60


def test_values_that_are_no_reflectances_get_a_fitted_tone():
    with open_frame(shrunk(15)[0] * 4 + 7000, FrameOptions(15), CALIBRATED) as frame:
        assert frame.reading.tone.startswith("fitted")


@pytest.mark.parametrize("ground", [(3800, 2900, 2000), (5000, 5100, 5200)], ids=["sand", "cloud"])
@pytest.mark.parametrize("offset", [0, 1000])
def test_ships_are_found_where_water_is_a_fiftieth_of_the_frame(
    any_size_detector, tmp_path, ground, offset
):
    sea, ships = shrunk(10)
    values = (ground * np.random.default_rng(0).normal(1, 0.03, (1280, 1280, 1))).astype(np.uint16)
    values[:180, :180] = sea
    path = write_raster(tmp_path / "a.tif", values + offset, transform=utm_transform(10))
    assert_same_ships(any_size_detector.detect(path).detections, ships, within_px=2.5)


def test_clear_dark_sea_is_not_taken_for_an_8_bit_picture(any_size_detector, tmp_path):
    sea = np.random.default_rng(0).normal((180, 200, 225), 5, (200, 200, 3)).astype(np.uint16)
    report = any_size_detector.detect(
        write_raster(tmp_path / "a.tif", sea, transform=utm_transform(10))
    )
    assert (report.status, report.coverage.cloud_km2) == ("no_ships", 0)
    assert "0.0001 a unit" in report.reading.tone


def test_values_that_fill_16_bits_get_the_tone_of_their_reflectances():
    values, _ = shrunk(10)
    values[:, 150:] = np.random.default_rng(0).integers(2500, 4500, (180, 30, 1))
    assert np.abs(toned((values * 6.5535).astype(np.uint16)) - toned(values)).max() <= 1


def test_frame_that_verify_simulates_has_ships_of_a_real_size(any_size_detector):
    coarse = any_size_detector.for_pixel_size(10)
    lengths = [ship.length_m for ship in coarse.detect(_simulated_frame(coarse.bundle)).detections]
    assert len(lengths) > 5
    assert max(lengths) < 450


def test_overview_shows_a_small_area_alone_and_in_place(any_size_detector, tmp_path):
    sea, ships = shrunk(10)
    path = write_raster(tmp_path / "a.tif", np.tile(sea, (4, 4, 1)), transform=utm_transform(10))
    aoi = write_json(tmp_path / "aoi.geojson", box(360, 180, 540, 360))
    report = any_size_detector.detect(path, FrameOptions(aoi=aoi), pictures=True)
    left, top, *_ = report.overview_bounds_px
    assert report.overview_bounds_px == pytest.approx((320, 140, 580, 400), abs=2)
    assert len(report.detections) == len(ships)
    for ship in report.detections:
        hull = report.overview[int(2 * (ship.y_px - top)), int(2 * (ship.x_px - left))]
        assert np.abs(hull - np.median(report.overview[100:400, 100:400], axis=(0, 1))).max() > 12
