"""Whole frames with labelled ships, from a labelling tool, `labels.json` or reviewed reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import shapely

from edgeship.console import say
from edgeship.datasets import outlines
from edgeship.datasets.classes import ClassChoice, choose_classes
from edgeship.datasets.formats.annotations import AnnotatedFrame, AnnotatedSet, Annotation
from edgeship.datasets.formats.coco import is_coco
from edgeship.datasets.formats.index import read_index
from edgeship.datasets.formats.layout import DatasetLayout, is_label_file, looks_like_report
from edgeship.datasets.formats.pictures import absolute, split_of_folder
from edgeship.datasets.labels import Scene, Ship
from edgeship.datasets.reviews import find_reviews, read_review, reviewed_scenes
from edgeship.errors import InputError
from edgeship.frames.options import FrameOptions

_INDEX = "labels.json"
_IGNORED_MARGIN_PX = 8


def has_scenes(data: Path) -> bool:
    """Tells whether a folder or a file holds labels for whole frames."""
    if not data.is_dir():
        return data.name == _INDEX or is_label_file(data)
    if (data / _INDEX).is_file():
        return True
    layout = DatasetLayout(data)
    return layout.has_labels() or (layout.has_reports() and bool(find_reviews(data)))


def load_scenes(
    data: Path,
    options: FrameOptions | None = None,
    classes: Sequence[str] | None = None,
    label: str = "ship",
) -> list[Scene]:
    """Loads the frames of all splits of a folder or a label file, sorted by path.

    `classes` names the classes that are ships. By default, a class's name must show that it is a
    `label`.
    """
    if not data.exists():
        raise InputError(f"{data} does not exist. Give a folder of frames, or a label file.")
    index = data / _INDEX if data.is_dir() else data
    if index.name == _INDEX and index.is_file() and not is_coco(index):
        _say_classes_are_unused(classes, index)
        return [_with_split(replace(s, options=options), index.parent) for s in read_index(index)]
    if looks_like_report(data):
        _say_classes_are_unused(classes, data)
        return reviewed_scenes({data: read_review(data)}, options)
    layout = DatasetLayout(data)
    reviews = find_reviews(data) if layout.has_reports() else {}
    scenes = [_with_split(s, data) for s in reviewed_scenes(reviews, options)] if reviews else []
    reviewed = {scene.path.resolve() for scene in scenes}
    reported = {Path(entry.frame).name for entries in reviews.values() for entry in entries}
    not_labels = (None, *map(absolute, reviews))
    in_reviews = [
        frame
        for frame in (layout.frames if reviews else ())
        if frame.resolve() in reviewed
        or (frame.name in reported and layout.label_files.get(frame) in not_labels)
    ]
    if not reviews or len(in_reviews) < len(layout.frames):
        scenes += _scenes(layout.read(in_reviews), options, classes, label)
    if not scenes:
        raise InputError(f"{data} holds no labelled frames. Give pictures and their labels.")
    return sorted(scenes, key=lambda scene: absolute(scene.path))


def _say_classes_are_unused(classes: Sequence[str] | None, data: Path) -> None:
    if classes:
        say(f"The labels in {data} have no classes, so all of them count, whatever --classes says.")


def _with_split(scene: Scene, root: Path) -> Scene:
    return replace(scene, split=split_of_folder(absolute(scene.path), absolute(root)))


def _scenes(
    labels: AnnotatedSet, options: FrameOptions | None, classes: Sequence[str] | None, label: str
) -> list[Scene]:
    """Turns annotated frames into scenes, with the chosen classes as their ships.

    `Scene.ignore` stays None in every format, so that all are scored by one rule.
    """
    annotations = [annotation for frame in labels.frames for annotation in frame.annotations]
    used = Counter(
        annotation.class_name for annotation in annotations if annotation.class_name is not None
    )
    choice = ClassChoice([])
    if used:
        choice = choose_classes(used, labels.class_names, classes, label)
        if list(used) != ["0"]:
            say(choice.describe(label))
    elif annotations:
        _say_classes_are_unused(classes, labels.frames[0].path.parent)
    chosen = [
        annotation for annotation in annotations if annotation.class_name in (None, *choice.chosen)
    ]
    if ignored := sum(annotation.is_ignored for annotation in chosen):
        say(f"{ignored} of {len(chosen)} labels count neither way: difficult, crowds or cut.")
    if not (options and options.gsd_m) and any(frame.gsd_m for frame in labels.frames):
        say("Pixel sizes are taken from the `gsd` lines of the labels.")
    oriented = outlines.are_oriented([annotation.outline for annotation in chosen])
    return [_scene(frame, options, choice, oriented) for frame in labels.frames]


def _scene(
    frame: AnnotatedFrame, options: FrameOptions | None, choice: ClassChoice, oriented: bool
) -> Scene:
    ships = []
    ignored = []
    for annotation in frame.annotations:
        if annotation.class_name in choice.background:
            continue
        if annotation.is_ignored or annotation.class_name in choice.ignored:
            ignored.append(annotation)
        else:
            name = annotation.class_name
            kind = name if len(choice.chosen) > 1 and name and not name.isdigit() else "ship"
            ships.append(outlines.ship_of(annotation.outline, kind, oriented))
    if frame.gsd_m and not (options and options.gsd_m):
        options = replace(options or FrameOptions(), gsd_m=frame.gsd_m)
    labelled_px = _labelled_px(frame, ships, ignored) if ignored else None
    return Scene(frame.path, tuple(ships), None, options, labelled_px, frame.split)


def _labelled_px(frame: AnnotatedFrame, ships: list[Ship], ignored: list[Annotation]) -> Any:
    """Returns the frame's area, less the surroundings of ignored labels, but with all ships."""
    boxes = [shapely.box(*outlines.bounds(annotation.outline)) for annotation in ignored]
    holes = shapely.union_all(shapely.buffer(boxes, _IGNORED_MARGIN_PX, join_style="mitre"))
    rest = shapely.box(0, 0, *frame.size_px).difference(holes)
    return shapely.union_all([rest, *(shapely.box(*ship.bounds_px) for ship in ships)])
