"""Writes a survey to a file or standard output, with its counts by day."""

import sys
from collections.abc import Sequence
from pathlib import Path

from edgeship.console import write_stdout
from edgeship.errors import UsageError
from edgeship.reports.days import count_days
from edgeship.reports.formats import FORMATS, choose_format
from edgeship.reports.records import Report
from edgeship.reports.tables import csv_of, days_table
from edgeship.storage import require_writable, write_file
from edgeship.survey.inputs import with_chips


class SurveyWriter:
    """Writes one survey. It is made before any work, to refuse a bad output at once.

    `days` is a CSV file to write the counts to, and `chips` a folder of saved chips for the page.
    """

    def __init__(
        self, output: Path | None, format: str | None, days: Path | None, chips: Path | None
    ) -> None:
        self.file = file = None if str(output) == "-" else output
        if not file and not format:
            format = "table" if sys.stdout.isatty() else "geojson"
        self._format = choose_format(format, file)
        self._days = days
        self._chips = chips
        if self._format.is_picture:
            raise UsageError("A picture shows one frame. For a survey, choose html or gpkg.")
        if chips and not (self._format.shows_pictures and chips.is_dir()):
            raise UsageError("--chips takes a folder that holds chips, and goes with an HTML page.")
        if file and days and file.resolve() == days.resolve():
            raise UsageError(f"{file} cannot hold both the survey and its days. Choose two names.")
        for path in filter(None, (file, days)):
            require_writable(path)
        if file:
            self._format.check_target(file)

    def write(self, reports: Sequence[Report]) -> None:
        """Writes the survey. If every frame failed, an earlier survey is left as it is."""
        if all(report.status == "failed" for report in reports):
            return
        if self._chips:
            reports = with_chips(reports, self._chips)
        rows = count_days(reports)
        is_table = self._format is FORMATS["table"]
        content = days_table(rows) if is_table else self._format.render(reports)
        if self.file:
            write_file(self.file, content)
        write_stdout(days_table(rows) if self.file else content)
        if self._days:
            write_file(self._days, csv_of(list(rows[0]), rows))
