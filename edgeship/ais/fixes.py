"""Fetches the fixes (AIS position reports) near a place and time from the database."""

from dataclasses import dataclass

import duckdb
import numpy as np
from numpy.typing import NDArray

from edgeship.ais.identities import DECLARATION_KEY
from edgeship.geometry import Floats, to_normals, wrap_deg

Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

WINDOW_S = 30 * 60
LONGEST_SILENCE_S = 12 * 3600
SLOT_S = 20
DEGREE_M = 111_320
_KNOT_M_S = 0.5144
# A fast ship goes this far in the longest silence after which its place can still be estimated.
_MARGIN_M = 40_000

_COLUMNS = f"""
    mmsi::BIGINT AS mmsi, time::DOUBLE AS time, lon::DOUBLE AS lon, lat::DOUBLE AS lat,
    coalesce(sog::DOUBLE * {_KNOT_M_S}, 'nan') AS speed_m_s,
    coalesce(cog::DOUBLE, 'nan') AS course_deg,
    if(name IS NULL, 0, hash(name))::UBIGINT AS name_key, {DECLARATION_KEY} AS declaration_key
"""
# This table has three fixes on each side of every long silence. Names and places separate vessels
# that share an MMSI, so that one's broadcasts do not hide the other's silence.
_SILENCES = f"""
CREATE TABLE silences AS
SELECT {_COLUMNS}, earlier, later FROM positions JOIN (
    SELECT row, lag(time, 3, '-inf'::DOUBLE) OVER track AS earlier,
        lead(time, 3, 'inf'::DOUBLE) OVER track AS later
    FROM (
        SELECT rowid AS row, time::DOUBLE AS time,
            hash(mmsi, name, floor(lon), floor(lat)) AS vessel
        FROM positions WHERE time NOT NULL)
    WINDOW track AS (PARTITION BY vessel ORDER BY time, row)
    QUALIFY greatest(time - earlier, later - time) > {WINDOW_S}
) ON positions.rowid = row
ORDER BY time
"""
# Fixes from outside the box come too: only they show that a lone fix inside it is a glitch.
_NEAR = """
SELECT {columns} FROM positions
WHERE {window} AND mmsi IN (SELECT mmsi FROM positions WHERE {window} AND {box})
UNION ALL
SELECT * EXCLUDE (earlier, later) FROM silences
WHERE {day} AND {box} AND earlier < {last} AND later > {first} AND NOT {window}
"""


@dataclass(frozen=True)
class Fixes:
    """Position reports, as one array for each field. An unknown speed or course is NaN.

    `name_key` is a hash of the vessel's name, or 0 without one. `declaration_key` is a hash of all
    that the fix declares, which `IdentityIndex` looks up.
    """

    mmsi: NDArray[np.int64]
    time: Floats
    lon: Floats
    lat: Floats
    speed_m_s: Floats
    course_deg: Floats
    name_key: NDArray[np.uint64]
    declaration_key: NDArray[np.uint64]

    def __len__(self) -> int:
        return len(self.mmsi)

    def __getitem__(self, rows: Flags | Indices) -> "Fixes":
        return Fixes(**{name: values[rows] for name, values in vars(self).items()})


class FixFinder:
    """Queries the database for the fixes that matter to given places and times."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        database.execute(_SILENCES)

    def near(self, lon: Floats, lat: Floats, times: Floats, reach_m: float) -> Fixes:
        """Returns the fixes round these places, sorted by MMSI and time, without repeats."""
        first, last = float(times.min()), float(times.max())
        query = _NEAR.format(
            columns=_COLUMNS,
            first=first,
            last=last,
            box=_box(lon, lat, reach_m + _MARGIN_M),
            window=f"(time BETWEEN {first - WINDOW_S} AND {last + WINDOW_S})",
            day=f"time BETWEEN {first - LONGEST_SILENCE_S} AND {last + LONGEST_SILENCE_S}",
        )
        with self._database.cursor() as cursor:
            columns = cursor.execute(query).fetchnumpy()
        return _sorted_without_repeats(
            Fixes(**{name: np.asarray(values) for name, values in columns.items()})
        )


def on_sphere_m(lon: Floats, lat: Floats) -> Floats:
    """Returns places as rows of (x, y, z), so that a search tree can cross the antimeridian."""
    return np.asarray(np.degrees(DEGREE_M) * to_normals(lon, lat).reshape(-1, 3))


def time_slots(times: Floats) -> list[Indices]:
    """Returns the indices of the times in each slot of `SLOT_S`, which one search can serve."""
    slots = (times - times.min(initial=np.inf)) // SLOT_S
    return [np.flatnonzero(slots == slot) for slot in np.unique(slots)]


def _box(lon: Floats, lat: Floats, margin_m: float) -> str:
    """Returns an SQL condition for the box round the places. It may cross the antimeridian."""
    margin_deg = margin_m / DEGREE_M
    south, north = float(lat.min()) - margin_deg, float(lat.max()) + margin_deg
    band = f"lat BETWEEN {south} AND {north}"
    margin_deg /= np.cos(np.radians(min(max(-south, north), 89.99)))
    offsets = wrap_deg(lon - lon[0])
    west, east = lon[0] + offsets.min() - margin_deg, lon[0] + offsets.max() + margin_deg
    if east - west >= 360:
        return band
    west, east = wrap_deg(west), wrap_deg(east)
    return f"{band} AND (lon >= {west} {'AND' if west < east else 'OR'} lon <= {east})"


def _sorted_without_repeats(fixes: Fixes) -> Fixes:
    """Sorts fixes by MMSI and time, and keeps one of a broadcast that several receivers heard.

    Ties are sorted by the other fields, so that the order of a file's rows cannot change a result.
    """
    fixes = fixes[np.lexsort((fixes.time, fixes.mmsi))]
    is_tied = (np.diff(fixes.mmsi) == 0) & (np.diff(fixes.time) == 0)
    if not is_tied.any():
        return fixes
    keys = (fixes.course_deg, fixes.speed_m_s, fixes.declaration_key, fixes.lat, fixes.lon)
    fixes = fixes[np.lexsort((*keys, fixes.time, fixes.mmsi))]
    is_repeat = is_tied & (np.diff(fixes.lon) == 0) & (np.diff(fixes.lat) == 0)
    return fixes[np.append(True, ~is_repeat)]
