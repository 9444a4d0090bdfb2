"""The server's result, with which each client labels its rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dask_dbscan._kernels.centers import assign_nearest_centers
from dask_dbscan.federated._grid import Grid

MAX_DISTANCE_RATIO = (
    1e6  # to the extent of the centers; beyond it, squared distances tie or overflow
)


@dataclass(frozen=True, eq=False)
class Model:
    """One center per cluster and, for aggregator="connect", each cell's label or -1."""

    centers: np.ndarray
    grid: Grid | None = None
    cell_labels: np.ndarray | None = None


def label_rows(rows: np.ndarray, model: Model) -> np.ndarray:
    """Return the label of each row's cell, or the index of its nearest center."""
    if model.grid is not None and model.cell_labels is not None:
        return model.cell_labels[model.grid.find_cells(rows)]
    offsets = model.centers - model.centers[0]
    max_distance = min(MAX_DISTANCE_RATIO * np.abs(offsets).max() or np.inf, 1e154)
    labels = np.empty(len(rows), np.int64)
    assign_nearest_centers(rows, model.centers, labels, max_distance**2)
    if labels.min(initial=0) < 0:
        # Minimize |x - c|^2 - |x|^2 = |c|^2 - 2 x.c, divided by max |x| to prevent overflow.
        distant_rows = rows[labels < 0] - model.centers[0]
        scales = np.abs(distant_rows).max(axis=1, keepdims=True)
        scores = (offsets**2).sum(axis=1) / scales - 2 * (distant_rows / scales) @ offsets.T
        labels[labels < 0] = scores.argmin(axis=1)
    return labels


def encode_model(model: Model) -> dict[str, np.ndarray]:
    """Convert a model to the arrays that a pickle stores. Their keys are part of its format."""
    if model.grid is None or model.cell_labels is None:
        return {"centers": model.centers}
    return {
        "centers": model.centers,
        "bounds": np.stack([model.grid.low, model.grid.high]),
        "cell_labels": model.cell_labels.reshape(model.grid.shape),
    }


def decode_model(arrays: Mapping[str, np.ndarray]) -> Model:
    if "cell_labels" not in arrays:
        return Model(arrays["centers"])
    (low, high), labels = arrays["bounds"], arrays["cell_labels"]
    return Model(arrays["centers"], Grid(low, high, labels.shape), labels.ravel())
