"""A reader of DOTA's text files: each object's four corners in pixels, class and difficulty."""

import re
from pathlib import Path

from edgeship.datasets.formats.annotations import (
    Annotation,
    Size,
    checked_outline,
    polygon,
    reading,
    text_lines,
)

_LINE = "`x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, in pixels"
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:\s*(.*)", re.IGNORECASE)
_CLASS_AFTER_CORNERS = re.compile(r"[-\d.]+[\s,].*[\s,](?!nan|inf)[^\W\d]", re.IGNORECASE)


def is_dota(file: Path) -> bool:
    """Tells whether a text file starts with DOTA's header or a named class, as YOLO's never do."""
    if not (lines := text_lines(file)):
        return False
    _, first = lines[0]
    if _HEADER.match(first):
        return True
    return len(_fields(first)) > 6 and bool(_CLASS_AFTER_CORNERS.match(first))


def read_dota(file: Path, size_px: Size) -> tuple[list[Annotation], float | None]:
    """Reads the annotations, and the pixel size in metres if the header has one."""
    annotations = []
    gsd_m = None
    for number, line in text_lines(file):
        if not (header := _HEADER.match(line)):
            with reading(f"{file}, line {number},", _LINE):
                annotations.append(_annotation(_fields(line), size_px))
        elif header[1].lower() == "gsd" and header[2].lower() not in ("", "null", "none"):
            with reading(f"{file}, line {number},", "`gsd:` and a size in metres, or `gsd:null`"):
                gsd_m = float(header[2])
                if not 0 <= gsd_m < 1000:
                    raise ValueError(f"{header[2]} is not a pixel size")
    return annotations, gsd_m or None


def _fields(line: str) -> list[str]:
    return re.split(r",?\s+|,", line)


def _annotation(fields: list[str], size_px: Size) -> Annotation:
    words = fields[8:]
    difficult = words.pop() if len(words) > 1 and words[-1].isdigit() else "0"
    if not words or (len(fields) != 10 and not re.search(r"[^\W\d]", words[0])):
        raise ValueError("it has no class after eight numbers")
    return Annotation(
        checked_outline(polygon(fields[:8]), size_px), " ".join(words), int(difficult) > 0
    )
