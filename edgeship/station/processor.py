"""Taking files from the backlog through their scan, the ledger and the outbox."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgeship.console import log_event
from edgeship.errors import InputError, OutputError
from edgeship.frames.deliveries.listing import list_frames
from edgeship.frames.deliveries.locations import Location
from edgeship.jobs.job import failure_report
from edgeship.jobs.runner import Runner
from edgeship.reports.records import Report
from edgeship.station.backlog import RETRY_S, Backlog, BacklogEntry, log_passed_over
from edgeship.station.ledger import FileResult, Ledger
from edgeship.station.metrics import Metrics
from edgeship.station.publisher import Publisher
from edgeship.station.settings import WatchSettings

_COUNT_EVERY_S = 1.0
_MOST_CRASHES = 25
# A raster with unreadable blocks is most often a copy that has stalled.
_STALLED_COPY_S = 60.0
_WRITING_FAULTS = (OutputError, OSError, MemoryError)


@dataclass
class _Claim:
    """A file that is being scanned, with its reports so far. `name` is its name in the outbox."""

    entry: BacklogEntry
    name: Path
    content_hash: str | None
    started: float
    frames_left: int = 0
    reports: list[Report] = field(default_factory=list)


class FileProcessor:
    """Scans files of the backlog, and either publishes their reports or puts them off.

    `check_stop` and `require_lock` are called between steps, and raise to end the work. `counts`
    has the ledger's finished files by status. `all_done` says whether every file that was finished
    here has a complete report.
    """

    def __init__(
        self,
        settings: WatchSettings,
        ledger: Ledger,
        backlog: Backlog,
        metrics: Metrics,
        *,
        check_stop: Callable[[], None],
        require_lock: Callable[[], None],
        once: bool,
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._backlog = backlog
        self._metrics = metrics
        self._check_stop = check_stop
        self._require_lock = require_lock
        self._once = once
        self._publisher = Publisher(settings, ledger)
        self._runner = Runner(settings.job)
        self._next_count = 0.0
        self.counts = ledger.counts()
        self.all_done = True

    def process(self, entries: Sequence[BacklogEntry], until: float) -> None:
        """Scans the files. Those not started by the time `until` are left for the next poll."""
        claims = deque[_Claim]()

        def frames() -> Iterator[Location]:
            for entry in entries:
                self._check_stop()
                self._require_lock()
                if time.monotonic() > until:
                    return
                locations: Sequence[Location] = ()
                with self._put_off_on_fault(entry):
                    if claim := self._claim(entry):
                        locations = self._list_frames(claim)
                        if locations:
                            claims.append(claim)
                        else:
                            self._finish(claim)
                yield from locations

        try:
            with closing(self._runner.run(frames(), lambda _: self._check_stop())) as reports:
                for report in reports:
                    claims[0].reports.append(report)
                    claims[0].frames_left -= 1
                    if not claims[0].frames_left:
                        with self._put_off_on_fault(claims[0].entry):
                            self._finish(claims.popleft())
        finally:
            for claim in claims:
                with suppress(OutputError):
                    self._ledger.put_off(claim.name)

    def _claim(self, entry: BacklogEntry) -> _Claim | None:
        """Marks the file as under way in the ledger. Returns None if it is not to be scanned."""
        file = entry.file
        started = time.monotonic()
        if not file.has_stamp(entry.stamp):
            return None
        content_hash = None
        faults = []
        try:
            content_hash = file.content_hash()
        except (InputError, OSError) as error:
            faults = [failure_report(str(file.path), error)]
        row = self._ledger.row(file.path, content_hash)
        name = row.name if row else self._backlog.free_name(file.path)
        if row and row.status == "done" and not self._backlog.needs_rescan(row):
            if faults and faults[0].is_worth_retrying:  # it may well be the same file
                self._put_off(entry, faults[0].error)
                return None
            if row.content_hash == content_hash:
                self._publisher.publish(row.outputs)
                self._ledger.restamp(name, entry.stamp)
                del self._backlog.waiting[file.path]
                return None
        if row and row.attempts >= _MOST_CRASHES:
            reason = f"{file.path} has brought the watcher down {_MOST_CRASHES} times."
            faults = [Report.failed(str(file.path), reason)]
        self._ledger.begin(name, file.path, content_hash)
        return _Claim(entry, name, content_hash, started, reports=faults)

    def _list_frames(self, claim: _Claim) -> Sequence[Location]:
        """Lists the frames in a file, such as a zip. Its faults are added to its reports."""
        if claim.reports:
            return ()
        try:
            listing = list_frames([claim.entry.file.location])
        except Exception as error:
            claim.reports.append(failure_report(str(claim.entry.file.path), error))
            return ()
        log_passed_over(listing.passed_over)
        claim.reports += [Report.failed(*empty) for empty in listing.empty.items()]
        claim.frames_left = len(listing.frames)
        return listing.frames

    def _finish(self, claim: _Claim) -> None:
        """Records a scanned file, unless it has changed meanwhile or is worth another try first."""
        entry, reports = claim.entry, claim.reports
        if not entry.file.has_stamp(entry.stamp):
            self._ledger.put_off(claim.name)
            return
        faults = [report for report in reports if not report.is_complete]
        is_transient = bool(faults) and _may_be_transient(claim)
        if is_transient and all(report.status == "failed" for report in reports):
            self._put_off(entry, " ".join(report.headline() for report in faults))
            return
        is_damaged = any(report.status == "partial" for report in reports)
        if is_damaged and not (self._once or entry.tries):
            self._put_off(entry, faults[0].headline(), _STALLED_COPY_S)
            return
        result = self._record(claim, None if is_transient else entry.stamp)
        if is_transient:
            entry.retry_later()
        else:
            del self._backlog.waiting[entry.file.path]
        self._announce(claim, result)

    def _record(self, claim: _Claim, stamp: str | None) -> FileResult:
        """Stages the reports, then enters them in the ledger, and only then publishes them."""
        file, backlog = claim.entry.file, self._backlog
        try:
            result = self._publisher.stage(file.path, claim.name, claim.reports)
        except _WRITING_FAULTS:
            raise
        except Exception as error:
            claim.reports = [failure_report(str(file.path), error)]
            result = self._publisher.stage(file.path, claim.name, claim.reports)
        if result.status == "failed":
            self._ledger.finish(claim.name, backlog.hash_to_record("failed"), stamp, result)
            return result
        parts = [part for part in file.parts(self._settings.inbox) if part not in backlog.present]
        for part in parts:
            # It may have been reported by itself, or with other tiles before their index came.
            for row in (self._ledger.row(part), self._ledger.row_containing(part)):
                if row and row.source not in backlog.present:
                    self._publisher.supersede(row)
        self._ledger.record_parts(claim.name, parts)
        self._ledger.finish(claim.name, backlog.settings_hash, stamp, result)
        self._publisher.publish(result.outputs)
        return result

    def _announce(self, claim: _Claim, result: FileResult) -> None:
        """Enters a finished file in the log, the metrics and the counts."""
        scanned = [report for report in claim.reports if report.status != "failed"]
        seconds = time.monotonic() - claim.started
        cloud_km2 = None
        if scanned:
            cloud_km2 = round(sum(report.coverage.cloud_km2 for report in scanned), 8)
            self._metrics.set_engine(scanned[-1].provenance)
            self._metrics.ships.inc(result.ships)
            self._metrics.scan.observe(seconds)
            with suppress(OSError):
                self._metrics.latency.observe(max(claim.entry.file.age_s(), seconds))
        self._metrics.frames.labels(result.status).inc()
        if result.status != "done":
            self.all_done = False
        log_event(
            result.status,
            frame=str(claim.name),
            ships=result.ships,
            model=", ".join(dict.fromkeys(report.provenance.model for report in scanned)) or None,
            cloud_km2=cloud_km2,
            seconds=round(seconds, 3),
            reason=result.reason,
            traceback="".join(report.traceback or "" for report in claim.reports) or None,
        )
        if time.monotonic() >= self._next_count:
            self.refresh_counts()

    @contextmanager
    def _put_off_on_fault(self, entry: BacklogEntry) -> Iterator[None]:
        """Puts the file off if writing fails, since that is the fault of the disk or machine."""
        try:
            yield
        except _WRITING_FAULTS as error:
            self._put_off(entry, str(error) or "There is too little memory.", RETRY_S)

    def _put_off(
        self, entry: BacklogEntry, reason: str | None, wait_s: float | None = None
    ) -> None:
        with suppress(OutputError):
            if row := self._ledger.row(entry.file.path):
                self._ledger.put_off(row.name, reason)
        entry.retry_later(wait_s)
        self._metrics.frames.labels("pending").inc()
        log_event("pending", frame=str(entry.file.path), reason=reason)

    def refresh_counts(self) -> None:
        """Reads the counts from the ledger, and sets when that is next due."""
        started = time.monotonic()
        with suppress(OutputError):
            self.counts = self._ledger.counts()
        self._next_count = started + max(_COUNT_EVERY_S, 20 * (time.monotonic() - started))


def _may_be_transient(claim: _Claim) -> bool:
    """Whether what went wrong with a file may lie outside it, and so may go away."""
    file = claim.entry.file
    if any(report.traceback for report in claim.reports):
        return False
    if file.is_remote or any(report.is_worth_retrying for report in claim.reports):
        return True
    try:  # GDAL does not tell a failing disk from a damaged file
        return claim.content_hash is not None and file.content_hash() != claim.content_hash
    except (InputError, OSError):
        return True
