"""Wherever and however a frame is georeferenced, a ship keeps its place, size and true bearing."""

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.warp import transform as reproject

from edgeship import FrameOptions
from edgeship.errors import InputError
from support import (
    EAST,
    HARBOUR,
    NORTH,
    SHIPS,
    UTM,
    lonlat_of,
    metres_apart,
    read,
    turn_deg,
    utm_transform,
    write_picture,
    write_raster,
)

FOOT = 0.3048006
# A coordinate system, a transform to 3 m pixels on the ground, and the bearing of the frame's up.
GRIDS = {
    "utm": (UTM, utm_transform(), 0.35),
    "utm far from its meridian": ("EPSG:32633", Affine(3, 0, 700_000, 0, -3, 7_800_000), 5.0),
    "rotated": (
        UTM,
        Affine.translation(500_000, NORTH) * Affine.rotation(-40) * Affine.scale(3, -3),
        40,
    ),
    "degrees at 60° north": ("EPSG:4326", Affine(3 / 55_800, 0, 10, 0, -3 / 111_412, 60), 0),
    "web mercator": ("EPSG:3857", Affine(5.99, 0, 1e6, 0, -5.99, 8_399_738), 0),
    "feet": ("EPSG:2227", Affine(3 / FOOT, 0, 6_561_666, 0, -3 / FOOT, 2e6), 0),
    "utm on the antimeridian": ("EPSG:32760", Affine(3, 0, 818_700, 0, -3, 8_118_000), -0.88),
    "degrees past 180": ("EPSG:4326", Affine(3 / 111_320, 0, 179.993, 0, -3 / 110_574, 0), 0),
}


def assert_placed(report, crs, transform, up_deg, ships=SHIPS):
    assert len(report.detections) == len(ships)
    for ship in ships:
        east, north = transform * (ship.x_px, ship.y_px)
        place = np.ravel(reproject(crs, "EPSG:4326", [east], [north]))
        found = min(report.detections, key=lambda d: metres_apart((d.lon, d.lat), place))
        assert metres_apart((found.lon, found.lat), place) < 9
        assert -180 <= found.lon <= 180
        assert turn_deg(found.axis_deg, ship.axis_deg + up_deg) < 2.5
        assert found.length_m == pytest.approx(3 * ship.length_px, rel=0.08)
    assert report.reading.pixel_size_m == pytest.approx((3, 3), rel=0.01)


@pytest.mark.parametrize("name", GRIDS)
def test_transform(detector, tmp_path, name):
    crs, transform, _ = GRIDS[name]
    report = detector.detect(write_raster(tmp_path / "a.tif", crs=crs, transform=transform))
    assert_placed(report, *GRIDS[name])


def test_position_is_that_of_the_reported_pixel(detector, tmp_path):
    for found in detector.detect(write_raster(tmp_path / "a.tif")).detections:
        assert metres_apart((found.lon, found.lat), lonlat_of(found.x_px, found.y_px)) < 0.4


def test_south_up_transform(detector, tmp_path):
    flipped = Affine(3, 0, EAST, 0, 3, NORTH - 1200)
    path = write_raster(tmp_path / "a.tif", HARBOUR.pixels[::-1], transform=flipped)
    assert_placed(detector.detect(path), *GRIDS["utm"])


@pytest.mark.parametrize("name", ["rotated", "utm on the antimeridian"])
def test_ground_control_points(detector, tmp_path, name):
    crs, transform, _ = GRIDS[name]
    corners = [(0, 0), (520, 0), (0, 400), (520, 400)]
    lon, lat = reproject(crs, "EPSG:4326", *zip(*(transform * c for c in corners), strict=True))
    points = [GroundControlPoint(y, x, *at) for (x, y), *at in zip(corners, lon, lat, strict=True)]
    path = write_raster(tmp_path / "a.tif", crs="EPSG:4326", transform=None, gcps=points)
    assert_placed(detector.detect(path), *GRIDS[name])


def test_rpcs(detector, tmp_path):
    crs, transform, _ = GRIDS["degrees at 60° north"]
    lon, lat = transform * (260, 200)
    one, by_lon, by_lat = np.eye(20)[:3].tolist()
    rpcs = RPC(
        0, 100, lat, -200 * transform.e, one, [-c for c in by_lat], 199.5, 200,
        lon, 260 * transform.a, one, by_lon, 259.5, 260,
    )  # fmt: skip
    path = write_raster(tmp_path / "a.tif", crs=None, transform=None, rpcs=rpcs)
    assert_placed(detector.detect(path), crs, transform, 0)


def write_world_file(path, transform):
    centred = transform * Affine.translation(0.5, 0.5)
    path.write_text("".join(f"{getattr(centred, name)!r}\r\n" for name in "adbecf"))


def test_world_file_with_its_projection(detector, tmp_path):
    path = write_picture(tmp_path / "a.png")
    write_world_file(tmp_path / "a.pgw", utm_transform())
    with pytest.raises(InputError, match="--crs"):
        detector.detect(path)
    assert_placed(detector.detect(path, FrameOptions(crs=UTM)), *GRIDS["utm"])
    (tmp_path / "a.prj").write_text(CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))
    assert_placed(detector.detect(path), *GRIDS["utm"])


def test_world_file_in_degrees_of_a_picture_that_exif_turns(detector, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = write_picture(tmp_path / "a.jpg", exif=exif, quality=97)
    write_world_file(tmp_path / "a.jgw", GRIDS["degrees at 60° north"][1])
    report = detector.detect(path)
    assert (report.reading.width_px, report.reading.height_px) == (400, 520)
    assert_placed(report, *GRIDS["degrees at 60° north"])


WORLD = "1.5\n0\n0\n-1.5\n550000.75\n4179999.25\n"


@pytest.mark.parametrize(
    ("frame", "name", "text"),
    [
        ("a.jpg", "a.jpw", WORLD),
        ("a.jpeg", "a.JGW", WORLD),
        ("a.png", "a.pngw", "\ufeff" + WORLD),
        ("a.png", "a.wld", "# made by hand\n\n" + WORLD.replace("\n", " # metres\r\n")),
        ("a.tif", "a.tfw", "\ufeff" + WORLD.replace(".", ",")),
    ],
)
def test_world_file_as_people_save_it_gives_the_pixel_size(tmp_path, frame, name, text):
    (tmp_path / name).write_text(text)
    _, reading = read(write_picture(tmp_path / frame), crs=UTM)
    assert reading.pixel_size_m == pytest.approx((1.5, 1.5), rel=1e-3)
    assert metres_apart(reading.footprint[0], lonlat_of(0, 0)) < 0.05


@pytest.mark.parametrize("frame", ["a.png", "a.tif"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (WORLD.encode("utf-16"), "not UTF-8"),
        (WORLD[4:].encode(), "5 values"),
        (b"", "0 values"),
        (WORLD.replace("1.5", "0").encode(), "no size"),
    ],
)
def test_world_file_that_cannot_be_read_is_not_ignored(tmp_path, frame, content, cause):
    (tmp_path / "a.wld").write_bytes(content)
    with pytest.raises(InputError, match=f"a.wld.*{cause}"):
        read(write_picture(tmp_path / frame), crs=UTM)
