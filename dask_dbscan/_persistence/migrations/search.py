"""Converts policy files of format 1, and the DRLSearch pickles of 0.1.0 and 0.2.0."""

import re
from typing import TYPE_CHECKING

import numpy as np

from dask_dbscan._persistence.migrations.records import Record

if TYPE_CHECKING:
    from torch import Tensor

    from dask_dbscan._search.serialization import PolicyState


def migrate_policy_arrays(arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """Critics of format 1 valued the gain on the current position, not on the best score.

    That still ranks the moves, but must not rank start positions, so their output is scaled down.
    """
    keys = filter(re.compile(r".*critic.\.\w+2").fullmatch, arrays) if version == 1 else ()
    return arrays | {key: arrays[key] * 0.01 for key in keys}


def _name_tensors(prefix: str, module: Record) -> dict[str, Tensor]:
    tensors = {f"{prefix}.{name}": tensor for name, tensor in module._parameters.items()}
    for name, child in module._modules.items():
        tensors |= _name_tensors(f"{prefix}.{name}", child)
    return tensors


def _export_tensors(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {key: tensor.detach().numpy() for key, tensor in tensors.items()}


def _convert_policy(policy: Record, version: int) -> PolicyState:
    targets: dict[str, Tensor] = {}
    tensors = _name_tensors("judge", policy.judge)
    tensors |= _name_tensors("scout", policy.scout) if policy.scout else {}
    moments = dict(policy._judge_optimiser.state) if policy.judged_blocks else {}
    for index, agent in enumerate(policy.agents):
        tensors |= _name_tensors(f"agent{index}", agent.network)
        if agent.updates:
            targets |= _name_tensors(f"agent{index}", agent.target)
            moments |= agent.optimiser.state
    arrays = migrate_policy_arrays(_export_tensors(tensors), version)
    arrays["paper_columns"] = np.array(policy.paper_columns)
    arrays["openings"] = np.array(policy.openings, np.int64)
    return {
        "arrays": arrays,
        "targets": migrate_policy_arrays(_export_tensors(targets), version),
        "moments": {key: _export_tensors(moments.get(x, {})) for key, x in tensors.items()},
        "update_counts": [agent.updates for agent in policy.agents],
        "replay_buffers": [list(agent.memory) for agent in policy.agents],
        "recent_batches": [[x.numpy() for x in (*batch, y)] for batch, y in policy.judged_blocks],
    }


def convert_state(state: dict[str, object]) -> dict[str, object]:
    if isinstance(policy := state.pop("_policy", None), Record):
        state["policy_state"] = _convert_policy(policy, 2 if "min_samples" in state else 1)
        state["is_fine_tuned"] = state.pop("_taught", False)
    return {"min_samples": None, **state}  # 0.1.0 did not have this parameter
