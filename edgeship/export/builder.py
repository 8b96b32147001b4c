"""Building a bundle: each stage's graphs are written, and then held to the drift budgets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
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
from edgeship.evaluation.parity import Drift, engine_choices, stage_drifts
from edgeship.export import compacting, graphs, integer_graphs, integers
from edgeship.export.layers import UnsupportedLayerError, float_network
from edgeship.geometry import Pixels
from edgeship.preprocessing import Preprocessing

_QUANTISERS = {"int8": graphs.to_int8, "int8-trt": graphs.to_int8_trt}
_OTHER_PERCENTILES = (99.99, 99.9999)
# How many layers to leave in float at each end of a network, where rounding does most harm.
_SPARED_LAYER_COUNTS = (1, 2, 4)
_NEEDS_ONNX_RUNTIME = "It runs on ONNX Runtime, which the extra `cpu` installs."


def is_compact(stage: Stage) -> bool:
    """Whether a stage's files share their weights, as `compacting` describes.

    Only the judge's do, since it is large and ships in the wheel. Other stages' graphs stand alone.
    """
    return stage.kind == "judge"


@dataclass
class BundleBuilder:
    """Fills a `folder` with a bundle's files.

    `pictures` are for calibration. `task`, `label`, `preprocessing`, `stages` and `training` go
    into the manifest.
    """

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

    def write_manifest(self, drifts: Sequence[Drift] = ()) -> Bundle:
        """Writes a manifest for the files so far, and returns them as a bundle."""
        repairs = {"spared": self._spared, "left_out": self._left_out}
        training = {**self.training, "dev_drift": list(map(asdict, drifts))}
        training |= {name: files for name, files in repairs.items() if files}
        return seal_bundle(
            self.folder, self.task, self.label, self.preprocessing, self.stages, training
        )

    def finish(self, out: Path, drifts: Sequence[Drift]) -> Bundle:
        """Writes the final manifest, or raises `DriftError` if a graph is still over budget."""
        if faults := [f"{drift.title} {drift.fault}" for drift in drifts if drift.fault]:
            raise DriftError(
                f"{out} was not written, as it drifts too far from the original even in FP32: "
                f"{'; '.join(faults)}. Save the model in float32, without layers that are random "
                "or that mix the chips of a batch."
            )
        return self.write_manifest(drifts)

    def write_graphs(self, stage: Stage, fp32: onnx.ModelProto) -> None:
        """Writes a stage's graphs in every precision, with their known answers."""
        for precision, graph in (("fp32", fp32), ("fp16", graphs.to_fp16(fp32))):
            onnx.save(graph, self._file(stage, f"{precision}.onnx"))
        try:
            self._write_integers(stage, fp32, integers.CLIP_PERCENTILE)
        except UnsupportedLayerError as error:
            self.log(
                f"The {stage.name} will not run on the native engine, as it has {error}. "
                f"{_NEEDS_ONNX_RUNTIME}"
            )
            for precision, quantise in _QUANTISERS.items():
                onnx.save(quantise(fp32, self.pictures), self._file(stage, f"{precision}.onnx"))
        self._graphs_changed(stage)

    def enforce_budgets(
        self, stage: Stage, reference: Outputs, images: Pixels, labels: Labels
    ) -> list[Drift]:
        """Repairs or leaves out each graph that is over budget, and returns the others' drift.

        Only FP32, which nothing can replace, can be left with a fault.
        """

        def measure(precision: str) -> list[Drift]:
            choices = [choice for choice in engine_choices(CPU_ENGINES) if choice[1] == precision]
            return stage_drifts(self.write_manifest(), stage, reference, images, labels, choices)

        drifts = measure("fp32")
        if _first_fault(drifts):
            return drifts
        for precision in PRECISIONS[1:]:
            measured = measure(precision)
            repairs = self._repairs(stage, precision)
            while over_budget := _first_fault(measured):
                self.log(f"Over budget: {over_budget.title} {over_budget.fault}.")
                if repairs:
                    repairs.pop(0)()
                    self._graphs_changed(stage)
                    measured = measure(precision)
                else:
                    self._leave_out(stage, over_budget)
                    measured = []
            drifts += measured
        return drifts

    def _repairs(self, stage: Stage, precision: str) -> list[Callable[[], None]]:
        """Lists other ways to make the graph, first those that keep the native engine."""
        repairs: list[Callable[[], None]] = []
        if precision == "int8" and self._file(stage, native.ENDING).exists():
            repairs += [partial(self._recalibrate, stage, each) for each in _OTHER_PERCENTILES]
        if precision in _QUANTISERS:
            repairs += [
                partial(self._spare, stage, precision, count) for count in _SPARED_LAYER_COUNTS
            ]
        return repairs

    def _write_integers(self, stage: Stage, fp32: onnx.ModelProto, percentile: float) -> None:
        """Writes the native engine's weights, and the two INT8 graphs with the same integers."""
        operations = integers.quantise(float_network(fp32, stage), self.pictures, percentile)
        save_operations(self._file(stage, native.ENDING), operations)
        onnx.save(integer_graphs.to_int8(operations, stage), self._file(stage, "int8.onnx"))
        onnx.save(integer_graphs.to_int8_trt(operations, stage), self._file(stage, "int8-trt.onnx"))

    def _fp32(self, stage: Stage) -> onnx.ModelProto:
        """Loads a stage's FP32 graph with constant weights, which is all that quantisers take.

        A judge's stored graph widens its weights from 16 bits, so that step must be folded away.
        """
        return graphs.simplified(onnx.load(self._file(stage, "fp32.onnx")))

    def _recalibrate(self, stage: Stage, percentile: float) -> None:
        self.log(f"Calibrating the {stage.name} again, clipping at the percentile {percentile}")
        self._write_integers(stage, self._fp32(stage), percentile)

    def _spare(self, stage: Stage, precision: str, count: int) -> None:
        """Makes an INT8 graph again with ONNX Runtime's quantiser, and more layers in float."""
        self.log(f"Quantising the {stage.name} again, sparing {count} of the layers at each end")
        if precision == "int8":
            self._drop_native_weights(stage)
        fp32 = self._fp32(stage)
        if is_compact(stage) and precision == "int8-trt":
            graph = graphs.to_int8_trt(fp32, self.pictures, count, float_weights=True)
        else:
            graph = _QUANTISERS[precision](fp32, self.pictures, count)
        file = self._file(stage, f"{precision}.onnx")
        onnx.save(graph, file)
        self._spared[file.name] = count

    def _drop_native_weights(self, stage: Stage) -> None:
        if not (weights := self._file(stage, native.ENDING)).exists():
            return
        for precision in _QUANTISERS:  # a judge's graphs read their weights from that file
            file = self._file(stage, f"{precision}.onnx")
            onnx.save(onnx.load(file), file)
        weights.unlink()
        self.log(f"That takes the {stage.name} off the native engine. {_NEEDS_ONNX_RUNTIME}")

    def _leave_out(self, stage: Stage, over_budget: Drift) -> None:
        """Removes a graph that stays over budget, so that engines take a higher precision."""
        if over_budget.precision == "int8":
            self._drop_native_weights(stage)
        file = self._file(stage, f"{over_budget.precision}.onnx")
        file.unlink()
        self._spared.pop(file.name, None)
        self._left_out[file.name] = str(over_budget.fault)
        self._graphs_changed(stage)
        higher = stored_precision(self.write_manifest(), stage, over_budget.precision)
        self.log(
            f"The bundle keeps the {stage.name} in {higher} in place of {over_budget.precision}"
        )

    def _graphs_changed(self, stage: Stage) -> None:
        """Brings the stage's shared weights and known answers up to date with its graphs."""
        if is_compact(stage):
            compacting.share_weights(self.folder, stage.name)
        bundle = self.write_manifest()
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


def _first_fault(drifts: Sequence[Drift]) -> Drift | None:
    return next((drift for drift in drifts if drift.fault), None)
