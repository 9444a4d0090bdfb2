"""Encodes times exactly as a float64 and a residual, and `time_eps` as their window.

Datetimes and durations become microseconds with a residual in nanoseconds. An integer above 2^53
has its rounding error as the residual.
"""

import datetime
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from dask_dbscan._algorithms.keys.values import convert_to_series
from dask_dbscan._spatial.norms import KeyWindow
from dask_dbscan._utils.types import ColumnLike, Duration
from dask_dbscan._utils.validation import MAX_EXACT_INTEGER

NUMBERS = "numbers"
_NANOSECONDS = 1000  # per microsecond


class EncodedTimes(NamedTuple):
    kind: str | None  # what the times are, in words; None if there are none
    values: np.ndarray
    residuals: np.ndarray | None  # None if all are zero


def encode_times(times: ColumnLike) -> EncodedTimes:
    series = convert_to_series("times", times)
    if series.empty:
        return EncodedTimes(None, np.empty(0), None)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(series.dtype.categories.dtype)
    inferred_type = pd.api.types.infer_dtype(series) if series.dtype == object else None
    if inferred_type == "mixed-integer-float":
        series = series.astype(np.float64) if series.abs().max() <= MAX_EXACT_INTEGER else series
    elif inferred_type in ("date", "datetime"):
        zones = {getattr(value, "tzinfo", None) is not None for value in series}
        series = pd.to_datetime(series, utc=True in zones) if len(zones) == 1 else series
    if series.dtype.kind in "iu":
        return EncodedTimes(NUMBERS, *_split_integers(series.to_numpy()))
    if series.dtype.kind == "f" and np.isfinite(values := series.to_numpy(np.float64)).all():
        return EncodedTimes(NUMBERS, values, None)
    if series.dtype.kind not in "Mm":
        raise ValueError(
            f"times must hold datetimes, durations or finite numbers; got {series.dtype} values. "
            "Convert text, or datetimes with and without a time zone, with pandas.to_datetime."
        )
    if series.dtype.kind == "m":
        index, kind = pd.TimedeltaIndex(series), "durations"
    else:
        index = pd.DatetimeIndex(series)
        kind = f"datetimes {'without' if index.tz is None else 'with'} a time zone"
    ticks = (index if index.unit == "ns" else index.as_unit("us")).asi8
    microseconds = ticks // _NANOSECONDS if index.unit == "ns" else ticks
    values, residuals = _split_integers(microseconds)
    residuals = None if residuals is None else residuals * _NANOSECONDS
    if index.unit == "ns" and (remainders := ticks - microseconds * _NANOSECONDS).any():
        residuals = remainders + (0.0 if residuals is None else residuals)
    return EncodedTimes(kind, values, residuals)


def _split_integers(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if max(-int(integers.min()), int(integers.max())) <= MAX_EXACT_INTEGER:
        return integers, None
    high, low = (integers & ~integers.dtype.type(2047)).astype(np.float64), integers & 2047
    values = high + low  # `high` has at most 53 significant bits, so only this sum rounds.
    residuals = high - values + low
    return values, residuals if residuals.any() else None


def resolve_time_window(time_eps: Duration, kind: str) -> KeyWindow:
    """The window of `time_eps` on times of `kind`, including its residual."""
    is_duration = isinstance(time_eps, datetime.timedelta | np.timedelta64 | str)
    if kind == NUMBERS:
        is_number = not (is_duration or isinstance(time_eps, bool))
        if is_number and isinstance(time_eps, Real) and 0 <= (width := float(time_eps)) < np.inf:
            residual = int(time_eps) - int(width) if isinstance(time_eps, Integral) else 0
            return KeyWindow(width, (1.0, float(residual)))
        expected = "a finite number of at least 0"
    else:
        if is_duration and (nanoseconds := _count_nanoseconds(time_eps)) >= 0:
            width = float(nanoseconds // _NANOSECONDS)
            return KeyWindow(width, (1000.0, float(nanoseconds - int(width) * _NANOSECONDS)))
        expected = "a duration of at least 0 with a fixed unit, such as pandas.Timedelta('5min')"
    raise ValueError(f"times holds {kind}, so time_eps must be {expected}; got {time_eps!r}.")


def _count_nanoseconds(duration: Duration) -> int:
    """The length of `duration`, or -1 if it is missing or has no fixed unit."""
    is_unitless = isinstance(duration, str) and not any(c.isalpha() or c == ":" for c in duration)
    if is_unitless or getattr(duration, "dtype", None) == np.dtype("m8"):
        return -1
    try:
        value = pd.Timedelta(duration)
    except ValueError, OverflowError:
        return -1
    if value is pd.NaT:
        return -1
    return int(value.asm8.view(np.int64)) * int(
        np.timedelta64(1, value.unit) / np.timedelta64(1, "ns")
    )
