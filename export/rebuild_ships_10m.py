"""Rebuild the shipped `ships-10m` bundle.

    python export/rebuild_ships_10m.py DATA runs/ships-10m [--folds]

DATA holds shipsnet.zip, scenes/, airports/ and sentinel2/ (see docs/training.md). A run that is
finished is not repeated, so the script can be stopped and started again. After a change to the
recipe or the code, give it a new folder.

With --folds, the phases that see Sentinel-2 are run three times more, each without three of its
ports and one or two tiles of its seas. That leaves the bundles that
benchmarks/accuracy_10m.py scans those with.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from rebuilding import train_first_phases, train_if_missing

from edgeship.bundle import SHIPPED
from edgeship.console import say
from edgeship.datasets.labels import Scene
from edgeship.export.exporter import export_run
from edgeship.run import load_run
from edgeship.training.sources import Sources, find_sources

NAME = "ships-10m"
FOLDS = 3
_SHARED_PHASES = 2


def tile_of(patch: Scene) -> str:
    """Returns a sea patch's Sentinel-2 tile. The patch's name ends in that tile and a number."""
    return patch.path.stem.split("_")[-2]


def without(sources: Sources, fold: int) -> Sources:
    """Returns the sources without one fold's ports and tiles of sea."""
    ports = set(sources.coarse_ports[fold::FOLDS])
    tiles = sorted(set(map(tile_of, sources.coarse_seas)))[fold::FOLDS]
    return replace(
        sources,
        coarse_ports=[port for port in sources.coarse_ports if port not in ports],
        coarse_seas=[patch for patch in sources.coarse_seas if tile_of(patch) not in tiles],
    )


def finished_run(sources: Sources, work: Path, fold: int | None) -> Path:
    """Returns the run on all the data, or on all but one fold's, and trains it if need be."""
    no_sentinel_2 = replace(sources, coarse_ports=(), coarse_seas=())
    shared = train_first_phases(NAME, _SHARED_PHASES, no_sentinel_2, work)
    phases = slice(_SHARED_PHASES, None)
    if fold is None:
        return train_if_missing(NAME, phases, sources, work / "all", shared)
    return train_if_missing(NAME, phases, without(sources, fold), work / f"run-{fold + 1}", shared)


def main(data: Path, work: Path, folds: bool) -> None:
    sources = find_sources(data, "ship")
    export_run(load_run(finished_run(sources, work, None)), SHIPPED / NAME, say)
    if not folds:
        return
    for fold in range(FOLDS):
        run = load_run(finished_run(sources, work, fold))
        export_run(run, work / f"without-{fold + 1}.{NAME}", say)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the runs")
    parser.add_argument("--folds", action="store_true", help="also leave out each fold")
    main(**vars(parser.parse_args()))
