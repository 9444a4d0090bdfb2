"""Writes the results of a fit or a prediction, and describes them."""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import dask_dbscan
from dask_dbscan._cli.job import Job
from dask_dbscan._cli.methods import Estimator
from dask_dbscan._cli.neighborhoods import get_boxsize
from dask_dbscan._cli.options import Options
from dask_dbscan._cli.outputs import get_output_paths
from dask_dbscan._io.crs import CRS
from dask_dbscan._io.destination import Destination
from dask_dbscan._io.points import Points
from dask_dbscan._io.writing import write_labels
from dask_dbscan._utils.progress import Progress
from dask_dbscan._utils.types import ColumnLike, RowValues
from dask_dbscan._utils.validation import is_dask

if TYPE_CHECKING:
    from dask_dbscan._algorithms.keys.encoding import RowKeys


@dataclass
class Results:
    job: Job
    points: Points
    crs: CRS | None  # of points.X
    labels: RowValues
    parameters: Mapping[str, object]  # of the clusterer
    keys: RowKeys
    aggregate_columns: Mapping[Hashable, ColumnLike]
    estimator: Estimator | None = None  # for the report

    def write_outputs(self, save_model: Callable[[], object] | None = None) -> None:
        """Write every output, or none. `save_model` publishes at once, so it is the last step."""
        progress = Progress(self.points.execution.verbose)
        with self.job.outputs.publish_together(self.job.scratch_directory) as outputs:
            if outputs.labels:
                write_labels(outputs.labels, self.points, self.labels, self.job.scratch_directory)
            if outputs.summary:
                with progress.track_phase("Summarizing"):
                    self._write_summary(outputs.summary)
            if outputs.report:
                with progress.track_phase("Drawing the report"):
                    self._write_report(outputs.report)
            if save_model:
                with progress.track_phase("Saving the model"):
                    save_model()

    def _write_summary(self, destination: Destination) -> None:
        from dask_dbscan._report.summary_files import write_summary

        job, points = self.job, self.points
        write_summary(
            destination,
            points.X,
            self.labels,
            columns=get_feature_names(points),
            metric=str(self.parameters.get("metric", "euclidean")),
            boxsize=get_boxsize(self.parameters),
            hull=job.options.hull,
            aggregate=dict(job.aggregates.items()),
            aggregate_columns=self.aggregate_columns,
            crs=self.crs and self.crs.definition,
            scratch_directory=job.scratch_directory,
        )

    def _write_report(self, destination: Destination) -> None:
        with destination.write_atomically(self.job.scratch_directory) as path:
            dask_dbscan.write_report(
                path,
                self.points.X,
                self.labels,
                estimator=self.estimator,
                columns=get_feature_names(self.points),
                groups=self.keys.groups,
                times=self.keys.times,
                title=self.job.table.name,
                command=_get_reproducible_command(self.job.options),
            )

    def describe_rows(self, subject: str) -> tuple[list[str], dict[str, object]]:
        """The lines and the JSON fields that count the rows. The first starts with `subject`."""
        table, points = self.job.table, self.points
        noise_count = np.equal(self.labels, -1).sum()  # lazy for a Dask array or Series
        n_noise = int(noise_count.compute() if is_dask(noise_count) else noise_count)
        fields: dict[str, object] = {
            "columns": points.columns,
            "n_rows": table.row_count,
            "n_noise": n_noise,
            "n_missing": points.missing_row_count,
            "n_excluded": points.excluded_row_count,
            **get_output_paths(self.job.options),
            "label_column": table.label_column,
            "notes": table.notes,
        }
        lines = [
            f"{subject}{format_count(n_noise, 'noise row')} "
            f"({n_noise / max(table.row_count, 1):.1%}) in {format_count(table.row_count, 'row')}."
        ]
        for cause, count in (
            ("Incomplete", points.missing_row_count),
            ("Excluded by --where", points.excluded_row_count),
        ):
            if count:
                lines.append(f"{cause}, and kept without a label: {format_count(count, 'row')}.")
        return lines, fields

    def describe_outputs(self) -> list[str]:
        options, column = self.job.options, self.job.table.label_column
        lines = [f"Wrote {path}" for path in get_output_paths(options).values() if path]
        if options.output and column != "cluster" and not options.previous_labels:
            return [f"The input's cluster column is kept; the new one is {column}.", *lines]
        return lines


def read_aggregate_columns(job: Job, points: Points) -> dict[Hashable, ColumnLike]:
    """Read the columns of --aggregate, and check that its functions apply to their types."""
    if not job.aggregates:
        return {}
    from dask_dbscan._report.aggregates import validate_aggregate

    frame = points.read_frame(list(job.aggregates))
    columns: dict[Hashable, ColumnLike] = {name: frame[name] for name in job.aggregates}
    dtypes: dict[Hashable, object] = {name: frame[name].dtype for name in job.aggregates}
    try:
        validate_aggregate(dict(job.aggregates.items()), dtypes)
    except ValueError as error:
        raise ValueError(f"--aggregate: {error}") from None
    return columns


def get_feature_names(points: Points) -> list[str]:
    """A name for each column of `points.X`. The axes of the only geometry are x, y and z."""
    axes = points.table.geometry_axes
    if (
        len({axes.get(name, ("",))[0] for name in points.columns}) == 1
        and points.columns[0] in axes
    ):
        return [name.rpartition(".")[2] for name in points.columns]
    return [
        name if width == 1 else f"{name}[{index}]"
        for name, width in zip(points.columns, points.reader.widths, strict=True)
        for index in range(width)
    ]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _get_reproducible_command(options: Options) -> list[str]:
    """Omit a scheduler file and its worker count, which are invalid after the batch job."""
    command, remaining = ["dask-dbscan"], iter(options.console.arguments)
    omitted = ("--scheduler", "--workers") if os.path.isfile(options.scheduler or "") else ()
    for argument in remaining:
        if argument in omitted:
            next(remaining, None)
        elif argument.partition("=")[0] not in omitted:
            command.append(argument)
    return command
