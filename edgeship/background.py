"""Helpers that do work on other threads, ahead of the code that uses its results."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event, Thread

_POLL_S = 0.1


def prefetch[Item](items: Iterator[Item]) -> Generator[Item, None, None]:
    """Yields the same items, and fetches each next one on another thread meanwhile.

    No item may be None.
    """
    with ThreadPoolExecutor(1) as producer:
        item = next(items, None)
        while item is not None:
            upcoming = producer.submit(next, items, None)
            yield item
            item = upcoming.result()


def threaded_map[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """Works as `map` does, on that many threads, and at most as many results ahead of the reader.

    Closing it does not wait for the work that has begun.
    """
    if threads <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_background[Result](work: Callable[[], Result]) -> Future[Result]:
    """Starts work on a thread of its own, which the program does not wait for when it ends."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def wait_for_result[Result](future: Future[Result], cancelled: Event | None = None) -> Result:
    """Waits for work that may be stuck in C, and returns its result.

    Ctrl-C ends the wait, and so does `cancelled`.
    """
    while wait([future], _POLL_S).not_done:
        if cancelled and cancelled.is_set():
            raise InterruptedError
    return future.result()
