"""Encodes group keys of any hashable type as integers that a float64 holds exactly."""

import numpy as np
import pandas as pd

from dask_dbscan._algorithms.keys.values import convert_to_series
from dask_dbscan._utils.types import ColumnLike

_MAX_CODE = 2**51  # leaves a bit for the splits between codes
_UNKNOWN_CODE = -2 * _MAX_CODE


def factorize_groups(groups: ColumnLike) -> tuple[np.ndarray, np.ndarray | None]:
    """The code of each row, and the key of each code; None if the keys are their own codes."""
    series = convert_to_series("groups", groups)
    if series.dtype.kind in "iu" and (series.empty or _has_small_values(series)):
        return series.to_numpy(), None
    return _factorize_series(series)


def _has_small_values(series: pd.Series) -> bool:
    return max(-int(series.min()), int(series.max())) <= _MAX_CODE


def _factorize_series(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.codes.to_numpy(), series.cat.categories.to_numpy()
    try:
        codes, values = series.factorize()
    except TypeError as error:
        raise ValueError(f"groups must hold hashable keys: {error}.") from None
    return codes, values.to_numpy()


def find_group_values(groups: ColumnLike) -> np.ndarray:
    return _factorize_series(convert_to_series("groups", groups))[1]


def has_direct_codes(groups: ColumnLike) -> bool:
    return factorize_groups(groups)[1] is None


def merge_group_values(*values: np.ndarray) -> np.ndarray:
    has_one_dtype = len({array.dtype for array in values}) == 1
    return pd.unique(np.concatenate(values if has_one_dtype else [_to_objects(a) for a in values]))


def _to_objects(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).to_numpy(object)  # NumPy would turn datetimes into integers.


def encode_groups(groups: ColumnLike, group_values: np.ndarray | None) -> np.ndarray:
    """The code of each key in `group_values`. Keys that are absent from it share another code."""
    series = convert_to_series("groups", groups)
    if group_values is None and series.dtype.kind in "iu":
        codes = series.to_numpy(np.float64)
        return np.where(np.abs(codes) <= _MAX_CODE, codes, _UNKNOWN_CODE)
    inverse_indices, values = _factorize_series(series)
    if group_values is None:
        codes = np.array([_get_direct_code(value) for value in values.tolist()], np.float64)
    else:
        _validate_key_types(values, group_values)
        if values.dtype != group_values.dtype:
            values, group_values = _to_objects(values), _to_objects(group_values)
        # A new Index per call: pandas does not build the hash table of a shared one thread-safely.
        index = pd.Index(group_values, group_values.dtype if group_values.dtype == object else None)
        codes = index.get_indexer(pd.Index(values, index.dtype)).astype(np.float64)
    return codes[inverse_indices]


def _validate_key_types(values: np.ndarray, group_values: np.ndarray) -> None:
    """Text never equals a key of another type, so every row would be noise."""
    sides = [("groups", values), ("the fit", group_values)]
    for (name, keys), (other_name, others) in (sides, sides[::-1]):
        is_text = len(keys) and len(others) and pd.api.types.infer_dtype(keys) == "string"
        if is_text and not any(isinstance(key, str) for key in others):
            raise ValueError(
                f"groups must have the type of the fitted keys, but {name} has string keys and "
                f"{other_name} has {type(others[0]).__name__} keys."
            )


def _get_direct_code(value: object) -> float:
    if not isinstance(value, int | float):
        raise ValueError(
            f"groups holds {type(value).__name__} values, but the fit had integer keys. Pass "
            "keys of the same type."
        )
    return value if abs(value) <= _MAX_CODE and value == int(value) else _UNKNOWN_CODE
