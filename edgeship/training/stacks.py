"""Stacks of unpadded convolutions: the networks that score every window in one pass."""

from collections.abc import Sequence

import keras

from edgeship.training.recipe import Layer
from edgeship.training.windows import Grid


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
