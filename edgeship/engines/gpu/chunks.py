"""Splits work into chunks that a GPU engine has room for.

Each new input shape costs a GPU library a fresh choice of kernels, and sometimes a compilation, so
its chunks are padded up to a power of two. The padding's results are thrown away.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from edgeship.bundle import Stage
from edgeship.geometry import Integers

Shape = tuple[int, ...]

_BATCH_PX = 256 * 80 * 80
_STRIP_WINDOWS = (256, 256)


def window_grid(stage: Stage, height_px: int, width_px: int) -> Shape:
    """Returns the rows and columns of windows in a picture, or () if the stage is not dense."""
    size, stride = stage.input_px, stage.stride_px
    if stride is None:
        return ()
    return tuple(max(0, (side - size) // stride + 1) for side in (height_px, width_px))


class Chunk(NamedTuple):
    """One input of a GPU engine.

    `cuts` say where its pictures lie, and `place` where its results belong in the whole. `shape` is
    (count, height, width).
    """

    cuts: Integers
    shape: Shape
    place: tuple[slice, ...]


@dataclass(frozen=True)
class Chunker:
    """Splits pictures into chunks.

    A chunk has at most `batch` pictures and, for a dense stage, `windows` rows and columns. With
    `pads`, each of those counts is rounded up to a power of two.
    """

    stage: Stage
    batch: int
    windows: tuple[int, int]
    pads: bool

    @classmethod
    def for_library(cls, stage: Stage) -> "Chunker":
        """Returns the chunker for TensorRT and ONNX Runtime."""
        chips = max(1, _BATCH_PX // stage.input_px**2)
        batch = min(1024, 1 << (chips.bit_length() - 1))  # rounded down to a power of two
        return cls(stage, 1 if stage.stride_px else batch, _STRIP_WINDOWS, pads=True)

    @property
    def shape_range(self) -> tuple[Shape, Shape]:
        """The smallest and the largest input of any chunk."""
        size = self.stage.input_px
        return (1, size, size, 3), (self.batch, *map(self._extent, self.windows), 3)

    def chunks(self, cuts: Integers, grid: Shape) -> Iterator[Chunk]:
        """Yields the chunks for the pictures at those cuts, each with that grid of windows."""
        size, stride = self.stage.input_px, self.stage.step_px
        spans = [
            [slice(start, min(start + most, total)) for start in range(0, total, most)]
            for total, most in zip((len(cuts), *grid), (self.batch, *self.windows), strict=False)
        ]
        for place in product(*spans):
            count, *windows = (self._padded(span.stop - span.start) for span in place)
            if not grid:
                yield Chunk(cuts[place[0]], (count, size, size), place)
                continue
            corner = np.array([place[1].start, place[2].start, 0, 0]) * stride
            yield Chunk(cuts[place[0]] + corner, (count, *map(self._extent, windows)), place)

    def _padded(self, count: int) -> int:
        return 1 << (count - 1).bit_length() if self.pads else count

    def _extent(self, windows: int) -> int:
        return self.stage.input_px + (windows - 1) * (self.stage.stride_px or 0)
