"""Searches with groups, times, periodic boxes, scaled metrics and a minimum cluster size."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from dask_dbscan import DBSCAN, KDDBSCAN, DRLSearch
from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._search import refinement, sampling
from dask_dbscan._search.labels import LabeledData
from dask_dbscan._search.neighbor_graph import build_graph
from dask_dbscan._search.scores import Summary
from dask_dbscan._search.selection import Candidate, select_candidate
from dask_dbscan._search.tiles import draw_tiles

ESTIMATORS = pytest.mark.parametrize("estimator_class", [DBSCAN, KDDBSCAN])


def make_grouped_blobs(n_groups, cluster_size, seed=0):
    """Three blobs per group, which overlap those of other groups. Returns X, groups, classes."""
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.arange(3 * n_groups).repeat(cluster_size))
    angles = rng.random(n_groups)[classes // 3] * 0.2 + classes % 3 * 2 * np.pi / 3
    centers = 4 * np.column_stack([np.cos(angles), np.sin(angles)])
    return rng.normal(centers, 0.3), classes // 3, classes


def make_wrapped_blobs(cluster_size):
    """Three blobs that the faces of a box of size 10 cut into eight pieces."""
    classes = np.arange(3).repeat(cluster_size)
    centers = np.array([[0, 0], [5, 0], [0, 5]])
    return np.random.default_rng(0).normal(centers[classes], 0.35) % 10, classes


def mask_labels(classes):
    return np.where(np.random.default_rng(1).random(len(classes)) < 0.25, classes, -1)


def create_search(estimator=None, **parameters):
    return DRLSearch(estimator, random_state=0, **{"max_rounds": 12, **parameters})


def assert_rounds_match_fits(search, X, **keys):
    for record in search.history_.to_dict("records"):
        params = {name: record[name] for name in search.best_params_}
        model = clone(search.best_estimator_).set_params(**params).fit(X, **keys)
        assert record["n_clusters"] == model.n_clusters_
        assert record["noise_share"] == pytest.approx(np.mean(model.labels_ < 0))


@ESTIMATORS
@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize(("n_groups", "cluster_size"), [(3, 70), (25, 10)])
def test_search_finds_clusters_that_only_groups_separate(
    estimator_class, has_labels, n_groups, cluster_size
):
    X, groups, classes = make_grouped_blobs(n_groups, cluster_size)
    y = mask_labels(classes) if has_labels else None
    search = create_search(estimator_class()).fit(X, y, groups=groups)
    assert adjusted_rand_score(classes, search.labels_) > 0.95
    assert_rounds_match_fits(search, X, groups=groups)


@ESTIMATORS
@pytest.mark.parametrize("has_labels", [False, True])
def test_search_finds_clusters_that_only_a_period_joins(estimator_class, has_labels):
    X, classes = make_wrapped_blobs(200)
    X += 10 * np.random.default_rng(0).integers(-2, 3, X.shape)
    y = mask_labels(classes) if has_labels else None
    search = create_search(estimator_class(boxsize=10)).fit(X, y)
    assert adjusted_rand_score(classes, search.labels_) > 0.95
    assert_rounds_match_fits(search, X)


@pytest.mark.parametrize(("cluster_size", "sample_rows"), [(50, None), (12, 800)])
def test_search_finds_clusters_that_only_times_separate(cluster_size, sample_rows):
    X, days, classes = make_grouped_blobs(600 if sample_rows else 4, cluster_size)
    seconds = days * 86_400 + np.random.default_rng(0).integers(200, size=len(X))
    times = pd.to_datetime(seconds, unit="s", utc=True)
    search = create_search(DBSCAN(time_eps="5min"), sample_rows=sample_rows).fit(X, times=times)
    assert adjusted_rand_score(classes, search.labels_) > 0.95
    assert_array_equal(search.predict(X, times=times), search.labels_)
    if not sample_rows:
        assert_rounds_match_fits(search, X, times=times)


def test_neighbor_graph_of_small_groups_matches_the_distance_matrix():
    X, groups, _ = make_grouped_blobs(10, 2)
    groups[:3] = 100, 101, 102
    data = LabeledData(X, None, DBSCAN(), RowKeys(groups))
    graph = build_graph(data.row_blocks.blocks[0], DBSCAN(), data.geometry)
    distances = np.where(groups[:, None] == groups, np.linalg.norm(X[:, None] - X, axis=2), np.inf)
    assert_allclose(graph.distances, np.sort(distances)[:, 1:])
    assert (groups[graph.indices] == groups[:, None]).all()


@pytest.mark.parametrize(("cluster_size", "sample_rows"), [(150, None), (3000, 1500)])
@pytest.mark.parametrize("group_size", [1, 3])
def test_tiny_groups_do_not_hide_the_clusters_of_a_large_one(cluster_size, sample_rows, group_size):
    X, groups, classes = make_grouped_blobs(1, cluster_size)
    tiny_groups = 1 + np.arange(2 * len(X)) // group_size
    X = np.vstack([X, np.random.default_rng(1).uniform(-5, 5, (len(tiny_groups), 2))])
    search = create_search(sample_rows=sample_rows)
    labels = search.fit_predict(X, groups=np.append(groups, tiny_groups))
    assert adjusted_rand_score(classes, labels[: len(classes)]) > 0.95


@ESTIMATORS
def test_groups_of_one_row_have_no_structure(estimator_class):
    X, _, _ = make_grouped_blobs(1, 30)
    with pytest.warns(UserWarning, match="no cluster structure"):
        search = create_search(estimator_class()).fit(X, groups=np.arange(len(X)))
    assert search.n_clusters_ == 0


@ESTIMATORS
@pytest.mark.parametrize(("n_groups", "cluster_size"), [(500, 10), (2, 2500)])
def test_parameters_from_a_sample_hold_for_all_groups(estimator_class, n_groups, cluster_size):
    X, groups, classes = make_grouped_blobs(n_groups, cluster_size)
    search = create_search(estimator_class(), sample_rows=1200)
    search.fit(X, mask_labels(classes), groups=groups)
    assert search.n_rows_searched_ <= 1200
    assert adjusted_rand_score(classes, search.labels_) > 0.95


def test_tile_holds_whole_groups_on_any_chunks():
    X, groups, _ = make_grouped_blobs(100, 4)
    center = np.append(X[0], groups[0])[None]
    tiles = [
        draw_tiles(LabeledData(rows, None, DBSCAN(), RowKeys(groups)), center, 65)[0]
        for rows in (X, da.from_array(X, (170, 2)))
    ]
    assert_array_equal(*tiles)
    counts = pd.Series(tiles[0][:, 2]).value_counts()
    assert counts.tolist() == [12] * 5 + [5]
    assert counts[groups[0]] == 12


def test_tile_wraps_around_the_box():
    X, classes = make_wrapped_blobs(100)
    rows, _ = draw_tiles(LabeledData(X, None, DBSCAN(boxsize=10)), X[:1], 100)
    assert_array_equal(rows, X[classes == 0])


@ESTIMATORS
def test_rounds_omit_clusters_below_min_cluster_size(estimator_class):
    X, groups, classes = make_grouped_blobs(2, 60)
    small_X, small_groups, _ = make_grouped_blobs(6, 8, seed=1)
    X, groups = np.vstack([X, small_X]), np.append(groups, 2 + small_groups)
    X = X.round(1) if estimator_class is DBSCAN else X  # duplicates count toward the size
    search = create_search(estimator_class(min_cluster_size=40)).fit(X, groups=groups)
    expected = np.append(classes, np.full(len(small_X), -1))
    assert adjusted_rand_score(expected, search.labels_) > 0.95
    assert_rounds_match_fits(search, X, groups=groups)


@ESTIMATORS
def test_min_cluster_size_above_the_sample_size_is_rescaled(estimator_class):
    X, _, classes = make_grouped_blobs(1, 4000)
    search = create_search(estimator_class(min_cluster_size=2000), sample_rows=1000)
    assert adjusted_rand_score(classes, search.fit_predict(X, mask_labels(classes))) > 0.95
    assert search.best_estimator_.min_cluster_size == 2000


def test_refinement_keeps_groups_and_rescales_min_cluster_size(monkeypatch):
    monkeypatch.setattr(refinement, "MAX_ROWS", 9000)
    monkeypatch.setattr(sampling, "get_max_sample_rows", lambda n_features: 1500)
    X, groups, classes = make_grouped_blobs(2, 5000)
    search = create_search(DBSCAN(min_cluster_size=4000), max_rounds=15)
    search.fit(X, mask_labels(classes), groups=groups)
    assert search.history_.query("layer == 4")["n_clusters"].tolist() == [6] * 3


def test_label_that_several_groups_use_is_a_class_in_each():
    X, groups, classes = make_grouped_blobs(8, 25)
    search = create_search().fit(X, mask_labels(classes % 3), groups=groups)
    assert search.best_score_ > 0.95
    assert adjusted_rand_score(classes, search.labels_) > 0.95


@pytest.mark.parametrize("is_dask", [False, True])
def test_confirmation_on_all_rows_uses_the_groups(is_dask):
    X, groups, classes = make_grouped_blobs(4, 50)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "group": groups, "label": classes % 3})
    frame = dd.from_pandas(frame, 3).shuffle("a") if is_dask else frame
    data = LabeledData(frame[["a", "b"]], frame["label"], DBSCAN(), RowKeys(frame["group"]))
    candidate = Candidate(1, {"eps": 1, "min_samples": 5}, Summary(99, 0.0, 1 / 99), 0.5)
    _, model = select_candidate([candidate], DBSCAN(), frame[["a", "b"]], data)
    assert (model.n_clusters_, candidate.score) == (12, pytest.approx(1))


@pytest.mark.parametrize("form", ["frame", "frame and arrays", "array"])
def test_search_on_dask_matches_the_search_in_memory(form):
    X, codes, classes = make_grouped_blobs(150, 10)
    groups, y = np.char.add("user", codes.astype(str)), mask_labels(classes)
    expected = create_search(sample_rows=800).fit(X, y, groups=groups)
    frame = dd.from_pandas(pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "user": groups, "y": y}), 3)
    rows = da.from_array(X, (1000, 2)) if form == "array" else frame[["a", "b"]]
    y, groups = (frame["y"], frame["user"]) if form == "frame" else (y, groups)
    search = create_search(sample_rows=800).fit(rows, y, groups=groups)
    pd.testing.assert_frame_equal(search.history_, expected.history_)
    assert_array_equal(search.labels_.compute(), expected.labels_)
    assert_array_equal(search.predict(rows, groups=groups).compute(), expected.labels_)


def test_partial_fit_and_pickle_keep_the_groups():
    search = create_search()
    for seed in range(2):
        X, groups, classes = make_grouped_blobs(4, 30, seed)
        search = pickle.loads(pickle.dumps(search.partial_fit(X, classes, groups=groups)))
        assert adjusted_rand_score(classes, search.predict(X, groups=groups)) > 0.95
    with pytest.raises(ValueError, match="needs groups="):
        search.predict(X)


def test_paper_space_measures_the_wrapped_coordinates_without_keys():
    X, classes = make_wrapped_blobs(60)
    search = create_search(DBSCAN(boxsize=10), space="paper", policy=None, max_rounds=4)
    search.fit(X + 100 * classes[:, None], classes, groups=1000 * classes)
    assert search.history_["eps"][0] == pytest.approx(np.linalg.norm(np.ptp(X, axis=0)) / 2)


def test_angular_search_joins_clusters_across_right_ascension_zero():
    X, _, classes = make_grouped_blobs(1, 150)
    sky = pd.DataFrame({"ra": (X[:, 1] / 3600) % 360, "dec": X[:, 0] / 3600})
    search = create_search(DBSCAN(metric="angular")).fit(sky)
    assert adjusted_rand_score(classes, search.labels_) > 0.95
    assert_rounds_match_fits(search, sky)


@pytest.mark.parametrize(
    ("metric", "metric_params"),
    [
        ("seuclidean", {"V": [1, 2.0**20]}),
        ("minkowski", {"w": [1, 2.0**-20]}),
        ("mahalanobis", {"VI": np.diag([1, 2.0**-20])}),
    ],
)
def test_scaled_metric_matches_the_search_on_scaled_columns(metric, metric_params):
    X, _, _ = make_grouped_blobs(1, 1000)
    expected = create_search(min_samples=5, sample_rows=800).fit(X)  # searches tiles
    estimator = DBSCAN(metric=metric, metric_params=metric_params)
    search = create_search(estimator, min_samples=5, sample_rows=800).fit(X * [1, 1024])
    pd.testing.assert_frame_equal(search.history_, expected.history_)


@pytest.mark.parametrize(
    ("estimator", "keys", "message"),
    [
        (KDDBSCAN(), {"times": np.arange(30)}, "times cannot be used with KDDBSCAN"),
        (DBSCAN(), {"times": np.arange(30)}, "times needs time_eps"),
        (DBSCAN(time_eps=1), {}, "times is missing"),
        (DBSCAN(), {"groups": np.arange(29)}, "groups has shape"),
        (DBSCAN(), {"groups": [None] * 30}, "groups has missing values"),
        (DBSCAN(min_cluster_size="5"), {}, "min_cluster_size"),
        (DBSCAN(boxsize=[1, 2, 3]), {}, "boxsize has 3 values"),
    ],
)
def test_invalid_neighborhood_is_rejected(estimator, keys, message):
    with pytest.raises(ValueError, match=message):
        create_search(estimator).fit(make_grouped_blobs(1, 10)[0], **keys)


@pytest.mark.parametrize("name", ["y", "groups"])
@pytest.mark.parametrize("index_dtype", [int, str])
@pytest.mark.parametrize("is_dask", [False, True])
def test_series_with_the_index_in_another_order_is_rejected(name, index_dtype, is_dask):
    X, groups, classes = make_grouped_blobs(2, 30)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": classes, "groups": groups})
    table = table.set_axis(table.index.astype(index_dtype)).sort_index()
    rows = dd.from_pandas(table[["a", "b"]], 3) if is_dask else table[["a", "b"]]
    columns = {"y": table["y"], "groups": table["groups"]}
    assert create_search().fit(rows, **columns).best_score_ > 0.95
    with pytest.raises(ValueError, match=f"{name} has the index labels of X in another order"):
        create_search().fit(rows, **columns | {name: table[name].sample(frac=1, random_state=0)})
