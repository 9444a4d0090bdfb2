"""Reads the selected rows of one fragment from the columns that accompany `X`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.coordinates import CoordinateReader
from dask_dbscan._io.errors import FieldError, MissingValueError
from dask_dbscan._io.fields import mask_missing
from dask_dbscan._io.groups import GroupColumn, read_text_keys
from dask_dbscan._io.table import ALL_ROWS, Fragment, RowIndex
from dask_dbscan._io.typed_columns import TypedColumn

if TYPE_CHECKING:
    import pandas as pd


def read_weights(fragment: Fragment, rows: RowIndex, name: str) -> np.ndarray:
    weights = fragment.read_values([name], rows)[:, 0].astype(np.float64)
    error = FieldError(name, 0, "the weight is missing or infinite. Fill it in.")
    _validate_rows(fragment, rows, np.isfinite(weights), error)
    return weights


def read_class_names(fragment: Fragment, name: str, rows: RowIndex = ALL_ROWS) -> pa.ChunkedArray:
    """The class of each row as text, so that 3, 3.0 and "3" are one class; null if unknown."""
    fields = pc.utf8_trim_whitespace(fragment.read_columns([name], rows)[name].cast(pa.string()))
    fields = pc.replace_substring_regex(fields, r"^(-?[0-9]+)[.,]0*$", r"\1")
    return pc.if_else(pc.equal(fields, "-1"), None, mask_missing(fields))


def read_class_indices(
    fragment: Fragment, rows: RowIndex, name: str, classes: list[str]
) -> np.ndarray:
    indices = pc.index_in(read_class_names(fragment, name, rows), pa.array(classes, pa.string()))
    return np.asarray(indices.fill_null(-1).to_numpy(), np.int64)


def read_previous_labels(fragment: Fragment, rows: RowIndex, name: str) -> np.ndarray:
    labels = np.nan_to_num(fragment.read_values([name], rows)[:, 0], nan=-1, posinf=np.inf)
    error = FieldError(name, 0, "a previous label must be an integer below 2^53. Correct it.")
    _validate_rows(fragment, rows, (labels == np.trunc(labels)) & (labels < 2**53), error)
    return np.maximum(labels, -1).astype(np.int64)


def read_object_keys(fragment: Fragment, rows: RowIndex, columns: list[GroupColumn]) -> np.ndarray:
    """The text keys as objects. Equal keys share one string."""
    keys = read_text_keys(fragment, rows, columns)
    return keys.dictionary.to_numpy(zero_copy_only=False)[keys.indices.to_numpy()]


def read_times(fragment: Fragment, rows: RowIndex, column: TypedColumn) -> np.ndarray | pd.Series:
    times = column.read_values(fragment, rows)
    missing = MissingValueError(column.name, 0, "the time is missing. Fill it in.")
    _validate_rows(fragment, rows, ~times.is_null(nan_is_null=True).to_numpy(), missing)
    if pa.types.is_floating(times.type):
        infinite = FieldError(column.name, 0, "the time is infinite. Correct it, or make it empty.")
        _validate_rows(fragment, rows, pc.is_finite(times).to_numpy(), infinite)
    return convert_times(times)


def convert_times(times: pa.ChunkedArray) -> np.ndarray | pd.Series:
    """A NumPy array, unless that would lose a time zone."""
    return times.to_pandas().rename(None) if getattr(times.type, "tz", None) else times.to_numpy()


def read_frame(
    fragment: Fragment | None,
    rows: RowIndex,
    reader: CoordinateReader,
    columns: Sequence[TypedColumn],
) -> pd.DataFrame:
    """The coordinates and `columns`; no rows for None. Missing values do not change a dtype."""
    import pandas as pd

    frame = pd.DataFrame(reader.read_rows(fragment, rows)).set_axis(reader.axis_names, axis=1)
    for column in columns:
        values = pa.chunked_array([], column.type)
        values = column.read_values(fragment, rows) if fragment else values
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            nullable_dtype = pd.array(values[:0].to_numpy()).dtype
            frame[column.name] = nullable_dtype.__from_arrow__(values)
        else:
            frame[column.name] = values.to_pandas(date_as_object=False)
    return frame


def _validate_rows(
    fragment: Fragment, rows: RowIndex, is_valid: np.ndarray, error: FieldError
) -> None:
    if not is_valid.all():
        error.index = int(is_valid.argmin())
        with fragment.locate_field_errors(rows):
            raise error
