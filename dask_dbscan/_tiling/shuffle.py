"""Sends the rows of many tables to many destinations, in work linear in both.

A table is partitioned into at most `fan_out` ranges of destinations. With more destinations than
that, further rounds partition each range again. Rows and tables keep their order.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.partition import sort_by_part
from dask_dbscan._tiling.stores import TableStore
from dask_dbscan._tiling.tables import (
    Table,
    TableRef,
    concatenate_refs,
    get_columns,
    replace_columns,
    take_rows,
    write_table,
)

_MIN_BATCH_ROWS = 1 << 16


class _RoutedRows[T: Table](NamedTuple):
    rows: T
    destination: np.ndarray | None  # None in the last round


class PartitionedTable[T: Table](NamedTuple):
    """Rows `offsets[i]` to `offsets[i + 1]` go to the i-th range of `stride` destinations."""

    table: TableRef[_RoutedRows[T]]
    first_destination: int
    stride: int
    offsets: np.ndarray


class Partitioner(NamedTuple):
    """Partitions tables for `destination_count` consecutive destinations."""

    destination_count: int
    fan_out: int
    first_destination: int = 0

    @property
    def stride(self) -> int:
        """The destinations per range that split evenly in the fewest rounds."""
        count, round_count = self.destination_count, 1
        while self.fan_out**round_count < count:
            round_count += 1
        return 1 if round_count == 1 else math.ceil(count / math.ceil(count ** (1 / round_count)))

    def partition_table[T: Table](self, table: T, destinations: np.ndarray) -> PartitionedTable[T]:
        """Inside a task: store `table` sorted by each row's destination."""
        first, stride = self.first_destination, self.stride
        destinations = destinations.astype(np.int32, copy=False)
        routed = _RoutedRows(table, destinations if stride > 1 else None)
        ranges = (destinations - first) // stride if stride > 1 or first else destinations
        columns, range_count = get_columns(routed), -(-self.destination_count // stride)
        if all(isinstance(column, np.ndarray) for column in columns):
            columns, offsets = sort_by_part(columns, ranges, range_count)
            routed = replace_columns(routed, iter(columns))
        else:
            [order], offsets = sort_by_part([np.arange(len(ranges))], ranges, range_count)
            routed = take_rows(routed, order)
        return PartitionedTable(write_table(routed), first, stride, offsets)


def shuffle_tables[T: Table](
    store: TableStore, partitioned: Iterable[PartitionedTable[T]], destination_count: int
) -> list[TableRef[T]]:
    """Each destination's rows of at least one partitioned table."""
    sources = list(partitioned)
    batch_rows = max(_MIN_BATCH_ROWS, *(source.table.row_count for source in sources))
    while True:
        all_rows, stride = concatenate_refs([source.table for source in sources]), sources[0].stride
        slices = _group_slices(sources, destination_count)
        if stride == 1 or not all_rows.row_count:
            rows = all_rows.select(lambda routed: routed.rows)
            return [replace(rows, slices=received) for received in slices]
        tasks = [
            partial(
                _repartition_rows,
                replace(all_rows, slices=received[batch]),
                Partitioner(stride, store.fan_out, first_destination),
            )
            for first_destination, received in enumerate(slices)
            for batch in split_into_batches(received[:, 3] - received[:, 2], batch_rows)
        ]
        sources = store.run_phase("repartition-rows", tasks)
        store.release_tables([all_rows])


def split_into_batches(row_counts: Sequence[int] | np.ndarray, max_rows: int) -> list[list[int]]:
    """Indices of consecutive non-empty items, in batches of one item or up to `max_rows` rows."""
    batches: list[list[int]] = []
    capacity = 0
    for index, row_count in enumerate(np.asarray(row_counts).tolist()):
        if row_count > capacity:
            batches.append([])
            capacity = max(max_rows, row_count)
        if row_count:
            batches[-1].append(index)
            capacity -= row_count
    return batches


def _group_slices[T: Table](
    sources: list[PartitionedTable[T]], destination_count: int
) -> list[np.ndarray]:
    """For each destination, the slices of the range that starts with it."""
    slices, destinations = [], []
    for table, first_destination, stride, offsets in sources:
        ranges = np.flatnonzero(np.diff(offsets))
        slices.append(table.slices.repeat(len(ranges), axis=0))
        slices[-1][:, 2], slices[-1][:, 3] = offsets[ranges], offsets[ranges + 1]
        destinations.append((first_destination + ranges * stride).astype(np.int32))
    [grouped], offsets = sort_by_part(
        [np.concatenate(slices)], np.concatenate(destinations), destination_count
    )
    return np.split(grouped, offsets[1:-1])


def _repartition_rows[T: Table](
    routed: TableRef[_RoutedRows[T]], partitioner: Partitioner
) -> PartitionedTable[T]:
    rows, destinations = routed.read()
    assert destinations is not None
    return partitioner.partition_table(rows, destinations)
