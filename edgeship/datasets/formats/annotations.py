"""The annotations that every label reader returns, and the helpers that the readers share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgeship.errors import InputError
from edgeship.geometry import Box, Point

Size = tuple[int, int]

_START_BYTES = 1_000_000


@dataclass(frozen=True)
class Annotation:
    """An outline in pixels, and its class if the labels have classes.

    A label that is marked as difficult or as a crowd `is_ignored`: it is neither a ship nor
    background.
    """

    outline: Sequence[Point]
    class_name: str | None = None
    is_ignored: bool = False


@dataclass(frozen=True)
class AnnotatedFrame:
    """A picture and its annotations. `gsd_m` is the pixel size that the labels state."""

    path: Path
    size_px: Size
    annotations: Sequence[Annotation]
    split: str | None = None
    gsd_m: float | None = None


@dataclass(frozen=True)
class AnnotatedSet:
    """Frames, and the classes that their labels declare, whether or not they use them."""

    frames: Sequence[AnnotatedFrame]
    class_names: Sequence[str] = ()


@contextmanager
def reading(where: object, expected: str) -> Iterator[None]:
    """Turns a fault in a file into an error that says where it is, and what belongs there."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{where} cannot be read ({cause}). It should hold {expected}.") from error


def start_of(file: Path) -> bytes:
    """Returns the first bytes of a file, from which its format is recognised."""
    with reading(file, "labels"), file.open("rb") as content:
        return content.read(_START_BYTES).replace(b"\0", b"")


def text_lines(file: Path) -> list[tuple[int, str]]:
    """Returns the lines of a text file with their numbers, without blank lines and comments."""
    with reading(file, "text in UTF-8"):
        lines = file.read_text("utf-8-sig").splitlines()
    stripped = (line.partition("#")[0].strip() for line in lines)
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def rectangle(
    left: float, top: float, right: float, bottom: float, turn_deg: float = 0
) -> list[Point]:
    """Returns the corners of a box that is turned clockwise about its centre."""
    if not (left < right and top < bottom):
        raise ValueError("the box has no area")
    if not turn_deg:
        return [(left, top), (right, top), (right, bottom), (left, bottom)]
    return Box(
        (left + right) / 2, (top + bottom) / 2, bottom - top, right - left, turn_deg
    ).corners()


def polygon(numbers: Sequence[float | str]) -> list[Point]:
    """Returns the points of a flat list x1, y1, x2, y2 and so on."""
    if len(numbers) % 2 or len(numbers) < 6:
        raise ValueError(f"{len(numbers)} numbers make no polygon")
    return [(float(x), float(y)) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]


def checked_outline(outline: list[Point], size_px: Size) -> list[Point]:
    """Returns the outline, after checking that it has an area and touches the picture."""
    xs, ys = zip(*outline, strict=True)
    if not all(map(math.isfinite, xs + ys)):
        raise ValueError("a coordinate is not a number")
    if min(xs) == max(xs) or min(ys) == max(ys):
        raise ValueError("the shape has no area")
    if max(xs) <= 0 or max(ys) <= 0 or min(xs) >= size_px[0] or min(ys) >= size_px[1]:
        raise ValueError(f"the shape lies outside its picture of {size_px[0]}×{size_px[1]} pixels")
    if max(xs + ys) <= 1:
        raise ValueError("the shape is in fractions of its picture, not in pixels")
    return outline


def require_size(labels: Path, stated_px: Size, picture: Path, size_px: Size) -> None:
    """Refuses labels that state another size than their picture has.

    A stated size of 0 is accepted, since some tools write that when they do not know it.
    """
    if all(stated_px) and stated_px != size_px:
        raise InputError(
            f"{labels} is for a picture of {stated_px[0]}×{stated_px[1]} pixels, but {picture} "
            f"has {size_px[0]}×{size_px[1]}. Use the picture that was labelled, or export the "
            "labels again."
        )
