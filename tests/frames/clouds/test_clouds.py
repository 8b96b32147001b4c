"""Cloud changes the coverage, and nothing else."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgeship import FrameOptions
from edgeship.downlink import packets
from edgeship.downlink.messages import SMALLEST_BYTES, ByteBudget, Message, decode, encode
from edgeship.errors import InputError
from edgeship.frames.clouds.cover import ESTIMATE
from edgeship.frames.frame import Frame
from edgeship.frames.sources.arrays import ArraySource
from edgeship.frames.sources.source import CloudMask
from edgeship.reports.records import Coverage
from support import (
    HARBOUR,
    SHIPS,
    as_reflectance,
    assert_same_ships,
    frames_of,
    read,
    utm_transform,
    write_raster,
)

PIXEL_KM2 = 9e-6
CLOUD = np.s_[192:, 352:512]  # clear of the harbour's ships
CLOUD_KM2 = 208 * 160 * PIXEL_KM2


def sky(darkest, brightest, shape=(400, 520)):
    """Returns a white overcast sky, with shading and a fine texture."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.random((12, 15), np.float32))
    shading = np.asarray(coarse.resize(shape[::-1], Image.Resampling.BICUBIC))
    shading = (shading - shading.min()) / np.ptp(shading)
    grey = darkest + (brightest - darkest) * shading[..., None]
    return grey * rng.normal((0.98, 1, 1.02), 0.01, (*shape, 3))


def picture(levels):
    return np.clip(levels, 1, 255).astype(np.uint8)


def cloudy_harbour():
    pixels = HARBOUR.pixels.copy()
    pixels[CLOUD] = picture(sky(200, 245))[CLOUD]
    return pixels


def write_udm2(path, cloud):
    bands = np.zeros((*cloud.shape, 8), np.uint8)
    bands[..., 0], bands[..., 5] = ~cloud, cloud
    return write_raster(path, bands)


OVERCAST = {
    "picture": picture(sky(130, 250)),
    "saturated picture": picture(sky(150, 500)),
    "white picture": picture(sky(300, 400)),
    "reflectance": sky(2500, 8000).astype(np.uint16),
    "thin reflectance": sky(1200, 4000).astype(np.uint16),
    "reflectance with the offset": (sky(2500, 8000) + 1000).astype(np.uint16),
    "floats": sky(0.25, 0.8).astype(np.float32),
    "reflectance under a low sun": sky(9000, 21_000).astype(np.uint16),
    "12 bits": sky(1500, 3800).astype(np.uint16),
    "16 bits": (sky(20_000, 45_000) * (0.85, 1, 1.1)).astype(np.uint16),
}


@pytest.mark.parametrize("has_wedge", [False, True])
@pytest.mark.parametrize("form", OVERCAST)
def test_overcast_frame_is_not_empty_sea(detector, form, has_wedge):
    values = OVERCAST[form].copy()
    wedge = np.tri(400, 520, -150, bool) if has_wedge else np.zeros((400, 520), bool)
    values[wedge] = 0
    report = detector.detect(values)
    assert (report.status, report.coverage.scanned_km2) == ("nothing_visible", 0)
    assert report.coverage.cloud_km2 == pytest.approx((~wedge).sum() * PIXEL_KM2, rel=0.02)
    assert "cloud hid" in report.headline()


def test_cloud_is_the_same_in_values_that_fill_16_bits(detector):
    values = as_reflectance(HARBOUR.pixels, 2, (600, 600, 600)).astype(float)  # a grey sea
    values[CLOUD] = sky(2500, 6000)[CLOUD]
    usual, full = (detector.detect((values * k).astype(np.uint16)).coverage for k in (1, 6.5535))
    assert full.cloud_km2 == pytest.approx(usual.cloud_km2, rel=0.01)
    assert full.cloud_km2 == pytest.approx(CLOUD_KM2, rel=0.1)


@pytest.mark.parametrize(
    ("values", "gain"),
    [(picture(sky(175, 250)), 1), (OVERCAST["reflectance"], 5)],
    ids=["picture", "reflectance"],
)
def test_gap_in_an_overcast_sky_is_scanned(detector, values, gain):
    values, gap = values.copy(), np.s_[:128, :128]
    values[gap] = HARBOUR.pixels[gap] * values.dtype.type(gain)
    scanned_km2 = detector.detect(values).coverage.scanned_km2
    assert scanned_km2 == pytest.approx(128**2 * PIXEL_KM2, rel=0.05)


@pytest.mark.parametrize(
    "values",
    [
        HARBOUR.pixels,
        picture(0.5 * HARBOUR.pixels + 115),
        picture(0.3 * HARBOUR.pixels + (190, 162, 146)),
        as_reflectance(HARBOUR.pixels),
        as_reflectance(HARBOUR.pixels, 5, (1100, 1050, 1150)),
        picture(np.random.default_rng(0).integers(60, 250, (400, 520, 1)).repeat(3, axis=2)),
    ],
    ids=["sea", "haze", "mud", "raw", "offset", "roofs"],
)
def test_clear_frame_has_no_cloud(detector, values):
    assert detector.detect(values).coverage.cloud_km2 == 0


def test_cloud_moves_area_out_of_the_scanned_and_leaves_the_pixels(detector, clean):
    pixels = cloudy_harbour()
    report = detector.detect(pixels, pictures=True)
    coverage = report.coverage
    rows, columns = np.nonzero(report.cloud_map)
    assert coverage.cloud_km2 == pytest.approx(CLOUD_KM2, rel=0.05)
    assert coverage.scanned_km2 + coverage.cloud_km2 == pytest.approx(clean.coverage.scanned_km2)
    assert (rows.min(), columns.min(), report.cloud_map.shape) == (12, 22, (25, 32))
    assert_same_ships(report.detections, SHIPS)
    assert np.array_equal(read(pixels)[0], pixels)


def test_saturated_cloud_is_not_taken_for_a_fill(detector):
    y, x = np.mgrid[:400, :520]
    glow = np.clip(20 * (110 - np.hypot(x - 400, y - 280)), 0, 255)
    coverage = detector.detect(picture(np.maximum(HARBOUR.pixels, glow[..., None]))).coverage
    assert coverage.masked_km2 == 0
    assert coverage.cloud_km2 == pytest.approx(np.pi * 102**2 * PIXEL_KM2, rel=0.1)


@pytest.mark.parametrize("lines", [1, 37, 400])
@pytest.mark.parametrize("pixels", [cloudy_harbour(), OVERCAST["picture"]], ids=["part", "all"])
def test_lines_have_the_cloud_of_their_frame(detector, pixels, lines):
    scan = detector.stream(520)
    for top in range(0, 400, lines):
        scan.push(pixels[top : top + lines])
    scan.flush()
    assert scan.coverage == detector.detect(pixels).coverage


def test_mask_removes_no_ship_and_its_specks_are_not_cloud(detector, tmp_path):
    frame = write_raster(tmp_path / "composite.tif")
    cloud = np.zeros((400, 520), bool)
    cloud[105:135, 340:460] = True  # on a ship
    write_udm2(tmp_path / "composite_udm2.tif", cloud)
    report = detector.detect(frame)
    assert (report.coverage.cloud_km2, report.reading.cloud_from) == (0, "the product's UDM2 mask")
    write_udm2(tmp_path / "composite_udm2.tif", np.ones_like(cloud))
    report = detector.detect(frame)
    assert (report.status, report.coverage.scanned_km2) == ("ships", 0)
    assert_same_ships(report.detections, SHIPS)


def test_only_cloud_in_the_areas_counts(detector, tmp_path):
    corners = [utm_transform() * xy for xy in ((0, 0), (300, 0), (300, 400), (0, 400), (0, 0))]
    crs = {"type": "name", "properties": {"name": "EPSG:32610"}}
    aoi = tmp_path / "west.geojson"
    aoi.write_text(json.dumps({"type": "Polygon", "coordinates": [corners], "crs": crs}))
    frame = write_raster(tmp_path / "a.tif", cloudy_harbour())
    assert detector.detect(frame, FrameOptions(aoi=aoi)).coverage.cloud_km2 == 0


def frame_with_scl(mask):
    source = ArraySource(cloudy_harbour(), "frame")
    source.cloud_mask = CloudMask("SCL", mask, 1)
    frame = Frame(source, None, FrameOptions(gsd_m=10), None, 1)
    frame.whole()
    return frame


def test_coarser_scl_counts_cloud_but_not_cirrus_or_shadow():
    classes = np.repeat(np.array([8, 9, 10, 3, 6], np.uint8), 40)[:, None].repeat(260, axis=1)
    frame = frame_with_scl(ArraySource(classes, "mask"))
    assert (frame.clouds.share, frame.reading.cloud_from) == (0.4, "the product's SCL mask")


def test_unreadable_mask_gives_way_to_the_estimate(monkeypatch):
    def fail(*_):
        raise InputError("The mask cannot be fetched.")

    mask = ArraySource(np.full((200, 260), 9, np.uint8), "mask")
    monkeypatch.setattr(mask, "read", fail)
    frame = frame_with_scl(mask)
    assert frame.clouds.share == pytest.approx(208 * 160 / (400 * 520), rel=0.02)
    assert ESTIMATE in frame.reading.cloud_from


def test_every_format_has_the_cloud(cli, tmp_path):
    frame = write_raster(tmp_path / "a.tif", cloudy_harbour())
    ran = cli("detect", frame, "--downlink", "down", "--budget-bytes", 256)
    coverage = frames_of(ran)[str(frame)]["coverage"]
    cloud_km2 = coverage["cloud_km2"]
    assert f"cloud hid {cloud_km2:.3g} km²" in ran.err
    texts = {form: cli("detect", frame, "--format", form).out for form in ("csv", "kml", "table")}
    assert float(next(csv.DictReader(io.StringIO(texts["csv"])))["cloud_km2"]) == cloud_km2
    assert f'"cloud_km2": {cloud_km2}' in texts["kml"]
    assert "cloud hid" in texts["table"]
    (decoded,) = frames_of(cli("decode", "down")).values()
    assert decoded["coverage"] == pytest.approx(coverage, rel=1e-5)
    assert ESTIMATE in cli("inspect", frame).out


def test_report_from_before_cloud_still_opens(cli, tmp_path):
    from edgeship.reports.formats import FORMATS
    from edgeship.reports.reading import read_report

    document = json.loads(cli("detect", write_raster(tmp_path / "a.tif")).out)
    (facts,) = document["edgeship"]["frames"]
    del facts["coverage"]["cloud_km2"], facts["reading"]["cloud_from"]
    (tmp_path / "old.json").write_text(json.dumps(document))
    entries = read_report(tmp_path / "old.json")
    assert len(entries[0].detections) == 3
    assert all(FORMATS[form].render(entries) for form in ("csv", "kml", "html", "table"))


def test_cloud_is_masked_for_a_decoder_that_lacks_its_packet(clean):
    sent = replace(Message.of(clean), ships=(), found=0, coverage=Coverage(0, 2, 0, 8))
    first, _, cloud = packets.find_packets(encode([sent], ByteBudget(256)))[0]
    assert packets.CLOCK.unpack(cloud.body) == (0, 8, 0)  # a packet of no ships
    (lost,), _ = decode(first.to_bytes())
    (tight,), _ = decode(encode([sent], ByteBudget(SMALLEST_BYTES)))
    for entry, cloud_km2 in ((lost, None), (tight, 0)):
        assert entry.status == "nothing_visible"
        assert list(entry.coverage.as_json().values()) == [0, 10, 0, cloud_km2]


def test_cloud_takes_no_ships_room_in_the_downlink(clean):
    clear = Message.of(clean)
    cloudy = replace(clear, coverage=Coverage(5, 0, 0, 0.02))
    sent = [len(decode(encode([m], ByteBudget(110)))[0][0].detections) for m in (clear, cloudy)]
    assert sent[0] == sent[1] > 0


def test_pale_ground_under_the_blue_haze_of_l1c_is_no_cloud(detector):
    values = np.random.default_rng(0).normal((400, 700, 1000), 10, (200, 200, 3))
    values[:, 100:] += (1500, 1250, 900)
    report = detector.detect(values.astype(np.uint16), FrameOptions(10))
    assert report.coverage.cloud_km2 == 0
