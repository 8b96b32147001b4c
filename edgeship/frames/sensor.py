"""Decodes raw lines from a push-broom sensor, and aligns their bands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeship.errors import InputError, UsageError
from edgeship.frames.sources.source import Values

MAX_BANDS = 16
MAX_OFFSET_LINES = 4096


@dataclass(frozen=True)
class LineFormat:
    """The layout of a sensor's raw lines.

    Samples of over 8 bits take two bytes. When interleaved by `line`, each band's samples of a line
    come in one piece.
    """

    width_px: int
    bands: int = 3
    bits: int = 8
    interleave: Literal["pixel", "line"] = "pixel"
    big_endian: bool = False

    def __post_init__(self) -> None:
        if not 8 <= self.bits <= 16:
            raise UsageError(f"--bits is {self.bits}. Give 8 to 16.")
        if not 1 <= self.bands <= MAX_BANDS:
            raise UsageError(f"--band-count is {self.bands}. Give 1 to {MAX_BANDS}.")

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        if self.bits == 8:
            return np.dtype(np.uint8)
        return np.dtype(">u2" if self.big_endian else "<u2")

    @property
    def line_bytes(self) -> int:
        return self.width_px * self.bands * self.dtype.itemsize

    def rows(self, lines: bytes | memoryview) -> Values:
        """Returns a (lines, width, bands) view of the bytes of whole lines."""
        values = np.frombuffer(lines, self.dtype)
        if self.interleave == "pixel":
            return values.reshape(-1, self.width_px, self.bands)
        return values.reshape(-1, self.bands, self.width_px).swapaxes(1, 2)

    def check_depth(self, rows: Values) -> None:
        """Raises InputError if many values exceed the bit depth. A few are just flipped bits."""
        if self.bits % 8 and np.mean(rows >> self.bits > 0) > 0.05:
            raise InputError(
                f"The lines hold values of over {self.bits} bits. Check --bits and --big-endian."
            )


class BandAligner:
    """Aligns red, green and blue bands that see the same ground some lines apart.

    Lines are numbered as the earliest band sees them, so the last few never get all three.
    """

    def __init__(self, offsets: Sequence[int]) -> None:
        if len(offsets) != 3 or max(offsets) - min(offsets) > MAX_OFFSET_LINES:
            raise UsageError(
                f"--band-offsets takes three numbers of lines, at most {MAX_OFFSET_LINES} apart, "
                "for red, green and blue, such as 0,4,8."
            )
        self._delays = [offset - min(offsets) for offset in offsets]
        self._held: Values | None = None

    @property
    def waiting(self) -> int:
        """The number of lines held back until their other bands arrive."""
        return 0 if self._held is None else len(self._held)

    def push(self, rows: Values) -> Values:
        if not any(self._delays):
            return rows
        rows = rows if self._held is None else np.concatenate([self._held, rows], dtype=rows.dtype)
        count = max(0, len(rows) - max(self._delays))
        self._held = rows[count:].copy()
        bands = [rows[delay : delay + count, :, band] for band, delay in enumerate(self._delays)]
        return np.stack(bands, axis=-1, dtype=rows.dtype)


def sensor_bands(count: int, given: tuple[int, int, int] | None) -> tuple[int, int, int]:
    """Returns the numbers of the red, green and blue bands among a sensor's `count`."""
    bands = given or {1: (1, 1, 1), 3: (1, 2, 3)}.get(count)
    if bands is None or max(bands) > count:
        raise UsageError(
            f"The lines have {count} bands. Say which of those are red, green and blue, "
            "for example --bands 3,2,1."
        )
    return bands
