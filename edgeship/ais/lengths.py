"""Scores how well a measured length agrees with the length that a vessel declares."""

import numpy as np

from edgeship.ais.fixes import Flags
from edgeship.geometry import Floats

_ERROR_SHARE, _ERROR_PX, _LEAST_ERROR_M, _COARSEST_PX_M = 0.08, 2, 5, 10
_WAKE_S, _LONGEST_WAKE_M = 10, 80
# The share of hulls that cloud, a quay or the frame's edge cuts short.
_CUT_SHARE = 0.05
_SMALLEST_PART, _DECLARED_SHORT_BY = 0.25, 1.25
# The lengths of ships in general are taken to be log-uniform from 10 to 400 m.
_LOG_RANGE = np.log(400 / 10)


def compare_lengths(
    measured_m: Floats, pixel_m: Floats, shortest_m: Floats, longest_m: Floats, speed_m_s: Floats
) -> tuple[Floats, Flags, Flags]:
    """Returns a likelihood ratio and two flags for each measured length.

    The ratio says how many times likelier the length is for this vessel than for any ship. It is 1
    where either length is unknown. The first flag says that the length fits too badly for the
    detection to get the vessel's name, and the second that it is too long to be the vessel at all.
    """
    least_m = np.hypot(_LEAST_ERROR_M, _ERROR_PX * np.minimum(pixel_m, _COARSEST_PX_M))
    under_m = np.hypot(_ERROR_SHARE * shortest_m, least_m)
    wake_m = np.minimum(_WAKE_S * speed_m_s, _LONGEST_WAKE_M)
    over_m = np.hypot(np.hypot(_ERROR_SHARE * longest_m, least_m), wake_m / 2)
    errors = np.maximum((shortest_m - measured_m) / under_m, (measured_m - longest_m) / over_m)

    # Student's t with four degrees of freedom on each side of the declared range.
    width_m = longest_m - shortest_m + 4 / 3 * (under_m + over_m)
    density = (1 + errors.clip(0) ** 2 / 4) ** -2.5 / width_m
    density += _CUT_SHARE * (measured_m < shortest_m) / shortest_m
    ratio = np.nan_to_num(density * measured_m * _LOG_RANGE, nan=1)
    excess = (measured_m - _DECLARED_SHORT_BY * longest_m) / over_m
    return ratio, (excess > 2) | (measured_m < _SMALLEST_PART * shortest_m), excess > 3
