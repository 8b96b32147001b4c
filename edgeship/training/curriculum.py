"""The batches on which a screener and its verifier learn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from edgeship.datasets.painting import one_of
from edgeship.geometry import Floats, Pixels, Point
from edgeship.training import composites, terminals, weather
from edgeship.training.materials import Backdrop, Materials, cut
from edgeship.training.recipe import Mix
from edgeship.training.windows import MEASURED, NEGATIVE, POSITIVE, TARGET_CHANNELS, Grid

_CHIPS_ACROSS = 3
_CHIP_SHIFT_PX = 4
# Making a picture costs about as much as learning from it, so each is shown a few times.
_POOL_SIZE, _FRESH_SHARE = 600, 0.35


@dataclass(frozen=True)
class Emphasis:
    """What the last mining found worth seeing often: odds for each chip, and places in frames."""

    chip_odds: Floats
    land_spots: Sequence[tuple[Backdrop, Point]]
    scene_spots: Sequence[tuple[Backdrop, Point]]


def batches(
    rng: Generator, materials: Materials, grid: Grid, mix: Mix, emphasis: Emphasis
) -> Iterator[tuple[Pixels, Floats]]:
    """Pictures and their targets without end. A source with no material yields to composites."""
    size = _CHIPS_ACROSS * grid.size_px
    composite = _pooled(rng, lambda: composites.invent(rng, materials, size))
    terminal = _pooled(rng, lambda: terminals.invent(rng, materials, size))

    def piece(frames: Sequence[Backdrop], spots: Sequence[tuple[Backdrop, Point]]) -> Backdrop:
        if spots and rng.random() < 0.75:
            frame, near = one_of(rng, spots)
            return cut(rng, frame, size, near)
        return cut(rng, one_of(rng, frames), size)

    def land() -> Backdrop:
        return piece(materials.lands, emphasis.land_spots)

    def scene() -> Backdrop:
        real = piece(materials.scenes, emphasis.scene_spots)
        return composites.populate(rng, materials, real) if rng.random() < 0.6 else real

    sources = [
        *[composite] * mix.composites,
        *[terminal] * mix.terminals,
        *[land if materials.lands else composite] * mix.land,
        *[scene if materials.scenes else composite] * mix.scenes,
    ]
    while True:
        pictures = [photograph(rng, source()) for source in sources]
        lessons = [(picture.pixels, grid.targets(picture)) for picture in pictures]
        for _ in range(mix.chip_sheets if materials.chips else 0):
            chosen = rng.choice(len(materials.chips), _CHIPS_ACROSS**2, p=emphasis.chip_odds)
            lessons.append(_chip_sheet(rng, materials, grid, chosen))
        images, targets = zip(*lessons, strict=True)
        yield np.stack(images), np.stack(targets)


def _pooled(rng: Generator, make: Callable[[], Backdrop]) -> Callable[[], Backdrop]:
    pool: list[Backdrop] = []

    def draw() -> Backdrop:
        if len(pool) < _POOL_SIZE // 20 or rng.random() < _FRESH_SHARE:
            pool.append(make())
            del pool[:-_POOL_SIZE]
            return pool[-1]
        return one_of(rng, pool)

    return draw


def photograph(rng: Generator, picture: Backdrop) -> Backdrop:
    picture = _flip(rng, picture)
    untouched = rng.random() < 0.15
    pixels = picture.pixels.copy() if untouched else weather.degrade(rng, picture.pixels)
    pixels[cv2.inRange(picture.pixels, (0, 0, 0), (0, 0, 0)) > 0] = (
        0  # no-data stays black under any haze
    )
    if rng.random() < 0.22:
        pixels = weather.black_out(rng, pixels)
    return replace(picture, pixels=pixels)


def _flip(rng: Generator, picture: Backdrop) -> Backdrop:
    """One of the eight symmetries of a square."""
    pixels, size = picture.pixels, len(picture.pixels)
    matrix = np.eye(2, 3)
    if rng.random() < 0.5:
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    for row in np.flatnonzero(rng.random(2) < 0.5).tolist():
        pixels, matrix[row] = np.flip(pixels, 1 - row), (0, 0, size) - matrix[row]
    return replace(picture.with_labels_warped(matrix), pixels=np.ascontiguousarray(pixels))


def _chip_sheet(
    rng: Generator, materials: Materials, grid: Grid, chosen: Iterable[int]
) -> tuple[Pixels, Floats]:
    """Real chips side by side. Only the windows that coincide with a chip have a target."""
    size, step, shift = grid.size_px, grid.size_px // grid.stride_px, _CHIP_SHIFT_PX
    sheet = np.zeros((_CHIPS_ACROSS * size, _CHIPS_ACROSS * size, 3), np.uint8)
    windows = len(grid.centres(len(sheet)))
    targets = np.zeros((windows, windows, TARGET_CHANNELS), np.float32)
    for (row, column), which in zip(np.ndindex(_CHIPS_ACROSS, _CHIPS_ACROSS), chosen, strict=True):
        ship, (left, top) = materials.chip_ships[which], rng.integers(2 * shift + 1, size=2)
        padded = cv2.copyMakeBorder(materials.chips[which], *[shift] * 4, cv2.BORDER_REFLECT)
        moved = np.array([[1, 0, shift - left], [0, 1, shift - top]], float)
        pixels = padded[top : top + size, left : left + size]
        chip = _flip(rng, Backdrop(pixels, pixels[..., 0], (ship.warped(moved),) if ship else ()))
        pixels = weather.recolour(rng, chip.pixels) if rng.random() < 0.7 else chip.pixels
        sheet[row * size : (row + 1) * size, column * size : (column + 1) * size] = pixels
        target = targets[row * step, column * step]
        target[:] = grid.targets(chip)[0, 0]
        # A chip's own label stands even where its outline lies a little off centre.
        target[[POSITIVE, NEGATIVE]] = (1.5, 0) if ship else (0, 2)
        target[MEASURED] *= bool(ship and ship.length_px > 0)
    return sheet, targets
