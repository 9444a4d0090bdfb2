"""The k-d tree index: calls the kernels in order, on threads."""

from functools import partial

import numpy as np

from dask_dbscan._spatial.distances import mark_near_faces
from dask_dbscan._spatial.index import (
    NO_ROW,
    Components,
    NeighborGraph,
    NeighborIndex,
    NeighborLists,
)
from dask_dbscan._spatial.kdtree import linking, range_queries
from dask_dbscan._spatial.kdtree.build import LEAF_SIZE, LEFT, START, STOP, Tree, build_tree
from dask_dbscan._spatial.kdtree.nearest import allocate_buffers, update_neighbor_lists
from dask_dbscan._spatial.norms import MAX_RADIUS, MinkowskiNorm, count_key_axes
from dask_dbscan._spatial.precision import validate_neighbor_distances
from dask_dbscan._utils.threads import SERIAL, Threads

_PROBED_LEAVES = 24
_MAX_WRAPPING_PARTS = 64


class KDTreeIndex(NeighborIndex):
    """The index for dense points under any Minkowski norm."""

    def __init__(
        self,
        points: np.ndarray,
        norm: MinkowskiNorm,
        threads: Threads = SERIAL,
        scales: np.ndarray | None = None,
    ) -> None:
        self.norm, self.threads = norm, threads
        self.open_norm = norm._replace(periods=None)  # faster where it applies
        self.scales = np.ones(points.shape[1]) if scales is None else scales
        self.tree = self._build_tree(points)
        # Points that keys exclude are at an infinite distance, which no radius may reach.
        self.max_radius = MAX_RADIUS if count_key_axes(norm) else np.inf
        # Fewer leaves than this are processed before another thread has started.
        self._min_leaves = max(4, 2048 // points.shape[1] ** 2)

    def find_components(
        self,
        reduced_radius: float,
        weights: np.ndarray | None = None,
        min_samples: float = 1,
        weight_threshold: float = 1,
        initial_weights: np.ndarray | None = None,
    ) -> Components:
        tree, radius, n = self.tree, float(reduced_radius), len(self.tree.order)
        totals = np.zeros(n) if initial_weights is None else initial_weights.take(tree.order)
        self._sum_weights(tree, radius, weights, weight_threshold, totals)
        core_masks = self._mask_leaves(totals, min_samples)
        # An unweighted total of 1 is an isolated point, which cannot be a border.
        border_masks = self._mask_leaves(totals, 2 if weights is None else -np.inf) & ~core_masks
        buffer = totals.view(np.int64)  # `totals` is not read again, so reuse its memory.
        components = self._link_cores(radius, core_masks, buffer)
        first_rows = buffer[: linking.number_components(components, tree.order, buffer)].copy()
        component_order = np.argsort(first_rows)
        ranks = np.full(len(first_rows) + 1, -1)
        ranks[component_order + 1] = np.arange(len(first_rows))
        borders = self._find_neighbor_components(tree, radius, border_masks, components)
        for pairs in borders:
            pairs[1] = ranks[1:][pairs[1]]
        self._scatter_labels(components, ranks, buffer)
        del components  # Lowers the peak memory while the borders are concatenated.
        return Components(buffer, first_rows[component_order], np.hstack(borders))

    def sum_weights_in_radius(
        self,
        queries: np.ndarray,
        reduced_radius: float,
        weights: np.ndarray | None,
        weight_threshold: float,
    ) -> np.ndarray:
        query_tree, totals = self._build_tree(queries), np.zeros(len(queries))
        self._sum_weights(query_tree, float(reduced_radius), weights, weight_threshold, totals)
        return _restore_order(query_tree, totals)

    def find_components_in_radius(
        self, queries: np.ndarray, reduced_radius: float, components: np.ndarray
    ) -> np.ndarray:
        query_tree = self._build_tree(queries)
        leaves = query_tree.nodes[: query_tree.n_leaves]
        masks, components = (
            (1 << (leaves[:, STOP] - leaves[:, START])) - 1,
            components[self.tree.order],
        )
        return np.hstack(
            self._find_neighbor_components(query_tree, float(reduced_radius), masks, components)
        )

    def find_nearest(
        self, k: int, queries: np.ndarray | None = None, reduced_radii: np.ndarray | None = None
    ) -> NeighborLists:
        query_tree = self.tree if queries is None else self._build_tree(queries)
        radii = (
            None
            if reduced_radii is None
            else reduced_radii[query_tree.order].clip(max=self.max_radius)
        )
        lists = self._search_nearest(query_tree, k, radii)
        return NeighborLists(*self.threads.map(lambda a: _restore_order(query_tree, a), lists))

    def build_neighbor_graph(self, k: int) -> NeighborGraph:
        order = self.tree.order
        distances, indices = self._search_nearest(self.tree, k, None)
        positions = np.full(len(order) + 1, -1)
        positions[order] = np.arange(len(order))
        self.threads.map_ranges(
            len(order), lambda a, b: positions.take(indices[a:b], out=indices[a:b], mode="clip")
        )
        return NeighborGraph(order, distances, indices)

    def find_dense_points(
        self, reduced_radius: float, weights: np.ndarray | None, min_weight: float
    ) -> np.ndarray:
        """The mask of the points in a node of at least `min_weight` and at most that diameter."""
        tree = self.tree
        is_dense = self._sum_node_weights(weights)[1] >= min_weight
        nodes = tree.nodes[is_dense & (tree.diameters <= reduced_radius)]
        starts, stops = (
            np.bincount(nodes[:, column], minlength=len(tree.order) + 1) for column in (START, STOP)
        )
        return _restore_order(tree, np.cumsum(starts - stops)[:-1] > 0)

    def is_selective(
        self, reduced_radius: float, weight_threshold: float, k: int | None, max_comparisons: float
    ) -> bool:
        """Whether a query is compared with at most `max_comparisons` points, on sampled leaves."""
        tree, n = self.tree, len(self.tree.order)
        leaves = np.unique(np.linspace(0, tree.n_leaves - 1, _PROBED_LEAVES).astype(np.int64))
        n_queries = (tree.nodes[leaves, STOP] - tree.nodes[leaves, START]).sum()
        work, totals, lists = 0, np.zeros(n), _allocate_lists(n, k or 1)
        for leaf in leaves[:, None]:
            if k is None:
                work += self._sum_weights(
                    tree, reduced_radius, None, weight_threshold, totals, leaf
                )
            else:
                work += self._update_lists(tree, lists, None, leaf)
            if work / n_queries * n / tree.n_leaves > max_comparisons:
                return False
        return True

    def _build_tree(self, points: np.ndarray) -> Tree:
        return build_tree(points, self.norm, self.scales, self.threads)

    def _allocate_stack(self) -> np.ndarray:
        return np.empty(4 * self.tree.depth + LEAF_SIZE + 4, np.int64)

    def _sum_node_weights(self, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The weights by position and by node."""
        weights = np.empty(0) if weights is None else weights[self.tree.order]
        node_weights = np.empty(len(self.tree.nodes))
        range_queries.sum_node_weights(self.tree, weights, node_weights)
        return weights, node_weights

    def _mask_leaves(self, totals: np.ndarray, min_total: float) -> np.ndarray:
        masks = np.empty(self.tree.n_leaves, np.int64)
        linking.mask_leaves(self.tree, totals, float(min_total), masks)
        return masks

    def _scatter_labels(self, components: np.ndarray, ranks: np.ndarray, out: np.ndarray) -> None:
        order = self.tree.order
        self.threads.map_ranges(
            len(order), lambda a, b: linking.scatter_labels(components[a:b], order[a:b], ranks, out)
        )

    def _sum_weights(
        self,
        queries: Tree,
        radius: float,
        weights: np.ndarray | None,
        weight_threshold: float,
        totals: np.ndarray,
        leaves: np.ndarray | None = None,
    ) -> int:
        references = (radius, self.tree, *self._sum_node_weights(weights), queries)
        is_same_tree, threshold = queries is self.tree, float(weight_threshold)

        def sum_leaves(norm: MinkowskiNorm, selected: np.ndarray) -> int:
            def sum_range(a: int, b: int) -> int:
                stack = self._allocate_stack()
                return range_queries.sum_neighbor_weights(
                    norm, *references, is_same_tree, selected[a:b], threshold, totals, stack
                )

            return sum(self.threads.map_ranges(len(selected), sum_range, self._min_leaves))

        if leaves is not None:
            return sum_leaves(self.norm, leaves)
        return sum(sum_leaves(*item) for item in self._assign_norms(queries, radius))

    def _assign_norms(self, queries: Tree, radius: float) -> list[tuple[MinkowskiNorm, np.ndarray]]:
        """The query leaves of each norm. Far from the faces of a periodic box, no pair wraps."""
        if (periods := self.norm.periods) is None:
            return [(self.norm, np.arange(queries.n_leaves))]
        corners = queries.boxes[: queries.n_leaves].reshape(-1, len(queries.columns))
        faces = np.array([np.where(periods < np.inf, 0, -np.inf), periods])
        is_near = np.empty(len(corners), bool)
        mark_near_faces(self.norm, corners, faces, np.array([radius]), is_near)
        may_wrap = is_near[::2] | is_near[1::2]
        return [(self.open_norm, np.flatnonzero(~may_wrap)), (self.norm, np.flatnonzero(may_wrap))]

    def _may_wrap(self, node: int) -> bool:
        """Whether a node spans over half a period, so that a distance within it may wrap."""
        if (periods := self.norm.periods) is None:
            return False
        low, high = self.tree.boxes[node].reshape(2, -1)[:, : len(periods)]
        return bool((high - low > periods / 2).any())

    def _search_nearest(self, queries: Tree, k: int, radii: np.ndarray | None) -> NeighborLists:
        """The neighbor lists by query position."""
        lists = _allocate_lists(len(queries.order), k)
        self._update_lists(queries, lists, radii, np.arange(queries.n_leaves))
        if self.max_radius < np.inf:
            lists.distances[lists.indices == NO_ROW] = np.inf
        validate_neighbor_distances(
            lists,
            self.norm.power,
            lambda positions: queries.columns.T[positions],
            lambda rows: self.tree.columns.T[np.argsort(self.tree.order)[rows]],
            self.tree.columns,
            queries.columns,
        )
        return lists

    def _update_lists(
        self, queries: Tree, lists: NeighborLists, radii: np.ndarray | None, leaves: np.ndarray
    ) -> int:
        trees = (self.norm, self.tree, queries, queries is self.tree)

        def search_range(a: int, b: int) -> int:
            rows = slice(queries.nodes[leaves[a], START], queries.nodes[leaves[b - 1], STOP])
            lists.distances[rows] = self.max_radius if radii is None else radii[rows, None]
            lists.indices[rows] = NO_ROW
            stack = self._allocate_stack()
            return update_neighbor_lists(*trees, leaves[a:b], *lists, stack, *allocate_buffers())

        return sum(self.threads.map_ranges(len(leaves), search_range, self._min_leaves))

    def _link_cores(self, radius: float, core_masks: np.ndarray, buffer: np.ndarray) -> np.ndarray:
        """The union-find parents of the cores: linked within subtrees, and then between them."""
        tree = self.tree
        representatives = np.full(len(tree.nodes), range_queries.MANY_COMPONENTS)
        forest = linking.Forest(core_masks, np.empty_like(tree.order), buffer, representatives)
        state, subtrees = (radius, tree, forest), self._select_subtrees()
        leaf_starts = tree.nodes[: tree.n_leaves, START].copy()

        def link_pairs(norm: MinkowskiNorm, pairs: np.ndarray) -> None:
            linking.link_node_pairs(
                norm, *state, np.ascontiguousarray(pairs), self._allocate_stack()
            )

        def link_subtree(root: int) -> None:
            first, last = np.searchsorted(leaf_starts, tree.nodes[root, :LEFT])
            norm = self.norm if self._may_wrap(root) else self.open_norm
            linking.link_within_leaves(norm, *state, first, last)
            link_pairs(norm, tree.nodes[root - (last - first) + 2 : root + 1, LEFT:])

        def link_to_previous(index: int) -> None:
            link_pairs(
                self.norm, np.column_stack([subtrees[index - 1 :: -1], [subtrees[index]] * index])
            )

        self.threads.map(link_subtree, subtrees)
        self.threads.map(link_to_previous, range(1, len(subtrees)))
        return forest.parent

    def _select_subtrees(self) -> list[int]:
        """Nodes that cover the positions in order, small enough to balance among the threads."""
        tree = self.tree
        n_ranges = len(self.threads.split_range(tree.n_leaves, self._min_leaves))
        subtrees, pending = [], [len(tree.nodes) - 1]
        while pending:
            node = pending.pop()
            start, stop, left, right = tree.nodes[node].tolist()
            n_parts = max(n_ranges, _MAX_WRAPPING_PARTS) if self._may_wrap(node) else n_ranges
            if node < tree.n_leaves or stop - start <= 1.5 * len(tree.order) / n_parts:
                subtrees.append(node)
            else:
                pending += [right, left]
        return subtrees

    def _find_neighbor_components(
        self, queries: Tree, radius: float, query_masks: np.ndarray, components: np.ndarray
    ) -> list[np.ndarray]:
        dtype = np.int32 if max(len(queries.order), components.max()) < 2**31 else np.int64
        node_components = np.empty(len(self.tree.nodes), np.int64)
        member_masks = np.empty(self.tree.n_leaves, np.int64)
        range_queries.summarize_components(self.tree, components, node_components, member_masks)
        references = (radius, self.tree, components, node_components, member_masks, queries)

        def search_range(norm: MinkowskiNorm, leaves: np.ndarray, a: int, b: int) -> np.ndarray:
            leaves, stack = leaves[a:b], self._allocate_stack()
            capacity, n_pairs = -1, 2 * int(np.bitwise_count(query_masks[leaves]).sum()) + 64
            while n_pairs > capacity:
                capacity, pairs = n_pairs, np.empty((2, n_pairs), dtype)
                n_pairs = range_queries.find_neighbor_components(
                    norm, *references, query_masks, leaves, pairs, stack
                )
            return pairs[:, :n_pairs].copy()

        return [
            pairs
            for norm, leaves in self._assign_norms(queries, radius)
            for pairs in self.threads.map_ranges(
                len(leaves), partial(search_range, norm, leaves), self._min_leaves
            )
        ]


def _allocate_lists(n: int, k: int) -> NeighborLists:
    return NeighborLists(np.empty((n, k)), np.empty((n, k), np.int64))


def _restore_order(tree: Tree, values: np.ndarray) -> np.ndarray:
    """Reorder `values` from tree positions to input rows."""
    positions = np.empty_like(tree.order)
    positions[tree.order] = np.arange(len(positions))
    return values.take(positions, axis=0)
