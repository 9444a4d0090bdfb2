"""The options that commands share. To add one, declare it and add its field to `Options`."""

import codecs
import contextlib
import csv
import functools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import click
from click import Choice, option

from dask_dbscan._cli.console import Console
from dask_dbscan._io.formats import FORMATS
from dask_dbscan._io.where_syntax import Condition, parse_condition

type Command = Callable[..., object]
type Decorator = Callable[[Command], Command]

COUNT = click.IntRange(min=1)
FILE = click.Path(exists=True, dir_okay=False)
_DIRECTORY = click.Path(exists=True, file_okay=False, writable=True)
LABELS_HELP = (
    "The rows with a 'cluster' column (.csv, .parquet, .laz, .gpkg, ...), only the labels (.npy, "
    ".zarr), or a directory for one file per input."
)


# The parse functions are Click types: a ValueError becomes a usage error that names the option.
def parse_positive(value: str) -> float:
    if not (number := click.FLOAT(value)) > 0:
        raise ValueError(f"{value} is not a number above 0.")
    return number


def parse_bounds(value: str) -> tuple[list[float], list[float]]:
    """Parse LOW:HIGH for all columns, or a comma-separated range for each."""
    try:
        low, high = zip(*(map(float, part.split(":")) for part in value.split(",")), strict=True)
    except ValueError:
        raise ValueError(f"{value!r} is not like 0:100, or -90:90,-180:180.") from None
    if not all(a < b and math.isfinite(b - a) for a, b in zip(low, high, strict=True)):
        raise ValueError(f"each range in {value!r} needs a finite low below a finite high.")
    return list(low), list(high)


def parse_names(value: str) -> list[str]:
    """Parse a,b. As in CSV, a name that contains a comma is in double quotes."""
    names = next(csv.reader([value.replace("\n", " ")], skipinitialspace=True), [])
    if not names or not all(name.strip() for name in names):
        raise ValueError("give names separated by commas, such as x,y.")
    return names


def parse_periods(value: str) -> float | list[float]:
    periods = [click.FLOAT(part) for part in value.split(",")]
    if not all(0 <= period < math.inf for period in periods):
        raise ValueError(f"each period in {value!r} must be finite and at least 0.")
    return periods if periods[1:] else periods[0]


def parse_scales(value: str) -> list[tuple[str, float]]:
    """Parse x=2,z=0.25."""
    items = [item.rpartition("=") for item in parse_names(value)]
    if not all(name for name, _, _ in items):
        raise ValueError(f"{value!r} is not like z=0.25, or x=2,z=0.25.")
    return [(name.strip(), parse_positive(factor)) for name, _, factor in items]


def parse_json_object(value: str) -> dict[str, object]:
    with contextlib.suppress(ValueError):
        if isinstance(parameters := json.loads(value), dict):
            return parameters
    raise ValueError(f"""{value!r} is not a JSON object such as '{{"V": [1, 4]}}'.""")


def _parse_aggregates(value: str) -> list[tuple[str, str]]:
    """Parse t:min,max,speed:mean. A function without a column applies to the preceding column."""
    pairs: list[tuple[str, str]] = []
    for name, _, function in (item.rpartition(":") for item in parse_names(value)):
        if not name and not pairs:
            raise ValueError(f"{value!r} is not like speed:mean, or t:min,max.")
        pairs.append((name or pairs[-1][0], function.strip().lower()))
    return pairs


def _parse_separator(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if len(value) != 1 or not value.isascii() or value in '"\r\n':
        raise ValueError("give one ASCII character, or 'tab' or 'space'.")
    return value


def _parse_encoding(value: str) -> str:
    try:
        "".encode(name := codecs.lookup(value).name)
    except LookupError:
        raise ValueError(f"{value!r} is unknown. Try utf-8, cp1252 or utf-16.") from None
    return name


def compose(*decorators: Decorator) -> Decorator:
    """Combine decorators, listed in the order in which they would be written."""
    return lambda command: functools.reduce(lambda f, d: d(f), reversed(decorators), command)


@dataclass(frozen=True)
class Options:
    """The values of the options in this module. A command may declare only some of them."""

    console: Console
    paths: tuple[str, ...] = ()
    columns: list[str] | None = None
    where: tuple[Condition, ...] = ()
    previous_labels: str | None = None
    # The fields of ReadOptions, which is not imported here because its module loads pyarrow.
    format: str | None = None
    dataset: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    drop_missing: bool = False
    is_private: bool = False

    output: str | None = None
    report: str | None = None
    summary: str | None = None
    hull: str | None = None
    aggregate: tuple[list[tuple[str, str]], ...] = ()  # (column, function) for each occurrence
    save_model: str | None = None
    overwrite: bool = False

    threads: int | None = None
    tile_rows: int | None = None
    scheduler: str | None = None
    cluster: str | None = None
    workers: int | None = None
    memory_limit: str | None = None
    scratch: str | None = None

    def __post_init__(self) -> None:
        for flag, value in (("--hull", self.hull), ("--aggregate", self.aggregate)):
            if value and self.summary is None:
                raise click.UsageError(f"{flag} needs --summary FILE, which it adds columns to.")

    @property
    def uses_workers(self) -> bool:
        return bool(self.scheduler or self.cluster or self.workers or self.memory_limit)

    def make_private(self, mechanism: object) -> Options:
        """Read the input so that no valid row affects the columns, other rows or the exit code."""
        if mechanism == "rows" and self.drop_missing:
            raise click.UsageError(
                "--mechanism rows reveals the number of complete rows, so with --drop-missing it "
                "does not hide whether a value is missing. Use --mechanism counts."
            )
        if self.where:
            raise click.UsageError(
                "--where infers the types of its columns from the rows, which a private fit must "
                "not do. Filter the input first, or give --no-privacy."
            )
        if self.previous_labels and self.save_model:
            raise click.UsageError(
                "The ids of --previous-labels depend on the rows, so --save-model would store "
                "data that is not private. Omit one of the two."
            )
        return replace(self, is_private=True)


def pass_options(output_help: str, is_output_required: bool = True) -> Decorator:
    """Add the options that every command has, and pass an `Options` as its first argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call_with_options(quiet: bool, **values: Any) -> object:
            console = click.get_current_context().ensure_object(Console)
            console.is_quiet = quiet
            names = values.keys() & {field.name for field in fields(Options)}
            return command(Options(console, **{name: values.pop(name) for name in names}), **values)

        return call_with_options

    return compose(
        option("--output", "-o", metavar="PATH", required=is_output_required, help=output_help),
        option("--overwrite", is_flag=True, help="Replace existing output."),
        option("--json", is_flag=True, expose_value=False, help="Print the result as JSON."),
        option("--quiet", "-q", is_flag=True, help="Show no progress or notes."),
        decorate,
    )


add_input_options = compose(
    click.argument("paths", metavar="INPUT...", nargs=-1, required=True),
    option(
        "--columns",
        metavar="A,B",
        type=parse_names,
        help="Coordinates, by name or 1-based index. Default: numbers that are not ids or labels.",
    ),
    option("--drop-missing", is_flag=True, help="Write incomplete rows without a label."),
    option("--format", type=Choice(FORMATS, case_sensitive=False), help="Default: by suffix."),
    option("--dataset", metavar="PATH", help="The array or group in an HDF5 or Zarr file."),
    option("--separator", metavar="CHAR", type=_parse_separator, help="Default: detected."),
    option("--decimal", type=Choice([".", ","]), help="Default: detected."),
    option("--header/--no-header", default=None, help="Default: detected."),
    option("--skip-rows", metavar="N", type=click.IntRange(0), help="Lines above the table."),
    option("--encoding", metavar="NAME", type=_parse_encoding, default="utf-8", show_default=True),
)
add_result_options = compose(
    option(
        "--where",
        metavar="EXPRESSION",
        type=parse_condition,
        multiple=True,
        help="Label only the matching rows, such as \"speed < 2 and kind in ('a', 'b')\".",
    ),
    option("--summary", metavar="FILE", help="A row per cluster: .csv, .parquet, .geojson, .gpkg."),
    option("--hull", type=Choice(["convex", "concave"]), help="Add outlines to the summary."),
    option(
        "--aggregate",
        metavar="COLUMN:FUNCTION,...",
        type=_parse_aggregates,
        multiple=True,
        help="Add columns to the summary, such as t:min,max,speed:mean.",
    ),
)
add_execution_options = compose(
    option("--threads", metavar="N", type=COUNT, help="Default: every core."),
    option("--tile-rows", metavar="N", type=COUNT, help="The maximum rows in a tile on Dask."),
    option("--workers", metavar="N", type=COUNT, help="Start, or wait for, N Dask workers."),
    option("--memory-limit", metavar="SIZE", help="Memory of each worker, such as 4GB."),
    option("--scheduler", metavar="ADDRESS", help="Join a cluster; or a scheduler file."),
    option("--cluster", type=FILE, help="Start the cluster in this YAML file, for this run."),
    option("--scratch", metavar="DIR", type=_DIRECTORY, help="For parsed text and tiles."),
)
