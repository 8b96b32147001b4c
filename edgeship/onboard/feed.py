"""Whole lines from a pipe, with a choice of what happens when they come too fast."""

import fcntl
import os
import select
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Condition, Thread

from edgeship.errors import InputError

_READ_BYTES = 1 << 20
_QUEUE_BYTES = 32 << 20
_IDLE_S = 1.0


def open_source(source: Path | None) -> int:
    """The file descriptor of a FIFO or a file or, for None or `-`, of standard input."""
    if source is None or str(source) == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed. Pipe the lines in, or name their file.")
        return sys.stdin.fileno()
    try:
        # Opening a FIFO must not wait for its writer, or a signal could not end the wait.
        return os.open(source, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}.") from error


class Feed:
    """Reads `source` until it ends or `stop` becomes readable; both are file descriptors.

    `has_ended` tells the former. `left_over_bytes` is what has come of a line that is not whole.
    """

    def __init__(self, source: int, line_bytes: int, stop: int) -> None:
        self._source, self._line_bytes, self._stop = source, line_bytes, stop
        self.left_over_bytes, self.has_ended = 0, False
        with suppress(OSError, AttributeError):  # a larger pipe means fewer switches of process
            fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, _READ_BYTES)

    @property
    def is_stopped(self) -> bool:
        return bool(select.select([self._stop], [], [], 0)[0])

    def blocking(self) -> Iterator[memoryview]:
        """Each block is valid until the next. Nothing is read meanwhile, so the writer waits.

        While no lines come, there is an empty block every second.
        """
        buffer = memoryview(bytearray(_READ_BYTES + self._line_bytes))
        watched = [self._source, self._stop]
        while self._stop not in (readable := select.select(watched, [], [], _IDLE_S)[0]):
            if not readable:
                yield buffer[:0]
                continue
            try:
                count = os.readv(self._source, [buffer[self.left_over_bytes :]])
            except BlockingIOError:
                continue
            except OSError as error:
                raise InputError(f"The lines cannot be read: {error.strerror}.") from error
            if not count:
                self.has_ended = True
                return
            filled = self.left_over_bytes + count
            whole, self.left_over_bytes = (
                filled - filled % self._line_bytes,
                filled % self._line_bytes,
            )
            if whole:
                yield buffer[:whole]
                buffer[: self.left_over_bytes] = buffer[whole:filled]

    def dropping(self) -> Iterator[bytes | int]:
        """Blocks of lines and, wherever the queue was full, the number of lines that were dropped.

        Once full, the queue drains to half before it takes more, so that gaps are few and long,
        and the ground between them is worth scanning.
        """
        queue: deque[bytes | int] = deque()
        changed, faults = Condition(), []
        queued, ended = 0, False

        def read() -> None:
            nonlocal queued, ended
            dropped = 0
            try:
                for block in self.blocking():
                    with changed:
                        if queued > _QUEUE_BYTES / (2 if dropped else 1):
                            dropped += len(block) // self._line_bytes
                            continue
                        queue.extend([dropped, bytes(block)] if dropped else [bytes(block)])
                        queued, dropped = queued + len(block), 0
                        changed.notify()
            except InputError as error:
                faults.append(error)
            finally:
                with changed:
                    queue.extend([dropped] * bool(dropped))
                    ended = True
                    changed.notify()

        Thread(target=read, daemon=True).start()
        while True:
            with changed:
                changed.wait_for(lambda: queue or ended)
                if not queue:
                    break
                item = queue.popleft()
                queued -= len(item) if isinstance(item, bytes) else 0
            yield item
        if faults:
            raise faults[0]
