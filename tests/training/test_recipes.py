"""The planes, plain CNN and segmentation recipes, from training to TensorRT, on simulated data."""

import csv
import io
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgeship import Detector, Segmenter
from edgeship.bundle import Stage, load_bundle
from edgeship.datasets.simulator import simulate_airfield, simulate_sea
from edgeship.engines import PRECISIONS
from edgeship.engines.gpu import tensorrt_builder
from edgeship.evaluation.overlap import tile_f2
from edgeship.evaluation.parity import Drift, compare_outputs
from edgeship.export import integer_graphs
from edgeship.export.exporter import export_run
from edgeship.geometry import Box
from edgeship.masks import Mask
from edgeship.reports.geojson import to_geojson
from edgeship.reports.reading import read_report
from edgeship.run import load_run
from edgeship.training import recipe
from edgeship.training.networks import architectures
from edgeship.training.sources import Sources, find_sources
from edgeship.training.train import train
from support import (
    assert_same_ships,
    lonlat_of,
    rectangle,
    shortened,
    utm_transform,
    write_chips,
    write_picture,
    write_raster,
    write_tiles,
)

pytestmark = pytest.mark.recipes
BRIEF = {
    "cnn4": {"epochs": 2, "chip_px": 32, "dev": 0.2, "learning_rate": 1e-3},
    "planes-cnn": {"epochs": 12, "dev": 0.2},
    "planes": {"rounds": 2, "steps_a_round": 60, "batch": "{ chips = 24, mined = 8 }", "dev": 0.2},
    "convdense": {"epochs": 3, "chip_px": 96},
    "convdense-gap": {"epochs": 12, "chip_px": 96, "batch": 8},
    "airbus-narrow": {"rounds": 1, "steps_a_round": 400, "chip_px": 80, "crop_px": 48, "width": 4},
}
ACROSS = Box(84, 45, 48, 10, 90)  # the squares of the brief segmenter meet at 80


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return write_tiles(tmp_path_factory.mktemp("tiles"), 30)


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiles):
    """A function that trains and exports a recipe once, and returns the folder with both."""
    top = tmp_path_factory.mktemp("made")

    def make(name):
        if not (folder := top / name).exists():
            folder.mkdir()
            brief = recipe.load_recipe(shortened(name, folder, **BRIEF[name]))
            data = tiles
            if "cnn" in name or "planes" in name:
                write_chips(folder / f"{brief.label}snet", 90, brief.chip_px, brief.label)
                write_picture(folder / "scenes" / "port.png").with_suffix(".txt").touch()
                data = folder
            train(brief, find_sources(data, brief.label), folder / "run")
            export_run(load_run(folder / "run"), folder / "bundle")
        return folder

    return make


@pytest.mark.parametrize("name", BRIEF)
def test_recipe_exports_in_four_precisions_and_builds_under_tensorrt(made, rtx, name):
    bundle = load_bundle(made(name) / "bundle")
    for stage in bundle.stages.values():
        drifts = [d for d in bundle.training["dev_drift"] if d["stage"] == stage.name]
        assert {d["precision"] for d in drifts if d["flips"] is not None} == set(PRECISIONS)
        for precision in ("fp16", "int8-trt"):
            assert len(tensorrt_builder.build_plan(bundle, stage, precision)) > 10_000


def test_planes_cnn_has_the_published_parameters_and_borrows_the_planes_screener(made):
    figures = json.loads((made("planes-cnn") / "run" / "metrics.json").read_text())
    assert figures["parameters"] == {"verifier": 489_597}
    assert Detector(made("planes-cnn") / "bundle").provenance.screener.startswith("planes on")


def test_int8_graph_over_budget_is_made_again_with_fewer_layers(made, tmp_path, monkeypatch):
    run, write = load_run(made("planes-cnn") / "run"), integer_graphs.to_int8_trt

    def damaged(operations, stage):
        *others, last = operations
        return write([*others, replace(last, scale=last.scale / 50)], stage)

    monkeypatch.setattr(integer_graphs, "to_int8_trt", damaged)
    assert not any(drift.fault for drift in export_run(run, tmp_path / "bundle"))
    assert load_bundle(tmp_path / "bundle").training["spared"] == {"verifier.int8-trt.onnx": 1}


def test_each_epoch_reports_its_time_and_device(cli, tmp_path):
    brief, chips = shortened("cnn4", tmp_path, **BRIEF["cnn4"]), write_chips(tmp_path / "c", 40, 32)
    ran = cli("train", brief, "--data", chips, "-o", "run")
    figures = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert [epoch["seconds"] > 0 for epoch in figures["history"]] == [True, True]
    assert ran.err.count(f" s on {figures['device']})") == 2


def test_shipped_planes_are_small_and_found_on_the_native_engine(cli, tmp_path):
    airfield = simulate_airfield()
    ran = cli("detect", write_picture(tmp_path / "a.png", airfield.pixels), "--model", "planes")
    (tmp_path / "a.json").write_text(ran.out)
    (entry,) = read_report(tmp_path / "a.json")
    assert_same_ships(entry.detections, airfield.ships, within_px=5)
    assert "12 planes" in ran.err
    bundle = Detector("planes", "native").bundle
    assert sum(file.stat().st_size for file in bundle.path.iterdir()) < 3e6


def test_activation_map_averages_to_the_logit_at_any_size(made):
    assert (made("convdense-gap") / "run" / "plots" / "class activation maps.png").is_file()
    model = architectures.build_classifier(recipe.load_recipe("convdense-gap"), None).trainable_part
    images = simulate_sea(120, 72, [ACROSS]).pixels[None]
    maps, score = architectures.activation_maps(model, images), float(model(images)[0, 0])
    assert maps.shape == (1, 9, 15)
    assert maps.mean() == pytest.approx(math.log(score / (1 - score)), abs=1e-4)


@pytest.mark.parametrize("name", ["convdense", "planes"])
def test_range_test_plots_and_keeps_no_model(cli, tmp_path, tiles, monkeypatch, name):
    monkeypatch.setattr("edgeship.training.fitting.range_test._STEPS", 30)
    data = tiles if name == "convdense" else write_chips(tmp_path / "chips", 60, 20, "plane")
    brief = shortened(name, tmp_path, **BRIEF[name] | {"steps_a_round": 1})
    ran = cli("train", brief, "--data", data, "-o", "run", "--find-lr")
    assert 1e-7 < float(ran.out.split()[-1]) <= 0.1
    assert [file.name for file in (tmp_path / "run").iterdir()] == ["learning-rates.png"]
    if name == "convdense":
        assert cli("train", brief, "--data", data, "-o", "run").code == 0
        assert Image.open(tmp_path / "run" / "learning-rates.png").width > 400


def test_ensemble_has_a_stage_for_each_member(tiles, tmp_path):
    brief = shortened("airbus-narrow", tmp_path, **BRIEF["airbus-narrow"] | {"steps_a_round": 1})
    brief.write_text(brief.read_text().replace("[gate]", "[gate]\ncount = 2"))
    models = train(recipe.load_recipe(brief), Sources(tiles), tmp_path / "run").models
    assert [stage.name for stage in models] == ["gate", "gate2", "unet"]
    first, second, _ = (model.get_weights()[0] for model in models.values())
    assert not np.allclose(first, second)


def test_mask_drift_counts_against_the_masks_and_not_the_water():
    stage, blank = Stage("unet", 100, ("score",), 0.5), Drift("unet", "onnxruntime", "int8")
    scores, labels = np.zeros((1, 10_000), np.float32), np.array([True])
    scores[0, :100] = 1
    assert not compare_outputs(
        blank, stage, {"score": scores}, {"score": np.roll(scores, 2)}, labels
    ).fault
    drift = compare_outputs(blank, stage, {"score": scores}, {"score": np.roll(scores, 4)}, labels)
    assert "7.7% of the masks" in drift.fault


@pytest.fixture
def segmenter(made):
    return made("airbus-narrow") / "bundle"


def test_segment_writes_one_mask_for_a_ship_across_squares_in_every_format(
    cli, tmp_path, segmenter
):
    write_picture(tmp_path / "in" / "a.png", simulate_sea(170, 130, [ACROSS]).pixels)
    write_picture(tmp_path / "in" / "b.png", simulate_sea(170, 130, []).pixels)
    ran = cli("segment", "in", "--model", segmenter, "--format", "kaggle")
    header, (first, code), second = csv.reader(io.StringIO(ran.out))
    assert (header, first, second) == (["ImageId", "EncodedPixels"], "a.png", ["b.png", ""])
    mask = Mask.of_rle(code, (170, 130))
    assert tile_f2([rectangle(60, 40, 48, 10)], [mask]) >= 0.3

    for name in ("masks", "png", "geojson"):
        assert cli("segment", "in", "--model", segmenter, "--format", name, "-o", "o/").code == 0
    numbers = np.asarray(Image.open(tmp_path / "o" / "a.png.masks.png"))
    assert (numbers.shape, Mask(0, 0, numbers == 1).rle(130)) == ((130, 170), code)
    before, after = (Image.open(tmp_path / name) for name in ("in/a.png", "o/a.png.png"))
    assert before.getpixel((84, 45)) != after.getpixel((84, 45))
    ((shell, *_),) = read_report(tmp_path / "o" / "a.png.geojson")[0].detections[0].outline_px
    assert np.ptp(shell, axis=0).tolist() == list(mask.bitmap.shape[::-1])


def test_outline_of_a_finer_geotiff_is_in_its_own_pixels_and_on_the_map(tmp_path, segmenter):
    pixels = simulate_sea(170, 130, [ACROSS]).pixels.repeat(2, 0).repeat(2, 1)
    frame = write_raster(tmp_path / "a.tif", pixels, transform=utm_transform(0.75))
    report = Segmenter(segmenter).detect(frame)
    (ship,) = report.detections
    assert tile_f2([rectangle(120, 80, 96, 20)], [ship.mask]) >= 0.3
    assert (ship.length_m, ship.axis_deg) == (pytest.approx(72, abs=9), pytest.approx(90, abs=5))
    lon, lat = (np.array(ship.outline[0][0]) - lonlat_of(42, 22.5)).T
    assert np.abs([lon.mean(), lat.mean()]).max() < 2e-4
    assert lon[:-1] @ lat[1:] > lon[1:] @ lat[:-1]  # anticlockwise

    (tmp_path / "a.json").write_bytes(written := to_geojson([report]))
    assert to_geojson(read_report(tmp_path / "a.json")) == written
    assert json.loads(written)["features"][0]["geometry"]["type"] == "MultiPolygon"


def test_truncated_tile_is_named_and_gets_no_row(cli, tmp_path, segmenter):
    write_picture(tmp_path / "in" / "good.jpg", simulate_sea(90, 90, []).pixels)
    cut = write_picture(tmp_path / "in" / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:2000])
    ran = cli("segment", "in", "--model", segmenter, "--format", "kaggle")
    assert (ran.code, ran.out.split()) == (1, ["ImageId,EncodedPixels", "good.jpg,"])
    assert "cut.jpg is truncated" in ran.err


def test_other_tiles_of_the_same_names_are_all_evaluated(cli, segmenter, tmp_path):
    others = write_tiles(tmp_path / "others", 30, side_px=150)
    figures = json.loads(cli("evaluate", segmenter, "--data", others, "--json").out)
    assert figures["tiles"] == 30
    assert figures["f2"] > figures["blank_f2"] == pytest.approx(1 / 3)


def test_gate_starts_from_the_encoder_of_its_unet_and_both_export(tiles, tmp_path):
    sizes = {"rounds": 1, "steps_a_round": 2, "chip_px": 80, "crop_px": 48, "learning_rate": 1e-5}
    brief = recipe.load_recipe(shortened("airbus-resnet", tmp_path, **sizes))
    gate, unet = train(brief, Sources(tiles), tmp_path / "run", weights="random").models.values()
    kernels = [network.get_layer("layer3.1.conv2").get_weights()[0] for network in (gate, unet)]
    assert 0 < np.abs(np.subtract(*kernels)).max() < 1e-3
    export_run(load_run(tmp_path / "run"), tmp_path / "bundle")
    assert (
        Segmenter(tmp_path / "bundle")
        .detect(simulate_sea(170, 130, []).pixels)
        .coverage.scanned_km2
    )


def test_segmenter_is_evaluated_and_verified_like_any_model(cli, segmenter, tiles):
    figures = json.loads(cli("evaluate", segmenter, "--data", tiles, "--json").out)
    assert (figures["tiles"], figures["left_out_as_seen"]) == (8, 22)
    assert figures["f2"] > figures["blank_f2"] == 1 - figures["tiles_with_ships"] / 8
    of_run = json.loads(cli("evaluate", segmenter.with_name("run"), "--data", tiles, "--json").out)
    held_back = json.loads((segmenter.parent / "run/metrics.json").read_text())["test"]
    assert of_run["f2"] == pytest.approx(held_back["f2"])  # the same tiles, in another order
    rows = json.loads(cli("verify", segmenter, "--data", tiles, "--json").out)["rows"]
    exact = [row for row in rows if (row["engine"], row["precision"]) == ("onnxruntime", "fp32")]
    assert [(row["stage"], row["fault"]) for row in exact] == [
        ("gate", None),
        ("unet", None),
        ("pipeline", None),
    ]


def test_model_for_the_other_command_says_which_to_use(cli, tmp_path, segmenter):
    frame = write_picture(tmp_path / "a.png")
    assert "edgeship segment" in cli("detect", frame, "--model", segmenter).err
    assert "edgeship detect" in cli("segment", frame, "--model", "ships").err
    assert cli("detect", frame, "--format", "kaggle").code == 2
