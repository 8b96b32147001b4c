"""AIS files of any kind, as the DuckDB tables `positions` and `declared`."""

from collections.abc import Sequence
from pathlib import Path

import duckdb

from edgeship.reports.ais import tables
from edgeship.reports.ais.tables import DateOrder

__all__ = ["DateOrder", "list_files", "load_positions"]


def list_files(paths: Sequence[Path]) -> list[Path]:
    """The files named, and those in the folders named, each once."""
    files = [f for p in paths for f in (sorted(p.rglob("*.*")) if p.is_dir() else [p])]
    return list(dict.fromkeys(files))


def load_positions(
    database: duckdb.DuckDBPyConnection, paths: Sequence[Path], dates: DateOrder | None
) -> list[str]:
    """Make the tables `positions` and `declared`, and return notes on what was left out."""
    tables.load_positions(database, list_files(paths), dates)
    database.execute(
        r"""
        CREATE OR REPLACE TABLE positions AS
        SELECT mmsi, time, (lon + 540) % 360 - 180 AS lon, lat,
            if(sog BETWEEN 0 AND 102.25, sog, NULL) AS sog,
            if(cog < 0, cog + 409.6, if(cog < 360, cog, NULL))::FLOAT AS cog, tidy(name) AS name,
            CASE WHEN number(type) IS NULL THEN lower(tidy(type)) WHEN number(type) = 30
                THEN 'fishing' WHEN number(type) = 52 THEN 'tug' WHEN number(type) >= 80
                THEN 'tanker' WHEN number(type) >= 70 THEN 'cargo' END AS type,
            nullif(regexp_extract(imo, '[1-9]\d{6}'), '') AS imo,
            nullif(number(length), 0)::FLOAT AS length_m, true AS is_vessel
        FROM positions
        WHERE mmsi NOT NULL AND abs(lat) <= 90 AND lon <> 181 AND NOT (lat = 0 AND lon = 0)
        ORDER BY time;
        CREATE TABLE declared AS SELECT mmsi, time, name, type, imo, length_m FROM positions LIMIT 0
        """
    )
    return []
