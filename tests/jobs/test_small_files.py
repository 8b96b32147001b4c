"""Many small files are shared among processes, with the results of one."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest

from edgeship import Detector, FrameOptions
from edgeship.bundle import SHIPPED
from edgeship.frames.deliveries.listing import list_frames
from edgeship.frames.deliveries.locations import Location
from edgeship.jobs import processes
from edgeship.jobs.job import Job, forget_predictor
from edgeship.jobs.runner import Runner
from edgeship.scan.settings import ModelSettings
from support import HARBOUR, write_picture

JOB = Job(ModelSettings("ships-fast", threads=2), FrameOptions())


@pytest.fixture
def locations(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_FRAMES_A_PROCESS", 3)
    monkeypatch.setattr(processes, "_FRAMES_A_BATCH", 2)
    monkeypatch.setattr(processes, "_TRIAL_FRAMES", 1)
    monkeypatch.setattr(processes, "_QUICK_S", 60)
    (folder := tmp_path / "in").mkdir()
    for number in range(6):
        write_picture(folder / f"{number}.png", HARBOUR.pixels[10 * number :])
    (folder / "3.png").write_bytes((folder / "3.png").read_bytes()[:5000])
    with zipfile.ZipFile(folder / "more.zip", "w") as archive:
        archive.write(write_picture(tmp_path / "a.png", HARBOUR.pixels[:200]), "a.png")
    yield list_frames([str(folder)]).frames
    forget_predictor()
    assert workers_ended()


def workers_ended():
    workers = set(multiprocessing.active_children())
    for worker in workers:
        worker.join(30)
    return not any(worker.is_alive() for worker in workers)


def shared(job, locations):
    """Returns the reports from the runner, and how many of them this process made."""
    own, detect = [], Detector.detect
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Detector, "detect", lambda *a, **k: own.append(1) or detect(*a, **k))
        return list(Runner(job).run(locations)), len(own)


def alone(job, locations):
    return [job.run(location) for location in locations]


def test_results_are_those_of_one_process_in_the_same_order(locations, capfd):
    expected = alone(JOB, locations)
    assert [report.status for report in expected].count("ships") == 6
    assert shared(JOB, locations) == (expected, 1)
    assert workers_ended()
    assert capfd.readouterr().err == ""


def test_large_file_or_index_keeps_the_work_in_one_process(locations, tmp_path):
    (tmp_path / "large.bmp").write_bytes(os.urandom(1_000_001))
    for name in ("large.bmp", "mosaic.vrt"):
        assert shared(JOB, [*locations, Location(tmp_path / name)])[1] == len(locations) + 1


def test_slow_frames_stay_in_one_process(locations, monkeypatch):
    monkeypatch.setattr(processes, "_QUICK_S", 0)
    assert shared(JOB, locations) == (alone(JOB, locations), len(locations))


def test_zip_that_cannot_be_read_fails_alone(locations, tmp_path):
    (tmp_path / "bad.zip").write_text("no zip")
    locations = [*locations, Location(tmp_path / "bad.zip", "a.png")]
    assert shared(JOB, locations) == (alone(JOB, locations), 1)


def test_file_that_only_this_process_can_open_keeps_the_work_here(locations):
    with locations[0].path.open("rb") as file:
        own = Path(f"/dev/fd/{file.fileno()}")
        assert shared(JOB, [*locations, Location(own)])[1] == len(locations) + 1
        job = replace(JOB, options=FrameOptions(aoi=own))
        assert shared(job, locations)[1] == len(locations)


def test_frames_of_a_worker_that_is_killed_in_the_middle_of_a_result_are_not_lost(locations, capfd):
    job = replace(JOB, pictures=True)  # whose results are larger than a pipe
    results = Runner(job).run(locations)
    early = list(islice(results, 3))
    multiprocessing.active_children()[0].kill()
    assert [*early, *results] == alone(job, locations)
    assert capfd.readouterr().err.startswith("A worker process ended early")


def test_workers_ignore_ctrl_c_and_end_quietly_with_the_reader(locations, capfd):
    results = Runner(replace(JOB, pictures=True)).run(locations * 1000)
    list(islice(results, 2))
    for worker in (workers := multiprocessing.active_children()):
        os.kill(worker.pid, signal.SIGINT)
    list(islice(results, 4))
    results.close()
    assert workers_ended()
    assert ([worker.exitcode for worker in workers], capfd.readouterr().err) == ([0, 0], "")


@pytest.mark.parametrize("successor", ["planes", None])
def test_model_that_is_replaced_or_removed_meanwhile_is_not_used(locations, tmp_path, successor):
    model = shutil.copytree(SHIPPED / "ships-fast", tmp_path / "model")
    job = replace(JOB, settings=ModelSettings(model, threads=2))
    expected = alone(job, locations)
    shutil.rmtree(model)
    if successor:
        shutil.copytree(SHIPPED / successor, model)
    assert shared(job, locations) == (expected, len(locations))


def test_workers_import_nothing_from_the_current_folder(tmp_path):
    (tmp_path / "signal.py").write_text("print('a script of the delivery ran')")
    chip = write_picture(tmp_path / "0.png", HARBOUR.pixels[:80, :80])
    for number in range(1, 500):
        shutil.copy(chip, tmp_path / f"{number}.png")
    command = [
        Path(sys.executable).with_name("edgeship"),
        "detect",
        ".",
        "--threads=2",
        "--format=csv",
    ]
    unset = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
    ran = subprocess.run(command, cwd=tmp_path, env=unset, capture_output=True, check=True)
    assert len(ran.stdout.splitlines()) == 1 + 500
