"""Scanning many small files in worker processes.

A small frame spends most of its time in Python, so threads would only wait for each other. The
frames are dealt out in turn, and each worker sends its results down a pipe of its own. A full pipe
makes it wait, so results do not pile up, and a worker that dies harms no other.
"""

import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import batched, cycle, islice
from multiprocessing.connection import Connection
from pathlib import Path

from edgeship.console import say
from edgeship.engines import CPU_ENGINES
from edgeship.errors import EdgeshipError
from edgeship.frames.deliveries.archives import READ_ERRORS
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.deliveries.names import is_index
from edgeship.frames.options import as_paths
from edgeship.jobs.job import Job
from edgeship.reports.records import Report

_FRAMES_A_PROCESS = 250  # which take about as long to scan as a process takes to start
_MOST_PROCESSES = 16  # the parent could not write the reports of more
_FRAMES_A_BATCH = 16  # to wake the parent less often; pictures are large, and go one by one
_SMALL_BYTES = 1_000_000  # a larger file may need much memory in each worker
# Slower frames spend their time in native code, which threads share well, and may pay for a GPU.
_QUICK_S, _TRIAL_FRAMES = 0.025, 7
_OWN_DESCRIPTORS = ("/dev/fd/", "/dev/std", "/proc/")


def run_if_worthwhile(job: Job, locations: Sequence[Location]) -> Generator[Report, None, None]:
    """Yields the reports of the first frames, and leaves the rest to the caller.

    It yields none unless there are many small files. It then times a few trial frames in this
    process and, if they were quick, has workers scan the others.
    """
    count = min(job.predictor.threads, len(locations) // _FRAMES_A_PROCESS, _MOST_PROCESSES)
    areas = as_paths(job.options.aoi) + as_paths(job.options.exclude)
    if not (count > 1 and all(map(_opens_anywhere, areas)) and all(map(_is_small_file, locations))):
        return
    times_s = []
    for location in locations[:_TRIAL_FRAMES]:
        started = time.process_time()
        report = job.run(location)
        times_s.append(time.process_time() - started)
        yield report
    if statistics.median(times_s) > _QUICK_S or job.predictor.provenance.engine not in CPU_ENGINES:
        return
    try:
        yield from _from_workers(job, locations[_TRIAL_FRAMES:], count)
    except (EOFError, OSError):
        say("A worker process ended early, so the other frames are scanned in this one.")


def _from_workers(
    job: Job, locations: Sequence[Location], count: int
) -> Generator[Report, None, None]:
    one_thread_job = replace(job, settings=replace(job.settings, threads=1))
    batches = list(batched(locations, 1 if job.pictures else _FRAMES_A_BATCH))
    with ExitStack() as stack:
        pipes = [stack.enter_context(_start_worker()) for _ in range(count)]
        for first, pipe in enumerate(pipes):
            pipe.send((one_thread_job, job.predictor.provenance, batches[first::count]))
        for pipe in islice(cycle(pipes), len(batches)):
            yield from pipe.recv()


def _start_worker() -> Connection:
    """Starts a worker, and returns the pipe to it. The worker ends when that is closed."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    # The worker inherits this, and so leaves Ctrl-C to its parent even while it starts.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with theirs:
            context.Process(target=_work, args=(theirs,)).start()
    finally:
        signal.signal(signal.SIGINT, handler)
    return ours


def _work(pipe: Connection) -> None:
    """Runs a worker. It ends silently at any fault, since its parent then does the work."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def stop_if_closed(_: float) -> None:
        if pipe.poll():
            raise InterruptedError

    with suppress(EOFError, OSError, MemoryError, EdgeshipError):
        job, provenance, batches = pipe.recv()
        if job.predictor.provenance == provenance:  # or else the model has been replaced
            for batch in batches:
                pipe.send([job.run(location, stop_if_closed) for location in batch])


def _is_small_file(location: Location) -> bool:
    if not location.path or location.tiles or location.product or is_index(location.file_name):
        return False
    try:
        if not _opens_anywhere(location.path):
            return False
        if location.member:
            return location.zip_member().info.file_size <= _SMALL_BYTES
        return location.path.stat().st_size <= _SMALL_BYTES
    except READ_ERRORS:
        return True  # it will fail at once


def _opens_anywhere(path: Path) -> bool:
    """Whether another process would read the same data there, unlike at `<(command)` or a FIFO."""
    return not (str(path).startswith(_OWN_DESCRIPTORS) or path.is_fifo())
