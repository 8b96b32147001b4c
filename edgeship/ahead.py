"""Making the next things while this one is used."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event, Thread

_NAP_S = 0.1


def one_ahead[Item](items: Iterator[Item]) -> Generator[Item, None, None]:
    """The same items, none of which may be None, each drawn early on a thread of its own."""
    with ThreadPoolExecutor(1) as producer:
        item = next(items, None)
        while item is not None:
            upcoming = producer.submit(next, items, None)
            yield item
            item = upcoming.result()


def side_by_side[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """As `map`, on so many threads, and never more than that many results ahead of the reader.

    Closing it does not wait for the work that has begun.
    """
    if threads <= 1:
        yield from map(work, items)
        return
    pool, pending = ThreadPoolExecutor(threads), deque[Future[Result]]()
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


def awaited[Result](future: Future[Result], cancelled: Event | None = None) -> Result:
    """The result of work that may be stuck in C. Ctrl-C ends the wait, and so does `cancelled`."""
    while wait([future], _NAP_S).not_done:
        if cancelled and cancelled.is_set():
            raise InterruptedError
    return future.result()
