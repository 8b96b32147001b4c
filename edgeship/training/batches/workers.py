"""Worker processes that make batches, since a GPU learns faster than one core can paint."""

import multiprocessing
import sys
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import cycle
from multiprocessing.connection import Connection

import cv2
from numpy.random import Generator

from edgeship.engines import thread_count
from edgeship.engines.reference import device

_MOST_WORKERS = 16


def worker_count() -> int:
    """Returns how many workers to start.

    That is 0 without a GPU, where the networks need the cores, and 0 outside Linux, where forking
    is not safe.
    """
    is_worth_it = sys.platform == "linux" and device() != "CPU"
    return min(thread_count(None), _MOST_WORKERS) if is_worth_it else 0


def from_workers[Item](
    make: Callable[[Generator], Iterator[Item]], rng: Generator, count: int
) -> abc.Generator[Item, None, None]:
    """Yields the endless items of `make` from `count` processes in turn, each with its own seed.

    The processes are forked, so they share the frames in memory and must not call Keras.
    """
    if not count:
        yield from make(rng)
        return
    cv2.setNumThreads(0)  # its threads would not survive the fork
    context = multiprocessing.get_context("fork")
    with ExitStack() as stack:
        pipes = []
        for own_rng in rng.spawn(count):
            ours, theirs = context.Pipe(duplex=False)
            pipes.append(stack.enter_context(ours))
            worker = context.Process(target=_send, args=(make(own_rng), theirs, pipes), daemon=True)
            with theirs:
                worker.start()
            stack.callback(worker.join)
            stack.callback(worker.kill)
        for pipe in cycle(pipes):
            yield pipe.recv()


def _send[Item](items: Iterator[Item], pipe: Connection, inherited: list[Connection]) -> None:
    for reader in inherited:  # or the pipe would outlive a parent that is killed
        reader.close()
    with suppress(BrokenPipeError, KeyboardInterrupt):
        for item in items:
            pipe.send(item)
