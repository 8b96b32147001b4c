"""Labelled frames in every format, with their splits and their faults."""

import json
import math
import shutil

import numpy as np
import pyogrio.raw
import pytest
import shapely

from edgeship.datasets.scenes import load_scenes
from edgeship.errors import InputError
from edgeship.evaluation.accuracy import evaluate_on
from edgeship.frames.sources import jpeg
from edgeship.geometry import Box, decode
from edgeship.training.sources import find_sources
from support import EAST, HARBOUR, NORTH, SHIPS, UTM, write_picture, write_raster, write_zip
from support.label_formats import (
    WRITERS,
    Label,
    coco,
    cvat,
    dota,
    geojson,
    upright,
    voc,
    write,
    yolo,
)

ABSENT = Box(450, 330, 60, 12, 70)
ORIENTED = {
    "a": [*map(Label, SHIPS), Label(ABSENT)],
    "b": [Label(SHIPS[0]), Label(SHIPS[1], "plane")],
    "c": [],
}
BOXES = {
    stem: [label._replace(box=upright(label.box)) for label in labels]
    for stem, labels in ORIENTED.items()
}
LINE = "0 0.5 0.5 0.1 0.1\n"
every_format = pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)


def names_of(scenes):
    return [scene.path.stem for scene in scenes]


@pytest.mark.parametrize("frames", [BOXES, ORIENTED], ids=["boxes", "oriented"])
def test_same_labels_in_every_format_give_the_same_figures(detector, tmp_path, frames):
    first, *others = (
        evaluate_on(detector, writer(tmp_path / writer.__name__, frames)) for writer in WRITERS
    )
    assert [first[name] for name in ("frames", "ships", "found", "false_alarms")] == [3, 5, 4, 5]
    errors = {name: first[name] for name in ("mean_length_error_m", "mean_axis_error_deg")}
    if frames is ORIENTED:
        assert errors["mean_length_error_m"] < 20
        assert errors["mean_axis_error_deg"] < 3
    else:
        assert set(errors.values()) == {None}
    for figures in others:
        assert figures == first | {name: pytest.approx(e, abs=0.01) for name, e in errors.items()}


@every_format
def test_folder_gives_each_ship_its_place_length_and_axis(tmp_path, writer):
    writer(tmp_path, ORIENTED)
    a, b, c = load_scenes(tmp_path)
    assert (len(b.ships), c.ships, a.ignore, c.ignore) == (1, (), None, None)
    np.testing.assert_allclose(
        [(ship.box.x_px, ship.box.y_px, ship.length_px, ship.axis_deg) for ship in a.ships],
        [(box.x_px, box.y_px, box.length_px, box.axis_deg) for box in (*SHIPS, ABSENT)],
        atol=0.01,
    )


def test_oriented_labels_reach_the_training_targets(tmp_path):
    from edgeship.training.batches.targets import POSITIVE, WindowGrid
    from edgeship.training.synthesis.labelled_pictures import LabelledPicture

    (scene,) = find_sources(dota(tmp_path, {"a": [Label(SHIPS[0])]}), "ship").scenes
    targets = WindowGrid(80, 8, 6, 20).targets(LabelledPicture.of_scene(scene, None))
    _, _, length_px, _, axis_deg = decode(targets[targets[..., POSITIVE] > 0][:, 3:]).mean(axis=0)
    assert (length_px, axis_deg) == pytest.approx((70, 30), abs=0.01)


def test_upright_box_has_an_axis_only_among_oriented_ones(tmp_path):
    north, square = Label(Box(200, 200, 80, 12, 0)), Label(Box(300, 200, 30, 29, 20))
    (alone,) = load_scenes(dota(tmp_path / "1", {"a": [north]}))
    (among,) = load_scenes(dota(tmp_path / "2", {"a": [north, square, Label(SHIPS[0])]}))
    assert math.isnan(alone.ships[0].axis_deg)
    assert (among.ships[0].length_px, among.ships[0].axis_deg) == (80, 0)
    assert math.isnan(among.ships[1].axis_deg)


def test_polygon_round_a_hull_gives_its_length_and_axis(tmp_path):
    points = [(35, 0), (25, 6), (-35, 6), (-35, -6), (25, -6)]
    hull = np.divide([SHIPS[0].point(*point) for point in points], (520, 400))
    write_picture(tmp_path / "a.png")
    (scene,) = load_scenes(write(tmp_path / "a.txt", "0 " + " ".join(map(str, hull.ravel()))))
    assert (scene.ships[0].length_px, scene.ships[0].axis_deg) == pytest.approx((70, 30))


@pytest.mark.parametrize("writer", [dota, voc, coco, cvat], ids=lambda writer: writer.__name__)
def test_difficult_ships_and_crowds_count_neither_way(detector, tmp_path, writer):
    labels = [Label(SHIPS[0]), Label(SHIPS[1], difficult=True), Label(ABSENT, difficult=True)]
    figures = evaluate_on(detector, writer(tmp_path, {"a": labels}))
    assert [figures[name] for name in ("ships", "found", "false_alarms")] == [1, 1, 1]
    assert load_scenes(tmp_path)[0].ignore is None


@pytest.mark.parametrize(("names", "count"), [(None, 2), ("classes.txt", 1), ("obj.names", 1)])
def test_yolo_counts_every_class_unless_it_has_names(tmp_path, names, count):
    write_picture(tmp_path / "images" / "a.png")
    write(tmp_path / "labels" / "a.txt", LINE + "1 0.2 0.2 0.1 0.1\n")
    if names:
        write(tmp_path / names, "plane\nship\n")
    assert len(load_scenes(tmp_path)[0].ships) == count


def test_inner_folder_of_a_cvat_export_has_its_names_and_an_assumed_size_is_said(cli, tmp_path):
    write_picture(tmp_path / "obj_train_data" / "a.png")
    write(tmp_path / "obj_train_data" / "a.txt", LINE + "1 0.2 0.2 0.1 0.1\n")
    write(tmp_path / "obj.names", "plane\nship\n")
    command = ("evaluate", "ships-fast", "--data", "obj_train_data", "--json")
    ran = cli(*command)
    assert (json.loads(ran.out)["ships"], "pixels of 3 m" in ran.err) == (1, True)
    assert "--gsd" not in cli(*command, "--gsd", 3).err


def yolo_splits(top, config, layout="{kind}/{split}", splits=("train", "val", "test")):
    """Writes a set with one picture for each split, named after it, with a ship and a plane."""
    for split in splits:
        write_picture(top / layout.format(kind="images", split=split) / f"{split}.png")
        file = top / layout.format(kind="labels", split=split) / f"{split}.txt"
        write(file, LINE + "1 0.2 0.2 0.1 0.1\n")
        write(top / f"{split}.txt", f"./{layout.format(kind='images', split=split)}/{split}.png\n")
    return write(top / "data.yaml", f"{config}\nnames:\n  0: ship\n  1: plane\n")


@pytest.mark.parametrize(
    ("paths", "layout"),
    [
        ("images/{}", "{kind}/{split}"),
        ("../{}/images", "{split}/{kind}"),
        ("/content/set/{}/images", "{split}/{kind}"),
        ("C:\\set\\images\\{}", "{kind}/{split}"),
        ("[images/{}]", "{kind}/{split}"),
        ("{}.txt", "{kind}"),
    ],
)
def test_training_takes_train_and_chooses_its_threshold_on_val(tmp_path, paths, layout):
    config = "".join(f"{split}: {paths.format(split)}\n" for split in ("train", "val", "test"))
    file = yolo_splits(tmp_path, f"path: ../datasets/gone\n{config}", layout)
    for data in (tmp_path, file):
        sources = find_sources(data, "ship")
        assert (names_of(sources.scenes), names_of(sources.dev_scenes)) == (["train"], ["val"])


def test_dev_frames_that_are_given_replace_val(tmp_path):
    data = yolo_splits(tmp_path / "set", "train: images/train\nval: images/val")
    sources = find_sources(data, "ship", dev=dota(tmp_path / "dev", {"a": [Label(SHIPS[0])]}))
    assert (names_of(sources.scenes), names_of(sources.dev_scenes)) == (["train"], ["a"])


@pytest.mark.parametrize(("val", "trained"), [("images/val", 2), ("images", 3)])
def test_picture_in_train_and_val_is_held_out_unless_all_are(tmp_path, val, trained):
    yolo_splits(tmp_path, f"train: images\nval: {val}")
    assert len(find_sources(tmp_path, "ship").scenes) == trained


def test_part_of_a_yolo_set_keeps_its_class_names_and_its_split(tmp_path):
    yolo_splits(tmp_path, "train: images/train\nval: images/val")
    (scene,) = load_scenes(tmp_path / "images" / "val")
    assert len(scene.ships) == 1
    with pytest.raises(InputError, match="looks held out"):
        find_sources(tmp_path / "images" / "val", "ship")


def test_evaluate_says_which_split_it_scored(cli, tmp_path):
    def scored(*flags):
        ran = cli("evaluate", "ships", "--data", "set", "--json", *flags)
        figures = json.loads(ran.out)
        assert f"{figures['frames']} of " in ran.err
        return figures["split"], figures["frames"]

    yolo_splits(tmp_path / "set", "train: images/train\nval: images/val\ntest: images/test")
    assert [scored(), scored("--split=all")] == [("test", 1), ("all", 3)]
    shutil.rmtree(tmp_path / "set" / "labels" / "test")  # as in a benchmark, which withholds them
    assert scored() == ("val", 1)


def test_coco_splits_find_their_own_pictures_among_namesakes(tmp_path):
    for split, count in (("train2017", 1), ("val2017", 2)):
        file = coco(tmp_path / "saved", {"a": list(map(Label, SHIPS[:count]))})
        write(tmp_path / "set" / "annotations" / f"instances_{split}.json", file.read_text())
        (tmp_path / "saved" / "images").rename(tmp_path / "set" / split)
    found = [(s.path.parent.name, s.split, len(s.ships)) for s in load_scenes(tmp_path / "set")]
    assert found == [("train2017", "train", 1), ("val2017", "val", 2)]


def test_coco_may_be_called_labels_json(tmp_path):
    coco(tmp_path, ORIENTED).rename(tmp_path / "labels.json")
    assert names_of(load_scenes(tmp_path)) == ["a", "b", "c"]


def test_voc_splits_come_from_its_lists(tmp_path):
    voc(tmp_path, ORIENTED)
    for name, stems in (("trainval", "a\nb"), ("val", "b"), ("test", "c")):
        write(tmp_path / "ImageSets" / "Main" / f"{name}.txt", stems)
    assert [scene.split for scene in load_scenes(tmp_path)] == ["train", "val", "test"]


def test_dota_header_gives_the_pixel_size(tmp_path):
    write_picture(tmp_path / "a.png")
    write(tmp_path / "a.txt", "gsd:0.5\n10, 10, 50, 10, 50, 20, 10, 20, ship, 0\n")
    (scene,) = load_scenes(tmp_path)
    assert (scene.options.gsd_m, scene.ships[0].bounds_px) == (0.5, (10, 10, 50, 20))


def test_shapes_on_frames_of_two_days_must_name_their_frame(tmp_path):
    file = geojson(tmp_path, {"20240101T101010Z": [Label(SHIPS[0])]})
    write_raster(tmp_path / "20240202T101010Z.tif")
    with pytest.raises(InputError, match=r"different times\. Add a column `frame`"):
        load_scenes(file)
    write(file, file.read_text().replace('"class"', '"frame": "20240202T101010Z.tif", "class"'))
    assert [len(scene.ships) for scene in load_scenes(file)] == [0, 1]


@pytest.mark.parametrize("layers", [["drawn"], ["buoys", "ships"]])
def test_geopackage_without_columns_has_its_layers_for_classes(tmp_path, layers):
    write_raster(tmp_path / "a.tif")
    shapes = shapely.to_wkb([shapely.box(EAST + 30, NORTH - 90, EAST + 200, NORTH - 60)])
    for layer in layers:
        settings = {"layer": layer, "geometry_type": "Polygon", "crs": UTM}
        pyogrio.raw.write(tmp_path / "labels.gpkg", shapes, [], [], **settings)
    assert len(load_scenes(tmp_path)[0].ships) == 1


def test_area_of_interest_is_not_taken_for_a_ship(tmp_path):
    file = geojson(tmp_path, {"a": [Label(Box(260, 200, 400, 520, 0))]})
    write(file, file.read_text().replace('"class"', '"name"'))
    with pytest.raises(InputError, match="km across, so it is not a ship"):
        load_scenes(tmp_path)


@pytest.mark.parametrize(
    ("writer", "name", "old", "new", "message"),
    [
        (yolo, "a.txt", "0 ", "7 ", r"a\.txt, line 1, has the class 7.*add its name"),
        (yolo, "a.txt", "\n", " 0.9\n", r"a\.txt, line 1,.*9 numbers after the class"),
        (yolo, "data.yaml", "names", "nc", r"data\.yaml cannot be read.*'names' is missing"),
        (yolo, "data.yaml", "]", "", r"data\.yaml cannot be read.*line 1"),
        (yolo, "data.yaml", "names", "train: gone\nnames", r"data\.yaml lists no picture"),
        (dota, "a.txt", " ship 0", "", r"a\.txt, line 3,.*no class"),
        (dota, "a.txt", "null\n", "null\n600 1 650 1 650 9 600 9 ship\n", "line 3,.*520×400"),
        (voc, "a.xml", ">520<", ">260<", r"a\.xml is for a picture of 260×400.*a\.tif has 520×400"),
        (voc, "a.xml", "</name>", "", r"a\.xml cannot be read.*line 1"),
        (voc, "a.xml", "cx>", "x>", r"a\.xml, object 1,.*'cx' is missing"),
        (voc, "a.xml", "<ann", '<!DOCTYPE a [<!ENTITY b "c">]><ann', "it has a DOCTYPE"),
        (coco, "*.json", "a.tif", "b.tif", r"json names b\.tif, which is not under"),
        (coco, "*.json", '"width": 520', '"width": 260', "is for a picture of 260×400"),
        (coco, "*.json", '"image_id": 0', '"image_id": 4', "annotation 1,.*no image has the id 4"),
        (coco, "*.json", "}]}", "", r"json cannot be read.*line 1.*COCO"),
        (cvat, "*.json", '"bbox": [', '"bbox": [1, ', "annotation 1,.*5 numbers"),
        (geojson, "*.geojson", '"Feature"', '"feature."', "has 1 shapes, which are read as 0"),
        (geojson, "*.geojson", "-122.", "-120.", r"No shape of .*ships\.geojson lies on"),
    ],
)
def test_broken_labels_are_named_with_their_place(tmp_path, writer, name, old, new, message):
    writer(tmp_path, {"a": [Label(SHIPS[0])]})
    (file,) = tmp_path.rglob(name)
    write(file, file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_scenes(tmp_path)


def test_frames_without_labels_are_told_the_formats(cli, tmp_path):
    picture = write_picture(tmp_path / "frames" / "a.png")
    for data in (picture.parent, write_zip(tmp_path / "set.zip", {"a.png": picture})):
        assert "Frames need labels in COCO, YOLO" in cli("evaluate", "ships", "--data", data).err


def test_pictures_are_not_decoded_to_load_their_labels(tmp_path, monkeypatch):
    monkeypatch.delattr(jpeg, "decode")
    write(write_picture(tmp_path / "a.jpg", HARBOUR.pixels).with_suffix(".txt"), LINE)
    assert load_scenes(tmp_path)[0].ships[0].bounds_px == pytest.approx((234, 180, 286, 220))


def test_report_beside_a_frame_does_not_take_the_place_of_its_labels(tmp_path):
    coco(tmp_path, ORIENTED)
    frame = load_scenes(tmp_path)[0].path
    frame.with_suffix(".geojson").write_text(
        '{"features": [], "edgeship": {"format_version": 1, "frames": []}}'
    )
    assert len(load_scenes(tmp_path)[0].ships) == 4


def test_folder_named_as_a_test_set_is_not_trained_on(tmp_path):
    for name in ("train_set/a_preview", "train_set/b", "test_set/c", "val-images/d"):
        write_picture(tmp_path / f"{name}.png").with_suffix(".txt").write_text(LINE)
    sources = find_sources(tmp_path, "ship")
    assert (names_of(sources.scenes), names_of(sources.dev_scenes)) == (["a_preview", "b"], ["d"])


def test_chips_beside_a_stray_gis_file_are_chips(tmp_path):
    for name in ("ship/a.png", "no-ship/b.png"):
        write_picture(tmp_path / name)
    (tmp_path / "aoi.geojson").write_text('{"type": "Point", "coordinates": [0, 0]}')
    assert find_sources(tmp_path, "ship").chips == tmp_path
