"""Starts a cluster locally, on Kubernetes, or of any class that a cluster file names."""

import importlib
import logging
from collections.abc import Callable
from contextlib import ExitStack
from http import HTTPStatus
from types import ModuleType

import dask
from distributed import LocalCluster
from distributed.deploy import Cluster

type Specification = dict[str, object]
type StartedCluster = tuple[Cluster, int]  # with the requested number of workers

# By default Dask serves the dashboard, which has no authentication, on every interface.
LOOPBACK_DASHBOARD = "127.0.0.1:0"


def get_section(specification: Specification, key: str) -> Specification:
    """The mapping under `key`, or an empty one if the key is absent or null."""
    section = specification.get(key) or {}
    if not isinstance(section, dict):
        raise ValueError(f"{key!r} in the cluster file must be a mapping; got {section!r}.")
    return section


def start_local(
    options: Specification,
    worker_count: int | None,
    memory_limit: str | int | None,
    stack: ExitStack,
) -> StartedCluster:
    overrides = {"n_workers": worker_count, "memory_limit": memory_limit}
    options = {
        "host": "127.0.0.1",
        "dashboard_address": LOOPBACK_DASHBOARD,
        # Every account on this machine can reach 127.0.0.1, and could run code through the port.
        "security": None if "protocol" in options else True,
        "silence_logs": logging.ERROR,
        **options,
        **{name: value for name, value in overrides.items() if value is not None},
    }
    cluster = stack.enter_context(create_cluster(LocalCluster, **options))
    return cluster, len(cluster.worker_spec)


def start_kubernetes(
    manifest: Specification, worker_count: int | None, stack: ExitStack
) -> StartedCluster:
    """Create the DaskCluster. One of the same name belongs to another run and is never deleted."""
    metadata = get_section(manifest, "metadata")
    worker_group = get_section(get_section(manifest, "spec"), "worker")
    if not (metadata and worker_group):
        raise ValueError("A DaskCluster manifest needs metadata and spec.worker.")
    operator = _import_launcher("dask_kubernetes.operator.kubecluster.kubecluster")
    worker_group["replicas"] = replicas = worker_count or int(str(worker_group.get("replicas", 1)))
    # At exit, dask-kubernetes deletes the resource of every instance with shutdown_on_close set,
    # even if its constructor raised. None becomes True only after the name was found unused.
    try:
        with dask.config.set({"kubernetes.shutdown-on-close": None}):
            cluster = operator.KubeCluster(
                custom_cluster_spec=manifest,
                namespace=metadata.get("namespace"),
                create_mode=operator.CreateMode.CREATE_ONLY,
                port_forward_cluster_ip=True,
                quiet=True,
            )
    except Exception as error:
        # A concurrent run can still take the name between that check and the creation.
        if getattr(getattr(error, "response", None), "status_code", None) == HTTPStatus.CONFLICT:
            for instance in operator.KubeCluster._instances:
                if instance._custom_cluster_spec is manifest:
                    instance.shutdown_on_close = False
        raise
    return stack.enter_context(cluster), replicas


def start_class(
    specification: Specification, worker_count: int | None, stack: ExitStack
) -> StartedCluster:
    module_name, class_name = str(specification["module"]), str(specification["class"])
    cluster_class = getattr(_import_launcher(module_name), class_name, None)
    if not (isinstance(cluster_class, type) and issubclass(cluster_class, Cluster)):
        raise ValueError(f"{module_name}.{class_name} is not a Dask cluster class.")
    arguments, options = specification.get("args") or [], get_section(specification, "kwargs")
    if not isinstance(arguments, list):
        raise ValueError(f"'args' in the cluster file must be a list; got {arguments!r}.")
    if worker_count is not None:
        options["n_workers"] = worker_count
    cluster = stack.enter_context(create_cluster(cluster_class, *arguments, **options))
    return cluster, int(str(options.get("n_workers") or 1))


def _import_launcher(module_name: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This cluster file needs {module_name}: {error}. Install the package that provides it."
        ) from error


def create_cluster[T](cluster_class: Callable[..., T], *arguments: object, **options: object) -> T:
    """Call a cluster's constructor, whose errors nearly always come from the user's settings."""
    try:
        return cluster_class(*arguments, **options)
    except (TypeError, RuntimeError) as error:
        cause = error.__cause__ or error
        raise ValueError(
            f"{cluster_class.__name__} did not start. Check its settings: {cause}"
        ) from error
