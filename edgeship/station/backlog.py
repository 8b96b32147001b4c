"""The files in an inbox that still need a report, and when each may be taken up."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from edgeship import __version__
from edgeship.console import log_event
from edgeship.frames.deliveries.grouping import PassedOver
from edgeship.station.inbox import InboxFile, list_inbox
from edgeship.station.ledger import FileStatus, Ledger, LedgerRow
from edgeship.station.settings import WatchSettings

_POLL_S = 0.5
RETRY_S, _LONGEST_RETRY_S = 10.0, 3600.0


@dataclass
class BacklogEntry:
    """A file that needs a report.

    stamp: the file's stamp when it was last listed.
    due: when it may be taken up, on the monotonic clock.
    was_in_crash: whether it was under way in a crash.
    tries: how often this process has put it off.
    """

    file: InboxFile
    stamp: str
    due: float
    was_in_crash: bool
    tries: int = 0

    def retry_later(self, wait_s: float | None = None) -> None:
        """Makes the file due again after `wait_s` or, by default, after twice the last wait."""
        doubled_s = min(RETRY_S * 2 ** min(self.tries, 16), _LONGEST_RETRY_S)
        self.due = time.monotonic() + (wait_s or doubled_s)
        self.was_in_crash = False
        self.tries += 1


class Backlog:
    """The files that wait for a report, as of the last poll of the inbox.

    waiting: the entries by their paths from the inbox, in the order in which they came.
    present: the paths of all frames and zips in the inbox, finished or not.
    unlisted: the folders that could not be read.
    poll_s: how long the last poll took.
    """

    def __init__(self, settings: WatchSettings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self.settings_hash = settings.compute_hash()
        self.waiting: dict[Path, BacklogEntry] = {}
        self.present: set[Path] = set()
        self.unlisted: set[Path] = set()
        self.poll_s = self.next_poll = 0.0
        self._passed_over: set[PassedOver] = set()
        inbox = settings.inbox.resolve()
        self._own_folder = Path(f"{inbox.name}-{hashlib.sha256(bytes(inbox)).hexdigest()[:6]}")

    def poll(self) -> None:
        """Lists the inbox for the files that are new or have changed."""
        settings = self._settings
        started = time.monotonic()
        self.next_poll = started + _POLL_S
        found, passed_over = list_inbox(settings.inbox, settings.output_folders, self._log_unlisted)
        log_passed_over(file for file in passed_over if file not in self._passed_over)
        self._passed_over = set(passed_over)
        self.present = {file.path for file in found}
        waiting = {}
        with self._ledger.read_transaction():
            for file in found:
                try:
                    if entry := self._entry_for(file, started):
                        waiting[file.path] = entry
                except OSError:
                    continue  # gone since it was listed, or a broken link
        self.waiting = {path: waiting[path] for path in self.waiting if path in waiting} | waiting
        self.poll_s = time.monotonic() - started
        # However many old files the inbox holds, polling takes at most a fifth of the idle time.
        self.next_poll = started + max(_POLL_S, 5 * self.poll_s)

    def ready(self) -> list[BacklogEntry]:
        """Returns the entries that are due."""
        now = time.monotonic()
        return [entry for entry in self.waiting.values() if entry.due <= now]

    def free_name(self, path: Path) -> Path:
        """Returns a new file's name in the outbox: its path, unless another inbox has used that."""
        return self._own_folder / path if self._ledger.row_named(path) else path

    def hash_to_record(self, status: FileStatus) -> str:
        """Returns the settings' hash as the ledger stores it for a file with that status.

        For a failed file it includes edgeship's version, since a new release may mend the failure.
        """
        return f"{self.settings_hash} {__version__}" if status == "failed" else self.settings_hash

    def needs_rescan(self, row: LedgerRow) -> bool:
        """Whether a file that was finished is to be scanned with the present model and options."""
        may_rescan = self._settings.redo or row.status == "failed"
        return may_rescan and row.settings_hash != self.hash_to_record(row.status)

    def _entry_for(self, file: InboxFile, now: float) -> BacklogEntry | None:
        """Returns the file's entry, or None if it needs no new report."""
        stamp = file.stamp()
        seen = self.waiting.get(file.path)
        if seen and seen.stamp == stamp:
            return seen
        row = self._ledger.row(file.path)
        known = row or self._ledger.row_containing(file.parts(self._settings.inbox)[0])
        if known and _has_nothing_new(stamp, known) and not self.needs_rescan(known):
            return None
        # A file's own age is believed only at first sight, since clocks differ.
        age_s = 0 if seen else max(file.age_s(), 0)
        due = now + max(self._settings.settle_s - age_s, 0)
        return BacklogEntry(file, stamp, due, bool(row and row.attempts))

    def _log_unlisted(self, folder: Path) -> None:
        if folder not in self.unlisted:
            log_event("unlisted", folder=str(folder))
        self.unlisted.add(folder)


def _has_nothing_new(stamp: str, row: LedgerRow) -> bool:
    """Whether a file is unchanged since its row was written.

    A complete report also stands when some of its frame's files have been cleared away.
    """
    if row.status == "done" and row.stamp:
        return set(stamp.split()) <= set(row.stamp.split())
    return stamp == row.stamp


def log_passed_over(files: Iterable[PassedOver]) -> None:
    for file in files:
        log_event("passed_over", file=file.name, reason=file.reason)
