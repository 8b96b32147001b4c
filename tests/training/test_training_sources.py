"""Which data a training takes, and how it is split."""

import re

import pytest

from edgeship.training import recipe
from edgeship.training.sources import find_sources, split_chips
from support import (
    write_chips,
    write_picture,
)


def test_held_out_frames_are_never_trained_on(cli, tmp_path):
    for part in ("day1", "test"):
        write_picture(tmp_path / "data" / part / "a.png").with_suffix(".txt").touch()
    for data in (["data"], ["data/day1", "--dev", "data"]):
        ran = cli("train", "ships", "--init", "ships", "-o", "run", "--data", *data)
        assert ran.code == 1
        assert re.search("looks held out|in both --data and --dev", ran.err)


def test_set_with_one_class_is_refused(cli, tmp_path):
    for file in write_chips(tmp_path / "chips", 12).glob("1__*"):
        file.unlink()
    ran = cli("train", "vgg16", "--data", "chips", "-o", "run")
    assert (ran.code, ran.err) == (
        1,
        "chips has no ship chips. Add some: both classes are needed.\n",
    )


def test_planes_never_learn_from_the_airports(tmp_path):
    for name in ("planesnet", "shipsnet", "airports", "scenes"):
        write_picture(tmp_path / name / "a.png")
    assert not find_sources(tmp_path, "plane").lands  # PlanesNet's own scenes have no labels
    (tmp_path / "scenes" / "a.txt").touch()
    sources = find_sources(tmp_path, "plane")
    assert [land.path.parent.name for land in sources.lands] == ["scenes"]
    assert (sources.chips.name, sources.land_chips.name) == ("planesnet", "shipsnet")


@pytest.mark.data
def test_published_split_is_reproduced(data):
    split = split_chips(data / "shipsnet.zip", recipe.load_recipe("vgg16"))
    assert [(len(p), p.labels.sum()) for p in split.parts().values()] == [
        (2800, 716),
        (800, 192),
        (400, 92),
    ]
