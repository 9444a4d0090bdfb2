"""Loads saved models, and saves and applies those of the command line without scikit-learn."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict, cast

import numpy as np

from dask_dbscan._algorithms.base import Algorithm
from dask_dbscan._algorithms.keys.encoding import NO_KEYS, RowKeys
from dask_dbscan._algorithms.predict import predict_labels
from dask_dbscan._algorithms.renumbering import renumber_labels
from dask_dbscan._algorithms.result import ClusteringResult, CoreModel
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._persistence.json_values import EstimatorState
from dask_dbscan._persistence.model_directory import Metadata, read_model_state, write_model
from dask_dbscan._persistence.models import decode_core_model, encode_core_model
from dask_dbscan._persistence.state import Estimator, restore_estimator
from dask_dbscan._utils.types import PathLike, RowValues, TableLike


class _FittedAttributes(TypedDict, total=False):
    """The attributes of an `EstimatorState` that this module reads or adds."""

    n_features_in_: int
    feature_names_in_: np.ndarray
    labels_: RowValues
    privacy_spent_: float
    best_estimator_: EstimatorState
    crs_: str
    cluster_ids_: np.ndarray


def _get_attributes(state: EstimatorState) -> _FittedAttributes:
    return cast(_FittedAttributes, state.attributes)


def load_model(path: PathLike) -> Estimator:
    """Load the estimator that `save` or ``--save-model`` wrote. No stored code is run.

    Attributes that were Dask collections become Dask arrays, which are read on demand.

    Parameters
    ----------
    path : str or path-like
        The model's directory: a local path or an fsspec URL.

    Returns
    -------
    estimator
        A fitted estimator of the class that was saved.

    Raises
    ------
    ValueError
        If the model is damaged, or was written by a newer release.

    Examples
    --------
    >>> from dask_dbscan import DBSCAN, load_model
    >>> DBSCAN(eps=1, min_samples=2).fit([[0], [1], [5], [6]]).save("example.model")
    >>> load_model("example.model").predict([[5.5], [9]])
    array([ 1, -1])
    """
    return restore_estimator(read_model_state(path)[0])


def describe_result(
    algorithm: Algorithm,
    result: ClusteringResult,
    n_features: int,
    feature_names: Sequence[str] | None = None,
) -> EstimatorState:
    """The state that the estimator of `algorithm` would have after this fit."""
    values = {field.name: getattr(algorithm, field.name) for field in dataclasses.fields(algorithm)}
    values |= {
        "n_features_in_": n_features,
        "feature_names_in_": None if feature_names is None else np.array(feature_names, object),
        "labels_": result.labels,
        "n_clusters_": result.n_clusters,
        "core_sample_indices_": result.core_indices,
        "components_": result.core_rows,
        "deviation_": result.deviation,
        "_model": result.model,
    }
    attributes = {name: value for name, value in values.items() if value is not None}
    class_name = type(algorithm).__name__.removesuffix("Algorithm")
    return EstimatorState(class_name, encode_core_model(attributes))


def save_model(
    path: PathLike,
    state: EstimatorState,
    metadata: Metadata | None = None,
    crs: str | None = None,
    cluster_ids: np.ndarray | None = None,
) -> None:
    """Save `state`, with the CRS of its coordinates and the id that replaces each label."""
    attributes, extras = _get_attributes(state), _FittedAttributes()
    if crs is not None:
        extras["crs_"] = crs
    if cluster_ids is not None:
        if math.isfinite(attributes.get("privacy_spent_", math.inf)):
            raise ValueError(
                "Matched ids depend on the rows, so the privacy guarantee does not cover them. "
                "Save a private model without previous labels."
            )
        extras["cluster_ids_"] = cluster_ids
        extras["labels_"] = renumber_labels(attributes["labels_"], cluster_ids)
    if best := attributes.get("best_estimator_"):
        extras["best_estimator_"] = best._replace(attributes={**best.attributes, **extras})
    write_model(path, state._replace(attributes={**attributes, **extras}), metadata or {})


def read_model(path: PathLike) -> SavedModel:
    state, metadata = read_model_state(path)
    return SavedModel(_get_attributes(state).get("best_estimator_", state), metadata)


@dataclass(frozen=True)
class SavedModel:
    """The clusterer of a saved model: of a search, its best estimator."""

    state: EstimatorState
    metadata: Metadata

    @property
    def class_name(self) -> str:
        return self.state.class_name

    @property
    def parameters(self) -> dict[str, object]:
        items = self.state.attributes.items()
        return {key: value for key, value in items if key != "model" and key == key.strip("_")}

    @property
    def feature_names(self) -> list[str] | None:
        names = _get_attributes(self.state).get("feature_names_in_")
        return None if names is None else names.tolist()

    @property
    def n_features(self) -> int:
        return _get_attributes(self.state)["n_features_in_"]

    @property
    def crs(self) -> str | None:
        return _get_attributes(self.state).get("crs_")

    @cached_property
    def _core_model(self) -> CoreModel | None:
        return decode_core_model(self.state.attributes)

    @property
    def is_spherical(self) -> bool:
        return self._core_model is not None and self._core_model.geometry.metric.is_spherical

    @property
    def has_groups(self) -> bool:
        return self._core_model is not None and self._core_model.key_encoding.has_groups

    @property
    def has_integer_groups(self) -> bool:
        values = self._core_model and self._core_model.key_encoding.group_values
        return self.has_groups and (values is None or values.dtype.kind in "iu")

    @property
    def has_times(self) -> bool:
        return self._core_model is not None and bool(self._core_model.key_encoding.time_window)

    def predict(
        self, X: TableLike, options: ExecutionOptions, keys: RowKeys = NO_KEYS
    ) -> RowValues:
        """Label `X`, whose columns are in the order of the fit, whatever their names."""
        if self._core_model is None:
            estimator = restore_estimator(self.state)
            estimator.__dict__.pop("feature_names_in_", None)
            return estimator.predict(getattr(X, "values", X))
        labels = predict_labels(self._core_model, X, options, None, keys)
        return renumber_labels(labels, _get_attributes(self.state).get("cluster_ids_"))
