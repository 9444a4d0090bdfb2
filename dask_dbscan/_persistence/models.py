"""A `CoreModel` as plain state with explicit keys."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NotRequired, TypedDict, cast

import numpy as np

from dask_dbscan._algorithms.keys.encoding import KeyEncoding
from dask_dbscan._algorithms.result import CoreModel, Vector
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.metrics import General, Spherical, Weighted, resolve_metric
from dask_dbscan._spatial.norms import KeyWindow
from dask_dbscan._spatial.periodic import Periods
from dask_dbscan._utils.types import MetricLike, Rows

if TYPE_CHECKING:
    import dask.array as da


class ModelState(TypedDict):
    metric: MetricLike
    metric_params: Mapping[str, object]
    radius: float | None
    labels: Vector
    points: NotRequired[Rows | da.Array | None]
    latitude_axis: NotRequired[int]
    reduced_radii: NotRequired[Vector | None]
    columns: NotRequired[Vector | None]
    label_indices: NotRequired[np.ndarray | None]
    origin: NotRequired[np.ndarray | None]
    periods: NotRequired[Periods]
    has_groups: NotRequired[bool]
    group_values: NotRequired[np.ndarray | None]
    time_kind: NotRequired[str | None]
    time_window: NotRequired[tuple[float, tuple[float, float] | None] | None]
    has_time_residual: NotRequired[bool]


def encode_core_model(attributes: dict[str, object]) -> dict[str, object]:
    """Replace an estimator's attribute "_model", if it has one, with the plain state "model"."""
    if isinstance(model := attributes.pop("_model", None), CoreModel):
        attributes["model"] = state = _encode_model(model)
        if model.points is not None and model.points is attributes.get("components_"):
            del state["points"]  # Computes a Dask array only once.
    return attributes


def _encode_model(model: CoreModel) -> ModelState:
    metric, keys = model.geometry.metric, model.key_encoding
    return ModelState(
        metric=metric.name,
        metric_params=metric.parameters
        if isinstance(metric, General | Weighted)
        else {"p": metric.power},
        latitude_axis=metric.latitude_axis if isinstance(metric, Spherical) else 0,
        radius=model.radius,
        points=model.points,
        labels=model.labels,
        reduced_radii=model.reduced_radii,
        columns=model.columns,
        label_indices=model.label_indices,
        origin=model.origin,
        periods=model.geometry.boxsize,
        has_groups=keys.has_groups,
        group_values=keys.group_values,
        time_kind=keys.time_kind,
        time_window=keys.time_window and (keys.time_window.width, keys.time_window.residual),
        has_time_residual=keys.has_time_residual,
    )


def decode_core_model(attributes: Mapping[str, object]) -> CoreModel | None:
    """The model that `encode_core_model` stored in `attributes`, if any."""
    if not isinstance(stored := attributes.get("model"), dict):
        return None
    state = cast(ModelState, {"points": attributes.get("components_"), **stored})
    metric = resolve_metric(state["metric"], None, state["metric_params"])
    if isinstance(metric, Spherical):
        metric = replace(metric, latitude_axis=state.get("latitude_axis", 0))
    window = state.get("time_window")
    keys = KeyEncoding(
        state.get("has_groups", False),
        state.get("group_values"),
        state.get("time_kind"),
        window and KeyWindow(*window),
        state.get("has_time_residual", False),
    )
    return CoreModel(
        keys.apply_to(Geometry(metric, state.get("periods"))),
        state["radius"],
        state.get("points"),
        state["labels"],
        state.get("reduced_radii"),
        state.get("columns"),
        state.get("label_indices"),
        state.get("origin"),
        keys,
    )
