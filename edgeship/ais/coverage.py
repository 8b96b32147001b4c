"""Tells whether the AIS files would have heard a ship at a place and time, and if not, why."""

from datetime import UTC, datetime
from typing import Any

import duckdb
import numpy as np
from scipy.spatial import KDTree

from edgeship.ais.fixes import DEGREE_M, Fixes, Flags, Indices, on_sphere_m, time_slots
from edgeship.ais.identities import DECLARATION_KEY, IdentityIndex
from edgeship.geometry import Floats, wrap_deg

# A ship with no track is dark only if the files heard others this near it, at about that time.
_HEARD_WITHIN_M, _HEARD_AROUND_S, _HEARD_AT_S = 20_000, 15 * 60, 3 * 60
_BESIDE_UNDATED_M = 400
# Exports are cut to a box, and say nothing of what lies outside. A few vessels do not show the box.
_FEWEST_FOR_A_BOX, _BOX_MARGIN_DEG, _APART_DEG = 50, 0.005, 0.02

NO_POSITIONS = "the AIS files have no position with a time"
NOTHING_HEARD = f"nothing was heard within {_HEARD_WITHIN_M // 1000} km at that time"
OUTSIDE_BOX = "outside the area that the AIS files were cut to"

# Each vessel's second farthest fix, as the farthest may be a glitch.
_EXTREMES = """
SELECT if(count(*) > 2, min({0}, 2)[2], min({0})) AS low,
    if(count(*) > 2, max({0}, 2)[2], max({0})) AS high
FROM positions WHERE time NOT NULL GROUP BY mmsi
"""
_UNDATED = f"""
SELECT DISTINCT mmsi::BIGINT AS mmsi, {DECLARATION_KEY} AS key,
    round(lon::DOUBLE, 3) AS lon, round(lat::DOUBLE, 3) AS lat
FROM positions WHERE time IS NULL
"""


class AisCoverage:
    """The period and the box that the files span, and the places of their undated fixes."""

    def __init__(self, database: duckdb.DuckDBPyConnection, identities: IdentityIndex) -> None:
        ((self._first, self._last),) = database.execute(
            "SELECT min(time), max(time) FROM positions"
        ).fetchall()
        self._lats, self._lons = _span(database, "lat"), _span(database, "lon")
        if self._lons and np.ptp(self._lons) > 180:
            across_antimeridian = _span(database, "(lon + 360) % 360")
            self._lons = min(self._lons, across_antimeridian or self._lons, key=np.ptp)
        self._undated = _undated_ships(database, identities)

    def reasons_not_covered(
        self, fixes: Fixes, lon: Floats, lat: Floats, times: Floats, radius_m: float = 0
    ) -> list[str | None]:
        """Returns, for each place, why the files do not cover it, or None if they do.

        With a radius, it is enough that they cover some of the circle round the place.
        """
        if self._first is None:
            return [NO_POSITIONS] * len(times)
        reasons = np.full(len(times), None, object)
        reasons[~self._is_in_box(lon, lat, radius_m)] = OUTSIDE_BOX
        is_silent = ~_is_heard(fixes, on_sphere_m(lon, lat), times, radius_m + _HEARD_WITHIN_M)
        reasons[is_silent] = NOTHING_HEARD
        is_outside = is_silent & ((times < self._first) | (times > self._last))
        if is_outside.any():
            first, last = _minute(self._first), _minute(self._last)
            reasons[is_outside] = (
                f"the AIS files cover {first} to {last.removeprefix(first[:11])} UTC, "
                f"and the frame is of {_minute(times[is_outside].min())}"
            )
        return list(reasons)

    def is_beside_undated(self, lon: Floats, lat: Floats) -> Flags:
        """Tells, for each place, whether a ship's fix with a blank time lies near it."""
        return _is_near(self._undated, on_sphere_m(lon, lat), _BESIDE_UNDATED_M)

    def _is_in_box(self, lon: Floats, lat: Floats, radius_m: float) -> Flags:
        if not (self._lons and self._lats):
            return np.ones(len(lon), bool)
        (west, east), (south, north) = self._lons, self._lats
        radius_deg = radius_m / DEGREE_M
        beyond_lon = np.abs(wrap_deg(lon - (west + east) / 2)) - (east - west) / 2
        beyond_lat = np.maximum(south - lat, lat - north)
        return np.asarray(
            np.maximum(beyond_lon * np.cos(np.radians(lat)), beyond_lat) <= radius_deg
        )


def _span(database: duckdb.DuckDBPyConnection, coordinate: str) -> tuple[float, float] | None:
    """Returns the range of a coordinate over all vessels, or None if there are too few."""
    extremes: dict[str, Any] = database.execute(_EXTREMES.format(coordinate)).fetchnumpy()
    if len(extremes["low"]) < _FEWEST_FOR_A_BOX:
        return None
    return _edge(extremes["low"]) - _BOX_MARGIN_DEG, -_edge(-extremes["high"]) + _BOX_MARGIN_DEG


def _edge(values: Floats) -> float:
    """Returns the least value, ignoring outliers.

    Up to 1% of the values, or a single one, are outliers if they stand apart from the rest.
    """
    values = np.sort(values)
    return float(values[values >= values[1 + len(values) // 100] - _APART_DEG][0])


def _undated_ships(database: duckdb.DuckDBPyConnection, identities: IdentityIndex) -> KDTree:
    """Returns a search tree of the places from which ships sent a fix with a blank time."""
    rows: dict[str, Any] = database.execute(_UNDATED).fetchnumpy()
    keys, firsts, inverse = np.unique(rows["key"], return_index=True, return_inverse=True)
    stations = enumerate(rows["mmsi"][firsts].tolist())
    is_ship = [identities.identify(mmsi, keys[[n]], 0, False).is_ship for n, mmsi in stations]
    return KDTree(on_sphere_m(rows["lon"], rows["lat"])[np.array(is_ship, bool)[inverse]])


def _is_heard(fixes: Fixes, places: Floats, times: Floats, within_m: float) -> Flags:
    """Tells whether each place has a fix nearby at its time, or both shortly before and after."""
    is_heard = np.zeros(len(times), bool)

    def is_near_fix(rows: Indices, start: float, end: float) -> Flags:
        is_then = (start <= fixes.time) & (fixes.time <= end)
        tree = KDTree(on_sphere_m(fixes.lon[is_then], fixes.lat[is_then]), balanced_tree=False)
        return _is_near(tree, places[rows], within_m)

    for rows in time_slots(times):
        time = float(times[rows].mean())
        is_heard[rows] = is_near_fix(rows, time - _HEARD_AT_S, time + _HEARD_AT_S)
        silent = rows[~is_heard[rows]]
        if len(silent):
            before = is_near_fix(silent, time - _HEARD_AROUND_S, time)
            is_heard[silent] = before & is_near_fix(silent, time, time + _HEARD_AROUND_S)
    return is_heard


def _is_near(tree: KDTree, places: Floats, within_m: float) -> Flags:
    return np.asarray(np.isfinite(tree.query(places, distance_upper_bound=within_m)[0]))


def _minute(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"
