"""DBSCAN on tiles. Each tile is indexed once, and pairs of tiles compare only their halos."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._algorithms.dbscan import cross_tile
from dask_dbscan._algorithms.dbscan.cross_tile import BorderCandidates, Halo, HaloRows
from dask_dbscan._algorithms.result import ClusteringResult, CoreModel
from dask_dbscan._algorithms.tiled_labels import TileLabels, collect_labels
from dask_dbscan._algorithms.weights import (
    get_weight_threshold,
    quantize_weights,
    validate_nonzero_weights,
)
from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks
from dask_dbscan._execution.fingerprints import Fingerprint
from dask_dbscan._execution.graphs import map_delayed
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._kernels.union_find import merge_ids
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import QuerySpec, assign_min_labels
from dask_dbscan._spatial.selection import build_index, find_dense_rows
from dask_dbscan._tiling import merging
from dask_dbscan._tiling.dataset import TiledDataset, TileRows, run_on_tiles
from dask_dbscan._tiling.merging import IdMap, Links, Numbering
from dask_dbscan._tiling.pairs import TilePair, find_unordered_pairs, group_by_tile
from dask_dbscan._tiling.planning import TilingSpec, plan_tiles, read_weights
from dask_dbscan._tiling.results import RowResults
from dask_dbscan._tiling.tables import (
    TableRef,
    concatenate_tables,
    read_slices,
    take_rows,
    write_table,
)
from dask_dbscan._utils.types import Rows

type Weights = np.ndarray | None

_REPRESENTATIVES_PER_TILE = 16


class _RowComponents(NamedTuple):
    row: np.ndarray
    component_index: np.ndarray  # into the tile's `components`; -1 unless the row is core
    weight: Weights  # only if clusters will be weighed


class _Representatives(NamedTuple):
    point: Rows
    component: np.ndarray


class _ClusteredTile(NamedTuple):
    rows: TableRef[_RowComponents]
    components: TableRef[np.ndarray]
    borders: TableRef[BorderCandidates]
    halo_components: TableRef[np.ndarray]
    core_box: np.ndarray  # of the halo's core rows
    non_core_box: np.ndarray  # of its other rows
    representatives: _Representatives | None  # a few of the halo's cores, if all are connected


class _Labels(NamedTuple):
    label: np.ndarray
    is_core: np.ndarray


def fit_tiled(
    blocks: DaskRowBlocks,
    geometry: Geometry,
    options: ExecutionOptions,
    *,
    eps: float,
    min_samples: int,
    min_cluster_size: int | None = None,
) -> ClusteringResult:
    weights = blocks.columns.get("sample_weight")
    spec = TilingSpec(geometry, QuerySpec(eps, min_samples), options.device)
    plan = plan_tiles(blocks, spec, options)
    if weights:
        has_negative, has_nonzero, fingerprints = zip(*plan.weight_summaries, strict=True)
        validate_nonzero_weights(any(has_nonzero))
        threshold = get_weight_threshold(min_samples, any(has_negative))
        plan = plan._replace(spec=spec._replace(query=QuerySpec(eps, threshold)))
        prepare = partial(_prepare_weights, min_samples=min_samples)
        weights = map_delayed("read-weights", prepare, weights, fingerprints)
    cluster = partial(_cluster_dataset, min_samples=min_samples, min_cluster_size=min_cluster_size)
    results, cluster_count = run_on_tiles(cluster, blocks, plan, weights)
    label, is_core = results.schema
    core_rows = results.select_input_rows(is_core)
    return ClusteringResult(
        labels=results.get_row_values(label, "cluster"),
        n_clusters=cluster_count,
        core_indices=results.select_indices(is_core),
        model=CoreModel(geometry, eps, core_rows, results.select_values(label, is_core)),
        core_rows=core_rows,
    )


def _cluster_dataset(
    dataset: TiledDataset[Weights], min_samples: int, min_cluster_size: int | None
) -> tuple[RowResults[_Labels], int]:
    spec, tiles = dataset.plan.spec, dataset.tiles
    # 1. Sum the weights that rows have within eps in other tiles.
    halos = dataset.map_tiles(
        "extract-halos",
        lambda tile: partial(_extract_halo, tiles[tile], dataset.regions[tile], spec),
    )
    undecided_boxes = {tile: halo.undecided_box for tile, halo in halos.items()}
    boxes = {tile: halo.box for tile, halo in halos.items()}
    counts = dataset.map_tile_pairs(
        "count-across-tiles",
        find_unordered_pairs(spec.geometry, spec.reduced_radius, undecided_boxes, boxes),
        lambda a, b: partial(cross_tile.count_across_tiles, halos[a], halos[b], spec),
    )
    weights = group_by_tile(counts, lambda output: output.weights)
    # 2. Find each tile's cores and components, starting from those sums.
    clustered = dataset.map_tiles(
        "cluster-tiles",
        lambda tile: partial(
            _cluster_tile,
            tiles[tile],
            halos[tile].rows.select(lambda rows: rows.tile_index),
            weights.get(tile),
            min_samples,
            min_cluster_size is not None,
            spec,
        ),
    )
    dataset.release_tiles()
    # 3. Merge the components of different tiles, and number the clusters.
    roots, borders = _link_tiles(dataset, halos, clustered, counts)
    dataset.store.release_tables(halo.rows for halo in halos.values())
    components = {tile: output.components for tile, output in clustered.items()}
    numberings = merging.number_clusters(dataset, components, roots)
    # 4. Give each border row its smallest candidate label.
    results = collect_labels(
        dataset,
        lambda tile: partial(
            _label_tile,
            clustered[tile].rows,
            components[tile],
            borders[tile],
            numberings[tile],
        ),
        numberings[0].cluster_count,
        min_cluster_size,
    )
    dataset.store.release_tables(output.rows for output in clustered.values())
    return results


def _link_tiles(
    dataset: TiledDataset[Weights],
    halos: dict[int, Halo],
    clustered: dict[int, _ClusteredTile],
    counts: dict[TilePair, cross_tile.CrossTileCounts],
) -> tuple[list[TableRef[IdMap]], dict[int, TableRef[BorderCandidates]]]:
    """The roots of each tile's linked components, and its border rows' candidates."""
    spec = dataset.plan.spec._replace(query=QuerySpec(dataset.plan.spec.query.radius, 1))
    find_pairs = partial(find_unordered_pairs, spec.geometry, spec.reduced_radius)
    known_links, known_roots = _link_representatives(spec, clustered)
    core_boxes = {tile: output.core_box for tile, output in clustered.items()}
    non_core_boxes = {tile: output.non_core_box for tile, output in clustered.items()}
    core_pairs = {
        (a, b)
        for a, b in find_pairs(core_boxes, core_boxes)
        if known_roots.get(a, -1) != known_roots.get(b, -2)
    }
    stored = {pair: output.neighbor_pairs for pair, output in counts.items()}
    disjoint_pairs = {pair for pair, table in stored.items() if table and not table.row_count}
    sides = {
        tile: cross_tile.ClusteredHalo(tile, halo.rows, clustered[tile].halo_components, halo.box)
        for tile, halo in halos.items()
    }
    link = cross_tile.link_across_tiles
    outputs = dataset.map_tile_pairs(
        "link-across-tiles",
        (core_pairs | find_pairs(non_core_boxes, core_boxes)) - disjoint_pairs,
        lambda a, b: partial(
            link, sides[a], sides[b], stored.get((a, b)), (a, b) in core_pairs, spec
        ),
    )
    links = [output.links for output in outputs.values()]
    roots = merging.merge_components(dataset, links, known_links)
    local_borders = {tile: output.borders for tile, output in clustered.items()}
    return roots, group_by_tile(outputs, lambda output: output.borders, local_borders)


def _link_representatives(
    spec: TilingSpec, clustered: dict[int, _ClusteredTile]
) -> tuple[Links, dict[int, int]]:
    """Links among the tiles whose halo is one component, and the root that each then has.

    Where eps spans many tiles, a few rows of each connect them all, and their pairs need no task.
    """
    tables = {tile: rows for tile, output in clustered.items() if (rows := output.representatives)}
    if len(tables) < 3:
        return Links(), {}
    points, ids = concatenate_tables(list(tables.values()))
    tiles = np.repeat(list(tables), [len(table.component) for table in tables.values()])
    index = build_index(points, spec.geometry, spec.query)  # only the workers need have `device`
    components, first_rows, _ = index.find_components(spec.reduced_radius)
    targets = first_rows[components]
    roots, _ = merge_ids(ids, ids[targets])
    links = merging.make_links(tiles, ids, tiles[targets], ids[targets])
    return links, dict(zip(tiles.tolist(), roots.tolist(), strict=True))


def _prepare_weights(values: np.ndarray, expected: Fingerprint, min_samples: int) -> np.ndarray:
    expected.verify(weights := read_weights(values))
    return quantize_weights(weights, min_samples)


def _extract_halo(tile: TableRef[TileRows[Weights]], region: np.ndarray, spec: TilingSpec) -> Halo:
    geometry, radius, threshold = spec.geometry, spec.reduced_radius, spec.query.weight_threshold
    table = tile.select(lambda rows: (rows.point, rows.values)).read()
    indices = np.flatnonzero(geometry.find_near_boundary(table[0], region, radius))
    points, weights = take_rows(table, indices)
    is_undecided = ~find_dense_rows(points, geometry, radius, weights, threshold)
    return Halo(
        write_table(HaloRows(points, indices.astype(np.int32), weights, is_undecided)),
        geometry.get_bounding_box(points),
        geometry.get_bounding_box(take_rows(points, is_undecided)),
    )


def _cluster_tile(
    tile: TableRef[TileRows[Weights]],
    halo: TableRef[np.ndarray],
    cross_tile_weights: TableRef[cross_tile.NeighborWeights] | None,
    min_samples: int,
    keep_weights: bool,
    spec: TilingSpec,
) -> _ClusteredTile:
    points, rows, weights, _ = tile.read()
    initial_weights = np.zeros(len(rows))
    for table in read_slices(cross_tile_weights):
        initial_weights[table.tile_index] += table.weight
    components, first_rows, borders = spec.build_index(points).find_components(
        spec.reduced_radius, weights, min_samples, spec.query.weight_threshold, initial_weights
    )
    ids, halo_indices = rows[first_rows].astype(np.int64), halo.read()
    halo_ids = np.append(ids, -1)[components[halo_indices]]
    core_indices, core_ids = halo_indices[halo_ids >= 0], halo_ids[halo_ids >= 0]
    representatives = None
    if spec.geometry.metric.is_norm and len(core_ids) and np.ptp(core_ids) == 0:
        step = len(core_ids) // _REPRESENTATIVES_PER_TILE + 1
        sample = take_rows(points, core_indices[::step])
        representatives = _Representatives(sample, core_ids[::step].copy())
    return _ClusteredTile(
        write_table(
            _RowComponents(rows, components.astype(np.int32), weights if keep_weights else None)
        ),
        write_table(ids),
        write_table(BorderCandidates(borders[0].astype(np.int32), ids[borders[1]])),
        write_table(halo_ids),
        spec.geometry.get_bounding_box(take_rows(points, core_indices)),
        spec.geometry.get_bounding_box(take_rows(points, halo_indices[halo_ids < 0])),
        representatives,
    )


def _label_tile(
    rows: TableRef[_RowComponents],
    components: TableRef[np.ndarray],
    borders: TableRef[BorderCandidates],
    numbering: Numbering,
) -> TileLabels[_Labels]:
    row_indices, component_indices, weights = rows.read()
    ids, candidates = components.read(), borders.read()
    id_labels = numbering.get_labels(np.concatenate([ids, candidates.component]))
    labels = np.append(id_labels[: len(ids)], np.int8(-1))[component_indices]
    assign_min_labels(labels, candidates.tile_index, id_labels[len(ids) :])
    return TileLabels(row_indices, _Labels(labels, component_indices >= 0), weights)
