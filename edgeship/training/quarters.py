"""The batches on which gates and U-Nets learn: squares of real tiles, and composites."""

from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edgeship.datasets import painting
from edgeship.datasets.painting import Canvas, one_of
from edgeship.datasets.tiles import Square, Tiles
from edgeship.geometry import Box, Pixels
from edgeship.masks import Mask
from edgeship.training.recipe import TileMix
from edgeship.training.rectangles import covered, with_masks
from edgeship.training.synthesis import weather

# A tile that has been decoded stays in a pool, and gives about four squares.
_POOL_SIZE, _FRESH_SHARE = 160, 0.25
_MOST_HULLS = 400
_LENGTHS_PX = (10, 260)


class _Pool:
    """Every tile passes through it in turn, in a new order each time round."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles, self._to_come = tiles, list[int]()
        self._held: deque[Square] = deque(maxlen=min(len(tiles), _POOL_SIZE))

    def draw(self, rng: Generator) -> Square:
        if len(self._held) == self._held.maxlen and (
            len(self._tiles) <= _POOL_SIZE or rng.random() > _FRESH_SHARE
        ):
            return one_of(rng, self._held)
        self._to_come = self._to_come or rng.permutation(len(self._tiles)).tolist()
        self._held.append(Square.of_tile(with_masks(self._tiles.read(self._to_come.pop()))))
        return self._held[-1]


class Quarry:
    """Squares from anywhere in the training tiles, turned and flipped, without end."""

    def __init__(self, tiles: Tiles) -> None:
        with_ships = tiles[tiles.labels]
        self._any, self._with_ships = _Pool(tiles), _Pool(with_ships)
        self._with_masks = _Pool(with_ships[with_ships.masked])
        some = map(with_masks, with_ships[:: len(with_ships) // _MOST_HULLS + 1])
        self._hulls = [_hull(tile.pixels, mask) for tile in some for mask in tile.masks]

    def batches(self, rng: Generator, mix: TileMix, size_px: int, jitter: bool) -> Iterator[Square]:
        while True:
            pools = [self._with_ships] * mix.ships + [self._with_masks] * mix.masked_ships
            squares = [
                *(_on_a_ship(rng, pool.draw(rng), size_px) for pool in pools),
                *(self._empty(rng, size_px) for _ in range(mix.empty)),
                *(self._composite(rng, size_px) for _ in range(mix.composites)),
            ]
            pixels, ships = zip(*(_turned(rng, square) for square in squares), strict=True)
            if jitter:
                pixels = tuple(_jittered(rng, image) for image in pixels)
            yield Square(np.stack(pixels), np.stack(ships))

    def _empty(self, rng: Generator, size_px: int) -> Square:
        """Of two, the one with more in it, since plain water teaches little."""
        squares = [_cut(rng, self._any.draw(rng), size_px) for _ in range(2)]
        if empty := [square for square in squares if not square.ships.any()]:
            return max(empty, key=lambda square: square.pixels[::8, ::8, 1].std())
        sea = painting.water(rng, size_px, size_px, painting.pick(rng, painting.SEAS))
        return Square(sea, np.zeros_like(squares[0].ships))

    def _composite(self, rng: Generator, size_px: int) -> Square:
        """Real and simulated hulls on a real background. Airbus's masks are rectangles."""
        pixels, ships = _cut(rng, self._any.draw(rng), size_px)
        canvas, ships = Canvas.on_water(np.ascontiguousarray(pixels)), ships.copy()
        canvas.shadow_px = (rng.normal(0, 2), rng.normal(0, 2))
        for _ in range(rng.integers(1, 5)):
            sprite, length, width = self._sprite(rng)
            x, y = rng.uniform(0, size_px, 2)
            ship = Box(x, y, length, width, rng.uniform(0, 360))
            if ships[covered(ship.resized(length + 6, width + 6), ships.shape)].any():
                continue
            if rng.random() < 0.35:
                trail = length * rng.uniform(1, 2 + 80 / length)
                wake = ship.moved(-(0.85 * length + trail) / 2).resized(trail, 2 * width)
                canvas.lay(one_of(rng, (painting.wake, painting.spray))(rng), wake)
            canvas.lay(sprite, ship, blur_px=rng.uniform(0.2, 0.8), shadow=rng.uniform(0, 0.5))
            ships[covered(ship, ships.shape)] = 1
        return Square(np.asarray(canvas.image), ships)

    def _sprite(self, rng: Generator) -> tuple[Image.Image, float, float]:
        if self._hulls and rng.random() < 0.7:
            hull, zoom = one_of(rng, self._hulls), np.exp(rng.uniform(-0.9, 0.3))
            zoom = max(zoom, _LENGTHS_PX[0] / hull.width)
            return hull, zoom * hull.width, zoom * hull.height * rng.uniform(0.85, 1.15)
        length = np.exp(rng.uniform(*np.log(_LENGTHS_PX)))
        return painting.hull(rng), length, painting.beam_px(rng, length) + 1


def _cut(rng: Generator, tile: Square, size_px: int, at: tuple[int, int] | None = None) -> Square:
    """A square that holds the pixel (row, column), or lies anywhere."""
    if min(tile.ships.shape) < size_px:
        missing = [(0, max(0, size_px - side)) for side in tile.ships.shape]
        tile = Square(*(np.pad(a, [*missing, (0, 0)][: a.ndim], "symmetric") for a in tile))
    room = np.subtract(tile.ships.shape, size_px)
    corner = at - rng.integers(size_px, size=2) if at else rng.integers(room + 1)
    top, left = np.clip(corner, 0, room)
    return Square(*(array[top : top + size_px, left : left + size_px] for array in tile))


def _on_a_ship(rng: Generator, tile: Square, size_px: int) -> Square:
    """Small ships count as much as large ones, so the choice is among their top edges."""
    marked = tile.ships > 0
    tops = np.flatnonzero(marked[1:, 1:] & ~marked[:-1, 1:] & ~marked[1:, :-1])
    at = divmod(int(rng.choice(tops)), marked.shape[1] - 1) if len(tops) else None
    return _cut(rng, tile, size_px, at and (at[0] + 4, at[1] + 4))


def _jittered(rng: Generator, pixels: Pixels) -> Pixels:
    """Tiles from different sources differ in JPEG quality, which must not give the answer away."""
    pixels = weather.recolour(rng, pixels)
    return weather.compress(rng, pixels) if rng.random() < 0.5 else pixels


def _turned(rng: Generator, square: Square) -> Square:
    turns, step = int(rng.integers(4)), int(rng.choice([1, -1]))
    return Square(*(np.ascontiguousarray(np.rot90(array, turns)[::step]) for array in square))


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
