"""Our own INT8 engine, for ordinary CNNs. The kernel is in cpp_ext/."""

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
    """The fastest that this processor has, unless EDGESHIP_ISA names another."""
    available = _native.instruction_sets()
    chosen = os.environ.get("EDGESHIP_ISA") or available[0]
    if chosen not in available:
        raise EngineError(
            f"EDGESHIP_ISA is {chosen}, which this processor cannot run. "
            f"Unset it, or choose {' or '.join(available)}."
        )
    return chosen


def packed_rows(images: Pixels) -> Pixels:
    """The pictures themselves if the pixels of each row lie side by side, or else a copy."""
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
    """Which windows have more contrast at their centre than water; see cpp_ext/features.hpp."""
    cell_px, cells = stage.step_px, stage.input_px // stage.step_px
    marks = np.full([max(0, side // cell_px - cells + 1) for side in pixels.shape[:2]], among)
    _native.unmark_plain(packed_rows(pixels)[None], cell_px, cells, cutoffs, marks, threads)
    return marks


def load_network(
    bundle: Bundle, stage: Stage, engine: str
) -> tuple[list[Operation], _native.Stack | _native.Network]:
    """A stage's operations, and the network that has checked them."""
    if not has_weights(bundle, stage):
        raise EngineError(
            f"The {engine} engine cannot run the {stage.name} of {bundle.name}, which was "
            "exported without its weights for it. Use the onnxruntime engine."
        )
    path, size_px = bundle.file(stage, ENDING), stage.input_px
    network: _native.Stack | _native.Network
    try:
        operations = load_operations(path)
        if stage.stride_px or is_stack(operations):
            network = _native.Stack(operations, instruction_set())
            shape = (*[network.windows(size_px)] * 2, network.outputs)
        else:
            network = _native.Network((size_px, size_px, 3), operations, instruction_set())
            shape = tuple(network.output_shape)
        if shape != (1, 1, 1 + GEOMETRY_CHANNELS * ("geometry" in stage.outputs)):
            raise ValueError(f"for one chip it gives outputs of shape {shape}")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, BadZipFile) as error:
        raise BundleError(f"{path} is damaged ({error}). Export the model again.") from error
    return operations, network


def has_weights(bundle: Bundle, stage: Stage) -> bool:
    """Whether export found that the stage's layers can run in these integers."""
    return bundle.has(stage, ENDING)


def outputs_of(logits: Floats, stage: Stage) -> Outputs:
    """The first channel is the score's logit, and any others are the second output."""
    if stage.stride_px is None:
        logits = logits.reshape(len(logits), logits.shape[-1])
    return dict(zip(stage.outputs, (sigmoid(logits[..., :1]), logits[..., 1:]), strict=False))


class NativeEngine:
    """A stack has its layers fused, and takes pictures of any size. Other networks take chips."""

    name = "native"

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        operations, self._network = load_network(bundle, stage, self.name)
        self.precision, self.detail = precision, instruction_set()
        self.stage, self.threads, self.batch = stage, threads, min(64 * threads, 1024)
        self.multiply_adds = multiply_adds(operations, stage.input_px)

    def run(self, images: Pixels, marks: NDArray[np.bool_] | None = None) -> Outputs:
        """With `marks`, shaped (count, rows, columns), a stack computes only those windows."""
        network, (count, height, width, _) = self._network, images.shape
        logits: NDArray[np.float32]
        if isinstance(network, _native.Stack):
            shape = (count, network.windows(height), network.windows(width), network.outputs)
            logits = np.empty(shape, np.float32)
            network.run(packed_rows(images), logits, self.threads, marks)
        else:
            logits = np.empty((count, *network.output_shape), np.float32)
            network.run(packed_rows(images), logits, self.threads)
        return outputs_of(logits, self.stage)
