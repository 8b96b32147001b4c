"""What `--data` holds, and the split of its chips."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeship.datasets.chips import load_chips, require_both_classes
from edgeship.datasets.scenes import Scene, has_scenes, load_scenes
from edgeship.datasets.splits import Split, split_at_random, split_by_scene
from edgeship.errors import InputError
from edgeship.frames.locations import expand
from edgeship.frames.options import FrameOptions
from edgeship.training.recipe import Recipe

_HELD_OUT = {"dev", "val", "valid", "validation", "test"}


@dataclass(frozen=True)
class Sources:
    """`lands` are frames without ships. `dev_scenes` serve only to choose a threshold."""

    chips: Path | None = None
    scenes: Sequence[Scene] = ()
    lands: Sequence[Scene] = ()
    dev_scenes: Sequence[Scene] = ()

    def __post_init__(self) -> None:
        trained_on = {scene.path.resolve() for scene in self.scenes}
        if shared := [
            scene.path for scene in self.dev_scenes if scene.path.resolve() in trained_on
        ]:
            raise InputError(f"{shared[0]} is in both --data and --dev. Keep the two apart.")


def find_sources(data: Path, label: str, options: FrameOptions | None = None) -> Sources:
    """Chips, labelled frames, or a folder with chips, `scenes/` and `airports/` side by side.

    Nothing else in such a folder is touched, so data for evaluation can safely lie there too.
    """
    names = (f"{label}snet{ending}" for ending in (".zip", ".json", ""))
    chips = next((data / name for name in names if (data / name).exists()), None)
    if chips is None:
        return Sources(scenes=_scenes(data, options)) if has_scenes(data) else Sources(data)
    scenes, land = data / "scenes", data / "airports"
    return Sources(
        chips,
        _scenes(scenes, options) if has_scenes(scenes) else (),
        [Scene(Path(frame.name), ()) for frame in expand(land)] if land.is_dir() else (),
    )


def _scenes(folder: Path, options: FrameOptions | None) -> list[Scene]:
    scenes = load_scenes(folder, options)
    for scene in scenes:
        if _HELD_OUT & {part.lower() for part in scene.path.parent.relative_to(folder).parts}:
            raise InputError(
                f"{scene.path.parent} looks held out, and would be trained on. Give --data the "
                "training folder alone, and --dev the folder to choose the threshold on."
            )
    return scenes


def split_chips(path: Path, recipe: Recipe) -> Split:
    rule = recipe.split
    chips = load_chips(path, recipe.chip_px, recipe.label)
    chips = chips[~np.isin(chips.scene_ids, rule.exclude_scenes)]
    require_both_classes(chips, path, recipe.label)
    if len(chips) * min(rule.dev, rule.test) < 2:
        raise InputError(f"{path} has only {len(chips)} chips, too few to split. Add more.")
    if rule.by == "scene" and (chips.scene_ids == "").any():
        raise InputError(
            f"Some chips in {path} have no scene id in their names, which look like "
            "1__sceneid__lon_lat.png. Rename them, or use --split random."
        )
    splitter = split_by_scene if rule.by == "scene" else split_at_random
    split = splitter(chips, rule.dev, rule.test, rule.seed)
    for name, part in split.parts().items():
        require_both_classes(part, f"The {name} part of {path}", recipe.label)
    return split
