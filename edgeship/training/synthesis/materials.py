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
from edgeship.datasets.painting import Colour, one_of
from edgeship.geometry import Box, Pixels
from edgeship.training.synthesis.hulls import Hull, cut_out_hull
from edgeship.training.synthesis.labelled_pictures import (
    LabelledPicture,
    crop,
    not_water,
    possible_boats,
    random_view,
)

MUDDY = ((122, 116, 92), (104, 126, 108), (104, 102, 98), (150, 128, 104))
_DEEP_AND_SHALLOW = ((92, 146, 140), (26, 36, 34), (22, 48, 78), (40, 104, 132), (52, 56, 72))
_WATERS = painting.SEAS * 2 + MUDDY + _DEEP_AND_SHALLOW


@dataclass(frozen=True)
class Materials:
    """The real imagery that composites are made from. Whatever is missing is simulated.

    `chip_ships` has the ship in each chip, if any. `coarse_ports` and `coarse_seas` are frames from
    a coarser sensor, each at several scales. `zoom` brings the frames to the scale at which
    composites are painted.
    """

    chips: Sequence[Pixels] = ()
    chip_ships: Sequence[Box | None] = ()
    hulls: Sequence[Hull] = ()
    seas: Sequence[Pixels] = ()
    land_chips: Sequence[Pixels] = ()
    lands: Sequence[LabelledPicture] = ()
    scenes: Sequence[LabelledPicture] = ()
    coarse_ports: Sequence[LabelledPicture] = ()
    coarse_seas: Sequence[LabelledPicture] = ()
    zoom: float = 1.0

    @classmethod
    def of_chips(cls, chips: Chips) -> "Materials":
        """Sorts chips into hulls, sea and land, and drops negatives that may show a boat."""
        ships: list[Box | None] = []
        hulls = []
        seas = []
        lands = []
        images = []
        for chip, is_ship in zip(np.asarray(chips.images), chips.labels, strict=True):
            if not is_ship and _has_boat(chip):
                continue
            images.append(chip)
            if not is_ship:
                ships.append(None)
                if chip.std(axis=(0, 1)).max() < 6:
                    seas.append(chip)
                elif not_water(chip).mean() > 250:
                    lands.append(chip)
            elif outlined := cut_out_hull(chip):
                box, hull = outlined
                ships.append(box)
                hulls.append(hull)
            else:
                ships.append(Box(len(chip) / 2, len(chip) / 2))
        return cls(images, ships, hulls, seas, lands)

    def hull(self, rng: Generator) -> Hull:
        """Returns a real hull or a painted one, recoloured at random."""
        is_painted = not self.hulls or rng.random() < 0.36
        hull = Hull(painting.hull(rng)) if is_painted else one_of(rng, self.hulls)
        pixels = np.array(hull.sprite)[:: rng.choice([-1, 1])]
        colour = pixels[..., :3].astype(np.float32)
        grey = colour.mean(axis=-1, keepdims=True)
        tint = (colour - grey) * rng.uniform(0.4, 1.8 if is_painted else 1.3)
        if rng.random() < 0.18:
            tint = tint[..., rng.permutation(3)]
        gain = rng.uniform(0.45, 0.9) if rng.random() < 0.35 else rng.uniform(0.9, 1.15)
        pixels[..., :3] = painting.to_pixels((grey + tint) * gain)
        return replace(hull, sprite=Image.fromarray(pixels))

    def water(self, rng: Generator, size: int, palette: tuple[Colour, ...] = _WATERS) -> Pixels:
        """Paints clear, shallow or muddy water, with real ripples, slicks and plumes."""
        colour = painting.pick(rng, palette, 0.18)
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
        """Returns a rectangle of town, country or port."""
        size = max(length, width)
        source = rng.random()
        frames = [*self.lands, *self.scenes, *self.scenes]
        if self.coarse_ports and rng.random() < 0.35:
            frames = list(self.coarse_ports)
        attempts = round(6 * self.zoom**2) if frames and source < 0.55 else 0
        for _ in range(attempts):
            frame = one_of(rng, frames)
            view = random_view(rng, size, frame.anywhere(rng), rng.uniform(0.7, 1.2) * self.zoom)
            x, y, radius = frame.unsure_warped(view).T
            nearest = np.hypot(x - x.clip(0, length), y - y.clip(0, width))
            if (nearest > radius).all() and crop(frame.taken, view, length, width).mean() > 225:
                return Image.fromarray(crop(frame.pixels, view, length, width))
        if self.land_chips and source < 0.72:
            chip = one_of(rng, self.land_chips)
            return Image.fromarray(
                _tiled(np.rot90(chip, int(rng.integers(4))), size)[:width, :length]
            )
        return painting.yard(rng, length, width)


def _has_boat(chip: Pixels) -> bool:
    """Tells whether a boat may lie in the chip's middle. Sets of chips label that as no ship."""
    middle = len(chip) / 2
    is_water = not_water(chip).mean() < 60
    return bool(is_water) and any(
        np.hypot(x - middle, y - middle) < 15 for x, y, _ in possible_boats(chip)
    )


def _tiled(chip: NDArray[Any], size: int) -> NDArray[Any]:
    missing = max(0, size - len(chip))
    return np.pad(chip, ((0, missing), (0, missing), (0, 0)), "symmetric")[:size, :size]
