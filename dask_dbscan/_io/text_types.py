"""The types in which text columns are written. Text becomes numbers only if that is lossless."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.conversion import convert_to_integers, is_text
from dask_dbscan._io.errors import FieldError
from dask_dbscan._io.fields import parse_numbers
from dask_dbscan._io.points import Points
from dask_dbscan._io.table import Fragment, Table
from dask_dbscan._io.times import parse_times
from dask_dbscan._io.typed_columns import TypedColumn


def infer_text_column_types(points: Points) -> dict[str, pa.DataType]:
    """The numeric types of the coordinates, and of the columns for which one is lossless."""
    table = points.table
    if not table.dialect:
        return _infer_datetime_types(table)
    stored = [field.name for field in table.schema if is_text(field.type)]
    names = [
        name for name in table.numeric_columns if name in stored and name not in points.columns
    ]
    candidates = {name: [pa.int64(), pa.float64()] for name in names}

    def find_types(fragment: Fragment) -> list[list[pa.DataType]]:
        rows = fragment.read_columns(names)
        return [_find_lossless_types(rows[name], fragment.get_decimal_mark(name)) for name in names]

    for fragment_types in points.execution.threads.map(find_types, table.fragments):
        for name, lossless in zip(names, fragment_types, strict=True):
            candidates[name] = [
                candidate for candidate in candidates[name] if candidate in lossless
            ]
    types = {name: remaining[0] for name, remaining in candidates.items() if remaining}
    coordinates = [name for name in points.columns if _has_only_numbers(points, name)]
    return types | {name: points.integer_columns.get(name, pa.float64()) for name in coordinates}


def _infer_datetime_types(table: Table) -> dict[str, pa.DataType]:
    """GDAL's DateTime columns are read as text, and stay so if only some times have a zone."""
    types = {}
    for field in table.schema:
        if (field.metadata or {}).get(b"GDAL:OGR:type") == b"DateTime" and is_text(field.type):
            column = TypedColumn.from_time_column(table, field.name)
            with suppress(FieldError):
                for fragment in table.fragments:
                    column.read_values(fragment)
                types[field.name] = column.type
    return types


def _has_only_numbers(points: Points, name: str) -> bool:
    """Rows that the filter excludes were not validated, and may have any text as a coordinate."""
    try:
        for selection in points.selections:
            if selection.excluded_count:
                selection.fragment.read_values([name])
    except FieldError:
        return False
    return True


def cast_column(column: pa.ChunkedArray, field: pa.Field, fragment: Fragment) -> pa.ChunkedArray:
    if is_text(column.type) and field.type == pa.float64():
        return parse_numbers(column, field.name, fragment.get_decimal_mark(field.name))
    if is_text(column.type) and pa.types.is_timestamp(field.type):
        return parse_times(column, field.name, field.type)
    if is_text(column.type) and pa.types.is_integer(field.type):
        try:
            return pc.if_else(pc.equal(column, ""), None, column).cast(field.type)
        except pa.ArrowInvalid:  # a coordinate with padding, or "NA"
            column = convert_to_integers(column) or column
    return column if column.type == field.type else column.cast(field.type)


def _find_lossless_types(fields: pa.ChunkedArray, decimal_mark: str | None) -> list[pa.DataType]:
    """The numeric types that reproduce the text. ``007``, ``1.10`` and ``NA`` have none."""
    fields = fields.filter(pc.not_equal(fields, ""))
    if (integers := _cast_losslessly(fields, pa.int64())) is not None:
        fits_float = np.abs(integers.to_numpy().astype(float)).max(initial=0) < 2**53
        return [pa.int64(), pa.float64()] if fits_float else [pa.int64()]
    fields = pc.replace_substring(fields, ",", ".") if decimal_mark == "," else fields
    fields = pc.if_else(pc.ends_with(fields, ".0"), pc.utf8_slice_codeunits(fields, 0, -2), fields)
    is_lossless = decimal_mark and _cast_losslessly(fields, pa.float64()) is not None
    return [pa.float64()] if is_lossless else []


def _cast_losslessly(fields: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | None:
    """The fields as finite numbers, or None unless formatting those gives the same text."""
    try:
        numbers = fields.cast(data_type)
    except pa.ArrowInvalid:
        return None
    is_equal = pc.and_(pc.equal(numbers.cast(pa.string()), fields), pc.is_finite(numbers))
    return numbers if pc.all(is_equal, min_count=0).as_py() else None
