"""The files in an inbox that still need a report, and when each may be taken up."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from edgeship import __version__
from edgeship.console import log_event
from edgeship.frames.deliveries.grouping import PassedOver
from edgeship.station.inbox import Arrival, arrivals
from edgeship.station.ledger import Ledger, Row, State
from edgeship.station.settings import WatchSettings

_POLL_S = 0.5


@dataclass
class Waiting:
    """A file that needs a report.

    due: when it may be taken up, on the monotonic clock.
    is_suspect: whether it was under way in a crash.
    tries: how often this process has put it off.
    """

    arrival: Arrival
    stamp: str
    due: float
    is_suspect: bool
    tries: int = 0


class Backlog:
    """`waiting` is keyed by the path from the inbox, with the file that came first in front."""

    def __init__(self, station: WatchSettings, ledger: Ledger) -> None:
        self._station, self._ledger = station, ledger
        self.setup = station.setup()
        self.waiting: dict[Path, Waiting] = {}
        self.present: set[Path] = set()
        self.unlisted: set[Path] = set()
        self.look_s = self.next_look = 0.0
        self._passed_over: set[PassedOver] = set()
        inbox = station.inbox.resolve()
        self._own_folder = Path(f"{inbox.name}-{hashlib.sha256(bytes(inbox)).hexdigest()[:6]}")

    def look(self) -> None:
        """Lists the inbox for the files that are new or have changed."""
        station, started = self._station, time.monotonic()
        self.next_look = started + _POLL_S
        found, passed_over = arrivals(station.inbox, station.outputs, self._cannot_list)
        log_passed_over(file for file in passed_over if file not in self._passed_over)
        self._passed_over = set(passed_over)
        self.present = {arrival.path for arrival in found}
        waiting = {}
        with self._ledger.reading():
            for arrival in found:
                try:
                    if file := self._as_waiting(arrival, started):
                        waiting[arrival.path] = file
                except OSError:
                    continue  # gone since it was listed, or a broken link
        self.waiting = {path: waiting[path] for path in self.waiting if path in waiting} | waiting
        self.look_s = time.monotonic() - started
        # However many old files the inbox holds, looking takes at most a fifth of the idle time.
        self.next_look = started + max(_POLL_S, 5 * self.look_s)

    def ready(self) -> list[Waiting]:
        now = time.monotonic()
        return [file for file in self.waiting.values() if file.due <= now]

    def free_name(self, path: Path) -> Path:
        """The name in the outbox for a new file: its path, unless another inbox has that."""
        return self._own_folder / path if self._ledger.named(path) else path

    def setup_for(self, status: State) -> str:
        """What is recorded with a file. A failure may be mended by a new release as well."""
        return f"{self.setup} {__version__}" if status == "failed" else self.setup

    def is_wanted_again(self, row: Row) -> bool:
        """Whether a file that was finished is to be scanned with the present model and options."""
        is_open = self._station.redo or row.status == "failed"
        return is_open and row.setup != self.setup_for(row.status)

    def _as_waiting(self, arrival: Arrival, now: float) -> Waiting | None:
        stamp, seen = arrival.stamp(), self.waiting.get(arrival.path)
        if seen and seen.stamp == stamp:
            return seen
        row = self._ledger.row(arrival.path)
        known = row or self._ledger.whole_of(arrival.parts(self._station.inbox)[0])
        if known and _has_nothing_new(stamp, known) and not self.is_wanted_again(known):
            return None
        # A file's own age is believed only at first sight, since clocks differ.
        age_s = 0 if seen else max(arrival.age_s(), 0)
        due = now + max(self._station.settle_s - age_s, 0)
        return Waiting(arrival, stamp, due, bool(row and row.attempts))

    def _cannot_list(self, folder: Path) -> None:
        if folder not in self.unlisted:
            log_event("unlisted", folder=str(folder))
        self.unlisted.add(folder)


def _has_nothing_new(stamp: str, row: Row) -> bool:
    """A whole report also stands when some of its frame's files are cleared away."""
    if row.status == "done" and row.stamp:
        return set(stamp.split()) <= set(row.stamp.split())
    return stamp == row.stamp


def log_passed_over(files: Iterable[PassedOver]) -> None:
    for file in files:
        log_event("passed_over", file=file.name, reason=file.reason)
