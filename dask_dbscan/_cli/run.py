"""One clustering, from the input files to the printed result."""

import json
import math
import shlex
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dask_dbscan._algorithms.base import Algorithm
from dask_dbscan._algorithms.dispatch import run_algorithm
from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._algorithms.result import ClusteringResult
from dask_dbscan._cli.job import Job, create_execution_options, open_job
from dask_dbscan._cli.methods import METHOD_OPTIONS, Clusterer, Method, format_flag
from dask_dbscan._cli.neighborhoods import bind_parameters, choose_metric, validate_metric
from dask_dbscan._cli.options import Options
from dask_dbscan._cli.results import (
    Results,
    format_count,
    get_feature_names,
    read_aggregate_columns,
)
from dask_dbscan._io.columns import list_candidate_columns, warn_if_degrees
from dask_dbscan._io.errors import format_names
from dask_dbscan._io.points import Points
from dask_dbscan._utils.types import ColumnLike, RowValues

if TYPE_CHECKING:
    from dask_dbscan._algorithms.matching import ClusterMatch

# For each option that names a column of values: the argument of the fit, and its reader.
_FIT_ARGUMENTS = {
    "weights": ("sample_weight", Points.read_weights),
    "labels": ("y", Points.read_known_labels),
}
_NOT_PRIVATE_KEYS = ("n_rows", "n_noise", "n_missing", "notes", "warnings")


class _Fit(NamedTuple):
    clusterer: Clusterer
    labels: RowValues
    n_clusters: int
    result: ClusteringResult | None = None  # of an Algorithm, which stores no state


def run_clustering(options: Options, method: Method, seed: int) -> None:
    """Fit `method`, write the outputs, and print the result."""
    with open_job(options, method.columns) as job:
        method, points = _read_input(job, method)
        keys = RowKeys(
            points.read_groups() if "group_by" in job.columns else None,
            points.read_times() if "time_column" in job.columns else None,
        )
        aggregate_columns = read_aggregate_columns(job, points)
        previous_labels = points.read_previous_labels() if options.previous_labels else None
        fit = _fit_points(job, method, method.create_clusterer(options, seed), points, keys)
        match = None if previous_labels is None else _match_ids(points, previous_labels, fit)
        results = Results(
            job,
            points,
            job.table.get_crs(points.columns),
            match.labels if match else fit.labels,
            method.parameters,
            keys,
            aggregate_columns,
            None if isinstance(fit.clusterer, Algorithm) else fit.clusterer,
        )
        lines, fields = _describe_fit(results, method, fit, match)
        results.write_outputs(
            partial(_save_model, results, fit, match) if options.save_model else None
        )
        options.console.print_result(lines + results.describe_outputs(), fields)


def _read_input(job: Job, method: Method) -> tuple[Method, Points]:
    """Read the coordinates, and express the parameters of `method` in their units."""
    table, requested = job.table, job.options.columns
    if table.schema:
        method = choose_metric(method, table, list_candidate_columns(table, requested))
    is_spherical = validate_metric(method).is_spherical
    n_neighbors = method.parameters.get("n_neighbors", 10) if method.name == "kddbscan" else 0
    points = job.read_points(requested, is_spherical, 100 + 32 * int(str(n_neighbors)))
    method = bind_parameters(method, points)
    is_planar = not is_spherical and method.name != "federated"
    eps = method.eps.value if method.eps else 0
    if is_planar and (note := warn_if_degrees(table, points.columns, eps)):
        job.options.console.print_note(note)
    return method, points


def _fit_points(
    job: Job, method: Method, clusterer: Clusterer, points: Points, keys: RowKeys
) -> _Fit:
    arguments = {
        argument: read_column(points, *job.columns[key])
        for key, (argument, read_column) in _FIT_ARGUMENTS.items()
        if key in job.columns
    }
    if isinstance(clusterer, Algorithm):
        execution = create_execution_options(job.options, points.X)
        result = run_algorithm(clusterer, points.X, execution, keys=keys, **arguments)
        return _Fit(clusterer, result.labels, result.n_clusters, result)
    arguments |= {name: values for name, values in keys._asdict().items() if values is not None}
    # Each file is a client. Without privacy each lazy fragment is one, to bound memory.
    is_split = job.options.is_private or (method.name == "federated" and not points.is_lazy)
    clusterer.fit(points.split_by_file() if is_split else points.X, **arguments)
    return _Fit(clusterer, clusterer.labels_, int(clusterer.n_clusters_))


def _match_ids(points: Points, previous_labels: ColumnLike, fit: _Fit) -> ClusterMatch:
    from dask_dbscan._algorithms.matching import match_clusters

    table, min_new_id = points.table, 0
    if sum(points.row_counts) < table.row_count:  # The ids of unlabeled rows are not reused.
        names = [str(table.previous_label_column)]
        max_ids = points.execution.threads.map(
            lambda fragment: np.nanmax(fragment.read_values(names), initial=-1), table.fragments
        )
        min_new_id = int(max(max_ids)) + 1
    return match_clusters(previous_labels, fit.labels, fit.n_clusters, min_new_id)


def _save_model(results: Results, fit: _Fit, match: ClusterMatch | None) -> None:
    from dask_dbscan._cli.predict import describe_input
    from dask_dbscan._persistence.saved_models import describe_result, save_model
    from dask_dbscan._persistence.state import describe_estimator

    job, points = results.job, results.points
    if isinstance(fit.clusterer, Algorithm):
        assert fit.result is not None
        names = get_feature_names(points)
        state = describe_result(fit.clusterer, fit.result, len(names), names)
    else:
        state = describe_estimator(fit.clusterer)
    save_model(
        str(job.options.save_model),
        state,
        metadata=describe_input(job, points),
        crs=results.crs.definition if results.crs else None,
        cluster_ids=match and match.cluster_ids,
    )


def _describe_fit(
    results: Results, method: Method, fit: _Fit, match: ClusterMatch | None
) -> tuple[list[str], dict[str, object]]:
    estimator, n_clusters = results.estimator, fit.n_clusters
    best = getattr(estimator, "best_estimator_", fit.clusterer)
    parameters = {
        name: getattr(best, name)
        for name, option in METHOD_OPTIONS.items()
        if option.role == "parameter" and getattr(best, name, None) is not None
    }
    lines, fields = results.describe_rows(f"{format_count(n_clusters, 'cluster')} and ")
    fields = {"method": method.name, "parameters": parameters, "n_clusters": n_clusters} | fields
    if match:
        fields["changes"] = changes = match.counts._asdict()
        counts = ", ".join(f"{count:,} {change}" for change, count in changes.items())
        lines.append(f"Since the previous labels: {counts}.")
    origin = "Parameters"
    if estimator is not None and method.is_search:
        origin = f"Found in {estimator.n_rounds_} rounds"
        fields["search"] = {
            "n_rounds": estimator.n_rounds_,
            "score": estimator.best_score_,
            "has_structure": estimator.has_structure_,
        }
    lines.append(f"Columns: {format_names(results.points.columns)}")
    lines.append(f"{origin}: {_format_options(method, parameters)}")
    if estimator is not None and method.name == "federated":
        spent, is_private = estimator.privacy_spent_, math.isfinite(estimator.privacy_spent_)
        fields |= {"privacy_spent": spent, "cluster_centers": estimator.cluster_centers_}
        model_keys = [] if is_private else ["columns", "n_clusters", "cluster_centers"]
        fields["not_private"] = [*_NOT_PRIVATE_KEYS, *model_keys, *["changes"] * bool(match)]
        scope = "It covers the centers, not the labels, the row counts or a summary."
        lines.append(f"Privacy spent: {spent:.4g}. {scope}" if is_private else "Privacy: none.")
    elif n_clusters == 0 and "min_cluster_size" in parameters:
        lines.append("No cluster has --min-cluster-size rows. Decrease it.")
    elif n_clusters == 0 and method.name == "dbscan":
        lines.append("No row is core. Increase --eps, decrease --min-samples, or omit both.")
    return lines, fields


def _format_options(method: Method, parameters: Mapping[str, object]) -> str:
    """Every digit is printed, so that these options reproduce the labels."""
    values = ({} if method.name == "dbscan" else {"method": method.name}) | dict(parameters)
    if method.scales:
        del values["metric_params"]
        values["scale"] = [f"{name}={factor}" for name, factor in method.scales.items()]
    arguments = []
    for name, value in values.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        arguments += [format_flag(name), json.dumps(value) if isinstance(value, dict) else text]
    return shlex.join(arguments)
