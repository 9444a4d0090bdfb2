"""Network components. NumPy draws the initial weights, so torch's global seed is not used."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from dask_dbscan._search.features import State

EMBEDDING_SIZE, HIDDEN_SIZE = 32, 64


@cache
def _find_openmp_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Run torch serially in the calling thread: idle workers would spin during the trials.

    These two limits are per thread, whereas `torch.set_num_threads` affects every later thread.
    """
    torch.get_num_threads()  # torch overwrites the limits at its first call in each thread
    # torch links MKL statically, if at all, so threadpoolctl does not detect it.
    set_mkl_threads = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", int)
    mkl_threads = set_mkl_threads(1)
    try:
        with _find_openmp_libraries().limit(limits=1):
            yield
    finally:
        set_mkl_threads(mkl_threads)


class Batch(NamedTuple):
    global_features: Tensor
    cluster_features: Tensor
    cluster_mask: Tensor  # 1 for a cluster, 0 for padding


def collate_states(states: Sequence[State]) -> Batch:
    shape = len(states), max(1, *(len(state.cluster_features) for state in states))
    cluster_features = np.zeros((*shape, states[0].cluster_features.shape[1]), np.float32)
    cluster_mask = np.zeros((*shape, 1), np.float32)
    for index, (_, features) in enumerate(states):
        cluster_features[index, : len(features)] = features
        cluster_mask[index, : len(features)] = 1
    global_features = np.array([state.global_features for state in states], np.float32)
    return Batch(*map(torch.from_numpy, (global_features, cluster_features, cluster_mask)))


class MLP(nn.Module):
    """Fully connected layers of the given `sizes`, with ReLU between them."""

    def __init__(self, rng: np.random.Generator, *sizes: int) -> None:
        super().__init__()
        self.layers = []
        for index, (n_inputs, n_outputs) in enumerate(pairwise(sizes)):
            values = rng.uniform(-1, 1, (n_outputs, n_inputs)).astype(np.float32) / n_inputs**0.5
            weight, bias = map(nn.Parameter, (torch.from_numpy(values), torch.zeros(n_outputs)))
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
            self.layers.append((weight, bias))

    def forward(self, values: Tensor) -> Tensor:
        for index, (weight, bias) in enumerate(self.layers):
            values = nn.functional.linear(values.relu() if index else values, weight, bias)
        return values


class Encoder(nn.Module):
    """Fuses the global features with those of any number of clusters (equations 3 and 4)."""

    OUTPUT_SIZE = HIDDEN_SIZE + EMBEDDING_SIZE

    def __init__(self, rng: np.random.Generator, global_size: int, cluster_size: int) -> None:
        super().__init__()
        self.global_mlp = MLP(rng, global_size, HIDDEN_SIZE)
        self.cluster_mlp = MLP(rng, cluster_size, EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.attention = MLP(rng, self.OUTPUT_SIZE, 1)

    def forward(self, batch: Batch) -> Tensor:
        query = self.global_mlp(batch.global_features)
        clusters = self.cluster_mlp(batch.cluster_features)
        pairs = torch.cat([query[:, None].expand(-1, clusters.shape[1], -1), clusters], 2)
        # The offset of 1 prevents a dead ReLU, which would permanently mask every cluster.
        weights = (1 + self.attention(pairs)).relu() * batch.cluster_mask
        pooled = (weights * clusters).sum(1) / (weights.sum(1) + 1e-3)
        return torch.cat([query, pooled], 1).relu()


class ScoreModel(nn.Module):
    """Predicts, without labels, a trial's ARI and the probability that the data has clusters."""

    def __init__(self, rng: np.random.Generator, global_size: int, cluster_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(rng, global_size, cluster_size)
        self.head = MLP(rng, Encoder.OUTPUT_SIZE, 2 * HIDDEN_SIZE, HIDDEN_SIZE, 2)

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.encoder(batch)).sigmoid()


def compute_ranking_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Squared error plus the regret of a soft argmax. The last axis holds one data set's trials."""
    selected = (torch.softmax(30 * predictions, -1) * targets).sum(-1)
    return (predictions - targets).square().mean() * 4 + (targets.amax(-1) - selected).mean()
