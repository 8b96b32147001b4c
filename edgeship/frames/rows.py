"""Reads a source in the order that a scan needs: a sample first, then all rows from the top."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from edgeship.frames.sources.source import Rows, Source, select_bands

if TYPE_CHECKING:
    from edgeship.frames.geo.areas import Areas

Span = tuple[int, int]  # the first row, and the number of rows

_STRIP_PX = 4_000_000
_FEWEST_STRIP_ROWS = 32
_ROW_STEP = 16
_SAMPLE_ROWS = 16
_FEWEST_PLACES = 4
_MOST_PLACES = 16
_SAMPLED_WHOLE_PX = 2 * _STRIP_PX
_KEPT_BYTES = 128_000_000
_WIDENING = 2


class RowReader:
    """Reads whole rows of blocks, and keeps those of the sample, so that none is decoded twice."""

    is_sentinel_2 = False

    def __init__(self, source: Source, strip_px: int = _STRIP_PX) -> None:
        self.source = source
        self.header = source.header
        rows = max(strip_px // self.header.width_px, _FEWEST_STRIP_ROWS)
        self._strip_rows = rows - rows % _ROW_STEP
        self._kept: dict[Span, tuple[Sequence[int], Rows]] = {}

    @property
    def is_sampled_whole(self) -> bool:
        """Whether the frame is so small that the sample is all of it."""
        header = self.header
        is_small = header.width_px * header.height_px <= _SAMPLED_WHOLE_PX
        return is_small or header.height_px <= _FEWEST_PLACES * self._whole_blocks(_SAMPLE_ROWS)

    @property
    def may_read_twice(self) -> bool:
        """Whether the plan may spend a whole pass on the zones of a mosaic."""
        return True

    @property
    def sampled_rows(self) -> int:
        """The number of rows in the sample."""
        return sum(count for _, count in self._sample_spans())

    @property
    def has_several_strips(self) -> bool:
        return self.header.height_px > self._strip_rows

    def confine(self, areas: "Areas") -> None:
        """Tells the reader which areas are needed. This class reads whole rows regardless."""

    def widen_strips(self) -> None:
        """Makes strips taller, for rows that are in memory uncopied, where only calls cost time."""
        self._strip_rows *= _WIDENING

    def sample(self, bands: Sequence[int]) -> Iterator[Rows]:
        """Yields rows at even steps down the frame, including its first and last."""
        for span in self._sample_spans():
            rows = self._read(bands, span)
            kept_bytes = sum(kept.values.nbytes for _, kept in self._kept.values())
            has_room = kept_bytes + rows.values.nbytes <= _KEPT_BYTES
            is_costly = span[1] > 4 * _SAMPLE_ROWS or self.is_sampled_whole
            if (has_room and is_costly) or span[1] == self.header.height_px:
                self._kept.setdefault(span, (bands, rows))
            yield from self._parts(rows, span)
            del rows

    def all_rows(self, bands: Sequence[int]) -> Iterator[Rows]:
        for span in self.spans():
            yield from self._parts(self._read(bands, span), span)

    def spans(self) -> list[Span]:
        """Divides all rows into spans, each of which is read at once."""
        height = self.header.height_px
        unit = self._whole_blocks(_ROW_STEP)
        edges = {*range(0, height, max(1, self._strip_rows // unit) * unit), height}
        for top, count in self._kept:
            edges -= set(range(top, top + count))
            edges |= {top, top + count}
        return [(top, end - top) for top, end in pairwise(sorted(edges))]

    def take(self, bands: Sequence[int], span: Span) -> Iterator[Rows]:
        """Reads a span for the last time, and returns it in parts of a bounded size."""
        rows = self._read(bands, span)
        self._kept.pop(span, None)
        return self._parts(rows, span)

    def _parts(self, rows: Rows, span: Span) -> Iterator[Rows]:
        top, count = span
        is_last = top + count == self.header.height_px
        if is_last or rows.values.nbytes <= _KEPT_BYTES:
            return self._cut(rows)
        # A view that is still in use would keep all these rows in memory beside the next.
        return map(Rows.copy, self._cut(rows))

    def _read(self, bands: Sequence[int], span: Span) -> Rows:
        kept_bands, rows = self._kept.get(span, ((), None))
        if rows is None or not set(bands) <= set(kept_bands):
            self._kept.pop(span, None)
            return self.source.read(bands, *span)
        places = [kept_bands.index(band) + 1 for band in bands]
        return rows._replace(values=select_bands(rows.values, places))

    def _cut(self, rows: Rows) -> Iterator[Rows]:
        if len(rows.values) <= 2 * self._strip_rows:
            yield rows
            return
        for top in range(0, len(rows.values), self._strip_rows):
            yield rows.part(slice(top, top + self._strip_rows))

    def _sample_spans(self) -> list[Span]:
        if self.is_sampled_whole:
            return self.spans()
        height = self.header.height_px
        count = self._whole_blocks(_SAMPLE_ROWS)
        last = (height - 1) // count
        places = min(_MOST_PLACES, max(_FEWEST_PLACES, height // (8 * count)))
        tops = (round(place * last / (places - 1)) * count for place in range(places))
        return [(top, min(count, height - top)) for top in tops]

    def _whole_blocks(self, step: int) -> int:
        """Returns the fewest rows that are whole blocks and, if not too many, whole steps."""
        block = self.header.block_rows
        rows = math.lcm(block, step)
        return rows if rows <= self._strip_rows else block
