"""Train the policy that ships with the package, on generated data only.

    python -m training.pretrain [--output dask_dbscan/_search/pretrained.npz] [--cache DIRECTORY]

It scores a grid of trials on each data set against the true labels; fits the score model, the
initial positions and the proposal model to those grids; and trains the agents on further data sets.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch.nn.functional import binary_cross_entropy
from tqdm import tqdm

from dask_dbscan._search.agent import Transition
from dask_dbscan._search.features import MAX_CLUSTERS, N_GLOBAL_FEATURES
from dask_dbscan._search.history import TrialHistory
from dask_dbscan._search.layers import SearchLayer
from dask_dbscan._search.networks import Batch, collate_states, compute_ranking_loss
from dask_dbscan._search.policy import MAX_INITIAL_POSITIONS, Policy
from dask_dbscan._search.proposals import GRID, ProposalModel
from dask_dbscan._search.search_loop import Episode, SearchLoop, compute_rewards
from dask_dbscan._search.serialization import PRETRAINED_PATH, save_policy
from dask_dbscan._search.spaces import Position
from training.datasets import draw_log_uniform, generate_dataset
from training.scaling import standardize_encoder, standardize_inputs
from training.tasks import TrainingTask

GRID_DATASETS, SCORE_EPOCHS, DATASETS_PER_STEP, TRIALS_PER_DATASET = 7000, 80, 16, 32
PROPOSAL_STEPS, PROPOSAL_BATCH_SIZE = 8000, 64
AGENT_DATASETS, SEARCHES_PER_DATASET, UPDATES_PER_DATASET, AGENT_BATCH_SIZE = 3000, 3, 4, 256
WARM_UP_DATASETS, COUNTERFACTUAL_STEPS = 60, 10
BATCH_KEYS = ("global_features", "cluster_features", "cluster_mask")

type Grids = dict[str, torch.Tensor]  # the first two axes are (data set, position of GRID)


def evaluate_grid(seed: int) -> dict[str, np.ndarray]:
    """The state and the true quality at every position of `GRID`, on one data set."""
    task = TrainingTask(*generate_dataset(seed))
    settings = [task.space.get_params(position) for position in GRID]
    evaluations = [task.evaluate_params(False, **params)[1] for params in settings]
    ari = np.array([task.compute_accuracy(params).ari for params in settings]).clip(min=0)
    # A single cluster is penalized, since its ARI comes from labeling a class as noise.
    quality = ari * [1.0 if item.summary.n_clusters > 1 else 0.85 for item in evaluations]
    batch = collate_states([evaluation.state for evaluation in evaluations])
    padding = ((0, 0), (0, MAX_CLUSTERS - batch.cluster_mask.shape[1]), (0, 0))
    return {
        "global_features": batch.global_features.numpy(),
        "cluster_features": np.pad(batch.cluster_features.numpy(), padding),
        "cluster_mask": np.pad(batch.cluster_mask.numpy(), padding),
        "quality": quality.astype(np.float32),
        "has_structure": np.array(task.classes.max() > 0, np.float32),
    }


def load_grid(cache_directory: Path | None, seed: int) -> dict[str, np.ndarray]:
    if cache_directory is None:
        return evaluate_grid(seed)
    if not (path := cache_directory / f"{seed}.npz").exists():
        np.savez(path, allow_pickle=False, **evaluate_grid(seed))
    return dict(np.load(path))


def load_grids(seeds: range, cache_directory: Path | None) -> Grids:
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(load_grid, cache_directory), seeds, chunksize=20)
        grids = list(tqdm(results, "grids", len(seeds), mininterval=10))
    return {key: torch.from_numpy(np.stack([grid[key] for grid in grids])) for key in grids[0]}


def train_score_model(policy: Policy, grids: Grids, rng: Generator) -> None:
    n_datasets, shape = len(grids["quality"]), (DATASETS_PER_STEP, TRIALS_PER_DATASET)
    n_steps = SCORE_EPOCHS * n_datasets // DATASETS_PER_STEP
    optimizer = torch.optim.AdamW(policy.score_model.parameters(), weight_decay=0.15, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=n_steps)
    for _ in tqdm(range(n_steps), "score model", mininterval=10):
        datasets = torch.from_numpy(rng.integers(n_datasets, size=(DATASETS_PER_STEP, 1)))
        trials = torch.from_numpy(rng.integers(len(GRID), size=shape))
        batch = Batch(*(grids[key][datasets, trials].flatten(0, 1) for key in BATCH_KEYS))
        predictions, probability = policy.score_model(batch).T.reshape(2, *shape)
        has_structure = grids["has_structure"][datasets].expand_as(probability)
        loss = compute_ranking_loss(predictions, grids["quality"][datasets, trials])
        optimizer.zero_grad()
        (loss + 0.1 * binary_cross_entropy(probability, has_structure)).backward()
        optimizer.step()
        schedule.step()
    policy.is_trained = True


def choose_initial_positions(quality: np.ndarray) -> list[Position]:
    """The positions whose best result has the minimum mean squared regret."""
    regrets = (quality.max(axis=1, keepdims=True) - quality) ** 2
    pairs = combinations(range(len(GRID)), MAX_INITIAL_POSITIONS)
    return [GRID[i] for i in min(pairs, key=lambda pair: regrets[:, pair].min(axis=1).mean())]


def train_proposal_model(
    model: ProposalModel, initial_positions: list[Position], grids: Grids, rng: Generator
) -> None:
    """Follow the model's own proposals, and fit it to the true gain at each position."""
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=PROPOSAL_STEPS)
    positions, size = torch.tensor(GRID), PROPOSAL_BATCH_SIZE
    for step in tqdm(range(PROPOSAL_STEPS), "proposal model", mininterval=10):
        datasets = torch.from_numpy(rng.integers(len(grids["quality"]), size=(size, 1)))
        quality, loss = grids["quality"][datasets[:, 0]], torch.zeros(())
        # On a stream, a search starts at the previous block's result, which can be any position.
        trials = torch.from_numpy(rng.integers(len(GRID), size=(size, MAX_INITIAL_POSITIONS)))
        trials[: size * 3 // 4] = torch.tensor([*map(GRID.index, initial_positions)])
        for _ in range(1 + step % 5):
            observed = quality.gather(1, trials)
            predicted = model(
                grids["global_features"][datasets, trials], positions[trials], observed
            )
            gain = (quality - observed.amax(1, keepdim=True)).relu()
            loss = loss + binary_cross_entropy(predicted, gain)
            perturbed = predicted.detach() * torch.from_numpy(rng.lognormal(0, 0.3, gain.shape))
            trials = torch.cat([trials, perturbed.scatter(1, trials, -1).topk(2).indices], 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


class CounterfactualLoop(SearchLoop):
    """A search that also records the rewards of first steps that it does not take."""

    def __init__(self, history: TrialHistory, max_trials: int, rng: Generator) -> None:
        super().__init__(history, max_trials, rng)
        self.extra = TrialHistory(self.space, self.policy, history.evaluator, history.n_labels)
        self.is_training, self.noise_scale = False, draw_log_uniform(rng, 0.005, 0.05)

    def start_episodes(self, layer: SearchLayer) -> list[Episode]:
        episodes, count = super().start_episodes(layer), COUNTERFACTUAL_STEPS
        selected = episodes[:count] + episodes[count :: count // 2]
        self.extra.run_trials([item.destination for item in selected], layer.index, len(selected))
        for episode in selected:
            score, [start] = self.extra[episode.destination].score, episode.observations
            [reward] = compute_rewards(
                *np.array([[score], [self.history.best_trial.score]])
            ).tolist()
            layer.agent.replay_buffer.append(
                Transition(*start[2:], episode.actions[0], reward, *start[2:], done=True)
            )
        return episodes


def collect_transitions(policy: Policy, seed: int, attention: bool, rng: Generator) -> None:
    """Fill the replay buffers from searches of one data set: short and long, labeled or not."""
    task = TrainingTask(*generate_dataset(seed))
    learned = policy.initial_positions, policy.proposal_model
    for index in range(SEARCHES_PER_DATASET):
        is_labeled = rng.random(len(task.classes)) < draw_log_uniform(rng, 0.05, 0.5)
        y = np.where(is_labeled, task.classes, -1) if index % 3 else None
        # Random initial positions train the agents to recover from a poor start.
        policy.initial_positions, policy.proposal_model = (
            learned if rng.random() < 0.7 else ([], None)
        )
        history = task.create_history(policy, y, attention)
        CounterfactualLoop(history, int(rng.choice([10, 16, 30])), rng).find_best_trial()
    policy.initial_positions, policy.proposal_model = learned


def train_agents(policy: Policy, seeds: range, attention: bool, rng: Generator) -> None:
    for agent in policy.agents:
        agent.replay_buffer = []  # unbounded
    for seed in seeds[:WARM_UP_DATASETS]:
        collect_transitions(policy, seed, attention, rng)
    with ExitStack() as stack:
        for agent in policy.agents:
            examples = collate_states([transition.state for transition in agent.replay_buffer])
            stack.enter_context(standardize_encoder(agent.network.encoder, examples))
        for index, seed in enumerate(tqdm(seeds[WARM_UP_DATASETS:], "agents", mininterval=10)):
            collect_transitions(policy, seed, attention, rng)
            for agent in policy.agents:
                agent.optimizer.param_groups[0]["lr"] = 1.5e-3 * (1 - index / len(seeds))
                for _ in range(UPDATES_PER_DATASET):
                    agent.update_networks(rng, AGENT_BATCH_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=PRETRAINED_PATH)
    parser.add_argument("--cache", type=Path, help="a directory for the first stage's grids")
    parser.add_argument("--no-attention", dest="attention", action="store_false")
    options = parser.parse_args()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    policy = Policy(rng)
    grids = load_grids(range(GRID_DATASETS), options.cache)
    grids["cluster_mask"] *= options.attention
    examples = Batch(*(grids[key][:500].flatten(0, 1) for key in BATCH_KEYS))
    with standardize_encoder(policy.score_model.encoder, examples):
        train_score_model(policy, grids, rng)
    policy.initial_positions = choose_initial_positions(grids["quality"].numpy())
    policy.proposal_model = ProposalModel(rng, N_GLOBAL_FEATURES)
    with standardize_inputs(policy.proposal_model.feature_mlp, examples.global_features):
        train_proposal_model(policy.proposal_model, policy.initial_positions, grids, rng)
    train_agents(
        policy, range(GRID_DATASETS, GRID_DATASETS + AGENT_DATASETS), options.attention, rng
    )
    save_policy(policy, options.output)


if __name__ == "__main__":
    main()
