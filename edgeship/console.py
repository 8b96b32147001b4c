"""Messages and progress bars, all on standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

_Item = TypeVar("_Item")


def printable(text: str) -> str:
    """File names may hold line breaks and terminal escapes, which must show as text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def log_event(event: str, **facts: object) -> None:
    """One line of JSON, for the commands that run unattended."""
    known = {name: fact for name, fact in facts.items() if fact is not None}
    with suppress(OSError):  # the log may be on the very disk that is full
        print(json.dumps({"time": utc_now(), "event": event, **known}), file=sys.stderr, flush=True)


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the share that is done. Only a terminal shows the bar."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(title)), total=1)
        yield lambda share: bar.update(task, completed=share)


def track(items: Sequence[_Item], title: str) -> Iterator[_Item]:
    with progress_bar(title) as show:
        for done, item in enumerate(items):
            show(done / len(items))
            yield item
