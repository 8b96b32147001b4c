"""From a Keras CNN to the native engine's integers, and to the graphs that hold the same ones."""

import keras
import numpy as np
import onnxruntime
import pytest
from keras import layers, ops

from edgeship import _native
from edgeship.bundle import Stage
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines.protocol import logit
from edgeship.export import graphs, integer_graphs, integers
from edgeship.export.layers import UnsupportedLayerError, float_network

STAGE = Stage("verifier", 24, ("score",), 0.5)
CHIPS = simulate_chips(240, 24)[0]


def convolution(x, channels, kernel=3, stride=1, **settings):
    return layers.Conv2D(
        channels, kernel, stride, "same", kernel_initializer="he_normal", **settings
    )(x)


def flat(x):
    return ops.reshape(x, (-1, int(np.prod(x.shape[1:]))))


def residual(image):
    x = layers.ZeroPadding2D(2)(layers.Rescaling(1 / 58, -114 / 58)(image))
    x = layers.Conv2D(16, 5, activation="relu")(x)
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    x = layers.ReLU()(x + convolution(convolution(x, 16, activation="relu"), 16))
    branch = layers.BatchNormalization()(
        convolution(convolution(x, 24, 3, 2, activation="relu"), 24)
    )
    x = layers.ReLU()(convolution(x, 24, 1, 2) + branch)
    return layers.Dense(1, "sigmoid")(layers.GlobalAveragePooling2D()(x))


def plain(image):
    """A CNN whose bands each have a mean of their own, so that each is padded with another byte."""
    x = layers.Rescaling([0.017, 0.018, 0.016], [-2.1, -2.0, -1.6])(image)
    x = layers.MaxPooling2D()(convolution(x, 12, activation="relu"))
    x = layers.AveragePooling2D(2)(convolution(x, 20, (1, 3), activation="relu"))
    x = layers.LeakyReLU(0.2)(layers.BatchNormalization()(layers.Dense(32)(flat(x))))
    no_ship, ship = ops.split(layers.Dense(2)(x), 2, axis=-1)
    return ops.sigmoid(ship - no_ship)


def with_a_dead_channel(image):
    """A CNN with a channel that is all bias, as pretrained networks have."""
    x = layers.Rescaling(1 / 255)(image)
    dying = layers.Conv2D(8, 3, 3, activation="relu", bias_initializer="ones")
    x = dying(x)
    dying.kernel.assign(dying.kernel * np.float32([1e-12, *[0.05] * 7]))
    return layers.Dense(1, "sigmoid")(flat(x))


def graph_of(body):
    keras.utils.set_random_seed(0)
    image = keras.Input((24, 24, 3), dtype="uint8", name="image")
    model = keras.Model(image, {"score": body(image)})
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign_add(np.random.default_rng(0).uniform(0, 0.2, weight.shape))
    return graphs.to_fp32(model, STAGE)


def logits_of(graph, chips):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return logit(session.run(None, {"image": chips})[0].astype(float)).ravel()


@pytest.mark.parametrize("body", [residual, plain])
def test_integers_follow_the_float_network_on_chips_they_were_not_calibrated_on(body):
    fp32, unseen = graph_of(body), CHIPS[200:]
    operations = integers.quantise(float_network(fp32, STAGE), CHIPS[:200])
    native = np.empty((len(unseen), 1, 1, 1), np.float32)
    _native.Network((24, 24, 3), operations, "portable").run(unseen, native, 1)
    exact, native = logits_of(fp32, unseen), native.ravel()
    assert np.abs(native - exact).mean() < 0.05 * exact.std()
    on_cpu = logits_of(integer_graphs.to_int8(operations, STAGE), unseen)
    assert np.abs(on_cpu - native).mean() < 0.01 * exact.std()
    for_tensorrt = logits_of(integer_graphs.to_int8_trt(operations, STAGE), unseen)
    assert np.abs(for_tensorrt - exact).mean() < 0.08 * exact.std()


def test_channel_whose_weights_have_vanished_keeps_its_bias():
    network = float_network(graph_of(with_a_dead_channel), STAGE)
    first, _ = integers.quantise(network, CHIPS[:40])
    assert first.bias[0] * first.scale[0] > 200  # its one value nearly fills the bytes


@pytest.mark.parametrize(
    ("middle", "named"),
    [
        (lambda x: convolution(x, 8, activation="tanh"), "Tanh"),
        (lambda x: convolution(x, 8, dilation_rate=2), "Conv|SpaceToDepth|Pad"),
        (lambda x: layers.DepthwiseConv2D(3)(x), "Conv"),
        (lambda x: layers.MaxPooling2D()(convolution(x, 8)), "MaxPool"),
        (lambda x: x + convolution(x, 8), "no ReLU follows"),
        (lambda x: layers.BatchNormalization()(x), "BatchNorm|Mul"),
    ],
)
def test_layer_that_the_engine_lacks_is_named(middle, named):
    def body(image):
        x = middle(convolution(layers.Rescaling(1 / 255)(image), 8, activation="relu"))
        return layers.Dense(1, "sigmoid")(flat(x))

    with pytest.raises(UnsupportedLayerError, match=named):
        float_network(graph_of(body), STAGE)


def test_layer_past_the_engines_limits_keeps_a_network_off_it():
    def body(image):
        x = layers.Conv2D(4, 24, activation="relu")(layers.Rescaling(1 / 255)(image))
        x = layers.Conv2D(4200, 1, activation="relu")(x)
        return layers.Dense(1, "sigmoid")(flat(x))

    with pytest.raises(UnsupportedLayerError, match="past its limits"):
        integers.quantise(float_network(graph_of(body), STAGE), CHIPS[:8])
