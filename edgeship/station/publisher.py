"""From a file's scanned frames to its reports and chips, and its row in the ledger."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from edgeship.console import log_event
from edgeship.errors import InputError
from edgeship.reports.pictures import encoded, portrait_file
from edgeship.reports.records import Report
from edgeship.station.ledger import Ledger, Outcome, State
from edgeship.station.outbox import Outbox
from edgeship.station.station import Station


class Publisher:
    """Making one finishes what a killed watcher left. The outbox must be locked."""

    def __init__(self, station: Station, ledger: Ledger) -> None:
        self._station, self._ledger = station, ledger
        self._outbox = Outbox(station.outbox)
        self._chips = Outbox(station.chips) if station.chips else None
        self._outbox.recover(ledger.reports())
        if any(form.is_picture for form in station.formats):
            self._outbox.mark_as_pictures()
        if self._chips:
            self._chips.mark_as_pictures()
            self._chips.recover()

    def stage(self, path: Path, name: Path, reports: Sequence[Report]) -> Outcome:
        """Readies the reports of the inbox's file at `path`, which has `name` in the outbox."""
        faults = [report.headline() for report in reports if not report.is_complete]
        status: State = "partial" if faults else "done"
        names = []
        if all(report.status == "failed" for report in reports):
            status = "failed"
        else:
            folder = Path(*name.parts[: len(name.parts) - len(path.parts)])
            reports = [self._named(self._matched(report), folder) for report in reports]
            for file, content in self._rendered(name, reports):
                self._outbox.stage(file, content)
                names.append(file)
            for report in reports:
                self._save_chips(report)
        ships = sum(len(report.detections) for report in reports)
        return Outcome(status, ships, " ".join(faults) or None, names)

    def publish(self, names: Sequence[Path]) -> None:
        for name in names:
            self._outbox.publish(name)

    def supersede(self, name: Path) -> None:
        """For a file that has become part of another frame, whose report now holds its ships."""
        row = self._ledger.row(name)
        if row and (row.reports or row.status in ("failed", "pending")):
            for report in row.reports or ():
                self._outbox.retire(report)
            self._ledger.forget(name)
            log_event("superseded", frame=str(name))

    def _matched(self, report: Report) -> Report:
        if not (ais := self._station.ais) or report.status == "failed":
            return report
        told = set(ais.notes)
        try:
            ais.refresh(self._station.settle_s)
        except InputError as error:
            log_event("ais_unreadable", reason=str(error))
        for note in ais.notes:
            if note not in told:
                log_event("notice", message=note)
        return ais.match(report)

    def _named(self, report: Report, folder: Path) -> Report:
        frame = folder / os.path.relpath(report.frame, self._station.inbox)
        return replace(report, frame=str(frame))

    def _rendered(self, name: Path, reports: Sequence[Report]) -> Iterator[tuple[Path, bytes]]:
        for form in self._station.formats:
            ending = form.endings[0]
            if not form.is_picture:
                yield Path(f"{name}{ending}"), form.render(reports)
                continue
            for report in reports:  # a zip's frames cannot share one picture
                if report.status != "failed":
                    yield Path(f"{_within(report.frame)}{ending}"), form.render([report])

    def _save_chips(self, report: Report) -> None:
        if not self._chips or report.status == "failed":
            return
        stem = _within(report.frame)
        for ship in report.detections:
            if ship.portrait is not None:
                file = portrait_file(stem, ship.id)
                self._chips.stage(file, encoded(ship.portrait, "PNG"))
                self._chips.publish(file)
        for number in count(len(report.detections) + 1):  # an earlier scan may have found more
            if not self._chips.retire(portrait_file(stem, number)):
                break


def _within(frame: str) -> Path:
    """A frame's name as a path that cannot lead out of a folder."""
    return Path(*(part for part in Path(frame).parts if part not in ("/", "..")))
