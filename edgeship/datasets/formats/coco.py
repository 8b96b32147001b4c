"""A reader of COCO's JSON files: boxes, polygons and crowds, and the rotated boxes of CVAT."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from edgeship.datasets.formats import pictures
from edgeship.datasets.formats.annotations import (
    AnnotatedFrame,
    AnnotatedSet,
    Annotation,
    checked_outline,
    polygon,
    reading,
    rectangle,
    require_size,
    start_of,
)
from edgeship.errors import InputError
from edgeship.geometry import Point

_FILE = "COCO's lists of `images`, `annotations` and `categories`"
_IMAGE = "an `id` of its own and a `file_name`"
_ANNOTATION = "an `image_id`, a `category_id`, and a `bbox` of x, y, width and height in pixels"
_LISTS = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


def is_coco(file: Path) -> bool:
    if file.suffix.lower() != ".json" or not file.is_file():
        return False
    start = start_of(file)
    return bool(_LISTS.search(start)) and b'"FeatureCollection"' not in start


def read_coco(file: Path, root: Path, candidates: Sequence[Path]) -> AnnotatedSet:
    """Reads the frames that the file lists, and finds them among the `candidates` under `root`."""
    with reading(file, _FILE):
        document = json.loads(file.read_bytes())
        images = list(document["images"])
        if "annotations" not in document and pictures.split_of_name(file) == "test":
            return AnnotatedSet([])
        entries = list(document["annotations"])
        names = {str(entry["id"]): str(entry["name"]).strip() for entry in document["categories"]}
    split = pictures.split_of_name(file) or pictures.split_of_folder(file, root)
    named = pictures.by_name(candidates)
    frames: dict[str, AnnotatedFrame] = {}
    annotations: dict[str, list[Annotation]] = {}
    for number, image in enumerate(images, 1):
        with reading(f"{file}, image {number},", _IMAGE):
            if (key := str(image["id"])) in frames:
                raise ValueError(f"the id {key} is used twice")
            path = _find_picture(image["file_name"], file, root, named, split)
            size_px = pictures.read_size(path)
            width, height = (round(float(image.get(side) or 0)) for side in ("width", "height"))
            require_size(file, (width, height), path, size_px)
        annotations[key] = []
        in_folder = pictures.split_of_folder(path, root)
        if split == "train":
            own_split = pictures.most_held_out([split, in_folder])
        else:
            own_split = split or in_folder
        frames[key] = AnnotatedFrame(path, size_px, annotations[key], own_split)
    for number, entry in enumerate(entries, 1):
        with reading(f"{file}, annotation {number},", _ANNOTATION):
            if (key := str(entry["image_id"])) not in frames:
                raise ValueError(f"no image has the id {key}")
            if (category := str(entry["category_id"])) not in names:
                raise ValueError(f"no category has the id {category}")
            outline = checked_outline(_outline(entry), frames[key].size_px)
            is_ignored = any(int(entry.get(flag) or 0) for flag in ("iscrowd", "ignore"))
        annotations[key].append(Annotation(outline, names[category], is_ignored))
    return AnnotatedSet(list(frames.values()), list(names.values()))


def _outline(entry: Mapping[str, Any]) -> list[Point]:
    turn_deg = float((entry.get("attributes") or {}).get("rotation") or 0)
    parts = entry.get("segmentation")
    if isinstance(parts, list) and any(parts) and not turn_deg:  # a dictionary holds a mask
        parts = parts if isinstance(parts[0], list) else [parts]
        return polygon([number for part in parts for number in part])
    if len(entry["bbox"]) != 4:
        raise ValueError(f"its bbox has {len(entry['bbox'])} numbers")
    left, top, width, height = map(float, entry["bbox"])
    return rectangle(left, top, left + width, top + height, turn_deg)


def _find_picture(
    name: str, file: Path, root: Path, named: Mapping[str, list[Path]], split: str | None
) -> Path:
    """Returns the picture that a COCO `file_name` means.

    Tools write that path from any folder. Among the pictures of that name, the first choice is the
    one that shares most folders with the path, then the one in the file's split, and then the one
    nearest to the file.
    """
    parts = pictures.path_parts(name)

    def likeness(picture: Path) -> tuple[int, bool, int]:
        return (
            _common_prefix_length(picture.parts[::-1], parts[::-1]),
            pictures.split_of_folder(picture, root) == split,
            _common_prefix_length(picture.parts, file.parts),
        )

    found = named.get(parts[-1], [])
    if len(found) > 1:
        found = sorted(found, key=likeness, reverse=True)
        if likeness(found[0]) == likeness(found[1]):
            raise InputError(
                f"{file} names {name}, which may be {found[0]} or {found[1]}. Put the folder "
                "in its `file_name`."
            )
    if found:
        return found[0]
    if (as_written := file.parent / name).is_file():
        return pictures.absolute(as_written)
    raise InputError(
        f"{file} names {name}, which is not under {root}. Put the picture there, or give --data "
        "a folder that holds both the labels and the pictures."
    )


def _common_prefix_length(parts: Sequence[str], others: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(parts, others, strict=False))))
