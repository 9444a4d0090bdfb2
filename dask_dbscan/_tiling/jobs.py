"""Runs a tiled job on the fastest table store that all workers can use."""

import errno
import shutil
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from dask.delayed import Delayed
from dask.utils import format_bytes

from dask_dbscan._execution.configuration import SCRATCH
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.workers import get_active_client
from dask_dbscan._tiling.resources import is_scratch_configured
from dask_dbscan._tiling.scratch import ScratchStore
from dask_dbscan._tiling.stores import MemoryStore, TableStore, WorkerStore
from dask_dbscan._tiling.table_files import DISK_SPACE_HINT, ScratchUnreachableError

if TYPE_CHECKING:
    import distributed

# Lazy aliases: Dask evaluates the annotations of a function to find `dask_worker`.
type Client = distributed.Client
type Worker = distributed.Worker

MAX_IN_MEMORY_BYTES = 512 << 20


def run_job[Result](
    job: Callable[[TableStore], Result], stored_bytes: int, options: ExecutionOptions
) -> Result:
    """Call `job` with a store that has room for `stored_bytes`. It may be called more than once."""
    client = get_active_client()
    if client is None and stored_bytes <= MAX_IN_MEMORY_BYTES and not is_scratch_configured():
        return job(MemoryStore(options))

    def run_on_workers() -> tuple[Result, list[Delayed]]:
        assert client is not None
        hint = f"Add workers, give them larger disks, or name shared storage in {SCRATCH!r}."
        _validate_space(stored_bytes, _get_worker_space(client), "the workers have", hint)
        with closing(WorkerStore(client, options)) as store:
            return job(store), store.results

    try:
        with closing(ScratchStore(client, options, lambda: run_on_workers()[1])) as store:
            if store.is_shared():
                if parent := store.local_parent:
                    free_bytes = shutil.disk_usage(parent).free
                    _validate_space(stored_bytes, free_bytes, f"{parent} has", DISK_SPACE_HINT)
                return job(store)
    except ScratchUnreachableError:  # a worker has joined that does not share the directory
        if client is None:
            raise
    return run_on_workers()[0]


def _validate_space(required_bytes: int, free_bytes: int, subject: str, hint: str) -> None:
    if required_bytes > free_bytes:
        raise OSError(
            errno.ENOSPC,
            f"This job needs about {format_bytes(required_bytes)} of scratch space, and {subject} "
            f"{format_bytes(free_bytes)} free. {hint}",
        )


def _get_worker_space(client: Client) -> int:
    """The spill space, counted once per host, and the memory that Dask fills before it spills."""
    disks = client.run(_get_spill_space, on_error="ignore")
    workers = client.scheduler_info(n_workers=-1)["workers"]
    by_host = {
        workers[address]["host"]: disks[address] for address in disks.keys() & workers.keys()
    }
    memory_bytes = sum(worker["memory_limit"] or 0 for worker in workers.values())
    return sum(by_host.values()) + memory_bytes // 2


def _get_spill_space(dask_worker: Worker) -> int:
    return shutil.disk_usage(dask_worker.local_directory).free
