"""Repairs dead columns and lost lines: fills in thin gaps, and marks thick ones unreadable."""

import numpy as np

from edgeship import _native
from edgeship.frames.radiometry.runs import PixelRuns
from edgeship.frames.radiometry.saturation import StuckColumns, is_saturated
from edgeship.frames.radiometry.validity import NoData, in_all_bands
from edgeship.frames.sources.source import Booleans, Rows, Values, mask_union
from edgeship.geometry import Integers, Pixels

THICKEST_REPAIR_PX = 8  # a gap of up to this many lines hides no ship
THICKEST_LOSS_PX = 64  # a thicker gap is not damage, but no data
# A line is judged in segments, of so many rows of a column, or columns of a row.
_COLUMN_SEGMENT_PX = 16
_ROW_SEGMENT_PX = 128
# A uniform line may be part of the scene, unless it is this long and uniform from end to end.
_PLAIN_LINE_PX = 128
_FAINTEST_SIDE = 4


class LineRepairer:
    """Takes RGB rows in portions of any size, and returns them repaired, a few rows later.

    A gap is filled from the lines on either side, in each band that it affects. A line is dead if
    it is black or has no data, or if it is saturated from end to end. The first rows wait until
    there are enough to tell a stuck column from a white hull.
    """

    def __init__(self, no_data: NoData, threads: int = 1) -> None:
        self._no_data = no_data
        self._threads = threads
        self._held: list[Rows] = []
        self._above: Rows | None = None  # the last row that was given back
        self._rows_seen = 0  # and given back
        self._rows_unstuck = 0  # which may include some that are held
        self._stuck = StuckColumns(no_data, _PLAIN_LINE_PX // _COLUMN_SEGMENT_PX)
        # For each column and band, in all rows so far. None once there is no such column.
        self._always_dead: Booleans | None = np.ones(1, bool)
        self.repaired_px = 0

    def push(self, rows: Rows | None, last: bool = False) -> Rows | None:
        """Takes rows, and returns those that are now repaired, if any.

        With `last`, no rows are held back, and later rows are not taken to adjoin these.
        """
        new = [rows] if rows and len(rows.values) else []
        parts = self._held + new
        count = sum(len(part.values) for part in parts)
        ready = count if last else count - count % _COLUMN_SEGMENT_PX
        if not ready or (self._rows_seen + ready < _PLAIN_LINE_PX and not last):
            self._held += map(Rows.copy, new)  # the caller may use its memory again
            return None
        rows = self._repair_stuck_columns(Rows.joined(parts) if len(parts) > 1 else parts[0], ready)
        if self._has_no_dead_lines(rows.values[:ready]):
            self._always_dead = None
        else:
            rows, waiting_from = self._repair_rows(self._repair_columns(rows, ready), ready)
            ready = ready if last else waiting_from - waiting_from % _COLUMN_SEGMENT_PX
        self._held = [rows.part(slice(ready, None)).copy()] if ready < count else []
        if not ready:
            return None
        self._above = None if last else rows.part(slice(ready - 1, ready)).copy()
        self._rows_seen += ready
        return rows.part(slice(ready))

    def _repair_stuck_columns(self, rows: Rows, count: int) -> Rows:
        """Fills in the stuck columns of the first `count` rows."""
        probes = rows.values[:count:_COLUMN_SEGMENT_PX]
        repaired = (self._rows_unstuck - self._rows_seen) // _COLUMN_SEGMENT_PX  # and held since
        self._rows_unstuck = self._rows_seen + count
        self._stuck.add(probes[repaired:])
        if self._stuck.found is None:
            return rows
        stuck = np.zeros(probes.shape, bool)
        stuck[repaired:] = self._stuck.found
        return self._fill(rows, stuck, axis=1, length_px=count)

    def _has_no_dead_lines(self, values: Values) -> bool:
        """Quickly rules out dead lines in ordinary 8-bit rows, which saves the full test."""
        is_ordinary = values.dtype == np.uint8 and values.strides[1:] == (3, 1)
        if not is_ordinary or self._no_data.undeclared:
            return False
        segments_px = (_COLUMN_SEGMENT_PX, _ROW_SEGMENT_PX)
        return not _native.may_have_dead_lines(values[None], *segments_px, self._threads)

    def _repair_columns(self, rows: Rows, count: int) -> Rows:
        values = rows.values[:count]
        probes = values[::_COLUMN_SEGMENT_PX]
        if not self._no_data.any_dead(probes):
            self._always_dead = None
            return rows
        dead = self._no_data.is_dead(probes)
        self._confirm(dead, values, axis=0)
        if self._always_dead is not None:
            self._always_dead = self._always_dead & dead.all(axis=0)
        if not dead.any():
            return rows
        rows = self._fill(rows, dead, axis=1, length_px=count)
        if self._always_dead is None or self._rows_seen + count < _PLAIN_LINE_PX:
            return rows
        is_blank = in_all_bands(self._always_dead)
        if not is_blank.any():
            return rows
        lost = _thick_gaps(is_blank, in_all_bands(dead).sum(axis=0) == 0)
        return self._with_lost(rows, np.broadcast_to(lost, rows.values.shape[:2]))

    def _repair_rows(self, rows: Rows, count: int) -> tuple[Rows, int]:
        """Returns the repaired rows, and the first row of a gap still open, or else `count`."""
        if (dead := self._dead_in_rows(rows.values[:count])) is None:
            return rows, count
        width_px = rows.values.shape[1]
        above = self._above
        if above is not None:
            dead_above = self._dead_in_rows(above.values)
            dead_above = np.zeros_like(dead[:1]) if dead_above is None else dead_above
            dead = np.concatenate([dead_above, dead])
        own = slice(0 if above is None else 1, None)
        if above is not None and (dead[1] > dead[0]).any():  # a gap starts at the very first row
            rows = self._fill(Rows.joined([above, rows]), dead, 0, width_px).part(own)
        else:
            rows = self._fill(rows, dead[own], 0, width_px)
        blank_share = in_all_bands(dead).mean(axis=1)
        is_blank = blank_share == 1
        if is_blank.any():
            lost = _thick_gaps(is_blank, blank_share < 0.5)[own]
            if lost.any():
                lost[lost] = self._no_data.is_dead(rows.values[:count][lost]).all(axis=(1, 2))
                lost = np.pad(lost, (0, len(rows.values) - count))
                rows = self._with_lost(rows, np.broadcast_to(lost[:, None], rows.values.shape[:2]))
        waiting = max(_open_gap(dead, THICKEST_REPAIR_PX), _open_gap(is_blank, THICKEST_LOSS_PX))
        return rows, count - waiting

    def _dead_in_rows(self, values: Values) -> Booleans | None:
        """Returns whether each (row, segment, band) seems dead, or None if none does."""
        # NumPy is slow along a short last axis, so in memory the bands go first.
        probes = values[:, ::_ROW_SEGMENT_PX].transpose(2, 0, 1).copy().transpose(1, 2, 0)
        is_long = values.shape[1] >= _PLAIN_LINE_PX
        may_saturate = is_long and is_saturated(probes[:, 0]).any()
        if not (may_saturate or self._no_data.any_dead(probes)):
            return None
        dead = self._no_data.is_dead(probes)
        self._confirm(dead, values, axis=1)
        if may_saturate:
            dead |= is_saturated(probes).all(axis=1, keepdims=True)
        return dead if dead.any() else None

    def _confirm(self, dead: Booleans, values: Values, axis: int) -> None:
        """Unmarks each segment in `dead` unless two more of its samples are dead too.

        Its first sample may lie on a dead line that crosses it.
        """
        segment_px = _COLUMN_SEGMENT_PX if axis == 0 else _ROW_SEGMENT_PX
        places = _nonzero(dead)
        others = [place[:, None] for place in places]
        offsets = np.array([1, 2]) * segment_px // 3
        others[axis] = np.minimum(others[axis] * segment_px + offsets, values.shape[axis] - 1)
        first, second = self._no_data.is_dead(values[tuple(others)]).T
        dead[places] = first & second

    def _with_lost(self, rows: Rows, lost: Booleans) -> Rows:
        """Marks lost pixels unreadable, but not those that the file itself marks as empty.

        Those are a gap between two scenes.
        """
        if not lost.any() or self._no_data.declared == 0:
            return rows
        lost = lost & in_all_bands(rows.values == 0)
        lost = lost if rows.masked is None else lost & ~rows.masked
        return rows._replace(unreadable=mask_union(rows.unreadable, lost)) if lost.any() else rows

    def _fill(self, rows: Rows, dead: Booleans, axis: int, length_px: int) -> Rows:
        """Fills the thin gaps between rows (axis 0) or columns (1) that the probes suggest."""
        segment_px = _ROW_SEGMENT_PX if axis == 0 else _COLUMN_SEGMENT_PX
        first, thickness, segment, band = (part[:, None] for part in _thin_gaps(dead, axis))
        along = np.minimum(segment * segment_px + np.arange(segment_px), length_px - 1)
        lines = np.moveaxis(rows.values, axis, 0)
        if not len(first):
            return rows
        is_gap = np.ones(len(first), bool)
        for step in range(int(thickness.max())):
            samples = lines[first + np.minimum(step, thickness - 1), along, band]
            is_gap &= (self._no_data.is_dead(samples) | is_saturated(samples)).all(axis=1)
        before = lines[first - 1, along, band]
        after = lines[first + thickness, along, band]
        if lines.dtype.kind != "f":  # a band of dark water may well be zero
            has_lit_side = np.median(np.maximum(before, after), axis=1) > _FAINTEST_SIDE
            is_gap &= has_lit_side | is_saturated(samples).any(axis=1)
        if not is_gap.any():
            return rows
        first, thickness, along, band, before, after = (
            part[is_gap] for part in (first, thickness, along, band, before, after)
        )
        # Where one side has no data, the other is copied.
        before = np.where(self._no_data.is_dead(before), after, before)
        after = np.where(self._no_data.is_dead(after), before, after)
        before, after = before.astype(float), after.astype(float)
        values = rows.values.copy("K")
        lines = np.moveaxis(values, axis, 0)
        for step in range(int(thickness.max())):
            at = np.minimum(step, thickness - 1)
            with np.errstate(invalid="ignore"):
                blend = before + (after - before) * (at + 1) / (thickness + 1)
            lines[first + at, along, band] = blend if values.dtype.kind == "f" else np.rint(blend)
        _, once = np.unique(first[:, 0] * length_px + along[:, 0], return_index=True)
        self.repaired_px += int(thickness[once, 0] @ (np.ptp(along[once], axis=1) + 1))
        return rows._replace(values=values)


def fill_specks(pixels: Pixels, blank: Booleans) -> int:
    """Interpolates across each short run of blank pixels in a row, and unmarks it in `blank`.

    Returns the number of pixels filled.
    """
    runs = PixelRuns.of(blank)
    is_inside = (runs.starts > 0) & (runs.ends < blank.shape[1])
    runs = runs.where(is_inside & (runs.lengths <= THICKEST_REPAIR_PX))
    rows, starts, ends = runs
    before = pixels[rows, starts - 1].astype(np.float32)
    after = pixels[rows, ends]
    for step in range(int(runs.lengths.max(initial=0))):
        at = np.minimum(step, runs.lengths - 1)
        share = ((at + 1) / (runs.lengths + 1))[:, None]
        pixels[rows, starts + at] = np.rint(before + (after - before) * share)
        blank[rows, starts + at] = False
    return int(runs.lengths.sum())


def _nonzero(marked: Booleans) -> tuple[Integers, ...]:
    """Does what `np.nonzero` does, in memory order, as that is slow in three dimensions."""
    axes = np.argsort(marked.strides)[::-1]
    ordered = marked.transpose(axes)
    places = np.unravel_index(np.flatnonzero(ordered), ordered.shape)
    return tuple(places[number] for number in np.argsort(axes))


def _thin_gaps(dead: Booleans, axis: int) -> tuple[Values, Values, Values, Values]:
    """Returns the first line, thickness, segment and band of each thin gap between live lines."""
    opens = np.zeros_like(dead)
    lines = np.moveaxis(dead, axis, 0)
    np.greater(lines[1:], lines[:-1], out=np.moveaxis(opens, axis, 0)[1:])
    places = _nonzero(opens)
    first = places[axis]
    segment = places[1 - axis]
    band = places[2]
    following = np.minimum(first[:, None] + np.arange(1, THICKEST_REPAIR_PX + 1), len(lines) - 1)
    goes_on = lines[following, segment[:, None], band[:, None]]
    thin = ~goes_on.all(axis=1)
    return first[thin], goes_on.argmin(axis=1)[thin] + 1, segment[thin], band[thin]


def _thick_gaps(is_blank: Booleans, is_lit: Booleans) -> Booleans:
    """Marks the lines of each gap that is too thick to fill, and has a lit line on each side."""
    runs = PixelRuns.of(is_blank[None])
    is_lit = np.append(is_lit, False)  # at index -1, it is also the line before the first
    is_thick = (runs.lengths > THICKEST_REPAIR_PX) & (runs.lengths <= THICKEST_LOSS_PX)
    lost = runs.where(is_thick & is_lit[runs.starts - 1] & is_lit[runs.ends])
    return np.asarray(lost.mask((1, len(is_blank)))[0])


def _open_gap(dead: Booleans, thickest_px: int) -> int:
    """Returns how many rows at the bottom have been dead since a live one, up to the limit."""
    if not dead[-1].any():
        return 0
    return int(dead[::-1][: thickest_px + 1].argmin(axis=0).max())
