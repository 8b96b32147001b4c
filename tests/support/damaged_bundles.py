"""Copies of shipped bundles whose checksums hold, but whose native weights are wrong."""

import shutil
from dataclasses import replace

import numpy as np

from edgeship.bundle import load_bundle, seal_bundle
from edgeship.engines.operations import load_operations, save_operations


def with_native_layers(model, folder, change):
    """Copies a model to the folder, with `change` applied to the verifier's list of layers."""
    bundle = load_bundle(model)
    file = shutil.copytree(bundle.path, folder) / "verifier.native.npz"
    save_operations(file, change(load_operations(file)))
    stages = list(bundle.stages.values())
    return seal_bundle(folder, bundle.task, bundle.label, bundle.preprocessing, stages, {}).path


def with_wrong_native_scale(model, folder):
    """Copies a model to the folder, with one of the verifier's layers scaled wrongly."""

    def shrink_third(layers):
        layers[2] = replace(layers[2], scale=layers[2].scale * np.float32(0.6))
        return layers

    return with_native_layers(model, folder, shrink_third)
