"""Small vessels: fast boats with their wakes, boats at rest, river barges and rafts of them."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from edgeship.datasets import painting
from edgeship.datasets.painting import Colour, pick
from edgeship.geometry import Box
from edgeship.training.synthesis.harbour import Harbour

# At rest, anything shorter than this is a speck like any whitecap, rock or buoy.
_SHORTEST_AT_REST_PX = 6.5
_CARGOES = ((206, 170, 150), (190, 140, 120), (170, 150, 130), (200, 196, 190))
_DARK_DECKS = ((52, 62, 76), (60, 58, 60), (70, 84, 100))


def scatter(harbour: Harbour, count: int) -> None:
    """Lays boats of 10 to 60 m on open water, more than half of them under way."""
    rng = harbour.rng
    for _ in range(count):
        is_fast = rng.random() < 0.55
        length = float(np.exp(rng.uniform(*np.log((3.5 if is_fast else 5.5, 19)))))
        boat = harbour.anywhere().resized(length, length / rng.uniform(3, 5) + 0.5)
        if not harbour.is_free(boat.resized(length + 6, boat.width_px + 8)):
            continue
        if is_fast:
            with _displaced_bands(harbour, boat, rng.choice([0, 0.5, 1, 1]) * rng.uniform(0.5, 3)):
                _lay_fast_boat(harbour, boat)
        else:
            if rng.random() < 0.25:
                harbour.lay_wake(boat.moved(length / 2), rng.uniform(2, 8))
            with _displaced_bands(harbour, boat, rng.choice([0, 0, 1]) * rng.uniform(0.3, 1)):
                _lay_boat(harbour, boat)
        if is_fast or length >= _SHORTEST_AT_REST_PX:
            harbour.canvas.ships.append(boat)
        else:
            harbour.leave_unlabelled(boat)


def scatter_barges(harbour: Harbour, count: int) -> None:
    """Lays river craft of 25 to 90 m, paler or darker than the water, some of them rafted."""
    rng = harbour.rng
    blur_px = harbour.rng.uniform(0.7, 1.5)
    for _ in range(count):
        length = rng.uniform(8, 20) if rng.random() < 0.8 else rng.uniform(20, 30)
        barge = harbour.anywhere().resized(length, length / rng.uniform(3.2, 5.5) + 0.5)
        if not harbour.is_free(barge.resized(length + 4, barge.width_px + 6)):
            continue
        for _ in range(1 if rng.random() < 0.87 else rng.integers(2, 5)):
            deck = pick(rng, _DARK_DECKS if rng.random() < 0.4 else _CARGOES + painting.DECKS[:3])
            sprite = painting.translucent(_small_hull(rng, deck), rng.uniform(0.3, 1))
            harbour.canvas.lay(sprite, barge, blur_px=blur_px, shadow=harbour.shadow / 4)
            harbour.canvas.ships.append(barge)
            barge = barge.moved(rng.normal(0, 1.5), barge.width_px + rng.uniform(0.3, 1.5))


def _lay_boat(harbour: Harbour, boat: Box) -> None:
    rng = harbour.rng
    if boat.length_px > 9 and rng.random() < 0.45:
        harbour.lay_hull(boat)
        return
    deck = pick(rng, painting.WHITE if rng.random() < 0.55 else painting.DECKS)
    blur_px = harbour.blur_px * rng.uniform(1, 1.4)
    harbour.canvas.lay(_small_hull(rng, deck), boat, blur_px=blur_px, shadow=harbour.shadow / 3)


def _lay_fast_boat(harbour: Harbour, boat: Box) -> None:
    """Lays a boat whose spray may be as long and bright as a ship, or barely visible."""
    rng = harbour.rng
    canvas = harbour.canvas
    strength = 1 if rng.random() < 0.55 else rng.uniform(0.15, 0.8)
    blur_px = harbour.blur_px * rng.uniform(1, 1.5)
    if rng.random() < 0.5:
        trail = boat.moved(boat.length_px / 2)
        harbour.lay_wake(
            trail.resized(boat.length_px, boat.width_px + 1), rng.uniform(4, 14), strength / 2
        )
    length = boat.length_px * float(np.exp(rng.uniform(*np.log((1.6, 10)))))
    width = (boat.width_px + 0.7) * rng.uniform(1.8, 3.6)
    streak = boat.moved((boat.length_px - length) / 2).resized(length, width)
    canvas.lay(
        painting.translucent(painting.spray(rng), strength), streak, blur_px=blur_px, solid=False
    )
    deck = pick(rng, painting.WHITE if rng.random() < 0.75 else painting.DECKS)
    canvas.lay(painting.translucent(_small_hull(rng, deck), strength), boat, blur_px=blur_px)
    ImageDraw.Draw(canvas.taken).line([boat.point(0), boat.point(-length / 2)], 255, 3)


@contextmanager
def _displaced_bands(harbour: Harbour, boat: Box, step_px: float) -> Iterator[None]:
    """Shifts whatever is laid within the block by `step_px` from each band to the next.

    A sensor exposes its bands one after another, so a moving boat is displaced between them.
    """
    if not step_px:
        yield
        return
    rng = harbour.rng
    image = harbour.canvas.image
    before = np.asarray(image).astype(np.int16)
    yield
    change = np.asarray(image) - before
    step = np.subtract(boat.point(step_px, rng.normal(0, 0.35)), boat.point(0))
    for band, steps in zip(rng.permutation(3), (-1, rng.uniform(-1, 1), 1), strict=True):
        matrix = np.column_stack([np.eye(2), steps * step])
        before[..., band] += cv2.warpAffine(change[..., band].copy(), matrix, image.size)
    image.paste(Image.fromarray(before.clip(0, 255).astype(np.uint8)))


def _small_hull(rng: Generator, deck: Colour) -> Image.Image:
    """Paints a deck with perhaps a cabin, and perhaps a hold of another colour."""
    length, width = 32, 10
    sprite = Image.new("RGB", (length, width), deck)
    draw = ImageDraw.Draw(sprite)
    if rng.random() < 0.5:
        hold = pick(rng, (deck, deck, *_CARGOES, *_DARK_DECKS), 0.2)
        draw.rectangle((int(rng.integers(8, 12)), 2, int(rng.integers(22, 29)), 7), hold)
    if rng.random() < 0.75:
        stern = int(rng.choice([1, 3, 12, 20]))
        cabin = pick(rng, painting.WHITE + painting.ROOFS)
        draw.rectangle((stern, 1, stern + int(rng.integers(3, 9)), 8), cabin)
    sprite = painting.weathered(rng, sprite, rng.uniform(3, 16))
    sprite.putalpha(painting.hull_outline(rng, length, width))
    return sprite
