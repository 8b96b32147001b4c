"""DOTA's text files: the four corners of each object in pixels, its class and its difficulty."""

import re
from pathlib import Path

from edgeship.datasets.formats.annotations import (
    Annotation,
    Size,
    on_picture,
    polygon,
    reading,
    text_lines,
)

_LINE = "`x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, in pixels"
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:\s*(.*)", re.IGNORECASE)
_CLASS_AFTER_CORNERS = re.compile(r"[-\d.]+[\s,].*[\s,](?!nan|inf)[^\W\d]", re.IGNORECASE)


def is_dota(file: Path) -> bool:
    """Whether a text file starts with DOTA's header or with a named class. YOLO has neither."""
    return any(
        _HEADER.match(line) or (len(_fields(line)) > 6 and _CLASS_AFTER_CORNERS.match(line))
        for _, line in text_lines(file)[:1]
    )


def read_dota(file: Path, size_px: Size) -> tuple[list[Annotation], float | None]:
    """The annotations, and the pixel size in metres if the header has one."""
    annotations, gsd_m = [], None
    for number, line in text_lines(file):
        if not (header := _HEADER.match(line)):
            with reading(f"{file}, line {number},", _LINE):
                annotations.append(_annotation(_fields(line), size_px))
        elif header[1].lower() == "gsd" and header[2].lower() not in ("", "null", "none"):
            with reading(f"{file}, line {number},", "`gsd:` and a size in metres, or `gsd:null`"):
                if not 0 <= (gsd_m := float(header[2])) < 1000:
                    raise ValueError(f"{header[2]} is not a pixel size")
    return annotations, gsd_m or None


def _fields(line: str) -> list[str]:
    return re.split(r",?\s+|,", line)


def _annotation(fields: list[str], size_px: Size) -> Annotation:
    words = fields[8:]
    difficult = words.pop() if len(words) > 1 and words[-1].isdigit() else "0"
    if not words or (len(fields) != 10 and not re.search(r"[^\W\d]", words[0])):
        raise ValueError("it has no class after eight numbers")
    return Annotation(on_picture(polygon(fields[:8]), size_px), " ".join(words), int(difficult) > 0)
