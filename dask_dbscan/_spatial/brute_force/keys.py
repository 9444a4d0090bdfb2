"""Groups and times in the brute-force index: points are sorted, so that blocks can be skipped."""

from typing import NamedTuple

import numpy as np

from dask_dbscan._spatial.brute_force.blocks import Block, PairFinder, Pairs
from dask_dbscan._spatial.brute_force.index import BruteForceIndex
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import NO_ROW, Components, NeighborIndex, NeighborLists
from dask_dbscan._utils.threads import Threads
from dask_dbscan._utils.types import Rows


class _Keyed[Prepared](NamedTuple):
    features: Prepared
    keys: np.ndarray  # as `Geometry.get_key_coordinates` returns them
    boxes: dict[int, np.ndarray]  # a cache of the boxes of the blocks, by their number


class _KeyedPairFinder[Prepared](PairFinder[_Keyed[Prepared]]):
    def __init__(self, finder: PairFinder[Prepared], geometry: Geometry) -> None:
        self.finder, self.geometry = finder, geometry
        self.block_size, self.power = finder.block_size, finder.power

    def prepare(self, points: Rows) -> _Keyed[Prepared]:
        features = self.finder.prepare(self.geometry.get_features(points))
        return _Keyed(features, self.geometry.get_key_coordinates(points), {})

    def find_pairs(self, a: Block[_Keyed[Prepared]], b: Block[_Keyed[Prepared]]) -> Pairs:
        x, y = (Block(block.prepared.features, *block[1:]) for block in (a, b))
        pairs = self.finder.find_pairs(x, x if a is b else y)
        a_keys, b_keys = a.prepared.keys[a.rows], b.prepared.keys[b.rows]
        is_allowed = self.geometry.find_allowed_pairs(a_keys, b_keys, np.array(pairs[:2]))
        return Pairs(*(column[is_allowed] for column in pairs))

    def select_blocks(
        self,
        queries: _Keyed[Prepared],
        rows: slice,
        references: _Keyed[Prepared],
        slices: list[slice],
    ) -> list[slice]:
        if len(slices) not in references.boxes:
            boxes = [_bound_keys(references.keys[block]) for block in slices]
            references.boxes[len(slices)] = np.array(boxes)
        box = _bound_keys(queries.keys[rows])
        distances = self.geometry.get_box_distances(references.boxes[len(slices)], box)
        return [slices[index] for index in np.flatnonzero(distances == 0)]


def _bound_keys(keys: np.ndarray) -> np.ndarray:
    return np.array([keys.min(axis=0), keys.max(axis=0)])


class KeyedBruteForceIndex[Prepared](NeighborIndex):
    """A `BruteForceIndex` of the points in order of group and time, with results in input order.

    Ties between nearest neighbors at different times go to the earlier time.
    """

    def __init__(
        self, points: Rows, finder: PairFinder[Prepared], geometry: Geometry, threads: Threads
    ) -> None:
        self.geometry, self.finder = geometry, finder
        self.order, points = self._sort_points(points)
        self.index = BruteForceIndex(points, _KeyedPairFinder(finder, geometry), threads)

    def _sort_points(self, points: Rows) -> tuple[np.ndarray, Rows]:
        order = np.lexsort(self.geometry.get_key_coordinates(points).T[::-1])
        return order, points[order]

    def _sort_values(self, values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[self.order]

    def find_components(
        self,
        reduced_radius: float,
        weights: np.ndarray | None = None,
        min_samples: float = 1,
        weight_threshold: float = 1,
        initial_weights: np.ndarray | None = None,
    ) -> Components:
        weights, initial_weights = map(self._sort_values, (weights, initial_weights))
        labels, _, (rows, neighbors) = self.index.find_components(
            reduced_radius, weights, min_samples, weight_threshold, initial_weights
        )
        labels = labels[np.argsort(self.order)]
        cores = np.flatnonzero(labels >= 0)
        first_rows = cores[np.unique(labels[cores], return_index=True)[1]]
        ranks = np.append(first_rows.argsort().argsort(), -1)
        borders = np.array([self.order[rows], ranks[neighbors]])
        return Components(ranks[labels], np.sort(first_rows), borders)

    def sum_weights_in_radius(
        self,
        queries: Rows,
        reduced_radius: float,
        weights: np.ndarray | None,
        weight_threshold: float,
    ) -> np.ndarray:
        (order, queries), weights = self._sort_points(queries), self._sort_values(weights)
        totals = self.index.sum_weights_in_radius(
            queries, reduced_radius, weights, weight_threshold
        )
        return totals[np.argsort(order)]

    def find_components_in_radius(
        self, queries: Rows, reduced_radius: float, components: np.ndarray
    ) -> np.ndarray:
        order, queries = self._sort_points(queries)
        pairs = self.index.find_components_in_radius(
            queries, reduced_radius, components[self.order]
        )
        return np.array([order[pairs[0]], pairs[1]])

    def find_nearest(
        self, k: int, queries: Rows | None = None, reduced_radii: np.ndarray | None = None
    ) -> NeighborLists:
        order, queries = (self.order, None) if queries is None else self._sort_points(queries)
        radii = None if reduced_radii is None else reduced_radii[order]
        distances, indices = self.index.find_nearest(k, queries, radii)
        indices, inverse = np.append(self.order, NO_ROW).take(indices, mode="clip"), order.argsort()
        return NeighborLists(distances[inverse], indices[inverse])
