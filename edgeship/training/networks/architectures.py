"""The networks that a recipe can name. docs/reference-models.md describes each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from edgeship.errors import InputError
from edgeship.geometry import Floats, Pixels
from edgeship.training.networks import backbones
from edgeship.training.networks.stacks import build_stack
from edgeship.training.recipe import (
    CascadeRecipe,
    ClassifierRecipe,
    GateSettings,
    UNetSettings,
    load_recipe,
)

_RARE = keras.initializers.Constant(-4.0)  # a bias, as nearly every place is background


@dataclass(frozen=True)
class Classifier:
    """A chip classifier: a head on a frozen `backbone`, or a whole network without one."""

    trainable_part: keras.Model
    backbone: keras.Model | None = None

    def fused(self) -> keras.Model:
        """Joins normalisation, backbone and head in one model, without the optimiser's state."""
        inputs = self.trainable_part.inputs[0]
        score = self.trainable_part.outputs[0]
        if self.backbone is None:
            return keras.Model(inputs, {"score": score})
        image = keras.Input(self.backbone.input_shape[1:], dtype="uint8", name="image")
        head = keras.Model(inputs, score, name="head")
        return keras.Model(image, {"score": head(self.backbone(image))})


def build_classifier(recipe: ClassifierRecipe, weights: str | None) -> Classifier:
    """Builds the recipe's classifier. The same seed gives its trained part the same weights."""
    name = recipe.architecture
    if name not in _BACKBONES and name not in _FROM_SCRATCH:
        known = ", ".join([*_BACKBONES, *_FROM_SCRATCH])
        raise InputError(f"{recipe.name} names the architecture {name!r}. Choose {known}.")
    keras.utils.set_random_seed(recipe.seed)
    try:
        if name in _FROM_SCRATCH:
            image = _image(None if recipe.global_pooling else recipe.chip_px)
            return Classifier(keras.Model(image, _FROM_SCRATCH[name](image, recipe)))
        backbone = _BACKBONES[name](recipe.chip_px, weights)
    except ValueError as error:
        raise InputError(f"{name} cannot take chips of {recipe.chip_px} pixels.") from error
    keras.utils.set_random_seed(recipe.seed)
    features = keras.Input(backbone.output_shape[1:])
    hidden = layers.Dropout(0.5)(layers.Dense(1024, "relu")(features))
    return Classifier(keras.Model(features, layers.Dense(1, "sigmoid")(hidden)), backbone)


def activation_maps(classifier: keras.Model, images: Pixels) -> Floats:
    """Returns what each place adds to the logit of a network with global average pooling."""
    *_, pooling, _, dense = classifier.layers
    features = keras.Model(classifier.inputs[0], pooling.input)(images)
    return np.asarray(np.asarray(features) @ dense.get_weights()[0][:, 0])


def build_gate(settings: GateSettings, weights: str | None) -> keras.Model:
    """Builds a gate, which scores whether a square has a ship anywhere in it."""
    image = _image(None)
    if settings.architecture == "xception":
        x = backbones.xception(weights)(layers.Rescaling(1 / 127.5, -1)(image))
    elif settings.architecture == "resnet18":
        scores = layers.Conv2D(1, 1, bias_initializer=_RARE)(backbones.resnet18(image, weights)[-1])
        return keras.Model(image, ops.sigmoid(layers.GlobalMaxPooling2D()(scores)))
    else:
        x = _centred(image)
        for channels, stride in ((16, 2), (24, 2), (32, 1), (48, 2), (48, 1), (64, 2), (64, 1)):
            x = _convolution(x, channels, batch_norm=True, stride=stride)
    return keras.Model(image, layers.Dense(1, "sigmoid")(layers.GlobalMaxPooling2D()(x)))


def build_unet(settings: UNetSettings, weights: str | None) -> keras.Model:
    """Builds a U-Net as in its paper, where the width is 64, but padded to score every pixel.

    With a pretrained `encoder`, each level of the decoder has one convolution in place of two.
    """

    def block(x: Any, level: int) -> Any:
        for _ in range(1 if settings.encoder else 2):
            x = _convolution(x, settings.width << level, settings.batch_norm)
        return x

    image = _image(None)
    x = _centred(image)
    skips = []
    if settings.encoder:
        maps = backbones.resnet18(image, weights)
        skips = [x, *maps[:-1]]
        x = maps[-1]
    else:
        for level in range(4):
            skips.append(block(x, level))
            x = layers.MaxPooling2D()(skips[-1])
        x = block(x, 4)
    for level in reversed(range(4)):
        grown = layers.Conv2DTranspose(settings.width << level, 2, 2)(x)
        x = block(layers.Concatenate()([skips[level], grown]), level)
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid", bias_initializer=_RARE)(x))


def copy_encoder(unet: keras.Model, gate: keras.Model) -> None:
    """Copies the trained ResNet-18 encoder of a U-Net into a gate on the same backbone."""
    learnt = {layer.name: layer for layer in unet.layers}
    for layer in gate.layers:
        if layer.weights and layer.name in learnt:  # only the encoder's layers are named alike
            layer.set_weights(learnt[layer.name].get_weights())


def _image(side_px: int | None) -> Any:
    return keras.Input((side_px, side_px, 3), dtype="uint8", name="image")


def _centred(image: Any) -> Any:
    return layers.Rescaling(1 / 64, -2)(image)


def _flat(x: Any) -> Any:
    """Flattens by a fixed reshape, since `Flatten` would leave shape arithmetic in the graph."""
    return ops.reshape(x, (-1, int(np.prod(x.shape[1:]))))


def _convolution(x: Any, channels: int, batch_norm: bool = False, stride: int = 1) -> Any:
    convolution = layers.Conv2D(
        channels, 3, stride, "same", use_bias=not batch_norm, kernel_initializer="he_normal"
    )
    x = convolution(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x) if batch_norm else x)


def _cnn4(image: Any, _: ClassifierRecipe) -> Any:
    x = _centred(image)
    for channels in (32, 64):
        x = layers.Conv2D(channels, 3, padding="same", activation="relu")(x)
        x = layers.Conv2D(channels, 3, activation="relu")(x)
        x = layers.Dropout(0.25)(layers.MaxPooling2D()(x))
    x = layers.Dropout(0.5)(layers.Dense(512, "relu")(_flat(x)))
    no_ship, ship = ops.split(layers.Dense(2)(x), 2, axis=-1)
    return ops.sigmoid(ship - no_ship)  # the softmax of two


def _planes_cnn(image: Any, _: ClassifierRecipe) -> Any:
    x = _centred(image)
    for channels in (20, 44, 68, 92):
        x = layers.Conv2D(channels, 3, activation="relu")(x)
    return layers.Dense(1, "sigmoid")(layers.Dense(120, "relu")(_flat(layers.MaxPooling2D()(x))))


def _convdense(image: Any, recipe: ClassifierRecipe) -> Any:
    """Builds three convolutions under a dense layer, or under global average pooling.

    The dense layer has 65,536 inputs. Unless those are small, or its sums are normalised, Adam's
    first steps switch off all of its units for good.
    """
    x = _centred(image) if recipe.batch_norm else layers.Rescaling(1 / 1024, -0.08)(image)
    for channels in (16, 32, 64):
        x = layers.MaxPooling2D()(_convolution(x, channels, recipe.batch_norm))
    if recipe.global_pooling:
        x = layers.Dropout(0.1)(layers.GlobalAveragePooling2D()(x))
    else:
        x = layers.Dense(32, use_bias=not recipe.batch_norm)(layers.Dropout(0.5)(_flat(x)))
        x = layers.BatchNormalization(momentum=0.9)(x) if recipe.batch_norm else x
        x = layers.LeakyReLU(0.1)(x)
    return layers.Dense(1, "sigmoid")(x)


def _ships_verifier(image: Any, _: ClassifierRecipe) -> Any:
    """Builds the shipped verifier without its geometry outputs. It runs on the native engine."""
    ships = load_recipe("ships")
    assert isinstance(ships, CascadeRecipe)
    *body, (kernel, stride, _channels) = ships.verifier
    logits = build_stack([*body, (kernel, stride, 1)], "verifier")(image)
    if logits.shape[1:3] != (1, 1):
        raise ValueError("the chip is not the stack's window")
    return keras.ops.sigmoid(keras.ops.reshape(logits, (-1, 1)))


_BACKBONES = {"vgg16": backbones.vgg16, "inception": backbones.inception}
_FROM_SCRATCH: dict[str, Callable[[Any, ClassifierRecipe], Any]] = {
    "cnn4": _cnn4,
    "convdense": _convdense,
    "planes-cnn": _planes_cnn,
    "ships-verifier": _ships_verifier,
}
