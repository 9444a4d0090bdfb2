"""Exact k nearest neighbors across tiles.

A tile first searches itself. That bounds each row's search to a ball, and only the rows whose ball
leaves the tile's region are searched for in other tiles, however far away those are.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import NO_ROW, QuerySpec
from dask_dbscan._tiling.dataset import TiledDataset, TileRows, run_on_tiles
from dask_dbscan._tiling.pairs import group_by_tile
from dask_dbscan._tiling.planning import TilePlan, TilingSpec, plan_tiles
from dask_dbscan._tiling.results import InverseShuffle, PartitionedResults, RowResults
from dask_dbscan._tiling.tables import TableRef, read_slices, take_rows, write_table
from dask_dbscan._utils.types import Rows, RowValues
from dask_dbscan._utils.validation import validate_neighbor_count

# A row's address is its tile, followed by its index in the tile. The address -1 pads a list.
INDEX_BITS = 32
INDEX_MASK = (1 << INDEX_BITS) - 1


class SearchedRows(NamedTuple):
    """The rows of a tile; only the unique ones if the data set is deduplicated."""

    row: np.ndarray
    duplicate_count: np.ndarray | None
    known_k_distance: np.ndarray | None


class ReceivedRows(NamedTuple):
    row: np.ndarray
    unique_index: np.ndarray  # into `SearchedRows`


class NeighborLists(NamedTuple):
    distance: np.ndarray  # (n, k), reduced
    address: np.ndarray  # (n, k)


class _Candidates(NamedTuple):
    """Neighbors in one other tile."""

    tile_index: np.ndarray
    lists: NeighborLists
    row: np.ndarray  # (n, k)


class _Queries(NamedTuple):
    point: Rows
    radius: np.ndarray  # reduced
    tile_index: np.ndarray


class _References(NamedTuple):
    point: Rows
    row: np.ndarray


class SearchedTile(NamedTuple):
    rows: TableRef[SearchedRows]
    received_rows: TableRef[ReceivedRows]  # empty unless the data set is deduplicated
    lists: TableRef[NeighborLists]
    references: TableRef[_References]
    box: np.ndarray
    queries: TableRef[_Queries]
    reachable_tiles: list[int]


class TileNeighbors(NamedTuple):
    """The results of the searches for one tile's rows."""

    rows: TableRef[SearchedRows]
    local_lists: TableRef[NeighborLists]
    candidates: TableRef[_Candidates] | None

    def merge_lists(self) -> NeighborLists:
        """Inside a task: the tile's lists, with the nearer rows of other tiles merged in."""
        distances, addresses = (column.copy() for column in self.local_lists.read())
        # Equal distances are ordered by row, which addresses do not show.
        rows = np.append(self.rows.select(lambda table: table.row).read(), NO_ROW)
        columns = distances, addresses, rows[np.where(addresses < 0, -1, addresses & INDEX_MASK)]
        for indices, lists, candidate_rows in read_slices(self.candidates):
            merged = [
                np.hstack([column[indices], candidates])
                for column, candidates in zip(columns, (*lists, candidate_rows), strict=True)
            ]
            nearest = np.lexsort((merged[2], merged[0]), axis=1)[:, : distances.shape[1]]
            for column, values in zip(columns, merged, strict=True):
                column[indices] = np.take_along_axis(values, nearest, axis=1)
        return NeighborLists(distances, addresses)


def plan_neighbor_search(
    blocks: DaskRowBlocks, spec: TilingSpec, options: ExecutionOptions, parameter_name: str
) -> TilePlan:
    if spec.geometry.metric.is_precomputed:
        raise ValueError(
            "Nearest neighbors from metric='precomputed' need the matrix in memory. Pass it as "
            "a NumPy array or a sparse matrix, or pass the rows themselves as a Dask array."
        )
    plan = plan_tiles(blocks, spec, options)
    validate_neighbor_count(parameter_name, spec.query.n_neighbors or 0, sum(plan.row_counts))
    return plan


def compute_k_distances(
    blocks: DaskRowBlocks, geometry: Geometry, options: ExecutionOptions, *, k: int
) -> RowValues:
    spec = TilingSpec(geometry, QuerySpec(n_neighbors=k), options.device)
    plan = plan_neighbor_search(blocks, spec, options, "k")

    def measure_distances(dataset: TiledDataset[None]) -> RowResults[np.ndarray]:
        _, neighbors = search_tiles(dataset, k)
        task = partial(_get_k_distances, geometry, dataset.inverse_shuffle)
        outputs = dataset.map_tiles("merge-neighbors", lambda tile: partial(task, neighbors[tile]))
        return dataset.restore_row_order(outputs.values())

    results = run_on_tiles(measure_distances, blocks, plan)
    return results.get_row_values(results.schema, "k_distance")


def search_tiles(
    dataset: TiledDataset[None], k: int
) -> tuple[dict[int, SearchedTile], dict[int, TileNeighbors]]:
    """Search for each row's k nearest rows, and release the tiles."""
    spec = dataset.plan.spec
    searched = dataset.map_tiles(
        "search-tiles",
        lambda tile: partial(_search_tile, tile, dataset.tiles[tile], dataset.regions, k, spec),
    )
    dataset.release_tiles()
    search = partial(_search_other_tile, k=k, spec=spec)
    outputs = dataset.map_tile_pairs(
        "search-across-tiles",
        [(a, b) for a, output in searched.items() for b in output.reachable_tiles if b in searched],
        lambda a, b: partial(
            search, searched[a].queries, b, searched[b].references, searched[b].box
        ),
    )
    dataset.store.release_tables(
        table for output in searched.values() for table in (output.references, output.queries)
    )
    candidates = group_by_tile(outputs, lambda table: [table])
    return searched, {
        tile: TileNeighbors(output.rows, output.lists, candidates.get(tile))
        for tile, output in searched.items()
    }


def _get_addresses(tile: int, indices: np.ndarray) -> np.ndarray:
    return np.where(indices == NO_ROW, -1, indices | tile << INDEX_BITS)


def _search_tile(
    tile: int, table: TableRef[TileRows[None]], regions: np.ndarray, k: int, spec: TilingSpec
) -> SearchedTile:
    geometry, (points, row_indices, _, duplicate_counts) = spec.geometry, table.read()
    row_indices = row_indices.astype(np.int64)  # to be compared with NO_ROW
    received = ReceivedRows(row_indices[:0], np.empty(0, np.int32))
    if spec.deduplicate:
        (first_indices, inverse_indices), points = geometry.find_unique(points)
        received = ReceivedRows(row_indices, inverse_indices.astype(np.int32))
        duplicate_counts = np.bincount(inverse_indices, duplicate_counts).astype(np.int64)
        rows = SearchedRows(row_indices[first_indices], duplicate_counts, None)
    else:
        rows = SearchedRows(row_indices, None, geometry.get_known_k_distances(points))
    distances, neighbors = spec.build_index(points).find_nearest(k)
    radii = distances[:, -1]
    is_query = geometry.find_near_boundary(points, regions[tile], radii)
    indices = np.flatnonzero(is_query & ((radii > 0) | spec.deduplicate)).astype(np.int32)
    queries = _Queries(take_rows(points, indices), radii[indices], indices)
    return SearchedTile(
        write_table(rows),
        write_table(received),
        write_table(NeighborLists(distances, _get_addresses(tile, neighbors))),
        write_table(_References(points, rows.row)),
        geometry.get_bounding_box(points),
        write_table(queries),
        _find_reachable_tiles(geometry, queries, regions, tile) if len(indices) else [],
    )


def _find_reachable_tiles(
    geometry: Geometry, queries: _Queries, regions: np.ndarray, own_tile: int
) -> list[int]:
    distances = geometry.get_box_distances(geometry.get_bounding_box(queries.point), regions)
    tiles = []
    for tile in np.flatnonzero(distances <= queries.radius.max()).tolist():
        points, radii, _ = take_rows(queries, queries.radius >= distances[tile])
        if tile != own_tile and geometry.find_near_box(points, regions[tile], radii).any():
            tiles.append(tile)
    return tiles


def _search_other_tile(
    query_table: TableRef[_Queries],
    tile: int,
    reference_table: TableRef[_References],
    box: np.ndarray,
    k: int,
    spec: TilingSpec,
) -> TableRef[_Candidates]:
    geometry, queries = spec.geometry, query_table.read()
    queries = take_rows(queries, geometry.find_near_box(queries.point, box, queries.radius))
    points, rows = reference_table.read() if len(queries.radius) else reference_table.schema
    query_box, max_radius = geometry.get_bounding_box(queries.point), queries.radius.max(initial=0)
    indices = np.flatnonzero(geometry.find_near_box(points, query_box, max_radius))
    if not len(indices):
        no_rows = np.empty((0, k), np.int64)
        no_lists = NeighborLists(np.empty((0, k)), no_rows)
        return write_table(_Candidates(queries.tile_index[:0], no_lists, no_rows))
    index = spec.build_index(take_rows(points, indices))
    distances, neighbors = index.find_nearest(k, queries.point, queries.radius)
    is_missing, neighbors = neighbors == NO_ROW, indices.take(neighbors, mode="clip")
    lists = NeighborLists(
        np.where(is_missing, np.inf, distances),
        np.where(is_missing, -1, _get_addresses(tile, neighbors)),
    )
    rows = np.where(is_missing, NO_ROW, rows[neighbors])
    return write_table(take_rows(_Candidates(queries.tile_index, lists, rows), ~is_missing[:, 0]))


def _get_k_distances(
    geometry: Geometry, inverse_shuffle: InverseShuffle, neighbors: TileNeighbors
) -> PartitionedResults[np.ndarray]:
    rows, _, known_distances = neighbors.rows.read()
    assert known_distances is not None
    distances = geometry.restore(neighbors.merge_lists().distance[:, -1])
    return inverse_shuffle.partition_results(rows, np.fmax(distances, known_distances))
