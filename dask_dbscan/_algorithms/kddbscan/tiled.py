"""kDDBSCAN on tiles.

The neighbors that a tile's rows have in other tiles are its ghosts. Before each step the tile
fetches its ghosts' results of the step before, appends them to its own columns, and runs the
kernels of the in-memory algorithm. A position is an index into the tile's rows and then its ghosts.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._algorithms.kddbscan import deviation
from dask_dbscan._algorithms.kddbscan.deviation import Neighborhoods
from dask_dbscan._algorithms.neighbors.tiled import (
    INDEX_BITS,
    INDEX_MASK,
    ReceivedRows,
    TileNeighbors,
    plan_neighbor_search,
    search_tiles,
)
from dask_dbscan._algorithms.result import ClusteringResult, CoreModel
from dask_dbscan._algorithms.tiled_labels import TileLabels, collect_labels
from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import QuerySpec
from dask_dbscan._tiling import merging
from dask_dbscan._tiling.dataset import GhostRequests, TiledDataset, run_on_tiles
from dask_dbscan._tiling.merging import Links, Numbering
from dask_dbscan._tiling.planning import TilingSpec
from dask_dbscan._tiling.results import RowResults
from dask_dbscan._tiling.shuffle import PartitionedTable, Partitioner
from dask_dbscan._tiling.tables import TableRef, take_rows, write_table


class _Graph(NamedTuple):
    distance: np.ndarray  # (n, k)
    position: np.ndarray  # (n, k)
    reduced_radius: np.ndarray


class _SharedLists(NamedTuple):
    address: np.ndarray  # (n, k)
    duplicate_count: np.ndarray


class _MergedTile(NamedTuple):
    graph: TableRef[_Graph]
    shared_lists: TableRef[_SharedLists]
    ghost_addresses: TableRef[np.ndarray]  # ascending
    ghost_requests: PartitionedTable[GhostRequests]


class _GhostLinks(NamedTuple):
    component: np.ndarray
    ghost_index: np.ndarray


class _LinkedTile(NamedTuple):
    row_components: TableRef[np.ndarray]
    clustered_components: TableRef[np.ndarray]  # those that are clusters within the tile
    ghost_links: TableRef[_GhostLinks]


class _Results(NamedTuple):
    label: np.ndarray
    deviation: np.ndarray
    reduced_radius: np.ndarray
    is_core: np.ndarray
    is_clustered_core: np.ndarray


def fit_tiled(
    blocks: DaskRowBlocks,
    geometry: Geometry,
    options: ExecutionOptions,
    *,
    n_neighbors: int,
    min_shared: int,
    alpha: float,
    min_cluster_size: int | None = None,
) -> ClusteringResult:
    spec = TilingSpec(
        geometry, QuerySpec(n_neighbors=n_neighbors), options.device, deduplicate=True
    )
    plan = plan_neighbor_search(blocks, spec, options, "n_neighbors")
    cluster = partial(
        _cluster_dataset,
        k=n_neighbors,
        min_shared=min_shared,
        alpha=alpha,
        min_cluster_size=min_cluster_size,
    )
    results, cluster_count = run_on_tiles(cluster, blocks, plan)
    label, deviations, reduced_radius, is_core, is_clustered_core = results.schema
    model = CoreModel(
        geometry,
        radius=None,
        points=results.select_input_rows(is_clustered_core),
        labels=results.select_values(label, is_clustered_core),
        reduced_radii=results.select_values(reduced_radius, is_clustered_core),
    )
    return ClusteringResult(
        labels=results.get_row_values(label, "cluster"),
        n_clusters=cluster_count,
        core_indices=results.select_indices(is_core),
        model=model,
        deviation=results.get_row_values(deviations, "deviation"),
    )


def _cluster_dataset(
    dataset: TiledDataset[None], k: int, min_shared: int, alpha: float, min_cluster_size: int | None
) -> tuple[RowResults[_Results], int]:
    # 1. Build each tile's neighbor graph, and request its ghosts.
    searched, neighbors = search_tiles(dataset, k)
    merge = partial(_merge_neighbors, dataset.plan.spec.geometry, dataset.partitioner)
    merged = dataset.map_tiles(
        "merge-neighbors", lambda tile: partial(merge, tile, neighbors[tile])
    )
    dataset.store.release_tables(output.lists for output in searched.values())
    requests = dataset.shuffle_to_tiles(output.ghost_requests for output in merged.values())
    graphs = {tile: output.graph for tile, output in merged.items()}
    ghosts = {tile: output.ghost_addresses for tile, output in merged.items()}
    # 2. Measure the neighborhoods.
    lists = {tile: output.shared_lists for tile, output in merged.items()}
    duplicate_counts = {
        tile: output.rows.select(lambda rows: rows.duplicate_count)
        for tile, output in searched.items()
    }
    ghost_lists = dataset.exchange_ghosts("exchange-neighbors", requests, lists)
    neighborhoods = dataset.map_tiles(
        "measure-deviations",
        lambda tile: partial(
            _measure_deviations,
            tile,
            graphs[tile],
            duplicate_counts[tile],
            ghosts[tile],
            ghost_lists[tile],
            min_shared,
        ),
    )
    # 3. Link the cores within each tile, and then to ghosts.
    profiles = {tile: ref.select(lambda rows: rows.profile) for tile, ref in neighborhoods.items()}
    ghost_profiles = dataset.exchange_ghosts("exchange-deviations", requests, profiles)
    linked = dataset.map_tiles(
        "link-tiles",
        lambda tile: partial(
            _link_tile,
            graphs[tile],
            searched[tile].rows.select(lambda rows: rows.row),
            neighborhoods[tile],
            ghost_profiles[tile],
            alpha,
        ),
    )
    components = {tile: output.row_components for tile, output in linked.items()}
    ghost_components = dataset.exchange_ghosts("exchange-components", requests, components)
    links = dataset.map_tiles(
        "link-across-tiles",
        lambda tile: partial(
            _link_ghosts, tile, linked[tile].ghost_links, ghosts[tile], ghost_components[tile]
        ),
    )
    # 4. Number the clusters, label their cores, and attach the other rows.
    roots = merging.merge_components(dataset, list(links.values()), Links())
    clustered = {tile: output.clustered_components for tile, output in linked.items()}
    numberings = merging.number_clusters(dataset, clustered, roots)
    core_labels = dataset.map_tiles(
        "label-cores", lambda tile: partial(_label_cores, components[tile], numberings[tile])
    )
    ghost_labels = dataset.exchange_ghosts("exchange-labels", requests, core_labels)
    return collect_labels(
        dataset,
        lambda tile: partial(
            _label_tile,
            graphs[tile],
            neighborhoods[tile],
            core_labels[tile],
            ghost_labels[tile],
            searched[tile].received_rows,
            duplicate_counts[tile] if min_cluster_size else None,
            alpha,
        ),
        numberings[0].cluster_count,
        min_cluster_size,
    )


def _get_positions(
    addresses: np.ndarray, tile: int, row_count: int, ghosts: np.ndarray
) -> np.ndarray:
    """-1 for an address that is neither in `tile` nor among `ghosts`."""
    positions, is_remote = addresses & INDEX_MASK, addresses >> INDEX_BITS != tile
    indices = np.searchsorted(ghosts, addresses[is_remote])
    is_ghost = np.append(ghosts, -2)[indices] == addresses[is_remote]
    positions[is_remote] = np.where(is_ghost, row_count + indices, -1)
    return positions


def _merge_neighbors(
    geometry: Geometry, partitioner: Partitioner, tile: int, neighbors: TileNeighbors
) -> _MergedTile:
    reduced, addresses = neighbors.merge_lists()
    ghosts = np.unique(addresses[(addresses >> INDEX_BITS != tile) & (addresses >= 0)])
    positions = _get_positions(addresses, tile, len(addresses), ghosts).astype(np.int32)
    duplicate_counts = neighbors.rows.select(lambda rows: rows.duplicate_count).read()
    assert duplicate_counts is not None
    requests = GhostRequests(ghosts & INDEX_MASK, np.full(len(ghosts), tile, np.int32))
    return _MergedTile(
        write_table(_Graph(geometry.restore(reduced), positions, reduced[:, -1])),
        write_table(_SharedLists(addresses, duplicate_counts)),
        write_table(ghosts),
        partitioner.partition_table(requests, ghosts >> INDEX_BITS),
    )


def _measure_deviations(
    tile: int,
    graph: TableRef[_Graph],
    duplicate_counts: TableRef[np.ndarray | None],
    ghosts: TableRef[np.ndarray],
    ghost_lists: TableRef[_SharedLists],
    min_shared: int,
) -> TableRef[Neighborhoods]:
    distances, positions = graph.select(lambda rows: (rows.distance, rows.position)).read()
    addresses, ghost_counts = ghost_lists.read()
    ghost_positions = _get_positions(addresses, tile, len(positions), ghosts.read())
    positions = np.concatenate([positions, ghost_positions])
    counts = np.concatenate([duplicate_counts.read(), ghost_counts])
    return write_table(deviation.measure_neighborhoods(distances, positions, counts, min_shared))


def _link_tile(
    graph: TableRef[_Graph],
    rows: TableRef[np.ndarray],
    neighborhoods: TableRef[Neighborhoods],
    ghost_profiles: TableRef[np.ndarray],
    alpha: float,
) -> _LinkedTile:
    distances, positions = graph.select(lambda rows: (rows.distance, rows.position)).read()
    members, profiles, is_duplicate_cluster = neighborhoods.read()
    positions, profiles = positions.astype(np.int64), np.vstack([profiles, ghost_profiles.read()])
    roots, is_linked = deviation.link_cores(distances, positions, members, profiles, alpha)
    ids, is_root = rows.read()[roots], roots == np.arange(len(roots))
    indices, slots = np.nonzero(is_linked & (positions >= len(roots)))
    return _LinkedTile(
        write_table(ids),
        write_table(ids[is_root & deviation.find_clustered_cores(roots, is_duplicate_cluster)]),
        write_table(_GhostLinks(ids[indices], positions[indices, slots] - len(roots))),
    )


def _link_ghosts(
    tile: int,
    links: TableRef[_GhostLinks],
    ghosts: TableRef[np.ndarray],
    ghost_components: TableRef[np.ndarray],
) -> TableRef[Links]:
    ids, indices = links.read()
    ghost_tiles = ghosts.read()[indices] >> INDEX_BITS
    return write_table(merging.make_links(tile, ids, ghost_tiles, ghost_components.read()[indices]))


def _label_cores(components: TableRef[np.ndarray], numbering: Numbering) -> TableRef[np.ndarray]:
    return write_table(numbering.get_labels(components.read()))


def _label_tile(
    graph: TableRef[_Graph],
    neighborhoods: TableRef[Neighborhoods],
    core_labels: TableRef[np.ndarray],
    ghost_labels: TableRef[np.ndarray],
    received_rows: TableRef[ReceivedRows],
    duplicate_counts: TableRef[np.ndarray | None] | None,
    alpha: float,
) -> TileLabels[_Results]:
    positions, radii = graph.select(lambda rows: (rows.position, rows.reduced_radius)).read()
    (members, profiles, _), local_labels = neighborhoods.read(), core_labels.read()
    all_labels = np.concatenate([local_labels, ghost_labels.read()])
    labels = deviation.attach_borders(positions, members, all_labels)
    deviations = profiles[:, deviation.DEVIATION]
    results = _Results(labels, deviations, radii, deviations <= alpha, local_labels >= 0)
    rows, unique_indices = received_rows.read()
    weights = None
    if duplicate_counts:  # One received row carries the count of all its duplicates.
        weights = np.zeros(len(rows))
        weights[np.unique(unique_indices, return_index=True)[1]] = duplicate_counts.read()
    return TileLabels(rows, take_rows(results, unique_indices), weights)
