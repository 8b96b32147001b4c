"""The one runner of jobs, which chooses between threads, processes and a Dask cluster."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from threading import Event

from edgeship.background import threaded_map
from edgeship.errors import UsageError, needs_extra
from edgeship.frames.deliveries.locations import Location
from edgeship.jobs.job import Job
from edgeship.reports.records import Report
from edgeship.scan.scanner import Progress

# While one frame is opened and decoded, another is scanned. More would only wait for Python's lock.
_FRAMES_AT_ONCE = 2


@dataclass(frozen=True)
class Runner:
    """Runs a job in this process or, with `workers` or the address of a `cluster`, on Dask."""

    job: Job
    workers: int | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.workers and self.cluster:
            raise UsageError("--jobs starts its own workers, and --cluster uses others. Give one.")

    def run(
        self, locations: Iterable[Location], progress: Progress = lambda _: None
    ) -> Generator[Report, None, None]:
        """Yields a report for each frame, in order. Closing it stops the frames under way.

        `progress` is told how much of the next report's frame is done, and may raise to end the
        work. An iterator of frames is read only a few frames ahead of the reports.
        """
        if self.cluster or (self.workers or 1) > 1:
            with needs_extra("cluster", "Spreading frames over workers"):
                from edgeship.jobs import cluster
            yield from cluster.run_on_cluster(self.cluster, self.workers, self.job, locations)
        elif not isinstance(locations, Sequence):
            yield from self._on_threads(locations, progress)
        elif len(locations) == 1:
            yield self.job.run(locations[0], progress)
        else:
            from edgeship.jobs import processes

            done = 0
            with closing(processes.run_if_worthwhile(self.job, locations)) as reports:
                for report in reports:
                    done += 1
                    yield report
            yield from self._on_threads(locations[done:], progress)

    def _on_threads(
        self, locations: Iterable[Location], progress: Progress
    ) -> Generator[Report, None, None]:
        closed = Event()
        done = 0

        def advance(number: int, share: float) -> None:
            if closed.is_set():
                raise InterruptedError
            if number == done:
                progress(share)

        def run(numbered: tuple[int, Location]) -> Report:
            number, location = numbered
            return self.job.run(location, partial(advance, number))

        threads = min(_FRAMES_AT_ONCE, self.job.predictor.threads)
        try:
            for report in threaded_map(run, enumerate(locations), threads):
                done += 1
                yield report
        finally:
            closed.set()
