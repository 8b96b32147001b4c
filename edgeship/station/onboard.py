"""A pass on board: sensor lines in; downlink packets and JSON lines out."""

import heapq
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from edgeship.console import log_event, stdout_error
from edgeship.errors import OutputError
from edgeship.frames.sensor import LineFormat
from edgeship.reports import downlink
from edgeship.reports.records import Detection, Provenance, Report
from edgeship.scan.stream import Stream
from edgeship.station.feed import Feed
from edgeship.station.outlet import Outlet
from edgeship.storage import keep_earlier, write_file

FORMAT_VERSION = 1
# A satellite in low orbit moves over the ground at about this speed.
GROUND_SPEED_M_S = 7050.0
_SAVE_EVERY_S = 1.0
_MOST_CHIPS = 200  # their portraits take 12 MB


class DownlinkFile:
    """The best ships so far. The file is replaced whole, so a power cut leaves a readable one."""

    def __init__(
        self,
        path: Path,
        budget: downlink.Budget,
        provenance: Provenance,
        start: datetime | None,
        line_period_s: float,
    ) -> None:
        self._path, self._budget = path, budget
        self._context = (provenance, start, line_period_s)
        self._best: list[Detection] = []
        self._next_save, self._saved_lines, self._is_ours = 0.0, 0, False

    def add(self, ships: list[Detection]) -> None:
        self._best = heapq.nlargest(self._budget.most_ships, self._best + ships, _score)
        self._best[_MOST_CHIPS:] = [
            ship if ship.portrait is None else replace(ship, portrait=None)
            for ship in self._best[_MOST_CHIPS:]
        ]

    def update(self, stream: Stream) -> None:
        """Saves if it is time to, as a pass that ended early, which a power cut would make it."""
        if stream.lines > self._saved_lines and time.monotonic() >= self._next_save:
            self.save(stream, ended_early=True)

    def save(self, stream: Stream, ended_early: bool) -> bool:
        """Whether that worked. A failure is logged, and the pass goes on."""
        try:
            self._write(stream, ended_early)
        except OutputError as error:
            self._next_save = time.monotonic() + 10 * _SAVE_EVERY_S
            log_event("downlink_failed", reason=str(error))
            return False
        return True

    def _write(self, stream: Stream, ended_early: bool) -> None:
        started, plan = time.monotonic(), stream.plan
        if not self._is_ours:
            keep_earlier(self._path)  # what an earlier pass left may not have been sent
            self._is_ours = True
        needs_size = not stream.track or any(ship.lon is None for ship in self._best)
        message = downlink.Message(
            self._best,
            stream.found,
            stream.coverage_if_cut if ended_early else stream.coverage,
            *self._context,
            pixel_size=(plan.pixel_size_m[0], plan.pixel_size_from) if needs_size else None,
            width_px=plan.width_px,
            ended_early=ended_early,
        )
        write_file(self._path, downlink.encode([message], self._budget))
        self._saved_lines = stream.lines
        # However large the budget or slow the disk, saving takes at most a tenth of the time.
        self._next_save = time.monotonic() + max(_SAVE_EVERY_S, 9 * (time.monotonic() - started))


@dataclass
class Pass:
    """Ships go to the `downlink` first, and then to the `output`. Events go to the log."""

    stream: Stream
    lines: LineFormat
    provenance: Provenance
    line_rate_hz: float
    output: Outlet
    downlink: DownlinkFile | None = None

    def __post_init__(self) -> None:
        self._skipped = self._off_track = 0
        self._busy_s = 0.0

    def run(self, feed: Feed, drop: bool) -> bool:
        """Scans until the lines end or the feed is stopped. Returns whether nothing was lost."""
        stream, is_whole = self.stream, False
        if self.downlink:
            self.downlink.save(stream, ended_early=True)
        try:
            self._scan(feed.dropping() if drop else feed.blocking())
            is_whole = feed.has_ended and not (feed.left_over_bytes or self._is_unheard)
            is_whole &= stream.lines > 0
        finally:
            started = time.perf_counter()
            try:
                self._emit(stream.flush())
            except BaseException:
                is_whole = False
                raise
            finally:
                is_saved = not self.downlink or self.downlink.save(stream, not is_whole)
            self._busy_s += time.perf_counter() - started
        cut = feed.left_over_bytes if feed.has_ended else 0
        if cut:
            line_bytes = self.lines.line_bytes
            log_event("cut_short", line=stream.lines, bytes=cut, expected_bytes=line_bytes)
        self._log_summary(is_whole)
        self.output.close(lambda: feed.is_stopped)
        unwritten, fault = self.output.unwritten, self.output.fault
        if unwritten:
            log_event("output_lost", ships=unwritten, reason=fault.strerror if fault else "Stalled")
        if fault and not isinstance(fault, BrokenPipeError):
            raise stdout_error(fault) from fault
        return is_saved and not (
            stream.coverage.unreadable_km2 or cut or unwritten or self._off_track
        )

    @property
    def _is_unheard(self) -> bool:
        """Whether there is nowhere left for ships to go."""
        return bool(self.output.fault and not self.downlink)

    def _scan(self, blocks: Iterable[bytes | memoryview | int]) -> None:
        stream = self.stream
        for block in blocks:
            started = time.perf_counter()
            if isinstance(block, int):
                log_event("dropped", first_line=stream.lines, last_line=stream.lines + block - 1)
                self._skipped += block
                self._emit(stream.skip(block))
            elif len(block):
                rows = self.lines.rows(block)
                if not stream.lines:
                    self.lines.check_depth(rows)
                self._emit(stream.push(rows))
            if self.downlink:
                self.downlink.update(stream)
            self._busy_s += time.perf_counter() - started
            if self._is_unheard:
                return

    def _emit(self, ships: list[Detection]) -> None:
        if not ships:
            return
        if self.downlink:
            self.downlink.add(ships)
        if self.stream.track and (unplaced := [ship for ship in ships if ship.lon is None]):
            if not self._off_track:
                log_event("off_track", line=int(unplaced[0].y_px))
            self._off_track += len(unplaced)
        lines = []
        for row in Report("stream", tuple(ships)).rows():
            row |= {"line": int(row["y_px"]), "column": int(row["x_px"])}
            lines.append(json.dumps(row | {"pixel_size_from": self.stream.plan.pixel_size_from}))
        self.output.write(*lines)

    def _log_summary(self, is_whole: bool) -> None:
        stream = self.stream
        log_event(
            "summary",
            format_version=FORMAT_VERSION,
            status=stream.coverage.status(stream.found) if is_whole else "partial",
            ended_early=not is_whole,
            lines_seen=stream.lines,
            lines_skipped=self._skipped,
            ships=stream.found,
            real_time_ratio=round(
                (stream.lines - self._skipped) / self.line_rate_hz / self._busy_s, 2
            ),
            coverage=stream.coverage.as_json(),
            provenance=self.provenance.as_json(),
            pixel_size_m=stream.plan.pixel_size_m[0],
            pixel_size_from=stream.plan.pixel_size_from,
        )


def _score(ship: Detection) -> float:
    return ship.score
