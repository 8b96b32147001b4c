"""match and survey, which work on reports."""

import sys
from pathlib import Path
from typing import Annotated

from edgeship.cli.commands import Argument, Option
from edgeship.cli.flags import AisFlags
from edgeship.cli.output import Output, OutputFlags, refuse_overwriting
from edgeship.console import say, write_stdout
from edgeship.errors import UsageError
from edgeship.storage import require_writable, write_file


def match(
    file: Annotated[Path, Argument(metavar="REPORT", help="A report in GeoJSON or a GeoPackage.")],
    ais: AisFlags,
    out: OutputFlags,
) -> None:
    """Add AIS identities to a report."""
    from edgeship.reports.reading import read_report

    if not ais.ais:
        raise UsageError("There is nothing to match with. Give --ais FILE.")
    if out.chips:
        say("A report holds no pictures, so --chips saves none.")
    reports = read_report(file)
    output = Output(out, [report.frame for report in reports], ais.files())
    tracks = ais.load()
    assert tracks
    if any(report.survey for report in reports):
        from edgeship import survey as surveys

        reports = surveys.survey([reports], tracks)
    else:
        reports = list(map(tracks.match, reports))
    for report in reports:
        output.add(report)
    output.finish()


def survey(
    paths: Annotated[
        list[Path],
        Argument(metavar="REPORT...", help="Reports, or folders of them such as an outbox."),
    ],
    ais: AisFlags,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="A file, whose ending gives the format.  "
            "[default: the days on a terminal, GeoJSON in a pipe]",
        ),
    ] = None,
    format: Annotated[
        str | None, Option(metavar="FORMAT", help="geojson, gpkg, csv, kml, html or table.")
    ] = None,
    days: Annotated[Path | None, Option(help="A CSV file for the counts by day.")] = None,
    chips: Annotated[
        Path | None, Option(help="The folder of chips from detect or watch, to show on the page.")
    ] = None,
) -> int:
    """Join many reports: each vessel once, and counts by day."""
    from edgeship import survey as surveys
    from edgeship.reports.days import count_days
    from edgeship.reports.formats import FORMATS, choose_format
    from edgeship.reports.records import Report
    from edgeship.reports.tables import csv_of, days_table
    from edgeship.station.ledger import files_without_report
    from edgeship.survey.inputs import read_inputs, with_chips

    file = None if str(output) == "-" else output
    usual = None if file else "table" if sys.stdout.isatty() else "geojson"
    form = choose_format(format or usual, file)
    if form.is_picture:
        raise UsageError("A picture shows one frame. For a survey, choose html or gpkg.")
    if chips and not (form.shows_pictures and chips.is_dir()):
        raise UsageError("--chips takes a folder that holds chips, and goes with an HTML page.")
    if file and days and file.resolve() == days.resolve():
        raise UsageError(f"{file} cannot hold both the survey and its days. Choose two names.")
    for path in filter(None, (file, days)):
        require_writable(path)
    if file:
        form.check_target(file)
    given = read_inputs(paths)
    refuse_overwriting([file, days], [*given.files, *ais.files()])
    for path in given.passed_over:
        say(f"{path} is passed over: it is not a report.")
    unreported = [Report.failed(*file) for path in paths for file in files_without_report(path)]
    reports = surveys.survey([*given.reports, unreported], ais.load())
    if chips:
        reports = with_chips(reports, chips)
    for line in surveys.caveats(reports):
        say(line)
    if all(report.status == "failed" for report in reports):
        return 1

    rows = count_days(reports)
    content = days_table(rows) if form is FORMATS["table"] else form.render(reports)
    if file:
        write_file(file, content)
    write_stdout(days_table(rows) if file else content)
    if days:
        write_file(days, csv_of(list(rows[0]), rows))
    return 0 if all(report.is_complete for report in reports) else 1


COMMANDS = (match, survey)
