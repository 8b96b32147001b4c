"""AIS files, loaded into a DuckDB database and loaded again when they change."""

import time
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from edgeship.ais.loading import DateOrder, list_files, load_positions
from edgeship.ais.matching import Matcher
from edgeship.errors import InputError
from edgeship.frames.options import Files, as_paths

_LIVE_FEED_S = 180


class AisDatabase:
    """The broadcasts in AIS files, or in folders of them.

    `dates` settles dates such as 01/02/2024 where the file itself does not. `notes` says what was
    left out in reading.
    """

    def __init__(self, path: Files, dates: DateOrder | None = None) -> None:
        self.paths, self._dates = as_paths(path), dates
        self.notes: list[str] = []
        self._stale_since = 0.0
        self._load()

    def refresh(self, settle_s: float) -> None:
        """Read the files again if one has changed or come. After an error, the old positions stay.

        Half a file would make ships look dark, so it must have been left alone for `settle_s`. A
        live feed never is, and is read again every few minutes.
        """
        if (stamp := self._stamp()) != self._version:
            is_settled = stamp is None or time.time() - stamp[1] >= settle_s
            self._stale_since = self._stale_since or time.monotonic()
            if is_settled or time.monotonic() - self._stale_since > _LIVE_FEED_S:
                self._load()

    def _stamp(self) -> tuple[int, float] | None:
        """The files' total size and last change, or None if one is missing."""
        with suppress(OSError, InputError):
            if stats := [path.stat() for path in list_files(self.paths)]:
                return sum(stat.st_size for stat in stats), max(stat.st_ctime for stat in stats)
        return None

    def _load(self) -> None:
        self._version, self._stale_since = self._stamp(), 0.0
        spill = TemporaryDirectory()
        settings: dict[str, Any] = {
            "memory_limit": "600MB",
            "temp_directory": spill.name,
            "autoinstall_known_extensions": False,
        }
        database = duckdb.connect(config=settings)
        database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        notes = load_positions(database, self.paths, self._dates)
        self.matcher, self._spill, self.notes = Matcher(database), spill, notes
