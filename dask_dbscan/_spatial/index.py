"""The protocol of a neighbor index, and its result types. All distances here are reduced."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from dask_dbscan._utils.types import Rows

NO_ROW = np.iinfo(np.int64).max  # pads a neighbor list, and sorts after every row index


class QuerySpec(NamedTuple):
    """The queries that an index is built for. It selects the back end, and changes no result."""

    radius: float | None = None  # not reduced; None for nearest neighbors
    weight_threshold: float = np.inf  # sums of weights may stop here
    n_neighbors: int | None = None


class Components(NamedTuple):
    """DBSCAN on one set of points, before each border point selects one of its components."""

    labels: np.ndarray  # per point, its component; -1 unless it is core
    first_rows: np.ndarray  # per component, its smallest core row; ascending
    borders: np.ndarray  # (2, n_pairs): a non-core point, and a component within the radius


class NeighborLists(NamedTuple):
    distances: np.ndarray  # (n_queries, k), ascending
    indices: np.ndarray  # (n_queries, k), padded with NO_ROW

    @classmethod
    def create_empty(cls, n: int, k: int, radii: np.ndarray | None = None) -> NeighborLists:
        distances = np.full((n, k), np.inf if radii is None else radii[:, None])
        return cls(distances, np.full((n, k), NO_ROW))


class NeighborGraph(NamedTuple):
    """Neighbor lists in a cache-friendly order of the points, with indices into that order."""

    order: np.ndarray
    distances: np.ndarray
    indices: np.ndarray  # padded with -1


class NeighborIndex(ABC):
    """Queries on a fixed, non-empty set of points. `weights=None` means all ones."""

    @abstractmethod
    def find_components(
        self,
        reduced_radius: float,
        weights: np.ndarray | None = None,
        min_samples: float = 1,
        weight_threshold: float = 1,
        initial_weights: np.ndarray | None = None,
    ) -> Components:
        """Connect the points whose neighbors, plus `initial_weights`, weigh `min_samples`."""

    @abstractmethod
    def sum_weights_in_radius(
        self,
        queries: Rows,
        reduced_radius: float,
        weights: np.ndarray | None,
        weight_threshold: float,
    ) -> np.ndarray:
        """The weight of each query's neighbors. A sum may stop at `weight_threshold`."""

    @abstractmethod
    def find_components_in_radius(
        self, queries: Rows, reduced_radius: float, components: np.ndarray
    ) -> np.ndarray:
        """The (query, component) pairs within the radius, as (2, n_pairs), with duplicates.

        `components` has an id per indexed point, or -1 for a point to ignore.
        """

    @abstractmethod
    def find_nearest(
        self, k: int, queries: Rows | None = None, reduced_radii: np.ndarray | None = None
    ) -> NeighborLists:
        """The k nearest points within `reduced_radii`; without `queries`, of each indexed point.

        A point is not its own neighbor. Ties go to the smaller index, except among more than k
        duplicates of the query.
        """

    def find_pairs_in_radius(self, queries: Rows, reduced_radius: float) -> np.ndarray | None:
        """All (query, point) pairs within the radius, if storing them is cheaper than a search."""
        return None

    def build_neighbor_graph(self, k: int) -> NeighborGraph:
        distances, indices = self.find_nearest(k)
        indices[indices == NO_ROW] = -1
        return NeighborGraph(np.arange(len(distances)), distances, indices)


def assign_min_labels(labels: np.ndarray, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Replace the -1 of each of `rows` in `labels` by the smallest of its `candidates`."""
    unsigned = np.dtype(f"u{labels.itemsize}")  # makes -1 the largest value
    np.minimum.at(labels.view(unsigned), rows, candidates.astype(unsigned))
    return labels
