"""What the watcher has done, kept in SQLite so that a restart loses nothing and repeats nothing.

It keeps to what SQLite 3.34 has, which is RHEL 9's. It also has a rollback journal, since a
write-ahead log needs shared memory, and that does not work on a network's disk.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from edgeship.console import printable, utc_now
from edgeship.errors import InputError, OutputError

FORMAT_VERSION = 2
LEDGER = ".ledger.sqlite"  # in the outbox

State = Literal["pending", "done", "partial", "failed"]

_BUSY_S = 10  # that a reader may keep the watcher waiting
# What leads from each format to the next. A new ledger takes every step.
_STEPS = (
    """CREATE TABLE IF NOT EXISTS frames (
        path BLOB PRIMARY KEY, setup TEXT, content TEXT, stamp TEXT,
        status TEXT NOT NULL DEFAULT 'pending', ships INTEGER, reason TEXT,
        attempts INTEGER NOT NULL DEFAULT 0, finished TEXT
    );""",
    """ALTER TABLE frames ADD COLUMN inbox BLOB;
    ALTER TABLE frames ADD COLUMN reports TEXT;""",
)


@dataclass(frozen=True)
class Row:
    """What the ledger holds of a file.

    setup: a hash of the model and options that it was finished with.
    content: the hash of its files. `stamp` stands in for that while they are not touched, and is
        None if the file is to be tried again.
    attempts: how many starts in a row have ended in a crash.
    reports: the names of those in the outbox. Format 1 did not record them.
    """

    is_from_this_inbox: bool
    status: State
    setup: str | None
    content: str | None
    stamp: str | None
    attempts: int
    reports: Sequence[Path] | None


@dataclass(frozen=True)
class Outcome:
    status: State
    ships: int
    reason: str | None
    reports: Sequence[Path]


def files_without_report(outbox: Path) -> list[tuple[str, str]]:
    """The name of each file that the outbox's watcher failed on or has not finished, and why."""
    if not (file := outbox / LEDGER).is_file():
        return []
    query = "SELECT path, status, reason FROM frames WHERE status IN ('failed', 'pending')"
    address = f"{file.resolve().as_uri()}?mode=rw"  # to undo a killed write, if it may
    try:
        with closing(sqlite3.connect(address, timeout=_BUSY_S, uri=True)) as database:
            rows = database.execute(query).fetchall()
    except sqlite3.Error as error:
        return [(str(file), f"{file} cannot be read ({error}), so failed frames are not listed.")]
    named = ((os.fsdecode(path), status, reason) for path, status, reason in rows)
    return [
        (name, reason if status == "failed" else f"{name} has not been scanned yet.")
        for name, status, reason in named
    ]


class Ledger:
    """A row for each file, under its `name`: the path that its reports have in the outbox."""

    def __init__(self, file: Path, inbox: Path) -> None:
        self._file, self._inbox = file, bytes(inbox.resolve())
        self._connection: sqlite3.Connection | None = None
        self._execute("SELECT 1")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def row(self, name: Path) -> Row | None:
        query = """SELECT inbox = ?, status, setup, content, stamp, attempts, reports
            FROM frames WHERE path = ?"""
        for is_own, *known, reports in self._execute(query, self._inbox, bytes(name)):
            return Row(bool(is_own), *known, _paths(reports))  # type: ignore[call-arg]
        return None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Many rows can be read in the block, for the price of one lock."""
        self._execute("BEGIN")
        try:
            yield
        finally:
            if self._connection:
                self._execute("ROLLBACK")

    def restamp(self, name: Path, stamp: str) -> None:
        """The file was touched or moved, and its content is the same."""
        query = "UPDATE frames SET stamp = ?, inbox = ? WHERE path = ?"
        self._execute(query, stamp, self._inbox, bytes(name))

    def begin(self, name: Path, content: str | None) -> None:
        query = """INSERT INTO frames (path, inbox, content, attempts) VALUES (?, ?, ?, 1)
            ON CONFLICT (path) DO UPDATE SET attempts = attempts + 1, status = 'pending',
                inbox = excluded.inbox, content = excluded.content, stamp = NULL"""
        self._execute(query, bytes(name), self._inbox, content)

    def put_off(self, name: Path, reason: str | None = None) -> None:
        """The file is unfinished, but did not bring the process down."""
        query = "UPDATE frames SET attempts = 0, reason = ? WHERE path = ? AND status = 'pending'"
        self._execute(query, reason and printable(reason), bytes(name))

    def finish(self, name: Path, setup: str, stamp: str | None, outcome: Outcome) -> None:
        """A file that failed keeps the reports that it had."""
        query = """UPDATE frames SET setup = ?, stamp = ?, status = ?, ships = ?, reason = ?,
            reports = coalesce(?, reports), attempts = 0, finished = ? WHERE path = ?"""
        reason = outcome.reason and printable(outcome.reason)
        reports = json.dumps(list(map(str, outcome.reports))) if outcome.reports else None
        known = (outcome.status, outcome.ships, reason, reports)
        self._execute(query, setup, stamp, *known, utc_now(), bytes(name))

    def forget(self, name: Path) -> None:
        self._execute("DELETE FROM frames WHERE path = ?", bytes(name))

    def reports(self) -> Iterator[Path]:
        """The names of all reports of finished files."""
        query = "SELECT reports FROM frames WHERE status IN ('done', 'partial')"
        for (reports,) in self._execute(query):
            yield from _paths(reports) or ()

    def counts(self) -> dict[str, int]:
        """Of all finished files, by status."""
        query = "SELECT status, count(*) FROM frames WHERE status != 'pending' GROUP BY status"
        return dict.fromkeys(("done", "partial", "failed"), 0) | dict(self._execute(query))

    def _execute(self, query: str, *values: object) -> list[Any]:
        try:
            self._connection = self._connection or self._opened()
            return self._connection.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            self.close()  # a file that a server has lost hold of can be opened again
            raise OutputError(f"{self._file} cannot be written: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self._file} is damaged ({error}). Delete it, and every frame is done again."
            ) from error

    def _opened(self) -> sqlite3.Connection:
        with closing(
            sqlite3.connect(self._file, timeout=_BUSY_S, isolation_level=None)
        ) as database:
            # With this, the write-ahead log of format 1 can be read without shared memory.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{self._file} has ledger format {version}. Upgrade edgeship to use it."
                )
            if version < FORMAT_VERSION:
                database.execute("PRAGMA journal_mode = DELETE")
                database.executescript(f"BEGIN; {' '.join(_STEPS[version:])}")
                database.execute("UPDATE frames SET inbox = ?", [self._inbox])
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                database.execute("COMMIT")
        return sqlite3.connect(self._file, timeout=_BUSY_S, isolation_level=None)


def _paths(listed: str | None) -> list[Path] | None:
    return None if listed is None else list(map(Path, json.loads(listed)))
