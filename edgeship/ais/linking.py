"""Sorts the fixes of each MMSI into the vessels that sent them, and leaves out the glitches."""

import numpy as np
from numpy.typing import NDArray

from edgeship.ais.fixes import Fixes, Flags, Indices
from edgeship.geometry import Floats, east_north_m

AT_REST_M_S = 0.4
_FASTEST_M_S = 31  # 60 knots
_JITTER_M = 100
_CLOCK_ERROR_S = 60  # some files round their times to the minute
_SURGE_M_S2 = 0.004
_LONGEST_SPIKE_S, _STEADY_M_S = 30 * 60, 2
# When vessels share an MMSI, a vessel's previous tracklet is sought this many tracklets back.
_LOOK_BACK = 24
_LONGEST_GLITCH_S = 150
_MOST_GLITCHES, _OUTVOTED_BY, _CLOSE_JOIN_M = 3, 4, 2000


def link_fixes(fixes: Fixes) -> Indices:
    """Returns a track number for each fix, or -1 for a glitch. One vessel has one number.

    The fixes, in order of MMSI and time, are cut into tracklets wherever no vessel could have made
    the step. Each tracklet is then joined to an earlier one that it can follow.
    """
    checker = _StepChecker(fixes)
    before = np.arange(len(fixes) - 1)
    is_same = np.diff(fixes.mmsi) == 0
    is_possible, is_expected = checker.check(before, before + 1)
    is_jump = np.pad(is_same & ~is_possible, 1)
    # A glitch at the end of a silence is within reach from one side, so that step is cut too.
    is_cut = ~is_same | ~is_possible | (~is_expected & (is_jump[:-2] | is_jump[2:]))
    is_odd = is_same & ~is_expected
    spikes = checker.spikes(np.flatnonzero(is_odd[:-1] & is_odd[1:]) + 1)
    is_cut[spikes - 1] = is_cut[spikes] = True
    firsts = np.flatnonzero(np.append(True, is_cut))
    lasts = np.append(firsts[1:], len(fixes)) - 1
    earlier, later = _join_tracklets(fixes, checker, firsts, lasts)
    tracks = np.arange(len(firsts))
    for tracklet, next_tracklet in zip(earlier, later, strict=True):
        tracks[next_tracklet] = tracks[tracklet]

    # Glitches can be joined by chance, but they do not come back to where they left off.
    joins = lasts[earlier], firsts[later]
    is_predicted = checker.check(*joins)[1]
    is_close = is_predicted & (norm(step_m(fixes, *joins)) < _CLOSE_JOIN_M)
    is_confirmed = np.isin(tracks, tracks[later[is_close]])
    # Nor do they take two steps as predicted, over minutes.
    steady = np.append(0, np.cumsum(is_expected))
    steady_steps = np.bincount(tracks, steady[lasts] - steady[firsts], len(tracks))
    steady_steps += np.bincount(tracks[later[is_predicted]], minlength=len(tracks))
    ends = np.zeros(len(tracks))
    np.maximum.at(ends, tracks, fixes.time[lasts])
    is_lasting = ends - fixes.time[firsts] >= _LONGEST_GLITCH_S
    is_confirmed |= ((steady_steps >= 2) & is_lasting)[tracks]
    sizes = lasts - firsts + 1
    is_glitch = _is_outvoted(fixes[firsts], tracks, sizes) & ~is_confirmed
    return np.repeat(np.where(is_glitch, -1, tracks), sizes)


def reported_velocity_m_s(fixes: Fixes) -> Floats:
    """Returns rows of (east, north), with NaN where a fix does not report its velocity.

    A vessel at rest gets 0, because its course is only noise.
    """
    course = np.radians(fixes.course_deg)
    velocity = fixes.speed_m_s[:, None] * np.column_stack([np.sin(course), np.cos(course)])
    velocity[fixes.speed_m_s < AT_REST_M_S] = 0
    return np.asarray(velocity)


def step_m(fixes: Fixes, start: Indices, end: Indices) -> Floats:
    """Returns the metres east and north from each fix in `start` to its fix in `end`."""
    return east_north_m(fixes.lon[start], fixes.lat[start], fixes.lon[end], fixes.lat[end])


def norm(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2))


class _StepChecker:
    """Checks whether one vessel could have gone from one fix to another."""

    def __init__(self, fixes: Fixes) -> None:
        self._fixes = fixes
        self._velocity = reported_velocity_m_s(fixes)
        self._apparent_m_s = _apparent_speed_m_s(fixes)

    def check(self, start: Indices, end: Indices) -> tuple[Flags, Flags]:
        """Tells whether each step is possible, and whether the vessel's motion predicts it."""
        fixes = self._fixes
        step, span_s = step_m(fixes, start, end), fixes.time[end] - fixes.time[start]
        distance_m = norm(step)
        reported = np.fmax(fixes.speed_m_s[start], fixes.speed_m_s[end])
        apparent = np.minimum(self._apparent_m_s[start], self._apparent_m_s[end])
        speed = np.fmin(np.fmax(reported, apparent), _FASTEST_M_S)

        steady_m = 1.2 * speed * (span_s + _CLOCK_ERROR_S)
        farthest_m = np.minimum(steady_m + _SURGE_M_S2 * span_s**2, _FASTEST_M_S * (span_s + 10))
        is_possible = distance_m <= _JITTER_M + farthest_m

        velocity = (self._velocity[start] + self._velocity[end]) / 2
        miss_m = norm(step - velocity * span_s[:, None])
        miss_m = np.where(np.isnan(miss_m), distance_m - speed * span_s, miss_m)
        is_expected = is_possible & (miss_m <= _JITTER_M + speed * (0.3 * span_s + 10))

        # Another name is another vessel, unless it goes on exactly where the first left off.
        names = fixes.name_key[start], fixes.name_key[end]
        is_renamed = (names[0] != names[1]) & (names[0] != 0) & (names[1] != 0)
        return np.where(is_renamed, is_expected, is_possible), is_expected

    def spikes(self, odd: Indices) -> Indices:
        """Returns those `odd` fixes that report no manoeuvre, while their neighbours agree."""
        before, after = odd - 1, odd + 1
        change = self._velocity[odd] - (self._velocity[before] + self._velocity[after]) / 2
        is_brief = self._fixes.time[after] - self._fixes.time[before] <= _LONGEST_SPIKE_S
        return odd[self.check(before, after)[1] & is_brief & ~(norm(change) > _STEADY_M_S)]


def _apparent_speed_m_s(fixes: Fixes) -> Floats:
    """Returns the least speed from each fix to its four neighbours, or NaN with fewer than two.

    It stands in where the reported speed is missing or stuck. One glitch does not raise it.
    """
    speeds = np.full((4, len(fixes)), np.nan)
    for skip in (1, 2):
        start = np.flatnonzero(fixes.mmsi[skip:] == fixes.mmsi[:-skip])
        end = start + skip
        span_s = np.maximum(fixes.time[end] - fixes.time[start], 1)
        speeds[skip - 1, start] = speeds[skip + 1, end] = norm(step_m(fixes, start, end)) / span_s
    return np.where(np.isfinite(speeds).sum(axis=0) >= 2, np.fmin.reduce(speeds), np.nan)


def _join_tracklets(
    fixes: Fixes, checker: _StepChecker, firsts: Indices, lasts: Indices
) -> tuple[Indices, Indices]:
    """Returns the indices of tracklets and of those that follow them, in the followers' order.

    Predicted steps are joined first, and then those that skip the fewest tracklets.
    """
    later, back = np.indices((len(firsts), _LOOK_BACK)).reshape(2, -1)
    earlier = later - back - 1
    is_same = (earlier >= 0) & (fixes.mmsi[firsts[later]] == fixes.mmsi[firsts[earlier.clip(0)]])
    earlier, later = earlier[is_same], later[is_same]
    is_possible, is_expected = checker.check(lasts[earlier], firsts[later])
    order = np.lexsort((later - earlier, ~is_expected))
    order = order[is_possible[order]]

    previous: dict[int, int] = {}
    continued: set[int] = set()
    for tracklet, next_tracklet in zip(earlier[order].tolist(), later[order].tolist(), strict=True):
        if tracklet not in continued and next_tracklet not in previous:
            previous[next_tracklet] = tracklet
            continued.add(tracklet)
    later, earlier = np.array(sorted(previous.items()), np.intp).reshape(-1, 2).T
    return earlier, later


def _is_outvoted(firsts: Fixes, tracks: Indices, sizes: Indices) -> Flags:
    """Tells which tracklets belong to a track of a few fixes, beside a longer one of that name.

    With only two fixes that disagree, neither can be blamed, and both are kept.
    """
    totals = np.bincount(tracks, sizes)[tracks]
    names = np.where(firsts.name_key == 0, _commonest_name(firsts, totals), firsts.name_key)
    _, groups = np.unique(names ^ firsts.mmsi.astype(np.uint64), return_inverse=True)
    longest = np.zeros(len(groups))
    np.maximum.at(longest, groups, totals)
    is_lone = (totals == 1) & (longest[groups] > 1)
    is_few = (totals <= _MOST_GLITCHES) & (longest[groups] >= _OUTVOTED_BY * totals)
    return np.asarray(is_lone | is_few)


def _commonest_name(firsts: Fixes, totals: Floats) -> NDArray[np.uint64]:
    """Returns, for each tracklet, the name of the longest track with its MMSI."""
    order = np.lexsort((-totals, firsts.mmsi))
    return firsts.name_key[order[np.searchsorted(firsts.mmsi, firsts.mmsi)]]
