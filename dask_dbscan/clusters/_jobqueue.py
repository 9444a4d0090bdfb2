"""Starts a cluster on a batch system, through dask-jobqueue."""

import os
import shlex
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

import dask
from distributed import Security, Status

from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan.clusters._launchers import (
    LOOPBACK_DASHBOARD,
    Specification,
    StartedCluster,
    create_cluster,
    get_section,
)

_CLUSTER_CLASS_NAMES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "lsf": "LSFCluster",
    "sge": "SGECluster",
    "moab": "MoabCluster",
    "oar": "OARCluster",
    "htcondor": "HTCondorCluster",
}


def _import_jobqueue() -> ModuleType:
    """Import dask-jobqueue, without its SIGINT handler, which exits silently with code 0."""
    handler = signal.getsignal(signal.SIGINT)
    module = import_optional("dask_jobqueue", "hpc")
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return module


def validate_jobqueue(section: Specification) -> None:
    _import_jobqueue()  # registers its configuration defaults
    if len(section) != 1 or not section.keys() <= _CLUSTER_CLASS_NAMES.keys():
        raise ValueError(
            f"The 'jobqueue' section must hold exactly one of {', '.join(_CLUSTER_CLASS_NAMES)}; "
            f"got {list(section)}."
        )
    # dask-jobqueue would ignore a misspelled key, and submit the job with the default value.
    (system,) = section
    known = dask.config.get(f"jobqueue.{system}", config=dask.config.merge(*dask.config.defaults))
    for key in get_section(section, system):
        if dask.config.canonical_name(key, known) not in known:
            raise ValueError(f"jobqueue.{system} has no setting {key!r}: use {', '.join(known)}.")


def start_jobqueue(system: str, worker_count: int | None, stack: ExitStack) -> StartedCluster:
    cluster_class = getattr(_import_jobqueue(), _CLUSTER_CLASS_NAMES[system])
    command = shlex.split(cluster_class.job_cls.submit_command)[0]
    if shutil.which(command) is None:
        raise FileNotFoundError(f"'{command}' is not on the PATH. Run this where you submit jobs.")
    submit_errors: list[str] = []

    class Job(cluster_class.job_cls):  # type: ignore[name-defined]
        async def start(self) -> None:
            """Record a rejection. If it propagated, Dask would not cancel the accepted jobs."""
            try:
                await super().start()
            except RuntimeError as error:
                submit_errors.append(str(error).rpartition("stderr:")[2].strip())
                self.status = Status.running

    section = dask.config.get(f"jobqueue.{system}")
    options = {"dashboard_address": LOOPBACK_DASHBOARD, **get_section(section, "scheduler-options")}
    # Anyone who reaches an unprotected Dask port can run code as its owner, and a batch system's
    # network is shared. So each run uses TLS, regardless of the file.
    security = stack.enter_context(_create_credentials(section.get("shared-temp-directory") or "~"))
    cluster = create_cluster(
        cluster_class, job_cls=Job, security=security, scheduler_options=options
    )
    stack.enter_context(cluster)

    async def submit_jobs() -> None:
        cluster.scale(worker_count or 1)
        await cluster

    cluster.sync(submit_jobs)
    if submit_errors:
        raise ValueError(
            f"'{command}' refused the job. Check the cluster file.\n{submit_errors[0]}"
        )
    return cluster, worker_count or 1


@contextmanager
def _create_credentials(shared_directory: str) -> Iterator[Security]:
    """Yield temporary TLS credentials whose files the nodes can read, and delete them on exit."""
    security = Security.temporary()
    parent = Path(os.path.expandvars(shared_directory)).expanduser().absolute()
    with tempfile.TemporaryDirectory(prefix=".dask-dbscan.", dir=parent) as directory:
        for name in ("tls_ca_file", "tls_worker_cert", "tls_worker_key"):
            path = Path(directory, name)
            path.write_text(getattr(security, name), encoding="ascii")
            setattr(security, name, str(path))
        yield security
