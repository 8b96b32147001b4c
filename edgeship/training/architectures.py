"""The chip classifiers that a recipe can name. docs/reference-models.md describes each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
from keras import layers

from edgeship.errors import InputError
from edgeship.training import backbones
from edgeship.training.recipe import ClassifierRecipe


@dataclass(frozen=True)
class Classifier:
    """`trained` gives a score from the frozen `backbone`'s features or, without one, from pixels."""

    trained: keras.Model
    backbone: keras.Model | None = None

    def fused(self, size_px: int) -> keras.Model:
        """Normalisation, backbone and head as one model, without the optimiser's state."""
        image = keras.Input((size_px, size_px, 3), dtype="uint8", name="image")
        fresh = keras.Model(self.trained.inputs[0], self.trained.outputs[0], name="head")
        return keras.Model(
            image, {"score": fresh(self.backbone(image) if self.backbone else image)}
        )


def build_classifier(recipe: ClassifierRecipe, weights: str | None) -> Classifier:
    """The trained part starts from the same weights whenever the recipe's seed is the same."""
    name = recipe.architecture
    if name not in _BACKBONES and name not in _FROM_SCRATCH:
        known = ", ".join([*_BACKBONES, *_FROM_SCRATCH])
        raise InputError(f"{recipe.name} names the architecture {name!r}. Choose {known}.")
    keras.utils.set_random_seed(recipe.seed)
    try:
        if name in _FROM_SCRATCH:
            image = keras.Input((recipe.chip_px, recipe.chip_px, 3), dtype="uint8")
            return Classifier(keras.Model(image, _FROM_SCRATCH[name](image)))
        backbone = _BACKBONES[name](recipe.chip_px, weights)
    except ValueError as error:
        raise InputError(f"{name} cannot take chips of {recipe.chip_px} pixels.") from error
    keras.utils.set_random_seed(recipe.seed)
    features = keras.Input(backbone.output_shape[1:])
    hidden = layers.Dropout(0.5)(layers.Dense(1024, "relu")(features))
    return Classifier(keras.Model(features, layers.Dense(1, "sigmoid")(hidden)), backbone)


_BACKBONES = {"vgg16": backbones.vgg16, "inception": backbones.inception}
_FROM_SCRATCH: dict[str, Callable[[Any], Any]] = {}
