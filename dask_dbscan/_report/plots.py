"""The public plot functions. Each reduces the data and returns a Matplotlib figure."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._report import drawing
from dask_dbscan._report.dataset import Dataset
from dask_dbscan._report.drawing import Axes, Figure
from dask_dbscan._report.k_distance import encode_neighborhood, make_k_distance_reduction
from dask_dbscan._report.labels import align_labels, count_labels
from dask_dbscan._report.raster import choose_viewport, make_bin_reduction
from dask_dbscan._report.sampling import summarize_dataset
from dask_dbscan._spatial.geometry import resolve_geometry
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import (
    Boxsize,
    ColumnLike,
    Duration,
    MetricLike,
    MetricParameters,
    TableLike,
)
from dask_dbscan._utils.validation import validate_integer

if TYPE_CHECKING:  # A summary does not need scikit-learn, which is slow to import.
    import sklearn.base

type BaseEstimator = sklearn.base.BaseEstimator


def plot_clusters(
    X: TableLike,
    labels: ColumnLike,
    *,
    columns: Sequence[Hashable] | None = None,
    metric: MetricLike = "euclidean",
    boxsize: Boxsize | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw every row in its cluster's color, and noise in gray.

    Parameters
    ----------
    X : array, sparse matrix, table or Dask collection of shape (n_samples, n_features)
        Point geometry and columns such as x and y are drawn from above. Otherwise, more than two
        columns are projected on two principal components. Dask data is read twice.
    labels : array or Series of shape (n_samples,)
        Integers, with -1 for noise. A Series must be in the order of ``X``.
    columns : sequence of str, default=None
        The column names. By default, those of a table, or ``x0``, ``x1``, ...
    metric : str or callable, default="euclidean"
        A spherical metric draws longitude horizontally, and ``"cosine"`` projects directions.
    boxsize : float or sequence of float, default=None
        As in ``DBSCAN``. The rows are wrapped into the box, which is drawn along two of its axes.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from dask_dbscan import plot_clusters
    >>> plot_clusters([[0, 0], [0, 1], [9, 9]], [0, 0, -1]).axes[0].get_title("left")
    '1 cluster in 3 rows'
    """
    import_optional("matplotlib", "plot")
    dataset = Dataset(X, align_labels(X, labels), columns, metric, boxsize)
    summary = summarize_dataset(dataset)
    viewport = choose_viewport(dataset, summary)
    bins = dataset.reduce(make_bin_reduction(viewport, summary.label_counts))
    return drawing.draw_clusters(bins, viewport, summary.label_counts, ax)


def plot_cluster_sizes(labels: ColumnLike, *, ax: Axes | None = None) -> Figure:
    """Draw the cluster sizes, largest first: bars for up to 30, a log-log curve for more.

    Parameters
    ----------
    labels : array or Series of shape (n_samples,)
        Integers, with -1 for noise, in memory or on Dask.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from dask_dbscan import plot_cluster_sizes
    >>> len(plot_cluster_sizes([0, 1, 1, -1]).axes[0].patches)
    2
    """
    import_optional("matplotlib", "plot")
    return drawing.draw_sizes(count_labels(labels), ax)


def plot_k_distances(
    X: TableLike,
    k: int,
    *,
    metric: MetricLike = "euclidean",
    p: float | None = None,
    metric_params: MetricParameters | None = None,
    boxsize: Boxsize | None = None,
    groups: ColumnLike | None = None,
    times: ColumnLike | None = None,
    time_eps: Duration | None = None,
    eps: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the sorted distances to the k-th nearest other row. The knee suggests ``eps``.

    Parameters
    ----------
    X : array, sparse matrix, table or Dask collection of shape (n_samples, n_features)
        Up to 1,000 random rows are queried, each against all rows.
    k : int
        With ``min_samples - 1``, the rows at or below ``eps`` are DBSCAN's core rows.
    metric : str or callable, default="euclidean"
        As in ``DBSCAN``.
    p, metric_params, boxsize, groups, times, time_eps : default=None
        As in ``DBSCAN`` and its ``fit``. The curve ends before the rows that have fewer than ``k``
        others in their group and time window.
    eps : float, default=None
        The height of a horizontal line.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from dask_dbscan import plot_k_distances
    >>> plot_k_distances([[0], [1], [5]], k=1).axes[0].lines[0].get_ydata()
    array([1., 1., 4.])
    """
    import_optional("matplotlib", "plot")
    k = validate_integer("k", k, 1)
    geometry = resolve_geometry(metric, p, metric_params, boxsize=boxsize)
    if geometry.metric.is_precomputed:
        raise ValueError("metric='precomputed' cannot be sampled. Plot k_distances(X, k) instead.")
    geometry, key_columns = encode_neighborhood(X, geometry, RowKeys(groups, times), time_eps)
    dataset = Dataset(X, key_columns, None, metric, boxsize)
    summary = summarize_dataset(dataset)
    nearest = dataset.reduce(make_k_distance_reduction(dataset, geometry, summary, k))
    return drawing.draw_k_distances(nearest, k, metric, eps, ax)


def plot_search_path(search: BaseEstimator) -> Figure:
    """Draw the parameters that a search tried, beside the score of each round.

    Parameters
    ----------
    search : DRLSearch
        A fitted search.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from dask_dbscan import DRLSearch, plot_search_path
    >>> search = DRLSearch(max_rounds=5, random_state=0).fit(make_blobs(random_state=0)[0])
    >>> plot_search_path(search).axes[1].get_ylabel()
    'score'
    """
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(search, "history_")
    return drawing.draw_search_path(search.history_, search.best_params_)
