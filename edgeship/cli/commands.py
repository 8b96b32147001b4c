"""Click commands from annotated functions, whose dataclass parameters are groups of flags."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

from edgeship.errors import UsageError
from edgeship.storage import remove_scratch_folders


class Option:
    """Without `names`, the flag is called after its parameter. `kind` may narrow its type."""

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
    help: str
    metavar: str | None = None


class _Command(click.Command):
    """Click's help says nothing of arguments."""

    arguments: list[tuple[str, str]]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.arguments:
            with formatter.section("Arguments"):
                formatter.write_dl(self.arguments)
        super().format_options(ctx, formatter)


def command_of(function: Callable[..., int | None]) -> click.Command:
    """What the function returns is the exit code."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run(**values: Any) -> None:
        made = {name: groups[name](**{f: values.pop(f) for f in fields[name]}) for name in groups}
        try:
            code = function(**values, **made) or 0
        except KeyboardInterrupt:
            # As a shell has it; Click's 1 would say that the other inputs were done. All is
            # cleaned up by now, but a usual exit would wait for threads that are stuck in a read.
            remove_scratch_folders()
            os._exit(130)
        click.get_current_context().exit(code)

    flat = [part for name, p in own.items() for part in fields.get(name, {name: p}).values()]
    parameters = list(map(_parameter, flat))
    command = _Command(function.__name__, callback=run, params=parameters, help=function.__doc__)
    command.arguments = [
        (parameter.human_readable_name, about.help)
        for parameter, declared in zip(parameters, flat, strict=True)
        if isinstance(about := get_args(declared.annotation)[1], Argument)
    ]
    return command


def _parameter(declared: inspect.Parameter) -> click.Parameter:
    kind, about = get_args(declared.annotation)
    if get_origin(kind) in (Union, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    if repeats := get_origin(kind) is list:
        (kind,) = get_args(kind)
    settings: dict[str, Any] = {"metavar": about.metavar, "type": _type(kind)}
    settings["required"] = declared.default is declared.empty
    if not settings["required"] and declared.default is not None:
        settings["default"] = declared.default
    if isinstance(about, Argument):
        return click.Argument([declared.name], nargs=-1 if repeats else 1, **settings)
    names = about.names or [f"--{declared.name.replace('_', '-')}"]
    settings |= {"type": about.kind or settings["type"], "is_flag": kind is bool or None}
    if not repeats and (kind is Path or about.metavar == "PATH"):
        repeats, settings["callback"] = True, _only_one
        if "default" in settings:
            settings["default"] = [settings["default"]]
    return click.Option(
        [*names, declared.name], help=about.help, multiple=repeats, show_default=True, **settings
    )


def _only_one(_: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Click would keep the last of several files, and drop the others without a word."""
    if len(values) > 1:
        raise UsageError(f"{parameter.opts[0]} is given {len(values)} times. Give it once.")
    return values[0] if values else None


def _type(kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return click.Choice(get_args(kind))
    return click.Path(path_type=Path, readable=False) if kind is Path else kind
