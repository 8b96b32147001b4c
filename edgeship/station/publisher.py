"""From a file's scanned frames to its reports and chips, and its row in the ledger."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edgeship.console import log_event
from edgeship.errors import InputError
from edgeship.reports.pictures import chip_file, encoded
from edgeship.reports.records import Report
from edgeship.station.ledger import Ledger, Outcome, Outputs, Row
from edgeship.station.outbox import Outbox
from edgeship.station.settings import WatchSettings


class Publisher:
    """Making one finishes what a killed watcher left. The outbox must be locked."""

    def __init__(self, station: WatchSettings, ledger: Ledger) -> None:
        self._station, self._ledger = station, ledger
        self._outbox = Outbox(station.outbox)
        self._chips = Outbox(station.chips) if station.chips else None
        self._outbox.recover(name for each in ledger.outputs() for name in each.reports)
        if any(form.is_picture for form in station.formats):
            self._outbox.mark_as_pictures()
        if self._chips:
            self._chips.mark_as_pictures()
            self._chips.recover(name for each in ledger.outputs() for name in each.chips)

    def stage(self, path: Path, name: Path, reports: Sequence[Report]) -> Outcome:
        """Readies the outputs of the inbox's file at `path`, which has `name` in the outbox.

        Earlier ones that have no successor are retired, unless the file has failed.
        """
        faults = " ".join(report.headline() for report in reports if not report.is_complete)
        earlier = row.outputs if (row := self._ledger.named(name)) else Outputs()
        if all(report.status == "failed" for report in reports):
            return Outcome("failed", 0, faults, earlier)
        folder = Path(*name.parts[: len(name.parts) - len(path.parts)])
        reports = [self._named(self._matched(report), folder) for report in reports]
        outputs = Outputs(
            _staged(self._outbox, self._rendered(name, reports)),
            _staged(self._chips, _chip_files(reports)) if self._chips else earlier.chips,
        )
        self._retire(earlier, outputs)
        ships = sum(len(report.detections) for report in reports)
        return Outcome("partial" if faults else "done", ships, faults or None, outputs)

    def publish(self, outputs: Outputs) -> None:
        """The chips go first, so that they are there for whoever sees the report."""
        for folder, names in self._in_folders(outputs):
            for name in names:
                folder.publish(name)

    def supersede(self, row: Row) -> None:
        """For a file that has become part of another frame, whose report now holds its ships."""
        if row.outputs.reports or row.status in ("failed", "pending"):
            self._retire(row.outputs, Outputs())
            self._ledger.forget(row.name)
            log_event("superseded", frame=str(row.name))

    def _retire(self, outputs: Outputs, kept: Outputs) -> None:
        for folder, names in self._in_folders(outputs):
            for name in set(names).difference(kept.reports, kept.chips):
                folder.retire(name)

    def _in_folders(self, outputs: Outputs) -> Iterator[tuple[Outbox, Sequence[Path]]]:
        if self._chips:
            yield self._chips, outputs.chips
        yield self._outbox, outputs.reports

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


def _chip_files(reports: Sequence[Report]) -> Iterator[tuple[Path, bytes]]:
    for report in reports:
        for ship in report.detections:
            if ship.chip is not None:
                yield chip_file(_within(report.frame), ship.id), encoded(ship.chip, "PNG")


def _staged(folder: Outbox, files: Iterable[tuple[Path, bytes]]) -> list[Path]:
    names = []
    for name, content in files:
        folder.stage(name, content)
        names.append(name)
    return names


def _within(frame: str) -> Path:
    """A frame's name as a path that cannot lead out of a folder."""
    return Path(*(part for part in Path(frame).parts if part not in ("/", "..")))
