"""Rebuild the shipped `ships` bundle, and measure the figures in its model card.

    python export/rebuild_ships.py DATA runs/ships [--folds]

DATA holds shipsnet.zip, scenes/, airports/ and ports/ (see docs/training.md). This gives the model
of `edgeship train ships --data DATA --dev DATA/ports/dev`, but keeps the phases that see no
scene as a run of their own. With --folds, each scene is then left out of the last phase in turn.
Finished runs are not repeated, so the script can be stopped and started again. After a change to
the recipe or the code, give it a new folder.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

from edgeship import Detector
from edgeship.bundle import SHIPPED
from edgeship.console import say
from edgeship.datasets.scenes import load_scenes
from edgeship.evaluation.accuracy import scan_scenes
from edgeship.evaluation.metrics import chip_metrics, chip_scores
from edgeship.evaluation.scoring import score_scenes
from edgeship.export.exporter import export_run
from edgeship.run import load_run, run_entries
from edgeship.training.recipe import load_recipe
from edgeship.training.sources import Sources, find_sources, split_chips
from edgeship.training.trainer import train


def main(data: Path, work: Path, folds: bool) -> None:
    recipe = load_recipe("ships")
    sources, first = find_sources(data, recipe.label), work / "before-scenes"
    assert sources.chips is not None
    if not run_entries(first):
        train(recipe, replace(sources, scenes=()), first, phases=slice(0, -1))

    def finish(name: str, sources: Sources, bundle: Path) -> Path:
        if not run_entries(work / name):
            train(recipe, sources, work / name, init=first, phases=slice(-1, None))
        export_run(load_run(work / name), bundle, say)
        return bundle

    dev_scenes = load_scenes(data / "ports" / "dev")
    ships = Detector(
        finish("all", replace(sources, dev_scenes=dev_scenes), SHIPPED / "ships"), "native"
    )
    threshold, test = ships.provenance.threshold, split_chips(sources.chips, recipe).test
    scores = chip_scores(ships.engine, test.images)
    figures = {
        "threshold": threshold,
        "test chips": asdict(chip_metrics(test.labels, scores, threshold)),
        "ports/test": score_scenes(
            scan_scenes(ships, load_scenes(data / "ports" / "test"))
        ).summary(),
    }
    if folds:
        results = []
        for scene in sources.scenes:
            name = f"without-{scene.path.stem}"
            others = replace(sources, scenes=[other for other in sources.scenes if other != scene])
            bundle = finish(name, others, work / f"{name}.bundle")
            results += scan_scenes(Detector(bundle, "native", threshold=threshold), [scene])
        figures["scenes, each left out"] = score_scenes(results).summary()
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the runs")
    parser.add_argument("--folds", action="store_true", help="also leave each scene out in turn")
    main(**vars(parser.parse_args()))
