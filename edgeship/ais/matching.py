"""Gives each ship of a pass its AIS state, and lists the vessels that each frame missed."""

from collections.abc import Sequence
from typing import NamedTuple

import duckdb
import numpy as np

from edgeship.ais.coverage import AisCoverage
from edgeship.ais.fixes import WINDOW_S, FixFinder, Indices
from edgeship.ais.identities import IdentityIndex
from edgeship.ais.pairing import Pairs, Ships, pair_ships
from edgeship.ais.records import AisMatch, UnseenVessel
from edgeship.ais.tracks import Tracks
from edgeship.ais.unseen import vessels_in_scanned_area
from edgeship.frames.geo.placement import Placement

UNDATED = "a broadcast from that place has no time"
# The files cover these ships, but cannot decide.
VAGUE = "it may be a vessel that was not heard around that time"
MISFIT = "the vessel that broadcasts from there declares another length"
CONTESTED = "a broadcast nearby may or may not be its own"
UNDECIDED = (VAGUE, MISFIT, CONTESTED)

# A ship is named, or called dark, if the probability of that is at least this.
_NAMING_PROBABILITY, _DARK_PROBABILITY = 0.8, 0.8

Unseen = tuple[UnseenVessel, ...]


class ScannedFrame(NamedTuple):
    """A frame whose time and scanned area are known."""

    placement: Placement
    time: float


class Matcher:
    """Matches ships against a database that `load_positions` has filled."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database = database
        self._finder = FixFinder(database)
        self._identities = IdentityIndex(database)
        self._coverage = AisCoverage(database, self._identities)

    def match(
        self, ships: Ships, frames: dict[int, ScannedFrame], overlapping: bool
    ) -> tuple[list[AisMatch], dict[int, Unseen]]:
        """Returns each ship's state, and the unseen vessels of each frame that the files cover.

        A track names one ship in all the frames or, if they are `overlapping`, one in each.
        """
        if not len(ships.time) and not frames:
            return [], {}
        tracks = self._tracks(ships, list(frames.values()))
        matches: list[AisMatch] = []
        taken: list[int] = []
        for group in _by_frame(ships) if overlapping else [ships]:
            states, accounted = self._match(group, tracks)
            matches += states
            taken += accounted
        return matches, self._unseen(frames, ships, tracks, taken)

    def mmsis_heard(self, first_s: float, last_s: float) -> set[str]:
        """Returns the MMSIs that have a fix between, or near, these two Unix times."""
        query = "SELECT DISTINCT printf('%09d', mmsi) FROM positions WHERE time BETWEEN ? AND ?"
        rows = self._database.cursor().execute(query, [first_s - WINDOW_S, last_s + WINDOW_S])
        return {mmsi for (mmsi,) in rows.fetchall()}

    def _tracks(self, ships: Ships, frames: Sequence[ScannedFrame]) -> Tracks:
        lon = np.append(ships.lon, [frame.placement.centre[0] for frame in frames])
        lat = np.append(ships.lat, [frame.placement.centre[1] for frame in frames])
        times = np.append(ships.time, [frame.time for frame in frames])
        radius_m = max((frame.placement.radius_m for frame in frames), default=0)
        fixes = self._finder.near(lon, lat, times, radius_m)
        return Tracks(fixes, self._identities, float(times.min() + times.max()) / 2)

    def _match(self, ships: Ships, tracks: Tracks) -> tuple[list[AisMatch], list[int]]:
        """Returns each ship's state, and the tracks that some ship accounts for."""
        count = len(ships.time)
        if not count:
            return [], []
        pairs = pair_ships(ships, tracks)
        can_name = ~(pairs.is_vague | pairs.is_far | pairs.is_misfit)
        is_sure = (
            np.bincount(pairs.ship, pairs.probability * can_name, count) >= _NAMING_PROBABILITY
        )
        named = np.flatnonzero(pairs.is_chosen & can_name & is_sure[pairs.ship])
        matches = {int(pairs.ship[row]): _named_match(pairs, row, tracks) for row in named.tolist()}

        undecided = _undecided_reasons(pairs, count)
        unnamed = np.setdiff1d(np.arange(count), pairs.ship[named])
        for frame in np.unique(ships.frame[unnamed]):
            rows = unnamed[ships.frame[unnamed] == frame]
            lon, lat = ships.lon[rows], ships.lat[rows]
            gaps = self._coverage.reasons_not_covered(tracks.fixes, lon, lat, ships.time[rows])
            undated = self._coverage.is_beside_undated(lon, lat)
            for ship, gap, is_undated in zip(rows.tolist(), gaps, undated, strict=True):
                reason = UNDATED if is_undated else (gap or undecided.get(ship))
                matches[ship] = AisMatch("not_checked" if reason else "unmatched", reason=reason)
        chosen = zip(pairs.ship[pairs.is_chosen], pairs.track[pairs.is_chosen], strict=True)
        taken = [track for ship, track in chosen if matches[ship].state != "unmatched"]
        return [matches[ship] for ship in range(count)], taken

    def _unseen(
        self, frames: dict[int, ScannedFrame], ships: Ships, tracks: Tracks, taken: Sequence[int]
    ) -> dict[int, Unseen]:
        """Returns the unseen vessels of each frame that the files cover.

        A vessel is listed only under the first frame that should show it.
        """
        free: Indices = np.setdiff1d(tracks.ships[tracks.is_sure[tracks.ships]], taken)
        unseen = {}
        for number, (placement, time) in frames.items():
            spread_s = np.abs(ships.time[ships.frame == number] - time).max(initial=0)
            vessels = vessels_in_scanned_area(tracks, free, placement, time, spread_s)
            if vessels or self._covers(tracks, placement, time):
                unseen[number] = tuple(vessels.values())
                free = np.setdiff1d(free, list(vessels))
        return unseen

    def _covers(self, tracks: Tracks, placement: Placement, time: float) -> bool:
        """Tells whether the files cover any part of a frame."""
        lon, lat, times = np.array([*placement.centre, time])[:, None]
        radius_m = placement.radius_m
        (reason,) = self._coverage.reasons_not_covered(tracks.fixes, lon, lat, times, radius_m)
        return reason is None


def _by_frame(ships: Ships) -> list[Ships]:
    starts = np.flatnonzero(np.diff(ships.frame)) + 1
    columns = (np.split(column, starts) for column in vars(ships).values())
    return [Ships(*part) for part in zip(*columns, strict=True)]


def _named_match(pairs: Pairs, row: int, tracks: Tracks) -> AisMatch:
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


def _undecided_reasons(pairs: Pairs, count: int) -> dict[int, str]:
    """Returns, for each ship too likely to have a track to be dark, why it may get no name."""
    kinds = np.select([pairs.is_misfit, pairs.is_vague], [1, 0], 2)  # as in UNDECIDED
    probabilities = np.zeros((count, len(UNDECIDED)))
    np.add.at(probabilities, (pairs.ship, kinds), pairs.probability)
    ships = np.flatnonzero(1 - probabilities.sum(axis=1) < _DARK_PROBABILITY)
    reasons = np.take(UNDECIDED, probabilities[ships].argmax(1))
    return dict(zip(ships.tolist(), reasons.tolist(), strict=True))
