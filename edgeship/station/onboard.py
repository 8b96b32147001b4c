"""A pass on board: sensor lines in; JSON lines and downlink packets out."""

import heapq
import json
import time
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from itertools import count
from pathlib import Path

from edgeship.console import log_event, write_stdout
from edgeship.errors import OutputError
from edgeship.frames.sensor import LineFormat
from edgeship.reports import downlink
from edgeship.reports.records import Detection, Entry, Provenance
from edgeship.scan.stream import Stream
from edgeship.station.feed import Feed
from edgeship.storage import write_file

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
        self._next_save, self._saved_lines = 0.0, 0

    def add(self, ships: list[Detection]) -> None:
        if ships:
            self._best = heapq.nlargest(self._budget.most_ships, self._best + ships, _score)
            self._best[_MOST_CHIPS:] = [
                ship if ship.portrait is None else replace(ship, portrait=None)
                for ship in self._best[_MOST_CHIPS:]
            ]

    def _save(self, stream: Stream) -> None:
        started = time.monotonic()
        message = downlink.Message(self._best, stream.found, stream.coverage, *self._context)
        plan = stream.plan
        message = replace(message, pixel_size=(plan.pixel_size_m[0], plan.pixel_size_from))
        write_file(self._path, downlink.encode([message], self._budget))
        self._saved_lines = stream.lines
        # However large the budget or slow the disk, saving takes at most a tenth of the time.
        self._next_save = time.monotonic() + max(_SAVE_EVERY_S, 9 * (time.monotonic() - started))

    def begin(self, stream: Stream) -> None:
        """What an earlier pass left may not have been sent, so it is kept as FILE.1, and so on."""
        if self._path.is_file() and self._path.stat().st_size:
            names = (Path(f"{self._path}.{number}") for number in count(1))
            write_file(next(name for name in names if not name.exists()), self._path.read_bytes())
        self._save(stream)

    def update(self, stream: Stream, last: bool = False) -> bool:
        """Save if it is time to. A failure is logged, and the JSON lines go on."""
        try:
            if last or (stream.lines > self._saved_lines and time.monotonic() >= self._next_save):
                self._save(stream)
        except OutputError as error:
            self._next_save = time.monotonic() + 10 * _SAVE_EVERY_S
            log_event("downlink_failed", reason=str(error))
            return False
        return True


@dataclass(frozen=True)
class Pass:
    stream: Stream
    lines: LineFormat
    provenance: Provenance
    line_rate_hz: float
    downlink: DownlinkFile | None = None

    def run(self, feed: Feed, drop: bool) -> bool:
        """Ships go to standard output, and events to standard error. False if any was lost."""
        stream, skipped, busy_s = self.stream, 0, 0.0
        if self.downlink:
            self.downlink.begin(stream)
        try:
            for block in feed.dropping() if drop else feed.blocking():
                started = time.perf_counter()
                if isinstance(block, int):
                    log_event(
                        "dropped", first_line=stream.lines, last_line=stream.lines + block - 1
                    )
                    skipped += block
                    self._emit(stream.skip(block))
                elif len(block):
                    rows = self.lines.rows(block)
                    if not stream.lines:
                        self.lines.check_depth(rows)
                    self._emit(stream.push(rows))
                if self.downlink:
                    self.downlink.update(stream)
                busy_s += time.perf_counter() - started
        finally:
            started = time.perf_counter()
            try:
                self._emit(stream.flush())
            finally:
                saved = not self.downlink or self.downlink.update(stream, last=True)
            busy_s += time.perf_counter() - started
        if cut := feed.left_over_bytes:
            log_event(
                "cut_short", line=stream.lines, bytes=cut, expected_bytes=self.lines.line_bytes
            )
        log_event(
            "summary",
            format_version=FORMAT_VERSION,
            status=stream.coverage.status(stream.found),
            lines_seen=stream.lines,
            lines_skipped=skipped,
            ships=stream.found,
            real_time_ratio=round((stream.lines - skipped) / self.line_rate_hz / busy_s, 2),
            coverage=asdict(stream.coverage),
            provenance=self.provenance.as_json(),
            pixel_size_m=stream.plan.pixel_size_m[0],
            pixel_size_from=stream.plan.pixel_size_from,
        )
        return saved and not (stream.coverage.unreadable_km2 or cut)

    def _emit(self, ships: list[Detection]) -> None:
        if not ships:
            return
        if self.downlink:
            self.downlink.add(ships)
        lines = []
        for row in Entry("stream", "ships", {}, tuple(ships)).rows():
            row |= {"line": int(row["y_px"]), "column": int(row["x_px"])}
            lines.append(json.dumps(row | {"pixel_size_from": self.stream.plan.pixel_size_from}))
        write_stdout("\n".join(lines) + "\n")


def _score(ship: Detection) -> float:
    return ship.score
