"""Finds the vessels that AIS puts in a frame's scanned area."""

import numpy as np

from edgeship.ais.fixes import Indices
from edgeship.ais.records import UnseenVessel
from edgeship.ais.tracks import Tracks, displace
from edgeship.frames.geo.placement import Placement

_GREATEST_SIGMA_M, _MARGIN_M = 250, 50
_BEARINGS = np.radians(np.arange(0, 360, 45))
# A vessel's own place, and eight round it.
_PROBES = np.vstack([(0, 0), np.column_stack([np.sin(_BEARINGS), np.cos(_BEARINGS)])])


def vessels_in_scanned_area(
    tracks: Tracks, free: Indices, placement: Placement, time: float, spread_s: float
) -> dict[int, UnseenVessel]:
    """Returns, by track, the vessels that lie inside the scanned area by more than their error.

    `free` holds the tracks that no detection accounts for. `spread_s` is how far from `time` some
    of the frame's lines were taken.
    """
    estimates = tracks.locate(free, time)
    lon, lat, gap_s = estimates.lon[0], estimates.lat[0], estimates.gap_s[0]
    rows = np.flatnonzero(estimates.is_current[0] & (estimates.sigma_m[0] <= _GREATEST_SIGMA_M))
    margin_m = _MARGIN_M + 2 * estimates.sigma_m[0, rows] + spread_s * estimates.speed_m_s[0, rows]
    probe_lon, probe_lat = displace(lon[rows], lat[rows], _PROBES[:, None] * margin_m[:, None])
    is_scanned = placement.scanned_at(probe_lon.ravel(), probe_lat.ravel())
    vessels = {}
    for row in rows[is_scanned.reshape(probe_lon.shape).all(axis=0)]:
        identity = tracks.identities[free[row]]
        vessels[int(free[row])] = UnseenVessel(
            identity.mmsi,
            round(float(lon[row]), 6),
            round(float(lat[row]), 6),
            round(float(gap_s[row]), 1),
            identity.name,
            identity.type,
            identity.imo,
            identity.length_m,
        )
    return vessels
