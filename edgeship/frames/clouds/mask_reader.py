"""Reads the cloud mask that a product was delivered with."""

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.sources.source import Booleans, CloudMask, Rows
from edgeship.geometry import Integers

# SCL's classes are cloud of medium and high probability. Ships show through cirrus and in shadow.
_CLOUD_VALUES = {"SCL": (8, 9), "UDM2": (1,)}


class MaskReader:
    """Reads a cloud mask from the top down, holding only the latest rows of blocks.

    `has_failed` says that some of what was asked for could not be read.
    """

    def __init__(self, mask: CloudMask, size_px: tuple[int, int]) -> None:
        self.kind = mask.kind
        self.has_failed = False
        self._mask = mask
        self._header = mask.source.header
        self._size_px = size_px
        self._held: Rows | None = None
        self._top = self._end = 0

    def cloud_at(self, y_px: Integers, x_px: Integers) -> tuple[Booleans, Booleans]:
        """Returns where the mask has cloud, and where it is unreadable.

        Both results are on the grid of the frame's rows `y_px` and columns `x_px`.
        """
        header, (width_px, height_px) = self._header, self._size_px
        rows = (2 * y_px + 1) * header.height_px // (2 * height_px)
        columns = (2 * x_px + 1) * header.width_px // (2 * width_px)
        cloud, unknown = np.zeros((2, len(rows), len(columns)), bool)
        done = 0
        while done < len(rows):
            if not self._top <= rows[done] < self._end:
                self._read(int(rows[done]), int(rows[-1]))
            part = slice(done, int(np.searchsorted(rows, self._end)))
            done = part.stop
            if self._held is None:
                unknown[part] = True
                continue
            places = np.ix_(rows[part] - self._top, columns)
            cloud[part] = np.isin(self._held.values[..., 0][places], _CLOUD_VALUES[self.kind])
            if self._held.unreadable is not None:
                unknown[part] = self._held.unreadable[places]
        self.has_failed |= bool(unknown.any())
        return cloud, unknown

    def _read(self, first: int, last: int) -> None:
        """Reads the mask's rows `first` to `last` in whole blocks, so none is decoded twice."""
        block, height_px = self._header.block_rows, self._header.height_px
        self._held = None
        self._top = first - first % block
        self._end = min(last - last % block + block, height_px)
        try:
            self._header.refuse_if_too_large(self.kind)
            self._held = self._mask.source.read([self._mask.band], self._top, self._end - self._top)
        except InputError:
            self._end = height_px  # so that the mask is not read again
