"""Per-row results: their return from the tiles, and lazy collections chunked like the input."""

from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from dask.delayed import Delayed

from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks
from dask_dbscan._execution.graphs import concatenate_delayed, map_delayed
from dask_dbscan._tiling.shuffle import PartitionedTable, Partitioner
from dask_dbscan._tiling.tables import (
    Table,
    TableRef,
    find_column,
    get_columns,
    replace_columns,
    take_rows,
    write_table,
)
from dask_dbscan._utils.types import RowValues

if TYPE_CHECKING:
    import dask.array as da

type PartitionedResults[T: Table] = PartitionedTable[_IndexedResults[T]]

# Results are stored in their narrowest dtype, and returned in these.
_RESULT_DTYPES = {"i": np.dtype(np.int64), "f": np.dtype(np.float64), "b": np.dtype(bool)}


class _IndexedResults[T: Table](NamedTuple):
    section_index: np.ndarray  # of the row within its section
    results: T


class Section(NamedTuple):
    """Rows `start` to `stop` of the input."""

    start: int
    stop: int
    first_duplicates: TableRef[np.ndarray]  # for each row, the one that was sent; empty if all were

    def split_by_chunk(self, chunk_starts: np.ndarray) -> dict[int, slice]:
        """The rows of the section in each chunk that it overlaps."""
        first, last = np.searchsorted(chunk_starts, [self.start, self.stop - 1], "right") - 1
        bounds = (chunk_starts[first : last + 2].clip(self.start, self.stop) - self.start).tolist()
        return {chunk: slice(*rows) for chunk, rows in enumerate(pairwise(bounds), int(first))}


class InverseShuffle(NamedTuple):
    """Partitions the results of a tile by section."""

    section_starts: np.ndarray
    partitioner: Partitioner

    def partition_results[T: Table](self, rows: np.ndarray, results: T) -> PartitionedResults[T]:
        """`rows` are the ascending input indices of `results`."""
        offsets = np.searchsorted(rows, self.section_starts.astype(rows.dtype))
        row_counts = np.diff(offsets, append=len(rows))
        sections = np.repeat(np.arange(len(row_counts), dtype=np.int32), row_counts)
        indices = np.repeat(self.section_starts.astype(np.int32), row_counts)
        np.subtract(rows, indices, out=indices, casting="unsafe")  # the low 32 bits are exact
        return self.partitioner.partition_table(_IndexedResults(indices, results), sections)


class RestoredSection[T: Table](NamedTuple):
    table: TableRef[T]
    chunk_slices: dict[int, slice]
    true_counts: np.ndarray  # (chunk slice, column): the True values in each boolean column


def restore_section[T: Table](
    received: TableRef[_IndexedResults[T]], section: Section, chunk_slices: dict[int, slice]
) -> RestoredSection[T]:
    """The task that puts the results of one section in order."""
    indices, results = received.read()
    indices, columns = indices.astype(np.intp), []
    for values in get_columns(results):
        columns.append(np.empty(section.stop - section.start, values.dtype))
        columns[-1][indices] = values
    results = replace_columns(results, iter(columns))
    if section.first_duplicates.row_count:
        results = take_rows(results, section.first_duplicates.read())
    true_counts = [
        [column.dtype == bool and np.count_nonzero(column[rows]) for column in get_columns(results)]
        for rows in chunk_slices.values()
    ]
    return RestoredSection(write_table(results), chunk_slices, np.array(true_counts, np.int64))


class RowResults[T: Table]:
    """A finished job's table of results. `column` and `mask` arguments are fields of `schema`."""

    def __init__(
        self,
        blocks: DaskRowBlocks,
        chunk_starts: np.ndarray,
        sections: list[RestoredSection[T]],
        tables: list[Delayed],
    ) -> None:
        self.schema = sections[0].table.schema
        self._blocks, self._chunk_starts = blocks, chunk_starts[:-1].tolist()
        self._columns = get_columns(self.schema)
        self._tables: list[list[Delayed]] = [[] for _ in self._chunk_starts]
        self._slices: list[list[slice]] = [[] for _ in self._chunk_starts]
        self._true_counts = np.zeros((len(self._chunk_starts), len(self._columns)), np.int64)
        for section, table in zip(sections, tables, strict=True):
            self._true_counts[list(section.chunk_slices)] += section.true_counts
            for chunk, rows in section.chunk_slices.items():
                self._tables[chunk].append(table)
                self._slices[chunk].append(rows)

    def get_row_values(self, column: np.ndarray, name: str) -> RowValues:
        """A Dask array or Series in the form of the input."""
        return self._blocks.assemble_results(
            self._assemble(column), _RESULT_DTYPES[column.dtype.kind], name
        )

    def select_values(self, column: np.ndarray, mask: np.ndarray) -> da.Array:
        dtype = _RESULT_DTYPES[column.dtype.kind]
        return concatenate_delayed(self._assemble(column, mask), self._count_selected(mask), dtype)

    def select_indices(self, mask: np.ndarray) -> da.Array:
        indices = map_delayed("row-indices", _get_indices, self._assemble(mask), self._chunk_starts)
        return concatenate_delayed(indices, self._count_selected(mask), np.int64)

    def select_input_rows(self, mask: np.ndarray) -> da.Array:
        return self._blocks.select_rows(self._assemble(mask), self._count_selected(mask))

    def _count_selected(self, mask: np.ndarray) -> list[int]:
        return self._true_counts[:, find_column(self._columns, mask)].tolist()

    def _assemble(self, column: np.ndarray, mask: np.ndarray | None = None) -> list[Delayed]:
        task = partial(
            _assemble_chunk,
            column_index=find_column(self._columns, column),
            mask_index=None if mask is None else find_column(self._columns, mask),
            dtype=_RESULT_DTYPES[column.dtype.kind],
        )
        return map_delayed("assemble-chunk", task, self._tables, self._slices)


def _assemble_chunk(
    tables: list[list[np.ndarray]],
    slices: list[slice],
    column_index: int,
    mask_index: int | None,
    dtype: np.dtype,
) -> np.ndarray:
    parts = [np.empty(0, dtype)]
    for columns, rows in zip(tables, slices, strict=True):
        values = columns[column_index][rows]
        parts.append(values if mask_index is None else values[columns[mask_index][rows]])
    return np.concatenate(parts)


def _get_indices(mask: np.ndarray, first_row: int) -> np.ndarray:
    return np.flatnonzero(mask) + first_row
