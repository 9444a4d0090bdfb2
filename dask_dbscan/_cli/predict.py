"""One prediction with a saved model, and the description of the input that a model stores."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click
import numpy as np

from dask_dbscan._algorithms.keys.encoding import NO_KEYS, RowKeys
from dask_dbscan._cli.job import Job, create_execution_options, open_job
from dask_dbscan._cli.methods import format_flag
from dask_dbscan._cli.options import Options
from dask_dbscan._cli.results import Results, get_feature_names, read_aggregate_columns
from dask_dbscan._io.columns import list_candidate_columns
from dask_dbscan._io.crs import CRS, DEFAULT_CRS
from dask_dbscan._io.errors import NoRowsError, format_names
from dask_dbscan._io.points import Points
from dask_dbscan._io.table import Table, find_matching_columns
from dask_dbscan._persistence.model_directory import Metadata
from dask_dbscan._persistence.saved_models import SavedModel, read_model
from dask_dbscan._spatial.coordinates import find_latitude_longitude
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import RowValues
from dask_dbscan._utils.validation import is_dask

if TYPE_CHECKING:
    from pyproj import Transformer

_METADATA_VERSION = 1


def describe_input(job: Job, points: Points) -> Metadata:
    """What `run_prediction` needs to read other files as the fit read its own."""
    return {
        "command_version": _METADATA_VERSION,
        "columns": [*points.columns],
        "group_by": [*job.columns.get("group_by", [])],
        "time_column": [*job.columns.get("time_column", [])],
    }


def run_prediction(options: Options, path: str, key_columns: Mapping[str, list[str]]) -> None:
    """Label the input with the model at `path`. `key_columns` override those of the model."""
    model = read_model(path)
    if model.metadata.get("command_version", _METADATA_VERSION) != _METADATA_VERSION:
        raise ValueError(f"{path} was saved by a newer dask-dbscan. Upgrade to read it.")
    with open_job(options, _choose_key_columns(model, key_columns), allow_empty=True) as job:
        points, crs = _read_points(job, model)
        aggregate_columns = read_aggregate_columns(job, points)
        labels = _predict_labels(job, model, points)
        results = Results(job, points, crs, labels, model.parameters, NO_KEYS, aggregate_columns)
        lines, fields = results.describe_rows("")
        results.write_outputs()
        options.console.print_result(lines + results.describe_outputs(), {"model": path} | fields)


def _get_stored_names(model: SavedModel, key: str) -> list[str]:
    names = model.metadata.get(key)
    return [str(name) for name in names] if isinstance(names, list) else []


def _choose_key_columns(model: SavedModel, given: Mapping[str, list[str]]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for key, is_fitted in (("group_by", model.has_groups), ("time_column", model.has_times)):
        flag, stored = format_flag(key), _get_stored_names(model, key)
        names = given.get(key) or stored
        if names and not is_fitted:
            raise click.UsageError(f"The model was fitted without {flag}. Omit it.")
        if is_fitted and not names:
            raise click.UsageError(f"The model does not name its key columns. Give {flag}.")
        if names and len(names) != (count := len(stored) or 1):
            raise click.UsageError(f"{flag} needs {count} column(s) for this model.")
        columns |= {key: names} if names else {}
    return columns


def _read_points(job: Job, model: SavedModel) -> tuple[Points, CRS | None]:
    """Read the model's coordinates, and transform them to its CRS. Also returns their CRS."""
    table = job.table
    fitted = _get_stored_names(model, "columns") or model.feature_names or []
    requested = job.options.columns or _find_fitted_columns(table, model, fitted)
    candidates = list_candidate_columns(table, requested)
    source, target = table.get_crs(candidates), CRS.parse(model.crs) if model.crs else None
    if source and not (target or source.is_geographic) and model.is_spherical:
        target = CRS.parse(DEFAULT_CRS)
    if source and target and not source.is_equivalent(target):
        points = job.read_points(candidates[1::-1] if model.is_spherical else requested)
        job.options.console.print_note(f"Transforming {source.identifier} to {target.identifier}.")
        points = _transform_points(points, source, target)
    else:
        points = job.read_points(requested, model.is_spherical)
        if target and not source:
            job.options.console.print_note(f"Assuming the model's CRS, {target.identifier}.")
    if points.reader.width != model.n_features:
        raise ValueError(
            f"The model has {model.n_features} coordinates, but {format_names(points.columns)} "
            f"hold {points.reader.width}. Name one for each with --columns, in the model's order."
        )
    return points, target or source


def _transform_points(points: Points, source: CRS, target: CRS) -> Points:
    if sorted(names := get_feature_names(points)) != ["x", "y"] or points.integer_columns:
        raise ValueError(
            f"{points.table.name} has the CRS {source.identifier}, but the model has "
            f"{target.identifier}, and only x and y can be transformed. Save the points in the "
            "CRS of the model."
        )
    pyproj, X = import_optional("pyproj", "geo"), points.X
    transformer = pyproj.Transformer.from_crs(
        source.to_pyproj(), target.to_pyproj(), always_xy=True
    )
    transform = partial(_transform_rows, transformer, 1 if names[0] == "x" else -1)
    X = X.map_blocks(transform, meta=np.empty((0, 2))) if is_dask(X) else transform(X)
    return replace(points, X=X)


def _transform_rows(transformer: Transformer, step: int, rows: np.ndarray) -> np.ndarray:
    """`step` is 1 for the columns x and y, and -1 for y and x."""
    return np.column_stack(transformer.transform(*rows.T[::step])[::step])


def _predict_labels(job: Job, model: SavedModel, points: Points) -> RowValues:
    if not any(points.row_counts):  # The key columns of such a file may have any type.
        if job.outputs.summary:
            raise NoRowsError(f"No row of {job.table.name} is left to summarize. Omit --summary.")
        return np.empty(0, np.int64)
    keys = RowKeys(
        points.read_groups(as_text=not model.has_integer_groups) if model.has_groups else None,
        points.read_times() if model.has_times else None,
    )
    # The command reads the latitude first, but a fit in Python may have had it second.
    is_swapped = model.is_spherical and find_latitude_longitude(model.feature_names or ()) == (1, 0)
    X = points.X[:, ::-1] if is_swapped else points.X
    return model.predict(X, create_execution_options(job.options, X), keys)


def _find_fitted_columns(table: Table, model: SavedModel, fitted: list[str]) -> list[str] | None:
    """The names of the model's columns in `table`, or None for its default columns."""
    if fitted and all(find_matching_columns(name, table.column_names) for name in fitted):
        return fitted
    if not fitted or model.is_spherical:
        return None
    # The axes of a geometry may be those of another geometry column, or plain columns.
    axes = {name.rpartition(".")[2]: name for name in (*table.schema.names, *table.geometry_axes)}
    names = [axes.get(name.rpartition(".")[2], "") for name in fitted]
    if not all(names):
        raise ValueError(
            f"The model was fitted on {format_names(fitted)}, but {table.name} has "
            f"{format_names(table.column_names)}. Name one for each with --columns, in that order."
        )
    return names
