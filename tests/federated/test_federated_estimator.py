import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import dask_dbscan
from benchmarks.federated_data import SHAPES, add_background, split_by_client
from dask_dbscan import FederatedDBSCAN
from dask_dbscan._execution.reduction import SPLIT_EVERY
from dask_dbscan.federated import TooFewRowsError
from dask_dbscan.federated import _server as server
from dask_dbscan.federated._plan import Plan
from dask_dbscan.federated._settings import Settings

CENTERS = np.array([[2.0, 2.0], [5.0, 8.0], [8.0, 3.0]])
X, Y = make_blobs(3000, centers=CENTERS, cluster_std=0.5, random_state=0)


def make_estimator(n_clusters=3, **parameters):
    defaults = {"bounds": (0, 10), "random_state": 0, "noise_seed": 0}
    return FederatedDBSCAN(n_clusters, **defaults | parameters)


def get_expected_failures(estimator):
    checks = ["fit_idempotent", "fit_check_is_fitted", "n_features_in", "dtype_object"]
    reason = "the check's rows fall in one cell of the bounds, and the fit is correctly rejected"
    return {f"check_{name}": reason for name in checks if estimator.bounds}


@parametrize_with_checks(
    [
        make_estimator(2, privacy_budget=None, bounds=None),
        make_estimator(2, privacy_budget=1e3, bounds=(-5, 5)),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("aggregator", ["kmeans", "density_peaks", "connect"])
@pytest.mark.parametrize(
    "noise",
    [{}, {"mechanism": "rows", "sensitivity": 0.1}, {"privacy_budget": None, "bounds": None}],
    ids=["counts", "rows", "none"],
)
@pytest.mark.parametrize("is_skewed", [False, True])
def test_every_mechanism_and_aggregator_finds_blobs(aggregator, noise, is_skewed):
    clients = split_by_client(X, Y, 4, is_skewed, np.random.default_rng(0))
    model = make_estimator(aggregator=aggregator, **noise).fit(clients)
    assert adjusted_rand_score(Y, model.predict(X)) > 0.95
    assert model.n_clusters_ == 3 and cdist(CENTERS, model.cluster_centers_).min(1).max() < 0.6
    assert (model.labels_ == model.predict(np.concatenate(clients))).all()


@pytest.mark.parametrize("budget", [1.0, None])
@pytest.mark.parametrize("aggregator", ["kmeans", "connect"])
@pytest.mark.parametrize("name", ["AdaptiveDBSCAN", "KDDBSCAN", "DBSCAN"])
def test_every_local_clusterer_finds_blobs(name, aggregator, budget):
    local = getattr(dask_dbscan, name)()
    model = make_estimator(local=local, aggregator=aggregator, privacy_budget=budget)
    assert adjusted_rand_score(Y, model.fit_predict(np.array_split(X, 3))) > 0.9
    assert not hasattr(local, "labels_")


def test_local_clusterer_excludes_outliers():
    outliers = np.random.default_rng(0).uniform(100, 1000, (30, 2))
    model = make_estimator(privacy_budget=None, bounds=None, local=dask_dbscan.DBSCAN(0.3))
    assert model.fit(np.vstack([X, outliers])).cluster_centers_ == pytest.approx(CENTERS, abs=0.1)


def test_outlier_gets_no_center_without_privacy():
    clients = np.array_split(np.vstack([X, [[1e6, 1e6]]]), 5)
    centers = make_estimator(privacy_budget=None, bounds=None).fit(clients).cluster_centers_
    assert centers == pytest.approx(CENTERS, abs=0.1)


def test_small_distant_cluster_gets_center_without_privacy():
    rows, _ = make_blobs([20_000, 100], centers=[[0, 0], [50, 50]], random_state=0)
    centers = make_estimator(2, privacy_budget=None, bounds=None).fit(rows).cluster_centers_
    assert centers.ravel() == pytest.approx([0, 0, 50, 50], abs=0.5)


def test_large_clients_upload_core_points_and_keep_sparse_cluster():
    rows, _ = make_blobs(
        [290_000, 290_000, 20_000], centers=CENTERS, cluster_std=[0.2, 0.2, 0.7], random_state=0
    )
    settings = Settings(2, 3, 1.0, np.array([[0.0, 0.0], [10.0, 10.0]]))
    assert Plan.create(settings, 2, len(rows)).clusters_locally
    assert not Plan.create(settings, 20, len(rows)).clusters_locally
    centers = make_estimator().fit(np.array_split(rows, 2)).cluster_centers_
    assert centers == pytest.approx(CENTERS, abs=0.1)


def test_input_types_give_equal_labels():
    sizes = (1000, 0, 1500, 500)
    parts = np.split(X, np.cumsum(sizes)[:-1])
    expected = make_estimator().fit(parts).labels_
    array = da.from_array(X, chunks=(sizes, 1))
    labels = make_estimator().fit_predict(array)
    assert labels.chunks == (sizes,) and (labels.compute() == expected).all()
    assert (make_estimator().fit_predict(array[array[:, 0] > -99]).compute() == expected).all()

    frames = [pd.DataFrame(rows, [7] * len(rows), ["a", "b"]) for rows in parts]
    assert (make_estimator().fit(frames).labels_ == expected).all()
    frame = dd.from_map(lambda index: frames[index], range(4), meta=frames[1])
    assert (
        frame.assign(cluster=make_estimator().fit_predict(frame)).compute().cluster == expected
    ).all()


def test_distributed_labels_equal_threaded_labels(client):
    array = da.from_array(X, chunks=(250, 2))
    expected = make_estimator().fit(np.array_split(X, 12)).labels_
    assert (make_estimator().fit_predict(array).compute() == expected).all()


def test_uploads_of_1000_clients_merge_in_tree(monkeypatch):
    rows, y = make_blobs(40_000, centers=CENTERS, cluster_std=0.5, random_state=0)
    merged = []
    monkeypatch.setattr(
        "dask_dbscan.federated._rounds.merge_uploads",
        lambda max_points, *uploads: (
            merged.append(len(uploads)) or server.merge_uploads(max_points, *uploads)
        ),
    )
    labels = make_estimator().fit_predict(da.from_array(rows, chunks=(40, 2)))
    assert adjusted_rand_score(y, labels.compute()) > 0.95
    assert max(merged) == SPLIT_EVERY


@pytest.mark.parametrize("n_features", [1, 5, 16, 40])
def test_blobs_are_found_for_any_column_count(n_features):
    centers = (
        np.random.default_rng(n_features).uniform(1, 9, (3, n_features))
        if n_features > 1
        else [[1], [5], [9]]
    )
    rows, y = make_blobs(3000, centers=centers, cluster_std=0.4, random_state=0)
    assert adjusted_rand_score(y, make_estimator().fit_predict(np.array_split(rows, 5))) > 0.95


@pytest.mark.parametrize("name", SHAPES)
def test_connect_finds_shapes(name):
    rng = np.random.default_rng(0)
    rows, y = add_background(*SHAPES[name](100_000, rng), 0.03, rng)
    model = make_estimator(None, aggregator="connect", bounds=(rows.min(0), rows.max(0)))
    labels = model.fit_predict(np.array_split(rows, 10))
    assert adjusted_rand_score(y, labels) > 0.9 and np.mean(labels[y < 0] == -1) > 0.2


@pytest.mark.parametrize("seed", range(3))
def test_connect_rejects_shapes_merged_by_noise(seed):
    rows, _ = SHAPES["cubes, 3-D"](10_000, np.random.default_rng(seed))
    model = make_estimator(None, aggregator="connect", bounds=(-1.8, 1.8), noise_seed=seed)
    with pytest.raises(TooFewRowsError, match="does not show separate clusters"):
        model.fit(np.array_split(rows, 10))


@pytest.mark.filterwarnings("error")
def test_connect_warns_with_unresolved_gap_width():
    model = make_estimator(None, aggregator="connect")
    with pytest.warns(UserWarning, match=r"gaps narrower than about [12]\.\d"):
        model.fit(np.array_split(X[:1500], 10))
    assert model.fit(X).n_clusters_ == 3
    assert model.fit(np.random.default_rng(0).normal(5, 0.5, (20_000, 2))).n_clusters_ == 1


def test_connect_without_privacy_ignores_outlier():
    rows, y = make_moons(5000, noise=0.05, random_state=0)
    model = FederatedDBSCAN(privacy_budget=None, aggregator="connect")
    labels = model.fit_predict(np.vstack([rows, [[1e6, 1e6]]]))
    assert adjusted_rand_score(y, labels[:-1]) > 0.98 and labels[-1] == -1


@pytest.mark.parametrize("noise", [{}, {"mechanism": "rows", "sensitivity": 0.1}])
def test_rows_outside_bounds_are_clipped_and_not_modified(noise):
    rows = np.vstack([X, [[1e300, -1e300]] * 5])
    original = rows.copy()
    centers = make_estimator(**noise).fit(rows).cluster_centers_
    assert centers == pytest.approx(make_estimator(**noise).fit(rows.clip(0, 10)).cluster_centers_)
    assert (rows == original).all()


def test_constant_column_and_narrow_dtypes_are_accepted():
    rows = np.column_stack([X * 10, np.full(len(X), 3)])
    for dtype in (np.float32, np.int16):
        model = make_estimator(bounds=([0, 0, 3], [100, 100, 3])).fit(rows.astype(dtype))
        assert adjusted_rand_score(Y, model.labels_) > 0.95


def test_narrow_columns_do_not_reduce_grid_resolution():
    rows, y = make_blobs(180, centers=[[150], [500], [850]], cluster_std=60, random_state=0)
    rows = np.column_stack([rows, np.random.default_rng(0).random((180, 12))])
    for seed in range(5):
        model = make_estimator(bounds=(0, [1000] + [1] * 12), expected_rows=2e2, noise_seed=seed)
        assert adjusted_rand_score(y, model.fit_predict(np.array_split(rows, 10))) > 0.7


def test_privacy_spent_is_true_loss():
    def get_privacy_spent(**parameters):
        return make_estimator(noise_seed=None, **parameters).fit(X).privacy_spent_

    assert get_privacy_spent(privacy_budget=0.5) == 0.5
    assert get_privacy_spent(privacy_budget=2, mechanism="rows", sensitivity=1) == 40
    assert get_privacy_spent(privacy_budget=None) == np.inf
    assert get_privacy_spent(privacy_budget=30, mechanism="rows") == 30


def test_excessive_row_noise_is_rejected_before_sampling(monkeypatch):
    for allowed in ({"sensitivity": 20}, {"privacy_budget": 4}):
        with pytest.warns(UserWarning, match="hides clusters"):
            make_estimator(mechanism="rows", **allowed).fit(X)
    monkeypatch.delattr("dask_dbscan.federated._client.add_laplace_noise")
    with pytest.raises(ValueError, match=r"mechanism='counts'.*a budget of 16 or more"):
        make_estimator(mechanism="rows").fit(X)


def test_unpickled_estimator_predicts_equal_labels():
    model = make_estimator(aggregator="connect").fit(X)
    assert (pickle.loads(pickle.dumps(model)).predict(X) == model.labels_).all()


@pytest.mark.parametrize("aggregator", ["kmeans", "density_peaks", "connect"])
@pytest.mark.parametrize("expected_rows", [None, 20, 100_000])
@pytest.mark.parametrize("clusters_locally", [False, True])
def test_too_few_rows_raises(aggregator, expected_rows, clusters_locally):
    for seed in range(5):
        model = make_estimator(
            privacy_budget=0.1, aggregator=aggregator, expected_rows=expected_rows
        )
        model.set_params(noise_seed=seed, local=dask_dbscan.DBSCAN() if clusters_locally else None)
        with pytest.raises(TooFewRowsError, match="Too few rows for the privacy budget"):
            model.fit(np.array_split(X[:20], 10))


def test_excessively_wide_bounds_raise():
    with pytest.raises(TooFewRowsError, match="narrower bounds"):
        make_estimator(10, bounds=(0, 10_000)).fit(np.array_split(X, 10))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bounds": None}, r"needs bounds=\(low, high\)"),
        ({"bounds": (10, 0)}, "low below its high"),
        ({"bounds": (0, np.inf)}, "finite"),
        ({"bounds": (0, [1, 2, 3])}, "2 values, one per column"),
        ({"bounds": 5}, r"must be \(low, high\)"),
        ({"n_clusters": None}, "needs n_clusters"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"privacy_budget": 0}, "privacy_budget"),
        ({"privacy_budget": np.nan}, "privacy_budget"),
        ({"expected_rows": -1}, "expected_rows"),
        ({"mechanism": "gauss"}, "mechanism must be one of"),
        ({"aggregator": "mean"}, "aggregator must be one of"),
        ({"sensitivity": 1}, "mechanism='rows' only"),
        ({"local": "dbscan"}, "local must be"),
        ({"noise_seed": "a"}, "noise_seed"),
    ],
)
def test_invalid_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_estimator(**parameters).fit(X)


def test_column_mismatch_between_clients_raises():
    with pytest.raises(ValueError, match="features"):
        make_estimator().fit([X, X[:, :1]])
    with pytest.raises(ValueError, match="at most 5 columns"):
        make_estimator(aggregator="connect").fit(np.tile(X, 3))


def test_column_names_are_checked_as_in_scikit_learn():
    estimator = make_estimator(2, privacy_budget=None, bounds=None)
    check_dataframe_column_names_consistency("FederatedDBSCAN", estimator)


@pytest.mark.parametrize(
    "empty",
    [[], np.array([]), np.empty((0, 2), object), pd.DataFrame([]), pd.DataFrame(columns=[0, 1])],
)
@pytest.mark.parametrize("index", [0, 1])
def test_empty_client_of_any_type_is_counted(empty, index):
    clients, expected_clients = [X], [X]
    clients.insert(index, empty)
    expected_clients.insert(index, X[:0])
    expected = make_estimator().fit(expected_clients).cluster_centers_
    assert (make_estimator().fit(clients).cluster_centers_ == expected).all()
    assert (make_estimator().fit([X]).cluster_centers_ != expected).any()


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, lambda rows: [da.from_array(rows)]])
def test_no_rows_and_one_row_raise_equal_errors(wrap):
    messages = set()
    for row_count in (0, 1):
        with pytest.raises(TooFewRowsError) as caught:
            make_estimator().fit(wrap(X[:row_count]))
        messages.add(str(caught.value))
    assert len(messages) == 1


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"local": dask_dbscan.DBSCAN()},
        {"mechanism": "rows", "sensitivity": 0.1},
        {"privacy_budget": None},
    ],
)
def test_chunks_within_dask_clients_do_not_affect_result(parameters):
    clients = [X[:0], X[:2000], X[:0], X[2000:]]
    expected = make_estimator(**parameters).fit(clients)
    actual = make_estimator(**parameters).fit([da.from_array(rows, (90, 2)) for rows in clients])
    assert (actual.cluster_centers_ == expected.cluster_centers_).all()
    assert (actual.labels_.compute() == expected.labels_).all()


@pytest.mark.parametrize("aggregator", ["kmeans", "density_peaks", "connect"])
@pytest.mark.parametrize("budget", [1.0, None])
@pytest.mark.parametrize("exponent", [-600, -400, 400, 600])
def test_extreme_scale_gives_true_labels_or_raises(aggregator, budget, exponent):
    scale = 2.0**exponent
    bounds = (0, 10 * scale) if budget else None
    estimator = make_estimator(aggregator=aggregator, privacy_budget=budget, bounds=bounds)
    if abs(exponent) == 600:
        with pytest.raises(ValueError, match="Rescale"):
            estimator.fit(X * scale)
    else:
        assert adjusted_rand_score(Y, estimator.fit_predict(X * scale)) > 0.95


@pytest.mark.parametrize("distance", [1e8, 1e20, 1e300])
def test_distant_row_gets_nearest_center(distance):
    directions = np.array([[-1, -1], [0, 1], [1, 0]])
    assert make_estimator().fit(X).predict(distance * directions).tolist() == [0, 1, 2]


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, pd.DataFrame, da.from_array])
def test_integers_above_2_53_give_true_labels_or_raise(wrap):
    offset = 1_700_000_000_000_000_000
    wide, narrow = (offset + (X * scale).astype(np.int64) for scale in (1e9, 10))
    estimator = make_estimator(bounds=(offset, offset + 10**10))
    assert adjusted_rand_score(Y, np.asarray(estimator.fit_predict(wrap(wide)))) > 0.95
    with pytest.raises(ValueError, match=r"2\*\*53"):
        make_estimator(bounds=(offset, offset + 100)).fit(wrap(narrow))
    with pytest.raises(ValueError, match=r"2\*\*53"):
        make_estimator(privacy_budget=None, bounds=None).fit(wrap(narrow))
