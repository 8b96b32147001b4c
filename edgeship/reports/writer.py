"""Sends reports to the terminal, a pipe, a file, or a folder with a file for each frame."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from edgeship.console import say, write_stdout
from edgeship.errors import OutputError, UsageError
from edgeship.reports.formats import choose_format
from edgeship.reports.pictures import encoded, save_chips
from edgeship.reports.records import Report
from edgeship.reports.submission import refuse_duplicate_names
from edgeship.storage import refuse_overwriting, require_writable, write_file


class ReportWriter:
    """Writes reports as they come. It is made before any work, to refuse a bad output at once.

    `output` is a file, a folder that ends in a slash, or None or `-` for standard output. `frames`
    are the names of the reports to come, and `protected` the files never to write over.
    """

    def __init__(
        self,
        output: str | None,
        format: str | None,
        chips: Path | None,
        frames: Sequence[str],
        protected: Iterable[Path | None] = (),
        has_masks: bool = False,
        downlink: Path | None = None,
    ) -> None:
        self._path = None if output in (None, "-") else Path(str(output))
        self._is_folder = bool(self._path and (self._path.is_dir() or str(output).endswith("/")))
        self._chips = chips
        self._stems = _stems(frames)
        on_terminal = self._path is None and sys.stdout.isatty()
        named_by_file = self._path and not self._is_folder
        if not format and not named_by_file:
            format = "table" if on_terminal else "geojson"
        self._format = choose_format(format, self._path, has_masks)
        self._is_table = self._path is None and self._format.endings == (".txt",)
        self.wants_pictures = self._format.shows_pictures or bool(chips)
        self._held: list[Report] = []
        self.complete = True

        self._is_submission = self._format.needs_masks and not self._format.is_picture
        self._rows: list[bytes] = []
        if self._is_submission and not self._is_folder:
            refuse_duplicate_names(frames)
        if has_masks and chips:
            raise UsageError("--chips goes with `edgeship detect`. Use --format png or masks.")
        if self._format.is_picture and (on_terminal or (len(frames) > 1 and not self._is_folder)):
            raise UsageError("A picture shows one frame. Give -o a file, or a folder such as out/.")
        if self._path:
            require_writable(self._path, self._is_folder)
        if chips:
            require_writable(chips, is_folder=True)
        files = []
        if self._is_folder:
            files = [self._file_of(frame) for frame in frames]
        elif self._path:
            files = [self._path]
        refuse_overwriting([*files, downlink], protected)
        for file in files:
            self._format.check_target(file)
        if downlink:
            require_writable(downlink)
            taken = {path.resolve() for path in (*files, self._path, chips) if path}
            if downlink.resolve() in taken and not downlink.is_char_device():
                raise OutputError(f"{downlink} cannot hold both the report and the downlink.")

    def write(self, reports: Iterable[Report]) -> None:
        """Adds all the reports, and finishes."""
        for report in reports:
            self.add(report)
        self.finish()

    def add(self, report: Report) -> None:
        """Prints a report's headline, and writes the report or holds it for `finish`."""

        self.complete &= report.is_complete
        if not (self._is_table and report.is_complete):
            say(report.headline())
        for line in (report.traceback or "").splitlines():
            say(line)
        if self._chips and report.detections:
            save_chips(report, self._chips / self._stems[report.frame])
        if report.status == "failed" and (self._is_table or self._is_folder):
            return
        if self._is_table:
            write_stdout(self._format.render([report]))
        elif self._is_folder:
            write_file(self._file_of(report.frame), self._format.render([report]))
        elif self._format.is_picture:
            self._held.append(report)
        elif self._format.shows_pictures:  # a page of many frames must not hold all their pixels
            raw = report.overview
            jpeg = raw if raw is None or isinstance(raw, bytes) else encoded(raw, "JPEG")
            self._held.append(replace(report, overview=jpeg))
        elif self._is_submission:  # it may have a great many tiles, so only its text is held
            header, _, rows = self._format.render([report]).partition(b"\n")
            if rows:
                self._rows.append(rows if self._rows else header + b"\n" + rows)
        else:
            ships = tuple(replace(ship, chip=None, mask=None) for ship in report.detections)
            self._held.append(replace(report, detections=ships, overview=None, cloud_map=None))

    def finish(self) -> None:
        """Writes the held reports. If every frame failed, an earlier file is left as it is."""
        if self._rows or any(report.status != "failed" for report in self._held):
            content = b"".join(self._rows) or self._format.render(self._held)
            if self._path:
                write_file(self._path, content)
            else:
                write_stdout(content)

    def _file_of(self, frame: str) -> Path:
        return Path(self._path or "", f"{self._stems[frame]}{self._format.endings[0]}")


def _stems(frames: Sequence[str]) -> dict[str, Path]:
    """Returns a distinct relative path for each frame: its own, less the folders that all share."""
    paths = {}
    for frame in frames:
        absolute = f"/{frame.partition('://')[2]}" if "://" in frame else Path(frame).absolute()
        paths[frame] = Path(os.path.normpath(absolute))
    shared = os.path.commonpath([path.parent for path in paths.values()] or [Path("/")])
    return {frame: path.relative_to(shared) for frame, path in paths.items()}
