"""The command line. It parses and prints; each command imports what it needs only when it runs."""

import os
import sys

import click

from edgeship import __version__
from edgeship.cli import finding, measuring, modelling, station
from edgeship.cli.commands import command_of
from edgeship.console import say
from edgeship.errors import EdgeshipError


class _InOrder(click.Group):
    """Commands are listed from the first that a user needs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="edgeship %(version)s")
def app() -> None:
    """Finds ships in satellite frames. Start with `edgeship demo`."""


for _module in (finding, station, modelling, measuring):
    for _function in _module.COMMANDS:
        app.add_command(command_of(_function))


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if "export" not in sys.argv[1:2]:  # nothing else needs BLAS, whose idle threads spin
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="edgeship")
    except EdgeshipError as error:
        say(str(error))
        sys.exit(error.exit_code)
