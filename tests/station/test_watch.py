import errno
import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import batched
from pathlib import Path
from unittest.mock import Mock

import pytest
import rasterio.shutil
from affine import Affine
from prometheus_client.parser import text_string_to_metric_families

from edgeship import Detector
from edgeship.bundle import file_sha256
from edgeship.errors import AreaError, OutputError
from edgeship.jobs.job import Job
from edgeship.reports.reading import read_report
from edgeship.station.ledger import LEDGER, Ledger
from support import EDGESHIP, HARBOUR, UTM, utm_transform, wait_until, write_picture, write_raster

AREA = json.dumps(
    {
        "type": "Polygon",
        "coordinates": [[[-123, 37], [-122, 37], [-122, 38], [-123, 38], [-123, 37]]],
    }
)
FORMAT_1 = """
PRAGMA journal_mode = WAL;
CREATE TABLE frames (
    path BLOB PRIMARY KEY, setup TEXT, content TEXT, stamp TEXT,
    status TEXT NOT NULL DEFAULT 'pending', ships INTEGER, reason TEXT,
    attempts INTEGER NOT NULL DEFAULT 0, finished TEXT
);
PRAGMA user_version = 1;
"""


@pytest.fixture
def once(cli):
    """Runs `watch --once`, and returns its exit code and what became of each frame."""

    def run(*options):
        ran = cli("watch", "in", "-o", "out", "--once", "--settle=0", *options)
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


def events(folder, kind):
    """Returns the events of one kind from the log of `watcher`, but not an unfinished line."""
    lines = (folder / "log").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["event"] == kind]


@contextmanager
def watcher(folder, *options):
    """Runs a watcher in a process of its own, which polls its inbox more often than usual."""
    code = (
        "from edgeship.cli import main; from edgeship.station import backlog, watcher;"
        "backlog._POLL_S = watcher._SLEEP_S = 0.02; main()"
    )
    (folder / "in").mkdir(exist_ok=True)
    command = [sys.executable, "-c", code, "watch", "in", "-o", "out", "--engine=native", *options]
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


def test_once_waits_for_a_file_to_settle(once, tmp_path):
    path = write_picture(tmp_path / "in" / "x.png")
    assert once("--settle=0.4") == (0, {"x.png": "done"})
    assert (tmp_path / "out" / "x.png.geojson").stat().st_mtime - path.stat().st_ctime > 0.39


def earlier(outbox):
    return {path.read_bytes() for path in (outbox / ".earlier").rglob("*") if path.is_file()}


def test_frame_is_done_again_only_when_it_changes(once, tmp_path):
    path = write_picture(tmp_path / "in" / "x.png")
    done = (0, {"x.png": "done"})
    assert (once(), once()) == (done, (0, {}))
    first = (tmp_path / "out" / "x.png.geojson").read_bytes()
    os.utime(path, (1, 1))
    assert once("--threshold", "0.3") == (0, {})
    write_picture(path, HARBOUR.pixels[:200])
    os.utime(path, (1, 1))
    assert (once(), reports(tmp_path / "out")) == (done, {"x.png.geojson": 2})
    assert earlier(tmp_path / "out") == {first}
    path.with_suffix(".pgw").write_text("2.7e-5\n0\n0\n-2.7e-5\n10\n0\n")
    assert once() == done
    path.with_suffix(".pgw").unlink()  # as when the inbox is cleared, file by file
    assert once() == (0, {})
    assert read_report(tmp_path / "out" / "x.png.geojson")[0].detections[0].lon > 10


def test_new_model_is_for_new_frames_and_redoing_old_ones_loses_nothing(once, tmp_path):
    write_picture(tmp_path / "in" / "a" / "x.png")
    once("--chips", "chips")
    chips = {path.read_bytes() for path in (tmp_path / "chips").rglob("*.png")}
    (report := tmp_path / "out" / "a" / "x.png.geojson").write_text("as the analyst left it")
    write_picture(tmp_path / "in" / "y.png")
    planes = ("--model", "planes", "--chips", "chips")
    assert once(*planes) == (0, {"y.png": "done"})
    assert report.read_text() == "as the analyst left it"
    assert (once(*planes, "--redo"), once(*planes, "--redo")) == ((0, {"a/x.png": "done"}), (0, {}))
    assert read_report(report)[0].provenance.model == "planes"
    assert earlier(tmp_path / "out") == {b"as the analyst left it"}
    assert (len(chips), earlier(tmp_path / "chips")) == (3, chips)
    assert (
        len(list((tmp_path / "chips" / "a").iterdir()))
        == reports(tmp_path / "out")["a/x.png.geojson"]
    )


def test_two_inboxes_share_an_outbox_and_a_moved_inbox_is_not_redone(once, cli, tmp_path):
    write_picture(tmp_path / "in" / "x.png")
    write_picture(tmp_path / "other" / "x.png", HARBOUR.pixels[:200])
    for _ in range(2):
        once()
        cli("watch", "other", "-o", "out", "--once", "--settle=0")
    shutil.copytree(tmp_path / "in", tmp_path / "moved")
    (tmp_path / "other").rename(tmp_path / "renamed")
    for inbox in ("moved", "renamed"):
        assert '"event": "done"' not in cli("watch", inbox, "-o", "out", "--once", "--settle=0").err
    (apart,) = set(counts := reports(tmp_path / "out")) - {"x.png.geojson"}
    assert (counts["x.png.geojson"], counts[apart], earlier(tmp_path / "out")) == (3, 2, set())
    assert read_report(tmp_path / "out" / apart)[0].frame == apart.removesuffix(".geojson")


def test_watchers_do_not_scan_each_others_pictures(cli, tmp_path):
    write_picture(tmp_path / "in" / "x.png")
    for outbox in ("in/a", "in/b") * 2:
        cli("watch", "in", "-o", outbox, "--once", "--settle=0", "--format=png")
    assert len(list((tmp_path / "in").rglob("*.png"))) == 3
    ran = cli("watch", "in/a", "-o", "in/c", "--once", "--format=png")
    assert (ran.code, "a watcher's pictures" in ran.err) == (2, True)


def test_several_formats_and_settings_from_the_environment(cli, tmp_path, monkeypatch):
    write_picture(tmp_path / "in box" / "x.png")
    settings = {"INBOX": "in box", "OUTPUT": "out: a box", "FORMAT": "csv,html geojson"}
    for name, value in (settings | {"ONCE": "1", "SETTLE": "0", "MIN_LENGTH": "250"}).items():
        monkeypatch.setenv(f"EDGESHIP_WATCH_{name}", value)
    assert cli("watch").code == cli("watch", "-o", "out", "--format=kml", "--format=png").code == 0
    assert reports(tmp_path / "out: a box") == {"x.png.geojson": 1}
    for outbox, endings in {"out: a box": "csv geojson html", "out": "kml png"}.items():
        found = sorted(path.suffix[1:] for path in (tmp_path / outbox).glob("x.png.*"))
        assert found == endings.split()


def killed_at(function, folder, *options):
    code = (
        "import os; from unittest.mock import patch; from edgeship.cli import main;"
        f"patch({function!r}, lambda *_: os._exit(9)).start(); main()"
    )
    command = [sys.executable, "-c", code, "watch", "in", "-o", "out", "--once", "--settle=0"]
    assert subprocess.run([*command, *options], cwd=folder, capture_output=True).returncode == 9


@pytest.mark.parametrize("step", ["ledger.Ledger.finish", "outbox.Outbox.publish"])
def test_kill_at_any_step_leaves_one_report_by_one_model(once, tmp_path, step):
    write_picture(tmp_path / "in" / "x.png")
    killed_at(f"edgeship.station.{step}", tmp_path)
    assert reports(tmp_path / "out") == {}
    once("--model", "ships-fast")
    (report,) = read_report(tmp_path / "out" / "x.png.geojson")
    assert report.provenance.model == ("ships-fast" if "finish" in step else "ships")
    assert (earlier(tmp_path / "out"), list((tmp_path / "out").glob(".edgeship*"))) == (set(), [])


def test_outbox_of_format_1_opens_and_only_what_failed_is_done_again(once, tmp_path):
    rows = []
    for name, state in {"a.png": "done", "moved.png": "done", "b.png": "failed"}.items():
        stat = (path := write_picture(tmp_path / "in" / name)).stat()
        stamp = f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns + (name == 'moved.png')}"
        rows.append((name.encode(), file_sha256(path), stamp, state))
    (tmp_path / "out").mkdir()
    with closing(sqlite3.connect(tmp_path / "old.sqlite", isolation_level=None)) as old:
        old.executescript(FORMAT_1)
        old.executemany("INSERT INTO frames VALUES (?, 'old', ?, ?, ?, 3, NULL, 0, '2026')", rows)
        for ending in ("", "-wal"):  # as a watcher leaves it that is killed
            shutil.copy(tmp_path / f"old.sqlite{ending}", tmp_path / "out" / f"{LEDGER}{ending}")
    assert once() == (0, {"b.png": "done"})
    assert status(tmp_path / "out")["counts"] == {"done": 3, "partial": 0, "failed": 0}
    with closing(sqlite3.connect(tmp_path / "out" / LEDGER)) as ledger:
        assert ledger.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        query = "SELECT setup, ships, finished FROM frames WHERE path = ?"
        assert ledger.execute(query, [b"a.png"]).fetchone() == ("old", 3, "2026")


def test_frame_that_failed_is_tried_with_new_options(once, tmp_path):
    write_raster(tmp_path / "in" / "x.tif", crs=None)
    assert (once(), once()) == ((1, {"x.tif": "failed"}), (0, {}))
    assert once("--crs", UTM) == (0, {"x.tif": "done"})


@pytest.mark.parametrize(
    "fault",
    [OSError(errno.ESTALE, "Stale file handle"), MemoryError(), AreaError("aoi.json is gone")],
    ids=repr,
)
def test_fault_outside_the_frame_is_tried_again(once, tmp_path, monkeypatch, fault):
    write_picture(tmp_path / "in" / "x.png")
    with monkeypatch.context() as patch:
        patch.setattr(Detector, "detect", Mock(side_effect=fault))
        assert once() == (1, {"x.png": "pending"})
    assert once() == (0, {"x.png": "done"})


def test_vrt_of_a_server_that_is_down_is_tried_again(once, tmp_path, site):
    source = write_raster(tmp_path / "scene.tif")
    (tmp_path / "in").mkdir()
    rasterio.shutil.copy(source, vrt := tmp_path / "in" / "x.vrt", driver="VRT")
    vrt.write_text(vrt.read_text().replace(str(source), f"/vsicurl/{site.url}/late.tif"))
    assert once() == (1, {"x.vrt": "pending"})
    source.rename(tmp_path / "late.tif")
    with watcher(tmp_path, "--once", "--settle=0") as process:
        assert (process.wait(60), reports(tmp_path / "out")) == (0, {"x.vrt.geojson": 3})


def test_frames_wait_for_a_file_of_areas_that_is_gone_or_half_written(tmp_path):
    (area := tmp_path / "aoi.geojson").write_text(AREA)
    with watcher(tmp_path, "--settle=0", "--aoi", area):
        wait_until(lambda: status(tmp_path / "out"))
        area.unlink()
        write_raster(tmp_path / "x.tif").rename(tmp_path / "in" / "x.tif")
        wait_until(lambda: len(events(tmp_path, "pending")) == 1)
        area.write_text(AREA[:40])
        wait_until(lambda: len(events(tmp_path, "pending")) == 2)
        area.write_text(AREA)
        wait_until(lambda: events(tmp_path, "done"))
    assert (reports(tmp_path / "out"), events(tmp_path, "failed")) == ({"x.tif.geojson": 3}, [])


def test_late_tile_makes_one_report_of_the_scene(once, tmp_path):
    write_raster(tmp_path / "in" / "x_R1C1.tif", HARBOUR.pixels[:200])
    once()
    first = (tmp_path / "out" / "x_R1C1.tif.geojson").read_bytes()
    lower = utm_transform() @ Affine.translation(0, 200)
    write_raster(tmp_path / "in" / "x_R2C1.tif", HARBOUR.pixels[200:], transform=lower)
    assert once() == (0, {"x_R1C1.tif": "superseded", "x_RnCn.tif": "done"})
    assert reports(tmp_path / "out") == {"x_RnCn.tif.geojson": 3}
    assert earlier(tmp_path / "out") == {first}
    (tmp_path / "in" / "x_R1C1.tif").unlink()
    assert once() == (0, {})


def test_redo_in_another_format_retires_the_old_reports(once, tmp_path):
    write_picture(tmp_path / "in" / "x.png")
    once()
    first = (tmp_path / "out" / "x.png.geojson").read_bytes()
    once("--redo", "--format=csv")
    assert (reports(tmp_path / "out"), earlier(tmp_path / "out")) == ({}, {first})


def test_kill_while_a_report_is_replaced_loses_neither(once, tmp_path):
    write_picture(tmp_path / "in" / "x.png")
    once()
    first = (tmp_path / "out" / "x.png.geojson").read_bytes()
    killed_at("edgeship.station.outbox.sync_folder", tmp_path, "--redo", "--model=ships-fast")
    assert (reports(tmp_path / "out"), once()) == ({}, (0, {}))
    assert read_report(tmp_path / "out" / "x.png.geojson")[0].provenance.model == "ships-fast"
    assert earlier(tmp_path / "out") == {first}


def test_name_that_is_too_long_for_a_report_fails_alone(once, tmp_path):
    for name in ("x" * 246, "y"):
        write_picture(tmp_path / "in" / f"{name}.png")
    assert (once(), once()) == ((1, {"x" * 246 + ".png": "failed", "y.png": "done"}), (0, {}))


def test_faults_in_writing_do_not_count_as_crashes(once, tmp_path, monkeypatch):
    write_picture(tmp_path / "in" / "x.png")
    monkeypatch.setattr("edgeship.station.processor._MOST_CRASHES", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "finish", Mock(side_effect=OutputError("The disk is full.")))
        assert once() == (1, {"x.png": "pending"})
    assert once() == (0, {"x.png": "done"})


@pytest.mark.parametrize("name", ["x_RPC.TXT", "x.RPB", "x.IMD", "x.tif.aux.xml"])
def test_late_sidecar_has_the_frame_done_again(once, tmp_path, name):
    write_raster(tmp_path / "in" / "x.tif")
    once()
    (tmp_path / "in" / name).write_text("\n")
    assert list(once()[1]) == ["x.tif"]


@pytest.mark.parametrize("step", ["scan.detector.Detector.detect", "reports.geojson._features"])
def test_bug_fails_its_frame_with_a_traceback(cli, tmp_path, monkeypatch, step):
    write_picture(tmp_path / "in" / "x.png")
    monkeypatch.setattr(f"edgeship.{step}", Mock(side_effect=KeyError("a bug")))
    log = cli("watch", "in", "-o", "out", "--once", "--settle=0").err
    _, failed, stopped = map(json.loads, log.splitlines())
    assert (failed["event"], stopped["event"]) == ("failed", "stopped")
    assert "a bug in edgeship" in failed["reason"]
    assert failed["traceback"].startswith("Traceback")


def test_bug_in_the_watcher_itself_is_an_event_and_stops_it(cli, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    monkeypatch.setattr("edgeship.station.backlog.list_inbox", Mock(side_effect=KeyError("a bug")))
    ran = cli("watch", "in", "-o", "out")
    bug = json.loads(ran.err.splitlines()[-1])
    assert (ran.code, bug["event"], status(tmp_path / "out")["state"]) == (70, "bug", "stopped")
    assert "KeyError: 'a bug'" in bug["traceback"]


def test_watcher_ends_if_its_outbox_is_moved(tmp_path):
    with watcher(tmp_path) as process:
        wait_until(lambda: status(tmp_path / "out"))
        (tmp_path / "out").rename(tmp_path / "archive")
        assert process.wait(30) == 1
    assert "has been moved" in (tmp_path / "log").read_text()


def test_stalled_log_holds_up_neither_the_work_nor_sigterm(tmp_path):
    for number in range(40):
        write_picture(tmp_path / "in" / f"{number:0100}.png", HARBOUR.pixels[:80, :80])
    command = [*EDGESHIP, "watch", "in", "-o", "out", "--settle=0"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, pipesize=4096) as process:
        try:
            wait_until(lambda: len(list((tmp_path / "out").glob("*.geojson"))) == 40)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_metrics_are_served_on_loopback_and_a_hang_up_stops_it_cleanly(tmp_path):
    write_picture(tmp_path / "in" / "x.png")
    (tmp_path / "in" / "broken.png").write_text("text")
    with watcher(tmp_path, "--settle=0", "--metrics", "0") as process:
        wait_until(lambda: events(tmp_path, "done"))
        host, port = events(tmp_path, "started")[0]["metrics"].split(":")
        with closing(HTTPConnection(host, int(port))) as server:
            server.request("GET", "/metrics")
            families = text_string_to_metric_families(server.getresponse().read().decode())
        samples = [sample for family in families for sample in family.samples]
        process.send_signal(signal.SIGHUP)
        assert (process.wait(30), status(tmp_path / "out")["state"]) == (0, "stopped")
    values = {(s.name.removeprefix("edgeship_"), s.labels.get("status")): s.value for s in samples}
    assert (host, values["frames_total", "done"], values["frames_total", "failed"]) == (
        "127.0.0.1",
        1,
        1,
    )
    assert (values["backlog_frames", None], values["latency_seconds_count", None]) == (0, 1)
    assert [s.labels["engine"] for s in samples if s.name == "edgeship_engine_info"] == ["native"]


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
            "--chips=in/chips",
            "--once",
            "--settle=0",
            "--format=png",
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
            wait_until(lambda: events(tmp_path, "pending") or events(tmp_path, "failed"))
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
    ("frames", "kills"), [(80, 4), pytest.param(2000, 40, marks=pytest.mark.long)]
)
def test_soak_ends_with_one_whole_report_a_frame_and_none_written_over(tmp_path, frames, kills):
    """Each life of the watcher has the other model than the last. In one of four the file of areas
    vanishes for a while, and in another no file can grow, as on a full disk."""
    rng, source, outbox = random.Random(0), write_raster(tmp_path / "x.tif"), tmp_path / "out"
    (area := tmp_path / "aoi.geojson").write_text(AREA)
    names, seen = [f"{n % 7}/{n}.tif" for n in range(frames)], {}

    def deliver(batch):
        for name in batch:
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copy(source, tmp_path / "part")).rename(tmp_path / "in" / name)

    def published():
        for file in outbox.glob("*/*.geojson"):
            identity = file.stat().st_ino, file.stat().st_mtime_ns
            assert seen.setdefault(file, identity) == identity
        return len(seen)

    for life, batch in enumerate(batched(names, frames // kills)):
        model = ("ships", "ships-fast")[life % 2]
        goal = published() + rng.randint(2, len(batch) // 2)
        deliver(batch)
        with watcher(tmp_path, "--settle=0", "--model", model, "--aoi", area) as process:
            wait_until(lambda: published() >= goal)  # noqa: B023
            if life % 4 == 1:
                area.unlink()
            if life % 4 == 2:
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (600, resource.RLIM_INFINITY))
            if life % 4 in (1, 2):
                time.sleep(0.5)  # so that it meets the fault
            time.sleep(rng.uniform(0, 0.1))
            assert process.poll() is None
        area.write_text(AREA)
    with watcher(tmp_path, "--once", "--settle=0", "--aoi", area) as process:
        assert process.wait(600) == 0
    assert (published(), earlier(outbox)) == (frames, set())
    assert reports(outbox) == {f"{name}.geojson": 3 for name in names}
    assert {read_report(file)[0].provenance.model for file in seen} == {"ships", "ships-fast"}
    assert not list(outbox.rglob(".edgeship*"))
    done = [event["frame"] for event in events(tmp_path, "done")]
    assert (len(done), events(tmp_path, "failed")) == (len(set(done)), [])


@pytest.mark.parametrize(("crashed", "at_once"), [(False, 2), (True, 1)])
def test_files_are_scanned_in_pairs_unless_they_were_under_way_in_a_crash(
    once, tmp_path, monkeypatch, crashed, at_once
):
    (tmp_path / "out").mkdir()
    with closing(Ledger(tmp_path / "out" / LEDGER, tmp_path / "in")) as ledger:
        for name in ("a.tif", "b.tif"):
            write_raster(tmp_path / "in" / name)
            if crashed:
                ledger.begin(Path(name), Path(name), None)
    run = Job.run
    under_way, counts = set(), []
    company = threading.Barrier(2)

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
