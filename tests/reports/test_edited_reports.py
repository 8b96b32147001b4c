"""Reading back reports that an editor, a GIS or the review page has changed."""

import csv
import json
import shutil
import subprocess

import pytest

from edgeship import write_report
from edgeship.errors import InputError
from edgeship.reports.reading import read_report
from support.surveys import START, edit, lonlat, properties, report, ship

needs_gdal = pytest.mark.skipif(not shutil.which("ogr2ogr"), reason="needs GDAL's tools")


@pytest.fixture
def file(tmp_path):
    a = report("a.tif", [ship(1000), ship(2000), ship(3000)])
    write_report(tmp_path / "r.geojson", a, report("b.tif", [ship(9000)], west_m=7000))
    return tmp_path / "r.geojson"


@pytest.fixture
def matched(cli, tmp_path):
    lon, lat = lonlat(1000, 3000)
    (tmp_path / "ais.csv").write_text(f"MMSI,Time,LON,LAT\n366000001,{START:%FT%T},{lon},{lat}\n")

    def run(file, *arguments):
        ran = cli("match", file, "--ais", "ais.csv", *arguments)
        assert ran.code == 0, ran.err
        return ran.out

    return run


def contents(file):
    return [
        (e.frame, e.status, [detection.id for detection in e.detections]) for e in read_report(file)
    ]


def point(east_m, north_m=3000):
    return {"type": "Point", "coordinates": lonlat(east_m, north_m)}


def test_features_may_be_deleted_and_reordered(file):
    edit(file, lambda features, _: features.reverse())
    assert contents(file) == [("a.tif", "ships", [3, 2, 1]), ("b.tif", "ships", [1])]
    edit(file, lambda features, _: features.__delitem__(slice(2)))
    assert contents(file) == [("a.tif", "ships", [2, 1]), ("b.tif", "no_ships", [])]


def test_what_the_user_added_is_kept_by_match_and_survey(cli, file, matched):
    own = {
        "note": "=1+1",
        "crew": [1, 2],
        "status": "mine",
        "ais_note": 0.25,
    }

    def change(features, document):
        features[0]["properties"] |= own
        document["project"] = document["edgeship"]["frames"][0]["comment"] = "March"

    edit(file, change)
    for text in (matched(file), cli("survey", file).out):
        assert properties(text)[0].items() >= own.items()
        document = json.loads(text)
        assert document["project"] == document["edgeship"]["frames"][0]["comment"] == "March"
    row = next(csv.DictReader(matched(file, "--format", "csv").splitlines()))
    assert [row[name] for name in ("note", "crew", "user_status", "status")] == [
        "'=1+1",
        "[1, 2]",
        "mine",
        "ships",
    ]
    assert "0.25" in matched(file, "--format", "table")


def test_users_own_word_for_review_is_kept_apart_from_the_verdict(cli, file):
    edit(file, lambda features, _: features[0]["properties"].update(review="ask", fixed="no"))
    row = properties(cli("survey", file).out)[0]
    assert [row.get(n) for n in ("review", "user_review", "fixed", "user_fixed")] == [
        None,
        "ask",
        False,
        "no",
    ]


def test_point_drawn_in_a_gis_joins_the_frame_that_it_lies_on(file):
    def change(features, _):
        blank = dict.fromkeys(features[0]["properties"])
        features += [{"geometry": point(east_m), "properties": blank} for east_m in (7300, 50_000)]

    edit(file, change)
    _, b, elsewhere = read_report(file)
    added = b.detections[1]
    assert (added.id, added.x_px, added.y_px, added.time) == (2, 100, 1000, START)
    assert (added.review, b.rows()[1]["score"]) == ("added", None)
    assert (elsewhere.frame, len(elsewhere.detections)) == ("(no frame)", 1)


def test_moved_point_or_changed_longitude_moves_the_ship(file):
    def change(features, _):
        features[0]["geometry"] = point(1300)
        features[1]["properties"]["lon"] = lonlat(2300, 0)[0]

    edit(file, change)
    first, second, _ = read_report(file)[0].detections
    assert (first.lon, first.x_px) == (lonlat(1300, 0)[0], 433.3)
    assert (second.lon, second.x_px) == (lonlat(2300, 0)[0], 766.7)


def test_copied_feature_gets_an_id_of_its_own(file):
    edit(file, lambda features, _: features.append(features[0] | {"geometry": point(500)}))
    assert contents(file)[0] == ("a.tif", "ships", [1, 2, 3, 4])
    assert [read_report(file)[0].rows()[3][name] for name in ("review", "score")] == ["added", None]


def test_rejected_ship_stays_but_is_neither_counted_nor_named(file, matched):
    edit(file, lambda features, _: features[0]["properties"].update(review=" Rejected"))
    text = matched(file)
    assert (properties(text)[0]["review"], properties(text)[0].get("ais_mmsi")) == (
        "rejected",
        None,
    )
    frame = json.loads(text)["edgeship"]["frames"][0]
    assert (frame["ships"], [vessel["mmsi"] for vessel in frame["ais_unseen"]]) == (
        2,
        ["366000001"],
    )


def test_frames_of_one_name_keep_their_own_ships(tmp_path):
    twins = [report("array", [ship(1000)] * count) for count in (2, 0, 1)]
    write_report(tmp_path / "r.geojson", *twins)
    assert [len(ids) for *_, ids in contents(tmp_path / "r.geojson")] == [2, 0, 1]


@needs_gdal
@pytest.mark.parametrize(
    "arguments",
    [
        ["out.geojson"],
        ["out.geojson", "-noNativeData"],
        ["out.geojson", "-t_srs", "EPSG:32632"],
        ["out.geojson", "-lco", "RFC7946=YES", "-lco", "ID_FIELD=id"],
        ["out.gpkg", "-lco", "FID=fid"],
    ],
    ids=" ".join,
)
def test_report_saved_by_gdal_matches_as_before(file, matched, arguments):
    def essence(text):
        names = ("frame", "id", "time", "lon", "lat", "x_px", "ais_state", "ais_mmsi")
        return [[row[name] for name in names] for row in properties(text)]

    subprocess.run(["ogr2ogr", arguments[0], file, *arguments[1:]], check=True)
    assert essence(matched(arguments[0])) == essence(matched(file))


@needs_gdal
def test_geopackage_edited_in_place_is_read_back(cli, file):
    cli("survey", file, "-o", "all.gpkg")
    for sql in (
        "ALTER TABLE vessels ADD COLUMN crew INTEGER",
        "UPDATE vessels SET crew = 12, review = 'accepted' WHERE id = 2",
        "DELETE FROM vessels WHERE id = 1",
    ):
        subprocess.run(["ogrinfo", "-q", "all.gpkg", "-sql", sql], check=True)
    rows = properties(cli("survey", "all.gpkg").out)
    assert [(row["id"], row["crew"], row.get("review")) for row in rows] == [
        (2, 12, "accepted"),
        (3, None, None),
    ]


@needs_gdal
def test_geopackage_keeps_a_column_of_its_frames_and_is_not_replaced_with_a_users_layer(
    cli, file, matched
):
    cli("survey", file, "-o", "all.gpkg")
    for sql in ("ALTER TABLE frames ADD COLUMN remark TEXT", "UPDATE frames SET remark = 'hazy'"):
        subprocess.run(["ogrinfo", "-q", "all.gpkg", "-sql", sql], check=True)
    matched("all.gpkg", "-o", "all.gpkg")
    assert read_report("all.gpkg")[0].others["properties"] == {"remark": "hazy"}
    subprocess.run(
        ["ogr2ogr", "-update", "all.gpkg", file, "-nln", "zones", "-lco", "FID=fid"], check=True
    )
    for command in ("match", "survey"):
        ran = cli(command, file, "--ais", "ais.csv", "-o", "all.gpkg")
        assert (ran.code, "the layer zones, which would be lost" in ran.err) == (1, True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"length_m": 200', '"length_m": "long"', "Feature 1 of .* its length_m is 'long'"),
        ('"score": 0.9', '"score": 0,9', "not JSON.* line 3"),
        ('"format_version": 1', '"format_version": 2', "Upgrade edgeship"),
        ('"status": "ships", ', "", "'status' is missing"),
        ('"scanned_km2": 36.0', '"scanned_km2": "all"', "scanned_km2"),
        ('"tie_points": [[', '"tie_points": [[1], [', "cannot be read"),
        ('"tie_points": [[10.0,', '"tie_points": [[null,', "tie_points of a.tif are not all"),
    ],
)
def test_edit_that_broke_the_report_is_named(file, old, new, cause):
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        read_report(file)
