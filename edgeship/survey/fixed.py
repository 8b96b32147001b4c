"""Marks fixed objects, which stay for months: platforms, turbines, wrecks and laid-up ships."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from edgeship.geometry import EARTH_RADIUS_M, Floats, Integers, east_north_m
from edgeship.reports.records import Detection, Report

_RADIUS_M, _CELL_M = 50, 20
_FEWEST_PASSES, _SHORTEST_STAY_S = 4, 8 * 7 * 86400
_LEAST_SHARE = 0.6  # of the passes that scanned the place during that time
_LENGTH_SHARE, _LENGTH_NOISE_M = 0.35, 20


@dataclass(frozen=True)
class _VesselArrays:
    """The detections that have a time and a place, with the index of each one's pass.

    Rejected detections are included, because they still show that something was there.
    """

    detections: list[Detection]
    passes: Integers
    lon: Floats
    lat: Floats
    time_s: Floats
    length_m: Floats

    @classmethod
    def of(cls, passes: Sequence[Sequence[Report]]) -> "_VesselArrays":
        detections, rows = [], []
        for index, frames in enumerate(passes):
            for report in frames:
                for ship in report.detections:
                    if ship.time and ship.lon is not None:
                        detections.append(ship)
                        time_s = ship.time.timestamp()
                        rows.append((index, ship.lon, ship.lat, time_s, ship.length_m))
        indexes, *columns = np.array(rows, float).reshape(-1, 5).T
        return cls(detections, indexes.astype(np.int64), *columns)


def mark_fixed(passes: Sequence[Sequence[Report]]) -> list[Report]:
    """Returns the frames of all passes, with `fixed` set on every detection.

    The passes must be in order of time.
    """
    vessels = _VesselArrays.of(passes)
    stays = [stay for stay in _stays(vessels) if _is_long(stay, vessels)]
    visits = _count_visits(stays, vessels, passes)
    fixed = {
        id(vessels.detections[index])
        for stay in stays
        for index in stay[_are_steady(visits[stay], vessels.time_s[stay])]
    }
    return [
        replace(
            report,
            detections=tuple(replace(ship, fixed=id(ship) in fixed) for ship in report.detections),
        )
        for frames in passes
        for report in frames
    ]


def _is_long(stay: Integers, vessels: _VesselArrays) -> bool:
    return len(stay) >= _FEWEST_PASSES and float(np.ptp(vessels.time_s[stay])) >= _SHORTEST_STAY_S


def _are_steady(visits: Integers, time_s: Floats) -> NDArray[np.bool_]:
    """Tells which of a place's detections lie in a streak that is long and has few misses.

    `visits` says how many passes had scanned the place by the time of each detection.
    """
    lasts = np.arange(len(visits))
    # From one detection to a later one, this falls only if too small a share of the visits saw it.
    credit = lasts - _LEAST_SHARE * visits
    firsts = np.searchsorted(-np.minimum.accumulate(credit), -(credit + 1 - _LEAST_SHARE + 1e-9))
    is_streak = (lasts - firsts + 1 >= _FEWEST_PASSES) & (
        time_s - time_s[firsts] >= _SHORTEST_STAY_S
    )
    earliest = np.minimum.accumulate(np.where(is_streak, firsts, len(visits))[::-1])[::-1]
    return np.asarray(earliest <= lasts)


def _stays(vessels: _VesselArrays) -> Iterator[Integers]:
    """Yields the stays: groups of alike vessels in one place, at most one from each pass.

    Each group grows from a cell of a grid, the most crowded first, so the work is linear.
    """
    if not _is_long(np.arange(len(vessels.detections)), vessels):
        return
    points, scales = _mercator(vessels.lon, vessels.lat)
    _, seeds, counts = np.unique(points // _CELL_M, axis=0, return_index=True, return_counts=True)
    shapes = shapely.points(points)
    cells, neighbours = shapely.STRtree(shapes[seeds]).query(
        shapes[seeds], "dwithin", _RADIUS_M * scales[seeds] + _CELL_M
    )
    crowds = np.bincount(cells, counts[neighbours])
    order = np.lexsort((-counts, -crowds))
    tree = shapely.STRtree(shapes)
    is_free = np.ones(len(points), bool)
    for seed in seeds[order[crowds[order] >= _FEWEST_PASSES]]:
        if not is_free[seed]:
            continue
        radius = _RADIUS_M * scales[seed]
        near = tree.query(shapes[seed], "dwithin", 2 * radius)
        near = near[is_free[near]]
        if len(near) < _FEWEST_PASSES:
            continue
        group = _nearest_in_each_pass(near, points[seed], radius, points, vessels)
        if len(group) >= _FEWEST_PASSES:
            centre = np.median(points[group], axis=0)
            group = _keep_alike(
                _nearest_in_each_pass(near, centre, radius, points, vessels), vessels
            )
            is_free[group] = False
            yield group


def _nearest_in_each_pass(
    rows: Integers, centre: Floats, radius: float, points: Floats, vessels: _VesselArrays
) -> Integers:
    distances = np.hypot(*(points[rows] - centre).T)
    order = np.argsort(distances, kind="stable")
    rows = rows[order[distances[order] <= radius]]
    return np.asarray(rows[np.unique(vessels.passes[rows], return_index=True)[1]])


def _keep_alike(rows: Integers, vessels: _VesselArrays) -> Integers:
    """Returns the rows with the usual length and MMSI, since a berth holds ships in turn."""
    lengths = vessels.length_m[rows]
    known = lengths[~np.isnan(lengths)]
    if len(known):
        usual_m = np.median(known)
        rows = rows[~(np.abs(lengths - usual_m) > max(_LENGTH_NOISE_M, _LENGTH_SHARE * usual_m))]
    matches = (vessels.detections[row].ais for row in rows)
    names = [match.mmsi if match else None for match in matches]
    if not any(names):
        return rows
    ((usual, _),) = Counter(names).most_common(1)
    return np.asarray(rows[[name in (None, usual) for name in names]])


def _count_visits(
    stays: Sequence[Integers], vessels: _VesselArrays, passes: Sequence[Sequence[Report]]
) -> Integers:
    """Counts, for each vessel of a stay, the passes up to its own that scanned its place."""
    visits = np.zeros(len(vessels.detections), np.int64)
    if not stays:
        return visits
    stay_of = np.full(len(visits), -1)
    for number, stay in enumerate(stays):
        stay_of[stay] = number
    firsts = [stay[0] for stay in stays]
    lon, lat = vessels.lon[firsts], vessels.lat[firsts]
    counts = np.zeros(len(stays), np.int64)
    for index, frames in enumerate(passes):
        is_scanned = np.zeros(len(stays), bool)
        for placement in filter(None, (report.placement for report in frames)):
            steps = east_north_m(lon, lat, *np.array(placement.centre)[:, None])
            near = np.hypot(*steps.T) <= placement.radius_m
            if near.any():
                is_scanned[near] |= placement.scanned_at(lon[near], lat[near])
        own = np.arange(*np.searchsorted(vessels.passes, [index, index + 1]))
        own = own[stay_of[own] >= 0]
        is_scanned[stay_of[own]] = True
        counts += is_scanned
        visits[own] = counts[stay_of[own]]
    return visits


def _mercator(lon: Floats, lat: Floats) -> tuple[Floats, Floats]:
    """Returns the places on a Mercator map whose seam is in their widest gap, and its scales."""
    ordered = np.sort(lon)
    west = ordered[np.argmax(np.diff(ordered, prepend=ordered[-1] - 360))]
    latitude = np.radians(lat.clip(-89, 89))
    points = np.column_stack([np.radians((lon - west) % 360), np.arcsinh(np.tan(latitude))])
    return EARTH_RADIUS_M * points, 1 / np.cos(latitude)
