"""Many small files are shared among processes, with the results of one."""

import multiprocessing
import os
import shutil
import zipfile
from concurrent.futures import BrokenExecutor
from dataclasses import replace

import pytest

from edgeship import Detector, FrameOptions
from edgeship.bundle import SHIPPED
from edgeship.frames.deliveries.listing import list_frames
from edgeship.frames.deliveries.locations import Location
from edgeship.station import processes
from edgeship.station.jobs import Job, as_entry, forget_finder
from support import HARBOUR, write_picture

JOB = Job((("model", "ships-fast"), ("threads", 2)), FrameOptions())


@pytest.fixture
def locations(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_FRAMES_A_PROCESS", 3)
    monkeypatch.setattr(processes, "_FRAMES_A_TASK", 2)
    (folder := tmp_path / "in").mkdir()
    for number in range(6):
        write_picture(folder / f"{number}.png", HARBOUR.pixels[10 * number :])
    (folder / "3.png").write_bytes((folder / "3.png").read_bytes()[:5000])
    with zipfile.ZipFile(folder / "more.zip", "w") as archive:
        archive.write(write_picture(tmp_path / "a.png", HARBOUR.pixels[:200]), "a.png")
    yield list_frames([str(folder)]).frames
    forget_finder()


def shared(job, locations):
    """The entries, and how many of them this process made."""
    own, detect = [], Detector.detect
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Detector, "detect", lambda *a, **k: own.append(1) or detect(*a, **k))
        return list(map(as_entry, processes.run_all(job, locations, lambda _: None))), len(own)


def alone(job, locations):
    return [as_entry(job.run(location)) for location in locations]


def test_results_are_those_of_one_process_in_the_same_order(locations, capfd):
    expected = alone(JOB, locations)
    assert [entry.status for entry in expected].count("ships") == 6
    assert shared(JOB, locations) == (expected, 0)
    for worker in multiprocessing.active_children():
        worker.join()
    assert capfd.readouterr().err == ""


def test_large_file_or_index_keeps_the_work_in_one_process(locations, tmp_path):
    (tmp_path / "large.bmp").write_bytes(os.urandom(1_000_001))
    for name in ("large.bmp", "mosaic.vrt"):
        assert shared(JOB, [*locations, Location(tmp_path / name)])[1] == len(locations) + 1


def test_frames_of_a_process_that_dies_are_not_lost(locations, monkeypatch):
    mapped_on = processes.mapped_on

    def dying(pool, work, tasks, ahead):
        yield from mapped_on(pool, work, tasks[:1], ahead)
        raise BrokenExecutor

    monkeypatch.setattr(processes, "mapped_on", dying)
    assert shared(JOB, locations) == (alone(JOB, locations), len(locations) - 2)


def test_model_that_is_replaced_meanwhile_is_not_used(locations, tmp_path):
    model = shutil.copytree(SHIPPED / "ships-fast", tmp_path / "model")
    job = replace(JOB, settings=(("model", model), ("threads", 2)))
    expected = alone(job, locations)
    shutil.rmtree(model)
    shutil.copytree(SHIPPED / "planes", model)
    assert shared(job, locations) == (expected, len(locations))
