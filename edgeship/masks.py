"""The mask of one ship, and Kaggle's run-length encoding (RLE) of it.

The code is pairs of a start and a length, counted from 1, down the columns.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.geometry import Integers

COLUMNS = ("ImageId", "EncodedPixels")  # of a table of codes

Bitmap = NDArray[np.bool_]
Size = tuple[int, int]  # width and height
Outline = list[list[list[list[float]]]]  # polygons, as the coordinates of a GeoJSON MultiPolygon


@dataclass(frozen=True, eq=False)
class Mask:
    """A ship's pixels: a bitmap just large enough, and where its corner lies in the frame."""

    left_px: int
    top_px: int
    bitmap: Bitmap

    @classmethod
    def of_pixels(cls, x: Integers, y: Integers) -> "Mask":
        left, top = int(x.min()), int(y.min())
        bitmap = np.zeros((y.max() - top + 1, x.max() - left + 1), bool)
        bitmap[y - top, x - left] = True
        return cls(left, top, bitmap)

    @classmethod
    def of_rle(cls, code: str, size_px: Size) -> "Mask":
        x, y = np.divmod(expand_runs(*parse_rle(code, size_px)), size_px[1])
        return cls.of_pixels(x, y)

    @property
    def place(self) -> tuple[slice, slice]:
        """The rows and columns of the frame that the bitmap covers."""
        height, width = self.bitmap.shape
        return np.s_[self.top_px : self.top_px + height, self.left_px : self.left_px + width]

    def pixels(self) -> tuple[Integers, Integers]:
        """Returns the x and the y of each of the ship's pixels, down the columns."""
        x, y = np.nonzero(self.bitmap.T)
        return x + self.left_px, y + self.top_px

    def rle(self, height_px: int) -> str:
        """Returns the mask's code, in a frame of that height."""
        x, y = self.pixels()
        places = x * height_px + y + 1
        firsts = np.flatnonzero(np.diff(places, prepend=-1) > 1)
        pairs = np.stack([places[firsts], np.diff(firsts, append=len(places))], axis=1)
        return " ".join(map(str, pairs.ravel().tolist()))


def parse_rle(code: str, size_px: Size) -> tuple[Integers, Integers]:
    """Returns a code's starts, counted from 0, and lengths. A `ValueError` says what is wrong."""
    words = code.split()
    if wrong := [word for word in words if not (word.isdecimal() and len(word) < 13)]:
        raise ValueError(f"{wrong[0][:20]!r} is not a count of pixels")
    if len(words) % 2 or not words:
        raise ValueError(f"its {len(words)} numbers are not pairs of a start and a length")
    starts, lengths = np.array(words, np.int64).reshape(-1, 2).T
    ends = starts + lengths
    if min(starts.min(), lengths.min()) < 1:
        raise ValueError("a start or a length is 0, and both count from 1")
    if (starts[1:] < ends[:-1]).any():
        raise ValueError("its runs overlap, or are out of order")
    if ends[-1] - 1 > size_px[0] * size_px[1]:
        raise ValueError(f"it runs past the end of a picture of {size_px[0]}×{size_px[1]} pixels")
    return starts - 1, lengths


def expand_runs(starts: Integers, lengths: Integers) -> Integers:
    """Returns every number in the runs: starts [2, 7] and lengths [2, 1] give [2, 3, 7]."""
    shifts = np.repeat(starts - lengths.cumsum() + lengths, lengths)
    return np.asarray(shifts + np.arange(len(shifts)))
