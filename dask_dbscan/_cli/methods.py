"""The options of the clustering methods, and the clusterers that they configure.

To add an option, add a row to `METHOD_OPTIONS`. Its value is passed to the algorithm or estimator
under the option's name. run.py reads the columns that options name.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Literal, NamedTuple

import click
from click import Choice, IntRange

import dask_dbscan
from dask_dbscan._cli.options import (
    COUNT,
    FILE,
    Decorator,
    Options,
    compose,
    parse_bounds,
    parse_json_object,
    parse_names,
    parse_periods,
    parse_positive,
    parse_scales,
)
from dask_dbscan._cli.units import Distance, parse_distance, parse_duration
from dask_dbscan._utils.optional_imports import import_optional

if TYPE_CHECKING:
    from dask_dbscan import DBSCAN, KDDBSCAN, DRLSearch, FederatedDBSCAN
    from dask_dbscan._algorithms.base import Algorithm

type Estimator = DBSCAN | KDDBSCAN | FederatedDBSCAN | DRLSearch
type Clusterer = Algorithm | Estimator

_CLASS_NAMES = {"dbscan": "DBSCAN", "kddbscan": "KDDBSCAN", "federated": "FederatedDBSCAN"}
_NEIGHBOR_METHODS = "dbscan or kddbscan"


class MethodOption(NamedTuple):
    methods: str
    value_type: click.ParamType | Callable[[str], object] | None  # None for a flag
    metavar: str | None
    help: str
    # A "parameter" is printed in the summary and an "input" is not. "search" is for DRLSearch.
    role: Literal["parameter", "input", "column", "scale", "search"] = "parameter"
    is_repeatable: bool = False  # then `value_type` returns a list, and the lists are concatenated


METHOD_OPTIONS = {
    "eps": MethodOption(
        "dbscan",
        parse_distance,
        "DISTANCE",
        "The radius: 0.3, 50m, 1arcsec. Default: searched for.",
    ),
    "min_samples": MethodOption(
        "dbscan",
        COUNT,
        "N",
        "Rows within eps of a core row, itself included. Default with --eps: 5.",
    ),
    "weights": MethodOption("dbscan", str, "COLUMN", "The weight of each row.", "column"),
    "n_neighbors": MethodOption("kddbscan", COUNT, "K", "The neighborhood size. Default: 10."),
    "min_shared": MethodOption(
        "kddbscan", IntRange(0), "N", "Neighbors that linked rows must share. Default: 1."
    ),
    "alpha": MethodOption(
        "kddbscan", parse_positive, "NUMBER", "The maximum ratio of densities. Default: inf."
    ),
    "metric": MethodOption(
        _NEIGHBOR_METHODS,
        str,
        "NAME",
        "Any of scikit-learn's, great_circle (eps in metres) or angular (eps in degrees). "
        "Default: by the unit of --eps, or euclidean.",
    ),
    "p": MethodOption(
        _NEIGHBOR_METHODS, parse_positive, "NUMBER", "The power of --metric minkowski."
    ),
    "metric_params": MethodOption(
        _NEIGHBOR_METHODS, parse_json_object, "JSON", """Such as '{"V": [1, 4]}' for seuclidean."""
    ),
    "scale": MethodOption(
        _NEIGHBOR_METHODS,
        parse_scales,
        "COLUMN=FACTOR,...",
        "Multiply the differences in a coordinate, such as z=0.25.",
        "scale",
        is_repeatable=True,
    ),
    "boxsize": MethodOption(
        _NEIGHBOR_METHODS, parse_periods, "PERIOD,...", "Of all columns, or each; 0 is open."
    ),
    "group_by": MethodOption(
        _NEIGHBOR_METHODS,
        parse_names,
        "A,B",
        "Rows that differ in these columns are never neighbors.",
        "column",
        is_repeatable=True,
    ),
    "time_column": MethodOption("dbscan", str, "COLUMN", "ISO 8601 times, or numbers.", "column"),
    "time_eps": MethodOption(
        "dbscan", parse_duration, "DURATION", "The radius in time: 5min, or a plain number."
    ),
    "min_cluster_size": MethodOption(
        _NEIGHBOR_METHODS, COUNT, "N", "Smaller clusters become noise."
    ),
    "labels": MethodOption(
        _NEIGHBOR_METHODS, str, "COLUMN", "Known classes; empty or -1 where unknown.", "column"
    ),
    "max_rounds": MethodOption(_NEIGHBOR_METHODS, COUNT, "N", "Default: 30.", "search"),
    "policy": MethodOption(
        _NEIGHBOR_METHODS, FILE, "FILE", "From DRLSearch.save_policy.", "search"
    ),
    "n_clusters": MethodOption("federated", COUNT, "N", "The number of centers."),
    "privacy_budget": MethodOption("federated", parse_positive, "NUMBER", "Epsilon. Default: 1."),
    "no_privacy": MethodOption("federated", None, None, "Add no noise.", "input"),
    "bounds": MethodOption(
        "federated", parse_bounds, "LOW:HIGH,...", "Public range of all columns, or each.", "input"
    ),
    "expected_rows": MethodOption("federated", COUNT, "N", "A public, rough row count.", "input"),
    "mechanism": MethodOption("federated", Choice(["counts", "rows"]), None, "Default: counts."),
    "aggregator": MethodOption(
        "federated", Choice(["kmeans", "density_peaks", "connect"]), None, "Default: kmeans."
    ),
}


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_method_options(*methods: str, exclude: tuple[str, ...] = ()) -> Decorator:
    """Add the options of `methods` to a command. One that is not given is None or empty."""
    return compose(
        *(
            click.option(
                format_flag(name),
                type=option.value_type,
                is_flag=option.value_type is None,
                multiple=option.is_repeatable,
                default=None,
                metavar=option.metavar,
                help=f"{option.methods}: " * (len(methods) > 1) + option.help,
            )
            for name, option in METHOD_OPTIONS.items()
            if name not in exclude and set(option.methods.split()) & set(methods)
        )
    )


@dataclass
class Method:
    """A method, with the values of the options that were given, by role."""

    name: str
    parameters: dict[str, object] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)
    search: dict[str, object] = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)
    eps: Distance | None = None  # as given; parameters["eps"] is in the units of the metric
    is_search: bool = False

    @classmethod
    def parse(cls, name: str, values: Mapping[str, object], is_search: bool = False) -> Method:
        """Validate the option `values`. An option that the method would ignore is an error."""
        method = cls(name, columns=cls.parse_columns(values), is_search=is_search)
        parameters = method.parameters
        for key, option in METHOD_OPTIONS.items():
            if (value := values.get(key)) in (None, ()):
                continue
            if name not in option.methods.split():
                message = f"{format_flag(key)} belongs to --method {option.methods}, not {name}."
                raise click.UsageError(message)
            if isinstance(value, Distance):
                method.eps, parameters[key] = value, value.value
            elif isinstance(value, tuple) and option.role == "scale":
                method.scales = dict(chain(*value))
            elif option.role != "column":
                (method.search if option.role == "search" else parameters)[key] = value
        if "p" in parameters and parameters.setdefault("metric", "minkowski") != "minkowski":
            raise click.UsageError("--p belongs to --metric minkowski.")
        if ("time_column" in method.columns) != ("time_eps" in parameters):
            raise click.UsageError("--time-column and --time-eps require each other.")
        if name == "federated":
            _parse_federated_parameters(parameters)
        return method

    @staticmethod
    def parse_columns(values: Mapping[str, object]) -> dict[str, list[str]]:
        """The column names in each option that was given."""
        return {
            key: [*chain(*value)] if isinstance(value, tuple) else [str(value)]
            for key, value in values.items()
            if METHOD_OPTIONS[key].role == "column" and value not in (None, ())
        }

    @property
    def metric(self) -> str:
        return str(self.parameters.get("metric", "euclidean"))

    def replace_parameters(self, **parameters: object) -> Method:
        return replace(self, parameters=self.parameters | parameters)

    def create_clusterer(self, options: Options, seed: int) -> Clusterer:
        if self.is_search:
            return self._create_search(options, seed)
        if options.report or self.name == "federated":
            return self._create_estimator(options, seed)
        return self._create_algorithm()

    def _create_algorithm(self) -> Algorithm:
        """Unlike an estimator, an algorithm does not import scikit-learn, which is slow."""
        path = f"dask_dbscan._algorithms.{self.name}.algorithm:{_CLASS_NAMES[self.name]}Algorithm"
        return pkgutil.resolve_name(path)(**self.parameters)

    def _create_estimator(self, options: Options, seed: int) -> Estimator:
        estimator = getattr(dask_dbscan, _CLASS_NAMES[self.name])(**self.parameters)
        if self.name != "federated":
            execution = {"n_jobs": options.threads, "tile_rows": options.tile_rows}
            return estimator.set_params(**execution, verbose=not options.console.is_quiet)
        if options.threads or options.tile_rows:
            raise click.UsageError("--threads and --tile-rows do not apply to --method federated.")
        return estimator.set_params(random_state=seed)

    def _create_search(self, options: Options, seed: int) -> DRLSearch:
        if "weights" in self.columns:
            raise click.UsageError("--weights needs --eps, since the search does not weigh rows.")
        try:
            import_optional("torch", "search")
        except ImportError as error:
            raise ImportError(f"{error} `cluster --eps` runs no search.") from None
        return dask_dbscan.DRLSearch(random_state=seed).set_params(
            estimator=self._create_estimator(options, seed),
            min_samples=self.parameters.get("min_samples"),
            verbose=not options.console.is_quiet,
            **self.search,
        )


def _parse_federated_parameters(parameters: dict[str, object]) -> None:
    if parameters.pop("no_privacy", False):
        if "privacy_budget" in parameters:
            raise click.UsageError("Give --privacy-budget or --no-privacy, not both.")
        parameters["privacy_budget"] = None
    elif "bounds" not in parameters:
        raise click.UsageError(
            "Privacy needs --bounds: each column's range from public knowledge, not from the "
            "data, such as --bounds=-90:90,-180:180. Or give --no-privacy."
        )
    if "n_clusters" not in parameters and parameters.get("aggregator") != "connect":
        raise click.UsageError("Give --n-clusters, or --aggregator connect, which needs none.")
