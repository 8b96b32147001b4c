"""The command line. It parses and prints; each command imports what it needs only when it runs."""

import os
import sys

import click

from edgeship import __version__
from edgeship.cli import finding, measuring, modelling, station
from edgeship.cli.commands import command_of
from edgeship.console import say
from edgeship.errors import EdgeshipError

_COMMANDS = {
    function.__name__: function
    for module in (finding, station, modelling, measuring)
    for function in module.COMMANDS
}


class _InOrder(click.Group):
    """Commands are listed from the first that a user needs, and built only when asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return command_of(_COMMANDS[cmd_name]) if cmd_name in _COMMANDS else None


@click.group(
    cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="edgeship %(version)s")
def app() -> None:
    """Finds ships in satellite frames. Start with `edgeship demo`."""


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # NumPy's matrices here are tiny, and its idle threads would spin on the cores that scan.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="edgeship")
    except EdgeshipError as error:
        say(str(error))
        sys.exit(error.exit_code)
