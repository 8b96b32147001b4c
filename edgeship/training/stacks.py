"""Stacks of unpadded convolutions: the networks that score every window in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from edgeship.bundle import Stage, load_bundle
from edgeship.engines.reference import load_keras, paired
from edgeship.errors import InputError
from edgeship.geometry import Floats, Pixels
from edgeship.run import RECORD, load_run
from edgeship.training.fitting import Batches, Lesson
from edgeship.training.muon import Muon
from edgeship.training.recipe import Layer, StacksRecipe
from edgeship.training.windows import Grid


@dataclass(frozen=True)
class Stacks:
    screener: keras.Model
    verifier: keras.Model
    past: Mapping[str, Any] = field(default_factory=dict)  # the record of their training so far

    @classmethod
    def new(cls, recipe: StacksRecipe, verifier_channels: int) -> "Stacks":
        stacks = cls(
            build_stack(recipe.screener, "screener"), build_stack(recipe.verifier, "verifier")
        )
        grids = {grid_of(stacks.screener), grid_of(stacks.verifier)}
        grid, outputs = grids.pop(), (recipe.screener[-1][2], recipe.verifier[-1][2])
        if grids or grid.size_px != recipe.chip_px or grid.size_px % grid.stride_px:
            raise InputError(
                f"In {recipe.name}, the screener and the verifier must both see {recipe.chip_px} "
                "pixels, with the same stride, which divides that. Mend their layers."
            )
        if outputs != (1, verifier_channels):
            raise InputError(
                f"In {recipe.name}, the last layers must have 1 and {verifier_channels} channels."
            )
        return stacks

    @classmethod
    def load(cls, model: str | Path) -> "Stacks":
        """From a run or a bundle."""
        if (Path(model) / RECORD).is_file():
            run = load_run(Path(model))
            files = {stage.name: run.model_file(stage) for stage in run.stages}
            past, stages = run.training, list(run.stages)
        else:
            bundle = load_bundle(model)
            files = {name: bundle.file(stage, "keras") for name, stage in bundle.stages.items()}
            past, stages = bundle.training, list(bundle.stages.values())
        if files.keys() != {"screener", "verifier"}:
            raise InputError(f"{model} is not a cascade. Give --init a model such as ships.")
        screener, verifier = (load_keras(file).get_layer(name) for name, file in files.items())
        return cls(screener, verifier, {**past, "threshold": stages[-1].threshold})

    def stages(self, screener_threshold: float, threshold: float) -> dict[Stage, keras.Model]:
        grid = grid_of(self.verifier)
        first = Stage("screener", grid.size_px, ("score",), screener_threshold, grid.stride_px)
        outputs = ("score", "geometry")[: self.verifier.output_shape[-1]]
        second = Stage("verifier", grid.size_px, outputs, threshold)
        return {
            first: with_scores(self.screener, dense=True),
            second: with_scores(self.verifier, dense=False),
        }

    def lesson(self, recipe: StacksRecipe, losses: Sequence[Any], batches: Batches) -> Lesson:
        """Both learn from the same pictures."""
        image = keras.Input((None, None, 3), dtype="uint8")
        both = keras.Model(image, [self.screener(image), self.verifier(image)])
        return Lesson("", both, losses, partial(Muon, decay_rate=recipe.weight_decay), batches)


def build_stack(layers: Sequence[Layer], name: str) -> keras.Model:
    """Pictures of any size to a map of logits. All layers but the last have batch norm and ReLU."""
    image = keras.Input((None, None, 3), dtype="uint8", name="image")
    x = keras.layers.Rescaling(1 / 64, -2)(image)
    for kernel, stride, channels in layers[:-1]:
        x = keras.layers.Conv2D(channels, kernel, stride, use_bias=False)(x)
        x = keras.layers.BatchNormalization(momentum=0.98, epsilon=1e-4)(x)
        x = keras.layers.ReLU()(x)
    kernel, stride, channels = layers[-1]
    small = keras.initializers.RandomNormal(stddev=0.01)
    head = keras.layers.Conv2D(channels, kernel, stride, kernel_initializer=small, name="head")
    logits = head(x)
    head.bias.assign([-4.0] + [0.0] * (channels - 1))  # nearly every window is background
    return keras.Model(image, logits, name=name)


def logits_of(stack: keras.Model, images: Pixels) -> Floats:
    """Not traced, since the pictures come in many shapes."""
    return np.asarray(stack(paired(images)))[: len(images)]


def grid_of(stack: keras.Model) -> Grid:
    """The stack's receptive field and stride."""
    size, stride = 1, 1
    for layer in stack.layers:
        if isinstance(layer, keras.layers.Conv2D):
            size += (layer.kernel_size[0] - 1) * stride
            stride *= layer.strides[0]
    return Grid(size, stride)


def with_scores(stack: keras.Model, dense: bool) -> keras.Model:
    """The stack as a bundle's stage: `image` in, and `score` and perhaps `geometry` out."""
    side = None if dense else grid_of(stack).size_px
    image = keras.Input((side, side, 3), dtype="uint8", name="image")
    logits = stack(image)
    channels = logits.shape[-1]
    if not dense:
        logits = keras.ops.reshape(logits, (-1, channels))
    if channels == 1:
        return keras.Model(image, {"score": keras.ops.sigmoid(logits)})
    score, geometry = keras.ops.split(logits, [1], axis=-1)
    return keras.Model(image, {"score": keras.ops.sigmoid(score), "geometry": geometry})
