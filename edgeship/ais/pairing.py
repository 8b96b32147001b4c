"""Pairs detected ships with tracks, one to one, and gives each pair's probability."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from edgeship.ais.fixes import SLOT_S, Flags, Indices, on_sphere_m, time_slots
from edgeship.ais.lengths import compare_lengths
from edgeship.ais.linking import norm
from edgeship.ais.offsets import GEOREFERENCE_M, Offsets
from edgeship.ais.tracks import Tracks
from edgeship.geometry import Floats, east_north_m

# A ship may pair with a track within this, plus half its hull, plus three standard deviations.
_GATE_M, _LONGEST_HULL_M = 200, 400
_NAMING_SIGMA_M, _GREATEST_SIGMA_M = 400, 5000
_NAMING_DEVIATIONS = 4.5
_MOST_SHIPS_A_TRACK = 24
_UNMEASURED_HULL_M = 100
_FEWEST_TO_ALIGN, _UNALIGNED_SHARE = 5, 0.02
# The odds that a vessel in the frame is detected, and the share of ships expected to be dark.
_DETECTED_ODDS, _DARK_SHARE = 6, 0.25
_DARK_PER_M2 = 0.02e-6, 100e-6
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
    """The pairs of a ship and a track that may be one vessel, as one array for each field.

    `is_chosen` marks the likeliest assignment, and `probability` is each pair's over all
    assignments. A pair gives no name if the track's position is too uncertain (`is_vague`), if the
    ship is too far from it for that uncertainty (`is_far`), or if the declared length does not fit
    (`is_misfit`).
    """

    ship: Indices
    track: Indices
    distance_m: Floats
    gap_s: Floats
    probability: Floats
    is_chosen: Flags
    is_vague: Flags
    is_far: Flags
    is_misfit: Flags


def pair_ships(ships: Ships, tracks: Tracks) -> Pairs:
    """Finds the possible pairs of ships and tracks, and the likeliest assignment among them.

    A pair's odds are against the alternative: a dark ship beside a vessel that was not detected.
    """
    places = on_sphere_m(ships.lon, ships.lat)
    ship, track = _gated_pairs(ships, places, tracks)
    estimates = tracks.locate(track, ships.time[ship])
    steps_m = east_north_m(estimates.lon, estimates.lat, ships.lon[ship], ships.lat[ship])
    # A hull that was cut short has its antenna beyond what was measured.
    hull_m = np.fmax(ships.length_m[ship], tracks.lengths_m[track, 0])
    hull_m = np.nan_to_num(hull_m, nan=_UNMEASURED_HULL_M)
    offsets = Offsets(steps_m, estimates.sigma_m, hull_m, ships.axis_deg[ship])
    in_gate = norm(steps_m) <= _GATE_M + hull_m / 2 + 3 * estimates.sigma_m

    length_ratio, is_misfit = _length_ratio(ships, ship, tracks, track, estimates.speed_m_s[0])
    prior = _DETECTED_ODDS * length_ratio / _dark_per_m2(places)[ship]
    prior *= np.where(tracks.is_sure[track], 1, _UNSURE_TRACK_WEIGHT)
    weights = prior * estimates.weight * (in_gate & (estimates.sigma_m <= _GREATEST_SIGMA_M))
    shifts_m = np.zeros((len(ship), 2))
    errors_m = np.full(len(ship), float(GEOREFERENCE_M))
    odds = weights * offsets.evaluate(shifts_m, errors_m)[0]

    # A frame's georeference is off by much the same for every ship, and the clear pairs show it.
    is_clear = (_probabilities(ship, track, odds.max(axis=0)) > 0.8) & (odds.argmax(axis=0) == 0)
    is_clear &= estimates.sigma_m[0] < GEOREFERENCE_M
    for frame in np.unique(ships.frame):
        in_frame = ships.frame[ship] == frame
        rows = np.flatnonzero(in_frame & is_clear)
        if len(rows) >= _FEWEST_TO_ALIGN:
            shifts_m[in_frame], errors_m[in_frame] = offsets.common_shift(rows)
    density, deviations = offsets.evaluate(shifts_m, errors_m)
    odds = (1 - _UNALIGNED_SHARE) * weights * density + _UNALIGNED_SHARE * odds

    kept = np.flatnonzero(odds.any(axis=0))
    best = odds.argmax(axis=0)[kept], kept
    ship, track = ship[kept], track[kept]
    return Pairs(
        ship,
        track,
        norm(steps_m[best]),
        estimates.gap_s[best],
        _probabilities(ship, track, odds[best]),
        _choose(ship, track, odds[best]),
        is_vague=~estimates.is_current[best] | (estimates.sigma_m[best] > _NAMING_SIGMA_M),
        is_far=deviations[best] > _NAMING_DEVIATIONS,
        is_misfit=is_misfit[kept],
    )


def _gated_pairs(ships: Ships, places: Floats, tracks: Tracks) -> tuple[Indices, Indices]:
    """Returns the ships within reach of each track, as indices of ships and of tracks."""
    codes = [np.zeros(0, np.intp)]
    for rows in time_slots(ships.time):
        estimates = tracks.locate(tracks.ships, float(ships.time[rows].mean()))
        reach_m = _GATE_M + _LONGEST_HULL_M / 2 + 3 * estimates.sigma_m
        reach_m += estimates.speed_m_s * SLOT_S
        is_useful = (estimates.weight > 0) & (estimates.sigma_m <= _GREATEST_SIGMA_M)
        track = np.broadcast_to(tracks.ships, is_useful.shape)[is_useful]
        centres = on_sphere_m(estimates.lon[is_useful], estimates.lat[is_useful])
        near, neighbours = _nearest(KDTree(places[rows]), centres, reach_m[is_useful])
        codes.append(track[near] * len(places) + rows[neighbours])
    track, ship = np.divmod(np.unique(np.concatenate(codes)), len(places))
    return ship, track


def _nearest(tree: KDTree, centres: Floats, reach_m: Floats) -> tuple[Indices, Indices]:
    """Returns indices of centres and of the points within their reach, up to a limit for each."""
    near, neighbours = [], []
    # The search takes one bound for all, and a few vague tracks would make it slow for the rest.
    is_vague = reach_m > 1000
    for rows in (np.flatnonzero(is_vague), np.flatnonzero(~is_vague)):
        bound_m = reach_m[rows].max(initial=0)
        distances_m, points = tree.query(
            centres[rows], _MOST_SHIPS_A_TRACK, distance_upper_bound=bound_m
        )
        is_within = distances_m <= reach_m[rows, None]
        near.append(rows[is_within.nonzero()[0]])
        neighbours.append(points[is_within])
    return np.concatenate(near), np.concatenate(neighbours)


def _length_ratio(
    ships: Ships, ship: Indices, tracks: Tracks, track: Indices, speed_m_s: Floats
) -> tuple[Floats, Flags]:
    """Returns the factor that lengths put on each pair's odds, and whether they forbid a name."""
    shortest_m, longest_m = tracks.lengths_m[track].T
    is_tug = np.array([each.is_tug for each in tracks.identities], bool)[track]
    measured_m = ships.length_m[ship]
    ratio, is_misfit, is_too_long = compare_lengths(
        measured_m, ships.pixel_m[ship], shortest_m, longest_m, speed_m_s
    )
    is_tow = is_too_long & is_tug & (speed_m_s > _TOWING_M_S) & (measured_m <= _LONGEST_TOW_M)
    return np.where(is_too_long, _TOW_RATIO * is_tow, ratio), is_misfit


def _dark_per_m2(places: Floats) -> Floats:
    """Estimates the density of dark ships round each ship. It is higher in a port than at sea."""
    ranks = np.arange(1, 4)
    distances_m, _ = KDTree(places).query(places, ranks + 1)
    per_m2 = (ranks / (np.pi * np.maximum(distances_m, 1) ** 2)).max(axis=1)
    return np.asarray(np.clip(_DARK_SHARE * per_m2, *_DARK_PER_M2))


def _probabilities(ship: Indices, track: Indices, odds: Floats) -> Floats:
    """Returns each pair's probability in a one-to-one assignment, by belief propagation."""
    is_free = np.ones(len(odds))
    for _ in range(_ROUNDS):
        claims = odds * is_free
        offers = odds / (1 + (np.bincount(ship, claims)[ship] - claims))
        is_free = 1 / (1 + (np.bincount(track, offers)[track] - offers))
    claims = odds * is_free
    return np.asarray(claims / (1 + np.bincount(ship, claims)[ship]))


def _choose(ship: Indices, track: Indices, odds: Floats) -> Flags:
    """Marks the one-to-one pairs that have the greatest product of odds."""
    is_likely = odds > 1
    if not is_likely.any():
        return is_likely
    # Each ship has a column of its own as well, which stands for no track.
    ships = np.arange(ship.max() + 1)
    track_count = track.max() + 1
    gains = np.concatenate([1 + np.log(odds[is_likely]), np.ones(len(ships))])
    cells = np.append(ship[is_likely], ships), np.append(track[is_likely], track_count + ships)
    _, columns = min_weight_full_bipartite_matching(csr_array((gains, cells)), maximize=True)
    return np.asarray(columns[ship] == track)
