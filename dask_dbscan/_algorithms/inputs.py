"""Prepares a user's `X`: shifts large integers, and decides between memory and tiles."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse

from dask_dbscan._algorithms.tables import convert_table
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.metrics import Metric, Spherical
from dask_dbscan._utils.exceptions import IntegerPrecisionError
from dask_dbscan._utils.types import ColumnLike, Rows, TableLike
from dask_dbscan._utils.validation import (
    MAX_EXACT_INTEGER,
    convert_to_pandas,
    get_column_names,
    is_dask,
    validate_rows,
)

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd

    from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks


class PreparedInput(NamedTuple):
    rows: Rows | None  # validated and in memory; None if they need tiles
    blocks: DaskRowBlocks | None  # None unless X is on Dask


def prepare_input(
    X: TableLike,
    geometry: Geometry,
    options: ExecutionOptions,
    columns: Mapping[str, ColumnLike | None] | None = None,
    n_neighbors: int = 0,
    gather: bool = True,
) -> PreparedInput:
    """Validate `X`. With `gather`, a small Dask input is also read into this process."""
    allow_nan = geometry.metric.allows_nan
    if not is_dask(X):
        return PreparedInput(validate_rows(X, accept_sparse=True, allow_nan=allow_nan), None)
    from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks
    from dask_dbscan._tiling.gathering import gather_rows

    blocks = DaskRowBlocks(X, options, columns=columns, allow_nan=allow_nan, keep_sparse=True)
    rows = gather_rows(blocks, geometry, options, n_neighbors) if gather else None
    return PreparedInput(rows, blocks)


def run_on_exact_values[T](
    function: Callable[[TableLike], T], X: TableLike, metric: Metric
) -> tuple[T, np.ndarray | None]:
    """Call `function(X)`; if that would round integers, call it on `X` minus the returned origin.

    The origin takes a pass over `X`, so it is computed only after the first call has failed.
    """
    try:
        return function(X), None
    except IntegerPrecisionError:
        if (origin := find_origin(X, metric)) is None:
            raise
    return function(subtract_origin(X, origin)), origin


def normalize_input(X: TableLike, metric: Metric) -> TableLike:
    """`X` with the same distances, latitude first and large integers shifted: for sampling."""
    X = convert_table(X, metric.name).X
    names = get_column_names(X) or []
    metric = metric.bind_columns(names)
    if len(names) == 2 and isinstance(metric, Spherical) and metric.latitude_axis:
        frame = X if is_dask(X) else _convert_to_frame(X)
        return frame[names[::-1]]
    return subtract_origin(X, find_origin(X, metric))


def find_origin(X: TableLike, metric: Metric) -> np.ndarray | None:
    """The midrange of each integer column above 2**53, and 0 for the others; None if all 0."""
    if scipy.sparse.issparse(X) or not metric.is_translation_invariant:
        return None
    dtypes = getattr(X, "dtypes", [getattr(X, "dtype", None)])
    if not any(getattr(dtype, "kind", "O") in "iuO" for dtype in np.ravel(dtypes)):
        return None
    if is_dask(X):
        from dask_dbscan._execution.dask_adapter import is_dask_frame, to_delayed_blocks
        from dask_dbscan._execution.graphs import compute_layer, map_delayed

        if X.ndim != 2:
            return None
        chunks = to_delayed_blocks(X if is_dask_frame(X) else _merge_column_chunks(X))
        tasks = map_delayed("bound-integers", _get_integer_bounds, chunks)
        parts: list[np.ndarray] = compute_layer(tasks, ExecutionOptions.from_parameters(X))
    else:
        parts = [_get_integer_bounds(X)]
    low, high = np.fmin.reduce(np.vstack(parts)), np.fmax.reduce(np.vstack(parts))
    origin = np.where(np.fmax(-low, high) >= MAX_EXACT_INTEGER, np.round(low / 2 + high / 2), 0)
    return origin if origin.any() else None


def _merge_column_chunks(X: TableLike) -> da.Array:
    import dask.array as da

    return da.asarray(X).rechunk({1: -1})


def _convert_to_frame(X: TableLike) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(convert_to_pandas(X))


def _get_integer_bounds(X: TableLike) -> np.ndarray:
    """The minimum and the maximum of each column as two rows; NaN unless it holds integers."""
    from pandas.api.types import infer_dtype

    frame = _convert_to_frame(X)
    bounds = np.full((2, frame.shape[1]), np.nan)
    for index, (_, column) in enumerate(frame.items()):
        if column.count() and infer_dtype(column) in ("integer", "decimal"):
            bounds[:, index] = float(column.min()), float(column.max())
    return bounds


def subtract_origin(X: TableLike, origin: np.ndarray | None) -> TableLike:
    """`X - origin`, exact in integer columns, and lazy on Dask."""
    if origin is None:
        return X
    if not is_dask(X):
        is_sparse = scipy.sparse.issparse(X)
        return _shift_columns(scipy.sparse.csr_array(X).toarray() if is_sparse else X, origin)
    from dask_dbscan._execution.dask_adapter import is_dask_frame

    if is_dask_frame(X):
        return X.map_partitions(_shift_columns, tuple(origin))
    return _merge_column_chunks(X).map_blocks(_shift_block, tuple(origin), dtype=np.float64)


def _shift_block(block: np.ndarray, origin: tuple[float, ...]) -> Rows:
    return validate_rows(_shift_columns(block, origin), allow_nan=True, allow_empty=True)


def _shift_columns(X: TableLike, origin: np.ndarray | tuple[float, ...]) -> pd.DataFrame:
    frame = _convert_to_frame(X).copy(deep=False)
    for index in np.flatnonzero(origin).tolist():
        values, offset = frame.iloc[:, index].to_numpy(), int(origin[index])
        if values.dtype.kind in "iu":  # Modular arithmetic serves signed and unsigned values.
            frame.isetitem(index, (values.astype(np.uint64) - offset % 2**64).view(np.int64))
        else:
            frame.isetitem(index, values - (offset if values.dtype == object else origin[index]))
    return frame
