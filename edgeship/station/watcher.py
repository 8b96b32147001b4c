"""A watched folder: a product lands, a report leaves, and nobody has to be there."""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from edgeship.bundle import file_sha256
from edgeship.console import log_event, utc_now
from edgeship.errors import EdgeshipError, InputError, OutputError, UsageError
from edgeship.frames.locations import Location, expand
from edgeship.reports.formats import Format
from edgeship.reports.pictures import save_portraits
from edgeship.reports.records import Entry
from edgeship.station.inbox import Arrival, arrivals
from edgeship.station.jobs import Job, as_entry
from edgeship.station.ledger import Ledger
from edgeship.storage import remove_drafts, write_file

if TYPE_CHECKING:
    from edgeship.reports.ais import Ais

STATUS_VERSION = 1
STATUS, LEDGER, LOCK = "status.json", ".ledger.sqlite", ".lock"

_POLL_S, _HEARTBEAT_S = 0.5, 2.0
# A raster with unreadable blocks is most often a copy that has stalled.
_STALLED_COPY_S = 60.0
_FULL_DISK_RETRY_S = 10.0
_ONCE_PATIENCE_S = 600.0


@dataclass(frozen=True)
class Station:
    """`chips` is a folder for the ships' portraits, which mirrors the inbox as the outbox does."""

    inbox: Path
    outbox: Path
    job: Job
    format: Format
    settle_s: float = 2.0
    ais: "Ais | None" = None
    chips: Path | None = None

    def __post_init__(self) -> None:
        if not self.inbox.is_dir():
            raise UsageError(f"{self.inbox} is not a folder. Create the inbox first.")
        if any(map(self.inbox.resolve().is_relative_to, self.outputs)):
            raise UsageError("The inbox cannot be an output folder, or lie in one. Choose another.")

    @property
    def outputs(self) -> set[Path]:
        return {folder.resolve() for folder in (self.outbox, self.chips) if folder}

    def setup(self) -> str:
        """A hash of all that decides a report, other than the frame."""
        options, provenance = asdict(self.job.options), asdict(self.job.detector.provenance)
        options |= {
            name: file_sha256(Path(options[name])) for name in ("aoi", "exclude") if options[name]
        }
        del provenance["edgeship"]
        parts = [
            provenance,
            options,
            self.format.endings[0],
            self.ais and self.ais.path.resolve(),
            self.chips and self.chips.resolve(),
        ]
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


class _Stopped(Exception):  # noqa: N818
    pass


def watch(station: Station, stop: Event, once: bool = False) -> bool:
    """Work until `stop` is set or, with `once`, until what is there now is done.

    Returns whether every frame that it took up was read whole and reported.
    """
    setup = station.setup()
    with _sole_use(station.outbox), closing(Ledger(station.outbox / LEDGER, setup)) as ledger:
        remove_drafts(station.outbox)
        return _Watcher(station, ledger, stop, once).run()


class _Watcher:
    def __init__(self, station: Station, ledger: Ledger, stop: Event, once: bool) -> None:
        self._station, self._ledger, self._stop, self._once = station, ledger, stop, once
        self._waiting: dict[Path, tuple[str, float]] = {}  # a stamp, and when it may be taken up
        self._stalled: dict[Path, str] = {}
        self._given_up: set[Path] = set()  # by `once`, which does not wait for the disk to empty
        self._next_beat, self._all_well = 0.0, True

    def run(self) -> bool:
        log_event(
            "started",
            inbox=str(self._station.inbox),
            **asdict(self._station.job.detector.provenance),
        )
        ready = self._look()
        wanted, deadline = set(self._waiting), time.monotonic() + _ONCE_PATIENCE_S
        with suppress(_Stopped):
            while True:
                for arrival in ready:
                    self._beat()
                    self._take(arrival)
                    deadline = time.monotonic() + _ONCE_PATIENCE_S
                self._beat()
                wanted -= self._given_up
                if self._once and (
                    not wanted & self._waiting.keys() or time.monotonic() > deadline
                ):
                    break
                self._stop.wait(0 if ready else _POLL_S)
                ready = [a for a in self._look() if a.path in wanted or not self._once]
        self._write_status("stopped")
        log_event("stopped", backlog=len(self._waiting))
        return self._all_well

    def _look(self) -> list[Arrival]:
        """The files that are new or changed, and have been left alone for long enough."""
        station, now, waiting, ready = self._station, time.monotonic(), {}, []
        for arrival in arrivals(station.inbox, station.outputs):
            try:
                stamp, age_s = arrival.stamp(), arrival.age_s()
            except OSError:
                continue  # gone since it was listed, or a broken link
            if self._ledger.has_stamp(arrival.path, stamp):
                continue
            seen, due = self._waiting.get(arrival.path, (None, 0.0))
            if seen != stamp:
                # A file's own age is believed only at first sight, since clocks differ.
                credit_s = min(max(age_s, 0), station.settle_s) if seen is None else 0
                due = now + station.settle_s - credit_s
            waiting[arrival.path] = (stamp, due)
            if due <= now + 1e-6:
                ready.append(arrival)
        self._waiting = waiting
        self._stalled = {path: stamp for path, stamp in self._stalled.items() if path in waiting}
        # A file that has brought the process down must not stand in the way of the others.
        return sorted(ready, key=lambda arrival: self._ledger.attempts(arrival.path))

    def _take(self, arrival: Arrival) -> None:
        path, (stamp, _) = arrival.path, self._waiting[arrival.path]
        try:
            if self._do(arrival, stamp):
                del self._waiting[path]
        except OutputError as error:
            log_event("pending", frame=str(path), reason=str(error))
            self._waiting[path] = (stamp, time.monotonic() + _FULL_DISK_RETRY_S)
            self._given_up |= {path} if self._once else set()
            self._all_well = False

    def _do(self, arrival: Arrival, stamp: str) -> bool:
        """Whether the file is finished with. The report is written before the ledger says so."""
        path, started, content = arrival.path, time.perf_counter(), None
        try:
            if arrival.stamp() != stamp:
                return False
            content = arrival.content()
            if self._ledger.restamp(path, content, stamp):
                return True
            self._ledger.begin(path)
            entries = [self._scan(location) for location in expand(arrival.files[0])]
            if arrival.stamp() != stamp:
                return False
        except FileNotFoundError:
            return False
        except (OSError, InputError) as error:
            self._ledger.begin(path)
            entries = [Entry.failed(str(path), str(error))]
        statuses = {entry.status for entry in entries}
        if "partial" in statuses and not self._once and self._stalled.get(path) != stamp:
            self._stalled[path] = stamp
            self._waiting[path] = (stamp, time.monotonic() + _STALLED_COPY_S)
            return False

        if statuses != {"failed"}:
            self._report(path, entries)
        faults = [entry.headline() for entry in entries if not entry.is_complete]
        status = "failed" if statuses == {"failed"} else "partial" if faults else "done"
        ships, reason = sum(len(entry.detections) for entry in entries), " ".join(faults) or None
        self._ledger.finish(path, content, stamp, status, ships, reason)
        self._all_well &= not faults
        seconds = round(time.perf_counter() - started, 3)
        log_event(status, frame=str(path), ships=ships, seconds=seconds, reason=reason)
        return True

    def _scan(self, location: Location) -> Entry:
        station = self._station
        name = os.path.relpath(location.name, station.inbox)
        try:
            entry = as_entry(station.job.run(location, lambda _: self._beat()))
        except (_Stopped, EdgeshipError):
            raise
        except Exception as error:  # whatever one file does to a decoder, the station goes on
            entry = Entry.failed(name, f"{location.name} cannot be read: {error!r}")
        if station.ais and entry.detections:
            try:
                station.ais.refresh()
            except (
                InputError
            ) as error:  # perhaps half written; the positions read before still serve
                log_event("ais_unreadable", reason=str(error))
            entry = station.ais.match(entry)
        return replace(entry, frame=name)

    def _report(self, path: Path, entries: list[Entry]) -> None:
        form, outbox = self._station.format, self._station.outbox
        if form.is_picture:  # a zip's frames cannot share one picture
            scanned = [entry for entry in entries if entry.status != "failed"]
            files = {Path(entry.frame): [entry] for entry in scanned}
        else:
            files = {path: entries}
        for entry in entries if self._station.chips else ():
            save_portraits(entry, Path(self._station.chips or "", entry.frame))
        for name, group in files.items():
            write_file(outbox / f"{name}{form.endings[0]}", form.render(group))

    def _beat(self) -> None:
        if self._stop.is_set():
            raise _Stopped
        if time.monotonic() >= self._next_beat:
            self._next_beat = time.monotonic() + _HEARTBEAT_S
            self._write_status("running")

    def _write_status(self, state: str) -> None:
        with suppress(OutputError):  # on a full disk, the stale heartbeat is the alarm
            status = {
                "format_version": STATUS_VERSION,
                "state": state,
                "heartbeat": utc_now(),
                "pid": os.getpid(),
                "backlog": len(self._waiting),
                "counts": dict.fromkeys(("done", "partial", "failed"), 0) | self._ledger.counts(),
            }
            write_file(self._station.outbox / STATUS, json.dumps(status, indent=2).encode())


@contextmanager
def _sole_use(outbox: Path) -> Iterator[None]:
    try:
        outbox.mkdir(parents=True, exist_ok=True)
        lock = (outbox / LOCK).open("a")
    except OSError as error:
        raise OutputError(f"{outbox} cannot be written: {error.strerror}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UsageError(f"Another watcher is writing to {outbox}. Stop it first.") from error
        yield
