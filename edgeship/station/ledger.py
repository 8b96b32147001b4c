"""What the watcher has done, kept in SQLite so that a restart loses nothing and repeats nothing."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from edgeship.console import printable, utc_now
from edgeship.errors import InputError, OutputError

FORMAT_VERSION = 1
LEDGER = ".ledger.sqlite"  # in the outbox

# `setup` stands for the model and options. `stamp` is a cheap stand-in for `content`, which saves
# hashing files that have not been touched. `attempts` counts starts that ended in a crash.
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS frames (
    path BLOB PRIMARY KEY, setup TEXT, content TEXT, stamp TEXT,
    status TEXT NOT NULL DEFAULT 'pending', ships INTEGER, reason TEXT,
    attempts INTEGER NOT NULL DEFAULT 0, finished TEXT
);
PRAGMA user_version = {FORMAT_VERSION};
"""


def files_without_report(outbox: Path) -> list[tuple[str, str]]:
    """The name of each file that the outbox's watcher failed on or has not finished, and why."""
    if not (file := outbox / LEDGER).is_file():
        return []
    query = "SELECT path, status, reason FROM frames WHERE status IN ('failed', 'pending')"
    try:
        with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute(query).fetchall()
    except sqlite3.Error as error:
        return [(str(file), f"{file} cannot be read ({error}), so failed frames are not listed.")]
    named = ((os.fsdecode(path), status, reason) for path, status, reason in rows)
    return [
        (name, reason if status == "failed" else f"{name} has not been scanned yet.")
        for name, status, reason in named
    ]


class Ledger:
    """One row for each path: the one whose report is in the outbox."""

    def __init__(self, file: Path, setup: str) -> None:
        self._file, self._setup = file, setup
        with self._guarded():
            self._database = sqlite3.connect(file, isolation_level=None)
            if (version := self._one("PRAGMA user_version")) > FORMAT_VERSION:
                raise InputError(f"{file} has ledger format {version}. Upgrade edgeship to use it.")
            self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def has_stamp(self, path: Path, stamp: str) -> bool:
        query = "SELECT 1 FROM frames WHERE path = ? AND setup = ? AND stamp = ?"
        return bool(self._one(query, bytes(path), self._setup, stamp))

    def restamp(self, path: Path, content: str, stamp: str) -> bool:
        """Whether this very content is done already, in which case its new stamp is noted."""
        query = """UPDATE frames SET stamp = ?
            WHERE (path, setup, content, status) = (?, ?, ?, 'done') RETURNING 1"""
        return bool(self._one(query, stamp, bytes(path), self._setup, content))

    def had_other_setup(self, path: Path) -> bool:
        """Whether it was last finished with another model or other options."""
        query = "SELECT 1 FROM frames WHERE path = ? AND setup != ?"
        return bool(self._one(query, bytes(path), self._setup))

    def attempts(self, path: Path) -> int:
        return int(self._one("SELECT attempts FROM frames WHERE path = ?", bytes(path)) or 0)

    def begin(self, path: Path) -> int:
        """Returns how many times in a row it has now been started."""
        query = """INSERT INTO frames (path, attempts) VALUES (?, 1) ON CONFLICT DO UPDATE
            SET attempts = attempts + 1, status = 'pending', content = NULL, stamp = NULL
            RETURNING attempts"""
        return int(self._one(query, bytes(path)))

    def put_off(self, path: Path) -> None:
        """It is unfinished, but did not bring the process down."""
        self._one("UPDATE frames SET attempts = 0 WHERE path = ?", bytes(path))

    def finish(
        self,
        path: Path,
        content: str | None,
        stamp: str,
        status: str,
        ships: int,
        reason: str | None,
    ) -> None:
        query = """REPLACE INTO frames
            (path, setup, content, stamp, status, ships, reason, finished)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
        reason = reason and printable(reason)
        self._one(query, bytes(path), self._setup, content, stamp, status, ships, reason, utc_now())

    def counts(self) -> dict[str, int]:
        """Of all the files finished with this model and these options, by status."""
        query = "SELECT status, count(*) FROM frames WHERE setup = ? AND stamp NOT NULL GROUP BY 1"
        with self._guarded():
            return dict(self._database.execute(query, [self._setup]))

    def _one(self, query: str, *values: object) -> Any:
        with self._guarded():
            rows = self._database.execute(query, values).fetchall()
        return rows[0][0] if rows else None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OutputError(f"{self._file} cannot be written: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self._file} is damaged ({error}). Delete it, and every frame is done again."
            ) from error
