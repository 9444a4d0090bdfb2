"""Proposes start positions for the episodes, which only optimize locally."""

import numpy as np
import torch
from torch import Tensor, nn

from dask_dbscan._search.networks import HIDDEN_SIZE, MLP
from dask_dbscan._search.spaces import Position, Space
from dask_dbscan._search.trials import Trial

GRID = [(x, y) for x in range(2, 49, 4) for y in range(0, 13, 2)]
_IS_ADJACENT = (np.abs(np.array(GRID)[:, None] - GRID) <= (4, 2)).all(axis=2)


class ProposalModel(nn.Module):
    """Predicts the gain in ARI at each position of `GRID` from the completed trials."""

    def __init__(self, rng: np.random.Generator, global_size: int) -> None:
        super().__init__()
        self.feature_mlp = MLP(rng, global_size, HIDDEN_SIZE // 4)  # narrow, against overfitting
        self.trial_mlp = MLP(rng, HIDDEN_SIZE // 4 + 4, HIDDEN_SIZE, HIDDEN_SIZE)
        self.head = MLP(rng, 2 * HIDDEN_SIZE + 1, 2 * HIDDEN_SIZE, len(GRID))

    def forward(self, features: Tensor, positions: Tensor, ari: Tensor) -> Tensor:
        """The first two axes of each argument are (search, trial)."""
        best_ari = ari.amax(1, keepdim=True)
        coordinates = 4 * positions / torch.tensor(Space.max_position) - 2
        scores = torch.stack([2 * ari, 4 * (best_ari - ari)], 2)
        trials = self.trial_mlp(torch.cat([self.feature_mlp(features), coordinates, scores], 2))
        return (self.head(torch.cat([trials.mean(1), trials.amax(1), best_ari], 1)) - 4).sigmoid()

    @torch.no_grad()
    def propose_positions(self, trials: list[Trial]) -> list[Position]:
        """New positions by descending predicted gain, no two of them adjacent."""
        features = [trial.evaluation.state.global_features for trial in trials]
        positions, ari = [trial.position for trial in trials], [trial.ari for trial in trials]
        inputs = (torch.from_numpy(np.array([x], np.float32)) for x in (features, positions, ari))
        is_available = np.array([position not in positions for position in GRID])
        proposals = []
        for index in np.argsort(-self(*inputs)[0].numpy(), kind="stable"):
            if is_available[index]:
                proposals.append(GRID[index])
                is_available &= ~_IS_ADJACENT[index]
        return proposals
