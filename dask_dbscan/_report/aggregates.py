"""Aggregates of other columns per cluster. Missing values are skipped, as in pandas."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import tzinfo
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionDtype

from dask_dbscan._report.statistics import ClusterTable, Statistic, Step
from dask_dbscan._utils.types import ColumnLike, RowValues
from dask_dbscan._utils.validation import is_dask

type Dtype = np.dtype | ExtensionDtype
type AggregateSpec = Mapping[Hashable, str | Sequence[str]]

FUNCTIONS = ("min", "max", "sum", "mean", "std", "count", "nunique", "first", "last")
_ARITHMETIC_FUNCTIONS = ("sum", "mean", "std")
_NUMBER_TYPES = ("decimal", "integer", "floating", "mixed-integer-float", "boolean", "empty")


class Aggregate(NamedTuple):
    column: Hashable
    function: str
    dtype: Dtype

    @property
    def name(self) -> str:
        return f"{self.column}_{self.function}"

    @property
    def column_key(self) -> str:
        """The name of the column in a `Block`, and in messages."""
        return f"The aggregated column {self.column!r}"


def validate_aggregate(
    aggregate: AggregateSpec | None, dtypes: Mapping[Hashable, Dtype]
) -> list[Aggregate]:
    """Check each function against the dtype of its column."""
    if not isinstance(aggregate, Mapping | None):
        raise ValueError(f"aggregate must be like {{'speed': ['mean', 'max']}}; got {aggregate!r}.")
    aggregates = []
    for column, functions in (aggregate or {}).items():
        if column not in dtypes:
            raise ValueError(f"aggregate names {column!r}, which is not among {list(dtypes)}.")
        is_list = isinstance(functions, list | tuple) and len(functions)
        for function in functions if is_list else [functions]:
            if not isinstance(function, str) or function not in FUNCTIONS:
                raise ValueError(
                    f"aggregate has the function {function!r} for {column!r}. Use one or more of "
                    f"{', '.join(FUNCTIONS)}."
                )
            aggregates.append(Aggregate(column, function, dtype := dtypes[column]))
            is_numeric = dtype.kind in "biufm" or dtype.type in (Decimal, np.object_)
            is_supported = is_numeric or (dtype.kind == "M" and function != "sum")
            if function in _ARITHMETIC_FUNCTIONS and not is_supported:
                raise _make_type_error(aggregates[-1], dtype)
    return aggregates


def _make_type_error(aggregate: Aggregate, type_name: object) -> ValueError:
    return ValueError(
        f"aggregate cannot compute the {aggregate.function} of {aggregate.column!r}, which holds "
        f"{type_name} values. Convert the column, or use another function, such as first or count."
    )


def prepare_column(values: ColumnLike) -> RowValues | pd.Series:
    """`values` with a dtype that the results can be converted to."""
    if is_dask(values):
        is_ordered = _is_ordered(values.dtype)
        return values.cat.as_known() if is_ordered and hasattr(values, "cat") else values
    values = values.to_pandas() if hasattr(values, "to_pandas") else values
    return values if isinstance(values, pd.Series | np.ndarray) else pd.Series(values)


def encode_column(values: ColumnLike) -> ColumnLike:
    """`values` in a form that the conversion to NumPy preserves exactly and quickly."""
    if not isinstance(getattr(values, "dtype", None), ExtensionDtype):
        return values
    if hasattr(values, "map_partitions"):
        return values.map_partitions(_encode_series, meta=(None, object), enforce_metadata=False)
    return _encode_series(values)


def _is_ordered(dtype: Dtype) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def get_time_zone(dtype: Dtype) -> tzinfo | str | None:
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)


def _encode_series(series: pd.Series) -> pd.Series:
    if _is_ordered(series.dtype):
        return series.cat.codes.where(series.notna())
    if get_time_zone(series.dtype):
        return series.dt.tz_convert(None)
    is_rounded = series.dtype.kind in "iu" or isinstance(series.dtype, pd.CategoricalDtype)
    return series.astype(object) if is_rounded and series.hasnans else series


def decode_results(aggregate: Aggregate, results: ClusterTable, labels: pd.Index) -> pd.Series:
    """The results as a column of the summary, also for clusters that have no values."""
    values, function, dtype = results.columns["values"], aggregate.function, aggregate.dtype
    series = pd.Series(values, results.labels)
    if function in ("count", "nunique", "sum"):
        return series.reindex(labels, fill_value=np.zeros((), values.dtype)[()])
    if _is_ordered(dtype):
        series = pd.Series(pd.Categorical.from_codes(values.astype(int), dtype=dtype), series.index)
    elif values.dtype.kind == "M" and (zone := get_time_zone(dtype)):
        series = series.dt.tz_localize("UTC").dt.tz_convert(zone)
    keeps_dtype = isinstance(dtype, ExtensionDtype) and not isinstance(dtype, pd.CategoricalDtype)
    if keeps_dtype and function not in _ARITHMETIC_FUNCTIONS:
        series = series.astype(dtype)
    return series.reindex(labels)


def make_aggregate_statistic(aggregate: Aggregate) -> Statistic:
    function = aggregate.function
    if function == "count":
        return Statistic(partial(_start_values, aggregate, _count_values), _sum_values)
    if function in ("mean", "std"):
        start = partial(_start_values, aggregate, _start_moments)
        return Statistic(start, _combine_moments, partial(_finish_moments, function))
    if function == "nunique":
        start = partial(_start_values, aggregate, _keep_distinct_values)
        return Statistic(start, _keep_distinct_values, _count_values)
    step = _sum_values if function == "sum" else partial(_select_values, aggregate)
    return Statistic(partial(_start_values, aggregate, step), step)


def _start_values(aggregate: Aggregate, step: Step, block: ClusterTable) -> ClusterTable:
    values = block.columns[aggregate.column_key]
    table = block._replace(columns={"values": values})
    if (is_missing := pd.isna(values)).any():
        table = table.filter_rows(~is_missing)
        values = table.columns["values"]
    if values.dtype == object and aggregate.dtype.kind in "biuf":  # a nullable dtype
        values = values.astype(getattr(aggregate.dtype, "numpy_dtype", aggregate.dtype))
    elif values.dtype == object and aggregate.function in _ARITHMETIC_FUNCTIONS:
        if (type_name := pd.api.types.infer_dtype(values)) not in _NUMBER_TYPES:
            raise _make_type_error(aggregate, type_name)
        values = values.astype(np.float64)
    elif values.dtype.kind in "SUT":
        values = values.astype(object)
    return step(table._replace(columns={"values": values}))


def _count_values(table: ClusterTable) -> ClusterTable:
    return table.with_results(values=table.sizes)


def _sum_values(table: ClusterTable) -> ClusterTable:
    values = table.columns["values"]
    values = values.astype(np.float64, copy=False) if values.dtype.kind == "f" else values
    sums = table.reduce_values(np.add, values)  # NumPy widens small integers.
    if sums.dtype.kind != "f":
        estimates = table.reduce_values(np.add, values.astype(np.float64))
        if (np.abs(estimates - sums.astype(np.float64)) > 2**62).any():
            raise ValueError("A sum in aggregate overflows 64 bits. Convert its column to float.")
    return table.with_results(values=sums)


def _select_values(aggregate: Aggregate, table: ClusterTable) -> ClusterTable:
    values, function = table.columns["values"], aggregate.function
    if function in ("first", "last"):
        rows = table.offsets[:-1] if function == "first" else table.offsets[1:] - 1
        return table.with_results(values=values[rows])
    try:
        extremes = table.reduce_values(np.minimum if function == "min" else np.maximum, values)
    except TypeError:
        raise _make_type_error(aggregate, "unordered") from None
    return table.with_results(values=extremes)


def _keep_distinct_values(table: ClusterTable) -> ClusterTable:
    codes, distinct = pd.factorize(table.columns["values"])
    pairs = table.repeat_values(np.arange(len(table.labels)) * len(distinct)) + codes
    return table.filter_rows(~pd.Index(pairs).duplicated())


def _start_moments(table: ClusterTable) -> ClusterTable:
    """Times are averaged as offsets from each cluster's earliest, which float64 does not round."""
    values, counts = table.columns["values"], table.sizes
    if values.dtype.kind in "Mm":
        origins = table.reduce_values(np.minimum, values)
        values = values - table.repeat_values(origins)
    else:
        origins = np.zeros(len(counts))
    values = values.astype(np.float64, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        means = table.reduce_values(np.add, values) / counts
        squares = table.reduce_values(np.add, (values - table.repeat_values(means)) ** 2)
    return table.with_results(counts=counts, origins=origins, means=means, squares=squares)


def _combine_moments(table: ClusterTable) -> ClusterTable:
    """The parallel variance of Chan, Golub and LeVeque."""
    part_counts, part_origins, part_means, part_squares = table.columns.values()
    counts = table.reduce_values(np.add, part_counts)
    origins = table.reduce_values(np.minimum, part_origins)
    part_means = part_means + (part_origins - table.repeat_values(origins)).astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        means = table.reduce_values(np.add, part_counts * part_means) / counts
        between = part_counts * (part_means - table.repeat_values(means)) ** 2
    squares = table.reduce_values(np.add, part_squares + between)
    return table.with_results(counts=counts, origins=origins, means=means, squares=squares)


def _finish_moments(function: str, table: ClusterTable) -> ClusterTable:
    counts, origins, means, squares = table.columns.values()
    values = (
        means if function == "mean" else np.sqrt(squares / np.where(counts > 1, counts - 1, np.nan))
    )
    if origins.dtype.kind in "Mm":
        values = values.round().astype((origins - origins).dtype)
    return table.with_results(values=origins + values if function == "mean" else values)
