"""The parameters of DBSCAN, and its fit in memory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dask_dbscan._algorithms.base import Algorithm
from dask_dbscan._algorithms.cluster_sizes import remove_small_clusters
from dask_dbscan._algorithms.result import ClusteringResult, CoreModel
from dask_dbscan._algorithms.weights import (
    get_weight_threshold,
    quantize_weights,
    validate_nonzero_weights,
)
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import QuerySpec, assign_min_labels
from dask_dbscan._spatial.rows import take_rows
from dask_dbscan._spatial.selection import build_index_with_warning
from dask_dbscan._utils.progress import Progress
from dask_dbscan._utils.types import Rows
from dask_dbscan._utils.validation import validate_integer, validate_positive

if TYPE_CHECKING:
    from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks


@dataclass(frozen=True, kw_only=True)
class DBSCANAlgorithm(Algorithm):
    eps: float = 0.5
    min_samples: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_positive("eps", self.eps)
        validate_integer("min_samples", self.min_samples, 1)

    def fit_in_memory(
        self, rows: Rows, weights: np.ndarray | None, geometry: Geometry, options: ExecutionOptions
    ) -> ClusteringResult:
        eps, threads, progress = float(self.eps), options.threads, Progress(options.verbose)
        if weights is not None:
            validate_nonzero_weights(bool(weights.any()))
            weights = quantize_weights(weights, self.min_samples)
        threshold = get_weight_threshold(
            self.min_samples, weights is not None and weights.min() < 0
        )
        with progress.track_phase("index rows"):
            points, query = geometry.embed(rows, eps, 0, threads), QuerySpec(eps, threshold)
            index = build_index_with_warning(points, geometry, query, threads, options.device)
            del points
        with progress.track_phase("find and link cores"):
            labels, first_rows, borders = index.find_components(
                geometry.reduce(eps), weights, self.min_samples, threshold
            )
        del index  # Lowers the peak memory.
        cores, n_clusters = np.flatnonzero(labels >= 0), len(first_rows)
        labels = assign_min_labels(labels, *borders)
        del borders
        if self.min_cluster_size is not None:
            labels, n_clusters = remove_small_clusters(labels, self.min_cluster_size, weights)
            cores = cores[labels[cores] >= 0]
        core_rows = take_rows(rows, cores, threads)
        model = CoreModel(geometry, eps, core_rows, labels, label_indices=cores)
        if geometry.metric.is_precomputed:
            model = model._replace(points=None, columns=cores)
        return ClusteringResult(labels, n_clusters, cores, model, core_rows)

    def fit_tiled(
        self, blocks: DaskRowBlocks, geometry: Geometry, options: ExecutionOptions
    ) -> ClusteringResult:
        from dask_dbscan._algorithms.dbscan import tiled, tiled_precomputed

        return (tiled_precomputed if geometry.metric.is_precomputed else tiled).fit_tiled(
            blocks,
            geometry,
            options,
            eps=float(self.eps),
            min_samples=int(self.min_samples),
            min_cluster_size=self.min_cluster_size,
        )
