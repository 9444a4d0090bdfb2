"""Threaded processing of a stream that does not fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from dask_dbscan._utils.threads import Threads

_MAX_PREFETCH_COUNT = 4


def map_prefetched[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: Threads
) -> Iterator[Result]:
    """Yield the results in order, while `threads` compute the next ones."""
    if threads.count == 1:
        yield from map(function, items)
        return
    prefetch_count = min(threads.count, _MAX_PREFETCH_COUNT)
    with ThreadPoolExecutor(prefetch_count) as pool:
        yield from pool.map(function, items, buffersize=prefetch_count)
