"""Which ships are broadcasting AIS, and which are not. Needs the `ais` extra."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from edgeship.frames.options import Files, as_paths
from edgeship.geometry import Floats, east_north_m, wrap_deg
from edgeship.reports.ais.tables import DateOrder, load_positions
from edgeship.reports.records import AisMatch, Detection, Entry, Report

WINDOW_S = 30 * 60
# A ship with no track is dark only if the file heard others this near it, at about that time.
_HEARD_WITHIN_M, _HEARD_AROUND_S, _HEARD_AT_S = 20_000, 15 * 60, 3 * 60
# The antenna is at one end of the ship, and a frame's georeference is not exact.
_GATE_M, _WIDEST_GATE_M = 200, 1500
_LIVE_FEED_S = 180
_KNOT_M_S = 0.5144
# Shore stations, search aircraft and buoys have a prefix before their country's code.
_NOT_A_VESSEL = re.compile("(00|111|99)[2-7]")

# Exports are cut to a box, and say nothing of what lies outside. A few vessels do not show the box.
_EXTENT = """
SELECT min(east) - 0.005, max(east) + 0.005, min(lat) - 0.005, max(lat) + 0.005
FROM (SELECT mmsi, lat, (lon + 540) % 360 - 180 AS east FROM positions WHERE abs(lat) <= 90)
HAVING count(DISTINCT mmsi) >= 50
"""
# For each station, its last broadcast before the time and its first one after.
_FIXES = """
SELECT mmsi, time > $time AS later, arg_min(time - $time, abs(time - $time)) AS gap,
    arg_min(lon, (abs(time - $time), lon, lat)) AS lon,
    arg_min(lat, (abs(time - $time), lon, lat)) AS lat,
    arg_min(if(sog BETWEEN 0 AND 102, sog, 'nan'), abs(time - $time)) AS sog,
    arg_min(if(cog BETWEEN 0 AND 359.95, cog, 'nan'), abs(time - $time)) AS cog,
    coalesce(max(tidy(name)), '') AS name
FROM positions
WHERE time BETWEEN $time - $window AND $time + $window AND lat BETWEEN $south AND $north
    AND abs(lat) <= 90 AND lon NOT NULL AND mmsi NOT NULL
GROUP BY ALL ORDER BY mmsi, later
"""


@dataclass(frozen=True)
class _Tracks:
    """Where each vessel was at the frame's time, and how far out that may be."""

    mmsi: NDArray[np.integer]
    name: NDArray[np.object_]
    lon: Floats
    lat: Floats
    gap_s: Floats
    doubt_m: Floats


class Ais:
    """An AIS file or several, read once, for any number of reports.

    `dates` settles dates such as 01/02/2024 where the file itself does not.
    """

    def __init__(self, path: Files, dates: DateOrder | None = None) -> None:
        self.paths, self._dates = as_paths(path), dates
        self._stale_since = 0.0
        self._load()

    def refresh(self, settle_s: float) -> None:
        """Read the files again if one has changed. After an error, the old positions stay.

        Half a file would make ships look dark, so it must have been left alone for `settle_s`. A
        live feed never is, and is read again every few minutes.
        """
        if (stamp := self._stamp()) != self._version:
            is_settled = stamp is None or time.time() - stamp[1] >= settle_s
            self._stale_since = self._stale_since or time.monotonic()
            if is_settled or time.monotonic() - self._stale_since > _LIVE_FEED_S:
                self._load()

    def _stamp(self) -> tuple[int, float] | None:
        with suppress(OSError):
            stats = [path.stat() for path in self.paths]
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
        load_positions(database, self.paths, self._dates)
        self._database, self._spill = database, spill
        self._extent = database.execute(_EXTENT).fetchone()

    def match[Result: (Report, Entry)](self, report: Result) -> Result:
        """The report with `ais` set on every detection. Where this file cannot tell, it stays."""
        ships = report.detections
        matches = [ship.ais or AisMatch("not_checked") for ship in ships]
        placed = [n for n, ship in enumerate(ships) if ship.time and ship.lon is not None]
        for moment in {ships[n].time for n in placed}:
            group = [n for n in placed if ships[n].time == moment]
            for n, match in zip(group, self._match([ships[n] for n in group]), strict=True):
                matches[n] = matches[n] if match.state == "not_checked" else match
        pairs = zip(ships, matches, strict=True)
        return replace(report, detections=tuple(replace(ship, ais=ais) for ship, ais in pairs))

    def _match(self, ships: Sequence[Detection]) -> list[AisMatch]:
        assert ships[0].time is not None
        lon, lat = np.array([(ship.lon, ship.lat) for ship in ships], float).T
        band = {"south": lat.min() - 1, "north": lat.max() + 1}
        query = {"time": ships[0].time.timestamp(), "window": WINDOW_S, **band}
        fixes: dict[str, Any] = self._database.cursor().execute(_FIXES, query).fetchnumpy()
        reach = np.abs(wrap_deg(lon - lon[0])).max() + 1 / max(np.cos(np.radians(lat[0])), 0.005)
        near = np.abs(wrap_deg(fixes["lon"] - lon[0])) <= reach
        fixes = {name: np.asarray(values)[near] for name, values in fixes.items()}

        heard = _distances_m(lon, lat, fixes["lon"], fixes["lat"]) <= _HEARD_WITHIN_M
        gap, around = fixes["gap"], np.abs(fixes["gap"]) <= _HEARD_AROUND_S
        covered = heard[:, np.abs(gap) <= _HEARD_AT_S].any(axis=1)
        covered |= heard[:, around & (gap < 0)].any(axis=1) & heard[:, around & (gap > 0)].any(
            axis=1
        )
        if self._extent:
            west, east, south, north = self._extent
            covered &= (west <= lon) & (lon <= east) & (south <= lat) & (lat <= north)
        matches = [AisMatch("unmatched" if yes else "not_checked") for yes in np.ravel(covered)]

        tracks = _tracks(fixes)
        distances = _distances_m(lon, lat, tracks.lon, tracks.lat)
        lengths = np.array([[ship.length_m or 0] for ship in ships])
        gates = np.minimum(_GATE_M + lengths / 2 + tracks.doubt_m, _WIDEST_GATE_M)
        # One close pair outweighs two far ones, which could hide a dark ship under another's name.
        costs = np.minimum(distances / gates - 1, 0) / np.sqrt(gates)
        for ship, track in zip(*linear_sum_assignment(costs), strict=True):
            if costs[ship, track] < 0:
                matches[ship] = AisMatch(
                    "matched",
                    f"{tracks.mmsi[track]:09d}",
                    tracks.name[track] or None,
                    round(float(distances[ship, track]), 1),
                    round(float(tracks.gap_s[track]), 1),
                )
        return matches


def _tracks(fixes: dict[str, Any]) -> _Tracks:
    """Between two broadcasts by interpolation; from a single one by its speed and course."""
    mmsi, first, counts = np.unique(fixes["mmsi"], return_index=True, return_counts=True)
    afloat = np.array([not _NOT_A_VESSEL.match(f"{number:09d}") for number in mmsi], bool)
    mmsi, a, b = mmsi[afloat], first[afloat], (first + counts - 1)[afloat]
    lon, lat, gap, single = fixes["lon"], fixes["lat"], fixes["gap"], a == b
    span_s = np.where(single, 1, gap[b] - gap[a])
    velocity = east_north_m(lon[a], lat[a], lon[b], lat[b]) / span_s[:, None]
    course = np.radians(fixes["cog"][a].astype(float))
    speed = np.where(single, _KNOT_M_S * fixes["sog"][a], np.hypot(*velocity.T))
    reckoned = speed[:, None] * np.stack([np.sin(course), np.cos(course)], axis=-1)
    velocity = np.where(single[:, None], reckoned, velocity)
    # What is not known of the motion becomes doubt: a quarter of it, or all if it has no course.
    unknown = np.isnan(velocity).any(axis=1)
    gap_s = np.minimum(np.abs(gap[a]), np.abs(gap[b]))
    doubt_m = gap_s * np.where(unknown, np.nan_to_num(speed, nan=5), np.nan_to_num(speed) / 4)
    degree_m = east_north_m(lon[a], lat[a] - 0.005, lon[a] + 0.01, lat[a] + 0.005) * 100
    east, north = (np.nan_to_num(velocity) * -gap[a][:, None] / degree_m).T
    names = np.where(fixes["name"][a] == "", fixes["name"][b], fixes["name"][a])
    return _Tracks(mmsi, names, lon[a] + east, lat[a] + north, gap_s, doubt_m)


def _distances_m(lon: Floats, lat: Floats, to_lon: Floats, to_lat: Floats) -> Floats:
    steps = east_north_m(lon[:, None], lat[:, None], to_lon, to_lat)
    return np.asarray(np.linalg.norm(steps, axis=-1))
