"""The native engine's integers as ONNX graphs in Q/DQ form, for processors and for TensorRT."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgeship.bundle import Stage
from edgeship.engines.operations import (
    ADD_UNIT,
    Add,
    Convolution,
    KernelWindow,
    MaxPool,
    Operation,
    SumPool,
)
from edgeship.export.graph_surgery import NodeBuilder
from edgeship.export.graphs import OPSET


def to_int8(operations: Sequence[Operation], stage: Stage) -> onnx.ModelProto:
    """Returns the graph for CPUs, with unsigned bytes between layers as on the native engine."""
    return _UnsignedQdqGraph(operations).model(stage)


def to_int8_trt(operations: Sequence[Operation], stage: Stage) -> onnx.ModelProto:
    """Returns the graph for TensorRT, which wants signed bytes about zero.

    So what has passed a ReLU keeps 7 bits.
    """
    return _SignedQdqGraph(operations).model(stage)


class _QdqGraph(NodeBuilder, ABC):
    """Builds a Q/DQ graph from the native engine's operations.

    Each tensor holds step × (byte − zero), with steps chosen so that sums and means need no factors
    of their own.
    """

    def __init__(self, operations: Sequence[Operation]) -> None:
        super().__init__()
        self._operations = operations
        count = len(operations) + 1
        self._steps, self._zeros = [1.0] * count, [0] * count
        for number, operation in reversed(list(enumerate(operations, 1))):
            step = self._steps[number]
            if isinstance(operation, Add):
                for source, factor, zero in operation.terms:
                    self._steps[source], self._zeros[source] = step * factor / ADD_UNIT, zero
            elif isinstance(operation, SumPool):
                area = operation.window.height * operation.window.width
                self._steps[operation.source] = step * operation.scale * area
            elif isinstance(operation, MaxPool):
                self._steps[operation.source] = step

    @abstractmethod
    def _input(self, convolution: Convolution) -> tuple[str, Any]:
        """Adds nodes that take a level off each band of the image.

        Returns their result and the levels, which are the convolution's padding if it has any.
        """

    @abstractmethod
    def _rounded(self, values: str, tensor: int) -> str:
        """Adds nodes that quantise and dequantise a tensor, and returns their result."""

    @abstractmethod
    def _bias(self, bias: Any, step: Any) -> str: ...

    def model(self, stage: Stage) -> onnx.ModelProto:
        tensors = ["image"]
        for number, operation in enumerate(self._operations, 1):
            if isinstance(operation, Convolution):
                values = self._convolution(operation, number, tensors)
            elif isinstance(operation, Add):
                values = self.node("Add", tensors[operation.first], tensors[operation.second])
            else:
                values = self._pool(operation, tensors[operation.source])
            is_last = number == len(self._operations)
            tensors.append(values if is_last else self._rounded(values, number))
        sides: list[int | str] = ["height", "width"] if stage.stride_px else [stage.input_px] * 2
        image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["batch", *sides, 3])
        outputs = self._outputs(tensors[-1], stage)
        graph = helper.make_graph(self.nodes, stage.name, [image], outputs, self.constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    def _pool(self, pool: MaxPool | SumPool, inputs: str) -> str:
        attributes = _window_attributes(pool.window)
        if isinstance(pool, MaxPool):
            return self.node("MaxPool", inputs, **attributes)
        return self.node("AveragePool", inputs, **attributes, count_include_pad=1)

    def _convolution(self, layer: Convolution, number: int, tensors: Sequence[str]) -> str:
        zeros: Any
        if layer.source:
            inputs, zeros = tensors[layer.source], self._zeros[layer.source]
        else:
            inputs, zeros = self._input(layer)
        attributes = _window_attributes(layer.window)
        if np.any(zeros != layer.padding) and any(layer.window.pads):
            inputs = self._padded(inputs, layer, zeros)
            attributes["pads"] = (0, 0, 0, 0)
        step = layer.scale * np.float32(self._steps[number])
        from_zeros = (np.reshape(zeros, (-1, 1)) * layer.weights.sum(axis=(0, 1))).sum(axis=0)
        bias = layer.bias + from_zeros - self._zeros[number] / layer.scale
        weights = layer.weights.transpose(3, 2, 0, 1)
        weight_step = step / np.float32(self._steps[layer.source])
        return self.node(
            "Conv",
            inputs,
            self._dequantised(weights, weight_step),
            self._bias(bias, step),
            **attributes,
        )

    def _padded(self, inputs: str, layer: Convolution, zeros: Any) -> str:
        """Pads each channel with a byte of its own, which a convolution's padding cannot do."""
        top, left, bottom, right = layer.window.pads
        levels = (layer.padding.astype(int) - zeros) * self._steps[layer.source]
        shift = levels.astype(np.float32)[:, None, None]
        pads = np.array([0, 0, top, left, 0, 0, bottom, right])
        padded = self.node("Add", self.node("Pad", self.node("Sub", inputs, shift), pads), shift)
        return self._rounded(padded, layer.source)

    def _outputs(self, last: str, stage: Stage) -> list[onnx.ValueInfoProto]:
        final = self._operations[-1]
        assert isinstance(final, Convolution)
        if stage.stride_px:
            leading = ["batch", "rows", "columns"]
            logits = self.node("Transpose", last, perm=(0, 2, 3, 1))
        else:
            leading = ["batch"]
            logits = self.node("Flatten", last)
        widths = [1]
        if len(stage.outputs) > 1:
            widths.append(len(final.bias) - 1)
            inputs = [logits, self.constant(np.array(widths))]
            logits = "score_logit"
            self.nodes.append(
                helper.make_node("Split", inputs, [logits, stage.outputs[1]], axis=-1)
            )
        self.nodes.append(helper.make_node("Sigmoid", [logits], ["score"]))
        return [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [*leading, width])
            for name, width in zip(stage.outputs, widths, strict=True)
        ]

    def _dequantised(self, integers: Any, steps: Any) -> str:
        zeros = np.zeros(len(integers), integers.dtype)
        return self.node("DequantizeLinear", integers, steps, zeros, axis=0)

    def _through_bytes(self, values: str, step: float, zero: np.integer[Any]) -> str:
        settings = self.constant(np.float32(step)), self.constant(zero)
        return self.node(
            "DequantizeLinear", self.node("QuantizeLinear", values, *settings), *settings
        )


class _UnsignedQdqGraph(_QdqGraph):
    def _input(self, convolution: Convolution) -> tuple[str, Any]:
        padding = convolution.padding
        zero = self._zeros[0] = int(padding[0]) if len(set(padding)) == 1 else 0
        planes = self.node("Transpose", "image", perm=(0, 3, 1, 2))
        return self.node("DequantizeLinear", planes, np.float32(1), np.uint8(zero)), zero

    def _rounded(self, values: str, tensor: int) -> str:
        # Clamping to 0–255 is the ReLU too.
        return self._through_bytes(values, self._steps[tensor], np.uint8(self._zeros[tensor]))

    def _bias(self, bias: Any, step: Any) -> str:
        return self._dequantised(np.rint(bias).astype(np.int32), step)


class _SignedQdqGraph(_QdqGraph):
    def _input(self, convolution: Convolution) -> tuple[str, Any]:
        zeros = convolution.padding.astype(int) if any(convolution.window.pads) else np.full(3, 128)
        centred = self.node(
            "Sub", self.node("Cast", "image", to=TensorProto.FLOAT), np.float32(zeros)
        )
        planes = self.node("Transpose", centred, perm=(0, 3, 1, 2))
        step = max(zeros.max() / 128, (255 - zeros.min()) / 127)
        return self._through_bytes(planes, step, np.int8(0)), zeros

    def _rounded(self, values: str, tensor: int) -> str:
        if self._zeros[tensor]:  # a term of a sum, which TensorRT adds before it rounds
            return values
        if not isinstance(self._operations[tensor - 1], MaxPool | SumPool):
            values = self.node("Relu", values)
        return self._through_bytes(values, self._steps[tensor] * 255 / 127, np.int8(0))

    def _bias(self, bias: Any, step: Any) -> str:
        return self.constant(np.float32(bias * step))


def _window_attributes(window: KernelWindow) -> dict[str, Any]:
    size, strides = (window.height, window.width), (window.stride,) * 2
    return {"kernel_shape": size, "strides": strides, "pads": window.pads}
