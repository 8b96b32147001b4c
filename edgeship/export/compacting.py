"""Shrinking a large stage's files by rounding its weights and sharing them between graphs.

The six files then hold three copies. Keras has one in 16 bits, and the two floating-point graphs
share another. The two INT8 graphs read the native engine's.
"""

import io
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

from edgeship.engines import PRECISIONS, native

ENDING = "weights.bin"
_LARGE_TENSOR = 4096  # numbers in a tensor
_ALIGNMENT = 64
_SIGNIFICANT_BITS = 8  # of a rounded weight


def round_kernels(network: keras.Model) -> None:
    """Rounds a network's kernels to float16 with the lowest three bits 0, so that they compress.

    That is bfloat16's precision, in which they may have been trained. A batch norm's factor moves
    into its kernel first, so that folding it into the convolution later changes no weight.
    """
    norms = {
        id(layer.input): layer
        for layer in network.layers
        if isinstance(layer, keras.layers.BatchNormalization)
    }
    for layer in network.layers:
        if not isinstance(layer, keras.layers.Conv2D):
            continue
        kernel = layer.kernel.numpy()
        norm = norms.get(id(layer.output))
        if norm and not layer.use_bias:
            gamma, beta, mean, variance = norm.get_weights()
            factor = gamma / np.sqrt(variance + norm.epsilon)
            kernel, mean, variance = kernel * factor, mean * factor, variance * factor**2
            norm.set_weights([np.sqrt(variance + norm.epsilon), beta, mean, variance])
        fractions, exponents = np.frexp(kernel)
        kernel = np.ldexp(
            np.rint(np.ldexp(fractions, _SIGNIFICANT_BITS)), exponents - _SIGNIFICANT_BITS
        )
        layer.kernel.assign(kernel.astype(np.float16).astype(np.float32))


def save_keras(model: keras.Model, path: Path) -> None:
    """Saves a model with its rounded kernels in 16 bits. Keras widens them as it loads them."""
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    packed = io.BytesIO()
    with h5py.File(io.BytesIO(members["model.weights.h5"])) as old, h5py.File(packed, "w") as new:

        def copy(name: str, entry: Any) -> None:
            if isinstance(entry, h5py.Dataset):
                new[name] = entry[()].astype(np.float16) if entry.ndim == 4 else entry[()]
            else:
                new.require_group(name).attrs.update(entry.attrs)

        old.visititems(copy)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.weights.h5": packed.getvalue()}).items():
            archive.writestr(name, content)


def share_weights(folder: Path, stage_name: str) -> None:
    """Moves the large tensors of the stage's graphs out of them, as ONNX's external data."""
    shared_file = folder / f"{stage_name}.{ENDING}"
    native_file = folder / f"{stage_name}.{native.ENDING}"
    contents = {shared_file: bytearray()}
    if native_file.exists():
        contents[native_file] = bytearray(native_file.read_bytes())
    for precision in PRECISIONS:
        path = folder / f"{stage_name}.{precision}.onnx"
        if not path.exists():  # it was over its budget
            continue
        model = onnx.load(path)
        for tensor in model.graph.initializer:
            if np.prod(tensor.dims) < _LARGE_TENSOR:
                continue
            _narrow(tensor, model.graph)
            data = tensor.raw_data
            home = next(
                (file for file, content in contents.items() if data in content), shared_file
            )
            if data not in contents[home]:
                contents[shared_file] += bytes(-len(contents[shared_file]) % _ALIGNMENT) + data
            set_external_data(tensor, home.name, contents[home].find(data), len(data))
            tensor.ClearField("raw_data")
        path.write_bytes(model.SerializeToString())
    shared_file.write_bytes(contents[shared_file])


def _narrow(tensor: TensorProto, graph: onnx.GraphProto) -> None:
    """Puts a tensor in raw form. Floats go into 16 bits, and the graph widens them again."""
    values, name = numpy_helper.to_array(tensor), tensor.name
    if values.dtype == np.float32:
        values, name = values.astype(np.float16), f"{name}.half"
        graph.node.insert(0, helper.make_node("Cast", [name], [tensor.name], to=TensorProto.FLOAT))
    # Adding 0 turns −0 into 0, so that equal weights have equal bytes.
    tensor.CopyFrom(numpy_helper.from_array(values + values.dtype.type(0), name))
