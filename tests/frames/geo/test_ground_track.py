"""Positions from a ground track, against those from the same frame's GeoTIFF."""

import json
from pathlib import Path

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from rasterio.warp import transform

from edgeship.errors import InputError
from edgeship.frames.geo.ground_track import read_track
from edgeship.geometry import east_north_m
from edgeship.reports.reading import read_report
from support import EAST, HARBOUR, NORTH, UTM, metres_apart, turn_deg, write_raster

HEADER = "line,first_lon,first_lat,last_lon,last_lat"
NOON = ("--start-time", "2024-03-01T12:00:00", "--line-rate", 2350)
# A coordinate system, where the first pixel lies, the heading, and the pixel's size.
PASSES = {
    "north up": (UTM, (EAST, NORTH), 0, (3, 3)),
    "ascending, and mirrored": (UTM, (EAST, NORTH), 168, (-3, 3)),
    "long pixels": (UTM, (EAST, NORTH), 25, (3, 4.5)),
    "wide pixels": (UTM, (EAST, NORTH), -70, (4, 2.5)),
    "antimeridian": ("EPSG:32660", (613_700, 7_768_500), 12, (3, 3)),
    "pole": ("EPSG:32661", (1_999_300, 2_000_700), 0, (3, 3)),
}


def track_rows(crs, grid, width_px, lines):
    for line in lines:
        x, y = grid @ (np.array([0.5, width_px - 0.5]), np.full(2, line + 0.5))
        (first_lon, last_lon), (first_lat, last_lat) = transform(crs, "EPSG:4326", x, y)
        yield f"{line},{first_lon:.7f},{first_lat:.7f},{last_lon:.7f},{last_lat:.7f}"


def record(name, every=100):
    """Writes a pass as a GeoTIFF, as lines and as a track. Returns its width."""
    crs, corner, heading, (across, along) = PASSES[name]
    size = round(520 * 3 / abs(across)), round(400 * 3 / along)
    pixels = np.asarray(Image.fromarray(HARBOUR.pixels).resize(size))
    grid = Affine.translation(*corner) @ Affine.rotation(heading) @ Affine.scale(across, -along)
    write_raster(Path("a.tif"), pixels, crs=crs, transform=grid)
    Path("lines.raw").write_bytes(pixels.tobytes())
    rows = track_rows(crs, grid, size[0], range(0, size[1], every))
    Path("track.csv").write_text("\n".join([HEADER, *rows]))
    return size[0]


def ships_of(ran):
    rows = [feature["properties"] for feature in json.loads(ran.out)["features"]]
    return sorted(rows, key=lambda ship: ship["y_px"])


def assert_alike(found, expected, within_m, share, turn):
    assert len(found) == len(expected) == 3
    for ship, other in zip(found, expected, strict=True):
        assert metres_apart(*((each["lon"], each["lat"]) for each in (ship, other))) < within_m
        assert ship["length_m"] == pytest.approx(other["length_m"], rel=share)
        assert ship["width_m"] == pytest.approx(other["width_m"], rel=3 * share)
        assert turn_deg(ship["axis_deg"], other["axis_deg"]) < turn


@pytest.mark.parametrize("name", PASSES)
def test_track_on_board_gives_what_the_geotiff_gives(cli, name):
    link = ("--downlink", "down", "--budget-bytes", 120)
    ran = cli("stream", "lines.raw", "--width", record(name), "--track", "track.csv", *link)
    expected, streamed = ships_of(cli("detect", "a.tif")), map(json.loads, ran.out.splitlines())
    assert_alike(sorted(streamed, key=lambda ship: ship["y_px"]), expected, 1, 0.01, 1)
    assert_alike(ships_of(cli("decode", "down")), expected, 2, 0.02, 1.5)
    assert_alike(ships_of(cli("decode", "down", "--track", "track.csv")), expected, 3, 0.02, 1.5)


@pytest.mark.parametrize("name", ["north up", "ascending, and mirrored", "antimeridian"])
@pytest.mark.parametrize("budget", [110, 1000])
def test_track_on_the_ground_gives_what_the_geotiff_gives(cli, name, budget):
    link = ("--downlink", "down", "--budget-bytes", budget)
    cli("stream", "lines.raw", "--width", record(name, every=1), *link)
    ran = cli("decode", "down", "--track", "track.csv")
    assert_alike(ships_of(ran), ships_of(cli("detect", "a.tif")), 3, 0.02, 1.5)
    assert (ran.code, "Give --gsd" in ran.err) == (0, budget == 110)


@pytest.mark.parametrize("name", ["long pixels", "wide pixels"])
def test_track_on_the_ground_mends_what_was_measured_in_the_wrong_pixels(cli, name):
    """The model saw squeezed ships, so it measures them a little differently."""
    cli("stream", "lines.raw", "--width", record(name), "--downlink=down", "--budget-bytes=600")
    cli("decode", "down", "--track", "track.csv", "-o", "r.geojson")
    ran = cli("detect", "a.tif", "-o", "a.geojson")
    (decoded,), (scanned,) = read_report("r.geojson"), read_report("a.geojson")
    for ship, other in zip(
        sorted(decoded.detections, key=lambda s: s.y_px), scanned.detections, strict=True
    ):
        place = np.ravel(scanned.placement.to_lonlat(ship.x_px, ship.y_px))
        assert metres_apart((ship.lon, ship.lat), place) < 0.2
        assert ship.length_m == pytest.approx(other.length_m, rel=0.12)
        assert turn_deg(ship.axis_deg, other.axis_deg) < 6
    assert decoded.coverage.scanned_km2 == pytest.approx(scanned.coverage.scanned_km2, rel=0.002)
    assert metres_apart(decoded.placement.centre, scanned.placement.centre) < 1
    assert (ran.code, decoded.size_caveat) == (0, None)


@pytest.mark.parametrize("on_board", [(), ("--track", "track.csv")])
def test_decoded_pass_works_with_match_and_survey(cli, on_board):
    link = ("--downlink", "down", "--budget-bytes", 600, *on_board)
    cli("stream", "lines.raw", "--width", record("antimeridian"), *NOON, *link)
    cli("decode", "down", "--track", "track.csv", "-o", "pass.geojson")
    cli("detect", "a.tif", "--time", NOON[1], "-o", "frame.geojson")
    lon, lat = (read_report("frame.geojson")[0].rows()[0][name] for name in ("lon", "lat"))
    Path("ais.csv").write_text(f"MMSI,BaseDateTime,LAT,LON\n366000001,{NOON[1]},{lat},{lon}\n")
    matched = ships_of(cli("match", "pass.geojson", "--ais", "ais.csv"))
    assert [ship["ais_mmsi"] for ship in matched] == ["366000001", None, None]
    (day,) = json.loads(cli("survey", "pass.geojson", "frame.geojson").out)["edgeship"]["days"]
    assert (day["vessels"], day["passes"]) == (3, 1)
    assert day["seen_km2"] == pytest.approx(520 * 400 * 9e-6, rel=0.01)


def test_ship_beyond_the_track_gets_no_position(cli):
    link = ("--downlink", "down", "--budget-bytes", 600)
    cli("stream", "lines.raw", "--width", record("north up"), *link)
    Path("track.csv").write_text("\n".join(Path("track.csv").read_text().split("\n")[:3]))
    decoded = cli("decode", "down", "--track", "track.csv")
    assert [ship["lon"] is None for ship in ships_of(decoded)] == [False, False, True]
    assert (decoded.code, "does not reach 1 of its ships" in decoded.err) == (1, True)
    streamed = cli("stream", "lines.raw", "--width", 520, "--track", "track.csv")
    assert (streamed.code, '"off_track"' in streamed.err) == (1, True)


@pytest.mark.parametrize("rows_on_board", [2, 10])
def test_whole_track_on_the_ground_places_what_a_short_one_on_board_did_not(cli, rows_on_board):
    width = record("long pixels", every=10)
    Path("short.csv").write_text(
        "\n".join(Path("track.csv").read_text().split()[: 1 + rows_on_board])
    )
    link = ("--downlink=down", "--budget-bytes=600")
    assert cli("stream", "lines.raw", "--width", width, "--track=short.csv", *link).code == 1
    decoded = ships_of(cli("decode", "down", "--track", "track.csv"))
    assert_alike(decoded, ships_of(cli("detect", "a.tif")), 4, 0.03, 2)


def test_track_on_the_ground_that_is_far_from_the_one_on_board_is_remarked_on(cli):
    link = ("--downlink=down", "--budget-bytes=100")
    cli("stream", "lines.raw", "--width", record("north up"), "--track=track.csv", *link)
    assert "moves ships" not in cli("decode", "down", "--track=track.csv", "-o", "r.geojson").err
    assert "1 more did not fit" in cli("survey", "r.geojson").err
    record("long pixels")
    assert "moves ships" in cli("decode", "down", "--track=track.csv").err


def test_gsd_that_belies_the_track_is_refused(cli):
    ran = cli("stream", "lines.raw", "--width", record("north up"), "--track=track.csv", "--gsd=5")
    assert (ran.code, "3 × 3 m" in ran.err) == (2, True)


def test_packets_that_do_not_say_their_width_need_it_given(cli):
    record("north up")
    Image.fromarray(HARBOUR.pixels).save("a.png")
    cli("detect", "a.png", "--downlink", "down", "--budget-bytes", 600)
    assert "Give --width" in cli("decode", "down", "--track", "track.csv").err
    ran = cli("decode", "down", "--track", "track.csv", "--width", 520)
    assert_alike(ships_of(ran), ships_of(cli("detect", "a.tif")), 3, 0.02, 1.5)


def test_wide_swath_is_placed_within_a_pixel_from_a_row_every_second(tmp_path):
    grid = Affine.translation(EAST, NORTH) @ Affine.rotation(-12) @ Affine.scale(3, -3)
    rows = track_rows(UTM, grid, 20_000, range(0, 100_000, 2350))
    (tmp_path / "track.csv").write_text("\n".join([HEADER, *rows]))
    points = np.random.default_rng(0).uniform(0, (20_000, 100_000), (500, 2)).T
    truth = np.array(transform(UTM, "EPSG:4326", *(grid @ points)))
    placed = read_track(tmp_path / "track.csv", 20_000).to_lonlat(*points)
    assert np.hypot(*east_north_m(*placed, *truth).T).max() < 3


PLAIN = f"{HEADER}\n0,-10.5,50.5,-10.25,50.5\n2000,-10.5,50.45,-10.25,50.45\n"
SAVED = {
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "a European spreadsheet": PLAIN.replace(",", ";").replace(".", ",") + ";;;;\n",
    "typed": "# pass 12\n\n" + PLAIN.upper().replace(",", ", "),
    "a title, and names in words": "Pass 12, on 1 March\n" + PLAIN.replace("_l", " L"),
    "tabs": PLAIN.replace(",", "\t"),
    "east to 360": PLAIN.replace("-10.5", "349.5").replace("-10.25", "349.75"),
    "other columns, in another order, and a row twice": (
        "time,last_lat,last_lon,first_lat,first_lon,line\n"
        + "t,50.45,-10.25,50.45,-10.5,2000\n" * 2
        + '"t,0",50.5,-10.25,50.5,-10.5,0\n'
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_track_as_users_save_it(tmp_path, form):
    (tmp_path / "track.csv").write_text(SAVED[form], "utf-8", newline="")
    place = read_track(tmp_path / "track.csv", 6001).to_lonlat(6000.5, 1000.5)
    assert place == pytest.approx((-10.25, 50.475), abs=1e-7)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "must name the columns"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (PLAIN.rpartition("2000")[0].encode(), "two or more lines"),
        (PLAIN.replace("2000", "0").encode(), "line 0 in two places"),
        (PLAIN.replace("50.45", "50.5").encode(), "all lie in one place"),
        (PLAIN.replace("50.45", "150.45").encode(), "first_lat of row 3 is '150.45'"),
        (PLAIN.replace("50.45", "nan").encode(), "row 3"),
        (PLAIN.replace(".", ",").encode(), "row 2 has 9 cells"),
        (PLAIN.replace(",", ";").replace("2000", "2.000").encode(), "is '2.000'"),
        ((PLAIN + "1000,0,0,0,0").encode(), "line 1000 is 0 m long"),
        ((PLAIN + "1000,-10.5,51.5,-10.25,51.5").encode(), "from line 0 to line 1000"),
        (PLAIN.encode()[:-14], "row 3 has 3 cells"),
    ],
)
def test_track_that_cannot_be_used_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "track.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_track(tmp_path / "track.csv", 6001)
