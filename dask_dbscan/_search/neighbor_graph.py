"""The nearest-neighbor graph of the sampled rows, and the density estimates derived from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dask_dbscan._algorithms.neighbors.algorithm import find_nearest_points
from dask_dbscan._estimators.dbscan import DBSCAN
from dask_dbscan._estimators.kddbscan import KDDBSCAN
from dask_dbscan._kernels.graph_cuts import find_density_modes
from dask_dbscan._spatial.geometry import Geometry, resolve_geometry
from dask_dbscan._utils.threads import Threads
from dask_dbscan._utils.types import Rows

type Clusterer = DBSCAN | KDDBSCAN
MIN_NEIGHBORS, MAX_NEIGHBORS = 24, 128
MAX_EDGES = 3_200_000  # above 25,000 rows, the number of neighbors decreases to MIN_NEIGHBORS
N_CLOSE_NEIGHBORS = 8  # these determine whether a row is on the boundary of its cluster
MIN_INFORMATIVE_LENGTH = 4


class Density(NamedTuple):
    log_density: np.ndarray
    order: np.ndarray  # row indices by descending density

    def drop_sparse_rows(self) -> Density:
        """Keep the rows above Otsu's threshold, which minimizes the variance within both sides."""
        values, counts = self.log_density[self.order[::-1]], np.arange(1, len(self.order) + 1)
        variance = np.cumsum(values - values.mean()) ** 2 / (counts * (len(values) - counts + 1))
        return Density(self.log_density, self.order[: np.sum(values >= values[variance.argmax()])])


@dataclass(frozen=True)
class NeighborGraph:
    """If groups or times exclude too many rows, a list ends in its own row at infinite distance."""

    rows: Rows  # unique, with their keys
    weights: np.ndarray  # the number of duplicates of each
    inverse_indices: np.ndarray  # of each sampled row in `rows`
    distances: np.ndarray
    indices: np.ndarray
    is_directed: bool  # a sparse distance matrix may store a pair in one direction only
    geometry: Geometry

    @property
    def n_features(self) -> int:
        return self.rows.shape[1] - self.geometry.n_keys

    @cached_property
    def list_lengths(self) -> np.ndarray:
        """The number of entries in each list that are not excluded by keys."""
        if not self.geometry.n_keys:
            return np.full(len(self.weights), self.distances.shape[1])
        return np.isfinite(self.distances).sum(axis=1)

    @cached_property
    def is_informative(self) -> np.ndarray:
        """The rows that have enough neighbors to measure a density; all rows if hardly any has."""
        mask = self.list_lengths >= MIN_INFORMATIVE_LENGTH
        return mask | (mask.mean() < 0.01)

    @cached_property
    def typical_length(self) -> int:
        """The length of the longer lists, which limits the ranks that the search uses."""
        return max(1, int(np.quantile(self.list_lengths[self.is_informative], 0.9)))

    @cached_property
    def clipped_weights(self) -> np.ndarray:
        """Limits the influence of a few very frequent rows, such as a sentinel for missing data."""
        return self.weights.clip(max=np.quantile(self.weights, 0.98, method="lower"))

    @cached_property
    def distance_range(self) -> tuple[float, float]:
        """The minimum and maximum of the positive, finite distances."""
        if not (mask := (self.distances > 0) & np.isfinite(self.distances)).any():
            return 1.0, 1.0
        minimum = self.distances.min(where=mask, initial=np.inf)
        return float(minimum), float(self.distances.max(where=mask, initial=0))

    @cached_property
    def intrinsic_dimension(self) -> float:
        """The exponent with which the number of neighbors grows with the radius."""
        k = min(16, self.typical_length) if self.geometry.n_keys else 16
        ratios = self.get_k_distances(k) / self.get_k_distances(max(1, k // 4))
        ratios = ratios[self.list_lengths >= min(k, self.list_lengths.max())]
        growth = np.mean(np.log(ratios))
        return float(np.log(4) / np.clip(growth, 0.04, 1.4))

    @cached_property
    def _cumulative_weights(self) -> np.ndarray:
        return self.weights.take(self.indices).cumsum(axis=1) + self.weights[:, None]

    def wrap_features(self) -> np.ndarray:
        """The coordinates of dense rows under a Minkowski metric, within any periodic box."""
        return np.asarray(self.geometry.get_features(self.geometry.embed(self.rows)))

    def get_k_distances(self, k: int) -> np.ndarray:
        """Each row's distance to its k-th (or last) neighbor, clipped to `distance_range`."""
        return self.distances[:, min(k, self.distances.shape[1]) - 1].clip(*self.distance_range)

    def compute_core_radii(self, min_samples: int) -> np.ndarray:
        """The radii at which rows are core and have a neighbor, sorted and repeated by weight.

        Rows whose keys allow too few neighbors are omitted, unless that applies to all.
        """
        if self.clipped_weights.max() == 1:
            ranks = np.full(
                len(self.weights), np.clip(min_samples - 1, 1, self.distances.shape[1]) - 1
            )
            listed_weight = self.distances.shape[1] + 1
        else:
            ranks = (self._cumulative_weights[:, :-1] < min_samples).sum(axis=1)
            listed_weight = self._cumulative_weights[:, -1]
        radii = self.distances[np.arange(len(ranks)), ranks].clip(*self.distance_range)
        extrapolation = np.maximum(1, min_samples / listed_weight) ** (1 / self.intrinsic_dimension)
        counts = self.clipped_weights * (self.is_informative & (ranks < self.list_lengths))
        counts = counts if counts.any() else self.clipped_weights
        return np.sort(np.repeat(radii * extrapolation, counts))

    def estimate_log_density(self, k: int) -> np.ndarray:
        k = max(1, min(k, self.typical_length, len(self.weights) // 4))
        outer, inner = (np.log(self.get_k_distances(rank)) for rank in (k, (2 * k + 2) // 3))
        neighbors = self.indices[:, : min(k, N_CLOSE_NEIGHBORS)]
        log_weights = np.log(self.weights + self.weights.take(neighbors).sum(axis=1))
        return log_weights - self.intrinsic_dimension * ((outer + inner) / 2)

    def sort_by_density(self, k: int) -> Density:
        log_density = self.estimate_log_density(k)
        return Density(log_density, np.argsort(-log_density, kind="stable"))

    def label_modes(self, density: Density, n_neighbors: int, prominence: float) -> np.ndarray:
        """Number the density modes from 0. Rows that `density` omits form one more class."""
        modes = find_density_modes(self.indices, *density, n_neighbors, prominence) + 1
        return (np.cumsum(np.bincount(modes) > 0) - 1)[modes]


def resolve_estimator_geometry(estimator: Clusterer) -> Geometry:
    """The geometry of rows that have no keys and no column names."""
    parameters = (estimator.metric, estimator.p, estimator.metric_params)
    return resolve_geometry(*parameters, boxsize=estimator.boxsize)


def build_graph(
    rows: Rows, estimator: Clusterer, geometry: Geometry | None = None
) -> NeighborGraph:
    """Duplicates become weights, because they would otherwise fill each other's neighbor lists."""
    geometry, threads = geometry or resolve_estimator_geometry(estimator), Threads(estimator.n_jobs)
    unique, rows = geometry.find_unique(rows)
    n_rows = rows.shape[0]
    distances, indices = np.full((1, 1), np.inf), np.zeros((1, 1), np.int64)
    if k := min(n_rows - 1, int(np.clip(MAX_EDGES // n_rows, MIN_NEIGHBORS, MAX_NEIGHBORS))):
        points = geometry.embed(rows, None, 0, threads)
        distances, indices = find_nearest_points(points, k, geometry, threads)
    weights, indices = np.bincount(unique.inverse_indices), indices.astype(np.int32)
    if geometry.n_keys:
        np.copyto(indices, np.arange(n_rows)[:, None], where=np.isinf(distances))
    is_directed = geometry.metric.is_precomputed and not isinstance(rows, np.ndarray)
    return NeighborGraph(
        rows, weights, unique.inverse_indices, distances, indices, is_directed, geometry
    )
