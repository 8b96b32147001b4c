"""The downlink file of a pass, which is saved again and again as ships are found."""

import heapq
import time
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from pathlib import Path

from edgeship.console import log_event
from edgeship.downlink.messages import ByteBudget, Message, encode
from edgeship.errors import OutputError
from edgeship.reports.records import Detection, Provenance
from edgeship.scan.stream import Stream
from edgeship.storage import keep_earlier, write_file

_SAVE_EVERY_S = 1.0
_MOST_CHIPS = 200  # only the best detections keep their chips, which take 12 MB


class DownlinkFile:
    """A file of the best detections so far.

    It is replaced whole, so a power cut leaves a readable one.
    """

    def __init__(
        self,
        path: Path,
        budget: ByteBudget,
        provenance: Provenance,
        start: datetime | None,
        line_period_s: float,
    ) -> None:
        self._path, self._budget = path, budget
        self._provenance = provenance
        self._start = start
        self._line_period_s = line_period_s
        self._best: list[Detection] = []
        self._next_save = 0.0
        self._saved_lines = 0
        self._has_kept_earlier = False

    def add(self, detections: list[Detection]) -> None:
        self._best = heapq.nlargest(
            self._budget.most_ships, self._best + detections, attrgetter("score")
        )
        self._best[_MOST_CHIPS:] = [
            detection if detection.chip is None else replace(detection, chip=None)
            for detection in self._best[_MOST_CHIPS:]
        ]

    def update(self, stream: Stream) -> None:
        """Saves if a save is due. The pass is marked as ended early, in case the power fails."""
        if stream.lines > self._saved_lines and time.monotonic() >= self._next_save:
            self.save(stream, ended_early=True)

    def save(self, stream: Stream, ended_early: bool) -> bool:
        """Saves the file, and returns whether that worked. A failure is only logged."""
        try:
            self._write(stream, ended_early)
        except OutputError as error:
            self._next_save = time.monotonic() + 10 * _SAVE_EVERY_S
            log_event("downlink_failed", reason=str(error))
            return False
        return True

    def _write(self, stream: Stream, ended_early: bool) -> None:
        started = time.monotonic()
        plan = stream.plan
        if not self._has_kept_earlier:
            keep_earlier(self._path)  # what an earlier pass left may not have been sent
            self._has_kept_earlier = True
        needs_size = not stream.track or any(detection.lon is None for detection in self._best)
        message = Message(
            self._best,
            stream.found,
            stream.coverage_if_cut if ended_early else stream.coverage,
            self._provenance,
            self._start,
            self._line_period_s,
            pixel_size=(plan.pixel_size_m[0], plan.pixel_size_from) if needs_size else None,
            width_px=plan.width_px,
            ended_early=ended_early,
        )
        write_file(self._path, encode([message], self._budget))
        self._saved_lines = stream.lines
        # However large the budget or slow the disk, saving takes at most a tenth of the time.
        self._next_save = time.monotonic() + max(_SAVE_EVERY_S, 9 * (time.monotonic() - started))
