"""Wrapping a user's graph as a stage: any number of uint8 chips in, and a `score` for each out."""

import copy

import numpy as np
import onnx
import onnx.compose
import onnx.version_converter
from onnx import TensorProto, helper

from edgeship.export import graph_surgery, graphs
from edgeship.export.conventions import Activation, OutputSpec, Scaling
from edgeship.export.graph_surgery import NodeBuilder
from edgeship.export.user_models import InputSpec

_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_ACTIVATIONS: dict[str, Activation] = {
    "Sigmoid": "sigmoid",
    "Softmax": "softmax",
    "LogSoftmax": "logits",  # the softmax of its output is that of its input
}
_PROBE_BATCH = 11  # which is seldom the size of any other axis


def last_activation(graph: onnx.GraphProto) -> tuple[Activation | None, str]:
    """Returns the activation that ends the graph, if any, and the name of the value before it."""
    producers = {name: node for node in graph.node for name in node.output}
    node = producers.get(graph.output[0].name)
    while node and node.op_type in _RESHAPING:
        node = producers.get(node.input[0])
    if node and node.op_type in _ACTIVATIONS:
        return _ACTIVATIONS[node.op_type], node.input[0]
    return None, graph.output[0].name


def fuse(
    original: onnx.ModelProto,
    input_spec: InputSpec,
    scaling: Scaling,
    output: OutputSpec,
    chip_px: int,
) -> onnx.ModelProto:
    """Returns the graph with its input scaling and its choice of class built in.

    Chips are resized to the model's input, if it has another size.
    """
    model = _standardised(original)
    size_px = input_spec.size_px or chip_px
    graph = model.graph
    _fix_reshapes(model, input_spec, size_px)

    head = NodeBuilder("input/")
    pixels = head.node("Cast", "image", to=TensorProto.FLOAT)
    values = _add_scaling(head, pixels, scaling, input_spec.channels_first)
    if size_px != chip_px:
        sizes = np.array([size_px] * 2)
        axes = (2, 3) if input_spec.channels_first else (1, 2)
        scales = np.ones(4, np.float32)
        scales[list(axes)] = np.nextafter(np.float32(sizes / chip_px), np.float32(np.inf))
        values = head.node("Resize", values, "", scales, mode="linear")
    if input_spec.dtype == "uint8":
        head.node("Cast", values, to=TensorProto.UINT8)
    head.nodes[-1].output[0] = graph.input[0].name
    head.insert(graph, 0)

    tail = NodeBuilder("output/")
    _add_score(tail, last_activation(graph)[1], output)
    tail.nodes[-1].output[0] = "score"
    tail.insert(graph, len(graph.node))

    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["batch", *[chip_px] * 2, 3])
    score = helper.make_tensor_value_info("score", TensorProto.FLOAT, ["batch", 1])
    graph_surgery.replace_all(graph.input, [image])
    graph_surgery.replace_all(graph.output, [score])
    graph.ClearField("value_info")  # it may hold a fixed batch
    graph_surgery.prune(graph)
    _fold_preprocessing(model, pixels, chip_px)
    return graphs.simplified(model)


def _standardised(original: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a copy in a recent opset, whose nodes have unique names.

    Its values get a prefix, so that their names cannot clash with those that are added.
    """
    model = copy.deepcopy(original)
    if graphs.opset_of(model) < graphs.OPSET:
        model = onnx.version_converter.convert_version(model, graphs.OPSET)
    names = set[str]()
    for number, node in enumerate(model.graph.node):
        if not node.name or node.name in names:
            node.name = f"{node.name or node.op_type}_{number}"
        names.add(node.name)
    return onnx.compose.add_prefix(model, "model/", rename_nodes=False, inplace=True)


def _fix_reshapes(model: onnx.ModelProto, input_spec: InputSpec, size_px: int) -> None:
    """Gives each Reshape that keeps the batch's axis a constant shape, with that axis free.

    That frees a fixed batch, and spares the arithmetic on shapes that Keras's Flatten leaves.
    """
    graph = model.graph
    batch = input_spec.batch or _PROBE_BATCH
    from_input = {graph.input[0].name}
    for node in graph.node:
        if node.op_type != "Shape" and from_input.intersection(node.input):
            from_input.update(node.output)
    reshapes = [n for n in graph.node if n.op_type == "Reshape" and n.input[0] in from_input]
    if not reshapes:
        return
    names = [name for node in reshapes for name in (node.input[0], node.output[0])]
    inputs = np.zeros([side or 0 for side in input_spec.shape(batch, size_px)], input_spec.dtype)
    inner = [name for name in dict.fromkeys(names) if name != graph.input[0].name]
    results = graph_surgery.probing_session(model, inner).run(inner, {graph.input[0].name: inputs})
    shapes = {name: value.shape for name, value in zip(inner, results, strict=True)}
    constants = NodeBuilder("shape/")
    for node in reshapes:
        before, after = shapes.get(node.input[0], inputs.shape), shapes[node.output[0]]
        if before[:1] == after[:1] == (batch,):
            node.input[1] = constants.constant(np.array([-1, *after[1:]]))
            node.ClearField("attribute")
    constants.insert(graph, 0)


def _add_scaling(nodes: NodeBuilder, pixels: str, scaling: Scaling, channels_first: bool) -> str:
    gain = 1 / np.array(scaling.deviation)
    values = nodes.node("Mul", pixels, np.float32(gain))
    values = nodes.node("Add", values, np.float32(-gain * scaling.mean))
    if scaling.bgr:
        values = nodes.node("Gather", values, np.array([2, 1, 0]), axis=3)
    return nodes.node("Transpose", values, perm=(0, 3, 1, 2)) if channels_first else values


def _add_score(nodes: NodeBuilder, values: str, output: OutputSpec) -> None:
    """Adds nodes that turn the model's output into the score of the class that is sought.

    Where possible that is the sigmoid of one logit, which is the native engine's form.
    """
    index = output.class_index
    values = nodes.node("Reshape", values, np.array([-1, output.width]))

    def column(number: int) -> str:
        return nodes.node("Gather", values, np.array([number]), axis=1)

    if output.activation == "probabilities":
        if output.width > 1:
            column(index)
        elif not index:
            nodes.node("Sub", np.float32(1), values)
    elif output.width == 1:
        nodes.node("Sigmoid", values if index else nodes.node("Mul", values, np.float32(-1)))
    elif output.activation == "sigmoid":
        nodes.node("Sigmoid", column(index))
    elif output.width == 2:
        nodes.node("Sigmoid", nodes.node("Sub", column(index), column(1 - index)))
    else:
        values = nodes.node("Softmax", values, axis=1)
        nodes.nodes[-1].name = f"over {output.width} classes"
        column(index)


def _fold_preprocessing(model: onnx.ModelProto, pixels: str, chip_px: int) -> None:
    """Rewrites all that comes before the first convolution as one scaling, if that is what it is.

    Preprocessing inside a model takes many forms, such as slices that swap its bands. What it does
    is measured on random pictures, so that the native engine need not know each form.
    """
    graph = model.graph
    position = next((n for n, node in enumerate(graph.node) if node.op_type in ("Conv", "Pad")), 0)
    if not position:
        return
    name = graph.node[position].input[0]
    noise = np.random.default_rng(0).integers(0, 256, (2, chip_px, chip_px, 3), np.uint8)
    noise[1] //= 3  # so that standardising each picture does not pass for a scaling
    (values,) = graph_surgery.probing_session(model, [name]).run([name], {"image": noise})
    channels_first = values.shape == (2, 3, chip_px, chip_px)
    if channels_first:
        values = np.moveaxis(values, 1, -1)
    if values.shape != noise.shape or values.dtype != np.float32:
        return
    bands, values = noise.reshape(-1, 3).astype(float), values.reshape(-1, 3).astype(float)
    for bgr in (False, True):
        ordered = values[:, ::-1] if bgr else values
        gain, offset = np.transpose([np.polyfit(bands[:, n], ordered[:, n], 1) for n in range(3)])
        if (np.abs(bands * gain + offset - ordered) < 1e-3 * np.abs(gain)).all():
            nodes = NodeBuilder("scaling/")
            scaling = Scaling("", tuple(-offset / gain), tuple(1 / gain), bgr)
            graph.node[position].input[0] = _add_scaling(nodes, pixels, scaling, channels_first)
            nodes.insert(graph, position)
            graph_surgery.prune(graph)
            return
