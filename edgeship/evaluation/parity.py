"""Drift: how far each engine and precision strays from the Keras reference."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgeship.bundle import Bundle, Stage
from edgeship.console import track
from edgeship.datasets.chips import Images
from edgeship.engines import CPU_ENGINES, ENGINE_SPECS, GPU_ENGINES, open_engine, stored_precision
from edgeship.engines.protocol import Outputs
from edgeship.errors import BrokenEngineError, EngineError
from edgeship.evaluation.metrics import Labels, chip_metrics, chip_outputs
from edgeship.frames.opening import FrameLike
from edgeship.geometry import Floats
from edgeship.reports.records import Detection
from edgeship.scan.detector import Detector
from edgeship.scan.predictors import open_predictor


@dataclass(frozen=True)
class DriftBudget:
    """The most drift that a precision may have.

    It limits the largest difference in a score, the share of decisions flipped, and the accuracy
    lost. `mask_flips` is a share of the pixels in either mask, since nearly all others are plain
    water.
    """

    difference: float = 1.0
    flips: float = 1.0
    accuracy_loss: float = 1.0
    mask_flips: float = 1.0


_INT8 = DriftBudget(flips=0.005, accuracy_loss=0.0025, mask_flips=0.05)
BUDGETS = {
    "fp32": DriftBudget(difference=1e-3),
    "fp16": DriftBudget(flips=0.001, mask_flips=0.01),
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
    """The drift of one stage on one engine.

    flips: how many decisions, or pixels of a U-Net's masks, differ from the reference's.
    ships: on frames, how many ships the reference detects.
    near_threshold: how many of the ships gained or lost scored too near the threshold to count.
    others_allowed: how many other ships may be gained or lost within the budget.
    forgiven: why the ships that were gained or lost are within budget.
    fault: what is over budget.
    skipped: why the engine did not run.
    """

    stage: str
    engine: str
    precision: str
    max_difference: float | None = None
    mean_difference: float | None = None
    flips: int | None = None
    accuracy_change: float | None = None
    f1_change: float | None = None
    auc_change: float | None = None
    ships: int | None = None
    ships_gained: int | None = None
    ships_lost: int | None = None
    near_threshold: int | None = None
    others_allowed: int | None = None
    forgiven: str | None = None
    fault: str | None = None
    skipped: str | None = None

    @property
    def title(self) -> str:
        return f"the {self.stage} in {self.precision} on {self.engine}"

    def row(self) -> dict[str, Any]:
        """Returns the figures as a table's row, with a verdict in place of the explanations."""
        explanations = ("forgiven", "fault", "skipped")
        figures = {name: value for name, value in vars(self).items() if name not in explanations}
        return figures | {"within_budget": not self.fault}


def engine_choices(engines: Collection[str] | None = None) -> list[tuple[str, str]]:
    """Lists every (engine, precision) that might be compared with Keras."""
    names = GPU_ENGINES + CPU_ENGINES if engines is None else engines
    return [(name, precision) for name in names for precision in ENGINE_SPECS[name].precisions]


def chip_drifts(
    bundle: Bundle,
    images: Images,
    labels: Labels,
    engines: Collection[str] | None = None,
    reference_engine: str = "keras",
) -> list[Drift]:
    """Measures every stage on every engine and precision, on labelled chips."""
    drifts = []
    for stage in track(list(bundle.stages.values()), "Comparing engines"):
        reference = chip_outputs(open_engine(bundle, stage, reference_engine, "fp32"), images)
        drifts += stage_drifts(bundle, stage, reference, images, labels, engine_choices(engines))
    return drifts


def stage_drifts(
    bundle: Bundle,
    stage: Stage,
    reference: Outputs,
    images: Images,
    labels: Labels,
    choices: Iterable[tuple[str, str]],
) -> list[Drift]:
    """Measures one stage on each (engine, precision), against the `reference` outputs."""
    drifts = []
    for name, precision in choices:
        blank = Drift(stage.name, name, precision)
        if (stored := stored_precision(bundle, stage, precision)) != precision:
            reason = f"The {stage.name} of {bundle.name} is kept in {stored}, not {precision}."
            drifts.append(replace(blank, skipped=reason))
            continue
        try:
            outputs = chip_outputs(open_engine(bundle, stage, name, precision), images)
            drifts.append(compare_outputs(blank, stage, reference, outputs, labels))
        except EngineError as error:
            drifts.append(_unmeasured(blank, error))
    return drifts


def compare_outputs(
    blank: Drift, stage: Stage, expected: Outputs, got: Outputs, labels: Labels
) -> Drift:
    """Fills in a `blank` drift from the reference's outputs and an engine's."""
    reference, scores = expected["score"].ravel(), got["score"].ravel()
    budget = BUDGETS[blank.precision]
    is_positive = reference >= stage.threshold
    differences = np.abs(np.nan_to_num(scores - reference, nan=1))
    largest, mean = float(differences.max()), float(differences.mean())
    drift = replace(blank, max_difference=largest, mean_difference=mean)
    if stage.kind == "unet":
        drift, faults = _compare_masks(drift, is_positive, scores >= stage.threshold)
    else:
        drift, faults = _compare_decisions(drift, stage, reference, scores, labels)
    if largest > budget.difference:
        faults.append(f"differs by up to {largest:.3g}, over {budget.difference:g}")
    if mean > _MEAN_DIFFERENCE:
        faults.append(f"differs by {mean:.3g} on average, over {_MEAN_DIFFERENCE}")
    if "geometry" in expected and is_positive.any():
        off = np.abs(got["geometry"] - expected["geometry"])[is_positive].mean(axis=0).max()
        if not off <= _GEOMETRY_DIFFERENCE:
            faults.append(
                f"is {off:.3g} off in a geometry code on average, over {_GEOMETRY_DIFFERENCE}"
            )
    return replace(drift, fault=" and ".join(faults) or None)


def _compare_decisions(
    drift: Drift, stage: Stage, reference: Floats, scores: Floats, labels: Labels
) -> tuple[Drift, list[str]]:
    budget = BUDGETS[drift.precision]
    faults = []
    flipped = (scores >= stage.threshold) != (reference >= stage.threshold)
    before, after = (chip_metrics(labels, s, stage.threshold) for s in (reference, scores))
    # An early stage's threshold is set far down, among negatives that the next will reject anyway.
    # What matters there is the positives that it loses.
    if stage.passes_on:
        count = int(labels.sum())
        flips = int(flipped[labels].sum())
        lost = before.tp - after.tp
    else:
        count = len(labels)
        flips = int(flipped.sum())
        lost = before.tp + before.tn - after.tp - after.tn
    if flips > _allowed_count(budget.flips, count):
        faults.append(f"flips {flips / count:.2%} of decisions, over {budget.flips:.2%}")
    if lost > _allowed_count(budget.accuracy_loss, count):
        most = 100 * budget.accuracy_loss
        faults.append(f"loses {100 * lost / count:.2f} points of accuracy, over {most:g}")
    drift = replace(
        drift,
        flips=flips,
        accuracy_change=after.accuracy - before.accuracy,
        f1_change=after.f1 - before.f1,
        auc_change=None if after.auc is None or before.auc is None else after.auc - before.auc,
    )
    return drift, faults


def _compare_masks(drift: Drift, expected_mask: Labels, mask: Labels) -> tuple[Drift, list[str]]:
    flips, count = int((expected_mask != mask).sum()), int((expected_mask | mask).sum())
    share = BUDGETS[drift.precision].mask_flips
    faults = []
    if flips > _allowed_count(share, count):
        faults.append(f"flips {flips / count:.1%} of the masks' pixels, over {share:.0%}")
    return replace(drift, flips=flips), faults


def _allowed_count(share: float, count: int) -> int:
    """Returns a share of a count, rounded up.

    Otherwise one chip on the threshold would fail any small set.
    """
    return math.ceil(round(share * count, 9))


def frame_drifts(
    bundle: Bundle,
    frames: Sequence[FrameLike],
    engines: Collection[str] | None = None,
    reference_engine: str = "keras",
) -> list[Drift]:
    """Measures the whole pipeline on each engine.

    Only ships well clear of the threshold make a fault.
    """

    def detections(engine: str, precision: str) -> list[Sequence[Detection]]:
        detector = open_predictor(bundle.path, engine, precision)
        return [detector.detect(frame).detections for frame in frames]

    reference = detections(reference_engine, "fp32")
    if not any(reference):
        return [_nothing_to_compare(Drift("pipeline", reference_engine, "fp32"), bundle)]
    drifts = []
    for name, precision in engine_choices(engines):
        blank = Drift("pipeline", name, precision)
        try:
            detected = detections(name, precision)
        except EngineError as error:
            drifts.append(_unmeasured(blank, error))
            continue
        drifts.append(compare_ships(blank, bundle.last_stage.threshold, reference, detected))
    return drifts


def compare_ships(
    blank: Drift,
    threshold: float,
    reference: Sequence[Sequence[Detection]],
    detected: Sequence[Sequence[Detection]],
) -> Drift:
    """Fills in a `blank` drift from each frame's detections by the reference and by an engine."""
    pairs = list(zip(reference, detected, strict=True))
    total = sum(map(len, reference))
    lost = [ship for before, after in pairs for ship in _unmatched(before, after)]
    gained = [ship for before, after in pairs for ship in _unmatched(after, before)]
    near_score = min(threshold + _SHIP_MARGIN, (1 + threshold) / 2)
    near = sum(ship.score <= near_score for ship in lost + gained)
    clear = len(lost + gained) - near
    allowed = math.floor(_SHIP_SHARE * total)
    drift = replace(blank, ships=total, ships_gained=len(gained), ships_lost=len(lost))
    drift = replace(drift, near_threshold=near, others_allowed=allowed)
    changes = f"loses {len(lost)} of {total} ships and gains {len(gained)}"
    share = f"the {allowed} ({_SHIP_SHARE:.0%}) that may change"
    if clear > allowed:
        return replace(
            drift, fault=f"{changes}, {clear} of them clear of the threshold, over {share}"
        )
    reasons = []
    if near:
        reasons.append(
            f"{near} scored at most {near_score:.3g}, near the threshold of {threshold:g}"
        )
    if clear:
        reasons.append(f"{clear} scored over {near_score:.3g}, within {share} whatever their score")
    return replace(drift, forgiven=f"{changes}: {'; '.join(reasons)}" if reasons else None)


def skipping_drift(bundle: Bundle, name: str, frames: Iterable[FrameLike]) -> Drift:
    """Measures what the native screener changes by skipping plain water, which must be nothing."""
    try:
        dense, skipping = (Detector(bundle.path, "native", skip_water=on) for on in (False, True))
    except EngineError as error:
        return _unmeasured(Drift(name, "native", "int8"), error)
    pairs = [
        (dense.detect(frame).detections, skipping.detect(frame).detections) for frame in frames
    ]
    lost = sum(len(_unmatched(before, after)) for before, after in pairs)
    gained = sum(len(_unmatched(after, before)) for before, after in pairs)
    total = sum(len(before) for before, _ in pairs)
    drift = Drift(name, "native", "int8", ships=total, ships_gained=gained, ships_lost=lost)
    if not total:
        return _nothing_to_compare(drift, bundle)
    fault = f"gains {gained} and loses {lost} of {total} ships" if gained or lost else None
    return replace(drift, fault=fault)


def _nothing_to_compare(blank: Drift, bundle: Bundle) -> Drift:
    fault = (
        f"finds no {bundle.label}, so nothing could be lost. Give --data with frames and chips in "
        "which the model finds some"
    )
    return replace(blank, ships=0, fault=fault)


def _unmatched(ships: Sequence[Detection], others: Sequence[Detection]) -> list[Detection]:
    """Returns the `ships` that have no partner among the `others`.

    The closest are paired off first, and each only once, so that one hull cannot stand for two.
    """
    first, second = (np.reshape([(d.x_px, d.y_px) for d in ds], (-1, 2)) for ds in (ships, others))
    gaps = np.linalg.norm(first[:, None] - second, axis=-1)
    left = dict(enumerate(ships))
    free = set(range(len(others)))
    for one, other in sorted(np.argwhere(gaps <= _SAME_SHIP_PX).tolist(), key=lambda at: gaps[*at]):
        if one in left and other in free:
            del left[one]
            free.remove(other)
    return list(left.values())


def _unmeasured(blank: Drift, error: EngineError) -> Drift:
    """Fills in the drift of an engine that did not run: skipped if absent, a fault if broken."""
    if isinstance(error, BrokenEngineError):
        return replace(blank, fault=f"fails at start-up. {error}".rstrip("."))
    return replace(blank, skipped=str(error))
