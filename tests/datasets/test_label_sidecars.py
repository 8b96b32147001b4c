"""Frames with a label file each."""

import codecs
import json

import numpy as np
import pytest

from edgeship.datasets.scenes import load_scenes
from edgeship.errors import InputError
from support import lonlat_of, write_picture, write_raster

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
