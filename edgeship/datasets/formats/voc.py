"""A reader of Pascal VOC's XML and split lists, with the rotated boxes of roLabelImg and CVAT."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from edgeship.datasets.formats.annotations import (
    Annotation,
    Size,
    checked_outline,
    polygon,
    reading,
    rectangle,
    require_size,
    start_of,
    text_lines,
)
from edgeship.datasets.formats.pictures import split_of_name
from edgeship.geometry import Point

_OBJECT = "a <name>, and a <bndbox> or a <robndbox> in pixels"
_ROOT = re.compile(rb"<annotation[\s>/]")
_SPLIT_LISTS = ("trainval", "train", "val", "valid", "validation", "test")


class _TreeWithoutEntities(ElementTree.TreeBuilder):
    """A tree builder that refuses a DOCTYPE, the only place where entities can be declared.

    Entities can name other files or fill the memory.
    """

    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE")


def is_voc(file: Path) -> bool:
    """Tells Pascal VOC from other XML, such as the metadata beside a delivered frame."""
    return bool(_ROOT.search(start_of(file)))


def read_voc(file: Path, picture: Path, size_px: Size) -> list[Annotation]:
    with reading(file, "Pascal VOC's XML"):
        parser = ElementTree.XMLParser(target=_TreeWithoutEntities())
        root = ElementTree.fromstring(file.read_bytes(), parser)
        width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
        require_size(file, (round(width), round(height)), picture, size_px)
    annotations = []
    for number, element in enumerate(root.findall("{*}object"), 1):
        with reading(f"{file}, object {number},", _OBJECT):
            difficult = element.findtext("{*}difficult", "").strip().lower() in ("1", "true")
            outline = checked_outline(_outline(element), size_px)
            annotations.append(Annotation(outline, _text(element, "name"), difficult))
    return annotations


def read_splits(root: Path) -> dict[str, str | None]:
    """Maps each picture's stem to its split in `ImageSets/Main`. A later list overrides."""
    lists = {file.stem.lower(): file for file in (root / "ImageSets" / "Main").glob("*.txt")}
    return {
        Path(line).name: split_of_name(lists[name])
        for name in _SPLIT_LISTS
        if name in lists
        for _, line in text_lines(lists[name])
    }


def _outline(element: Element) -> list[Point]:
    if (box := element.find("{*}robndbox")) is not None:
        x, y, w, h, angle = (float(_text(box, tag)) for tag in ("cx", "cy", "w", "h", "angle"))
        return rectangle(x - w / 2, y - h / 2, x + w / 2, y + h / 2, math.degrees(angle))
    if (points := element.find("{*}polygon[x1]")) is not None:  # as Roboflow writes it
        return polygon([coordinate.text or "" for coordinate in points])
    if (box := element.find("{*}bndbox")) is None:
        raise KeyError("bndbox")
    left, top, right, bottom = (float(_text(box, tag)) for tag in ("xmin", "ymin", "xmax", "ymax"))
    turn_deg = float(element.findtext("attributes/attribute[name='rotation']/value") or 0)
    # VOC gives the first and the last pixel, and counts them from 1.
    return rectangle(left - 1, top - 1, right, bottom, turn_deg)


def _text(element: Element, tag: str) -> str:
    if not (text := element.findtext(f"{{*}}{tag}", "").strip()):
        raise KeyError(tag)
    return text
