"""The learned parts of a search."""

from collections import deque
from functools import cached_property

import numpy as np
import torch

from dask_dbscan._search.agent import Agent
from dask_dbscan._search.features import N_CLUSTER_FEATURES, N_GLOBAL_FEATURES
from dask_dbscan._search.networks import Batch, ScoreModel, collate_states, compute_ranking_loss
from dask_dbscan._search.proposals import ProposalModel
from dask_dbscan._search.spaces import N_LAYERS, Position
from dask_dbscan._search.trials import Evaluation, Trial

N_POSITION_FEATURES, N_PROGRESS_FEATURES = 6, 15  # added by `SearchLayer.observe_positions`
MAX_INITIAL_POSITIONS = 2
FINE_TUNING_EPOCHS, FINE_TUNING_BATCHES = 6, 4


class Policy:
    """An agent per layer, a score model, a proposal model, and the positions to evaluate first.

    With `paper_columns` above 0 the state is the paper's, which holds coordinates: the policy
    applies only to data with that number of columns, and the score model is unused.
    """

    def __init__(self, rng: np.random.Generator, paper_columns: int = 0) -> None:
        self.paper_columns = paper_columns
        global_size = 1 if paper_columns else N_PROGRESS_FEATURES + N_GLOBAL_FEATURES
        cluster_size = paper_columns + 2 if paper_columns else N_CLUSTER_FEATURES
        self.agents = [
            Agent(rng, N_POSITION_FEATURES + global_size, cluster_size) for _ in range(N_LAYERS)
        ]
        self.score_model = ScoreModel(rng, N_GLOBAL_FEATURES, N_CLUSTER_FEATURES)
        self.proposal_model: ProposalModel | None = None  # created only by pre-training
        self.is_trained = False
        self.initial_positions: list[Position] = []
        self.recent_batches: deque[tuple[Batch, torch.Tensor]] = deque(maxlen=FINE_TUNING_BATCHES)

    @property
    def predicts_scores(self) -> bool:
        return self.is_trained and not self.paper_columns

    @cached_property
    def score_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.score_model.parameters(), 5e-4, fused=True)

    @torch.no_grad()
    def predict_scores(self, evaluations: list[Evaluation]) -> np.ndarray:
        """Per evaluation: the predicted ARI, and the probability that the data has clusters."""
        if not self.predicts_scores:
            return np.tile([0.0, 1.0], (len(evaluations), 1))
        batch = collate_states([evaluation.state for evaluation in evaluations])
        return self.score_model(batch).numpy().astype(float)

    def fine_tune(self, trials: list[Trial], best_position: Position) -> None:
        """After a labeled search: start the next at `best_position`, and fit the score model."""
        self.is_trained = True
        if self.paper_columns:
            return
        positions = dict.fromkeys([best_position, *self.initial_positions])
        self.initial_positions = list(positions)[:MAX_INITIAL_POSITIONS]
        ari = [max(trial.evaluation.agreement.ari, 0.0) for trial in trials]
        states = [trial.evaluation.state for trial in trials]
        self.recent_batches.append((collate_states(states), torch.tensor(ari)))
        for batch, targets in list(self.recent_batches) * FINE_TUNING_EPOCHS:
            predictions, structure_probability = self.score_model(batch).T
            loss = compute_ranking_loss(predictions, targets)
            self.score_optimizer.zero_grad()
            (loss + (1 - structure_probability).square().mean()).backward()
            self.score_optimizer.step()
