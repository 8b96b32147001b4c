"""A bundle in the making: each stage's graphs are written, and then held to the drift budgets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgeship.bundle import Bundle, Stage, seal_bundle
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines import (
    CPU_ENGINES,
    PRECISIONS,
    answers,
    native,
    stored_precision,
    thread_count,
)
from edgeship.engines.onnx_runtime import CpuEngine
from edgeship.engines.operations import save_operations
from edgeship.engines.protocol import Outputs
from edgeship.errors import DriftError
from edgeship.evaluation.metrics import Labels
from edgeship.evaluation.parity import Drift, candidates, stage_drifts
from edgeship.export import compacting, graphs, integer_graphs, integers
from edgeship.export.layers import UnsupportedLayerError, float_network
from edgeship.geometry import Pixels
from edgeship.preprocessing import Preprocessing

_MOST_CALIBRATION_PX = 800 * 80 * 80
_QUANTISERS = {"int8": graphs.to_int8, "int8-trt": graphs.to_int8_trt}
# The first and last layers of a network suffer most from rounding.
_SPARED = (1, 2, 4)
_NEEDS_ONNX_RUNTIME = "It runs on ONNX Runtime, which the extra `cpu` installs."


def most_calibration_pictures(size_px: int) -> int:
    return max(16, _MOST_CALIBRATION_PX // size_px**2)


def is_compact(stage: Stage) -> bool:
    """The judge is large, and ships in the wheel. Other stages' graphs each stand alone."""
    return stage.kind == "judge"


@dataclass
class Draft:
    """A folder that is being filled, what its manifest will say, and the calibration `pictures`."""

    folder: Path
    task: str
    label: str
    preprocessing: Preprocessing
    stages: list[Stage]
    training: Mapping[str, Any]
    pictures: Pixels
    log: Callable[[str], None]
    _spared: dict[str, int] = field(default_factory=dict, init=False)
    _left_out: dict[str, str] = field(default_factory=dict, init=False)

    def seal(self, drifts: Sequence[Drift] = ()) -> Bundle:
        repairs = {"spared": self._spared, "left_out": self._left_out}
        training = {**self.training, "dev_drift": list(map(asdict, drifts))}
        training |= {name: files for name, files in repairs.items() if files}
        model = (self.task, self.label, self.preprocessing, self.stages)
        return seal_bundle(self.folder, *model, training)

    def finish(self, out: Path, drifts: Sequence[Drift]) -> Bundle:
        """Seals it for good, or raises `DriftError` if a graph is still over its budget."""
        if faults := [f"{drift.title} {drift.fault}" for drift in drifts if drift.fault]:
            raise DriftError(
                f"{out} was not written, as it drifts too far from the original even in FP32: "
                f"{'; '.join(faults)}. Save the model in float32, without layers that are random "
                "or that mix the chips of a batch."
            )
        return self.seal(drifts)

    def write_graphs(self, stage: Stage, fp32: onnx.ModelProto) -> None:
        """In every precision, with their known answers."""
        try:
            operations = integers.quantise(float_network(fp32, stage), self.pictures)
            save_operations(self._file(stage, native.ENDING), operations)
            int8s = [
                write(operations, stage)
                for write in (integer_graphs.to_int8, integer_graphs.to_int8_trt)
            ]
        except UnsupportedLayerError as error:
            self.log(
                f"The {stage.name} will not run on the native engine, as it has {error}. "
                f"{_NEEDS_ONNX_RUNTIME}"
            )
            int8s = [quantise(fp32, self.pictures) for quantise in _QUANTISERS.values()]
        for precision, graph in zip(PRECISIONS, (fp32, graphs.to_fp16(fp32), *int8s), strict=True):
            onnx.save(graph, self._file(stage, f"{precision}.onnx"))
        self._graphs_changed(stage)

    def hold_to_budgets(
        self, stage: Stage, reference: Outputs, images: Pixels, labels: Labels
    ) -> list[Drift]:
        """Returns the drift of the stage's graphs, after dealing with those that are over budget.

        An INT8 graph is made again with ever more layers in float. A graph that stays over is left
        out, so that engines take a higher precision. Only FP32 can be left with a fault.
        """

        def measure(precision: str) -> list[Drift]:
            choices = [choice for choice in candidates(CPU_ENGINES) if choice[1] == precision]
            return stage_drifts(self.seal(), stage, reference, images, labels, choices)

        drifts = measure("fp32")
        if _fault_in(drifts):
            return drifts
        for precision in PRECISIONS[1:]:
            measured = measure(precision)
            counts = list(_SPARED) if precision in _QUANTISERS else []
            while over := _fault_in(measured):
                self.log(f"Over budget: {over.title} {over.fault}.")
                if precision == "int8":
                    self._drop_native_weights(stage)
                if counts:
                    self._spare(stage, precision, counts.pop(0))
                    measured = measure(precision)
                else:
                    self._leave_out(stage, over)
                    measured = []
            drifts += measured
        return drifts

    def _spare(self, stage: Stage, precision: str, count: int) -> None:
        """Makes an INT8 graph again with ONNX Runtime's quantiser, and more layers in float."""
        self.log(
            f"Quantising the {stage.name} again, with {count} more layers at each end in float"
        )
        # The quantiser takes only constants for weights, and a judge's are first widened.
        fp32 = graphs.simplified(onnx.load(self._file(stage, "fp32.onnx")))
        if is_compact(stage) and precision == "int8-trt":
            graph = graphs.to_int8_trt(fp32, self.pictures, count, float_weights=True)
        else:
            graph = _QUANTISERS[precision](fp32, self.pictures, count)
        onnx.save(graph, file := self._file(stage, f"{precision}.onnx"))
        self._spared[file.name] = count
        self._graphs_changed(stage)

    def _drop_native_weights(self, stage: Stage) -> None:
        if not (weights := self._file(stage, native.ENDING)).exists():
            return
        for precision in _QUANTISERS:  # a judge's graphs read their weights from that file
            file = self._file(stage, f"{precision}.onnx")
            onnx.save(onnx.load(file), file)
        weights.unlink()
        self.log(f"That takes the {stage.name} off the native engine. {_NEEDS_ONNX_RUNTIME}")

    def _leave_out(self, stage: Stage, over: Drift) -> None:
        file = self._file(stage, f"{over.precision}.onnx")
        file.unlink()
        self._spared.pop(file.name, None)
        self._left_out[file.name] = str(over.fault)
        self._graphs_changed(stage)
        higher = stored_precision(self.seal(), stage, over.precision)
        self.log(f"The bundle keeps the {stage.name} in {higher} in place of {over.precision}")

    def _graphs_changed(self, stage: Stage) -> None:
        if is_compact(stage):
            compacting.share_weights(self.folder, stage.name)
        bundle = self.seal()
        pictures, _ = simulate_chips(3, stage.input_px, label=self.label)
        if stage.stride_px:
            pictures = np.hstack(list(pictures))[None]
        outputs = {
            precision: CpuEngine(bundle, stage, precision, thread_count(None)).run(pictures)
            for precision in PRECISIONS
            if bundle.has(stage, f"{precision}.onnx")
        }
        answers.save_answers(self._file(stage, answers.ENDING), pictures, outputs)

    def _file(self, stage: Stage, ending: str) -> Path:
        return self.folder / f"{stage.name}.{ending}"


def _fault_in(drifts: Sequence[Drift]) -> Drift | None:
    return next((drift for drift in drifts if drift.fault), None)
