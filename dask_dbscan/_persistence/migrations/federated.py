"""Converts the attributes of a released FederatedDBSCAN."""

import numpy as np

from dask_dbscan._persistence.migrations.records import Record


def convert_state(state: dict[str, object]) -> dict[str, object]:
    model = state.get("_model")
    if not isinstance(model, Record):
        return state
    arrays = {"centers": model.centres}
    if model.cell_labels is not None:
        arrays["bounds"] = np.stack([model.grid.low, model.grid.high])
        arrays["cell_labels"] = model.cell_labels.reshape(model.grid.shape)
    return {**state, "_model": arrays}
