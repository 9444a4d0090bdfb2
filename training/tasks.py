"""A data set with its true labels, on which many searches are run."""

from functools import cache

import numpy as np

from dask_dbscan import DBSCAN
from dask_dbscan._kernels.graph_cuts import cut_graph
from dask_dbscan._search.history import TrialHistory
from dask_dbscan._search.labels import LabeledData
from dask_dbscan._search.policy import Policy
from dask_dbscan._search.sampling import draw_sample
from dask_dbscan._search.scores import Agreement, compute_agreement
from dask_dbscan._search.spaces import AdaptiveSpace, Params, Space
from dask_dbscan._search.trials import Evaluation, EvaluationContext, prepare_labels


class TrainingTask:
    """Samples `X` as a search does, and caches the clusterings, since searches repeat many."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        estimator, rng = DBSCAN(n_jobs=1), np.random.default_rng(0)
        sample = draw_sample(LabeledData(X, y, estimator), estimator, rng)
        assert sample.classes is not None
        self.graph, self.classes = sample.graph, sample.classes
        self.space = AdaptiveSpace(self.graph, sample.rate)
        self.get_context = cache(
            lambda paper: EvaluationContext(self.graph, estimator, None, paper)
        )
        self.evaluate_params = cache(self._evaluate_params)

    def cluster_rows(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """A cut of the neighbor graph: nearly always exact, and cheaper than the estimator."""
        graph = self.graph
        return cut_graph(graph.distances, graph.indices, graph.weights, *params.values())[:2]

    def _evaluate_params(self, paper_state: bool, **params: float) -> tuple[np.ndarray, Evaluation]:
        labels, is_core = self.cluster_rows(params)
        evaluation = self.get_context(paper_state).evaluate_labels(labels, is_core)
        return (labels + 1).astype(np.int32), evaluation

    def compute_accuracy(self, params: Params, paper_state: bool = False) -> Agreement:
        groups, _ = self.evaluate_params(paper_state, **params)
        return compute_agreement(groups[self.graph.inverse_indices], self.classes)

    def create_history(
        self, policy: Policy, y: np.ndarray | None, attention: bool, space: Space | None = None
    ) -> TrialHistory:
        """For a new search with labels `y`. Without `attention`, cluster features are dropped."""
        known_labels = prepare_labels(self.graph, y)

        def evaluate_trial(params: Params) -> Evaluation:
            groups, (summary, state, *_) = self.evaluate_params(policy.paper_columns > 0, **params)
            if not attention:
                state = state._replace(cluster_features=state.cluster_features[:0])
            return Evaluation(summary, state, *(x.compare_groups(groups) for x in known_labels))

        def evaluate_trials(batch: list[Params]) -> list[Evaluation]:
            return [*map(evaluate_trial, batch)]

        n_labels = len(known_labels[0].classes)
        return TrialHistory(space or self.space, policy, evaluate_trials, n_labels)
