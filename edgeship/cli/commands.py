"""Making Click commands from annotated functions, whose dataclass parameters group flags."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

from edgeship.console import json_log, say_bug
from edgeship.errors import EdgeshipError, InputError, UsageError
from edgeship.storage import remove_scratch_folders


class Option:
    """Marks a parameter as a flag.

    Without `names`, the flag is called after the parameter. `kind` may narrow its type.
    """

    def __init__(
        self,
        *names: str,
        help: str,
        metavar: str | None = None,
        kind: Any = None,
    ) -> None:
        self.names, self.help, self.metavar, self.kind = names, help, metavar, kind


@dataclass(frozen=True)
class Argument:
    """Marks a parameter as a positional argument."""

    help: str
    metavar: str | None = None


class _Command(click.Command):
    """A command whose help also describes its arguments, which Click's does not."""

    arguments: list[tuple[str, str]]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.arguments:
            with formatter.section("Arguments"):
                formatter.write_dl(self.arguments)
        super().format_options(ctx, formatter)


def command_of(function: Callable[..., int | None]) -> click.Command:
    """Makes a command of a function. What the function returns is the exit code."""
    declared = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in declared.items() if is_dataclass(each.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run(**values: Any) -> None:
        grouped = {
            name: group(**{field: values.pop(field) for field in fields[name]})
            for name, group in groups.items()
        }
        try:
            with _reporting_bugs():
                code = function(**values, **grouped) or 0
        except KeyboardInterrupt:
            # 130 is a shell's code for Ctrl-C; Click's 1 would say that the other inputs were done.
            # All is cleaned up by now, but a usual exit would wait for threads stuck in a read.
            remove_scratch_folders()
            os._exit(130)
        click.get_current_context().exit(code)

    flat: list[inspect.Parameter] = []
    for name, each in declared.items():
        flat += fields[name].values() if name in groups else [each]
    parameters = [_parameter(part, function.__name__) for part in flat]
    command = _Command(function.__name__, callback=run, params=parameters, help=function.__doc__)
    command.epilog = (
        f"Each option can also come from the environment: --some-option as "
        f"{_environment_variable(function.__name__, '--some-option')}."
    )
    command.arguments = []
    for parameter, part in zip(parameters, flat, strict=True):
        _, about = get_args(part.annotation)
        if isinstance(about, Argument):
            command.arguments.append((parameter.human_readable_name, about.help))
    return command


@contextmanager
def _reporting_bugs() -> Iterator[None]:
    try:
        yield
    except (EdgeshipError, BrokenPipeError, click.ClickException):
        raise
    except MemoryError as error:
        raise InputError("There is not enough memory. Give less input at a time.") from error
    except Exception as error:
        say_bug(error)
        sys.exit(os.EX_SOFTWARE)


@contextmanager
def unattended() -> Iterator[None]:
    """Makes the command that it decorates log in JSON lines, in which a bug is an event too."""
    with json_log(), _reporting_bugs():
        yield


def _environment_variable(command: str, name: str) -> str:
    return f"EDGESHIP_{command}_{name.lstrip('-')}".upper().replace("-", "_")


def _parameter(declared: inspect.Parameter, command: str) -> click.Parameter:
    kind, about = get_args(declared.annotation)
    if get_origin(kind) in (Union, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    repeats = get_origin(kind) is list
    if repeats:
        (kind,) = get_args(kind)
    settings: dict[str, Any] = {"metavar": about.metavar, "type": _click_type(kind)}
    settings["required"] = declared.default is declared.empty
    if not settings["required"] and declared.default is not None:
        settings["default"] = declared.default
    if isinstance(about, Argument):
        variable = None if repeats else _environment_variable(command, declared.name)
        nargs = -1 if repeats else 1
        return click.Argument([declared.name], nargs=nargs, envvar=variable, **settings)
    names = about.names or [f"--{declared.name.replace('_', '-')}"]
    settings |= {"type": about.kind or settings["type"], "is_flag": True if kind is bool else None}
    settings |= {
        "help": about.help,
        "envvar": _environment_variable(command, names[0]),
        "show_default": True,
    }
    if repeats or not (kind is Path or about.metavar == "PATH"):
        return click.Option([*names, declared.name], multiple=repeats, **settings)
    if "default" in settings:
        settings["default"] = [settings["default"]]
    return _OnePath([*names, declared.name], multiple=True, callback=_only_one, **settings)


class _OnePath(click.Option):
    """An option for one path.

    It accepts several only to refuse them, so a value from the environment must not be split.
    """

    def value_from_envvar(self, ctx: click.Context) -> Any:
        value = self.resolve_envvar_value(ctx)
        return None if value is None else [value]


def _only_one(_: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Refuses a repeated option, of which Click would silently keep the last value."""
    if len(values) > 1:
        raise UsageError(f"{parameter.opts[0]} is given {len(values)} times. Give it once.")
    return values[0] if values else None


def _click_type(kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return click.Choice(get_args(kind))
    return click.Path(path_type=Path, readable=False) if kind is Path else kind
