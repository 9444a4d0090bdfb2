"""Appends the key columns to `X`, in memory or lazily on Dask. pandas is imported on demand."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dask_dbscan._execution.columns import is_pandas_series, split_column, validate_index_order
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.norms import KeyWindow
from dask_dbscan._spatial.rows import append_columns
from dask_dbscan._utils.types import ColumnLike, DaskCollection, Duration, TableLike
from dask_dbscan._utils.validation import is_dask, validate_rows

type KeyColumns = list[tuple[str, ColumnLike]]  # each with the parameter that it came from


class RowKeys(NamedTuple):
    """The user's values, one per row."""

    groups: ColumnLike | None = None
    times: ColumnLike | None = None


NO_KEYS = RowKeys()


class KeyEncoding(NamedTuple):
    """How a fit encoded its keys. `predict` encodes its own in the same way."""

    has_groups: bool = False
    group_values: np.ndarray | None = None  # the key of each code; None if keys are their own codes
    time_kind: str | None = None
    time_window: KeyWindow | None = None  # always with a residual
    has_time_residual: bool = False

    def apply_to(self, geometry: Geometry) -> Geometry:
        window = self.time_window
        window = KeyWindow(window.width) if window and not self.has_time_residual else window
        return replace(geometry, has_groups=self.has_groups, time_window=window)


def encode_keys(
    X: TableLike,
    keys: RowKeys,
    time_eps: Duration | None,
    geometry: Geometry,
    options: ExecutionOptions,
) -> tuple[KeyEncoding, KeyColumns]:
    """Choose the encoding of a fit's `keys`, and encode them. A Dask column is read once for it."""
    if keys.times is None and time_eps is not None:
        raise ValueError("time_eps is set, but times is missing. Pass times=, one time per row.")
    if keys.times is not None and time_eps is None:
        raise ValueError("times needs time_eps, the largest time difference between neighbors.")
    keys, encoding = _prepare_keys(X, keys, geometry), KeyEncoding()
    columns: KeyColumns = []
    codes: ColumnLike
    if (groups := keys.groups) is not None:
        from dask_dbscan._algorithms.keys import groups as group_keys

        if not is_dask(groups):
            codes, values = group_keys.factorize_groups(groups)
        else:
            values = None
            is_integer = groups.dtype.kind in "iu"
            if not (is_integer and _reduce(groups, group_keys.has_direct_codes, _all, options)):
                merge = group_keys.merge_group_values
                values = _reduce(groups, group_keys.find_group_values, merge, options)
            codes = _map(groups, group_keys.encode_groups, values)
        encoding, columns = KeyEncoding(True, values), [("groups", codes)]
    if (times := keys.times) is not None and time_eps is not None:
        from dask_dbscan._algorithms.keys.times import NUMBERS, resolve_time_window

        kind, has_residual, time_columns = _encode_times(times, None, False, options)
        window = resolve_time_window(time_eps, kind or NUMBERS)
        encoding = KeyEncoding(*encoding[:2], kind, window, has_residual)
        columns += time_columns
    return encoding, _restore_indexes(columns, keys)


def encode_query_keys(
    X: TableLike,
    keys: RowKeys,
    encoding: KeyEncoding,
    geometry: Geometry,
    options: ExecutionOptions,
) -> tuple[KeyEncoding, KeyColumns]:
    """Encode `keys` as the fit did. The returned encoding has a time residual if either has."""
    for name, is_fitted in [("groups", encoding.has_groups), ("times", bool(encoding.time_window))]:
        if (getattr(keys, name) is not None) != is_fitted:
            raise ValueError(
                f"The model was fitted {'with' if is_fitted else 'without'} {name}, so predict "
                f"{'needs' if is_fitted else 'cannot take'} {name}=, one value per row."
            )
    keys, columns = _prepare_keys(X, keys, geometry), []
    if keys.groups is not None:
        from dask_dbscan._algorithms.keys.groups import encode_groups

        columns.append(("groups", _map(keys.groups, encode_groups, encoding.group_values)))
    if keys.times is not None:
        _, has_residual, time_columns = _encode_times(
            keys.times, encoding.time_kind, encoding.has_time_residual, options
        )
        encoding, columns = (
            encoding._replace(has_time_residual=has_residual),
            columns + time_columns,
        )
    return encoding, _restore_indexes(columns, keys)


def append_keys(
    X: TableLike, columns: KeyColumns, geometry: Geometry, options: ExecutionOptions
) -> TableLike:
    """`X` followed by `columns`. Results per row have the same form for it as for `X`."""
    if not columns:
        return X
    allow_nan = geometry.metric.allows_nan
    if is_dask(X):
        from dask_dbscan._execution.derived_columns import append_dask_columns

        return append_dask_columns(X, columns, options, allow_nan)
    rows = validate_rows(X, accept_sparse=True, allow_nan=allow_nan, allow_empty=True)
    arrays = [split_column(name, values, [rows.shape[0]])[0] for name, values in columns]
    return append_columns(rows, arrays, options.threads)


def _prepare_keys(X: TableLike, keys: RowKeys, geometry: Geometry) -> RowKeys:
    """Validate the combination. For `X` in memory, compute any keys that are on Dask."""
    for name, values in zip(keys._fields, keys, strict=True):
        if values is not None and geometry.metric.is_precomputed:
            raise ValueError(
                f"{name} cannot be combined with metric='precomputed'. Leave the excluded pairs "
                "out of a sparse matrix, or pass the rows with their metric."
            )
        if is_dask(values) and values.ndim != 1:
            raise ValueError(f"{name} must be one-dimensional, with one value per row of X.")
        validate_index_order(name, values, X)
    return keys if is_dask(X) else RowKeys(*(v.compute() if is_dask(v) else v for v in keys))


def _restore_indexes(columns: KeyColumns, keys: RowKeys) -> KeyColumns:
    """Give codes the index of their pandas Series, to be compared with that of a Dask `X`."""

    def restore_index(codes: ColumnLike, source: ColumnLike) -> ColumnLike:
        if not is_pandas_series(source):
            return codes
        import pandas as pd

        return pd.Series(codes, source.index, copy=False)

    return [(name, restore_index(codes, getattr(keys, name))) for name, codes in columns]


def _encode_times(
    times: ColumnLike, expected_kind: str | None, has_residual: bool, options: ExecutionOptions
) -> tuple[str | None, bool, KeyColumns]:
    """The kind of `times`, whether it has a residual column, and its columns."""
    from dask_dbscan._algorithms.keys.times import encode_times

    if is_dask(times):
        kinds, needs_residual = _reduce(times, _describe_times, _merge_descriptions, options)
        values, residuals = (_map(times, _encode_time_part, is_low) for is_low in (False, True))
    else:
        kind, values, low_values = encode_times(times)
        kinds, needs_residual = {kind}, low_values is not None
        residuals = np.broadcast_to(0.0, values.shape) if low_values is None else low_values
    if len(all_kinds := sorted(filter(None, {*kinds, expected_kind}))) > 1:
        raise ValueError(
            f"times cannot compare {' and '.join(all_kinds)}. Convert all times, of the fit and "
            "of predict, to one of these."
        )
    has_residual |= needs_residual
    columns: KeyColumns = [("times", values), ("times", residuals)]
    return next(iter(all_kinds), None), has_residual, columns[: 1 + has_residual]


def _describe_times(times: ColumnLike) -> tuple[set[str | None], bool]:
    from dask_dbscan._algorithms.keys.times import encode_times

    encoded = encode_times(times)
    return {encoded.kind}, encoded.residuals is not None


def _merge_descriptions(*parts: tuple[set[str | None], bool]) -> tuple[set[str | None], bool]:
    return {kind for kinds, _ in parts for kind in kinds}, any(part[1] for part in parts)


def _encode_time_part(times: ColumnLike, is_residual: bool) -> np.ndarray:
    from dask_dbscan._algorithms.keys.times import encode_times

    _, values, residuals = encode_times(times)
    if is_residual:
        return np.zeros(len(values)) if residuals is None else residuals
    return values.astype(np.float64, copy=False)


def _all(*flags: bool) -> bool:
    return all(flags)


def _map(column: ColumnLike, function: Callable[..., np.ndarray], argument: object) -> ColumnLike:
    if not is_dask(column):
        return function(column, argument)
    from dask_dbscan._execution.derived_columns import map_column

    return map_column(column, function, argument)


def _reduce[T](
    column: DaskCollection,
    function: Callable[..., T],
    merge: Callable[..., T],
    options: ExecutionOptions,
) -> T:
    from dask_dbscan._execution.dask_adapter import to_delayed_blocks
    from dask_dbscan._execution.graphs import reduce_delayed

    return reduce_delayed(function, merge, to_delayed_blocks(column), options=options)
