"""The command line. It parses and prints; each command imports what it needs only when it runs."""

import errno
import os
import sys

import click

from edgeship import __version__
from edgeship.cli import detect, evaluate, search, stream, survey, train, watch
from edgeship.cli.commands import command_of
from edgeship.console import say, stdout_error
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


for _module in (detect, search, survey, watch, stream, train, evaluate):
    for _function in _module.COMMANDS:
        app.add_command(command_of(_function))


def _run() -> None:
    try:
        app(prog_name="edgeship")
    except OSError as error:
        # Click prints --help and --version by itself.
        if error.errno in (errno.ENOSPC, errno.EBADF) and {"-h", "--help", "--version"} & {
            *sys.argv
        }:
            raise stdout_error(error) from error
        raise


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Workers start as `python -c`, which would import from the current folder, such as a delivery.
    os.environ["PYTHONSAFEPATH"] = "1"
    if "export" not in sys.argv[1:2]:  # nothing else needs BLAS, whose idle threads spin
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Python has no stream for a closed descriptor. Writing to this one fails in the same way.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    try:
        _run()
    except EdgeshipError as error:
        say(str(error))
        sys.exit(error.exit_code)
