"""``federate``: the four steps of a federation whose parties exchange only files."""

import glob
import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click import option

from dask_dbscan._cli.methods import Method, add_method_options, format_flag
from dask_dbscan._cli.options import (
    LABELS_HELP,
    Options,
    add_input_options,
    parse_names,
    parse_positive,
    pass_options,
)

if TYPE_CHECKING:
    import numpy as np

    from dask_dbscan._cli.job import Job
    from dask_dbscan._execution.row_blocks import RowBlocks
    from dask_dbscan._io.destination import Destination
    from dask_dbscan._io.points import Points

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_LOCAL_CLASS_NAMES = {"adaptive": "AdaptiveDBSCAN", "kddbscan": "KDDBSCAN", "dbscan": "DBSCAN"}
_add_plan_option = option("--plan", "plan_path", type=_FILE, required=True, help="The plan file.")


@click.group(short_help="Cluster together with parties who share no rows.")
def federate() -> None:
    """Cluster together with parties who share no rows and no cluster, only small files.

    \b
    Example:
      dask-dbscan federate plan -o plan.json --parties north,south --columns age,dose \\
          --bounds 0:100,0:50 --n-clusters 3 --expected-rows 5000
      dask-dbscan federate client north.csv --plan plan.json --party north -o north.json
      dask-dbscan federate server north.json south.json --plan plan.json -o model.json
      dask-dbscan federate assign north.csv --plan plan.json --model model.json -o out.csv
    """


@federate.command("plan")
@option("--parties", metavar="A,B", type=parse_names, required=True, help="Their names.")
@option("--columns", "names", metavar="A,B", type=parse_names, required=True, help="Coordinates.")
@add_method_options("federated")
@option("--local", type=click.Choice(_LOCAL_CLASS_NAMES), help="Each party's clusterer.")
@option("--eps", metavar="NUMBER", type=parse_positive, help="The radius of --local dbscan.")
@pass_options("The plan, for every party.")
def write_plan(
    options: Options, parties: list[str], names: list[str], local: str | None, **values: object
) -> None:
    """Step 1: record what the parties agree on. It reads no rows."""
    for flag, items in (("--parties", parties), ("--columns", names)):
        if len({item.casefold() for item in items}) < len(items):
            raise click.BadParameter("give each name once.", param_hint=flag)
    if (local == "dbscan") != bool(eps := values.pop("eps")):
        raise click.UsageError("--local dbscan and --eps require each other.")
    parameters = Method.parse("federated", values).parameters

    from dask_dbscan.federated._estimator import FederatedDBSCAN, create_settings
    from dask_dbscan.federated._plan import Plan, validate_expected_rows
    from dask_dbscan.federated._serialization import create_local_clusterer, serialize_plan

    estimator = FederatedDBSCAN(random_state=secrets.randbits(31)).set_params(**parameters)
    if local:
        estimator.local = create_local_clusterer(
            _LOCAL_CLASS_NAMES[local], {"eps": eps} if eps else {}
        )
    settings = create_settings(estimator, len(names))
    if settings.needs_grid:
        if missing := [name for name in ("expected_rows", "bounds") if name not in parameters]:
            raise click.UsageError(
                f"Give {format_flag(missing[0])}: the grid is built from the public range of the "
                "columns and a public estimate of the parties' total row count."
            )
        validate_expected_rows(settings, len(parties), estimator.expected_rows)
    plan, loss = Plan.create(settings, len(parties), estimator.expected_rows), settings.privacy_loss
    _write_text(_validate_output(options), serialize_plan(plan, names, parties))
    lines = [f"Privacy loss for each row: {_format_loss(loss)}."]
    _print_result(options, lines, "Send it to all parties.", parties=parties, privacy_loss=loss)


@federate.command("client")
@_add_plan_option
@option("--party", metavar="NAME", required=True, help="Your name in the plan.")
@option(
    "--max-loss",
    metavar="NUMBER",
    type=parse_positive,
    default=10.0,
    help="Reject a plan whose true privacy loss is larger. Default: 10. 'inf' accepts any plan.",
)
@option("--reveal-row-count", is_flag=True, help="Accept a plan with --mechanism rows.")
@option(
    "--ledger",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="DASK_DBSCAN_LEDGER",
    show_envvar=True,
    default=lambda: Path(click.get_app_dir("dask-dbscan"), "ledger"),
    help="The directory that records your uploads. Default: in your configuration directory.",
)
@option("--spend-again", is_flag=True, help="Upload although the ledger has related uploads.")
@option("--allow-empty", is_flag=True, help="Do not warn if INPUT has no rows.")
@add_input_options
@pass_options("The upload, for the server.")
def write_upload(
    options: Options,
    plan_path: Path,
    party: str,
    max_loss: float,
    reveal_row_count: bool,
    ledger: Path,
    spend_again: bool,
    allow_empty: bool,
) -> None:
    """Step 2, by each party: turn its rows into one noisy upload.

    Running it again gives the same upload, and spends nothing more.
    """
    from dask_dbscan.federated._parties import release_upload
    from dask_dbscan.federated._serialization import read_plan

    federation = read_plan(plan_path)
    settings = federation.plan.settings
    if (loss := settings.privacy_loss) > max_loss:
        raise ValueError(
            f"The true privacy loss of {plan_path} is {_format_loss(loss)}, above --max-loss "
            f"{max_loss:g}. Request another plan, or accept this one with --max-loss {loss}."
        )
    if settings.adds_row_noise and not reveal_row_count and math.isfinite(max_loss):
        raise ValueError(
            f"{plan_path} uses --mechanism rows, which reveals your exact row count, and so "
            "whether a person is present. Request a plan with --mechanism counts, or accept this "
            "one with --reveal-row-count."
        )
    options = options.make_private(settings.mechanism) if math.isfinite(loss) else options
    destination = _validate_output(options, [plan_path])
    blocks = _read_blocks(replace(options, output=None), federation.columns)
    release = release_upload(federation, party, blocks, ledger, spend_again)
    _write_text(destination, release.upload_path.read_text("utf-8"))
    if release.is_empty and not allow_empty:  # not an error: the exit code must not depend on rows
        options.console.print_warning(
            "The input has no complete rows. If that is intended, give --allow-empty. If not, do "
            f"not send this upload; delete {release.upload_path.parent} and run again."
        )

    lines = [f"Privacy spent: {_format_loss(loss)}."]
    if release.is_repeated:
        lines = ["This is the upload of an earlier run, from the ledger. Nothing more was spent."]
    if release.other_loss:
        lines.append(f"Earlier uploads in the ledger spent {_format_loss(release.other_loss)}.")
    fields = {"repeated": release.is_repeated, "spent_on_other_uploads": release.other_loss}
    not_private = [*fields, "warnings"]
    hint = "Send it to the server."
    _print_result(options, lines, hint, privacy_spent=loss, **fields, not_private=not_private)


@federate.command("server")
@click.argument("patterns", metavar="UPLOAD...", nargs=-1, required=True)
@_add_plan_option
@option("--allow-missing", is_flag=True, help="Continue without some parties' uploads.")
@pass_options("The model, for every party.")
def write_model(
    options: Options, patterns: list[str], plan_path: Path, allow_missing: bool
) -> None:
    """Step 3: find the clusters in the parties' uploads."""
    from dask_dbscan.federated._parties import aggregate_uploads
    from dask_dbscan.federated._serialization import read_plan, serialize_model

    # Windows shells do not expand globs.
    matches = ([p] if Path(p).exists() else sorted(glob.glob(p)) or [p] for p in patterns)
    paths = [Path(str(_FILE(path))) for paths in matches for path in paths]
    federation = read_plan(plan_path)
    destination = _validate_output(options, [plan_path, *paths])
    model, parties = aggregate_uploads(federation, paths, allow_missing)
    _write_text(destination, serialize_model(federation, model, parties))
    loss = federation.plan.settings.privacy_loss
    fields = {"n_clusters": len(model.centers), "cluster_centers": model.centers}
    fields |= {"parties": parties, "not_private": [*fields] if math.isinf(loss) else []}
    lines = [f"{len(model.centers)} clusters from {len(parties)} uploads."]
    _print_result(options, lines, "Send it to the parties.", privacy_spent=loss, **fields)


@federate.command("assign")
@_add_plan_option
@option("--model", "model_path", type=_FILE, required=True, help="The server's model file.")
@add_input_options
@pass_options(LABELS_HELP)
def assign_labels(options: Options, plan_path: Path, model_path: Path) -> None:
    """Step 4, by each party: label its own rows. The labels are not private."""
    from dask_dbscan._cli.job import open_job
    from dask_dbscan._io.writing import write_labels
    from dask_dbscan.federated._model import label_rows
    from dask_dbscan.federated._serialization import read_model, read_plan

    federation = read_plan(plan_path)
    model = read_model(model_path, federation)
    is_private = math.isfinite(federation.plan.settings.privacy_loss)  # parse as `client` does
    with open_job(replace(options, is_private=is_private)) as job:
        points, row_blocks = _read_plan_columns(job, federation.columns)
        assert job.outputs.labels is not None
        labels = row_blocks.map_rows(label_rows, model)
        write_labels(job.outputs.labels, points, labels, job.scratch_directory)
    fields = {"n_rows": job.table.row_count, "n_missing": points.missing_row_count}
    lines, hint = [f"Labelled {sum(points.row_counts):,} rows."], "Keep it as private as the rows."
    _print_result(options, lines, hint, **fields, not_private=[*fields, "warnings"])


def _read_plan_columns(job: Job, plan_columns: list[str]) -> tuple[Points, RowBlocks]:
    """Read the plan's columns, or their replacements in --columns."""
    from dask_dbscan._execution.row_blocks import InMemoryRowBlocks, create_row_blocks
    from dask_dbscan._io.columns import find_column
    from dask_dbscan._io.errors import format_names

    hint = "Name your column for each with --columns, in the plan's order."
    try:
        columns = [find_column(job.table, name) for name in job.options.columns or plan_columns]
    except ValueError as error:
        raise ValueError(f"{error} {hint}") from None
    points = job.read_points(columns)
    if points.reader.width != len(plan_columns):
        raise ValueError(
            f"The plan needs one number for each of {format_names(plan_columns)}, and these "
            f"rows have {points.reader.width}. {hint}"
        )
    if not points.is_lazy and not points.integer_columns:  # validated, and possibly empty
        return points, InMemoryRowBlocks([points.X], points.execution)
    return points, create_row_blocks(points.X, points.execution)


def _read_blocks(options: Options, plan_columns: list[str]) -> Iterator[np.ndarray]:
    from dask_dbscan._cli.job import open_job

    with open_job(options) as job:
        if job.table.schema:  # a file of zero bytes has no columns
            for block in _read_plan_columns(job, plan_columns)[1].blocks:
                yield block.compute() if hasattr(block, "compute") else block


def _validate_output(options: Options, documents: Sequence[Path] = ()) -> Destination:
    from dask_dbscan._io.destination import Destination
    from dask_dbscan._io.inputs import find_input_files

    path = str(options.output)
    if Path(path).exists() and any(document.samefile(path) for document in documents):
        raise FileExistsError(f"{path} is an input of this step. Choose another output path.")
    files = find_input_files(options.paths, options.format) if options.paths else []
    return Destination.validate(path, files, options.overwrite)


def _write_text(destination: Destination, text: str) -> None:
    with destination.write_atomically() as path:
        path.write_text(text, "utf-8")


def _print_result(options: Options, lines: list[str], hint: str, **fields: object) -> None:
    lines = [*lines, f"Wrote {options.output}. {hint}"]
    options.console.print_result(lines, {"output": options.output, **fields})


def _format_loss(loss: float) -> str:
    return f"{loss:g}" if math.isfinite(loss) else "unbounded (no privacy)"
