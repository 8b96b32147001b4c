"""A reader of sets that have a label file for each picture, beside it or in a parallel folder."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from edgeship.console import say
from edgeship.datasets.formats import dota, pictures, voc, yolo
from edgeship.datasets.formats.annotations import AnnotatedFrame, AnnotatedSet
from edgeship.errors import InputError

LABEL_FOLDER = re.compile(r"labels?|labeltxt.*|annotations?|annfiles|anns?|xmls?", re.IGNORECASE)

_PICTURE_FOLDER = re.compile(r"(jpeg|png|all)?images?|imgs?", re.IGNORECASE)
_CVAT_FOLDER = re.compile(r"obj_.+_data")
_LEVELS_UP = 2  # from images/val to the top of a set


def find_label_files(frames: Sequence[Path]) -> dict[Path, Path]:
    """Maps each picture that has a label file to that file."""
    folders_for = cache(_label_folders)
    found = {frame: next(_label_files(frame, folders_for(frame.parent)), None) for frame in frames}
    return {frame: file for frame, file in found.items() if file}


def _label_folders(folder: Path) -> list[Path]:
    """Returns the folders that may hold the labels of a folder's pictures, the nearest first."""
    folders = [folder, *_named_for_labels(folder)]
    for parent in (folder, *folder.parents):
        if _PICTURE_FOLDER.fullmatch(parent.name):
            below = folder.relative_to(parent)
            folders += [labels / below for labels in _named_for_labels(parent.parent)]
    return folders


def _named_for_labels(folder: Path) -> list[Path]:
    named = (path for path in folder.glob("*/") if LABEL_FOLDER.fullmatch(path.name))
    return sorted(named, key=lambda path: (path.name != "labels", path.name))


def _label_files(frame: Path, folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        for ending in (".txt", ".geojson", ".xml"):
            file = folder / f"{frame.stem}{ending}"
            if file.is_file() and (ending != ".xml" or voc.is_voc(file)):
                yield file


def find_config(root: Path, files: Sequence[Path]) -> yolo.Config | None:
    """Reads the `data.yaml` in a folder or, if the folder is a part of a set, the one above it."""
    configs = [file for file in files if yolo.is_config(file)]
    configs = [file for file in configs if file.parent == root] or configs
    configs = [file for file in configs if file.stem == "data"] or configs
    if len(configs) > 1:
        raise InputError(f"{root} has both {configs[0]} and {configs[1]}. Give --data one.")
    if configs:
        return yolo.read_config(configs[0])
    for parent in root.parents[:_LEVELS_UP]:
        for file in filter(yolo.is_config, sorted(parent.glob("*.y*ml"))):
            if pictures.split_of_folder(root / "_", parent) or _PICTURE_FOLDER.fullmatch(root.name):
                config = yolo.read_config(file)
                own = {path: s for path, s in config.splits.items() if path.is_relative_to(root)}
                return replace(config, splits=own)
    return None


def read_sidecars(
    root: Path, frames: Sequence[Path], files: Mapping[Path, Path], config: yolo.Config | None
) -> AnnotatedSet:
    """Reads the frames' label `files`. With a `config`, a frame without one is background."""
    listed = voc.read_splits(root)
    configured = config.splits if config else {}
    splits = {
        frame: configured.get(frame)
        or listed.get(frame.stem)
        or pictures.split_of_folder(frame, root)
        for frame in frames
    }
    # A benchmark keeps the labels of its test split to itself, which does not make it empty sea.
    labelled = {splits[frame] for frame in frames if frame in files}
    unlabelled = Counter(split for split in splits.values() if split and split not in labelled)
    for split, count in unlabelled.items():
        say(f"The {count} frames of the {split} split have no labels, and are left out.")
    names_in = cache(lambda folder: config.names if config else _class_names(folder, root))
    read = []
    for frame in frames:
        if splits[frame] in unlabelled:
            continue
        if file := files.get(frame):
            annotated = _read(file, frame, names_in(file.parent))
        elif config:
            annotated = AnnotatedFrame(frame, pictures.read_size(frame), [])
        else:
            raise InputError(
                f"{frame} has no labels. Put {frame.stem}.txt (YOLO or DOTA), {frame.stem}.xml "
                f"(Pascal VOC) or {frame.stem}.geojson with the others; an empty .txt file says "
                "that it has no ships."
            )
        read.append(replace(annotated, split=splits[frame]))
    if background := sum(frame.path not in files for frame in read):
        say(f"{background} of {len(read)} pictures have no label file, and count as background.")
    folders = {file.parent for file in files.values()}
    return AnnotatedSet(read, sorted({name for f in folders for name in names_in(f).values()}))


def _class_names(folder: Path, root: Path) -> dict[int, str]:
    """Reads the class list that labelImg, Label Studio or CVAT left in the folder or above it."""
    above = [p for p in folder.parents if p.is_relative_to(root) or p == folder.parent]
    is_part_of_a_set = LABEL_FOLDER.fullmatch(folder.name) or _CVAT_FOLDER.fullmatch(folder.name)
    if not (folder.parent.is_relative_to(root) or is_part_of_a_set):
        above = []
    files = (parent / name for parent in (folder, *above) for name in yolo.NAME_FILES)
    return next((yolo.read_names(file) for file in files if file.is_file()), {})


def _read(file: Path, frame: Path, names: Mapping[int, str]) -> AnnotatedFrame:
    if file.suffix == ".geojson":
        from edgeship.datasets.formats import gis  # GDAL takes a tenth of a second to load

        return gis.read_for_frame(file, frame)
    header = pictures.read_header(frame)
    size_px = header.width_px, header.height_px
    if file.suffix == ".xml":
        return AnnotatedFrame(frame, size_px, voc.read_voc(file, frame, size_px))
    if dota.is_dota(file):
        annotations, gsd_m = dota.read_dota(file, size_px)
        return AnnotatedFrame(
            frame, size_px, annotations, gsd_m=None if header.georeference else gsd_m
        )
    return AnnotatedFrame(frame, size_px, yolo.read_yolo(file, size_px, names))
