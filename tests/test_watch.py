import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from edgeship.reports.reading import read_report
from edgeship.station.jobs import Job
from edgeship.station.ledger import Ledger
from edgeship.station.watcher import LEDGER
from support import EDGESHIP, HARBOUR, wait_until, write_picture, write_raster


@pytest.fixture
def once(cli):
    """Gives the exit code and the frames that were worked on, by what became of them."""

    def run(*options):
        ran = cli("watch", "in", "-o", "out", "--once", "--settle", "0.1", *options)
        events = map(json.loads, ran.err.splitlines())
        return ran.code, {event["frame"]: event["event"] for event in events if "frame" in event}

    return run


def reports(outbox):
    return {
        str(p.relative_to(outbox)): len(read_report(p)[0].detections)
        for p in outbox.rglob("*.geojson")
    }


def status(outbox):
    return (
        json.loads((outbox / "status.json").read_text())
        if (outbox / "status.json").exists()
        else {}
    )


@contextmanager
def watcher(folder, *options):
    (folder / "in").mkdir(exist_ok=True)
    command = [*EDGESHIP, "watch", "in", "-o", "out", "--engine", "native", *options]
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(command, cwd=folder, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def test_reports_mirror_the_inbox_and_a_corrupt_file_stops_nothing(once, tmp_path):
    write_raster(tmp_path / "in" / "a" / "x.tif")
    write_picture(tmp_path / "in" / "x.png")
    for name in ("broken.tif", "notes.txt", ".x.tif.part", "x_udm2.tif"):
        (tmp_path / "in" / name).write_text("not a picture")
    before = {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in (tmp_path / "in").rglob("*.*")}
    assert once() == (1, {"a/x.tif": "done", "x.png": "done", "broken.tif": "failed"})
    assert reports(tmp_path / "out") == {"a/x.tif.geojson": 3, "x.png.geojson": 3}
    assert before == {
        p: (p.stat().st_mtime_ns, p.read_bytes()) for p in (tmp_path / "in").rglob("*.*")
    }
    assert status(tmp_path / "out")["counts"] == {"done": 2, "partial": 0, "failed": 1}
    with closing(sqlite3.connect(tmp_path / "out" / ".ledger.sqlite")) as ledger:
        (reason,) = ledger.execute("SELECT reason FROM frames WHERE status = 'failed'").fetchone()
    assert "broken.tif is not an image" in reason


def test_frame_is_done_again_only_when_it_or_the_options_change(once, tmp_path):
    path = write_picture(tmp_path / "in" / "x.png")
    done = (0, {"x.png": "done"})
    assert (once(), once()) == (done, (0, {}))
    os.utime(path, (1, 1))
    assert once("--threads", "1") == (0, {})
    write_picture(path, HARBOUR.pixels[:200])
    os.utime(path, (1, 1))
    assert (once(), reports(tmp_path / "out")) == (done, {"x.png.geojson": 2})
    assert (once("--threshold", "0.3"), once()) == (done, done)
    path.with_suffix(".pgw").write_text("2.7e-5\n0\n0\n-2.7e-5\n10\n0\n")
    assert once() == done
    assert read_report(tmp_path / "out" / "x.png.geojson")[0].detections[0].lon > 10


def test_report_that_another_model_replaces_is_kept(once, tmp_path):
    write_picture(tmp_path / "in" / "a" / "x.png")
    once()
    (report := tmp_path / "out" / "a" / "x.png.geojson").write_text("as the analyst left it")
    assert once("--model", "planes") == (0, {"a/x.png": "done"})
    (kept,) = (tmp_path / "out" / ".earlier" / "a").glob("x.png.geojson.*")
    assert (kept.read_text(), len(read_report(report))) == ("as the analyst left it", 1)


def test_frame_stays_pending_while_the_disk_is_full(once, tmp_path, monkeypatch):
    write_picture(tmp_path / "in" / "x.png")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", full_disk)
        assert (once(), reports(tmp_path / "out")) == ((1, {"x.png": "pending"}), {})
    assert once() == (0, {"x.png": "done"})


def test_tomorrows_ais_file_does_not_undo_todays_reports(once, tmp_path):
    write_picture(tmp_path / "in" / "x.png")
    for name in ("today.csv", "tomorrow.csv"):
        (tmp_path / name).write_text("MMSI,Time,Lat,Lon\n")
    assert once("--ais", "today.csv") == (0, {"x.png": "done"})
    assert once("--ais", "tomorrow.csv") == (0, {})


def test_frame_that_failed_is_tried_again_when_touched(once, tmp_path):
    write_raster(tmp_path / "in" / "x.vrt", driver="GTiff")
    assert (once(), once()) == ((1, {"x.vrt": "failed"}), (0, {}))
    (tmp_path / "in" / "x.vrt").touch()
    assert once() == (1, {"x.vrt": "failed"})


def test_pictures_in_an_outbox_inside_the_inbox_are_not_taken_for_frames(cli, tmp_path):
    write_picture(tmp_path / "in" / "x.png")
    for _ in range(2):
        cli(
            "watch",
            "in",
            "-o",
            "in/out",
            "--chips",
            "in/chips",
            "--once",
            "--settle",
            "0",
            "--format",
            "png",
        )
    assert len(list((tmp_path / "in").rglob("*.png"))) == 5
    assert cli("watch", "in", "-o", "in", "--once").code == 2


@pytest.mark.parametrize("write", [write_raster, write_picture])
def test_file_written_in_two_halves_with_a_pause_gives_one_right_report(tmp_path, write):
    name = "x.tif" if write is write_raster else "x.png"
    data, log = write(tmp_path / name).read_bytes(), tmp_path / "log"
    with watcher(tmp_path, "--settle", "0.1") as process:
        wait_until(lambda: status(tmp_path / "out"))
        with (tmp_path / "in" / name).open("wb", buffering=0) as file:
            file.write(data[: len(data) // 2])
            time.sleep(1.5)
            assert reports(tmp_path / "out") == {}
            file.write(data[len(data) // 2 :])
        wait_until(lambda: '"done"' in log.read_text())
        second = subprocess.run(
            [*EDGESHIP, "watch", "in", "-o", "out"], cwd=tmp_path, capture_output=True
        )
        process.send_signal(signal.SIGTERM)
        assert (process.wait(30), second.returncode) == (0, 2)
    assert reports(tmp_path / "out") == {f"{name}.geojson": 3}
    assert (log.read_text().count('"done"'), status(tmp_path / "out")["state"]) == (1, "stopped")


@pytest.mark.parametrize(
    ("frames", "kills"), [(120, 4), pytest.param(1000, 20, marks=pytest.mark.long)]
)
def test_burst_ends_as_one_whole_report_a_frame_however_often_it_is_killed(tmp_path, frames, kills):
    rng, source, log = random.Random(0), write_picture(tmp_path / "x.png"), tmp_path / "log"
    for n in range(frames):
        (tmp_path / "in" / str(n % 7)).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tmp_path / "in" / str(n % 7) / f"{n}.png")
    for kill in range(1, kills + 1):
        with watcher(tmp_path, "--settle", "0"):
            wait_until(lambda: log.read_text().count('"done"') >= kill * frames // (2 * kills))  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
    with watcher(tmp_path, "--once", "--settle", "0") as process:
        assert process.wait(300) == 0
    assert reports(tmp_path / "out") == {f"{n % 7}/{n}.png.geojson": 3 for n in range(frames)}
    assert not list((tmp_path / "out").rglob("*.part"))
    done = [
        event["frame"]
        for event in map(json.loads, log.read_text().splitlines())
        if "ships" in event
    ]
    assert len(done) == len(set(done)) >= frames - kills


@pytest.mark.parametrize(("crashed", "at_once"), [(False, 2), (True, 1)])
def test_files_are_scanned_in_pairs_unless_they_were_under_way_in_a_crash(
    once, tmp_path, monkeypatch, crashed, at_once
):
    (tmp_path / "out").mkdir()
    with closing(Ledger(tmp_path / "out" / LEDGER, "")) as ledger:
        for name in ("a.tif", "b.tif"):
            write_raster(tmp_path / "in" / name)
            if crashed:
                ledger.begin(Path(name))
    time.sleep(0.2)  # so that both have settled at the first look
    run, under_way, counts, company = Job.run, set(), [], threading.Barrier(2)

    def counted(job, location, progress):
        under_way.add(location)
        with suppress(threading.BrokenBarrierError):
            company.wait(0.5 if crashed else 30)
        counts.append(len(under_way))
        result = run(job, location, progress)
        under_way.remove(location)
        return result

    monkeypatch.setattr(Job, "run", counted)
    assert once("--threads", "2") == (0, {"a.tif": "done", "b.tif": "done"})
    assert max(counts) == at_once
