"""The batches on which gates and U-Nets learn: squares of real tiles, and composites."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edgeship.datasets import painting
from edgeship.datasets.painting import Canvas, one_of
from edgeship.datasets.tiles import SHIP, Square, Tiles
from edgeship.geometry import Box, Integers, Pixels
from edgeship.masks import Mask
from edgeship.training import weather
from edgeship.training.recipe import TileMix

# Decoding a tile costs more than learning from it, so each stays in a pool for a while.
_POOL_SIZE, _FRESH_SHARE = 256, 0.03
_MOST_HULLS = 400
_LENGTHS_PX = (10, 260)


@dataclass
class _Pool:
    tiles: Tiles

    def __post_init__(self) -> None:
        self._held: deque[Square] = deque(maxlen=_POOL_SIZE)

    def draw(self, rng: Generator) -> Square:
        if len(self._held) < min(len(self.tiles), _POOL_SIZE):
            all_fit = len(self.tiles) <= _POOL_SIZE
            number = len(self._held) if all_fit else int(rng.integers(len(self.tiles)))
        elif len(self.tiles) > _POOL_SIZE and rng.random() < _FRESH_SHARE:
            number = int(rng.integers(len(self.tiles)))
        else:
            return one_of(rng, self._held)
        self._held.append(Square.of_tile(self.tiles.read(number)))
        return self._held[-1]


class Quarry:
    """Squares from anywhere in the training tiles, turned and flipped, without end."""

    def __init__(self, tiles: Tiles) -> None:
        masked = tiles[tiles.labels & tiles.masked]
        self._any, self._masked = _Pool(tiles), _Pool(masked)
        self._with_ships = _Pool(tiles[tiles.labels])
        some = masked[:: len(masked) // _MOST_HULLS + 1]
        self._hulls = [_hull(tile.pixels, mask) for tile in some for mask in tile.masks]

    def batches(
        self, rng: Generator, mix: TileMix, size_px: int, jitter: bool, boxes: bool
    ) -> Iterator[Square]:
        """Stacks of squares. With `boxes`, a ship that has only a box will do for `mix.ships`."""
        ships = self._with_ships if boxes else self._masked
        while True:
            squares = [
                *(_on_a_ship(rng, ships.draw(rng), size_px) for _ in range(mix.ships)),
                *(self._empty(rng, size_px) for _ in range(mix.empty)),
                *(self._composite(rng, size_px) for _ in range(mix.composites)),
            ]
            pixels, kinds = zip(*(_turned(rng, square) for square in squares), strict=True)
            if jitter:
                pixels = tuple(weather.recolour(rng, image) for image in pixels)
            yield Square(np.stack(pixels), np.stack(kinds))

    def _empty(self, rng: Generator, size_px: int) -> Square:
        """Of two, the one with more in it, since plain water teaches little."""
        squares = [_cut(rng, self._any.draw(rng), size_px) for _ in range(2)]
        if empty := [square for square in squares if not square.kinds.any()]:
            return max(empty, key=lambda square: square.pixels[::8, ::8, 1].std())
        sea = painting.water(rng, size_px, size_px, painting.pick(rng, painting.SEAS))
        return Square(sea, np.zeros_like(squares[0].kinds))

    def _composite(self, rng: Generator, size_px: int) -> Square:
        """Real and simulated hulls on a real background. Airbus's masks are rectangles."""
        pixels, kinds = _cut(rng, self._any.draw(rng), size_px)
        canvas, kinds = Canvas.on_water(np.ascontiguousarray(pixels)), kinds.copy()
        canvas.shadow_px = (rng.normal(0, 2), rng.normal(0, 2))
        for _ in range(rng.integers(1, 5)):
            sprite, length, width = self._sprite(rng)
            x, y = rng.uniform(0, size_px, 2)
            ship = Box(x, y, length, width, rng.uniform(0, 360))
            if kinds[_covered(ship.resized(length + 6, width + 6), size_px)].any():
                continue
            if rng.random() < 0.35:
                trail = length * rng.uniform(1, 2 + 80 / length)
                wake = ship.moved(-(0.85 * length + trail) / 2).resized(trail, 2 * width)
                canvas.lay(one_of(rng, (painting.wake, painting.spray))(rng), wake)
            canvas.lay(sprite, ship, blur_px=rng.uniform(0.2, 0.8), shadow=rng.uniform(0, 0.5))
            kinds[_covered(ship, size_px)] = SHIP
        return Square(np.asarray(canvas.image), kinds)

    def _sprite(self, rng: Generator) -> tuple[Image.Image, float, float]:
        if self._hulls and rng.random() < 0.7:
            hull, zoom = one_of(rng, self._hulls), np.exp(rng.uniform(-0.9, 0.3))
            zoom = max(zoom, _LENGTHS_PX[0] / hull.width)
            return hull, zoom * hull.width, zoom * hull.height * rng.uniform(0.85, 1.15)
        length = np.exp(rng.uniform(*np.log(_LENGTHS_PX)))
        return painting.hull(rng), length, painting.beam_px(rng, length) + 1


def _cut(rng: Generator, tile: Square, size_px: int, at: tuple[int, int] | None = None) -> Square:
    """A square that holds the pixel (row, column), or lies anywhere."""
    if min(tile.kinds.shape) < size_px:
        missing = [(0, max(0, size_px - side)) for side in tile.kinds.shape]
        tile = Square(*(np.pad(a, [*missing, (0, 0)][: a.ndim], "symmetric") for a in tile))
    room = np.subtract(tile.kinds.shape, size_px)
    corner = at - rng.integers(size_px, size=2) if at else rng.integers(room + 1)
    top, left = np.clip(corner, 0, room)
    return Square(*(array[top : top + size_px, left : left + size_px] for array in tile))


def _on_a_ship(rng: Generator, tile: Square, size_px: int) -> Square:
    """Small ships count as much as large ones, so the choice is among their top edges."""
    marked = tile.kinds > 0
    tops = np.flatnonzero(marked[1:, 1:] & ~marked[:-1, 1:] & ~marked[1:, :-1])
    at = divmod(int(rng.choice(tops)), marked.shape[1] - 1) if len(tops) else None
    return _cut(rng, tile, size_px, at and (at[0] + 4, at[1] + 4))


def _turned(rng: Generator, square: Square) -> Square:
    turns, step = int(rng.integers(4)), int(rng.choice([1, -1]))
    return Square(*(np.ascontiguousarray(np.rot90(array, turns)[::step]) for array in square))


def _covered(ship: Box, size_px: int) -> tuple[Integers, Integers]:
    """The rows and columns of the pixels whose centres lie in the box."""
    corners = np.clip(ship.corners(), 0, size_px - 1).astype(int)
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0) + 1
    y, x = np.mgrid[top:bottom, left:right]
    along, across = ship.local(x + 0.5, y + 0.5)
    inside = (np.abs(along) <= ship.length_px / 2) & (np.abs(across) <= ship.width_px / 2)
    return y[inside], x[inside]


def _hull(pixels: Pixels, mask: Mask) -> Image.Image:
    """The ship as a sprite. Whatever has the colour of the water round it is see-through."""
    centre, sides, angle = cv2.minAreaRect(np.column_stack(mask.pixels()).astype(np.float32))
    length, width = (round(side) + 1 for side in sorted(sides, reverse=True))
    view = cv2.getRotationMatrix2D(centre, angle + 90 * (sides[0] < sides[1]), 1)
    view[:, 2] += np.array([length + 7, width + 7]) / 2 - centre
    patch = cv2.warpAffine(pixels, view, (length + 8, width + 8), borderMode=cv2.BORDER_REFLECT)
    sea, hull = np.median(patch[[0, -1]], axis=(0, 1)), patch[4:-4, 4:-4]
    opacity = painting.to_pixels(10 * (np.abs(hull - sea).max(axis=-1) - 5))
    return Image.fromarray(np.dstack([hull, opacity]))
