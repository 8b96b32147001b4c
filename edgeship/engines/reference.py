"""Keras, the reference against which every other engine's drift and speed are measured."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from edgeship.bundle import Bundle, Stage
from edgeship.console import muted_stderr
from edgeship.engines.gpu import driver
from edgeship.engines.protocol import Outputs
from edgeship.errors import BundleError
from edgeship.geometry import Pixels

with muted_stderr():
    import keras

    from edgeship.engines.keras_files import code_in

os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or TensorFlow takes all the memory


def load_keras(path: Path) -> keras.Model:
    """Reads a `.keras` or `.h5` file, and refuses one that carries code."""
    try:
        if code := code_in(path):
            raise BundleError(
                f"{path} has {code}, which could run code as it is loaded. Replace that with "
                "Keras's own layers, such as Rescaling, or export the model to ONNX."
            )
        # As an absolute path, it cannot be taken for an address.
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, BadZipFile) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")[:300]
        raise BundleError(
            f"Keras cannot load {path}: {cause}. Save the whole model with Keras 3 and its own "
            "layers alone, or export it to ONNX."
        ) from error


def device() -> str:
    """Returns the name of the GPU that Keras computes on, or `CPU`."""
    kinds = {name.partition(":")[0].lower() for name in keras.distribution.list_devices()}
    return driver.gpu_name() if kinds & {"gpu", "cuda"} else "CPU"


def padded_batch(images: Pixels) -> Pixels:
    """Pads a batch of one picture to two under oneDNN, whose kernel for one is 100 times slower."""
    if len(images) > 1 or keras.backend.backend() != "tensorflow":
        return images
    from tensorflow.python.util._pywrap_util_port import IsMklEnabled

    return images.repeat(2, axis=0) if IsMklEnabled() else images


def outputs_for(images: Pixels, network: Callable[[Pixels], Any]) -> Any:
    """Returns a Keras network's outputs as arrays, from a batch that is padded if that pays."""
    outputs = network(padded_batch(images))
    return keras.tree.map_structure(lambda values: np.asarray(values)[: len(images)], outputs)


class ModelEngine:
    """Runs a Keras model that is in memory as one traced graph, which is the fastest way."""

    name, precision, batch = "keras", "fp32", 64

    def __init__(self, model: keras.Model) -> None:
        self.detail, self._model = f"Keras {keras.__version__} on {device()}", model

    def run(self, images: Pixels) -> Outputs:
        return dict(outputs_for(images, self._model.predict_on_batch))


class KerasEngine(ModelEngine):
    """Runs a stage from its bundle's `.keras` file, in full FP32."""

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)  # a reference must be exact
        with suppress(RuntimeError):  # TensorFlow takes this only before its first operation
            tf.config.threading.set_intra_op_parallelism_threads(threads)
        model = load_keras(bundle.file(stage, "keras"))
        model.jit_compile = False  # XLA would compile it again for every shape
        super().__init__(model)
