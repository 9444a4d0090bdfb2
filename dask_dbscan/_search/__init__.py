"""Parameter search by deep reinforcement learning. Importing it does not import torch."""

from dask_dbscan._search.estimator import DRLSearch

__all__ = ["DRLSearch"]
