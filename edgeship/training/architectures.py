"""The chip classifiers that a recipe can name. docs/reference-models.md describes each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
from keras import layers

from edgeship.errors import InputError
from edgeship.training import backbones
from edgeship.training.recipe import CascadeRecipe, ClassifierRecipe, load_recipe
from edgeship.training.stacks import build_stack


@dataclass(frozen=True)
class Classifier:
    """`trained` gives a score from a frozen `backbone`'s features or, with none, from pixels."""

    trained: keras.Model
    backbone: keras.Model | None = None

    def fused(self) -> keras.Model:
        """Normalisation, backbone and head as one model, without the optimiser's state."""
        inputs, score = self.trained.inputs[0], self.trained.outputs[0]
        if self.backbone is None:
            return keras.Model(inputs, {"score": score})
        image = keras.Input(self.backbone.input_shape[1:], dtype="uint8", name="image")
        head = keras.Model(inputs, score, name="head")
        return keras.Model(image, {"score": head(self.backbone(image))})


def build_classifier(recipe: ClassifierRecipe, weights: str | None) -> Classifier:
    """The trained part starts from the same weights whenever the recipe's seed is the same."""
    name = recipe.architecture
    if name not in _BACKBONES and name not in _FROM_SCRATCH:
        known = ", ".join([*_BACKBONES, *_FROM_SCRATCH])
        raise InputError(f"{recipe.name} names the architecture {name!r}. Choose {known}.")
    keras.utils.set_random_seed(recipe.seed)
    try:
        if name in _FROM_SCRATCH:
            image = keras.Input((recipe.chip_px, recipe.chip_px, 3), dtype="uint8", name="image")
            return Classifier(keras.Model(image, _FROM_SCRATCH[name](image)))
        backbone = _BACKBONES[name](recipe.chip_px, weights)
    except ValueError as error:
        raise InputError(f"{name} cannot take chips of {recipe.chip_px} pixels.") from error
    keras.utils.set_random_seed(recipe.seed)
    features = keras.Input(backbone.output_shape[1:])
    hidden = layers.Dropout(0.5)(layers.Dense(1024, "relu")(features))
    return Classifier(keras.Model(features, layers.Dense(1, "sigmoid")(hidden)), backbone)


def _ships_verifier(image: Any) -> Any:
    """The shipped verifier's layers, without its geometry. It runs on the native engine."""
    ships = load_recipe("ships")
    assert isinstance(ships, CascadeRecipe)
    *body, (kernel, stride, _) = ships.verifier
    logits = build_stack([*body, (kernel, stride, 1)], "verifier")(image)
    if logits.shape[1:3] != (1, 1):
        raise ValueError("the chip is not the stack's window")
    return keras.ops.sigmoid(keras.ops.reshape(logits, (-1, 1)))


_BACKBONES = {"vgg16": backbones.vgg16, "inception": backbones.inception}
_FROM_SCRATCH: dict[str, Callable[[Any], Any]] = {"ships-verifier": _ships_verifier}
