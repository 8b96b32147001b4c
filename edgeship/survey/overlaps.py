"""A vessel that overlapping frames of one pass both show is one vessel."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from edgeship.frames.times import format_time
from edgeship.geometry import Floats, east_north_m, wrap_deg
from edgeship.reports.features import read_feature, settle
from edgeship.reports.records import Detection, Entry, Review
from edgeship.survey.passes import LONGEST_GAP_S

_GEOREFERENCE_M = 75  # by which two frames may disagree
_TOP_SPEED_M_S = 15
_WIDEST_TURN_DEG = 25
_SIDEWAYS_SHARE = 0.15  # of the way that a vessel has made, for the error in its axis
# Of two lengths, the shorter one's least share of the longer. A frame's edge may cut a hull short.
_SAME_PLACE_SHARE, _MOVED_SHARE, _LENGTH_NOISE_M = 0.35, 0.7, 20
_WHOLE_HULL_SHARE = 0.85
_METRES_A_DEGREE = 110_000

# The columns of a table of detections.
_LON, _LAT, _TIME, _LENGTH, _AXIS = range(5)
_AIS_RANKS = {"matched": 0, "unmatched": 1, "not_checked": 2}


@dataclass(frozen=True)
class _Seen:
    """A detection, and its frame's place in the pass."""

    frame: int
    found: Detection


def merge_overlaps(frames: Sequence[Entry]) -> list[Entry]:
    """Each vessel stays in the frame that shows it best, with its other detections as `also_seen`.

    The frames are those of one pass, in order of time.
    """
    if len(frames) == 1:
        return list(frames)
    vessels: list[list[_Seen]] = []
    latest = np.full((sum(len(entry.detections) for entry in frames), 5), np.nan)  # of each vessel
    for index, entry in enumerate(frames):
        table = _table(entry)
        owners: dict[int, int] = {}
        taken = set()
        for new, old, has_moved in _likely_pairs(table, latest[: len(vessels)]):
            seen = _Seen(index, entry.detections[new])
            if new in owners or old in taken:
                continue
            if not has_moved or _should_show_both(vessels[old][-1], seen, frames):
                owners[new] = old
                taken.add(old)
        for new, found in enumerate(entry.detections):
            if (owner := owners.get(new, len(vessels))) == len(vessels):
                vessels.append([])
            vessels[owner].append(_Seen(index, found))
            latest[owner] = table[new]
    kept = defaultdict(list)
    for vessel in vessels:
        best = _as_one(vessel, frames)
        kept[best.frame].append(best.found)
    return [
        replace(entry, detections=tuple(sorted(kept[index], key=lambda found: found.id)))
        for index, entry in enumerate(frames)
    ]


def split_overlaps(entries: Sequence[Entry]) -> list[Entry]:
    """The frames of one report as they were before a survey, each with all its own detections.

    What was decided of a vessel since then holds for every one of them.
    """
    if not any(entry.is_surveyed for entry in entries):
        return list(entries)
    others = defaultdict(list)
    for found in (found for entry in entries for found in entry.detections):
        for row in found.also_seen:
            feature = read_feature({"properties": row})
            verdict = found.review
            if verdict != "rejected":
                verdict = feature.detection.review or (verdict and "accepted")
            shared = replace(
                feature.detection, ais=found.ais, review=verdict, properties=found.properties
            )
            others[feature.frame].append(replace(feature, detection=shared))
    split = []
    for entry in entries:
        own = [replace(found, fixed=None, also_seen=()) for found in entry.detections]
        ships = sorted([*own, *settle(others[entry.frame], entry)], key=lambda found: found.id)
        facts = {name: value for name, value in entry.facts.items() if name != "survey"}
        split.append(replace(entry, facts=facts, detections=tuple(ships)).recounted())
    return split


def _table(entry: Entry) -> Floats:
    rows = [
        (ship.lon, ship.lat, ship.time and ship.time.timestamp(), ship.length_m, ship.axis_deg)
        for ship in entry.detections
    ]
    return np.array(rows, float).reshape(-1, 5)


def _likely_pairs(new: Floats, old: Floats) -> Iterator[tuple[int, int, bool]]:
    """Rows of the two tables that may be one vessel, nearest first, and whether it has moved."""
    news, olds = _near_pairs(new, old)
    a, b = new[news].T, old[olds].T
    east, north = east_north_m(a[_LON], a[_LAT], b[_LON], b[_LAT]).T
    distance_m, gap_s = np.hypot(east, north), np.abs(a[_TIME] - b[_TIME])
    longer_m = np.nan_to_num(np.fmax(a[_LENGTH], b[_LENGTH]))
    shorter_m = np.nan_to_num(np.fmin(a[_LENGTH], b[_LENGTH])) + _LENGTH_NOISE_M
    axis = np.radians(np.where(a[_LENGTH] == longer_m, a[_AXIS], b[_AXIS]))
    along_m = np.nan_to_num(np.abs(east * np.sin(axis) + north * np.cos(axis)))
    along_m = np.where(np.isnan(axis), distance_m, along_m)
    across_m = np.sqrt(np.maximum(distance_m**2 - along_m**2, 0))
    slack_m = _GEOREFERENCE_M + longer_m / 2
    stayed = (along_m <= slack_m) & (across_m <= _GEOREFERENCE_M)
    stayed &= shorter_m >= _SAME_PLACE_SHARE * longer_m
    moved = along_m <= slack_m + _TOP_SPEED_M_S * gap_s
    moved &= across_m <= _GEOREFERENCE_M + _SIDEWAYS_SHARE * along_m
    moved &= shorter_m >= _MOVED_SHARE * longer_m
    moved &= ~(np.abs(wrap_deg(2 * (a[_AXIS] - b[_AXIS]))) > 2 * _WIDEST_TURN_DEG)
    (likely,) = np.nonzero((stayed | moved) & (gap_s <= LONGEST_GAP_S))
    unlikeness_m = distance_m + (longer_m - shorter_m) / 2
    order = likely[np.lexsort((unlikeness_m[likely], ~stayed[likely]))]
    return zip(news[order].tolist(), olds[order].tolist(), (~stayed[order]).tolist(), strict=True)


def _near_pairs(new: Floats, old: Floats) -> tuple[Any, Any]:
    """The rows of each pair that are within reach of each other."""
    (news,) = np.nonzero(~np.isnan(new[:, :_LENGTH]).any(axis=1))
    if not len(news):
        return news, news
    lon, lat, time_s = new[news, :_LENGTH].T
    most_m = _TOP_SPEED_M_S * LONGEST_GAP_S + 1000
    in_band = np.abs(old[:, _LAT] - lat.mean()) <= np.ptp(lat) + most_m / _METRES_A_DEGREE
    (olds,) = np.nonzero(in_band & (old[:, _TIME] >= time_s.min() - LONGEST_GAP_S))
    gap_s = np.abs(old[olds, _TIME] - time_s.mean()) + np.ptp(time_s)
    longest_m = np.fmax(old[olds, _LENGTH], np.nan_to_num(new[:, _LENGTH]).max())
    reach_m = 2 * _GEOREFERENCE_M + longest_m / 2 + _TOP_SPEED_M_S * gap_s.clip(0, LONGEST_GAP_S)
    new_m = east_north_m(lon[0], lat[0], lon, lat)
    old_m = east_north_m(lon[0], lat[0], old[olds, _LON], old[olds, _LAT])
    outside_m = np.maximum(new_m.min(axis=0) - old_m, old_m - new_m.max(axis=0)).max(axis=1)
    near = outside_m <= reach_m
    tree = shapely.STRtree(shapely.points(new_m))
    old_rows, new_rows = tree.query(shapely.points(old_m[near]), "dwithin", reach_m[near])
    return news[new_rows], olds[near][old_rows]


def _should_show_both(one: _Seen, other: _Seen, frames: Sequence[Entry]) -> bool:
    """Whether, if they were two vessels, one of the frames would have shown both."""
    for seen, looking in ((one, other), (other, one)):
        placement, found = frames[looking.frame].placement, seen.found
        if placement is None or placement.scanned_at(found.lon or 0, found.lat or 0)[0]:
            return True
    return False


def _as_one(vessel: Sequence[_Seen], frames: Sequence[Entry]) -> _Seen:
    """The surest detection of the whole hull, with all that is known from the others."""
    if len(vessel) == 1:
        return vessel[0]
    whole_m = _WHOLE_HULL_SHARE * max(seen.found.length_m or 0 for seen in vessel)

    def merit(seen: _Seen) -> tuple[bool, bool, float]:
        found = seen.found
        return not math.isnan(found.score), (found.length_m or 0) >= whole_m, found.score

    best, *others = sorted(vessel, key=merit, reverse=True)
    ships = [seen.found for seen in (best, *others)]
    matches = [found.ais for found in ships if found.ais]
    merged = replace(
        best.found,
        ais=min(matches, key=lambda match: _AIS_RANKS[match.state], default=None),
        review=_verdict(ships),
        also_seen=tuple(_brief(seen.found, frames[seen.frame]) for seen in others),
        properties=_all_properties(ships),
    )
    return _Seen(best.frame, merged)


def _verdict(ships: Sequence[Detection]) -> Review | None:
    """On a vessel, from those on its detections. One clear view outweighs a doubtful one."""
    verdicts = {found.review for found in ships}
    if verdicts & {"accepted", "added"}:
        return "added" if math.isnan(ships[0].score) else "accepted"
    return "rejected" if "rejected" in verdicts else None


def _all_properties(ships: Sequence[Detection]) -> Mapping[str, Any]:
    """A GIS gives every feature all properties, so the one that is not null counts."""
    properties: dict[str, Any] = {}
    for found in ships:
        properties |= {n: v for n, v in found.properties.items() if properties.get(n) is None}
    return properties


def _brief(found: Detection, entry: Entry) -> dict[str, Any]:
    return {"id": found.id, "frame": entry.frame, "time": format_time(found.time), **found.measures}
