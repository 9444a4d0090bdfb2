"""The active Dask client: its workers' resources, and submitting to and waiting for them."""

import asyncio
import pickle
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, NamedTuple

import psutil

from dask_dbscan._utils.threads import Threads

if TYPE_CHECKING:
    from distributed import Client, Future

_UNLIMITED_BYTES = 1 << 40
_MESSAGE_BYTES = 8 << 20  # below the 10 MB at which Dask warns of a large graph
_POLL_SECONDS = 0.5


class Capacity(NamedTuple):
    n_threads: int
    bytes_per_thread: int
    bytes_per_worker: int


def get_active_client() -> Client | None:
    """The client that `compute` would use, or None for a local scheduler."""
    if "distributed" not in sys.modules:
        return None
    from dask.base import get_scheduler
    from distributed import Client

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def secede_if_in_task() -> AbstractContextManager[object]:
    """Free the worker's thread slot while a task waits for other tasks, which would deadlock."""
    from distributed import get_worker, worker_client

    try:
        get_worker()
    except ValueError:
        return nullcontext()
    return worker_client()


def gather_futures[T](
    client: Client, futures: Sequence[Future[T]], on_done: Callable[[], object] | None = None
) -> list[T]:
    """Wait for the results, calling `on_done` for each. An error or interrupt cancels the rest."""
    from distributed import as_completed

    try:
        with secede_if_in_task():
            if on_done is not None:
                for future in as_completed(futures, loop=client.loop):
                    if future.status == "error":
                        break
                    on_done()
            return client.gather(list(futures))
    except BaseException:
        client.cancel(futures)
        raise


def submit_value[T](client: Client, value: T) -> Future[T]:
    """Send a large value as tasks. Unlike scattered data, it is restored if its worker dies."""
    import cloudpickle

    data = cloudpickle.dumps(value)
    segments = [
        client.submit(bytes, data[start : start + _MESSAGE_BYTES], pure=False)
        for start in range(0, len(data), _MESSAGE_BYTES)
    ]
    return client.submit(pickle.loads, client.submit(b"".join, segments, pure=False), pure=False)


def keep_alive(client: Client, future: Future[object], value: object) -> None:
    """Reference `value` while `future` exists, and then while any task derives from its key."""
    from distributed import wait

    with secede_if_in_task():
        wait(future)  # a key that the scheduler has not received yet would seem forgotten
    finalizer = weakref.finalize(future, _start_polling, client, future.key, value)
    finalizer.atexit = False


def _start_polling(client: Client, key: object, value: object) -> None:
    if client.status == "running" and client.loop is not None:
        client.loop.add_callback(_wait_until_forgotten, client, key, value)


async def _wait_until_forgotten(client: Client, key: object, value: object) -> None:
    """This coroutine's frame holds the reference to `value`."""
    with suppress(OSError, RuntimeError):  # the client was closed during the call
        while client.status == "running" and await client.run_on_scheduler(
            lambda dask_scheduler: key in dask_scheduler.tasks
        ):
            await asyncio.sleep(_POLL_SECONDS)


def validate_worker_versions() -> None:
    """Raise ImportError early if a worker lacks this package or has another version of it."""
    client = get_active_client()
    if client is None:
        return

    def get_version() -> str | None:  # nested, so that it is pickled by value
        try:
            return __import__("dask_dbscan").__version__
        except ImportError:
            return None

    for address, version in client.run(get_version, on_error="ignore").items():
        if version != get_version():
            problem = f"has dask_dbscan {version}" if version else "cannot import dask_dbscan"
            raise ImportError(
                f"Worker {address} {problem}, but this process has {get_version()}. "
                "Install the same version in every worker's environment."
            )


def get_local_memory() -> int:
    from distributed.system import MEMORY_LIMIT  # includes container and batch-job limits

    return min(MEMORY_LIMIT, psutil.virtual_memory().available)


def get_capacity(n_jobs: int | None = None) -> Capacity:
    """The total number of threads, and the smallest memory limits of any worker."""
    client = get_active_client()
    if client is None:
        n_threads, memory = Threads(n_jobs).count, get_local_memory()
        return Capacity(n_threads, memory // n_threads, memory)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    if not workers:  # an adaptive cluster starts workers only when there is a task
        gather_futures(client, [client.submit(int, pure=False)])
        validate_worker_versions()
        return get_capacity()
    limits = [(info["memory_limit"] or _UNLIMITED_BYTES, info["nthreads"]) for info in workers]
    return Capacity(
        sum(n_threads for _, n_threads in limits),
        min(memory // n_threads for memory, n_threads in limits),
        min(memory for memory, _ in limits),
    )
