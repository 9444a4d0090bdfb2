"""One layer of the search: the destinations of its moves, and its agent's observations."""

from typing import NamedTuple

import numpy as np

from dask_dbscan._search.features import State
from dask_dbscan._search.history import TrialHistory
from dask_dbscan._search.spaces import Position

MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
LEFT, RIGHT, DOWN, UP, STOP = range(5)


class Observation(NamedTuple):
    position: Position
    destinations: list[Position]  # of the four moves
    state: State
    action_mask: np.ndarray  # true for STOP, and for moves to positions without a trial


class SearchLayer:
    def __init__(self, history: TrialHistory, index: int, center: Position) -> None:
        self.history, self.index, self.step = history, index, history.space.steps[index]
        self.agent = history.policy.agents[index]
        self.low, self.high = history.space.get_bounds(index, center)

    def __contains__(self, position: Position) -> bool:
        return position == self._clip_position(*position)

    def apply_move(self, position: Position, move: int) -> Position:
        (x, y), (x_steps, y_steps) = position, MOVES[move]
        return x + x_steps * self.step[0], y + y_steps * self.step[1]

    def find_destination(self, position: Position, move: int) -> Position:
        """Apply `move` within the bounds (equation 6), skipping positions with equal parameters."""
        moved = self._clip_position(*self.apply_move(position, move))
        if moved != position and self.history.get_key(moved) == self.history.get_key(position):
            return self.find_destination(moved, move)
        return moved

    def observe_positions(self, positions: list[Position]) -> list[Observation]:
        """The observation at each of `positions`, which must have trials (equations 1 and 2)."""
        history, points = self.history, np.array(positions)
        evaluations = [history[position].evaluation for position in positions]
        global_features, cluster_features = zip(*(item.state for item in evaluations), strict=True)
        destinations = [[self.find_destination(p, move) for move in range(STOP)] for p in positions]
        masks = np.array([[*(end not in history for end in ends), True] for ends in destinations])
        margins = np.stack([points - self.low, self.high - points], axis=2).reshape(-1, STOP)
        margins = np.where(margins > 0, np.minimum(margins / np.repeat(self.step, 2), 4) / 4, -1)
        columns = [points / history.space.max_position, margins, global_features]
        if not history.policy.paper_columns:
            scores = np.array([history[position].score for position in positions])
            regrets = _compress_scores(history.best_trial.score - scores)
            agreements = np.array([item.propagated_agreement for item in evaluations])
            columns += [
                np.column_stack([np.full(len(points), history.has_labels), scores, regrets]),
                _compress_scores(1 - agreements) * history.has_labels,
                *self._interpolate_trials(np.array(destinations), scores),
            ]
        states = map(State, np.hstack(columns, dtype="f4"), cluster_features, strict=True)
        return list(map(Observation, positions, destinations, states, masks, strict=True))

    def _interpolate_trials(self, destinations: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        """Per destination: the proximity of completed trials, and their mean gain over `scores`."""
        trials = self.history.trials
        offsets = (destinations[:, :, None] - [trial.position for trial in trials]) / self.step
        weights = (1 + np.square(offsets).sum(axis=3)) ** -2
        gains = weights @ [trial.score for trial in trials] / weights.sum(axis=2) - scores[:, None]
        return [weights.max(axis=2), _compress_scores(gains)]

    def _clip_position(self, x: int, y: int) -> Position:
        return min(max(x, self.low[0]), self.high[0]), min(max(y, self.low[1]), self.high[1])


def _compress_scores(differences: np.ndarray) -> np.ndarray:
    """A symmetric logarithm: near the best score, small differences are significant."""
    return np.arcsinh(differences / 0.02) / 3
