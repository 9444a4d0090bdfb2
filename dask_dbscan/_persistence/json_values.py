"""Plain state as JSON, with its arrays apart. Decoding constructs only the types listed here.

None, booleans, integers, finite floats, strings and lists stand for themselves. Any other value is
an object with one key, the tag of its type. The tags are part of the format of saved models.
"""

import datetime
import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import numpy as np
import scipy.sparse

from dask_dbscan._utils.types import DaskCollection, Rows
from dask_dbscan._utils.validation import is_dask

type JSON = bool | int | float | str | Sequence[JSON] | Mapping[str, JSON] | None
type _MersenneState = tuple[str, np.ndarray, int, int, float]
type StoredArray = Rows | DaskCollection


class EstimatorState(NamedTuple):
    class_name: str  # a public name
    attributes: dict[str, object]  # the result of `_encode_state`, with EstimatorStates nested


def _decode_scalar(dtype: str, data: str) -> object:
    return np.frombuffer(bytes.fromhex(data), dtype)[0]


def _decode_objects(shape: list[int], text: np.ndarray) -> np.ndarray:
    values = map(decode_value, json.loads(text.tobytes()))
    return np.fromiter(values, object).reshape(shape)


def _decode_random_state(*state: *_MersenneState) -> np.random.RandomState:
    random_state = np.random.RandomState()
    random_state.set_state(state)
    return random_state


def _make_pandas_decoder(name: str) -> Callable[..., object]:
    def decode_with_pandas(*arguments: object) -> object:
        import pandas as pd

        return getattr(pd, name)(*arguments)

    return decode_with_pandas


# Each takes the decoded result of `_split_value`.
_DECODER_BY_TAG: dict[str, Callable[..., object]] = {
    "float": float,
    "tuple": lambda *items: items,
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *items: dict(items),
    "bytes": bytes.fromhex,
    "path": Path,
    "complex": complex,
    "decimal": Decimal,
    "fraction": Fraction,
    "uuid": UUID,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "scalar": _decode_scalar,
    "objects": _decode_objects,
    "random_state": _decode_random_state,
    "estimator": EstimatorState,
    "timestamp": _make_pandas_decoder("Timestamp"),
    "duration": _make_pandas_decoder("Timedelta"),
    "period": _make_pandas_decoder("Period"),
    "interval": _make_pandas_decoder("Interval"),
    "series": _make_pandas_decoder("Series"),
    "frame": _make_pandas_decoder("DataFrame"),
}
_TAG_BY_TEXT_TYPE = {complex: "complex", Decimal: "decimal", Fraction: "fraction", UUID: "uuid"}


class ValueEncoder:
    """Encodes values as JSON, and collects their arrays. One that occurs twice is stored once."""

    def __init__(self) -> None:
        self.arrays: list[StoredArray] = []
        self._index_by_id: dict[int, int] = {}

    def encode_value(self, value: object, name: str) -> JSON:
        """`name` is the parameter or attribute that an error reports."""
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {"float": [str(value)]}
        if isinstance(value, list):
            return [self.encode_value(item, name) for item in value]
        if isinstance(value, Mapping):
            items = value.items()
            return {"dict": [self.encode_value([key, item], str(key)) for key, item in items]}
        is_numeric = isinstance(value, np.ndarray) and not value.dtype.hasobject
        if is_numeric or is_dask(value) or scipy.sparse.issparse(value):
            index = self._index_by_id.setdefault(id(value), len(self.arrays))
            if index == len(self.arrays):
                self.arrays.append(value)
            return {"array": [index]}
        if isinstance(value, np.ndarray):  # Millions of group keys stay out of the manifest.
            text = json.dumps(self.encode_value(value.ravel().tolist(), name)).encode()
            return {
                "objects": self.encode_value([value.shape, np.frombuffer(text, np.uint8)], name)
            }
        tag, arguments = _split_value(value, name)
        return {tag: self.encode_value(list(arguments), name)}


def _split_value(value: object, name: str) -> tuple[str, Sequence[object]]:
    """The tag of `value`, and the arguments of its decoder. Subclasses come before their bases."""
    if (pd := sys.modules.get("pandas")) is not None:
        match value:
            case pd.Timestamp():
                return "timestamp", [value.isoformat()]
            case pd.Timedelta():
                return "duration", [value.asm8]
            case pd.Period():
                return "period", [value.start_time, value.freqstr]
            case pd.Interval():
                return "interval", [value.left, value.right, value.closed]
            case pd.Series():
                return "series", [value.to_numpy(), value.index.tolist()]
            case pd.DataFrame():
                columns = {key: column.to_numpy() for key, column in value.items()}
                return "frame", [columns, value.index.tolist()]
    match value:
        case EstimatorState():
            return "estimator", value
        case tuple():
            return "tuple", value
        case frozenset():
            return "frozenset", list(value)
        case os.PathLike():
            return "path", [os.fsdecode(value)]
        case bytes():
            return "bytes", [value.hex()]
        case np.generic():
            return "scalar", [value.dtype.str, value.tobytes().hex()]
        case datetime.datetime():
            return "datetime", [value.isoformat()]
        case datetime.date():
            return "date", [value.isoformat()]
        case datetime.time():
            return "time", [value.isoformat()]
        case datetime.timedelta():
            return "timedelta", [value.days, value.seconds, value.microseconds]
        case np.random.RandomState():
            return "random_state", value.get_state()
    if type(value) in _TAG_BY_TEXT_TYPE:
        return _TAG_BY_TEXT_TYPE[type(value)], [str(value)]
    subject = "a callable" if callable(value) else f"a value of type {type(value).__name__}"
    raise ValueError(
        f"The model cannot be saved, because {name.replace('group_values', 'groups')} holds "
        f"{subject}, and a saved model contains no code. Fit with a named metric and with numbers, "
        "text, dates or tuples as keys, or store the estimator with pickle."
    )


def decode_value(value: JSON, arrays: Sequence[StoredArray] = ()) -> object:
    """Invert `ValueEncoder.encode_value`, given its arrays."""
    if isinstance(value, list):
        return [decode_value(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, arguments)] = value.items()
    if tag == "array":
        return arrays[arguments[0]]
    return _DECODER_BY_TAG[tag](*(decode_value(argument, arrays) for argument in arguments))
