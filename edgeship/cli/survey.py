"""The commands `match` and `survey`, which work on reports."""

from pathlib import Path
from typing import Annotated

from edgeship.cli.commands import Argument, Option
from edgeship.cli.flags import AisFlags, OutputFlags
from edgeship.console import say
from edgeship.errors import UsageError
from edgeship.storage import refuse_overwriting


def match(
    file: Annotated[Path, Argument(metavar="REPORT", help="A report in GeoJSON or a GeoPackage.")],
    ais: AisFlags,
    out: OutputFlags,
) -> None:
    """Add AIS identities to a report."""
    from edgeship.reports.reading import read_report
    from edgeship.survey import match_again

    if not ais.ais:
        raise UsageError("There is nothing to match with. Give --ais FILE.")
    if out.chips:
        say("A report holds no pictures, so --chips saves none.")
    reports = read_report(file)
    writer = out.writer([report.frame for report in reports], ais.files())
    broadcasts = ais.load()
    assert broadcasts
    writer.write(match_again(reports, broadcasts))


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
    from edgeship.station.ledger import files_without_report
    from edgeship.survey.inputs import read_inputs
    from edgeship.survey.writer import SurveyWriter

    writer = SurveyWriter(output, format, days, chips)
    given = read_inputs(paths, files_without_report)
    refuse_overwriting([writer.file, days], [*given.files, *ais.files()])
    for path in given.passed_over:
        say(f"{path} is passed over: it is not a report.")
    reports = surveys.survey(given.reports, ais.load())
    for line in surveys.caveats(reports):
        say(line)
    writer.write(reports)
    return 0 if reports and all(report.is_complete for report in reports) else 1


COMMANDS = (match, survey)
