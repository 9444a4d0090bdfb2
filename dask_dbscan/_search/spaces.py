"""Parameter spaces: lattices of integer positions (x, y), and the parameters at each.

A larger x connects more rows, and a larger y requires more neighbors.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from dask_dbscan._algorithms.neighbors.algorithm import find_nearest_neighbors
from dask_dbscan._estimators.dbscan import DBSCAN
from dask_dbscan._search.neighbor_graph import Clusterer, NeighborGraph
from dask_dbscan._search.sampling import MIN_SAMPLED_COUNT, Sample, rescale_min_samples

type Params = dict[str, float]
type Position = tuple[int, int]
N_LAYERS = 3
MIN_UNIQUE_ROWS = 10


def _round_up(distance: float) -> float:
    """Four significant digits are readable, and the margin keeps `eps` away from ties."""
    if not 1e-300 < distance < math.inf:
        raise ValueError("The distances in X overflow or underflow. Rescale X.")
    exponent = math.floor(math.log10(distance)) - 3
    return float(f"{math.floor(distance * (1 + 1e-9) / 10.0**exponent) + 1}e{exponent}")


class Space(ABC):
    max_position: Position = (48, 12)
    steps: tuple[Position, ...] = ((8, 3), (3, 2), (1, 1))  # one per layer
    layer_shape: Position = (8, 6)  # in steps, of each layer after the first

    @abstractmethod
    def get_params(self, position: Position) -> Params:
        """The estimator's parameters at `position`, for the sampled rows."""

    @property
    def center(self) -> Position:
        return self.max_position[0] // 2, self.max_position[1] // 2

    @property
    def single_cluster_position(self) -> Position:
        return self.max_position[0], self.max_position[1] // 2

    def get_bounds(self, layer: int, center: Position) -> list[list[int]]:
        """The low and high corners of `layer` around `center` (equation 13)."""
        size = np.multiply(self.layer_shape, self.steps[layer])
        radius = size // 2 if layer else np.array(self.max_position)
        return np.clip([center - radius, center + radius], 0, self.max_position).tolist()


class AdaptiveSpace(Space):
    """y is the logarithm of `min_samples`, and x is `eps` as a quantile of that k-distance."""

    # The upper tail of the k-distances is the most sensitive, so it gets more positions.
    KNOTS = (0, 4, 31, 37, 41, 44)
    QUANTILES = (0.0001, 0.2, 0.88, 0.965, 0.992, 1.0)

    def __init__(self, graph: NeighborGraph, rate: float = 1, min_samples: int = 0) -> None:
        self.graph, self.min_samples = graph, min_samples
        low = 2 if rate > 0.5 else MIN_SAMPLED_COUNT
        high = max(low, min(graph.typical_length * 3 // 4 + 1, len(graph.weights) // 5))
        self.counts = np.geomspace(low, high, self.max_position[1] + 1).round().astype(int)
        self.mean_weight = int(graph.clipped_weights.mean())
        self._radii: dict[int, np.ndarray] = {}

    def get_params(self, position: Position) -> Params:
        min_samples = self.min_samples or int(self.counts[position[1]]) * self.mean_weight
        if min_samples not in self._radii:
            self._radii[min_samples] = self._compute_radii(min_samples)
        return {"eps": _round_up(self._radii[min_samples][position[0]]), "min_samples": min_samples}

    def _compute_radii(self, min_samples: int) -> np.ndarray:
        x, radii = np.arange(self.max_position[0] + 1), self.graph.compute_core_radii(min_samples)
        y = np.searchsorted(self.counts, min_samples / self.mean_weight)
        # The larger min_samples, the more border rows each core has. Lowering the quantile with y
        # keeps the clusters similar at equal x, so that the two axes are nearly independent.
        exponent = 3 ** (2 * min(y / self.max_position[1], 1) - 1)
        ranks = np.interp(x, self.KNOTS, self.QUANTILES) ** exponent * (len(radii) - 1)
        return radii[ranks.astype(int)] * 1.25 ** np.maximum(x - self.KNOTS[-1], 0)


class PaperSpace(Space):
    """Linear axes: y is `min_samples` up to `n_rows / 4`, and x is `eps` up to `diameter`."""

    layer_shape = (5, 4)

    def __init__(self, diameter: float, n_rows: int) -> None:
        self.diameter, self.steps = diameter, ()
        self.max_position = x, y = 2 * self.layer_shape[0] ** N_LAYERS, max(n_rows // 4 - 2, 1)
        for _ in range(N_LAYERS):  # equation 14
            x, y = x // self.layer_shape[0], max(int(y / self.layer_shape[1] + 0.5), 1)
            self.steps += ((x, y),)

    def get_params(self, position: Position) -> Params:
        eps = self.diameter * max(position[0], 0.5) / self.max_position[0]
        return {"eps": eps, "min_samples": 2 + position[1]}


class KDDBSCANSpace(Space):
    """y is the logarithm of `n_neighbors`, and x relaxes `min_shared` and `alpha` together."""

    def __init__(self, graph: NeighborGraph) -> None:
        high = max(1, min(40, len(graph.weights) // 5))
        if graph.typical_length < graph.distances.shape[1]:  # the size of the groups
            high = min(high, graph.typical_length)
        self.counts = np.geomspace(min(4, high), high, self.max_position[1] + 1).round().astype(int)

    def get_params(self, position: Position) -> Params:
        count, strictness = int(self.counts[position[1]]), 1 - position[0] / self.max_position[0]
        return {
            "n_neighbors": count,
            "min_shared": min(count - 1, max(1, round(0.7 * strictness * count))),
            "alpha": round(1 + 0.5 / strictness, 2) if strictness else math.inf,
        }


class FixedSpace(Space):
    """For many duplicates of a few unique rows: each group of duplicates is a cluster."""

    def __init__(self, graph: NeighborGraph, min_samples: int) -> None:
        min_samples = min_samples or min(int(np.median(graph.weights)), 5)
        self.params = {"eps": graph.distance_range[0] / 2, "min_samples": min_samples}

    def get_params(self, position: Position) -> Params:
        return self.params


def build_paper_space(estimator: Clusterer, graph: NeighborGraph) -> PaperSpace:
    metrics, metric, rows = ("euclidean", "manhattan", "chebyshev"), estimator.metric, graph.rows
    if not (isinstance(estimator, DBSCAN) and metric in metrics and isinstance(rows, np.ndarray)):
        raise ValueError(
            f"space='paper' requires DBSCAN on dense rows, with a metric in {metrics}. "
            "Use space='adaptive'."
        )
    rows = graph.wrap_features()
    distances, _ = find_nearest_neighbors(np.array([rows.min(axis=0), rows.max(axis=0)]), 1, metric)
    return PaperSpace(float(distances[0, 0]) or 1.0, len(graph.inverse_indices))


def build_space(name: str, estimator: Clusterer, sample: Sample, min_samples: int) -> Space:
    graph = sample.graph
    if name == "paper":
        return build_paper_space(estimator, graph)
    if not isinstance(estimator, DBSCAN):
        if len(graph.weights) == 1:
            raise ValueError("All rows of X are the same, so there is nothing to search for.")
        return KDDBSCANSpace(graph)
    min_samples = min_samples and rescale_min_samples(min_samples, sample.rate)
    if len(graph.weights) < MIN_UNIQUE_ROWS and np.median(graph.weights) > 1:
        return FixedSpace(graph, min_samples)
    return AdaptiveSpace(graph, sample.rate, min_samples)
