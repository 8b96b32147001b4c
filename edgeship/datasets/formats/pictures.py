"""The pictures of a labelled set: where they are, how large, and in which split."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath, PureWindowsPath

from edgeship.datasets.formats.annotations import Size
from edgeship.frames.deliveries import names
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources.decoders import open_source
from edgeship.frames.sources.source import FrameHeader

_SPLITS = {
    "train": "train", "training": "train", "trainval": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_SPLIT_FOLDER = re.compile(  # val2017, obj_train_data, test_set
    r"(?:obj_)?([a-z]+?)(?:[ _-]?(?:data|set|split|images|imgs|frames))?[_-]?\d*"
)
_MASK_FOLDERS = ("SegmentationClass", "SegmentationObject")  # Pascal VOC's


def absolute(path: Path) -> Path:
    """Returns the absolute path without `..`. Links are kept, since labels lie beside the link."""
    return Path(os.path.normpath(path.absolute()))


def files_under(folder: Path) -> list[Path]:
    """Returns every file under a folder, sorted, except hidden ones."""
    files = []
    for parent, subfolders, file_names in folder.walk():
        subfolders[:] = [name for name in subfolders if not names.is_hidden(PurePath(name))]
        files += [parent / name for name in file_names if not name.startswith(".")]
    return sorted(files, key=lambda file: file.parts)


def pictures_among(files: Iterable[Path]) -> list[Path]:
    """Returns the files that are pictures, and neither previews nor masks."""
    return [
        file
        for file in files
        if file.suffix.lower() in names.IMAGE_SUFFIXES
        if not (is_mask(file) or names.is_likely_preview(file.name))
    ]


def is_mask(file: Path) -> bool:
    return names.is_companion(file.name) or file.parent.name in _MASK_FOLDERS


def read_header(picture: Path) -> FrameHeader:
    """Reads a picture's size and georeference, without decoding any pixels."""
    with open_source(Location(picture)) as source:
        return source.header


def read_size(picture: Path) -> Size:
    header = read_header(picture)
    return header.width_px, header.height_px


def path_parts(text: str) -> tuple[str, ...]:
    """Splits a path that was written on any system into its folders and its name."""
    path = PureWindowsPath(text)
    return path.parts[1:] if path.anchor else path.parts


def by_name(pictures: Iterable[Path]) -> Mapping[str, list[Path]]:
    """Groups pictures by their file name."""
    groups = defaultdict(list)
    for picture in pictures:
        groups[picture.name].append(picture)
    return groups


def split_of_folder(file: Path, root: Path) -> str | None:
    """Returns the split that a folder between `root` and the file is named after, or None.

    If there are several, test comes before val, and val before train.
    """
    folders = file.parts[len(root.parts) : -1] if file.is_relative_to(root) else ()
    matches = (_SPLIT_FOLDER.fullmatch(folder.lower()) for folder in folders)
    return most_held_out(match[1] for match in matches if match)


def split_of_name(file: Path) -> str | None:
    """Returns the split in a name such as `instances_val2017.json`."""
    return most_held_out(re.findall("[a-z]+", file.stem.lower()))


def most_held_out(words: Iterable[str | None]) -> str | None:
    """Returns the first of test, val and train that any of the words means, or None."""
    splits = {_SPLITS.get(word or "") for word in words}
    return next((split for split in ("test", "val", "train") if split in splits), None)
