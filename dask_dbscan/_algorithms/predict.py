"""Labels new rows by a fitted model: in memory, chunk by chunk, or on tiles."""

from collections.abc import Hashable

import numpy as np
import scipy.sparse

from dask_dbscan._algorithms.assignment import assign_labels
from dask_dbscan._algorithms.inputs import prepare_input, subtract_origin
from dask_dbscan._algorithms.keys.encoding import RowKeys, append_keys, encode_query_keys
from dask_dbscan._algorithms.result import CoreModel
from dask_dbscan._execution.columns import validate_column_shape
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.precomputed import validate_distances
from dask_dbscan._utils.threads import SERIAL, Threads
from dask_dbscan._utils.types import Rows, RowValues, TableLike
from dask_dbscan._utils.validation import has_no_rows, is_dask

_MAX_BROADCAST_CORES = 1 << 16


def predict_labels(
    model: CoreModel,
    X: TableLike,
    options: ExecutionOptions,
    column_names: list[Hashable] | None,
    keys: RowKeys,
) -> RowValues:
    """Label `X`. Without `column_names`, its columns are in the order of the fit."""
    encoding, key_columns = encode_query_keys(X, keys, model.key_encoding, model.geometry, options)
    if has_no_rows(X):
        for name, values in key_columns:
            validate_column_shape(name, np.shape(values), 0)
        return np.empty(0, np.int64)
    model = _localize_model(model, options)
    if encoding.has_time_residual != model.key_encoding.has_time_residual:
        points = append_keys(model.points, [("times", 0.0)], model.geometry, options)
        model = model._replace(geometry=encoding.apply_to(model.geometry), points=points)
    geometry = model.geometry.bind_columns(column_names)
    is_local = not is_dask(model.labels)
    # Each chunk of queries can index its own copy of a small model, and so stay lazy.
    is_small = is_local and (len(model.labels) <= _MAX_BROADCAST_CORES or model.points is None)
    X = append_keys(subtract_origin(X, model.origin), key_columns, geometry, options)
    rows, blocks = prepare_input(X, geometry, options, gather=is_local and not is_small)
    if rows is not None and is_local:
        labels = _label_rows(rows, geometry, model, options.threads, options.device)
        return labels if blocks is None else blocks.to_input_collection(labels)
    if blocks is not None and is_small:
        return blocks.map_rows(_label_rows, geometry, model, SERIAL, options.device)
    from dask_dbscan._algorithms.tiled_predict import as_dask_array, predict_tiled

    queries = blocks or prepare_input(as_dask_array(rows), geometry, options, gather=False).blocks
    assert queries is not None
    result = predict_tiled(queries, geometry, model, options)
    return np.asarray(result) if blocks is None else result


def _localize_model(model: CoreModel, options: ExecutionOptions) -> CoreModel:
    """`model` with one label per core, and in this process if it is small enough."""
    if model.label_indices is not None:
        return model._replace(labels=model.labels[model.label_indices], label_indices=None)
    if not is_dask(model.labels):
        return model
    import dask

    from dask_dbscan._tiling.gathering import get_max_local_rows

    if model.points is not None:
        n_cores, n_features = model.points.shape
        if n_cores > get_max_local_rows(n_features, model.geometry, options):
            return model
    points, labels, radii, columns = dask.compute(
        model.points, model.labels, model.reduced_radii, model.columns
    )
    return model._replace(points=points, labels=labels, reduced_radii=radii, columns=columns)


def _label_rows(
    rows: Rows, geometry: Geometry, model: CoreModel, threads: Threads, device: str | None
) -> np.ndarray:
    """`geometry` embeds `rows`, whose column order may differ from that of `model`."""
    if not len(model.labels):
        return np.full(rows.shape[0], -1)
    if model.points is None:
        validate_distances(rows, rows.shape[1])
        points = queries = rows[:, model.columns]
    else:
        points = model.points
        if scipy.sparse.issparse(points) != scipy.sparse.issparse(rows):
            points, rows = scipy.sparse.csr_array(points), scipy.sparse.csr_array(rows)
        points = model.geometry.embed(points, model.radius, 0, threads)
        queries = geometry.embed(rows, model.radius, None, threads)
    labels = np.asarray(model.labels)
    radii = None if model.reduced_radii is None else np.asarray(model.reduced_radii)
    return assign_labels(geometry, model.radius, points, labels, radii, queries, threads, device)[0]
