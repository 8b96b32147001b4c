"""Models how far a vessel's track may lie from the centre of its detection."""

import numpy as np

from edgeship.ais.fixes import Indices
from edgeship.geometry import Floats

# Standard deviations: of a frame's georeference, and of what is left once its shift is known.
GEOREFERENCE_M, _RESIDUAL_M = 45, 12
# As shares of the hull's length. The antenna is anywhere along the hull, and often at the stern.
_ANTENNA_REACH, _ANTENNA_SCATTER, _SCATTER_WITHOUT_AXIS = 0.42, 0.04, 0.22


class Offsets:
    """The offsets, east and north, from each pair's estimated AIS position to its detection.

    A pair has one offset for each of the three rows of `Estimates`. Their errors follow Student's t
    with four degrees of freedom, for its long tails.
    """

    def __init__(self, steps_m: Floats, sigma_m: Floats, hull_m: Floats, axis_deg: Floats) -> None:
        has_axis = np.isfinite(axis_deg)
        axis = np.radians(np.nan_to_num(axis_deg))
        self._steps_m = steps_m
        self._along = np.column_stack([np.sin(axis), np.cos(axis)])
        self._across = np.column_stack([np.cos(axis), -np.sin(axis)])
        self._reach_m = _ANTENNA_REACH * hull_m * has_axis  # 0 where the axis is unknown
        scatter_m = hull_m * np.where(has_axis, _ANTENNA_SCATTER, _SCATTER_WITHOUT_AXIS)
        self._variance = scatter_m**2 + sigma_m**2

    def evaluate(self, shift_m: Floats, frame_error_m: Floats) -> tuple[Floats, Floats]:
        """Returns each shifted offset's density per m², and its size in standard deviations."""
        steps_m = self._steps_m - shift_m
        variance = self._variance + frame_error_m**2
        beyond_m = np.maximum(np.abs(_dot(steps_m, self._along)) - self._reach_m, 0)
        squares = (beyond_m**2 + _dot(steps_m, self._across) ** 2) / variance
        area_m2 = 2 * np.pi * variance + 1.5 * np.pi * self._reach_m * np.sqrt(variance)
        return 1 / (1 + squares / 4) ** 3 / area_m2, np.sqrt(squares)

    def common_shift(self, pairs: Indices) -> tuple[Floats, float]:
        """Returns the shift that the pairs share, by robust least squares, and its error."""
        steps_m = self._steps_m[0, pairs]
        variance = self._variance[0, pairs] + _RESIDUAL_M**2
        directions = np.vstack([self._along[pairs], self._across[pairs]])
        parts_m = _dot(np.vstack([steps_m, steps_m]), directions)
        variances = np.append(variance + self._reach_m[pairs] ** 2, variance)
        shift_m = np.median(steps_m, axis=0)
        for _ in range(4):
            squares = (parts_m - directions @ shift_m) ** 2 / variances
            weighted = directions.T * 1.25 / (1 + squares / 4) / variances
            covariance = np.linalg.inv(weighted @ directions)
            shift_m = covariance @ weighted @ parts_m
        scatter_m = 1.5 * np.median(np.abs(_dot(steps_m - shift_m, self._across[pairs])))
        error_m = np.sqrt(max(scatter_m, _RESIDUAL_M) ** 2 + covariance.trace())
        return shift_m, min(float(error_m), GEOREFERENCE_M)


def _dot(vectors: Floats, directions: Floats) -> Floats:
    return vectors[..., 0] * directions[:, 0] + vectors[..., 1] * directions[:, 1]
