"""Train, export and detect, on a few simulated chips and with seeded random weights."""

import json
import re
import shutil

import cv2
import numpy as np
import pytest

from edgeship import Detector
from edgeship.bundle import load_bundle
from edgeship.datasets.labels import Scene, Ship
from edgeship.datasets.simulator import simulate_harbour, simulate_sea
from edgeship.engines.gpu import tensorrt_builder
from edgeship.errors import InputError, OutputError
from edgeship.export import exporter, integer_graphs
from edgeship.geometry import Box, decode
from edgeship.preprocessing import Preprocessing
from edgeship.run import load_run
from edgeship.storage import replacing_folder
from edgeship.training import recipe
from edgeship.training.batches import judge
from edgeship.training.batches.targets import NEGATIVE, POSITIVE, WindowGrid
from edgeship.training.sources import Sources, find_sources, split_chips
from edgeship.training.synthesis import composites
from edgeship.training.synthesis.augmentation import augment, flip
from edgeship.training.synthesis.backdrops import Backdrop, random_square
from edgeship.training.synthesis.hulls import outline
from edgeship.training.synthesis.materials import Materials
from edgeship.training.train import train
from edgeship.training.trainers.cascade import _hold_back
from edgeship.training.trainers.fine_tuning import FineTuningChange
from support import (
    HARBOUR,
    SHIPS,
    assert_same_ships,
    shortened,
    turn_deg,
    write_chips,
    write_picture,
)


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    return write_chips(tmp_path_factory.mktemp("chips"), 60)


@pytest.fixture(scope="module", params=["vgg16", "inception"])
def transferred(request, chips, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    chosen = recipe.load_recipe(
        shortened(request.param, folder, epochs=8, test=0.2, imbalance='"class-weights"')
    )
    result = train(chosen, Sources(chips), folder / "run", weights="random")
    drifts = exporter.export_run(load_run(folder / "run"), folder / "bundle")
    return result, drifts, folder


def test_backbone_round_trip(transferred):
    result, drifts, folder = transferred
    assert {d.precision for d in drifts if not d.skipped} == {"fp32", "fp16", "int8", "int8-trt"}
    test = result.split.test
    exact = Detector(folder / "bundle", "onnxruntime", "fp32")
    np.testing.assert_allclose(
        exact.engine.run(test.images)["score"][:, 0], result.scores["test"], atol=1e-4
    )
    assert np.ptp(result.scores["test"]) > 0.005

    report = Detector(folder / "bundle", "onnxruntime", threshold=0.02).detect(HARBOUR.pixels)
    assert report.provenance.screener.startswith("ships on")
    assert_same_ships(report.detections, SHIPS, within_px=16)
    assert report.detections[0].length_m is None


def test_exhaustive_scan_scores_each_window_as_a_chip(transferred):
    detector = Detector(transferred[2] / "bundle", "onnxruntime", exhaustive=True, stride_px=30)
    scores = detector.score_map(HARBOUR.pixels[:140, :170])
    alone = detector.engine.run(HARBOUR.pixels[None, 60:140, 30:110])["score"].item()
    assert (scores.shape, scores[2, 1]) == ((3, 4), pytest.approx(alone, abs=1e-5))


@pytest.mark.parametrize("precision", ["fp16", "int8-trt"])
def test_tensorrt_builds_the_backbones_graphs(rtx, transferred, precision):
    bundle = load_bundle(transferred[2] / "bundle")
    assert len(tensorrt_builder.build_plan(bundle, bundle.stage("verifier"), precision)) > 10**7


def test_run_has_its_page_figures_logs_and_split(transferred):
    result, _, folder = transferred
    run, page = load_run(folder / "run"), (folder / "run" / "report.html").read_text("utf-8")
    figures = json.loads((run.path / "metrics.json").read_text())
    assert figures["test"]["accuracy"] == result.results["test"]["accuracy"]
    assert all(
        f'alt="{name}"' in page for name in ("roc", "curves", "confusion", "sample positives")
    )
    assert list((run.path / "logs").glob("events.*"))
    assert run.split["dev"] == result.split.dev.names.tolist()
    np.testing.assert_array_equal(run.dev_data().images, result.split.dev.images)


@pytest.fixture(scope="module")
def cascade_run(chips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascade")
    brief = shortened("ships", folder, rounds=1, steps_a_round=2)
    train(recipe.load_recipe(brief), Sources(chips), folder / "run", weights="random")
    return load_run(folder / "run")


@pytest.fixture(scope="module")
def tuned_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    for seed in range(4):
        frame = simulate_harbour(700, 400, seed=seed)
        write_picture(folder / "data" / f"{seed}.png", frame.pixels)
        sides = [np.ptp(ship.corners(), axis=0) for ship in frame.ships]
        lines = [
            f"0 {ship.x_px / 700} {ship.y_px / 400} {w / 700} {h / 400}"
            for ship, (w, h) in zip(frame.ships, sides, strict=True)
        ]
        (folder / "data" / f"{seed}.txt").write_text("\n".join(lines))
    brief = recipe.load_recipe(
        shortened("ships", folder, rounds=1, steps_a_round=3, learning_rate=2e-4)
    )
    train(brief, find_sources(folder / "data", "ship"), folder / "run", init="ships")
    return load_run(folder / "run")


def test_cascade_is_trained_from_chips_alone_and_never_on_its_test_scenes(cascade_run):
    assert [stage.name for stage in cascade_run.stages] == ["screener", "verifier", "judge"]
    train_ids, dev_ids, test_ids = (
        {n.split("__")[1] for n in part} for part in cascade_run.split.values()
    )
    assert test_ids
    assert not train_ids & (dev_ids | test_ids)


def test_fine_tuning_round_trip(tuned_run, cli, tmp_path, detector):
    assert (len(tuned_run.training["scenes"]), tuned_run.training["dev_scenes"]["frames"]) == (3, 1)
    assert {"0.png", "lb_1.jpg"} < set(tuned_run.training["seen_frames"])
    assert cli("export", tuned_run.path, "-o", "bundle").code == 0
    tuned = Detector(tmp_path / "bundle", "native", threshold=0.5)
    assert_same_ships(tuned.detect(HARBOUR.pixels).detections, SHIPS, within_px=5)
    assert not np.array_equal(tuned.score_map(HARBOUR.pixels), detector.score_map(HARBOUR.pixels))


def test_fine_tuning_on_finer_pixels_keeps_large_ships_and_says_what_changed(cli, tmp_path):
    large = [Box(130, 110, 110, 17, 60), Box(340, 230, 90, 15, 150)]
    for seed in range(4):
        pixels = simulate_sea(480, 340, large, seed=seed).pixels.repeat(2, 0).repeat(2, 1)
        write_picture(tmp_path / "data" / f"{seed}.png", pixels)
    boxes = [2 * np.r_[np.min(s.corners(), axis=0), np.max(s.corners(), axis=0)] for s in large]
    labels = {"ships": [{"box": box.tolist()} for box in boxes]}
    (tmp_path / "data/labels.json").write_text(json.dumps({f"{n}.png": labels for n in range(4)}))
    (tmp_path / "fine.toml").write_text(
        'based_on = "ships"\njudge = false\npixel_size_m = 1.5\n[[fine_tuning]]\nrounds = 1\n'
        "steps_a_round = 2\nlearning_rate = 1e-4\nbatch = { composites = 1, scenes = 2 }\n"
    )
    ran = cli("train", "fine.toml", "--data", "data", "--init", "ships-fast", "-o", "run")
    assert "resampled to 3 m" in ran.err
    assert "on the 1 held-back frame." in ran.err
    header, before, after = ran.out.splitlines()
    assert header.endswith("300 m and over")
    assert (before.split()[0], after.split()[0]) == ("before", "after")
    assert after.endswith("2 of 2")
    assert "Before and after" in (tmp_path / "run" / "report.html").read_text()
    figures = json.loads(cli("evaluate", "run", "--data", "data", "--json").out)
    assert (figures["model"]["engine"], figures["found"], figures["seen_before"]) == ("keras", 8, 4)


def test_frames_that_the_model_has_learnt_from_are_not_held_back(tmp_path):
    scenes = [Scene(tmp_path / f"{n}.png", (Ship((0, 0, 9, 9)),)) for n in range(12)]
    _, held = _hold_back(scenes, 0, {f"{n}.png" for n in range(9)})
    assert held == scenes[9:]


def test_fine_tuning_that_did_harm_says_so():
    def figures(f1, short, long):
        lengths = {
            "0–100 m": {"found": short, "ships": 9},
            "200–300 m": {"found": long, "ships": 8},
        }
        return {"frames": 5, "f1": f1, "recall_by_length": lengths}

    lost = "It got worse for ships of 200–300 m: it finds 6 of 8, against 8 before."
    better = FineTuningChange(figures(0.7, 2, 8), figures(0.8, 7, 6)).verdict()
    assert better == f"F1 rose from 0.700 to 0.800 on the 5 held-back frames. {lost}"
    retuned = FineTuningChange(
        figures(0.7, 2, 8) | {"f1_retuned": 0.79}, figures(0.8, 2, 8)
    ).verdict()
    assert retuned.endswith("with no training, gives 0.790.")
    assert (
        "made the model worse" in FineTuningChange(figures(0.7, 2, 8), figures(0.6, 2, 8)).verdict()
    )


def test_fine_tuning_with_the_fast_recipe_drops_the_judge(tuned_run, tmp_path):
    fast = recipe.load_recipe("ships-fast")
    brief = fast.fine_tuning[0].model_copy(update={"rounds": 1, "steps_a_round": 1})
    sources = find_sources(tuned_run.path.with_name("data"), "ship")
    fast = fast.model_copy(update={"fine_tuning": (brief, *fast.fine_tuning[1:])})
    _, verifier = train(fast, sources, tmp_path / "run", init="ships").models
    assert (verifier.looks, verifier.passes_on) == (fast.looks, False)


@pytest.fixture
def earlier_bundle(tmp_path, detector):
    folder = shutil.copytree(detector.bundle.path, tmp_path / "out" / "bundle")
    yield folder
    assert load_bundle(folder).sha256 == detector.bundle.sha256
    assert list(folder.parent.iterdir()) == [folder]


def test_interrupted_export_leaves_the_previous_bundle_whole(
    tuned_run, earlier_bundle, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(integer_graphs, "to_int8", interrupt)
    with pytest.raises(KeyboardInterrupt):
        exporter.export_run(tuned_run, earlier_bundle)


def test_folder_that_holds_something_else_is_never_replaced(tuned_run, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(OutputError, match="holds something else"):
        exporter.export_run(tuned_run, tmp_path)


def test_users_files_in_a_replaced_folder_are_kept(tmp_path):
    (tmp_path / "out" / "notes").mkdir(parents=True)
    for name in ("ours", "stale", "notes/ours"):
        (tmp_path / "out" / name).write_text("old")
    with replacing_folder(tmp_path / "out", lambda _: {"ours", "stale"}) as folder:
        (folder / "ours").write_text("new")
    files = {
        str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*") if p.is_file()
    }
    assert files == {"out/ours": "new", "out/notes/ours": "old"}


def test_held_out_frames_are_never_trained_on(cli, tmp_path):
    for part in ("day1", "test"):
        write_picture(tmp_path / "data" / part / "a.png").with_suffix(".txt").touch()
    for data in (["data"], ["data/day1", "--dev", "data"]):
        ran = cli("train", "ships", "--init", "ships", "-o", "run", "--data", *data)
        assert ran.code == 1
        assert re.search("looks held out|in both --data and --dev", ran.err)


def test_set_with_one_class_is_refused(cli, tmp_path):
    for file in write_chips(tmp_path / "chips", 12).glob("1__*"):
        file.unlink()
    ran = cli("train", "vgg16", "--data", "chips", "-o", "run")
    assert (ran.code, ran.err) == (
        1,
        "chips has no ship chips. Add some: both classes are needed.\n",
    )


def test_weights_that_cannot_be_had_are_named_with_the_fix(cli, chips, monkeypatch, tmp_path):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    for weights in ([], ["--weights", "."]):
        ran = cli("train", "vgg16", "--data", chips, "-o", "run", *weights)
        assert ran.code == 1
        assert re.search("model.safetensors.*huggingface.co/timm/vgg16", ran.err)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epochs": 0}, "epochs: .*greater than 0"),
        ({"batch": "32\nbatches = 1"}, "batches: Extra"),
        ({"batch": "3 2"}, "line 11"),
    ],
)
def test_wrong_recipe_is_refused_by_its_key(tmp_path, settings, cause):
    with pytest.raises(InputError, match=f"vgg16.toml.*{cause}"):
        recipe.load_recipe(shortened("vgg16", tmp_path, **settings))


def test_recipe_may_be_based_on_one_that_is_based_on_another(tmp_path):
    (tmp_path / "mine.toml").write_text('based_on = "ships-fast"\nseed = 7\n')
    expected = recipe.load_recipe("ships-fast").model_copy(update={"name": "mine", "seed": 7})
    assert recipe.load_recipe(tmp_path / "mine.toml") == expected


def test_hull_is_outlined_by_its_colour():
    ship = Box(41, 39, 60, 11, 25)
    box, hull = outline(simulate_sea(80, 80, [ship], seed=1).pixels)
    assert (box.x_px, box.y_px, box.length_px) == pytest.approx((41, 39, 60), abs=2.5)
    assert turn_deg(box.axis_deg, 25) < 2
    assert box.width_px == pytest.approx(11, abs=1.2)
    assert hull.sprite.width == round(2 * box.length_px)
    assert outline(simulate_sea(80, 80, [Box(40, 40, 120, 18, 0)]).pixels) is None


@pytest.mark.parametrize("seed", range(8))
def test_labels_follow_a_ship_through_turns_flips_and_zoom(seed, monkeypatch):
    rng, pixels = np.random.default_rng(seed), np.full((400, 400, 3), 9, np.uint8)
    ship = Box(210, 190, 60, 10, 30)
    along, across = ship.local(*np.meshgrid(np.arange(400) + 0.5, np.arange(400) + 0.5))
    pixels[(np.abs(along) < 30) & (np.abs(across) < 5)] = 250
    picture = flip(
        rng, random_square(rng, Backdrop(pixels, pixels[..., 0], (ship,)), 240, (210, 190))
    )
    targets = WindowGrid(80, 8).targets(picture)
    row, column = np.argwhere(targets[..., POSITIVE] > 0)[0]
    dx, dy, length, _, axis = decode(targets[row, column, 3:])
    bright = np.argwhere(picture.pixels[..., 0] > 128)[:, ::-1] + 0.5
    assert bright.mean(axis=0) == pytest.approx((8 * column + 40 + dx, 8 * row + 40 + dy), abs=0.3)
    reach = Box(*bright.mean(axis=0), axis_deg=axis).local(*bright.T)[0]
    assert np.ptp(reach) == pytest.approx(length, abs=1.5)


def test_no_negative_is_taken_inside_a_circle_or_near_a_ship():
    picture = Backdrop(HARBOUR.pixels, HARBOUR.pixels[..., 0], (SHIPS[0],), ((400, 200, 40),))
    negative = WindowGrid(80, 8).targets(picture)[..., NEGATIVE]
    assert [
        negative[(y - 40) // 8, (x - 40) // 8] for x, y in [(112, 96), (432, 200), (448, 200)]
    ] == [0, 0, 1]


@pytest.mark.parametrize(
    ("invent", "longest_m"), [(composites.paint_ships, 350), (composites.paint_boats, 60)]
)
def test_composites_are_seeded_and_label_boats_as_well_as_ships(invent, longest_m):
    first, again = (
        [invent(rng, Materials(), 240) for _ in range(25)]
        for rng in (np.random.default_rng(0), np.random.default_rng(0))
    )
    np.testing.assert_array_equal(first[-1].pixels, again[-1].pixels)
    lengths = [3 * ship.length_px for picture in first for ship in picture.ships]
    assert 10 < min(lengths) < 20 < longest_m < max(lengths) < 450


def test_boat_that_cannot_be_seen_is_neither_positive_nor_negative():
    seen, unseen = Box(100, 100, 12, 3, 40), Box(140, 140, 12, 3, 40)
    pixels = simulate_sea(240, 240, [seen]).pixels
    clean = Backdrop(pixels, pixels[..., 0], (seen, unseen))
    picture = augment(np.random.default_rng(3), clean, lambda _, pixels: pixels.copy())
    (ship,), ((x, y, _),) = picture.ships, picture.unsure
    targets = WindowGrid(80, 8).targets(picture)
    assert targets[round(ship.y_px / 8) - 5, round(ship.x_px / 8) - 5, POSITIVE] > 0
    assert not targets[round(y / 8) - 5, round(x / 8) - 5, [POSITIVE, NEGATIVE]].any()


def test_unlabelled_boat_in_a_real_frame_is_no_negative(tmp_path):
    frame = simulate_sea(240, 240, [Box(120, 120, 10, 3, 20)], seed=2)
    scene = Scene(write_picture(tmp_path / "a.png", frame.pixels), ())
    negative = WindowGrid(80, 8).targets(Backdrop.of_scene(scene, Preprocessing(3.0)))[
        ..., NEGATIVE
    ]
    assert (negative[10, 10], negative[10, 15]) == (0, 1)


def test_judges_chips_have_their_ships_where_the_targets_say():
    ships = (Box(90, 100, 70, 11, 30), Box(170, 150, 12, 4, 100))
    pixels = np.full((240, 240, 3), 9, np.uint8)
    for ship in ships:
        along, across = ship.local(*np.meshgrid(np.arange(240) + 0.5, np.arange(240) + 0.5))
        pixels[(np.abs(along) < ship.length_px / 2) & (np.abs(across) < ship.width_px / 2)] = 250
    logits = np.full((21, 21, 7), (-9, 0, 0, 0, 0, 1, 0), np.float32)
    logits[18, 2, 0] = 5  # a false alarm
    rng, picture = np.random.default_rng(0), Backdrop(pixels, pixels[..., 0], ships)
    examples = [
        e for _ in range(20) for e in judge.examples(rng, picture, logits, WindowGrid(80, 8))
    ]
    lengths = set()
    for chip, ((target,),) in examples:
        if target[POSITIVE]:
            dx, dy, length, *_ = decode(target[3:])
            assert chip[int(40 + dy), int(40 + dx), 0] > 200
            lengths.add(round(length))
        elif target[NEGATIVE]:
            # The end of a long hull is a negative too, but no ship's middle is.
            *_, centres = cv2.connectedComponentsWithStats(np.uint8(chip[..., 0] > 200))
            assert (np.hypot(*(centres[1:] + 0.5 - 40).T) > 6).all()
    assert lengths == {70, 35, 12}  # the long ship is also seen at half scale
    assert sum(target[0, 0, NEGATIVE] for _, target in examples) >= 20


def test_fast_recipe_trains_the_same_stacks_and_no_judge(chips, tmp_path):
    fast, full = recipe.load_recipe("ships-fast"), recipe.load_recipe("ships")
    assert (fast.judge, fast.verifier, fast.phases) == (None, full.verifier, full.phases)
    brief = [
        phase.model_copy(update={"rounds": 1, "steps_a_round": 1}) for phase in fast.phases[:2]
    ]
    result = train(
        fast.model_copy(update={"phases": tuple(brief)}), Sources(chips), tmp_path / "run"
    )
    assert [(s.name, s.passes_on) for s in result.models] == [
        ("screener", True),
        ("verifier", False),
    ]


@pytest.mark.data
def test_published_split_is_reproduced(data):
    split = split_chips(data / "shipsnet.zip", recipe.load_recipe("vgg16"))
    assert [(len(p), p.labels.sum()) for p in split.parts().values()] == [
        (2800, 716),
        (800, 192),
        (400, 92),
    ]
