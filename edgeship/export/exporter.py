"""Fuse, convert, calibrate, check: a run becomes a bundle, or nothing is written."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx

from edgeship.bundle import Bundle, Stage, bundle_entries, seal_bundle
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines import CPU_ENGINES, PRECISIONS, answers, native, thread_count
from edgeship.engines.onnx_runtime import CpuEngine
from edgeship.engines.reference import load_keras
from edgeship.errors import DriftError
from edgeship.evaluation.parity import Drift, chip_drifts
from edgeship.export import graphs, integers
from edgeship.export.cutoffs import choose_cutoffs
from edgeship.geometry import Pixels
from edgeship.run import DevData, Run
from edgeship.storage import replacing_folder

_MOST_CALIBRATION_PX = 800 * 80 * 80
_QUANTISERS = {"int8": graphs.to_int8, "int8-trt": graphs.to_int8_trt}
# The first and last layers of a network suffer most from rounding.
_SPARED = (1, 2, 4)


def export_run(run: Run, out: Path, log: Callable[[str], None] = lambda _: None) -> list[Drift]:
    """Returns each engine's drift from Keras on the dev chips. Over budget raises `DriftError`."""
    dev, stages, spared = run.dev_data(), list(run.stages), dict[str, int]()
    pictures = _calibration_pictures(dev)
    with replacing_folder(out, bundle_entries) as folder:

        def seal(drifts: Sequence[Drift] = ()) -> Bundle:
            notes = {"dev_drift": list(map(asdict, drifts))} | (
                {"spared": spared} if spared else {}
            )
            training = {**run.training, **notes}
            return seal_bundle(folder, run.task, run.label, run.pixel_size_m, stages, training)

        def check() -> list[Drift]:
            for stage in stages:
                _write_answers(seal(), stage)
            log(f"Checking against Keras on {len(dev.images)} dev chips")
            return chip_drifts(seal(), dev.images, dev.labels, CPU_ENGINES)

        for stage in stages:
            log(f"Converting and calibrating the {stage.name}")
            _write_stage(run, stage, pictures, folder)
        drifts = check()
        for count in _SPARED:
            if not (over := _can_be_spared(drifts, folder)):
                break
            for name, precision in over:
                log(f"Leaving {count} more layers at each end of the {name} out of {precision}")
                fp32, file = onnx.load(folder / f"{name}.fp32.onnx"), f"{name}.{precision}.onnx"
                onnx.save(_QUANTISERS[precision](fp32, pictures, count), folder / file)
                spared[file] = count
            drifts = check()
        if faults := [f"{drift.title} {drift.fault}" for drift in drifts if drift.fault]:
            raise DriftError(
                f"{out} was not written, as it drifts too far from Keras: {'; '.join(faults)}. "
                "Train for longer, or on more data, so that fewer scores lie near the threshold."
            )
        stages[0] = replace(stages[0], cutoffs=choose_cutoffs(seal(), dev))
        seal(drifts)
    return drifts


def _can_be_spared(drifts: Sequence[Drift], folder: Path) -> list[tuple[str, str]]:
    """The graphs over budget, if all are INT8 and none shares the native engine's integers."""
    over = [(drift.stage, drift.precision) for drift in drifts if drift.fault]
    return over * all(
        precision == "int8-trt"
        or (precision == "int8" and not (folder / f"{name}.{native.ENDING}").exists())
        for name, precision in over
    )


def _calibration_pictures(dev: DevData) -> Pixels:
    pictures = np.concatenate([dev.images, dev.extras])
    most = max(16, _MOST_CALIBRATION_PX // (pictures.shape[1] * pictures.shape[2]))
    return pictures[np.sort(np.random.default_rng(0).permutation(len(pictures))[:most])]


def _write_stage(run: Run, stage: Stage, pictures: Pixels, folder: Path) -> None:
    model = load_keras(run.model_file(stage))
    shutil.copyfile(run.model_file(stage), folder / f"{stage.name}.keras")
    fp32 = graphs.to_fp32(model, stage)
    if stack := integers.float_layers(model, stage):
        layers = integers.quantise(stack, pictures)
        native.save_layers(folder / f"{stage.name}.{native.ENDING}", layers)
        int8 = integers.to_graph(layers, stage)
    else:
        int8 = graphs.to_int8(fp32, pictures)
    converted = (fp32, graphs.to_fp16(fp32), int8, graphs.to_int8_trt(fp32, pictures))
    for precision, graph in zip(PRECISIONS, converted, strict=True):
        onnx.save(graph, folder / f"{stage.name}.{precision}.onnx")


def _write_answers(bundle: Bundle, stage: Stage) -> None:
    pictures, _ = simulate_chips(3, stage.input_px, label=bundle.label)
    if stage.stride_px:
        pictures = np.hstack(list(pictures))[None]
    outputs = {
        precision: CpuEngine(bundle, stage, precision, thread_count(None)).run(pictures)
        for precision in PRECISIONS
    }
    answers.save_answers(bundle.path / f"{stage.name}.{answers.ENDING}", pictures, outputs)
