"""The kDDBSCAN estimator."""

from typing import Self

from dask_dbscan._algorithms.kddbscan.algorithm import KDDBSCANAlgorithm
from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._estimators.base import NeighborClusterer
from dask_dbscan._utils.types import (
    Boxsize,
    ColumnLike,
    MetricLike,
    MetricParameters,
    RowValues,
    TableLike,
)


class KDDBSCAN(NeighborClusterer):
    """Clustering of uneven density: links mutual nearest neighbors of similar local density.

    It takes the inputs of `DBSCAN`. Duplicates of a row count as one row and share its label.

    Parameters
    ----------
    n_neighbors : int, default=10
        The number of nearest other rows in each neighbor list.
    min_shared : int, default=1
        Two rows are neighbors if each lists the other and the lists have this many rows in
        common. With 0, every listed row is a neighbor.
    alpha : float, default=inf
        The largest ratio between distances, at least 1, that counts as the same density.
    metric, metric_params, p, min_cluster_size, boxsize, n_jobs, tile_rows, device, verbose
        As in `DBSCAN`.

    Attributes
    ----------
    labels_ : ndarray, Dask array or Dask Series of shape (n_samples,)
        The cluster of each row, numbered by smallest core row; -1 for noise.
    deviation_ : ndarray, Dask array or Dask Series of shape (n_samples,)
        The distance to each row's farthest neighbor over the mean of the others; NaN without any.
    core_sample_indices_ : ndarray or Dask array of shape (n_core_samples,)
        The indices of the rows whose deviation is at most `alpha`.
    n_clusters_ : int
        The number of clusters.
    crs_ : str
        The CRS of the fitted coordinates. Defined only if `X` was point geometry with a CRS.

    Examples
    --------
    >>> from dask_dbscan import KDDBSCAN
    >>> KDDBSCAN(n_neighbors=2).fit_predict([[0], [1], [2], [100], [120], [140]])
    array([0, 0, 0, 1, 1, 1])
    """

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        min_shared: int = 1,
        alpha: float = float("inf"),
        metric: MetricLike = "euclidean",
        metric_params: MetricParameters | None = None,
        p: float | None = None,
        min_cluster_size: int | None = None,
        boxsize: Boxsize | None = None,
        n_jobs: int | None = None,
        tile_rows: int | None = None,
        device: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.min_shared = min_shared
        self.alpha = alpha
        self.metric = metric
        self.metric_params = metric_params
        self.p = p
        self.min_cluster_size = min_cluster_size
        self.boxsize = boxsize
        self.n_jobs = n_jobs
        self.tile_rows = tile_rows
        self.device = device
        self.verbose = verbose

    def fit(self, X: TableLike, y: object = None, *, groups: ColumnLike | None = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or Dask collection of shape (n_samples, n_features)
            The rows, or their pairwise distances if ``metric="precomputed"``. Of a GeoDataFrame
            or GeoSeries, the x and y of its points.
        y : ignored
            Present for compatibility with scikit-learn.
        groups : array-like or Dask collection of shape (n_samples,), default=None
            A hashable key per row. Rows of different groups are never neighbors.

        Returns
        -------
        self
        """
        algorithm = KDDBSCANAlgorithm(
            n_neighbors=self.n_neighbors,
            min_shared=self.min_shared,
            alpha=self.alpha,
            metric=self.metric,
            p=self.p,
            metric_params=self.metric_params,
            min_cluster_size=self.min_cluster_size,
            boxsize=self.boxsize,
        )
        self.deviation_ = self._fit(algorithm, X, None, RowKeys(groups)).deviation
        return self

    def fit_predict(
        self, X: TableLike, y: object = None, *, groups: ColumnLike | None = None
    ) -> RowValues:
        """Call `fit`, and return `labels_`.

        Parameters
        ----------
        X, y, groups
            As in `fit`.

        Returns
        -------
        ndarray, Dask array or Dask Series of shape (n_samples,)
            The labels, in the form of `X`.
        """
        return self.fit(X, groups=groups).labels_

    def predict(self, X: TableLike, *, groups: ColumnLike | None = None) -> RowValues:
        """Give each row the label of the nearest clustered core, if within that core's k-distance.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or Dask collection of shape (n_queries, n_features)
            The new rows, or their distances to the fitted rows if ``metric="precomputed"``.
        groups
            As in `fit`, and required if the fit had it. Rows of a new group are noise.

        Returns
        -------
        ndarray, Dask array or Dask Series of shape (n_queries,)
            The labels, in the form of `X`; -1 for noise.
        """
        return self._predict(X, RowKeys(groups))
