import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from dask_dbscan._execution.reduction import SPLIT_EVERY, reduce_in_tree
from dask_dbscan._kernels.kmeans import fit_kmeans
from dask_dbscan._kernels.peaks import compute_separation, compute_shared_neighbor_density
from dask_dbscan.federated._grid import MAX_CELLS, Grid
from dask_dbscan.federated._model import Model, label_rows
from dask_dbscan.federated._plan import Plan
from dask_dbscan.federated._points import WeightedPoints
from dask_dbscan.federated._server import merge_uploads
from dask_dbscan.federated._settings import Settings


@pytest.mark.parametrize("n_features", [1, 2, 3, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_label_rows_returns_nearest_center(n_features, dtype):
    rng = np.random.default_rng(n_features)
    rows, centers = (
        rng.integers(9, size=(1001, n_features)).astype(dtype),
        rng.integers(9, size=(7, n_features)) * 1.0,
    )
    assert (label_rows(rows, Model(centers)) == cdist(rows, centers).argmin(axis=1)).all()


@pytest.mark.parametrize("n_features", [1, 2, 4])
def test_grid_counts_match_histogram_of_clipped_rows(n_features):
    rng = np.random.default_rng(n_features)
    low, high, rows = (
        -rng.uniform(1, 2, n_features),
        rng.uniform(1, 2, n_features),
        rng.normal(size=(5000, n_features)),
    )
    grid = Grid.from_bounds(low, high, 500, seed=0)
    expected = np.histogramdd(rows.clip(low, high), grid.shape, np.column_stack([low, high]))[0]
    assert 250 < grid.cell_count <= 500 and (grid.count_rows(rows) == expected.ravel()).all()


@pytest.mark.parametrize("n_features", [1, 3, 17, 18, 100])
def test_cell_center_is_in_its_cell(n_features):
    grid = Grid.from_bounds(np.zeros(n_features), np.ones(n_features), 1e12, seed=0)
    cells = np.arange(0, grid.cell_count, 97)
    assert (
        grid.cell_count <= MAX_CELLS
        and np.mean(grid.find_cells(grid.get_centers(cells)) == cells) > 0.99
    )


@pytest.mark.parametrize(
    ("n_features", "k", "offset"), [(1, 3, 0), (2, 25, 1e9), (16, 10, 0), (60, 1, 0)]
)
def test_kmeans_inertia_matches_scikit_learn(n_features, k, offset):
    points = make_blobs(1500, n_features, centers=k, random_state=0)[0] + offset
    weights = np.random.default_rng(0).exponential(size=len(points))
    inertia, centers, labels = fit_kmeans(points, weights, k, 10, 0)
    reference = KMeans(k, n_init=10, random_state=0).fit(points, sample_weight=weights)
    squares = cdist(points, centers, "sqeuclidean")
    assert inertia == pytest.approx(weights @ squares.min(axis=1), rel=1e-4)
    assert inertia < 1.02 * reference.inertia_
    assert np.mean(labels == squares.argmin(axis=1)) > 0.995


def test_reduce_to_preserves_weight_mean_and_clusters():
    rng = np.random.default_rng(0)
    positions = 1e9 + np.vstack([rng.normal(size=(20_000, 3)), rng.normal(50, 1, (3, 3))])
    points = WeightedPoints(positions, rng.uniform(0.1, 5, len(positions)))
    original = positions.copy()
    reduced = points.reduce_to(200)
    assert len(reduced.weights) == 200 and (positions == original).all()
    assert reduced.weights.sum() == pytest.approx(points.weights.sum())
    assert reduced.weights @ (reduced.positions - 1e9) == pytest.approx(
        points.weights @ (original - 1e9), abs=0.1
    )
    assert reduced.weights[reduced.positions[:, 0] > 1e9 + 45].sum() == pytest.approx(
        points.weights[-3:].sum()
    )
    assert WeightedPoints(np.ones((500, 2)), np.ones(500)).reduce_to(10).weights.tolist() == [500]


def test_merged_upload_size_is_bounded():
    plan = Plan.create(Settings(2, 3, None), 8, None)
    upload = WeightedPoints(
        np.random.default_rng(0).random((plan.max_points, 2)), np.ones(plan.max_points)
    )
    merged = merge_uploads(plan.max_points, upload, upload._replace(positions=upload.positions + 1))
    assert len(merged.weights) == plan.max_points == merged.weights.sum() / 2


@pytest.mark.parametrize("n", [1, 2, 8, 9, 63, 64, 65, 600])
def test_reduce_in_tree_merges_each_item_once(n):
    def merge(*parts):
        assert len(parts) <= SPLIT_EVERY
        return [item for part in parts for item in part]

    assert reduce_in_tree(merge, ([item] for item in range(n))) == list(range(n))


def test_density_peaks_scores_match_definition():
    points, k = np.random.default_rng(0).normal(size=(80, 3)), 8
    pairwise = cdist(points, points)
    nearest = pairwise.argsort(axis=1)[:, :k]

    def compute_similarity(i, j):
        shared = sorted({*nearest[i]} & {*nearest[j]})
        if i == j or i not in shared or j not in shared:
            return 0
        return len(shared) ** 2 / (pairwise[i, shared] + pairwise[j, shared]).sum()

    distances = np.take_along_axis(pairwise, nearest[:, 1:], axis=1)
    density = compute_shared_neighbor_density(distances, nearest[:, 1:].copy())
    assert density == pytest.approx(
        [sum(compute_similarity(i, j) for j in nearest[i]) for i in range(80)]
    )

    weights = distances.sum(axis=1)
    expected = [(pairwise[i, :i] * (weights[i] + weights[:i])).min() for i in range(1, 80)]
    assert compute_separation(points.T.copy(), weights) == pytest.approx([max(expected), *expected])
