"""Decides which detections in the frames of one pass are of the same vessel."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from edgeship.frames.geo.placement import Placement
from edgeship.geometry import Floats, Integers, east_north_m, wrap_deg
from edgeship.reports.records import Detection, Report
from edgeship.survey.passes import LONGEST_GAP_S

Flags = NDArray[np.bool_]

_GEOREFERENCE_M = 75  # by which two frames may disagree
_NAMED_GEOREFERENCE_M = 400  # the same, where AIS gives both detections one name
_TOP_SPEED_M_S = 15
_WIDEST_TURN_DEG = 25
_SIDEWAYS_SHARE = 0.15  # of the way that a vessel has made, for the error in its axis
# Of two lengths, the shorter one's least share of the longer. A frame's edge may cut a hull short.
_STAYED_SHARE, _MOVED_SHARE, _LENGTH_NOISE_M = 0.35, 0.7, 20
_EDGE_M = 15  # a hull this near to another frame may reach into it
_METRES_PER_DEGREE = 111_000

# The columns of a table of detections. What is not known is NaN.
_LON, _LAT, _TIME, _LENGTH, _AXIS, _MMSI, _IS_REJECTED, _FRAME = range(8)
_COLUMNS = 8


class Associator:
    """Assigns the detections of a pass to vessels, one frame at a time in order of time.

    Each frame is compared with the latest detection of every vessel so far.
    """

    def __init__(self, frames: Sequence[Report]) -> None:
        self._frames = frames
        self._count = 0
        self._latest = np.empty((sum(len(report.detections) for report in frames), _COLUMNS))
        # Detections that an earlier survey joined stay together. Each has the key of its leader.
        self._leaders = {
            (row["frame"], row["id"]): (report.frame, detection.id)
            for report in frames
            for detection in report.detections
            for row in detection.also_seen
        }
        self._numbers: dict[tuple[str, int], int] = {}

    def assign(self, index: int) -> list[int]:
        """Returns the vessel number of each detection in a frame. New vessels count upwards."""
        report = self._frames[index]
        own_keys = ((report.frame, detection.id) for detection in report.detections)
        keys = [self._leaders.get(key, key) for key in own_keys]
        owners = {row: self._numbers[key] for row, key in enumerate(keys) if key in self._numbers}
        new = _detection_table(report, index)
        old = self._latest[: self._count]
        # A NaN longitude keeps the rows that are paired already out of the search.
        open_new = new.copy()
        open_new[list(owners), _LON] = old[list(owners.values()), _LON] = np.nan
        owners |= self._owners(open_new, old)
        numbers = []
        for row in range(len(new)):
            numbers.append(owners.get(row, self._count))
            if row not in owners:
                self._count += 1
        self._latest[numbers] = new
        self._numbers |= dict(zip(keys, numbers, strict=True))
        return numbers

    def _owners(self, new: Floats, old: Floats) -> dict[int, int]:
        """Returns the old row that each new row continues, for those that continue one.

        The surer kinds of pair are taken first, and then the nearer pairs.
        """
        news, olds = _near_pairs(new, old)
        if not len(news):
            return {}
        a, b = new[news], old[olds]
        a_in_b, b_in_a = self._are_shown(a, b[:, _FRAME]), self._are_shown(b, a[:, _FRAME])
        # Were they two vessels, one of the frames would have shown both.
        stayed, moved, named, unlikeness_m = _compare(a.T, b.T, a_in_b | b_in_a)
        order = np.lexsort((unlikeness_m, ~named, ~stayed))
        order = order[(stayed | moved | named)[order]]
        owners: dict[int, int] = {}
        taken = set()
        for row, other in zip(news[order].tolist(), olds[order].tolist(), strict=True):
            if row not in owners and other not in taken:
                owners[row] = other
                taken.add(other)
        choices = defaultdict(list)
        for pair in order[(stayed & a_in_b & b_in_a)[order]]:
            choices[int(news[pair])].append(int(olds[pair]))
        _augment(owners, choices)
        return owners

    def _are_shown(self, rows: Floats, frames: Floats) -> Flags:
        """Tells whether each detection's hull reaches into the frame that is given for it."""
        shown = np.ones(len(rows), bool)
        for frame in np.unique(frames):
            if placement := self._frames[int(frame)].placement:
                shown[frames == frame] = _reaches(rows[frames == frame].T, placement)
        return shown


def _detection_table(report: Report, index: int) -> Floats:
    """Returns a row for each of the frame's detections, with the columns `_LON` to `_FRAME`."""
    rows = [
        (
            ship.lon,
            ship.lat,
            ship.time and ship.time.timestamp(),
            ship.length_m,
            ship.axis_deg,
            _mmsi_number(ship),
            ship.review == "rejected",
            index,
        )
        for ship in report.detections
    ]
    return np.array(rows, float).reshape(-1, _COLUMNS)


def _mmsi_number(ship: Detection) -> int | None:
    mmsi = ship.ais.mmsi if ship.ais else None
    return int(mmsi) if mmsi and mmsi.isdecimal() else None


def _near_pairs(new: Floats, old: Floats) -> tuple[Integers, Integers]:
    """Returns the new and old row of each pair of detections within reach of each other."""
    (news,) = np.nonzero(~np.isnan(new[:, [_LON, _LAT, _TIME]]).any(axis=1))
    if not len(news):
        return news, news
    lon, lat, time_s = new[news][:, [_LON, _LAT, _TIME]].T
    most_m = _TOP_SPEED_M_S * LONGEST_GAP_S + 2 * _NAMED_GEOREFERENCE_M
    in_band = np.abs(old[:, _LAT] - lat.mean()) <= np.ptp(lat) + most_m / _METRES_PER_DEGREE
    (olds,) = np.nonzero(in_band & (old[:, _TIME] >= time_s.min() - LONGEST_GAP_S))
    gap_s = np.abs(old[olds, _TIME] - time_s.mean()) + np.ptp(time_s)
    reach_m = _NAMED_GEOREFERENCE_M + _TOP_SPEED_M_S * gap_s.clip(0, LONGEST_GAP_S)
    new_m = east_north_m(lon[0], lat[0], lon, lat)
    old_m = east_north_m(lon[0], lat[0], old[olds, _LON], old[olds, _LAT])
    near = np.maximum(new_m.min(axis=0) - old_m, old_m - new_m.max(axis=0)).max(axis=1) <= reach_m
    tree = shapely.STRtree(shapely.points(new_m))
    old_rows, new_rows = tree.query(shapely.points(old_m[near]), "dwithin", reach_m[near])
    return news[new_rows], olds[near][old_rows]


def _compare(a: Floats, b: Floats, is_shown: Flags) -> tuple[Flags, Flags, Flags, Floats]:
    """Tells whether each pair may be one vessel that lay still, moved, or has one AIS name.

    The fourth result is how unlike the two detections are, in metres.
    """
    east, north = east_north_m(a[_LON], a[_LAT], b[_LON], b[_LAT]).T
    distance_m = np.hypot(east, north)
    gap_s = np.abs(a[_TIME] - b[_TIME])
    longer_m = np.nan_to_num(np.fmax(a[_LENGTH], b[_LENGTH]))
    shorter_m = np.nan_to_num(np.fmin(a[_LENGTH], b[_LENGTH])) + _LENGTH_NOISE_M
    axis = np.radians(np.where(a[_LENGTH] == longer_m, a[_AXIS], b[_AXIS]))
    along_m = np.abs(east * np.sin(axis) + north * np.cos(axis))
    along_m = np.where(np.isnan(axis), distance_m, along_m)
    across_m = np.sqrt(np.maximum(distance_m**2 - along_m**2, 0))
    slack_m = _GEOREFERENCE_M + longer_m / 2
    way_m = _TOP_SPEED_M_S * gap_s
    is_timely = gap_s <= LONGEST_GAP_S
    may_pair = is_timely & is_shown & ~(np.abs(a[_MMSI] - b[_MMSI]) > 0)

    stayed = may_pair & (along_m <= slack_m) & (across_m <= _GEOREFERENCE_M)
    stayed &= shorter_m >= _STAYED_SHARE * longer_m

    moved = may_pair & (along_m <= slack_m + way_m) & (a[_IS_REJECTED] + b[_IS_REJECTED] == 0)
    moved &= across_m <= _GEOREFERENCE_M + _SIDEWAYS_SHARE * along_m
    moved &= shorter_m >= _MOVED_SHARE * longer_m
    moved &= np.abs(wrap_deg(2 * (a[_AXIS] - b[_AXIS]))) <= 2 * _WIDEST_TURN_DEG

    # Where neither frame shows both places, the vessel must have had time to cross.
    named = is_timely & (a[_MMSI] == b[_MMSI]) & (is_shown | (distance_m <= way_m))
    return stayed, moved, named, distance_m + (longer_m - shorter_m) / 2


def _reaches(rows: Floats, placement: Placement) -> Flags:
    """Tells whether the centre, an end or a side of each hull lies in the frame."""
    half_m = np.nan_to_num(rows[_LENGTH]) / 2
    axis = np.radians(np.nan_to_num(rows[_AXIS]))
    along = np.array([0, 1, -1, 0, 0])[:, None] * (half_m + _EDGE_M)
    abeam = np.array([0, 0, 0, 1, -1])[:, None] * _EDGE_M
    east = along * np.sin(axis) + abeam * np.cos(axis)
    north = along * np.cos(axis) - abeam * np.sin(axis)
    lon = rows[_LON] + east / _METRES_PER_DEGREE / np.cos(np.radians(rows[_LAT]))
    lat = rows[_LAT] + north / _METRES_PER_DEGREE
    return np.asarray(placement.holds(lon.ravel(), lat.ravel()).reshape(lon.shape).any(axis=0))


def _augment(owners: dict[int, int], choices: Mapping[int, Sequence[int]]) -> None:
    """Pairs each row that lacks a partner, if others can move on to their next choice.

    This is a breadth-first search for an augmenting path. It is needed for a row of hulls abreast,
    where the nearest is the wrong one when two frames disagree by half a gap.
    """
    rows = {other: row for row, other in owners.items()}
    for start in [row for row in choices if row not in owners]:
        wanted_by: dict[int, int] = {}
        waiting = deque([start])
        free = None
        while waiting and free is None:
            row = waiting.popleft()
            for other in (each for each in choices.get(row, ()) if each not in wanted_by):
                wanted_by[other] = row
                if other not in rows:
                    free = other
                    break
                waiting.append(rows[other])
        while free is not None:
            row = wanted_by[free]
            given_up = owners.get(row)
            rows[free] = row
            owners[row] = free
            free = given_up
