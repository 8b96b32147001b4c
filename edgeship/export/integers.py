"""Calibration, which turns a network in floating point into the native engine's integers.

ONNX Runtime's quantiser is not used here because the native kernel is fastest on weights that obey
a bound of its own; see `_excess`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeship import _native
from edgeship.engines import thread_count
from edgeship.engines.native import instruction_set
from edgeship.engines.operations import (
    ADD_UNIT,
    Add,
    Convolution,
    KernelWindow,
    MaxPool,
    Operation,
    SumPool,
    is_stack,
)
from edgeship.export import layers
from edgeship.export.calibration import in_batches
from edgeship.geometry import Floats, Pixels

_MAX_WEIGHT, _MAX_BYTE, _MAX_BIAS = 63, 255, 2**29
_ROOM_IN_16_BITS = 32767 // _MAX_BYTE
CLIP_PERCENTILE, _HEADROOM = 99.999, 1.1
_MOST_PATCHES, _MOST_PATCH_VALUES = 60_000, 50_000_000
# The covariance of more inputs than this takes too long to invert, so their weights round alone.
_MOST_CORRELATED_INPUTS, _BLOCK = 5000, 128


@dataclass(frozen=True)
class _QuantisedTensor:
    """A layer's output on the calibration pictures. A byte means step × (byte − zero)."""

    data: Pixels
    steps: Floats
    zeros: Floats


def quantise(
    network: layers.FloatNetwork, pictures: Pixels, percentile: float = CLIP_PERCENTILE
) -> list[Operation]:
    """Quantises each layer in turn, calibrated on what the integer layers before it put out.

    Every channel gets a step (a quantisation scale) of its own, which the next layer's weights
    absorb. Only the tensors of a sum have one step for all channels, as ONNX Runtime and TensorRT
    need. Activations far past the `percentile` are clipped.
    """
    tensors = {0: _QuantisedTensor(pictures, network.gain, -network.offset / network.gain)}
    operations: list[Operation] = []
    summed = _summed_tensors(network.layers)
    in_stack = is_stack(network.layers, layers.FloatConvolution)
    for number, layer in enumerate(network.layers, 1):
        operation: Operation
        if isinstance(layer, layers.FloatAdd):
            terms = tensors[layer.first], tensors[layer.second]
            operation, tensors[number] = _add(layer, *terms, percentile)
        elif isinstance(layer, layers.FloatPool):
            operation, tensors[number] = _pool(layer, tensors[layer.source])
        else:
            operation, tensors[number] = _convolution(
                layer,
                tensors[layer.source],
                percentile,
                is_last=number == len(network.layers),
                is_summed=number in summed,
                in_stack=in_stack,
            )
        operations.append(operation)
        needed = {source for later in network.layers[number:] for source in _sources(later)}
        tensors = {key: tensor for key, tensor in tensors.items() if key in needed}
    return operations


def _sources(layer: layers.FloatLayer) -> tuple[int, ...]:
    return (layer.first, layer.second) if isinstance(layer, layers.FloatAdd) else (layer.source,)


def _summed_tensors(network: Sequence[layers.FloatLayer]) -> set[int]:
    """Returns the numbers of the tensors that go into a sum, directly or through pools."""
    summed = set[int]()
    for number, layer in reversed(list(enumerate(network, 1))):
        if isinstance(layer, layers.FloatAdd) or (
            isinstance(layer, layers.FloatPool) and number in summed
        ):
            summed.update(_sources(layer))
    return summed


def _convolution(
    layer: layers.FloatConvolution,
    source: _QuantisedTensor,
    percentile: float,
    *,
    is_last: bool,
    is_summed: bool,
    in_stack: bool,
) -> tuple[Convolution, _QuantisedTensor]:
    """Quantises a convolution. The last one gives logits, which are not scaled into bytes."""
    channels = len(layer.bias)
    padding = np.zeros(len(source.zeros), np.uint8)
    if any(layer.window.pads):
        levels = np.rint(source.zeros)
        if not (levels == levels.clip(0, _MAX_BYTE)).all():
            raise layers.UnsupportedLayerError("padding with a value that no pixel has")
        padding = levels.astype(np.uint8)
    on_bytes = layer.weights * source.steps[:, None]
    bias = layer.bias - source.zeros @ on_bytes.sum(axis=(0, 1))
    weights = on_bytes.reshape(-1, channels)
    patches = _patches(source.data, layer.window, padding)
    row_bytes = len(weights) // layer.window.height if in_stack else len(weights)

    steps: Floats = np.ones(channels)
    zeros: Floats = np.zeros(channels)
    bias_room = np.abs(bias)
    if not is_last:
        values = patches @ weights.astype(np.float32) + bias
        steps, zeros = _steps_and_zeros(values, layer.relu, percentile, per_tensor=is_summed)
        bias_room = bias_room + _MAX_BYTE * steps
    # A channel whose weights have all but vanished needs a step in which its bias still fits.
    least_steps = bias_room / _MAX_BIAS
    rounded, weight_steps = _round_weights(weights, patches, row_bytes, least_steps)
    # What rounding does to the mean of each channel is taken out again by its bias.
    bias = (
        bias
        + patches.mean(axis=0, dtype=float) @ (weights - rounded * weight_steps)
        + zeros * steps
    )
    operation = Convolution(
        layer.source,
        layer.window,
        padding,
        np.ascontiguousarray(rounded.reshape(layer.weights.shape), np.int8),
        np.rint(bias / weight_steps).clip(-(2**30), 2**30).astype(np.int32),
        (weight_steps / steps).astype(np.float32),
    )
    return operation, _QuantisedTensor(
        _run([replace(operation, source=0)], source.data), steps, zeros
    )


def _steps_and_zeros(
    values: Floats, relu: bool, percentile: float, per_tensor: bool
) -> tuple[Floats, Floats]:
    """Chooses the steps and zero points with which bytes span nearly all of the values.

    Each column of values gets its own, or with `per_tensor` all get the same.
    """
    ends = np.percentile(values, (100 - percentile, percentile), None if per_tensor else 0)
    high = _HEADROOM * ends[1].clip(0)
    low = np.zeros_like(high) if relu else _HEADROOM * ends[0].clip(max=0)
    spans = np.maximum(high - low, max(0.2 * np.median(high - low), 1e-3))
    steps = spans / _MAX_BYTE * np.ones(values.shape[1])
    return steps, np.rint(-low / steps)


def _add(
    layer: layers.FloatAdd, first: _QuantisedTensor, second: _QuantisedTensor, percentile: float
) -> tuple[Add, _QuantisedTensor]:
    terms = (first, second)
    every = first.data[0].size * len(first.data) // _MOST_PATCH_VALUES * 4 + 1
    values = sum(
        (term.data[::every] - np.float32(term.zeros[0])) * np.float32(term.steps[0])
        for term in terms
    )
    columns = np.reshape(values, (-1, len(first.steps)))
    steps, zeros = _steps_and_zeros(columns, True, percentile, per_tensor=True)
    factors = [round(ADD_UNIT * term.steps[0] / steps[0]) for term in terms]
    add = Add(layer.first, layer.second, *factors, *(int(term.zeros[0]) for term in terms))
    # The engine takes one input, so the terms go in side by side and are then told apart.
    halves = np.split(np.eye(2 * len(steps)), 2, axis=1)
    both = np.concatenate([first.data, second.data], axis=-1)
    operations: list[Operation] = [
        *(_select_channels(0, half) for half in halves),
        replace(add, first=1, second=2),
    ]
    return add, _QuantisedTensor(
        _run([*operations, _select_channels(3, np.eye(len(steps)))], both), steps, zeros
    )


def _pool(
    layer: layers.FloatPool, source: _QuantisedTensor
) -> tuple[MaxPool | SumPool, _QuantisedTensor]:
    def pooled(pool: MaxPool | SumPool) -> Pixels:
        return _run(
            [replace(pool, source=0), _select_channels(1, np.eye(len(source.steps)))], source.data
        )

    if not layer.is_average:
        largest = MaxPool(layer.source, layer.window)
        return largest, replace(source, data=pooled(largest))
    # A mean spans far less than what it is taken of, so it is stretched to fill the bytes again.
    mean = SumPool(layer.source, layer.window, 1 / (layer.window.height * layer.window.width))
    stretch = max(1.0, _MAX_BYTE / (_HEADROOM * (int(pooled(mean).max()) + 1)))
    stretched = replace(mean, scale=mean.scale * stretch)
    return stretched, _QuantisedTensor(pooled(stretched), source.steps / stretch, source.zeros)


def _select_channels(source: int, choice: Floats) -> Convolution:
    """Returns a convolution that copies the channels which a matrix of ones and zeros picks."""
    inputs, outputs = choice.shape
    weights = np.ascontiguousarray(choice[None, None], np.int8)
    bias, scale = np.zeros(outputs, np.int32), np.ones(outputs, np.float32)
    return Convolution(source, KernelWindow(1, 1), np.zeros(inputs, np.uint8), weights, bias, scale)


def _run(operations: Sequence[Operation], inputs: Pixels) -> Pixels:
    """Runs operations on the native engine, and returns the last one's results as bytes."""
    count, height, width, channels = inputs.shape
    try:
        network = _native.Network((height, width, channels), operations, instruction_set())
    except ValueError as error:
        raise layers.UnsupportedLayerError(f"a layer past its limits ({error})") from error
    outputs = np.empty((count, *network.output_shape), np.uint8)
    done = 0
    for batch in in_batches(inputs):
        values = np.empty((len(batch), *network.output_shape), np.float32)
        network.run(np.ascontiguousarray(batch), values, thread_count(None))
        outputs[done : done + len(batch)] = np.clip(np.rint(values), 0, _MAX_BYTE)
        done += len(batch)
    return outputs


def _patches(data: Pixels, window: KernelWindow, padding: Pixels) -> Floats:
    """Returns a sample of the patches that the window sees, with a row for each."""
    top, left, bottom, right = window.pads
    if any(window.pads):  # bytes wrap around, so the padding comes out as it should
        data = np.pad(data - padding, ((0, 0), (top, bottom), (left, right), (0, 0))) + padding
    views = sliding_window_view(data, (window.height, window.width), axis=(1, 2))
    views = np.moveaxis(views[:, :: window.stride, :: window.stride], 3, -1)
    count, size = math.prod(views.shape[:3]), math.prod(views.shape[3:])
    most = min(count, _MOST_PATCHES, _MOST_PATCH_VALUES // size)
    chosen = np.random.default_rng(0).choice(count, most, replace=False)
    return views[np.unravel_index(chosen, views.shape[:3])].reshape(most, size).astype(np.float32)


def _round_weights(
    weights: Floats, patches: Floats, row_bytes: int, least_steps: Floats
) -> tuple[Floats, Floats]:
    """Rounds weights to integers within the kernel's bounds. Returns each channel's step too."""
    spread = _error_spread(patches) if len(weights) <= _MOST_CORRELATED_INPUTS else None
    steps = np.maximum(np.abs(weights).max(axis=0), 1e-6 * np.abs(weights).max() + 1e-12)
    steps = np.maximum(steps / _MAX_WEIGHT, least_steps)
    steps *= np.maximum(_excess(weights / steps, row_bytes), 1)
    rounded = np.empty_like(weights)
    over = np.arange(len(steps))  # the channels that may still be over the bounds
    while len(over):
        exact = weights[:, over] / steps[over]
        rounded[:, over] = np.rint(exact) if spread is None else _round_together(exact, spread)
        excess = _excess(rounded[:, over], row_bytes)
        over, excess = over[excess > 1], excess[excess > 1]
        steps[over] *= np.maximum(excess, 1.02)
    return rounded, steps


def _error_spread(patches: Floats) -> Floats:
    """Returns a matrix whose row i says how best to pass weight i's error on to later weights."""
    count, size = patches.shape
    centred = patches - patches.mean(axis=0)
    covariance = (centred.T @ centred).astype(float) / count
    # With few patches for each weight, most of the covariance is chance, so less of it is used.
    damping = 0.01 + 0.2 * size / count
    covariance += (damping * np.trace(covariance) / size + 1e-6) * np.eye(size)
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return np.asarray(upper / upper.diagonal(), np.float32)


def _round_together(exact: Floats, spread: Floats) -> Floats:
    """Rounds weights one after another, as GPTQ does.

    Each one's error is passed on to the weights not yet rounded whose inputs correlate with its
    own.
    """
    rounded = exact.copy()
    errors = np.zeros(exact.shape, np.float32)
    for start in range(0, len(exact), _BLOCK):
        end = min(start + _BLOCK, len(exact))
        rounded[start:end] += spread[:start, start:end].T @ errors[:start]
        for i in range(start, end):
            rounded[i] = np.rint(rounded[i] + spread[start:i, i] @ errors[start:i])
            errors[i] = exact[i] - rounded[i]
    return rounded


def _excess(weights: Floats, row_bytes: int) -> Floats:
    """Returns how far each channel's weights are over the kernel's bounds, as a ratio.

    AVX2 adds up three or four quads in 16 bits before it widens them, but only where no
    activations could overflow that; see `fits_16_bits` in cpp_ext/pack.cpp.
    """
    excess = np.abs(weights).max(axis=0) / _MAX_WEIGHT
    quads = next((count for count in (4, 3) if row_bytes % (4 * count) == 0), None)
    if quads:
        halves = weights.reshape(-1, quads, 2, 2, weights.shape[1])
        for signed in (halves, -halves):
            sums = np.maximum(signed, 0).sum(axis=(1, 3)).max(axis=(0, 1))
            excess = np.maximum(excess, sums / _ROOM_IN_16_BITS)
    return np.asarray(excess)
