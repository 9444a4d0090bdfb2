"""TD3 (Fujimoto, van Hoof and Meger, 2018) for discrete actions, independent of clustering.

The actor gives each action a probability and a critic gives each a value, so the value of the
actor's output is their dot product, which has the gradient that TD3 follows.
"""

from collections import deque
from collections.abc import MutableSequence
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dask_dbscan._search.features import State
from dask_dbscan._search.networks import HIDDEN_SIZE, MLP, Encoder, collate_states

N_ACTIONS = 5
DISCOUNT = 0.1
LEARNING_RATE, TAU, POLICY_DELAY = 3e-4, 0.005, 2
TARGET_NOISE, NOISE_CLIP = 0.2, 0.5
ENTROPY_WEIGHT = 0.01  # in reward units; without it the actor's softmax saturates


class Transition(NamedTuple):
    state: State
    action_mask: np.ndarray
    action: int
    reward: float
    next_state: State
    next_action_mask: np.ndarray
    done: bool


class ActorCritic(nn.Module):
    def __init__(self, rng: np.random.Generator, global_size: int, cluster_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(rng, global_size, cluster_size)
        self.actor, self.critic1, self.critic2 = (
            MLP(rng, Encoder.OUTPUT_SIZE, HIDDEN_SIZE, HIDDEN_SIZE, N_ACTIONS) for _ in range(3)
        )
        # With initial values near 0, the trials' scores decide where episodes start.
        for parameter in (*self.critic1.layers[-1], *self.critic2.layers[-1]):
            parameter.detach().mul_(0.01)


def _mask_logits(logits: Tensor, action_masks: tuple[np.ndarray, ...]) -> Tensor:
    return logits.masked_fill(torch.from_numpy(~np.array(action_masks)), -1e4)


class Agent:
    def __init__(self, rng: np.random.Generator, global_size: int, cluster_size: int) -> None:
        self.network = ActorCritic(rng, global_size, cluster_size)
        self.replay_buffer: MutableSequence[Transition] = deque(maxlen=5000)
        self.update_count = 0

    @cached_property
    def target(self) -> ActorCritic:
        return deepcopy(self.network).requires_grad_(False)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        parameters = self.network.parameters()
        return torch.optim.AdamW(parameters, LEARNING_RATE, weight_decay=0.1, fused=True)

    @torch.no_grad()
    def predict_logits(self, states: list[State]) -> np.ndarray:
        """The actor's logits in reward units, of shape (n_states, N_ACTIONS)."""
        encoded = self.network.encoder(collate_states(states))
        return ENTROPY_WEIGHT * self.network.actor(encoded).numpy()

    @torch.no_grad()
    def predict_values(self, states: list[State]) -> np.ndarray:
        """The mean of the critics' action values, of shape (n_states, N_ACTIONS)."""
        encoded = self.network.encoder(collate_states(states))
        return (self.network.critic1(encoded) + self.network.critic2(encoded)).numpy() / 2

    def update_networks(self, rng: np.random.Generator, batch_size: int = 16) -> None:
        """One step on the critics' loss (equation 11) and, delayed, on the actor's (12)."""
        network, target, buffer = self.network, self.target, self.replay_buffer
        batch = [buffer[index] for index in rng.integers(len(buffer), size=batch_size)]
        states, masks, actions, rewards, next_states, next_masks, done = zip(*batch, strict=True)
        noise = rng.normal(0, TARGET_NOISE, (batch_size, N_ACTIONS)).astype(np.float32)
        encoded = target.encoder(collate_states(next_states))
        next_logits = target.actor(encoded) + torch.from_numpy(noise).clip(-NOISE_CLIP, NOISE_CLIP)
        min_values = torch.minimum(target.critic1(encoded), target.critic2(encoded))
        next_values = (_mask_logits(next_logits, next_masks).softmax(1) * min_values).sum(1)
        returns = torch.tensor(rewards) + DISCOUNT * next_values * ~torch.tensor(done)

        encoded = network.encoder(collate_states(states))
        values = torch.stack([network.critic1(encoded), network.critic2(encoded)])
        loss = (values[:, torch.arange(batch_size), list(actions)] - returns).square().mean(1).sum()
        self.update_count += 1
        if updates_actor := self.update_count % POLICY_DELAY == 0:
            log_probabilities = _mask_logits(network.actor(encoded.detach()), masks).log_softmax(1)
            soft_values = values[0].detach() - ENTROPY_WEIGHT * log_probabilities
            loss = loss - (log_probabilities.exp() * soft_values).sum(1).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if updates_actor:
            for average, current in zip(target.parameters(), network.parameters(), strict=True):
                average.lerp_(current.detach(), TAU)
