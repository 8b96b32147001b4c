"""Drift: how far each engine and precision strays from the Keras reference."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgeship.bundle import Bundle, Stage
from edgeship.console import track
from edgeship.engines import CPU_ENGINES, GPU_ENGINES, KINDS, open_engine
from edgeship.engines.protocol import Outputs
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.evaluation.metrics import Labels, chip_metrics, chip_outputs
from edgeship.frames.opening import FrameLike
from edgeship.geometry import Pixels
from edgeship.reports.records import Detection
from edgeship.scan.detector import Detector


@dataclass(frozen=True)
class Budget:
    """The largest difference in a score, and the shares of decisions flipped and accuracy lost."""

    difference: float = 1.0
    flips: float = 1.0
    accuracy_loss: float = 1.0


_INT8 = Budget(flips=0.005, accuracy_loss=0.0025)
BUDGETS = {
    "fp32": Budget(difference=1e-3),
    "fp16": Budget(flips=0.001),
    "int8": _INT8,
    "int8-trt": _INT8,
}
# No engine may be this far off on average, even if no decision happens to flip.
_MEAN_DIFFERENCE = 0.05
# That is 8% of a length, 2° of an axis, or two thirds of a pixel.
_GEOMETRY_DIFFERENCE = 0.08
# On whole frames, a ship that scores this close to the threshold may fall on either side of it.
_SHIP_MARGIN = 0.1
# Of the others, this share may change: a peak that moves by one window can find or lose a ship or
# a moored pair, whatever their scores.
_SHIP_SHARE = 0.05
_SAME_SHIP_PX = 16


@dataclass(frozen=True)
class Drift:
    """One stage on one engine. `fault` says what is over budget; `skipped`, why it did not run."""

    stage: str
    engine: str
    precision: str
    max_difference: float | None = None
    mean_difference: float | None = None
    flips: int | None = None
    accuracy_change: float | None = None
    f1_change: float | None = None
    auc_change: float | None = None
    ships_gained: int | None = None
    ships_lost: int | None = None
    fault: str | None = None
    skipped: str | None = None

    @property
    def title(self) -> str:
        return f"the {self.stage} in {self.precision} on {self.engine}"

    def row(self) -> dict[str, Any]:
        """For a table, where a verdict stands in for the explanations."""
        figures = {
            name: value for name, value in vars(self).items() if name not in ("fault", "skipped")
        }
        return figures | {"within_budget": not self.fault}


def candidates(engines: Collection[str] | None = None) -> list[tuple[str, str]]:
    """Every (engine, precision) that might be compared with Keras."""
    names = GPU_ENGINES + CPU_ENGINES if engines is None else engines
    return [(name, precision) for name in names for precision in KINDS[name].precisions]


def chip_drifts(
    bundle: Bundle,
    images: Pixels,
    labels: Labels,
    engines: Collection[str] | None = None,
    reference_engine: str = "keras",
) -> list[Drift]:
    drifts = []
    for stage in track(list(bundle.stages.values()), "Comparing engines"):
        reference = chip_outputs(open_engine(bundle, stage, reference_engine, "fp32"), images)
        for name, precision in candidates(engines):
            blank = Drift(stage.name, name, precision)
            try:
                outputs = chip_outputs(open_engine(bundle, stage, name, precision), images)
                drifts.append(compare(blank, stage, reference, outputs, labels))
            except EngineError as error:
                drifts.append(_unmeasured(blank, error))
    return drifts


def compare(blank: Drift, stage: Stage, expected: Outputs, got: Outputs, labels: Labels) -> Drift:
    reference, scores = expected["score"].ravel(), got["score"].ravel()
    budget, count = BUDGETS[blank.precision], len(labels)
    differences = np.abs(np.nan_to_num(scores - reference, nan=1))
    flipped = (scores >= stage.threshold) != (reference >= stage.threshold)
    before, after = (chip_metrics(labels, s, stage.threshold) for s in (reference, scores))
    # A screener's threshold is set far down, among negatives that the verifier will reject anyway.
    # What matters there is the positives that it loses.
    if stage.name == "screener":
        flips, lost = int(flipped[labels].sum()), before.tp - after.tp
        count = max(1, int(labels.sum()))
    else:
        flips, lost = int(flipped.sum()), before.tp + before.tn - after.tp - after.tn
    ships = reference >= stage.threshold
    geometry = 0.0
    if "geometry" in expected and ships.any():
        geometry = np.abs(got["geometry"] - expected["geometry"])[ships].mean(axis=0).max()
    faults = {
        f"is {geometry:.3g} off in a geometry code on average, over {_GEOMETRY_DIFFERENCE}": (
            not geometry <= _GEOMETRY_DIFFERENCE
        ),
        f"differs by up to {differences.max():.3g}, over {budget.difference:g}": (
            differences.max() > budget.difference
        ),
        f"differs by {differences.mean():.3g} on average, over {_MEAN_DIFFERENCE}": (
            differences.mean() > _MEAN_DIFFERENCE
        ),
        f"flips {flips / count:.2%} of decisions, over {budget.flips:.2%}": (
            flips > _allowed(budget.flips, count)
        ),
        f"loses {100 * lost / count:.2f} points of accuracy, over {100 * budget.accuracy_loss:g}": (
            lost > _allowed(budget.accuracy_loss, count)
        ),
    }
    return replace(
        blank,
        max_difference=float(differences.max()),
        mean_difference=float(differences.mean()),
        flips=flips,
        accuracy_change=after.accuracy - before.accuracy,
        f1_change=after.f1 - before.f1,
        auc_change=None if after.auc is None or before.auc is None else after.auc - before.auc,
        fault=" and ".join(text for text, over in faults.items() if over) or None,
    )


def _allowed(share: float, count: int) -> int:
    """Rounded up to whole chips, or one chip on the threshold would fail any small set."""
    return math.ceil(round(share * count, 9))


def frame_drifts(
    bundle: Bundle,
    frames: Sequence[FrameLike],
    engines: Collection[str] | None = None,
    reference_engine: str = "keras",
) -> list[Drift]:
    """The whole pipeline on each engine. Only ships well clear of the threshold make a fault."""
    threshold = bundle.stage("verifier").threshold

    def detections(engine: str, precision: str) -> list[Sequence[Detection]]:
        detector = Detector(bundle.path, engine, precision)
        return [detector.detect(frame).detections for frame in frames]

    reference, drifts = detections(reference_engine, "fp32"), []
    for name, precision in candidates(engines):
        blank = Drift("pipeline", name, precision)
        try:
            pairs = list(zip(reference, detections(name, precision), strict=True))
        except EngineError as error:
            drifts.append(_unmeasured(blank, error))
            continue
        lost = [ship for before, after in pairs for ship in _missing(before, after)]
        gained = [ship for before, after in pairs for ship in _missing(after, before)]
        clear = sum(
            ship.score > min(threshold + _SHIP_MARGIN, (1 + threshold) / 2)
            for ship in lost + gained
        )
        allowed = math.floor(_SHIP_SHARE * sum(map(len, reference)))
        fault = f"gains or loses {clear} ships clear of the threshold" if clear > allowed else None
        drifts.append(replace(blank, ships_gained=len(gained), ships_lost=len(lost), fault=fault))
    return drifts


def _missing(ships: Sequence[Detection], others: Sequence[Detection]) -> list[Detection]:
    places = np.array([(other.x_px, other.y_px) for other in others]).reshape(-1, 2)
    return [
        ship
        for ship in ships
        if not (np.hypot(*(places - (ship.x_px, ship.y_px)).T) <= _SAME_SHIP_PX).any()
    ]


def _unmeasured(blank: Drift, error: EngineError) -> Drift:
    """An engine that is absent is skipped; one that is here and wrong has failed."""
    if isinstance(error, BrokenEngineError):
        return replace(blank, fault=f"fails at start-up. {error}".rstrip("."))
    return replace(blank, skipped=str(error))
