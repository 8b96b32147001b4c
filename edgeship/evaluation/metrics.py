"""How well scores separate labelled chips."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.datasets.chips import Images
from edgeship.engines.protocol import Engine, Outputs
from edgeship.geometry import Floats

Labels = NDArray[np.bool_]


@dataclass(frozen=True)
class ChipMetrics:
    """A classifier's figures. Rates are fractions, and `auc` is None with only one class."""

    loss: float
    tp: int
    fp: int
    tn: int
    fn: int
    accuracy: float
    balanced_accuracy: float
    precision: float
    recall: float
    auc: float | None
    f1: float


def chip_metrics(labels: Labels, scores: Floats, threshold: float) -> ChipMetrics:
    tn, fp, fn, tp = np.bincount(2 * labels + (scores >= threshold), minlength=4).tolist()
    likelihoods = np.clip(np.where(labels, scores, 1 - scores.astype(float)), 1e-7, 1)
    auc = None
    if tp + fn and tn + fp:
        false_rates, true_rates, _ = roc_curve(labels, scores)
        auc = float(np.trapezoid(true_rates, false_rates))
    return ChipMetrics(
        loss=float(-np.log(likelihoods).mean()),
        tp=tp,
        fp=fp,
        tn=tn,
        fn=fn,
        accuracy=(tp + tn) / len(labels),
        balanced_accuracy=(tp / max(1, tp + fn) + tn / max(1, tn + fp)) / 2,
        precision=tp / max(1, tp + fp),
        recall=tp / max(1, tp + fn),
        auc=auc,
        f1=2 * tp / max(1, 2 * tp + fp + fn),
    )


def roc_curve(labels: Labels, scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Returns the false and true positive rates, and their thresholds from the highest down."""
    thresholds, rank = np.unique(-scores, return_inverse=True)
    false_rates, true_rates = (
        np.cumsum(np.bincount(rank[part] + 1, minlength=len(thresholds) + 1)) / (part.sum() or 1)
        for part in (~labels, labels)
    )
    return false_rates, true_rates, np.concatenate([[np.inf], -thresholds])


def threshold_for_best_f1(labels: Labels, scores: Floats) -> float:
    false_rates, true_rates, thresholds = roc_curve(labels, scores)
    hits = true_rates * labels.sum()
    return float(
        thresholds[np.argmax(hits / (hits + false_rates * (~labels).sum() + labels.sum()))]
    )


def threshold_for_recall(labels: Labels, scores: Floats, recall: float) -> float:
    """Returns the highest threshold that finds at least this share of the positives."""
    _, true_rates, thresholds = roc_curve(labels, scores)
    return float(thresholds[np.argmax(true_rates >= recall)])


def chip_outputs(engine: Engine, images: Images) -> Outputs:
    """Runs an engine on chips in batches, and returns each output with a row for each chip.

    A dense stage finds exactly one window in a chip.
    """
    batch = max(1, engine.batch * 80 * 80 // (images.shape[1] * images.shape[2]))
    parts = [engine.run(np.asarray(images[i : i + batch])) for i in range(0, len(images), batch)]
    return {
        name: np.concatenate([p[name] for p in parts]).reshape(len(images), -1) for name in parts[0]
    }


def chip_scores(engine: Engine, images: Images) -> Floats:
    return chip_outputs(engine, images)["score"][:, 0]
