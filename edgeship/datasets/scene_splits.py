"""The choice of a set's frames for training, for choosing a threshold and for evaluation."""

from collections.abc import Sequence
from pathlib import Path

from edgeship.console import say
from edgeship.datasets.labels import Scene
from edgeship.errors import InputError, UsageError


def for_training(scenes: Sequence[Scene], data: Path) -> list[Scene]:
    """Returns the train split, or all frames of a set that holds none out."""
    if train := in_split(scenes, "train"):
        if len(train) < len(scenes):
            say(f"Training on the train split of {data}: {len(train)} of {len(scenes)} frames.")
        return train
    if held_out := [scene for scene in scenes if scene.split]:
        raise InputError(
            f"{held_out[0].path} looks held out, as a part of the {held_out[0].split} split, and "
            "would be trained on. Give --data the training frames alone, and --dev the frames to "
            "choose the threshold on."
        )
    return list(scenes)


def for_threshold(scenes: Sequence[Scene], data: Path) -> list[Scene]:
    """Returns the val split, or all frames of a set that has none."""
    if not (val := in_split(scenes, "val")):
        return list(scenes)
    say(f"Choosing the threshold on the val split of {data}: {len(val)} frames.")
    return val


def for_evaluation(
    scenes: Sequence[Scene], data: Path, split: str | None = None
) -> tuple[list[Scene], str | None]:
    """Returns the frames to score, and the name of their split if the set has splits.

    If there is a train split to leave out, the default is the test split, or else val.
    """
    present = [name for name in ("test", "val", "train") if in_split(scenes, name)]
    if split not in (None, "all", *present):
        others = f"Choose {' or '.join(present)}" if present else "Leave out --split"
        raise UsageError(f"{data} has no {split} split. {others}.")
    if not present:
        return list(scenes), None
    if split is None:
        is_all_one = len({scene.split for scene in scenes}) == 1
        split = present[0] if is_all_one or "train" in present[1:] else "all"
    chosen = list(scenes) if split == "all" else in_split(scenes, split)
    what = "all splits" if split == "all" else f"the {split} split"
    say(f"Scoring {what} of {data}: {len(chosen)} of {len(scenes)} frames.")
    return chosen, split


def in_split(scenes: Sequence[Scene], split: str) -> list[Scene]:
    return [scene for scene in scenes if scene.split == split]
