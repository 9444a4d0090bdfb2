"""Which rows of a fragment are clustered: those that pass a filter and are complete."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from dask_dbscan._io.coordinates import CoordinateReader
from dask_dbscan._io.groups import GroupColumn
from dask_dbscan._io.table import ALL_ROWS, Fragment, RowIndex, Table
from dask_dbscan._io.typed_columns import TypedColumn, read_numbers, read_stored_values

if TYPE_CHECKING:
    import pandas as pd


class RowFilter(NamedTuple):
    """A picklable `predicate` on a table of `columns`. A null result excludes the row.

    The kind of each column says whether text is passed as stored, or parsed as numbers or times.
    """

    columns: Mapping[str, Literal["stored", "number", "time"]]
    predicate: Callable[[pa.Table], pa.Array | pa.ChunkedArray]


@dataclass(frozen=True)
class RowSelector:
    reader: CoordinateReader
    row_filter: RowFilter | None
    filter_readers: dict[str, Callable[[Fragment], pa.ChunkedArray]]
    group_columns: list[GroupColumn]
    time_column: TypedColumn | None

    @classmethod
    def from_table(
        cls,
        table: Table,
        reader: CoordinateReader,
        row_filter: RowFilter | None,
        group_columns: Sequence[str],
        time_column: str | None,
    ) -> RowSelector:
        filter_readers: dict[str, Callable[[Fragment], pa.ChunkedArray]] = {}
        for name, kind in row_filter.columns.items() if row_filter else ():
            if kind == "time":
                filter_readers[name] = TypedColumn.from_time_column(table, name).read_values
            else:
                read_column = read_numbers if kind == "number" else read_stored_values
                filter_readers[name] = partial(read_column, name=name)
        groups = [GroupColumn.from_table(table, name) for name in group_columns]
        times = TypedColumn.from_time_column(table, time_column) if time_column else None
        return cls(reader, row_filter, filter_readers, groups, times)

    @property
    def selects_all_rows(self) -> bool:
        return not (self.row_filter or self.reader.drop_missing)

    def select_rows(self, fragment: Fragment) -> Selection:
        if self.selects_all_rows:
            return Selection(fragment, self, fragment.row_count, 0, ALL_ROWS)
        rows = np.arange(fragment.row_count)
        if self.row_filter:
            values = pa.table({name: read(fragment) for name, read in self.filter_readers.items()})
            rows = np.flatnonzero(np.asarray(self.row_filter.predicate(values).fill_null(False)))
        excluded_count = fragment.row_count - len(rows)
        if self.reader.drop_missing:
            for column in self.group_columns:
                rows = rows[~column.find_missing_keys(fragment, rows)]
            if self.time_column:
                times = self.time_column.read_values(fragment, rows)
                rows = rows[~times.is_null(nan_is_null=True).to_numpy()]
            is_all = len(rows) == fragment.row_count
            rows = rows[self.reader.find_complete_rows(fragment, ALL_ROWS if is_all else rows)]
        is_all = len(rows) == fragment.row_count
        return Selection(fragment, self, len(rows), excluded_count, ALL_ROWS if is_all else rows)

    def count_rows(self, fragment: Fragment) -> tuple[int, int]:
        """The numbers of selected and of excluded rows, so that a worker returns no index."""
        selection = self.select_rows(fragment)
        return selection.row_count, selection.excluded_count


@dataclass(frozen=True)
class Selection:
    """The rows of `X` from one fragment."""

    fragment: Fragment
    selector: RowSelector
    row_count: int
    excluded_count: int
    rows: RowIndex | None = None  # None if the index is recomputed for each use

    def find_rows(self) -> RowIndex:
        if self.row_count == self.fragment.row_count:
            return ALL_ROWS
        if self.rows is None:
            return self.selector.select_rows(self.fragment).find_rows()
        return self.rows

    def read_coordinates(self) -> np.ndarray | pd.DataFrame:
        selector = self.selector
        # The reader drops incomplete coordinates itself, which saves a pass.
        has_conditions = selector.row_filter or selector.group_columns or selector.time_column
        rows = self.find_rows() if has_conditions else ALL_ROWS
        return selector.reader.read_rows(self.fragment, rows)

    def read_aligned[T](self, read_column: Callable[[Fragment, RowIndex], T]) -> T:
        return read_column(self.fragment, self.find_rows())
