"""The downlink file of a pass, which is saved again and again as ships are found."""

import heapq
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from edgeship.console import log_event
from edgeship.downlink.messages import ByteBudget, Message, encode
from edgeship.errors import OutputError
from edgeship.reports.records import Detection, Provenance
from edgeship.scan.stream import Stream
from edgeship.storage import keep_earlier, write_file

_SAVE_EVERY_S = 1.0
_MOST_CHIPS = 200  # their chips take 12 MB


class DownlinkFile:
    """The best ships so far. The file is replaced whole, so a power cut leaves a readable one."""

    def __init__(
        self,
        path: Path,
        budget: ByteBudget,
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
            ship if ship.chip is None else replace(ship, chip=None)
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
        message = Message(
            self._best,
            stream.found,
            stream.coverage_if_cut if ended_early else stream.coverage,
            *self._context,
            pixel_size=(plan.pixel_size_m[0], plan.pixel_size_from) if needs_size else None,
            width_px=plan.width_px,
            ended_early=ended_early,
        )
        write_file(self._path, encode([message], self._budget))
        self._saved_lines = stream.lines
        # However large the budget or slow the disk, saving takes at most a tenth of the time.
        self._next_save = time.monotonic() + max(_SAVE_EVERY_S, 9 * (time.monotonic() - started))


def _score(ship: Detection) -> float:
    return ship.score
