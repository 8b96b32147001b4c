"""Tells which values are saturated, and which columns of a sensor are stuck so."""

import numpy as np

from edgeship.frames.radiometry.validity import NoData
from edgeship.frames.sources.source import Booleans, Values

# The largest values of 9 to 16 bits. A sensor may also put its bits at the top of 16.
_FULL_SCALES = sorted({(2**bits - 1) << shift for bits in range(9, 17) for shift in (0, 16 - bits)})


def largest_value(samples: Values) -> float:
    """Returns the largest value of the samples' type."""
    limits = np.finfo if samples.dtype.kind == "f" else np.iinfo
    return float(limits(samples.dtype).max)


def is_saturated(samples: Values) -> Booleans:
    """Returns whether each value is the largest of its type or of a bit depth, or a float of 1."""
    if samples.dtype.itemsize == 1:
        return np.asarray(samples == int(largest_value(samples)))
    white = 1.0 if samples.dtype.kind == "f" else largest_value(samples)
    return np.isin(samples, (*_FULL_SCALES, white), kind="sort")


def is_below_white(rows: Values, white: float) -> Booleans:
    """Returns whether each value lies under `white`, and is not saturated.

    Only a row's largest value can be saturated here, since 1023 is an ordinary one of 12 bits.
    """
    peaks = np.fmax.reduce(rows, axis=(1, 2), keepdims=True)
    whites = np.minimum(np.where(is_saturated(peaks), peaks, np.inf), np.float64(white))
    return np.asarray(rows < whites.astype(np.promote_types(rows.dtype, np.float32)))


class StuckColumns:
    """Finds the columns that have been saturated, in some band, wherever they had data so far.

    It is shown probes, which are rows at even steps. It trusts a column after `enough` saturated
    probes or, near the top of a frame, if three quarters of all are.
    """

    def __init__(self, no_data: NoData, enough: int) -> None:
        self._no_data = no_data
        self._enough = enough
        self._probes = 0
        # These are for each (column, band), from the first probe on.
        self._may_be_stuck = np.ones(1, bool)
        self._saturated_probes = np.zeros(1, int)
        self.found: Booleans | None = None

    def add(self, probes: Values) -> None:
        """Updates `found`, which marks each stuck (column, band), or is None if there is none."""
        if not (len(probes) and self._may_be_stuck.any()):
            return
        self.found = None
        self._probes += len(probes)
        for rows in (probes[[0, -1]], probes):  # two rows rule out most frames
            saturated = is_saturated(rows)
            is_never_lit = (saturated | self._no_data.is_dead(rows)).all(axis=0)
            self._may_be_stuck = self._may_be_stuck & is_never_lit
            if not self._may_be_stuck.any():
                return
        self._saturated_probes = self._saturated_probes + saturated.sum(axis=0)
        needed = min(self._enough, 0.75 * self._probes)
        stuck = self._may_be_stuck & (self._saturated_probes >= needed)
        if stuck.any():
            self.found = stuck
