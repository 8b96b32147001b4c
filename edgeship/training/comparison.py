"""A comparison of two backbones and three ways to treat class imbalance, on one split."""

from pathlib import Path
from typing import Any, get_args

from edgeship.reports.tables import csv_of
from edgeship.run import PAGE, PLOTS
from edgeship.storage import write_file
from edgeship.training.pages.html import comparison_page, comparison_rows
from edgeship.training.recipe import Imbalance, SplitBy, load_recipe, with_split
from edgeship.training.sources import Sources
from edgeship.training.train import train

BACKBONES = ("vgg16", "inception")


def compare(
    sources: Sources, out: Path, weights: str | None = None, split_by: SplitBy | None = None
) -> tuple[list[dict[str, Any]], str]:
    """Trains six runs into `out`. Returns their test figures, and the best run on dev data."""
    runs = {}
    for backbone in BACKBONES:
        for imbalance in get_args(Imbalance):
            name = f"{backbone}-{'baseline' if imbalance == 'none' else imbalance}"
            recipe = with_split(load_recipe(backbone), split_by)
            recipe = recipe.model_copy(update={"name": name, "imbalance": imbalance})
            runs[name] = train(recipe, sources, out / name, weights=weights)
    dev = {name: result.results["dev"] for name, result in runs.items()}
    winner = max(dev, key=lambda name: (dev[name]["f1"], dev[name]["auc"]))
    rows = comparison_rows(runs, "test")
    write_file(out / "comparison.csv", csv_of(list(rows[0]), rows))
    write_file(out / PAGE, comparison_page(runs, winner, out / PLOTS).encode())
    return rows, winner
