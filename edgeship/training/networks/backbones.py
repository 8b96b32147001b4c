"""ImageNet backbones, with the weights that timm publishes."""

from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from edgeship.console import say
from edgeship.errors import InputError
from edgeship.geometry import Floats

Tensors = Mapping[str, Floats]

RANDOM = "random"
_WEIGHTS_FILE = "model.safetensors"
_XCEPTION_FILE = "xception_weights_tf_dim_ordering_tf_kernels_notop.h5"
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
_GREY_MEAN, _GREY_DEVIATION = 114, 58  # of ImageNet, in levels
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")

# timm's name for each Inception convolution, in the order in which Keras creates them.
_A = ("1x1", "5x5_1", "5x5_2", "3x3dbl_1", "3x3dbl_2", "3x3dbl_3", "_pool")
_B = ("3x3", "3x3dbl_1", "3x3dbl_2", "3x3dbl_3")
_C = ("1x1", "7x7_1", "7x7_2", "7x7_3", *(f"7x7dbl_{n}" for n in range(1, 6)), "_pool")
_D = ("3x3_1", "3x3_2", *(f"7x7x3_{n}" for n in range(1, 5)))
_E = ("1x1", "3x3_1", "3x3_2a", "3x3_2b", *(f"3x3dbl_{n}" for n in (1, 2, "3a", "3b")), "_pool")
_BLOCKS = {
    "5b": _A, "5c": _A, "5d": _A, "6a": _B, "6b": _C, "6c": _C, "6d": _C, "6e": _C, "7a": _D,
    "7b": _E, "7c": _E,
}  # fmt: skip
_INCEPTION_UNITS = [
    *(f"Conv2d_{name}" for name in ("1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3")),
    *(f"Mixed_{block}.branch{unit}" for block, units in _BLOCKS.items() for unit in units),
]
_VGG_UNITS = [f"features.{n}" for n in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)]


def vgg16(size_px: int, weights: str | None) -> keras.Model:
    """Builds a frozen VGG16, from pixels to features.

    `weights` is a folder or a file, `random`, or None to fetch them from Hugging Face.
    """
    body = keras.applications.VGG16(False, None, input_shape=(size_px, size_px, 3))

    def load(tensors: Tensors) -> None:
        for layer, unit in zip(_in_order(body, keras.layers.Conv2D), _VGG_UNITS, strict=True):
            layer.set_weights([_kernel(tensors[f"{unit}.weight"]), tensors[f"{unit}.bias"]])

    _initialise(body, "timm/vgg16.tv_in1k", weights, load)
    gain = 1 / (255 * _IMAGENET_DEVIATION)
    return _on_pixels(body, gain.tolist(), (-_IMAGENET_MEAN / _IMAGENET_DEVIATION).tolist())


def inception(size_px: int, weights: str | None) -> keras.Model:
    """Builds a frozen Inception v3, from pixels to features. `weights` is as for `vgg16`."""
    body = keras.applications.InceptionV3(False, None, input_shape=(size_px, size_px, 3))
    body = keras.models.clone_model(
        body, clone_function=lambda layer: layer, call_function=_as_torch
    )
    convolutions = _in_order(body, keras.layers.Conv2D)
    norms = _in_order(body, keras.layers.BatchNormalization)

    def load(tensors: Tensors) -> None:
        for convolution, norm, unit in zip(convolutions, norms, _INCEPTION_UNITS, strict=True):
            gamma, beta, mean, variance = (tensors[f"{unit}.bn.{part}"] for part in _NORM_PARTS)
            # Keras's batch norm has no gamma here, so the kernel and the mean take it.
            convolution.set_weights([_kernel(tensors[f"{unit}.conv.weight"]) * gamma])
            norm.set_weights([beta, mean * gamma, variance])

    _initialise(body, "timm/inception_v3.tv_in1k", weights, load)
    return _on_pixels(body, 1 / 127.5, -1)


def resnet18(image: Any, weights: str | None) -> list[Any]:
    """Returns ResNet-18's maps up to its third group of blocks, at strides of 2, 4, 8 and 16."""
    layers = keras.layers
    norm_of = dict[str, str]()

    def unit(x: Any, name: str, norm: str, kernel: int, stride: int, channels: int) -> Any:
        norm_of[name] = norm
        x = layers.ZeroPadding2D(kernel // 2)(x) if kernel > 1 else x  # as Torch pads
        x = layers.Conv2D(channels, kernel, stride, use_bias=False, name=name)(x)
        return layers.BatchNormalization(momentum=0.97, epsilon=1e-5, name=norm)(x)

    # One mean for all bands, so that the padding is one byte in an integer graph.
    x = layers.Rescaling(1 / _GREY_DEVIATION, -_GREY_MEAN / _GREY_DEVIATION)(image)
    x = layers.ReLU()(unit(x, "conv1", "bn1", 7, 2, 64))
    maps = [x]
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for group, block in product((1, 2, 3), (0, 1)):
        name = f"layer{group}.{block}"
        channels = 32 << group
        stride = 1 if channels == x.shape[-1] else 2
        branch = layers.ReLU()(unit(x, f"{name}.conv1", f"{name}.bn1", 3, stride, channels))
        branch = unit(branch, f"{name}.conv2", f"{name}.bn2", 3, 1, channels)
        if stride > 1:
            x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 1, stride, channels)
        x = layers.ReLU()(layers.Add()([x, branch]))
        if block:
            maps.append(x)
    body = keras.Model(image, x)

    def load(tensors: Tensors) -> None:
        for name, norm in norm_of.items():
            body.get_layer(name).set_weights([_kernel(tensors[f"{name}.weight"])])
            body.get_layer(norm).set_weights([tensors[f"{norm}.{part}"] for part in _NORM_PARTS])

    _initialise(body, "timm/resnet18.a1_in1k", weights, load)
    return maps


def xception(weights: str | None) -> keras.Model:
    """Builds Xception, with its first 50 layers frozen unless its weights are random.

    `weights` is Keras's file, `random`, or None to fetch that file.
    """
    source = {None: "imagenet", RANDOM: None}.get(weights, weights)
    try:
        body = keras.applications.Xception(False, source)
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise InputError(
            f"Xception's weights cannot be loaded from {weights or 'the internet'} "
            f"({type(error).__name__}). Give --weights Keras's file {_XCEPTION_FILE}."
        ) from error
    if weights != RANDOM:
        for layer in body.layers[:50]:
            layer.trainable = False
    return body


def _as_torch(layer: keras.Layer, *inputs: Any, **options: Any) -> Any:
    """Calls a layer, but makes an average pool count its padding, as Torch's does.

    That changes much on maps this small.
    """
    if isinstance(layer, keras.layers.AveragePooling2D):
        return keras.layers.AveragePooling2D(3, 1)(keras.layers.ZeroPadding2D(1)(*inputs))
    return layer(*inputs, **options)


def _on_pixels(body: keras.Model, gain: Any, offset: Any) -> keras.Model:
    image = keras.Input(body.input_shape[1:], dtype="uint8", name="image")
    maps = body(keras.layers.Rescaling(gain, offset)(image))
    features = keras.ops.reshape(maps, (-1, int(np.prod(maps.shape[1:]))))
    backbone = keras.Model(image, features, name="backbone")
    backbone.trainable = False
    return backbone


def _in_order(body: keras.Model, kind: type) -> list[keras.Layer]:
    """Returns the layers of a kind in the order of their creation, which only their names tell."""
    layers = [layer for layer in body.layers if isinstance(layer, kind)]
    return sorted(layers, key=lambda layer: (len(layer.name), layer.name))


def _kernel(torch_kernel: Floats) -> Floats:
    return torch_kernel.transpose(2, 3, 1, 0)


def _initialise(
    body: keras.Model, repository: str, weights: str | None, load: Callable[[Tensors], None]
) -> None:
    if weights == RANDOM:
        # He's variance, since under Keras's default the signal dies out in so many layers.
        for layer in _in_order(body, keras.layers.Conv2D):
            layer.kernel.assign(keras.initializers.HeNormal()(layer.kernel.shape))
        return
    path = _download(repository) if weights is None else _find(Path(weights), repository)
    try:
        load(load_file(path))
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} does not hold the weights of {repository} ({cause}). Download "
            f"{_WEIGHTS_FILE} from https://huggingface.co/{repository}."
        ) from error


def _find(place: Path, repository: str) -> Path:
    name = repository.partition("/")[2]
    options = [place / name / _WEIGHTS_FILE, place / f"{name}.safetensors", place / _WEIGHTS_FILE]
    return next(filter(Path.is_file, [*options, place]), options[0])


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    say(f"Taking the weights of {repository} from Hugging Face, or from its cache")
    try:
        return Path(hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        raise InputError(
            f"{_WEIGHTS_FILE} of {repository} cannot be fetched ({type(error).__name__}). Download "
            f"it from https://huggingface.co/{repository}, and name its folder with --weights."
        ) from error
