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
from itertools import batched, chain
from pathlib import Path
from typing import Any, Literal

from edgeship.console import printable, utc_now
from edgeship.errors import InputError, OutputError

FORMAT_VERSION = 2
LEDGER = ".ledger.sqlite"  # in the outbox

FileStatus = Literal["pending", "done", "partial", "failed"]

_BUSY_S = 10  # how long a reader may keep the watcher waiting
_ROWS_AT_ONCE = 300
# Each script leads from one format to the next. A new ledger runs them all.
_MIGRATIONS = (
    """CREATE TABLE IF NOT EXISTS frames (
        path BLOB PRIMARY KEY, setup TEXT, content TEXT, stamp TEXT,
        status TEXT NOT NULL DEFAULT 'pending', ships INTEGER, reason TEXT,
        attempts INTEGER NOT NULL DEFAULT 0, finished TEXT
    );""",
    """ALTER TABLE frames ADD COLUMN inbox BLOB;
    ALTER TABLE frames ADD COLUMN source BLOB;
    ALTER TABLE frames ADD COLUMN reports TEXT;
    ALTER TABLE frames ADD COLUMN chips TEXT;
    UPDATE frames SET source = path;
    CREATE INDEX by_source ON frames (source);
    CREATE TABLE parts (inbox BLOB, source BLOB, path BLOB, PRIMARY KEY (inbox, source));""",
)


@dataclass(frozen=True)
class OutputNames:
    """The names of a file's reports in the outbox, and of its chips in their folder."""

    reports: Sequence[Path] = ()
    chips: Sequence[Path] = ()


@dataclass(frozen=True)
class LedgerRow:
    """The ledger's record of one file.

    name: what its reports are named after. It is the `source`, its path from the inbox, unless that
        was taken.
    settings_hash: the hash of the model and options that it was finished with (column `setup`).
    content_hash: the hash of its files (column `content`).
    stamp: stands in for that hash while the files are not touched. It is None if the file is to be
        tried again.
    attempts: how many starts in a row have ended in a crash.
    outputs: empty in a row of format 1, which did not record them.
    """

    name: Path
    source: Path
    status: FileStatus
    settings_hash: str | None
    content_hash: str | None
    stamp: str | None
    attempts: int
    outputs: OutputNames


@dataclass(frozen=True)
class FileResult:
    """What came of scanning one file. `reason` says why it is partial or has failed."""

    status: FileStatus
    ships: int
    reason: str | None
    outputs: OutputNames


def files_without_report(outbox: Path) -> list[tuple[str, str]]:
    """Lists the files that the outbox's watcher failed on or has not finished, with the reasons."""
    if not (file := outbox / LEDGER).is_file():
        return []
    query = "SELECT path, status, reason FROM frames WHERE status IN ('failed', 'pending')"
    address = f"{file.resolve().as_uri()}?mode=rw"  # so that it can roll back a killed write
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


def _printable_or_none(reason: str | None) -> str | None:
    return None if reason is None else printable(reason)


class Ledger:
    """The SQLite file that has a row for each of a watcher's files, keyed by its `name`."""

    def __init__(self, file: Path, inbox: Path) -> None:
        self._file, self._inbox = file, bytes(inbox.resolve())
        self._connection: sqlite3.Connection | None = None
        self._execute("SELECT 1")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def row(self, source: Path, content_hash: str | None = None) -> LedgerRow | None:
        """Returns the row of a path in this inbox.

        Failing that, it returns a row of any inbox with the same path and content, as inboxes can
        move.
        """
        own = self._rows("source = ? AND inbox = ?", bytes(source), self._inbox)
        same = (
            self._rows("source = ? AND content = ?", bytes(source), content_hash)
            if content_hash
            else ()
        )
        return next(chain(own, same), None)

    def row_named(self, name: Path) -> LedgerRow | None:
        return next(self._rows("path = ?", bytes(name)), None)

    def row_containing(self, part: Path) -> LedgerRow | None:
        """Returns the row of the frame that a file, such as a tile, was scanned as part of."""
        condition = "path = (SELECT path FROM parts WHERE inbox = ? AND source = ?)"
        return next(self._rows(condition, self._inbox, bytes(part)), None)

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        """Holds one read transaction during the block, so that many rows can be read cheaply."""
        self._execute("BEGIN")
        try:
            yield
        finally:
            if self._connection:
                self._execute("ROLLBACK")

    def restamp(self, name: Path, stamp: str) -> None:
        """Records the new stamp of a file that was touched or moved, with its content unchanged."""
        query = "UPDATE frames SET stamp = ?, inbox = ? WHERE path = ?"
        self._execute(query, stamp, self._inbox, bytes(name))

    def begin(self, name: Path, source: Path, content_hash: str | None) -> None:
        """Marks a file as under way, and counts the attempt in case it ends in a crash."""
        query = """INSERT INTO frames (path, source, inbox, content, attempts)
            VALUES (?, ?, ?, ?, 1)
            ON CONFLICT (path) DO UPDATE SET attempts = attempts + 1, status = 'pending',
                inbox = excluded.inbox, content = excluded.content, stamp = NULL"""
        self._execute(query, bytes(name), bytes(source), self._inbox, content_hash)

    def record_parts(self, name: Path, parts: Sequence[Path]) -> None:
        """Records the files, such as tiles, that were scanned as parts of the named frame."""
        for some in batched(parts, _ROWS_AT_ONCE):
            values = (value for part in some for value in (self._inbox, bytes(part), bytes(name)))
            self._execute(
                f"REPLACE INTO parts VALUES {', '.join(['(?, ?, ?)'] * len(some))}", *values
            )

    def put_off(self, name: Path, reason: str | None = None) -> None:
        """Records that a file is unfinished, but did not bring the process down."""
        query = "UPDATE frames SET attempts = 0, reason = ? WHERE path = ? AND status = 'pending'"
        self._execute(query, _printable_or_none(reason), bytes(name))

    def finish(self, name: Path, settings_hash: str, stamp: str | None, result: FileResult) -> None:
        query = """UPDATE frames SET setup = ?, stamp = ?, status = ?, ships = ?, reason = ?,
            reports = ?, chips = ?, attempts = 0, finished = ? WHERE path = ?"""
        values = (result.status, result.ships, _printable_or_none(result.reason))
        reports = json.dumps(result.outputs.reports, default=str)
        chips = json.dumps(result.outputs.chips, default=str)
        self._execute(query, settings_hash, stamp, *values, reports, chips, utc_now(), bytes(name))

    def forget(self, name: Path) -> None:
        self._execute("DELETE FROM frames WHERE path = ?", bytes(name))

    def outputs(self) -> Iterator[OutputNames]:
        """Yields the output names of every file that has reports and is not under way."""
        return (row.outputs for row in self._rows("status IN ('done', 'partial')"))

    def counts(self) -> dict[str, int]:
        """Counts the finished files by their status."""
        query = "SELECT status, count(*) FROM frames WHERE status != 'pending' GROUP BY status"
        return dict.fromkeys(("done", "partial", "failed"), 0) | dict(self._execute(query))

    def _rows(self, condition: str, *values: object) -> Iterator[LedgerRow]:
        columns = "path, source, status, setup, content, stamp, attempts, reports, chips"
        rows = self._execute(f"SELECT {columns} FROM frames WHERE {condition}", *values)
        for path, source, status, settings_hash, content_hash, stamp, attempts, *listed in rows:
            outputs = OutputNames(*(list(map(Path, json.loads(names or "[]"))) for names in listed))
            name, source = Path(os.fsdecode(path)), Path(os.fsdecode(source))
            yield LedgerRow(
                name, source, status, settings_hash, content_hash, stamp, attempts, outputs
            )

    def _execute(self, query: str, *values: object) -> list[Any]:
        try:
            self._connection = self._connection or self._connect()
            return self._connection.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            self.close()  # a file that a server has lost hold of can be opened again
            raise OutputError(f"{self._file} cannot be written: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self._file} is damaged ({error}). Delete it, and every frame is done again."
            ) from error

    def _connect(self) -> sqlite3.Connection:
        """Opens the ledger, after creating it or upgrading it to the present format."""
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
                database.executescript(f"BEGIN; {' '.join(_MIGRATIONS[version:])}")
                database.execute("UPDATE frames SET inbox = ?", [self._inbox])
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                database.execute("COMMIT")
        return sqlite3.connect(self._file, timeout=_BUSY_S, isolation_level=None)
