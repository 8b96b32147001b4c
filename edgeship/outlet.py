"""Writes lines for a reader who may stall or leave, without holding up the writer."""

import os
import select
import time
from collections import deque
from collections.abc import Callable
from threading import Condition, Thread

_QUEUE_BYTES = 32 << 20  # about 100,000 ships
_POLL_S = 0.05
_GRACE_S = 1.0


class Outlet:
    """Writes lines to a file descriptor from a thread of its own.

    Lines that find the queue full are lost. So are all after a `fault`, such as a closed pipe.
    `unwritten` counts those that are lost or still waiting.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._queue: deque[bytes] = deque()
        self._changed = Condition()
        self._queued_bytes = 0
        self._is_closed = False
        self.unwritten = 0
        self.fault: OSError | None = None
        self._thread = Thread(target=self._work, daemon=True)
        self._thread.start()

    def write(self, *lines: str) -> None:
        with self._changed:
            self.unwritten += len(lines)
            for line in lines:
                if not self.fault and self._queued_bytes < _QUEUE_BYTES:
                    self._queue.append(f"{line}\n".encode())
                    self._queued_bytes += len(self._queue[-1])
            self._changed.notify()

    def close(self, is_stopped: Callable[[], bool]) -> None:
        """Waits until the reader has taken all or, once `is_stopped`, for a moment more."""
        if self._is_closed:
            return
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        while self._thread.is_alive() and not is_stopped():
            self._thread.join(_POLL_S)
        self._thread.join(_GRACE_S)

    def _work(self) -> None:
        try:
            while lines := self._next_lines():
                self._write_all(b"".join(lines))
                with self._changed:
                    self.unwritten -= len(lines)
        except OSError as error:
            self.fault = error

    def _next_lines(self) -> list[bytes]:
        """Waits for lines, and takes as many as a pipe accepts in one piece.

        So its reader never gets half a line.
        """
        lines: list[bytes] = []
        size = 0
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            while self._queue:
                if lines and size + len(self._queue[0]) > select.PIPE_BUF:
                    break
                lines.append(self._queue.popleft())
                size += len(lines[-1])
            self._queued_bytes -= size
        return lines

    def _write_all(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # another process has made the descriptor non-blocking
                time.sleep(_POLL_S)
