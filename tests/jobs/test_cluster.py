"""A real scheduler and workers on loopback."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from distributed import Client

from support import EDGESHIP, HARBOUR, frames_of, wait_until, write_picture

POISON = """
import os
from edgeship.jobs.job import Job

Job.run = lambda job, frame, run=Job.run: os._exit(9) if "poison" in frame.name else run(job, frame)
"""


@pytest.fixture
def frames(tmp_path):
    for n in range(40):
        write_picture(tmp_path / "in" / f"{n:02}.png", HARBOUR.pixels[n:])
    (tmp_path / "in" / "broken.png").write_text("text")


@pytest.fixture
def cluster(tmp_path):
    """Its processes run in another folder, as they would on other machines."""
    file = tmp_path / "scheduler.json"
    (poison := tmp_path / "poison.py").write_text(POISON)
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *common]
            process = stack.enter_context(
                subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [
            start("worker", "--no-nanny", "--nthreads=1", "--preload", poison, "--name", name)
            for name in "abc"
        ]
        with Client(scheduler_file=str(file), timeout=90) as client:
            client.wait_for_workers(3, timeout=90)
            yield client, workers


def test_cluster_gives_the_local_reports_also_when_a_worker_is_killed_midway(
    frames, cluster, cli, tmp_path
):
    client, workers = cluster
    address, local = client.scheduler.address, cli("detect", "in")
    assert cli("detect", "in", "--cluster", address) == local

    addresses = {w["name"]: at for at, w in client.scheduler_info()["workers"].items()}
    stopped = addresses["a"]
    workers[0].send_signal(signal.SIGSTOP)  # so that it still holds frames when it is killed
    command = [*EDGESHIP, "detect", "in", "--cluster", address]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as run:
        wait_until(lambda: client.processing(workers=[stopped])[stopped])
        workers[0].kill()
        assert (run.communicate(timeout=120)[0], run.returncode) == (local.out, 1)
    assert len(json.loads(local.out)["features"]) == 120


def test_frame_that_kills_its_worker_fails_alone(frames, cluster, cli, tmp_path):
    client, workers = cluster
    write_picture(tmp_path / "in" / "05-poison.png", HARBOUR.pixels[:300])
    found = frames_of(cli("detect", "in", "--cluster", client.scheduler.address))
    failed = {name: frame["error"] for name, frame in found.items() if "error" in frame}
    assert (len(found), list(failed)) == (42, ["in/05-poison.png", "in/broken.png"])
    assert "killed each worker" in failed["in/05-poison.png"]
    assert [worker.poll() for worker in workers].count(9) == 2


def test_reports_so_far_are_kept_when_no_worker_is_left(
    frames, cluster, cli, tmp_path, monkeypatch
):
    client, workers = cluster
    monkeypatch.setattr("edgeship.jobs.cluster._CONNECT_S", 2)
    monkeypatch.setattr("edgeship.jobs.cluster._WORKERS_S", 2)
    monkeypatch.setattr("edgeship.jobs.cluster._AHEAD", 0)
    workers[0].kill()
    write_picture(tmp_path / "in" / "05-poison.png", HARBOUR.pixels[:300])
    found = frames_of(cli("detect", "in", "--cluster", client.scheduler.address))
    assert (len(found), found["in/04.png"]["ships"]) == (42, 3)
    assert "was not scanned" in found["in/06.png"]["error"]


def test_jobs_give_the_local_reports(frames, cli):
    local = cli("detect", "in")
    spread = subprocess.run(
        [*EDGESHIP, "detect", "in", "--jobs", "2"], capture_output=True, text=True
    )
    assert (spread.returncode, spread.stdout, spread.stderr) == (local.code, local.out, local.err)
