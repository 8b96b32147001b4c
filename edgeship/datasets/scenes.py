"""Whole frames with labelled ships: `labels.json`, YOLO text files or GeoJSON."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.deliveries import names
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from edgeship.geometry import Box


@dataclass(frozen=True)
class Ship:
    """`bounds_px` is (left, top, right, bottom)."""

    bounds_px: tuple[float, float, float, float]
    kind: str = "ship"
    length_px: float = math.nan
    axis_deg: float = math.nan

    @property
    def box(self) -> Box:
        left, top, right, bottom = self.bounds_px
        return Box((left + right) / 2, (top + bottom) / 2, self.length_px, math.nan, self.axis_deg)

    @property
    def diagonal_px(self) -> float:
        return math.dist(self.bounds_px[:2], self.bounds_px[2:])

    @property
    def extent_px(self) -> float:
        """Its length or, where none is labelled, the box's diagonal."""
        return self.length_px if self.length_px > 0 else self.diagonal_px


@dataclass(frozen=True)
class Scene:
    """`ignore` holds circles (x, y, radius) round what is neither a ship nor background.

    It is None where the labels cannot mark such places. Boats, and ships cut by the frame's edge,
    are then taken to be unlabelled.
    """

    path: Path
    ships: tuple[Ship, ...]
    ignore: tuple[tuple[float, float, float], ...] | None = None
    options: FrameOptions | None = None


def has_scenes(folder: Path) -> bool:
    index = folder / "labels.json"
    return folder.is_dir() and (index.is_file() or any(map(_label_file, _frames(folder))))


def load_scenes(folder: Path, options: FrameOptions | None = None) -> list[Scene]:
    """Every frame in the folder with its labels, by name."""
    if (folder / "labels.json").is_file():
        return [replace(scene, options=options) for scene in _from_index(folder / "labels.json")]
    scenes = []
    for frame in _frames(folder):
        labels = _label_file(frame)
        if labels is None:
            raise InputError(
                f"{frame} has no labels. Put {frame.stem}.txt (YOLO) or {frame.stem}.geojson "
                "beside it; an empty .txt file says that it has no ships."
            )
        read = from_yolo if labels.suffix == ".txt" else _from_geojson
        scenes.append(Scene(frame, tuple(read(labels, frame, options)), options=options))
    if not scenes:
        raise InputError(f"{folder} holds no frames. Give a folder of pictures and their labels.")
    return scenes


def _frames(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if names.is_image(file.relative_to(folder)))
    return sorted(
        file
        for file in files
        if not (names.is_companion(file.name) or names.is_likely_preview(file.name))
    )


def _label_file(frame: Path) -> Path | None:
    candidates = [frame.with_suffix(".txt"), frame.with_suffix(".geojson")]
    for parent in frame.parents:
        if parent.name == "images":  # YOLO's layout: labels/ mirrors images/
            mirrored = parent.with_name("labels") / frame.relative_to(parent)
            candidates.append(mirrored.with_suffix(".txt"))
    return next(filter(Path.is_file, candidates), None)


@contextmanager
def _reading(where: object, expected: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{where} cannot be read ({cause}). It should hold {expected}.") from error


def _from_index(path: Path) -> list[Scene]:
    def ship(entry: dict[str, Any]) -> Ship:
        left, top, right, bottom = map(float, entry["box"])
        if not (left < right and top < bottom):
            raise ValueError(f"the box {entry['box']} has no area")
        known = {key: value for key, value in entry.items() if value is not None}
        measures = (float(known.get(key, math.nan)) for key in ("length_px", "axis_deg"))
        return Ship((left, top, right, bottom), str(entry.get("kind", "ship")), *measures)

    with _reading(path, 'for each file {"ships": [{"box": [x0, y0, x1, y1]}], "ignore": []}'):
        return [
            Scene(
                path.parent / name,
                tuple(map(ship, entry["ships"])),
                tuple((float(x), float(y), float(r)) for x, y, r in entry.get("ignore", ())),
            )
            for name, entry in sorted(json.loads(path.read_bytes()).items())
        ]


def from_yolo(path: Path, frame_path: Path, options: FrameOptions | None = None) -> Iterator[Ship]:
    expected = "lines of `class x y width height`, as fractions of the frame, in UTF-8"
    with _reading(path, expected):
        lines = path.read_text("utf-8-sig").splitlines()
    with open_frame(frame_path, options) as frame:
        columns, rows = frame.width_px, frame.height_px
    for number, line in enumerate(lines, 1):
        if fields := line.partition("#")[0].split():
            with _reading(f"{path}, line {number},", expected):
                _, x, y, width, height = map(float, fields)
                if not (0 <= x <= 1 and 0 <= y <= 1 and 0 < width <= 1 and 0 < height <= 1):
                    raise ValueError(f"{line.strip()!r} is not within 0 to 1")
            left, top = (x - width / 2) * columns, (y - height / 2) * rows
            yield Ship((left, top, left + width * columns, top + height * rows))


def _from_geojson(path: Path, frame_path: Path, options: FrameOptions | None) -> Iterator[Ship]:
    from edgeship.frames.shapes import load_shapes

    with open_frame(frame_path, options) as frame:
        georeference, size = frame.georeference, np.array([frame.width_px, frame.height_px])
    if georeference is None:
        raise InputError(
            f"{frame_path} has no georeference, so {path.name} cannot be placed on it. "
            "Label it with a YOLO text file."
        )
    for number, shape in enumerate(load_shapes(path), 1):
        if not shape.area:
            raise InputError(
                f"Shape {number} of {path} is a point. Draw a polygon round each ship."
            )
        ring = np.array(shape.exterior.coords)
        corners = georeference.to_pixels(ring[:, 0], ring[:, 1], near=tuple(size / 2))
        low, high = corners.min(axis=0), corners.max(axis=0)
        if not ((high > 0).all() and (low < size).all()):
            raise InputError(f"Shape {number} of {path} lies outside {frame_path.name}. Remove it.")
        yield Ship((*low.tolist(), *high.tolist()))
