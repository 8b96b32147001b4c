"""Every page's examples run, in their order, on simulated inputs with the names that they use.

So do those of release 0.1.0. A GPU is the stand-in, a catalogue is served on loopback, a watcher
ends when it has nothing to do, and a recipe trains for a few steps from random weights.
"""

import io
import re
import shutil
from contextlib import redirect_stdout

import numpy as np
import pytest

from edgeship import Detector, write_report
from edgeship.datasets.simulator import simulate_chips, simulate_sea
from edgeship.reports.pictures import save_chips
from support import (
    HARBOUR,
    RELEASED,
    ROOT,
    SHIPS,
    lonlat_of,
    shortened,
    write_chips,
    write_picture,
    write_raster,
    write_tiles,
)
from support.catalogue import serving
from support.manual import PAGES, Shell, blocks, name_of
from support.sentinel2 import box, item, write_item, write_json
from support.surveys import edit

TRAINS = re.compile(r"edgeship (train|compare|export)")
NEEDS_GPU = re.compile(r"--engine native-cuda|edgeship build")
TAKEN = "2024-03-21T12:00:00"
FEW_STEPS = {"epochs": 1, "rounds": 1, "steps_a_round": 2, "dev": 0.2, "test": 0.2}


def code_of(page):
    return blocks(page, "sh", "python")


def commands_of(text):
    return [line.partition("#")[0].strip() for line in text.splitlines()]


def examples():
    for page in filter(code_of, PAGES):
        trains = any(TRAINS.search(text) for _, text in code_of(page))
        marks = [pytest.mark.recipes] if trains else []
        yield pytest.param(code_of(page), id=name_of(page), marks=marks)
    old = code_of(RELEASED / "examples.md")
    on_gpu = [block for block in old if NEEDS_GPU.search(block[1])]
    training = [block for block in old if TRAINS.search(block[1])]
    yield pytest.param([block for block in old if block not in on_gpu + training], id="0.1.0")
    yield pytest.param(on_gpu, id="0.1.0, on a GPU", marks=pytest.mark.slow)
    # Training is slow, so a block that the manual still has word for word does not run twice.
    current = [commands_of(text) for page in PAGES for _, text in code_of(page)]
    changed = [block for block in training if commands_of(block[1]) not in current]
    yield pytest.param(changed, id="0.1.0, training", marks=pytest.mark.recipes)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The frames, reports, AIS and sensor lines that the examples name."""
    folder = tmp_path_factory.mktemp("inputs")
    scene = write_raster(
        folder / "scene.tif", edit=lambda frame: frame.update_tags(ACQUISITIONDATETIME=TAKEN)
    )
    for name in (
        "harbour.tif",
        "inbox/a.tif",
        "INBOX/a.tif",
        "frames/a.tif",
        "shared/frames/a.tif",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(scene, folder / name)
    write_picture(folder / "airport.png")
    write_json(folder / "port.geojson", box(0, 0, 500, 350))
    lon, lat = lonlat_of(SHIPS[0].x_px, SHIPS[0].y_px)
    for name in ("ais.csv", "late.csv"):
        (folder / name).write_text(f"MMSI,BaseDateTime,LAT,LON\n366000001,{TAKEN},{lat},{lon}\n")

    report = Detector().detect(scene, pictures=True)
    save_chips(report, folder / "chips" / "scene.tif")
    for name in ("report", "reviewed", "ships.reviewed", "outbox/scene.tif"):
        write_report(folder / f"{name}.geojson", report)
        if "reviewed" in name:
            edit(
                folder / f"{name}.geojson",
                lambda ships, _: ships[0]["properties"].update(review="accepted"),
            )

    lines = np.tile(HARBOUR.pixels[:160], (1, 16, 1))[:, :8000]
    (folder / "lines.raw").write_bytes(lines.tobytes())
    (folder / "track.csv").write_text(blocks(ROOT / "docs" / "stream.md", "csv")[0][1])
    shutil.copytree(RELEASED / "ships", folder / "models" / "ships-2")
    return folder


@pytest.fixture(scope="module")
def training_inputs(tmp_path_factory):
    """Labelled data, a user's classifier, and the shipped recipes cut to a few steps."""
    import keras

    from edgeship.training.recipe import SHIPPED

    folder = tmp_path_factory.mktemp("training")
    for name, side_px, label in (("shipsnet", 80, "ship"), ("planesnet", 20, "plane")):
        chips = write_chips(folder / "DATA" / name, 60, side_px, label)
        shutil.make_archive(folder / name, "zip", chips)
    # A classifier's scaling can be told only from more chips than the recipes are given here.
    shutil.make_archive(folder / "more-chips", "zip", write_chips(folder / "more-chips", 400))
    write_tiles(folder / "airbus", 20, 384)
    write_picture(folder / "test_v2" / "a.jpg")
    for seed in range(5):  # four to learn from, and one to test on
        path = folder / ("my-frames" if seed else "my-test-frames") / f"{seed}.png"
        write_picture(path, simulate_sea(520, 400, SHIPS, seed=seed).pixels)
        rows = [
            np.r_[ship.x_px, ship.y_px, np.ptp(ship.corners(), axis=0)] / (520, 400, 520, 400)
            for ship in SHIPS
        ]
        np.savetxt(path.with_suffix(".txt"), rows, "0 %f %f %f %f")

    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((80, 80, 3)),
            layers.Conv2D(16, 5, strides=4, activation="relu"),
            layers.Conv2D(16, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), "binary_crossentropy")
    chips, labels = simulate_chips(300)
    model.fit(chips / 255, labels, epochs=25, verbose=0)
    model.save(folder / "my-cnn.keras")

    (folder / "recipes").mkdir()
    for file in SHIPPED.glob("*.toml"):
        short = shortened(file.stem, folder / "recipes", **FEW_STEPS)
        # Of a cascade's phases, the later ones repeat the first two.
        first_two = r"(?s)((?:\[\[phases]].*?){2})\[\[phases]].*?(?=\[\[fine_tuning]])"
        short.write_text(re.sub(first_two, r"\1", short.read_text()))
    return folder


@pytest.mark.parametrize("code", list(examples()))
def test_examples_run(code, inputs, cli, tmp_path, monkeypatch, request):
    text = "".join(text for _, text in code)
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    settings = {"WATCH_ONCE": "1", "WATCH_SETTLE": "0"}
    if TRAINS.search(text) or "my-frames" in text:
        shutil.copytree(request.getfixturevalue("training_inputs"), tmp_path, dirs_exist_ok=True)
        monkeypatch.setattr("edgeship.training.recipe.SHIPPED", tmp_path / "recipes")
        monkeypatch.setattr("edgeship.training.fitting.range_test._STEPS", 12)
        if "my-cnn" in text:
            (tmp_path / "more-chips.zip").replace(tmp_path / "shipsnet.zip")
        settings |= {"TRAIN_WEIGHTS": "random", "COMPARE_WEIGHTS": "random"}
    if NEEDS_GPU.search(text):
        request.getfixturevalue("tensorrt")
    with Shell(cli, monkeypatch) as shell:
        if "edgeship search" in text:
            base = f"{request.getfixturevalue('site').url}/product/"
            product = item(base, datetime="2024-06-10T19:00:00Z", **{"eo:cloud_cover": 5})
            write_item(tmp_path / "product", content=product)
            settings["SEARCH_CATALOG"] = shell.enter_context(serving([product], tmp_path)).url
        for name, value in settings.items():
            monkeypatch.setenv(f"EDGESHIP_{name}", value)
        python_names = {}
        for language, block in code:
            if language == "python":
                with redirect_stdout(io.StringIO()) as printed:
                    exec(block, python_names)
                assert bool(printed.getvalue()) == ("print(" in block)
            else:
                for line in block.replace("\\\n", "").splitlines():
                    shell.run(line)


def test_shell_fails_on_a_wrong_flag_a_wrong_extra_and_a_failing_program(cli, monkeypatch):
    for line in ("edgeship demo --sead 1", 'pip install ".[nothing]"', "true && false"):
        with Shell(cli, monkeypatch) as shell, pytest.raises(AssertionError):
            shell.run(line)
