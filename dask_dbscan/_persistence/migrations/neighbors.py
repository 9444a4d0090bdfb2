"""Converts the released pickles of DBSCAN and KDDBSCAN."""

import numpy as np

from dask_dbscan._persistence.migrations.records import Record
from dask_dbscan._spatial.metrics import Weighted, resolve_metric


def convert_state(state: dict[str, object]) -> dict[str, object]:
    space, core_labels, cores = (state.pop(k, None) for k in ("_space", "_core_labels", "_anchors"))
    state |= {"min_cluster_size": None, "boxsize": None} | (
        {"time_eps": None} if "eps" in state else {}
    )
    if not isinstance(space, Record):  # The estimator is not fitted.
        return state
    metric = space.metric
    parameters = metric.parameters if type(metric).__name__ == "General" else {"p": metric.power}
    model = {"metric": metric.name, "metric_params": parameters, "radius": space.eps}
    if isinstance(cores, dict):  # KDDBSCAN
        radii, current_metric = cores["reach"], resolve_metric(metric.name, None, parameters)
        if isinstance(current_metric, Weighted):  # Those releases did not reduce its distances.
            radii = np.fromiter(map(current_metric.reduce, radii), np.float64)
        model |= {"labels": cores["label"], "reduced_radii": radii}
        model |= {"points": cores.get("point"), "columns": cores.get("column")}
    else:
        indices = state["core_sample_indices_"]
        model["labels"] = state["labels_"] if core_labels is None else core_labels
        model["label_indices"] = indices if core_labels is None else None
        if metric.name == "precomputed":
            model |= {"points": None, "columns": indices}
    return {**state, "model": model}
