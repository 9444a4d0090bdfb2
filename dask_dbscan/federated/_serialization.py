"""Plans, uploads and models as versioned JSON documents.

A document is untrusted input: reading it executes no code and validates every value that is used.
The keys are the file format. A plan is identified by the checksum of its content as it was read.
"""

import hashlib
import json
import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dask_dbscan.federated._grid import MAX_CELLS, Grid
from dask_dbscan.federated._model import Model
from dask_dbscan.federated._plan import Plan
from dask_dbscan.federated._points import Upload, WeightedPoints
from dask_dbscan.federated._settings import LocalClusterer, Settings, validate_bounds

type Content = Mapping[str, Any]  # parsed JSON; `open_document` translates type errors

VERSION = 1
_SETTINGS_KEYS = (
    *("n_features", "n_clusters", "privacy_budget", "bounds", "mechanism", "aggregator", "local"),
    *("sensitivity", "seed"),
)


class Federation(NamedTuple):
    """The content of a plan file."""

    plan: Plan
    columns: list[str]
    parties: list[str]
    checksum: str


def serialize_plan(plan: Plan, columns: Sequence[str], parties: Sequence[str]) -> str:
    """Create a federation. The grid is stored, so that every release uses the same one."""
    settings, local = plan.settings, None
    if settings.local is not None:
        # Defaults are omitted, since some are not valid JSON.
        defaults, parameters = type(settings.local)().get_params(), settings.local.get_params()
        changed = {name: value for name, value in parameters.items() if value != defaults[name]}
        local = {"name": type(settings.local).__name__, "parameters": changed}
    content = {
        "nonce": secrets.token_hex(16),  # distinguishes federations with equal settings
        "columns": columns,
        "parties": parties,
        "settings": {key: getattr(settings, key) for key in _SETTINGS_KEYS} | {"local": local},
        "expected_rows": plan.expected_rows,
        "clusters_locally": plan.clusters_locally,
        "grid": plan.grid and {"shape": plan.grid.shape, "projection": plan.grid.projection},
    }
    return serialize_document("plan", content)


def read_plan(path: Path) -> Federation:
    with open_document(path, "plan") as content:
        stored = {key: content["settings"][key] for key in _SETTINGS_KEYS}
        stored["bounds"] = validate_bounds(stored["bounds"], stored["n_features"])
        if local := stored["local"]:
            stored["local"] = create_local_clusterer(local["name"], local["parameters"])
        settings = Settings(**stored)
        grid = None if content["grid"] is None else _parse_grid(content["grid"], settings)
        clusters_locally = bool(content["clusters_locally"])
        _require(grid is not None if settings.needs_grid else clusters_locally, "it has no grid")
        columns, parties = list(map(str, content["columns"])), list(map(str, content["parties"]))
        _require(len(columns) == settings.n_features, "its columns do not match n_features")
        plan = Plan(settings, content["expected_rows"], grid, clusters_locally)
        return Federation(plan, columns, parties, _compute_checksum(content))


def create_local_clusterer(class_name: str, parameters: Content) -> LocalClusterer:
    from dask_dbscan._estimators.adaptive import AdaptiveDBSCAN
    from dask_dbscan._estimators.dbscan import DBSCAN
    from dask_dbscan._estimators.kddbscan import KDDBSCAN

    classes = {"AdaptiveDBSCAN": AdaptiveDBSCAN, "KDDBSCAN": KDDBSCAN, "DBSCAN": DBSCAN}
    _require(class_name in classes, "its local clusterer is unknown")
    return classes[class_name](**parameters)


def serialize_upload(federation: Federation, party: str, upload: Upload) -> str:
    if isinstance(upload, WeightedPoints):
        arrays = {"positions": upload.positions, "weights": upload.weights}
    else:
        arrays = {"counts": upload}
    return serialize_document("upload", {"plan": federation.checksum, "party": party, **arrays})


def read_upload(path: Path, federation: Federation) -> tuple[str, Upload]:
    """Return the name of the party and its upload."""
    plan = federation.plan
    with open_document(path, "upload", federation) as content:
        party = content["party"]
        _require(party in federation.parties, "its party is not in the plan")
        if plan.grid is not None and not plan.clusters_locally:
            return party, _parse_array(content, "counts", np.int64, plan.grid.cell_count)
        weights = _parse_array(content, "weights", np.float64, len(content["weights"]))
        _require(len(weights) <= plan.max_points and all(weights > 0), "its weights are invalid")
        shape = len(weights), plan.settings.n_features
        return party, WeightedPoints(
            _parse_array(content, "positions", np.float64, *shape), weights
        )


def serialize_model(federation: Federation, model: Model, parties: Sequence[str]) -> str:
    loss = federation.plan.settings.privacy_loss
    content = {
        "plan": federation.checksum,
        "parties": sorted(parties),
        "privacy_spent": loss if math.isfinite(loss) else None,
        "centres": model.centers,
        "cell_labels": model.cell_labels,
    }
    return serialize_document("model", content)


def read_model(path: Path, federation: Federation) -> Model:
    settings, grid = federation.plan.settings, federation.plan.grid
    with open_document(path, "model", federation) as content:
        n_clusters = len(content["centres"])
        _require(n_clusters > 0, "it has no clusters")
        centers = _parse_array(content, "centres", np.float64, n_clusters, settings.n_features)
        if grid is None or settings.aggregator != "connect":
            return Model(centers)
        labels = _parse_array(content, "cell_labels", np.int64, grid.cell_count)
        _require(labels.min() >= -1 and labels.max() < n_clusters, "a label is out of range")
        return Model(centers, grid, labels)


def serialize_document(kind: str, content: Content) -> str:
    content = json.loads(json.dumps(content, default=lambda array: array.tolist(), allow_nan=False))
    checksum = _compute_checksum(content)
    header = {"format": f"dask-dbscan {kind}", "version": VERSION, "sha256": checksum}
    # Only a plan is indented: the parties review it.
    return json.dumps({**header, "content": content}, indent=2 if kind == "plan" else None) + "\n"


@contextmanager
def open_document(path: Path, kind: str, federation: Federation | None = None) -> Iterator[Content]:
    """Yield the verified content of a document. An error in the block reports it as damaged."""
    message = f"{path} is damaged or is not a federation {kind} file"
    hint = "Request another copy from its sender."
    try:
        document = json.loads(path.read_bytes())
        format_name, version = document["format"], document["version"]
    except ValueError, KeyError, TypeError, RecursionError:
        raise ValueError(f"{message}. {hint}") from None
    if format_name != f"dask-dbscan {kind}":
        raise ValueError(f"{path} is a {format_name!r} file, where the {kind} file is needed.")
    if version != VERSION:
        raise ValueError(
            f"{path} has format version {version!r}, and this release reads version {VERSION}. "
            "Upgrade dask_dbscan."
        )
    try:
        content = document["content"]
        _require(_compute_checksum(content) == document["sha256"], "its checksum does not match")
        if federation is None or content["plan"] == federation.checksum:
            yield content
            return
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise ValueError(f"{message}: {str(error).rstrip('.')}. {hint}") from None
    raise ValueError(f"{path} was made for another plan. Use the plan that it was made with.")


def _compute_checksum(content: Content) -> str:
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _parse_array(content: Content, key: str, dtype: type, *shape: int) -> np.ndarray:
    array = np.array(content[key]) if len(content[key]) else np.empty((0, *shape[1:]), dtype)
    kinds, limit = ("i", 2**48) if dtype is np.int64 else ("if", 1e150)  # sums cannot overflow
    _require(array.shape == shape, f"{key} has the wrong length")
    _require(array.dtype.kind in kinds, f"{key} has the wrong type")
    _require(((-limit < array) & (array < limit)).all(), f"{key} is out of range")
    return array.astype(dtype)


def _parse_grid(content: Content, settings: Settings) -> Grid:
    if settings.bounds is None:
        raise ValueError("it has no bounds")
    shape = tuple(_parse_array(content, "shape", np.int64, len(content["shape"])).tolist())
    _require(min(shape) >= 1 and math.prod(shape) <= MAX_CELLS, "its grid is out of range")
    projection = None
    if content["projection"] is None:
        _require(len(shape) == settings.n_features, "its grid does not match its columns")
    else:
        _require(set(shape) == {2}, "its grid does not match its projection")
        projection = _parse_array(
            content, "projection", np.float64, settings.n_features, len(shape)
        )
    return Grid(settings.bounds[0], settings.bounds[1], shape, projection)
