"""From a recipe to a run on disk, and what a failed training or export leaves behind."""

import re
import shutil
import subprocess

import pytest

from edgeship.bundle import load_bundle
from edgeship.errors import OutputError
from edgeship.export import exporter, integer_graphs
from edgeship.preprocessing import Preprocessing
from edgeship.run import load_run, run_entries
from edgeship.storage import replacing_folder
from edgeship.training import recipe
from edgeship.training.sources import Sources
from edgeship.training.train import train
from support import EDGESHIP, shortened, write_chips


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    return write_chips(tmp_path_factory.mktemp("chips"), 60)


@pytest.fixture(scope="module")
def run(chips, tmp_path_factory):
    """The cheapest whole run: one step of the first phase of `ships-10m`."""
    folder = tmp_path_factory.mktemp("run")
    batch = "{ composites = 1, terminals = 1, boats = 1, coarse_ports = 1 }"
    brief = shortened("ships-10m", folder, rounds=1, steps_a_round=1, batch=batch)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgeship.training.trainers.cascade._DEV_COMPOSITES", 6)
        train(recipe.load_recipe(brief), Sources(chips), folder / "run", phases=slice(1))
    return load_run(folder / "run")


def test_run_records_how_its_frames_are_prepared(run):
    assert run.preprocessing == Preprocessing(10, 2, "reflectance")
    assert 0 < run.dev_data().labels.mean() < 1


def test_weights_that_cannot_be_had_are_named_with_the_fix(cli, chips, monkeypatch, tmp_path):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    for weights in ([], ["--weights", "."]):
        ran = cli("train", "vgg16", "--data", chips, "-o", "run", *weights)
        assert ran.code == 1
        assert re.search("model.safetensors.*huggingface.co/timm/vgg16", ran.err)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def earlier_bundle(tmp_path, detector):
    folder = shutil.copytree(detector.bundle.path, tmp_path / "out" / "bundle")
    yield folder
    assert load_bundle(folder).sha256 == detector.bundle.sha256
    assert list(folder.parent.iterdir()) == [folder]


def test_interrupted_export_leaves_the_previous_bundle_whole(run, earlier_bundle, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(integer_graphs, "to_int8", interrupt)
    with pytest.raises(KeyboardInterrupt):
        exporter.export_run(run, earlier_bundle)


def test_folder_that_holds_something_else_is_never_replaced(run, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(OutputError, match="holds something else"):
        exporter.export_run(run, tmp_path)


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


def test_range_test_does_not_make_a_users_folder_a_run(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "learning-rates.png").touch()
    assert not run_entries(tmp_path)


@pytest.mark.recipes
def test_command_prints_nothing_from_its_libraries(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    brief = shortened("cnn4", tmp_path, epochs=1, chip_px=32, dev=0.2)
    command = ["train", brief, "--data", write_chips(tmp_path / "chips", 40, 32), "-o", "run"]
    ran = subprocess.run([*EDGESHIP, *command], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0
    assert [line.split()[0] for line in ran.stderr.splitlines()] == ["Training", "cnn4", "The"]
