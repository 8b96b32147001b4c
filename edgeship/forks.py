"""Work that a fork must wait for.

A child process gets a copy of every lock, but not of the threads that hold them. So a fork while
another thread is inside GDAL, or importing it, would leave the child waiting for ever.
"""

import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Gate:
    """Any number of threads may be inside. A fork shuts it, and waits until they have left."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.changed = threading.Condition()
        self.inside: list[int] = []
        self.forks = 0

    def shut(self) -> None:
        with self.changed:
            self.forks += 1
            self.changed.wait_for(lambda: set(self.inside) <= {threading.get_ident()})

    def open(self) -> None:
        with self.changed:
            self.forks -= 1
            self.changed.notify_all()


_gate = _Gate()
# Hooks run last to first. The two modules above take locks in theirs, which a thread inside the
# gate may still need, so they are imported before this one is registered.
os.register_at_fork(before=_gate.shut, after_in_parent=_gate.open, after_in_child=_gate.reset)


@contextmanager
def no_fork() -> Iterator[None]:
    """Holds off forks. The block must not wait for another thread that needs to do the same."""
    thread, changed, inside = threading.get_ident(), _gate.changed, _gate.inside
    if thread in inside:
        yield
        return
    with changed:
        changed.wait_for(lambda: not _gate.forks)
        inside.append(thread)
    try:
        yield
    finally:
        with changed:
            inside.remove(thread)
            changed.notify_all()
