"""The completed trials of one search. No parameter setting is evaluated twice."""

from collections.abc import Iterable

import numpy as np

from dask_dbscan._search.policy import Policy
from dask_dbscan._search.spaces import FixedSpace, PaperSpace, Position, Space
from dask_dbscan._search.trials import Evaluation, Evaluator, Trial

MIN_SIGNIFICANT_LABELS = 20  # with fewer, agreement cannot be distinguished from chance
PRIOR_WEIGHT = 10  # of the predicted ARI in a score, as an equivalent number of labels
STRUCTURE_THRESHOLD = 0.45  # on the predicted probability that the data has clusters

type Key = tuple[tuple[str, float], ...]


class TrialHistory:
    def __init__(self, space: Space, policy: Policy, evaluator: Evaluator, n_labels: int) -> None:
        self.space, self.policy, self.evaluator = space, policy, evaluator
        self.n_labels, self.has_labels = n_labels, n_labels > 0
        self.has_scores = self.has_labels or policy.predicts_scores
        self._trials: dict[Key, Trial] = {}
        self._keys: dict[Position, Key] = {}

    def __len__(self) -> int:
        return len(self._trials)

    def __contains__(self, position: Position) -> bool:
        return self.get_key(position) in self._trials

    def __getitem__(self, position: Position) -> Trial:
        return self._trials[self.get_key(position)]

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    @property
    def best_trial(self) -> Trial:
        return max(self._trials.values(), key=lambda trial: trial.score)

    @property
    def has_structure(self) -> bool:
        """Whether agreement with the labels exceeds chance, or the policy predicts clusters."""
        if self.n_labels >= MIN_SIGNIFICANT_LABELS:
            return self.best_trial.evaluation.agreement.ari > 0.005 + 4 / self.n_labels
        if isinstance(self.space, FixedSpace):
            return self.best_trial.evaluation.summary.n_clusters > 1
        probabilities = [trial.structure_probability for trial in self.trials if trial.layer == 0]
        return self.has_labels or bool(np.mean(probabilities) > STRUCTURE_THRESHOLD)

    def get_key(self, position: Position) -> Key:
        """Positions with equal parameters have equal keys."""
        if position not in self._keys:
            self._keys[position] = tuple(self.space.get_params(position).items())
        return self._keys[position]

    def run_trials(self, positions: Iterable[Position], layer: int, max_trials: int) -> None:
        """Evaluate, as one batch, the first `max_trials` of `positions` that are new."""
        batch: dict[Key, Position] = {}
        for position in positions:
            if len(batch) < max_trials and position not in self:
                batch.setdefault(self.get_key(position), position)
        if not batch:
            return
        evaluations = self.evaluator([dict(key) for key in batch])
        predictions = self.policy.predict_scores(evaluations)
        for key, result, (ari, probability) in zip(batch, evaluations, predictions, strict=True):
            score = self._compute_score(result, ari)
            ari = max(result.propagated_agreement.ari, 0) if self.has_labels else ari
            self._trials[key] = Trial(batch[key], dict(key), layer, result, score, ari, probability)

    def _compute_score(self, evaluation: Evaluation, predicted_ari: float) -> float:
        if not self.has_labels:
            return float(predicted_ari)
        if isinstance(self.space, PaperSpace):
            return evaluation.agreement.nmi  # equation 7
        # Sparse labels alone do not detect errors on the rows between them.
        agreement = (evaluation.agreement.score + evaluation.propagated_agreement.score) / 2
        weight = self.policy.predicts_scores * PRIOR_WEIGHT / (PRIOR_WEIGHT + self.n_labels)
        return float((1 - weight) * agreement + weight * predicted_ari)
