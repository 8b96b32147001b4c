"""Loads AIS files of every kind into the DuckDB tables `positions` and `declared`."""

import io
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from edgeship.ais import delimited, nmea, tables
from edgeship.ais.files import list_files, open_file, unpack
from edgeship.ais.tables import CsvLayout, DateOrder, StagedTable
from edgeship.errors import InputError

_START_CHARS = 1 << 16
_BATCH_BYTES = 1 << 27
_LEFT_OUT = {"no_position": "with no valid position", "no_mmsi": "with no MMSI"}
_NOT_AIS = "has no header row in UTF-8 with MMSI, time, latitude and longitude, and no NMEA"


def load_positions(
    database: duckdb.DuckDBPyConnection, paths: Sequence[Path], dates: DateOrder | None
) -> list[str]:
    """Makes two tables from files and folders, and returns notes on whatever was left out.

    `positions` has mmsi, time, lon, lat, sog, cog, name, type, imo, length_m and is_vessel.
    `declared` has mmsi, time, name, type, imo and length_m, from rows without a position.
    Times are seconds since 1970, and NULL is "not available". Each large file, or batch of small
    ones, is stored in order of time, so a query for one hour reads little of a month.
    """
    tables.create_tables(database)
    with TemporaryDirectory() as folder:
        loader = _Loader(database, dates, Path(folder))
        named = set(paths)
        for file in list_files(paths):
            loader.add(file, is_named=file in named)
        loader.flush()
    if not any(table.layout.columns.has_positions for table in loader.tables):
        raise _no_ais(", ".join(map(str, paths)), is_folder=all(path.is_dir() for path in paths))
    counts = tables.finish_tables(database)
    notes = [
        _notes(table, counts[table.source], loader.bad_lines.get(table.source))
        for table in loader.tables
    ]
    passed_over = [f"Passed over {name}, which {_NOT_AIS}." for name in loader.passed_over]
    return [*chain.from_iterable(notes), *passed_over]


@dataclass
class _Loader:
    """Copies each table to `folder` as a plain file, for DuckDB to read.

    Planning a query takes longer than reading a small file, so those are read in batches.
    """

    database: duckdb.DuckDBPyConnection
    dates: DateOrder | None
    folder: Path
    tables: list[StagedTable] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    bad_lines: dict[int, Counter[str]] = field(default_factory=dict)
    _batches: dict[object, list[StagedTable]] = field(default_factory=lambda: defaultdict(list))
    _waiting_bytes: int = 0

    def add(self, path: Path, is_named: bool) -> None:
        """Queues every AIS table in a file. Only a file that the user named must hold one."""
        not_ais = []
        before = len(self.tables)
        with open_file(path) as stream:
            for name, content in unpack(stream, str(path)):
                if table := self._copy(name, content):
                    self._queue(table)
                else:
                    not_ais.append(name)
        if len(self.tables) > before:
            self.passed_over += not_ais
        elif is_named:
            raise _no_ais(str(path), is_folder=False)
        else:
            self.passed_over.append(str(path))

    def flush(self) -> None:
        """Loads the queued tables into the database, and deletes their copies."""
        for batch in self._batches.values():
            tables.insert_rows(self.database, batch, self.dates)
            for table in batch:
                table.file.unlink()
        self._batches.clear()
        self._waiting_bytes = 0

    def _queue(self, table: StagedTable) -> None:
        self.tables.append(table)
        self._batches[table.layout].append(table)
        self._waiting_bytes += table.file.stat().st_size
        if self._waiting_bytes >= _BATCH_BYTES:
            self.flush()

    def _copy(self, name: str, content: io.BufferedReader) -> StagedTable | None:
        """Writes a plain copy of a Parquet, CSV or NMEA file. Returns None if it is not AIS."""
        source = len(self.tables)
        file = self.folder / str(source)
        if content.peek(4).startswith(b"PAR1"):
            with file.open("wb") as parquet:
                shutil.copyfileobj(content, parquet)
            return tables.parquet_table(self.database, source, name, file)

        # Bytes that are not UTF-8 pass through. DuckDB refuses them in the columns that are read.
        with (
            io.TextIOWrapper(content, "utf-8-sig", "surrogateescape") as text,
            file.open("w", encoding="utf-8", errors="surrogateescape", newline="") as copy,
        ):
            start = text.read(_START_CHARS) + text.readline(_START_CHARS)
            if header := delimited.find_header(start, name):
                rows = 0
                for block in delimited.read_rows(start, text, header):
                    copy.write(block)
                    rows += _count_lines(block)
                layout = CsvLayout(header.columns, header.delimiter, header.width)
                return StagedTable(source, name, file, layout, rows, header.line)
            if nmea.is_nmea(start):
                lines = chain(io.StringIO(start), text)
                rows, self.bad_lines[source] = nmea.write_rows(lines, copy, name)
                layout = CsvLayout(nmea.COLUMNS, ",", len(nmea.COLUMNS.indexes))
                return StagedTable(source, name, file, layout, rows)
        return None


def _count_lines(block: str) -> int:
    """Counts the lines that are not empty."""
    return block.count("\n") - block.startswith("\n") - len(re.findall("\n(?=\n)", block))


def _no_ais(name: str, is_folder: bool) -> InputError:
    cause = "holds no file of AIS positions" if is_folder else _NOT_AIS
    return InputError(
        f"{name} {cause}. Give CSV in UTF-8 or Parquet with columns for MMSI, time, latitude and "
        "longitude, or NMEA with times."
    )


def _notes(
    table: StagedTable, counts: Mapping[str, int], bad_lines: Counter[str] | None
) -> list[str]:
    """Returns notes on a table's unusable rows. `bad_lines` is None unless the file is NMEA."""
    read = sum(counts.values())
    if read != table.rows:
        raise InputError(
            f"{table.name} has {table.rows:,} rows, but {read:,} were read. "
            "Save the table again as CSV in UTF-8."
        )
    noun = "row" if bad_lines is None else "message"
    reasons = [
        f"{_count(counts[key], noun)} {why}" for key, why in _LEFT_OUT.items() if key in counts
    ]
    reasons += [f"{_count(lines, 'line')} {why}" for why, lines in (bad_lines or {}).items()]
    notes = [f"Left out of {table.name}: {', '.join(reasons)}."] if reasons else []
    if untimed := counts.get("no_time"):
        notes.append(f"{table.name} has {_count(untimed, 'position')} with no time.")
    return notes


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
