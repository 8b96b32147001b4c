"""Whole frames with labelled ships: `labels.json`, YOLO text files, GeoJSON or reviewed reports."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.datasets.labels import Scene, Ship
from edgeship.datasets.reviews import REVIEW_ENDINGS, find_reviews, read_review, reviewed_scenes
from edgeship.errors import InputError
from edgeship.frames.deliveries import names
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions


def has_scenes(data: Path) -> bool:
    if not data.is_dir():
        return data.suffix.lower() in REVIEW_ENDINGS
    index = data / "labels.json"
    return index.is_file() or any(map(_label_file, _frames(data))) or bool(find_reviews(data))


def load_scenes(data: Path, options: FrameOptions | None = None) -> list[Scene]:
    """Every frame in a folder with its labels, by name, or the frames of a reviewed report."""
    if data.suffix.lower() in REVIEW_ENDINGS and not data.is_dir():
        return reviewed_scenes({data: read_review(data)}, options)
    if (data / "labels.json").is_file():
        return [replace(scene, options=options) for scene in _from_index(data / "labels.json")]
    reviews = find_reviews(data)
    scenes = reviewed_scenes(reviews, options) if reviews else []
    reviewed = {scene.path.resolve() for scene in scenes}
    reported = {Path(entry.frame).name for entries in reviews.values() for entry in entries}
    for frame in _frames(data):
        labels = _label_file(frame)
        if frame.resolve() in reviewed or (frame.name in reported and labels in (None, *reviews)):
            continue
        if labels is None:
            raise InputError(
                f"{frame} has no labels. Put {frame.stem}.txt (YOLO) or {frame.stem}.geojson "
                "beside it; an empty .txt file says that it has no ships."
            )
        read = from_yolo if labels.suffix == ".txt" else _from_geojson
        scenes.append(Scene(frame, tuple(read(labels, frame, options)), options=options))
    if not scenes:
        raise InputError(f"{data} holds no frames. Give a folder of pictures and their labels.")
    return sorted(scenes, key=lambda scene: scene.path)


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
