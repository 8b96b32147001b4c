"""Reading whole sensor lines from a pipe, and waiting or dropping when they come too fast."""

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


def open_input(source: Path | None) -> int:
    """Returns the file descriptor of a FIFO or a file or, for None or `-`, of standard input."""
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
    """Reads lines from `source` until it ends or `stop` becomes readable.

    Both are file descriptors. `has_ended` says whether the source has ended. `left_over_bytes`
    counts the bytes that have come of an incomplete line.
    """

    def __init__(self, source: int, line_bytes: int, stop: int) -> None:
        self._source, self._line_bytes, self._stop = source, line_bytes, stop
        self.left_over_bytes = 0
        self.has_ended = False
        with suppress(OSError, AttributeError):  # a larger pipe means fewer switches of process
            fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, _READ_BYTES)

    @property
    def is_stopped(self) -> bool:
        return bool(select.select([self._stop], [], [], 0)[0])

    def blocking(self) -> Iterator[memoryview]:
        """Yields blocks of whole lines, and an empty block every second while none come.

        Each block is valid until the next. Nothing is read meanwhile, so the writer waits.
        """
        buffer = memoryview(bytearray(_READ_BYTES + self._line_bytes))
        watched = [self._source, self._stop]
        while True:
            readable, _, _ = select.select(watched, [], [], _IDLE_S)
            if self._stop in readable:
                return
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
            self.left_over_bytes = filled % self._line_bytes
            whole = filled - self.left_over_bytes
            if whole:
                yield buffer[:whole]
                buffer[: self.left_over_bytes] = buffer[whole:filled]

    def dropping(self) -> Iterator[bytes | int]:
        """Yields blocks of lines and, wherever the queue was full, the number of lines dropped.

        Once full, the queue drains to half before it takes more, so that gaps are few and long,
        and the ground between them is worth scanning.
        """
        queue: deque[bytes | int] = deque()
        changed = Condition()
        faults = []
        queued_bytes = 0
        ended = False

        def read() -> None:
            nonlocal queued_bytes, ended
            dropped = 0
            try:
                for block in self.blocking():
                    with changed:
                        if queued_bytes > _QUEUE_BYTES / (2 if dropped else 1):
                            dropped += len(block) // self._line_bytes
                            continue
                        if dropped:
                            queue.append(dropped)
                            dropped = 0
                        queue.append(bytes(block))
                        queued_bytes += len(block)
                        changed.notify()
            except InputError as error:
                faults.append(error)
            finally:
                with changed:
                    if dropped:
                        queue.append(dropped)
                    ended = True
                    changed.notify()

        Thread(target=read, daemon=True).start()
        while True:
            with changed:
                changed.wait_for(lambda: queue or ended)
                if not queue:
                    break
                item = queue.popleft()
                if isinstance(item, bytes):
                    queued_bytes -= len(item)
            yield item
        if faults:
            raise faults[0]
