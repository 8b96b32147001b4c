"""Using a reviewed report as labels, in `evaluate` and `train`."""

import json

import pytest

from edgeship.datasets.scenes import load_scenes
from edgeship.errors import InputError
from support import SHIPS, lonlat_of, turn_deg, write_raster
from support.surveys import edit


@pytest.fixture
def review(cli, tmp_path):
    """Of the three ships, one is accepted and one rejected. A fourth is added on empty sea."""
    write_raster(tmp_path / "frames" / "a.tif")
    write_raster(tmp_path / "frames" / "not reviewed.tif", crs="EPSG:32611")
    cli("detect", "frames", "-o", "frames/review.geojson")

    def change(features, _):
        features[0]["properties"]["review"], features[1]["properties"]["review"] = (
            "accepted",
            "rejected",
        )
        place = {"type": "Point", "coordinates": lonlat_of(430, 330)}
        added = {"frame": "frames/a.tif", "review": "added", "length_m": 150, "axis_deg": 45}
        features.append({"geometry": place, "properties": added})

    edit(tmp_path / "frames" / "review.geojson", change)
    return tmp_path / "frames" / "review.geojson"


def test_review_gives_ships_with_their_length_and_axis(review):
    (scene,) = load_scenes(review)
    accepted, added = scene.ships
    assert accepted.length_px == pytest.approx(SHIPS[0].length_px, rel=0.15)
    assert turn_deg(accepted.axis_deg, SHIPS[0].axis_deg) < 5
    assert (added.box.x_px, added.box.y_px, added.length_px) == pytest.approx(
        (430, 330, 50), abs=0.2
    )
    assert len(scene.ignore) == 1


@pytest.mark.parametrize("data", ["moved/review.geojson", "moved"])
def test_evaluate_scores_against_a_review_wherever_it_is_moved(cli, review, tmp_path, data):
    review.parent.rename(tmp_path / "moved")
    ran = cli("evaluate", "ships", "--data", data, "--json")
    figures = json.loads(ran.out)
    assert [figures[name] for name in ("frames", "ships", "found", "false_alarms")] == [1, 2, 1, 1]
    assert "1 of 2 frames have no verdict" in ran.err


def test_train_takes_a_review(review):
    from edgeship.training.sources import find_sources

    assert [len(scene.ships) for scene in find_sources(review, "ship").scenes] == [2]


def test_what_lay_outside_the_area_is_not_taken_for_empty_sea(cli, tmp_path):
    from edgeship.training.synthesis.labelled_pictures import LabelledPicture

    ring = [lonlat_of(x, y) for x, y in ((0, 0), (200, 0), (200, 200), (0, 200), (0, 0))]
    (tmp_path / "aoi.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    cli("detect", write_raster(tmp_path / "a.tif"), "--aoi", "aoi.geojson", "-o", "a.geojson")
    edit(
        tmp_path / "a.geojson",
        lambda features, _: features[0]["properties"].update(review="accepted"),
    )
    figures = json.loads(cli("evaluate", "ships", "--data", ".", "--json").out)
    assert (figures["found"], figures["false_alarms"]) == (1, 0)
    assert figures["scanned_km2"] == pytest.approx(0.36, rel=0.05)
    pixels = LabelledPicture.of_scene(load_scenes(tmp_path)[0], None).pixels
    assert (pixels[:190, :190].all(), pixels[:, 210:].any()) == (True, False)


def test_another_frame_of_the_same_name_is_not_labelled_by_a_review(review):
    write_raster(review.with_name("a.tif"), crs="EPSG:32611")
    with pytest.raises(InputError, match="not the frame that was reviewed"):
        load_scenes(review)


def test_report_without_verdicts_is_no_label(cli, tmp_path):
    cli("detect", write_raster(tmp_path / "a.tif"), "-o", "r.geojson")
    ran = cli("evaluate", "ships", "--data", "r.geojson")
    assert (ran.code, "not a reviewed report" in ran.err) == (1, True)
