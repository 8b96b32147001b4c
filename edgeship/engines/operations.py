"""The integer operations that make up a network for the native engine, and their file format.

Tensor 0 is the picture, and tensor n + 1 is what operation n gives. All but the last are bytes.
docs/native-engine.md has the arithmetic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

ADD_UNIT = 1 << 16


class KernelWindow(NamedTuple):
    """The size, stride and padding of the window that a convolution or a pool slides."""

    height: int
    width: int
    stride: int = 1
    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0

    @property
    def pads(self) -> tuple[int, int, int, int]:
        return self.top, self.left, self.bottom, self.right

    def slid(self, height: int, width: int) -> tuple[int, int]:
        """Returns the rows and columns of the output, for an input of that size."""
        rows = (height + self.top + self.bottom - self.height) // self.stride + 1
        columns = (width + self.left + self.right - self.width) // self.stride + 1
        return max(0, rows), max(0, columns)


@dataclass(frozen=True)
class Convolution:
    """Gives (convolution + bias) × scale, rounded into 0–255 unless it is the last operation.

    A dense layer is a convolution whose window is its whole input.
    """

    kind: ClassVar[str] = "convolution"
    source: int
    window: KernelWindow
    padding: NDArray[np.uint8]  # the byte that stands for zero, in each input channel
    weights: NDArray[np.int8]  # (height, width, inputs, outputs)
    bias: NDArray[np.int32]
    scale: NDArray[np.float32]


@dataclass(frozen=True)
class MaxPool:
    """Gives each window's largest byte."""

    kind: ClassVar[str] = "max_pool"
    source: int
    window: KernelWindow


@dataclass(frozen=True)
class SumPool:
    """Gives each window's sum × scale, rounded into 0–255."""

    kind: ClassVar[str] = "sum_pool"
    source: int
    window: KernelWindow
    scale: float


@dataclass(frozen=True)
class Add:
    """Gives the sum of (byte − zero) × factor / ADD_UNIT over both terms, rounded into 0–255."""

    kind: ClassVar[str] = "add"
    first: int
    second: int
    first_factor: int
    second_factor: int
    first_zero: int
    second_zero: int

    @property
    def terms(self) -> list[tuple[int, int, int]]:
        """The (tensor, factor, zero) of each of the two terms."""
        return [
            (self.first, self.first_factor, self.first_zero),
            (self.second, self.second_factor, self.second_zero),
        ]


Operation = Convolution | MaxPool | SumPool | Add
_KINDS: dict[str, type[Operation]] = {
    kind.kind: kind for kind in (Convolution, MaxPool, SumPool, Add)
}


def is_stack(operations: Sequence[Any], convolution: type[Any] = Convolution) -> bool:
    """Returns whether the operations are square, unpadded convolutions, each on the one before.

    Export also asks it of layers in floating point, whose `convolution` is another class.
    """
    return all(
        isinstance(operation, convolution)
        and operation.source == number
        and operation.window.height == operation.window.width
        and not any(operation.window.pads)
        for number, operation in enumerate(operations)
    )


def multiply_adds(operations: Sequence[Operation], size_px: int) -> int:
    """Counts the multiply-adds that one chip of that size takes."""
    sizes = [(size_px, size_px)]
    total = 0
    for operation in operations:
        if isinstance(operation, Add):
            sizes.append(sizes[operation.first])
            continue
        sizes.append(operation.window.slid(*sizes[operation.source]))
        if isinstance(operation, Convolution):
            total += math.prod(sizes[-1]) * operation.weights.size
    return total


def save_operations(path: Path, operations: Sequence[Operation]) -> None:
    """Writes operations to an `.npz` file.

    It is uncompressed and has ONNX's order of axes, so that graphs can read their weights from it.
    """
    arrays: dict[str, Any] = {"kinds": [operation.kind for operation in operations]}
    for number, operation in enumerate(operations):
        arrays |= {f"{number}.{name}": value for name, value in vars(operation).items()}
        if isinstance(operation, Convolution):
            arrays[f"{number}.weights"] = operation.weights.transpose(3, 2, 0, 1).copy()
    np.savez(path, **arrays)


def load_operations(path: Path) -> list[Operation]:
    with np.load(path) as file:
        arrays = dict(file)
    if "kinds" not in arrays:
        return [_format_1_layer(arrays, number) for number in range(len(arrays) // 4)]
    operations = []
    for number, name in enumerate(arrays["kinds"].tolist()):
        values = {field.name: arrays[f"{number}.{field.name}"] for field in fields(_KINDS[name])}
        values |= {key: value.item() for key, value in values.items() if value.ndim == 0}
        if "window" in values:
            values["window"] = KernelWindow(*values["window"].tolist())
        if "weights" in values:
            values["weights"] = values["weights"].transpose(2, 3, 1, 0).copy()
        operations.append(_KINDS[name](**values))
    return operations


def _format_1_layer(arrays: dict[str, Any], number: int) -> Convolution:
    """Reads a layer from a bundle of format 1, which holds only stacks, as four arrays a layer."""
    weights, bias, scale, stride = (
        arrays[f"{number}.{name}"] for name in ("weights", "bias", "scale", "stride")
    )
    height, width, inputs, _ = weights.shape
    window = KernelWindow(height, width, int(stride))
    return Convolution(number, window, np.zeros(inputs, np.uint8), weights, bias, scale)
