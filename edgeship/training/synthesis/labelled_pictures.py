"""Labelled pictures, and squares cut from them at any angle."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import cv2
import numpy as np
from affine import Affine
from numpy.random import Generator
from numpy.typing import NDArray
from rasterio.features import rasterize

from edgeship.datasets.labels import Scene
from edgeship.frames.opening import open_frame
from edgeship.geometry import Box, Floats, Pixels, Point
from edgeship.preprocessing import Preprocessing

Circle = tuple[float, float, float]  # x, y, radius

COARSE_PIXEL_M = 10.0
# A coarse frame's ships serve as ships when it is enlarged in full, and as boats when it is not.
_COARSE_ZOOMS = (1.0, 0.55, 0.35)  # as shares of the zoom that gives the model's pixel size
_MOST_ENLARGED = 4.0  # beyond this there is only blur to learn from
_COARSE_NEGATIVE_WEIGHT = 0.5
_BOAT_RADIUS_PX = 10.0


@dataclass(frozen=True)
class LabelledPicture:
    """A picture and its labels. `taken` is non-zero wherever there is anything but open water.

    A circle in `unsure` holds no negatives. Elsewhere they have the `negative_weight`, which is
    under 1 where some vessels have no label.
    """

    pixels: Pixels
    taken: Pixels
    ships: tuple[Box, ...] = ()
    unsure: tuple[Circle, ...] = ()
    negative_weight: float = 1.0

    @classmethod
    def of_scene(cls, scene: Scene, preprocessing: Preprocessing | None) -> "LabelledPicture":
        """Reads a labelled frame as the model sees it.

        Labels seldom include boats, so whatever looks like one is marked as unsure.
        """
        with open_frame(scene.path, scene.options, preprocessing) as frame:
            pixels = frame.whole()
            zoom = frame.plan.zoom
        if scene.labelled_px is not None:  # what lies elsewhere is blank, as if masked
            inside = rasterize(
                [scene.labelled_px], pixels.shape[:2], transform=~Affine.scale(*zoom)
            )
            pixels = pixels * (inside > 0)[..., None]
        if preprocessing and preprocessing.enlargement > 1 and max(zoom) <= 1:
            # This frame is sharper than the enlarged ones that the model will scan.
            shrink = 1 / preprocessing.enlargement
            size = pixels.shape[1::-1]
            pixels = cv2.resize(pixels, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
        ships = tuple(ship.box for ship in scene.ships)
        boxed = [(ship.box.x_px, ship.box.y_px, ship.diagonal_px / 2) for ship in scene.ships]
        picture = cls(pixels, not_water(pixels), ships, (*boxed, *(scene.ignore or ())))
        picture = picture.with_labels_warped(np.diag([*zoom, 1])[:2])
        return replace(picture, unsure=(*picture.unsure, *possible_boats(pixels)))

    @classmethod
    def of_coarse_scene(cls, scene: Scene, preprocessing: Preprocessing) -> list["LabelledPicture"]:
        """Reads a Sentinel-2 frame. For a model of finer pixels, it is read at several scales."""
        enlargement = COARSE_PIXEL_M / preprocessing.detail_m
        if enlargement <= 1:
            return [
                replace(cls.of_scene(scene, preprocessing), negative_weight=_COARSE_NEGATIVE_WEIGHT)
            ]
        own = replace(cls.of_scene(scene, None), negative_weight=_COARSE_NEGATIVE_WEIGHT)
        zooms = [share * enlargement for share in _COARSE_ZOOMS]
        return [own.zoomed(zoom) for zoom in zooms if zoom <= _MOST_ENLARGED]

    def zoomed(self, zoom: float) -> "LabelledPicture":
        pixels, taken = (
            cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
            for picture in (self.pixels, self.taken)
        )
        warped = self.with_labels_warped(np.diag([zoom, zoom, 1])[:2])
        return replace(warped, pixels=pixels, taken=taken)

    def with_labels_warped(self, matrix: Floats) -> "LabelledPicture":
        """Returns a copy whose labels, but not its pixels, are moved by an affine matrix."""
        ships = tuple(ship.warped(matrix) for ship in self.ships)
        return replace(self, ships=ships, unsure=_as_circles(self.unsure_warped(matrix)))

    def unsure_warped(self, matrix: Floats) -> Floats:
        """Returns the unsure circles, moved by an affine matrix, as rows of x, y and radius."""
        centres = self._circles[:, :2] @ matrix[:, :2].T + matrix[:, 2]
        return np.column_stack([centres, self._circles[:, 2] * np.hypot(*matrix[:, 0])])

    @cached_property
    def _circles(self) -> Floats:
        return np.reshape(self.unsure, (-1, 3))

    def anywhere(self, rng: Generator) -> Point:
        """Returns a random point in the picture."""
        height, width = self.taken.shape
        return rng.uniform(0, width), rng.uniform(0, height)


def _as_circles(rows: Floats) -> tuple[Circle, ...]:
    return tuple(map(tuple, rows.tolist()))


def not_water(pixels: Pixels) -> Pixels:
    """Returns a rough mask that is 255 on land and ships. Water is what is smooth and dark."""
    grey = cv2.GaussianBlur(pixels.mean(axis=-1, dtype=np.float32), (0, 0), 0.8)
    rough = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 12
    mask = cv2.morphologyEx(rough.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9)))
    mask = cv2.erode(mask, np.ones((3, 3)))
    sea_level = np.percentile(grey[mask == 0], 30) if not mask.all() else 0
    return np.where((mask > 0) | (grey > sea_level + 45), 255, 0).astype(np.uint8)


def possible_boats(pixels: Pixels) -> list[Circle]:
    """Returns circles round small bright things that stand alone on a plain background.

    Whitecaps are just as small and bright, but they come in groups.
    """
    grey = cv2.GaussianBlur(pixels.mean(axis=-1), (0, 0), 0.7).round().astype(np.uint8)
    ground = cv2.medianBlur(grey, 21)
    above = cv2.subtract(grey, ground)
    roughness = cv2.medianBlur(cv2.absdiff(grey, ground), 31).astype(np.float32)
    specks = ((above > 12) & (above > 9 * roughness) & (roughness <= 3)).astype(np.uint8)
    _, _, statistics, centres = cv2.connectedComponentsWithStats(specks)
    sides = statistics[1:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
    circles = []
    for (x, y), side_px in zip(centres[1:] + 0.5, sides.tolist(), strict=True):
        if side_px <= 30 and np.count_nonzero(np.abs(centres[1:] - (x, y)).max(axis=1) < 25) <= 3:
            circles.append((float(x), float(y), _BOAT_RADIUS_PX + side_px / 2))
    return circles


def random_square(
    rng: Generator, picture: LabelledPicture, size: int, near: Point | None = None
) -> LabelledPicture:
    """Cuts a square from the picture, turned and zoomed at random, around `near` or anywhere."""
    # The pipeline looks at long ships again at half scale, so some pictures are at that scale.
    zoom = rng.uniform(0.5, 0.7) if rng.random() < 0.15 else rng.uniform(0.8, 1.2)
    view = random_view(rng, size, near or picture.anywhere(rng), zoom)
    view[:, 2] += rng.uniform(-size / 4, size / 4, 2)
    pixels = crop(picture.pixels, view, size, size)
    taken = crop(picture.taken, view, size, size) | cv2.inRange(pixels, (0, 0, 0), (0, 0, 0))
    centres = np.reshape([(ship.x_px, ship.y_px, 1) for ship in picture.ships], (-1, 3)) @ view.T
    seen = compress(picture.ships, np.abs(centres - size / 2).max(axis=1) < size / 2)
    circles = picture.unsure_warped(view)
    is_near = np.abs(circles[:, :2] - size / 2).max(axis=1) < size / 2 + circles[:, 2]
    ships = tuple(ship.warped(view) for ship in seen)
    unsure = _as_circles(circles[is_near])
    return LabelledPicture(pixels, taken, ships, unsure, picture.negative_weight)


def random_view(rng: Generator, size: int, centre: Point, zoom: float) -> Floats:
    """Returns an affine matrix that brings `centre` to the middle of a square, at any angle."""
    view: Floats = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), zoom)
    view[:, 2] = size / 2 - view[:, :2] @ centre
    return view


def crop(picture: NDArray[Any], view: Floats, columns: int, rows: int) -> NDArray[Any]:
    """Warps the picture by `view`, and returns its top left corner. A mask is not smoothed."""
    matrix = view.copy()
    matrix[:, 2] += view[:, :2] @ (0.5, 0.5) - 0.5  # OpenCV counts from the first pixel's centre
    flags = cv2.INTER_CUBIC if picture.ndim == 3 else cv2.INTER_NEAREST
    return np.asarray(cv2.warpAffine(picture, matrix, (columns, rows), flags=flags))
