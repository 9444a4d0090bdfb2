"""Density clustering for data of any size: exact DBSCAN, kDDBSCAN, federation and search."""

from importlib import import_module
from typing import TYPE_CHECKING

from dask_dbscan._persistence.migrations import register_released_modules

if TYPE_CHECKING:
    from dask_dbscan._algorithms.matching import match_labels
    from dask_dbscan._algorithms.neighbors.algorithm import k_distances
    from dask_dbscan._estimators.adaptive import AdaptiveDBSCAN
    from dask_dbscan._estimators.dbscan import DBSCAN, dbscan
    from dask_dbscan._estimators.kddbscan import KDDBSCAN
    from dask_dbscan._persistence.saved_models import load_model
    from dask_dbscan._report import (
        cluster_summary,
        plot_cluster_sizes,
        plot_clusters,
        plot_k_distances,
        plot_search_path,
        write_report,
    )
    from dask_dbscan._search import DRLSearch
    from dask_dbscan._utils.exceptions import QuadraticWorkWarning
    from dask_dbscan.federated import FederatedDBSCAN

__version__ = "0.3.0.dev0"

# Imported on first use, so that a program pays only for the modules that it needs.
_MODULE_OF_NAME = {
    "DBSCAN": "_estimators.dbscan",
    "dbscan": "_estimators.dbscan",
    "KDDBSCAN": "_estimators.kddbscan",
    "AdaptiveDBSCAN": "_estimators.adaptive",
    "FederatedDBSCAN": "federated",
    "DRLSearch": "_search",
    "QuadraticWorkWarning": "_utils.exceptions",
    "k_distances": "_algorithms.neighbors.algorithm",
    "match_labels": "_algorithms.matching",
    "load_model": "_persistence.saved_models",
    "cluster_summary": "_report",
    "plot_clusters": "_report",
    "plot_cluster_sizes": "_report",
    "plot_k_distances": "_report",
    "plot_search_path": "_report",
    "write_report": "_report",
}
__all__ = [
    "DBSCAN",
    "KDDBSCAN",
    "AdaptiveDBSCAN",
    "DRLSearch",
    "FederatedDBSCAN",
    "QuadraticWorkWarning",
    "cluster_summary",
    "dbscan",
    "k_distances",
    "load_model",
    "match_labels",
    "plot_cluster_sizes",
    "plot_clusters",
    "plot_k_distances",
    "plot_search_path",
    "write_report",
]


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


register_released_modules(__getattr__)
