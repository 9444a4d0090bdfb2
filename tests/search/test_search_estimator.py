import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import cdist
from sklearn import cluster as reference
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

from dask_dbscan import DBSCAN, KDDBSCAN, DRLSearch
from dask_dbscan._search.history import TrialHistory
from dask_dbscan._search.trials import EvaluationContext
from dask_dbscan._utils.threads import Threads
from training.datasets import generate_drifting_stream

X, CLASSES = make_blobs(400, centers=[[0, 5], [9, 5], [0, 14], [9, 14]], random_state=0)
Y = np.where(np.arange(400) % 5 == 0, CLASSES, -1)


def compute_ari(search, classes=CLASSES):
    return adjusted_rand_score(classes, search.labels_)


def run_short_search(rows, y=None, estimator=None):
    return DRLSearch(estimator, max_rounds=6, random_state=0).fit(rows, y)


@pytest.mark.parametrize("y", [None, Y], ids=["unlabeled", "labeled"])
def test_labels_match_scikit_learn_at_best_params(y):
    search = DRLSearch(random_state=0).fit(X, y)
    assert_array_equal(search.labels_, reference.DBSCAN(**search.best_params_).fit_predict(X))
    assert_array_equal(search.predict(X), search.labels_)
    assert compute_ari(search) > 0.97
    assert search.has_structure_


@pytest.mark.parametrize("max_rounds", [1, 2, 7, 30])
def test_history_has_one_row_per_distinct_clustering(max_rounds):
    search = DRLSearch(max_rounds=max_rounds, random_state=0).fit(X, Y)
    history = search.history_
    assert history["round"].tolist() == list(range(1, search.n_rounds_ + 1))
    assert search.n_rounds_ <= max_rounds
    assert not history.duplicated(["eps", "min_samples"]).any()
    (best,) = history[history["best"]].to_dict("records")
    assert {name: best[name] for name in search.best_params_} == search.best_params_
    assert best["score"] == history["score"].max()
    assert best["n_clusters"] == search.n_clusters_
    assert best["noise_share"] == np.mean(search.labels_ < 0)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_search_finds_clusters_at_any_scale(scale):
    moons, classes = make_moons(400, noise=0.05, random_state=0)
    assert compute_ari(DRLSearch().fit(moons * scale), classes) > 0.97


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("exponent", [-1065, -600, -525, 505, 600, 1018])
def test_extreme_scale_gives_correct_labels_or_an_error(metric, exponent):
    with suppress(ValueError):
        assert compute_ari(run_short_search(np.ldexp(X, exponent), Y, DBSCAN(metric=metric))) > 0.9


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, da.from_array, dd.from_array])
def test_integers_above_2_to_the_53_are_not_rounded(convert):
    integers = np.rint(10 * X).astype(np.int64)
    search = run_short_search(convert(integers + 1_700_000_000_000_000_000))
    expected = run_short_search(integers)
    assert_frame_equal(search.history_, expected.history_)
    assert_array_equal(np.asarray(search.labels_), expected.labels_)


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 3)])
@pytest.mark.parametrize("estimator_type", [DBSCAN, KDDBSCAN])
def test_spherical_columns_are_ordered_by_name(estimator_type, convert):
    degrees = X * [0.1, 0.3] + [70, 120]  # (latitude, longitude)
    estimator = estimator_type(metric="great_circle")
    frame = pd.DataFrame({"lon": degrees[:, 1], "lat": degrees[:, 0]})
    search, expected = (run_short_search(rows, Y, estimator) for rows in (convert(frame), degrees))
    assert_frame_equal(search.history_, expected.history_)
    assert_array_equal(np.asarray(search.labels_), expected.labels_)
    assert_array_equal(search.predict(frame), expected.predict(degrees))


@pytest.mark.filterwarnings("ignore:The search found no")
def test_scikit_learn_column_name_check_passes():
    check_dataframe_column_names_consistency("DRLSearch", DRLSearch(max_rounds=2))


def test_partial_fit_accepts_arrays_of_different_widths():
    search = DRLSearch(max_rounds=6, random_state=0).partial_fit(X, Y)
    assert compute_ari(search.partial_fit(np.c_[X, X], Y)) > 0.9


@pytest.mark.parametrize("n_features", [1, 8, 100])
def test_search_finds_clusters_in_any_dimension(n_features):
    centers = 15 * np.outer(range(3), np.ones(n_features))
    rows, classes = make_blobs(600, centers=centers, random_state=0)
    assert compute_ari(DRLSearch().fit(rows), classes) > 0.97


@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (DBSCAN(metric="manhattan"), X),
        (DBSCAN(metric="minkowski", p=3), X),
        (DBSCAN(metric="great_circle"), X),
        (DBSCAN(metric="cosine"), np.column_stack([X, np.full(len(X), 40)])),
        (DBSCAN(metric="canberra"), X + 100),
        (DBSCAN(metric="precomputed"), pairwise_distances(X)),
        (DBSCAN(), scipy.sparse.csr_array(X)),
        (DBSCAN(), pd.DataFrame(X, columns=["a", "b"])),
        (KDDBSCAN(), X),
    ],
)
def test_labels_match_the_estimator_for_each_metric_and_input_type(estimator, rows):
    search = DRLSearch(estimator, max_rounds=12).fit(rows)
    expected = clone(estimator).set_params(**search.best_params_).fit(rows)
    assert_array_equal(search.labels_, expected.labels_)
    assert compute_ari(search) > 0.95


@pytest.mark.parametrize(("rows", "classes"), [(np.eye(4), np.arange(4)), (X, CLASSES)])
def test_search_finds_clusters_among_many_duplicates(rows, classes):
    search = DRLSearch().fit(np.repeat(rows, 40, axis=0))
    assert compute_ari(search, np.repeat(classes, 40)) > 0.97


@pytest.mark.parametrize(
    ("estimator", "convert"),
    [
        (DBSCAN(), scipy.sparse.csr_array),
        (KDDBSCAN(), scipy.sparse.csr_array),
        (DBSCAN(metric="precomputed"), lambda rows: cdist(rows, rows)),
    ],
)
def test_search_finds_clusters_among_sparse_or_precomputed_duplicates(estimator, convert):
    search = DRLSearch(estimator, random_state=0).fit(convert(np.repeat(X[:200], 10, axis=0)))
    assert compute_ari(search, np.repeat(CLASSES[:200], 10)) > 0.9


def test_history_matches_dbscan_on_a_directed_graph():
    graph = kneighbors_graph(X, 10, mode="distance")
    search = DRLSearch(DBSCAN(metric="precomputed"), max_rounds=8).fit(graph)
    for trial in search.history_.itertuples():
        model = DBSCAN(trial.eps, min_samples=trial.min_samples, metric="precomputed")
        assert trial.n_clusters == model.fit(graph).n_clusters_


def test_far_outlier_does_not_change_the_clusters():
    moons, classes = make_moons(400, noise=0.06, random_state=0)
    labels = DRLSearch().fit_predict(np.vstack([moons, [[1e4, 1e4]]]))
    assert adjusted_rand_score(classes, labels[:-1]) > 0.97


def test_result_without_clusters_warns():
    with pytest.warns(UserWarning, match="no cluster structure"):
        assert not DRLSearch().fit(X[:1]).has_structure_


@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (DBSCAN(), X * 1e160, "Rescale X"),
        (DBSCAN(), X * 1e-170, "Rescale X"),
        (KDDBSCAN(), np.ones((100, 2)), "All rows of X are the same"),
    ],
)
def test_degenerate_rows_are_rejected(estimator, rows, message):
    with pytest.raises(ValueError, match=message):
        DRLSearch(estimator).fit(rows)


@pytest.mark.parametrize(
    "rows",
    [
        np.random.default_rng(0).random((1000, 2)),
        np.vstack([np.random.default_rng(0).random((2000, 2)), [[100, 100]]]),
        np.random.default_rng(0).normal(size=(1000, 1)),
        np.random.default_rng(0).normal(size=(500, 20)),
        np.ones((50, 2)),
    ],
)
def test_data_without_structure_gives_one_cluster_and_a_warning(rows):
    with pytest.warns(UserWarning, match="no cluster structure"):
        search = DRLSearch().fit(rows)
    assert not search.has_structure_
    assert search.n_clusters_ == 1


@pytest.mark.filterwarnings("ignore:The search found no")
@pytest.mark.parametrize("n_rows", [1, 2, 3, 9])
def test_tiny_input_gets_one_label_per_row(n_rows):
    assert DRLSearch().fit(X[:n_rows]).labels_.shape == (n_rows,)


def test_labels_unrelated_to_the_rows_warn():
    with pytest.warns(UserWarning, match="follow the labels"):
        search = DRLSearch(random_state=0).fit(X, np.random.default_rng(0).permutation(CLASSES))
    assert not search.has_structure_


def test_labels_select_between_fine_and_coarse_clusters():
    centers = [[0, 0], [0, 3], [40, 0], [40, 3]]
    rows, fine_classes = make_blobs(400, centers=centers, cluster_std=0.4, random_state=0)
    rows = np.vstack([rows, np.random.default_rng(0).uniform(-30, 70, (40, 2))])
    for classes in (fine_classes, fine_classes // 2):
        labels = DRLSearch(random_state=0).fit_predict(rows, np.r_[classes, np.full(40, -1)])
        assert adjusted_rand_score(classes, labels[:400]) > 0.95


@pytest.mark.parametrize("convert", [np.asarray, lambda rows: da.from_array(rows, (150, 2))])
@pytest.mark.parametrize(
    "y",
    [
        pd.Series(np.array(["a", "b", "c", "d", None])[Y], dtype="string"),
        pd.Series(np.array([0, 1, 2, 3, None])[Y], dtype="Int64"),
        pd.Categorical.from_codes(Y, [*"abcd"]),
        [["a", "b", "c", "d", np.nan][label] for label in Y],
        np.ma.masked_array(CLASSES.astype(str), Y < 0),
        np.ma.masked_array(CLASSES, Y < 0),
    ],
)
def test_labels_of_any_type_with_missing_values_equal_integer_labels(y, convert):
    assert_frame_equal(run_short_search(convert(X), y).history_, run_short_search(X, Y).history_)


@pytest.mark.parametrize("rows", [X, da.from_array(X, (150, 2))])
def test_masked_dask_labels_are_rejected(rows):
    with pytest.raises(ValueError, match="y has masked values"):
        run_short_search(rows, da.ma.masked_array(da.from_array(CLASSES, 90), Y < 0))


def test_series_in_another_order_than_the_frame_is_rejected():
    with pytest.raises(ValueError, match=r"y.*index"):
        DRLSearch().fit(pd.DataFrame(X), pd.Series(Y).sort_values())


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, np.full(400, -1), "Every label in y is missing"),
        ({}, np.full(400, np.nan), "Every label in y is missing"),
        ({}, np.minimum(Y, 0), "all of one class"),
        ({}, Y[:-1], "y has shape .* one value per row"),
        ({"policy": None}, None, "cannot search without labels"),
        ({"space": "grid"}, None, "space must be"),
        ({"min_samples": 401}, None, "more than the 400 rows"),
        ({"max_rounds": 0}, None, "max_rounds"),
        ({"estimator": reference.KMeans()}, None, "DBSCAN or KDDBSCAN"),
        ({"estimator": KDDBSCAN(), "space": "paper"}, Y, "space='adaptive'"),
    ],
)
def test_invalid_argument_raises_an_error_that_names_it(options, y, message):
    with pytest.raises(ValueError, match=message):
        DRLSearch(**options).fit(X, y)


def test_paper_space_trains_and_then_searches_without_labels():
    search = DRLSearch(space="paper", policy=None, random_state=0).partial_fit(X, Y)
    assert search.history_.loc[0, "eps"] == pytest.approx(np.linalg.norm(np.ptp(X, axis=0)) / 2)
    assert search.history_["layer"].is_monotonic_increasing
    assert compute_ari(search) > 0.9
    assert search.fit(X).history_["score"].isna().all()
    with pytest.raises(ValueError, match="2 columns"):
        search.fit(np.hstack([X, X]))


def test_partial_fit_outperforms_retraining_on_a_drifting_stream():
    continuous, gains = DRLSearch(policy=None, max_rounds=6, random_state=0), []
    for seed, (rows, classes) in enumerate(generate_drifting_stream(0, 8, 500)):
        retrained = DRLSearch(policy=None, max_rounds=6, random_state=seed).fit(rows, classes)
        continuous.partial_fit(rows, classes)
        gains.append(compute_ari(continuous, classes) - compute_ari(retrained, classes))
    assert np.mean(gains[3:]) > 0


@pytest.mark.parametrize("min_samples", [1, 4, 30])
@pytest.mark.parametrize("y", [None, Y], ids=["unlabeled", "labeled"])
def test_fixed_min_samples_is_used_in_every_trial(min_samples, y):
    search = DRLSearch(min_samples=min_samples, random_state=0).fit(X, y)
    assert set(search.history_["min_samples"]) == {min_samples}
    assert search.best_estimator_.min_samples == min_samples
    assert compute_ari(search) > 0.95


def test_every_batch_of_trials_is_full(monkeypatch):
    sizes, map_items = [], Threads.map

    def record_batch(self, function, items):
        if getattr(function, "__func__", None) is EvaluationContext.evaluate_params:
            sizes.append(len(items))
        return map_items(self, function, items)

    monkeypatch.setattr(Threads, "map", record_batch)
    DRLSearch(random_state=0).fit(X)
    assert sizes == [2] * 3 + [4] * 6


def test_fit_with_labels_resets_the_policy_and_keeps_the_torch_seed():
    expected_state = torch.get_rng_state()
    search = DRLSearch(max_rounds=8, random_state=0)
    expected_history = search.fit(X, Y).history_
    assert_frame_equal(search.partial_fit(X[::2], Y[::2]).fit(X, Y).history_, expected_history)
    assert torch.equal(torch.get_rng_state(), expected_state)


@pytest.mark.filterwarnings("ignore:The search found no")
def test_search_limits_torch_threads_only_in_its_own_thread(monkeypatch):
    def count_threads_in_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    def record_counts(*args):
        limits = re.findall(r"get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())
        assert set(limits) <= {"1"}
        counts.add((torch.get_num_threads(), count_threads_in_new_thread()))
        run_trials(*args)

    def search_and_count_threads(_):
        run_short_search(X, Y)
        return torch.get_num_threads()

    counts, run_trials, original_count = set(), TrialHistory.run_trials, torch.get_num_threads()
    monkeypatch.setattr(TrialHistory, "run_trials", record_counts)
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert set(pool.map(search_and_count_threads, range(6))) == {3}
        assert counts == {(1, 3)}
        assert count_threads_in_new_thread() == 3
    finally:
        torch.set_num_threads(original_count)


def test_importing_the_estimator_does_not_import_torch():
    program = "import sys; from dask_dbscan import DRLSearch; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
