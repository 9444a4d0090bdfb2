"""The parameters of kDDBSCAN, and its fit in memory."""

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from dask_dbscan._algorithms.base import Algorithm
from dask_dbscan._algorithms.cluster_sizes import remove_small_clusters
from dask_dbscan._algorithms.kddbscan import deviation
from dask_dbscan._algorithms.result import ClusteringResult, CoreModel
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import NO_ROW, QuerySpec
from dask_dbscan._spatial.rows import take_rows
from dask_dbscan._spatial.selection import build_index_with_warning
from dask_dbscan._utils.progress import Progress
from dask_dbscan._utils.types import Rows
from dask_dbscan._utils.validation import validate_integer, validate_neighbor_count

if TYPE_CHECKING:
    from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks


@dataclass(frozen=True, kw_only=True)
class KDDBSCANAlgorithm(Algorithm):
    n_neighbors: int = 10
    min_shared: int = 1
    alpha: float = np.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("n_neighbors", self.n_neighbors, 1)
        validate_integer("min_shared", self.min_shared, 0)
        if not isinstance(self.alpha, Real) or not float(self.alpha) >= 1:
            raise ValueError(f"alpha must be at least 1, or infinity; got {self.alpha!r}.")
        if self.min_shared >= self.n_neighbors:
            raise ValueError(
                f"min_shared must be less than n_neighbors; got min_shared={self.min_shared}, "
                f"n_neighbors={self.n_neighbors}."
            )

    @property
    def neighbors_per_row(self) -> int:
        return int(self.n_neighbors)

    def fit_in_memory(
        self, rows: Rows, weights: np.ndarray | None, geometry: Geometry, options: ExecutionOptions
    ) -> ClusteringResult:
        k, threads, progress = int(self.n_neighbors), options.threads, Progress(options.verbose)
        validate_neighbor_count("n_neighbors", k, rows.shape[0])
        with progress.track_phase("find neighbors"):
            unique, points = geometry.find_unique(geometry.embed(rows, None, 0, threads), threads)
            query = QuerySpec(n_neighbors=k)
            index = build_index_with_warning(points, geometry, query, threads, options.device)
            del points
            order, distances, neighbors = index.build_neighbor_graph(k)
            del index  # Lowers the peak memory.
        with progress.track_phase("link cores"):
            reduced_radii = distances[:, -1].copy()
            threads.map_ranges(
                len(order), lambda a, b: np.copyto(distances[a:b], geometry.restore(distances[a:b]))
            )
            duplicate_counts = np.bincount(unique.inverse_indices)[order]
            members, profile, is_duplicate_cluster = deviation.measure_neighborhoods(
                distances, neighbors, duplicate_counts, int(self.min_shared), threads
            )
            roots, _ = deviation.link_cores(
                distances, neighbors, members, profile, self.alpha, threads
            )
            is_clustered = deviation.find_clustered_cores(roots, is_duplicate_cluster)
            labels = _number_clusters(roots, is_clustered, order)
            labels = deviation.attach_borders(neighbors, members, labels)
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        row_positions, cores = (
            positions[unique.inverse_indices],
            np.flatnonzero(is_clustered[positions]),
        )
        labels, deviations = labels[row_positions], profile[row_positions, deviation.DEVIATION]
        is_core = deviations <= self.alpha
        if self.min_cluster_size is not None:
            was_noise, (labels, _) = (
                labels < 0,
                remove_small_clusters(labels, self.min_cluster_size),
            )
            is_core &= was_noise | (labels >= 0)
            cores = cores[labels[unique.first_indices[cores]] >= 0]
        core_rows = unique.first_indices[cores]
        model = CoreModel(geometry, None, None, labels[core_rows], reduced_radii[positions[cores]])
        if geometry.metric.is_precomputed:
            model = model._replace(columns=core_rows)
        else:
            model = model._replace(points=take_rows(rows, core_rows, threads))
        core_indices = np.flatnonzero(is_core)
        return ClusteringResult(
            labels, int(labels.max()) + 1, core_indices, model, None, deviations
        )

    def fit_tiled(
        self, blocks: DaskRowBlocks, geometry: Geometry, options: ExecutionOptions
    ) -> ClusteringResult:
        from dask_dbscan._algorithms.kddbscan.tiled import fit_tiled

        return fit_tiled(
            blocks,
            geometry,
            options,
            n_neighbors=int(self.n_neighbors),
            min_shared=int(self.min_shared),
            alpha=self.alpha,
            min_cluster_size=self.min_cluster_size,
        )


def _number_clusters(roots: np.ndarray, is_clustered: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Label the clustered cores, in order of the smallest row of each cluster."""
    first_rows = np.full(len(roots), NO_ROW)
    np.minimum.at(first_rows, roots[is_clustered], order[is_clustered])
    cluster_roots = np.flatnonzero(first_rows < NO_ROW)
    labels = np.full(len(roots), -1)
    labels[cluster_roots[first_rows[cluster_roots].argsort()]] = np.arange(len(cluster_roots))
    return labels[roots]
