"""The interface of a clustering algorithm: validated parameters, and one method per route."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dask_dbscan._algorithms.result import ClusteringResult
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._utils.types import Boxsize, Duration, MetricLike, MetricParameters, Rows
from dask_dbscan._utils.validation import validate_integer

if TYPE_CHECKING:
    from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks


@dataclass(frozen=True, kw_only=True)
class Algorithm(ABC):
    metric: MetricLike = "euclidean"
    p: float | None = None
    metric_params: MetricParameters | None = None
    boxsize: Boxsize | None = None
    time_eps: Duration | None = None
    min_cluster_size: int | None = None

    def __post_init__(self) -> None:
        if self.min_cluster_size is not None:
            validate_integer("min_cluster_size", self.min_cluster_size, 1)

    @property
    def neighbors_per_row(self) -> int:
        """The length of the neighbor list that a fit stores for each row."""
        return 0

    @abstractmethod
    def fit_in_memory(
        self, rows: Rows, weights: np.ndarray | None, geometry: Geometry, options: ExecutionOptions
    ) -> ClusteringResult: ...

    @abstractmethod
    def fit_tiled(
        self, blocks: DaskRowBlocks, geometry: Geometry, options: ExecutionOptions
    ) -> ClusteringResult:
        """Any weights are the column "sample_weight" of `blocks`."""
