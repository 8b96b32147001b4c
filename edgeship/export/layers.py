"""Reading an ONNX graph as the few kinds of layer that the native engine runs, still in float."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeship.bundle import Stage
from edgeship.engines.operations import KernelWindow
from edgeship.geometry import Floats


class UnsupportedLayerError(Exception):
    """The graph has a layer that the native engine lacks, which the message names."""


@dataclass
class FloatConvolution:
    """A convolution of tensor `source`. `window` is its kernel's geometry."""

    source: int
    window: KernelWindow
    weights: Floats  # (height, width, inputs, outputs)
    bias: Floats
    relu: bool = False


@dataclass
class FloatPool:
    """A max or average pooling of tensor `source`."""

    source: int
    window: KernelWindow
    is_average: bool


@dataclass
class FloatAdd:
    """The sum of the tensors `first` and `second`, as in a residual block."""

    first: int
    second: int
    relu: bool = False


FloatLayer = FloatConvolution | FloatPool | FloatAdd


@dataclass
class FloatNetwork:
    """A list of layers, whose sources are the numbers of tensors.

    Tensor 0 is gain × pixel + offset, and tensor n + 1 is the output of layer n. The last layer
    gives logits: the score's, and then those of any second output.
    """

    gain: Floats = field(default_factory=lambda: np.ones(3))
    offset: Floats = field(default_factory=lambda: np.zeros(3))
    layers: list[FloatLayer] = field(default_factory=list)


def float_network(graph: onnx.ModelProto, stage: Stage) -> FloatNetwork:
    """Reads a graph, and folds its scaling and batch norm into the convolutions.

    Raises `UnsupportedLayerError` if the native engine could not run it.
    """
    return _GraphReader(graph.graph, stage).read()


@dataclass(frozen=True)
class _Value:
    """A value of the ONNX graph: a tensor of the network, and what is yet to be done to it."""

    tensor: int
    shape: tuple[int, int, int]  # height, width, channels
    channels_first: bool = False
    pads: tuple[int, ...] = (0, 0, 0, 0)
    mix: Floats | None = None  # a matrix from the tensor's channels to the value's
    is_shared: bool = False  # whether other nodes read the tensor too, so that it cannot change


class _GraphReader:
    """Builds a `FloatNetwork` node by node. `_HANDLERS` names the method for each operator."""

    def __init__(self, graph: onnx.GraphProto, stage: Stage) -> None:
        self._graph = graph
        self._network = FloatNetwork()
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._values = {graph.input[0].name: _Value(0, (stage.input_px, stage.input_px, 3))}
        self._consumer_counts = Counter(name for node in graph.node for name in node.input)

    def read(self) -> FloatNetwork:
        for node in self._graph.node:
            self._node = node
            self._attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            handler = _HANDLERS.get(node.op_type)
            inputs = [self._values[name] for name in node.input if name in self._values]
            self._require(handler is not None and len(inputs) > 0)
            is_padded = any(any(value.pads) for value in inputs)
            self._require(node.op_type in ("Conv", "MaxPool") or not is_padded)
            assert handler is not None
            results = handler(self, *inputs)
            if not isinstance(results, list):
                results = [results]
            for name, value in zip(node.output, results, strict=True):
                is_shared = value.is_shared or self._consumer_counts[name] > 1
                self._values[name] = replace(value, is_shared=is_shared)
        layers = self._network.layers
        outputs = [self._values[output.name] for output in self._graph.output]
        last = layers[-1] if layers else None
        if (
            not isinstance(last, FloatConvolution)
            or last.relu
            or {v.tensor for v in outputs} != {len(layers)}
        ):
            raise UnsupportedLayerError("outputs that do not come from one last, linear layer")
        if any(isinstance(layer, FloatAdd) and not layer.relu for layer in layers):
            raise UnsupportedLayerError("a sum that no ReLU follows")
        mix = np.hstack([self._mix(value) for value in outputs])
        last.weights, last.bias = last.weights @ mix, last.bias @ mix
        return self._network

    def _require(self, condition: object) -> None:
        """Refuses the current node unless the condition holds."""
        if not condition:
            raise UnsupportedLayerError(f"the {self._node.op_type} layer {self._node.name}")

    def _constant(self, number: int, default: Any = None) -> Floats:
        """Returns the current node's constant input with that number, or else the default."""
        names = self._node.input
        if number >= len(names) or not names[number]:
            return np.asarray(default)
        self._require(names[number] in self._constants)
        return numpy_helper.to_array(self._constants[names[number]]).astype(np.float64)

    def _mix(self, value: _Value) -> Floats:
        return np.eye(value.shape[2]) if value.mix is None else value.mix

    def _producer(self, value: _Value) -> FloatLayer | None:
        return self._network.layers[value.tensor - 1] if value.tensor else None

    def _editable_convolution(self, value: _Value) -> FloatConvolution:
        """Returns the convolution that gives the value. It must still be safe to change."""
        producer = self._producer(value)
        self._require(isinstance(producer, FloatConvolution) and not producer.relu)
        self._require(value.mix is None and not value.is_shared)
        assert isinstance(producer, FloatConvolution)
        return producer

    def _append(self, layer: FloatLayer, value: _Value, channels: int) -> _Value:
        self._network.layers.append(layer)
        height, width, _ = value.shape
        if not isinstance(layer, FloatAdd):
            window = layer.window
            height = (height + window.top + window.bottom - window.height) // window.stride + 1
            width = (width + window.left + window.right - window.width) // window.stride + 1
        return _Value(len(self._network.layers), (height, width, channels), value.channels_first)

    def _window(self, value: _Value, height: int, width: int) -> KernelWindow:
        attributes = self._attributes
        down, across = attributes.get("strides", (1, 1))
        self._require(down == across and set(attributes.get("dilations", [1])) == {1})
        self._require(attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID"))
        self._require(not attributes.get("ceil_mode") and attributes.get("group", 1) == 1)
        pads = np.add(attributes.get("pads", 0), value.pads)
        self._require((pads < (height, width) * 2).all())
        return KernelWindow(height, width, down, *pads.tolist())

    def _convolve(
        self, value: _Value, window: KernelWindow, weights: Floats, bias: Floats
    ) -> _Value:
        channels = weights.shape[-1]
        if value.mix is not None:
            weights = value.mix @ weights
        layer = FloatConvolution(value.tensor, window, weights, np.zeros(channels) + bias.ravel())
        return self._append(layer, value, channels)

    def conv(self, value: _Value) -> _Value:
        weights = self._constant(1).transpose(2, 3, 1, 0)
        window = self._window(value, *weights.shape[:2])
        return self._convolve(value, window, weights, self._constant(2, 0))

    def dense(self, value: _Value) -> _Value:
        attributes = self._attributes
        height, width, channels = value.shape
        self._require(not attributes.get("transA"))
        matrix = self._constant(1).T if attributes.get("transB") else self._constant(1)
        self._require(matrix.ndim == 2 and len(matrix) == height * width * channels)
        if value.channels_first:
            weights = matrix.reshape(channels, height, width, -1).transpose(1, 2, 0, 3)
        else:
            weights = matrix.reshape(height, width, channels, -1)
        weights = attributes.get("alpha", 1) * weights
        bias = attributes.get("beta", 1) * self._constant(2, 0)
        return self._convolve(value, KernelWindow(height, width), weights, bias)

    def pool(self, value: _Value) -> _Value:
        window = self._window(value, *self._attributes.get("kernel_shape", value.shape[:2]))
        is_average = "Max" not in self._node.op_type
        producer = self._producer(value)
        # Pools work on bytes that start at zero, and pad with those.
        self._require(
            value.mix is None and (isinstance(producer, FloatPool) or (producer and producer.relu))
        )
        self._require(
            not (is_average and any(window.pads)) or self._attributes.get("count_include_pad")
        )
        return self._append(FloatPool(value.tensor, window, is_average), value, value.shape[2])

    def pad(self, value: _Value) -> _Value:
        self._require(self._attributes.get("mode", b"constant") == b"constant")
        self._require(not self._constant(2, 0) and self._constant(1).size == 8)
        pads = self._constant(1).astype(int).reshape(2, 4)
        sides = pads[:, 2:] if value.channels_first else pads[:, 1:3]
        self._require(sides.sum() == pads.sum() and pads.min() >= 0)
        return replace(value, pads=tuple(sides.ravel().tolist()))

    def relu(self, value: _Value) -> _Value:
        producer = self._producer(value)
        self._require(not value.is_shared)
        layer = producer if isinstance(producer, FloatAdd) else self._editable_convolution(value)
        layer.relu = True
        return value

    def leaky_relu(self, value: _Value) -> _Value:
        """Reads it as relu(x) − slope × relu(−x), and has the next layer take that difference."""
        layer = self._editable_convolution(value)
        identity = np.eye(value.shape[2])
        both = np.hstack([identity, -identity])
        layer.weights, layer.bias = layer.weights @ both, layer.bias @ both
        layer.relu = True
        return replace(
            value, mix=np.vstack([identity, -self._attributes.get("alpha", 0.01) * identity])
        )

    def arithmetic(self, value: _Value, other: _Value | None = None) -> _Value:
        kind = self._node.op_type
        if other and kind == "Sub" and other.tensor == value.tensor:  # the softmax of two logits
            return replace(value, mix=self._mix(value) - self._mix(other))
        if other:
            self._require(kind == "Add" and value.shape == other.shape)
            self._require(all(v.mix is None and v.tensor for v in (value, other)))
            return self._append(FloatAdd(value.tensor, other.tensor), value, value.shape[2])
        is_first = self._node.input[0] in self._constants
        constant = self._constant(0 if is_first else 1)
        self._require(
            constant.size in (1, value.shape[2]) and (kind in ("Add", "Mul") or not is_first)
        )
        gain, offset = _as_gain_and_offset(kind, constant.ravel())
        if value.tensor:
            layer = self._editable_convolution(value)
            layer.weights, layer.bias = layer.weights * gain, layer.bias * gain + offset
        else:
            network = self._network
            self._require(value.mix is None and not value.is_shared and gain.all())
            network.gain, network.offset = network.gain * gain, network.offset * gain + offset
        return value

    def split(self, value: _Value) -> list[_Value]:
        count, channels = len(self._node.output), value.shape[2]
        self._require(value.shape[:2] == (1, 1))
        widths = self._constant(1, [channels // count] * count).astype(int)
        parts = np.split(self._mix(value), np.cumsum(widths)[:-1], axis=1)
        return [replace(value, shape=(1, 1, part.shape[1]), mix=part) for part in parts]

    def gather(self, value: _Value) -> _Value:
        """Picks some of the channels, or all of them in another order."""
        height, width, _ = value.shape
        chosen = self._constant(1).astype(int)
        channel_axes: tuple[int, ...] = (1,) if value.channels_first else (3, -1)
        if height * width == 1:
            channel_axes = (1, -1)
        self._require(chosen.ndim == 1 and self._attributes.get("axis", 0) in channel_axes)
        mix = self._mix(value)[:, chosen]
        return replace(value, shape=(height, width, len(chosen)), mix=mix)

    def mean(self, value: _Value) -> _Value:
        """Reads a mean over height and width, which is how PyTorch writes a global average pool."""
        axes = np.atleast_1d(self._constant(1, self._attributes.get("axes", 0))) % 4
        self._require(sorted(axes) == ([2, 3] if value.channels_first else [1, 2]))
        return self.pool(value)

    def transpose(self, value: _Value) -> _Value:
        self._require(
            self._attributes["perm"] == ([0, 2, 3, 1] if value.channels_first else [0, 3, 1, 2])
        )
        return replace(value, channels_first=not value.channels_first)

    def sigmoid(self, value: _Value) -> _Value:
        """Ends the network, since the engine takes the sigmoid of the score's logit itself."""
        self._require(value.shape[2] == 1 and value.tensor == len(self._network.layers))
        return replace(value, is_shared=True)

    def identity(self, value: _Value) -> _Value:
        """Passes the value on, for a node that keeps the numbers and their order."""
        return value


def _as_gain_and_offset(operator: str, constant: Floats) -> tuple[Floats, Floats]:
    """Writes Add, Sub, Mul or Div with a constant as gain × value + offset."""
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    match operator:
        case "Add":
            return ones, constant
        case "Sub":
            return ones, -constant
        case "Mul":
            return constant, zeros
        case _:
            return 1 / constant, zeros


_HANDLERS: dict[str, Any] = {
    "Conv": _GraphReader.conv,
    "Pad": _GraphReader.pad,
    "Relu": _GraphReader.relu,
    "LeakyRelu": _GraphReader.leaky_relu,
    "Split": _GraphReader.split,
    "Gather": _GraphReader.gather,
    "ReduceMean": _GraphReader.mean,
    "Transpose": _GraphReader.transpose,
    "Sigmoid": _GraphReader.sigmoid,
    **dict.fromkeys(("Gemm", "MatMul"), _GraphReader.dense),
    **dict.fromkeys(
        ("MaxPool", "GlobalMaxPool", "AveragePool", "GlobalAveragePool"), _GraphReader.pool
    ),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _GraphReader.arithmetic),
    **dict.fromkeys(
        ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), _GraphReader.identity
    ),
}
