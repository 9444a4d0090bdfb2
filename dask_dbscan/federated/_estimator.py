"""FederatedDBSCAN: plan, upload, aggregate and label."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, TypeGuard

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from dask_dbscan._algorithms.tables import convert_table
from dask_dbscan._estimators.base import Clusterer
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.row_blocks import InMemoryRowBlocks, RowBlocks, create_row_blocks
from dask_dbscan._utils.types import RowValues, TableLike
from dask_dbscan._utils.validation import (
    convert_to_pandas,
    has_geometry,
    has_no_rows,
    is_dask,
    is_pandas_frame,
    validate_features,
    validate_integer,
    validate_rows,
)
from dask_dbscan.federated._denoise import CountNoise
from dask_dbscan.federated._model import decode_model, encode_model, label_rows
from dask_dbscan.federated._plan import Plan, get_min_rows, validate_expected_rows
from dask_dbscan.federated._rounds import Clients
from dask_dbscan.federated._server import build_model
from dask_dbscan.federated._settings import Bounds, LocalClusterer, Settings, validate_bounds

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd

# Without expected_rows, the fractions of the remaining budget that each row count round spends.
ROW_COUNT_FRACTIONS = (1 / 64, 1 / 8)


class FederatedDBSCAN(Clusterer):
    """Cluster the rows of several clients under differential privacy.

    Each client uploads a noisy summary, the server finds the clusters in their merge, and each
    client labels its rows. The clusters are private; a row's label is not.

    Parameters
    ----------
    n_clusters : int, default=None
        The number of centers. Required unless ``aggregator="connect"``.
    privacy_budget : float or None, default=1.0
        The epsilon that every call of `fit` spends. None adds no noise.
    bounds : (low, high), each a float or of shape (n_features,), default=None
        Public limits, to which rows are clipped. Required unless `privacy_budget` is None.
    expected_rows : int, default=None
        A public estimate of the total row count, which sets the grid's resolution. If None, 1.6%
        of the budget (14% for few rows) is spent on noisy row counts.
    mechanism : {"counts", "rows"}, default="counts"
        "counts" adds noise to a histogram, and hides whether a row is present. "rows" adds noise
        to each row, and hides only its values.
    aggregator : {"kmeans", "density_peaks", "connect"}, default="kmeans"
        The server of FDBSCAN++, that of FDBSCAN, or a watershed for clusters of any shape.
    local : AdaptiveDBSCAN, KDDBSCAN or DBSCAN, default=None
        Each client's clusterer. If None, clients run AdaptiveDBSCAN, or upload all their noisy
        counts if they are small or Dask chunks.
    sensitivity : float, default=None
        For "rows", the noise scale times the budget. If None, the L1 diameter of `bounds`, which
        makes the budget the true loss.
    random_state : int or RandomState, default=None
        Seeds the public choices, such as k-means, and never the noise.
    noise_seed : int, default=None
        Seeds the noise, for tests. Such a fit is not private.

    Attributes
    ----------
    labels_ : array or Dask Series of shape (n_samples,)
        Each row's cluster; -1 occurs only with "connect". A private fit is stored without it.
    cluster_centers_ : ndarray of shape (n_clusters_, n_features)
    n_clusters_ : int
    privacy_spent_ : float
        The true epsilon of this fit for one row; infinity if it is not private.

    Examples
    --------
    >>> import numpy as np
    >>> from dask_dbscan import FederatedDBSCAN
    >>> rng = np.random.default_rng(0)
    >>> clients = [rng.normal(center, 0.3, (2000, 2)) for center in (2, 8)]
    >>> FederatedDBSCAN(2, bounds=(0, 10)).fit(clients).cluster_centers_.round().tolist()
    [[2.0, 2.0], [8.0, 8.0]]
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        privacy_budget: float | None = 1.0,
        bounds: Bounds | None = None,
        expected_rows: int | None = None,
        mechanism: str = "counts",
        aggregator: str = "kmeans",
        local: LocalClusterer | None = None,
        sensitivity: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        noise_seed: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.privacy_budget = privacy_budget
        self.bounds = bounds
        self.expected_rows = expected_rows
        self.mechanism = mechanism
        self.aggregator = aggregator
        self.local = local
        self.sensitivity = sensitivity
        self.random_state = random_state
        self.noise_seed = noise_seed

    def fit(self, X: TableLike | Sequence[TableLike], y: object = None) -> Self:
        """Run one federation.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features), or a list of them
            Each item of a list, or each row chunk of a Dask collection, is a client. A client may
            have no rows. The labels of a list are concatenated.
        y : ignored

        Returns
        -------
        self
        """
        if self.noise_seed is not None:
            validate_integer("noise_seed", self.noise_seed, 0)
        row_blocks, block_counts = self._validate_clients(X, reset=True)
        settings = create_settings(self, row_blocks.n_features)
        clients = Clients(row_blocks, block_counts, self.noise_seed)
        plan = _create_plan(settings, clients, self.expected_rows)
        self._model = build_model(plan, clients.collect_uploads(plan), clients.count)

        self.cluster_centers_, self.n_clusters_ = self._model.centers, len(self._model.centers)
        self.privacy_spent_ = settings.privacy_loss if self.noise_seed is None else math.inf
        self.labels_ = row_blocks.map_rows(label_rows, self._model)
        return self

    def predict(self, X: TableLike | Sequence[TableLike]) -> RowValues:
        """Label rows by the fitted clusters. This spends no budget.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_features), or a list of them

        Returns
        -------
        labels : array or Dask Series of shape (n_samples,)
        """
        check_is_fitted(self, "cluster_centers_")
        X = convert_to_pandas(X)
        if has_no_rows(X) and not _has_columns(X):
            return np.empty(0, np.int64)
        row_blocks = self._validate_clients(X, reset=False)[0]
        return self._renumber_labels(row_blocks.map_rows(label_rows, self._model))

    def _validate_clients(
        self, X: TableLike | Sequence[TableLike], reset: bool
    ) -> tuple[RowBlocks, list[int] | None]:
        """Return the blocks and, for a list of Dask arrays, the number of blocks in each."""
        options = ExecutionOptions.from_parameters(X)
        # `[]` and `DataFrame([])` are clients without rows, whose columns are unknown.
        items = list(map(convert_to_pandas, X)) if isinstance(X, list | tuple) else []
        first_item = next(filter(_has_columns, items), ())
        is_list = has_geometry(first_item) or np.ndim(first_item) == 2
        tables = list(filter(_has_columns, items)) if is_list else [X]
        for index, table in enumerate(tables):
            tables[index] = self._convert_client(table, reset and index == 0)
        if self.privacy_budget is not None:
            tables = list(map(_round_integers, tables))
        if is_dask(X):
            return create_row_blocks(tables[0], options, name_row=False), None
        arrays = list(filter(_is_sized_dask_array, tables))
        if items and len(arrays) == len(items):
            import dask.array as da

            X = da.concatenate([array for array in arrays if array.size] or [arrays[0][:0]])
            block_counts = [array.numblocks[0] if array.size else 0 for array in arrays]
            return create_row_blocks(X, options, name_row=False), block_counts
        blocks = [validate_rows(table, allow_empty=True, name_row=False) for table in tables]
        for index, item in enumerate(items if is_list else []):
            if not _has_columns(item):
                blocks.insert(index, blocks[0][:0])
        return InMemoryRowBlocks(blocks, options), None

    def _convert_client(self, table: TableLike, is_first: bool) -> TableLike:
        """The first client of a fit defines the columns and the CRS."""
        table, crs = (
            convert_table(table) if is_first else (self._convert_queries(table, "euclidean"), None)
        )
        if getattr(table, "ndim", 2) == 2:  # other shapes get a better message later
            if is_first:
                self._record_fit(table, crs)
            else:
                validate_features(self, table, reset=False)
        return table

    def _encode_state(self, attributes: dict[str, object]) -> dict[str, object]:
        if isinstance(self.local, Clusterer):  # Only its parameters are used; a fit holds rows.
            attributes["local"] = clone(self.local)
        if "_model" in attributes:
            attributes["_model"] = encode_model(self._model)
            if math.isfinite(self.privacy_spent_):
                attributes.pop("labels_", None)  # not private; lazy labels even contain the rows
        return attributes

    def _decode_state(self, state: dict[str, object]) -> dict[str, object]:
        model = state.get("_model")
        return {**state, "_model": decode_model(model)} if isinstance(model, dict) else state


def create_settings(estimator: FederatedDBSCAN, n_features: int) -> Settings:
    names = ("n_clusters", "privacy_budget", "mechanism", "aggregator", "local", "sensitivity")
    settings = Settings(
        n_features,
        bounds=validate_bounds(estimator.bounds, n_features),
        seed=check_random_state(estimator.random_state).randint(2**31),
        **{name: getattr(estimator, name) for name in names},
    )
    settings.validate_row_noise()
    return settings


def _create_plan(settings: Settings, clients: Clients, total: int | None) -> Plan:
    """Collect the bounds and the row count if the grid needs them and they were not given."""
    if settings.aggregator == "connect" and settings.bounds is None:
        bounds = validate_bounds(clients.collect_exact_bounds(), settings.n_features)
        settings = replace(settings, bounds=bounds)
    if total is not None:
        validate_expected_rows(settings, clients.count, total)
    elif settings.adds_count_noise:
        for fraction in ROW_COUNT_FRACTIONS:
            budget = settings.privacy_loss
            settings = replace(settings, privacy_budget=budget * (1 - fraction))
            spent = budget - settings.privacy_loss
            noisy_total = clients.collect_noisy_total(spent)
            if noisy_total > 8 * CountNoise(spent, clients.count).std:
                break
        total = max(noisy_total, get_min_rows(settings, clients.count))
    elif settings.aggregator == "connect":
        total = clients.collect_exact_total()
    return Plan.create(settings, clients.count, total, clients.is_split_by_position)


def _has_columns(item: TableLike) -> bool:
    shape = item.shape if hasattr(item, "shape") else np.shape(item)
    return is_dask(item) or has_geometry(item) or shape not in ((0,), (0, 0))


def _is_sized_dask_array(table: object) -> TypeGuard[da.Array]:
    return is_dask(table) and hasattr(table, "numblocks") and not np.isnan(table.size)


def _is_dask_frame(table: object) -> TypeGuard[dd.DataFrame]:
    return is_dask(table) and hasattr(table, "columns")


def _round_integers(table: TableLike) -> TableLike:
    """Convert integers to float64 without the range check, which one row could fail.

    `validate_bounds` guarantees that rounding is negligible within the bounds.
    """
    if is_pandas_frame(table) or _is_dask_frame(table):
        names = [name for name, dtype in table.dtypes.items() if dtype.kind in "iu"]
        return table.astype(dict.fromkeys(names, np.float64)) if names else table
    table = np.asarray(table) if isinstance(table, list | tuple) else table
    if (isinstance(table, np.ndarray) or is_dask(table)) and table.dtype.kind in "iu":
        return table.astype(np.float64)
    return table
