import csv
import json
import os
import shutil
import subprocess
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from edgeship import write_report
from edgeship.ais.records import AisMatch
from edgeship.reports.days import count_days
from edgeship.reports.reading import read_report
from edgeship.survey import survey
from support import ANCHORAGE, EAST, NORTH, frames_of, write_raster
from support.surveys import START, edit, lonlat, properties, report, ship


def vessels(*reports):
    return [detection for frame in survey(reports) for detection in frame.vessels]


def ais_file(path, *vessels, days=0):
    """Writes an AIS file and returns its name. Each vessel is (mmsi, east_m), and lies still."""
    rows = ["MMSI,BaseDateTime,LON,LAT,SOG"]
    for mmsi, east_m in vessels:
        for minutes in (-2, 0, 2):
            time = START + timedelta(days, minutes=minutes)
            rows.append(f"{mmsi},{time:%FT%T},{','.join(map(str, lonlat(east_m, 3000)))},0")
    path.write_text("\n".join(rows) + "\n")
    return path.name


@pytest.fixture
def outbox(tmp_path):
    """Two frames of one pass that share a third of their area and one ship, and a later frame."""
    reports = [
        report("a.tif", [ship(1000), ship(5000, score=0.7)]),
        report("b.tif", [ship(5020), ship(9000)], west_m=4000, seconds=2),
        report("c.tif", [ship(5000)], days=1, scanned_share=0.9),
    ]
    for each in reports:
        write_report(tmp_path / "outbox" / f"{each.frame}.geojson", each)
    return tmp_path / "outbox"


# Overlaps


@pytest.mark.parametrize("lon", [10, 179.955], ids=["", "antimeridian"])
def test_vessel_in_two_frames_of_a_pass_is_one_and_their_area_counts_once(lon):
    a = report("a", [ship(1000), ship(5000, score=0.7)], lon=lon)
    b = report("b", [ship(5020, 3030), ship(9000)], west_m=4000, seconds=2, lon=lon)
    frames = survey([a, b])
    assert [len(frame.detections) for frame in frames] == [1, 2]
    assert [(seen["frame"], seen["id"]) for seen in frames[1].detections[0].also_seen] == [("a", 2)]
    (day,) = count_days(frames)
    assert (day["passes"], day["frames"], day["vessels"]) == (1, 2, 3)
    assert day["seen_km2"] == pytest.approx(60, abs=0.01)


def test_what_cloud_hid_in_one_frame_is_seen_area_in_the_next():
    a, b = report("a", [], scanned_share=0.5), report("b", [], west_m=2000, seconds=2)
    assert count_days(survey([a, b]))[0]["seen_km2"] == pytest.approx(48, abs=0.01)


@pytest.mark.parametrize(
    ("later", "seconds", "count"),
    [
        (ship(3400), 40, 1),
        (ship(3400), 2, 2),
        (ship(3000, 3400), 40, 2),
        (ship(3400, length_m=60), 40, 2),
        (ship(3400, axis_deg=20), 40, 2),
        (ship(3000, 3030, length_m=25), 2, 2),
        (ship(3000), 3600, 2),
    ],
    ids=["under way", "too fast", "abeam", "shorter", "other course", "tug", "another pass"],
)
def test_vessel_may_move_along_its_axis_between_frames(later, seconds, count):
    assert len(vessels(report("a", [ship(3000)]), report("b", [later], seconds=seconds))) == count


def test_ships_in_line_in_frames_that_do_not_overlap_are_two():
    a, b = report("a", [ship(5800)]), report("b", [ship(6200)], west_m=6000, seconds=40)
    assert len(vessels(a, b)) == 2


def test_hulls_on_either_side_of_a_seam_are_two_unless_they_reach_it():
    def count(axis_deg):
        a = report("a", [ship(5960, length_m=80, axis_deg=axis_deg)])
        return len(
            vessels(a, report("b", [ship(6025, length_m=50, axis_deg=axis_deg)], west_m=6000))
        )

    assert (count(0), count(90)) == (2, 1)


@pytest.mark.parametrize(
    ("first", "second", "west_m", "seconds"),
    [
        (ship(5800), ship(6150), 6000, 30),
        (ship(3000, length_m=40), ship(3200, length_m=110), 0, 20),
        (ship(3000, 3050), ship(3000, 2950), 0, 1),
    ],
    ids=["crossed the seam", "with its wake", "georeferences differ"],
)
@pytest.mark.parametrize(("other", "count"), [("366000001", 1), ("366000002", 2)])
def test_one_name_makes_one_vessel(first, second, west_m, seconds, other, count):
    a = report("a", [first | {"ais": AisMatch("matched", "366000001")}])
    b = report("b", [second | {"ais": AisMatch("matched", other)}], west_m, seconds=seconds)
    assert len(vessels(a, b)) == count


def test_ais_joins_a_ship_that_two_georeferences_put_apart(tmp_path):
    from edgeship.reports.ais import Ais

    ais = Ais(tmp_path / ais_file(tmp_path / "ais.csv", (366000001, 3000)))
    frames = survey([report("a", [ship(3000, 3045)]), report("b", [ship(3000, 2955)])], ais)
    assert [detection.ais.mmsi for frame in frames for detection in frame.vessels] == ["366000001"]


def test_rejected_wake_does_not_take_a_ship_with_it():
    a, b = report("a", [ship(3000)]), report("b", [ship(3400, review="rejected")], seconds=30)
    assert [detection.x_px for detection in vessels(a, b)] == [1000]


def test_row_of_hulls_counts_once_though_the_frames_disagree_by_over_half_a_gap():
    rows = [[ship(3000, 3000 + shift + 40 * n) for n in range(5)] for shift in (0, 25)]
    assert len(vessels(report("a", rows[0]), report("b", rows[1], seconds=1))) == 5


@pytest.mark.parametrize("shares", [(0, 1), (1, 0)])
def test_cloud_over_what_another_frame_saw_does_not_count(shares):
    frames = [report(f"{n}", [], seconds=n, scanned_share=s) for n, s in enumerate(shares)]
    (day,) = count_days(survey(frames))
    assert (day["seen_km2"], day["cloud_km2"]) == (36, 0)


def test_hull_cut_by_a_frames_edge_keeps_its_whole_length():
    cut, whole = ship(5930, length_m=140, score=0.99), ship(6010, length_m=300, score=0.8)
    (detection,) = vessels(report("a", [cut]), report("b", [whole], west_m=5000, seconds=1))
    assert detection.length_m == 300


def test_ships_side_by_side_stay_apart():
    raft = [ship(3000, 3000 + 35 * n) for n in range(4)]
    shifted = [ship(3010, 3012 + 35 * n) for n in range(4)]
    detections = vessels(
        report("a", raft), report("b", shifted, seconds=1), report("c", raft, seconds=2)
    )
    assert [[seen["id"] for seen in each.also_seen] for each in detections] == [
        [n, n] for n in range(1, 5)
    ]


def test_scanned_tiles_give_the_ships_of_the_whole_frame(cli, tmp_path):
    from affine import Affine

    whole = len(properties(cli("detect", write_raster(tmp_path / "all.tif", ANCHORAGE.pixels)).out))
    for name, left, right in (("west.tif", 0, 680), ("east.tif", 350, 1024)):
        place = Affine(3, 0, EAST + 3 * left, 0, -3, NORTH)
        write_raster(tmp_path / name, ANCHORAGE.pixels[:, left:right], transform=place)
    cli(
        "detect",
        "west.tif",
        "east.tif",
        "--time",
        START.isoformat(),
        "-o",
        "out/",
        "--chips",
        "chips",
    )
    document = json.loads(cli("survey", "out").out)
    assert len(document["features"]) == whole == 24
    assert document["edgeship"]["days"][0]["seen_km2"] == pytest.approx(1024 * 768 * 9e-6, rel=0.01)
    cli("survey", "out", "--chips", "chips", "-o", "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") == 24


# Fixed objects


def months(ships_of, passes=10, every_days=10, **options):
    rng = np.random.default_rng(0)
    return [
        report(f"{n}", ships_of(n, rng.normal(0, 10, 2)), days=every_days * n, **options)
        for n in range(passes)
    ]


def platform(n, error_m, east_m=3000):
    return [ship(east_m + error_m[0], 3000 + error_m[1], length_m=80 + n)]


@pytest.mark.parametrize("lon", [10, 179.97305], ids=["", "antimeridian"])
def test_thing_that_stays_for_months_is_marked_in_every_pass_and_not_dark(lon):
    dark = {"ais": AisMatch("unmatched")}
    passes = months(lambda n, e: [platform(n, e)[0] | dark, ship(400 * n, 500, **dark)], lon=lon)
    frames = survey(passes)
    assert [[detection.fixed for detection in frame.detections] for frame in frames] == [
        [True, False]
    ] * 10
    assert {(day["vessels"], day["dark"], day["fixed"]) for day in count_days(frames)} == {
        (2, 1, 1)
    }


@pytest.mark.parametrize(
    "passes",
    [
        months(platform, every_days=2),
        months(lambda n, e: platform(n, e) if n % 3 == 0 else [], passes=13),
        months(lambda n, _: [ship(3000, length_m=(60, 130, 300)[n % 3])]),
        months(lambda n, _: [ship(3000, ais=AisMatch("matched", f"36600000{n}"))]),
    ],
    ids=["for weeks", "now and then", "berth, by lengths", "berth, by names"],
)
def test_vessel_that_comes_and_goes_is_not_fixed(passes):
    detections = vessels(*passes)
    assert len(detections) >= 5
    assert not any(each.fixed for each in detections)


def test_passes_under_cloud_do_not_count_against_a_fixed_object():
    clear = months(platform, passes=4, every_days=30)
    cloudy = [report(f"cloudy {n}", [], days=5 + 8 * n, scanned_share=0.2) for n in range(10)]
    assert [detection.fixed for detection in vessels(*clear, *cloudy)] == [True] * 4


def test_ship_that_passed_the_place_long_before_does_not_unfix_it():
    earlier = [
        report(f"-{n}", [ship(3000, length_m=80)] * (n == 30), days=-10 * n) for n in range(1, 31)
    ]
    assert [detection.fixed for detection in vessels(*earlier, *months(platform))] == [False] + [
        True
    ] * 10


def test_rejecting_one_detection_leaves_the_others_fixed():
    def rejected_once(n, error_m):
        return [platform(n, error_m)[0] | {"review": None if n else "rejected"}]

    assert [detection.fixed for detection in vessels(*months(rejected_once, 5, 15))] == [True] * 4


def test_two_platforms_are_fixed_and_the_boat_that_visits_is_not():
    def field(n, error_m):
        visitor = [ship(3000, 3035, length_m=30)] if n == 4 else []
        return [*platform(n, error_m), *platform(n, error_m, 3070), *visitor]

    assert [detection.length_m for detection in vessels(*months(field)) if not detection.fixed] == [
        30
    ]


# The command


def test_outbox_gives_counts_by_day(cli, outbox, tmp_path):
    shutil.copytree(outbox, outbox / ".earlier")
    (outbox / "status.json").write_text("{}")
    (outbox / "area.geojson").write_text('{"type": "Point", "coordinates": [0, 0]}')
    ais = ais_file(tmp_path / "ais.csv", (366000001, 5010), (366000002, 4300))
    ran = cli("survey", outbox, "--ais", ais, "-o", "all.csv", "--days", "days.csv")
    assert ran.code == 0
    assert "area.geojson is passed over" in ran.err
    assert "1 not checked against AIS" in ran.err
    days = list(csv.DictReader((tmp_path / "days.csv").read_text().splitlines()))
    names = ("day", "seen_km2", "vessels", "matched", "dark", "not_checked")
    assert [[day[name] for name in names] for day in days] == [
        ["2024-03-01", "60.0", "3", "1", "2", "0"],
        ["2024-03-02", "32.4", "1", "0", "0", "1"],
    ]
    assert days[0]["unseen"] == "1"
    assert [line.split()[0] for line in ran.out.splitlines()] == ["day", "2024-03-01", "2024-03-02"]
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 5


def test_match_of_a_survey_is_the_survey_with_ais(cli, outbox, tmp_path):
    ais = ais_file(tmp_path / "ais.csv", (366000001, 5010))
    cli("survey", outbox, "-o", "all.geojson")
    assert cli("match", "all.geojson", "--ais", ais).out == cli("survey", outbox, "--ais", ais).out


@pytest.mark.parametrize("file", ["all.geojson", "all.gpkg"])
def test_survey_can_be_surveyed_again_beside_its_reports(cli, outbox, file):
    first = cli("survey", outbox).out
    cli("survey", outbox, "-o", file)
    assert json.loads(cli("survey", file).out) == json.loads(first)
    assert json.loads(cli("survey", file, outbox).out) == json.loads(first)


def test_reviews_of_two_analysts_are_joined_and_the_later_verdict_holds(cli, outbox, tmp_path):
    def review(name, age_s, verdicts, east_m):
        def change(features, _):
            for number, verdict in verdicts.items():
                features[number]["properties"]["review"] = verdict
            point = {"type": "Point", "coordinates": lonlat(east_m, 1000)}
            features.append({"geometry": point, "properties": {"frame": "a.tif", "id": 3}})

        cli("survey", outbox, "-o", name)
        edit(tmp_path / name, change)
        os.utime(tmp_path / name, (1e9 - age_s,) * 2)

    review("z.geojson", 100, {0: "rejected", 1: "rejected"}, 500)
    review("y.geojson", 0, {0: "accepted"}, 2000)
    document = json.loads(cli("survey", "y.geojson", "z.geojson", outbox).out)
    rows = [feature["properties"] for feature in document["features"]]
    assert [(row["frame"], row["id"], row.get("review")) for row in rows] == [
        ("a.tif", 1, "accepted"),
        ("a.tif", 3, "added"),
        ("a.tif", 4, "added"),
        ("b.tif", 1, "rejected"),
        ("b.tif", 2, None),
        ("c.tif", 1, None),
    ]
    assert [day["vessels"] for day in document["edgeship"]["days"]] == [4, 1]


def test_merged_vessel_that_was_corrected_stays_one(cli, outbox, tmp_path):
    cli("survey", outbox, "-o", "all.geojson")
    moved = {"lon": lonlat(5020, 0)[0], "lat": lonlat(0, 3200)[1], "length_m": 111}
    edit(tmp_path / "all.geojson", lambda features, _: features[1]["properties"].update(moved))
    for inputs in (["all.geojson"], [outbox, "all.geojson"]):
        rows = properties(cli("survey", *inputs).out)
        assert (len(rows), {name: rows[1][name] for name in moved}) == (4, moved)


def test_copies_of_a_frame_keep_each_others_notes_corrections_and_names():
    def copy(*ships):
        return report("a", [ship(1000 * (n + 1)) | more for n, more in enumerate(ships)])

    dark, named = {"ais": AisMatch("unmatched")}, {"ais": AisMatch("matched", "366000001")}
    added = {"score": np.nan, "review": "added"}
    first, second, third = vessels(
        copy(dark, {}),
        copy(named | {"properties": {"note": "tanker"}}, {"length_m": 150}, added),
        copy(
            dark | {"properties": {"note": None}},
            {"review": "accepted"},
            added | {"at": (3010, 3000)},
        ),
    )
    assert (first.ais.mmsi, first.properties) == ("366000001", {"note": "tanker"})
    assert (second.length_m, second.review, third.review) == (150, "accepted", "added")


def test_frames_of_one_name_on_other_days_are_kept_apart(tmp_path):
    frames = survey([report("scene.tif", [ship(1000)] * (n + 1), days=n) for n in range(3)])
    write_report(tmp_path / "all.geojson", *frames)
    again = survey([read_report(tmp_path / "all.geojson")])
    assert [(frame.frame, len(frame.detections)) for frame in again] == [
        ("scene.tif", 1),
        ("scene.tif (2)", 2),
        ("scene.tif (3)", 3),
    ]


def test_broken_report_is_a_failed_frame_and_the_rest_are_surveyed(cli, outbox):
    (outbox / "d.tif.geojson").write_text('{"type": "FeatureCollection", "feat')
    ran = cli("survey", outbox, "missing.geojson")
    assert ran.code == 1
    assert "d.tif.geojson is not a report" in ran.err
    assert "missing.geojson cannot be read" in ran.err
    days = json.loads(ran.out)["edgeship"]["days"]
    assert [(day["vessels"], day["failed"]) for day in days] == [(3, 0), (1, 0), (0, 2)]


def test_frame_that_the_watcher_failed_on_is_in_the_survey(cli, tmp_path):
    whole = write_raster(tmp_path / "inbox" / "a.tif").read_bytes()
    (tmp_path / "inbox" / "b.tif").write_bytes(whole[:100])
    cli("watch", "inbox", "-o", "outbox", "--once", "--settle=0")
    ran = cli("survey", "outbox")
    assert {name: frame["status"] for name, frame in frames_of(ran).items()} == {
        "a.tif": "ships",
        "b.tif": "failed",
    }
    assert (ran.code, "b.tif" in ran.err) == (1, True)


def test_reports_of_the_first_release_are_surveyed_by_their_corners(cli, outbox):
    def as_released(_, document):
        for frame in document["edgeship"]["frames"]:
            del frame["placement"], frame["coverage"]["cloud_km2"]

    for file in outbox.iterdir():
        edit(file, as_released)
    days = json.loads(cli("survey", outbox).out)["edgeship"]["days"]
    assert [(day["vessels"], round(day["seen_km2"], 1)) for day in days] == [(3, 60), (1, 32.4)]


def test_frames_with_unlike_minimum_lengths_are_pointed_out(cli, tmp_path):
    whole, later = report("a", [ship(10)]), report("b", [ship(10)], days=1)
    write_report(tmp_path / "like.geojson", whole, later)
    assert "--min-length" not in cli("survey", "like.geojson").err
    large = replace(later, provenance=replace(later.provenance, min_length_m=60.0))
    write_report(tmp_path / "unlike.geojson", whole, large)
    assert "--min-length of 0 to 60 m" in cli("survey", "unlike.geojson").err


def test_frames_without_a_time_are_kept_and_named(cli, tmp_path):
    write_report(tmp_path / "r.geojson", *(report(n, [ship(10)], seconds=None) for n in "ab"))
    ran = cli("survey", "r.geojson", "--format", "table")
    assert "Frames without a time: 2" in ran.err
    assert ran.out.splitlines()[1].split()[:4] == ["no", "time", "2", "2"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["outbox", "-o", "outbox/a.tif.geojson"], "would be written over"),
        (["outbox", "-o", "x.png"], "shows one frame"),
        (["outbox", "-o", "x.csv", "--days", "x.csv"], "cannot hold both"),
        (["empty", "-o", "x.csv"], "holds no report"),
    ],
)
def test_survey_that_cannot_be_made_writes_nothing(cli, outbox, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    ran = cli("survey", *arguments)
    assert (ran.code > 0, cause in ran.err, list(tmp_path.glob("x.*"))) == (True, True, [])


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL's tools")
def test_ogrinfo_reads_the_geopackage(cli, outbox, tmp_path):
    def query(sql):
        command = ["ogrinfo", "-q", "all.gpkg", "-sql", sql]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert done.stderr == ""
        return done.stdout

    write_report(outbox / "fiji.geojson", report("fiji.tif", [], days=2, lon=179.97))
    cli(
        "survey",
        outbox,
        "--ais",
        ais_file(tmp_path / "ais.csv", (66000001, 5010)),
        "-o",
        "all.gpkg",
    )
    vessel = query("SELECT * FROM vessels WHERE ais_mmsi = '066000001'")
    for line in (
        "time (DateTime) = 2024/03/01 10:00:02+00",
        "length_m (Real) = 200",
        "POINT (10.04",
    ):
        assert line in vessel
    assert "n (Integer) = 4" in query("SELECT count(*) AS n FROM vessels")
    assert "seen_km2 (Real) = 60" in query("SELECT * FROM days")
    fiji = query("SELECT geom FROM frames WHERE frame = 'fiji.tif'")
    assert (fiji.count("(("), "-180 " in fiji) == (2, True)
