"""Reads the reports that a survey is given: files, or folders such as a watcher's outbox."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from edgeship.errors import InputError
from edgeship.reports.pictures import chip_file, load_chip
from edgeship.reports.reading import REPORT_ENDINGS, NotAReportError, read_report
from edgeship.reports.records import Report
from edgeship.survey.copies import scanned_name

_WATCHERS_STATUS = "status.json"


@dataclass
class SurveyInputs:
    """The files that a survey was given, and the reports in them.

    `reports` has a list of frames for each file, the oldest file first. `passed_over` has the files
    in folders that turned out not to be reports.
    """

    reports: list[list[Report]] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)


def read_inputs(
    paths: Sequence[Path], unreported: Callable[[Path], Iterable[tuple[str, str]]]
) -> SurveyInputs:
    """Reads the reports in files and folders.

    A report that cannot be read becomes a failed frame, so that it does not pass for empty sea. So
    does each frame that has no report: `unreported` gives their names and reasons for a path.
    """
    inputs = SurveyInputs()
    listed = {path: list(report_files(path)) for path in paths}
    distinct = {file.resolve(): file for files in listed.values() for file in files}
    for file in oldest_first(distinct.values()):
        try:
            inputs.reports.append(read_report(file))
        except InputError as error:
            if isinstance(error, NotAReportError) and file not in listed:
                inputs.passed_over.append(file)
            else:
                inputs.reports.append([Report.failed(str(file), str(error))])
        inputs.files.append(file)
    for folder, files in listed.items():
        if set(files) <= set(inputs.passed_over):
            cause = f"{folder} holds no report. Have `detect` or `watch` write GeoJSON there."
            inputs.reports.append([Report.failed(str(folder), cause)])
    inputs.reports.append([Report.failed(*file) for path in paths for file in unreported(path)])
    return inputs


def with_chips(reports: Sequence[Report], folder: Path) -> list[Report]:
    """Returns the reports with the chips that `--chips` saved in the folder.

    Frames that share a name get none.
    """
    uses = Counter(map(scanned_name, reports))
    return [
        _with_chips(report, folder) if uses[scanned_name(report)] == 1 else report
        for report in reports
    ]


def _with_chips(report: Report, folder: Path) -> Report:
    """Returns the report with its detections' chips.

    They were saved under the frame's path, less the folders that all frames scanned with it shared,
    so each tail of that path is tried.
    """
    parts = PurePosixPath(report.frame).parts
    tails = [parts[first:] for first in range(len(parts))]
    stems = [folder.joinpath(*tail) for tail in tails if not {"/", "//", ".."} & set(tail)]
    ships = []
    for detection in report.detections:
        files = (chip_file(stem, detection.id) for stem in stems if not math.isnan(detection.score))
        file = next(filter(Path.is_file, files), None)
        ships.append(replace(detection, chip=load_chip(file)) if file else detection)
    return replace(report, detections=tuple(ships))


def report_files(path: Path) -> Iterator[Path]:
    """Yields the path if it is a file, or else the files under it that may be reports.

    Hidden files and folders are left out.
    """
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, names in path.walk(on_error=_refuse):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for name in names:
            is_ours = name.lower().endswith(REPORT_ENDINGS) and name != _WATCHERS_STATUS
            if is_ours and not name.startswith("."):
                yield folder / name


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error


def oldest_first(files: Iterable[Path]) -> list[Path]:
    """Sorts files by the time of their last change. A missing file comes first."""
    return sorted(files, key=lambda f: (f.stat().st_mtime if os.access(f, os.F_OK) else 0, f))
