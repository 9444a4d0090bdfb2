import pickle
from contextlib import suppress

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from dask_dbscan import AdaptiveDBSCAN
from dask_dbscan._kernels.eps_grid import NEVER_CORE, score_eps_grid, sum_weights_by_eps

CENTERS = [[0, 0], [10, 0], [0, 10], [10, 10], [20, 5]]


def make_blobs(n_rows):
    return datasets.make_blobs(n_rows, centers=CENTERS, random_state=0)


def fit_model(X, sample_weight=None):
    return AdaptiveDBSCAN(5, random_state=0).fit(X, sample_weight=sample_weight)


def get_expected_failures(estimator):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names, "The check shuffles the rows, whose order numbers the clusters.")


@parametrize_with_checks(
    [AdaptiveDBSCAN(), AdaptiveDBSCAN(3)], expected_failed_checks=get_expected_failures
)
def test_scikit_learn_checks_pass(estimator, check):
    check(estimator)


def test_scikit_learn_column_name_check_passes():
    check_dataframe_column_names_consistency("AdaptiveDBSCAN", AdaptiveDBSCAN(2))


@pytest.mark.parametrize("n_clusters", [5, None])
@pytest.mark.parametrize(("n_rows", "scale"), [(300, 1e-6), (1000, 1e6), (6000, 1)])
def test_labels_match_scikit_learn_and_the_classes_at_any_scale(n_rows, scale, n_clusters):
    X, y = make_blobs(n_rows)
    model = AdaptiveDBSCAN(n_clusters, random_state=0).fit(X * scale)
    oracle = DBSCAN(model.eps_, min_samples=model.min_samples_, algorithm="kd_tree").fit(X * scale)
    assert_array_equal(model.labels_, oracle.labels_)
    assert_array_equal(model.predict(X * scale), oracle.labels_)
    assert_array_equal(model.core_sample_indices_, oracle.core_sample_indices_)
    assert model.n_clusters_ == 5 and adjusted_rand_score(y, model.labels_) > 0.98


@pytest.mark.parametrize("exponent", [-1065, -600, -490, 490, 600, 1018])
def test_extreme_scale_gives_correct_labels_or_an_error(exponent):
    X, y = make_blobs(300)
    with suppress(ValueError):
        assert adjusted_rand_score(y, fit_model(np.ldexp(X, exponent)).labels_) > 0.98


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, da.from_array, dd.from_array])
def test_integers_above_2_to_the_53_are_not_rounded(convert):
    integers, offset = np.rint(10 * make_blobs(300)[0]).astype(np.int64), 2**60
    model, expected = fit_model(convert(integers + offset)), fit_model(integers)
    assert_array_equal(np.asarray(model.labels_), expected.labels_)
    assert_allclose(model.pseudo_centers_ - offset, expected.pseudo_centers_, atol=256)


@pytest.mark.parametrize("n_clusters", [5, None])
def test_far_outliers_are_noise_and_do_not_affect_the_tuning(n_clusters):
    X, y = make_blobs(1000)
    labels = AdaptiveDBSCAN(n_clusters, random_state=0).fit_predict([*X, [1e6, 0], [0, -1e3]])
    assert adjusted_rand_score(y, labels[:-2]) > 0.98 and (labels[-2:] == -1).all()


def test_weight_is_equivalent_to_repeated_rows():
    X, _ = make_blobs(400)
    weights = np.random.default_rng(0).integers(5, size=len(X))
    weighted, repeated = fit_model(X, weights), fit_model(X.repeat(weights, axis=0))
    assert (weighted.eps_, weighted.min_samples_) == (repeated.eps_, repeated.min_samples_)
    assert adjusted_rand_score(weighted.labels_.repeat(weights), repeated.labels_) > 0.99
    assert adjusted_rand_score(weighted.predict(X), repeated.predict(X)) == 1


def test_clusters_defined_only_by_weights_are_found():
    lattice = np.indices((70, 70)).reshape(2, -1).T * 1.0
    distances = cdist(lattice, [[15, 15], [50, 20], [35, 55]])
    is_heavy = distances.min(axis=1) < 9
    model = AdaptiveDBSCAN(3, random_state=0).fit(lattice, sample_weight=1 + 99 * is_heavy)
    assert adjusted_rand_score(distances.argmin(axis=1)[is_heavy], model.labels_[is_heavy]) == 1


@pytest.mark.parametrize("n_rows", [500, 5000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_dask_input_gives_the_same_result(n_rows, is_weighted):
    X, _ = make_blobs(n_rows)
    weights = np.arange(n_rows) % 3 if is_weighted else None
    expected = fit_model(X, weights)
    model = fit_model(da.from_array(X, chunks=((100, 0, n_rows - 100), 2)), weights)
    assert model.eps_ == expected.eps_
    assert_array_equal(model.labels_.compute(), expected.labels_)
    unpickled_labels = pickle.loads(pickle.dumps(model)).labels_
    assert isinstance(unpickled_labels, np.ndarray)
    assert_array_equal(unpickled_labels, expected.labels_)


def test_shuffled_frame_stays_aligned_with_its_weights():
    X, _ = make_blobs(600)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(weight=1 + 9 * (X[:, 0] > 5), key=range(600))
    frame = dd.from_pandas(table, 4).shuffle("key")
    model, expected = fit_model(frame[["a", "b"]], frame["weight"]), fit_model(X, table["weight"])
    assert (model.eps_, model.min_samples_) == (expected.eps_, expected.min_samples_)
    result = frame.assign(cluster=model.labels_).compute().sort_values("key")
    assert_array_equal(result["cluster"] < 0, expected.labels_ < 0)


@pytest.mark.parametrize("n_rows", [300, 5000])
def test_sparse_input_gives_the_same_result(n_rows):
    X = np.insert(make_blobs(n_rows)[0], [0, 1, 1], 0, axis=1)
    model, expected = fit_model(scipy.sparse.csr_array(X)), fit_model(X)
    assert_allclose(model.pseudo_centers_, expected.pseudo_centers_)
    assert_array_equal(model.labels_, expected.labels_)


@pytest.mark.parametrize("X", [[[1.0, 2.0]], np.ones((50, 2)), [[0.0], [1.0]]])
def test_tiny_or_constant_input_has_no_noise(X):
    assert (AdaptiveDBSCAN(3).fit_predict(X) >= 0).all()


def test_invalid_argument_raises_an_error_that_names_it():
    X, _ = make_blobs(20)
    with pytest.raises(ValueError, match="negative sample_weight"):
        fit_model(X, -np.ones(20))
    with pytest.raises(ValueError, match="sample_weight sums to"):
        fit_model(X, np.full(20, 1e200))
    with pytest.raises(ValueError, match="n_clusters"):
        AdaptiveDBSCAN(0).fit(X)
    with pytest.raises(ValueError, match="Rescale X"):
        fit_model(X * 1e-200)
    with pytest.raises(ValueError, match=r"sample_weight.*index"):
        fit_model(pd.DataFrame(X), pd.Series(range(20))[::-1])


@pytest.mark.parametrize("convert_rows", [np.asarray, da.from_array])
@pytest.mark.parametrize("convert_weights", [np.asanyarray, da.from_array])
def test_masked_weights_are_rejected(convert_rows, convert_weights):
    weights = convert_weights(np.ma.masked_equal([1] * 19 + [1e20], 1e20))
    with pytest.raises(ValueError, match="sample_weight"):
        fit_model(convert_rows(make_blobs(20)[0]), weights)


@pytest.mark.parametrize("seed", range(4))
def test_eps_grid_scores_match_dbscan_at_every_eps(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.random((120, 2)), rng.integers(1, 4, 120) * 1.0
    X = X[X[:, 0].argsort()]
    classes, min_samples = (X[:, 0] * 3).astype(int), 3 + 4 * seed
    pair_levels = np.ceil(cdist(X, X) * 100).clip(0, 30).astype(np.uint8)
    core_levels = (sum_weights_by_eps(pair_levels, weights, 31) < min_samples).sum(axis=1)
    core_levels = np.where(core_levels < 30, core_levels, NEVER_CORE).astype(np.uint8)
    scores = score_eps_grid(pair_levels, core_levels, classes.searchsorted(range(4)), weights, 30)

    for level in range(core_levels.min(), 30):
        oracle = DBSCAN(level + 0.5, min_samples=min_samples, metric="precomputed")
        labels = oracle.fit_predict(pair_levels * 1.0, sample_weight=weights)
        cores = oracle.core_sample_indices_
        for border in np.setdiff1d(np.flatnonzero(labels >= 0), cores):
            first_core = np.maximum(pair_levels[border, cores], core_levels[cores]).argmin()
            labels[border] = labels[cores[first_core]]
        table = contingency_matrix(*np.repeat([classes, labels], weights.astype(int), axis=1))
        class_pairs, table = (table.sum(axis=1) ** 2).sum(), table[:, int(labels.min() < 0) :]
        cluster_pairs = (table.sum(axis=0) ** 2).sum()
        chance = class_pairs * cluster_pairs / weights.sum() ** 2
        expected = ((table**2).sum() - chance) / ((class_pairs + cluster_pairs) / 2 - chance)
        assert scores[level] == pytest.approx(expected, abs=1e-9)
