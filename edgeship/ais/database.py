"""Loads AIS files into a DuckDB database, and loads them again when they change."""

import time
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from edgeship.ais.files import list_files
from edgeship.ais.loading import load_positions
from edgeship.ais.matching import Matcher
from edgeship.ais.tables import DateOrder
from edgeship.errors import InputError
from edgeship.frames.options import Files, as_paths

_LIVE_FEED_S = 180


class AisDatabase:
    """Holds the broadcasts of AIS files, or of folders of them.

    `dates` gives the order of dates such as 01/02/2024, for files that do not show it themselves.
    `notes` lists what was left out while reading.
    """

    def __init__(self, path: Files, dates: DateOrder | None = None) -> None:
        self.paths = as_paths(path)
        self._dates = dates
        self.notes: list[str] = []
        self._stale_since = 0.0
        self._load()

    def refresh(self, settle_s: float) -> None:
        """Reads the files again if one is new or has changed. An error keeps the old positions.

        A half-written file would make ships look dark, so the files must have been unchanged for
        `settle_s`. A live feed never is, so it is read again every few minutes.
        """
        version = self._size_and_time()
        if version == self._version:
            return
        is_settled = version is None or time.time() - version[1] >= settle_s
        self._stale_since = self._stale_since or time.monotonic()
        if is_settled or time.monotonic() - self._stale_since > _LIVE_FEED_S:
            self._load()

    def _size_and_time(self) -> tuple[int, float] | None:
        """Returns the files' total size and last change, or None if one is missing."""
        with suppress(OSError, InputError):
            if stats := [path.stat() for path in list_files(self.paths)]:
                return sum(stat.st_size for stat in stats), max(stat.st_ctime for stat in stats)
        return None

    def _load(self) -> None:
        self._version = self._size_and_time()
        self._stale_since = 0.0
        spill = TemporaryDirectory()
        settings: dict[str, Any] = {
            "memory_limit": "600MB",
            "temp_directory": spill.name,
            "autoinstall_known_extensions": False,
        }
        database = duckdb.connect(config=settings)
        database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        notes = load_positions(database, self.paths, self._dates)
        self.matcher = Matcher(database)
        self._spill = spill  # the folder must last as long as the database
        self.notes = notes
