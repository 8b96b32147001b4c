"""Bias correction, which makes up for the rounding of weights before a quantiser rounds them."""

import copy
from collections.abc import Collection

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from edgeship.export.calibration import in_batches
from edgeship.export.graph_surgery import probing_session
from edgeship.geometry import Floats, Pixels


def with_corrected_biases(
    fp32: onnx.ModelProto, pictures: Pixels, levels: int, unrounded: Collection[str]
) -> onnx.ModelProto:
    """Returns a copy whose biases cancel the mean error of rounding weights to ±`levels`.

    Inputs that have passed a ReLU are far from zero on average, so that mean is most of the error.
    The nodes named in `unrounded` will stay in float, and are left as they are.
    """
    model = copy.deepcopy(fp32)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    convolutions = [
        node
        for node in model.graph.node
        if _is_plain_convolution(node)
        and node.name not in unrounded
        and tensors.keys() >= set(node.input[1:])
    ]
    if not convolutions:
        return model
    means = _mean_values(fp32, sorted({node.input[0] for node in convolutions}), pictures)
    for node in convolutions:
        weights, bias = (numpy_helper.to_array(tensors[name]) for name in node.input[1:])
        steps = np.abs(weights).max(axis=(1, 2, 3), keepdims=True) / levels + 1e-30
        errors = weights - steps * np.rint(weights / steps)
        shift = np.tensordot(errors, _mean_patch(node, means[node.input[0]], weights.shape), 3)
        corrected = numpy_helper.from_array((bias + shift).astype(np.float32), node.input[2])
        tensors[node.input[2]].CopyFrom(corrected)
    return model


def _is_plain_convolution(node: onnx.NodeProto) -> bool:
    """Whether it is a convolution with a bias, and no groups, dilation or automatic padding."""
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    usual = {"group": 1, "dilations": [1, 1], "auto_pad": b"NOTSET"}
    is_usual = all(settings.get(name, value) == value for name, value in usual.items())
    return node.op_type == "Conv" and len(node.input) == 3 and is_usual


def _mean_values(fp32: onnx.ModelProto, names: list[str], pictures: Pixels) -> dict[str, Floats]:
    session = probing_session(fp32, names)
    means: dict[str, Floats] = {}
    for batch in in_batches(pictures):
        for name, values in zip(names, session.run(names, {"image": batch}), strict=True):
            means[name] = means.get(name, 0) + values.sum(axis=0) / len(pictures)
    return means


def _mean_patch(node: onnx.NodeProto, mean: Floats, kernel_shape: tuple[int, ...]) -> Floats:
    """Returns what each weight is multiplied by on average, the padding's zeros included."""
    settings = {attribute.name: attribute.ints for attribute in node.attribute}
    top, left, bottom, right = settings.get("pads", [0] * 4)
    down, across = settings.get("strides", [1, 1])
    padded = np.pad(mean, ((0, 0), (top, bottom), (left, right)))
    patches = sliding_window_view(padded, kernel_shape[2:], axis=(1, 2))
    return np.asarray(patches[:, ::down, ::across].mean(axis=(1, 2)))
