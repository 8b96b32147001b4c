"""The batches on which a screener and its verifier learn."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from edgeship.datasets.painting import one_of
from edgeship.geometry import Floats, Pixels, Point
from edgeship.training.batches.targets import (
    MEASURED,
    NEGATIVE,
    POSITIVE,
    TARGET_CHANNELS,
    WindowGrid,
)
from edgeship.training.recipe import Mix
from edgeship.training.synthesis import weather
from edgeship.training.synthesis.augmentation import flip
from edgeship.training.synthesis.labelled_pictures import LabelledPicture, random_square
from edgeship.training.synthesis.materials import Materials
from edgeship.training.synthesis.synthesiser import Synthesiser

Spot = tuple[LabelledPicture, Point]

_CHIPS_ACROSS = 3
CHIPS_A_SHEET = _CHIPS_ACROSS**2
_CHIP_SHIFT_PX = 4
# Making a picture costs about as much as learning from it, so each is shown a few times.
_POOL_SIZE = 600
_FIRST_PICTURES = 30
_FRESH_SHARE = 0.3


@dataclass(frozen=True)
class HardExamples:
    """The examples that the last mining found hard, and which are therefore shown more often.

    `chip_probabilities` has each chip's chance of being drawn. `spots` holds the places of false
    alarms and of labelled ships, under the name that their frames have in `Materials`.
    """

    chip_probabilities: Floats
    spots: Mapping[str, Sequence[Spot]]


def batches_for_stacks(
    rng: Generator, synthesiser: Synthesiser, grid: WindowGrid, mix: Mix, hard: HardExamples
) -> Iterator[tuple[Pixels, Floats]]:
    """Yields endless batches for the screener and the verifier, with a target for every window."""
    materials = synthesiser.materials
    for batch in picture_batches(rng, synthesiser, grid, mix, hard):
        examples = [(picture.pixels, grid.targets(picture)) for picture in batch]
        if materials.chips:
            for _ in range(mix.chip_sheets):
                chips = real_chips(rng, materials, grid, hard, CHIPS_A_SHEET)
                examples.append(_sheet(chips, grid))
        images, targets = zip(*examples, strict=True)
        yield np.stack(images), np.stack(targets)


def picture_batches(
    rng: Generator, synthesiser: Synthesiser, grid: WindowGrid, mix: Mix, hard: HardExamples
) -> Iterator[list[LabelledPicture]]:
    """Yields endless batches of labelled pictures. Composites stand in for missing frames."""
    size = _CHIPS_ACROSS * grid.size_px
    materials = synthesiser.materials
    # Coarse pictures cost more to paint, so fewer of them are fresh.
    enlargement = max(1, synthesiser.preprocessing.enlargement)
    pooled = partial(_pooled, rng, _FRESH_SHARE / enlargement)
    composite = pooled(lambda: synthesiser.composite(rng, size))

    def real(
        name: str, populated: float = 0, most_berths: int = 0
    ) -> Callable[[], LabelledPicture]:
        """Returns a source of pieces of real frames, of which a share is `populated` with ships."""
        frames = getattr(materials, name)
        spots = hard.spots[name]
        if not frames:
            return composite

        def piece() -> LabelledPicture:
            is_hard = spots and rng.random() < 0.75
            frame, near = one_of(rng, spots) if is_hard else (one_of(rng, frames), None)
            return random_square(rng, frame, size, near)

        def with_ships() -> LabelledPicture:
            return synthesiser.populated(rng, piece(), int(rng.integers(most_berths + 1)))

        painted = _pooled(rng, 1 / enlargement**2, with_ships)
        return lambda: painted() if rng.random() < populated else piece()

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
        yield [synthesiser.augment(rng, source()) for source in sources]


def real_chips(
    rng: Generator, materials: Materials, grid: WindowGrid, hard: HardExamples, count: int
) -> Iterator[tuple[Pixels, Floats]]:
    """Yields `count` augmented chips with their targets, or nothing if there are no chips."""
    if not materials.chips:
        return
    for number in rng.choice(len(materials.chips), count, p=hard.chip_probabilities):
        ship = materials.chip_ships[number]
        chip = _augmented_chip(rng, materials, number)
        target = grid.targets(chip)[0, 0]
        # A chip's own label stands even where its outline lies a little off centre.
        target[[POSITIVE, NEGATIVE]] = (1.5, 0) if ship else (0, 2)
        if not (ship and ship.length_px > 0):
            target[MEASURED] = 0
        yield chip.pixels, target


def _augmented_chip(rng: Generator, materials: Materials, number: int) -> LabelledPicture:
    """Returns a chip that is flipped, a little off centre, and most often in other colours."""
    shift = _CHIP_SHIFT_PX
    ship = materials.chip_ships[number]
    size = len(materials.chips[number])
    left, top = rng.integers(2 * shift + 1, size=2)
    padded = cv2.copyMakeBorder(materials.chips[number], *[shift] * 4, cv2.BORDER_REFLECT)
    moved = np.array([[1, 0, shift - left], [0, 1, shift - top]], float)
    pixels = padded[top : top + size, left : left + size]
    chip = flip(rng, LabelledPicture(pixels, pixels[..., 0], (ship.warped(moved),) if ship else ()))
    change = one_of(rng, (weather.recolour, weather.degrade, None))
    return replace(chip, pixels=change(rng, chip.pixels)) if change else chip


def _pooled(
    rng: Generator, fresh_share: float, make: Callable[[], LabelledPicture]
) -> Callable[[], LabelledPicture]:
    """Wraps `make` so that it runs in only a share of the calls, and the rest reuse a picture."""
    pool: list[LabelledPicture] = []

    def draw() -> LabelledPicture:
        if rng.random() < max(fresh_share, 1 - len(pool) / _FIRST_PICTURES):
            pool.append(make())
            del pool[:-_POOL_SIZE]
            return pool[-1]
        return one_of(rng, pool)

    return draw


def _sheet(chips: Iterable[tuple[Pixels, Floats]], grid: WindowGrid) -> tuple[Pixels, Floats]:
    """Lays chips side by side. Only the windows that coincide with a chip get a target."""
    size = grid.size_px
    step = grid.size_px // grid.stride_px
    sheet = np.zeros((_CHIPS_ACROSS * size, _CHIPS_ACROSS * size, 3), np.uint8)
    windows = len(grid.centres(len(sheet)))
    targets = np.zeros((windows, windows, TARGET_CHANNELS), np.float32)
    places = np.ndindex(_CHIPS_ACROSS, _CHIPS_ACROSS)
    for (row, column), (chip, target) in zip(places, chips, strict=True):
        sheet[row * size : (row + 1) * size, column * size : (column + 1) * size] = chip
        targets[row * step, column * step] = target
    return sheet, targets
