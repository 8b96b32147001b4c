"""Stacks of unpadded convolutions: the networks that score every window in one pass."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from edgeship.engines.reference import outputs_for
from edgeship.geometry import Floats, Pixels
from edgeship.training.batches.targets import WindowGrid
from edgeship.training.recipe import Layer


def build_stack(layers: Sequence[Layer], name: str) -> keras.Model:
    """Builds a network from pictures of any size to a map of logits.

    All layers but the last have batch norm and ReLU.
    """
    image = keras.Input((None, None, 3), dtype="uint8", name="image")
    x = keras.layers.Rescaling(1 / 64, -2)(image)
    for layer in layers[:-1]:
        x = conv_unit(x, *layer)
    # Nearly every window is background.
    return keras.Model(image, output_layer(x, *layers[-1], first_logit=-4), name=name)


def conv_unit(x: Any, kernel: int, stride: int, channels: int) -> Any:
    """Applies an unpadded convolution, batch norm and ReLU."""
    x = keras.layers.Conv2D(channels, kernel, stride, use_bias=False)(x)
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.98, epsilon=1e-4)(x))


def output_layer(x: Any, kernel: int, stride: int, channels: int, first_logit: float) -> Any:
    """Applies the last convolution. The score's logit starts near `first_logit`, others near 0."""
    small = keras.initializers.RandomNormal(stddev=0.01)
    head = keras.layers.Conv2D(channels, kernel, stride, kernel_initializer=small, name="head")
    logits = head(x)
    head.bias.assign([first_logit] + [0.0] * (channels - 1))
    return logits


def logits_of(stack: keras.Model, images: Pixels) -> Floats:
    """Runs a stack without tracing it, since the pictures come in many shapes."""
    return np.asarray(outputs_for(images, stack))


def grid_of(stack: keras.Model) -> WindowGrid:
    """Returns the grid of a stack's windows, from its receptive field and its stride."""
    size, stride = 1, 1
    for layer in stack.layers:
        if isinstance(layer, keras.layers.Conv2D):
            size += (layer.kernel_size[0] - 1) * stride
            stride *= layer.strides[0]
    return WindowGrid(size, stride)
