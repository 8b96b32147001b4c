"""Matching detections with AIS tracks, through `Ais`."""

import csv
import io
import json
import time
import tracemalloc
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from edgeship.frames.geo.placement import TIE_SHARES, Placement, whole_frame
from edgeship.reports.ais import Ais
from edgeship.reports.records import Detection, Report
from support import SHIPS, lonlat_of, write_raster
from support.ais_simulation import share, simulate, tally

NOON = datetime(2024, 3, 21, 12, tzinfo=UTC)
METRE = 1 / 111_320  # in degrees, on the equator
DECLARED = ("type", "imo", "length")
WHOLE = whole_frame((1000, 1000))


def place(east_m, north_m=0, lon=10):
    return (lon + east_m * METRE + 180) % 360 - 180, north_m * METRE


def fix(mmsi, seconds, east_m, north_m=0, sog="", cog="", name="", lon=10, **declared):
    """Returns one row of a table. `declared` may have a type, an imo and a length.

    None for `seconds` gives a blank time.
    """
    lon, lat = place(east_m, north_m, lon)
    when = None if seconds is None else NOON + timedelta(seconds=seconds)
    return mmsi, when, lat, lon, sog, cog, name, *(declared.get(key, "") for key in DECLARED)


def resting(mmsi, east_m, north_m=0, seconds=range(-330, 331, 60), **fields):
    return [fix(mmsi, s, east_m, north_m, **{"sog": 0, "cog": 0, **fields}) for s in seconds]


def table(fixes):
    lines = [
        f"{mmsi},{f'{when:%FT%T}' if when else ''},{lat:.6f},{lon:.6f},{','.join(map(str, rest))}"
        for mmsi, when, lat, lon, *rest in fixes
    ]
    header = "MMSI,BaseDateTime,LAT,LON,SOG,COG,VesselName,VesselType,IMO,Length"
    return "\n".join([header, *lines]) + "\n"


def ship(east_m, north_m=0, length_m=200, lon=10, time=NOON, **fields):
    return Detection(0, 0, 0, 0.9, *place(east_m, north_m, lon), length_m, time=time, **fields)


def frame(*ships, east_m=0, seconds=0, lon=10, scanned_px=WHOLE):
    """Returns the report of a frame 10 km square, in pixels of 10 m."""
    ties = [place(east_m + 1e4 * (x - 0.5), 1e4 * (0.5 - y), lon) for x, y in TIE_SHARES]
    placement = Placement((1000, 1000), tuple(ties), scanned_px)
    return Report("a", ships, time=NOON + timedelta(seconds=seconds), placement=placement)


@pytest.fixture
def ais(tmp_path):
    def load(fixes):
        (tmp_path / "ais.csv").write_text(table(fixes), "utf-8")
        return Ais(tmp_path / "ais.csv")

    return load


@pytest.fixture
def match(ais):
    """Returns the ships' matches with these fixes. A number is a ship of 200 m, that far east."""

    def run(fixes, *ships, **fields):
        ships = [each if isinstance(each, Detection) else ship(each, **fields) for each in ships]
        report = ais(fixes).match(Report("a", tuple(ships)))
        return [each.ais for each in report.detections]

    return run


def states(matches):
    return [each.state for each in matches]


def unseen(report):
    return None if report.unseen is None else [vessel.mmsi for vessel in report.unseen]


COVER = resting(366000009, 0, 8000)  # shows that the file was listening
ANCHORED = [fix(366000001, s, 30, name="ÅLESUND") for s in (-120, 180)]


def test_ship_is_matched_or_dark(match):
    matched, dark = match(ANCHORED, 0, 3000)
    assert (matched.state, matched.mmsi, matched.name, matched.time_gap_s) == (
        "matched",
        "366000001",
        "ÅLESUND",
        120,
    )
    assert matched.distance_m == pytest.approx(30, abs=0.5)
    assert vars(dark) == dict.fromkeys(vars(matched)) | {"state": "unmatched"}


def test_repeated_ais_option_takes_every_file(cli, tmp_path):
    write_raster(tmp_path / "a.tif")
    for number, drawn in enumerate(SHIPS[:2]):
        lon, lat = lonlat_of(drawn.x_px, drawn.y_px)
        (tmp_path / f"{number}.csv").write_text(
            table([(366000001 + number, NOON, lat, lon, 0, 0, "")])
        )
    ran = cli("detect", "a.tif", "--time", NOON.isoformat(), "--ais", "0.csv", "--ais", "1.csv")
    names = [feature["properties"]["ais_mmsi"] for feature in json.loads(ran.out)["features"]]
    assert names == ["366000001", "366000002", None]


def test_moving_ship_is_interpolated_to_the_frames_time(match):
    moving, at_last_fix = match([fix(366000002, -100, -1000), fix(366000002, 300, 3000)], 0, -1000)
    assert (moving.state, at_last_fix.state) == ("matched", "unmatched")
    assert moving.distance_m < 1


def test_single_broadcast_is_carried_on_by_its_speed_and_course(match):
    (matched,) = match([fix(366000002, -150, -1543, sog=20, cog=90)], 0)
    assert matched.distance_m < 2


def test_one_track_goes_to_one_of_two_candidates(match):
    assert [m.state for m in match(ANCHORED, 150, 0)] == ["unmatched", "matched"]


def test_assignment_is_not_greedy(match):
    tracks = [fix(366000001, 0, 0), fix(366000002, 0, 230)]
    assert [m.mmsi for m in match(tracks, 100, -110)] == ["366000002", "366000001"]


def test_dark_ship_does_not_take_its_neighbours_name(match):
    ship_and_unseen_tug = [fix(366000001, 0, 0), fix(366000002, 0, -200)]
    assert [m.mmsi for m in match(ship_and_unseen_tug, 0, 220)] == ["366000001", None]


def test_ship_outside_the_box_of_an_export_is_not_checked(match):
    port = [fix(366000000 + n, 0, 1000 * (n % 8), 1000 * (n // 8) - 3500) for n in range(64)]
    assert [m.state for m in match(port, 3500, 9000)] == ["unmatched", "not_checked"]


def test_track_across_the_antimeridian(match):
    track = [fix(520000001, s, 8 * s, lon=180) for s in (-100, 100)]
    (matched,) = match(track, -20, lon=180)
    assert matched.distance_m == pytest.approx(20, abs=1)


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
    assert [m.state for m in match(fixes, 0, 1000)] == ["not_checked"] * 2


def test_frame_without_a_time_is_not_checked(match):
    assert match(ANCHORED, 0, time=None)[0].state == "not_checked"


def test_buoys_and_missing_positions_are_no_ships(match):
    unavailable = (366000003, NOON, 91, 181, "", "", "")
    assert match([fix(993660001, 0, 0), unavailable], 0)[0].state == "unmatched"


def test_late_match_gives_what_detect_gives(cli, tmp_path):
    lon, lat = lonlat_of(SHIPS[1].x_px, SHIPS[1].y_px)
    (tmp_path / "ais.csv").write_text(table([(366000001, NOON, lat, lon, 0, 0, "=HYPERLINK(1)")]))
    scene = write_raster(tmp_path / "20240321_120000_101d.tif").name
    cli("detect", scene, "-o", "report.geojson")
    late = cli("match", "report.geojson", "--ais", "ais.csv")
    assert late.out == cli("detect", scene, "--ais", "ais.csv").out
    (tmp_path / "matched.geojson").write_text(late.out)
    (tmp_path / "elsewhere.csv").write_text(table(ANCHORED))
    assert cli("match", "matched.geojson", "--ais", "elsewhere.csv").out == late.out
    states = [feature["properties"]["ais_state"] for feature in json.loads(late.out)["features"]]
    assert states == ["unmatched", "matched", "unmatched"]
    rows = csv.DictReader(
        io.StringIO(cli("match", "report.geojson", "--ais", "ais.csv", "--format", "csv").out)
    )
    assert [row["ais_name"] for row in rows] == ["", "'=HYPERLINK(1)", ""]


@pytest.mark.parametrize("sog", [0, ""], ids=["with speeds", "without"])
@pytest.mark.parametrize("interval_s", [10, 60, 360])
@pytest.mark.parametrize(
    ("steps", "glitches"),
    [
        (range(-6, 6), [0]),
        (range(6), [0]),
        (range(-5, 1), [0]),
        (range(-1, 2), [0]),
        (range(-6, 6), [-1, 0]),
    ],
    ids=["nearest", "first", "last", "one of three", "two running"],
)
def test_impossible_fix_is_left_out(match, steps, glitches, interval_s, sog):
    fixes = [fix(366000001, n * interval_s, 3000 * (n in glitches), sog=sog) for n in steps]
    assert states(match(fixes + COVER, 0, 3000)) == ["matched", "unmatched"]


@pytest.mark.parametrize("glitch_s", [-10, 50])
def test_either_of_two_fixes_that_disagree_may_be_right(ais, glitch_s):
    fixes = [fix(366000001, s, 3000 * (s == glitch_s), sog=0) for s in (-10, 50)]
    report = ais(fixes).match(frame(ship(0)))
    assert (report.detections[0].ais.mmsi, unseen(report)) == ("366000001", [])


def test_small_glitch_does_not_move_a_ship_under_way(match):
    fixes = [fix(366000001, s, 6 * s, 450 * (s == 0), 11.7, 90) for s in range(-300, 301, 60)]
    assert match(fixes, 0)[0].distance_m < 5


def test_glitch_of_a_distant_vessel_names_no_ship_and_covers_no_sea(match):
    fixes = [*resting(366000001, 900_000), fix(366000001, 0, 0, sog=0)]
    assert states(match(fixes, 0)) == ["not_checked"]
    assert states(match(fixes + COVER, 0)) == ["unmatched"]


def test_ship_whose_speed_is_stuck_at_zero_is_followed(match):
    fixes = [fix(366000001, s, 7 * s, sog=0, cog=0) for s in range(-330, 331, 60)]
    assert states(match(fixes, 0, 2000)) == ["matched", "unmatched"]


def test_ship_is_followed_round_a_turn(match):
    north_then_east = [
        fix(366000001, -260, -1414, -1414, sog=11.7, cog=0),
        fix(366000001, 260, 586, 586, sog=11.7, cog=90),
    ]
    on_the_arc, on_the_chord = match(north_then_east, ship(-828, 0), ship(-414, -414))
    assert (on_the_arc.state, on_the_chord.mmsi) == ("matched", None)


def test_order_and_repeats_of_rows_change_nothing(match):
    fixes = [fix(366000001, s, 7 * s) for s in range(-330, 331, 60)] + resting(366000001, 4000)
    assert match(fixes[::-1] * 2, 0, 4000, 2000) == match(fixes, 0, 4000, 2000)


@pytest.mark.parametrize("apart_m", [400, 4000, 5_000_000])
def test_vessels_that_share_an_mmsi_keep_their_own_names(match, apart_m):
    fixes = resting(366000001, 0, name="ANNA", length=200)
    fixes += resting(366000001, apart_m, seconds=(-170, 10, 190), name="BERTA", length=90)
    matches = match(fixes, 0, ship(apart_m, length_m=90))
    assert [(m.mmsi, m.name, m.length_m) for m in matches] == [
        ("366000001", "ANNA", 200),
        ("366000001", "BERTA", 90),
    ]


@pytest.mark.parametrize("seconds", [range(-300, 301, 60), (-60, 60), (-900, 700)])
def test_nameless_vessels_that_share_an_mmsi_are_both_matched(match, seconds):
    fixes = resting(366000001, 0) + resting(366000001, 15_000, seconds=seconds)
    assert states(match(fixes, 0, 15_000, 3000)) == ["matched", "matched", "unmatched"]


def test_vessel_that_changes_its_name_stays_one_vessel(ais):
    fixes = resting(366000001, 0, seconds=(-200, -100), name="ANNA")
    fixes += resting(366000001, 0, seconds=(100, 200), name="ANNA II")
    report = ais(fixes).match(frame(ship(0), ship(150)))
    assert ([detection.ais.mmsi for detection in report.detections], unseen(report)) == (
        ["366000001", None],
        [],
    )


@pytest.mark.parametrize(
    ("mmsi", "name"),
    [
        *((mmsi, "") for mmsi in (970123456, 972123456, 974123456, 993661234, 941200123)),
        *((mmsi, "") for mmsi in (3669999, 111366001, 0)),
        *(
            (190000001, name)
            for name in ("NET 12 87%", "BUOY-07", "41200-3-7V6", "XIN6210   9V", "FISHING NET 2")
        ),
    ],
)
def test_beacon_or_buoy_is_no_ship(ais, mmsi, name):
    report = ais(resting(mmsi, 90, name=name) + COVER).match(frame(ship(0)))
    assert (report.detections[0].ais.state, unseen(report)) == ("unmatched", [])


@pytest.mark.parametrize(
    ("mmsi", "declared"),
    [
        *((mmsi, {}) for mmsi in (123456789, 111111111, 999999999, 1193046, 982441234, 1)),
        (3669999, {"length": 200}),
        (941200123, {"type": 70}),
        (366000001, {"name": "NET PROFIT"}),
        (366000001, {"name": "BUOY TENDER 2"}),
    ],
)
def test_ship_with_an_odd_mmsi_or_name_is_not_dark(match, mmsi, declared):
    assert match(resting(mmsi, 20, **declared), 0)[0].mmsi == f"{mmsi:09d}"


@pytest.mark.parametrize("sog", [0, 8])
@pytest.mark.parametrize("declared", [{"length": 22}, {"type": 52}, {"type": 31, "length": 22}])
def test_tug_does_not_name_the_hull_beside_it(ais, declared, sog):
    tug = [fix(366000001, s, sog * s * 0.5144, 30, sog, 90, **declared) for s in (-60, 60)]
    report = ais(tug).match(frame(ship(0, length_m=252)))
    assert (report.detections[0].ais.state, unseen(report)) == ("unmatched", ["366000001"])


def test_lengths_settle_which_ship_has_which_name(match):
    fixes = resting(366000001, 40, length=250) + resting(366000002, 10, length=30)
    matches = match(fixes, ship(0, length_m=240), ship(50, length_m=35))
    assert [m.mmsi for m in matches] == ["366000001", "366000002"]


@pytest.mark.parametrize(
    ("declared_m", "measured_m", "sog"),
    [(25, 80, 20), (300, 120, 0), (200, 240, 0), (200, None, 0)],
    ids=["wake", "cut by the edge", "noise", "not measured"],
)
def test_length_that_is_measured_badly_still_matches(match, declared_m, measured_m, sog):
    fixes = [fix(366000001, 0, 20, sog=sog, cog=90, length=declared_m)]
    assert states(match(fixes, 0, length_m=measured_m)) == ["matched"]


@pytest.mark.parametrize(
    ("declared", "measured_m"),
    [({"type": 52, "length": 30}, 150), ({"length": 300}, 25)],
    ids=["tug and barge", "scrap of a hull"],
)
def test_what_may_belong_to_a_vessel_is_neither_named_nor_dark(match, declared, measured_m):
    (matched,) = match([fix(366000001, 0, -60, sog=7, cog=90, **declared)], 0, length_m=measured_m)
    assert (matched.state, matched.mmsi) == ("not_checked", None)
    assert "another length" in matched.reason


def test_match_carries_what_the_vessel_declares_at_any_time(match):
    static = fix(366000001, -5 * 86400, 0, name="ANNA", type=80, imo="IMO9074729", length=210)
    (matched,) = match([static, *resting(366000001, 0)], 0)
    assert (matched.name, matched.type, matched.imo, matched.length_m) == (
        "ANNA",
        "tanker",
        "9074729",
        210,
    )


def test_ship_at_anchor_is_named_across_hours_of_silence(match):
    fixes = [fix(366000001, -4 * 3600, 120, sog=0.1), fix(366000001, 3 * 3600, -90, sog=0.2)]
    matched, dark = match(fixes + COVER, 0, 2000)
    assert (matched.mmsi, matched.time_gap_s, dark.state) == ("366000001", 3 * 3600, "unmatched")


@pytest.mark.parametrize(
    "fixes",
    [
        resting(366000001, 0, seconds=[-3 * 3600]),
        resting(366000001, 0, seconds=[3 * 3600]),
        [fix(366000001, -3 * 3600, 0, sog=0), fix(366000001, 3 * 3600, 30_000, sog=12, cog=90)],
        [fix(366000001, -2400, -14_000, sog=12, cog=90)],
    ],
    ids=["last heard there", "first heard there", "left at some time", "under way"],
)
def test_ship_where_a_silent_vessel_may_be_is_not_checked(match, fixes):
    (matched,) = match(fixes + COVER, 0)
    assert matched.state == "not_checked"
    assert "not heard around that time" in matched.reason


def test_ship_in_the_berth_that_another_was_heard_to_leave_is_dark(match):
    left = [fix(366000001, s - 7200, 6 * s, sog=11.7, cog=90) for s in range(60, 1800, 60)]
    fixes = resting(366000001, 0, seconds=range(-9000, -7199, 180)) + left
    assert states(match(fixes + COVER, 0)) == ["unmatched"]


def test_track_halfway_between_two_ships_names_neither(ais):
    report = ais(resting(366000001, 0)).match(frame(ship(-60), ship(60)))
    assert states(detection.ais for detection in report.detections) == ["not_checked"] * 2
    assert unseen(report) == []


def test_shifted_georeference_does_not_shift_names_along_a_pier(match):
    slips = [0, 50, 150, 200]
    anchored = [1000 * n for n in range(1, 8)]
    fixes = [row for east in slips + anchored for row in resting(366000000 + east, east)]
    boats = [ship(east + 45, length_m=30, axis_deg=0) for east in [*slips, 100, *anchored]]
    assert [m.mmsi for m in match(fixes, *boats)][:5] == [f"{366000000 + e}" for e in slips] + [
        None
    ]


@pytest.mark.parametrize(
    ("fixes", "detection", "reason"),
    [
        (ANCHORED, ship(0, time=None), "no time (give it with --time)"),
        (ANCHORED, Detection(0, 0, 0, 0.9, time=NOON), "no georeference"),
        ([], ship(0), "no position with a time"),
        (
            ANCHORED,
            ship(0, time=NOON + timedelta(days=1)),
            "cover 2024-03-21 11:58 to 12:03 UTC, and the frame is of 2024-03-22 12:00",
        ),
        (ANCHORED, ship(90_000), "nothing was heard within 20 km"),
        ([fix(366000001, None, 50), *COVER], ship(0), "a broadcast from that place has no time"),
    ],
)
def test_ship_that_is_not_checked_says_why(match, fixes, detection, reason):
    (result,) = match(fixes, detection)
    assert result.state == "not_checked"
    assert reason in result.reason


def test_undated_fix_leaves_other_ships_dark(match):
    fixes = [fix(366000001, None, 0), fix(970123456, None, 3000), *COVER]
    assert states(match(fixes, 0, 3000)) == ["not_checked", "unmatched"]


@pytest.mark.parametrize("lon", [10, 179.97])
@pytest.mark.parametrize("stray", [366000000, 367000000], ids=["of a vessel", "alone"])
def test_stray_fix_does_not_widen_the_box_of_an_export(match, stray, lon):
    port = [
        fix(366000000 + n, 0, 1000 * (n % 8), 1000 * (n // 8) - 3500, lon=lon) for n in range(64)
    ]
    inside, outside = match([*port, fix(stray, 60, 50_000, lon=lon)], 3500, 9000, lon=lon)
    assert inside.state == "unmatched"
    assert "cut to" in outside.reason


@pytest.mark.parametrize("lon", [10, 180])
def test_vessel_in_the_scanned_area_that_was_not_seen_is_listed(ais, lon):
    left_half = [[[[0, 0], [500, 0], [500, 1000], [0, 1000], [0, 0]]]]
    fixes = resting(366000001, -2000, 1000, name="ANNA", type=30, length=24, lon=lon)
    for number, east_m in enumerate([2000, -20, -4990, -7000], 2):  # hidden, on edges, outside
        fixes += resting(366000000 + number, east_m, lon=lon)
    fixes += resting(366000007, -3000, seconds=[-7200], lon=lon)
    (vessel,) = ais(fixes).match(frame(scanned_px=left_half, lon=lon)).unseen
    assert (vessel.mmsi, vessel.name, vessel.type, vessel.length_m, vessel.time_gap_s) == (
        ("366000001", "ANNA", "fishing", 24, 30)
    )
    assert (vessel.lon, vessel.lat) == pytest.approx(place(-2000, 1000, lon), abs=2e-6)


def test_unseen_is_unknown_unless_the_files_cover_a_known_area(ais):
    files = ais(ANCHORED)
    frames = [
        frame(scanned_px=None),
        frame(seconds=86400),
        frame(east_m=90_000),
        frame(east_m=9000),
    ]
    assert [unseen(files.match(each)) for each in frames] == [None, None, None, []]


def test_later_file_changes_only_what_it_covers(ais):
    fixes = resting(366000001, 0) + resting(366000002, 2000)
    first = ais(fixes).match(frame(ship(0), ship(-3000)))
    assert ais(resting(366000003, 90_000)).match(first) == first
    later = ais(resting(366000003, -3000)).match(first)
    assert [detection.ais.mmsi for detection in later.detections] == ["366000001", "366000003"]
    assert (unseen(first), unseen(later)) == (["366000002"], ["366000002"])


def test_rejected_detection_takes_no_track_and_an_added_one_does(ais):
    files = ais(resting(366000001, 0, length=200))
    (matched,) = files.match(frame(ship(0))).detections
    rejected, added = replace(matched, review="rejected"), ship(80, length_m=None, review="added")
    assert unseen(files.match(frame(rejected))) == ["366000001"]
    detections = files.match(frame(rejected, added)).detections
    assert (detections[0].ais, detections[1].ais.mmsi) == (None, "366000001")


def test_track_names_one_ship_in_a_pass_and_is_unseen_once(ais):
    files = ais(resting(366000001, 3000) + resting(366000002, 2000, 2000))
    later = NOON + timedelta(seconds=90)
    frames = [frame(ship(2780)), frame(ship(3000, time=later), east_m=5000, seconds=90)]
    first, second = files.match_pass(frames)
    assert (first.detections[0].ais.state, second.detections[0].ais.mmsi) == (
        "unmatched",
        "366000001",
    )
    assert (unseen(first), unseen(second)) == (["366000002"], [])


def test_each_ship_is_matched_at_its_own_time(match):
    lines_s = range(0, 200, 7)
    fixes = [
        fix(366000000 + line_s, s, 10 * s, 100 * line_s, sog=19.4, cog=90)
        for line_s in lines_s
        for s in (-100, 100, 300)
    ]
    ships = [ship(10 * s, 100 * s, time=NOON + timedelta(seconds=s)) for s in lines_s]
    matches = match(fixes, *ships)
    assert [int(m.mmsi) - 366000000 for m in matches] == list(lines_s)
    assert max(m.distance_m for m in matches) < 3


def test_failed_frame_and_empty_pass_are_left_alone(ais):
    failed = Report.failed("a", "cannot be read")
    files = ais(ANCHORED)
    assert (files.match_pass([failed]), files.match_pass([])) == ([failed], [])


def test_new_file_in_a_folder_is_read_once_it_has_settled(tmp_path):
    (tmp_path / "1.csv").write_text(table(COVER))
    files = Ais(tmp_path)
    (tmp_path / "2.csv").write_text(table(resting(366000001, 0)))
    for settle_s, state in ((60, "unmatched"), (0, "matched")):
        files.refresh(settle_s)
        assert files.match(frame(ship(0))).detections[0].ais.state == state


def test_thousands_of_ships_take_little_time_and_memory(ais):
    places = [(300 * x, 300 * y) for x, y in np.ndindex(100, 50)]
    files = ais([fix(366000000 + n, 0, *at, sog=0) for n, at in enumerate(places)])
    report = frame(*(ship(*at, length_m=100) for at in places))
    tracemalloc.start()
    start_s = time.process_time()
    detections = files.match(report).detections
    spent_s, (_, peak_bytes) = time.process_time() - start_s, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [int(each.ais.mmsi) - 366000000 for each in detections] == list(range(5000))
    assert peak_bytes < 5000 * 5000 * 4  # less than one table of all distances
    assert spent_s < 5


def test_simulated_port_has_few_false_dark_ships_and_few_false_names(tmp_path):
    counts = Counter()
    for seed in range(6):
        report, vessels = simulate(seed, tmp_path / "port.csv")
        counts += tally(Ais(tmp_path / "port.csv").match(report), vessels)
    assert share(counts, is_dark=False, outcome="unmatched") <= 0.01
    assert share(counts, is_dark=True, outcome="misnamed") <= 0.02
    assert share(counts, is_dark=False, outcome="matched") >= 0.93
    assert share(counts, is_dark=True, outcome="unmatched") >= 0.83


def test_sparse_vessel_is_not_outvoted_by_a_talkative_one_on_its_mmsi(ais):
    far = resting(412000000, 3_000_000, seconds=range(-1800, 1800, 60))
    near = [fix(412000000, s, 7 * s, sog=13.6, cog=90) for s in (-365, 5, 365)]
    (detection,) = (
        ais([*resting(366000009, 4000, 4000), *far, *near]).match(frame(ship(0))).detections
    )
    assert detection.ais.mmsi == "412000000"


def test_second_source_adds_names_and_takes_none_away(ais):
    first = ais([*resting(366000001, 0), *resting(366000003, -3000)]).match(
        frame(ship(0), ship(3000))
    )
    both = ais(resting(366000002, 3000)).match(first)
    assert [detection.ais.mmsi for detection in both.detections] == ["366000001", "366000002"]
    assert [vessel.mmsi for vessel in both.unseen] == ["366000003"]
    corrected = ais(resting(366000001, -1500)).match(both)
    assert corrected.detections[0].ais.state == "unmatched"


def test_file_in_a_folder_is_read_whatever_its_name_starts_with(tmp_path):
    (tmp_path / "licensed_satellite.csv").write_text(table(resting(366000001, 0)))
    (tmp_path / "LICENSE.txt").write_text("Terms")
    loaded = Ais(tmp_path)
    assert (loaded.match(frame(ship(0))).detections[0].ais.mmsi, loaded.notes) == ("366000001", [])
