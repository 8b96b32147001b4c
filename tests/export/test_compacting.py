"""A judge's weights are stored few times, and every file still gives the same scores."""

import keras
import numpy as np
import onnx
import onnxruntime
import pytest

from edgeship.bundle import Stage
from edgeship.datasets.simulator import simulate_chips
from edgeship.engines import PRECISIONS
from edgeship.engines.operations import save_operations
from edgeship.engines.reference import load_keras
from edgeship.export import compacting, graphs, integer_graphs, integers
from edgeship.export.layers import float_network
from edgeship.training.networks.stacks import conv_unit

STAGE = Stage("judge", 16, ("score",), 0.5)
CHIPS = simulate_chips(40, 16)[0]


@pytest.fixture
def model():
    """A model whose batch norms are far from the identity, and whose second kernel is large."""
    keras.utils.set_random_seed(0)
    image = keras.Input((16, 16, 3), dtype="uint8", name="image")
    x = conv_unit(conv_unit(keras.layers.Rescaling(1 / 64, -2)(image), 4, 4, 32), 4, 1, 64)
    logits = keras.ops.reshape(keras.layers.Conv2D(1, 1)(x), (-1, 1))
    model, rng = keras.Model(image, {"score": keras.ops.sigmoid(logits)}), np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.set_weights(rng.uniform(0.2, 2, np.shape(layer.get_weights())))
    return model


def scores(graph):
    return onnxruntime.InferenceSession(graph).run(None, {"image": CHIPS})[0]


def test_rounded_model_scores_as_before_and_is_saved_exactly_in_half_the_room(model, tmp_path):
    before = np.asarray(model(CHIPS)["score"])
    compacting.round_kernels(model)
    compacting.save_keras(model, tmp_path / "half.keras")
    model.save(tmp_path / "whole.keras")
    after = np.asarray(model(CHIPS)["score"])
    assert np.ptp(before) > 0.05
    np.testing.assert_allclose(after, before, atol=2e-3)
    np.testing.assert_array_equal(load_keras(tmp_path / "half.keras")(CHIPS)["score"], after)
    sizes = [(tmp_path / f"{name}.keras").stat().st_size for name in ("whole", "half")]
    assert sizes[0] - sizes[1] > 4 * 4 * 32 * 64 * 2


def test_graphs_share_their_large_kernel_and_score_as_before(model, tmp_path):
    compacting.round_kernels(model)
    fp32 = graphs.to_fp32(model, STAGE)
    operations = integers.quantise(float_network(fp32, STAGE), CHIPS)
    save_operations(tmp_path / "judge.native.npz", operations)
    int8s = (to(operations, STAGE) for to in (integer_graphs.to_int8, integer_graphs.to_int8_trt))
    files = [tmp_path / f"judge.{precision}.onnx" for precision in PRECISIONS]
    for file, graph in zip(files, (fp32, graphs.to_fp16(fp32), *int8s), strict=True):
        onnx.save(graph, file)
    before = [scores(file) for file in files]
    compacting.share_weights(tmp_path, "judge")
    np.testing.assert_allclose([scores(file) for file in files], before, atol=1e-6)
    assert (tmp_path / "judge.weights.bin").stat().st_size == 4 * 4 * 32 * 64 * 2
    assert max(file.stat().st_size for file in files) < 4 * 4 * 32 * 64 / 2
