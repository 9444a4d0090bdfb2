"""Networks train on standardized inputs, and are stored so that they take unscaled ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dask_dbscan._search.networks import MLP, Batch, Encoder


@contextmanager
def standardize_inputs(mlp: MLP, examples: Tensor) -> Iterator[None]:
    """Scale the inputs of `mlp` within the block, and then fold that into its first layer."""
    mean, scale = examples.mean(0), examples.std(0) + 0.02
    with mlp.register_forward_pre_hook(lambda _, inputs: (inputs[0] - mean) / scale):
        yield
    weight, bias = mlp.layers[0]
    with torch.no_grad():
        weight /= scale
        bias -= weight @ mean


@contextmanager
def standardize_encoder(encoder: Encoder, examples: Batch) -> Iterator[None]:
    # Padding is used only in the ablation without attention, which masks every cluster.
    mask = (examples.cluster_mask[..., 0] > 0) | ~examples.cluster_mask.any()
    with (
        standardize_inputs(encoder.global_mlp, examples.global_features),
        standardize_inputs(encoder.cluster_mlp, examples.cluster_features[mask]),
    ):
        yield
