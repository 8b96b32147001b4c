"""Our own INT8 engine, for ordinary CNNs. The kernel is in cpp_ext/."""

import os
from collections.abc import Sequence
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from edgeship import _native
from edgeship.bundle import Bundle, Stage
from edgeship.engines.operations import is_stack, load_operations
from edgeship.engines.protocol import Outputs, sigmoid
from edgeship.errors import BundleError, EngineError
from edgeship.geometry import GEOMETRY_CHANNELS, Pixels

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


def features(
    pixels: Pixels, stage: Stage, cutoffs: Sequence[float], threads: int = 1
) -> NDArray[np.bool_]:
    """Which windows have more contrast at their centre than water; see cpp_ext/features.hpp."""
    cell_px, cells = stage.step_px, stage.input_px // stage.step_px
    marks = np.empty([max(0, side // cell_px - cells + 1) for side in pixels.shape[:2]], bool)
    _native.mark_features(packed_rows(pixels)[None], cell_px, cells, cutoffs, marks, threads)
    return marks


class NativeEngine:
    """A stack has its layers fused, and takes pictures of any size. Other networks take chips."""

    name, batch = "native", 64

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        if f"{stage.name}.{ENDING}" not in bundle.files:
            raise EngineError(
                f"The native engine cannot run the {stage.name} of {bundle.name}, which was "
                "exported without its weights for it. Use the onnxruntime engine."
            )
        self.precision, self.detail = precision, instruction_set()
        self.stage, self.threads = stage, threads
        path, chip_shape = bundle.file(stage, ENDING), (stage.input_px, stage.input_px, 3)
        self._network: _native.Stack | _native.Network
        try:
            operations = load_operations(path)
            if stage.stride_px or is_stack(operations):
                self._network = _native.Stack(operations, self.detail)
            else:
                self._network = _native.Network(chip_shape, operations, self.detail)
            self._check_outputs()
        except (OSError, ValueError, KeyError, TypeError, AttributeError, BadZipFile) as error:
            raise BundleError(f"{path} is damaged ({error}). Export the model again.") from error

    def _check_outputs(self) -> None:
        network = self._network
        if isinstance(network, _native.Stack):
            shape = (*[network.windows(self.stage.input_px)] * 2, network.outputs)
        else:
            shape = tuple(network.output_shape)
        if shape != (1, 1, 1 + GEOMETRY_CHANNELS * ("geometry" in self.stage.outputs)):
            raise ValueError(f"for one chip it gives outputs of shape {shape}")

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
        if self.stage.stride_px is None:
            logits = logits.reshape(count, logits.shape[-1])
        # The first channel is the score's logit, and any others are the second output.
        outputs = (sigmoid(logits[..., :1]), logits[..., 1:])
        return dict(zip(self.stage.outputs, outputs, strict=False))
