"""The command line. It parses and prints; each command imports what it needs only when it runs."""

import os
import sys
from typing import Annotated

import typer

from edgeship import __version__
from edgeship.cli import finding, measuring, modelling, station
from edgeship.cli.flags import with_groups
from edgeship.console import say
from edgeship.errors import EdgeshipError

app = typer.Typer(
    help="Finds ships in satellite frames. Start with `edgeship demo`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _module in (finding, station, modelling, measuring):
    for _command in _module.COMMANDS:
        app.command()(with_groups(_command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"edgeship {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        app(prog_name="edgeship")
    except EdgeshipError as error:
        say(str(error))
        sys.exit(error.exit_code)
