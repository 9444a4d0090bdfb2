"""Inspects and rewrites the expressions of Dask DataFrames."""

from collections.abc import Callable
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask._expr import Expr
from dask.dataframe.dask_expr import _expr, new_collection
from dask.dataframe.dask_expr._merge import BroadcastJoin, HashJoinP2P
from dask.dataframe.dask_expr._repartition import RepartitionSize, RepartitionToMore
from dask.dataframe.dask_expr._shuffle import (
    DiskShuffle,
    P2PShuffle,
    SimpleShuffle,
    _SetPartitionsPreSetIndex,
)
from dask.dataframe.dask_expr.io.parquet import ReadParquet, ReadParquetFSSpec, ReadParquetPyarrowFS

# These order the rows of a partition by their time of arrival.
_UNORDERED_STEPS = (DiskShuffle, P2PShuffle, HashJoinP2P)
_SHUFFLE_STEPS = (*_UNORDERED_STEPS, SimpleShuffle, BroadcastJoin)
# Their partition boundaries come from statistics that depend on the columns a query selects.
_STATISTICS_STEPS = (RepartitionSize, _SetPartitionsPreSetIndex)
_HASHABLE_DTYPES = (pd.StringDtype, pd.CategoricalDtype)


class _Untuned:
    """Keeps the partitions of a Parquet read, which Dask merges if few columns are selected.

    Dask's own switch, `optimization.tune.active`, is process-wide. Skipping the tuning stage would
    lose rows, because lowering computes statistics per partition in queries that are tuned again.
    """

    def _tune_up(self, parent: Expr) -> None:
        return None


class _UntunedFSSpecRead(_Untuned, ReadParquetFSSpec):
    pass


class _UntunedPyarrowRead(_Untuned, ReadParquetPyarrowFS):
    pass


def inspect_steps(frame: dd.DataFrame | dd.Series) -> tuple[bool, bool, bool]:
    """The fields of `QueryPlan`."""
    steps = list(_optimize(frame).walk())
    is_unordered = any(isinstance(step, _UNORDERED_STEPS) for step in steps)
    # A split by position divides unordered rows differently each time.
    variable_steps = (*_STATISTICS_STEPS, RepartitionToMore) if is_unordered else _STATISTICS_STEPS
    return (
        is_unordered,
        any(isinstance(step, _SHUFFLE_STEPS) for step in steps),
        any(isinstance(step, variable_steps) or _is_tunable(step) for step in steps),
    )


def make_reproducible(
    frame: dd.DataFrame | dd.Series, reverse: bool, salt: str | None = None
) -> dd.DataFrame | dd.Series:
    """Optimize a query, and sort the output of each unordered shuffle by content.

    With `salt`, the shuffles share no key with another graph of the same query.
    """
    plan = _optimize(frame)
    plan = plan if salt is None else _rewrite(plan, partial(_salt_shuffle, salt), {})
    return new_collection(_rewrite(plan, partial(_sort_shuffle, reverse), {}).fuse())


def are_co_aligned(frame: dd.DataFrame, series: dd.Series) -> bool:
    return _expr.are_co_aligned(frame.expr, series.expr) and frame.npartitions == series.npartitions


def _optimize(frame: dd.DataFrame | dd.Series) -> Expr:
    return _rewrite(frame.expr, _disable_tuning, {}).optimize(fuse=False)


def _is_tunable(step: Expr) -> bool:
    return isinstance(step, ReadParquet) and step._fusion_compression_factor < 1


def _disable_tuning(step: Expr) -> Expr:
    if isinstance(step, ReadParquetFSSpec):
        return _UntunedFSSpecRead(*step.operands)
    return _UntunedPyarrowRead(*step.operands) if isinstance(step, ReadParquetPyarrowFS) else step


def _salt_shuffle(salt: str, step: Expr) -> Expr:
    if not isinstance(step, _SHUFFLE_STEPS):
        return step
    inputs = {name: step.operand(name) for name in {"frame", "left", "right"} & {*step._parameters}}
    for name, source in inputs.items():
        copy = new_collection(source).map_partitions(
            _get_partition, salt, meta=source._meta, enforce_metadata=False
        )
        inputs[name] = copy.expr
    return step.substitute_parameters(inputs)


def _get_partition(partition: pd.DataFrame, salt: str) -> pd.DataFrame:
    return partition


def _sort_shuffle(reverse: bool, step: Expr) -> Expr:
    if not isinstance(step, _UNORDERED_STEPS):
        return step
    frame = new_collection(step)
    return frame.map_partitions(_sort_rows, reverse, meta=step._meta, enforce_metadata=False).expr


def _sort_rows(partition: pd.DataFrame, reverse: bool) -> pd.DataFrame:
    hashable = pd.DataFrame(partition).copy(deep=False)
    for position, (_, column) in enumerate(hashable.items()):
        if column.dtype.kind == "O" and not isinstance(column.dtype, _HASHABLE_DTYPES):
            hashable.isetitem(position, list(map(str, column)))  # may hold lists or dicts
    # The index only breaks ties: after a merge it numbers the rows in their order of arrival.
    hashes = [
        pd.util.hash_pandas_object(values, index=False, categorize=False).to_numpy()
        for values in (partition.index, hashable)
    ]
    return partition.iloc[np.lexsort(hashes)[:: -1 if reverse else 1]]


def _rewrite(step: Expr, replace: Callable[[Expr], Expr], replacements: dict[str, Expr]) -> Expr:
    """Apply `replace` once to every step, inputs first."""
    if step._name not in replacements:
        operands = [
            _rewrite(operand, replace, replacements) if isinstance(operand, Expr) else operand
            for operand in step.operands
        ]
        is_changed = any(
            isinstance(old, Expr) and old._name != new._name
            for old, new in zip(step.operands, operands, strict=True)
        )
        replacements[step._name] = replace(type(step)(*operands) if is_changed else step)
    return replacements[step._name]
