"""Makes a fork wait until other threads have left the code that it would break.

A child process gets a copy of every lock, but not of the threads that hold them. So a fork while
another thread is inside GDAL, or importing it, would leave the child waiting for ever.
"""

import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _ForkLock:
    """A readers-writer lock. Any number of threads may be inside, and a fork waits for them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.changed = threading.Condition()
        self.inside: list[int] = []
        self.forks = 0

    def before_fork(self) -> None:
        with self.changed:
            self.forks += 1
            self.changed.wait_for(lambda: set(self.inside) <= {threading.get_ident()})

    def after_fork(self) -> None:
        with self.changed:
            self.forks -= 1
            self.changed.notify_all()


_lock = _ForkLock()
# Hooks run last to first. The two modules above take locks in theirs, which a thread inside
# `no_fork` may still need, so they are imported before this one is registered.
os.register_at_fork(
    before=_lock.before_fork, after_in_parent=_lock.after_fork, after_in_child=_lock.reset
)


@contextmanager
def no_fork() -> Iterator[None]:
    """Holds off forks. The block must not wait for another thread that needs to do the same."""
    thread = threading.get_ident()
    changed, inside = _lock.changed, _lock.inside  # a fork in the block replaces them in the child
    if thread in inside:
        yield
        return
    with changed:
        changed.wait_for(lambda: not _lock.forks)
        inside.append(thread)
    try:
        yield
    finally:
        with changed:
            inside.remove(thread)
            changed.notify_all()
