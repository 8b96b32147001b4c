"""Lines for a reader who may stall or leave, and must not hold up the writer."""

import os
import select
import time
from collections import deque
from collections.abc import Callable
from threading import Condition, Thread

_QUEUE_BYTES = 32 << 20  # about 100,000 ships
_NAP_S, _GRACE_S = 0.05, 1.0


class Outlet:
    """Writes to a file descriptor from a thread of its own.

    Lines that find the queue full are lost. So are all after a `fault`, such as a closed pipe.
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
            self._thread.join(_NAP_S)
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
        """As many as a pipe takes in one piece, so that its reader never gets half a line."""
        lines, size = list[bytes](), 0
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            while self._queue and not (lines and size + len(self._queue[0]) > select.PIPE_BUF):
                lines.append(self._queue.popleft())
                size += len(lines[-1])
            self._queued_bytes -= size
        return lines

    def _write_all(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # another process has made the descriptor non-blocking
                time.sleep(_NAP_S)
