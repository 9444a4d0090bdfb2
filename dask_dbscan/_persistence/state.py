"""The plain state of estimators, under a public class name: for pickles and saved models."""

import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import numpy as np
import scipy.sparse

from dask_dbscan._persistence.json_values import EstimatorState
from dask_dbscan._persistence.migrations import migrate_estimator_state
from dask_dbscan._utils.types import PathLike
from dask_dbscan._utils.validation import is_dask

if TYPE_CHECKING:
    from dask_dbscan import DBSCAN, KDDBSCAN, AdaptiveDBSCAN, DRLSearch, FederatedDBSCAN

type Estimator = DBSCAN | KDDBSCAN | AdaptiveDBSCAN | FederatedDBSCAN | DRLSearch

STATE_VERSION = 1
_PACKAGE = "dask_dbscan"
_SCIKIT_LEARN_SETTINGS = ("_metadata_request", "_sklearn_output_config")  # of a pipeline
_BYTES_PER_VALUE = 24  # three float64 copies: the chunks, their concatenation and the pickle


def materialize_state(state: dict[str, object]) -> dict[str, object]:
    """Compute the Dask collections in `state`, which depend on a Client or on the input."""
    sizes = list(_compute_sizes(state))
    if not sizes:
        return state
    import psutil

    required_bytes = _BYTES_PER_VALUE * sum(size for size in sizes if not math.isnan(size))
    if required_bytes > psutil.virtual_memory().available:
        raise MemoryError(
            f"Pickling this estimator needs {required_bytes / 1e9:,.0f} GB in this process. Call "
            "its save method instead, which writes from the workers."
        )
    return {name: _materialize_value(value) for name, value in state.items()}


def _compute_sizes(value: object) -> Iterator[float]:
    """Yield the element count of each Dask collection in nested dictionaries; NaN if unknown."""
    if isinstance(value, dict):
        for item in value.values():
            yield from _compute_sizes(item)
    elif is_dask(value):
        yield float(value.size.compute() if is_dask(value.size) else value.size)


def _materialize_value(value: object) -> object:
    if isinstance(value, dict):
        return {name: _materialize_value(item) for name, item in value.items()}
    if not is_dask(value):
        return value
    result = value.compute()
    return result if scipy.sparse.issparse(result) else np.asarray(result)


class PicklingMixin:
    """Stores an estimator as versioned plain state: built-in types, arrays and public classes.

    Subclasses convert their private attributes in `_encode_state` and `_decode_state`.
    """

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        is_internal = cls.__module__.startswith(f"{_PACKAGE}.")
        if is_internal and cls.__name__ in sys.modules[_PACKAGE].__all__:
            cls.__module__ = _PACKAGE  # the path that pickle stores; private modules may move

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator, without pickle, to a directory that `load_model` reads.

        The workers write the attributes that are Dask collections. A model at `path` is replaced
        atomically; any other file, or directory with content, is an error.

        Parameters
        ----------
        path : str or path-like
            A local path or an fsspec URL. With a cluster, every worker must reach it.
        """
        from sklearn.utils.validation import check_is_fitted

        from dask_dbscan._persistence.model_directory import write_model

        check_is_fitted(self, "n_clusters_")
        write_model(path, describe_estimator(self), {})

    def _encode_state(self, attributes: dict[str, object]) -> dict[str, object]:
        return attributes

    def _decode_state(self, state: dict[str, object]) -> dict[str, object]:
        return state

    def __getstate__(self) -> dict[str, object]:
        state = materialize_state(self._encode_state(dict(vars(self))))
        return {"format_version": STATE_VERSION, **state}

    def __setstate__(self, state: dict[str, object]) -> None:
        state = dict(state)
        version = state.pop("format_version", None)
        if version is None:
            state = migrate_estimator_state(type(self), state)
        elif version != STATE_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was pickled with format_version={version}, but this "
                f"release of dask_dbscan reads up to {STATE_VERSION}. Upgrade dask_dbscan."
            )
        vars(self).update(self._decode_state(state))


def describe_estimator(estimator: PicklingMixin) -> EstimatorState:
    """The plain state of `estimator` and of those that it holds. Dask collections stay lazy."""
    estimator_type = type(estimator)
    if estimator_type.__module__ != _PACKAGE:
        raise ValueError(
            f"{estimator_type.__name__} is a subclass, which load_model cannot restore, because a "
            "saved model contains no code. Store it with pickle."
        )
    attributes = {
        name: describe_estimator(value) if isinstance(value, PicklingMixin) else value
        for name, value in estimator._encode_state(dict(vars(estimator))).items()
        if name not in _SCIKIT_LEARN_SETTINGS
    }
    return EstimatorState(estimator_type.__name__, attributes)


def restore_estimator(state: EstimatorState) -> Estimator:
    """Invert `describe_estimator`. Parameters that `state` lacks have their defaults."""
    package = sys.modules[_PACKAGE]
    estimator_type = state.class_name in package.__all__ and getattr(package, state.class_name)
    if not (isinstance(estimator_type, type) and issubclass(estimator_type, PicklingMixin)):
        raise ValueError(
            f"The model is a {state.class_name}, which needs a newer release. Upgrade dask_dbscan."
        )
    attributes = {
        name: restore_estimator(value) if isinstance(value, EstimatorState) else value
        for name, value in state.attributes.items()
    }
    estimator = cast(Estimator, estimator_type())
    estimator.__dict__.update(estimator._decode_state(attributes))
    return estimator
