"""Turning a file's reports into files in the outbox, and its chips into files beside it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edgeship.console import log_event
from edgeship.errors import InputError
from edgeship.reports.pictures import chip_file, encoded
from edgeship.reports.records import Report
from edgeship.station.ledger import FileResult, Ledger, LedgerRow, OutputNames
from edgeship.station.outbox import Outbox
from edgeship.station.settings import WatchSettings


class Publisher:
    """Stages, publishes and retires a watcher's reports and chips. The outbox must be locked.

    Creating one publishes what a killed watcher had finished but left staged.
    """

    def __init__(self, settings: WatchSettings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._outbox = Outbox(settings.outbox)
        self._chips = Outbox(settings.chips) if settings.chips else None
        self._outbox.recover(name for each in ledger.outputs() for name in each.reports)
        if any(form.is_picture for form in settings.formats):
            self._outbox.mark_as_pictures()
        if self._chips:
            self._chips.mark_as_pictures()
            self._chips.recover(name for each in ledger.outputs() for name in each.chips)

    def stage(self, path: Path, name: Path, reports: Sequence[Report]) -> FileResult:
        """Stages the outputs of the inbox's file at `path`, which has `name` in the outbox.

        Earlier ones that have no successor are retired, unless the file has failed.
        """
        faults = " ".join(report.headline() for report in reports if not report.is_complete)
        row = self._ledger.row_named(name)
        earlier = row.outputs if row else OutputNames()
        if all(report.status == "failed" for report in reports):
            return FileResult("failed", 0, faults, earlier)
        folder = Path(*name.parts[: len(name.parts) - len(path.parts)])
        reports = [self._renamed(self._with_ais(report), folder) for report in reports]
        outputs = OutputNames(
            _stage_all(self._outbox, self._rendered(name, reports)),
            _stage_all(self._chips, _chip_files(reports)) if self._chips else earlier.chips,
        )
        self._retire(earlier, outputs)
        ships = sum(len(report.detections) for report in reports)
        return FileResult("partial" if faults else "done", ships, faults or None, outputs)

    def publish(self, outputs: OutputNames) -> None:
        """Publishes staged outputs, chips first, so that whoever sees the report finds them."""
        for folder, names in self._in_folders(outputs):
            for name in names:
                folder.publish(name)

    def supersede(self, row: LedgerRow) -> None:
        """Retires the outputs and ledger row of a file that has become part of another frame."""
        if row.outputs.reports or row.status in ("failed", "pending"):
            self._retire(row.outputs, OutputNames())
            self._ledger.forget(row.name)
            log_event("superseded", frame=str(row.name))

    def _retire(self, outputs: OutputNames, kept: OutputNames) -> None:
        for folder, names in self._in_folders(outputs):
            for name in set(names).difference(kept.reports, kept.chips):
                folder.retire(name)

    def _in_folders(self, outputs: OutputNames) -> Iterator[tuple[Outbox, Sequence[Path]]]:
        if self._chips:
            yield self._chips, outputs.chips
        yield self._outbox, outputs.reports

    def _with_ais(self, report: Report) -> Report:
        ais = self._settings.ais
        if not ais or report.status == "failed":
            return report
        known_notes = set(ais.notes)
        try:
            ais.refresh(self._settings.settle_s)
        except InputError as error:
            log_event("ais_unreadable", reason=str(error))
        for note in ais.notes:
            if note not in known_notes:
                log_event("notice", message=note)
        return ais.match(report)

    def _renamed(self, report: Report, folder: Path) -> Report:
        frame = folder / os.path.relpath(report.frame, self._settings.inbox)
        return replace(report, frame=str(frame))

    def _rendered(self, name: Path, reports: Sequence[Report]) -> Iterator[tuple[Path, bytes]]:
        for form in self._settings.formats:
            ending = form.endings[0]
            if not form.is_picture:
                yield Path(f"{name}{ending}"), form.render(reports)
                continue
            for report in reports:  # a zip's frames cannot share one picture
                if report.status != "failed":
                    yield Path(f"{_safe_path(report.frame)}{ending}"), form.render([report])


def _chip_files(reports: Sequence[Report]) -> Iterator[tuple[Path, bytes]]:
    for report in reports:
        for ship in report.detections:
            if ship.chip is not None:
                yield chip_file(_safe_path(report.frame), ship.id), encoded(ship.chip, "PNG")


def _stage_all(folder: Outbox, files: Iterable[tuple[Path, bytes]]) -> list[Path]:
    names = []
    for name, content in files:
        folder.stage(name, content)
        names.append(name)
    return names


def _safe_path(frame: str) -> Path:
    """Returns a frame's name as a path that cannot lead out of a folder."""
    return Path(*(part for part in Path(frame).parts if part not in ("/", "..")))
