"""Rebuild the shipped `ships` and `ships-fast` bundles.

    python export/rebuild_ships.py DATA runs/ships [--folds]

DATA holds shipsnet.zip, scenes/, airports/, sentinel2/ and ports/ (see docs/training.md). This
gives the models of `edgeship train ships --data DATA --dev DATA/ports/dev` and of the same for
ships-fast, which share their screener and verifier. Each phase is kept as a run of its own and is
not repeated, so the script can be stopped and started again. After a change to the recipe or the
code, give it a new folder.

With --folds, the phases that see scenes are run twice more, each without half of them. That leaves
the bundles that benchmarks/accuracy.py scans the scenes with.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from rebuilding import train_first_phases, train_if_missing

from edgeship.bundle import SHIPPED
from edgeship.console import say
from edgeship.datasets.scenes import load_scenes
from edgeship.export.exporter import export_run
from edgeship.run import load_run
from edgeship.training.recipe import CascadeRecipe, load_recipe
from edgeship.training.sources import Sources, find_sources


def main(data: Path, work: Path, folds: bool) -> None:
    recipe = load_recipe("ships")
    assert isinstance(recipe, CascadeRecipe)
    sources = find_sources(data, recipe.label)
    count = next(number for number, phase in enumerate(recipe.phases) if phase.batch.scenes)
    shared = train_first_phases("ships", count, replace(sources, scenes=()), work)

    def finish(variant: str, sources: Sources, folder: Path, prefix: str = "") -> None:
        full = train_if_missing(
            "ships", slice(count, None), sources, work / f"{variant}-ships", shared
        )
        # With no phase to run, this drops the judge and chooses another threshold.
        fast = train_if_missing(
            "ships-fast", slice(0), sources, work / f"{variant}-ships-fast", full
        )
        for name, run in (("ships", full), ("ships-fast", fast)):
            export_run(load_run(run), folder / f"{prefix}{name}", say)

    finish("all", replace(sources, dev_scenes=load_scenes(data / "ports" / "dev")), SHIPPED)
    if not folds:
        return
    for half in range(2):
        variant = f"without-{half + 1}"
        others = sources.scenes[1 - half :: 2]
        finish(variant, replace(sources, scenes=others), work, f"{variant}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the runs")
    parser.add_argument(
        "--folds", action="store_true", help="also leave out each half of the scenes"
    )
    main(**vars(parser.parse_args()))
