"""Reduces the rows of each cluster, with no loop over clusters and in partitions by label."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dask_dbscan._kernels.partition import sort_by_part
from dask_dbscan._report.dataset import Block, Dataset, Reduction
from dask_dbscan._report.labels import NOISE


class ClusterTable(NamedTuple):
    """Rows `offsets[i]` to `offsets[i + 1]` of the columns belong to `labels[i]`; at least one."""

    labels: np.ndarray  # ascending
    offsets: np.ndarray
    columns: dict[str, np.ndarray]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def repeat_values(self, values: np.ndarray) -> np.ndarray:
        """Expand one value per cluster to one per row."""
        return values.repeat(self.sizes, axis=0)

    def reduce_values(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce one value per row to one per cluster."""
        return function.reduceat(values, self.offsets[:-1])

    def with_results(self, **columns: np.ndarray) -> ClusterTable:
        """The same clusters with one row each."""
        return ClusterTable(self.labels, np.arange(len(self.offsets)), columns)

    def take_rows(self, indices: np.ndarray, sizes: np.ndarray) -> ClusterTable:
        """The rows at `indices`, of which `sizes[i]` consecutive ones belong to cluster i."""
        columns = {name: column.take(indices, axis=0) for name, column in self.columns.items()}
        return ClusterTable(self.labels[sizes > 0], np.r_[0, sizes[sizes > 0].cumsum()], columns)

    def filter_rows(self, mask: np.ndarray) -> ClusterTable:
        indices = np.flatnonzero(mask)
        return self.take_rows(indices, np.diff(indices.searchsorted(self.offsets)))

    def subdivide(self, bins: np.ndarray, bin_count: int) -> ClusterTable:
        """Group the rows by cluster and bin. A label is `cluster_index * bin_count + bin`."""
        first_labels = np.arange(len(self.labels)) * bin_count
        return group_rows(self.repeat_values(first_labels) + bins, self.columns)

    def join_bins(self, subdivided: ClusterTable, bin_count: int) -> ClusterTable:
        """The inverse of `subdivide`, for the rows that remain in `subdivided`."""
        first_bins = subdivided.labels.searchsorted(np.arange(len(self.offsets)) * bin_count)
        return ClusterTable(self.labels, subdivided.offsets[first_bins], subdivided.columns)


def group_rows(labels: np.ndarray, columns: Mapping[str, np.ndarray]) -> ClusterTable:
    """Stably sort `columns` by label, and drop the noise."""
    if (max_label := int(labels.max(initial=NOISE))) < 4 * len(labels):
        codes, distinct = labels + 1, np.arange(NOISE, max_label + 1)
    else:
        codes, distinct = pd.factorize(labels, sort=True)
    arrays = list(columns.values())
    if all(array.dtype.kind in "iuf" for array in arrays):
        arrays, offsets = sort_by_part(arrays, codes, len(distinct))
    else:
        [order], offsets = sort_by_part([np.arange(len(codes))], codes, len(distinct))
        arrays = [array.take(order, axis=0) for array in arrays]
    indices = np.flatnonzero((np.diff(offsets) > 0) & (distinct != NOISE))
    offsets = np.r_[offsets[indices], len(labels)]
    clustered = (array[offsets[0] :] for array in arrays)
    return ClusterTable(
        distinct[indices], offsets - offsets[0], dict(zip(columns, clustered, strict=True))
    )


def concatenate_tables(*tables: ClusterTable) -> ClusterTable:
    """Within a cluster, the rows are in the order of `tables`."""
    # An empty table can have other dtypes.
    first, *others = [table for table in tables if len(table.labels)] or tables[:1]
    if not others:
        return first
    tables = (first, *others)
    return group_rows(
        np.concatenate([table.repeat_values(table.labels) for table in tables]),
        {name: np.concatenate([table.columns[name] for table in tables]) for name in first.columns},
    )


type Step = Callable[[ClusterTable], ClusterTable]
type Tables = dict[str, ClusterTable]


def _keep_table(table: ClusterTable) -> ClusterTable:
    return table


class Statistic(NamedTuple):
    """A result per cluster that does not depend on how the rows are split into blocks."""

    start: Step  # converts a block, with its coordinates as "rows", to a partial result
    combine: Step  # reduces concatenated partial results to one
    finish: Step = _keep_table


class Selection(NamedTuple):
    """The clusters to reduce. Each coordinate is moved into [start, start + period)."""

    labels: np.ndarray  # ascending
    starts: np.ndarray | None = None  # (n_clusters, n_axes); NaN leaves a coordinate unchanged
    periods: np.ndarray | None = None


def make_cluster_reduction(
    statistics: Mapping[str, Statistic], selection: Selection | None = None
) -> Reduction[Tables]:
    return Reduction(
        partial(_reduce_cluster_rows, statistics, selection), partial(_merge_tables, statistics)
    )


def reduce_clusters(
    dataset: Dataset, statistics: Mapping[str, Statistic], selection: Selection | None = None
) -> Tables:
    """Compute `statistics` in one pass. Only the finished results reach this process."""
    partitions = dataset.reduce_in_partitions(
        make_cluster_reduction(statistics, selection),
        _select_partition,
        partial(_finish_tables, statistics),
    )
    return {name: concatenate_tables(*(part[name] for part in partitions)) for name in statistics}


def _reduce_cluster_rows(
    statistics: Mapping[str, Statistic], selection: Selection | None, block: Block
) -> Tables:
    labels, columns = block.labels, {"rows": block.rows, **block.columns}
    if selection:
        indices = np.flatnonzero(np.isin(labels, selection.labels))
        labels, columns = labels[indices], {"rows": block.rows.take(indices, axis=0)}
    table = group_rows(labels, columns)
    rows = table.columns["rows"] = table.columns["rows"].astype(np.float64, copy=False)
    if selection and selection.starts is not None:
        starts = table.repeat_values(selection.starts[selection.labels.searchsorted(table.labels)])
        shifts = np.floor((rows - starts) / selection.periods) * selection.periods
        table.columns["rows"] = np.where(np.isnan(starts), rows, rows - shifts)
    return {name: statistic.start(table) for name, statistic in statistics.items()}


def _merge_tables(statistics: Mapping[str, Statistic], *parts: Tables) -> Tables:
    return {
        name: statistic.combine(concatenate_tables(*(part[name] for part in parts)))
        for name, statistic in statistics.items()
    }


def _select_partition(tables: Tables, index: int, count: int) -> Tables:
    if count == 1:
        return tables
    return {
        name: table.filter_rows(table.repeat_values(table.labels % count == index))
        for name, table in tables.items()
    }


def _finish_tables(statistics: Mapping[str, Statistic], tables: Tables) -> Tables:
    return {name: statistic.finish(tables[name]) for name, statistic in statistics.items()}
