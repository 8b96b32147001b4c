"""Writes the downlink file of `edgeship detect`, which holds a message for each frame."""

from dataclasses import replace
from pathlib import Path

from edgeship.downlink.messages import ByteBudget, Message, encode
from edgeship.reports.records import Report
from edgeship.storage import keep_earlier, write_file


class DownlinkWriter:
    """Collects the reports of `frame_count` frames, and writes them within one budget."""

    def __init__(self, path: Path, budget: ByteBudget, frame_count: int) -> None:
        budget.require_room(frame_count)
        self._path, self._budget, self._frame_count = path, budget, frame_count
        self._messages: list[Message] = []
        self._added = 0

    def add(self, report: Report) -> None:
        """Adds the next frame. A failed one gets no message, so the ground sees a gap."""
        self._added += 1
        if report.status != "failed":
            part = (self._added, self._frame_count)
            self._messages.append(replace(Message.of(report), part=part))

    def finish(self) -> None:
        if self._messages:
            keep_earlier(self._path)
            write_file(self._path, encode(self._messages, self._budget))
