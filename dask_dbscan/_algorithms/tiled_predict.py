"""Labels new rows when they or the model are too large for one task: both are tiled."""

from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
import scipy.sparse

from dask_dbscan._algorithms.assignment import assign_labels
from dask_dbscan._algorithms.result import CoreModel
from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import QuerySpec
from dask_dbscan._tiling.dataset import TiledDataset, TileRows
from dask_dbscan._tiling.jobs import run_job
from dask_dbscan._tiling.pairs import find_tile_pairs, group_by_tile
from dask_dbscan._tiling.planning import EmptyInputError, TilingSpec, plan_tiles
from dask_dbscan._tiling.results import InverseShuffle, PartitionedResults, RowResults
from dask_dbscan._tiling.stores import TableStore
from dask_dbscan._tiling.tables import Table, TableRef, read_slices, take_rows, write_table
from dask_dbscan._utils.types import Rows, RowValues


class _CoreValues(NamedTuple):
    label: np.ndarray
    reduced_radius: np.ndarray | None


class _Candidates(NamedTuple):
    """Labels from one tile of the model. The smallest (key, core_row) wins."""

    tile_index: np.ndarray = np.empty(0, np.int32)
    label: np.ndarray = np.empty(0, np.int64)
    key: np.ndarray = np.empty(0)
    core_row: np.ndarray = np.empty(0, np.int64)


def as_dask_array(rows: Rows | da.Array) -> da.Array:
    if isinstance(rows, da.Array):
        return rows
    if isinstance(rows, np.ndarray):
        return da.from_array(rows, chunks=("auto", -1), name=False)
    chunk_rows = max(1, (1 << 23) * rows.shape[0] // max(rows.nnz, rows.shape[0], 1))  # 100 MB
    return da.from_array(rows, chunks=(chunk_rows, -1), name=False, asarray=False)


def predict_tiled(
    queries: DaskRowBlocks, query_geometry: Geometry, model: CoreModel, options: ExecutionOptions
) -> RowValues:
    if not model.labels.shape[0]:
        return queries.map_rows(_label_as_noise)
    spec = TilingSpec(model.geometry, QuerySpec(model.radius, 1), options.device)
    query_spec = spec._replace(geometry=query_geometry, is_query=True)
    try:
        query_plan = plan_tiles(queries, query_spec, options)
    except EmptyInputError:
        return queries.map_rows(_label_as_noise)
    columns = {"label": model.labels, "radius": model.reduced_radii}
    points = as_dask_array(model.points)
    cores = DaskRowBlocks(points, options, columns=columns, allow_nan=True, keep_sparse=True)
    is_sparse = scipy.sparse.issparse(query_plan.sample_point)
    core_plan = plan_tiles(cores, spec._replace(as_sparse=is_sparse), options)
    if scipy.sparse.issparse(core_plan.sample_point) and not is_sparse:
        query_plan = plan_tiles(queries, query_spec._replace(as_sparse=True), options)
    values = list(map(_CoreValues._make, zip(*map(cores.get_column, columns), strict=True)))
    max_radius = spec.reduced_radius
    if model.reduced_radii is not None:
        max_radius = max(cores.map_blocks(partial(np.max, initial=0), cores.columns["radius"]))

    def job(store: TableStore) -> RowResults[np.ndarray]:
        with (
            TiledDataset[_CoreValues].from_blocks(store, cores, core_plan, values) as core_tiles,
            TiledDataset[None].from_blocks(store, queries, query_plan) as query_tiles,
        ):
            return _label_dataset(query_tiles, core_tiles, max_radius)

    results = run_job(job, core_plan.stored_bytes + query_plan.stored_bytes, options)
    return results.get_row_values(results.schema, "cluster")


def _label_dataset(
    queries: TiledDataset[None], cores: TiledDataset[_CoreValues], max_radius: float
) -> RowResults[np.ndarray]:
    spec, core_boxes = cores.plan.spec, _get_tile_boxes(cores)
    outputs = queries.map_tile_pairs(
        "label-across-tiles",
        find_tile_pairs(spec.geometry, max_radius, _get_tile_boxes(queries), core_boxes),
        lambda a, b: partial(
            _find_candidates,
            queries.tiles[a].select(lambda rows: rows.point),
            cores.tiles[b],
            core_boxes[b],
            max_radius,
            spec,
        ),
    )
    candidates = group_by_tile(outputs, lambda table: [table])
    labels = queries.map_tiles(
        "label-tiles",
        lambda tile: partial(
            _select_labels,
            queries.tiles[tile].select(lambda rows: rows.row),
            candidates.get(tile),
            queries.inverse_shuffle,
        ),
    )
    return queries.restore_row_order(labels.values())


def _label_as_noise(rows: Rows) -> np.ndarray:
    return np.full(rows.shape[0], -1)


def _get_tile_boxes[Values: Table](dataset: TiledDataset[Values]) -> dict[int, np.ndarray]:
    points = {tile: ref.select(lambda rows: rows.point) for tile, ref in dataset.tiles.items()}
    get_box = partial(_get_box, geometry=dataset.plan.spec.geometry)
    return dataset.map_tiles("measure-tiles", lambda tile: partial(get_box, points[tile]))


def _get_box(points: TableRef[Rows], geometry: Geometry) -> np.ndarray:
    return geometry.get_bounding_box(points.read())


def _find_candidates(
    query_table: TableRef[Rows],
    core_table: TableRef[TileRows[_CoreValues]],
    core_box: np.ndarray,
    max_radius: float,
    spec: TilingSpec,
) -> TableRef[_Candidates]:
    geometry, queries, cores = spec.geometry, query_table.read(), core_table.read()
    indices = np.flatnonzero(geometry.find_near_box(queries, core_box, max_radius))
    queries = take_rows(queries, indices)
    query_box = geometry.get_bounding_box(queries)
    cores = take_rows(cores, geometry.find_near_box(cores.point, query_box, max_radius))
    if not len(cores.row):
        return write_table(_Candidates())
    labels, keys, core_indices = assign_labels(
        geometry, spec.query.radius, cores.point, *cores.values, queries, device=spec.device
    )
    candidates = _Candidates(indices.astype(np.int32), labels, keys, cores.row[core_indices])
    return write_table(take_rows(candidates, keys < np.inf))


def _select_labels(
    row_table: TableRef[np.ndarray],
    candidates: TableRef[_Candidates] | None,
    inverse_shuffle: InverseShuffle,
) -> PartitionedResults[np.ndarray]:
    rows = row_table.read()
    labels, core_rows = np.full(len(rows), -1), np.full(len(rows), -1)
    keys = np.full(len(rows), np.inf)
    for table in read_slices(candidates):
        best_keys, wins_tie = keys[table.tile_index], table.core_row < core_rows[table.tile_index]
        is_better = (table.key < best_keys) | ((table.key == best_keys) & wins_tie)
        indices, *columns = take_rows(table, is_better)
        labels[indices], keys[indices], core_rows[indices] = columns
    return inverse_shuffle.partition_results(rows, labels)
