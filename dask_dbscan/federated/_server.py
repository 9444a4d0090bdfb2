"""The server: merges uploads, and builds the model from the result."""

import numpy as np

from dask_dbscan._kernels.kmeans import fit_kmeans
from dask_dbscan._utils.exceptions import warn_caller
from dask_dbscan.federated._denoise import CountNoise
from dask_dbscan.federated._model import Model
from dask_dbscan.federated._plan import Plan, TooFewRowsError, get_count_noise
from dask_dbscan.federated._points import Upload, WeightedPoints

KMEANS_N_INIT = 10
MAX_GAP_FRACTION = 1 / 8  # of the bounds' width; a wider unresolved gap causes a warning
_HINT = "use more rows, a larger privacy_budget, fewer clients or columns, or narrower bounds"


def merge_uploads(max_points: int, *uploads: Upload) -> Upload:
    """Sum counts, or concatenate points and reduce them to `max_points`."""
    if not isinstance(uploads[0], WeightedPoints):
        return np.sum(uploads, axis=0)
    return WeightedPoints(*map(np.concatenate, zip(*uploads, strict=True))).reduce_to(max_points)


def build_model(plan: Plan, upload: Upload, upload_count: int) -> Model:
    """Find the global clusters in `upload`, the merge of `upload_count` uploads."""
    settings = plan.settings
    noise, n_clusters = get_count_noise(settings, upload_count), settings.n_clusters or 1
    if isinstance(upload, WeightedPoints):
        signal = upload.weights.sum() / 4  # discounts the selection bias of thresholding
    else:
        signal = noise.estimate_signal(upload)
    if signal <= n_clusters * noise.std / 2:
        raise _make_too_few_rows_error(plan)
    if settings.aggregator == "connect":
        return _build_cell_model(plan, upload, noise.std)
    if not isinstance(upload, WeightedPoints):
        upload = _select_cells(plan, upload, noise, n_clusters)
    elif len(np.unique(upload.positions, axis=0)) < n_clusters:
        raise _make_too_few_rows_error(plan)

    if settings.aggregator == "density_peaks":
        from dask_dbscan.federated._peaks import find_density_peaks

        centers = find_density_peaks(upload, n_clusters, settings.seed)
    else:
        centers = fit_kmeans(*upload, n_clusters, KMEANS_N_INIT, settings.seed).centers
    if settings.bounds is not None:
        centers = np.clip(centers, *settings.bounds)
    return Model(centers[np.lexsort(centers.T[::-1])])


def _select_cells(
    plan: Plan, counts: np.ndarray, noise: CountNoise, n_clusters: int
) -> WeightedPoints:
    """Select the cells with significant counts, and at least the `n_clusters` largest."""
    assert plan.grid is not None
    kth_count = np.sort(counts)[-n_clusters] if len(counts) >= n_clusters else 0
    false_positives = len(counts) * noise.get_tail_probability(kth_count)
    if kth_count <= 0 or false_positives > max(1, n_clusters / 10):
        raise _make_too_few_rows_error(plan)
    cells = np.flatnonzero(counts >= min(noise.find_threshold(counts), kth_count))
    return WeightedPoints(plan.grid.get_centers(cells), counts[cells]).reduce_to(plan.max_points)


def _build_cell_model(plan: Plan, upload: Upload, noise_std: float) -> Model:
    from dask_dbscan.federated._connect import connect_cells

    grid = plan.grid
    assert grid is not None
    if isinstance(upload, WeightedPoints):
        upload = np.bincount(grid.find_cells(upload.positions), upload.weights, grid.cell_count)
        noise_std = 0.0  # the clients have thresholded their counts
    labels, min_gap_cells = connect_cells(upload.reshape(grid.shape), noise_std)
    cells = np.flatnonzero(labels >= 0)
    if not len(cells):
        raise _make_too_few_rows_error(plan)
    if noise_std and (fraction := min_gap_cells / max(grid.shape)) > MAX_GAP_FRACTION:
        warn_caller(
            f"The noise hides gaps narrower than about {fraction * max(grid.high - grid.low):.2g} "
            f"({fraction:.0%} of the bounds' width), so any clusters that close have been merged. "
            f"For a higher resolution, {_HINT}.",
        )
    weights = np.maximum(upload[cells], 1e-9)
    sums = [np.bincount(labels[cells], weights * column) for column in grid.get_centers(cells).T]
    return Model(np.column_stack(sums) / np.bincount(labels[cells], weights)[:, None], grid, labels)


def _make_too_few_rows_error(plan: Plan) -> TooFewRowsError:
    settings = plan.settings
    is_connect = settings.aggregator == "connect"
    requested = "separate clusters" if is_connect else f"{settings.n_clusters} clusters"
    if settings.privacy_budget is None:
        return TooFewRowsError(
            f"Too few rows: the clients found too few distinct core points for {requested}. "
            "Use more rows, fewer clusters, or a local clusterer that finds more core points."
        )
    return TooFewRowsError(
        f"Too few rows for the privacy budget: the signal above the noise does not show "
        f"{requested}. This attempt has spent its budget. For another, "
        f"{'' if is_connect else 'decrease n_clusters, or '}{_HINT}."
    )
