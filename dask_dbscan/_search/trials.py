"""One trial: cluster the sampled rows and describe the result. It runs without torch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dask_dbscan._algorithms.cluster_sizes import remove_small_clusters
from dask_dbscan._algorithms.dbscan.algorithm import DBSCANAlgorithm
from dask_dbscan._algorithms.kddbscan.algorithm import KDDBSCANAlgorithm
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._kernels.graph_cuts import cut_graph, propagate_labels
from dask_dbscan._search.features import FeatureExtractor, State, extract_paper_state
from dask_dbscan._search.neighbor_graph import (
    MAX_EDGES,
    MAX_NEIGHBORS,
    MIN_NEIGHBORS,
    Clusterer,
    NeighborGraph,
)
from dask_dbscan._search.scores import Agreement, Summary, compute_agreement, summarize_groups
from dask_dbscan._search.spaces import Params, Position
from dask_dbscan._utils.threads import SERIAL, Threads

PROPAGATION_PASSES = 6

type Evaluator = Callable[[list[Params]], list[Evaluation]]


class Evaluation(NamedTuple):
    summary: Summary
    state: State
    agreement: Agreement
    propagated_agreement: Agreement


class Trial(NamedTuple):
    position: Position
    params: Params
    layer: int
    evaluation: Evaluation
    score: float
    ari: float  # against the propagated labels or, without labels, as predicted
    structure_probability: float


class KnownLabels(NamedTuple):
    indices: np.ndarray = np.empty(0, np.int64)  # of unique rows
    classes: np.ndarray = np.empty(0, np.int32)

    def compare_groups(self, groups: np.ndarray) -> Agreement:
        return compute_agreement(groups[self.indices], self.classes)


def prepare_labels(graph: NeighborGraph, classes: np.ndarray | None) -> list[KnownLabels]:
    """The `classes` of the sampled rows that are not -1; and those propagated along `graph`."""
    if classes is None:
        return [KnownLabels()] * 2
    known = KnownLabels(graph.inverse_indices[classes >= 0], classes[classes >= 0].astype(np.int32))
    labels = np.full(len(graph.weights), -1, np.int32)
    labels[known.indices] = known.classes
    distances = graph.distances[:, :MIN_NEIGHBORS].clip(*graph.distance_range)
    indices, spacing = graph.indices[:, :MIN_NEIGHBORS].copy(), distances[:, :4].mean(axis=1)
    # The affinity is highest between close rows of similar density.
    similarity = spacing[:, None] / spacing.take(indices)
    np.minimum(similarity, 1 / similarity, out=similarity)
    affinity = np.square(np.square(similarity) * distances[:, :1] / distances)
    labels = propagate_labels(affinity, indices, labels, PROPAGATION_PASSES)
    return [known, KnownLabels(np.flatnonzero(labels >= 0), labels[labels >= 0])]


def create_algorithm(params: Params) -> DBSCANAlgorithm | KDDBSCANAlgorithm:
    """The metric, the box and the keys are those of the geometry that its fit receives."""
    if "eps" in params:
        return DBSCANAlgorithm(eps=params["eps"], min_samples=int(params["min_samples"]))
    n_neighbors, min_shared = int(params["n_neighbors"]), int(params["min_shared"])
    return KDDBSCANAlgorithm(n_neighbors=n_neighbors, min_shared=min_shared, alpha=params["alpha"])


class EvaluationContext:
    """The data that all trials share. It is sent to each worker once."""

    def __init__(
        self,
        graph: NeighborGraph,
        estimator: Clusterer,
        classes: np.ndarray | None = None,
        uses_paper_state: bool = False,
        threads: Threads = SERIAL,
        min_cluster_size: int = 1,
    ) -> None:
        self.rows, self.weights, self.geometry = graph.rows, graph.weights, graph.geometry
        self.device, self.min_cluster_size = estimator.device, min_cluster_size
        self.coordinates = graph.wrap_features() if uses_paper_state else np.empty((0, 0))
        self.extractor = None if uses_paper_state else FeatureExtractor(graph, threads)
        self.known_labels = prepare_labels(graph, classes)
        # On many rows in few columns, DBSCAN is as fast as a cut, and few cuts are provably exact.
        is_faster = graph.n_features > 3 or len(graph.weights) <= MAX_EDGES // MAX_NEIGHBORS
        uses_cuts = is_faster and not graph.is_directed
        self.edges = (graph.distances, graph.indices) if uses_cuts else None

    def cluster_rows(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """The estimator's labels and core mask."""
        labels, is_core = self._find_all_clusters(params)
        if self.min_cluster_size > 1:
            kept_labels, _ = remove_small_clusters(
                labels, self.min_cluster_size, self.weights * 1.0
            )
            return kept_labels, is_core & ((labels < 0) | (kept_labels >= 0))
        return labels, is_core

    def _find_all_clusters(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """From a graph cut if that is provably exact."""
        if "eps" in params and self.edges:
            eps, min_samples = params["eps"], params["min_samples"]
            labels, is_core, is_exact = cut_graph(*self.edges, self.weights, eps, min_samples)
            if is_exact:
                return labels, is_core
        weights = self.weights * 1.0 if self.weights.max() > 1 else None
        options = ExecutionOptions.from_parameters(n_jobs=1, device=self.device)
        result = create_algorithm(params).fit_in_memory(self.rows, weights, self.geometry, options)
        is_core = np.zeros(len(self.weights), bool)
        is_core[result.core_indices] = True
        return np.asarray(result.labels, np.int64), is_core

    def evaluate_params(self, params: Params) -> Evaluation:
        return self.evaluate_labels(*self.cluster_rows(params))

    def evaluate_labels(self, labels: np.ndarray, is_core: np.ndarray) -> Evaluation:
        groups = labels + 1
        if self.extractor:
            state = self.extractor.extract_state(groups, is_core)
        else:
            state = extract_paper_state(self.coordinates, groups)
        agreements = (known.compare_groups(groups) for known in self.known_labels)
        return Evaluation(summarize_groups(np.bincount(groups, self.weights)), state, *agreements)
