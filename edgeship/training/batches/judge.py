"""The chips that the judge learns from.

It will only ever see what the verifier passes on. So its negatives are the verifier's mistakes,
and its positives are most often the ships that the verifier doubts.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from edgeship.engines.protocol import sigmoid
from edgeship.geometry import Box, Floats, Pixels, Point, decode
from edgeship.scan.chips import cut_chips, cuts_at
from edgeship.scan.screeners import find_peaks
from edgeship.training.batches.cascade import CHIPS_A_SHEET, HardExamples, real_chips
from edgeship.training.batches.mining import LogitFunction
from edgeship.training.batches.targets import MEASURED, NEGATIVE, POSITIVE, WindowGrid
from edgeship.training.recipe import Mix
from edgeship.training.synthesis.labelled_pictures import LabelledPicture
from edgeship.training.synthesis.materials import Materials

Example = tuple[Pixels, Floats]

BATCH = 64
_SHUFFLED = 8 * BATCH
_FAINTEST_ALARM = 0.008
_ALARMS_A_PICTURE = 4
_CLEAR_ALARM = 0.05  # fainter ones are kept in proportion to their scores
_SURE_SHIPS_KEPT = 0.4
# From this length, in chips, a ship or a false alarm is also seen at half scale.
_LONG = 0.4
_WIDE_SHARE = 0.6
# The verifier places a ship well across its hull, but may be this share of its length off along it.
_SLACK = 0.2
# The `centred_px` and `nearby_px` of a chip at full and at half scale. They are tight, so that a
# pier or a shadow beside a hull does not pass for it.
_TOLERANCES_PX = {1: (6.0, 11.0), 2: (3.8, 6.5)}
_ABEAM_SHARE = 0.25


def judge_batches(
    rng: Generator,
    batches_of_pictures: Iterator[list[LabelledPicture]],
    materials: Materials,
    verifier: LogitFunction,
    grid: WindowGrid,
    mix: Mix,
    hard: HardExamples,
) -> Iterator[Example]:
    """Yields endless batches of chips and targets. `verifier` gives every window's logits."""
    waiting: list[Example] = []
    for pictures in batches_of_pictures:
        maps = verifier(np.stack([picture.pixels for picture in pictures]))
        for picture, logits in zip(pictures, maps, strict=True):
            waiting += examples(rng, picture, logits, grid)
        count = mix.chip_sheets * CHIPS_A_SHEET
        for chip, target in real_chips(rng, materials, grid, hard, count):
            waiting.append((chip, _evenly_weighted(target[None, None], 1)))
        while len(waiting) >= _SHUFFLED:
            chosen = [waiting.pop(rng.integers(len(waiting))) for _ in range(BATCH)]
            chips, targets = zip(*chosen, strict=True)
            yield np.stack(chips), np.stack(targets)


def examples(
    rng: Generator, picture: LabelledPicture, logits: Floats, grid: WindowGrid
) -> Iterator[Example]:
    """Yields the chips to learn from in one picture, chosen by the verifier's `logits`."""
    size = grid.size_px
    margin = size // 2  # for the wide chips, which would otherwise nearly all have a black edge
    padded = cv2.copyMakeBorder(picture.pixels, *[margin] * 4, cv2.BORDER_REFLECT)
    scores = sigmoid(logits[..., 0])
    places = [
        *_ship_places(rng, picture, scores, grid),
        *_false_alarm_places(rng, picture, logits, scores, grid),
    ]
    for (x, y), length_px in places:
        centre = np.clip(np.rint([x, y]), margin, len(picture.pixels) - margin).astype(np.int64)
        is_wide = length_px > _LONG * size and rng.random() < _WIDE_SHARE
        shrink = 2 if is_wide else 1
        chip = cut_chips(padded, cuts_at(centre[None] + margin, size, shrink), size)[0]
        to_chip = np.column_stack([np.eye(2) / shrink, margin - centre / shrink])
        labelled = replace(picture.with_labels_warped(to_chip), pixels=chip)
        target = WindowGrid(size, size, *_TOLERANCES_PX[shrink], _SLACK).targets(labelled)
        if target[..., [POSITIVE, NEGATIVE, MEASURED]].any():
            yield chip, _evenly_weighted(target, picture.negative_weight)


def _ship_places(
    rng: Generator, picture: LabelledPicture, scores: Floats, grid: WindowGrid
) -> Iterator[tuple[Point, float]]:
    """Yields places near some ships' centres, and a few abeam, each with the ship's length."""
    centres = grid.centres(len(picture.pixels))
    for ship in picture.ships:
        columns, rows = (np.abs(centres - at) < grid.stride_px for at in (ship.x_px, ship.y_px))
        if not (columns.any() and rows.any()):
            continue
        doubt = 1 - scores[np.ix_(rows, columns)].max()
        is_measured = not math.isnan(ship.axis_deg)
        hull = ship if is_measured else Box(ship.x_px, ship.y_px, 0, 0, 0)
        is_long = hull.length_px > _LONG * grid.size_px
        for _ in range(2 if is_long else 1):
            if rng.random() < _SURE_SHIPS_KEPT + doubt:
                spread = rng.choice([0.6, 1, 2]) * np.array([2 + 0.07 * hull.length_px, 1.7])
                yield hull.point(*rng.normal(0, spread)), hull.length_px
        if is_long and rng.random() < _ABEAM_SHARE:
            along = rng.normal(0, 6)
            across = rng.choice([-1, 1]) * rng.uniform(13, 22)
            yield hull.point(along, across), hull.length_px


def _false_alarm_places(
    rng: Generator, picture: LabelledPicture, logits: Floats, scores: Floats, grid: WindowGrid
) -> Iterator[tuple[Point, float]]:
    """Yields the verifier's worst false alarms, each with the length that it estimates.

    Other frames will bring other mistakes, so a few places are random, most of them on land.
    """
    wrong = np.pad(scores * (grid.targets(picture)[..., NEGATIVE] > 0), ((1, 1), (0, 0)))
    columns, rows = (find_peaks(wrong, _FAINTEST_ALARM) - (0, 1)).T
    centres = grid.centres(len(picture.pixels))
    for at in np.argsort(-scores[rows, columns])[:_ALARMS_A_PICTURE]:
        if rng.uniform(0, _CLEAR_ALARM) > scores[rows[at], columns[at]]:
            continue
        dx, dy, length_px, *_ = decode(logits[rows[at], columns[at], 1:]).tolist()
        moved = rng.uniform(0, 1)  # all the way, it would often end on the ship that it saw
        yield (centres[columns[at]] + moved * dx, centres[rows[at]] + moved * dy), length_px
    x, y = rng.choice(centres, 2)
    if rng.random() < (0.4 if picture.taken[int(y), int(x)] else 0.1):
        yield (x, y), rng.uniform(0, grid.size_px)


def _evenly_weighted(target: Floats, negative_weight: float) -> Floats:
    """Gives a chip a ship's whole weight, which a dense target shares among its windows."""
    weights = (target[..., [POSITIVE, NEGATIVE, MEASURED]] > 0) * (1, negative_weight, 1)
    return np.concatenate([weights, target[..., MEASURED + 1 :]], axis=-1, dtype=np.float32)
