"""A user's own chip classifier, read from a Keras or ONNX file without running code from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, external_data_helper, helper

from edgeship.engines.reference import load_keras, outputs_for
from edgeship.errors import BundleError, EdgeshipError, InputError
from edgeship.export import graph_surgery, graphs
from edgeship.geometry import Floats

ENDINGS = (".keras", ".h5", ".hdf5", ".onnx")
_INPUT_TYPES = ("float32", "uint8")


@dataclass(frozen=True)
class InputSpec:
    """The input that a model takes. `batch` and `size_px` are None where it takes any."""

    batch: int | None
    size_px: int | None
    channels_first: bool
    dtype: str

    def shape(self, batch: int | None, size_px: int) -> tuple[int | None, ...]:
        return (batch, 3, size_px, size_px) if self.channels_first else (batch, size_px, size_px, 3)


class KerasUserModel:
    """A classifier from a .keras or .h5 file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.model = load_keras(path)
        except BundleError as error:
            raise InputError(str(error)) from error
        try:
            inputs, outputs = self.model.inputs, self.model.outputs
        except AttributeError as error:
            raise InputError(
                f"{path} does not say what it takes. Start it with keras.Input, and save it again."
            ) from error
        self.input_spec = _input_spec(
            path, [(each.shape, each.dtype) for each in inputs], len(outputs)
        )

    def run(self, inputs: Any) -> Floats:
        (outputs,) = keras.tree.flatten(outputs_for(inputs, self.model.predict_on_batch))
        return np.asarray(outputs, np.float32)

    def graph(self, size_px: int) -> onnx.ModelProto:
        with as_input_error(self.path, "converted to ONNX"):
            shape = self.input_spec.shape(self.input_spec.batch, size_px)
            graph = graphs.from_keras(self.model, shape, self.input_spec.dtype)
        if operator := _custom_operator(graph):
            raise InputError(
                f"{self.path} needs TensorFlow's operation {operator}, which ONNX lacks. Replace "
                "the layer that uses it."
            )
        return graph


class OnnxUserModel:
    """A classifier from an .onnx file."""

    def __init__(self, path: Path) -> None:
        with as_input_error(path, "read as ONNX"):
            model = onnx.load(path, "protobuf", load_external_data=False)
            _load_external_data(path, model)
            if model.functions:
                model = onnx.inliner.inline_local_functions(model)
            _require_standard_operators(path, model)
            graph_surgery.drop_constant_inputs(model)
            self._session = graph_surgery.session(model)
        self.path = path
        self._model = model
        inputs = [_shape_and_type(each) for each in model.graph.input]
        self.input_spec = _input_spec(path, inputs, len(model.graph.output))

    def run(self, inputs: Any) -> Floats:
        name = self._model.graph.input[0].name
        batch = self.input_spec.batch or len(inputs)
        # A model with a fixed batch needs its last batch filled up.
        filled = np.resize(inputs, (len(inputs) + -len(inputs) % batch, *inputs.shape[1:]))
        parts = [
            self._session.run(None, {name: part})[0].reshape(batch, -1)
            for part in np.split(filled, len(filled) // batch)
        ]
        return np.concatenate(parts)[: len(inputs)].astype(np.float32)

    def graph(self, size_px: int) -> onnx.ModelProto:
        return self._model


UserModel = KerasUserModel | OnnxUserModel


def load_user_model(path: Path) -> UserModel:
    if path.suffix not in ENDINGS or not path.is_file():
        cause = "is not a .keras, .h5 or .onnx file" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Give a classifier saved by Keras, or exported to ONNX.")
    return OnnxUserModel(path) if path.suffix == ".onnx" else KerasUserModel(path)


@contextmanager
def as_input_error(path: Path, action: str) -> Iterator[None]:
    """Turns whatever a library raises over the model into an `InputError`."""
    try:
        yield
    except EdgeshipError:
        raise
    except Exception as error:  # the errors of ONNX Runtime and TensorFlow share no base class
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} cannot be {action} ({cause}). Export it again as ONNX, in float32, with "
            "opset 17 and a free batch size."
        ) from error


def _input_spec(path: Path, inputs: list[tuple[Any, str]], outputs: int) -> InputSpec:
    if (len(inputs), outputs) != (1, 1):
        raise InputError(
            f"{path} has {len(inputs)} inputs and {outputs} outputs. Give a classifier with one "
            "of each: a batch of chips in, and their classes out."
        )
    ((shape, dtype),) = inputs
    if len(shape) == 4 and 3 in (shape[1], shape[3]):
        channels_first = shape[3] != 3
        height, width = shape[2:] if channels_first else shape[1:3]
        if height == width and dtype in _INPUT_TYPES:
            return InputSpec(shape[0], height, channels_first, dtype)
    raise InputError(
        f"{path} takes {dtype} of shape {tuple(shape)}. Give a classifier that takes a batch of "
        f"square chips of three bands, as {' or '.join(_INPUT_TYPES)}."
    )


def _shape_and_type(value: onnx.ValueInfoProto) -> tuple[list[int | None], str]:
    tensor = value.type.tensor_type
    shape = [each.dim_value if each.dim_value > 0 else None for each in tensor.shape.dim]
    if not tensor.elem_type:
        return shape, "values"
    return shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type).name


def _load_external_data(path: Path, model: onnx.ModelProto) -> None:
    """Loads the weights that a model keeps in other files.

    They must lie in the model's own folder, or any file on this machine could end up in the bundle.
    """
    folder = path.parent.resolve()
    for tensor in graph_surgery.find_all(model, TensorProto):
        if not external_data_helper.uses_external_data(tensor):
            continue
        for location in (entry.value for entry in tensor.external_data if entry.key == "location"):
            file = (folder / location).resolve()
            if not (file.is_relative_to(folder) and file.is_file()):
                cause = "is missing" if file.is_relative_to(folder) else "lies outside its folder"
                raise InputError(
                    f"{path} keeps weights in {location}, which {cause}. Put that file beside the "
                    "model, or save the model as one file."
                )
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = TensorProto.DEFAULT
        tensor.ClearField("external_data")


def _custom_operator(model: onnx.ModelProto) -> str | None:
    for node in graph_surgery.find_all(model.graph, onnx.NodeProto):
        if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type):
            return ".".join(filter(None, (node.domain, node.op_type)))
    return None


def _require_standard_operators(path: Path, model: onnx.ModelProto) -> None:
    if operator := _custom_operator(model):
        raise InputError(
            f"{path} needs the custom operator {operator}, and edgeship runs no code for a model. "
            "Export it with ONNX's standard operators alone."
        )
    for node in model.graph.node:
        if "Quantize" in node.op_type or node.op_type.startswith("QLinear"):
            raise InputError(
                f"{path} is quantised already. Give the model in float32: export calibrates it."
            )
