"""The metrics, their capabilities, and how each is embedded in a Minkowski norm where possible.

Indexes use reduced distances, which are ordered like the true ones but cheaper: no root is taken,
and angles become chords.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import ClassVar, Self

import numpy as np
import scipy.sparse

from dask_dbscan._spatial.axis_weights import AxisWeights, resolve_axis_weights
from dask_dbscan._spatial.coordinates import find_latitude_longitude
from dask_dbscan._spatial.precision import validate_magnitude
from dask_dbscan._spatial.unit_vectors import convert_angles, normalize_dense, normalize_sparse
from dask_dbscan._utils.exceptions import warn_caller
from dask_dbscan._utils.threads import SERIAL, Threads
from dask_dbscan._utils.types import MetricLike, MetricParameters, Rows

EARTH_RADIUS = 6_371_008.8  # meters
_MAX_DENSIFIED_COLUMNS = 32
_ROOT_SEARCH_STEPS = 64  # adjacent floats


@dataclass(frozen=True)
class Metric:
    """The Minkowski norm of order `power` on unchanged rows."""

    name: MetricLike
    power: float = 2.0

    is_norm: ClassVar[bool] = True  # on the embedded points, so that boxes bound distances
    is_spherical: ClassVar[bool] = False
    is_precomputed: ClassVar[bool] = False

    @property
    def allows_nan(self) -> bool:
        return self.name == "nan_euclidean"

    @property
    def is_translation_invariant(self) -> bool:
        return True

    @property
    def axis_weights(self) -> AxisWeights:
        return AxisWeights()

    def bind_columns(self, column_names: Sequence[Hashable] | None) -> Self:
        """This metric for a table with `column_names`."""
        return self

    def validate(self, rows: Rows) -> None:
        """Reject rows on which this metric is undefined."""

    def embed(
        self, rows: Rows, radius: float | None, first_row: int | None = 0, threads: Threads = SERIAL
    ) -> Rows:
        """The points to index for neighbors within `radius`, or for nearest neighbors if None.

        `first_row` is the index of `rows[0]` in the data set, or None for external queries.
        """
        if isinstance(rows, np.ndarray) or rows.shape[1] > _MAX_DENSIFIED_COLUMNS:
            return rows
        return rows.toarray(order="C")

    def reduce(self, distance: float) -> float:
        with np.errstate(over="ignore", under="ignore"):
            if self.power == 2:
                return float(np.float64(distance) * distance)
            return float(distance if self.power == np.inf else np.float64(distance) ** self.power)

    def restore(self, reduced: np.ndarray) -> np.ndarray:
        if self.power == 2:
            return np.sqrt(reduced)
        return reduced if self.power in (1, np.inf) else reduced ** (1 / self.power)

    def get_known_k_distances(self, points: Rows) -> np.ndarray:
        """The k-distances that the embedding would underestimate; NaN for all other points."""
        return np.full(points.shape[0], np.nan)

    def compute_distances(self, a: Rows, b: Rows) -> np.ndarray:
        """The matrix of reduced distances between sparse blocks."""
        from scipy.spatial.distance import cdist
        from sklearn.metrics.pairwise import manhattan_distances

        if self.power == 1:
            return manhattan_distances(_narrow_indices(a), _narrow_indices(b))
        axes = np.unique(np.concatenate([[0], a.nonzero()[1], b.nonzero()[1]]))
        distances = cdist(_densify(a[:, axes]), _densify(b[:, axes]), "minkowski", p=self.power)
        return distances if self.power == np.inf else distances**self.power


def _narrow_indices(rows: Rows) -> Rows:
    """`rows` in float64 with int32 indices, which scikit-learn's sparse kernels require."""
    matrix = scipy.sparse.csr_array(rows, dtype=np.float64)
    matrix.indices, matrix.indptr = scipy.sparse.safely_cast_index_arrays(matrix)
    return matrix


def _densify(rows: Rows) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray(order="C")


class SquaredEuclidean(Metric):
    def reduce(self, distance: float) -> float:
        return float(distance)

    def restore(self, reduced: np.ndarray) -> np.ndarray:
        return reduced


class Cosine(Metric):
    is_translation_invariant = False

    def embed(
        self, rows: Rows, radius: float | None, first_row: int | None = 0, threads: Threads = SERIAL
    ) -> Rows:
        # A zero vector is at distance 1 from every row. For nearest neighbors it gets its own
        # axis. For a radius it is near all rows (the origin) or none (a unique distant point).
        values = super().embed(rows, radius, first_row, threads)
        n_rows, n_axes = values.shape
        is_nonzero, shape = np.empty(n_rows, bool), (n_rows, n_axes + (radius is None))
        if isinstance(values, np.ndarray):
            units = np.zeros(shape)
            threads.map_ranges(
                n_rows,
                lambda a, b: normalize_dense(values[a:b], units[a:b], is_nonzero[a:b]),
                (1 << 17) // n_axes,
            )
        else:
            units = scipy.sparse.csr_array(
                (np.empty(values.nnz), values.indices, values.indptr), shape
            )
            normalize_sparse(values.indptr, values.data, units.data, is_nonzero)
        zero_rows = np.flatnonzero(~is_nonzero)
        if not len(zero_rows) or (radius is not None and radius >= 1):
            return units
        coordinates = np.full(len(zero_rows), 1.0 if radius is None else -4.0)
        if radius is not None and first_row is not None:
            coordinates *= -(first_row + zero_rows + 1)
        indices = (zero_rows, np.full(len(zero_rows), shape[1] - 1))
        if not isinstance(values, np.ndarray):
            return units + scipy.sparse.csr_array((coordinates, indices), shape)
        units[indices] = coordinates
        return units

    def reduce(self, distance: float) -> float:
        # Unit vectors are rounded. The margin includes rows at exactly eps, such as right angles.
        return (min(2 * distance, 5.0) ** 0.5 + 1e-14) ** 2

    def restore(self, reduced: np.ndarray) -> np.ndarray:
        return reduced / 2

    def get_known_k_distances(self, points: Rows) -> np.ndarray:
        is_zero = points[:, [-1]] @ np.ones(1) > 0  # at distance 1 even from other zero vectors
        return np.where(is_zero, 1.0, np.nan)


@dataclass(frozen=True)
class Spherical(Metric):
    """The distance along a sphere between rows of latitude and longitude."""

    radians_per_unit: float = 1.0
    radius: float = 1.0
    hint: str = ""
    latitude_axis: int = 0

    is_spherical = True
    is_translation_invariant = False

    def bind_columns(self, column_names: Sequence[Hashable] | None) -> Self:
        axes = find_latitude_longitude(column_names or ())
        return replace(self, latitude_axis=axes[0]) if axes else self

    def validate(self, rows: Rows) -> None:
        if rows.shape[1] != 2:
            raise ValueError(
                f"metric={self.name!r} needs two columns, latitude and longitude, but X has "
                f"{rows.shape[1]}. Select those two."
            )
        for axis in range(2 if rows.shape[0] else 0):
            is_latitude, values = axis == self.latitude_axis, rows[:, [axis]]
            bound = np.pi * (0.5 if is_latitude else 2) / self.radians_per_unit
            if max(-values.min(), values.max()) > bound * (1 + 1e-6):
                raise ValueError(
                    f"Column {axis}, the {'latitude' if is_latitude else 'longitude'}, has values "
                    f"beyond ±{bound:.4g}. Unless the column names give another order, "
                    f"metric={self.name!r} takes latitude, then longitude, {self.hint}"
                )

    def embed(
        self, rows: Rows, radius: float | None, first_row: int | None = 0, threads: Threads = SERIAL
    ) -> Rows:
        angles, vectors = _densify(rows), np.empty((rows.shape[0], 3))
        axis, unit = self.latitude_axis, self.radians_per_unit
        threads.map_ranges(
            len(angles), lambda a, b: convert_angles(angles[a:b], axis, unit, vectors[a:b])
        )
        return vectors

    def reduce(self, distance: float) -> float:
        # Unit vectors are rounded. The margin, 13 nm on Earth, includes rows at exactly eps.
        return float(2 * np.sin(min(distance / self.radius, np.pi) / 2) + 2e-15) ** 2

    def restore(self, reduced: np.ndarray) -> np.ndarray:
        arcs = 2 * self.radius * np.arcsin(np.minimum(np.sqrt(reduced) / 2, 1))
        return np.where(reduced == np.inf, np.inf, arcs)


@dataclass(frozen=True)
class General(Metric):
    """Any other metric of scikit-learn, or a callable. Its distances are not reduced."""

    power: float = 1.0
    parameters: dict[str, object] = field(default_factory=dict)

    is_norm = False

    @property
    def is_translation_invariant(self) -> bool:
        return self.name in ("minkowski", "seuclidean", "mahalanobis", "hamming", "nan_euclidean")

    def validate(self, rows: Rows) -> None:
        required = {"seuclidean": ["V"], "mahalanobis": ["VI", "V"]}.get(str(self.name), [])
        if required and not self.parameters.keys() & required:
            raise ValueError(f"metric={self.name!r} needs metric_params={{{required[0]!r}: ...}}.")
        if not callable(self.name):
            power = self.parameters.get("p", 2)
            validate_magnitude(rows, float(power) if isinstance(power, Real) else 2.0)
        try:
            if rows.shape[0]:
                self.compute_distances(rows[:1], rows[:1])
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"metric={self.name!r} cannot be used with these columns and metric_params: {error}"
            ) from error

    def embed(
        self, rows: Rows, radius: float | None, first_row: int | None = 0, threads: Threads = SERIAL
    ) -> Rows:
        return rows

    def compute_distances(self, a: Rows, b: Rows) -> np.ndarray:
        from sklearn.metrics import DistanceMetric, pairwise_distances
        from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS
        from sklearn.neighbors import BallTree

        if not callable(self.name):
            a, b = _densify(a), _densify(b)
        a, b = a.astype(np.float64), b.astype(np.float64)
        # scikit-learn's DBSCAN prefers the ball tree's implementation of a metric.
        if self.name in BallTree.valid_metrics and "w" not in self.parameters:
            return DistanceMetric.get_metric(self.name, **self.parameters).pairwise(a, b)
        if self.name in PAIRWISE_BOOLEAN_FUNCTIONS:
            a, b = a != 0, b != 0
        return pairwise_distances(a, b, self.name, **self.parameters)


@dataclass(frozen=True)
class Weighted(Metric):
    """A Minkowski norm with a weight per axis, or a positive definite quadratic form."""

    weights: AxisWeights = field(default_factory=AxisWeights)
    parameters: dict[str, object] = field(default_factory=dict)

    @property
    def axis_weights(self) -> AxisWeights:
        return self.weights

    def validate(self, rows: Rows) -> None:
        if (n_weights := len(self.weights.get_factors(rows.shape[1]))) != rows.shape[1]:
            raise ValueError(
                f"metric_params of metric={self.name!r} are for {n_weights} columns, but X has "
                f"{rows.shape[1]}. Give one value per column."
            )

    def embed(
        self,
        rows: Rows,
        radius: float | None,
        first_row: int | None = 0,
        threads: Threads = SERIAL,
    ) -> Rows:
        if radius is None and rows.shape[0] and 1 < self.power < np.inf:
            # A term must be within range both before and after it is multiplied by its weight.
            scales = self.weights.get_factors(rows.shape[1]) ** (1 / self.power)
            validate_magnitude(rows, self.power)
            validate_magnitude(rows @ scipy.sparse.diags_array(scales), self.power)
        return super().embed(rows, radius, first_row, threads)

    def reduce(self, distance: float) -> float:
        """The largest reduced distance whose root is at most `distance`, as SciPy compares it."""
        reduced = super().reduce(distance)
        if not 0 < reduced < np.inf:
            return reduced
        steps = np.arange(-_ROOT_SEARCH_STEPS, _ROOT_SEARCH_STEPS)
        candidates = (np.float64(reduced).view(np.int64) + steps).clip(min=0).view(np.float64)
        return float(candidates[self.restore(candidates) <= distance].max(initial=candidates[0]))

    def compute_distances(self, a: Rows, b: Rows) -> np.ndarray:
        distances = General(self.name, parameters=self.parameters).compute_distances(a, b)
        return distances if self.power == np.inf else distances**self.power


class Precomputed(General):
    """Each row holds the distances to all rows."""

    is_precomputed = True

    def validate(self, rows: Rows) -> None:
        """The index validates the shape, which depends on the number of rows."""


_POWERS = {
    **dict.fromkeys(["euclidean", "l2"], 2.0),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], 1.0),
    **dict.fromkeys(["chebyshev", "infinity"], np.inf),
}
_METRICS: dict[str, Metric] = {
    **{name: Metric(name, power) for name, power in _POWERS.items()},
    "sqeuclidean": SquaredEuclidean("sqeuclidean"),
    "cosine": Cosine("cosine"),
    "haversine": Spherical(
        "haversine",
        hint="in radians. For degrees, use metric='great_circle' with eps in metres, "
        "or convert with np.radians.",
    ),
    "great_circle": Spherical(
        "great_circle",
        radians_per_unit=np.pi / 180,
        radius=EARTH_RADIUS,
        hint="in degrees. Check the order of the columns.",
    ),
    "angular": Spherical(
        "angular",
        radians_per_unit=np.pi / 180,
        radius=180 / np.pi,
        hint="in degrees: declination, then right ascension. Check the order of the columns.",
    ),
    "precomputed": Precomputed("precomputed"),
}


def resolve_metric(
    metric: MetricLike, p: float | None = None, metric_params: MetricParameters | None = None
) -> Metric:
    """The `Metric` that scikit-learn's three parameters specify."""
    if metric_params is not None and not isinstance(metric_params, dict):
        raise ValueError(f"metric_params must be a dict or None; got {metric_params!r}.")
    parameters = {name: value for name, value in (metric_params or {}).items() if value is not None}
    if callable(metric):
        return General(metric, parameters=parameters)
    if not isinstance(metric, str):
        raise ValueError(f"metric must be a name or a callable; got {metric!r}.")
    if p is not None and "p" in parameters:
        # Programs filter this warning by scikit-learn's category and text.
        warn_caller(
            "Parameter p is found in metric_params. The corresponding parameter from __init__ "
            "is ignored.",
            SyntaxWarning,
        )
    power = parameters.pop("p", 2 if p is None else p)
    if not isinstance(power, Real) or not float(power) > 0:
        raise ValueError(f"p must be a number above 0, or None for 2; got {power!r}.")
    if metric in ("minkowski", "p"):
        if not parameters:
            return Metric(metric, float(power))
        metric, parameters = "minkowski", {"p": power, **parameters}
    if (weights := resolve_axis_weights(metric, parameters)) is not None:
        return Weighted(metric, float(power) if metric == "minkowski" else 2.0, weights, parameters)
    if metric in _METRICS and not parameters:
        return _METRICS[metric]
    from sklearn.neighbors import VALID_METRICS

    names = {*_METRICS, *VALID_METRICS["brute"], *VALID_METRICS["ball_tree"]}
    if metric not in names:
        raise ValueError(f"metric={metric!r} is unknown. Use a callable or one of {sorted(names)}.")
    return _METRICS[metric] if metric == "precomputed" else General(metric, parameters=parameters)
