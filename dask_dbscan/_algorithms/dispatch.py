"""The entry point of every fit: validates `X`, and runs an algorithm in memory or on tiles."""

from typing import TYPE_CHECKING

import numpy as np

from dask_dbscan._algorithms.base import Algorithm
from dask_dbscan._algorithms.inputs import prepare_input, run_on_exact_values
from dask_dbscan._algorithms.keys.encoding import NO_KEYS, RowKeys, append_keys, encode_keys
from dask_dbscan._algorithms.result import ClusteringResult
from dask_dbscan._execution.columns import validate_index_order
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import resolve_geometry
from dask_dbscan._utils.types import ColumnLike, TableLike
from dask_dbscan._utils.validation import get_column_names, validate_weights

if TYPE_CHECKING:
    from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks


def run_algorithm(
    algorithm: Algorithm,
    X: TableLike,
    options: ExecutionOptions,
    sample_weight: ColumnLike | None = None,
    keys: RowKeys = NO_KEYS,
) -> ClusteringResult:
    """Cluster `X`. The values per row of the result have the form of `X`."""
    validate_index_order("sample_weight", sample_weight, X)
    parameters = (algorithm.metric, algorithm.p, algorithm.metric_params)
    geometry = resolve_geometry(*parameters, get_column_names(X), algorithm.boxsize)
    encoding, key_columns = encode_keys(X, keys, algorithm.time_eps, geometry, options)
    geometry = encoding.apply_to(geometry)

    def fit_table(table: TableLike) -> ClusteringResult:
        table = append_keys(table, key_columns, geometry, options)
        columns = {"sample_weight": sample_weight}
        rows, blocks = prepare_input(table, geometry, options, columns, algorithm.neighbors_per_row)
        if blocks is not None and geometry.metric.is_precomputed:
            blocks.validate_row_order("A column of a precomputed matrix")
        if rows is None:
            assert blocks is not None
            return algorithm.fit_tiled(blocks, geometry, options)
        weights = sample_weight if blocks is None else blocks.gather_column("sample_weight")
        weights = validate_weights(weights, rows.shape[0])
        result = algorithm.fit_in_memory(rows, weights, geometry, options)
        return result if blocks is None else _convert_to_dask(result, blocks)

    result, origin = run_on_exact_values(fit_table, X, geometry.metric)
    if (core_rows := result.core_rows) is not None:
        core_rows = geometry.get_features(core_rows)
        core_rows = core_rows if origin is None else core_rows + origin
    model = result.model._replace(origin=origin, key_encoding=encoding)
    return result._replace(model=model, core_rows=core_rows)


def _convert_to_dask(result: ClusteringResult, blocks: DaskRowBlocks) -> ClusteringResult:
    """Give the result of a gathered input the form that tiles would have given it."""
    from dask_dbscan._execution.graphs import from_numpy_blocks

    core_rows, deviation = result.core_rows, result.deviation
    if core_rows is not None:
        core_rows = from_numpy_blocks([core_rows.astype(np.float64, copy=False)])
    if deviation is not None:
        deviation = blocks.to_input_collection(np.asarray(deviation), "deviation")
    return result._replace(
        labels=blocks.to_input_collection(np.asarray(result.labels)),
        core_indices=from_numpy_blocks([np.asarray(result.core_indices)]),
        core_rows=core_rows,
        deviation=deviation,
    )
