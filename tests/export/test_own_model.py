"""A user's own classifier, from its file to a bundle that finds ships."""

import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from keras import layers
from onnx import TensorProto, helper, numpy_helper

from edgeship import Detector
from edgeship.bundle import Stage, load_bundle
from edgeship.datasets.simulator import simulate_chips
from edgeship.errors import InputError, UsageError
from edgeship.export import fusing, graphs
from edgeship.export.conventions import SCALINGS, OutputSpec, parse_scaling
from edgeship.export.graph_surgery import NodeBuilder
from edgeship.export.layers import UnsupportedLayerError, float_network
from edgeship.export.scaling_search import ScalingSearch
from edgeship.export.user_models import load_user_model
from support import HARBOUR, SHIPS, write_chips

SIZE = 16
CHIPS, LABELS = simulate_chips(200, SIZE)
STAGE = Stage("verifier", SIZE, ("score",), 0.5)
IMAGENET = parse_scaling("imagenet")


def write_onnx(path, width=2, ending=None, batch="n", opset=13, relu="Relu"):
    """Writes a classifier with channels first and random weights, as PyTorch would."""
    rng, nodes = np.random.default_rng(0), NodeBuilder()

    def weights(*shape):
        return np.float32(rng.normal(0, 0.3, shape))

    x = nodes.node("Conv", "image", weights(8, 3, 3, 3), weights(8), pads=[1] * 4)
    x = nodes.node(relu, x)
    x = (
        nodes.node("ReduceMean", x, np.array([2, 3]))
        if opset >= 18
        else nodes.node("ReduceMean", x, axes=[2, 3])
    )
    x = nodes.node("Reshape", x, np.array([-1 if batch == "n" else batch, 8]))
    x = nodes.node("Gemm", x, weights(width, 8), weights(width), transB=1)
    x = nodes.node(ending, x) if ending else x
    graph = helper.make_graph(
        nodes.nodes,
        "model",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [batch, 3, SIZE, SIZE])],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, [batch, width])],
        nodes.constants,
    )
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)
    return path


def scores_of(graph, chips):
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"image": chips})[0]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("form", "output", "expected", "obstacle"),
    [
        ({"width": 1}, OutputSpec("logits", 1, 1), lambda y: 1 / (1 + np.exp(-y[:, 0])), None),
        (
            {"width": 1, "ending": "Sigmoid"},
            OutputSpec("sigmoid", 1, 0),
            lambda y: 1 - y[:, 0],
            None,
        ),
        ({"batch": 1, "opset": 11}, OutputSpec("logits", 2, 0), lambda y: softmax(y)[:, 0], None),
        ({"batch": 4, "ending": "Softmax"}, OutputSpec("softmax", 2, 1), lambda y: y[:, 1], None),
        ({"ending": "LogSoftmax"}, OutputSpec("logits", 2, 1), lambda y: np.exp(y[:, 1]), None),
        ({"width": 3, "ending": "Sigmoid"}, OutputSpec("sigmoid", 3, 2), lambda y: y[:, 2], None),
        ({"opset": 20}, OutputSpec("logits", 2, 1), lambda y: softmax(y)[:, 1], None),
        ({"width": 4}, OutputSpec("logits", 4, 2), lambda y: softmax(y)[:, 2], "over 4 classes"),
        (
            {"width": 1, "ending": "HardSigmoid"},
            OutputSpec("probabilities", 1, 1),
            lambda y: y[:, 0],
            "HardSigmoid",
        ),
    ],
)
def test_fused_graph_gives_the_originals_score(tmp_path, form, output, expected, obstacle):
    user_model, chips = load_user_model(write_onnx(tmp_path / "a.onnx", **form)), CHIPS[:7]
    scaled = (chips / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    outputs = user_model.run(np.float32(scaled[..., ::-1].transpose(0, 3, 1, 2)))
    graph = fusing.fuse(
        user_model.graph(SIZE), user_model.input_spec, IMAGENET.reordered(), output, SIZE
    )
    np.testing.assert_allclose(scores_of(graph, chips)[:, 0], expected(outputs), atol=1e-5)
    np.testing.assert_allclose(np.ravel(output.scores(outputs)), expected(outputs), atol=1e-5)
    np.testing.assert_allclose(
        scores_of(graphs.to_fp16(graph), chips)[:, 0], expected(outputs), atol=0.01
    )
    if obstacle:
        with pytest.raises(UnsupportedLayerError, match=obstacle):
            float_network(graph, STAGE)
    else:
        float_network(graph, STAGE)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_keras_model_with_its_preprocessing_inside_runs_on_the_native_engine(tmp_path, layout):
    chips = np.float32(CHIPS if layout == "channels_last" else CHIPS.transpose(0, 3, 1, 2))
    image = keras.Input(chips.shape[1:])
    x = keras.applications.resnet50.preprocess_input(image, layout)
    x = layers.ZeroPadding2D(1, layout)(x / 100)
    x = layers.Conv2D(4, 3, activation="relu", data_format=layout)(x)
    model = keras.Model(image, layers.Dense(1, "sigmoid")(layers.Flatten()(x)))
    model.save(tmp_path / "a.keras")
    user_model, output = load_user_model(tmp_path / "a.keras"), OutputSpec("sigmoid", 1, 1)
    graph = fusing.fuse(user_model.graph(SIZE), user_model.input_spec, SCALINGS[0], output, SIZE)
    np.testing.assert_allclose(scores_of(graph, CHIPS), model(chips), atol=1e-4)
    assert len(float_network(graph, STAGE).layers) == 2


def best_scaling_and_class(fits, width=2, ship=1, scalings=SCALINGS):
    """Searches a scripted model, whose logit for a ship under each scaling is in `fits`."""
    numbers = np.arange(len(LABELS))

    def run(chosen, scaling):
        logits = np.zeros((len(chosen), width), np.float32)
        logits[:, ship] = fits.get(scaling, 0) * np.where(LABELS[chosen], 1, -1)
        return logits

    outputs = [OutputSpec("logits", width, number) for number in range(width)]
    best = ScalingSearch(Path("a.onnx"), run, outputs, numbers, LABELS).best(scalings, True)
    return best.scaling, best.output.class_index


@pytest.mark.parametrize("scaling", [*SCALINGS, SCALINGS[1].reordered()], ids=lambda s: s.title)
def test_scaling_and_class_that_fit_best_are_found(scaling):
    fits = dict.fromkeys(SCALINGS, 1) | {scaling: 5}
    assert best_scaling_and_class(fits, width=3, ship=2) == (scaling, 2)


def test_band_order_is_not_guessed_from_a_class_that_fits_in_neither():
    def run(chosen, scaling):
        return np.where(LABELS[chosen], -1.0, 1.0)[:, None] * (1 if scaling.bgr else 5)

    search = ScalingSearch(
        Path("a.onnx"), run, [OutputSpec("logits", 1, 1)], np.arange(len(LABELS)), LABELS
    )
    best = search.best([IMAGENET], True)
    assert (best.scaling, best.fits) == (IMAGENET, False)


def test_bands_keep_their_usual_order_unless_the_other_is_clearly_better():
    assert best_scaling_and_class({IMAGENET: 5, IMAGENET.reordered(): 5.1}) == (IMAGENET, 1)


def test_two_scalings_that_fit_alike_are_refused_until_one_is_named():
    fits = {SCALINGS[1]: 5, IMAGENET: 6}
    with pytest.raises(InputError, match=r"unclear .* imagenet \(RGB\) .*; 0..1 .* --scaling"):
        best_scaling_and_class(fits)
    assert best_scaling_and_class(fits, scalings=[SCALINGS[1]]) == (SCALINGS[1], 1)


def test_scaling_that_only_makes_the_model_surer_is_not_taken_for_the_right_one():
    with pytest.raises(InputError, match="unclear"):
        best_scaling_and_class({SCALINGS[2]: 2.5, IMAGENET: 6})


def test_model_that_fits_in_no_way_is_refused():
    with pytest.raises(InputError, match="does not tell these chips apart"):
        best_scaling_and_class({})


def test_scaling_is_a_name_or_a_mean_and_deviation():
    assert parse_scaling("0-1") == parse_scaling("0..1")
    pixel = parse_scaling("10,20,30/2").apply(np.full((1, 1, 1, 3), 30, np.uint8))
    assert np.ravel(pixel).tolist() == [10, 5, 0]
    for wrong in ("torch", "1,2/3", "1/0", "nan/1"):
        with pytest.raises(UsageError, match="There is no scaling"):
            parse_scaling(wrong)


@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
def test_lambda_layer_is_refused_before_keras_reads_the_file(tmp_path, monkeypatch, name):
    inner = keras.Sequential([layers.Lambda(lambda x: x / 255, name="scale")])
    keras.Sequential([keras.Input((SIZE, SIZE, 3)), inner]).save(tmp_path / name)
    monkeypatch.setattr(keras.saving, "load_model", None)
    with pytest.raises(InputError, match=r"Lambda layer scale, which could run code.*Rescaling"):
        load_user_model(tmp_path / name)


@pytest.mark.parametrize(
    "part",
    [
        {"module": "my_layers", "class_name": "Mine", "config": {}},
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {}},
        {"module": "keras.utils", "class_name": "function", "config": "set_random_seed"},
        {"module": "builtins", "class_name": "function", "config": "print"},
    ],
)
def test_anything_but_plain_keras_is_refused(tmp_path, part):
    with zipfile.ZipFile(tmp_path / "a.keras", "w") as archive:
        config = {"module": "keras", "class_name": "Sequential", "config": {"layers": [part]}}
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(InputError, match="could run code"):
        load_user_model(tmp_path / "a.keras")


def test_custom_onnx_operator_is_refused(tmp_path):
    model = onnx.load(path := write_onnx(tmp_path / "a.onnx"))
    model.graph.node[1].domain = "my.ops"
    onnx.save(model, path)
    with pytest.raises(InputError, match=r"custom operator my\.ops\.Relu"):
        load_user_model(path)


@pytest.mark.parametrize("location", ["weights.bin", "../weights.bin", "link.bin"])
def test_external_weights_are_read_from_the_models_folder_alone(tmp_path, location):
    (folder := tmp_path / "model").mkdir()
    model = onnx.load(path := write_onnx(folder / "a.onnx"))
    tensor = model.graph.initializer[0]
    weights = numpy_helper.to_array(tensor)
    for place in (tmp_path, folder):
        (place / "weights.bin").write_bytes(tensor.raw_data)
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    if location == "weights.bin":
        loaded = load_user_model(path).graph(SIZE).graph.initializer[0]
        np.testing.assert_array_equal(numpy_helper.to_array(loaded), weights)
    else:
        with pytest.raises(InputError, match="outside its folder"):
            load_user_model(path)


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    return write_chips(tmp_path_factory.mktemp("chips"), 60, SIZE)


@pytest.mark.parametrize(
    ("name", "flags", "code", "advice"),
    [
        ("a.onnx", ["--class", "2"], 2, "has no class 2"),
        ("a.onnx", ["--threshold", "2"], 2, "threshold is not within"),
        ("a.onnx", ["--chip-size", "20"], 1, "give it as --chip-size"),
        ("missing.onnx", [], 1, "does not exist"),
        ("junk.onnx", [], 1, "cannot be read as ONNX"),
        ("junk.keras", [], 1, "Keras cannot load"),
        ("junk.h5", [], 1, "Keras cannot load"),
        ("junk.pt", [], 1, "is not a .keras, .h5 or .onnx file"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(cli, tmp_path, chips, name, flags, code, advice):
    write_onnx(tmp_path / "a.onnx")
    if name.startswith("junk"):
        (tmp_path / name).write_text("no model")
    ran = cli("export", name, "--data", chips, "-o", "bundle", *flags)
    assert (ran.code, len(ran.err.splitlines())) == (code, 1)
    assert advice in ran.err
    assert not (tmp_path / "bundle").exists()


def test_classifier_without_chips_is_told_to_give_them(cli, tmp_path):
    ran = cli("export", write_onnx(tmp_path / "a.onnx"), "-o", "bundle")
    assert (ran.code, "--data" in ran.err) == (2, True)


def test_flags_override_and_a_layer_that_the_engine_lacks_is_named(cli, tmp_path, chips):
    model = write_onnx(tmp_path / "a.onnx", relu="Tanh", batch=1)
    flags = ["--scaling=0..1", "--class=0", "--channel-order=bgr", "--gsd=1.5", "--threshold=0"]
    ran = cli("export", model, "--data", chips, "-o", "bundle", *flags)
    assert ran.code == 0, ran.err
    assert "takes 0..1 (BGR), and a ship is class 0 of 2 logits" in ran.err
    assert "will not run on the native engine, as it has the Tanh layer" in ran.err
    detector = Detector(tmp_path / "bundle")
    assert (detector.engine.name, detector.provenance.threshold) == ("onnxruntime", 0)
    assert detector.bundle.pixel_size_m == 1.5
    verified = json.loads(cli("verify", "bundle", "--data", chips, "--json").out)
    assert verified["reference"] == "onnxruntime"
    assert not any(row["fault"] for row in verified["rows"] if row["stage"] == "verifier")


@pytest.mark.parametrize("size_px", [10, 24])
def test_chips_are_resized_to_a_model_of_another_size(cli, tmp_path, size_px):
    chips = write_chips(tmp_path / "chips", 40, size_px)
    flags = f"--chip-size {size_px} --scaling imagenet --class 1".split()
    ran = cli("export", write_onnx(tmp_path / "a.onnx"), "--data", chips, "-o", "bundle", *flags)
    assert ran.code == 0, ran.err
    assert load_bundle(tmp_path / "bundle").last_stage.input_px == size_px


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with chips and a classifier, which takes 0 to 1 and has the ship as class 0."""
    keras.utils.set_random_seed(0)
    images, labels = simulate_chips(600, seed=1)
    model = keras.Sequential(
        [
            keras.Input((80, 80, 3)),
            layers.Conv2D(8, 5, 4, activation="relu"),
            layers.Conv2D(16, 3, 2, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(2, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(5e-3), "sparse_categorical_crossentropy")
    model.fit(np.float32(images / 255), np.int32(~labels), epochs=20, verbose=0)
    folder = tmp_path_factory.mktemp("trained")
    for name in ("a.keras", "a.h5"):
        model.save(folder / name)
    write_chips(folder / "chips", 200)
    return folder


@pytest.mark.recipes
@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
def test_keras_classifier_needs_only_its_chips_to_find_ships(cli, tmp_path, trained, name):
    data = ("--data", trained / "chips")
    ran = cli("export", shutil.copy(trained / name, tmp_path), *data, "-o", "bundle")
    assert ran.code == 0, ran.err
    assert "takes 0..1 (RGB), and a ship is class 0 of 2 in a softmax" in ran.err
    (tmp_path / name).unlink()
    report = Detector(tmp_path / "bundle").detect(HARBOUR.pixels)
    assert (report.provenance.engine, len(report.detections)) == ("native", len(SHIPS))
    assert json.loads(cli("evaluate", "bundle", *data, "--json").out)["accuracy"] > 0.9
    verified = cli("verify", "bundle", *data, "--json")
    assert (verified.code, json.loads(verified.out)["reference"]) == (0, "keras")
