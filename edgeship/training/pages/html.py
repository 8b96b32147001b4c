"""The one HTML page that a run or a comparison leaves."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.evaluation.metrics import Labels
from edgeship.geometry import Floats
from edgeship.training.pages import plots
from edgeship.training.result import TrainingResult

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2730; max-width: 1100px; margin: 2em auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .8em; text-align: right; border-bottom: 1px solid #d8dee3; }
th:first-child, td:first-child { text-align: left; }
img { max-width: 100%; display: block; margin: .5em 0; }
"""
_SAMPLES = 12
_MOST_ERRORS = 60


class _Page:
    """An HTML page being built. Every picture is embedded, and also saved as a file in `folder`."""

    def __init__(self, title: str, folder: Path) -> None:
        self._folder = folder
        self._parts = [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><style>{_STYLE}</style>'
        ]
        self.text(title, "title")
        self.text(title, "h1")
        folder.mkdir(exist_ok=True)

    def __str__(self) -> str:
        return "\n".join(self._parts) + "\n"

    def text(self, text: str, tag: str = "p") -> None:
        self._parts.append(f"<{tag}>{escape(text)}</{tag}>")

    def picture(self, name: str, png: bytes) -> None:
        (self._folder / f"{name}.png").write_bytes(png)
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        self._parts.append(f'<img alt="{escape(name)}" src="{source}">')

    def table(self, rows: Sequence[Mapping[str, Any]]) -> None:
        lines = ["".join(f"<th>{escape(name)}</th>" for name in rows[0])]
        lines += ["".join(f"<td>{_cell(value)}</td>" for value in row.values()) for row in rows]
        self._parts.append(f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>")


def run_page(result: TrainingResult, folder: Path) -> str:
    """Returns the page of one run, and saves its pictures in `folder`."""
    page = _Page(f"Training run: {result.recipe.name}", folder)
    if change := result.change:
        page.text("Before and after", "h2")
        page.text(change.verdict())
        page.table(change.rows())
        page.text("The new threshold was chosen on these frames, which flatters it a little.")
    if result.results:
        page.text("Results", "h2")
        page.table(result.rows())
    for name, png in result.pictures.items():
        page.text(name.capitalize(), "h2")
        page.picture(name, png)
    if result.split:
        page.picture(
            "roc", plots.roc_curves({name: _curve(result, name) for name in result.scores})
        )
        _add_data(page, result)
    if dev := result.notes.get("dev_scenes"):
        page.text("Frames on which the threshold was chosen", "h2")
        page.table([{key: value for key, value in dev.items() if isinstance(value, int | float)}])
    _add_details(page, result, "")
    return str(page)


def comparison_page(runs: Mapping[str, TrainingResult], winner: str, folder: Path) -> str:
    """Returns the page that compares several runs, and saves its pictures in `folder`."""
    page = _Page("Comparison of classifiers", folder)
    page.text(f"{winner} wins, by F1 and then AUC on the dev chips.")
    for part in ("test", "dev"):
        page.text(f"On the {part} chips", "h2")
        page.table(comparison_rows(runs, part))
    page.picture(
        "roc", plots.roc_curves({name: _curve(result, "test") for name, result in runs.items()})
    )
    _add_data(page, runs[winner])
    for name, result in runs.items():
        _add_details(page, result, f"{name} ")
    return str(page)


def comparison_rows(runs: Mapping[str, TrainingResult], part: str) -> list[dict[str, Any]]:
    return [{"model": name, **result.results[part]} for name, result in runs.items()]


def _add_data(page: _Page, result: TrainingResult) -> None:
    assert result.split is not None
    label = result.recipe.label
    train = result.split.train
    page.text("Data", "h2")
    page.table(
        [
            {"part": name, label: int(part.labels.sum()), f"no {label}": int((~part.labels).sum())}
            for name, part in result.split.parts().items()
        ]
    )
    for name, images in (
        ("positives", train.images[train.labels]),
        ("negatives", train.images[~train.labels]),
    ):
        page.picture(f"sample {name}", plots.chip_sheet(images[:: len(images) // _SAMPLES + 1]))


def _add_details(page: _Page, result: TrainingResult, prefix: str) -> None:
    page.text(f"{prefix}training".capitalize(), "h2")
    if result.history:
        page.picture(f"{prefix}curves", plots.learning_curves(result.history))
    page.table([{"threshold": name, "score": value} for name, value in result.thresholds().items()])
    if not result.split:
        return
    page.picture(
        f"{prefix}confusion", plots.confusion_matrices(result.results, result.recipe.label)
    )
    for name, part in result.split.parts().items():
        scores = result.scores[name]
        wrong = np.flatnonzero((scores >= result.threshold) != part.labels)
        wrong = wrong[np.argsort(-np.abs(scores[wrong] - result.threshold))]
        for kind, labelled in (("false positives", False), ("false negatives", True)):
            images = part.images[wrong[part.labels[wrong] == labelled]]
            page.text(f"{name.capitalize()}: {len(images)} {kind}, the worst first")
            if len(images):
                page.picture(f"{prefix}{name} {kind}", plots.chip_sheet(images[:_MOST_ERRORS]))


def _curve(result: TrainingResult, part: str) -> tuple[Labels, Floats]:
    assert result.split is not None
    return result.split.parts()[part].labels, result.scores[part]


def _cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else escape(str(value))
