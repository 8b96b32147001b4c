"""A reader of YOLO's boxes, oriented boxes and polygons, and of a set's `data.yaml`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from edgeship.console import say
from edgeship.datasets.formats import pictures
from edgeship.datasets.formats.annotations import (
    Annotation,
    Size,
    checked_outline,
    polygon,
    reading,
    rectangle,
    start_of,
    text_lines,
)
from edgeship.errors import InputError
from edgeship.geometry import Point

CONFIG_ENDINGS = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "obj.names")

_LINE = "`class x y width height` or `class x1 y1 x2 y2 x3 y3 …`, as fractions of the picture"
_CONFIG = "the `names` of the classes, and the paths of `train`, `val` and `test`"
_NAMES_KEY = re.compile(rb"\bnames\W*:")
_OVERHANG = 0.5  # the corners of an oriented box may lie off the picture


@dataclass(frozen=True)
class Config:
    """A `data.yaml`: the classes by number, and the split of each picture that it lists."""

    path: Path
    names: Mapping[int, str]
    splits: Mapping[Path, str]


def read_yolo(file: Path, size_px: Size, names: Mapping[int, str]) -> list[Annotation]:
    """Reads one picture's annotations. Without `names`, a class is called by its number."""
    annotations = []
    for number, line in text_lines(file):
        with reading(f"{file}, line {number},", _LINE):
            index, *fractions = map(float, line.split())
            if not index.is_integer():
                raise ValueError(f"the class {index} is not a whole number")
            outline = [(x * size_px[0], y * size_px[1]) for x, y in _outline(fractions)]
            checked_outline(outline, size_px)
        if names and index not in names:
            raise InputError(
                f"{file}, line {number}, has the class {index:.0f}, but the set names only "
                f"{min(names)} to {max(names)}. Correct it, or add its name."
            )
        annotations.append(Annotation(outline, names.get(int(index), str(int(index)))))
    return annotations


def _outline(fractions: list[float]) -> list[Point]:
    is_box = len(fractions) == 4
    if not is_box and (len(fractions) < 6 or len(fractions) % 2):
        raise ValueError(f"it has {len(fractions)} numbers after the class")
    overhang = 0 if is_box else _OVERHANG
    for fraction in fractions:
        if not -overhang <= fraction <= 1 + overhang:
            raise ValueError(f"{fraction:g} is not within 0 to 1")
    if not is_box:
        return polygon(fractions)
    x, y, width, height = fractions
    return rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def read_names(file: Path) -> dict[int, str]:
    """Reads a file that has one class name on each line."""
    return dict(enumerate(name for _, name in text_lines(file)))


def is_config(file: Path) -> bool:
    """Tells whether a file is a YOLO set's YAML.

    A broken `data.yaml` counts too. Otherwise its set would be read as one in which every class is
    a ship.
    """
    if file.suffix.lower() not in CONFIG_ENDINGS:
        return False
    return file.stem == "data" or bool(_NAMES_KEY.search(start_of(file)))


def read_config(file: Path) -> Config:
    with reading(file, _CONFIG):
        try:
            # This loader builds nothing but text, lists and dictionaries.
            keys = yaml.load(file.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        listed = (keys or {})["names"]
        if isinstance(listed, str):
            raise ValueError("`names` is not a list")
        numbered = listed.items() if isinstance(listed, dict) else enumerate(listed)
        names = {int(number): name.strip() for number, name in numbered}
        keys.setdefault("val", keys.get("valid", keys.get("validation")))
        top = file.parent / keys.get("path", "")
        entries = {split: _as_list(keys.get(split)) for split in ("train", "val", "test")}
    splits = {split: set(_listed(file, top, split, paths)) for split, paths in entries.items()}
    if any(entries.values()) and not any(splits.values()):
        raise InputError(f"{file} lists no picture that is here. Correct its `train` and `val`.")
    for split in ("val", "test"):  # YOLO insists on `val`, so small sets repeat `train` there
        if splits[split] and splits[split] == splits["train"]:
            say(f"{file} has the same pictures for train and {split}, so it has no {split} split.")
            del splits[split]
    # A picture that is listed twice gets the later split, and so stays held out.
    return Config(file, names, {path: split for split, paths in splits.items() for path in paths})


def _as_list(entry: str | list[str] | None) -> list[str]:
    paths = entry if isinstance(entry, list) else [entry or ""]
    return [path.strip() for path in paths if path not in ("", "null", "~")]


def _listed(config: Path, top: Path, split: str, entries: list[str]) -> Iterator[Path]:
    """Yields the pictures of a split, whose entries are folders or lists of pictures."""
    for entry in entries:
        path = _locate(entry, config.parent, top)
        if path is None:  # Roboflow lists all three, whichever it has exported
            say(f"{config} has {entry} for {split}, which is not here.")
        elif path.is_dir():
            yield from pictures.pictures_among(pictures.files_under(path))
        else:
            for number, line in text_lines(path):
                if (picture := _locate(line, config.parent, path.parent)) is None:
                    raise InputError(
                        f"{path}, line {number}, names {line}, which is not here. Add the "
                        "picture, or remove the line."
                    )
                yield picture


def _locate(entry: str, folder: Path, top: Path) -> Path | None:
    """Returns the file or folder that a path in a YOLO set means, or None if it is missing.

    Sets get moved, so the path is also sought in the set's own folder, by as much of its end as
    exists there. That is tried first for Roboflow's `../train/images`, which means `train/images`.
    """
    parts = [part for part in pictures.path_parts(entry) if part != ".."]
    shortest = 2 if len(parts) > 1 and parts[-1] == "images" else 1
    ends = [folder.joinpath(*parts[first:]) for first in range(len(parts) - shortest + 1)]
    as_written = top / entry.replace("\\", "/")
    places = [*ends[:1], as_written, *ends] if entry.startswith("..") else [as_written, *ends]
    return next((pictures.absolute(place) for place in places if place.exists()), None)
