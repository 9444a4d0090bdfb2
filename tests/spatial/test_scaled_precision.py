"""Extreme weights and periods give the right neighbors or an error."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dask_dbscan import DBSCAN

X = np.array([[-3.0, 0], [-2, 0], [1, 1], [2, 1], [6, 2]])
LABELS = [0, 0, 1, 1, -1]


def fit_labels(rows, eps=1.5, **parameters):
    return DBSCAN(eps, min_samples=2, **parameters).fit_predict(rows)


def fit_scaled_labels(metric, scale, weight):
    parameters = {"w": [weight] * 2} if metric == "minkowski" else {"V": [1 / weight] * 2}
    return fit_labels(X * scale, 1.5 * scale * weight**0.5, metric=metric, metric_params=parameters)


@pytest.mark.parametrize("metric", ["minkowski", "seuclidean"])
@pytest.mark.parametrize("scale, weight", [(1e-180, 1e300), (1e180, 1e-300), (1e-20, 1e-300)])
def test_weighted_term_beyond_float_range_is_rejected(metric, scale, weight):
    with pytest.raises(ValueError, match="beyond the range of floats"):
        fit_scaled_labels(metric, scale, weight)


@pytest.mark.parametrize("scale, weight", [(1e-100, 1e200), (1e100, 1e-200)])
def test_weighted_term_within_float_range_is_exact(scale, weight):
    assert_array_equal(fit_scaled_labels("minkowski", scale, weight), LABELS)


def test_zero_weight_excludes_column_unless_it_overflows():
    parameters = {"metric": "minkowski", "metric_params": {"w": [1, 0]}}
    assert_array_equal(fit_labels(X * [1, 1e100], **parameters), LABELS)
    with pytest.raises(ValueError, match="beyond the range of floats"):
        fit_labels(X * [1, 1e200], **parameters)


def test_singular_covariance_names_its_parameter():
    with pytest.raises(ValueError, match=r"metric_params\['V'\] is singular"):
        fit_labels(X, metric="mahalanobis", metric_params={"V": np.ones((2, 2))})


def test_huge_period_is_rejected_only_if_wrapping_rounds():
    assert_array_equal(fit_labels(X, boxsize=1e15), LABELS)
    assert_array_equal(fit_labels(X + 3, boxsize=1e30), LABELS)
    with pytest.raises(ValueError, match=r"boxsize=1e\+30 .* column 0"):
        fit_labels(X, boxsize=1e30)
