"""The batches on which gates and U-Nets learn: squares of real tiles, and composites."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from edgeship.console import track
from edgeship.datasets import painting
from edgeship.datasets.painting import Canvas, one_of
from edgeship.datasets.tiles import Square, Tile, Tiles
from edgeship.geometry import Box, Floats, Pixels
from edgeship.masks import Mask
from edgeship.scan.masking import Ensemble, squares_of
from edgeship.training.batches.rectangles import covered, with_masks
from edgeship.training.recipe import TileMix
from edgeship.training.synthesis import weather

Place = tuple[int, int]  # row and column

# A tile that has been decoded stays in a pool, and gives about four squares.
_POOL_SIZE, _FRESH_SHARE = 160, 0.25
_MOST_HULLS = 400
_LENGTHS_PX = (10, 260)
_WARPED_SHARE, _ZOOMS = 0.7, (0.6, 1.4)
# A false alarm is kept with the pixels round it, until newer ones push it out.
_MINED_TILES, _ALARMS_A_QUARTER, _MOST_ALARMS = 80, 2, 400
_FAINTEST_ALARM, _ALARM_REACH_PX = 0.15, 128
_CLEARANCE_PX = 8  # from a ship, within which a high score is a loose mask and no false alarm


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
        self._held.append(_target(self._tiles.read(self._to_come.pop())))
        return self._held[-1]


class Quarry:
    """Squares from anywhere in the training tiles, turned and flipped, without end.

    With `jitter`, they also vary in angle, scale, colour and JPEG quality.
    """

    def __init__(self, tiles: Tiles, jitter: bool) -> None:
        self._tiles, self._jitter = tiles, jitter
        self._alarms: deque[tuple[Square, Place]] = deque(maxlen=_MOST_ALARMS)
        with_ships = tiles[tiles.labels]
        self._any, self._with_ships = _Pool(tiles), _Pool(with_ships)
        self._with_masks = _Pool(with_ships[with_ships.masked])
        some = map(with_masks, with_ships[:: len(with_ships) // _MOST_HULLS + 1])
        self._hulls = [_hull(tile.pixels, mask) for tile in some for mask in tile.masks]

    def batches(self, rng: Generator, mix: TileMix, size_px: int) -> Iterator[Square]:
        while True:
            pools = [self._with_ships] * mix.ships + [self._with_masks] * mix.masked_ships
            tiles = [pool.draw(rng) for pool in pools]
            squares = [
                *(self._around(rng, tile, size_px, _on_a_ship(rng, tile)) for tile in tiles),
                *(self._empty(rng, size_px) for _ in range(mix.empty)),
                *(self._false_alarm(rng, size_px) for _ in range(mix.false_alarms)),
                *(self._composite(rng, size_px) for _ in range(mix.composites)),
            ]
            pixels, ships = zip(*(_turned(rng, square) for square in squares), strict=True)
            if self._jitter:
                pixels = tuple(_jittered(rng, image) for image in pixels)
            yield Square(np.stack(pixels), np.stack(ships))

    def mine(self, rng: Generator, unet: Ensemble, size_px: int) -> None:
        """Collects the U-Net's worst false alarms in some of the tiles."""
        reach = np.ones((2 * _CLEARANCE_PX + 1,) * 2, np.uint8)
        for number in track(rng.permutation(len(self._tiles))[:_MINED_TILES].tolist(), "Mining"):
            tile = self._tiles.read(number)
            near_ships = cv2.dilate(Square.of_tile(tile).ships, reach)
            quarters = list(_target(tile).quarters(size_px))
            maps = unet.scores(np.stack([quarter.pixels for quarter in quarters]))
            maps = np.where(squares_of(near_ships[..., None], size_px)[..., 0], 0, maps)
            for quarter, scores in zip(quarters, maps, strict=True):
                self._alarms.extend(islice(_peaks(quarter, scores), _ALARMS_A_QUARTER))

    def _around(self, rng: Generator, tile: Square, size_px: int, at: Place | None) -> Square:
        if at and self._jitter and rng.random() < _WARPED_SHARE:
            return _warped(rng, tile, size_px, at)
        return _cut(rng, tile, size_px, at)

    def _false_alarm(self, rng: Generator, size_px: int) -> Square:
        if not self._alarms:
            return self._empty(rng, size_px)
        square, at = one_of(rng, self._alarms)
        return self._around(rng, square, size_px, at)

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


def _target(tile: Tile) -> Square:
    """What a U-Net should paint. Ships that touch get a gap, since only a gap will part them."""
    masks = with_masks(tile).masks
    numbers = np.zeros(tile.pixels.shape[:2], np.float32)
    for number, mask in enumerate(masks, 1):
        numbers[mask.place][mask.bitmap] = number
    near = np.ones((3, 3), np.uint8)
    lowest = cv2.erode(np.where(numbers, numbers, np.inf), near)
    alone = (numbers == lowest) & (numbers == cv2.dilate(numbers, near))
    return Square(tile.pixels, alone.astype(np.uint8))


def _peaks(square: Square, scores: Floats) -> Iterator[tuple[Square, Place]]:
    """From the highest score down, each place with a copy of what lies round it."""
    while scores.max() >= _FAINTEST_ALARM:
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        top, left = max(0, row - _ALARM_REACH_PX), max(0, column - _ALARM_REACH_PX)
        around = np.s_[top : row + _ALARM_REACH_PX, left : column + _ALARM_REACH_PX]
        yield Square(*(array[around].copy() for array in square)), (row - top, column - left)
        cv2.circle(scores, (column, row), _ALARM_REACH_PX // 2, [0], cv2.FILLED)


def _cut(rng: Generator, tile: Square, size_px: int, at: Place | None = None) -> Square:
    """A square that holds the place, or lies anywhere."""
    if min(tile.ships.shape) < size_px:
        missing = [(0, max(0, size_px - side)) for side in tile.ships.shape]
        tile = Square(*(np.pad(a, [*missing, (0, 0)][: a.ndim], "symmetric") for a in tile))
    room = np.subtract(tile.ships.shape, size_px)
    corner = at - rng.integers(size_px, size=2) if at else rng.integers(room + 1)
    top, left = np.clip(corner, 0, room)
    return Square(*(array[top : top + size_px, left : left + size_px] for array in tile))


def _warped(rng: Generator, tile: Square, size_px: int, at: Place) -> Square:
    """A square that holds the place, at any angle and at another scale."""
    zoom = np.exp(rng.uniform(*np.log(_ZOOMS)))
    view = cv2.getRotationMatrix2D(at[::-1], rng.uniform(0, 360), zoom)
    view[:, 2] += rng.uniform(0.1, 0.9, 2) * size_px - at[::-1]
    pixels, ships = (
        cv2.warpAffine(array, view, (size_px, size_px), flags=how, borderMode=cv2.BORDER_REFLECT)
        for array, how in zip(tile, (cv2.INTER_CUBIC, cv2.INTER_LINEAR), strict=True)
    )
    return Square(np.asarray(pixels), np.asarray(ships))


def _on_a_ship(rng: Generator, tile: Square) -> Place | None:
    """Any pixel of any ship. Small ships count as much as large ones."""
    count, numbers = cv2.connectedComponents(tile.ships)
    if count == 1:
        return None
    pixels = np.flatnonzero(numbers == rng.integers(1, count))
    return divmod(int(rng.choice(pixels)), int(tile.ships.shape[1]))


def _jittered(rng: Generator, pixels: Pixels) -> Pixels:
    """Tiles from different sources differ in JPEG quality, which must not give the answer away."""
    pixels = weather.recolour(rng, pixels) if rng.random() < 0.6 else pixels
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
