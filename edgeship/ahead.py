"""Making the next things while this one is used."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def one_ahead(items: Iterator[_Item]) -> Generator[_Item, None, None]:
    """The same items, none of which may be None, each drawn early on a thread of its own.

    At most two exist at a time, so the producer may take turns between two buffers.
    """
    with ThreadPoolExecutor(1) as producer:
        item = next(items, None)
        while item is not None:
            upcoming = producer.submit(next, items, None)
            yield item
            item = upcoming.result()


def side_by_side(
    work: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> Generator[_Result, None, None]:
    """As `map`, on so many threads, and never more than that many results ahead of the reader.

    Closing it does not wait for the work that has begun.
    """
    if min(threads, len(items)) <= 1:
        yield from map(work, items)
        return
    pool, pending = ThreadPoolExecutor(threads), deque[Future[_Result]]()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
