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
from edgeship.datasets.tiles import LabelledTile, Square, Tiles
from edgeship.geometry import Box, Floats, Pixels
from edgeship.masks import Mask
from edgeship.scan.mask_cascade import Ensemble, squares_of
from edgeship.training.batches.rectangles import pixels_in_box, with_masks
from edgeship.training.recipe import TileMix
from edgeship.training.synthesis import weather

Place = tuple[int, int]  # row and column

# A tile that has been decoded stays in a cache, and gives about four squares.
_CACHE_SIZE = 160
_FRESH_SHARE = 0.25
_MOST_HULLS = 400
_LENGTHS_PX = (10, 260)
_WARPED_SHARE = 0.7
_ZOOMS = (0.6, 1.4)
# A false alarm is kept with the pixels round it, until newer ones push it out.
_MINED_TILES = 80
_ALARMS_A_QUARTER = 2
_MOST_ALARMS = 400
_FAINTEST_ALARM = 0.15
_ALARM_REACH_PX = 128
_CLEARANCE_PX = 8  # from a ship, within which a high score is a loose mask and no false alarm


class _TileCache:
    """A cache of decoded tiles, through which every tile passes in turn, in a random order."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles = tiles
        self._to_come = list[int]()
        self._held: deque[Square] = deque(maxlen=min(len(tiles), _CACHE_SIZE))

    def draw(self, rng: Generator) -> Square:
        is_full = len(self._held) == self._held.maxlen
        if is_full and (len(self._tiles) <= _CACHE_SIZE or rng.random() > _FRESH_SHARE):
            return one_of(rng, self._held)
        if not self._to_come:
            self._to_come = rng.permutation(len(self._tiles)).tolist()
        self._held.append(_target(self._tiles.read(self._to_come.pop())))
        return self._held[-1]


class TileSampler:
    """A sampler of squares from anywhere in the training tiles, turned and flipped.

    With `jitter`, they also vary in angle, scale, colour and JPEG quality.
    """

    def __init__(self, tiles: Tiles, jitter: bool) -> None:
        self._tiles = tiles
        self._jitter = jitter
        self._alarms: deque[tuple[Square, Place]] = deque(maxlen=_MOST_ALARMS)
        with_ships = tiles[tiles.labels]
        self._any = _TileCache(tiles)
        self._with_ships = _TileCache(with_ships)
        self._with_masks = _TileCache(with_ships[with_ships.masked])
        some = map(with_masks, with_ships[:: len(with_ships) // _MOST_HULLS + 1])
        self._hulls = [_hull(tile.pixels, mask) for tile in some for mask in tile.masks]

    def batches(self, rng: Generator, mix: TileMix, size_px: int) -> Iterator[Square]:
        """Yields endless batches, each with as many squares of each kind as `mix` says."""
        while True:
            caches = [self._with_ships] * mix.ships + [self._with_masks] * mix.masked_ships
            tiles = [cache.draw(rng) for cache in caches]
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
        """Returns the busier of two squares without ships, since plain water teaches little."""
        squares = [_cut(rng, self._any.draw(rng), size_px) for _ in range(2)]
        if empty := [square for square in squares if not square.ships.any()]:
            return max(empty, key=lambda square: square.pixels[::8, ::8, 1].std())
        sea = painting.water(rng, size_px, size_px, painting.pick(rng, painting.SEAS))
        return Square(sea, np.zeros_like(squares[0].ships))

    def _composite(self, rng: Generator, size_px: int) -> Square:
        """Lays real and simulated hulls on a real background, with rectangles as their masks.

        Airbus's own masks are rectangles too.
        """
        pixels, ships = _cut(rng, self._any.draw(rng), size_px)
        canvas = Canvas.on_water(np.ascontiguousarray(pixels))
        ships = ships.copy()
        canvas.shadow_px = (rng.normal(0, 2), rng.normal(0, 2))
        for _ in range(rng.integers(1, 5)):
            sprite, length, width = self._sprite(rng)
            x, y = rng.uniform(0, size_px, 2)
            ship = Box(x, y, length, width, rng.uniform(0, 360))
            if ships[pixels_in_box(ship.resized(length + 6, width + 6), ships.shape)].any():
                continue
            if rng.random() < 0.35:
                trail = length * rng.uniform(1, 2 + 80 / length)
                wake = ship.moved(-(0.85 * length + trail) / 2).resized(trail, 2 * width)
                canvas.lay(one_of(rng, (painting.wake, painting.spray))(rng), wake)
            canvas.lay(sprite, ship, blur_px=rng.uniform(0.2, 0.8), shadow=rng.uniform(0, 0.5))
            ships[pixels_in_box(ship, ships.shape)] = 1
        return Square(np.asarray(canvas.image), ships)

    def _sprite(self, rng: Generator) -> tuple[Image.Image, float, float]:
        if self._hulls and rng.random() < 0.7:
            hull = one_of(rng, self._hulls)
            zoom = np.exp(rng.uniform(-0.9, 0.3))
            zoom = max(zoom, _LENGTHS_PX[0] / hull.width)
            return hull, zoom * hull.width, zoom * hull.height * rng.uniform(0.85, 1.15)
        length = np.exp(rng.uniform(*np.log(_LENGTHS_PX)))
        return painting.hull(rng), length, painting.blurred_beam_px(rng, length) + 1


def _target(tile: LabelledTile) -> Square:
    """Returns the tile with the mask that a U-Net should predict.

    Ships that touch get a gap between them, since nothing else will tell them apart.
    """
    masks = with_masks(tile).masks
    numbers = np.zeros(tile.pixels.shape[:2], np.float32)
    for number, mask in enumerate(masks, 1):
        numbers[mask.place][mask.bitmap] = number
    near = np.ones((3, 3), np.uint8)
    lowest = cv2.erode(np.where(numbers, numbers, np.inf), near)
    alone = (numbers == lowest) & (numbers == cv2.dilate(numbers, near))
    return Square(tile.pixels, alone.astype(np.uint8))


def _peaks(square: Square, scores: Floats) -> Iterator[tuple[Square, Place]]:
    """Yields the peaks from the highest down, each with a copy of the pixels round it."""
    while scores.max() >= _FAINTEST_ALARM:
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        top, left = max(0, row - _ALARM_REACH_PX), max(0, column - _ALARM_REACH_PX)
        around = np.s_[top : row + _ALARM_REACH_PX, left : column + _ALARM_REACH_PX]
        yield Square(*(array[around].copy() for array in square)), (row - top, column - left)
        cv2.circle(scores, (column, row), _ALARM_REACH_PX // 2, [0], cv2.FILLED)


def _cut(rng: Generator, tile: Square, size_px: int, at: Place | None = None) -> Square:
    """Cuts a square that holds the place `at`, or lies anywhere."""
    if min(tile.ships.shape) < size_px:
        missing = [(0, max(0, size_px - side)) for side in tile.ships.shape]
        tile = Square(
            np.pad(tile.pixels, [*missing, (0, 0)], "symmetric"),
            np.pad(tile.ships, missing, "symmetric"),
        )
    room = np.subtract(tile.ships.shape, size_px)
    corner = at - rng.integers(size_px, size=2) if at else rng.integers(room + 1)
    top, left = np.clip(corner, 0, room)
    return Square(*(array[top : top + size_px, left : left + size_px] for array in tile))


def _warped(rng: Generator, tile: Square, size_px: int, at: Place) -> Square:
    """Cuts a square that holds the place `at`, at a random angle and scale."""
    zoom = np.exp(rng.uniform(*np.log(_ZOOMS)))
    view = cv2.getRotationMatrix2D(at[::-1], rng.uniform(0, 360), zoom)
    view[:, 2] += rng.uniform(0.1, 0.9, 2) * size_px - at[::-1]
    pixels, ships = (
        cv2.warpAffine(array, view, (size_px, size_px), flags=how, borderMode=cv2.BORDER_REFLECT)
        for array, how in zip(tile, (cv2.INTER_CUBIC, cv2.INTER_LINEAR), strict=True)
    )
    return Square(np.asarray(pixels), np.asarray(ships))


def _on_a_ship(rng: Generator, tile: Square) -> Place | None:
    """Returns a random pixel of a random ship, so small ships count as much as large ones."""
    count, numbers = cv2.connectedComponents(tile.ships)
    if count == 1:
        return None
    pixels = np.flatnonzero(numbers == rng.integers(1, count))
    return divmod(int(rng.choice(pixels)), int(tile.ships.shape[1]))


def _jittered(rng: Generator, pixels: Pixels) -> Pixels:
    """Varies colour and JPEG quality, which differ between sources and must not reveal ships."""
    pixels = weather.recolour(rng, pixels) if rng.random() < 0.6 else pixels
    return weather.compress(rng, pixels) if rng.random() < 0.5 else pixels


def _turned(rng: Generator, square: Square) -> Square:
    turns = int(rng.integers(4))
    step = int(rng.choice([1, -1]))
    return Square(*(np.ascontiguousarray(np.rot90(array, turns)[::step]) for array in square))


def _hull(pixels: Pixels, mask: Mask) -> Image.Image:
    """Cuts a ship out as a sprite, in which whatever has the water's colour is transparent."""
    centre, sides, angle = cv2.minAreaRect(np.column_stack(mask.pixels()).astype(np.float32))
    length, width = (round(side) + 1 for side in sorted(sides, reverse=True))
    if sides[0] < sides[1]:
        angle += 90
    view = cv2.getRotationMatrix2D(centre, angle, 1)
    view[:, 2] += np.array([length + 7, width + 7]) / 2 - centre
    patch = cv2.warpAffine(pixels, view, (length + 8, width + 8), borderMode=cv2.BORDER_REFLECT)
    sea = np.median(patch[[0, -1]], axis=(0, 1))
    hull = patch[4:-4, 4:-4]
    opacity = painting.to_pixels(10 * (np.abs(hull - sea).max(axis=-1) - 5))
    return Image.fromarray(np.dstack([hull, opacity]))
