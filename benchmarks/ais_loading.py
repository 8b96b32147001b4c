"""How long AIS files take to load, beside the time that DuckDB takes only to read them.

    python benchmarks/ais_loading.py [rows]

The rows are made up, in NOAA's columns. The default of 8 million is about one of its days, and
needs 4 GB of room in the temporary folder. It needs the `ais` extra.
"""

import sys
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from edgeship.ais.loading import load_positions

DAY_ROWS, SMALL_FILES = 8_000_000, 500
DAY = """
SELECT 366000000 + vessel AS MMSI,
    strftime(make_timestamp((1709251200 + hash(n) % 86400)::BIGINT * 1000000), '%Y-%m-%dT%H:%M:%S')
        AS BaseDateTime,
    (hash(n, 1) % 2000000 + 2500000) / 1e5 AS LAT, (hash(n, 2) % 5000000 + 7000000) / -1e5 AS LON,
    hash(n, 3) % 200 / 10 AS SOG, hash(n, 4) % 3600 / 10 AS COG, 511 AS Heading,
    'VESSEL NAME ' || vessel AS VesselName, if(vessel % 2, 'IMO' || 9000000 + vessel, NULL) AS IMO,
    'WDA' || vessel AS CallSign, 30 + vessel % 60 AS VesselType, 0 AS Status,
    10 + vessel % 300 AS Length, 12 AS Width, 4.5 AS Draft, 70 AS Cargo, 'A' AS TransceiverClass
FROM (SELECT n, hash(n, 0) % 15000 AS vessel FROM range({rows}) AS numbers(n))
"""
COPIES = {
    "day.csv": "(FROM day) TO 'day.csv'",
    "day.csv.zst": "(FROM day) TO 'day.csv.zst'",
    "day.parquet": """(
        SELECT * EXCLUDE (LAT, LON) REPLACE (BaseDateTime::TIMESTAMP AS BaseDateTime),
            format('POINT ({} {})', LON, LAT)::GEOMETRY AS geometry
        FROM day) TO 'day.parquet'""",
    "small": f"""(SELECT *, MMSI % {SMALL_FILES} AS part FROM day LIMIT 100000)
        TO 'small' (FORMAT csv, PARTITION_BY part)""",
}
PLAIN = {
    "day.csv": "read_csv('day.csv')",
    "day.csv.zst": "read_csv('day.csv.zst')",
    "day.parquet": "read_parquet('day.parquet')",
    "small": "read_csv('small/*/*.csv')",
}


def seconds_for(work: Callable[[duckdb.DuckDBPyConnection], object]) -> float:
    """The time that some work takes in a new database, with the memory that `Ais` gives one."""
    with duckdb.connect(config={"memory_limit": "600MB", "temp_directory": "spill"}) as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        start = time.perf_counter()
        work(database)
        return time.perf_counter() - start


def main(rows: int) -> None:
    with duckdb.connect() as maker:
        maker.execute("SET enable_progress_bar = false")
        maker.execute(f"CREATE VIEW day AS {DAY.format(rows=rows)}")
        for copy in COPIES.values():
            maker.execute(f"COPY {copy}")
    print(f"{rows:,} rows; `small` is 100,000 of them in {SMALL_FILES} files.\n")
    print("| Input | edgeship | DuckDB alone | Ratio |\n|---|---|---|---|")
    for name, reader in PLAIN.items():
        ours = seconds_for(partial(load_positions, paths=[Path(name)], dates=None))
        query = f"CREATE TABLE plain AS FROM {reader}"
        plain = seconds_for(partial(duckdb.DuckDBPyConnection.execute, query=query))
        print(f"| `{name}` | {ours:.1f} s | {plain:.1f} s | {ours / plain:.1f} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        main(int(sys.argv[1]) if sys.argv[1:] else DAY_ROWS)
