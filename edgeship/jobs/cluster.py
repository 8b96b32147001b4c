"""Scanning frames on Dask workers. It needs the `cluster` extra.

When a worker dies, Dask blames every task that it held, also those that only waited there. So each
task leaves a mark on the scheduler while it runs. A task that finds its own mark was running in a
death, and is tried once more with no other beside it.
"""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, cast
from uuid import uuid4

from distributed import Client, Event, KilledWorker, LocalCluster, wait

from edgeship.bundle import load_bundle
from edgeship.engines import thread_count
from edgeship.errors import BundleError, EngineError
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.options import as_paths
from edgeship.jobs.job import Job, forget_predictor
from edgeship.reports.records import Report
from edgeship.scan.defaults import FINE_MODEL

_CONNECT_S = 15
_CHECK_EVERY_S = 15  # whether any worker is left, while a result is awaited
_WORKERS_S = 120  # how long to wait for one to come
_RETRIES = 2
_MOST_TASKS_AHEAD = 512


class _Task(NamedTuple):
    location: Location
    future: Any


def run_on_cluster(
    address: str | None, processes: int | None, job: Job, locations: Iterable[Location]
) -> Generator[Report, None, None]:
    """Yields a report for each frame, in order. Workers must see them under the same paths."""
    job, model_sha256 = _for_workers(job, processes)
    running = deque[_Task]()
    remaining = iter(locations)
    with _connect(address, processes) as client:

        def submit(location: Location) -> _Task:
            mark = f"edgeship-{uuid4().hex}"
            work = (_work, job, model_sha256, location.anchored(), mark)
            return _Task(location, client.submit(*work, pure=False, retries=_RETRIES))

        def next_report() -> Report:
            location = running[0].location
            if (report := _result(running[0].future)) is None:
                _wait_for([task.future for task in running])
                report = _result(submit(location).future)
            running.popleft()
            return _renamed(report, location)

        try:
            for location in remaining:
                running.append(submit(location))
                if len(running) > _MOST_TASKS_AHEAD:
                    yield next_report()
            while running:
                yield next_report()
        except (CancelledError, OSError) as error:  # the reports so far must still be written
            for location in chain((task.location for task in running), remaining):
                cause = f"the Dask cluster has gone, or has no workers left ({error})"
                yield Report.failed(location.name, f"{location.name} was not scanned, as {cause}.")


def _for_workers(job: Job, processes: int | None) -> tuple[Job, str]:
    """Returns the job with paths that hold in any folder, and the checksum of its model."""
    settings = job.settings
    bundle = load_bundle(FINE_MODEL if settings.model is None else settings.model)
    if settings.model is not None:
        settings = replace(settings, model=bundle.address)
    if processes and not settings.threads:
        settings = replace(settings, threads=max(1, thread_count(None) // processes))
    aoi, exclude = (
        tuple(path.resolve() for path in as_paths(files))
        for files in (job.options.aoi, job.options.exclude)
    )
    options = replace(job.options, aoi=aoi, exclude=exclude)
    return replace(job, settings=settings, options=options), bundle.sha256


@contextmanager
def _connect(address: str | None, processes: int | None) -> Iterator[Any]:
    """Yields a client of the scheduler at `address`, or else of workers that it starts here."""
    _hide_unheard_timers()
    with ExitStack() as stack:
        # Whoever can reach a Dask port can run code, so even on loopback ours need a throwaway key.
        cluster = address or stack.enter_context(
            LocalCluster(  # type: ignore[no-untyped-call]
                n_workers=processes,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                security=True,
                memory_limit=None,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(Client(cluster, timeout=_CONNECT_S))  # type: ignore[no-untyped-call]
            client.wait_for_workers(1, _WORKERS_S)
            if not address:  # these workers share our standard error
                client.run(_hide_unheard_timers)
        except (OSError, ValueError, TimeoutError) as error:
            raise EngineError(
                f"The Dask cluster at {address or 'this machine'} cannot be used ({error}). "
                "Start its scheduler and at least one worker."
            ) from error
        yield client


def _hide_unheard_timers() -> None:
    """Keeps asyncio from logging a timer of Dask's that ran out just as its loop stopped.

    Dask batches its messages on a timer of a few milliseconds, so any exit may meet one. It is
    logged only when it is collected, which can be after the cluster has closed.
    """
    logging.getLogger("asyncio").addFilter(_is_worth_logging)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return "<Future finished exception=TimeoutError('Timeout')>" not in record.getMessage()


def _work(job: Job, model_sha256: str, location: Location, mark: str) -> Report | None:
    """Scans a frame on a worker. Returns None if this task was running on one that died."""
    if job.predictor.bundle.sha256 != model_sha256:
        forget_predictor()  # the bundle may have been replaced since this worker loaded it
    if job.predictor.bundle.sha256 != model_sha256:
        raise BundleError(
            f"A worker has another version of {job.predictor.bundle.name}. Install the same "
            "edgeship and model on every machine."
        )
    is_running: Any = Event(mark)  # type: ignore[no-untyped-call]
    if is_running.is_set():
        return None
    is_running.set()
    try:
        return job.run(location)
    finally:
        is_running.clear()


def _result(future: Any) -> Report | None:
    """Waits for a task's report. Returns None if a worker died with the task."""
    while True:
        _wait_for([future])
        try:
            return cast("Report | None", future.result(_CHECK_EVERY_S))
        except KilledWorker:
            return None
        except TimeoutError:  # a finished result can still be lost with its worker
            continue


def _wait_for(futures: Sequence[Any]) -> None:
    """Waits for the tasks. Raises `TimeoutError` if no worker is left, and none comes."""
    while not all(future.done() for future in futures):
        with suppress(TimeoutError):
            wait(futures, _CHECK_EVERY_S)  # type: ignore[no-untyped-call]
            return
        futures[0].client.wait_for_workers(1, _WORKERS_S)


def _renamed(report: Report | None, location: Location) -> Report:
    """Returns the report under the name that the user gave; the worker saw an absolute path."""
    if report is None:
        return Report.failed(location.name, f"{location.name} killed each worker that took it.")
    if report.error and location.path:
        error = report.error.replace(str(location.path.absolute()), str(location.path))
        report = replace(report, error=error)
    return replace(report, frame=location.name)
