"""Loading and splitting sets of chips."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgeship.datasets.chips import load_chips
from edgeship.datasets.simulator import simulate_sea
from edgeship.datasets.splits import split_by_scene
from edgeship.errors import InputError
from edgeship.geometry import Box
from support import HARBOUR, write_chips, write_picture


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


def test_tiles_saved_at_two_qualities_become_the_same_chip(tmp_path):
    original = simulate_sea(192, 192, [Box(84, 45, 48, 10, 90)]).pixels
    write_picture(tmp_path / "a.jpg", original, quality=75)
    write_picture(tmp_path / "b.jpg", original, quality=100, subsampling=0)
    (tmp_path / "ships.csv").write_text("ImageId,EncodedPixels\na.jpg,\nb.jpg,\n")
    raw = [np.asarray(Image.open(tmp_path / name).reduce(2), float) for name in ("a.jpg", "b.jpg")]
    first, second = np.asarray(load_chips(tmp_path, 96).images).astype(float)
    assert np.abs(first - second).mean() < np.abs(np.subtract(*raw)).mean() / 2
