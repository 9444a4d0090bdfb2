"""Keeps results that came through scratch files computable after their workers have died.

Dask reruns the task that loaded a lost result, so the files remain until the scheduler has
forgotten those tasks. That can be long after the client has dropped its collections, for example
after `persist`. If the new worker cannot read the file, the task asks the client to repeat the job.

The two sides signal with keys on the scheduler: `anchor` is a dependency of every result, `owner`
exists while the monitoring thread references it, and `request` while a task waits for a result.
"""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, NoReturn

from dask.delayed import Delayed

from dask_dbscan._execution.graphs import map_delayed
from dask_dbscan._execution.workers import gather_futures
from dask_dbscan._tiling.phases import persist_and_wait
from dask_dbscan._tiling.scratch_directory import ScratchDirectory
from dask_dbscan._tiling.stores import RESULTS_NAME
from dask_dbscan._tiling.table_files import ScratchUnreachableError

if TYPE_CHECKING:
    from distributed import Client, Future

_POLL_SECONDS = 0.25


def persist_recoverably[T](
    client: Client,
    loaders: Sequence[Callable[[], T]],
    directory: ScratchDirectory,
    recompute: Callable[[], list[Delayed]],
) -> list[Delayed]:
    """Persist the value of each loader, and remove `directory` once none is needed.

    `recompute` returns the same values, persisted, without using `directory`.
    """
    token, count = uuid.uuid4().hex, len(loaders)
    anchor, owner = client.map(str, [token] * 2, key=[f"anchor-{token}", f"owner-{token}"])
    gather_futures(client, [anchor, owner])  # or the monitor could take them for forgotten
    arguments = (client, token, owner, directory, recompute, count)
    threading.Thread(target=_monitor_results, args=arguments, daemon=True).start()
    tables = map_delayed(RESULTS_NAME, _load_result, loaders, range(count), [anchor] * count)
    return persist_and_wait(client, tables)


def _monitor_results(
    client: Client,
    token: str,
    owner: Future[str],
    directory: ScratchDirectory,
    recompute: Callable[[], list[Delayed]],
    count: int,
) -> None:
    recomputed: list[Future[object]] = []
    with directory:
        while client.status == "running":
            with suppress(Exception):  # a closing client raises errors of many types
                is_needed, is_requested = _find_keys(client, f"anchor-{token}", f"request-{token}")
                if not is_needed:
                    return
                if is_requested and not recomputed:
                    recomputed = _submit_recomputed(client, token, recompute, count)
            time.sleep(_POLL_SECONDS)


def _submit_recomputed(
    client: Client, token: str, recompute: Callable[[], list[Delayed]], count: int
) -> list[Future[object]]:
    from distributed import futures_of

    keys = [f"recomputed-{token}-{index}" for index in range(count)]
    try:
        return client.map(list, [futures_of(table)[0] for table in recompute()], key=keys)
    except Exception as error:  # the waiting tasks raise it to the user
        error.add_note("The results were lost with their workers and their scratch files.")
        return client.map(_raise_error, [error] * count, key=keys)


def _load_result[T](load: Callable[[], T], index: int, token: str) -> T:
    from distributed import worker_client

    try:
        return load()
    except ScratchUnreachableError:
        with worker_client() as client, nullcontext(client.submit(int, key=f"request-{token}")):
            key, delay = f"recomputed-{token}-{index}", _POLL_SECONDS
            while True:
                is_monitored, is_submitted = _find_keys(client, f"owner-{token}", key)
                if is_submitted:
                    return client.get({}, key)
                if not is_monitored:
                    raise
                time.sleep(delay := min(1.1 * delay, 60))


def _find_keys(client: Client, *keys: str) -> list[bool]:
    """Whether the scheduler knows each key."""
    states = client.sync(client.scheduler.get_task_status, keys=keys)
    return [states[key] is not None for key in keys]


def _raise_error(error: Exception) -> NoReturn:
    raise error
