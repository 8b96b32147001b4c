"""Training steps that can be resumed, for the scripts that rebuild the shipped models."""

from pathlib import Path

from edgeship.run import run_entries
from edgeship.training.recipe import load_recipe
from edgeship.training.sources import Sources
from edgeship.training.train import train


def train_if_missing(
    name: str, phases: slice, sources: Sources, out: Path, init: Path | None
) -> Path:
    """Trains some of a recipe's phases into `out`, unless that run exists. Returns `out`."""
    if not run_entries(out):
        train(load_recipe(name), sources, out, init=init, phases=phases)
    return out


def train_first_phases(name: str, count: int, sources: Sources, work: Path) -> Path | None:
    """Trains a recipe's first phases, each as a run of its own in `work`. Returns the last."""
    run = None
    for number in range(count):
        run = train_if_missing(
            name, slice(number, number + 1), sources, work / f"phase-{number + 1}", run
        )
    return run
