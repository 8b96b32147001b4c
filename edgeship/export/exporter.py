"""Exporting a training run as a bundle, which is written only if it passes its drift checks."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from edgeship.bundle import Stage, bundle_entries
from edgeship.engines import open_engine
from edgeship.engines.reference import load_keras
from edgeship.errors import InputError
from edgeship.evaluation.metrics import chip_outputs
from edgeship.evaluation.parity import Drift
from edgeship.export import compacting, graphs
from edgeship.export.builder import BundleBuilder, is_compact
from edgeship.export.calibration import most_calibration_pictures
from edgeship.export.cutoffs import choose_cutoffs
from edgeship.geometry import Pixels
from edgeship.run import DevData, Run
from edgeship.storage import replacing_folder

_LARGEST_WEIGHT = float(np.finfo(np.float16).max)  # the FP16 graph could not hold a larger one


def export_run(run: Run, out: Path, log: Callable[[str], None] = lambda _: None) -> list[Drift]:
    """Writes a run's bundle to `out`.

    Returns each engine's drift from Keras on the dev chips, all of it within budget.
    """
    dev = run.dev_data()
    drifts: list[Drift] = []
    with replacing_folder(out, bundle_entries) as folder:
        builder = BundleBuilder(
            folder,
            run.task,
            run.label,
            run.preprocessing,
            list(run.stages),
            run.training,
            _calibration_pictures(dev),
            log,
        )
        for stage in run.stages:
            log(f"Converting and calibrating the {stage.name}")
            builder.write_graphs(stage, graphs.to_fp32(_write_keras(run, stage, folder), stage))
        log(f"Checking against Keras on {len(dev.images)} dev chips")
        for stage in run.stages:
            reference = chip_outputs(
                open_engine(builder.write_manifest(), stage, "keras"), dev.images
            )
            drifts += builder.enforce_budgets(stage, reference, dev.images, dev.labels)
        cutoffs = choose_cutoffs(builder.finish(out, drifts), dev)
        builder.stages[0] = replace(builder.stages[0], cutoffs=cutoffs)
        builder.write_manifest(drifts)
    return drifts


def _calibration_pictures(dev: DevData) -> Pixels:
    pictures = np.concatenate([dev.images, dev.extras])
    most = most_calibration_pictures(pictures.shape[1])
    return pictures[np.sort(np.random.default_rng(0).permutation(len(pictures))[:most])]


def _write_keras(run: Run, stage: Stage, folder: Path) -> keras.Model:
    """Writes a stage's Keras file, and returns the model as the bundle has it."""
    model = load_keras(run.model_file(stage))
    if not all(np.abs(weight).max() < _LARGEST_WEIGHT for weight in model.trainable_weights):
        raise InputError(
            f"The {stage.name} of {run.path} diverged in training: its weights are enormous. "
            "Train it again with a lower learning_rate."
        )
    file = folder / f"{stage.name}.keras"
    if is_compact(stage):
        compacting.round_kernels(model.get_layer(stage.name))
        compacting.save_keras(model, file)
    else:
        shutil.copyfile(run.model_file(stage), file)
    return model
