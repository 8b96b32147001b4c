"""A real scheduler and workers on loopback."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import count

import pytest
from distributed import Client

from support import EDGESHIP, HARBOUR, frames_of, wait_until, write_picture

POISON = """
import os
from edgeship.jobs.job import Job

Job.run = lambda job, frame, run=Job.run: os._exit(9) if "poison" in frame.name else run(job, frame)
"""

# At the exit of each process, two futures that nobody heard: a timer like Dask's, and a real fault.
UNHEARD = """
import asyncio, atexit
from datetime import timedelta
from tornado.locks import Event

async def abandon():
    Event().wait(timedelta(0, 0.001))
    asyncio.Future().set_exception(LookupError("a real fault"))
    await asyncio.sleep(0.01)

def dask_setup(worker):
    atexit.register(lambda: asyncio.run(abandon()))
"""

FRAMES = 10


@pytest.fixture
def frames(tmp_path):
    for n in range(FRAMES):
        write_picture(tmp_path / "in" / f"{n:02}.png", HARBOUR.pixels[n:])
    (tmp_path / "in" / "broken.png").write_text("text")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A function that brings one shared cluster to so many workers.

    It returns a client, and the workers' processes by name. They run in another folder than the
    test, as they would on other machines.
    """
    folder = tmp_path_factory.mktemp("cluster")
    file = folder / "scheduler.json"
    poison = folder / "poison.py"
    poison.write_text(POISON)
    loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    processes = {}
    names = (f"worker{number}" for number in count())

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *loopback, "--scheduler-file", file]
        process = stack.enter_context(subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    def with_workers(wanted):
        alive = [name for name, process in processes.items() if process.poll() is None]
        for name in alive[wanted:]:
            processes[name].kill()
            processes[name].wait()
        del alive[wanted:]
        while len(alive) < wanted:
            name = next(names)
            options = ["--no-nanny", "--nthreads=1", "--preload", poison, "--name", name]
            processes[name] = start("worker", *options)
            alive.append(name)
        wait_until(lambda: addresses_of(client).keys() == set(alive), 90)
        return client, {name: processes[name] for name in alive}

    with ExitStack() as stack:
        start("scheduler", "--port", "0")
        client = stack.enter_context(
            Client(scheduler_file=str(file), timeout=90, set_as_default=False)
        )
        yield with_workers


def addresses_of(client):
    workers = client.scheduler_info()["workers"]
    return {worker["name"]: address for address, worker in workers.items()}


def test_cluster_gives_the_local_reports_also_when_a_worker_is_killed_midway(
    frames, cluster, cli, tmp_path
):
    client, workers = cluster(3)
    address = client.scheduler.address
    local = cli("detect", "in")
    assert cli("detect", "in", "--cluster", address) == local

    name, victim = workers.popitem()
    stopped = addresses_of(client)[name]
    victim.send_signal(signal.SIGSTOP)  # so that it still holds frames when it is killed
    command = [*EDGESHIP, "detect", "in", "--cluster", address]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as run:
        wait_until(lambda: client.processing(workers=[stopped])[stopped])
        victim.kill()
        assert (run.communicate(timeout=120)[0], run.returncode) == (local.out, 1)
    assert len(json.loads(local.out)["features"]) == 3 * FRAMES


def test_frame_that_kills_its_worker_fails_alone(frames, cluster, cli, tmp_path):
    client, workers = cluster(3)
    write_picture(tmp_path / "in" / "05-poison.png", HARBOUR.pixels[:300])
    found = frames_of(cli("detect", "in", "--cluster", client.scheduler.address))
    failed = {name: frame["error"] for name, frame in found.items() if "error" in frame}
    assert (len(found), list(failed)) == (FRAMES + 2, ["in/05-poison.png", "in/broken.png"])
    assert "killed each worker" in failed["in/05-poison.png"]
    assert [worker.poll() for worker in workers.values()].count(9) == 2


def test_reports_so_far_are_kept_when_no_worker_is_left(
    frames, cluster, cli, tmp_path, monkeypatch
):
    client, _ = cluster(2)
    monkeypatch.setattr("edgeship.jobs.cluster._CHECK_EVERY_S", 0.2)
    monkeypatch.setattr("edgeship.jobs.cluster._WORKERS_S", 0.2)
    monkeypatch.setattr("edgeship.jobs.cluster._MOST_TASKS_AHEAD", 0)
    write_picture(tmp_path / "in" / "05-poison.png", HARBOUR.pixels[:300])
    found = frames_of(cli("detect", "in", "--cluster", client.scheduler.address))
    assert (len(found), found["in/04.png"]["ships"]) == (FRAMES + 2, 3)
    assert "was not scanned" in found["in/06.png"]["error"]


def test_jobs_give_the_local_reports(frames, cli):
    local = cli("detect", "in")
    spread = subprocess.run(
        [*EDGESHIP, "detect", "in", "--jobs", "2"], capture_output=True, text=True
    )
    assert (spread.returncode, spread.stdout, spread.stderr) == (local.code, local.out, local.err)


def test_timer_that_runs_out_as_dask_stops_is_not_printed(frames, tmp_path, monkeypatch):
    (tmp_path / "unheard.py").write_text(UNHEARD)
    for part in ("CLIENT", "WORKER"):
        monkeypatch.setenv(f"DASK_DISTRIBUTED__{part}__PRELOAD", "['unheard.py']")
    # One frame leaves one worker idle.
    command = [*EDGESHIP, "detect", "in/00.png", "--jobs", "2"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("LookupError: a real fault") >= 3
    assert "Timeout" not in run.stderr
