"""The index of a precomputed distance matrix, which need not be symmetric.

scikit-learn grows clusters along the rows of the matrix, from the cores in row order. A row's label
is therefore that of its seed: the smallest core from which a path of cores leads to it.
"""

import numpy as np
import scipy.sparse

from dask_dbscan._kernels.duplicates import UniqueRows
from dask_dbscan._kernels.jit import jit
from dask_dbscan._spatial.index import NO_ROW, Components, NeighborIndex, NeighborLists
from dask_dbscan._utils.types import Rows, SparseRows

_BLOCK_ENTRIES = 1 << 22


class PrecomputedIndex(NeighborIndex):
    """A query is a row of distances with one column per indexed point."""

    def __init__(self, distances: Rows) -> None:
        self.distances = distances

    def find_components(
        self,
        reduced_radius: float,
        weights: np.ndarray | None = None,
        min_samples: float = 1,
        weight_threshold: float = 1,
        initial_weights: np.ndarray | None = None,
    ) -> Components:
        validate_distances(self.distances, self.distances.shape[0])
        graph = build_radius_graph(self.distances, reduced_radius, first_row=0)
        totals = sum_neighbor_weights(graph, weights)
        is_core = totals + (0 if initial_weights is None else initial_weights) >= min_samples
        seeds = propagate_seeds(graph, 0, is_core, initialize_seeds(is_core))
        labels = number_seeds(seeds)
        borders = np.flatnonzero(~is_core & (labels >= 0))
        return Components(
            np.where(is_core, labels, -1),
            np.unique(seeds[is_core]),
            np.array([borders, labels[borders]]),
        )

    def sum_weights_in_radius(
        self,
        queries: Rows,
        reduced_radius: float,
        weights: np.ndarray | None,
        weight_threshold: float,
    ) -> np.ndarray:
        return sum_neighbor_weights(build_radius_graph(queries, reduced_radius), weights)

    def find_components_in_radius(
        self, queries: Rows, reduced_radius: float, components: np.ndarray
    ) -> np.ndarray:
        rows, columns = build_radius_graph(queries, reduced_radius).nonzero()
        return np.array([rows, components[columns]])[:, components[columns] >= 0]

    def find_nearest(
        self, k: int, queries: Rows | None = None, reduced_radii: np.ndarray | None = None
    ) -> NeighborLists:
        if queries is None:
            validate_distances(self.distances, self.distances.shape[0])
        matrix = self.distances if queries is None else queries
        (n_rows, n_columns), last = matrix.shape, min(k, matrix.shape[1] - 1)
        lists = NeighborLists.create_empty(n_rows, k, reduced_radii)
        step = _BLOCK_ENTRIES // n_columns + 1 if isinstance(matrix, np.ndarray) else n_rows
        for start in range(0, n_rows, step):
            block = matrix[start : start + step]
            if isinstance(block, np.ndarray):
                rows, columns = np.nonzero(block <= np.partition(block, last)[:, last, None])
                values = block[rows, columns]
            else:
                entries = block.tocoo()
                rows, columns, values = entries.row, entries.col, entries.data
            rows = rows + start
            is_candidate = values <= lists.distances[rows, -1]
            if queries is None:
                is_candidate &= rows != columns
            order = np.lexsort((columns, values, rows))
            order = order[is_candidate[order]]
            ranks = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
            order, ranks = order[ranks < k], ranks[ranks < k]
            lists.distances[rows[order], ranks] = values[order]
            lists.indices[rows[order], ranks] = columns[order]
        return lists


def validate_distances(matrix: Rows, n_columns: int) -> None:
    if matrix.shape[1] != n_columns:
        raise ValueError(
            f"metric='precomputed' needs a distance to each of the {n_columns} rows, but X has "
            f"{matrix.shape[1]} columns. Pass a square matrix, or name the metric of the rows."
        )
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    if values.size and values.min() < 0:
        raise ValueError(
            "Negative values in data: metric='precomputed' takes distances, not similarities."
        )


def build_radius_graph(distances: Rows, radius: float, first_row: int | None = None) -> SparseRows:
    """The entries within `radius`, compared in the precision of the matrix.

    With `first_row`, the rows are the points from that index on. As in scikit-learn, an absent
    entry of the diagonal is then a zero, and a stored one counts like any other.
    """
    n_rows, radius = distances.shape[0], float(radius)
    if isinstance(distances, np.ndarray):
        step = _BLOCK_ENTRIES // distances.shape[1] + 1
        blocks = (distances[start : start + step] for start in range(0, n_rows or 1, step))
        return scipy.sparse.vstack([_compress(block <= radius) for block in blocks], format="csr")
    entries = (distances.data <= radius, distances.indices, distances.indptr)
    graph = scipy.sparse.csr_array(entries, distances.shape, copy=True)
    graph.eliminate_zeros()
    if first_row is None or not n_rows:
        return graph
    rows = np.flatnonzero(distances.diagonal(first_row) <= radius)
    diagonal = (np.ones(len(rows), bool), (rows, rows + first_row))
    return graph + scipy.sparse.csr_array(diagonal, graph.shape)


def _compress(mask: np.ndarray) -> SparseRows:
    flat_indices = np.flatnonzero(mask)
    offsets = np.searchsorted(flat_indices, np.arange(len(mask) + 1) * mask.shape[1])
    columns = (flat_indices % mask.shape[1]).astype(np.int32)
    entries = (np.ones(len(columns), bool), columns, offsets.astype(np.int32))
    return scipy.sparse.csr_array(entries, mask.shape)


def remove_duplicates(distances: Rows) -> tuple[UniqueRows, Rows]:
    """Merge the rows at distance 0. Also returns the distances among the remaining rows."""
    from scipy.sparse.csgraph import connected_components

    validate_distances(distances, distances.shape[0])
    unique = UniqueRows.from_ids(connected_components(build_radius_graph(distances, 0))[1])
    if len(unique.first_indices) == distances.shape[0]:
        return unique, distances
    matrix = distances[unique.first_indices][:, unique.first_indices]
    return unique, np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix


def sum_neighbor_weights(graph: SparseRows, weights: np.ndarray | None) -> np.ndarray:
    return np.diff(graph.indptr) if weights is None else graph @ weights


def initialize_seeds(is_core: np.ndarray) -> np.ndarray:
    return np.where(is_core, np.arange(len(is_core)), NO_ROW)


def propagate_seeds(
    graph: SparseRows, first_row: int, is_core: np.ndarray, seeds: np.ndarray
) -> np.ndarray:
    """Lower `seeds` along all paths through the rows of `graph`, which start at `first_row`."""
    seeds = seeds.copy()
    sources = first_row + np.flatnonzero(is_core[first_row : first_row + graph.shape[0]])
    sources = sources[seeds[sources].argsort()]
    _flood_fill(graph.indptr, graph.indices, first_row, is_core, sources, seeds)
    return seeds


def number_seeds(seeds: np.ndarray) -> np.ndarray:
    return np.where(seeds == NO_ROW, -1, np.unique(seeds, return_inverse=True)[1])


@jit
def _flood_fill(
    offsets: np.ndarray,
    columns: np.ndarray,
    first_row: int,
    is_core: np.ndarray,
    sources: np.ndarray,
    seeds: np.ndarray,
) -> None:
    n_rows = len(offsets) - 1
    stack, is_visited = np.empty(n_rows, np.int64), np.zeros(n_rows, np.bool_)
    for source in sources:  # Sorted by seed, so each row is visited once.
        if is_visited[source - first_row]:
            continue
        stack[0], top, is_visited[source - first_row] = source - first_row, 1, True
        while top:
            top -= 1
            for neighbor in columns[offsets[stack[top]] : offsets[stack[top] + 1]]:
                seeds[neighbor] = min(seeds[neighbor], seeds[source])
                row = neighbor - first_row
                if 0 <= row < n_rows and is_core[neighbor] and not is_visited[row]:
                    stack[top], is_visited[row] = row, True
                    top += 1
