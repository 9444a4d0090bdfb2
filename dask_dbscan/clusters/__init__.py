"""Connect to a running Dask cluster, or start one from a file and shut it down afterwards."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
import yaml
from dask.utils import format_time, parse_bytes, parse_timedelta
from distributed import Client
from distributed.comm import CommClosedError

from dask_dbscan._execution.configuration import WAIT, WORKERS, get_setting
from dask_dbscan._utils.signals import raise_on_termination
from dask_dbscan._utils.validation import validate_integer
from dask_dbscan.clusters._jobqueue import start_jobqueue, validate_jobqueue
from dask_dbscan.clusters._launchers import (
    Specification,
    StartedCluster,
    get_section,
    start_class,
    start_kubernetes,
    start_local,
)

__all__ = ["connect"]

logger = logging.getLogger(__name__)

_STRAGGLER_TIMEOUT_SECONDS = 60
_RECONNECT_COUNT = 3


@contextmanager
def connect(
    scheduler: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    memory_limit: str | int | None = None,
) -> Iterator[Client | None]:
    """Yield a client with running workers, and shut down any cluster that was started for it.

    Parameters
    ----------
    scheduler : str or path, default=None
        The address or scheduler file of a running cluster. It is left running.
    config : str or path, default=None
        A cluster to start: a dask-jobqueue configuration, a DaskCluster manifest, or a
        ``module``, ``class`` and ``kwargs`` specification. See ``cluster_configs/``.
    workers : int, default=None
        The number of workers to start, or to wait for on a running cluster. Without
        ``scheduler`` and ``config``, they are local processes.
    memory_limit : str or int, default=None
        The memory limit of each local worker, such as ``"4GB"``.

    Yields
    ------
    distributed.Client or None
        None if no argument is given. Dask then runs on local threads.

    Raises
    ------
    TimeoutError
        If no worker starts within ``dask-dbscan.wait`` (Dask configuration; 10 minutes).

    Examples
    --------
    >>> from dask_dbscan.clusters import connect
    >>> with connect(workers=1, memory_limit="1GB") as client:
    ...     client.submit(abs, -3).result()
    3
    """
    _validate_options(scheduler, config, workers, memory_limit)
    if scheduler is None and config is None and workers is None and memory_limit is None:
        yield None
        return

    specification = _read_specification(Path(config)) if config is not None else {}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_get_dask_config(specification)))
        timeout = parse_timedelta(get_setting(WAIT) or 0)
        if scheduler is not None:
            client = stack.enter_context(_connect_to_scheduler(os.fspath(scheduler), timeout))
        else:
            stack.enter_context(raise_on_termination())
            workers = workers or int(get_setting(WORKERS) or 0) or None
            cluster, workers = _start_cluster(specification, workers, memory_limit, stack)
            client = stack.enter_context(Client(cluster))
        _wait_for_workers(client, workers or 1, timeout)
        yield client


def _validate_options(
    scheduler: object, config: object, workers: int | None, memory_limit: str | int | None
) -> None:
    if scheduler is not None and config is not None:
        raise ValueError("Pass a running scheduler or a cluster file to start, not both.")
    if workers is not None:
        validate_integer("workers", workers, 1)
    if memory_limit is None:
        return
    if scheduler is not None:
        raise ValueError("A running cluster's memory limit is set where its workers start.")
    with suppress(ValueError):
        if parse_bytes(memory_limit) >= 100_000_000:
            return
    raise ValueError(f"memory_limit must be 100MB or more, such as '4GB'; got {memory_limit!r}.")


def _read_specification(path: Path) -> Specification:
    try:
        specification = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if isinstance(specification, dict) and (
        specification.get("kind") == "DaskCluster"
        or get_section(specification, "jobqueue")
        or {"module", "class"} <= specification.keys()
    ):
        return specification
    raise ValueError(
        f"{path} does not describe a cluster. It needs a 'jobqueue' section, 'kind: DaskCluster', "
        "or the keys 'module' and 'class'. cluster_configs/ has an example of each."
    )


def _get_dask_config(specification: Specification) -> Specification:
    """Merge the Dask configuration sections of a cluster file over the current values."""
    if "jobqueue" in specification:
        validate_jobqueue(get_section(specification, "jobqueue"))
    return {
        name: dask.config.merge(get_section(dask.config.config, name), section)
        for name in ("dask-dbscan", "distributed", "jobqueue")
        if (section := get_section(specification, name))
    }


def _start_cluster(
    specification: Specification,
    worker_count: int | None,
    memory_limit: str | int | None,
    stack: ExitStack,
) -> StartedCluster:
    if not specification or specification.get("class") == "LocalCluster":
        return start_local(get_section(specification, "kwargs"), worker_count, memory_limit, stack)
    if memory_limit is not None:
        raise ValueError("memory_limit applies to local workers. Set it in the cluster file.")
    if specification.get("kind") == "DaskCluster":
        return start_kubernetes(specification, worker_count, stack)
    if "module" in specification:
        return start_class(specification, worker_count, stack)
    (system,) = get_section(specification, "jobqueue")
    return start_jobqueue(system, worker_count, stack)


def _connect_to_scheduler(scheduler: str, timeout: float) -> Client:
    is_file = scheduler.endswith(".json") or os.path.isfile(scheduler)
    if is_file:
        _wait_for_file(Path(scheduler), timeout)
    elif scheduler.startswith("tls://") and not dask.config.get("distributed.comm.tls.ca-file"):
        raise ValueError(
            f"Joining {scheduler} needs certificates. Set distributed.comm.tls.ca-file, "
            "client.cert and client.key in Dask's configuration: see docs/clusters.md."
        )
    try:
        return Client(scheduler_file=scheduler) if is_file else Client(scheduler)
    except OSError as error:
        raise ConnectionError(
            f"Could not join the scheduler at {scheduler}: {error}. Check that it is running, "
            "and that the address, the protocol (tcp:// or tls://) and the certificates match."
        ) from error


def _wait_for_file(path: Path, timeout: float) -> None:
    """Wait for a scheduler that is still starting. Dask's own wait has no timeout."""
    deadline = time.monotonic() + timeout
    if not path.exists():
        logger.info("Waiting up to %s for %s to appear.", format_time(timeout), path)
    while not path.exists():
        if time.monotonic() > deadline or not path.parent.is_dir():
            raise TimeoutError(f"No scheduler wrote {path}. Check the path and its log.")
        time.sleep(0.1)


def _wait_for_workers(client: Client, worker_count: int, timeout: float) -> None:
    """Wait for the first worker, then briefly for the others: a queue may never run them all."""
    if not client.nthreads():
        logger.info("Waiting up to %s for %d worker(s).", format_time(timeout), worker_count)
    try:
        _poll_workers(client, 1, timeout)
    except TimeoutError:
        raise TimeoutError(
            f"No worker arrived within {format_time(timeout)}. Check the queue and the workers' "
            "logs, or increase dask-dbscan.wait in the cluster file or Dask's configuration."
        ) from None
    try:
        _poll_workers(client, worker_count, min(timeout, _STRAGGLER_TIMEOUT_SECONDS))
    except TimeoutError:
        logger.warning("Starting with %d of %d workers.", len(client.nthreads()), worker_count)


def _poll_workers(client: Client, worker_count: int, timeout: float) -> None:
    """Call `wait_for_workers`, and reconnect if its connection closes: Dask does not retry."""
    for _ in range(_RECONNECT_COUNT):
        with suppress(CommClosedError):
            return client.wait_for_workers(worker_count, timeout=timeout)
    return client.wait_for_workers(worker_count, timeout=timeout)
