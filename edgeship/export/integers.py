"""A stack of unpadded convolutions in integers, for the native engine and as an ONNX graph.

Both are written from the same integers. ONNX Runtime's quantiser is not used here because the
native kernel is fastest on weights that obey a bound of its own; see `_excess`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper

from edgeship import _native
from edgeship.bundle import Stage
from edgeship.engines.native import IntegerLayer, instruction_set
from edgeship.export.graphs import OPSET
from edgeship.geometry import Floats, Pixels

_MAX_WEIGHT, _MAX_ACTIVATION = 63, 255
_ROOM_IN_16_BITS = 32767 // _MAX_ACTIVATION
_CLIP_PERCENTILE = 99.999
_MOST_PATCHES = 60_000


@dataclass(frozen=True)
class FloatLayer:
    weights: Floats
    bias: Floats
    stride: int


def float_layers(model: keras.Model, stage: Stage) -> list[FloatLayer] | None:
    """The layers on raw pixel values, with scaling and batch norm folded in.

    None unless the model is a stack, which `build_stack` marks by naming it after its stage.
    """
    stack = next((layer for layer in model.layers if layer.name == stage.name), None)
    if stack is None:
        return None
    layers: list[FloatLayer] = []
    gain, offset = 1.0, 0.0
    for layer in stack.layers:
        arrays = [array.astype(np.float64) for array in layer.get_weights()]
        if isinstance(layer, keras.layers.Rescaling):
            gain, offset = layer.scale, layer.offset
        elif isinstance(layer, keras.layers.Conv2D):
            bias = (arrays[1] if layer.use_bias else 0) + offset * arrays[0].sum(axis=(0, 1, 2))
            layers.append(FloatLayer(gain * arrays[0], bias, layer.strides[0]))
            gain, offset = 1.0, 0.0
        elif isinstance(layer, keras.layers.BatchNormalization):
            gamma, beta, mean, variance = arrays
            factor, plain = gamma / np.sqrt(variance + layer.epsilon), layers.pop()
            bias = (plain.bias - mean) * factor + beta
            layers.append(FloatLayer(plain.weights * factor, bias, plain.stride))
    return layers


def quantise(layers: Sequence[FloatLayer], pictures: Pixels) -> list[IntegerLayer]:
    """Layer by layer, each calibrated on what the integer layers before it really put out.

    Every channel gets an activation step of its own, which the next layer's weights absorb.
    """
    integers = []
    activations, steps = pictures, np.ones(3)
    for layer in layers:
        kernel, _, _, channels = layer.weights.shape
        weights = (layer.weights * steps[:, None]).reshape(-1, channels)
        patches = _sample(_patches(activations, kernel, layer.stride))
        rounded, weight_steps = _round_weights(weights, patches, kernel)
        # What rounding does to the mean of each channel is taken out again by its bias.
        bias = layer.bias + patches.mean(axis=0) @ (weights - rounded * weight_steps)
        is_last = layer is layers[-1]
        peaks = np.percentile(patches @ weights + layer.bias, _CLIP_PERCENTILE, axis=0)
        peaks = np.maximum(1.1 * peaks, max(0.2 * np.median(peaks), 1e-3))
        steps = np.ones(channels) if is_last else peaks / _MAX_ACTIVATION
        integers.append(
            IntegerLayer(
                rounded.reshape(layer.weights.shape).astype(np.int8),
                np.rint(bias / weight_steps).astype(np.int32),
                (weight_steps / steps).astype(np.float32),
                layer.stride,
            )
        )
        if not is_last:
            activations = _activations(integers[-1], activations)
    return integers


def _patches(pictures: Pixels, kernel: int, stride: int) -> Pixels:
    """A view shaped (picture, row, column, kernel row, kernel column, channel)."""
    windows = sliding_window_view(pictures, (kernel, kernel), axis=(1, 2))
    return np.moveaxis(windows[:, ::stride, ::stride], 3, -1)


def _sample(patches: Pixels) -> Floats:
    count = math.prod(patches.shape[:3])
    chosen = np.random.default_rng(0).choice(count, min(count, _MOST_PATCHES), replace=False)
    return (
        patches[np.unravel_index(chosen, patches.shape[:3])].reshape(len(chosen), -1).astype(float)
    )


def _activations(layer: IntegerLayer, inputs: Pixels) -> Pixels:
    stack = _native.Stack([layer], instruction_set())
    count, height, width, _ = inputs.shape
    sums = np.empty(
        (count, stack.windows(height), stack.windows(width), len(layer.bias)), np.float32
    )
    stack.run(np.ascontiguousarray(inputs), sums, 1)
    return np.clip(np.rint(sums), 0, _MAX_ACTIVATION).astype(np.uint8)


def _round_weights(weights: Floats, patches: Floats, kernel: int) -> tuple[Floats, Floats]:
    """Integers and their step. Each weight's rounding error is passed on to the weights not yet
    rounded whose inputs move with its own, as GPTQ does."""
    covariance = np.atleast_2d(np.cov(patches, rowvar=False))
    covariance += (0.01 * np.trace(covariance) / len(covariance) + 1e-6) * np.eye(len(covariance))
    spread = np.linalg.cholesky(np.linalg.inv(covariance)).T
    steps = np.maximum(np.abs(weights).max(axis=0), 1e-6 * np.abs(weights).max() + 1e-12)
    steps = steps / _MAX_WEIGHT
    while True:
        rounded = weights / steps
        for i in range(len(rounded)):
            error = rounded[i] - np.rint(rounded[i])
            rounded[i:] -= np.outer(spread[i, i:] / spread[i, i], error)
        rounded = np.rint(rounded)
        excess = _excess(rounded, kernel)
        if (excess <= 1).all():
            return rounded, steps
        steps = steps * np.where(excess > 1, np.maximum(excess, 1.01), 1)


def _excess(rounded: Floats, kernel: int) -> Floats:
    """For each channel, how far its weights are over the kernel's bounds, as a ratio.

    AVX2 adds up three or four quads in 16 bits before it widens them, but only where no
    activations could overflow that; see `fits_16_bits` in cpp_ext/pack.cpp.
    """
    excess = np.abs(rounded).max(axis=0) / _MAX_WEIGHT
    row_bytes, channels = len(rounded) // kernel, rounded.shape[1]
    if run := next((run for run in (4, 3) if row_bytes % (4 * run) == 0), None):
        halves = rounded.reshape(-1, run, 2, 2, channels)
        for signed in (halves, -halves):
            sums = np.maximum(signed, 0).sum(axis=(1, 3)).max(axis=(0, 1))
            excess = np.maximum(excess, sums / _ROOM_IN_16_BITS)
    return np.asarray(excess)


def to_graph(layers: Sequence[IntegerLayer], stage: Stage) -> onnx.ModelProto:
    """Q/DQ form, with every activation scale 1: the pixels go into the first layer as they are."""
    constants: dict[str, Any] = {"one": np.float32(1), "zero": np.uint8(0)}
    nodes = [helper.make_node("Transpose", ["image"], ["bytes0"], perm=(0, 3, 1, 2))]

    def add(operator: str, inputs: list[str], *outputs: str, **attributes: Any) -> None:
        nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))

    for n, layer in enumerate(layers):
        constants |= {
            f"weights{n}": layer.weights.transpose(3, 2, 0, 1),
            f"bias{n}": layer.bias,
            f"scale{n}": layer.scale,
            f"weights_zero{n}": np.zeros_like(layer.bias, np.int8),
            f"bias_zero{n}": np.zeros_like(layer.bias),
        }
        add("DequantizeLinear", [f"bytes{n}", "one", "zero"], f"input{n}")
        for part in ("weights", "bias"):
            inputs = [f"{part}{n}", f"scale{n}", f"{part}_zero{n}"]
            add("DequantizeLinear", inputs, f"float_{part}{n}", axis=0)
        inputs = [f"input{n}", f"float_weights{n}", f"float_bias{n}"]
        add("Conv", inputs, f"sums{n}", strides=(layer.stride,) * 2)
        if layer is not layers[-1]:  # clamping to 0–255 is the ReLU too
            add("QuantizeLinear", [f"sums{n}", "one", "zero"], f"bytes{n + 1}")

    last, channels = f"sums{len(layers) - 1}", len(layers[-1].bias)
    sides: list[int | str] = ["height", "width"] if stage.stride_px else [stage.input_px] * 2
    leading = ["batch", "rows", "columns"] if stage.stride_px else ["batch"]
    if stage.stride_px:
        add("Transpose", [last], "logits", perm=(0, 2, 3, 1))
    else:
        add("Flatten", [last], "logits")
    widths = [1, channels - 1][: len(stage.outputs)]
    if len(widths) > 1:
        constants["widths"] = np.array(widths)
        add("Split", ["logits", "widths"], "score_logit", stage.outputs[1], axis=-1)
    add("Sigmoid", ["score_logit" if len(widths) > 1 else "logits"], "score")
    graph = helper.make_graph(
        nodes,
        stage.name,
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ["batch", *sides, 3])],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [*leading, width])
            for name, width in zip(stage.outputs, widths, strict=True)
        ],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
