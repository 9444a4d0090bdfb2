"""The selected columns of a table as an estimator's input, and results split by fragment."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._io import aligned_columns
from dask_dbscan._io.coordinates import CoordinateReader, validate_no_total_rows
from dask_dbscan._io.errors import CRSError, NoRowsError, format_names
from dask_dbscan._io.groups import read_text_keys
from dask_dbscan._io.selection import RowFilter, RowSelector, Selection
from dask_dbscan._io.table import ALL_ROWS, Fragment, RowIndex, Table
from dask_dbscan._io.typed_columns import TypedColumn
from dask_dbscan._utils.threads import Threads
from dask_dbscan._utils.types import RowValues

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd

type Block = np.ndarray | pd.DataFrame | pd.Series
type Collection = Block | da.Array | dd.DataFrame | dd.Series

_NEGLIGIBLE_BYTES = 2**28
_ROWS_PER_FETCH = 2**23


@dataclass(frozen=True)
class Points:
    """The rows of a table that pass the filter and are complete.

    `X` is a NumPy or Dask array; or a DataFrame, if `integer_columns` must not be rounded.
    """

    table: Table
    selector: RowSelector
    X: Collection
    selections: list[Selection]  # one for each fragment
    is_lazy: bool
    is_spherical: bool  # then the columns are latitude and longitude
    execution: ExecutionOptions

    @property
    def reader(self) -> CoordinateReader:
        return self.selector.reader

    @property
    def row_counts(self) -> list[int]:
        """The number of rows of `X` from each fragment."""
        return [selection.row_count for selection in self.selections]

    @property
    def columns(self) -> list[str]:
        return self.reader.columns

    @property
    def integer_columns(self) -> dict[str, pa.DataType]:
        return self.reader.integer_columns

    @property
    def excluded_row_count(self) -> int:
        return sum(selection.excluded_count for selection in self.selections)

    @property
    def missing_row_count(self) -> int:
        return self.table.row_count - sum(self.row_counts) - self.excluded_row_count

    @property
    def has_datetimes(self) -> bool:
        """Whether the time column has datetimes or durations, and not plain numbers."""
        column = self.selector.time_column
        return column is not None and pa.types.is_temporal(column.type)

    def split_by_file(self) -> list[Collection]:
        """The rows of `X` from each input file, including the files without rows."""
        fragments, counts = self.table.fragments, self.row_counts
        fragment_counts = Counter(fragment.location.path for fragment in fragments)
        edges = np.cumsum([0, *(fragment_counts[file.location.path] for file in self.table.files)])
        if self.is_lazy:
            return [
                _read_coordinates(self.reader, self.selections[start:stop], None)
                for start, stop in pairwise(edges)
            ]
        return [self.X[start:stop] for start, stop in pairwise(np.cumsum([0, *counts])[edges])]

    def read_weights(self, name: str) -> Collection:
        """Read a numeric column, aligned with the rows of `X`."""
        return self._read_aligned(partial(aligned_columns.read_weights, name=name), np.empty(0))

    def read_known_labels(self, name: str) -> Collection:
        """Read a column of classes as integers, aligned with the rows of `X`; -1 is unknown."""
        classes: set[str] = set()
        for fragment in self.table.fragments:
            names = aligned_columns.read_class_names(fragment, name)
            classes.update(pc.unique(names).drop_null().to_pylist())
        read_column = partial(
            aligned_columns.read_class_indices, name=name, classes=sorted(classes)
        )
        return self._read_aligned(read_column, np.empty(0, np.int64))

    def read_previous_labels(self) -> Collection:
        """Read the table's `previous_label_column`, with -1 for noise and for rows without one."""
        name = self.table.previous_label_column
        assert name is not None
        read_column = partial(aligned_columns.read_previous_labels, name=name)
        return self._read_aligned(read_column, np.empty(0, np.int64))

    def read_groups(self, as_text: bool | None = None) -> Collection:
        """Read one key per row: by default the integers of a single column, or else text."""
        first, *others = columns = self.selector.group_columns
        if not (others or as_text) and (as_text is False or first.has_integer_keys(self.table)):
            dtype = first.type.to_pandas_dtype() if pa.types.is_integer(first.type) else np.int64
            return self._read_aligned(first.read_integer_keys, np.empty(0, dtype))
        if self.is_lazy:
            read_objects = partial(aligned_columns.read_object_keys, columns=columns)
            return self._read_aligned(read_objects, np.empty(0, object))
        read_keys = partial(read_text_keys, columns=columns)
        chunks = self.execution.threads.map(lambda s: s.read_aligned(read_keys), self.selections)
        return pa.chunked_array(chunks).to_pandas()  # categorical

    def read_times(self) -> Collection:
        """Read the time column as an array, or as a Series if it has a time zone."""
        column = self.selector.time_column
        assert column is not None
        empty = aligned_columns.convert_times(pa.chunked_array([], column.type))
        return self._read_aligned(partial(aligned_columns.read_times, column=column), empty)

    def read_frame(self, names: Sequence[str]) -> Collection:
        """Read a DataFrame of the coordinates and `names`, with text typed as numbers or times."""
        columns = [
            TypedColumn.from_table(self.table, name)
            for name in dict.fromkeys(names)
            if name not in self.columns
        ]
        read_rows = partial(aligned_columns.read_frame, reader=self.reader, columns=columns)
        return self._read_aligned(read_rows, read_rows(None, ALL_ROWS))

    def split_by_fragment(self, values: RowValues) -> Iterator[np.ndarray]:
        """Split one value per row of `X` by fragment, with only a few fragments in memory."""
        edges = np.cumsum([0, *self.row_counts])
        if hasattr(values, "to_dask_array"):
            values = values.to_dask_array(lengths=True)
        fetched, offset = np.empty(0, values.dtype), 0
        for start, stop in pairwise(edges):
            if stop > offset + len(fetched):
                end = edges[min(np.searchsorted(edges, start + _ROWS_PER_FETCH), len(edges) - 1)]
                fetched, offset = np.asarray(values[start : max(stop, end)]), start
            yield fetched[start - offset : stop - offset]

    def _read_aligned(
        self, read_column: Callable[[Fragment, RowIndex], Block], empty: Block
    ) -> Collection:
        tasks = [partial(selection.read_aligned, read_column) for selection in self.selections]
        threads = None if self.is_lazy else self.execution.threads
        return _concatenate(tasks, self.row_counts, empty, threads)


def read_points(
    table: Table,
    columns: Sequence[str],
    execution: ExecutionOptions,
    *,
    spherical: bool = False,
    drop_missing: bool = False,
    allow_empty: bool = False,
    lazy: bool | None = None,
    working_bytes_per_row: int = 100,
    row_filter: RowFilter | None = None,
    group_columns: Sequence[str] = (),
    time_column: str | None = None,
) -> Points:
    """Read `columns`. By default the result is `lazy` only if it may not fit in memory.

    An invalid field raises a FieldError with its file, row and column: here, or when a lazy
    result is computed. `spherical` requires that the columns have no projected CRS.
    `drop_missing` also applies to `group_columns` and `time_column`. The values in rows that
    `row_filter` excludes are not validated.
    """
    if not table.row_count and not allow_empty:
        raise NoRowsError(f"{table.name} has no rows of data. Check the export that wrote it.")
    columns = table.expand_geometry_columns(columns)
    if spherical:
        _validate_geographic(table, columns)
    if table.dialect and not table.options.is_private:
        validate_no_total_rows(table, columns)
    reader, fragments = CoordinateReader.from_table(table, columns, drop_missing), table.fragments
    if lazy is None:
        lazy = not fits_in_memory(table.row_count * (24 * reader.width + working_bytes_per_row))
    selector = RowSelector.from_table(table, reader, row_filter, group_columns, time_column)
    if selector.selects_all_rows:
        selections = list(map(selector.select_rows, fragments))
    elif lazy:
        from dask_dbscan._execution.graphs import compute_layer, map_delayed

        counts: list[tuple[int, int]] = compute_layer(
            map_delayed("count-rows", selector.count_rows, fragments), execution
        )
        pairs = zip(fragments, counts, strict=True)
        selections = [Selection(fragment, selector, *count) for fragment, count in pairs]
    else:
        selections = execution.threads.map(selector.select_rows, fragments)
    if not allow_empty and not any(selection.row_count for selection in selections):
        if sum(selection.excluded_count for selection in selections) == table.row_count:
            raise NoRowsError(
                f"The filter excludes every row of {table.name}. Change its condition."
            )
        required = format_names([*columns, *group_columns, *filter(None, [time_column])])
        raise NoRowsError(
            f"No row of {table.name} has a value in each of {required}. Select other columns."
        )
    X = _read_coordinates(reader, selections, None if lazy else execution.threads)
    return Points(table, selector, X, selections, lazy, spherical, execution)


def fits_in_memory(byte_count: int) -> bool:
    """Whether it is at most half of the available memory, within any container's or job's limit."""
    if byte_count <= _NEGLIGIBLE_BYTES:
        return True
    from dask_dbscan._execution.workers import get_local_memory

    return 2 * byte_count <= get_local_memory()


def _validate_geographic(table: Table, columns: list[str]) -> None:
    for name in columns:
        stored_name, _ = table.geometry_axes.get(name, (name, 0))
        if (crs := table.crs.get(stored_name)) and not crs.is_geographic:
            raise CRSError(
                f"Column {stored_name!r} of {table.name} has the projected CRS {crs.identifier}, "
                "but a spherical metric needs longitude and latitude. Use the Euclidean metric "
                "with eps in the units of the CRS, or transform the points to EPSG:4326."
            )
        if crs:
            crs.validate_degrees()


def _read_coordinates(
    reader: CoordinateReader, selections: list[Selection], threads: Threads | None
) -> Collection:
    tasks = [selection.read_coordinates for selection in selections]
    row_counts = [selection.row_count for selection in selections]
    return _concatenate(tasks, row_counts, reader.read_rows(None), threads)


def _concatenate(
    tasks: Sequence[Callable[[], Block]],
    row_counts: list[int],
    empty: Block,
    threads: Threads | None,
) -> Collection:
    """Concatenate the results of `tasks`, which resemble `empty`: on `threads`, or else lazily."""
    if threads is None:
        from dask_dbscan._execution.graphs import concatenate_delayed, map_delayed

        nonempty = [pair for pair in zip(tasks, row_counts, strict=True) if pair[1]]
        tasks, lengths = zip(*nonempty or [(empty.copy, 0)], strict=True)
        blocks = map_delayed("read-fragment", operator.call, tasks)
        if isinstance(empty, np.ndarray):
            return concatenate_delayed(blocks, lengths, empty)
        import dask.dataframe as dd

        return dd.from_delayed(blocks, meta=empty)
    if not isinstance(empty, np.ndarray):
        import pandas as pd

        return pd.concat([empty, *threads.map(operator.call, tasks)], ignore_index=True)
    edges = np.cumsum([0, *row_counts])
    result = np.empty((edges[-1], *empty.shape[1:]), empty.dtype)

    def fill_rows(index: int) -> None:
        result[edges[index] : edges[index + 1]] = tasks[index]()

    threads.map(fill_rows, range(len(tasks)))
    return result
