"""The pictures of a training run, each as PNG bytes."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from edgeship.datasets.chips import Images
from edgeship.evaluation.metrics import Labels, roc_curve
from edgeship.geometry import Floats, Pixels
from edgeship.masks import Mask
from edgeship.training.fitting.fitter import History
from edgeship.training.fitting.range_test import Sweep

_SHEET_WIDTH_PX = 1050
_NOT_CURVES = ("seconds", "learning_rate")


def learning_curves(history: History) -> bytes:
    keys = dict.fromkeys(key for epoch in history for key in epoch)
    names = [name for name in keys if not name.startswith("dev_") and name not in _NOT_CURVES]
    figure = Figure((3.4 * len(names), 2.9), layout="constrained")
    epochs = np.arange(1, len(history) + 1)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for part, key in (("train", name), ("dev", f"dev_{name}")):
            if key in keys:
                axes.plot(epochs, [epoch.get(key, np.nan) for epoch in history], ".-", label=part)
        axes.set(title=name.replace("_", " "), xlabel="epoch")
        axes.legend()
    return as_png(figure)


def confusion_matrices(parts: Mapping[str, Mapping[str, Any]], label: str) -> bytes:
    figure = Figure((3.2 * len(parts), 2.9), layout="constrained")
    classes = [_literal(f"no {label}"), _literal(label)]
    row = figure.subplots(1, len(parts), squeeze=False)[0]
    for axes, (name, part) in zip(row, parts.items(), strict=True):
        counts = np.array([[part["tn"], part["fp"]], [part["fn"], part["tp"]]])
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


def range_test(sweeps: Sequence[Sweep]) -> bytes:
    figure = Figure((5.6 * len(sweeps), 4), layout="constrained")
    for axes, sweep in zip(figure.subplots(1, len(sweeps), squeeze=False)[0], sweeps, strict=True):
        axes.loglog(sweep.rates, sweep.losses)
        axes.axvline(sweep.suggested, color="grey", ls=":", label=f"try {sweep.suggested:.1g}")
        axes.set(title=_literal(sweep.name), xlabel="learning rate", ylabel="smoothed loss")
        axes.legend()
    return as_png(figure)


def threshold_search(thresholds: Floats, ious: Floats) -> bytes:
    figure = Figure((5.6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(thresholds, ious, ".-")
    axes.set(xlabel="mask threshold", ylabel="mean IoU of dev quarters with ships")
    return as_png(figure)


def activation_sheet(images: Pixels, maps: Floats) -> bytes:
    """Draws each picture beside a copy under its activation map, all on one colour scale."""
    heat = (maps - np.median(maps)) / (maps.max() - np.median(maps) + 1e-9)
    pairs = []
    for image, values in zip(images, heat.astype(np.float32), strict=True):
        fine = Image.fromarray(values).resize(image.shape[1::-1], Image.Resampling.BILINEAR)
        colours = colormaps["inferno"](np.asarray(fine), bytes=True)[..., :3]
        pairs += [image, image // 3 + colours // 3 * 2]
    return chip_sheet(np.stack(pairs))


def mask_sheet(tiles: Iterable[tuple[Pixels, Sequence[Mask], Sequence[Mask]]]) -> bytes:
    """Draws labelled masks in green and predicted ones in red, so that agreement is yellow."""
    pictures = []
    for pixels, labelled, predicted in tiles:
        tinted = pixels // 2
        for channel, masks in ((1, labelled), (0, predicted)):
            for mask in masks:
                tinted[mask.place][mask.bitmap, channel] = 255
        pictures.append(np.asarray(Image.fromarray(tinted).resize((512, 512))))
    return chip_sheet(np.stack(pictures))


def chip_sheet(chips: Images) -> bytes:
    """Draws chips side by side, in rows."""
    images = np.asarray(chips)
    pitch = images.shape[1] + 2
    columns = min(len(images), max(2, _SHEET_WIDTH_PX // pitch // 2 * 2))
    rows = math.ceil(len(images) / columns)
    sheet = Image.new("RGB", (columns * pitch, rows * pitch), "white")
    for number, image in enumerate(images):
        row, column = divmod(number, columns)
        sheet.paste(Image.fromarray(image), (column * pitch, row * pitch))
    with io.BytesIO() as file:
        sheet.save(file, "PNG")
        return file.getvalue()


def as_png(figure: Figure) -> bytes:
    with io.BytesIO() as file:
        figure.savefig(file, format="png", dpi=100)
        return file.getvalue()


def _literal(text: str) -> str:
    """Escapes dollar signs, between which Matplotlib would read mathematics."""
    return text.replace("$", r"\$")
