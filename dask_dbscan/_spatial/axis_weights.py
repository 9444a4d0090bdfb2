"""The parameters of `seuclidean`, `mahalanobis` and weighted `minkowski`, as the tree uses them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# Rounding changes a quadratic form by about 2^-53 times the condition number, relatively.
_MAX_CONDITION, _MARGIN = 1e7, 1e-6


class QuadraticForm(NamedTuple):
    matrix: np.ndarray
    max_ratio: float  # of the form to the sum of squares weighted by `AxisWeights.factors`


class AxisWeights(NamedTuple):
    """With `form`, the weighted sum of squares is only a lower bound on the reduced distance."""

    factors: np.ndarray | None = None
    divisors: np.ndarray | None = None  # Dividing by variances rounds as scikit-learn does.
    form: QuadraticForm | None = None

    @property
    def is_uniform(self) -> bool:
        return self.factors is None and self.divisors is None

    def get_factors(self, n_axes: int) -> np.ndarray:
        if self.divisors is not None:
            return 1 / self.divisors
        return np.ones(n_axes) if self.factors is None else self.factors


def resolve_axis_weights(metric: str, parameters: Mapping[str, object]) -> AxisWeights | None:
    """The weights of `metric`, or None if it has none or the tree cannot bound it."""
    names = set(parameters)
    if metric == "seuclidean" and names == {"V"}:
        return AxisWeights(divisors=_validate_array(parameters, "V", 1, "above 0", 5e-324))
    if metric == "minkowski" and names == {"p", "w"}:
        factors = _validate_array(parameters, "w", 1, "of at least 0", 0)
        # In the limit of a large p, SciPy uses a weight only to include or exclude its axis.
        return AxisWeights(np.sign(factors) if parameters["p"] == np.inf else factors)
    if metric == "mahalanobis" and names in ({"V"}, {"VI"}):
        matrix = _validate_array(parameters, min(names), 2, "in a square matrix", -np.inf)
        return _bound_form(_invert_covariance(matrix) if "V" in names else matrix)
    return None


def _invert_covariance(covariance: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(covariance)
    except np.linalg.LinAlgError:
        raise ValueError(
            "metric_params['V'] is singular. Drop the constant or linearly dependent columns of "
            "X, or pass a pseudo-inverse as metric_params['VI']."
        ) from None


def _validate_array(
    parameters: Mapping[str, object], name: str, ndim: int, condition: str, min_value: float
) -> np.ndarray:
    try:
        array = np.array(parameters[name], np.float64, order="C")
    except TypeError, ValueError:
        array = np.array(np.nan)
    is_valid = array.size and np.isfinite(array).all() and (array >= min_value).all()
    if not is_valid or array.shape != array.shape[:1] * ndim or not array.ndim:
        raise ValueError(
            f"metric_params[{name!r}] must hold finite numbers {condition}, for each column of X."
        )
    return array


def _bound_form(matrix: np.ndarray) -> AxisWeights | None:
    """Bound d' M d by sums of squares: M is between D / max(e) and D / min(e) in the Loewner order.

    D is the inverse diagonal of the covariance, and e are the eigenvalues of its correlation.
    """
    try:
        np.linalg.cholesky(symmetric := (matrix + matrix.T) / 2)
    except np.linalg.LinAlgError:  # not positive definite
        return None
    covariance = np.linalg.inv(symmetric)
    deviations = np.sqrt(np.diag(covariance))
    lowest, highest = np.linalg.eigvalsh(covariance / deviations / deviations[:, None])[[0, -1]]
    if not highest < lowest * _MAX_CONDITION:
        return None
    form = QuadraticForm(np.ascontiguousarray(matrix), float(highest / lowest * (1 + 3 * _MARGIN)))
    return AxisWeights((1 - _MARGIN) / highest / deviations**2, None, form)
