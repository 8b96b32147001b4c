"""Which pixels hold data, and how many of a frame's do."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgeship.frames.source import Values
from edgeship.geometry import Pixels

Mask = NDArray[np.bool_]

# Coverage is counted, and areas are laid out, in cells of this many of the frame's pixels.
CELL_PX = 8
_LONGEST_HULL_PX = 140


@dataclass
class Tally:
    """The frame's pixels so far, by what became of them."""

    scanned: float = 0.0
    masked: float = 0.0
    unreadable: float = 0.0

    def add(self, pixels: Pixels, wanted: Mask | None = None, unreadable: int = 0) -> None:
        """Count rows in which black is no-data, from one pixel of each cell."""
        # From the cells' middles, or as near as keeps the last, partial cell in the count.
        top, left = (min(CELL_PX // 2, (side - 1) % CELL_PX) for side in pixels.shape[:2])
        cells = pixels[top::CELL_PX, left::CELL_PX]
        seen = (cells[..., 0] | cells[..., 1] | cells[..., 2]) > 0
        total = pixels.shape[0] * pixels.shape[1]
        share = np.count_nonzero(seen if wanted is None else seen & wanted) / max(1, seen.size)
        scanned = min(share * total, total - unreadable)
        self.scanned += scanned
        self.masked += total - unreadable - scanned
        self.unreadable += unreadable


def no_data(values: Values, nodata: float | None = None, toned: bool = True) -> Mask | None:
    """Where RGB values are black, not finite or the no-data value.

    Black needs no mask where the values are not `toned`, since it then stays black.
    """
    red, green, blue = np.moveaxis(values, -1, 0)
    masked = (red == 0) & (green == 0) & (blue == 0) if toned else None
    if nodata and values.dtype == np.uint8:
        masked = either(masked, _not_hulls((red == nodata) & (green == nodata) & (blue == nodata)))
    elif nodata:
        masked = either(masked, (red == nodata) | (green == nodata) | (blue == nodata))
    if values.dtype.kind == "f":
        masked = either(masked, ~(np.isfinite(red) & np.isfinite(green) & np.isfinite(blue)))
    return masked


def _not_hulls(marked: Mask) -> Mask:
    """Bright decks saturate to 255, a common no-data value. So a run of it along a row counts only
    if it reaches the frame's edge, or is longer than any ship."""
    width = marked.shape[1]
    rows, edges = np.nonzero(np.diff(marked, axis=1, prepend=False, append=False))
    rows, starts, ends = rows[::2], edges[::2], edges[1::2]
    kept = (starts == 0) | (ends == width) | (ends - starts > _LONGEST_HULL_PX)
    toggles = np.zeros((len(marked), width + 1), bool)
    toggles[rows[kept], starts[kept]] = toggles[rows[kept], ends[kept]] = True
    return np.logical_xor.accumulate(toggles[:, :width], axis=1)


def either(first: Mask | None, second: Mask | None) -> Mask | None:
    return second if first is None else first if second is None else first | second
