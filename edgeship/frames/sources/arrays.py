"""The source for frames that are already in memory."""

from collections.abc import Sequence

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.sources.source import FrameHeader, Rows, Source, Values, select_bands

_MOST_BANDS = 16
_COLOURS = {1: ("gray",), 3: ("red", "green", "blue"), 4: ("red", "green", "blue", "maybe-alpha")}


class ArraySource(Source):
    """Reads an array of (rows, columns), (rows, columns, bands) or (bands, rows, columns)."""

    def __init__(self, array: Values, name: str) -> None:
        if array.ndim == 2:
            array = array[..., None]
        elif array.ndim == 3 and array.shape[0] <= _MOST_BANDS < array.shape[2]:
            array = array.transpose(1, 2, 0)
        if array.ndim != 3 or array.shape[2] > _MOST_BANDS or not array.size:
            raise InputError(f"{name} has the shape {array.shape}. Give (rows, columns, bands).")
        self._array = array
        height, width, bands = array.shape
        colours = _COLOURS.get(bands, ("undefined",) * bands)
        masked = type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray)
        self.header = FrameHeader("array", width, height, array.dtype, colours, has_mask=masked)

    def read(self, bands: Sequence[int], top: int, count: int) -> Rows:
        values = select_bands(self._array[top : top + count], bands)
        masked = np.ma.getmaskarray(values).all(axis=-1) if self.header.has_mask else None
        return Rows(np.asarray(values), np.asarray(masked) if masked is not None else None)
