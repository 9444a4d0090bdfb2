"""Reads columns other than coordinates as numbers or times, with one type in every fragment."""

from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.conversion import convert_to_integers, decode_dictionary, is_text
from dask_dbscan._io.errors import ColumnError, FieldError
from dask_dbscan._io.fields import is_formatted_number, mask_missing, parse_numbers
from dask_dbscan._io.table import ALL_ROWS, Fragment, RowIndex, Table
from dask_dbscan._io.times import infer_timestamp_type, parse_times

_SAMPLE_ROWS = 1000


class TypedColumn(NamedTuple):
    name: str
    type: pa.DataType

    @classmethod
    def from_table(cls, table: Table, name: str) -> TypedColumn:
        """The stored type; for text and CF times, the numbers or times that they denote."""
        if time_units := {fragment.get_time_units(name) for fragment in table.fragments} - {None}:
            types = {units.get_type(name) for units in time_units if units}
            if len(time_units) > 1 and any(map(pa.types.is_duration, types)):
                raise ColumnError(
                    f"Column {name!r} has a non-Gregorian calendar, and different units or "
                    "calendars in the input files. Save the files with the same attributes."
                )
            return cls(name, min(types, key=lambda data_type: data_type.unit != "ns"))
        data_type = table.get_type(name)
        if pa.types.is_decimal(data_type):
            return cls(name, pa.float64() if data_type.scale else _infer_number_type(table, name))
        if not is_text(data_type):
            return cls(name, data_type)
        if name in table.numeric_columns:
            return cls(name, _infer_number_type(table, name))
        sample = _read_sample(table, name)
        with suppress(FieldError):
            timestamp_type = infer_timestamp_type(sample)
            if len(parse_times(sample[:1], name, timestamp_type)):
                return cls(name, timestamp_type)
        return cls(name, pa.large_string())

    @classmethod
    def from_time_column(cls, table: Table, name: str) -> TypedColumn:
        """A timestamp, duration, integer or float64 column."""
        data_type = cls.from_table(table, name).type
        if is_text(data_type):  # Reading reports the first field that is not of this type.
            sample = _read_sample(table, name)
            is_number = len(sample) and is_formatted_number(sample[0].as_py())
            data_type = (
                _infer_number_type(table, name) if is_number else infer_timestamp_type(sample)
            )
        elif pa.types.is_date(data_type):
            data_type = pa.timestamp("ms")
        elif pa.types.is_time(data_type):
            data_type = pa.duration(data_type.unit)
        elif pa.types.is_floating(data_type) or pa.types.is_null(data_type):
            data_type = pa.float64()
        elif not (pa.types.is_temporal(data_type) or pa.types.is_integer(data_type)):
            raise ColumnError(
                f"Column {name!r} contains {data_type} values, not times. Select a column of "
                "timestamps, ISO 8601 text or numbers."
            )
        return cls(name, data_type)

    def read_values(self, fragment: Fragment, rows: RowIndex = ALL_ROWS) -> pa.ChunkedArray:
        """The values of `rows`, with null for the missing ones."""
        name, data_type = self
        column = read_stored_values(fragment, name, rows)
        with fragment.locate_field_errors(rows):
            if time_units := fragment.get_time_units(name):
                return pa.chunked_array([time_units.decode_times(column, name, data_type)])
            if is_text(column.type) and pa.types.is_timestamp(data_type):
                return parse_times(column, name, data_type)
        if is_text(column.type) and is_text(data_type):
            column = pc.if_else(pc.equal(column, ""), None, column)
        elif is_text(column.type) or pa.types.is_decimal(column.type):
            column = _parse_numeric_text(column, fragment, name, rows)
        elif pa.types.is_time(column.type) and pa.types.is_duration(data_type):
            column = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        return column.cast(data_type, safe=not pa.types.is_floating(data_type))


def read_stored_values(fragment: Fragment, name: str, rows: RowIndex = ALL_ROWS) -> pa.ChunkedArray:
    return decode_dictionary(fragment.read_columns([name], rows)[name])


def read_numbers(fragment: Fragment, name: str, rows: RowIndex = ALL_ROWS) -> pa.ChunkedArray:
    """Parse text as integers if all fields are, or else as float64. Other types are unchanged."""
    column = read_stored_values(fragment, name, rows)
    return _parse_numeric_text(column, fragment, name, rows) if is_text(column.type) else column


def _parse_numeric_text(
    column: pa.ChunkedArray, fragment: Fragment, name: str, rows: RowIndex
) -> pa.ChunkedArray:
    with fragment.locate_field_errors(rows):  # This also rejects an ambiguous "1,000".
        numbers = parse_numbers(column.cast(pa.string()), name, fragment.get_decimal_mark(name))
    is_integral = pc.all(pc.equal(pc.trunc(numbers), numbers), min_count=0).as_py()
    integers = convert_to_integers(column) if is_integral else None
    return numbers if integers is None else integers


def _infer_number_type(table: Table, name: str) -> pa.DataType:
    """int64 if every field is such an integer. A column of fractions is read only in part."""
    for fragment in table.fragments:
        column = read_stored_values(fragment, name)
        for fields in (column[:_SAMPLE_ROWS], column):
            if (integers := convert_to_integers(fields)) is None or integers.type != pa.int64():
                return pa.float64()
    return pa.int64()


def _read_sample(table: Table, name: str) -> pa.ChunkedArray:
    """The first fields of each file that are not missing."""
    chunks = []
    for _, fragments in groupby(table.fragments, key=lambda fragment: fragment.location.path):
        columns = (read_stored_values(fragment, name).cast(pa.string()) for fragment in fragments)
        parts = (part for column in columns for part in (column[:_SAMPLE_ROWS], column))
        if sample := next(filter(len, (mask_missing(part).drop_null() for part in parts)), None):
            chunks += sample[:_SAMPLE_ROWS].chunks
    return pa.chunked_array(chunks, pa.string())
