"""Rectangles of a frame's pixels, by which it is read in parts."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple


class Region(NamedTuple):
    """The rows from `top` up to `bottom`, and the columns from `left` up to `right`."""

    top: int
    bottom: int
    left: int
    right: int

    @staticmethod
    def around(regions: Sequence["Region"]) -> "Region":
        """Returns the smallest region that contains them all."""
        tops, bottoms, lefts, rights = zip(*regions, strict=True)
        return Region(min(tops), max(bottoms), min(lefts), max(rights))

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area_px(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    @property
    def is_empty(self) -> bool:
        return self.top >= self.bottom or self.left >= self.right

    def intersection(self, other: "Region") -> "Region | None":
        """Returns the part that also lies in another region, or None if there is none."""
        top, bottom = max(self.top, other.top), min(self.bottom, other.bottom)
        left, right = max(self.left, other.left), min(self.right, other.right)
        return Region(top, bottom, left, right) if top < bottom and left < right else None

    def slices_in(self, other: "Region") -> tuple[slice, slice]:
        """Returns this region's rows and columns in an array of another region's pixels."""
        rows = slice(self.top - other.top, self.bottom - other.top)
        return rows, slice(self.left - other.left, self.right - other.left)

    def tiles(self, side_px: int) -> list["Region"]:
        """Cuts the region into squares, row by row, starting at its own corner."""
        return [
            Region(top, min(top + side_px, self.bottom), left, min(left + side_px, self.right))
            for top in range(self.top, self.bottom, side_px)
            for left in range(self.left, self.right, side_px)
        ]

    def split_rows(self, step_px: int) -> list["Region"]:
        """Cuts the region at each row that is a multiple of `step_px`."""
        edges = [self.top, *_multiples(self.top, self.bottom, step_px), self.bottom]
        return [self._replace(top=top, bottom=bottom) for top, bottom in pairwise(edges)]

    def split_columns(self, step_px: int) -> list["Region"]:
        """Cuts the region at each column that is a multiple of `step_px`."""
        edges = [self.left, *_multiples(self.left, self.right, step_px), self.right]
        return [self._replace(left=left, right=right) for left, right in pairwise(edges)]

    def halves(self, block: tuple[int, int]) -> list["Region"]:
        """Cuts the region in two between blocks of this shape. Returns [] if it lies in one."""
        rows = _multiples(self.top, self.bottom, block[0])
        columns = _multiples(self.left, self.right, block[1])
        if len(columns) > len(rows):
            middle = columns[len(columns) // 2]
            return [self._replace(right=middle), self._replace(left=middle)]
        if rows:
            middle = rows[len(rows) // 2]
            return [self._replace(bottom=middle), self._replace(top=middle)]
        return []

    def without(self, hole: "Region") -> list["Region"]:
        """Returns the parts that lie above, beside and below a hole inside the region."""
        above = self._replace(bottom=hole.top)
        before = hole._replace(left=self.left, right=hole.left)
        after = hole._replace(left=hole.right, right=self.right)
        below = self._replace(top=hole.bottom)
        return [part for part in (above, before, after, below) if not part.is_empty]


def _multiples(start: int, end: int, step: int) -> range:
    """Returns the multiples of `step` that lie strictly between `start` and `end`."""
    return range(start - start % step + step, end, step)
