"""Making the next thing while this one is used."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")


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
