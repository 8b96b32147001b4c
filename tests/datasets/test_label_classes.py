"""Choosing which classes of a labelled set are ships."""

import json

import pytest

from edgeship.datasets.classes import choose_classes
from edgeship.errors import UsageError
from support import SHIPS
from support.label_formats import (
    Label,
    coco,
)


@pytest.mark.parametrize(
    ("used", "chosen"),
    [
        (["target"], ["target"]),
        (["Ships", "oil_tanker", "FishingBoat"], ["FishingBoat", "Ships", "oil_tanker"]),
        (["ship", "plane", "harbor", "storage-tank", "small-vehicle", "tennis-court"], ["ship"]),
        (["ship", "ship wake", "no-ship", "aircraft carrier"], ["aircraft carrier", "ship"]),
        (["0", "3"], ["0", "3"]),
    ],
)
def test_plain_classes_need_no_choice(used, chosen):
    assert choose_classes(used, (), None).chosen == chosen


@pytest.mark.parametrize("used", [["plane"], ["harbor", "plane"], ["Nimitz", "ship"], ["a", "b"]])
def test_unclear_classes_are_refused_and_listed(used):
    with pytest.raises(UsageError, match=f"{', '.join(used)}.*--classes"):
        choose_classes(used, used, None)


def test_model_of_planes_takes_the_planes():
    assert choose_classes(["ship", "plane", "harbor"], (), None, "plane").chosen == ["plane"]


def test_ship_is_a_ship_wherever_its_class_says_that_it_lies():
    names = ["ship", "ship in port", "boat with wake", "ship wake"]
    assert choose_classes(names, (), None).background == ["ship wake"]


def test_classes_are_chosen_by_flag_and_other_vessels_count_neither_way(cli, tmp_path):
    names = ("Panamax", "tanker", "thing")
    coco(tmp_path / "set", {"a": list(map(Label, SHIPS, names))})
    command = ("evaluate", "ships", "--data", "set", "--json")
    assert cli(*command).code == 2
    assert "no class 'panamx'" in cli(*command, "--classes", "panamx").err
    ran = cli(*command, "--classes", "panamax")
    assert [json.loads(ran.out)[name] for name in ("ships", "found", "false_alarms")] == [1, 1, 1]
    assert "as ships: Panamax. Counting neither way: tanker. Background: thing." in ran.err
    ran = cli(*command, "--classes", "Panamax, tanker")
    assert list(json.loads(ran.out)["recall_by_kind"]) == ["Panamax", "tanker"]
