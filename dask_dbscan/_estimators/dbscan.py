"""The DBSCAN estimator, and its function form."""

from typing import Self

from dask_dbscan._algorithms.dbscan.algorithm import DBSCANAlgorithm
from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._algorithms.result import Vector
from dask_dbscan._estimators.base import NeighborClusterer
from dask_dbscan._utils.types import (
    Boxsize,
    ColumnLike,
    Duration,
    MetricLike,
    MetricParameters,
    RowValues,
    TableLike,
)
from dask_dbscan._utils.validation import validate_integer

_ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


class DBSCAN(NeighborClusterer):
    """Exact DBSCAN with the labels of scikit-learn, in memory or on Dask.

    Dask input runs on the active scheduler and gives Dask results.

    Parameters
    ----------
    eps : float, default=0.5
        Rows at this distance or less are neighbors. In meters for "great_circle", and in
        degrees for "angular".
    min_samples : int, default=5
        A row is core if the weights of its neighbors, itself included, sum to at least this.
    metric : str or callable, default="euclidean"
        Any metric of scikit-learn, "great_circle" for latitude and longitude in degrees, or
        "angular" for declination and right ascension in degrees. They come in that order unless
        the column names give another.
    metric_params : dict, default=None
        Keyword arguments of the metric.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted for compatibility with scikit-learn; it has no effect.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn; it has no effect.
    p : float, default=None
        The order of the Minkowski metric; None means 2.
    min_cluster_size : int, default=None
        After clustering, the clusters that weigh less become noise, cores included.
    boxsize : float or array-like of shape (n_features,), default=None
        The period of all axes, or of each; 0 leaves an axis open. Coordinates wrap into the box.
    time_eps : timedelta, str or float, default=None
        The largest difference between the `times` of neighbors: a duration such as "5min" for
        datetimes, or a number for numbers.
    n_jobs : int, default=None
        The number of local threads; None uses every core.
    tile_rows : int, default=None
        The maximum number of rows in a tile of a Dask job; None derives it from worker memory.
    device : str, default=None
        A torch device, such as "cuda", for the matrix products of wide rows.
    verbose : bool, default=False
        Whether to display phases and progress.

    Attributes
    ----------
    labels_ : ndarray, Dask array or Dask Series of shape (n_samples,)
        The cluster of each row, numbered by smallest core row; -1 for noise.
    core_sample_indices_ : ndarray or Dask array of shape (n_core_samples,)
        The indices of the core rows, ascending.
    components_ : ndarray, sparse matrix or Dask array of shape (n_core_samples, n_features)
        A copy of the core rows.
    n_clusters_ : int
        The number of clusters.
    crs_ : str
        The CRS of the fitted coordinates. Defined only if `X` was point geometry with a CRS.

    Examples
    --------
    >>> from dask_dbscan import DBSCAN
    >>> model = DBSCAN(eps=1, min_samples=2).fit([[0, 0], [0, 1], [5, 5], [5, 6], [9, 0]])
    >>> model.labels_
    array([ 0,  0,  1,  1, -1])
    >>> model.predict([[5, 4]])
    array([1])
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: MetricLike = "euclidean",
        metric_params: MetricParameters | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        min_cluster_size: int | None = None,
        boxsize: Boxsize | None = None,
        time_eps: Duration | None = None,
        n_jobs: int | None = None,
        tile_rows: int | None = None,
        device: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.min_cluster_size = min_cluster_size
        self.boxsize = boxsize
        self.time_eps = time_eps
        self.n_jobs = n_jobs
        self.tile_rows = tile_rows
        self.device = device
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: object = None,
        sample_weight: ColumnLike | None = None,
        *,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
    ) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or Dask collection of shape (n_samples, n_features)
            The rows, or their pairwise distances if ``metric="precomputed"``. Of a GeoDataFrame
            or GeoSeries, the x and y of its points.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like or Dask collection of shape (n_samples,), default=None
            The weight of each row. It may be fractional, zero or negative.
        groups : array-like or Dask collection of shape (n_samples,), default=None
            A hashable key per row. Rows of different groups are never neighbors.
        times : array-like or Dask collection of shape (n_samples,), default=None
            A datetime or a number per row. Neighbors must also be within `time_eps`.

        Returns
        -------
        self
        """
        validate_integer("leaf_size", self.leaf_size, 1)
        if self.algorithm not in _ALGORITHMS:
            raise ValueError(f"algorithm must be one of {_ALGORITHMS}; got {self.algorithm!r}.")
        algorithm = DBSCANAlgorithm(
            eps=self.eps,
            min_samples=self.min_samples,
            metric=self.metric,
            p=self.p,
            metric_params=self.metric_params,
            min_cluster_size=self.min_cluster_size,
            boxsize=self.boxsize,
            time_eps=self.time_eps,
        )
        self.components_ = self._fit(algorithm, X, sample_weight, RowKeys(groups, times)).core_rows
        return self

    def fit_predict(
        self,
        X: TableLike,
        y: object = None,
        sample_weight: ColumnLike | None = None,
        *,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
    ) -> RowValues:
        """Call `fit`, and return `labels_`.

        Parameters
        ----------
        X, y, sample_weight, groups, times
            As in `fit`.

        Returns
        -------
        ndarray, Dask array or Dask Series of shape (n_samples,)
            The labels, in the form of `X`.
        """
        return self.fit(X, y, sample_weight, groups=groups, times=times).labels_

    def predict(
        self, X: TableLike, *, groups: ColumnLike | None = None, times: ColumnLike | None = None
    ) -> RowValues:
        """Give each row the smallest label among the core rows within `eps`, or -1.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or Dask collection of shape (n_queries, n_features)
            The new rows, or their distances to the fitted rows if ``metric="precomputed"``.
        groups, times
            As in `fit`. Each is required if the fit had it. Rows of a new group are noise.

        Returns
        -------
        ndarray, Dask array or Dask Series of shape (n_queries,)
            The labels, in the form of `X`.
        """
        return self._predict(X, RowKeys(groups, times))


def dbscan(
    X: TableLike,
    eps: float = 0.5,
    *,
    min_samples: int = 5,
    metric: MetricLike = "minkowski",
    metric_params: MetricParameters | None = None,
    algorithm: str = "auto",
    leaf_size: int = 30,
    p: float | None = None,
    min_cluster_size: int | None = None,
    boxsize: Boxsize | None = None,
    time_eps: Duration | None = None,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    times: ColumnLike | None = None,
    n_jobs: int | None = None,
    tile_rows: int | None = None,
    device: str | None = None,
    verbose: bool = False,
) -> tuple[Vector, RowValues]:
    """Cluster `X` with `DBSCAN`, in the form of scikit-learn's function.

    Parameters
    ----------
    X, sample_weight, groups, times
        As in `DBSCAN.fit`.
    eps, min_samples, metric, metric_params, algorithm, leaf_size, p
        As in `DBSCAN`, except that `metric` defaults to "minkowski".
    min_cluster_size, boxsize, time_eps, n_jobs, tile_rows, device, verbose
        As in `DBSCAN`.

    Returns
    -------
    core_sample_indices : ndarray or Dask array of shape (n_core_samples,)
        The indices of the core rows.
    labels : ndarray, Dask array or Dask Series of shape (n_samples,)
        The cluster of each row; -1 for noise.

    Examples
    --------
    >>> from dask_dbscan import dbscan
    >>> dbscan([[0], [1], [5]], eps=1, min_samples=2)
    (array([0, 1]), array([ 0,  0, -1]))
    """
    parameters = dict(locals())
    data = {name: parameters.pop(name) for name in ("X", "sample_weight", "groups", "times")}
    model = DBSCAN(**parameters).fit(**data)
    return model.core_sample_indices_, model.labels_
