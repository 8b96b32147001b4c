"""A watched folder: a product lands, a report leaves, and nobody has to be there."""

import fcntl
import hashlib
import json
import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from edgeship.bundle import file_sha256
from edgeship.console import log_event, utc_now
from edgeship.errors import InputError, OutputError, UsageError
from edgeship.frames.deliveries.grouping import PassedOver
from edgeship.frames.deliveries.listing import list_frames
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.options import as_paths
from edgeship.reports.formats import Format
from edgeship.reports.pictures import save_portraits
from edgeship.reports.records import Entry
from edgeship.scan.detector import Detector
from edgeship.station.inbox import Arrival, arrivals
from edgeship.station.jobs import Job, as_entry
from edgeship.station.ledger import LEDGER, Ledger
from edgeship.storage import remove_drafts, require_writable, write_file

if TYPE_CHECKING:
    from edgeship.reports.ais import Ais

STATUS_VERSION = 1
STATUS, LOCK, EARLIER = "status.json", ".lock", ".earlier"

_POLL_S, _NAP_S, _HEARTBEAT_S = 0.5, 0.1, 2.0
_MOST_CRASHES = 25
# A raster with unreadable blocks is most often a copy that has stalled.
_STALLED_COPY_S = 60.0
_DISK_RETRY_S = 10.0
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
        for folder in filter(None, (self.outbox, self.chips)):
            require_writable(folder, is_folder=True)

    @property
    def outputs(self) -> set[Path]:
        return {folder.resolve() for folder in (self.outbox, self.chips) if folder}

    def setup(self) -> str:
        """A hash of all that decides a report, other than the frame."""
        options, provenance = asdict(self.job.options), self.job.finder.provenance.as_json()
        for name in ("aoi", "exclude"):
            options[name] = " ".join(map(file_sha256, as_paths(options[name]))) or None
        del provenance["edgeship"]
        for name in ("engine", "screener"):  # the two give the same reports
            provenance[name] = provenance[name].replace("native-cuda", "native")
        # Not the AIS file itself: tomorrow's must not undo today's matches.
        parts = [provenance, options, self.format.endings[0], bool(self.ais), bool(self.chips)]
        finder = self.job.finder
        if isinstance(finder, Detector) and (coarse := finder.for_pixel_size(10)) is not finder:
            parts.append(coarse.bundle.sha256)
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


class _Stopped(BaseException):
    """Like KeyboardInterrupt, it must pass through whatever catches a frame's faults."""


def watch(station: Station, stop: Event, once: bool = False) -> bool:
    """Work until `stop` is set or, with `once`, until what is there now is done.

    Returns whether every frame that it took up was read whole and reported.
    """
    setup = station.setup()
    if not once and isinstance(finder := station.job.finder, Detector):
        finder.use_gpu()
    with (
        _sole_use(station.outbox),
        closing(Ledger(station.outbox / LEDGER, setup)) as ledger,
        ThreadPoolExecutor(station.job.frames_at_once) as scanners,
    ):
        remove_drafts(station.outbox)
        return _Watcher(station, ledger, scanners, stop, once).run()


class _Watcher:
    """Only `_scan` runs on the `scanners`' threads."""

    def __init__(
        self,
        station: Station,
        ledger: Ledger,
        scanners: ThreadPoolExecutor,
        stop: Event,
        once: bool,
    ) -> None:
        self._station, self._ledger, self._scanners = station, ledger, scanners
        self._stop, self._once = stop, once
        self._waiting: dict[Path, tuple[str, float]] = {}  # a stamp, and when it may be taken up
        self._stalled: dict[Path, str] = {}
        self._blocked: set[Path] = set()  # by the disk, which `once` does not wait for
        self._passed_over: set[PassedOver] = set()
        self._next_beat = self._next_look = 0.0
        self._all_well = True

    def run(self) -> bool:
        station = self._station
        log_event("started", inbox=str(station.inbox), **station.job.finder.provenance.as_json())
        ready, present = self._look(), set(self._waiting)
        deadline = time.monotonic() + _ONCE_PATIENCE_S
        with suppress(_Stopped):
            while True:
                if ready:
                    self._take_all(ready)
                    deadline = time.monotonic() + _ONCE_PATIENCE_S
                self._beat()
                left = (present & self._waiting.keys()) - self._blocked
                if self._once and (not left or time.monotonic() > deadline):
                    break
                while not ready and time.monotonic() < self._next_look:
                    time.sleep(_NAP_S)
                    self._beat()
                ready = [a for a in self._look() if a.path in left or not self._once]
        self._write_status("stopped")
        log_event("stopped", backlog=len(self._waiting))
        return self._all_well and not present & self._waiting.keys()

    def _look(self) -> list[Arrival]:
        """The files that are new or changed, and have been left alone for long enough."""
        station, now, waiting, ready = self._station, time.monotonic(), {}, []
        found, passed_over = arrivals(station.inbox, station.outputs, self._cannot_list)
        _log_passed_over(file for file in passed_over if file not in self._passed_over)
        self._passed_over = set(passed_over)
        for arrival in found:
            try:
                stamp = arrival.stamp()
                if self._ledger.has_stamp(arrival.path, stamp):
                    continue
                seen, due = self._waiting.get(arrival.path, (None, 0.0))
                if seen != stamp:
                    # A file's own age is believed only at first sight, since clocks differ.
                    age_s = max(arrival.age_s(), 0) if seen is None else 0
                    due = now + max(station.settle_s - age_s, 0)
            except OSError:
                continue  # gone since it was listed, or a broken link
            waiting[arrival.path] = (stamp, due)
            if due <= now:
                ready.append(arrival)
        self._waiting = waiting
        self._stalled = {path: stamp for path, stamp in self._stalled.items() if path in waiting}
        # However many old files the inbox holds, looking takes at most a fifth of the idle time.
        self._next_look = now + max(_POLL_S, 5 * (time.monotonic() - now))
        # A file that has brought the process down must not stand in the way of the others.
        return sorted(ready, key=lambda arrival: self._ledger.attempts(arrival.path))

    def _cannot_list(self, folder: Path) -> None:
        if folder not in self._blocked:
            log_event("unlisted", folder=str(folder))
        self._blocked.add(folder)
        self._all_well = False

    def _take_all(self, ready: list[Arrival]) -> None:
        """A file that was under way in a crash is scanned alone, so that the next is its own."""
        under_way = deque[Generator[None, None, None]]()

        def finish_all_but(count: int) -> None:
            while len(under_way) > count:
                next(under_way.popleft(), None)

        try:
            for arrival in ready:
                is_suspect = self._ledger.attempts(arrival.path) > 0
                finish_all_but(0 if is_suspect else self._station.job.frames_at_once - 1)
                self._beat()
                under_way.append(self._take(arrival))
                next(under_way[-1], None)
            finish_all_but(0)
        finally:
            for taking in under_way:
                taking.close()

    def _take(self, arrival: Arrival) -> Generator[None, None, None]:
        """It pauses once, when its scan has been started."""
        path, (stamp, _) = arrival.path, self._waiting[arrival.path]
        try:
            if (yield from self._do(arrival, stamp)):
                del self._waiting[path]
        except FileNotFoundError:
            pass  # the next look will not find it
        except (OutputError, OSError) as error:  # the disk's fault, and not the frame's
            log_event("pending", frame=str(path), reason=str(error))
            self._waiting[path] = (stamp, time.monotonic() + _DISK_RETRY_S)
            self._blocked.add(path)
        finally:
            with suppress(OutputError):
                if path in self._waiting:
                    self._ledger.put_off(path)

    def _do(self, arrival: Arrival, stamp: str) -> Generator[None, None, bool]:
        """Whether the file is finished with. The report is written before the ledger says so."""
        path, started, content = arrival.path, time.perf_counter(), None
        if arrival.stamp() != stamp:
            return False
        try:
            content = arrival.content()
            if self._ledger.restamp(path, content, stamp):
                return True
            if self._ledger.begin(path) > _MOST_CRASHES:
                raise InputError(f"{path} has brought the watcher down {_MOST_CRASHES} times.")
            scan = self._scanners.submit(self._scan, arrival.location)
            yield
            while wait([scan], _NAP_S).not_done:
                self._beat()
            scanned, passed_over = scan.result()
            _log_passed_over(passed_over)
            entries = list(map(self._matched, scanned))
        except (PermissionError, InputError) as error:
            entries = [Entry.failed(str(path), str(error))]
        if arrival.stamp() != stamp:
            return False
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
        cloud_km2 = sum(entry.fact("coverage", "cloud_km2") or 0.0 for entry in entries)
        models = dict.fromkeys(filter(None, (e.fact("provenance", "model") for e in entries)))
        seconds = round(time.perf_counter() - started, 3)
        traceback = "".join(entry.traceback or "" for entry in entries) or None
        log_event(
            status,
            frame=str(path),
            ships=ships,
            model=", ".join(models) or None,
            cloud_km2=None if status == "failed" else round(cloud_km2, 8),
            seconds=seconds,
            reason=reason,
            traceback=traceback,
        )
        return True

    def _scan(self, location: Location) -> tuple[list[Entry], list[PassedOver]]:
        run, listing = self._station.job.run, list_frames([location])
        entries = [Entry.failed(*empty) for empty in listing.empty.items()]
        entries += [as_entry(run(frame, lambda _: self._heed_stop())) for frame in listing.frames]
        return entries, listing.passed_over

    def _matched(self, entry: Entry) -> Entry:
        station = self._station
        if station.ais and entry.status != "failed":
            told = set(station.ais.notes)
            try:
                station.ais.refresh(station.settle_s)
            except InputError as error:
                log_event("ais_unreadable", reason=str(error))
            for note in station.ais.notes:
                if note not in told:
                    log_event("notice", message=note)
            entry = station.ais.match(entry)
        return replace(entry, frame=os.path.relpath(entry.frame, station.inbox))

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
            report = outbox / f"{name}{form.endings[0]}"
            if report.exists() and self._ledger.had_other_setup(path):
                kept = f"{name}{form.endings[0]}.{file_sha256(report)[:12]}"
                write_file(outbox / EARLIER / kept, report.read_bytes())
            write_file(report, form.render(group))

    def _heed_stop(self) -> None:
        if self._stop.is_set():
            raise _Stopped

    def _beat(self) -> None:
        self._heed_stop()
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


def _log_passed_over(files: Iterable[PassedOver]) -> None:
    for file in files:
        log_event("passed_over", file=file.name, reason=file.reason)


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
