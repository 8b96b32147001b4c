"""Composites as a coarse sensor such as Sentinel-2 would deliver them.

They are painted in fine pixels, as for any model. Their light is then gathered into the sensor's
pixels, and those are enlarged as the pipeline enlarges a frame's.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from edgeship.datasets import painting
from edgeship.frames.radiometry import reflectance
from edgeship.geometry import Floats, Pixels
from edgeship.preprocessing import Preprocessing
from edgeship.training.synthesis import weather
from edgeship.training.synthesis.harbour import PAINTED_M
from edgeship.training.synthesis.labelled_pictures import LabelledPicture

_LEVELS = np.arange(256, dtype=np.float32)[:, None]
_REFLECTANCES = reflectance.from_levels(_LEVELS)
_BLUR_PX = (0.2, 0.7)  # of the sensor's pixels, from its optics and from resampling
_SHORTEST_PX = 3.0  # a boat is measured as its blur at least


@dataclass(frozen=True)
class CoarseSensor:
    """The sensor whose frames a model with this preprocessing scans."""

    preprocessing: Preprocessing

    def view(
        self,
        rng: Generator,
        paint: Callable[[int], LabelledPicture],
        size: int,
        is_close: bool = False,
    ) -> LabelledPicture:
        """Returns the sensor's view of what `paint` makes on a canvas of the size it is given.

        A close view makes small things larger.
        """
        painted = paint(self._canvas_px(rng, size, is_close))
        light = self._gathered(painted.pixels, size, rng.uniform(*_BLUR_PX))
        noise = rng.standard_normal((*light.shape[:2], 4), np.float32)
        light += (noise[..., :3] + noise[..., 3:] * rng.uniform(0, 2)) * rng.uniform(2e-4, 1e-3)
        return _relabelled(painted, painting.to_pixels(_enlarged(light, size)))

    def view_over(
        self,
        rng: Generator,
        paint: Callable[[LabelledPicture], LabelledPicture],
        real: LabelledPicture,
    ) -> LabelledPicture:
        """Adds the sensor's view of what `paint` lays on a piece of a real frame.

        The real pixels are not blurred again.
        """
        size = len(real.pixels)
        blur_px = rng.uniform(*_BLUR_PX)
        bare = real.zoomed(self._canvas_px(rng, size) / size)
        painted = paint(bare)
        before, after = (
            _enlarged(self._gathered(picture.pixels, size, blur_px), size)
            for picture in (bare, painted)
        )
        return _relabelled(painted, painting.to_pixels(real.pixels + (after - before)))

    def _canvas_px(self, rng: Generator, size: int, is_close: bool = False) -> int:
        true_px = size * self.preprocessing.scanned_m / PAINTED_M
        return int(true_px * rng.uniform(0.6 if is_close else 0.9, 1.1))

    def _gathered(self, pixels: Pixels, size: int, blur_px: float) -> Floats:
        """Returns the reflectance that each of the sensor's pixels gathers.

        Light is averaged, and not levels, so a white boat outshines its share of a pixel.
        """
        side = round(size / self.preprocessing.enlargement)
        light = cv2.LUT(pixels, _REFLECTANCES[None])
        light = cv2.resize(light, (side, side), interpolation=cv2.INTER_AREA)
        return np.asarray(cv2.GaussianBlur(light, (3, 3), blur_px))


def expose(rng: Generator, pixels: Pixels) -> Pixels:
    """Changes the sun, air and water, and often clips highlights as a true-colour picture does."""
    if rng.random() < 0.25:
        return weather.degrade(rng, pixels)
    gains = np.exp(rng.normal(0, 0.3) + rng.normal(0, 0.06, 3))
    water = rng.exponential(0.006) + rng.normal(0, 0.004, 3)
    light = _REFLECTANCES * gains + water
    if rng.random() < 0.35:
        light = np.minimum(light, rng.uniform(0.17, 0.3) - rng.uniform(0, 0.03, 3))
    levels = painting.to_pixels(reflectance.to_levels(light).clip(1))
    pixels = np.asarray(cv2.LUT(pixels, levels[None]))
    return weather.recolour(rng, pixels) if rng.random() < 0.3 else pixels


def _enlarged(light: Floats, size: int) -> Floats:
    levels = reflectance.to_levels(light).clip(1, 255)
    return np.asarray(cv2.resize(levels, (size, size), interpolation=cv2.INTER_CUBIC))


def _relabelled(painted: LabelledPicture, pixels: Pixels) -> LabelledPicture:
    """Returns the pixels with the labels of the `painted` picture, scaled to fit them."""
    size = len(pixels)
    shrunk = painted.with_labels_warped(np.eye(2, 3) * size / len(painted.pixels))
    ships = tuple(
        ship.resized(_SHORTEST_PX, ship.width_px) if ship.length_px < _SHORTEST_PX else ship
        for ship in shrunk.ships
    )
    taken = cv2.resize(painted.taken, (size, size), interpolation=cv2.INTER_NEAREST)
    return replace(shrunk, pixels=pixels, taken=taken, ships=ships)
