"""The pictures of a training run, each as PNG bytes."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from edgeship.evaluation.metrics import ChipMetrics, Labels, roc_curve
from edgeship.geometry import Floats, Pixels
from edgeship.training.fitting import History

_SHEET_COLUMNS = 12
_NOT_CURVES = ("seconds", "learning_rate")


def learning_curves(history: History) -> bytes:
    names = [name for name in history[0] if not name.startswith("dev_") and name not in _NOT_CURVES]
    figure = Figure((3.4 * len(names), 2.9), layout="constrained")
    epochs = np.arange(1, len(history) + 1)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for part, key in (("train", name), ("dev", f"dev_{name}")):
            if key in history[0]:
                axes.plot(epochs, [epoch[key] for epoch in history], ".-", label=part)
        axes.set(title=name.replace("_", " "), xlabel="epoch")
        axes.legend()
    return as_png(figure)


def confusion_matrices(parts: Mapping[str, ChipMetrics], label: str) -> bytes:
    figure = Figure((3.2 * len(parts), 2.9), layout="constrained")
    classes = [_literal(f"no {label}"), _literal(label)]
    row = figure.subplots(1, len(parts), squeeze=False)[0]
    for axes, (name, part) in zip(row, parts.items(), strict=True):
        counts = np.array([[part.tn, part.fp], [part.fn, part.tp]])
        axes.imshow(counts, cmap="Blues", vmin=0, vmax=2 * counts.max())
        for (y, x), count in np.ndenumerate(counts):
            axes.text(x, y, str(count), ha="center", va="center")
        axes.set(title=_literal(name), xlabel="predicted", ylabel="labelled")
        axes.set_xticks([0, 1], classes)
        axes.set_yticks([0, 1], classes)
    return as_png(figure)


def roc_curves(curves: Mapping[str, tuple[Labels, Floats]]) -> bytes:
    figure = Figure((6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, (labels, scores) in curves.items():
        axes.plot(*roc_curve(labels, scores)[:2], label=_literal(name))
    axes.set_xscale("symlog", linthresh=0.01)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(-0.0005, 1))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return as_png(figure)


def chip_sheet(images: Pixels) -> bytes:
    pitch = images.shape[1] + 2
    rows, columns = -(-len(images) // _SHEET_COLUMNS), min(len(images), _SHEET_COLUMNS)
    sheet = Image.new("RGB", (columns * pitch, rows * pitch), "white")
    for number, image in enumerate(images):
        row, column = divmod(number, _SHEET_COLUMNS)
        sheet.paste(Image.fromarray(image), (column * pitch, row * pitch))
    with io.BytesIO() as file:
        sheet.save(file, "PNG")
        return file.getvalue()


def as_png(figure: Figure) -> bytes:
    with io.BytesIO() as file:
        figure.savefig(file, format="png", dpi=100)
        return file.getvalue()


def _literal(text: str) -> str:
    """Matplotlib reads what lies between dollar signs as mathematics."""
    return text.replace("$", r"\$")
