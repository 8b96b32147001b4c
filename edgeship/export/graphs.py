"""Converting a Keras model to ONNX graphs, in floating point and in Q/DQ form."""

import copy
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from edgeship.bundle import Stage
from edgeship.export.bias_correction import with_corrected_biases
from edgeship.export.calibration import in_batches
from edgeship.export.graph_surgery import drop_constant_inputs
from edgeship.geometry import Pixels

OPSET = 17
_WEIGHTED = ["Conv", "ConvTranspose", "Gemm", "MatMul"]
# In a network of more layers than this, such as Inception, rounding errors pile up past the budget.
# Only the stretch after its stem, the least sensitive, is then quantised, with corrected biases.
_MANY_LAYERS, _QUANTISED_STRETCH = 30, (0.06, 0.32)


def from_keras(model: keras.Model, shape: tuple[int | None, ...], dtype: str) -> onnx.ModelProto:
    signature = [tf.TensorSpec(shape, dtype, name="image")]
    function = tf.function(lambda image: model(image, training=False))
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with _eager_functions():
        graph: onnx.ModelProto = tf2onnx.convert.from_function(function, signature, opset=OPSET)[0]
    # tf2onnx makes an input of each tensor that a layer holds, such as a Normalization's mean.
    if len(graph.graph.input) > 1:
        inputs = {each.name for each in graph.graph.input}
        for held, inner in function.get_concrete_function(*signature).graph.captures:
            if inner.name in inputs:
                constant = onnx.numpy_helper.from_array(np.asarray(held), inner.name)
                graph.graph.initializer.append(constant)
        drop_constant_inputs(graph)
    return graph


def opset_of(graph: onnx.ModelProto) -> int:
    return max(int(each.version) for each in graph.opset_import if each.domain in ("", "ai.onnx"))


def to_fp32(model: keras.Model, stage: Stage) -> onnx.ModelProto:
    side = None if stage.stride_px else stage.input_px
    graph = from_keras(model, (None, side, side, 3), "uint8")
    outputs = sorted(graph.graph.output, key=lambda output: stage.outputs.index(output.name))
    graph.graph.ClearField("output")
    graph.graph.output.extend(outputs)
    return simplified(graph)


def to_fp16(fp32: onnx.ModelProto) -> onnx.ModelProto:
    """Converts a graph to FP16, up to its last sigmoid or softmax.

    From there on it stays in FP32, where scores near 1 can still be told apart.
    """
    whole = OnnxModel(copy.deepcopy(fp32))
    tail = [node for node in whole.nodes() if node.op_type in ("Sigmoid", "Softmax")][-1:]
    for node in tail:  # it grows as it is read
        tail += [child for child in whole.get_children(node) if child not in tail]
    half = OnnxModel(
        convert_float_to_float16(
            whole.model,
            keep_io_types=True,
            op_block_list=["Resize"],
            node_block_list=[node.name for node in tail],
        )
    )
    half.remove_cascaded_cast_nodes()  # the converter goes through FP16 between any two nodes
    half.topological_sort()
    return half.model  # type: ignore[no-any-return]


def to_int8(fp32: onnx.ModelProto, pictures: Pixels, spared: int = 0) -> onnx.ModelProto:
    """Quantises a graph for CPUs.

    Weights keep to 7 bits, so that processors without VNNI do not saturate. `spared` is how many
    more layers stay in float at each end of the network.
    """
    return _quantised(
        fp32,
        pictures,
        spared,
        op_types_to_quantize=[*_WEIGHTED, "Relu", "MaxPool", "AveragePool", "Concat", "Pad"],
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,
    )


def to_int8_trt(
    fp32: onnx.ModelProto, pictures: Pixels, spared: int = 0, float_weights: bool = False
) -> onnx.ModelProto:
    """Quantises a graph for TensorRT: symmetric int8 into weighted layers, all else in float.

    With `float_weights`, the graph keeps those of `fp32`, and quantises them as it is loaded.
    """
    return _quantised(
        fp32,
        pictures,
        spared,
        op_types_to_quantize=_WEIGHTED,
        activation_type=quantization.QuantType.QInt8,
        extra_options={
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "AddQDQPairToWeight": float_weights,
            "OpTypesToExcludeOutputQuantization": _WEIGHTED,
        },
    )


def _quantised(
    fp32: onnx.ModelProto, pictures: Pixels, spared: int, **options: Any
) -> onnx.ModelProto:
    """Runs ONNX Runtime's quantiser.

    It leaves `spared` more layers in float at each end of the network, but never all of them.
    """
    names = [node.name for node in fp32.graph.node]
    weighted = [node.name for node in fp32.graph.node if node.op_type in _WEIGHTED]
    # The last layer is cheap, and its rounding would go straight into the score.
    first, end = 0, len(weighted) - 1
    in_float = weighted[-1:]
    if len(weighted) > _MANY_LAYERS:
        first, end = (int(share * len(weighted)) for share in _QUANTISED_STRETCH)
    if (spared and weighted) or len(weighted) > _MANY_LAYERS:
        first = min(first + spared, end - 1)
        end = max(end - spared, first + 1)
        in_float = names[: names.index(weighted[first])] + names[names.index(weighted[end]) :]
        levels = 64 if options.get("reduce_range") else 127
        fp32 = with_corrected_biases(fp32, pictures, levels, in_float)
    with tempfile.TemporaryDirectory() as folder, _without_warnings():
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(fp32, source)
        quantization.quantize_static(
            source,
            target,
            _CalibrationReader(pictures),
            quantization.QuantFormat.QDQ,
            per_channel=True,
            weight_type=quantization.QuantType.QInt8,
            nodes_to_exclude=in_float,
            **options,
        )
        return onnx.load(target)


def simplified(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the graph with batch norm folded into the convolutions, and constants folded."""
    with tempfile.TemporaryDirectory() as folder, _without_warnings():
        source, target = Path(folder, "raw.onnx"), Path(folder, "simple.onnx")
        onnx.save(graph, source)
        quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
        simple = onnx.load(target)
    simple.ClearField("opset_import")  # ONNX Runtime lists its private domains, though none is used
    simple.opset_import.append(onnx.helper.make_opsetid("", opset_of(graph)))
    return simple


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, pictures: Pixels) -> None:
        self._batches = ({"image": batch} for batch in in_batches(pictures))

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._batches, None)


@contextmanager
def _eager_functions() -> Iterator[None]:
    """Inlines TensorFlow's functions during the block.

    Keras wraps grouped and channels-first convolutions in functions that tf2onnx cannot open.
    """
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Silences warnings during the block, since the quantiser logs to the root logger."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
