"""Keras, the reference against which every other engine's drift and speed are measured."""

import os
from contextlib import suppress
from pathlib import Path

import keras
import tensorflow as tf

from edgeship.bundle import Bundle, Stage
from edgeship.engines.protocol import Outputs
from edgeship.errors import BundleError
from edgeship.geometry import Pixels

# On a GPU, TF32 would make the reference inexact, and TensorFlow would take all the memory.
tf.config.experimental.enable_tensor_float_32_execution(False)
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def load_keras(path: Path) -> keras.Model:
    """Safe mode refuses a file that carries code."""
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (OSError, ValueError, TypeError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise BundleError(f"Keras cannot load {path}: {cause}") from error


class ModelEngine:
    """A model in memory, as one traced graph, which is the fastest way to call Keras."""

    name, precision, batch = "keras", "fp32", 64

    def __init__(self, model: keras.Model) -> None:
        device = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
        self.detail = f"Keras {keras.__version__} on the {device}"
        signature = [tf.TensorSpec(model.inputs[0].shape, tf.uint8)]
        self._function = tf.function(lambda x: model(x, training=False), input_signature=signature)

    def run(self, images: Pixels) -> Outputs:
        return {name: value.numpy() for name, value in self._function(images).items()}


class KerasEngine(ModelEngine):
    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        with suppress(RuntimeError):  # TensorFlow takes this only before its first operation
            tf.config.threading.set_intra_op_parallelism_threads(threads)
        super().__init__(load_keras(bundle.file(stage, "keras")))
