"""Runs the native engine's operations as launches of the kernels in cpp_ext/cuda/layers.cu."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeship.engines.gpu import device
from edgeship.engines.gpu.kernels import THREADS, Kernel, Library
from edgeship.engines.gpu.lanes import DeviceArray, Lane
from edgeship.engines.operations import ADD_UNIT, Add, Convolution, MaxPool, Operation, SumPool

INPUT_BYTES = 4  # in a pixel
_STEP_BYTES = 64
_BLOCK_PIXELS = 128
_TILE_CHANNELS = 16
_WARP_CHANNELS = 64


class _TensorShape(NamedTuple):
    """A tensor's shape for one picture. `depth` is a pixel's bytes, or the last tensor's floats."""

    height: int
    width: int
    depth: int


class _MemoryPlan(NamedTuple):
    """The shape of each tensor and the bytes of each buffer, for one picture."""

    shapes: list[_TensorShape]
    sizes: list[int]


class CudaNetwork:
    """A network with its weights on the GPU.

    It takes operations that the native engine has checked, and pictures of up to four channels.
    """

    def __init__(self, operations: Sequence[Operation], lane: Lane) -> None:
        library = Library("layers")
        depths = [INPUT_BYTES]
        self._steps: list[_ConvolutionStep | _PoolStep | _AddStep] = []
        for number, operation in enumerate(operations, 1):
            step: _ConvolutionStep | _PoolStep | _AddStep
            if isinstance(operation, Convolution):
                is_last = number == len(operations)
                step = _ConvolutionStep(library, lane, operation, depths[operation.source], is_last)
            elif isinstance(operation, Add):
                step = _AddStep(library, operation, depths)
            else:
                step = _PoolStep(library, operation, depths[operation.source])
            self._steps.append(step)
            depths.append(step.depth)
        lane.wait()  # other lanes will read the weights
        self._buffers = _assign_buffers([step.sources for step in self._steps])
        self._last_plan: _MemoryPlan | None = None

    def bytes_for(self, height: int, width: int) -> int:
        """Returns the device memory that one picture takes on its way through."""
        shapes, sizes = self._memory_plan(height, width)
        return math.prod(shapes[0]) + sum(sizes)

    def run(self, lane: Lane, pixels: DeviceArray) -> DeviceArray:
        """Queues the work. The logits lie in a buffer of the lane until its next network runs."""
        count, height, width, _ = pixels.shape
        shapes, sizes = self._memory_plan(height, width)
        buffers = [lane.buffer(number, count * size) for number, size in enumerate(sizes)]
        addresses = [pixels.address, *(buffers[number] for number in self._buffers)]
        for target, step in enumerate(self._steps, 1):
            step.launch(lane.stream, count, shapes, addresses, target)
        return DeviceArray(addresses[-1], (count, *shapes[-1]))

    def _memory_plan(self, height: int, width: int) -> _MemoryPlan:
        shapes = [_TensorShape(height, width, INPUT_BYTES)]
        plan = self._last_plan  # read once, since another thread may replace it
        if plan and plan.shapes[0] == shapes[0]:
            return plan
        sizes = [0] * (max(self._buffers) + 1)
        for step, buffer in zip(self._steps, self._buffers, strict=True):
            rows, columns, _ = shapes[step.sources[0]]
            if not isinstance(step, _AddStep):
                rows, columns = step.window.slid(rows, columns)
            shapes.append(_TensorShape(rows, columns, step.depth))
            value_bytes = 4 if step is self._steps[-1] else 1
            sizes[buffer] = max(sizes[buffer], math.prod(shapes[-1]) * value_bytes)
        self._last_plan = plan = _MemoryPlan(shapes, sizes)
        return plan


def _assign_buffers(sources: Sequence[tuple[int, ...]]) -> list[int]:
    """Returns a buffer for each operation's result, reusing those that nothing reads any more."""
    last_reader = {tensor: number for number, read in enumerate(sources, 1) for tensor in read}
    busy_until: dict[int, int] = {}
    buffers = []
    for number in range(1, len(sources) + 1):
        free = (buffer for buffer, reader in busy_until.items() if reader < number)
        buffers.append(next(free, len(busy_until)))
        busy_until[buffers[-1]] = last_reader.get(number, number)
    return buffers


class _SlidingStep:
    """A step that slides a window over one tensor."""

    def __init__(self, operation: Convolution | MaxPool | SumPool) -> None:
        self.sources = (operation.source,)
        self.window = operation.window

    def _slide(self, count: int, source: _TensorShape, target: _TensorShape) -> tuple[int, ...]:
        """Returns the fields of the kernels' `Slide`. The last counts the output's pixels."""
        window = self.window
        rows, columns, _ = target
        steps = (window.stride, window.top, window.left)
        return (*source, *steps, rows, columns, count * rows * columns)


class _ConvolutionStep(_SlidingStep):
    def __init__(
        self, library: Library, lane: Lane, layer: Convolution, pixel_bytes: int, is_last: bool
    ) -> None:
        super().__init__(layer)
        outputs = len(layer.bias)
        piece_bytes = min(pixel_bytes, 16)
        self.depth = outputs if is_last else _round_up(outputs, _TILE_CHANNELS)
        widths = (16, 32, 64) if piece_bytes == INPUT_BYTES else (16, 32, 64, 128)
        block = next((width for width in widths if width >= outputs), widths[-1])
        self._kernel = Kernel(library, f"convolve_{piece_bytes}_{block}", "7Q12i")
        self._blocks_across = -(-outputs // block)
        self._is_last = is_last

        taps = _taps(layer, pixel_bytes, piece_bytes)
        weights = _in_fragments(_matrix(layer, taps, pixel_bytes, piece_bytes, block), block)
        self._steps = weights.shape[1]
        padding = _padded(layer.padding, pixel_bytes)
        bias, scale = (_padded(values, block) for values in (layer.bias, layer.scale))
        arrays = (_padded(taps, _STEP_BYTES // piece_bytes), padding, weights, bias, scale)
        self._memory = [device.DeviceMemory(array.nbytes) for array in arrays]
        self._constants = [
            lane.upload(array, memory.address)
            for array, memory in zip(arrays, self._memory, strict=True)
        ]

    def launch(
        self,
        stream: device.CudaStream,
        count: int,
        shapes: list[_TensorShape],
        addresses: list[int],
        target: int,
    ) -> None:
        (source,) = self.sources
        slide = self._slide(count, shapes[source], shapes[target])
        threads = -(-slide[-1] // _BLOCK_PIXELS) * self._blocks_across * THREADS
        rest = (self._steps, self.depth, self._is_last)
        self._kernel.launch(
            stream, threads, addresses[source], addresses[target], *self._constants, *slide, *rest
        )


class _PoolStep(_SlidingStep):
    def __init__(self, library: Library, layer: MaxPool | SumPool, pixel_bytes: int) -> None:
        super().__init__(layer)
        self._kernel = Kernel(library, layer.kind, "2Q11if")
        self.depth = pixel_bytes
        self._scale = layer.scale if isinstance(layer, SumPool) else 1.0

    def launch(
        self,
        stream: device.CudaStream,
        count: int,
        shapes: list[_TensorShape],
        addresses: list[int],
        target: int,
    ) -> None:
        (source,) = self.sources
        slide = self._slide(count, shapes[source], shapes[target])
        rest = (self.window.height, self.window.width, self._scale)
        words = slide[-1] * self.depth // 4
        self._kernel.launch(stream, words, addresses[source], addresses[target], *slide, *rest)


class _AddStep:
    def __init__(self, library: Library, layer: Add, depths: Sequence[int]) -> None:
        self._kernel = Kernel(library, "add", "3Q6i")
        self.sources = (layer.first, layer.second)
        self.depth = min(depths[tensor] for tensor in self.sources)
        offset = ADD_UNIT // 2 - sum(factor * zero for _, factor, zero in layer.terms)
        words = (depths[tensor] // 4 for tensor in self.sources)
        self._constants = (*words, layer.first_factor, layer.second_factor, offset)

    def launch(
        self,
        stream: device.CudaStream,
        count: int,
        shapes: list[_TensorShape],
        addresses: list[int],
        target: int,
    ) -> None:
        first, second = self.sources
        pixels = count * shapes[target].height * shapes[target].width
        words = pixels * self.depth // 4
        self._kernel.launch(
            stream,
            words,
            addresses[first],
            addresses[second],
            addresses[target],
            pixels,
            *self._constants,
        )


def _taps(layer: Convolution, pixel_bytes: int, piece_bytes: int) -> NDArray[Any]:
    """Returns the pieces of a window, in the order in which they are summed.

    A step's worth of channels is taken from all its pixels before the next, since the windows
    overlap, and what neighbours have just read is then still in the cache.
    """
    shape = (layer.window.height, layer.window.width, pixel_bytes // piece_bytes)
    y, x, piece = np.indices(shape).reshape(3, -1)
    taps = np.rec.fromarrays([y, x, piece * piece_bytes], [("y", "i2"), ("x", "i2"), ("c", "i4")])
    return np.asarray(taps[np.argsort(taps["c"] // _STEP_BYTES, kind="stable")])


def _matrix(
    layer: Convolution, taps: NDArray[Any], pixel_bytes: int, piece_bytes: int, block: int
) -> NDArray[np.int8]:
    """Returns the weights as (byte of the window, channel), in whole steps and blocks."""
    height, width, inputs, outputs = layer.weights.shape
    weights = np.pad(
        layer.weights, ((0, 0), (0, 0), (0, pixel_bytes - inputs), (0, -outputs % block))
    )
    pieces = weights.reshape(height, width, -1, piece_bytes, weights.shape[-1])
    ordered = pieces[taps["y"], taps["x"], taps["c"] // piece_bytes]
    return _padded(ordered.reshape(-1, weights.shape[-1]), _STEP_BYTES)


def _in_fragments(matrix: NDArray[np.int8], block: int) -> NDArray[np.int8]:
    """Reorders the weights as the matrix instruction wants them in a warp's registers.

    CUDA's lane 4 × group + member multiplies bytes 16 × member onwards of a step, and ends with
    channels 2 × tiles × group onwards of its warp's.
    """
    tiles = min(block, _WARP_CHANNELS) // _TILE_CHANNELS
    warps = block // (tiles * _TILE_CHANNELS)
    split = matrix.reshape(len(matrix) // _STEP_BYTES, 4, 2, 2, 4, -1, warps, 8, tiles, 2)
    step, member, half, word, byte, blocks, warp, group, tile, row = range(10)
    return split.transpose(blocks, step, warp, tile, half, group, member, word, row, byte).copy()


def _round_up(count: int, unit: int) -> int:
    return count + -count % unit


def _padded(array: NDArray[Any], unit: int) -> NDArray[Any]:
    """Appends zeros to an array, up to a length of whole units."""
    return np.concatenate([array, np.zeros((-len(array) % unit, *array.shape[1:]), array.dtype)])
