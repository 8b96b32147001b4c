"""Gives each ship of a pass its AIS state, and each frame the vessels that it did not show."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import duckdb
import numpy as np

from edgeship.reports.ais.coverage import Extent
from edgeship.reports.ais.fixes import WINDOW_S, FixFinder, Indices
from edgeship.reports.ais.identities import Register
from edgeship.reports.ais.pairing import Pairs, Ships, pair
from edgeship.reports.ais.tracks import Tracks
from edgeship.reports.ais.unseen import surely_scanned
from edgeship.reports.placement import Placement
from edgeship.reports.records import AisMatch, Detection, Report, UnseenVessel

NO_TIME = "the frame has no time (give it with --time)"
NO_POSITION = "the frame has no georeference"
UNDATED = "a broadcast from that place has no time"
# The files cover these ships, but cannot decide.
VAGUE = "it may be a vessel that was not heard around that time"
MISFIT = "the vessel that broadcasts from there declares another length"
CONTESTED = "a broadcast nearby may or may not be its own"
_UNDECIDED = (VAGUE, MISFIT, CONTESTED)

# A ship is named, or called dark, if the chance of that is at least this.
_NAMING_CHANCE, _DARK_CHANCE = 0.8, 0.8
_USUAL_PIXEL_M = 3

Unseen = tuple[UnseenVessel, ...]


class _Frame(NamedTuple):
    """A frame that says when it was taken and which part of it was scanned."""

    placement: Placement
    time: float


class Matcher:
    """Matches reports against a database that `load_positions` has filled."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        self._finder = FixFinder(database)
        self._register = Register(database)
        self._extent = Extent(database, self._register)

    def match_pass(self, reports: Sequence[Report], overlapping: bool) -> list[Report]:
        ships, frames = _ships(reports), _frames(reports)
        matches: list[AisMatch] = []
        unseen: dict[int, Unseen] = {}
        if len(ships.time) or frames:
            tracks = self._tracks(ships, list(frames.values()))
            taken: list[int] = []
            for group in _by_frame(ships) if overlapping else [ships]:
                states, accounted = self._match(group, tracks)
                matches += states
                taken += accounted
            unseen = self._unseen(frames, ships, tracks, taken)
        remaining, unheard = iter(matches), self._unheard(reports)
        detections = [
            tuple(replace(each, ais=_state(each, remaining, unheard)) for each in report.detections)
            for report in reports
        ]
        lists = _merge_unseen(reports, unseen, detections, matches, unheard)
        return [
            replace(report, detections=found, unseen=vessels)
            for report, found, vessels in zip(reports, detections, lists, strict=True)
        ]

    def _unheard(self, reports: Sequence[Report]) -> set[str | None]:
        """The MMSIs from earlier matching of which these files have no fix near that time."""
        named = [
            (found.ais.mmsi, found.time.timestamp())
            for report in reports
            for found in report.detections
            if found.time and found.ais and found.ais.mmsi
        ]
        named += [
            (vessel.mmsi, report.time.timestamp())
            for report in reports
            for vessel in report.unseen or ()
            if report.time
        ]
        if not named:
            return set()
        mmsis, times = zip(*named, strict=True)
        query = "SELECT DISTINCT printf('%09d', mmsi) FROM positions WHERE time BETWEEN ? AND ?"
        span = [min(times) - WINDOW_S, max(times) + WINDOW_S]
        rows = self._database.cursor().execute(query, span).fetchall()
        return set(mmsis) - {mmsi for (mmsi,) in rows}

    def _tracks(self, ships: Ships, frames: Sequence[_Frame]) -> Tracks:
        lon = np.append(ships.lon, [frame.placement.centre[0] for frame in frames])
        lat = np.append(ships.lat, [frame.placement.centre[1] for frame in frames])
        times = np.append(ships.time, [frame.time for frame in frames])
        radius_m = max((frame.placement.radius_m for frame in frames), default=0)
        fixes = self._finder.near(lon, lat, times, radius_m)
        return Tracks(fixes, self._register, float(times.min() + times.max()) / 2)

    def _match(self, ships: Ships, tracks: Tracks) -> tuple[list[AisMatch], list[int]]:
        """Each ship's state, and the tracks that some ship accounts for."""
        count = len(ships.time)
        if not count:
            return [], []
        pairs = pair(ships, tracks)
        can_name = ~(pairs.is_vague | pairs.is_far | pairs.is_misfit)
        is_sure = np.bincount(pairs.ship, pairs.chance * can_name, count) >= _NAMING_CHANCE
        named = np.flatnonzero(pairs.is_chosen & can_name & is_sure[pairs.ship])
        matches = {int(pairs.ship[row]): _named(pairs, row, tracks) for row in named.tolist()}

        doubts = _doubts(pairs, count)
        unnamed = np.setdiff1d(np.arange(count), pairs.ship[named])
        for frame in np.unique(ships.frame[unnamed]):
            rows = unnamed[ships.frame[unnamed] == frame]
            lon, lat = ships.lon[rows], ships.lat[rows]
            gaps = self._extent.gaps(tracks.fixes, lon, lat, ships.time[rows])
            undated = self._extent.is_beside_undated(lon, lat)
            for ship, gap, is_undated in zip(rows.tolist(), gaps, undated, strict=True):
                reason = UNDATED if is_undated else gap or doubts.get(ship)
                matches[ship] = AisMatch("not_checked" if reason else "unmatched", reason=reason)
        chosen = zip(pairs.ship[pairs.is_chosen], pairs.track[pairs.is_chosen], strict=True)
        taken = [track for ship, track in chosen if matches[ship].state != "unmatched"]
        return [matches[ship] for ship in range(count)], taken

    def _unseen(
        self, frames: dict[int, _Frame], ships: Ships, tracks: Tracks, taken: Sequence[int]
    ) -> dict[int, Unseen]:
        """For each frame that the files cover. A vessel goes to the first that should show it."""
        free: Indices = np.setdiff1d(tracks.ships[tracks.is_sure[tracks.ships]], taken)
        lists = {}
        for number, (placement, time) in frames.items():
            spread_s = np.abs(ships.time[ships.frame == number] - time).max(initial=0)
            vessels = surely_scanned(tracks, free, placement, time, spread_s)
            lon, lat, times = np.array([*placement.centre, time])[:, None]
            if (
                vessels
                or not self._extent.gaps(tracks.fixes, lon, lat, times, placement.radius_m)[0]
            ):
                lists[number] = tuple(vessels.values())
                free = np.setdiff1d(free, list(vessels))
        return lists


def _frames(reports: Sequence[Report]) -> dict[int, _Frame]:
    return {
        number: _Frame(report.placement, report.time.timestamp())
        for number, report in enumerate(reports)
        if report.time and report.placement and report.placement.scanned_px is not None
    }


def _ships(reports: Sequence[Report]) -> Ships:
    """The detections that can be checked, in the order in which `_state` asks for them."""
    rows = []
    for number, report in enumerate(reports):
        pixel_m = max(report.reading.pixel_size_m) or _USUAL_PIXEL_M
        rows += [
            (
                number,
                ship.time.timestamp(),
                ship.lon,
                ship.lat,
                ship.length_m,
                ship.axis_deg,
                pixel_m,
            )
            for ship in report.vessels
            if ship.time and _is_placed(ship)
        ]
    frame, *columns = np.array(rows, float).reshape(-1, 7).T
    return Ships(frame.astype(np.intp), *columns)


def _by_frame(ships: Ships) -> list[Ships]:
    starts = np.flatnonzero(np.diff(ships.frame)) + 1
    columns = (np.split(column, starts) for column in vars(ships).values())
    return [Ships(*part) for part in zip(*columns, strict=True)]


def _is_placed(ship: Detection) -> bool:
    return ship.lon is not None and ship.lat is not None


def _named(pairs: Pairs, row: int, tracks: Tracks) -> AisMatch:
    identity = tracks.identities[pairs.track[row]]
    return AisMatch(
        "matched",
        identity.mmsi,
        identity.name,
        round(float(pairs.distance_m[row]), 1),
        round(float(pairs.gap_s[row]), 1),
        identity.type,
        identity.imo,
        identity.length_m,
    )


def _doubts(pairs: Pairs, count: int) -> dict[int, str]:
    """For each ship too likely to have a track to be called dark, what keeps its name from it."""
    kinds = np.select([pairs.is_misfit, pairs.is_vague], [1, 0], 2)  # as in _UNDECIDED
    chances = np.zeros((count, len(_UNDECIDED)))
    np.add.at(chances, (pairs.ship, kinds), pairs.chance)
    ships = np.flatnonzero(1 - chances.sum(axis=1) < _DARK_CHANCE)
    return dict(
        zip(ships.tolist(), np.take(_UNDECIDED, chances[ships].argmax(1)).tolist(), strict=True)
    )


def _state(
    found: Detection, matches: Iterator[AisMatch], unheard: set[str | None]
) -> AisMatch | None:
    """The detection's next match, or its earlier state if that says more."""
    if found.review == "rejected":
        return None
    if not _is_placed(found):
        new = AisMatch("not_checked", reason=NO_POSITION)
    elif not found.time:
        new = AisMatch("not_checked", reason=NO_TIME)
    else:
        new = next(matches)
    old = found.ais
    if old and old.mmsi in unheard and new.state == "unmatched":
        return old  # another source heard what this one did not
    if old is None or new.state != "not_checked":
        return new
    if new.reason in _UNDECIDED:
        return old if old.state == "matched" else new
    return old if old.state != "not_checked" or old.reason in _UNDECIDED else new


def _merge_unseen(
    reports: Sequence[Report],
    fresh: dict[int, Unseen],
    detections: Sequence[Sequence[Detection]],
    matches: Sequence[AisMatch],
    unheard: set[str | None],
) -> list[Unseen | None]:
    """Each frame's new list, or else its earlier one, less vessels that are accounted for."""
    matched = {found.ais.mmsi for frame in detections for found in frame if found.ais}
    matched_earlier = matched - {match.mmsi for match in matches}
    accounted = matched | {vessel.mmsi for vessels in fresh.values() for vessel in vessels}
    lists: list[Unseen | None] = []
    for number, report in enumerate(reports):
        if number in fresh:
            kept = [each for each in report.unseen or () if each.mmsi in unheard]
            both = (*fresh[number], *kept)
            lists.append(tuple(each for each in both if each.mmsi not in matched_earlier))
        elif report.unseen is None:
            lists.append(None)
        else:
            lists.append(tuple(each for each in report.unseen if each.mmsi not in accounted))
            accounted |= {each.mmsi for each in report.unseen}
    return lists
