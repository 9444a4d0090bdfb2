"""DBSCAN that chooses its own parameters, by agreement with k-means pseudo-labels."""

from functools import partial
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import RandomState
from scipy.spatial.distance import cdist
from sklearn.utils import check_random_state

from dask_dbscan._algorithms.dbscan.algorithm import DBSCANAlgorithm
from dask_dbscan._algorithms.inputs import run_on_exact_values
from dask_dbscan._algorithms.keys.encoding import NO_KEYS
from dask_dbscan._algorithms.tables import convert_table
from dask_dbscan._estimators.base import NeighborClusterer
from dask_dbscan._estimators.dbscan import DBSCAN
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.row_blocks import RowBlocks, create_row_blocks
from dask_dbscan._execution.sampling import locate_positions, take_rows
from dask_dbscan._kernels.eps_grid import NEVER_CORE, score_eps_grid, sum_weights_by_eps
from dask_dbscan._kernels.kmeans import KMeansResult, fit_kmeans
from dask_dbscan._spatial.metrics import resolve_metric
from dask_dbscan._utils.threads import Threads
from dask_dbscan._utils.types import ColumnLike, Rows, RowValues, TableLike
from dask_dbscan._utils.validation import validate_integer, validate_weights

MAX_TUNING_ROWS = 4096  # the quantized distance matrix takes one byte per pair
GRID_SIZE = 128
BLOCK_ROWS = 64  # of the distance matrix, computed at a time
NEIGHBORHOOD_SIZES = np.array([2, 3, 4, 6, 9, 14, 22, 35, 60, 100, 170])  # in tuning points


class AdaptiveDBSCAN(NeighborClusterer):
    """DBSCAN at the `eps` and `min_samples` whose labels agree best with those of k-means.

    The parameters are tuned on at most 4,096 rows, drawn by weight. Exact Euclidean DBSCAN then
    runs on all rows, in memory or on Dask.

    Parameters
    ----------
    n_clusters : int, default=None
        The number of k-means clusters. None chooses it by silhouette, up to 40.
    random_state : int or RandomState, default=None
        Seeds the sample and k-means.

    Attributes
    ----------
    eps_, min_samples_ : float, int
        The chosen parameters, in the units of `X` and of `sample_weight`.
    pseudo_centers_ : ndarray of shape (n_kmeans_clusters, n_features)
        The k-means centers.
    labels_, core_sample_indices_, n_clusters_
        Those of `DBSCAN` with the chosen parameters.

    Examples
    --------
    >>> from dask_dbscan import AdaptiveDBSCAN
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, centers=[[0, 0], [10, 0], [0, 10]], random_state=0)
    >>> AdaptiveDBSCAN(random_state=0).fit(X).n_clusters_
    3
    """

    metric, n_jobs, tile_rows, device, verbose = "euclidean", None, None, None, False

    def __init__(
        self, n_clusters: int | None = None, *, random_state: int | RandomState | None = None
    ) -> None:
        self.n_clusters = n_clusters
        self.random_state = random_state

    def fit(self, X: TableLike, y: object = None, sample_weight: ColumnLike | None = None) -> Self:
        """Tune the parameters on a sample of `X`, cluster all of it, and return `self`.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            The rows to cluster.
        y : Ignored
        sample_weight : array-like or Dask collection of shape (n_samples,), default=None
            Non-negative. A row of weight w counts as w rows.
        """
        if self.n_clusters is not None:
            validate_integer("n_clusters", self.n_clusters, 1)
        rng = check_random_state(self.random_state)
        seed, jitter = rng.randint(2**31), rng.random_sample(MAX_TUNING_ROWS)
        X, crs = convert_table(X)
        tune = partial(self._tune_params, sample_weight, seed, jitter)
        centers, origin = run_on_exact_values(tune, X, resolve_metric("euclidean"))
        self.pseudo_centers_ = centers if origin is None else centers + origin
        algorithm = DBSCANAlgorithm(eps=self.eps_, min_samples=self.min_samples_)
        self._fit(algorithm, X, sample_weight, NO_KEYS)
        self._record_fit(X, crs)
        return self

    def predict(self, X: TableLike) -> RowValues:
        """Give each row the smallest label among the core rows within `eps_`, or -1.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_queries, n_features)
            The new rows.
        """
        return self._predict(X, NO_KEYS)

    def _tune_params(
        self, sample_weight: ColumnLike | None, seed: int, jitter: np.ndarray, X: TableLike
    ) -> np.ndarray:
        """Set `eps_` and `min_samples_`, and return the k-means centers."""
        options, columns = ExecutionOptions.from_parameters(X), {"sample_weight": sample_weight}
        row_blocks = create_row_blocks(X, options, columns=columns, keep_sparse=True)
        rows, weights, weight_unit = _draw_tuning_rows(row_blocks, jitter)
        # Of sparse rows, only the columns with a stored value in the sample become dense.
        axes = slice(None) if isinstance(rows, np.ndarray) else np.union1d(rows.indices, 0)
        rows = rows if isinstance(rows, np.ndarray) else rows[:, axes].toarray()
        points, inverse_indices = np.unique(rows.astype(np.float64), axis=0, return_inverse=True)
        weights = np.bincount(inverse_indices, weights) * weight_unit
        is_inlier = ~find_outliers(points, weights)
        points, weights = points[is_inlier], weights[is_inlier]
        if len(points) > 1 and not 1e-150 < np.ptp(points / 2, axis=0).max() < 1e150:
            raise ValueError("The squared distances in X overflow or underflow. Rescale X.")
        result = _fit_pseudo_labels(points, weights, self.n_clusters, seed)
        self.eps_, self.min_samples_ = _choose_params(points, weights, result.labels, row_blocks)
        centers = np.zeros((len(result.centers), row_blocks.n_features))
        centers[:, axes] = result.centers
        return centers


def find_outliers(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mask the isolated points far beyond 99% of the weight, which would bias k-means."""
    median = np.quantile(points, 0.5, axis=0, weights=weights, method="inverted_cdf")
    distances = np.abs(points - median).max(axis=1)
    radius = float(np.quantile(distances, 0.99, weights=weights, method="inverted_cdf"))
    mask = (distances > 5 * radius) & (radius > 0)
    if mask.any():  # a small cluster at that distance is not an outlier
        model, weights = DBSCAN(radius, metric="chebyshev"), weights / weights.min()
        mask[mask] = np.asarray(model.fit_predict(points[mask], sample_weight=weights[mask])) < 0
    return mask


def _convert_weights(values: np.ndarray) -> np.ndarray:
    weights = np.asarray(validate_weights(values, len(values)))
    if (weights < 0).any():
        raise ValueError("AdaptiveDBSCAN takes no negative sample_weight. Use DBSCAN for those.")
    return weights


def _draw_tuning_rows(row_blocks: RowBlocks, jitter: np.ndarray) -> tuple[Rows, np.ndarray, float]:
    """All rows of positive weight, or a stratified sample; their weights; and the weight unit."""
    column, totals = row_blocks.columns.get("sample_weight"), row_blocks.lengths
    if column:
        totals = row_blocks.map_blocks(lambda values: _convert_weights(values).sum(), column)
    if not sum(totals) > 0:
        raise ValueError("X has no rows, or all weights are zero. Pass at least one weighted row.")
    if sum(totals) >= 2**62:
        raise ValueError("sample_weight sums to over 2**62, too much for min_samples. Rescale it.")
    if (n_rows := sum(row_blocks.lengths)) <= MAX_TUNING_ROWS:
        rows, columns = take_rows(row_blocks, np.arange(n_rows))
        weights = _convert_weights(columns.get("sample_weight", np.ones(n_rows)))
        return rows[weights > 0], weights[weights > 0], 1
    stratum_weight = sum(totals) / MAX_TUNING_ROWS
    positions = (np.arange(MAX_TUNING_ROWS) + jitter) * stratum_weight
    if column:
        positions = locate_positions(row_blocks, _convert_weights, column, totals, positions)
    rows, _ = take_rows(row_blocks, np.minimum(positions.astype(np.int64), n_rows - 1))
    return rows, np.ones(MAX_TUNING_ROWS), stratum_weight


def _fit_pseudo_labels(
    points: np.ndarray, weights: np.ndarray, n_clusters: int | None, seed: int
) -> KMeansResult:
    def compute_silhouette(result: KMeansResult) -> float:  # simplified: by distances to centers
        nearest, second_nearest = np.sort(cdist(points, result.centers))[:, :2].T
        return weights @ (1 - nearest / second_nearest)

    if n_clusters is not None or len(points) < 4:
        return fit_kmeans(points, weights, min(n_clusters or 1, len(points)), 2, seed)
    counts = range(2, min(40, round(len(points) ** 0.5)) + 1)
    return max((fit_kmeans(points, weights, k, 2, seed) for k in counts), key=compute_silhouette)


def _choose_params(
    points: np.ndarray, weights: np.ndarray, classes: np.ndarray, source: RowBlocks
) -> tuple[float, int]:
    """The `eps` and `min_samples` with the best adjusted Rand index against `classes`.

    All candidates share one distance matrix, and all with one `min_samples` share a spanning tree.
    That makes an exhaustive search cheap, and unlike alternation it has no local optima.
    """
    if len(points) == 1:
        return 1.0, 1
    order, starts = np.argsort(classes, kind="stable"), np.r_[0, np.bincount(classes).cumsum()]
    points, weights = points[order], weights[order]
    threads = Threads(None if len(points) > 4 * BLOCK_ROWS else 1)
    eps_grid, pair_levels = _quantize_distances(points, threads)

    def sum_weights(start: int, stop: int) -> np.ndarray:
        return sum_weights_by_eps(pair_levels[start:stop], weights, GRID_SIZE + 1)

    totals = np.concatenate(threads.map_ranges(len(points), sum_weights, 256))

    def score_min_samples(min_samples: float) -> np.ndarray:
        core_levels = (totals < min_samples).sum(axis=1)
        core_levels = np.where(core_levels < GRID_SIZE, core_levels, NEVER_CORE).astype(np.uint8)
        return score_eps_grid(pair_levels, core_levels, starts, weights, GRID_SIZE)

    is_sample = sum(source.lengths) > MAX_TUNING_ROWS
    # A few sampled neighbors give too noisy an estimate of the density of all rows.
    sizes = NEIGHBORHOOD_SIZES[NEIGHBORHOOD_SIZES >= (9 if is_sample else 0)]
    sizes = sizes[sizes <= max(sizes[0], len(points) / (classes.max() + 1))]
    candidates = np.unique(np.rint(1 + (sizes - 1) * weights.mean()).clip(1, max(1, weights.sum())))
    scores = np.array(threads.map(score_min_samples, candidates.astype(np.int64)))
    if is_sample:  # rows outside the sample can connect clusters that are only just separate in it
        margin = round(np.log(1.2) / source.n_features / np.log(eps_grid[1] / eps_grid[0]))
        scores = sliding_window_view(scores, margin + 1, axis=1).min(axis=2)

    # Among near-ties, the middle of the widest range of eps is the most robust choice.
    is_best = scores >= scores.max() - 1e-3
    index = is_best.sum(axis=1).argmax()
    levels = np.flatnonzero(is_best[index])
    return float(eps_grid[levels[len(levels) // 2]]), int(candidates[index])


def _quantize_distances(points: np.ndarray, threads: Threads) -> tuple[np.ndarray, np.ndarray]:
    """A geometric grid of `eps`, and for each pair the index of the first that includes it."""
    distances = cdist(points[:: 1 + len(points) // 256], points)
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
    min_eps = 1.001 * np.quantile(nearest, 0.1)  # the factor avoids the ties of a lattice
    log_step = np.clip(np.log(2 * distances.max() / min_eps) / GRID_SIZE, 0.01, 0.08)
    pair_levels = np.empty((len(points), len(points)), np.uint8)
    scaled = (points - points[0]) / min_eps

    def fill_block(start: int) -> None:
        """Some rows of the upper triangle, and their transpose."""
        block = slice(start, start + BLOCK_ROWS)
        squares = cdist(scaled[block], scaled[start:], "sqeuclidean")
        levels = np.log(squares.clip(1, 1e30, out=squares), dtype=np.float32)
        levels *= np.float32(0.5 / log_step)
        levels = np.ceil(levels, out=levels).clip(0, GRID_SIZE, out=levels).astype(np.uint8)
        pair_levels[block, start:], pair_levels[start:, block] = levels, levels.T

    threads.map(fill_block, range(0, len(points), BLOCK_ROWS))
    return min_eps * np.exp(log_step * np.arange(GRID_SIZE)), pair_levels
