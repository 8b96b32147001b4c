"""Many small files, shared among processes.

A small frame spends most of its time in Python, so threads would only wait for each other.
"""

import multiprocessing
import os
import signal
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Thread

from edgeship.ahead import mapped_on
from edgeship.engines import CPU_ENGINES
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.deliveries.names import is_index
from edgeship.reports.records import Provenance
from edgeship.scan.scanner import Progress
from edgeship.station.jobs import Job, Result

# A process takes as long to start as about this many such frames take to scan.
_FRAMES_A_PROCESS, _MOST_PROCESSES, _FRAMES_A_TASK = 250, 16, 16
_SMALL_BYTES = 1_000_000


def run_all(
    job: Job, locations: Sequence[Location], progress: Progress
) -> Generator[Result, None, None]:
    """As `Job.run_all`, in several processes where that pays."""
    finder, done = job.finder, 0
    count = min(finder.threads, len(locations) // _FRAMES_A_PROCESS, _MOST_PROCESSES)
    if count > 1 and finder.provenance.engine in CPU_ENGINES and all(map(_is_small, locations)):
        alone = replace(job, settings=tuple({**dict(job.settings), "threads": 1}.items()))
        with closing(_in_processes(alone, finder.provenance, locations, count)) as results:
            for result in results:
                done += 1
                yield result
    rest, total = locations[done:], len(locations)
    yield from job.run_all(rest, lambda share: progress((done + share * len(rest)) / total))


def _in_processes(
    job: Job, provenance: Provenance, locations: Sequence[Location], count: int
) -> Generator[Result, None, None]:
    """It ends early if a process cannot start, dies, or finds that the model has been replaced."""
    tasks = [
        locations[start : start + _FRAMES_A_TASK]
        for start in range(0, len(locations), _FRAMES_A_TASK)
    ]
    try:
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _prepare)
        work = partial(_work, job, provenance)
        with closing(mapped_on(pool, work, tasks, ahead=4 * count)) as parts:
            for results in parts:
                if not results:
                    return
                yield from results
    except (BrokenExecutor, OSError):
        return


def _is_small(location: Location) -> bool:
    if not location.path or location.tiles or is_index(location.file_name):
        return False
    try:
        if location.member:
            return location.zip_member().info.file_size <= _SMALL_BYTES
        return location.path.stat().st_size <= _SMALL_BYTES
    except OSError:
        return True  # it will fail at once


def _prepare() -> None:
    """A worker leaves the GPU and Ctrl-C to its parent, and ends when that does."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    Thread(target=wait, daemon=True).start()


def _work(job: Job, provenance: Provenance, locations: Sequence[Location]) -> list[Result]:
    return list(map(job.run, locations)) if job.finder.provenance == provenance else []
