"""Conversion between Arrow columns and NumPy arrays."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.errors import ColumnError, FieldError
from dask_dbscan._io.fields import mask_missing, parse_numbers


def is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def get_scalar_type(data_type: pa.DataType) -> pa.DataType:
    """The type of the items of a list or a dictionary, or else `data_type`."""
    has_items = is_list(data_type) or pa.types.is_dictionary(data_type)
    return data_type.value_type if has_items else data_type


def is_numeric(data_type: pa.DataType) -> bool:
    """Whether the type is a number, or a list of numbers such as an embedding."""
    scalar = data_type.value_type if is_list(data_type) else data_type
    return (
        pa.types.is_integer(scalar) or pa.types.is_floating(scalar) or pa.types.is_decimal(scalar)
    )


def decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Expand a dictionary or a string view, which many compute functions do not take."""
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.large_string()) if column.type == pa.string_view() else column


def convert_to_floats(column: pa.ChunkedArray, name: str, decimal_mark: str | None) -> np.ndarray:
    """A float array with NaN for missing fields: 1-D, or 2-D for a list column."""
    if is_list(column.type):
        return _convert_lists(column, name)
    column = column.cast(get_scalar_type(column.type))
    if is_text(column.type) or pa.types.is_decimal(column.type):
        # Arrow rounds a decimal correctly only when it is converted through its text.
        column = parse_numbers(column.cast(pa.string()), name, decimal_mark)
    elif not (is_numeric(column.type) or column.type in (pa.bool_(), pa.null())):
        raise ColumnError(
            f"Column {name!r} contains {column.type} values, not numbers. Convert it to numbers "
            "in the units of eps, or select other columns."
        )
    float_type = pa.float32() if column.type in (pa.float16(), pa.float32()) else pa.float64()
    return np.asarray(column.cast(float_type, safe=False).to_numpy())


def convert_to_integers(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The fields, or the items of a list column, as int64 or uint64; None if they are neither."""
    if is_list(column.type):
        column = pc.list_flatten(column)
    column = column.cast(get_scalar_type(column.type))
    if is_text(column.type) or pa.types.is_decimal(column.type):
        with suppress(pa.ArrowInvalid):  # a clean column needs only this cast
            return column.cast(pa.int64())
        fields = mask_missing(column.cast(pa.string()))
        column = pc.replace_substring_regex(fields, r"^\+|[.,]0*$", "")
    elif not pa.types.is_integer(column.type):
        return None
    elif column.type == pa.uint64():
        return column
    for integer_type in (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            return column.cast(integer_type)
    return None


def convert_to_arrow(values: np.ndarray) -> pa.Array:
    """A column with one list per row if `values` has a second axis. Masked values are null."""
    if values.ndim > 1:
        width = int(np.prod(values.shape[1:]))
        return pa.FixedSizeListArray.from_arrays(convert_to_arrow(values.reshape(-1)), width)
    if values.dtype.kind in "OSTU":
        strings = (
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
            for value in values
        )
        return pa.array(strings, pa.string())
    return pa.array(values.astype(values.dtype.newbyteorder("="), order="C", copy=False))


def convert_to_text(column: pa.Array) -> pa.Array:
    dtype = column.type
    if (
        pa.types.is_nested(dtype)
        or "binary" in str(dtype)
        or isinstance(dtype, pa.BaseExtensionType)
    ):
        column = pa.array(map(_format_value, column.to_pylist()), pa.string())
    return column.cast(pa.large_string())


def _format_value(value: object) -> str | None:
    """Lists and records as JSON, and bytes as hexadecimal."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_format_value)
    return None if value is None else value.hex() if isinstance(value, bytes) else str(value)


def _convert_lists(column: pa.ChunkedArray, name: str) -> np.ndarray:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    is_present = lengths > 0
    width = int(lengths[is_present.argmax()]) if is_present.any() else 1
    if (ragged := np.flatnonzero(is_present & (lengths != width))).size:
        problem = f"the list has {lengths[ragged[0]]} numbers, and the preceding ones have {width}."
        raise FieldError(name, int(ragged[0]), f"{problem} Give every row the same length.")
    items = convert_to_floats(pc.list_flatten(column), name, ".").reshape(-1, width)
    if is_present.all():
        return items
    values = np.full((len(column), width), np.nan, items.dtype)
    values[is_present] = items
    return values
