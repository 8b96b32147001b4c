"""The reports that a survey is given: files, or folders such as a watcher's outbox."""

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
class Inputs:
    """`reports` has the frames of each, the oldest file first. `passed_over` are not reports."""

    reports: list[list[Report]] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)


def read_inputs(
    paths: Sequence[Path], unreported: Callable[[Path], Iterable[tuple[str, str]]]
) -> Inputs:
    """The reports in files and folders. One that cannot be read becomes a failed frame, so that it
    does not pass for empty sea. So does each name and reason that `unreported` gives for a path."""
    inputs, listed = Inputs(), {path: list(report_files(path)) for path in paths}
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
    """With the pictures that `--chips` saved. Frames that share a name get none."""
    uses = Counter(map(scanned_name, reports))
    return [_with_chips(e, folder) if uses[scanned_name(e)] == 1 else e for e in reports]


def _with_chips(report: Report, folder: Path) -> Report:
    """They lie under the frame's name, less the folders that all frames of its run shared."""
    parts = PurePosixPath(report.frame).parts
    tails = [parts[first:] for first in range(len(parts))]
    stems = [folder.joinpath(*tail) for tail in tails if not {"/", "//", ".."} & set(tail)]
    ships = []
    for found in report.detections:
        files = (chip_file(stem, found.id) for stem in stems if not math.isnan(found.score))
        file = next(filter(Path.is_file, files), None)
        ships.append(replace(found, chip=load_chip(file)) if file else found)
    return replace(report, detections=tuple(ships))


def report_files(path: Path) -> Iterator[Path]:
    """The file itself, or those in a folder that may be reports. Hidden ones are not."""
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
    return sorted(files, key=lambda f: (f.stat().st_mtime if os.access(f, os.F_OK) else 0, f))
