"""Builds vessels' tracks, and estimates where each vessel is at a given time."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from edgeship.ais.fixes import WINDOW_S, Fixes, Flags, Indices
from edgeship.ais.identities import Identity, IdentityIndex
from edgeship.ais.linking import AT_REST_M_S, link_fixes, norm, reported_velocity_m_s, step_m
from edgeship.geometry import Floats, east_north_m, wrap_deg

_BASELINE_S = 120  # over less, a speed worked out from positions is mostly their noise
_USUAL_SPEED_M_S = 3.5
_FRAME_CLOCK_ERROR_S = 4
# At anchor, a ship swings round with the tide.
_SWING_M, _SWING_S, _ANCHORAGE_M = 150, 2 * 3600, 700
_STAY_S = 3 * 3600
# The probability that one of the two fixes round a time is right, and the line between is wrong.
_ONE_FIX_WEIGHT = 0.15
_FEWEST_FIXES = 3


@dataclass(frozen=True)
class Estimates:
    """Estimated positions of vessels, with a column for each vessel in every array.

    Each array has three rows: the best estimate, the fix before the time carried forward, and the
    fix after it carried back.

    `sigma_m` is the position's standard deviation. `weight` is the probability that the row
    applies, and 0 without that fix. `is_current` is false where the vessel has been silent for too
    long to be named.
    """

    lon: Floats
    lat: Floats
    sigma_m: Floats
    speed_m_s: Floats
    gap_s: Floats
    weight: Floats
    is_current: Flags


class Tracks:
    """A track for each station that was heard around `time`, without its glitches.

    `is_sure` is false for a track that may be only the bad fixes of another with its MMSI. `ships`
    holds the indices of the tracks that are ships.
    """

    def __init__(self, fixes: Fixes, index: IdentityIndex, time: float) -> None:
        vessels = link_fixes(fixes) if len(fixes) else np.zeros(0, int)
        order = np.argsort(vessels, kind="stable")
        order = order[vessels[order] >= 0]
        self.fixes = fixes = fixes[order]
        _, self._firsts, track, sizes = np.unique(
            vessels[order], return_index=True, return_inverse=True, return_counts=True
        )
        self._lasts = self._firsts + sizes - 1
        # Complex numbers sort by their real part first, so one search finds a time in a track.
        self._keys = track + 1j * fixes.time
        self._velocity = self._velocities(track)

        spans_time = (fixes.time[self._firsts] <= time) & (time <= fixes.time[self._lasts])
        is_solid = spans_time & (sizes >= _FEWEST_FIXES)
        self.identities = self._identify(index, time, is_solid)
        rivals = Counter((each.mmsi, each.name) for each in self.identities)
        is_alone = [rivals[each.mmsi, each.name] == 1 for each in self.identities]
        self.is_sure: Flags = is_solid | np.array(is_alone, bool)
        self.lengths_m = np.reshape([each.lengths_m for each in self.identities], (-1, 2))
        self.ships: Indices = np.flatnonzero([each.is_ship for each in self.identities])

    def locate(self, tracks: Indices, time: Floats | float) -> Estimates:
        """Estimates where the tracks are, all at one time or each at a time of its own."""
        fixes = self.fixes
        following = np.searchsorted(self._keys, tracks + 1j * time, "right")
        ends = np.clip([following - 1, following], self._firsts[tracks], self._lasts[tracks])
        has_fix = ends == [following - 1, following]
        is_between = has_fix.all(axis=0)
        elapsed_s = time - fixes.time[ends]
        gap_s = np.abs(elapsed_s)
        velocity = np.nan_to_num(self._velocity[ends])
        speed = norm(velocity)

        # Places are in metres east and north of the first of the two fixes.
        chord = step_m(fixes, ends[0], ends[1])
        carried = velocity * elapsed_s[..., None]
        carried[1] += chord
        swing_m = _SWING_M * gap_s / (gap_s + _SWING_S)
        carried_sigma_m = swing_m + speed * gap_s * (0.04 + 0.25 * gap_s / (gap_s + 900))

        between, between_sigma_m = _interpolate(chord, velocity, gap_s)
        between_sigma_m += np.minimum(swing_m.min(axis=0), 10 + norm(chord))
        stayed = is_between & (speed == 0).all(axis=0) & (norm(chord) < _ANCHORAGE_M)
        # With no course, it can have gone any way.
        blind_m = 0.7 * gap_s[0] * np.nan_to_num(fixes.speed_m_s[ends[0]], nan=_USUAL_SPEED_M_S)
        beyond_sigma_m = carried_sigma_m[0] + blind_m * np.isnan(self._velocity[ends[0], 0])

        best = np.where(is_between[:, None], between, carried[0])
        best_sigma_m = np.where(is_between, between_sigma_m, beyond_sigma_m)
        presence = 1 / (1 + gap_s / _STAY_S)
        speeds = np.vstack([speed.mean(axis=0), speed])
        gaps_s = np.vstack([gap_s.min(axis=0), gap_s])
        is_current = gaps_s <= WINDOW_S
        is_current[0] |= stayed
        return Estimates(
            *displace(fixes.lon[ends[0]], fixes.lat[ends[0]], np.stack([best, *carried])),
            np.vstack([best_sigma_m, carried_sigma_m]) + speeds * _FRAME_CLOCK_ERROR_S,
            speeds,
            gaps_s,
            np.vstack([np.where(is_between, 1, presence[0]), _ONE_FIX_WEIGHT * presence * has_fix]),
            is_current,
        )

    def _velocities(self, track: Indices) -> Floats:
        """Returns each fix's velocity as reported, or else from the fixes shortly before and after.

        It is NaN for a track's only fix, if that reports none.
        """
        velocity = reported_velocity_m_s(self.fixes)
        rows = np.flatnonzero(np.isnan(velocity[:, 0]))
        keys, limits = self._keys[rows], (self._firsts[track[rows]], self._lasts[track[rows]])
        start = np.clip(np.searchsorted(self._keys, keys - 1j * _BASELINE_S, "right") - 1, *limits)
        end = np.clip(np.searchsorted(self._keys, keys + 1j * _BASELINE_S), *limits)
        span_s = self.fixes.time[end] - self.fixes.time[start]
        derived = step_m(self.fixes, start, end) / np.where(span_s, span_s, np.nan)[:, None]
        derived[norm(derived) < AT_REST_M_S] = 0
        velocity[rows] = derived
        return velocity

    def _identify(self, index: IdentityIndex, time: float, is_solid: Flags) -> list[Identity]:
        mmsis = self.fixes.mmsi[self._firsts]
        solid = Counter(mmsis[is_solid].tolist())
        keys = self.fixes.declaration_key
        return [
            index.identify(mmsi, keys[first : last + 1], time, is_shared=solid[mmsi] > 1)
            for mmsi, first, last in np.column_stack([mmsis, self._firsts, self._lasts]).tolist()
        ]


def _interpolate(chord: Floats, velocity: Floats, gap_s: Floats) -> tuple[Floats, Floats]:
    """Returns a place between two fixes, and its standard deviation.

    The place lies on the cubic that leaves one fix and meets the next on their courses. The
    deviation grows with the distance to the fixes, and as their motion departs from the chord.
    """
    span_s = np.maximum(gap_s.sum(axis=0), 1e-3)
    done, left = gap_s / span_s
    bends = velocity * span_s[:, None] - chord
    bend = left[:, None] * bends[0] - done[:, None] * bends[1]
    place = done[:, None] * (chord + left[:, None] * bend)
    unwatched_s = done * left * span_s
    wander_m = norm(velocity).mean(axis=0) * unwatched_s * 0.15 * unwatched_s / (unwatched_s + 600)
    return place, wander_m + 0.4 * done * left * norm(bends).mean(axis=0)


def displace(lon: Floats, lat: Floats, steps_m: Floats) -> tuple[Floats, Floats]:
    """Returns the longitudes and latitudes that lie `steps_m` east and north of the given ones."""
    degree_m = east_north_m(lon, lat - 0.005, lon + 0.01, lat + 0.005) * 100
    steps_deg = steps_m / degree_m
    return wrap_deg(lon + steps_deg[..., 0]), np.clip(lat + steps_deg[..., 1], -90, 90)
