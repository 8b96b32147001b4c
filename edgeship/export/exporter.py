"""Fuse, convert, calibrate, check: a run becomes a bundle, or nothing is written."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from edgeship.bundle import Stage, bundle_entries
from edgeship.engines import open_engine
from edgeship.engines.reference import load_keras
from edgeship.evaluation.metrics import chip_outputs
from edgeship.evaluation.parity import Drift
from edgeship.export import compacting, graphs
from edgeship.export.cutoffs import choose_cutoffs
from edgeship.export.draft import Draft, is_compact, most_calibration_pictures
from edgeship.geometry import Pixels
from edgeship.run import DevData, Run
from edgeship.storage import replacing_folder


def export_run(run: Run, out: Path, log: Callable[[str], None] = lambda _: None) -> list[Drift]:
    """Returns each engine's drift from Keras on the dev chips, all of it within budget."""
    dev, drifts = run.dev_data(), list[Drift]()
    with replacing_folder(out, bundle_entries) as folder:
        model = (run.task, run.label, run.preprocessing, list(run.stages), run.training)
        draft = Draft(folder, *model, _calibration_pictures(dev), log)
        for stage in run.stages:
            log(f"Converting and calibrating the {stage.name}")
            draft.write_graphs(stage, graphs.to_fp32(_write_keras(run, stage, folder), stage))
        log(f"Checking against Keras on {len(dev.images)} dev chips")
        for stage in run.stages:
            reference = chip_outputs(open_engine(draft.seal(), stage, "keras"), dev.images)
            drifts += draft.hold_to_budgets(stage, reference, dev.images, dev.labels)
        cutoffs = choose_cutoffs(draft.finish(out, drifts), dev)
        draft.stages[0] = replace(draft.stages[0], cutoffs=cutoffs)
        draft.seal(drifts)
    return drifts


def _calibration_pictures(dev: DevData) -> Pixels:
    pictures = np.concatenate([dev.images, dev.extras])
    most = most_calibration_pictures(pictures.shape[1])
    return pictures[np.sort(np.random.default_rng(0).permutation(len(pictures))[:most])]


def _write_keras(run: Run, stage: Stage, folder: Path) -> keras.Model:
    """Returns the model as the bundle has it."""
    model, file = load_keras(run.model_file(stage)), folder / f"{stage.name}.keras"
    if is_compact(stage):
        compacting.round_kernels(model.get_layer(stage.name))
        compacting.save_keras(model, file)
    else:
        shutil.copyfile(run.model_file(stage), file)
    return model
