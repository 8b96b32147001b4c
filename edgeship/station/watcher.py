"""A watched folder: a product lands, a report leaves, and nobody has to be there."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any

from edgeship.console import log_event
from edgeship.errors import AreaError, InputError, OutputError
from edgeship.frames.deliveries.listing import list_frames
from edgeship.frames.deliveries.locations import Location
from edgeship.jobs.job import failure
from edgeship.jobs.runner import Runner
from edgeship.reports.records import Report
from edgeship.scan.detector import Detector
from edgeship.station.backlog import Backlog, Waiting, log_passed_over
from edgeship.station.ledger import LEDGER, Ledger, Outcome
from edgeship.station.metrics import Metrics
from edgeship.station.outbox import Outbox
from edgeship.station.publisher import Publisher
from edgeship.station.settings import WatchSettings
from edgeship.station.status import heartbeat

_NAP_S, _COUNT_EVERY_S, _LOOK_EVERY_S = 0.1, 1.0, 10.0
_MOST_CRASHES = 25
# A raster with unreadable blocks is most often a copy that has stalled.
_STALLED_COPY_S = 60.0
_RETRY_S, _LONGEST_RETRY_S = 10.0, 3600.0
_ONCE_PATIENCE_S = 600.0
_WRITING_FAULTS = (OutputError, OSError, MemoryError)


class _Stopped(BaseException):
    """Like KeyboardInterrupt, it must pass through whatever catches a frame's faults."""


@dataclass
class _Claim:
    """A file that is being scanned. It has `name` in the outbox, and `left` frames to go."""

    file: Waiting
    name: Path
    content: str | None
    started: float
    left: int = 0
    reports: list[Report] = field(default_factory=list)


def watch(station: WatchSettings, stop: Event, once: bool = False) -> bool:
    """Work until `stop` is set or, with `once`, until what is there now is done.

    Returns whether every frame that it took up was read whole and reported.
    """
    if not once and isinstance(predictor := station.job.predictor, Detector):
        predictor.use_gpu()
    with ExitStack() as stack:
        require_lock = stack.enter_context(Outbox(station.outbox).locked())
        ledger = stack.enter_context(closing(Ledger(station.outbox / LEDGER, station.inbox)))
        watcher, served = _Watcher(station, ledger, require_lock, stop, once), None
        station.refuse_pictures_as_frames()  # another watcher may have started meanwhile
        if station.metrics:
            host, port = stack.enter_context(watcher.metrics.served(station.metrics))
            served = f"{host}:{port}"
        provenance = station.job.predictor.provenance.as_json()
        log_event("started", inbox=str(station.inbox), metrics=served, **provenance)
        stack.enter_context(heartbeat(station.outbox, watcher.figures))
        return watcher.run()


class _Watcher:
    def __init__(
        self,
        station: WatchSettings,
        ledger: Ledger,
        require_lock: Callable[[], None],
        stop: Event,
        once: bool,
    ) -> None:
        self._require_lock = require_lock
        self._station, self._ledger, self._stop, self._once = station, ledger, stop, once
        self._backlog, self._publisher = Backlog(station, ledger), Publisher(station, ledger)
        self._runner = Runner(station.job)
        self._counts, self._next_count = ledger.counts(), 0.0
        self._obstacle: str | None = None
        self._all_well, self._is_blind = True, False
        self.metrics = Metrics()
        self.metrics.backlog.set_function(lambda: len(self._backlog.waiting))
        self.metrics.note_engine(station.job.predictor.provenance)

    def figures(self) -> dict[str, Any]:
        """For the status file. Any thread may ask."""
        return {"backlog": len(self._backlog.waiting), "counts": self._counts}

    def run(self) -> bool:
        backlog = self._backlog
        backlog.look()
        self.metrics.last_look.set_to_current_time()
        first, deadline = set(backlog.waiting), time.monotonic() + _ONCE_PATIENCE_S

        def is_ours(file: Waiting) -> bool:
            return not self._once or (file.arrival.path in first and not file.tries)

        with suppress(_Stopped):
            while True:
                ready = list(filter(is_ours, backlog.ready()))
                if is_busy := bool(ready) and self._has_areas(ready):
                    self._take_all(ready)
                    deadline = time.monotonic() + _ONCE_PATIENCE_S
                is_left = any(map(is_ours, backlog.waiting.values())) and not self._obstacle
                if self._once and (not is_left or time.monotonic() > deadline):
                    break
                self._heed_stop()
                while not is_busy and time.monotonic() < backlog.next_look:
                    time.sleep(_NAP_S)
                    self._heed_stop()
                self._look()
        self._count()
        log_event("stopped", backlog=len(backlog.waiting))
        return self._all_well and not (backlog.unlisted or first & backlog.waiting.keys())

    def _look(self) -> None:
        self._require_lock()
        try:
            self._backlog.look()
        except OutputError as error:
            if not self._is_blind:
                log_event("ledger_unreadable", reason=str(error))
            self._is_blind = True
        else:
            self._is_blind = False
            self.metrics.last_look.set_to_current_time()

    def _has_areas(self, ready: Sequence[Waiting]) -> bool:
        """Whether the files of areas can be read. Until they can, every frame waits."""
        obstacle = None
        try:
            self._backlog.setup = self._station.setup()
        except AreaError as error:
            obstacle = str(error)
        if obstacle and obstacle != self._obstacle:
            self.metrics.frames.labels("pending").inc()
            log_event("pending", frame=str(ready[0].arrival.path), reason=obstacle)
        self._obstacle = obstacle
        return not obstacle

    def _take_all(self, ready: Sequence[Waiting]) -> None:
        """A file that was under way in a crash goes last, so that it holds up no other, and alone,
        so that the next crash is its own."""
        until = time.monotonic() + max(_LOOK_EVERY_S, 10 * self._backlog.look_s)
        self._take([file for file in ready if not file.is_suspect], until)
        for file in ready:
            if file.is_suspect:
                self._take([file], until)
        self._count()

    def _take(self, files: Sequence[Waiting], until: float) -> None:
        """Files that have not been started by `until` are left for after the next look."""
        claims = deque[_Claim]()

        def frames() -> Iterator[Location]:
            for file in files:
                self._heed_stop()
                self._require_lock()
                if time.monotonic() > until:
                    return
                locations: Sequence[Location] = ()
                with self._putting_off(file):
                    if claim := self._claim(file):
                        locations = self._list(claim)
                        if locations:
                            claims.append(claim)
                        else:
                            self._finish(claim)
                yield from locations

        try:
            with closing(self._runner.run(frames(), lambda _: self._heed_stop())) as reports:
                for report in reports:
                    claims[0].reports.append(report)
                    claims[0].left -= 1
                    if not claims[0].left:
                        with self._putting_off(claims[0].file):
                            self._finish(claims.popleft())
        finally:
            for claim in claims:
                with suppress(OutputError):
                    self._ledger.put_off(claim.name)

    def _claim(self, file: Waiting) -> _Claim | None:
        """Notes in the ledger that the file is under way, unless it needs no scan after all."""
        arrival, started, content, faults = file.arrival, time.monotonic(), None, []
        if not arrival.has_stamp(file.stamp):
            return None
        try:
            content = arrival.content()
        except (InputError, OSError) as error:
            faults = [failure(str(arrival.path), error)]
        row = self._ledger.row(arrival.path, content)
        name = row.name if row else self._backlog.free_name(arrival.path)
        if row and row.status == "done" and not self._backlog.is_wanted_again(row):
            if faults and faults[0].is_worth_retrying:  # it may well be the same file
                self._put_off(file, faults[0].error)
                return None
            if row.content == content:
                self._publisher.publish(row.outputs)
                self._ledger.restamp(name, file.stamp)
                del self._backlog.waiting[arrival.path]
                return None
        if row and row.attempts >= _MOST_CRASHES:
            reason = f"{arrival.path} has brought the watcher down {_MOST_CRASHES} times."
            faults = [Report.failed(str(arrival.path), reason)]
        self._ledger.begin(name, arrival.path, content)
        return _Claim(file, name, content, started, reports=faults)

    def _list(self, claim: _Claim) -> Sequence[Location]:
        """The frames in a file, such as a zip. What is wrong with it goes to its reports."""
        if claim.reports:
            return ()
        try:
            listing = list_frames([claim.file.arrival.location])
        except Exception as error:
            claim.reports.append(failure(str(claim.file.arrival.path), error))
            return ()
        log_passed_over(listing.passed_over)
        claim.reports += [Report.failed(*empty) for empty in listing.empty.items()]
        claim.left = len(listing.frames)
        return listing.frames

    def _finish(self, claim: _Claim) -> None:
        file, name, reports = claim.file, claim.name, claim.reports
        if not file.arrival.has_stamp(file.stamp):
            self._ledger.put_off(name)
            return
        faults = [report for report in reports if not report.is_complete]
        may_pass = bool(faults) and _may_pass(claim)
        if may_pass and all(report.status == "failed" for report in reports):
            self._put_off(file, " ".join(report.headline() for report in faults))
            return
        is_damaged = any(report.status == "partial" for report in reports)
        if is_damaged and not (self._once or file.tries):
            self._put_off(file, faults[0].headline(), _STALLED_COPY_S)
            return
        outcome = self._record(claim, None if may_pass else file.stamp)
        if may_pass:
            _postpone(file)
        else:
            del self._backlog.waiting[file.arrival.path]
        self._tell(claim, outcome)

    def _record(self, claim: _Claim, stamp: str | None) -> Outcome:
        """The reports are staged, then entered in the ledger, and only then published."""
        arrival, backlog = claim.file.arrival, self._backlog
        try:
            outcome = self._publisher.stage(arrival.path, claim.name, claim.reports)
        except _WRITING_FAULTS:
            raise
        except Exception as error:
            claim.reports = [failure(str(arrival.path), error)]
            outcome = self._publisher.stage(arrival.path, claim.name, claim.reports)
        if outcome.status == "failed":
            self._ledger.finish(claim.name, backlog.setup_for("failed"), stamp, outcome)
            return outcome
        parts = [part for part in arrival.parts(self._station.inbox) if part not in backlog.present]
        for part in parts:
            # It may have been reported by itself, or with other tiles before their index came.
            for row in (self._ledger.row(part), self._ledger.whole_of(part)):
                if row and row.source not in backlog.present:
                    self._publisher.supersede(row)
        self._ledger.note_parts(claim.name, parts)
        self._ledger.finish(claim.name, backlog.setup, stamp, outcome)
        self._publisher.publish(outcome.outputs)
        return outcome

    def _tell(self, claim: _Claim, outcome: Outcome) -> None:
        """Enters a finished file in the log, the metrics and the counts."""
        scanned = [report for report in claim.reports if report.status != "failed"]
        seconds, cloud_km2 = time.monotonic() - claim.started, None
        if scanned:
            cloud_km2 = round(sum(report.coverage.cloud_km2 for report in scanned), 8)
            self.metrics.note_engine(scanned[-1].provenance)
            self.metrics.ships.inc(outcome.ships)
            self.metrics.scan.observe(seconds)
            with suppress(OSError):
                self.metrics.latency.observe(max(claim.file.arrival.age_s(), seconds))
        self.metrics.frames.labels(outcome.status).inc()
        self._all_well &= outcome.status == "done"
        log_event(
            outcome.status,
            frame=str(claim.name),
            ships=outcome.ships,
            model=", ".join(dict.fromkeys(report.provenance.model for report in scanned)) or None,
            cloud_km2=cloud_km2,
            seconds=round(seconds, 3),
            reason=outcome.reason,
            traceback="".join(report.traceback or "" for report in claim.reports) or None,
        )
        if time.monotonic() >= self._next_count:
            self._count()

    @contextmanager
    def _putting_off(self, file: Waiting) -> Iterator[None]:
        """A fault in writing is the disk's or the machine's, so the file waits and goes on."""
        try:
            yield
        except _WRITING_FAULTS as error:
            self._put_off(file, str(error) or "There is too little memory.", _RETRY_S)

    def _put_off(self, file: Waiting, reason: str | None, wait_s: float | None = None) -> None:
        with suppress(OutputError):
            if row := self._ledger.row(file.arrival.path):
                self._ledger.put_off(row.name, reason)
        _postpone(file, wait_s)
        self.metrics.frames.labels("pending").inc()
        log_event("pending", frame=str(file.arrival.path), reason=reason)

    def _count(self) -> None:
        started = time.monotonic()
        with suppress(OutputError):
            self._counts = self._ledger.counts()
        self._next_count = started + max(_COUNT_EVERY_S, 20 * (time.monotonic() - started))

    def _heed_stop(self) -> None:
        if self._stop.is_set():
            raise _Stopped


def _may_pass(claim: _Claim) -> bool:
    """Whether what went wrong with a file may lie outside it."""
    arrival = claim.file.arrival
    if any(report.traceback for report in claim.reports):
        return False
    if arrival.is_remote or any(report.is_worth_retrying for report in claim.reports):
        return True
    try:  # GDAL does not tell a failing disk from a damaged file
        return claim.content is not None and arrival.content() != claim.content
    except (InputError, OSError):
        return True


def _postpone(file: Waiting, wait_s: float | None = None) -> None:
    """By default, each wait is twice the last."""
    doubled_s = min(_RETRY_S * 2 ** min(file.tries, 16), _LONGEST_RETRY_S)
    file.due, file.is_suspect = time.monotonic() + (wait_s or doubled_s), False
    file.tries += 1
