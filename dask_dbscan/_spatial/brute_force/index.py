"""The brute-force index, which compares blocks: for wide or sparse points, and for any metric.

Each pair is visited once. An edge between two points that are already known to be core is applied
at once; the few others are stored until all cores are known. Pairs in one component are skipped.
"""

import threading
from collections.abc import Callable, Iterable

import numpy as np

from dask_dbscan._kernels.jit import jit_no_refcount
from dask_dbscan._kernels.union_find import flatten, union_pairs
from dask_dbscan._spatial.brute_force.blocks import (
    Block,
    PairFinder,
    Pairs,
    is_one_component,
    make_block,
)
from dask_dbscan._spatial.index import NO_ROW, Components, NeighborIndex, NeighborLists
from dask_dbscan._spatial.neighbor_lists import insert_neighbor
from dask_dbscan._spatial.precision import validate_neighbor_distances
from dask_dbscan._utils.threads import SERIAL, Threads, limit_blas_threads
from dask_dbscan._utils.types import Rows

MAX_EDGES_PER_POINT = 32
MIN_EDGE_CAPACITY = 1 << 20


class BruteForceIndex[Prepared](NeighborIndex):
    def __init__(
        self, points: Rows, finder: PairFinder[Prepared], threads: Threads = SERIAL
    ) -> None:
        self.points, self.finder, self.threads = points, finder, threads
        self.n_points = points.shape[0]
        self.prepared = finder.prepare(points)
        self.slices = self._split_rows(self.n_points)

    def find_components(
        self,
        reduced_radius: float,
        weights: np.ndarray | None = None,
        min_samples: float = 1,
        weight_threshold: float = 1,
        initial_weights: np.ndarray | None = None,
    ) -> Components:
        weights = np.ones(self.n_points) if weights is None else weights
        totals = weights.copy() if initial_weights is None else initial_weights + weights
        parent = np.arange(self.n_points)
        edges = self._link_known_cores(reduced_radius, weights, weight_threshold, totals, parent)
        is_core, labels = totals >= min_samples, np.full(self.n_points, -1)
        cores, others = np.flatnonzero(is_core), np.flatnonzero(~is_core)
        if not len(cores):
            return Components(labels, cores, np.empty((2, 0), np.int64))
        if edges is None:  # Too many to store: search again, now that the cores are known.
            core_index = BruteForceIndex(self.points[cores], self.finder, self.threads)
            labels[cores], first_rows, _ = core_index.find_components(reduced_radius)
            borders = np.empty((2, 0), np.int64)
            if len(others):
                borders = core_index.find_components_in_radius(
                    self.points[others], reduced_radius, labels[cores]
                )
            borders[0] = others[borders[0]]
            return Components(labels, cores[first_rows], borders)
        union_pairs(parent, *np.ascontiguousarray(edges[:, is_core[edges].all(axis=0)]))
        flatten(parent, 0, self.n_points)
        first_rows, labels[cores] = np.unique(parent[cores], return_inverse=True)
        rows, neighbors = np.hstack([edges, edges[::-1]])
        is_border = ~is_core[rows] & is_core[neighbors]
        borders = np.array([rows[is_border], labels[neighbors[is_border]]])
        return Components(labels, first_rows, borders)

    def _link_known_cores(
        self,
        radius: float,
        weights: np.ndarray,
        weight_threshold: float,
        totals: np.ndarray,
        parent: np.ndarray,
    ) -> np.ndarray | None:
        """Update `totals` and `parent`. Returns the undecided edges, or None if too many."""
        stored_edges = [np.empty((2, 0), np.int64)]
        capacity = MAX_EDGES_PER_POINT * self.n_points + MIN_EDGE_CAPACITY

        def get_block(rows: slice) -> Block[Prepared]:
            flatten(parent, rows.start, rows.stop)
            return make_block(self.prepared, rows, radius, parent[rows].copy())

        def add_edges(pairs: Pairs) -> None:
            nonlocal capacity
            edges = np.array(pairs[:2])
            np.add.at(totals, edges.ravel(), weights[edges[::-1].ravel()])
            is_decided = (totals[edges] >= weight_threshold).all(axis=0)
            union_pairs(parent, edges[0, is_decided], edges[1, is_decided])
            capacity -= len(is_decided) - int(is_decided.sum())
            if capacity >= 0:
                stored_edges.append(edges[:, ~is_decided])

        self._visit_block_pairs(get_block, add_edges)
        return np.hstack(stored_edges) if capacity >= 0 else None

    def sum_weights_in_radius(
        self,
        queries: Rows,
        reduced_radius: float,
        weights: np.ndarray | None,
        weight_threshold: float,
    ) -> np.ndarray:
        prepared, totals = self.finder.prepare(queries), np.zeros(queries.shape[0])

        def sum_block(rows: slice) -> None:
            sums = totals[rows]
            for references in self._select_blocks(prepared, rows):
                if (sums >= weight_threshold).all():
                    return
                radii = np.where(sums < weight_threshold, reduced_radius, -np.inf)
                i, j, _ = self._find_pairs(make_block(prepared, rows, radii, -1), references)
                sums += np.bincount(
                    i - rows.start, None if weights is None else weights[j], len(sums)
                )

        self._map(sum_block, self._split_rows(len(totals)))
        return totals

    def find_components_in_radius(
        self, queries: Rows, reduced_radius: float, components: np.ndarray
    ) -> np.ndarray:
        prepared = self.finder.prepare(queries)

        def search_block(rows: slice) -> np.ndarray:
            last_components, keys = np.full(rows.stop - rows.start, -2), [np.empty(0, np.int64)]
            for references in self._select_blocks(prepared, rows):
                a = make_block(prepared, rows, reduced_radius, last_components)
                b = make_block(self.prepared, references, -np.inf, components[references])
                if not is_one_component(a, b):
                    i, j, _ = self.finder.find_pairs(a, b)
                    last_components[i] = candidates = b.components[j]
                    keys.append(np.unique((candidates * len(a.radii) + i)[candidates >= 0]))
            candidates, i = np.divmod(np.concatenate(keys), len(last_components))
            return np.array([i + rows.start, candidates])

        return np.hstack(self._map(search_block, self._split_rows(queries.shape[0])))

    def find_pairs_in_radius(self, queries: Rows, reduced_radius: float) -> np.ndarray | None:
        prepared, edges = self.finder.prepare(queries), [np.empty((2, 0), np.int64)]
        capacity = MAX_EDGES_PER_POINT * (self.n_points + queries.shape[0]) // 8
        with limit_blas_threads():
            for rows in self._split_rows(queries.shape[0]):
                block = make_block(prepared, rows, reduced_radius, -1)
                for references in self._select_blocks(prepared, rows):
                    edges.append(np.array(self._find_pairs(block, references)[:2]))
                    if (capacity := capacity - edges[-1].shape[1]) < 0:
                        return None
        return np.hstack(edges)

    def find_nearest(
        self, k: int, queries: Rows | None = None, reduced_radii: np.ndarray | None = None
    ) -> NeighborLists:
        points = self.points if queries is None else queries
        prepared = self.prepared if queries is None else self.finder.prepare(queries)
        n, slices = points.shape[0], self._split_rows(points.shape[0])
        lists = NeighborLists.create_empty(n, k, reduced_radii)

        def get_block(rows: slice) -> Block[Prepared]:
            radii = lists.distances[rows, -1].copy()
            radii[(radii == 0) & (lists.indices[rows, -1] != NO_ROW)] = -np.inf  # k duplicates
            components = np.arange(rows.start, rows.stop) if queries is None else -1
            return make_block(prepared, rows, radii, components)

        def search_block(rows: slice, reference_slices: list[slice]) -> None:
            for references in reference_slices:
                _insert_pairs(*lists, *self._find_pairs(get_block(rows), references))

        def insert_symmetric(pairs: Pairs) -> None:
            _insert_pairs(*lists, *pairs)
            _insert_pairs(*lists, pairs.b_indices, pairs.a_indices, pairs.distances)

        if reduced_radii is None:  # Bound the radii first, or a whole block would pass the filter.
            first_rows = [slice(0, min(self.n_points, 4 * k + 32))]
            self._map(lambda rows: search_block(rows, first_rows), slices)
            lists = NeighborLists.create_empty(n, k, lists.distances[:, -1])
        if queries is None:
            self._visit_block_pairs(get_block, insert_symmetric)
        else:
            self._map(lambda rows: search_block(rows, self._select_blocks(prepared, rows)), slices)
        validate_neighbor_distances(
            lists,
            self.finder.power,
            points.__getitem__,
            self.points.__getitem__,
            points,
            self.points,
        )
        return lists

    def _select_blocks(self, queries: Prepared, rows: slice) -> list[slice]:
        return self.finder.select_blocks(queries, rows, self.prepared, self.slices)

    def _find_pairs(self, queries: Block[Prepared], references: slice) -> Pairs:
        """The pairs within the radii of `queries`. Each reference is its own component."""
        components = np.arange(references.start, references.stop)
        return self._find_global_pairs(
            queries, make_block(self.prepared, references, -np.inf, components)
        )

    def _find_global_pairs(self, a: Block[Prepared], b: Block[Prepared]) -> Pairs:
        i, j, distances = self.finder.find_pairs(a, b)
        return Pairs(i + np.int64(a.rows.start), j + np.int64(b.rows.start), distances)

    def _visit_block_pairs(
        self, get_block: Callable[[slice], Block[Prepared]], consume: Callable[[Pairs], None]
    ) -> None:
        lock = threading.Lock()

        def visit_previous(rows: slice) -> None:
            for references in reversed(self._select_blocks(self.prepared, rows)):
                if references.start > rows.start:
                    continue
                a = get_block(rows)
                b = a if references == rows else get_block(references)
                if not is_one_component(a, b):
                    pairs = self._find_global_pairs(a, b)
                    with lock:
                        consume(pairs)

        self._map(visit_previous, self.slices)

    def _map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with limit_blas_threads():
            return self.threads.map(function, items)

    def _split_rows(self, n: int) -> list[slice]:
        size = min(self.finder.block_size, max(128, n // (4 * self.threads.count)))
        return [slice(start, min(n, start + size)) for start in range(0, n, size)]


@jit_no_refcount
def _insert_pairs(
    distances: np.ndarray,
    neighbors: np.ndarray,
    queries: np.ndarray,
    rows: np.ndarray,
    pair_distances: np.ndarray,
) -> None:
    for pair in range(len(queries)):
        insert_neighbor(distances, neighbors, queries[pair], pair_distances[pair], rows[pair])
