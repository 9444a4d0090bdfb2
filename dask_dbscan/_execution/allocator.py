"""Makes glibc on the workers reuse freed memory while a job runs.

Dask starts workers with MALLOC_TRIM_THRESHOLD_, under which glibc returns every array to the
system at once. Tile tasks then spend as long in page faults as in computation.

Each job holds a lease on each worker, and the last lease to end restores the settings. A lease is
the result of a task, so the scheduler ends it if the client is killed.
"""

import ctypes
import os
import platform
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

_GLIBC_DEFAULT = 128 << 10
_PARAMETERS = [  # mallopt's parameter number, its environment variable, its value under a lease
    (-1, "MALLOC_TRIM_THRESHOLD_", 64 << 20),
    (-2, "MALLOC_TOP_PAD_", 64 << 20),
    (-3, "MALLOC_MMAP_THRESHOLD_", 32 << 20),
]
_lease_ids: set[str] = set()
_lock = threading.RLock()  # reentrant, because a finalizer can run at any allocation


@contextmanager
def reuse_freed_memory(client: Client | None) -> Iterator[None]:
    if client is None:
        yield
        return
    lease_id = uuid.uuid4().hex
    leases = [
        client.submit(_AllocatorLease, lease_id, workers=[address], priority=1, pure=False)
        for address in client.nthreads()
    ]
    try:
        yield
    finally:
        for lease in leases:
            lease.release()
        if client.status == "running":
            with suppress(OSError, RuntimeError):  # the cluster may be what failed
                client.run(_end_lease, lease_id, on_error="ignore")  # a release is asynchronous


class _AllocatorLease:
    def __init__(self, lease_id: str) -> None:
        weakref.finalize(self, _end_lease, lease_id)
        with _lock:
            _lease_ids.add(lease_id)
            _configure_allocator()


def _end_lease(lease_id: str) -> None:
    with _lock:
        if lease_id in _lease_ids:
            _lease_ids.remove(lease_id)
            _configure_allocator()


def _configure_allocator() -> None:
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, variable, leased_value in _PARAMETERS:
            initial_value = int(os.environ.get(variable) or _GLIBC_DEFAULT)
            libc.mallopt(parameter, leased_value if _lease_ids else initial_value)
        libc.malloc_trim(0)
