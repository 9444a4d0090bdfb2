"""The outputs of a command. All are validated before the work, and published after all of it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import click

from dask_dbscan._cli.methods import format_flag
from dask_dbscan._cli.options import Options
from dask_dbscan._io.destination import Destination
from dask_dbscan._io.errors import OutputExistsError
from dask_dbscan._io.inputs import InputFile
from dask_dbscan._io.locations import Location
from dask_dbscan._io.output_directory import OutputDirectory
from dask_dbscan._io.writing import validate_output
from dask_dbscan._utils.optional_imports import import_optional


class Outputs(NamedTuple):
    labels: Destination | None
    summary: Destination | None
    report: Destination | None

    @classmethod
    def validate(cls, options: Options, files: Sequence[InputFile]) -> Outputs:
        labels = summary = report = None
        if options.output is not None:
            labels = validate_output(options.output, files, options.overwrite)
        if options.summary is not None:
            from dask_dbscan._report.summary_files import validate_summary_output

            summary = validate_summary_output(
                options.summary, files, options.overwrite, options.hull
            )
        if options.report is not None:
            if not options.report.lower().endswith((".html", ".htm")):
                raise click.BadParameter("name a file that ends in .html.", param_hint="--report")
            import_optional("matplotlib", "plot")
            report = Destination.validate(options.report, files, options.overwrite)
        if options.save_model is not None:
            from dask_dbscan._persistence.model_directory import validate_model_path

            if validate_model_path(options.save_model) and not options.overwrite:
                raise OutputExistsError(f"{options.save_model} exists. Choose another model path.")
        _validate_distinct_paths(options, labels)
        return cls(labels, summary, report)

    @contextmanager
    def publish_together(self, scratch_directory: Path) -> Iterator[Outputs]:
        """Yield temporary outputs, and publish them only if the whole block succeeds."""
        with ExitStack() as stack:
            yield Outputs(
                *(item and _stage_output(item, scratch_directory, stack) for item in self)
            )


def get_output_paths(options: Options) -> dict[str, str | None]:
    """The path of each output, by the name of its option."""
    return {name: getattr(options, name) for name in ("output", "summary", "report", "save_model")}


def _stage_output(
    destination: Destination, scratch_directory: Path, stack: ExitStack
) -> Destination:
    """A temporary equivalent of `destination`, which is published when `stack` closes."""
    path = stack.enter_context(destination.write_atomically(scratch_directory))
    if not isinstance(destination, OutputDirectory):
        return Destination(Location.from_path(path), overwrite=False)
    files = {
        name: Destination(Location.from_path(path / name), False) for name in destination.files
    }
    return OutputDirectory(Location.from_path(path), False, files)


def _validate_distinct_paths(options: Options, labels: Destination | None) -> None:
    """No output may equal or contain another, except that an output directory may contain them."""
    paths = get_output_paths(options)
    locations = {name: [Location.from_path(path)] for name, path in paths.items() if path}
    if isinstance(labels, OutputDirectory):
        locations["output"] = [file.location for file in labels.files.values()]
    for name, other_name in combinations(locations, 2):
        for first, second in product(locations[name], locations[other_name]):
            a, b = first.real_path, second.real_path
            if first.is_local == second.is_local and (a.is_relative_to(b) or b.is_relative_to(a)):
                raise click.UsageError(
                    f"{format_flag(name)} {paths[name]} and {format_flag(other_name)} "
                    f"{paths[other_name]} overlap. Give each its own path."
                )
