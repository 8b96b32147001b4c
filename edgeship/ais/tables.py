"""Turns the cells of CSV and Parquet tables into positions, in DuckDB."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import duckdb

from edgeship.ais.columns import NAMES, Columns, find_columns
from edgeship.ais.vessel_types import vessel_type_macro
from edgeship.errors import InputError

DateOrder = Literal["dmy", "mdy"]

_SPARE_COLUMNS = 4  # one for each number that a decimal comma might split

_MACROS = r"""
CREATE MACRO tidy(text) AS
    nullif(trim(replace(replace(text::VARCHAR, chr(160), ' '), chr(9), ' ')), '');
CREATE MACRO given(text) AS CASE
    WHEN lower(tidy(text)) NOT IN ('-', 'na', 'n/a', 'nan', 'null', 'none', '#n/a', '\n')
    THEN text END;
CREATE MACRO number(cell) AS CASE WHEN cell NOT NULL THEN nullif(coalesce(
    try_cast(cell AS DOUBLE),
    try_cast(replace(replace(rtrim(tidy(cell), '°'), ',', '.'), '−', '-') AS DOUBLE)), 'nan') END;
CREATE MACRO identity(text) AS CASE
    WHEN regexp_full_match(text, '\d{1,9}|10\d{8}') THEN text::UINTEGER
    WHEN regexp_full_match(tidy(text), '''?\d{1,9}([.,]0{1,2})?|\d{1,3}([., '']\d{3}){2}')
    THEN regexp_replace(regexp_replace(tidy(text), '[.,]0{1,2}$', ''), '\D', '', 'g')::UINTEGER END;
-- A spreadsheet counts days from 1899-12-30; programs count seconds, or parts of one, from 1970.
CREATE MACRO counted(n) AS CASE
    WHEN n BETWEEN 3e4 AND 1e5 AND n % 1 > 0 THEN round((n - 25569) * 86400)
    WHEN n BETWEEN 9e8 AND 5e9 THEN n WHEN n BETWEEN 9e11 AND 5e12 THEN n / 1e3
    WHEN n BETWEEN 9e14 AND 5e15 THEN n / 1e6 WHEN n BETWEEN 9e17 AND 5e18 THEN n / 1e9 END;
CREATE MACRO within(n, low, high) AS CASE WHEN n BETWEEN low AND high THEN n END;
-- The quick ways come first. Outside a CASE, DuckDB would work out the slow ones for every row.
CREATE MACRO moment(text, usual, formats) AS CASE WHEN text NOT NULL THEN coalesce(
    CASE WHEN NOT (contains(text, ':') OR contains(text, '_'))
        THEN counted(try_cast(text AS DOUBLE)) END,
    epoch(try_strptime(text, usual)),
    CASE WHEN regexp_matches(text, '^\s*\d{4}-\d\d?-\d\d?[T ]+\d\d?:\d\d[^AaPp]*$') THEN coalesce(
        epoch(try_cast(text AS TIMESTAMPTZ)),
        epoch(try_cast(
            regexp_replace(tidy(text), ' ?([+-]\d\d):?(\d\d)( [A-Z]+)?$', '\1:\2') AS TIMESTAMPTZ))
    ) END,
    epoch(try_strptime(
        regexp_replace(
            regexp_replace(tidy(text), '^(\d+)[.-](\w+)[.-](\d+)', '\1/\2/\3'),
            '\s*(UTC|GMT|Z)$', ''),
        formats)),
    -- A macro copies its argument to each use, which is slow to plan. A lambda's is planned once.
    list_transform([number(text)], lambda amount: counted(amount))[1]) END;
-- AIS pads a name with @, and some programs with NUL.
CREATE MACRO vessel_name(text) AS CASE
    WHEN text IS NULL OR text IN ('None', 'nan', 'null', 'Unknown', 'N/A', '\N') THEN NULL
    WHEN regexp_full_match(text, '[!-~]([ -~]*[!-?A-~])?') AND text <> '@' THEN text
    ELSE tidy(rtrim(text, '@ ' || chr(0))) END;
CREATE MACRO imo_number(text) AS CASE
    WHEN text IS NULL THEN NULL
    WHEN regexp_full_match(text, '(IMO)?[1-9]\d{6}') THEN text[-7:]
    WHEN regexp_full_match(text, '(?i)[^\d-]*0*[1-9]\d{6}([.,]0+)?\s*')
    THEN regexp_extract(text, '[1-9]\d{6}') END;
-- Of a message's number or name, or of the Danish "Type of mobile".
CREATE MACRO is_from_vessel(message) AS message IS NULL OR NOT regexp_matches(
    message, '(?i)^\s*(4|9|21)(\.0)?\s*$|aton|navigation|base.?station|sar |rescue|overboard|pirb');
CREATE MACRO is_position_report(message) AS regexp_matches(
    message, '(?i)^\s*([1-49]|11|18|19|21|27)(\.0)?\s*$|position|class [ab]');
CREATE TYPE outcome AS ENUM ('position', 'no_time', 'no_position', 'no_mmsi', 'static', 'no_row');
CREATE TABLE positions (
    mmsi UINTEGER, time DOUBLE, lon DOUBLE, lat DOUBLE, sog FLOAT, cog FLOAT, name VARCHAR,
    type VARCHAR, imo VARCHAR, length_m FLOAT, is_vessel BOOLEAN, source UINTEGER, outcome outcome);
"""

_INSERT = r"""
INSERT INTO positions
WITH parsed AS (
    SELECT raw, identity(mmsi) AS mmsi, number(lat) AS lat, number(lon) AS lon,
        within(number(sog) * $knots, 0, 102.25) AS sog, number(cog) AS cog,
        vessel_name(name) AS name, vessel_type(type) AS type, imo_number(imo) AS imo,
        coalesce(
            within(number(length) * $metres, 1, 1000), within(number(bow) + number(stern), 1, 1000)
        ) AS length_m,
        coalesce(seconds, moment(time, $usual, $formats)) AS time,
        -- A table of raw messages holds whatever was received, even a latitude of 105.
        message NOT NULL AS is_raw
    FROM raw WHERE list_contains($files, file)
), checked AS (
    SELECT *, CASE
        WHEN mmsi NOT NULL AND raw.spare <> '' AND tidy(raw.spare) NOT NULL
            THEN 'more cells than headings in a row of MMSI ' || mmsi
        WHEN mmsi IS NULL AND given(raw.mmsi) NOT NULL AND (lat NOT NULL OR lon NOT NULL)
            THEN 'the MMSI "' || raw.mmsi || '"'
        WHEN mmsi IS NULL THEN NULL
        WHEN time IS NULL AND given(raw.time) NOT NULL THEN 'the time "' || raw.time || '"'
        WHEN coalesce(abs(lat) > if(is_raw, 220, 91.5), true) AND given(raw.lat) NOT NULL
            THEN 'the latitude "' || raw.lat || '"'
        WHEN coalesce(abs(lon) > 360, true) AND given(raw.lon) NOT NULL
            THEN 'the longitude "' || raw.lon || '"'
        END AS fault
    FROM parsed
)
SELECT mmsi, time, CASE WHEN lon > 180 THEN lon - 360 WHEN lon < -180 THEN lon + 360 ELSE lon END,
    lat, sog,
    -- NOAA wrote the twelve bits of a course as a signed number.
    within(if(cog < 0, cog + 409.6, cog), 0, 359.99),
    name, type, imo, length_m, is_from_vessel(raw.message), $sources[raw.file + 1],
    CASE
        WHEN fault NOT NULL THEN error('Unreadable in table ' || raw.file || ': ' || fault)
        WHEN mmsi IS NULL THEN if(
            coalesce(time, lat, lon) NOT NULL OR regexp_matches(raw.mmsi, '\d{7}'),
            'no_mmsi'::outcome,
            'no_row'::outcome)  -- an empty row, a note, a total or the header again
        WHEN abs(lat) <= 90 AND lon <> 181 AND (lat <> 0 OR lon <> 0)
            AND (abs(lon) <= 180 OR NOT is_raw)
            THEN if(time IS NULL, 'no_time'::outcome, 'position'::outcome)
        WHEN coalesce(lat, lon) NOT NULL OR is_position_report(raw.message)
            THEN 'no_position'::outcome
        WHEN is_raw OR $is_static THEN 'static'::outcome
        WHEN coalesce(name, type, imo, length_m::VARCHAR) NOT NULL AND coalesce(sog, cog) IS NULL
            THEN 'static'::outcome
        ELSE 'no_position'::outcome END
FROM checked ORDER BY time
"""

_FINISH = """
CREATE TABLE declared AS SELECT mmsi, time, name, type, imo, length_m FROM positions
WHERE outcome IN ('static', 'no_position') AND is_vessel
    AND coalesce(name, type, imo, length_m::VARCHAR) NOT NULL
ORDER BY time;
DELETE FROM positions WHERE outcome NOT IN ('position', 'no_time');
ALTER TABLE positions DROP source;
ALTER TABLE positions DROP outcome;
DROP VIEW IF EXISTS raw;
"""

_USUAL = ("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y%m%d_%H%M%S")
_COMPACT = ("%Y%m%d %H%M%S", "%Y%m%dT%H%M%S", "%Y%m%d%H%M%S", "%Y%m%d_%H%M%S")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H.%M.%S")
_NAMED_MONTHS = ("%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%Y/%m/%d")
_NUMERIC_DATE = r"^\s*(\d{1,2})([/.-])(\d{1,2})[/.-]\d{2,4}"


@dataclass(frozen=True)
class CsvLayout:
    """The layout of a CSV file that has one row on each line, and no header."""

    columns: Columns
    delimiter: str
    width: int


@dataclass(frozen=True)
class ParquetLayout:
    """The layout of a Parquet file. `schema` has the name and DuckDB type of each column."""

    columns: Columns
    schema: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class StagedTable:
    """A plain, temporary copy of a table, for DuckDB to read.

    `source` is its number among all tables, and `name` is what the user knows it by. `lines_above`
    counts the original's lines down to its header, which the copy leaves out.
    """

    source: int
    name: str
    file: Path
    layout: CsvLayout | ParquetLayout
    rows: int
    lines_above: int = 0


def create_tables(database: duckdb.DuckDBPyConnection) -> None:
    """Makes `positions`, which holds every row with its outcome until `finish_tables`."""
    database.execute(_MACROS + vessel_type_macro())


def finish_tables(database: duckdb.DuckDBPyConnection) -> dict[int, dict[str, int]]:
    """Moves static data to `declared`, and returns each source's number of rows by outcome."""
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    query = "SELECT source, outcome, count(*) FROM positions GROUP BY ALL"
    for source, outcome, rows in database.execute(query).fetchall():
        counts[source][outcome] = rows
    database.execute(_FINISH)
    return counts


def parquet_table(
    database: duckdb.DuckDBPyConnection, source: int, name: str, file: Path
) -> StagedTable | None:
    """Returns the table in a Parquet file, or None if it is not AIS."""
    try:
        rows = database.read_parquet(str(file), hive_partitioning=False)
        schema = tuple(zip(rows.columns, map(str, rows.types), strict=True))
        count = len(rows)
    except duckdb.Error as error:
        raise _input_error(error, name) from error
    columns = find_columns(rows.columns, name)
    if columns is None:
        return None
    return StagedTable(source, name, file, ParquetLayout(columns, schema), count)


def insert_rows(
    database: duckdb.DuckDBPyConnection, tables: Sequence[StagedTable], dates: DateOrder | None
) -> None:
    """Adds tables of one layout to `positions`, in order of time.

    A value that cannot be read is an error, since a row left out could make a ship look dark.
    """
    columns = tables[0].layout.columns
    try:
        _open_rows(database, tables)
        orders = [dates] * len(tables) if dates else _date_orders(database, tables)
        for order in dict.fromkeys(orders):
            parameters = {
                "files": [file for file, other in enumerate(orders) if other == order],
                "sources": [table.source for table in tables],
                "knots": columns.knots_per_unit,
                "metres": columns.metres_per_unit,
                "is_static": not columns.has_positions,
            }
            database.execute(_INSERT, parameters | _time_formats(order))
    except duckdb.Error as error:
        if fault := re.search(r"Unreadable in table (\d+): (.*)", str(error)):
            raise InputError(
                f"{tables[int(fault[1])].name} has {fault[2]}, which cannot be read. Check the "
                "column's heading. Use nine digits for an MMSI, decimal degrees, and times such "
                "as 2024-03-01T18:09:01."
            ) from error
        if len(tables) == 1:
            raise _input_error(error, tables[0].name, tables[0].lines_above) from error
        for table in tables:  # to find the one at fault
            insert_rows(database, [table], dates)


def _input_error(error: duckdb.Error, name: str, lines_above: int = 0) -> InputError:
    if line := re.search(r"Error on Line: (\d+)", str(error)):
        cause = "is not UTF-8" if "unicode" in str(error).lower() else "is not a well-formed row"
        return InputError(
            f"Line {int(line[1]) + lines_above} of {name} {cause}. Save the table as CSV in UTF-8."
        )
    cause = re.sub(r" '/[^']*'", "", str(error).splitlines()[0]).rstrip(".")
    return InputError(f"{name} cannot be read: {cause}. If it is damaged, fetch it again.")


def _open_rows(database: duckdb.DuckDBPyConnection, tables: Sequence[StagedTable]) -> None:
    """Makes the view `raw`, which has every column in `NAMES` whether the tables do or not."""
    layout = tables[0].layout
    files = ", ".join("'" + str(table.file).replace("'", "''") + "'" for table in tables)
    if isinstance(layout, CsvLayout):
        schema = [(f"c{index}", "VARCHAR") for index in range(layout.width + _SPARE_COLUMNS)]
        spare = f"concat({', '.join(name for name, _ in schema[layout.width :])})"
        rows = f"""read_csv([{files}], columns={dict(schema)}, delim='{layout.delimiter}',
            auto_detect=false, header=false, quote='"', escape='"', new_line='\\n',
            hive_partitioning=false, null_padding=true, strict_mode=false)"""
    else:
        schema = list(layout.schema)
        spare = "''"
        rows = f"read_parquet([{files}], hive_partitioning=false)"
    cells = _cells(layout.columns, schema) | {"spare": spare, "file": "file_index::INTEGER"}
    selected = ", ".join(f'{cell} AS "{column}"' for column, cell in cells.items())
    database.execute(f"CREATE OR REPLACE VIEW raw AS SELECT {selected} FROM {rows} AS cells")


def _cells(columns: Columns, schema: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Returns an SQL expression for each column. All but numbers and timestamps become text."""
    cells = dict.fromkeys(NAMES, "NULL::VARCHAR") | {"seconds": "NULL::DOUBLE"}
    for column, index in columns.indexes:
        name, kind = schema[index]
        cell = 'cells."' + name.replace('"', '""') + '"'
        if column == "time" and kind.startswith("TIMESTAMP"):
            cells["seconds"] = f"epoch({cell})"
        elif column == "point":
            text = f"st_astext(st_geomfromwkb({cell}))" if kind == "BLOB" else f"{cell}::VARCHAR"
            pair = rf"regexp_replace({text}, '^\s*POINT[ ZM]*(EMPTY|\( *([^)]*)\))', '\2')"
            cells["lon"], cells["lat"] = (f"split_part({pair}, ' ', {n})" for n in (1, 2))
        elif column in ("lat", "lon", "sog", "cog", "length") and kind in ("DOUBLE", "FLOAT"):
            cells[column] = cell
        else:
            cells[column] = f"{cell}::VARCHAR"
    if date := cells.pop("date", None):
        cells["time"] = f"tidy({date}) || ' ' || tidy({cells['time']})"
    return cells


def _date_orders(
    database: duckdb.DuckDBPyConnection, tables: Sequence[StagedTable]
) -> list[DateOrder | None]:
    """Returns whether each table's dates, such as 01/02/2024, start with the day or the month.

    Every order is None if the tables have no such dates.
    """
    numeric = "SELECT count(*) FROM (FROM raw LIMIT ?) WHERE regexp_matches(time, ?)"
    sample = sum(table.rows for table in tables[:-1]) + 1000
    if database.execute(numeric, [sample, _NUMERIC_DATE]).fetchall() == [(0,)]:
        return [None] * len(tables)
    query = "SELECT file, list(DISTINCT left(ltrim(time), 10)) FROM raw GROUP BY file"
    starts = dict(database.execute(query).fetchall())
    return [_date_order(starts.get(file, []), table) for file, table in enumerate(tables)]


def _date_order(starts: Sequence[str | None], table: StagedTable) -> DateOrder:
    dates = [match for text in starts if (match := re.match(_NUMERIC_DATE, text or ""))]
    if any(int(date[3]) > 12 for date in dates):
        return "mdy"
    if table.layout.columns.is_day_first:
        return "dmy"
    if any(int(date[1]) > 12 or date[2] == "." for date in dates):
        return "dmy"
    if unclear := [date[0] for date in dates if int(date[1]) != int(date[3])]:
        raise InputError(
            f"{table.name} has dates such as {min(unclear)}, which may start with the day or the "
            "month. Say which, with --ais-dates dmy or --ais-dates mdy."
        )
    return "dmy"


def _time_formats(order: DateOrder | None) -> dict[str, list[str]]:
    """Returns the `strptime` formats to try: a few `usual` ones first, and then all of them."""
    days = list(_NAMED_MONTHS)
    if order:
        numeric = "%d/%m" if order == "dmy" else "%m/%d"
        days = [f"{numeric}/%y", f"{numeric}/%Y", *days]
    formats = [f"{day} {clock}" for clock in _CLOCKS for day in days]
    usual = formats[:2] if order else list(_USUAL)  # the providers' own spellings
    return {"usual": usual, "formats": [*formats, *_COMPACT]}
