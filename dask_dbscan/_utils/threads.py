"""Runs serial kernels in parallel on threads."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_RANGES_PER_THREAD = 8  # balances the load, and lets Ctrl-C interrupt between ranges


@functools.cache
def _count_cores() -> int:
    from joblib import cpu_count  # Respects affinity masks and container quotas.

    return cpu_count()


class Threads:
    """`n_jobs` threads: every core for None or -1, all but one for -2, and so on."""

    def __init__(self, n_jobs: int | None = None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(
                f"n_jobs must be a non-zero integer, or None for every core; got {n_jobs!r}."
            )
        requested = -1 if n_jobs is None else int(n_jobs)
        self.count = requested if requested > 0 else max(1, _count_cores() + 1 + requested)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        items = list(items)
        if self.count == 1 or len(items) <= 1:
            return [function(item) for item in items]
        results: dict[int, R] = {}
        queue = enumerate(items)

        def process_items() -> None:
            try:
                for index, item in queue:
                    results[index] = function(item)
            finally:
                deque(queue, maxlen=0)  # After an error or Ctrl-C, no thread starts another item.

        # The calling thread takes part, so a short job ends before a new thread has started.
        extra_count = min(self.count, len(items)) - 1
        with ThreadPoolExecutor(extra_count, "dask_dbscan") as pool:
            futures = [pool.submit(process_items) for _ in range(extra_count)]
            process_items()
        for future in futures:
            future.result()
        return [results[index] for index in range(len(items))]

    def split_range(self, n: int, min_size: int = 1 << 16) -> list[tuple[int, int]]:
        """Split `range(n)` into load-balanced ranges of at least `min_size` items."""
        max_count = 1 if self.count == 1 else self.count * _RANGES_PER_THREAD
        count = max(1, min(max_count, n // max(1, min_size)))
        return [(n * index // count, n * (index + 1) // count) for index in range(count)]

    def map_ranges[R](
        self, n: int, function: Callable[[int, int], R], min_size: int = 1 << 16
    ) -> list[R]:
        """Call `function(start, stop)` on ranges that cover `range(n)`, in order."""
        return self.map(lambda bounds: function(*bounds), self.split_range(n, min_size))


SERIAL = Threads(1)


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _BlasLimit:
    """BLAS has one thread count per process, so concurrent callers share one counted limit."""

    def __init__(self) -> None:
        self._lock, self._limit, self._reference_count = threading.Lock(), ExitStack(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._reference_count == 0:
                self._limit.enter_context(_get_blas_controller().limit(limits=1, user_api="blas"))
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    self._limit.close()


limit_blas_threads = _BlasLimit()
