"""The stored forms of a policy: the file of `save_policy`, and the plain state in a pickle.

The keys in this module are part of those formats, and must not be renamed.
"""

import os
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from dask_dbscan._persistence.migrations.search import migrate_policy_arrays
from dask_dbscan._search.agent import ActorCritic, Transition
from dask_dbscan._search.features import N_GLOBAL_FEATURES, State
from dask_dbscan._search.networks import MLP, Batch, Encoder
from dask_dbscan._search.policy import Policy
from dask_dbscan._search.proposals import ProposalModel
from dask_dbscan._utils.atomic_writes import write_atomically

FORMAT_VERSION = 2
PRETRAINED_PATH = Path(__file__).with_name("pretrained.npz")

type Arrays = dict[str, np.ndarray]


class PolicyState(TypedDict):
    """A policy in a pickle. The keys of the three mappings are those of the policy file."""

    arrays: Arrays
    targets: Arrays  # the weights of the target networks
    moments: dict[str, Arrays]  # the optimizers' state of each weight
    update_counts: list[int]  # per agent
    replay_buffers: list[list[tuple]]  # (state, mask, action, reward, next state, next mask, done)
    recent_batches: list[list[np.ndarray]]  # (global features, cluster features, mask, ARI)


def _name_tensors(prefix: str, mlps: dict[str, MLP], encoder: Encoder | None) -> dict[str, Tensor]:
    if encoder:
        mlps = {
            "encoder.overall": encoder.global_mlp,
            "encoder.cluster": encoder.cluster_mlp,
            "encoder.relevance": encoder.attention,
            **mlps,
        }
    return {
        f"{prefix}.{name}.{kind}{index}": tensor
        for name, mlp in mlps.items()
        for index, layer in enumerate(mlp.layers)
        for kind, tensor in zip(("weight", "bias"), layer, strict=True)
    }


def _name_agent_tensors(index: int, network: ActorCritic) -> dict[str, Tensor]:
    mlps = {"actor": network.actor, "critic1": network.critic1, "critic2": network.critic2}
    return _name_tensors(f"agent{index}", mlps, network.encoder)


def _name_policy_tensors(policy: Policy) -> dict[str, Tensor]:
    tensors = _name_tensors("judge", {"head": policy.score_model.head}, policy.score_model.encoder)
    if model := policy.proposal_model:
        mlps = {"state": model.feature_mlp, "round": model.trial_mlp, "head": model.head}
        tensors |= _name_tensors("scout", mlps, None)
    for index, agent in enumerate(policy.agents):
        tensors |= _name_agent_tensors(index, agent.network)
    return tensors


def _export_tensors(tensors: Mapping[str, Tensor]) -> Arrays:
    return {key: tensor.detach().numpy() for key, tensor in tensors.items()}


def _import_tensors(tensors: Mapping[str, Tensor], arrays: Arrays) -> None:
    for key, tensor in tensors.items():
        if arrays[key].shape != tensor.shape:
            raise ValueError(f"{key} has shape {arrays[key].shape}; expected {tensor.shape}.")
        tensor.detach().numpy()[...] = arrays[key]


def _export_policy(policy: Policy) -> Arrays:
    return _export_tensors(_name_policy_tensors(policy)) | {
        "format_version": np.array(FORMAT_VERSION),
        "paper_columns": np.array(policy.paper_columns),
        "openings": np.array(policy.initial_positions, np.int64).reshape(-1, 2),
    }


def _import_policy(arrays: Arrays) -> Policy:
    rng = np.random.default_rng(0)  # every weight is overwritten
    policy = Policy(rng, int(arrays["paper_columns"]))
    policy.is_trained = True
    policy.initial_positions = [(x, y) for x, y in arrays["openings"].tolist()]
    if any(key.startswith("scout.") for key in arrays):
        policy.proposal_model = ProposalModel(rng, N_GLOBAL_FEATURES)
    _import_tensors(_name_policy_tensors(policy), arrays)
    return policy


def save_policy(policy: Policy, path: str | os.PathLike[str]) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **_export_policy(policy))


def _read_arrays(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


_read_cached_arrays = cache(_read_arrays)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    try:
        arrays = (_read_cached_arrays if path == PRETRAINED_PATH else _read_arrays)(Path(path))
        if (version := int(arrays["format_version"])) <= FORMAT_VERSION:
            return _import_policy(migrate_policy_arrays(arrays, version))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is not a policy file, or is corrupt. Write one with DRLSearch.save_policy."
        ) from error
    raise ValueError(
        f"{path} has format_version={version}, but this release reads up to {FORMAT_VERSION}. "
        "Upgrade dask_dbscan."
    )


def _get_optimizers(policy: Policy) -> list[torch.optim.Optimizer]:
    """Only those that have been used, because creating the first takes a second of imports."""
    optimizers = [agent.optimizer for agent in policy.agents if agent.update_count]
    return [*optimizers, policy.score_optimizer] if policy.recent_batches else optimizers


def _name_target_tensors(policy: Policy) -> dict[str, Tensor]:
    targets = {index: item.target for index, item in enumerate(policy.agents) if item.update_count}
    return dict(item for pair in targets.items() for item in _name_agent_tensors(*pair).items())


def encode_policy(policy: Policy) -> PolicyState:
    """The file's arrays plus the training state, so that `partial_fit` continues identically."""
    keys = {tensor: key for key, tensor in _name_policy_tensors(policy).items()}
    moments = (item for optimizer in _get_optimizers(policy) for item in optimizer.state.items())
    return {
        "arrays": _export_policy(policy),
        "targets": _export_tensors(_name_target_tensors(policy)),
        "moments": {keys[tensor]: _export_tensors(values) for tensor, values in moments},
        "update_counts": [agent.update_count for agent in policy.agents],
        "replay_buffers": [
            [((*step[0],), *step[1:4], (*step[4],), *step[5:]) for step in agent.replay_buffer]
            for agent in policy.agents
        ],
        "recent_batches": [[x.numpy() for x in (*batch, y)] for batch, y in policy.recent_batches],
    }


def decode_policy(state: PolicyState) -> Policy:
    policy = _import_policy(state["arrays"])
    for index, agent in enumerate(policy.agents):
        agent.update_count = state["update_counts"][index]
        for before, mask, action, reward, after, next_mask, done in state["replay_buffers"][index]:
            step = Transition(State(*before), mask, action, reward, State(*after), next_mask, done)
            agent.replay_buffer.append(step)
    for *batch, targets in state["recent_batches"]:
        policy.recent_batches.append((Batch(*map(torch.tensor, batch)), torch.tensor(targets)))
    _import_tensors(_name_target_tensors(policy), state["targets"])
    keys = {tensor: key for key, tensor in _name_policy_tensors(policy).items()}
    for optimizer in _get_optimizers(policy):
        for tensor in optimizer.param_groups[0]["params"]:
            moments = state["moments"].get(keys[tensor], {})
            optimizer.state[tensor] = {name: torch.tensor(array) for name, array in moments.items()}
    return policy
