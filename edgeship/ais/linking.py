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
# How many runs back the vessel's own last one may be, when several share its MMSI.
_LOOK_BACK = 24
_LONGEST_GLITCH_S = 150
_MOST_GLITCHES, _OUTVOTED_BY, _CLOSE_JOIN_M = 3, 4, 2000


def link(fixes: Fixes) -> Indices:
    """A number for each fix that is the same for one vessel's fixes, or -1 for a glitch.

    The fixes, in order of MMSI and time, are cut into runs wherever no vessel could have made the
    step. Each run is then joined to an earlier one that it can follow.
    """
    steps = _Steps(fixes)
    before = np.arange(len(fixes) - 1)
    is_same = np.diff(fixes.mmsi) == 0
    is_possible, is_expected = steps.judge(before, before + 1)
    is_jump = np.pad(is_same & ~is_possible, 1)
    # A glitch at the end of a silence is within reach from one side, so that step is cut too.
    is_cut = ~is_same | ~is_possible | (~is_expected & (is_jump[:-2] | is_jump[2:]))
    is_odd = is_same & ~is_expected
    spikes = steps.spikes(np.flatnonzero(is_odd[:-1] & is_odd[1:]) + 1)
    is_cut[spikes - 1] = is_cut[spikes] = True
    firsts = np.flatnonzero(np.append(True, is_cut))
    lasts = np.append(firsts[1:], len(fixes)) - 1
    earlier, later = _join_runs(fixes, steps, firsts, lasts)
    chains = np.arange(len(firsts))
    for run, next_run in zip(earlier, later, strict=True):
        chains[next_run] = chains[run]

    # Glitches can be joined by chance, but they do not come back to where they left off.
    joins = lasts[earlier], firsts[later]
    is_foretold = steps.judge(*joins)[1]
    is_close = is_foretold & (norm(step_m(fixes, *joins)) < _CLOSE_JOIN_M)
    is_confirmed = np.isin(chains, chains[later[is_close]])
    # Nor do they take two steps as foretold, over minutes.
    steady = np.append(0, np.cumsum(is_expected))
    steady_steps = np.bincount(chains, steady[lasts] - steady[firsts], len(chains))
    steady_steps += np.bincount(chains[later[is_foretold]], minlength=len(chains))
    ends = np.zeros(len(chains))
    np.maximum.at(ends, chains, fixes.time[lasts])
    is_lasting = ends - fixes.time[firsts] >= _LONGEST_GLITCH_S
    is_confirmed |= ((steady_steps >= 2) & is_lasting)[chains]
    sizes = lasts - firsts + 1
    is_glitch = _is_outvoted(fixes[firsts], chains, sizes) & ~is_confirmed
    return np.repeat(np.where(is_glitch, -1, chains), sizes)


def reported_velocity_m_s(fixes: Fixes) -> Floats:
    """Rows of (east, north), NaN where the fix does not tell. At rest, a course is only noise."""
    course = np.radians(fixes.course_deg)
    velocity = fixes.speed_m_s[:, None] * np.column_stack([np.sin(course), np.cos(course)])
    velocity[fixes.speed_m_s < AT_REST_M_S] = 0
    return np.asarray(velocity)


def step_m(fixes: Fixes, start: Indices, end: Indices) -> Floats:
    return east_north_m(fixes.lon[start], fixes.lat[start], fixes.lon[end], fixes.lat[end])


def norm(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2))


class _Steps:
    """Judges whether one vessel went from one fix to another."""

    def __init__(self, fixes: Fixes) -> None:
        self._fixes = fixes
        self._velocity = reported_velocity_m_s(fixes)
        self._apparent_m_s = _apparent_speed_m_s(fixes)

    def judge(self, start: Indices, end: Indices) -> tuple[Flags, Flags]:
        """Whether each step is possible, and whether it is what the vessel's motion foretells."""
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
        """Those odd fixes that report no manoeuvre, while the fixes on each side agree."""
        before, after = odd - 1, odd + 1
        change = self._velocity[odd] - (self._velocity[before] + self._velocity[after]) / 2
        is_brief = self._fixes.time[after] - self._fixes.time[before] <= _LONGEST_SPIKE_S
        return odd[self.judge(before, after)[1] & is_brief & ~(norm(change) > _STEADY_M_S)]


def _apparent_speed_m_s(fixes: Fixes) -> Floats:
    """The least speed from each fix to one of its four neighbours; NaN with fewer than two.

    It stands in where the reported speed is missing or stuck. One glitch does not raise it.
    """
    speeds = np.full((4, len(fixes)), np.nan)
    for skip in (1, 2):
        start = np.flatnonzero(fixes.mmsi[skip:] == fixes.mmsi[:-skip])
        end = start + skip
        span_s = np.maximum(fixes.time[end] - fixes.time[start], 1)
        speeds[skip - 1, start] = speeds[skip + 1, end] = norm(step_m(fixes, start, end)) / span_s
    return np.where(np.isfinite(speeds).sum(axis=0) >= 2, np.fmin.reduce(speeds), np.nan)


def _join_runs(
    fixes: Fixes, steps: _Steps, firsts: Indices, lasts: Indices
) -> tuple[Indices, Indices]:
    """Runs, and those that follow them, in order. Expected steps go first, then short ones."""
    later, back = np.indices((len(firsts), _LOOK_BACK)).reshape(2, -1)
    earlier = later - back - 1
    is_same = (earlier >= 0) & (fixes.mmsi[firsts[later]] == fixes.mmsi[firsts[earlier.clip(0)]])
    earlier, later = earlier[is_same], later[is_same]
    is_possible, is_expected = steps.judge(lasts[earlier], firsts[later])
    order = np.lexsort((later - earlier, ~is_expected))
    order = order[is_possible[order]]

    previous: dict[int, int] = {}
    continued: set[int] = set()
    for run, next_run in zip(earlier[order].tolist(), later[order].tolist(), strict=True):
        if run not in continued and next_run not in previous:
            previous[next_run] = run
            continued.add(run)
    later, earlier = np.array(sorted(previous.items()), np.intp).reshape(-1, 2).T
    return earlier, later


def _is_outvoted(firsts: Fixes, chains: Indices, sizes: Indices) -> Flags:
    """Which runs belong to a lone fix or a few, away from a longer track of the same name.

    With only two fixes that disagree, neither can be blamed, and both are kept.
    """
    totals = np.bincount(chains, sizes)[chains]
    names = np.where(firsts.name_key == 0, _commonest_name(firsts, totals), firsts.name_key)
    _, groups = np.unique(names ^ firsts.mmsi.astype(np.uint64), return_inverse=True)
    longest = np.zeros(len(groups))
    np.maximum.at(longest, groups, totals)
    is_lone = (totals == 1) & (longest[groups] > 1)
    is_few = (totals <= _MOST_GLITCHES) & (longest[groups] >= _OUTVOTED_BY * totals)
    return np.asarray(is_lone | is_few)


def _commonest_name(firsts: Fixes, totals: Floats) -> NDArray[np.uint64]:
    """For each run, the name of the longest track of its MMSI."""
    order = np.lexsort((-totals, firsts.mmsi))
    return firsts.name_key[order[np.searchsorted(firsts.mmsi, firsts.mmsi)]]
