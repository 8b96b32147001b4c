"""What the scripts that rebuild the shipped models share."""

from pathlib import Path

from edgeship.run import run_entries
from edgeship.training.recipe import load_recipe
from edgeship.training.sources import Sources
from edgeship.training.train import train


def trained(name: str, phases: slice, sources: Sources, out: Path, init: Path | None) -> Path:
    """The run of some of a recipe's phases, which is trained unless it is there already."""
    if not run_entries(out):
        train(load_recipe(name), sources, out, init=init, phases=phases)
    return out


def first_phases(name: str, count: int, sources: Sources, work: Path) -> Path | None:
    """The run of a recipe's first phases. Each is kept in `work` as a run of its own."""
    run = None
    for number in range(count):
        run = trained(name, slice(number, number + 1), sources, work / f"phase-{number + 1}", run)
    return run
