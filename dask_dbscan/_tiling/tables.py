"""Tables, the one form in which rows move between tasks, and references to stored tables.

A table is an array, or a named tuple of tables with equal row counts. A field may be None. Its
schema is the same table without rows, so an empty table keeps its columns.
"""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np

from dask_dbscan._utils.types import Rows
from dask_dbscan._utils.validation import concatenate_rows

type Table = Rows | tuple[Table | None, ...] | None

# Set by the store while a task runs. It stores the columns of a table and returns the table's id.
TABLE_WRITER: ContextVar[Callable[[list[Rows]], int]] = ContextVar("table_writer")


class TableReader(Protocol):
    """Reads one store's tables inside a task."""

    def read_columns(
        self, slices: np.ndarray, layout: list[Rows], column_indices: list[int]
    ) -> list[Rows]:
        """Some of the columns in `layout`, each concatenated over at least one slice."""


@dataclass(frozen=True, slots=True, eq=False)
class TableRef[T: Table]:
    """Row slices of stored tables with one layout. Only a task that receives it can read it."""

    schema: T
    layout: list[Rows]  # all stored columns, without rows; `schema` consists of these objects
    slices: np.ndarray  # rows of (table id, the table's row count, start, stop); none is empty
    reader: TableReader | None = None

    @property
    def row_count(self) -> int:
        return int((self.slices[:, 3] - self.slices[:, 2]).sum())

    @property
    def table_id(self) -> int:
        """For a reference to one whole table."""
        return int(self.slices[0, 0])

    @property
    def column_indices(self) -> list[int]:
        return [find_column(self.layout, column) for column in get_columns(self.schema)]

    def select[Selected: Table](self, projection: Callable[[T], Selected]) -> TableRef[Selected]:
        """A reference to the columns that `projection` returns. The others are never read."""
        return TableRef(projection(self.schema), self.layout, self.slices, self.reader)

    def read(self) -> T:
        if not len(self.slices):
            return self.schema
        assert self.reader is not None
        columns = self.reader.read_columns(self.slices, self.layout, self.column_indices)
        return replace_columns(self.schema, iter(columns))


def write_table[T: Table](table: T) -> TableRef[T]:
    """Store a table from inside a task."""
    columns, row_count = get_columns(table), count_rows(table)
    layout = [column[:0].copy() for column in columns]
    slices = [(TABLE_WRITER.get()(columns), row_count, 0, row_count)] if row_count else []
    schema = replace_columns(table, iter(layout))
    return TableRef(schema, layout, np.array(slices, np.int64).reshape(-1, 4))


def concatenate_refs[T: Table](refs: Sequence[TableRef[T]]) -> TableRef[T]:
    """The rows of at least one reference."""
    with_rows = [ref for ref in refs if len(ref.slices)] or refs[:1]
    assert len({tuple(column.dtype for column in ref.layout) for ref in with_rows}) == 1
    return replace(with_rows[0], slices=np.concatenate([ref.slices for ref in refs]))


def read_slices[T: Table](ref: TableRef[T] | None) -> Iterator[T]:
    """Read one slice at a time, for a task that need not hold all of them."""
    if ref is not None:
        yield from (replace(ref, slices=row[None]).read() for row in ref.slices)


def get_columns(table: Table) -> list[Rows]:
    if isinstance(table, tuple):
        return [column for field in table for column in get_columns(field)]
    return [] if table is None else [table]


def find_column(columns: list[Rows], column: Rows) -> int:
    return [other is column for other in columns].index(True)


def replace_columns[T: Table](table: T, columns: Iterator[Rows]) -> T:
    """A table of the same type, with the next `columns` in place of its own."""
    if isinstance(table, tuple):
        return tuple.__new__(type(table), [replace_columns(field, columns) for field in table])
    return table if table is None else cast(T, next(columns))


def count_rows(table: Table) -> int:
    return get_columns(table)[0].shape[0]


def take_rows[T: Table](table: T, rows: np.ndarray | slice) -> T:
    """The rows that a slice, a boolean mask or an array of indices selects."""
    if not isinstance(rows, slice) and rows.dtype == bool:
        rows = np.flatnonzero(rows)
    columns = (
        column[rows]
        if isinstance(rows, slice) or not isinstance(column, np.ndarray)
        else column.take(rows, axis=0)  # several times faster than indexing a 2-D array
        for column in get_columns(table)
    )
    return replace_columns(table, columns)


def concatenate_tables[T: Table](tables: Sequence[T]) -> T:
    if len(tables) == 1:
        return tables[0]
    columns = zip(*map(get_columns, tables), strict=True)
    return replace_columns(tables[0], map(concatenate_rows, columns))
