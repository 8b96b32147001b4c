"""A cascade's networks, new or loaded, and the stages that they become."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import keras

from edgeship.bundle import Stage, load_bundle
from edgeship.engines.reference import load_keras
from edgeship.errors import InputError
from edgeship.preprocessing import Preprocessing
from edgeship.run import RECORD, load_run
from edgeship.training.fitting.fitter import Batches, Learner
from edgeship.training.fitting.muon import Muon
from edgeship.training.networks.stacks import build_stack, grid_of
from edgeship.training.recipe import StacksRecipe


@dataclass(frozen=True)
class CascadeNetworks:
    """The Keras networks of a cascade.

    The `past_` fields hold the training record, stages and preprocessing of the run or the bundle
    that they were loaded from, if any.
    """

    screener: keras.Model
    verifier: keras.Model
    judge: keras.Model | None = None
    past_training: Mapping[str, Any] = field(default_factory=dict)
    past_stages: Sequence[Stage] = ()
    past_preprocessing: Preprocessing | None = None

    @classmethod
    def new(cls, recipe: StacksRecipe, verifier_channels: int) -> "CascadeNetworks":
        """Builds the recipe's screener and verifier, and checks that their layers fit together."""
        stacks = cls(
            build_stack(recipe.screener, "screener"), build_stack(recipe.verifier, "verifier")
        )
        grid = grid_of(stacks.screener)
        is_shared = grid == grid_of(stacks.verifier)
        if not is_shared or grid.size_px != recipe.chip_px or grid.size_px % grid.stride_px:
            raise InputError(
                f"In {recipe.name}, the screener and the verifier must both see {recipe.chip_px} "
                "pixels, with the same stride, which divides that. Mend their layers."
            )
        channels = (recipe.screener[-1][2], recipe.verifier[-1][2])
        if channels != (1, verifier_channels):
            raise InputError(
                f"In {recipe.name}, the last layers must have 1 and {verifier_channels} channels."
            )
        return stacks

    @classmethod
    def load(cls, model: str | Path) -> "CascadeNetworks":
        """Loads the networks of a run or a bundle."""
        if (Path(model) / RECORD).is_file():
            run = load_run(Path(model))
            files = {stage.name: run.model_file(stage) for stage in run.stages}
            training = run.training
            stages = list(run.stages)
            preprocessing = run.preprocessing
        else:
            bundle = load_bundle(model)
            files = {name: bundle.file(stage, "keras") for name, stage in bundle.stages.items()}
            training = bundle.training
            stages = list(bundle.stages.values())
            preprocessing = bundle.preprocessing
        if files.keys() - {"judge"} != {"screener", "verifier"}:
            raise InputError(f"{model} is not a cascade. Give --init a model such as ships.")
        networks = {name: load_keras(file).get_layer(name) for name, file in files.items()}
        return cls(
            **networks, past_training=training, past_stages=stages, past_preprocessing=preprocessing
        )

    @property
    def all(self) -> list[keras.Model]:
        stacks = [self.screener, self.verifier]
        return [*stacks, self.judge] if self.judge else stacks

    def models(self, stages: Sequence[Stage]) -> dict[Stage, keras.Model]:
        """Wraps each network as its stage: `image` in, `score` and perhaps `geometry` out."""
        return {
            stage: _with_scores(network, None if stage.stride_px else stage.input_px)
            for stage, network in zip(stages, self.all, strict=True)
        }

    def stages(self, recipe: StacksRecipe) -> list[Stage]:
        """Returns a stage for each network, with the recipe's thresholds and default looks."""
        grid = grid_of(self.verifier)
        outputs = ("score", "geometry") if self.verifier.output_shape[-1] > 1 else ("score",)
        return [
            Stage("screener", grid.size_px, ("score",), recipe.screener_threshold, grid.stride_px),
            *(Stage(each.name, grid.size_px, outputs, recipe.threshold) for each in self.all[1:]),
        ]

    def learner(self, recipe: StacksRecipe, losses: Sequence[Any], batches: Batches) -> Learner:
        """Returns a learner that trains the screener and the verifier on the same pictures."""
        image = keras.Input((None, None, 3), dtype="uint8")
        both = keras.Model(image, [self.screener(image), self.verifier(image)])
        return Learner("", both, losses, partial(Muon, decay_rate=recipe.weight_decay), batches)


def _with_scores(network: keras.Model, side: int | None) -> keras.Model:
    """Wraps a network to give scores: one for a chip of that `side`, or else one per window."""
    image = keras.Input((side, side, 3), dtype="uint8", name="image")
    logits = network(image)
    channels = logits.shape[-1]
    if side:
        logits = keras.ops.reshape(logits, (-1, channels))
    if channels == 1:
        return keras.Model(image, {"score": keras.ops.sigmoid(logits)})
    score, geometry = keras.ops.split(logits, [1], axis=-1)
    return keras.Model(image, {"score": keras.ops.sigmoid(score), "geometry": geometry})
