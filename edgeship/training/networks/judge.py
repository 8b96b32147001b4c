"""The judge: a pretrained backbone under a small head."""

import keras

from edgeship.geometry import GEOMETRY_CHANNELS
from edgeship.training.networks import backbones
from edgeship.training.networks.stacks import conv_unit, output_layer


def build_judge(size_px: int, weights: str | None) -> keras.Model:
    """Builds a network from chips to logits, which are shaped as a stack's for one window."""
    image = keras.Input((size_px, size_px, 3), dtype="uint8", name="image")
    maps = conv_unit(backbones.resnet18(image, weights)[-1], 1, 1, 96)
    features = conv_unit(maps, maps.shape[1], 1, 128)
    return keras.Model(image, output_layer(features, 1, 1, 1 + GEOMETRY_CHANNELS, 0), name="judge")
