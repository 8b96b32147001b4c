"""Operations on masks: run-length encoding along rows, and dilation."""

from typing import NamedTuple

import numpy as np

from edgeship.frames.sources.source import Booleans
from edgeship.geometry import Integers


class PixelRuns(NamedTuple):
    """Runs of marked pixels. Run n covers `starts[n]:ends[n]` in row `rows[n]`."""

    rows: Integers
    starts: Integers
    ends: Integers

    @classmethod
    def of(cls, marked: Booleans) -> "PixelRuns":
        """Finds the runs in a mask."""
        edges = np.diff(marked, axis=1, prepend=False, append=False)
        rows, columns = np.divmod(np.flatnonzero(edges), edges.shape[1])
        return cls(rows[::2], columns[::2], columns[1::2])

    @property
    def lengths(self) -> Integers:
        return self.ends - self.starts

    def where(self, chosen: Booleans) -> "PixelRuns":
        return PixelRuns(self.rows[chosen], self.starts[chosen], self.ends[chosen])

    def mask(self, shape: tuple[int, ...]) -> Booleans:
        """Returns a mask of this shape in which the runs are marked."""
        height, width = shape
        edges = self.rows[:, None] * width + np.stack([self.starts, self.ends], axis=1)
        lengths = np.diff(edges.ravel(), prepend=0, append=height * width)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(shape)


def dilate(marked: Booleans, reach: int) -> Booleans:
    """Marks every pixel that is within `reach` rows and columns of a marked one."""
    for _ in range(2):  # a running sum down the columns, and then along the rows
        sums = np.cumsum(np.pad(marked, ((reach + 1, reach), (0, 0))), axis=0, dtype=np.int32)
        marked = (sums[2 * reach + 1 :] > sums[: -2 * reach - 1]).T
    return marked
