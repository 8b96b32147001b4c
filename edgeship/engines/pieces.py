"""Work cut into the few shapes that a GPU engine is prepared for.

Each new input shape costs a GPU library a fresh choice of kernels, and sometimes a compilation, so
pieces are padded up to a power of two. The padding's results are thrown away.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeship.bundle import Stage
from edgeship.engines.protocol import Outputs
from edgeship.geometry import Pixels

Shape = tuple[int, ...]

_BATCH_PX = 256 * 80 * 80
_STRIP_WINDOWS = (256, 256)


@dataclass(frozen=True)
class Piece:
    """`place` is where its results belong in the whole. `shape` is that of its padded input."""

    pixels: Pixels
    shape: Shape
    place: tuple[slice, ...]

    def copy_into(self, buffer: NDArray[Any]) -> Pixels:
        """Lay it at the start of a flat buffer, whose old contents serve as padding."""
        padded: Pixels = buffer[: math.prod(self.shape)].reshape(self.shape)
        padded[tuple(map(slice, self.pixels.shape))] = self.pixels
        return padded


class Results:
    """The outputs for some pictures, put together from those of their pieces."""

    def __init__(self, images: Pixels, stage: Stage) -> None:
        self.outputs: Outputs = {}
        self._leading = _leading_shape(images, stage)

    def add(self, piece: Piece, padded: Outputs) -> None:
        for name, values in padded.items():
            if name not in self.outputs:  # of two threads that get here, the first one wins
                shape = self._leading + values.shape[len(self._leading) :]
                self.outputs.setdefault(name, np.empty(shape, np.float32))
            target = self.outputs[name][piece.place]
            target[:] = values[tuple(map(slice, target.shape))]


def shape_range(stage: Stage) -> tuple[Shape, Shape]:
    """The smallest and the largest input of any piece."""
    size = stage.input_px
    if stage.stride_px is None:
        batch = min(1024, 1 << max(1, _BATCH_PX // size**2).bit_length() - 1)
        return (1, size, size, 3), (batch, size, size, 3)
    return (1, size, size, 3), (1, *(_extent(stage, count) for count in _STRIP_WINDOWS), 3)


def cut_up(images: Pixels, stage: Stage) -> Iterator[Piece]:
    if stage.stride_px is None:
        batch = shape_range(stage)[1][0]
        for start in range(0, len(images), batch):
            chips = images[start : start + batch]
            shape = (_power_of_two(len(chips)), *chips.shape[1:])
            yield Piece(chips, shape, (slice(start, start + len(chips)),))
        return
    count, *windows = _leading_shape(images, stage)
    spans = [
        [slice(start, min(start + most, total)) for start in range(0, total, most)]
        for total, most in zip(windows, _STRIP_WINDOWS, strict=True)
    ]
    for n, rows, columns in product(range(count), *spans):
        height, width = (span.stop - span.start for span in (rows, columns))
        corner = images[
            n : n + 1, rows.start * stage.stride_px :, columns.start * stage.stride_px :
        ]
        yield Piece(
            corner[:, : _extent(stage, height), : _extent(stage, width)],
            (1, _extent(stage, _power_of_two(height)), _extent(stage, _power_of_two(width)), 3),
            (slice(n, n + 1), rows, columns),
        )


def _leading_shape(images: Pixels, stage: Stage) -> Shape:
    """The shape of every output, less its channels."""
    if stage.stride_px is None:
        return (len(images),)
    windows = (max(0, (side - stage.input_px) // stage.stride_px + 1) for side in images.shape[1:3])
    return (len(images), *windows)


def _extent(stage: Stage, windows: int) -> int:
    return stage.input_px + (windows - 1) * (stage.stride_px or 0)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
