"""Our own INT8 engine, for stacks of unpadded convolutions. The kernel is in cpp_ext/."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from edgeship import _native
from edgeship.bundle import Bundle, Stage
from edgeship.engines.protocol import Outputs, sigmoid
from edgeship.errors import BundleError, EngineError
from edgeship.geometry import Pixels

ENDING = "native.npz"


class IntegerLayer(NamedTuple):
    """Its output is (convolution + bias) × scale, rounded into 0–255 unless it is the last."""

    weights: NDArray[np.int8]  # (kernel, kernel, inputs, outputs)
    bias: NDArray[np.int32]
    scale: NDArray[np.float32]
    stride: int


def save_layers(path: Path, layers: Sequence[IntegerLayer]) -> None:
    arrays: dict[str, Any] = {
        f"{number}.{name}": values
        for number, layer in enumerate(layers)
        for name, values in layer._asdict().items()
    }
    np.savez(path, **arrays)


def load_layers(path: Path) -> list[IntegerLayer]:
    with np.load(path) as arrays:
        return [
            IntegerLayer(
                arrays[f"{n}.weights"], arrays[f"{n}.bias"], arrays[f"{n}.scale"],
                int(arrays[f"{n}.stride"]),
            )
            for n in range(len(arrays) // len(IntegerLayer._fields))
        ]  # fmt: skip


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
    name, batch = "native", 64

    def __init__(self, bundle: Bundle, stage: Stage, precision: str, threads: int) -> None:
        if f"{stage.name}.{ENDING}" not in bundle.files:
            raise EngineError(
                f"The native engine runs plain stacks of convolutions, and the {stage.name} of "
                f"{bundle.name} is not one. Use the onnxruntime engine."
            )
        self.precision, self.detail = precision, instruction_set()
        self.stage, self.threads = stage, threads
        path = bundle.file(stage, ENDING)
        try:
            layers = load_layers(path)
            self._stack = _native.Stack(layers, self.detail)
        except (OSError, ValueError, KeyError, TypeError, BadZipFile) as error:
            raise BundleError(f"{path} is damaged ({error}). Export the model again.") from error
        self._channels = len(layers[-1].bias)

    def run(self, images: Pixels, marks: NDArray[np.bool_] | None = None) -> Outputs:
        """With `marks`, shaped (count, rows, columns), only the marked windows are computed."""
        count, height, width, _ = images.shape
        shape = (count, self._stack.windows(height), self._stack.windows(width), self._channels)
        logits: NDArray[np.float32] = np.empty(shape, np.float32)
        self._stack.run(packed_rows(images), logits, self.threads, marks)
        if self.stage.stride_px is None:
            logits = logits.reshape(count, self._channels)
        # The first channel is the score's logit, and any others are the second output.
        outputs = (sigmoid(logits[..., :1]), logits[..., 1:])
        return dict(zip(self.stage.outputs, outputs, strict=False))
