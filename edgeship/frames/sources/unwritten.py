"""Finds the part of an uncompressed TIFF that a stalled copy has not yet written.

Some tools give a copy its final size first, so what is missing reads as zeros. A true black border
also ends the file in zeros. But its edge runs along a row or slants, whereas a copy breaks off in
the middle of a row, below rows that all go on.
"""

import math
import os
from bisect import bisect_left
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from rasterio.enums import Interleaving

from edgeship.frames.regions import Region
from edgeship.frames.sources.missing_files import UnreadableRegion

_CAUSE = "it breaks off in zeros, as a copy does that is not finished"
_FEWEST_ROWS = 16
_SHORTEST_STEP_PX = 4
_SECTOR_BYTES = 512
_FIRST_READ_BYTES = 1 << 10
_LARGEST_READ_BYTES = 1 << 22


def find_unwritten(dataset: Any, path: Path) -> list[UnreadableRegion]:
    """Returns the regions that a stalled copy has left as zeros, or [] for a finished file."""
    rows, columns = dataset.block_shapes[0]
    planes = dataset.count if dataset.interleaving == Interleaving.band else 1
    pixel_bytes = np.dtype(dataset.dtypes[0]).itemsize * dataset.count // planes
    row_bytes = columns * pixel_bytes
    grid = planes, math.ceil(dataset.height / rows), math.ceil(dataset.width / columns)

    def offset(block: int) -> int:
        plane, down, across = np.unravel_index(block, grid)
        tag = dataset.get_tag_item(f"BLOCK_OFFSET_{across}_{down}", "TIFF", int(plane) + 1)
        return int(tag or 0)

    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        end = _end_of_data(file, size)
        if size - end < _FEWEST_ROWS * row_bytes:
            return []
        block = bisect_left(range(math.prod(grid)), end, key=offset) - 1
        if block < 0 or not 0 < offset(block) < end:
            return []
        row, cut = divmod(end - offset(block), row_bytes)
        if row >= rows or end - cut - 2 * row_bytes < offset(0):
            return []
        plane, down, across = map(int, np.unravel_index(block, grid))

        def length(start: int) -> int:
            """Returns the bytes before the trailing zeros, in the block's row that starts here."""
            file.seek(start)
            return len(file.read(row_bytes).rstrip(b"\0"))

        higher = length(end - cut - 2 * row_bytes)
        above = length(end - cut - row_bytes)
        step = above - cut
        if not cut or step < _SHORTEST_STEP_PX * pixel_bytes or abs(higher - above) > step / 4:
            return []
        # An edge that hardly slants looks much the same. But it goes on in the tile before, and it
        # ends with a whole pixel, anywhere in a sector, with its zeros written out.
        lower = min(row + _FEWEST_ROWS, rows - 1, dataset.height - 1 - down * rows)
        if across and not length(offset(block - 1) + lower * row_bytes):
            return []
        is_hollow = os.fstat(file.fileno()).st_blocks * _SECTOR_BYTES < (size + end) / 2
        if not (cut % pixel_bytes or end % _SECTOR_BYTES == 0 or is_hollow):
            return []
    top = down * rows
    bottom = dataset.height
    right = dataset.width
    if plane < planes - 1:
        return [UnreadableRegion(Region(0, bottom, 0, right), _CAUSE)]
    beside = Region(top, bottom, min((across + 1) * columns, right), right)
    below = Region(top + row, bottom, across * columns, right), Region(top + rows, bottom, 0, right)
    return [UnreadableRegion(region, _CAUSE) for region in (beside, *below) if not region.is_empty]


def _end_of_data(file: BinaryIO, size: int) -> int:
    """Returns the position at which the file's trailing zeros begin."""
    count = _FIRST_READ_BYTES
    while size:
        start = file.seek(max(0, size - count))
        data = file.read(size - start)
        if data.count(0) < len(data):
            return start + len(data.rstrip(b"\0"))
        size = start
        count = min(2 * count, _LARGEST_READ_BYTES)
    return 0
