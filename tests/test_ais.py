import csv
import io
import json
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from edgeship.errors import InputError
from edgeship.reports.ais import Ais
from edgeship.reports.records import Detection, Entry
from support import SHIPS, lonlat_of, write_raster

NOON = datetime(2024, 3, 21, 12, tzinfo=UTC)
METRE = 1 / 111_320  # in degrees, on the equator


def fix(mmsi, seconds, east_m, north_m=0, sog="", cog="", name="", lon=10):
    lon = (lon + east_m * METRE + 180) % 360 - 180
    return mmsi, NOON + timedelta(seconds=seconds), north_m * METRE, lon, sog, cog, name


def table(fixes, header="MMSI,BaseDateTime,LAT,LON,SOG,COG,VesselName", time="%Y-%m-%dT%H:%M:%S"):
    lines = [
        f"{m},{t:{time}},{lat:.6f},{lon:.6f},{sog},{cog},{name}"
        for m, t, lat, lon, sog, cog, name in fixes
    ]
    return "\n".join([header, *lines]) + "\n"


@pytest.fixture
def match(tmp_path):
    def run(content, *easts_m, lon=10, time=NOON, dates=None, name="ais [1]*.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        ships = [
            Detection(n, 0, 0, 0.9, fix(0, 0, east, lon=lon)[3], 0.0, 200, time=time)
            for n, east in enumerate(easts_m)
        ]
        entry = Ais(tmp_path / name, dates).match(Entry("a", "ships", {}, tuple(ships)))
        return [ship.ais for ship in entry.detections]

    return run


ANCHORED = [fix(366000001, s, 30, name="ÅLESUND") for s in (-120, 180)]


def test_ship_is_matched_or_dark(match):
    found, dark = match(table(ANCHORED), 0, 3000)
    assert (found.state, found.mmsi, found.name, found.time_gap_s) == (
        "matched",
        "366000001",
        "ÅLESUND",
        120,
    )
    assert found.distance_m == pytest.approx(30, abs=0.5)
    assert vars(dark) == dict.fromkeys(vars(found)) | {"state": "unmatched"}


def test_repeated_ais_option_takes_every_file(cli, tmp_path):
    write_raster(tmp_path / "a.tif")
    for number, ship in enumerate(SHIPS[:2]):
        lon, lat = lonlat_of(ship.x_px, ship.y_px)
        (tmp_path / f"{number}.csv").write_text(
            table([(366000001 + number, NOON, lat, lon, 0, 0, "")])
        )
    ran = cli("detect", "a.tif", "--time", NOON.isoformat(), "--ais", "0.csv", "--ais", "1.csv")
    names = [feature["properties"]["ais_mmsi"] for feature in json.loads(ran.out)["features"]]
    assert names == ["366000001", "366000002", None]


def test_moving_ship_is_interpolated_to_the_frames_time(match):
    moving, at_last_fix = match(
        table([fix(366000002, -100, -1000), fix(366000002, 300, 3000)]), 0, -1000
    )
    assert (moving.state, at_last_fix.state) == ("matched", "unmatched")
    assert moving.distance_m < 1


def test_single_broadcast_is_carried_on_by_its_speed_and_course(match):
    (found,) = match(table([fix(366000002, -150, -1543, sog=20, cog=90)]), 0)
    assert found.distance_m < 2


def test_one_track_goes_to_one_of_two_candidates(match):
    assert [m.state for m in match(table(ANCHORED), 150, 0)] == ["unmatched", "matched"]


def test_assignment_is_not_greedy(match):
    tracks = [fix(366000001, 0, 0), fix(366000002, 0, 230)]
    assert [m.mmsi for m in match(table(tracks), 100, -110)] == ["366000002", "366000001"]


def test_dark_ship_does_not_take_its_neighbours_name(match):
    ship_and_unseen_tug = [fix(366000001, 0, 0), fix(366000002, 0, -200)]
    assert [m.mmsi for m in match(table(ship_and_unseen_tug), 0, 220)] == ["366000001", None]


def test_ship_outside_the_box_of_an_export_is_not_checked(match):
    port = [fix(366000000 + n, 0, 1000 * (n % 8), 1000 * (n // 8) - 3500) for n in range(64)]
    assert [m.state for m in match(table(port), 3500, 9000)] == ["unmatched", "not_checked"]


def test_track_across_the_antimeridian(match):
    track = [fix(520000001, s, 8 * s, lon=180) for s in (-100, 100)]
    (found,) = match(table(track), -20, lon=180)
    assert found.distance_m == pytest.approx(20, abs=1)


@pytest.mark.parametrize(
    "fixes",
    [
        [],
        [fix(366000001, s - 86400, 0) for s in (-60, 60)],
        [fix(366000001, s, 90_000) for s in (-60, 60)],
        [fix(366000001, s, 5000) for s in (-900, -600)],
    ],
    ids=["empty", "another day", "another port", "ends too early"],
)
def test_file_that_does_not_cover_the_frame_makes_no_ship_dark(match, fixes):
    assert [m.state for m in match(table(fixes), 0, 1000)] == ["not_checked"] * 2


def test_frame_without_a_time_is_not_checked(match):
    assert match(table(ANCHORED), 0, time=None)[0].state == "not_checked"


def test_buoys_and_missing_positions_are_no_ships(match):
    unavailable = (366000003, NOON, 91, 181, "", "", "")
    assert match(table([fix(993660001, 0, 0), unavailable]), 0)[0].state == "unmatched"


def as_zip(text):
    with io.BytesIO() as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("AIS_2024_03_21.csv", text)
        return file.getvalue()


PLAIN = table(ANCHORED)
DANISH = (
    "# Timestamp,Type of mobile,MMSI,Latitude,Longitude,Navigational status,SOG,COG,Name\n"
    + "".join(
        f"{t:%d/%m/%Y %H:%M:%S},Class A,{m},{lat:.6f},{lon:.6f},At anchor,0.0,,{name}\n"
        for m, t, lat, lon, _, _, name in ANCHORED
    )
)
SAVED = {
    "danish": DANISH,
    "noaa since 2025": table(
        ANCHORED, "mmsi,base_date_time,latitude,longitude,sog,cog,vessel_name", "%F %T"
    ),
    "zip": as_zip(PLAIN),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2),
    "tabs": PLAIN.replace(",", "\t"),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "title and empty rows": "AIS export, March\n\n"
    + PLAIN.replace("\n", "\n,,,,,,\n\n")
    + "Total,,,,,,\n",
    "spaces and units": table(
        ANCHORED, "MMSI,Time (UTC),Latitude [deg],Longitude [deg],a,b,Ship name"
    ).replace(",", " , "),
    "all quoted": "\n".join(
        ",".join(f'"{c}"' for c in line.split(",")) for line in PLAIN.splitlines()
    ),
    "american": table(ANCHORED, time="%m/%d/%Y %I:%M:%S %p"),
    "german": table(ANCHORED, time="%d.%m.%y %H:%M"),
    "month names": table(ANCHORED, time="%d-%b-%Y %H:%M:%S"),
    "time zone": table(
        [(m, t + timedelta(hours=2), *rest) for m, t, *rest in ANCHORED], time="%FT%T+02:00"
    ),
    "date and time apart": table(ANCHORED, "MMSI,Date,Time,Lat,Lon,SOG,COG,Name", "%F,%T"),
    "numbers as floats": PLAIN.replace("366000001", "366000001.0"),
}


@pytest.mark.parametrize("name", SAVED)
def test_table_as_users_save_it_gives_the_same_result(match, name):
    assert match(SAVED[name], 0, 3000) == match(PLAIN, 0, 3000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.replace("2024-03-21T", "03/04/2024 "), "03/04/2024.*--ais-dates"),
        (PLAIN.replace("366000001", "3.66E+08"), 'MMSI "3.66E\\+08"'),
        (PLAIN.replace("2024-03-21T11:58:00", "yesterday"), 'time "yesterday"'),
        (PLAIN.replace("T11:58:00", ""), 'time "2024-03-21"'),
        (PLAIN.replace("0.000000", "0° 0' N"), "latitude"),
        (PLAIN.replace("MMSI", "Ship"), "no header row"),
        (PLAIN.replace("BaseDateTime", "Time (CET)"), "CET.*UTC"),
        (PLAIN.encode("cp1252"), "UTF-8"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (PLAIN.replace(".", ","), "more cells than headings"),
    ],
)
def test_what_is_ambiguous_or_unreadable_is_named(match, content, cause):
    with pytest.raises(InputError, match=cause):
        match(content, 0)


def test_date_order_can_be_stated(match):
    content, april = PLAIN.replace("2024-03-21T", "03/04/2024 "), NOON.replace(month=4, day=3)
    states = [match(content, 0, time=april, dates=order)[0].state for order in ("dmy", "mdy")]
    assert states == ["matched", "not_checked"]


def test_late_match_gives_what_detect_gives(cli, tmp_path):
    lon, lat = lonlat_of(SHIPS[1].x_px, SHIPS[1].y_px)
    (tmp_path / "ais.csv").write_text(table([(366000001, NOON, lat, lon, 0, 0, "=HYPERLINK(1)")]))
    frame = write_raster(tmp_path / "20240321_120000_101d.tif").name
    cli("detect", frame, "-o", "report.geojson")
    late = cli("match", "report.geojson", "--ais", "ais.csv")
    assert late.out == cli("detect", frame, "--ais", "ais.csv").out
    (tmp_path / "matched.geojson").write_text(late.out)
    (tmp_path / "elsewhere.csv").write_text(PLAIN)
    assert cli("match", "matched.geojson", "--ais", "elsewhere.csv").out == late.out
    states = [feature["properties"]["ais_state"] for feature in json.loads(late.out)["features"]]
    assert states == ["unmatched", "matched", "unmatched"]
    rows = csv.DictReader(
        io.StringIO(cli("match", "report.geojson", "--ais", "ais.csv", "--format", "csv").out)
    )
    assert [row["ais_name"] for row in rows] == ["", "'=HYPERLINK(1)", ""]
