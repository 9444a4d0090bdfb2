"""The entry point, and the ``cluster`` and ``search`` commands.

The commands import the readers and algorithms lazily, so that --help and usage errors are fast.
"""

import click

from dask_dbscan import __version__
from dask_dbscan._cli import options as shared
from dask_dbscan._cli.federate import federate
from dask_dbscan._cli.methods import METHOD_OPTIONS, Method, add_method_options
from dask_dbscan._cli.options import LABELS_HELP, Options, pass_options
from dask_dbscan._cli.program import Program, freeze_imports

# The method options that only one of the two commands has.
_SEARCH_OPTIONS = ("labels", "max_rounds", "policy")
_CLUSTER_OPTIONS = ("eps", "weights", "n_neighbors", "min_shared", "alpha")


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dask-dbscan")
def main() -> None:
    """Density clustering of files of any size.

    \b
    Examples:
      dask-dbscan cluster points.csv -o labelled.csv --eps 0.3
      dask-dbscan search points.csv --columns x,y
      dask-dbscan predict spots.model new.csv -o labelled.csv

    \b
    Exit codes:
      0 done          3 unusable data or parameters    6 a package is missing
      1 a bug         4 a file, URL or cluster failed  130 Ctrl-C
      2 bad options   5 out of memory                  143 terminated
    """


def _add_clustering_options(*methods: str, exclude: tuple[str, ...]) -> shared.Decorator:
    choice, seeds = click.Choice(methods, case_sensitive=False), click.IntRange(0, 2**32 - 1)
    seed_help = "Seeds the search and k-means; never the privacy noise. Default: 0."
    return shared.compose(
        click.option("--method", "method_name", type=choice, default="dbscan", show_default=True),
        add_method_options(*methods, exclude=exclude),
        click.option("--seed", metavar="N", type=seeds, default=0, help=seed_help),
        shared.add_result_options,
        click.option("--report", metavar="FILE.html", help="Also write an HTML report."),
        click.option("--save-model", metavar="PATH", help="Also save the model, for `predict`."),
        click.option("--previous-labels", metavar="COLUMN", help="Keep the ids of an earlier run."),
        shared.add_input_options,
        shared.add_execution_options,
    )


@main.command(short_help="Label each row of a table with its cluster.")
@_add_clustering_options("dbscan", "kddbscan", "federated", exclude=_SEARCH_OPTIONS)
@pass_options(LABELS_HELP)
def cluster(options: Options, method_name: str, seed: int, **values: object) -> None:
    """Write the rows of INPUT, in order, with a 'cluster' column added. Noise is -1.

    INPUT is CSV or TSV (also compressed), Parquet, Arrow, GeoPackage, GeoJSON, .npy, Zarr, HDF5,
    LAS/LAZ or PLY: a file, a directory, a glob or a URL. Without --eps it is searched for and
    printed, as is --min-samples if you omit that too.

    \b
    Examples:
      dask-dbscan cluster points.csv -o labelled.csv --eps 0.3 --min-samples 10
      dask-dbscan cluster tracks.csv.gz -o fixes.parquet --eps 50m --group-by user \\
          --time-column t --time-eps 5min --summary stays.geojson --hull convex
      dask-dbscan cluster 's3://survey/*.laz' -o labels.zarr --eps 0.5 \\
          --workers 8 --memory-limit 4GB
      dask-dbscan cluster towns.parquet -o out.parquet --method kddbscan
      dask-dbscan cluster a.csv b.csv -o out.csv --method federated \\
          --columns age,dose --n-clusters 3 --bounds 0:100
    """
    _run_method(options, method_name, values, seed, method_name == "dbscan" and not values["eps"])


@main.command(short_help="Find parameters, with a few labels or none.")
@_add_clustering_options("dbscan", "kddbscan", exclude=_CLUSTER_OPTIONS)
@pass_options(LABELS_HELP, is_output_required=False)
def search(options: Options, method_name: str, seed: int, **values: object) -> None:
    """Search for the parameters that cluster INPUT best, and print them as options.

    \b
    Examples:
      dask-dbscan search points.csv --columns x,y
      dask-dbscan search points.csv --labels species -o labelled.csv
      dask-dbscan search fixes.parquet --metric great_circle --report path.html
    """
    _run_method(options, method_name, values, seed, is_search=True)


@main.command(short_help="Label new rows with a saved model.")
@click.argument("model_path", metavar="MODEL")
@add_method_options("dbscan", exclude=tuple(METHOD_OPTIONS.keys() - {"group_by", "time_column"}))
@shared.add_result_options
@shared.add_input_options
@shared.add_execution_options
@pass_options(LABELS_HELP)
def predict(options: Options, model_path: str, **values: object) -> None:
    """Write the rows of INPUT, in order, with the cluster that MODEL gives each. Noise is -1.

    MODEL is from --save-model, or from an estimator's save(). --columns, --group-by and
    --time-column are needed only if the names differ from those of the fit.

    \b
    Example:
      dask-dbscan cluster shops.parquet -o spots.parquet --eps 200m --save-model spots.model
      dask-dbscan predict spots.model new.parquet -o labelled.parquet
    """
    with freeze_imports():
        from dask_dbscan._cli.predict import run_prediction
    run_prediction(options, model_path, Method.parse_columns(values))


def _run_method(
    options: Options, name: str, values: dict[str, object], seed: int, is_search: bool
) -> None:
    with freeze_imports():
        method = Method.parse(name, values, is_search)
        if name == "federated" and not values["no_privacy"]:
            options = options.make_private(values["mechanism"])
        from dask_dbscan._cli.neighborhoods import validate_metric
        from dask_dbscan._cli.run import run_clustering

        # Both run again when the columns are known. Here they fail before any input is read.
        validate_metric(method)
        method.create_clusterer(options, seed)
    run_clustering(options, method, seed)


main.add_command(federate)
