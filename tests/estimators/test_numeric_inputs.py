"""Values and column names that must give the exact result or an error, on every route."""

import pickle
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

from dask_dbscan import DBSCAN, KDDBSCAN, k_distances

COLUMN = np.array([[0], [1], [2], [100], [101], [102]])
LABELS = [0, 0, 0, 1, 1, 1]
NANOSECONDS = 1_700_000_000_000_000_001
# Rows 0 and 1 are 334 m apart, and 657 m with the columns swapped.
POSITIONS = pd.DataFrame({"lon": [10, 10.006, 11, 11], "lat": [60, 60, 61, 61.0055]})

TABLE_FORMS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "dask frame": lambda frame: dd.from_pandas(frame, 2),
}
ARRAY_FORMS = {
    "array": lambda frame: frame.to_numpy(),
    "list": lambda frame: frame.to_numpy().tolist(),
    "dask array": lambda frame: da.from_array(frame.to_numpy(), 2),
}
ALL_FORMS = TABLE_FORMS | ARRAY_FORMS


@pytest.mark.parametrize("tile_rows", [None, 2])
@pytest.mark.parametrize("form", ALL_FORMS)
def test_large_integers_are_clustered_exactly(form, tile_rows):
    X = ALL_FORMS[form](pd.DataFrame({"t": COLUMN[:, 0] + NANOSECONDS}))
    queries = ALL_FORMS[form](pd.DataFrame({"t": np.array([-2, -1, 103, 104]) + NANOSECONDS}))
    model = DBSCAN(1, min_samples=2, tile_rows=tile_rows).fit(X)
    assert_array_equal(model.labels_, LABELS)
    assert_allclose(model.components_, COLUMN + NANOSECONDS, rtol=1e-15)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(queries), [-1, 0, 1, -1])
    assert_array_equal(KDDBSCAN(2, tile_rows=tile_rows).fit_predict(X), LABELS)
    assert_array_equal(k_distances(X, 2, tile_rows=tile_rows), [2, 1, 2, 2, 1, 2])


@pytest.mark.parametrize(
    "column",
    [
        pd.array(COLUMN[:, 0] - NANOSECONDS, "Int64"),
        pd.array(COLUMN[:, 0] + NANOSECONDS, "int64[pyarrow]"),
        COLUMN[:, 0].astype(np.uint64) + np.uint64(2**64 - 200),
        [value + 10**30 for value in COLUMN[:, 0].tolist()][:3] * 2,
        [Decimal(value + NANOSECONDS) for value in COLUMN[:, 0].tolist()],
    ],
    ids=["nullable", "arrow", "unsigned", "python", "decimal"],
)
def test_large_integers_beside_floats_are_clustered_exactly(column):
    frame = pd.DataFrame({"x": [0.5, 0.5, 0.5, 9.5, 9.5, 9.5], "t": column})
    assert DBSCAN(1, min_samples=3).fit(frame).core_sample_indices_.tolist() == [1, 4]


@pytest.mark.parametrize("form", ALL_FORMS)
def test_integers_with_too_wide_range_are_rejected(form):
    X = ALL_FORMS[form](pd.DataFrame({"t": [1, 2, NANOSECONDS, NANOSECONDS + 1]}))
    with pytest.raises(ValueError, match=r"integers above 2\*\*53"):
        DBSCAN(2).fit(X)


def test_large_integers_are_rejected_where_a_shift_changes_distances():
    X = np.hstack([COLUMN + NANOSECONDS, COLUMN])
    for table, metric in [(X, "cosine"), (scipy.sparse.csr_array(X), "euclidean")]:
        with pytest.raises(ValueError, match=r"integers above 2\*\*53"):
            DBSCAN(metric=metric).fit(table)


def test_representable_large_integers_are_accepted_at_any_range():
    assert_array_equal(DBSCAN(2.0**55, min_samples=2).fit_predict(COLUMN * 2**55), LABELS)


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
@pytest.mark.parametrize("n_features, is_sparse", [(1, False), (40, False), (40, True)])
@pytest.mark.parametrize("tile_rows", [None, 2])
def test_distances_beyond_float_range_are_rejected(scale, n_features, is_sparse, tile_rows):
    X = np.tile(COLUMN * scale, n_features)
    X = scipy.sparse.csr_array(X) if is_sparse else X
    X = da.from_array(X, (3, -1), asarray=False) if tile_rows else X
    for estimator in (DBSCAN(9 * scale, min_samples=2), KDDBSCAN(2), DBSCAN(metric="correlation")):
        with pytest.raises(ValueError, match="range of floats"):
            estimator.set_params(tile_rows=tile_rows).fit(X)


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
def test_extreme_scale_is_exact_without_powers(scale, metric):
    assert_array_equal(
        DBSCAN(scale, min_samples=2, metric=metric).fit_predict(COLUMN * scale), LABELS
    )
    assert_array_equal(k_distances(COLUMN * scale, 1, metric=metric), scale)


@pytest.mark.parametrize("eps, expected", [(1e-300, [0, 0, -1]), (1e300, [0, 0, 0])])
def test_extreme_eps_on_ordinary_values_is_exact(eps, expected):
    assert_array_equal(DBSCAN(eps, min_samples=2).fit_predict([[1], [1], [2]]), expected)


@pytest.mark.parametrize("scale, weight", [(1e-100, 1e-200), (1e100, 1e200), (1e200, 1e-300)])
def test_k_distances_rejects_weighted_terms_beyond_float_range(scale, weight):
    with pytest.raises(ValueError, match="range of floats"):
        k_distances(COLUMN * scale, 1, metric="minkowski", metric_params={"w": [weight]})


def test_k_distances_rejects_underflow_only_where_it_matters():
    with pytest.raises(ValueError, match="range of floats"):
        k_distances(COLUMN * 2.0**-14, 1, metric="minkowski", p=100)
    assert_array_equal(k_distances([[1e-200, 0], [1e-200, 0], [0, 1]], 1), [0, 0, 1])


@pytest.mark.parametrize("form", ["array", "dask array"])
def test_masked_sample_weight_is_rejected(form):
    weights = np.ma.masked_equal([1, 1, 1, 1, 1, 1e20], 1e20)
    with pytest.raises(ValueError, match="sample_weight"):
        DBSCAN(1).fit(ALL_FORMS[form](pd.DataFrame(COLUMN)), sample_weight=weights)


def test_sample_weight_with_reordered_index_is_rejected():
    with pytest.raises(ValueError, match="sample_weight has the index labels of X in another"):
        DBSCAN().fit(POSITIONS, sample_weight=POSITIONS["lat"][::-1])


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow"])
def test_decimal_columns_are_accepted(form):
    X = TABLE_FORMS[form](pd.DataFrame({"x": [Decimal("0.1"), Decimal("0.2"), Decimal("9")]}))
    assert_array_equal(DBSCAN(0.5, min_samples=2).fit_predict(X), [0, 0, -1])


@pytest.mark.parametrize("form", TABLE_FORMS)
@pytest.mark.parametrize(
    "values",
    [pd.date_range("2020-01-01", periods=2), pd.to_timedelta([1, 2]), ["1", "2"]],
    ids=["datetime", "timedelta", "text"],
)
def test_non_numeric_column_is_rejected_by_name(form, values):
    with pytest.raises(ValueError, match="Column 'other' holds"):
        DBSCAN().fit(TABLE_FORMS[form](pd.DataFrame({"x": 0.0, "other": values})))


@pytest.mark.parametrize("tile_rows", [None, 2])
@pytest.mark.parametrize("form", TABLE_FORMS)
def test_spherical_metric_orders_columns_by_name(form, tile_rows):
    X, options = TABLE_FORMS[form](POSITIONS), {"metric": "great_circle", "tile_rows": tile_rows}
    model = DBSCAN(500, min_samples=2, **options).fit(X)
    assert_array_equal(model.labels_, [0, 0, -1, -1])
    assert_array_equal(model.components_, POSITIONS[:2])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), [0, 0, -1, -1])
    assert_allclose(k_distances(X, 1, **options), [333.6, 333.6, 611.6, 611.6], atol=0.1)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_spherical_predict_uses_names_or_fitted_order():
    model = DBSCAN(500, min_samples=2, metric="great_circle")
    assert_array_equal(model.fit(POSITIONS).predict(POSITIONS.to_numpy()), [0, 0, -1, -1])
    assert_array_equal(model.fit(POSITIONS.to_numpy()[:, ::-1]).predict(POSITIONS), [0, 0, -1, -1])


@pytest.mark.parametrize("estimator", [DBSCAN(), KDDBSCAN()], ids=repr)
def test_column_names_are_checked_as_in_scikit_learn(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("tile_rows", [None, 8])
def test_precomputed_diagonal_above_eps_matches_scikit_learn(is_sparse, tile_rows):
    rng = np.random.default_rng(0)
    matrix = rng.random((40, 40))
    matrix = np.maximum(matrix, matrix.T) * ~np.diag(rng.random(40) < 0.3)
    matrix = scipy.sparse.csr_array(matrix) if is_sparse else matrix
    options = {"eps": 0.22, "min_samples": 3, "metric": "precomputed"}
    expected = sklearn.cluster.DBSCAN(**options).fit(matrix)
    X = da.from_array(matrix, (16, -1), asarray=False) if tile_rows else matrix
    model = DBSCAN(**options, tile_rows=tile_rows).fit(X)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_)
