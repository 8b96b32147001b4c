"""When the engine `auto` moves to a GPU, here the stand-in, and when it falls back."""

import json
import os
import pickle
import shutil
from threading import Event
from unittest.mock import Mock

import numpy as np
import pytest

from edgeship import Detector
from edgeship.bundle import SHIPPED
from edgeship.engines.gpu import driver
from edgeship.engines.native import NativeEngine
from edgeship.errors import BrokenEngineError
from edgeship.frames.options import FrameOptions
from edgeship.jobs.job import Job, forget_predictor
from edgeship.reports.formats import FORMATS
from edgeship.scan.settings import ModelSettings
from edgeship.station.settings import WatchSettings
from edgeship.station.watcher import watch
from support import HARBOUR, write_picture

PIXELS = HARBOUR.pixels


@pytest.fixture
def eager(cuda, monkeypatch):
    """A stand-in GPU whose start-up is worth it from the third of the test's frames."""
    monkeypatch.setattr("edgeship.scan.gpu_switch._SERIAL_S_PER_MPX", 2.0)
    monkeypatch.setattr("edgeship.scan.gpu_switch._START_UP_S", 1.0)
    return cuda


def engines_over(detector, count):
    reports = [detector.detect(PIXELS) for _ in range(count)]
    assert all(report.detections == reports[0].detections != () for report in reports)
    return [report.provenance.engine for report in reports]


def test_small_file_does_not_so_much_as_look_for_a_gpu(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "gpu_fault", lambda: pytest.fail("it started the driver"))
    assert cli("detect", write_picture(tmp_path / "a.png")).code == 0


def test_many_frames_move_to_the_gpu_with_the_same_ships(eager):
    assert engines_over(Detector("ships-fast"), 4) == ["native"] * 2 + ["native-cuda"] * 2


@pytest.mark.parametrize(
    ("settings", "mpx", "engine"),
    [
        ({}, 5, "native"),
        ({}, 400, "native-cuda"),
        ({"threads": 1}, 60, "native-cuda"),
        ({"threads": 2, "exhaustive": True}, 5, "native-cuda"),
    ],
)
def test_large_frame_or_heavy_model_starts_on_the_gpu(cuda, settings, mpx, engine):
    detector = Detector(**settings)
    detector._gpu_switch.add_work(mpx)
    assert detector.provenance.engine == engine


def test_sensor_lines_go_to_the_gpu_at_once(cuda):
    detector = Detector("ships-fast")
    stream = detector.stream(PIXELS.shape[1])
    cuda._traffic.clear()
    assert len(stream.push(PIXELS) + stream.flush()) == 3
    assert (detector.provenance.engine, cuda._traffic["up"] > PIXELS.size) == ("native-cuda", True)


def test_watcher_takes_the_gpu_and_redoes_nothing_for_that(cuda, tmp_path):
    inbox = tmp_path / "in"
    inbox.mkdir()
    job = Job(ModelSettings("ships-fast"), FrameOptions())
    stop = Event()
    settings = WatchSettings(inbox, tmp_path / "out", job, [FORMATS["geojson"]])
    forget_predictor()
    before = settings.compute_hash()
    stop.set()
    watch(settings, stop)
    assert (job.predictor.provenance.engine, settings.compute_hash()) == ("native-cuda", before)
    forget_predictor()


def test_named_engine_stays_where_it_is(eager):
    assert engines_over(Detector("ships-fast", "native"), 4) == ["native"] * 4


def test_gpu_that_cannot_start_is_named_once(eager, capsys):
    eager._failing = "cudaMalloc"
    assert engines_over(Detector("ships-fast"), 5) == ["native"] * 5
    assert capsys.readouterr().err.count("native-cuda is broken. CUDA's cudaMalloc failed") == 1


def test_gpu_that_gives_wrong_answers_is_named(eager, capsys, monkeypatch):
    monkeypatch.setattr("edgeship.engines.gpu.kernels.Kernel.launch", lambda *_: None)
    assert engines_over(Detector("ships-fast"), 3) == ["native"] * 3
    assert "known answers of ships-fast wrong" in capsys.readouterr().err


def test_gpu_that_is_too_old_is_passed_over_with_the_engines_that_it_can_run(eager, capsys):
    eager._capability = (7, 5)
    assert engines_over(Detector("ships-fast"), 4) == ["native"] * 4
    assert capsys.readouterr().err.count("Use the cuda or tensorrt engine") == 1


def test_driver_that_lacks_a_function_is_named(eager, capsys):
    eager.cuLibraryLoadData = Mock(side_effect=RuntimeError("not found"))
    assert engines_over(Detector("ships-fast"), 3) == ["native"] * 3
    assert "Update the driver" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["watch", "stream"])
def test_broken_gpu_leaves_an_unattended_log_in_json(eager, cli, tmp_path, command):
    inbox = tmp_path / "in"
    write_picture(inbox / "a.png", np.tile(PIXELS, (3, 1, 1)))
    lines = tmp_path / "lines"
    lines.write_bytes(PIXELS.tobytes())
    rest = {"watch": [inbox, "-o", "out", "--once"], "stream": [lines, "--width", PIXELS.shape[1]]}
    eager._failing = "cudaMalloc"
    forget_predictor()
    ran = cli(command, *rest[command], "--model", "ships-fast")
    forget_predictor()
    events = [json.loads(line) for line in ran.err.splitlines()]
    (notice,) = (event["message"] for event in events if event["event"] == "notice")
    assert (ran.code, "native-cuda is broken" in notice) == (0, True)


def test_stream_goes_on_without_a_gpu_that_fails_and_owns_up_to_the_lines_that_it_held(cuda):
    height, width, _ = PIXELS.shape
    stream, sound = (Detector("ships-fast", name).stream(width) for name in ("auto", "native"))
    lines = np.tile(PIXELS, (3, 1, 1))
    ships = stream.push(lines[: height + 300])
    cuda._failing = "cuLaunchKernel"
    ships += stream.push(lines[height + 300 :]) + stream.flush()
    expected = sound.push(lines) + sound.flush()
    lost_lines = stream.coverage.unreadable_km2 / (width * 9e-6)
    assert 256 < lost_lines < 600
    total_km2 = stream.coverage.scanned_km2 + stream.coverage.unreadable_km2
    assert total_km2 == pytest.approx(sound.coverage.scanned_km2)
    assert [ship.id for ship in ships] == list(range(1, len(ships) + 1))
    failed_at = height + 300 + 256
    kept = [s.y_px for s in expected if not failed_at - lost_lines <= s.y_px < failed_at]
    assert [ship.y_px for ship in ships] == pytest.approx(kept, abs=3)
    assert kept[0] < failed_at < kept[-1]


def test_stream_that_the_gpu_has_no_room_for_loses_nothing(cuda):
    detector = Detector("ships-fast")
    detector.use_gpu()
    cuda._failing = "cudaMemcpyAsync"
    stream = detector.stream(PIXELS.shape[1])
    assert (len(stream.push(PIXELS) + stream.flush()), stream.coverage.unreadable_km2) == (3, 0)


def test_stream_on_a_named_engine_raises_its_fault(cuda):
    stream = Detector("ships-fast", "native-cuda").stream(PIXELS.shape[1])
    cuda._failing = "cuLaunchKernel"
    with pytest.raises(BrokenEngineError):
        stream.push(PIXELS)


def test_score_map_does_not_change_with_the_move(cuda):
    detector = Detector("ships-fast")
    black = np.zeros((200, 200, 3), np.uint8)
    detector.use_gpu()
    assert not detector.score_map(black).any()


def test_frame_that_the_gpu_fails_on_is_done_by_the_processor(cuda, capsys):
    detector = Detector("ships-fast")
    detector.use_gpu()
    cuda._failing = "cudaMalloc"
    assert engines_over(detector, 2) == ["native"] * 2
    assert capsys.readouterr().err.count("native-cuda is broken") == 1


def test_forked_child_leaves_the_parents_gpu_alone(cuda, monkeypatch):
    detector = Detector("ships-fast")
    detector.use_gpu()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert isinstance(detector.engine, NativeEngine)


def test_detector_on_the_gpu_can_be_pickled(cuda):
    detector = Detector("ships-fast")
    detector.use_gpu()
    assert engines_over(pickle.loads(pickle.dumps(detector)), 1) == ["native"]


def test_model_that_was_replaced_on_disk_is_not_taken_to_the_gpu(eager, tmp_path):
    detector = Detector(shutil.copytree(SHIPPED / "ships-fast", tmp_path / "model"))
    shutil.copytree(SHIPPED / "planes", tmp_path / "model", dirs_exist_ok=True)
    assert engines_over(detector, 4) == ["native"] * 4


def test_doctor_names_the_gpu_that_auto_would_take(cuda, cli):
    ran = cli("doctor", "--model", "ships-fast", "--json")
    assert json.loads(ran.out)["auto"] == "native-cuda"
