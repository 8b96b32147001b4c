"""The real things that composites are made of: hulls, sea texture, land and labelled scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from edgeship.datasets import painting
from edgeship.datasets.chips import Chips
from edgeship.datasets.painting import one_of
from edgeship.datasets.scenes import Scene
from edgeship.frames.opening import open_frame
from edgeship.geometry import Box, Floats, Pixels
from edgeship.training.hulls import outline


@dataclass(frozen=True)
class Backdrop:
    """A real frame. A circle (x, y, radius) in `unsure` holds neither positives nor negatives."""

    pixels: Pixels
    taken: Pixels
    ships: tuple[Box, ...] = ()
    unsure: tuple[tuple[float, float, float], ...] = ()

    @classmethod
    def of_scene(cls, scene: Scene, pixel_size_m: float) -> "Backdrop":
        with open_frame(scene.path, scene.options, pixel_size_m) as frame:
            pixels, zoom = frame.whole(), frame.plan.zoom
        ships = tuple(ship.box for ship in scene.ships)
        boxed = [(ship.box.x_px, ship.box.y_px, ship.diagonal_px / 2) for ship in scene.ships]
        backdrop = cls(pixels, not_water(pixels), ships, (*boxed, *(scene.ignore or ())))
        return backdrop.with_labels_warped(np.diag([*zoom, 1])[:2])

    def with_labels_warped(self, matrix: Floats) -> "Backdrop":
        circles = (Box(x, y, radius).warped(matrix) for x, y, radius in self.unsure)
        return replace(
            self,
            ships=tuple(ship.warped(matrix) for ship in self.ships),
            unsure=tuple((circle.x_px, circle.y_px, circle.length_px) for circle in circles),
        )


@dataclass(frozen=True)
class Materials:
    """Whatever is missing here is simulated. `chip_ships` has the ship in each chip, if any."""

    chips: Sequence[Pixels] = ()
    chip_ships: Sequence[Box | None] = ()
    hulls: Sequence[Image.Image] = ()
    seas: Sequence[Pixels] = ()
    land_chips: Sequence[Pixels] = ()
    lands: Sequence[Backdrop] = ()
    scenes: Sequence[Backdrop] = ()

    @classmethod
    def of_chips(cls, chips: Chips) -> "Materials":
        ships: list[Box | None] = []
        hulls, seas, lands = [], [], []
        images = list(np.asarray(chips.images))
        for chip, is_ship in zip(images, chips.labels, strict=True):
            if not is_ship:
                ships.append(None)
                if chip.std(axis=(0, 1)).max() < 6:
                    seas.append(chip)
                elif not_water(chip).mean() > 250:
                    lands.append(chip)
            elif found := outline(chip):
                ships.append(found[0])
                hulls.append(found[1])
            else:
                ships.append(Box(len(chip) / 2, len(chip) / 2))
        return cls(images, ships, hulls, seas, lands)

    def hull(self, rng: Generator) -> tuple[Image.Image, float]:
        """A sprite, and the length in pixels at which it is already as blurred as a real ship."""
        if not self.hulls or rng.random() < 0.36:
            return painting.hull(rng), np.inf
        sprite = one_of(rng, self.hulls)
        pixels = np.array(sprite)[:: rng.choice([-1, 1])]
        colour = pixels[..., :3].astype(np.float32)
        grey = colour.mean(axis=-1, keepdims=True)
        tint = (colour - grey) * rng.uniform(0.4, 1.2)
        if rng.random() < 0.12:
            tint = tint[..., rng.permutation(3)]
        gain = rng.uniform(0.5, 0.9) if rng.random() < 0.35 else rng.uniform(0.9, 1.15)
        pixels[..., :3] = painting.to_pixels((grey + tint) * gain)
        return Image.fromarray(pixels), sprite.width / 2

    def water(self, rng: Generator, size: int) -> Pixels:
        """Real ripples on water that is clear, shallow or muddy, with slicks and plumes."""
        muddy = ((122, 116, 92), (104, 126, 108), (92, 146, 140), (26, 36, 34))
        colour = painting.pick(rng, painting.SEAS * 2 + muddy, 0.18)
        if not self.seas:
            return painting.water(rng, size, size, colour)
        sea = one_of(rng, self.seas)
        ripples = sea - cv2.GaussianBlur(sea.astype(np.float32), (0, 0), 6)
        ripples = np.rot90(_tiled(ripples, size), int(rng.integers(4))) * rng.uniform(0.5, 1.3)
        plume = np.tanh(
            painting.mottle(rng, size, size, rng.uniform(25, 160)) * rng.uniform(0.3, 3)
        )
        silt = (rng.normal(1, 0.3, 3) * rng.exponential(3.5)).astype(np.float32)
        return painting.to_pixels(ripples + plume[..., None] * silt + np.array(colour, np.float32))

    def land(self, rng: Generator, length: int, width: int) -> Image.Image:
        """A rectangle of town, country or port."""
        size, source = max(length, width), rng.random()
        backdrops = [*self.lands, *self.scenes, *self.scenes]
        for _ in range(6 if backdrops and source < 0.55 else 0):
            backdrop = one_of(rng, backdrops)
            view = _view(rng, size, _anywhere(rng, backdrop), rng.uniform(0.7, 1.2))
            clear = all(
                np.hypot(*(view @ (x, y, 1) - (length / 2, width / 2))) > size / 2 + radius
                for x, y, radius in backdrop.unsure
            )
            if clear and _crop(backdrop.taken, view, size)[:width, :length].mean() > 225:
                return Image.fromarray(_crop(backdrop.pixels, view, size)[:width, :length])
        if self.land_chips and source < 0.72:
            chip = one_of(rng, self.land_chips)
            return Image.fromarray(
                _tiled(np.rot90(chip, int(rng.integers(4))), size)[:width, :length]
            )
        return painting.yard(rng, length, width)


def not_water(pixels: Pixels) -> Pixels:
    """A rough mask, 255 on land and ships: water is what is both smooth and dark."""
    grey = cv2.GaussianBlur(pixels.mean(axis=-1, dtype=np.float32), (0, 0), 0.8)
    rough = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 12
    mask = cv2.morphologyEx(rough.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9)))
    mask = cv2.erode(mask, np.ones((3, 3)))
    sea_level = np.percentile(grey[mask == 0], 30) if not mask.all() else 0
    return np.where((mask > 0) | (grey > sea_level + 45), 255, 0).astype(np.uint8)


def cut(
    rng: Generator, backdrop: Backdrop, size: int, near: tuple[float, float] | None = None
) -> Backdrop:
    """A square of the backdrop, turned and zoomed at random, around `near` or anywhere."""
    # The pipeline looks at long ships again at half scale, so some pictures are at that scale.
    zoom = rng.uniform(0.5, 0.7) if rng.random() < 0.15 else rng.uniform(0.8, 1.2)
    view = _view(rng, size, near or _anywhere(rng, backdrop), zoom)
    view[:, 2] += rng.uniform(-size / 4, size / 4, 2)
    pixels = _crop(backdrop.pixels, view, size)
    taken = np.where(pixels.any(axis=-1), _crop(backdrop.taken, view, size), 255)
    return replace(backdrop.with_labels_warped(view), pixels=pixels, taken=taken)


def _tiled(chip: NDArray[Any], size: int) -> NDArray[Any]:
    missing = max(0, size - len(chip))
    return np.pad(chip, ((0, missing), (0, missing), (0, 0)), "symmetric")[:size, :size]


def _anywhere(rng: Generator, backdrop: Backdrop) -> tuple[float, float]:
    height, width = backdrop.taken.shape
    return rng.uniform(0, width), rng.uniform(0, height)


def _view(rng: Generator, size: int, centre: tuple[float, float], zoom: float) -> Floats:
    """A transform that brings `centre` to the middle of a square, at any angle."""
    view: Floats = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), zoom)
    view[:, 2] = size / 2 - view[:, :2] @ centre
    return view


def _crop(picture: NDArray[Any], view: Floats, size: int) -> NDArray[Any]:
    matrix = view.copy()
    matrix[:, 2] += view[:, :2] @ (0.5, 0.5) - 0.5  # OpenCV counts from the first pixel's centre
    return np.asarray(cv2.warpAffine(picture, matrix, (size, size), flags=cv2.INTER_CUBIC))
