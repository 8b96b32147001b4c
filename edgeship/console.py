"""Writes data to standard output, and messages and progress bars to standard error."""

import errno
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from edgeship.errors import OutputError

_write_log: Callable[[str], None] | None = None  # set while the log is JSON


def printable(text: str) -> str:
    """Escapes what a terminal would act on, since file names may hold line breaks and escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: str) -> None:
    """Tells the user something on standard error, or as an event while the log is JSON."""
    if _write_log:
        log_event("notice", message=message)
        return
    with suppress(OSError):  # a report must not be lost for want of a place to say so
        print(printable(message), file=sys.stderr, flush=True)


def write_stdout(content: bytes | str) -> None:
    try:
        sys.stdout.buffer.write(content.encode() if isinstance(content, str) else content)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise  # Click ends quietly, as `| head` expects
    except OSError as error:
        raise stdout_error(error) from error


def stdout_error(error: OSError) -> OutputError:
    """Returns the error to raise when standard output cannot be written.

    It also discards what is still buffered, which Python would fail on again as it ends.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    cause = "it is closed" if error.errno == errno.EBADF else error.strerror
    return OutputError(f"Standard output cannot be written: {cause}.")


def log_event(event: str, **facts: object) -> None:
    """Logs one line of JSON, for the commands that run unattended. It omits what is None."""
    known = {name: fact for name, fact in facts.items() if fact is not None}
    write = _write_log or _print_log
    write(json.dumps({"time": utc_now(), "event": event, **known}))


def _print_log(line: str) -> None:
    with suppress(OSError):  # the log may be on the very disk that is full
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()


@contextmanager
def json_log(write: Callable[[str], None] = _print_log) -> Iterator[None]:
    """Makes `say` log events during the block, so that its messages do not break a JSON log."""
    global _write_log
    before = _write_log
    _write_log = write
    try:
        yield
    finally:
        _write_log = before


def say_bug(error: Exception) -> None:
    """Reports an error that edgeship did not foresee, with its traceback."""
    message = f"This is a bug in edgeship ({error!r}). Please report it, with the traceback."
    lines = "".join(traceback.format_exception(error))
    if _write_log:
        log_event("bug", message=message, traceback=lines)
    else:
        for line in (*lines.splitlines(), message):
            say(line)


@contextmanager
def muted_stderr() -> Iterator[None]:
    """Discards what native code prints on standard error during the block.

    It is for importing TensorFlow, which announces oneDNN there whatever its log level.
    """
    if sys.stderr is None:  # the process has none
        yield
        return
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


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


def track[Item](items: Sequence[Item], title: str) -> Iterator[Item]:
    """Yields the items, and shows a progress bar over them."""
    with progress_bar(title) as show:
        for done, item in enumerate(items):
            show(done / len(items))
            yield item


def print_json(content: object) -> None:
    write_stdout(json.dumps(content, indent=2) + "\n")
