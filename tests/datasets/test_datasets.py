import codecs
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics as sklearn_metrics

from edgeship.datasets.chips import load_chips
from edgeship.datasets.labels import Scene, Ship
from edgeship.datasets.scenes import load_scenes
from edgeship.datasets.simulator import simulate_harbour
from edgeship.datasets.splits import split_by_scene
from edgeship.errors import InputError
from edgeship.evaluation import metrics
from edgeship.evaluation.scoring import score_scenes
from edgeship.reports.records import Detection
from support import HARBOUR, SHIPS, lonlat_of, write_chips, write_picture, write_raster


@pytest.fixture
def flat(tmp_path):
    return write_chips(tmp_path / "flat", 30)


def as_json(chips, path):
    table = {
        "data": [image.transpose(2, 0, 1).ravel().tolist() for image in chips.images][::-1],
        "labels": chips.labels.astype(int).tolist()[::-1],
        "scene_ids": chips.scene_ids.tolist()[::-1],
        "locations": [list(map(float, n.split("__")[2].split("_"))) for n in chips.names][::-1],
    }
    path.write_text(json.dumps(table), "utf-8-sig")
    return path


def test_every_form_of_a_chip_set_loads_the_same(flat, tmp_path):
    expected = load_chips(flat, 80)
    for file in flat.iterdir():
        folder = tmp_path / "sorted" / ("Ship" if file.name[0] == "1" else "no_ships")
        write_picture(folder / file.name, np.asarray(Image.open(file).convert("RGBA")))
    (flat / ".DS_Store").touch()
    (flat / "._1__x__y.png").touch()
    archive = Path(shutil.make_archive(tmp_path / "chips", "zip", tmp_path, "flat"))
    for path in (archive, tmp_path / "sorted", as_json(expected, tmp_path / "shipsnet.json")):
        for name, values in vars(load_chips(path, 80)).items():
            np.testing.assert_array_equal(values, getattr(expected, name))
    assert expected.labels.tolist() == [False] * 20 + [True] * 10


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("1__a__b.png", lambda path: path.write_bytes(b"text"), "cannot be read.*remove it"),
        (
            "1__a__b.png",
            lambda path: write_picture(path, HARBOUR.pixels[:81, :80]),
            "80×81.*Crop it",
        ),
        ("1__a__b.png", lambda path: write_picture(path, np.ones((80, 80), np.uint16)), "8 bits"),
        ("photo.png", lambda path: write_picture(path, HARBOUR.pixels[:80, :80]), "no class"),
        (
            "ship/0__a__b.png",
            lambda path: write_picture(path, HARBOUR.pixels[:80, :80]),
            "disagree",
        ),
    ],
)
def test_bad_chip_is_named_with_its_fix(flat, name, write, cause):
    write(flat / name)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        load_chips(flat, 80)


def test_split_by_scene_keeps_scenes_whole(flat):
    parts = split_by_scene(load_chips(flat, 80), dev=0.2, test=0.3, seed=1).parts()
    assert [len(part) for part in parts.values()] == [15, 6, 9]
    assert sum(len(set(part.scene_ids)) for part in parts.values()) == 10


BOUNDS = [(92, 58, 128, 122), (350, 105, 450, 135), (238, 272, 262, 328)]
YOLO = [
    f"0 {(a + c) / 1040} {(b + d) / 800} {(c - a) / 520} {(d - b) / 400}" for a, b, c, d in BOUNDS
]


def labels_as_geojson(path):
    rings = [
        [lonlat_of(*p) for p in ((a, b), (c, b), (c, d), (a, d), (a, b))] for a, b, c, d in BOUNDS
    ]
    shapes = {"type": "MultiPolygon", "coordinates": [[ring] for ring in rings]}
    path.write_text(
        json.dumps(
            {"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": shapes}]}
        )
    )


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("images/a.txt", lambda path: path.write_text("\n".join(YOLO))),
        (
            "labels/a.txt",
            lambda path: path.write_bytes(
                codecs.BOM_UTF8 + "\r\n\r\n".join(YOLO).replace(" ", "\t").encode()
            ),
        ),
        ("images/a.geojson", labels_as_geojson),
    ],
)
def test_every_form_of_labels_gives_the_same_boxes(tmp_path, name, write):
    write_raster(tmp_path / "images" / "a.tif")
    (tmp_path / "labels").mkdir()
    write(tmp_path / name)
    (scene,) = load_scenes(tmp_path)
    np.testing.assert_allclose([ship.bounds_px for ship in scene.ships], BOUNDS, atol=0.01)


@pytest.mark.parametrize(
    "line", ["0 110 90 36 64", "0 0,2 0,2 0,1 0,1", "0 0.2 0.2", "0 nan 0.1 0.1 0.1"]
)
def test_bad_label_is_named_with_its_line(tmp_path, line):
    write_picture(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text(f"{YOLO[0]}\n{line}\n")
    with pytest.raises(InputError, match=r"a\.txt, line 2"):
        load_scenes(tmp_path)


def test_frame_without_labels_is_not_taken_to_have_no_ships(tmp_path):
    write_picture(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png has no labels"):
        load_scenes(tmp_path)


def scored(clean, ignore, *detections):
    scene = Scene(
        Path("a.png"), (Ship((100, 100, 140, 120), "berthed"), Ship((300, 300, 320, 340))), ignore
    )
    found = tuple(Detection(1, x, y, score, length_m=length) for x, y, score, length in detections)
    score = score_scenes([(scene, replace(clean, detections=found))])
    return len(score.hits), len(score.false_alarms)


def test_scoring_rule(clean):
    assert scored(clean, (), (148, 110, 0.9, 200)) == (1, 0)
    assert scored(clean, (), (149, 110, 0.9, 200)) == (0, 1)
    assert scored(clean, (), (120, 110, 0.9, 200), (125, 110, 0.8, 200)) == (1, 1)
    assert scored(clean, ((400, 50, 40),), (430, 50, 0.9, 200), (10, 200, 0.9, 60)) == (0, 1)
    assert scored(clean, None, (24, 200, 0.9, 200), (25, 200, 0.9, 200)) == (0, 1)
    assert scored(clean, None, *[(200, 200, 0.9, 99)] * 3) == (0, 1)


def test_boats_count_as_false_alarms_only_where_boats_are_labelled(clean):
    assert scored(clean, (), *[(200, 200, 0.9, 59)] * 9) == (0, 0)
    assert scored(clean, None, *[(200, 200, 0.9, 59)] * 9) == (0, 0)
    report = replace(clean, detections=(Detection(1, 200, 200, 0.9, length_m=25),))
    with_boats = Scene(Path("a.png"), (Ship((100, 100, 108, 104), "boat"),), ())
    assert len(score_scenes([(with_boats, report)]).false_alarms) == 1


def test_evaluate_on_scenes(cli, tmp_path):
    write_picture(tmp_path / "a.png")
    ships = [
        {"box": box, "kind": "open_water", "length_px": ship.length_px, "axis_deg": ship.axis_deg}
        for box, ship in zip(BOUNDS[:2], SHIPS, strict=False)
    ]
    ships.append({"box": [10, 300, 40, 330], "kind": "berthed"})
    (tmp_path / "labels.json").write_text(json.dumps({"a.png": {"ships": ships}}))
    figures = json.loads(cli("evaluate", "ships", "--data", ".", "--json").out)
    assert [figures[name] for name in ("precision", "recall", "f1")] == pytest.approx([2 / 3] * 3)
    assert figures["false_alarms_per_100_km2"] == pytest.approx(100 / 1.872)
    assert {kind: row["recall"] for kind, row in figures["recall_by_kind"].items()} == {
        "berthed": 0,
        "open_water": 1,
    }
    assert figures["mean_length_error_m"] < 15
    assert "open_water" in cli("evaluate", "ships", "--data", ".").out


def test_evaluate_with_min_length_leaves_shorter_labels_out(cli, tmp_path, flat):
    (folder := tmp_path / "frames").mkdir()
    write_picture(folder / "a.png")
    ships = [{"box": box} for box in (*BOUNDS, [10, 300, 18, 306])]
    (folder / "labels.json").write_text(json.dumps({"a.png": {"ships": ships}}))
    figures = json.loads(
        cli("evaluate", "ships", "--data", folder, "--json", "--min-length=50").out
    )
    assert (figures["model"]["min_length_m"], figures["ships"], figures["recall"]) == (50, 3, 1)
    refusal = cli("evaluate", "ships", "--data", flat, "--min-length=50")
    assert refusal.code == 2
    assert "not for chips" in refusal.err


def test_evaluate_on_chips(cli, flat):
    figures = json.loads(cli("evaluate", "ships", "--data", flat, "--threshold", "0", "--json").out)
    assert [figures[name] for name in ("tp", "fp", "tn", "fn")] == [10, 20, 0, 0]
    assert figures["auc"] > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_chip_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(200) < 0.3
    scores = (0.3 * labels + 0.05 + 0.6 * rng.random(200)).round(1)
    ours = metrics.chip_metrics(labels, scores, 0.5)
    assert ours.auc == pytest.approx(sklearn_metrics.roc_auc_score(labels, scores))
    assert ours.f1 == pytest.approx(sklearn_metrics.f1_score(labels, scores >= 0.5))
    assert ours.loss == pytest.approx(sklearn_metrics.log_loss(labels, scores))
    best = metrics.threshold_for_best_f1(labels, scores)
    assert best == max(set(scores), key=lambda t: sklearn_metrics.f1_score(labels, scores >= t))
    cautious = metrics.threshold_for_recall(labels, scores, 0.9)
    assert (scores[labels] >= cautious).mean() >= 0.9 > (scores[labels] > cautious).mean()


def test_simulation_is_seeded():
    first, again, other = (simulate_harbour(700, 400, seed=seed) for seed in (1, 1, 2))
    assert first.ships == again.ships != other.ships
    np.testing.assert_array_equal(first.pixels, again.pixels)
