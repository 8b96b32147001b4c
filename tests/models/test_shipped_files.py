"""The shipped bundles' sizes and model cards, and the form of their ONNX graphs."""

import zlib

import onnx
import pytest

from edgeship.bundle import SHIPPED, load_bundle

BUNDLE = load_bundle("ships")


@pytest.mark.parametrize(("name", "most_mb"), [("ships", 21), ("ships-fast", 5)])
def test_shipped_bundle_is_small_and_has_a_model_card(name, most_mb):
    bundle = load_bundle(name)
    assert sum(file.stat().st_size for file in bundle.path.iterdir()) < most_mb * 1e6
    assert bundle.sha256[:12] in (bundle.path / "README.md").read_text("utf-8")


@pytest.mark.parametrize("name", [name for name in BUNDLE.files if name.endswith(".onnx")])
def test_graphs_are_standard_onnx_from_uint8_pixels_to_a_score(name):
    model = onnx.load(BUNDLE.path / name)
    onnx.checker.check_model(model)
    (image,) = model.graph.input
    assert (image.name, image.type.tensor_type.elem_type) == ("image", onnx.TensorProto.UINT8)
    assert model.graph.output[0].name == "score"
    assert {node.domain for node in model.graph.node} == {""}


@pytest.mark.parametrize("stage", BUNDLE.stages.values(), ids=BUNDLE.stages)
def test_score_is_never_rounded_to_fp16(stage):
    graph = onnx.shape_inference.infer_shapes(onnx.load(BUNDLE.file(stage, "fp16.onnx"))).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    makers = {name: node for node in graph.node for name in node.output}
    node = makers["score"]
    while node.op_type != "Sigmoid":
        assert types[node.input[0]] == onnx.TensorProto.FLOAT
        node = makers[node.input[0]]


def test_only_ships_has_a_judge():
    assert list(load_bundle("ships").stages)[2:] == ["judge"]
    assert list(load_bundle("ships-fast").stages)[2:] == []


def test_models_leave_a_megabyte_of_a_40_mb_wheel_for_the_code():
    assert sum(len(zlib.compress(file.read_bytes())) for file in SHIPPED.glob("*/*")) < 39e6
