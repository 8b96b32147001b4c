"""The training data that `--data` holds, and the split of its chips or tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeship.datasets.chips import Chips, load_chips, require_both_classes
from edgeship.datasets.formats.pictures import split_of_folder
from edgeship.datasets.labels import Scene
from edgeship.datasets.scene_splits import for_threshold, for_training, in_split
from edgeship.datasets.scenes import has_scenes, load_scenes
from edgeship.datasets.splits import Split, split_at_random, split_by_scene
from edgeship.datasets.tiles import Tiles, find_table, load_tiles
from edgeship.errors import InputError, UsageError
from edgeship.frames.deliveries.listing import expand
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from edgeship.geometry import Pixels
from edgeship.scan.mask_cascade import squares_of
from edgeship.training.recipe import Recipe
from edgeship.training.synthesis.labelled_pictures import COARSE_PIXEL_M

_SHIPSNET_PX = 80
_SENTINEL_2 = FrameOptions(COARSE_PIXEL_M, bands=(3, 2, 1))  # B02, B03, B04 and B08
_LAND_PX = 12 * _SHIPSNET_PX


@dataclass(frozen=True)
class Sources:
    """The data that a training may use.

    `chips` may also be tiles. `lands` and `land_chips` hold nothing that is to be found.
    `dev_scenes` serve only to choose a threshold. The coarse frames are Sentinel-2's.
    """

    chips: Path | None = None
    scenes: Sequence[Scene] = ()
    lands: Sequence[Scene] = ()
    dev_scenes: Sequence[Scene] = ()
    land_chips: Path | None = None
    coarse_ports: Sequence[Scene] = ()
    coarse_seas: Sequence[Scene] = ()

    def __post_init__(self) -> None:
        trained_on = {scene.path.resolve() for scene in self.scenes}
        for scene in self.dev_scenes:
            if scene.path.resolve() in trained_on:
                raise InputError(f"{scene.path} is in both --data and --dev. Keep the two apart.")


def find_sources(
    data: Path,
    label: str,
    options: FrameOptions | None = None,
    classes: Sequence[str] | None = None,
    dev: Path | None = None,
) -> Sources:
    """Finds what `data` holds: chips, tiles, labelled frames, or both chips and frames.

    If the frames have splits, train is trained on, and val stands in for a missing `dev`.
    """
    has_tiles = bool(find_table(data))
    if not has_tiles and (chips := _chip_set(data, label)):
        sources = _data_folder(data, chips, label, options, classes)
    elif not has_tiles and has_scenes(data):
        scenes = load_scenes(data, options, classes, label)
        sources = Sources(scenes=for_training(scenes, data))
        if not dev and in_split(scenes, "val"):
            sources = replace(sources, dev_scenes=for_threshold(scenes, data))
    elif classes and not dev:
        raise UsageError("--classes is for labelled frames, and not for chips or tiles.")
    else:
        sources = Sources(data)
    if dev:
        scenes = load_scenes(dev, options, classes, label)
        sources = replace(sources, dev_scenes=for_threshold(scenes, dev))
    return sources


def _data_folder(
    data: Path, chips: Path, label: str, options: FrameOptions | None, classes: Sequence[str] | None
) -> Sources:
    """Gathers a data folder's chips, and the frames in `scenes/`, `airports/` and `sentinel2/`.

    Nothing else in such a folder is touched, so data for evaluation can safely lie there too.
    Airports are negatives for ships, as ShipsNet and scenes with labelled ships are for planes.
    """
    scenes = data / "scenes"
    if label != "ship":
        # PlanesNet comes with scenes of its own, which are full of planes.
        ships = _chip_set(data, "ship")
        return Sources(
            chips, lands=_unlabelled(scenes) if has_scenes(scenes) else (), land_chips=ships
        )
    labelled = _scenes(scenes, options, classes) if has_scenes(scenes) else ()
    ports, seas = (
        _scenes(folder, _SENTINEL_2) if has_scenes(folder) else ()
        for folder in (data / "sentinel2" / "ports", data / "sentinel2" / "sea")
    )
    lands = _unlabelled(data / "airports")
    return Sources(chips, labelled, lands, coarse_ports=ports, coarse_seas=seas)


def land_pictures(sources: Sources, recipe: Recipe) -> list[Pixels]:
    """Returns all the land as squares of one size, with land chips laid side by side."""
    pictures = []
    for land in sources.lands:
        with open_frame(land.path, land.options, recipe.preprocessing) as frame:
            pictures += list(squares_of(frame.whole(), _LAND_PX))
    if sources.land_chips:
        chips = load_chips(sources.land_chips, _SHIPSNET_PX).images
        across = _LAND_PX // _SHIPSNET_PX
        shape = (math.ceil(len(chips) / across**2), across, across, *chips.shape[1:])
        pictures += list(np.resize(chips, shape).swapaxes(2, 3).reshape(-1, _LAND_PX, _LAND_PX, 3))
    return pictures


def _chip_set(folder: Path, label: str) -> Path | None:
    paths = (folder / f"{label}snet{ending}" for ending in (".zip", ".json", ""))
    return next(filter(Path.exists, paths), None)


def _unlabelled(folder: Path) -> list[Scene]:
    return [Scene(Path(frame.name), ()) for frame in expand(folder)] if folder.is_dir() else []


def _scenes(
    folder: Path, options: FrameOptions | None, classes: Sequence[str] | None = None
) -> list[Scene]:
    return for_training(load_scenes(folder, options, classes), folder)


def _refuse_held_out(top: Path, picture: Path) -> None:
    if split_of_folder(picture, top) in ("val", "test"):
        raise InputError(
            f"{picture.parent} looks held out, and would be trained on. Give --data the "
            "training folder alone, and --dev the folder to choose the threshold on."
        )


def split_chips(path: Path, recipe: Recipe) -> Split[Chips]:
    """Loads and splits chips by the recipe's rule. Each part must have both classes."""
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


def split_tiles(path: Path, recipe: Recipe) -> Split[Tiles]:
    """Loads and splits whole tiles, so that no tile has quarters in two parts."""
    rule = recipe.split
    tiles = load_tiles(path)
    for name in tiles.names[~tiles.masked].tolist():
        _refuse_held_out(tiles.table.parent, tiles.table.parent / name)
    if rule.by != "random":
        raise InputError(f"The tiles in {path} have no scene ids. Use --split random.")
    if len(tiles) * min(rule.dev, rule.test) < 1:
        raise InputError(f"{path} has only {len(tiles)} tiles, too few to split. Add more.")
    split = split_at_random(tiles, rule.dev, rule.test, rule.seed)
    for name, part in split.parts().items():
        if not (part.labels & part.masked).any():
            raise InputError(f"The {name} part of {path} has no ship with a mask. Add more.")
    return split
