"""The native engine, which runs ordinary CNNs in INT8 on the processor, through cpp_ext/."""

import os
from collections.abc import Sequence
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from edgeship import _native
from edgeship.bundle import Bundle, Stage
from edgeship.engines.operations import Operation, is_stack, load_operations, multiply_adds
from edgeship.engines.protocol import Outputs, sigmoid
from edgeship.errors import BundleError, EngineError
from edgeship.geometry import GEOMETRY_CHANNELS, Floats, Pixels

ENDING = "native.npz"


def instruction_set() -> str:
    """Returns the processor's fastest instruction set, unless EDGESHIP_ISA names another."""
    available = _native.instruction_sets()
    chosen = os.environ.get("EDGESHIP_ISA") or available[0]
    if chosen not in available:
        raise EngineError(
            f"EDGESHIP_ISA is {chosen}, which this processor cannot run. "
            f"Unset it, or choose {' or '.join(available)}."
        )
    return chosen


def packed_rows(images: Pixels) -> Pixels:
    """Returns the pictures if the pixels of each row lie side by side, or else such a copy."""
    return images if images.strides[-2:] == (3, 1) else np.ascontiguousarray(images)


def place_rows(
    rows: Pixels, target: Pixels, left_px: int, threads: int, past_cache: bool = False
) -> None:
    """Copies rows into wider ones, from that column on, and makes the rest black."""
    _native.place_rows(packed_rows(rows)[None], left_px, target, threads, past_cache)


def features(
    pixels: Pixels,
    stage: Stage,
    cutoffs: Sequence[float],
    threads: int = 1,
    among: NDArray[np.bool_] | bool = True,
) -> NDArray[np.bool_]:
    """Returns a mask of the windows that have more contrast at their centre than plain water.

    Only those marked in `among` are tested. cpp_ext/features.hpp describes the test.
    """
    cell_px = stage.step_px
    cells = stage.input_px // cell_px
    marks = np.full([max(0, side // cell_px - cells + 1) for side in pixels.shape[:2]], among)
    _native.unmark_plain(packed_rows(pixels)[None], cell_px, cells, cutoffs, marks, threads)
    return marks


def load_network(
    bundle: Bundle, stage: Stage, engine: str
) -> tuple[list[Operation], _native.Stack | _native.Network]:
    """Returns a stage's operations, and the native network that has checked them."""
    if not has_weights(bundle, stage):
        raise EngineError(
            f"The {engine} engine cannot run the {stage.name} of {bundle.name}, which was "
            "exported without its weights for it. Use the onnxruntime engine."
        )
    path = bundle.file(stage, ENDING)
    size_px = stage.input_px
    channels = 1 + GEOMETRY_CHANNELS if "geometry" in stage.outputs else 1
    network: _native.Stack | _native.Network
    try:
        operations = load_operations(path)
        if stage.stride_px or is_stack(operations):
            network = _native.Stack(operations, instruction_set())
            windows = network.windows(size_px)
            shape: tuple[int, ...] = (windows, windows, network.outputs)
        else:
            network = _native.Network((size_px, size_px, 3), operations, instruction_set())
            shape = tuple(network.output_shape)
        if shape != (1, 1, channels):
            raise ValueError(f"for one chip it gives outputs of shape {shape}")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, BadZipFile) as error:
        raise BundleError(f"{path} is damaged ({error}). Export the model again.") from error
    return operations, network


def has_weights(bundle: Bundle, stage: Stage) -> bool:
    """Returns whether export found that the native engine can run the stage's layers."""
    return bundle.has(stage, ENDING)


def outputs_of(logits: Floats, stage: Stage) -> Outputs:
    """Splits logits into a stage's outputs: the score from the first channel, then any others."""
    if stage.stride_px is None:
        logits = logits.reshape(len(logits), logits.shape[-1])
    return dict(zip(stage.outputs, (sigmoid(logits[..., :1]), logits[..., 1:]), strict=False))


class NativeEngine:
    """Runs a stage on the native kernel.

    A stack of unpadded convolutions has its layers fused, and takes pictures of any size. Other
    networks take chips.
    """

    name = "native"

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        operations, self._network = load_network(bundle, stage, self.name)
        self.stage = stage
        self.precision = precision
        self.threads = threads
        self.detail = instruction_set()
        self.batch = min(64 * threads, 1024)
        self.multiply_adds = multiply_adds(operations, stage.input_px)

    def run(self, images: Pixels, marks: NDArray[np.bool_] | None = None) -> Outputs:
        """Scores pictures. Given `marks` (count, rows, columns), a stack computes only those."""
        network = self._network
        count, height, width, _ = images.shape
        logits: NDArray[np.float32]
        if isinstance(network, _native.Stack):
            shape = (count, network.windows(height), network.windows(width), network.outputs)
            logits = np.empty(shape, np.float32)
            network.run(packed_rows(images), logits, self.threads, marks)
        else:
            logits = np.empty((count, *network.output_shape), np.float32)
            network.run(packed_rows(images), logits, self.threads)
        return outputs_of(logits, self.stage)
