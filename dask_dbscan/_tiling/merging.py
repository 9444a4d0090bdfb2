"""Merges the tiles' connected components into clusters, and numbers the clusters.

A component's id is its smallest core row, and a cluster's root is its smallest component id. Only
the links between tiles meet in one task. Numbering is partitioned by root, since there can be as
many clusters as rows. Clusters are weighed and renumbered in the same way, partitioned by label.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.union_find import merge_ids
from dask_dbscan._tiling.dataset import TiledDataset
from dask_dbscan._tiling.shuffle import PartitionedTable, Partitioner, shuffle_tables
from dask_dbscan._tiling.tables import (
    Table,
    TableRef,
    concatenate_refs,
    concatenate_tables,
    take_rows,
    write_table,
)

_ROOTS_PER_TASK = 1 << 21


class Links(NamedTuple):
    """Pairs of connected components. The tile at each end will receive that end's root."""

    component: np.ndarray = np.empty((0, 2), np.int64)
    tile: np.ndarray = np.empty((0, 2), np.int32)


class IdMap(NamedTuple):
    key: np.ndarray  # ascending
    value: np.ndarray

    def get_values(self, keys: np.ndarray, default: np.ndarray | int) -> np.ndarray:
        indices = np.searchsorted(self.key, keys)
        is_present = np.append(self.key, -1)[indices] == keys
        return np.where(is_present, np.append(self.value, -1)[indices], default)


class Numbering(NamedTuple):
    """Lets one tile's task convert component ids to labels."""

    roots: TableRef[IdMap] | None  # None if every id is a root
    labels: TableRef[IdMap]
    cluster_count: int

    def get_labels(self, components: np.ndarray) -> np.ndarray:
        """In the narrowest dtype; -1 for a component that was neither listed nor linked."""
        roots = self.roots.read().get_values(components, components) if self.roots else components
        labels = self.labels.read().get_values(roots, -1)
        return labels.astype(np.min_scalar_type(-self.cluster_count - 1))


class ClusterWeights(NamedTuple):
    label: np.ndarray  # ascending
    weight: np.ndarray


class _RootRequests(NamedTuple):
    root: np.ndarray
    requesting_tile: np.ndarray
    weight: np.ndarray | None = None  # of the cluster's rows in that tile


class _Router(NamedTuple):
    """Partitions requests into equal ranges of roots."""

    partitioner: Partitioner
    first_root: int
    range_size: int

    def route_requests(
        self, tile: int, roots: np.ndarray, weights: np.ndarray | None = None
    ) -> PartitionedTable[_RootRequests]:
        requests = _RootRequests(roots, np.full(len(roots), tile, np.int32), weights)
        ranges = (roots - self.first_root) // self.range_size
        return self.partitioner.partition_table(requests, ranges)


class _NumberedRoots(NamedTuple):
    replies: PartitionedTable[IdMap]
    next_label: int


def make_links(
    tiles: np.ndarray | int, ids: np.ndarray, other_tiles: np.ndarray | int, other_ids: np.ndarray
) -> Links:
    """The links between the components `ids` and `other_ids`, without duplicates."""
    tile_pairs = np.column_stack(np.broadcast_arrays(tiles, other_tiles, ids)[:2])
    links = Links(np.column_stack([ids, other_ids]).astype(np.int64), tile_pairs.astype(np.int32))
    order = np.lexsort((other_ids, ids))
    return take_rows(links, order[np.diff(links.component[order], axis=0, prepend=-1).any(axis=1)])


def merge_components[Values: Table](
    dataset: TiledDataset[Values], links: list[TableRef[Links]], known_links: Links
) -> list[TableRef[IdMap]]:
    """For each tile, the roots of its linked components."""
    stored_links = concatenate_refs(links) if links else None
    task = partial(_merge_links, stored_links, dataset.partitioner, known_links=known_links)
    return dataset.shuffle_to_tiles(dataset.store.run_phase("merge-links", [task]))


def number_clusters[Values: Table](
    dataset: TiledDataset[Values],
    components: Mapping[int, TableRef[np.ndarray]],
    roots: list[TableRef[IdMap]],
) -> list[Numbering]:
    """Number the roots of each tile's `components` and linked components in ascending order."""
    id_count = sum(ids.row_count for ids in components.values())
    labels, cluster_count = _number_requests(
        dataset,
        lambda tile: partial(_list_roots, tile, components[tile], roots[tile]),
        id_count,
        range(dataset.sections[0].start, dataset.sections[-1].stop),
    )
    return [Numbering(*maps, cluster_count) for maps in zip(roots, labels, strict=True)]


def weigh_clusters(labels: np.ndarray, weights: np.ndarray | None) -> TableRef[ClusterWeights]:
    """Inside a task: store the weight that each cluster has in one tile."""
    unique_labels, inverse_indices = np.unique(labels, return_inverse=True)
    sums = np.bincount(inverse_indices, weights).astype(np.float64)
    table = ClusterWeights(unique_labels.astype(np.int64), sums)
    return write_table(take_rows(table, unique_labels >= 0))


def renumber_clusters[Values: Table](
    dataset: TiledDataset[Values],
    weights: Mapping[int, TableRef[ClusterWeights]],
    cluster_count: int,
    min_weight: float,
) -> list[Numbering]:
    """For each tile, new labels in place of the old ones; -1 for clusters below `min_weight`."""
    labels, kept_count = _number_requests(
        dataset,
        lambda tile: partial(_list_weights, tile, weights[tile]),
        sum(table.row_count for table in weights.values()),
        range(cluster_count + 1),
        min_weight,
    )
    return [Numbering(None, table, kept_count) for table in labels]


def _number_requests[Values: Table](
    dataset: TiledDataset[Values],
    make_task: Callable[[int], partial[PartitionedTable[_RootRequests]]],
    request_count: int,
    root_range: range,
    min_weight: float = 0,
) -> tuple[list[TableRef[IdMap]], int]:
    """Send each tile's requests to the ranges of their roots, and each root's rank back."""
    store, range_count = dataset.store, request_count // _ROOTS_PER_TASK + 1
    partitioner = Partitioner(range_count, store.fan_out)
    router = _Router(partitioner, root_range.start, math.ceil(len(root_range) / range_count))
    requests = dataset.map_tiles("list-clusters", lambda tile: partial(make_task(tile), router))
    ranges = shuffle_tables(store, requests.values(), range_count)
    tasks = (partial(_count_roots, ref, min_weight) for ref in ranges[:-1])
    first_labels = accumulate(store.run_phase("count-clusters", tasks), initial=0)
    numbered = store.run_phase(
        "number-clusters",
        (
            partial(_number_roots, ref, min_weight, first_label, dataset.partitioner)
            for ref, first_label in zip(ranges, first_labels, strict=True)
        ),
    )
    return dataset.shuffle_to_tiles(output.replies for output in numbered), numbered[-1].next_label


def _merge_links(
    stored_links: TableRef[Links] | None, partitioner: Partitioner, known_links: Links
) -> PartitionedTable[IdMap]:
    links = concatenate_tables([stored_links.read() if stored_links else Links(), known_links])
    ids, tiles = links.component.T.ravel(), links.tile.T.ravel()
    roots = IdMap(ids, np.concatenate(merge_ids(*links.component.T)))
    order = np.lexsort((tiles, ids))
    unique = order[(np.diff(ids[order], prepend=-1) | np.diff(tiles[order], prepend=-1)) != 0]
    return partitioner.partition_table(take_rows(roots, unique), tiles[unique])


def _list_roots(
    tile: int, components: TableRef[np.ndarray], linked_roots: TableRef[IdMap], router: _Router
) -> PartitionedTable[_RootRequests]:
    ids, root_map = components.read(), linked_roots.read()
    return router.route_requests(tile, np.union1d(root_map.get_values(ids, ids), root_map.value))


def _list_weights(
    tile: int, weights: TableRef[ClusterWeights], router: _Router
) -> PartitionedTable[_RootRequests]:
    return router.route_requests(tile, *weights.read())


def _rank_roots(requests: _RootRequests, min_weight: float) -> tuple[np.ndarray, int]:
    """The rank of each request's root, or -1 if it weighs too little; and the number of ranks."""
    unique_roots, ranks = np.unique(requests.root, return_inverse=True)
    if requests.weight is None:
        return ranks, len(unique_roots)
    is_kept = np.bincount(ranks, requests.weight) >= min_weight
    return np.where(is_kept, is_kept.cumsum() - 1, -1)[ranks], int(is_kept.sum())


def _count_roots(requests: TableRef[_RootRequests], min_weight: float) -> int:
    return _rank_roots(requests.read(), min_weight)[1]


def _number_roots(
    stored_requests: TableRef[_RootRequests],
    min_weight: float,
    first_label: int,
    partitioner: Partitioner,
) -> _NumberedRoots:
    requests = stored_requests.read()
    ranks, count = _rank_roots(requests, min_weight)
    replies = IdMap(requests.root, np.where(ranks < 0, -1, first_label + ranks))
    return _NumberedRoots(
        partitioner.partition_table(replies, requests.requesting_tile), first_label + count
    )
