"""The paper's Algorithm 1: layers of decreasing step size, each searched by its own agent."""

from dataclasses import dataclass, field

import numpy as np

from dask_dbscan._search.agent import Transition
from dask_dbscan._search.history import Key, TrialHistory
from dask_dbscan._search.layers import DOWN, LEFT, STOP, Observation, SearchLayer
from dask_dbscan._search.spaces import N_LAYERS, PaperSpace, Position
from dask_dbscan._search.trials import Trial

MAX_EPISODE_STEPS = 30
FINAL_SCORE_WEIGHT = 0.2  # delta in equation 8
TRIAL_COST = 0.05  # subtracted from the reward of every step
EXPLORATION_NOISE = 0.003  # the scale of the Gumbel noise during training, in reward units
MAX_ITER_NO_CHANGE = 4  # batches of trials without a better score, after which a layer stops
N_START_POSITIONS = 8  # episodes start at one of a layer's best positions
START_SCORE_WEIGHT = 0.3  # of a start position's score, added to its action values


@dataclass
class Episode:
    observations: list[Observation]
    actions: list[int]  # the last is pending
    baselines: list[float] = field(default_factory=list)  # the best score before each step

    @property
    def destination(self) -> Position:
        return self.observations[-1].destinations[self.actions[-1]]


def compute_rewards(scores: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    """Equation 8, given each step's score and the search's best score before that step.

    Only the improvement on `baselines` counts. A search returns its best trial, so a poor one
    loses nothing; an agent that is penalized for it learns to stay on plateaus.
    """
    future_maxima = np.maximum.accumulate(scores[::-1])[::-1]
    future_gain, final_gain = (
        np.log1p(np.maximum(values - baselines, 0) / 0.01) / 3
        for values in (future_maxima, scores[-1])
    )
    return (1 - FINAL_SCORE_WEIGHT) * future_gain + FINAL_SCORE_WEIGHT * final_gain - TRIAL_COST


class SearchLoop:
    """One search. Its trials depend on `rng` and on earlier results, never on the workers."""

    def __init__(self, history: TrialHistory, max_trials: int, rng: np.random.Generator) -> None:
        self.history, self.space, self.policy = history, history.space, history.policy
        self.max_trials, self.rng = max_trials, rng
        self.batch_size = 2 * max(1, min(max_trials // 14, 16))
        self.is_training = history.has_labels
        self.noise_scale = EXPLORATION_NOISE * history.has_labels

    def find_best_trial(self) -> Trial:
        history = self.history
        self.run_initial_trials()
        if not history.has_scores:
            return self._run_greedy_episodes()
        n_initial = len(history)
        for index in range(N_LAYERS):
            budget = n_initial + round((index + 1) / N_LAYERS * (self.max_trials - n_initial))
            self._search_layer(SearchLayer(history, index, history.best_trial.position), budget)
            if not (history.has_labels or history.has_structure):
                # Any partition of such data is spurious, so return a single cluster.
                position = self.space.single_cluster_position
                history.run_trials([position], 1, self.max_trials - len(history))
                return history[position] if position in history else history.best_trial
        return history.best_trial

    def run_initial_trials(self) -> None:
        """Evaluate the policy's initial positions, and then proposed or random ones."""
        history = self.history
        learned, model = self.policy.initial_positions, self.policy.proposal_model
        if isinstance(self.space, PaperSpace):
            history.run_trials([self.space.center], 0, 1)
            return self._escape_plateau()
        budget = round(1.15 * self.max_trials**0.5)
        history.run_trials(learned or [self.space.center], 0, budget)
        for _ in range(budget):
            # A random position is seldom better than a learned one.
            if (count := budget - len(history)) <= 0 or (learned and not model):
                break
            if model:
                history.run_trials(model.propose_positions(history.trials), 0, min(count, 2))
            else:
                positions = self.rng.integers(np.add(self.space.max_position, 1), size=(count, 2))
                history.run_trials([(x, y) for x, y in positions.tolist()], 0, count)

    def _escape_plateau(self) -> None:
        """Scores of 0 give no reward: move left from a single cluster, and down from noise."""
        history, layer = self.history, SearchLayer(self.history, 0, self.space.center)
        while history.has_labels and history.best_trial.score < 1e-9:
            trial = history.trials[-1]
            move = DOWN if trial.evaluation.summary.noise_fraction > 0.5 else LEFT
            if move == DOWN:  # a coarse step can skip the clusters between the two extremes
                layer.step = self.space.steps[1]
            destination = layer.find_destination(trial.position, move)
            if destination in history or len(history) >= self.max_trials:
                return
            history.run_trials([destination], 0, 1)

    def _run_greedy_episodes(self) -> Trial:
        """The paper's testing mode, which needs no scores: one complete episode per layer."""
        position = self.history.trials[0].position
        for index in range(N_LAYERS):
            layer = SearchLayer(self.history, index, position)
            while len(self.history) < self.max_trials:
                [observation] = layer.observe_positions([position])
                if (action := self._select_actions(layer, [observation])[0]) == STOP:
                    break
                position = observation.destinations[action]
                self.history.run_trials([position], index, 1)
        return self.history[position]

    def _search_layer(self, layer: SearchLayer, budget: int) -> None:
        """Advance several episodes in lockstep, so that their next trials form one batch."""
        history, n_iter_no_change = self.history, 0
        episodes: list[Episode] = []
        while n_iter_no_change < MAX_ITER_NO_CHANGE and len(history) < budget:
            batch_size = min(self.batch_size, budget - len(history))
            if not (episodes := self._fill_batch(layer, episodes, batch_size)):
                break
            baseline = history.best_trial.score
            history.run_trials([item.destination for item in episodes], layer.index, batch_size)
            episodes = self._advance_episodes(layer, episodes, baseline)
            n_iter_no_change = 0 if history.best_trial.score > baseline else n_iter_no_change + 1
        for episode in episodes:
            self._finish_episode(layer, episode)

    def _fill_batch(self, layer: SearchLayer, episodes: list[Episode], size: int) -> list[Episode]:
        """Up to `size` episodes with distinct destinations: running ones first, then new ones."""
        batch: dict[Key, Episode] = {}
        for episode in [*episodes, *self.start_episodes(layer)]:
            key = self.history.get_key(episode.destination)
            if len(batch) < size and key not in batch:
                batch[key] = episode
            else:
                self._finish_episode(layer, episode)
        return list(batch.values())

    def start_episodes(self, layer: SearchLayer) -> list[Episode]:
        """An episode for each move from the layer's best positions, by descending action value."""
        trials = [trial for trial in self.history.trials if trial.position in layer]
        trials = sorted(trials, key=lambda trial: trial.score)[::-1][:N_START_POSITIONS]
        observations = layer.observe_positions([trial.position for trial in trials])
        bonuses = [[START_SCORE_WEIGHT * trial.score] for trial in trials]
        order = np.argsort(-(self._estimate_move_values(layer, observations) + bonuses), axis=None)
        starts = ((observations[index // STOP], index % STOP) for index in order.tolist())
        return [Episode([start], [move]) for start, move in starts if start.action_mask[move]]

    def _estimate_move_values(self, layer: SearchLayer, batch: list[Observation]) -> np.ndarray:
        values = layer.agent.predict_values([item.state for item in batch])[:, :STOP]
        return values + self.noise_scale * self.rng.gumbel(size=values.shape)

    def _select_actions(self, layer: SearchLayer, batch: list[Observation]) -> list[int]:
        logits = layer.agent.predict_logits([item.state for item in batch])
        logits += self.noise_scale * self.rng.gumbel(size=logits.shape)
        return np.where([item.action_mask for item in batch], logits, -np.inf).argmax(1).tolist()

    def _advance_episodes(
        self, layer: SearchLayer, episodes: list[Episode], baseline: float
    ) -> list[Episode]:
        """Take each episode's pending action, and return the episodes that go on (equation 9)."""
        observations = layer.observe_positions([episode.destination for episode in episodes])
        actions, running = self._select_actions(layer, observations), []
        for episode, observation, action in zip(episodes, observations, actions, strict=True):
            unclipped = layer.apply_move(episode.observations[-1].position, episode.actions[-1])
            episode.observations.append(observation)
            episode.baselines.append(baseline)
            episode.actions.append(action)
            if action != STOP and unclipped in layer and len(episode.baselines) < MAX_EPISODE_STEPS:
                running.append(episode)
            else:
                self._finish_episode(layer, episode)
        return running

    def _finish_episode(self, layer: SearchLayer, episode: Episode) -> None:
        """Add the completed steps and a final STOP to the replay buffer, and train the agent."""
        if not episode.baselines:
            return
        path = episode.observations
        scores = np.array([self.history[observation.position].score for observation in path[1:]])
        rewards = compute_rewards(scores, np.array(episode.baselines)).tolist()
        steps = zip(path, [*episode.actions[:-1], STOP], [*rewards, 0.0], strict=True)
        for (start, action, reward), end in zip(steps, [*path[1:], path[-1]], strict=True):
            layer.agent.replay_buffer.append(
                Transition(*start[2:], action, reward, *end[2:], done=action == STOP)
            )
        for _ in range(len(rewards) * self.is_training):
            layer.agent.update_networks(self.rng)
