"""Reads and validates the coordinates of one fragment."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.conversion import (
    convert_to_floats,
    convert_to_integers,
    get_scalar_type,
    is_text,
)
from dask_dbscan._io.errors import FieldError, MissingValueError, ReadError
from dask_dbscan._io.table import ALL_ROWS, Fragment, RowIndex, Table

if TYPE_CHECKING:
    import pandas as pd

_MAX_EXACT_INTEGER = 2**53
_SAMPLE_ROWS = 1000
_TOTAL_LABEL = r"^\s*((grand |sub)?totals?|sums?|summe|gesamt)\b"


@dataclass(frozen=True)
class CoordinateReader:
    columns: list[str]
    widths: list[int]  # 1, or the length of a list column
    dtype: type[np.floating]
    integer_columns: dict[str, pa.DataType]  # the columns that float64 would round
    drop_missing: bool
    is_private: bool  # then integers are rounded, because the check depends on other rows

    @classmethod
    def from_table(cls, table: Table, columns: list[str], drop_missing: bool) -> CoordinateReader:
        types = dict.fromkeys(table.geometry_axes, pa.float64())
        types |= zip(table.schema.names, table.schema.types, strict=True)
        scalar_types = {name: get_scalar_type(types[name]) for name in columns}
        widths = {name: getattr(types[name], "list_size", 1) for name in columns}
        for name in columns:
            if isinstance(types[name], pa.ListType | pa.LargeListType) and table.fragments:
                widths[name] = table.fragments[0].read_values([name]).shape[1]
        integer_columns, is_private = {}, table.options.is_private
        if table.fragments and not is_private:
            integer_columns = _find_integer_columns(table.fragments[0], scalar_types)
        is_single = set(scalar_types.values()) <= {pa.float16(), pa.float32()}
        dtype = np.float32 if is_single else np.float64
        return cls(columns, list(widths.values()), dtype, integer_columns, drop_missing, is_private)

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def axis_names(self) -> list[str]:
        """The name of each axis: ``embedding[0]`` and so on for a list column."""
        return [
            name if width == 1 else f"{name}[{index}]"
            for name, width in zip(self.columns, self.widths, strict=True)
            for index in range(width)
        ]

    def read_rows(
        self, fragment: Fragment | None, rows: RowIndex = ALL_ROWS
    ) -> np.ndarray | pd.DataFrame:
        """The complete `rows` (none for None): a DataFrame if there are `integer_columns`."""
        values, complete_rows = self._read_floats(fragment, rows)
        if not self.integer_columns:
            return values
        import pandas as pd

        blocks = np.hsplit(values, np.cumsum(self.widths)[:-1])
        for name, data_type in self.integer_columns.items():
            index = self.columns.index(name)
            integers = pa.chunked_array([], data_type)
            if fragment and len(values):
                indices = np.arange(fragment.row_count)[rows][complete_rows]
                integers = _read_integers(fragment, name, indices, data_type)
            blocks[index] = integers.to_numpy().reshape(blocks[index].shape)
        return pd.DataFrame(dict(enumerate(column for block in blocks for column in block.T)))

    def find_complete_rows(self, fragment: Fragment, rows: RowIndex) -> RowIndex:
        """The index into `rows` of those that `read_rows` returns."""
        return self._read_floats(fragment, rows)[1]

    def _read_floats(
        self, fragment: Fragment | None, rows: RowIndex
    ) -> tuple[np.ndarray, RowIndex]:
        if fragment is None or (isinstance(rows, np.ndarray) and not rows.size):
            return np.empty((0, self.width), self.dtype), ALL_ROWS
        values = fragment.read_values(self.columns, rows).astype(self.dtype, copy=False)
        if values.shape[1] != self.width and not np.isnan(values).any(axis=1).all():
            problem = f"rows have {values.shape[1]} numbers from here on, and {self.width} before."
            with fragment.locate_field_errors(rows):
                raise FieldError(self.columns[0], 0, f"{problem} Give every row the same length.")
        if values.min() > -_MAX_EXACT_INTEGER and values.max() < _MAX_EXACT_INTEGER:  # not for NaN
            return values, ALL_ROWS
        axis_names = np.repeat(self.columns, self.widths)
        is_invalid = np.isinf(values) if self.drop_missing else ~np.isfinite(values)
        if is_invalid.any():
            row, axis = np.argwhere(is_invalid)[0]
            name, problem = str(axis_names[axis]), "the value is missing. Fill it in."
            if np.isinf(values[row, axis]):
                problem = "the value is infinite. Correct it, or make it empty."
            elif name in fragment.geometry_axes:
                problem = "the point is null or empty, or lacks this axis. Fill it in."
            with fragment.locate_field_errors(rows):
                raise MissingValueError(name, int(row), problem)
        complete_rows = np.flatnonzero(~np.isnan(values).any(axis=1))
        values = values[complete_rows].reshape(-1, self.width)
        is_large = (np.abs(values) >= _MAX_EXACT_INTEGER).any(axis=0)
        for name in dict.fromkeys(axis_names[is_large].tolist()):
            if not self.is_private and name not in self.integer_columns:
                indices = np.arange(fragment.row_count)[rows][complete_rows]
                _validate_unrounded(fragment, name, indices)
        return values, complete_rows


def validate_no_total_rows(table: Table, columns: list[str]) -> None:
    """The last row of a spreadsheet often sums the others, and would be clustered as a point."""
    for _, group in groupby(table.fragments, key=lambda fragment: fragment.location.path):
        fragments = list(group)
        last, last_index = fragments[-1], fragments[-1].row_count - 1
        names = [
            name for name in table.schema.names if name not in (*columns, *last.partition_values)
        ]
        fields = [column[last_index].as_py() for column in last.read_columns(names).columns]
        is_label = pc.match_substring_regex(
            pa.array(fields, pa.string()), _TOTAL_LABEL, ignore_case=True
        )
        if pc.any(is_label).as_py():
            sums = sum(np.nansum(fragment.read_values(columns), axis=0) for fragment in fragments)
            if np.allclose(sums, 2 * last.read_values(columns)[last_index], rtol=1e-3):
                raise ReadError(
                    f"{last.location.name}, row {last.get_row_number(last_index)} is the total of "
                    "the rows above it, not a point. Remove it."
                )


def _find_integer_columns(
    first_fragment: Fragment, scalar_types: dict[str, pa.DataType]
) -> dict[str, pa.DataType]:
    """The type of each column that starts with integers above 2^52.

    If a column starts below that and later exceeds 2^53, its range is too wide for exact distances.
    """
    names = [
        name
        for name, scalar in scalar_types.items()
        if scalar in (pa.int64(), pa.uint64()) or is_text(scalar) or pa.types.is_decimal(scalar)
    ]
    sample, types = first_fragment.read_columns(names).slice(0, _SAMPLE_ROWS), {}
    for name in names:
        with suppress(FieldError):  # It is raised later, unless its row is excluded.
            values = convert_to_floats(sample[name], name, first_fragment.get_decimal_mark(name))
            is_large = (np.abs(values) >= _MAX_EXACT_INTEGER / 2).any()
            if is_large and (integers := convert_to_integers(sample[name])):
                types[name] = integers.type
    return types


def _read_integers(
    fragment: Fragment, name: str, rows: np.ndarray, data_type: pa.DataType
) -> pa.ChunkedArray:
    integers = convert_to_integers(fragment.read_columns([name], rows)[name])
    if integers is None:
        raise ReadError(
            f"{fragment.location.name}, column {name!r} mixes integers above 2^52 with other "
            "numbers, and no type represents both. Subtract an offset from the column."
        )
    return integers.cast(data_type)


def _validate_unrounded(fragment: Fragment, name: str, rows: np.ndarray) -> None:
    integers = convert_to_integers(fragment.read_columns([name], rows)[name])
    if integers and any(float(value) != value for value in pc.unique(integers).to_pylist()):
        raise ReadError(
            f"{fragment.location.name}, column {name!r} contains integers above 2^53, and its "
            "range is too wide for exact distances. Use a coarser unit, or remove outliers."
        )
