"""The scikit-learn interface around an `Algorithm`."""

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dask_dbscan._algorithms.base import Algorithm
from dask_dbscan._algorithms.dispatch import run_algorithm
from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._algorithms.predict import predict_labels
from dask_dbscan._algorithms.renumbering import renumber_labels
from dask_dbscan._algorithms.result import ClusteringResult
from dask_dbscan._algorithms.tables import convert_queries, convert_table
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._persistence.models import decode_core_model, encode_core_model
from dask_dbscan._persistence.state import PicklingMixin
from dask_dbscan._utils.types import ColumnLike, MetricLike, RowValues, TableLike
from dask_dbscan._utils.validation import get_column_names, is_dask, validate_features


class Clusterer(PicklingMixin, ClusterMixin, BaseEstimator):
    """Keeps `crs_` after a fit on geometry, and `cluster_ids_` if it was saved with matched ids."""

    def _record_fit(self, X: TableLike, crs: str | None) -> None:
        """Record the columns and the CRS of a new fit, whose labels have not been matched."""
        validate_features(self, X, reset=True)
        for name in ("crs_", "cluster_ids_"):
            self.__dict__.pop(name, None)
        if crs is not None:
            self.crs_ = crs

    def _convert_queries(self, X: TableLike, metric: MetricLike) -> TableLike:
        names = getattr(self, "feature_names_in_", None)
        return convert_queries(X, metric, getattr(self, "crs_", None), names)

    def _renumber_labels(self, labels: RowValues) -> RowValues:
        return renumber_labels(labels, getattr(self, "cluster_ids_", None))


class NeighborClusterer(Clusterer):
    metric: MetricLike
    n_jobs: int | None
    tile_rows: int | None
    device: str | None
    verbose: bool

    def _get_options(self, X: TableLike) -> ExecutionOptions:
        return ExecutionOptions.from_parameters(
            X, self.n_jobs, self.tile_rows, self.verbose, self.device
        )

    def _fit(
        self, algorithm: Algorithm, X: TableLike, sample_weight: ColumnLike | None, keys: RowKeys
    ) -> ClusteringResult:
        """Run `algorithm` and set the common attributes. After an error, `self` is unchanged."""
        X, crs = convert_table(X, self.metric, getattr(algorithm, "eps", None))
        if get_column_names(X) is not None:  # Reject invalid names before the work.
            validate_features(BaseEstimator(), X, reset=True)
        result = run_algorithm(algorithm, X, self._get_options(X), sample_weight, keys)
        self._record_fit(X, crs)
        self.labels_, self.n_clusters_ = result.labels, result.n_clusters
        self.core_sample_indices_, self._model = result.core_indices, result.model
        return result

    def _predict(self, X: TableLike, keys: RowKeys) -> RowValues:
        check_is_fitted(self, "_model")
        X = self._convert_queries(X, self._model.geometry.metric.name)
        # For any other shape, `predict_labels` raises a more specific error.
        if get_column_names(X) or (get_column_names(X) is None and _count_dimensions(X) == 2):
            validate_features(self, X, reset=False)
        names = None if hasattr(self, "feature_names_in_") else get_column_names(X)
        return self._renumber_labels(
            predict_labels(self._model, X, self._get_options(X), names, keys)
        )

    def _encode_state(self, attributes: dict[str, object]) -> dict[str, object]:
        return encode_core_model(attributes)

    def _decode_state(self, state: dict[str, object]) -> dict[str, object]:
        if (model := decode_core_model(state)) is not None:
            del state["model"]
            state["_model"] = model
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


def _count_dimensions(X: TableLike) -> int:
    shape = getattr(X, "shape", None)
    if isinstance(shape, tuple):
        return len(shape)
    return 0 if is_dask(X) else np.asarray(X, object).ndim
