"""AIS exports, and tables saved from spreadsheets, as one DuckDB table of positions."""

import csv
import re
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import duckdb

from edgeship.errors import InputError

DateOrder = Literal["dmy", "mdy"]

# Headers are compared as lower-case letters, less any unit. The first name that is there wins.
_NAMES = {
    "mmsi": ("mmsi", "mmsinumber", "mmsino", "userid"),
    "time": ("basedatetime", "timestamp", "datetime", "positiontime", "time", "date"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "longitude", "long", "lng"),
    "name": ("vesselname", "shipname", "name"),
    "type": ("vesseltype", "shiptype"),
    "imo": ("imo",),
    "length": ("length",),
    "sog": ("sog", "speedoverground", "speed"),
    "cog": ("cog", "courseoverground", "course"),
}
_REQUIRED = ("mmsi", "time", "lat", "lon")
_OTHER_ZONE = re.compile(r"(?i:local|(utc|gmt) ?[+-] ?0?[1-9])|[(\[] *(?!GMT)[A-Z]{1,4}T *[)\]]")
_DELIMITERS = ",;\t|"
_SPARE_COLUMNS = 4  # one for each number that a decimal comma might split
_HEADER_BYTES = 1 << 16

_MACROS = r"""
CREATE MACRO tidy(text) AS nullif(trim(replace(replace(text, chr(160), ' '), chr(9), ' ')), '');
CREATE MACRO given(text) AS CASE
    WHEN lower(tidy(text)) NOT IN ('-', 'na', 'n/a', 'nan', 'null', 'none', '#n/a') THEN text END;
CREATE MACRO number(text) AS coalesce(
    try_cast(text AS DOUBLE),
    try_cast(replace(replace(rtrim(tidy(text), '°'), ',', '.'), '−', '-') AS DOUBLE));
CREATE MACRO identity(text) AS CASE
    WHEN regexp_full_match(text, '\d{1,9}|10\d{8}') THEN text::UINTEGER
    WHEN regexp_full_match(tidy(text), '''?\d{1,9}([.,]0{1,2})?|\d{1,3}([., '']\d{3}){2}')
    THEN regexp_replace(regexp_replace(tidy(text), '[.,]0{1,2}$', ''), '\D', '', 'g')::UINTEGER END;
-- A spreadsheet counts days from 1899-12-30; programs count seconds or milliseconds from 1970.
CREATE MACRO counted(n) AS CASE
    WHEN n BETWEEN 3e4 AND 1e5 AND n % 1 > 0 THEN round((n - 25569) * 86400)
    WHEN n BETWEEN 9e8 AND 5e9 THEN n WHEN n BETWEEN 9e11 AND 5e12 THEN n / 1000 END;
"""
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H.%M.%S")
_NAMED_MONTHS = ("%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%Y/%m/%d")
_NUMERIC_DATE = r"^\s*(\d{1,2})([/.-])(\d{1,2})[/.-]\d{2,4}"


@dataclass(frozen=True)
class _Layout:
    """`columns` has the position of each column that we use."""

    skip: int
    delimiter: str
    width: int
    columns: dict[str, int]
    is_danish: bool


def load_positions(
    database: duckdb.DuckDBPyConnection, paths: Sequence[Path], dates: DateOrder | None
) -> None:
    """Make the table `positions`, whose `time` is in seconds since 1970. Times are UTC unless they
    say otherwise. A value that cannot be read is an error: a row left out is a ship gone dark."""
    database.execute(_MACROS)
    for number, path in enumerate(paths):
        _load_file(database, path, dates)
        if number:
            database.execute("INSERT INTO positions FROM loaded; DROP TABLE loaded")
        else:
            database.execute("ALTER TABLE loaded RENAME TO positions")


def _load_file(database: duckdb.DuckDBPyConnection, path: Path, dates: DateOrder | None) -> None:
    """Make the table `loaded`."""
    try:
        with _plain_file(path) as file:
            layout = _layout(file, path)
            _open_rows(database, file, layout)
            _convert(database, dates or _date_order(database, layout, path))
    except (OSError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}.") from error
    except duckdb.Error as error:
        line = re.search(r"Error on Line: (\d+)", str(error))
        cause = "is not UTF-8" if "unicode" in str(error).lower() else "is not a well-formed row"
        subject = (
            f"Line {line[1]} of {path} {cause}" if line else f"{path}: {str(error).splitlines()[0]}"
        )
        raise InputError(f"{subject}. Save the table as CSV in UTF-8.") from error
    if fault := database.execute("SELECT fault FROM loaded WHERE fault NOT NULL").fetchone():
        raise InputError(
            f"{path} has {fault[0]}, which cannot be read. Use nine digits for an MMSI, decimal "
            "degrees, and times such as 2024-03-01T18:09:01."
        )


@contextmanager
def _plain_file(path: Path) -> Iterator[Path]:
    """A path without wildcards, which DuckDB would expand. Both agencies publish zips."""
    with TemporaryDirectory() as folder:
        plain = Path(folder, "ais.csv")
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                tables = [
                    n for n in archive.namelist() if re.fullmatch(r"(?i)(?!__MACOSX).*\.csv", n)
                ]
                if len(tables) != 1:
                    raise InputError(f"{path} holds {len(tables)} CSV files. Give one CSV file.")
                with archive.open(tables[0]) as packed, plain.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
        else:
            plain.symlink_to(path.resolve(strict=True))
        yield plain


def _layout(file: Path, path: Path) -> _Layout:
    with file.open("rb") as stream:
        lines = stream.read(_HEADER_BYTES).splitlines()
    for skip, line in enumerate(lines):
        text = line.decode("utf-8-sig", "replace").replace("\0", "?")
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            keys = [
                re.sub(r"\(.*|\[.*|utc|deg(rees)?\b|[^a-z]", "", cell.lower()) for cell in cells
            ]
            found = {
                column: next((key for key in names if key in keys), None)
                for column, names in _NAMES.items()
            }
            if not all(found[column] for column in _REQUIRED):
                continue
            if twice := [key for key in found.values() if key and keys.count(key) > 1]:
                raise InputError(f"{path} has two columns called {twice[0]}. Remove one.")
            columns = {column: keys.index(key) for column, key in found.items() if key}
            if _OTHER_ZONE.search(heading := cells[columns["time"]]):
                raise InputError(
                    f"{path} has its times under {heading!r}. Convert them to UTC, or add their "
                    "offset, as in 2024-03-01T19:09:01+01:00, and take the zone out of the heading."
                )
            if found["time"] == "time" and "date" in keys:
                columns["date"] = keys.index("date")
            return _Layout(skip, delimiter, len(cells), columns, "typeofmobile" in keys)
    raise InputError(
        f"{path} has no header row with MMSI, time, latitude and longitude. "
        "Give a CSV file in UTF-8 that has those columns."
    )


def _open_rows(database: duckdb.DuckDBPyConnection, file: Path, layout: _Layout) -> None:
    """The view `raw`: our columns, as text."""
    rows = database.read_csv(
        str(file),
        auto_detect=False,
        header=False,
        skiprows=layout.skip + 1,
        delimiter=layout.delimiter,
        quotechar='"',
        escapechar='"',
        columns={f"c{number}": "VARCHAR" for number in range(layout.width + _SPARE_COLUMNS)},
        null_padding=True,
        parallel=False,
        strict_mode=False,  # for mixed line ends; surplus cells land in the spare columns
    )
    cells = dict.fromkeys(_NAMES, "NULL::VARCHAR") | {n: f"c{i}" for n, i in layout.columns.items()}
    spare = (f"c{layout.width + number}" for number in range(_SPARE_COLUMNS))
    cells["spare"] = f"concat({', '.join(spare)})"
    if date := cells.pop("date", None):
        cells["time"] = f"tidy({date}) || ' ' || tidy({cells['time']})"
    rows.project(", ".join(f'{cell} AS "{name}"' for name, cell in cells.items())).create_view(
        "raw"
    )


def _date_order(
    database: duckdb.DuckDBPyConnection, layout: _Layout, path: Path
) -> DateOrder | None:
    """Whether 01/02/2024 starts with the day, as the file itself tells; None if it has no such."""
    numeric = "SELECT count(*) FROM (FROM raw LIMIT 1000) WHERE regexp_matches(time, ?)"
    if database.execute(numeric, [_NUMERIC_DATE]).fetchall() == [(0,)]:
        return None
    starts = database.execute("SELECT DISTINCT left(trim(time), 10) FROM raw").fetchall()
    dates = [match for (text,) in starts if (match := re.match(_NUMERIC_DATE, text or ""))]
    if any(int(date[3]) > 12 for date in dates):
        return "mdy"
    if layout.is_danish or any(int(date[1]) > 12 or date[2] == "." for date in dates):
        return "dmy"
    if unclear := [date[0] for date in dates if int(date[1]) != int(date[3])]:
        raise InputError(
            f"{path} has dates such as {min(unclear)}, which may start with the day or the month. "
            "Say which, with --ais-dates dmy or --ais-dates mdy."
        )
    return "dmy"


def _convert(database: duckdb.DuckDBPyConnection, order: DateOrder | None) -> None:
    day_first = {"dmy": "%d/%m", "mdy": "%m/%d", None: None}[order]
    days = [*([f"{day_first}/%y", f"{day_first}/%Y"] if day_first else []), *_NAMED_MONTHS]
    formats = [f"{day} {clock}" for clock in _CLOCKS for day in days]
    # The agencies' own spellings are tried first, since the general ways are slower.
    usual = formats[:2] if day_first else ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S"]
    database.execute(
        r"""
        CREATE TABLE loaded AS
        SELECT * EXCLUDE (raw), CASE
            WHEN mmsi NOT NULL AND raw.spare <> '' AND tidy(raw.spare) NOT NULL
                THEN 'more cells than headings in a row of MMSI ' || mmsi
            WHEN mmsi IS NULL AND given(raw.mmsi) NOT NULL AND (lat NOT NULL OR lon NOT NULL)
                THEN 'the MMSI "' || raw.mmsi || '"'
            WHEN mmsi IS NULL THEN NULL  -- an empty row, a note, a total or the header again
            WHEN time IS NULL AND given(raw.time) NOT NULL THEN 'the time "' || raw.time || '"'
            WHEN coalesce(abs(lat) > 91.5, true) AND given(raw.lat) NOT NULL
                THEN 'the latitude "' || raw.lat || '"'
            WHEN coalesce(abs(lon) > 360, true) AND given(raw.lon) NOT NULL
                THEN 'the longitude "' || raw.lon || '"'
            END AS fault
        FROM (
            SELECT raw, identity(mmsi) AS mmsi, number(lat) AS lat, number(lon) AS lon, name,
                type, imo, length,
                number(sog)::FLOAT AS sog, number(cog)::FLOAT AS cog,
                coalesce(
                    epoch(try_strptime(time, $1)),
                    CASE WHEN regexp_matches(time, '^\s*\d{4}-\d\d?-\d\d?[T ]+\d\d?:\d\d[^AaPp]*$')
                        THEN epoch(try_cast(time AS TIMESTAMPTZ)) END,
                    epoch(try_strptime(
                        regexp_replace(
                            regexp_replace(tidy(time), '^(\d+)[.-](\w+)[.-](\d+)', '\1/\2/\3'),
                            '\s*(UTC|Z)$', ''),
                        $2)),
                    counted(number(time))
                ) AS time
            FROM raw
        )
        """,
        [usual, formats],
    )
