"""Federated clustering under differential privacy."""

from dask_dbscan.federated._estimator import FederatedDBSCAN
from dask_dbscan.federated._plan import TooFewRowsError

__all__ = ["FederatedDBSCAN", "TooFewRowsError"]
