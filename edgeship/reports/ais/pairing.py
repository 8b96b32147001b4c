"""Pairs detected ships with tracks, one to one, and says how sure each pair is."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from edgeship.geometry import Floats, east_north_m
from edgeship.reports.ais.fixes import SLOT_S, Flags, Indices, on_sphere_m, time_slots
from edgeship.reports.ais.lengths import compare_lengths
from edgeship.reports.ais.linking import norm
from edgeship.reports.ais.tracks import Tracks

# A track can be a ship's within this distance, plus half the hull, plus three times its doubt.
_GATE_M, _LONGEST_HULL_M = 200, 400
_NAMING_DOUBT_M, _GREATEST_DOUBT_M = 500, 5000
_MOST_CANDIDATES = 24
# Standard deviations. The antenna is anywhere along the hull, and often at the stern.
_GEOREFERENCE_M, _RESIDUAL_M = 45, 12
_ALONG_HULL, _ACROSS_HULL, _ANY_WAY = 0.3, 0.04, 0.22
_UNMEASURED_HULL_M = 100
_FEWEST_TO_ALIGN = 5
# The odds that a vessel in the frame is detected, and the share of ships expected to be dark.
_DETECTED_ODDS, _DARK_SHARE = 6, 0.25
_DARK_PER_M2 = 0.02e-6, 20e-6
_UNSURE_TRACK_WEIGHT = 0.3
_LONGEST_TOW_M, _TOWING_M_S, _TOW_RATIO = 200, 1, 0.5
_ROUNDS = 20


@dataclass(frozen=True)
class Ships:
    """Detections, as one array for each field. An unknown length or axis is NaN."""

    frame: Indices
    time: Floats
    lon: Floats
    lat: Floats
    length_m: Floats
    axis_deg: Floats
    pixel_m: Floats


@dataclass(frozen=True)
class Pairs:
    """Each ship and track that may be one vessel.

    `is_chosen` marks the likeliest set of pairs, and `chance` is each pair's over all sets. A pair
    `is_vague` if the track's place is too uncertain to give a name, and `is_misfit` if the ship may
    be a barge ahead of that tug, or a scrap of that hull.
    """

    ship: Indices
    track: Indices
    distance_m: Floats
    gap_s: Floats
    chance: Floats
    is_chosen: Flags
    is_vague: Flags
    is_misfit: Flags


def pair(ships: Ships, tracks: Tracks) -> Pairs:
    """Weigh each pair by its odds against a dark ship beside a vessel that was not detected."""
    places = on_sphere_m(ships.lon, ships.lat)
    ship, track = _candidates(ships, places, tracks)
    estimates = tracks.locate(track, ships.time[ship])
    offsets = east_north_m(estimates.lon, estimates.lat, ships.lon[ship], ships.lat[ship])
    hull_m = np.nan_to_num(ships.length_m[ship], nan=_UNMEASURED_HULL_M)
    in_gate = norm(offsets) <= _GATE_M + hull_m / 2 + 3 * estimates.doubt_m

    length_ratio, is_misfit = _length_ratio(ships, ship, tracks, track, estimates.speed_m_s[0])
    prior = _DETECTED_ODDS * length_ratio / _dark_per_m2(places)[ship]
    prior *= np.where(tracks.is_sure[track], 1, _UNSURE_TRACK_WEIGHT)
    weights = prior * estimates.weight * (in_gate & (estimates.doubt_m <= _GREATEST_DOUBT_M))
    errors = _Errors.of(hull_m, ships.axis_deg[ship], estimates.doubt_m)
    odds = weights * errors.density(offsets, _GEOREFERENCE_M)

    # A frame's georeference is off by much the same for every ship, and the plain pairs show it.
    is_plain = (_chances(ship, track, odds.max(axis=0)) > 0.8) & (odds.argmax(axis=0) == 0)
    is_plain &= estimates.doubt_m[0] < _GEOREFERENCE_M
    shifts, errors_m = np.zeros((len(ship), 2)), np.full(len(ship), float(_GEOREFERENCE_M))
    for frame in np.unique(ships.frame):
        in_frame = ships.frame[ship] == frame
        if len(rows := np.flatnonzero(in_frame & is_plain)) >= _FEWEST_TO_ALIGN:
            shifts[in_frame], errors_m[in_frame] = errors.common_shift(offsets[0, rows], rows)
    odds = 0.95 * weights * errors.density(offsets - shifts, errors_m) + 0.05 * odds

    kept = np.flatnonzero(odds.any(axis=0))
    best = odds.argmax(axis=0)[kept], kept
    ship, track = ship[kept], track[kept]
    return Pairs(
        ship,
        track,
        norm(offsets[best]),
        estimates.gap_s[best],
        _chances(ship, track, odds[best]),
        _choose(ship, track, odds[best]),
        ~estimates.is_current[best] | (estimates.doubt_m[best] > _NAMING_DOUBT_M),
        is_misfit[kept],
    )


@dataclass(frozen=True)
class _Errors:
    """How far a track may lie from its ship's centre: variances along and across its axis."""

    axes: Floats  # for each pair, the unit vectors along and across, as rows
    variances: Floats

    @classmethod
    def of(cls, hull_m: Floats, axis_deg: Floats, doubt_m: Floats) -> "_Errors":
        axis = np.radians(np.nan_to_num(axis_deg))
        axes = np.array([[np.sin(axis), np.cos(axis)], [np.cos(axis), -np.sin(axis)]])
        shares = np.where(np.isnan(axis_deg)[:, None], _ANY_WAY, [_ALONG_HULL, _ACROSS_HULL])
        variances = (hull_m[:, None] * shares) ** 2 + doubt_m[..., None] ** 2
        return cls(axes.transpose(2, 0, 1), variances)

    def density(self, offsets: Floats, frame_error_m: Floats | float) -> Floats:
        """Per square metre, by Student's t with four degrees of freedom, for its long tails."""
        variances = self.variances + np.square(frame_error_m)[..., None]
        squares = _turned(self.axes, offsets) ** 2 / variances
        area_m2 = 2 * np.pi * np.sqrt(variances[..., 0] * variances[..., 1])
        return np.asarray(1 / (1 + (squares[..., 0] + squares[..., 1]) / 4) ** 3 / area_m2)

    def common_shift(self, offsets: Floats, rows: Indices) -> tuple[Floats, float]:
        """The offset that some pairs share, by robust least squares, and the error that is left."""
        axes, variances = self.axes[rows], self.variances[0, rows] + _RESIDUAL_M**2
        directions, turned = axes.reshape(-1, 2), _turned(axes, offsets)
        shift = np.median(offsets, axis=0)
        for _ in range(4):
            squares = ((turned - axes @ shift) ** 2 / variances).sum(axis=1, keepdims=True)
            weighted = directions.T * (1.5 / (1 + squares / 4) / variances).ravel()
            covariance = np.linalg.inv(weighted @ directions)
            shift = covariance @ weighted @ turned.ravel()
        scatter_m = 1.5 * np.median(np.abs(turned - axes @ shift)[:, 1])
        error_m = np.sqrt(max(scatter_m, _RESIDUAL_M) ** 2 + covariance.trace())
        return shift, min(float(error_m), _GEOREFERENCE_M)


def _turned(axes: Floats, offsets: Floats) -> Floats:
    return axes[..., 0] * offsets[..., :1] + axes[..., 1] * offsets[..., 1:]


def _candidates(ships: Ships, places: Floats, tracks: Tracks) -> tuple[Indices, Indices]:
    """The ships nearest to each track, as indices of ships and of tracks."""
    codes = [np.zeros(0, np.intp)]
    for rows in time_slots(ships.time):
        estimates = tracks.locate(tracks.ships, float(ships.time[rows].mean()))
        reach_m = _GATE_M + _LONGEST_HULL_M / 2 + 3 * estimates.doubt_m
        reach_m += estimates.speed_m_s * SLOT_S
        is_useful = (estimates.weight > 0) & (estimates.doubt_m <= _GREATEST_DOUBT_M)
        track = np.broadcast_to(tracks.ships, is_useful.shape)[is_useful]
        centres = on_sphere_m(estimates.lon[is_useful], estimates.lat[is_useful])
        near, found = _nearest(KDTree(places[rows]), centres, reach_m[is_useful])
        codes.append(track[near] * len(places) + rows[found])
    track, ship = np.divmod(np.unique(np.concatenate(codes)), len(places))
    return ship, track


def _nearest(tree: KDTree, centres: Floats, reach_m: Floats) -> tuple[Indices, Indices]:
    """Indices of centres and of the points within their reach, with a limit on each centre's."""
    near, found = [], []
    # The search takes one bound for all, and a few vague tracks would make it slow for the rest.
    is_vague = reach_m > 1000
    for rows in (np.flatnonzero(is_vague), np.flatnonzero(~is_vague)):
        bound_m = reach_m[rows].max(initial=0)
        distances_m, points = tree.query(
            centres[rows], _MOST_CANDIDATES, distance_upper_bound=bound_m
        )
        is_within = distances_m <= reach_m[rows, None]
        near.append(rows[is_within.nonzero()[0]])
        found.append(points[is_within])
    return np.concatenate(near), np.concatenate(found)


def _length_ratio(
    ships: Ships, ship: Indices, tracks: Tracks, track: Indices, speed_m_s: Floats
) -> tuple[Floats, Flags]:
    """What lengths do to each pair's odds, and whether they forbid a name but not the pair."""
    declared_m = np.array([each.lengths_m for each in tracks.identities], float).reshape(-1, 2)
    is_tug = np.array([each.is_tug for each in tracks.identities], bool)[track]
    measured_m = ships.length_m[ship]
    ratio, is_too_long, is_too_short = compare_lengths(
        measured_m, ships.pixel_m[ship], declared_m[track, 0], declared_m[track, 1], speed_m_s
    )
    is_tow = is_too_long & is_tug & (speed_m_s > _TOWING_M_S) & (measured_m <= _LONGEST_TOW_M)
    return np.where(is_too_long, _TOW_RATIO * is_tow, ratio), is_tow | is_too_short


def _dark_per_m2(places: Floats) -> Floats:
    """How thick dark ships are likely to be round each ship: thicker in a port than at sea."""
    ranks = np.arange(1, 4)
    distances_m, _ = KDTree(places).query(places, ranks + 1)
    per_m2 = (ranks / (np.pi * np.maximum(distances_m, 1) ** 2)).max(axis=1)
    return np.asarray(np.clip(_DARK_SHARE * per_m2, *_DARK_PER_M2))


def _chances(ship: Indices, track: Indices, odds: Floats) -> Floats:
    """The chance of each pair, given that none shares a ship or a track, by belief propagation."""
    is_free = np.ones(len(odds))
    for _ in range(_ROUNDS):
        claims = odds * is_free
        offers = odds / (1 + (np.bincount(ship, claims)[ship] - claims))
        is_free = 1 / (1 + (np.bincount(track, offers)[track] - offers))
    claims = odds * is_free
    return np.asarray(claims / (1 + np.bincount(ship, claims)[ship]))


def _choose(ship: Indices, track: Indices, odds: Floats) -> Flags:
    """The one-to-one pairs with the greatest product of odds."""
    is_likely = odds > 1
    if not is_likely.any():
        return is_likely
    # Each ship has a column of its own as well, which stands for no track.
    ships, tracks = np.arange(ship.max() + 1), track.max() + 1
    gains = np.concatenate([1 + np.log(odds[is_likely]), np.ones(len(ships))])
    cells = np.append(ship[is_likely], ships), np.append(track[is_likely], tracks + ships)
    _, columns = min_weight_full_bipartite_matching(csr_array((gains, cells)), maximize=True)
    return np.asarray(columns[ship] == track)
