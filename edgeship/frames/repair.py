"""Dead columns and lost lines: thin ones are filled in, and thick ones are unreadable."""

import numpy as np

from edgeship.frames.runs import Runs
from edgeship.frames.sources.source import Mask, Rows, Values, either
from edgeship.frames.validity import NoData, in_all_bands

# A gap of up to this many lines hides no ship. One of over the second is not damage, but no data.
THICKEST_REPAIR_PX, THICKEST_LOSS_PX = 4, 64
# A line is judged in segments, of so many rows of a column, or columns of a row.
_COLUMN_SEGMENT_PX, _ROW_SEGMENT_PX = 16, 64
# Only a line as long as this, and in all of its length, is too plain to be part of the scene.
_PLAIN_LINE_PX = 128
_FAINTEST_SIDE = 4


class LineRepairer:
    """Takes RGB rows in any portions, and gives them back mended, a few rows later.

    A gap is filled from the lines on either side, in each band that it affects. A line is dead if
    it is black or has no data, or if it is saturated from end to end.
    """

    def __init__(self, no_data: NoData, width_px: int) -> None:
        self._no_data = no_data
        self._held: Rows | None = None
        self._above: Rows | None = None  # the last row that was given back
        self._rows_seen = 0
        self._always_dead = np.ones((width_px, 3), bool)
        self._always_saturated = np.ones((width_px, 3), bool)
        self.repaired_px = 0

    def push(self, rows: Rows | None, last: bool = False) -> Rows | None:
        """With `last`, nothing is held back, and later rows are not next to these."""
        if self._held is not None:
            rows = self._held if rows is None else self._held.followed_by(rows)
        if rows is None or not len(rows.values):
            return None
        count = len(rows.values)
        ready = count if last else count - count % _COLUMN_SEGMENT_PX
        if ready:
            rows, waiting_from = self._mend_rows(self._mend_columns(rows, ready), ready)
            ready = ready if last else waiting_from - waiting_from % _COLUMN_SEGMENT_PX
        self._held = rows.part(slice(ready, None)).copy() if ready < count else None
        if ready:
            self._above = None if last else rows.part(slice(ready - 1, ready)).copy()
            self._rows_seen += ready
        return rows.part(slice(ready)) if ready else None

    def _mend_columns(self, rows: Rows, count: int) -> Rows:
        probes = rows.values[:count:_COLUMN_SEGMENT_PX]
        dead = self._probe(rows.values[:count], 0, _COLUMN_SEGMENT_PX)
        self._always_dead &= dead.all(axis=0)
        if self._always_saturated.any():
            self._always_saturated &= _is_saturated(probes).all(axis=0)
            dead |= self._always_saturated
        if not dead.any():
            return rows
        rows = self._fill(rows, dead, axis=1, length_px=count)
        if self._rows_seen + count < _PLAIN_LINE_PX or not self._always_dead.any():
            return rows
        lost = _thick_gaps(in_all_bands(self._always_dead), in_all_bands(dead).sum(axis=0) == 0)
        return _with_lost(rows, np.broadcast_to(lost, rows.values.shape[:2]))

    def _mend_rows(self, rows: Rows, count: int) -> tuple[Rows, int]:
        """Also gives the first row of a gap whose end is yet to come, or else `count`."""
        above = self._above if self._above is not None else rows.part(slice(0))
        width_px, extra = rows.values.shape[1], len(above.values)
        probes = np.concatenate(
            [above.values[:, ::_ROW_SEGMENT_PX], rows.values[:count, ::_ROW_SEGMENT_PX]]
        )
        dead = self._probe(rows.values[:count], 1, _ROW_SEGMENT_PX)
        if extra:
            dead = np.concatenate([self._probe(above.values, 1, _ROW_SEGMENT_PX), dead])
        if width_px >= _PLAIN_LINE_PX and (saturated := _is_saturated(probes)).any():
            dead |= saturated.all(axis=1, keepdims=True)
        if not dead.any():
            return rows, count
        if extra and (dead[1] > dead[0]).any():  # a gap starts at the very first row
            rows = self._fill(above.followed_by(rows), dead, 0, width_px).part(slice(1, None))
        else:
            rows = self._fill(rows, dead[extra:], 0, width_px)
        blank_share = in_all_bands(dead).mean(axis=1)
        is_blank, is_lit = blank_share == 1, blank_share < 0.5
        if (lost := _thick_gaps(is_blank, is_lit)[extra:]).any():
            lost[lost] = self._no_data.is_dead(rows.values[:count][lost]).all(axis=(1, 2))
            lost = np.pad(lost, (0, len(rows.values) - count))
            rows = _with_lost(rows, np.broadcast_to(lost[:, None], rows.values.shape[:2]))
        waiting = max(_open_gap(dead, THICKEST_REPAIR_PX), _open_gap(is_blank, THICKEST_LOSS_PX))
        return rows, count - waiting

    def _probe(self, values: Values, axis: int, segment_px: int) -> Mask:
        """Whether each segment along an axis seems dead. A few samples must agree, since any one
        may lie on a dead line that crosses it."""
        lines = values.swapaxes(0, axis)
        dead = self._no_data.is_dead(lines[::segment_px])
        for offset in (segment_px // 3, 2 * segment_px // 3) if dead.any() else ():
            others = self._no_data.is_dead(lines[offset::segment_px])
            dead[: len(others)] &= others
        return dead.swapaxes(0, axis)

    def _fill(self, rows: Rows, dead: Mask, axis: int, length_px: int) -> Rows:
        """Fills the thin gaps between rows (axis 0) or columns (1) that the probes suggest."""
        segment_px = (_ROW_SEGMENT_PX, _COLUMN_SEGMENT_PX)[axis]
        first, thickness, segment, band = (part[:, None] for part in _thin_gaps(dead, axis))
        along = np.minimum(segment * segment_px + np.arange(segment_px), length_px - 1)
        lines = np.moveaxis(rows.values, axis, 0)
        if not len(first):
            return rows
        is_gap = np.ones(len(first), bool)
        for step in range(int(thickness.max())):
            samples = lines[first + np.minimum(step, thickness - 1), along, band]
            is_gap &= (self._no_data.is_dead(samples) | _is_saturated(samples)).all(axis=1)
        before, after = lines[first - 1, along, band], lines[first + thickness, along, band]
        if lines.dtype.kind != "f":  # a band of dark water may well be zero
            is_gap &= np.median(np.maximum(before, after), axis=1) > _FAINTEST_SIDE
        if not is_gap.any():
            return rows
        first, thickness, along, band, before, after = (
            part[is_gap] for part in (first, thickness, along, band, before, after)
        )
        # Where one side has no data, the other is copied.
        before = np.where(self._no_data.is_dead(before), after, before)
        after = np.where(self._no_data.is_dead(after), before, after)
        before, after = before.astype(float), after.astype(float)
        values = rows.values.copy()
        lines = np.moveaxis(values, axis, 0)
        for step in range(int(thickness.max())):
            at = np.minimum(step, thickness - 1)
            with np.errstate(invalid="ignore"):
                blend = before + (after - before) * (at + 1) / (thickness + 1)
            lines[first + at, along, band] = blend if values.dtype.kind == "f" else np.rint(blend)
        _, once = np.unique(first[:, 0] * length_px + along[:, 0], return_index=True)
        self.repaired_px += int(thickness[once, 0] @ (np.ptp(along[once], axis=1) + 1))
        return rows._replace(values=values)


def _is_saturated(samples: Values) -> Mask:
    if samples.dtype.kind == "f":
        return np.zeros(samples.shape, bool)
    return np.asarray(samples == np.iinfo(samples.dtype).max)


def _thin_gaps(dead: Mask, axis: int) -> tuple[Values, Values, Values, Values]:
    """The first line, thickness, segment and band of each thin gap that has a line on each side."""
    opens = np.zeros(dead.shape, bool)
    lines = np.moveaxis(dead, axis, 0)
    np.greater(lines[1:], lines[:-1], out=np.moveaxis(opens, axis, 0)[1:])
    places = np.unravel_index(np.flatnonzero(opens), dead.shape)
    first, segment, band = places[axis], places[1 - axis], places[2]
    following = np.minimum(first[:, None] + np.arange(1, THICKEST_REPAIR_PX + 1), len(lines) - 1)
    goes_on = lines[following, segment[:, None], band[:, None]]
    thin = ~goes_on.all(axis=1)
    return first[thin], goes_on.argmin(axis=1)[thin] + 1, segment[thin], band[thin]


def _thick_gaps(is_blank: Mask, is_lit: Mask) -> Mask:
    """The lines of each blank band that is too thick to fill, and has a lit line on each side."""
    runs = Runs.of(is_blank[None])
    is_lit = np.append(is_lit, False)  # which stands for the line before the first, too
    is_thick = (runs.lengths > THICKEST_REPAIR_PX) & (runs.lengths <= THICKEST_LOSS_PX)
    lost = runs.where(is_thick & is_lit[runs.starts - 1] & is_lit[runs.ends])
    return np.asarray(lost.mask((1, len(is_blank)))[0])


def _open_gap(dead: Mask, thickest_px: int) -> int:
    """The most rows, up to the limit, that have been dead at the bottom since a live one."""
    if not dead[-1].any():
        return 0
    return int(dead[::-1][: thickest_px + 1].argmin(axis=0).max())


def _with_lost(rows: Rows, lost: Mask) -> Rows:
    """What the file itself masks is not lost."""
    if not lost.any():
        return rows
    lost = lost if rows.masked is None else lost & ~rows.masked
    return rows._replace(unreadable=either(rows.unreadable, lost))
