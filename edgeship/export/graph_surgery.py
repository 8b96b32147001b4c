"""Small operations on any ONNX graph: searching it, probing it and adding to it."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def find_all[Part](message: Any, kind: type[Part]) -> Iterator[Part]:
    """Yields every node, tensor or other part of that kind, also in subgraphs and functions."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, value in message.ListFields():
        if field.message_type:
            is_repeated = not hasattr(value, "ListFields")
            members = value if is_repeated else [value]
            for member in members:
                yield from find_all(member, kind)


def session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def probing_session(model: onnx.ModelProto, names: Sequence[str]) -> onnxruntime.InferenceSession:
    """Returns a session that can also output the inner values with those names."""
    probed = copy.deepcopy(model)
    given = {output.name for output in model.graph.output}
    inner = [name for name in dict.fromkeys(names) if name not in given]
    probed.graph.output.extend(map(helper.make_empty_tensor_value_info, inner))
    return session(probed)


def drop_constant_inputs(model: onnx.ModelProto) -> None:
    """Removes weights from the graph's inputs, where old exporters list them too."""
    constants = {tensor.name for tensor in model.graph.initializer}
    replace_all(
        model.graph.input, [each for each in model.graph.input if each.name not in constants]
    )
    model.ir_version = max(model.ir_version, 8)


def prune(graph: onnx.GraphProto) -> None:
    """Removes the nodes and constants that no output needs."""
    needed = {output.name for output in graph.output}
    kept = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(name for part in find_all(node, onnx.NodeProto) for name in part.input)
    replace_all(graph.node, kept[::-1])
    replace_all(graph.initializer, [each for each in graph.initializer if each.name in needed])


def replace_all(field: Any, members: Sequence[Any]) -> None:
    """Replaces the contents of a repeated protobuf field, which `members` may come from."""
    copies = copy.deepcopy(members)
    del field[:]
    field.extend(copies)


class NodeBuilder:
    """Collects new nodes and their constants, under names that start with `prefix`."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node whose inputs are names or arrays, and returns the name of its result."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"{self._prefix}{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def insert(self, graph: onnx.GraphProto, position: int) -> None:
        graph.initializer.extend(self.constants)
        for offset, node in enumerate(self.nodes):
            graph.node.insert(position + offset, node)
