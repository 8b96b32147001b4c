"""Things that stay in one place for months: platforms, turbines, wrecks and laid-up ships."""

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
class _Vessels:
    """All that have a time and a place, with the index of each one's pass. A rejected detection is
    among them, as it still shows that something was there."""

    found: list[Detection]
    passes: Integers
    lon: Floats
    lat: Floats
    time_s: Floats
    length_m: Floats

    @classmethod
    def of(cls, passes: Sequence[Sequence[Report]]) -> "_Vessels":
        found, rows = [], []
        for index, frames in enumerate(passes):
            for ship in (ship for report in frames for ship in report.detections):
                if ship.time and ship.lon is not None:
                    found.append(ship)
                    rows.append((index, ship.lon, ship.lat, ship.time.timestamp(), ship.length_m))
        indexes, *columns = np.array(rows, float).reshape(-1, 5).T
        return cls(found, indexes.astype(np.int64), *columns)


def mark_fixed(passes: Sequence[Sequence[Report]]) -> list[Report]:
    """The frames of all the passes, which are in order of time, with `fixed` set throughout."""
    vessels = _Vessels.of(passes)
    stays = [stay for stay in _stays(vessels) if _is_long(stay, vessels)]
    looks = _looks(stays, vessels, passes)
    fixed = {
        id(vessels.found[index])
        for stay in stays
        for index in stay[_are_steady(looks[stay], vessels.time_s[stay])]
    }
    return [
        replace(
            report, detections=tuple(replace(s, fixed=id(s) in fixed) for s in report.detections)
        )
        for frames in passes
        for report in frames
    ]


def _is_long(stay: Integers, vessels: _Vessels) -> bool:
    return len(stay) >= _FEWEST_PASSES and float(np.ptp(vessels.time_s[stay])) >= _SHORTEST_STAY_S


def _are_steady(looks: Integers, time_s: Floats) -> NDArray[np.bool_]:
    """Which of a place's sightings lie in a run that is long enough, and has few enough misses."""
    lasts = np.arange(len(looks))
    # From one sighting to a later one, this falls only if too small a share of the looks saw it.
    credit = lasts - _LEAST_SHARE * looks
    firsts = np.searchsorted(-np.minimum.accumulate(credit), -(credit + 1 - _LEAST_SHARE + 1e-9))
    is_run = (lasts - firsts + 1 >= _FEWEST_PASSES) & (time_s - time_s[firsts] >= _SHORTEST_STAY_S)
    earliest = np.minimum.accumulate(np.where(is_run, firsts, len(looks))[::-1])[::-1]
    return np.asarray(earliest <= lasts)


def _stays(vessels: _Vessels) -> Iterator[Integers]:
    """Groups of vessels that are alike and in one place, at most one from each pass.

    Each grows from a cell of a grid, the most crowded first, so the work is linear.
    """
    if not _is_long(np.arange(len(vessels.found)), vessels):
        return
    points, scales = _mercator(vessels.lon, vessels.lat)
    _, seeds, counts = np.unique(points // _CELL_M, axis=0, return_index=True, return_counts=True)
    shapes = shapely.points(points)
    cells, neighbours = shapely.STRtree(shapes[seeds]).query(
        shapes[seeds], "dwithin", _RADIUS_M * scales[seeds] + _CELL_M
    )
    crowds = np.bincount(cells, counts[neighbours])
    order = np.lexsort((-counts, -crowds))
    tree, is_free = shapely.STRtree(shapes), np.ones(len(points), bool)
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
            group = _alike(_nearest_in_each_pass(near, centre, radius, points, vessels), vessels)
            is_free[group] = False
            yield group


def _nearest_in_each_pass(
    rows: Integers, centre: Floats, radius: float, points: Floats, vessels: _Vessels
) -> Integers:
    distances = np.hypot(*(points[rows] - centre).T)
    order = np.argsort(distances, kind="stable")
    rows = rows[order[distances[order] <= radius]]
    return np.asarray(rows[np.unique(vessels.passes[rows], return_index=True)[1]])


def _alike(rows: Integers, vessels: _Vessels) -> Integers:
    """Those of the usual length and identity. A berth holds one ship after another."""
    lengths = vessels.length_m[rows]
    if len(known := lengths[~np.isnan(lengths)]):
        usual_m = np.median(known)
        rows = rows[~(np.abs(lengths - usual_m) > max(_LENGTH_NOISE_M, _LENGTH_SHARE * usual_m))]
    names = [match.mmsi if (match := vessels.found[row].ais) else None for row in rows]
    if not any(names):
        return rows
    ((usual, _),) = Counter(names).most_common(1)
    return np.asarray(rows[[name in (None, usual) for name in names]])


def _looks(
    stays: Sequence[Integers], vessels: _Vessels, passes: Sequence[Sequence[Report]]
) -> Integers:
    """For each vessel of a stay, how many passes had scanned its place by its own."""
    looks = np.zeros(len(vessels.found), np.int64)
    if not stays:
        return looks
    stay_of = np.full(len(looks), -1)
    for number, stay in enumerate(stays):
        stay_of[stay] = number
    firsts = [stay[0] for stay in stays]
    lon, lat, counts = vessels.lon[firsts], vessels.lat[firsts], np.zeros(len(stays), np.int64)
    for index, frames in enumerate(passes):
        looked = np.zeros(len(stays), bool)
        for placement in filter(None, (report.placement for report in frames)):
            steps = east_north_m(lon, lat, *np.array(placement.centre)[:, None])
            if (near := np.hypot(*steps.T) <= placement.radius_m).any():
                looked[near] |= placement.scanned_at(lon[near], lat[near])
        own = np.arange(*np.searchsorted(vessels.passes, [index, index + 1]))
        own = own[stay_of[own] >= 0]
        looked[stay_of[own]] = True
        counts += looked
        looks[own] = counts[stay_of[own]]
    return looks


def _mercator(lon: Floats, lat: Floats) -> tuple[Floats, Floats]:
    """Points on a map whose seam is in the widest gap between them, and its scale at each."""
    ordered = np.sort(lon)
    west = ordered[np.argmax(np.diff(ordered, prepend=ordered[-1] - 360))]
    latitude = np.radians(lat.clip(-89, 89))
    points = np.column_stack([np.radians((lon - west) % 360), np.arcsinh(np.tan(latitude))])
    return EARTH_RADIUS_M * points, 1 / np.cos(latitude)
