"""A segmenter's F2 in cross-validation over the Airbus tiles that have masks.

    python benchmarks/segmenter.py DATA/airbus WORK [RECIPE]

The folds share the U-Net's first phase, which therefore sees only tiles with boxes. Each fold then
does the other phases, and chooses its thresholds, without its own tiles. WORK keeps what is done,
so that a run can go on where it stopped.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from edgeship.datasets.splits import Split
from edgeship.datasets.tiles import Tiles, load_tiles
from edgeship.geometry import Integers
from edgeship.text_tables import aligned
from edgeship.training.fitting.fitter import Fitter
from edgeship.training.recipe import SegmenterRecipe, load_recipe
from edgeship.training.trainers.segmenter import SegmenterTrainer

FOLDS = 3


def boxed_split(tiles: Tiles, recipe: SegmenterRecipe) -> tuple[Integers, Integers]:
    """The numbers of the tiles with boxes that all folds train on, and of their dev tiles."""
    order = np.random.default_rng(recipe.split.seed).permutation(np.flatnonzero(~tiles.masked))
    dev, train = np.split(order, [round(recipe.split.dev * len(order))])
    return train, dev


def splits(tiles: Tiles, recipe: SegmenterRecipe) -> list[Split[Tiles]]:
    """Each fold has as many tiles with ships as the others."""
    order = np.random.default_rng(recipe.split.seed).permutation(np.flatnonzero(tiles.masked))
    order = order[np.argsort(tiles.labels[order], kind="stable")]
    parts = []
    for fold in range(FOLDS):
        test = order[fold::FOLDS]
        dev = order[~np.isin(order, test)][:: round(1 / recipe.split.dev)]
        dev = np.r_[dev, boxed_split(tiles, recipe)[1]]
        train = np.setdiff1d(np.arange(len(tiles)), [*test, *dev])
        parts.append(Split(tiles[train], tiles[dev], tiles[test]))
    return parts


def with_phases(recipe: SegmenterRecipe, phases: slice) -> SegmenterRecipe:
    unet = recipe.unet.model_copy(update={"phases": recipe.unet.phases[phases]})
    return recipe.model_copy(update={"unet": unet})


def main(data: Path, work: Path, recipe: SegmenterRecipe) -> None:
    tiles, shared, rows = load_tiles(data), work / "shared.weights.h5", []
    if not shared.exists():
        boxed = tiles[boxed_split(tiles, recipe)[0]]
        trainer = SegmenterTrainer(with_phases(recipe, np.s_[:1]), Split(boxed, boxed, boxed), None)
        with closing(Fitter("shared", work / "logs", recipe.unet.phases[0].rounds)) as fitter:
            trainer.fit("unet", fitter)
        trainer.networks["unet"].save_weights(shared)
    for fold, split in enumerate(splits(tiles, recipe), 1):
        if not (result := work / f"fold{fold}.json").exists():
            trainer = SegmenterTrainer(with_phases(recipe, np.s_[1:]), split, None)
            trainer.networks["unet"].load_weights(shared)
            with closing(Fitter(f"fold {fold}", work / "logs", trainer.epochs)) as fitter:
                result.write_text(json.dumps(trainer.run(fitter).results["test"]))
        rows.append({"fold": fold, **json.loads(result.read_text())})
    weights = {"f2": "tiles", "blank_f2": "tiles", "f2_with_ships": "tiles_with_ships"}
    total = {count: sum(row[count] for row in rows) for count in weights.values()}
    for name, count in weights.items():
        total[name] = sum(row[name] * row[count] for row in rows) / total[count]
    print(aligned([*rows, {"fold": "all", **total}]))


if __name__ == "__main__":
    data, work, *name = sys.argv[1:]
    main(Path(data), Path(work), load_recipe(name[0] if name else "airbus-resnet"))
