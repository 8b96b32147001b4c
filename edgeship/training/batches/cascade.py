"""The batches on which a screener and its verifier learn."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from edgeship.datasets.painting import one_of
from edgeship.geometry import Floats, Pixels, Point
from edgeship.training.batches.targets import MEASURED, NEGATIVE, POSITIVE, TARGET_CHANNELS, Grid
from edgeship.training.recipe import Mix
from edgeship.training.synthesis import weather
from edgeship.training.synthesis.backdrops import Backdrop, cut
from edgeship.training.synthesis.materials import Materials
from edgeship.training.synthesis.photographs import flip
from edgeship.training.synthesis.synthesiser import Synthesiser

Spot = tuple[Backdrop, Point]

_CHIPS_ACROSS = 3
CHIPS_A_SHEET = _CHIPS_ACROSS**2
_CHIP_SHIFT_PX = 4
# Making a picture costs about as much as learning from it, so each is shown a few times.
_POOL_SIZE, _FIRST_PICTURES, _FRESH_SHARE = 600, 30, 0.3


@dataclass(frozen=True)
class HardExamples:
    """What the last mining found worth seeing often: odds for each chip, and places in frames.

    `spots` is by the name of the frames in `Materials`.
    """

    chip_odds: Floats
    spots: Mapping[str, Sequence[Spot]]


def batches(
    rng: Generator, synthesiser: Synthesiser, grid: Grid, mix: Mix, hard: HardExamples
) -> Iterator[tuple[Pixels, Floats]]:
    """Pictures and the targets of all their windows, without end."""
    materials = synthesiser.materials
    for batch in pictures(rng, synthesiser, grid, mix, hard):
        examples = [(picture.pixels, grid.targets(picture)) for picture in batch]
        for _ in range(mix.chip_sheets if materials.chips else 0):
            examples.append(_sheet(real_chips(rng, materials, grid, hard, CHIPS_A_SHEET), grid))
        images, targets = zip(*examples, strict=True)
        yield np.stack(images), np.stack(targets)


def pictures(
    rng: Generator, synthesiser: Synthesiser, grid: Grid, mix: Mix, hard: HardExamples
) -> Iterator[list[Backdrop]]:
    """Batches of labelled pictures, without end. A source with no material yields to composites."""
    size, materials = _CHIPS_ACROSS * grid.size_px, synthesiser.materials
    enlargement = max(1, synthesiser.model.enlargement)  # coarse pictures cost more to paint
    pooled = partial(_pooled, rng, _FRESH_SHARE / enlargement)
    composite = pooled(lambda: synthesiser.composite(rng, size))

    def real(name: str, populated: float = 0, most_berths: int = 0) -> Callable[[], Backdrop]:
        frames, spots = getattr(materials, name), hard.spots[name]

        def piece() -> Backdrop:
            is_hard = spots and rng.random() < 0.75
            frame, near = one_of(rng, spots) if is_hard else (one_of(rng, frames), None)
            return cut(rng, frame, size, near)

        def with_ships() -> Backdrop:
            return synthesiser.populated(rng, piece(), int(rng.integers(most_berths + 1)))

        painted = _pooled(rng, 1 / enlargement**2, with_ships)
        return (lambda: painted() if rng.random() < populated else piece()) if frames else composite

    sources = [
        *[composite] * mix.composites,
        *[pooled(lambda: synthesiser.terminal(rng, size))] * mix.terminals,
        *[pooled(lambda: synthesiser.boats(rng, size))] * mix.boats,
        *[real("lands")] * mix.land,
        *[real("scenes", 0.6, most_berths=3)] * mix.scenes,
        *[real("coarse_ports", 0.15)] * mix.coarse_ports,
        *[real("coarse_ports", 1, most_berths=3)] * mix.coarse_quays,
        *[real("coarse_seas", 0.6)] * mix.coarse_seas,
    ]
    while True:
        yield [synthesiser.photograph(rng, source()) for source in sources]


def real_chips(
    rng: Generator, materials: Materials, grid: Grid, hard: HardExamples, count: int
) -> Iterator[tuple[Pixels, Floats]]:
    """So many of the chips, if there are any, and the target of each."""
    chosen = rng.choice(len(materials.chips), count, p=hard.chip_odds) if materials.chips else ()
    for number in chosen:
        ship, chip = materials.chip_ships[number], _varied_chip(rng, materials, number)
        target = grid.targets(chip)[0, 0]
        # A chip's own label stands even where its outline lies a little off centre.
        target[[POSITIVE, NEGATIVE]] = (1.5, 0) if ship else (0, 2)
        target[MEASURED] *= bool(ship and ship.length_px > 0)
        yield chip.pixels, target


def _varied_chip(rng: Generator, materials: Materials, number: int) -> Backdrop:
    """One of the chips, flipped, a little off centre, and most often in other colours."""
    shift, ship, size = _CHIP_SHIFT_PX, materials.chip_ships[number], len(materials.chips[number])
    left, top = rng.integers(2 * shift + 1, size=2)
    padded = cv2.copyMakeBorder(materials.chips[number], *[shift] * 4, cv2.BORDER_REFLECT)
    moved = np.array([[1, 0, shift - left], [0, 1, shift - top]], float)
    pixels = padded[top : top + size, left : left + size]
    chip = flip(rng, Backdrop(pixels, pixels[..., 0], (ship.warped(moved),) if ship else ()))
    change = one_of(rng, (weather.recolour, weather.degrade, None))
    return replace(chip, pixels=change(rng, chip.pixels)) if change else chip


def _pooled(
    rng: Generator, fresh_share: float, make: Callable[[], Backdrop]
) -> Callable[[], Backdrop]:
    pool: list[Backdrop] = []

    def draw() -> Backdrop:
        if rng.random() < max(fresh_share, 1 - len(pool) / _FIRST_PICTURES):
            pool.append(make())
            del pool[:-_POOL_SIZE]
            return pool[-1]
        return one_of(rng, pool)

    return draw


def _sheet(chips: Iterable[tuple[Pixels, Floats]], grid: Grid) -> tuple[Pixels, Floats]:
    """Chips side by side. Only the windows that coincide with a chip have a target."""
    size, step = grid.size_px, grid.size_px // grid.stride_px
    sheet = np.zeros((_CHIPS_ACROSS * size, _CHIPS_ACROSS * size, 3), np.uint8)
    windows = len(grid.centres(len(sheet)))
    targets = np.zeros((windows, windows, TARGET_CHANNELS), np.float32)
    places = np.ndindex(_CHIPS_ACROSS, _CHIPS_ACROSS)
    for (row, column), (chip, target) in zip(places, chips, strict=True):
        sheet[row * size : (row + 1) * size, column * size : (column + 1) * size] = chip
        targets[row * step, column * step] = target
    return sheet, targets
