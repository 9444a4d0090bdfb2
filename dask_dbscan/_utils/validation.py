"""Validation of parameters and in-memory input. Messages never contain the values of a row."""

import math
import sys
from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import TYPE_CHECKING, TypeIs

import numpy as np
import scipy.sparse

from dask_dbscan._utils.exceptions import IntegerPrecisionError
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import DaskCollection, Rows, TableLike

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude
POINT_COLUMNS = ("x", "y")  # the features of point geometry
_FLOAT_TYPES = (np.float64, np.float32)
_NUMBERS = {"decimal", "integer", "floating", "mixed-integer-float", "boolean", "empty"}


def is_dask(X: object) -> TypeIs[DaskCollection]:
    return hasattr(type(X), "__dask_graph__")


def is_pandas_frame(X: object) -> TypeIs[pd.DataFrame]:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(X, pandas.DataFrame)


def get_column_names(X: object) -> list[Hashable] | None:
    """The column names of a pandas, Dask, Polars or Arrow table; None for an array."""
    if collect_schema := getattr(type(X), "collect_schema", None):  # A lazy frame's `columns` warn.
        return list(collect_schema(X))
    for attribute in ("column_names", "columns"):  # The `columns` of an Arrow table are its data.
        if hasattr(type(X), attribute):
            return list(getattr(X, attribute))
    return None


def convert_to_pandas(X: TableLike) -> TableLike:
    """Convert a Polars or Arrow table to a DataFrame, so that one set of column rules applies."""
    # An Arrow stream has no column names; a Polars Series or an xarray has none and is no table.
    for name in ("read_pandas",) if get_column_names(X) is None else ("collect", "to_pandas"):
        if convert := getattr(type(X), name, None):
            X = convert(X)
    return X


def has_geometry(X: object) -> bool:
    """Whether `X` is a GeoSeries, or a GeoDataFrame with an active geometry; also on Dask."""
    if "geopandas" not in sys.modules:
        return False
    if get_column_names(X) is not None:
        X = getattr(X, "geometry", None) if hasattr(type(X), "geometry") else None
    return str(getattr(X, "dtype", None)) == "geometry"


def has_no_rows(X: object) -> bool:
    """Whether `X` is in memory and has no rows, whatever its columns."""
    if isinstance(X, list | tuple):
        return not X
    return not is_dask(X) and getattr(X, "shape", ())[:1] == (0,)


def validate_integer(name: str, value: object, min_value: int) -> int:
    """Return `value` as a Python integer, which cannot overflow."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < min_value:
        raise ValueError(f"{name} must be an integer of at least {min_value}; got {value!r}.")
    return int(value)


def validate_positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number above 0; got {value!r}.")
    return float(value)


def validate_neighbor_count(name: str, k: int, n_rows: int) -> None:
    if k >= n_rows:
        raise ValueError(
            f"{name}={k} needs at least {k + 1} rows, but X has n_samples={n_rows}. "
            f"Lower {name}, or pass more rows."
        )


def validate_device(device: object) -> None:
    """Reject a name that torch cannot parse. Only the workers need to have the device."""
    if device is not None:
        try:
            import_optional("torch", "gpu").device(device)
        except RuntimeError, TypeError:
            raise ValueError(f"device must be None or like 'cuda'; got {device!r}.") from None


def validate_numeric_columns(frame: pd.DataFrame | dd.DataFrame) -> None:
    """Reject text, date and categorical columns. Objects are checked when they are converted."""
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf" and dtype.type not in (Decimal, np.object_):
            raise _make_column_error(name, dtype)


def _make_column_error(name: Hashable, dtype: object) -> ValueError:
    if str(dtype) == "geometry":
        return ValueError(
            f"Column {name!r} holds geometries, but is not the active geometry of X. Pass "
            f"X[{name!r}] to cluster its points, or leave it out."
        )
    return ValueError(
        f"Column {name!r} holds {dtype} values, not real numbers. Leave it out, as in "
        f"X.drop(columns=[{name!r}]), or convert it to numbers."
    )


def validate_rows(
    X: TableLike,
    accept_sparse: bool = False,
    *,
    allow_nan: bool = False,
    allow_empty: bool = False,
    name_row: bool = True,
) -> Rows:
    """Convert in-memory input to a C-ordered float32 or float64 array, or to CSR. May return `X`.

    With `name_row`, the error for a non-finite value includes the index of its row.
    """
    X = convert_to_pandas(X)
    rows = _convert_frame(X) if is_pandas_frame(X) else _convert_array(X, accept_sparse)
    if rows.shape[0] == 0 and not allow_empty:
        raise ValueError("X has no rows (0 samples). Pass at least one row.")
    _validate_finite(rows, get_column_names(X), allow_nan, name_row)
    return rows


def _convert_frame(frame: pd.DataFrame) -> Rows:
    import pandas as pd

    # A table without rows, such as a CSV file with only a header, has arbitrary dtypes.
    frame = (
        frame.infer_objects() if len(frame) else pd.DataFrame(columns=frame.columns, dtype=float)
    )
    validate_numeric_columns(frame)
    dtypes = list(frame.dtypes)
    for index, dtype in enumerate(dtypes):
        if dtype.kind == "O" and pd.api.types.infer_dtype(frame.iloc[:, index]) not in _NUMBERS:
            raise _make_column_error(frame.columns[index], dtype)
    if any(dtype.kind == "O" for dtype in dtypes):
        frame = frame.astype(object).fillna(np.nan)
    is_single_precision = all(dtype == np.float32 for dtype in dtypes)
    rows = frame.to_numpy(np.float32 if is_single_precision else np.float64, na_value=np.nan)
    for index, dtype in enumerate(dtypes):
        if _may_be_rounded(dtype, rows[:, index]):
            _validate_exact(frame.iloc[:, index].dropna().to_numpy(), frame.columns[index])
    return _convert_array(rows, False)


def _convert_array(X: object, accept_sparse: bool) -> Rows:
    if type(X) is np.ndarray and X.ndim == 2 and X.shape[1] and X.dtype in _FLOAT_TYPES:
        return np.ascontiguousarray(X)
    from sklearn.utils import check_array

    dtype = getattr(X, "dtype", None)
    if getattr(dtype, "kind", "f") in "SUTMm":
        raise ValueError(f"X holds {dtype} values, not real numbers. Convert it to numbers.")
    try:
        rows = check_array(
            np.ma.filled(X.astype(np.float64), np.nan) if isinstance(X, np.ma.MaskedArray) else X,
            accept_sparse="csr" if accept_sparse else False,
            dtype=list(_FLOAT_TYPES),
            order="C",
            ensure_all_finite=False,
            ensure_min_samples=0,
            input_name="X",
        )
    except ValueError as error:
        # scikit-learn's messages continue with the values of the rows.
        cause = str(error).partition(":")[0].partition("\n")[0].rstrip(".")
        raise ValueError(
            f"X is not a table of real numbers: {cause}. Reshape your data to (rows, columns), "
            "with X.reshape(-1, 1) for a single column, and leave out any text columns."
        ) from None
    is_sparse = scipy.sparse.issparse(rows)
    if _may_be_rounded(dtype, rows.data if is_sparse else rows):
        original = np.asarray(X, None if isinstance(dtype, np.dtype) else object)
        _validate_exact(scipy.sparse.coo_array(X).data if is_sparse else original.ravel())
    if is_sparse and not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _may_be_rounded(source_dtype: object, values: np.ndarray) -> bool:
    if getattr(source_dtype, "kind", "O") not in "iuO" or not values.size:
        return False
    return bool(max(-values.min(), values.max()) >= MAX_EXACT_INTEGER)


def _validate_exact(values: np.ndarray, name: Hashable = None) -> None:
    """Reject `values` if float64 cannot represent one of its integers."""
    if values.dtype.kind == "O":  # Python compares these types with floats exactly.
        large = (v for v in values.tolist() if MAX_EXACT_INTEGER < abs(v) < math.inf)
        is_exact = all(isinstance(v, float) or int(v) == float(v) for v in large)
    else:
        with np.errstate(invalid="ignore"):
            is_exact = np.array_equal(values.astype(np.float64).astype(values.dtype), values)
    if not is_exact:
        raise IntegerPrecisionError(
            f"{'X' if name is None else f'Column {name!r}'} holds integers above 2**53, which "
            "float64 would round. Subtract an offset, use a coarser unit, or accept the rounding "
            "with astype(float)."
        )


def _validate_finite(
    rows: Rows, names: Sequence[Hashable] | None, allow_nan: bool, name_row: bool
) -> None:
    values = rows.reshape(-1) if isinstance(rows, np.ndarray) else rows.data
    step = 1 << 18  # fits in the CPU cache
    for start in range(0, len(values), step):
        block = values[start : start + step]
        is_valid = ~np.isinf(block) if allow_nan else np.isfinite(block)
        if is_valid.all():
            continue
        index = start + int(is_valid.argmin())
        if isinstance(rows, np.ndarray):
            row, column = divmod(index, rows.shape[1])
        else:
            row = int(np.searchsorted(rows.indptr, index, "right")) - 1
            column = int(rows.indices[index])
        raise ValueError(
            f"Column {names[column] if names else column!r} contains "
            f"{'NaN' if np.isnan(values[index]) else 'infinity'}"
            f"{f' (first in row {row})' if name_row else ''}. "
            "Drop those rows or fill in their values."
        )


def concatenate_rows(blocks: Sequence[Rows]) -> Rows:
    if any(map(scipy.sparse.issparse, blocks)):
        return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, blocks)), format="csr")
    return np.concatenate(blocks)


def validate_weights(sample_weight: object, n_rows: int) -> np.ndarray | None:
    """Return one finite float64 weight per row, or None."""
    if sample_weight is None:
        return None
    if getattr(getattr(sample_weight, "dtype", None), "kind", "f") in "cMm":
        raise ValueError("sample_weight must hold real numbers, one per row.")
    try:
        weights = np.asarray(sample_weight, np.float64)
    except TypeError, ValueError:
        raise ValueError("sample_weight must hold real numbers, one per row.") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows. "
            "Pass one weight per row."
        )
    is_masked = isinstance(sample_weight, np.ma.MaskedArray) and np.ma.is_masked(sample_weight)
    if is_masked or not np.isfinite(weights).all():
        raise ValueError(
            "sample_weight contains NaN, infinity or masked values. Give each row a finite weight."
        )
    return np.ascontiguousarray(weights)


def validate_features(estimator: object, X: object, *, reset: bool) -> None:
    """Record the columns of `X` on `estimator` if `reset`; otherwise compare them to the record."""
    if reset and type(X) is np.ndarray and X.ndim == 2:  # validate_data is slower than a small fit.
        vars(estimator)["n_features_in_"] = X.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        return
    from sklearn.utils.validation import validate_data

    if is_dask(X) or has_geometry(X):  # An empty substitute, so that nothing is computed.
        names = list(POINT_COLUMNS) if has_geometry(X) else get_column_names(X)
        if names:
            X = sys.modules["pandas"].DataFrame(columns=names)
        else:
            X = np.empty((0, *getattr(X, "shape", ())[1:]))
    validate_data(estimator, X, reset=reset, skip_check_array=True)
