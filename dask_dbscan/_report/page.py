"""The report: one self-contained HTML page without scripts."""

import base64
import io
import os
import re
import shlex
from collections.abc import Hashable, Sequence
from importlib import metadata, resources
from pathlib import Path

import numpy as np

from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._algorithms.result import CoreModel
from dask_dbscan._report import drawing, raster
from dask_dbscan._report.dataset import Dataset, combine_reductions
from dask_dbscan._report.extents import Extents, compute_extents, make_extent_statistics
from dask_dbscan._report.k_distance import encode_neighborhood, make_k_distance_reduction
from dask_dbscan._report.labels import NOISE, align_labels, rank_clusters
from dask_dbscan._report.plots import BaseEstimator, plot_search_path
from dask_dbscan._report.sampling import summarize_dataset
from dask_dbscan._report.statistics import Selection, make_cluster_reduction
from dask_dbscan._spatial.geometry import Geometry, resolve_geometry
from dask_dbscan._utils.atomic_writes import write_atomically
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import ColumnLike, TableLike
from dask_dbscan._utils.validation import get_column_names

_TABLE_COLUMN_COUNT = 4
_DEFAULT_K = 4
# Anyone who knows noise_seed can subtract the noise from the uploads.
_HIDDEN_PARAMETERS = ("noise_seed", "algorithm", "leaf_size", "n_jobs", "verbose")


def write_report(
    path: str | os.PathLike[str],
    X: TableLike,
    labels: ColumnLike,
    *,
    estimator: BaseEstimator | None = None,
    groups: ColumnLike | None = None,
    times: ColumnLike | None = None,
    columns: Sequence[Hashable] | None = None,
    title: str | None = None,
    command: Sequence[str] | None = None,
) -> None:
    """Write a self-contained HTML page with the plots and the summary of a clustering.

    Parameters
    ----------
    path : str or path
        The file to create or replace, atomically.
    X : array, sparse matrix, table or Dask collection of shape (n_samples, n_features)
        Dask data is read twice, on the workers; more often if clusters wrap around a box.
    labels : array or Series of shape (n_samples,)
        Integers, with -1 for noise. A Series must be in the order of ``X``.
    estimator : fitted estimator, default=None
        Adds its metric, box and parameters, and its search path or the privacy that it spent.
    groups, times : array or Series of shape (n_samples,), default=None
        As in the fit. If the fit had them, the page has a k-distance curve only with them.
    columns : sequence of str, default=None
        The column names. By default, those of a table, or those that ``estimator`` was fitted on.
    title : str, default=None
        The heading. By default, "Clusters".
    command : sequence of str, default=None
        The arguments that repeat the run. Passwords and queries in URLs are redacted.

    Examples
    --------
    >>> import tempfile
    >>> from dask_dbscan import write_report
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_report(f"{directory}/report.html", [[0, 0], [0, 1], [9, 9]], [0, 0, -1])
    """
    import jinja2
    from sklearn.utils.validation import check_is_fitted

    import_optional("matplotlib", "plot")
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"path must name a file in an existing directory; got {path}.")
    if estimator is not None:
        check_is_fitted(estimator)
    if columns is None and get_column_names(X) is None:
        columns = getattr(estimator, "feature_names_in_", None)
    clusterer = getattr(estimator, "best_estimator_", estimator)
    metric, boxsize = getattr(clusterer, "metric", "euclidean"), getattr(clusterer, "boxsize", None)
    geometry, key_columns = _resolve_neighborhood(X, clusterer, RowKeys(groups, times))
    dataset = Dataset(X, align_labels(X, labels) | key_columns, columns, metric, boxsize)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(
        plural=drawing.format_count, commas="{:,}".format, percent="{:.1%}".format
    )
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=_redact_urls(title or "Clusters"),
        version=metadata.version("dask_dbscan"),
        command=shlex.join(_redact_urls(str(argument)) for argument in command or ()),
        **_describe_data(dataset, geometry, clusterer),
        **_describe_estimator(estimator, clusterer),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _resolve_neighborhood(
    X: TableLike, clusterer: BaseEstimator | None, keys: RowKeys
) -> tuple[Geometry | None, dict[str, ColumnLike]]:
    """The geometry and key columns of the k-distance curve; no geometry if it cannot be drawn."""
    parameters = {} if clusterer is None else clusterer.get_params(deep=False)
    options = {name: parameters.get(name) for name in ("p", "metric_params", "boxsize")}
    geometry = resolve_geometry(parameters.get("metric", "euclidean"), **options)
    model, time_eps = getattr(clusterer, "_model", None), parameters.get("time_eps")
    lacks_groups = (
        keys.groups is None and isinstance(model, CoreModel) and model.geometry.has_groups
    )
    lacks_times = keys.times is None and time_eps is not None
    if geometry.metric.is_precomputed or lacks_groups or lacks_times:
        return None, {}
    return encode_neighborhood(X, geometry, keys, time_eps)


def _describe_data(
    dataset: Dataset, geometry: Geometry | None, clusterer: BaseEstimator | None
) -> dict[str, object]:
    """Reduce the rows in two passes, and draw the results."""
    parameters = {} if clusterer is None else clusterer.get_params(deep=False)
    k = parameters.get("n_neighbors", _DEFAULT_K)
    if "min_samples" in parameters:
        k = max(1, int(parameters["min_samples"]) - 1)  # min_samples counts the row itself
    summary = summarize_dataset(dataset)
    counts, viewport = summary.label_counts, raster.choose_viewport(dataset, summary)
    primary_labels = raster.get_primary_labels(counts)
    statistics = make_extent_statistics(dataset, dataset.sphere, has_hull=False)
    reduction = combine_reductions(
        raster.make_bin_reduction(viewport, counts),
        make_cluster_reduction(statistics, Selection(np.sort(primary_labels))),
    )
    if geometry and k < summary.row_count:
        k_reduction = make_k_distance_reduction(dataset, geometry, summary, k)
        (bins, totals), nearest = dataset.reduce(combine_reductions(reduction, k_reduction))
        curve = drawing.draw_k_distances(nearest, k, dataset.metric, parameters.get("eps"))
    else:
        (bins, totals), nearest, curve = dataset.reduce(reduction), np.empty(0), None

    picture = drawing.draw_clusters(bins, viewport, counts)
    # The page shows the axis names, because a browser has fonts for every script.
    picture.axes[0].set(xlabel="", ylabel="", anchor="W")
    return {
        "n_rows": summary.row_count,
        "n_noise": counts.get(NOISE, 0),
        "n_clusters": len(rank_clusters(counts)),
        "names": dataset.names,
        "table_names": dataset.names[:_TABLE_COLUMN_COUNT],
        "table": _format_table(dataset, compute_extents(dataset, totals), primary_labels),
        "is_projected": viewport.projection.directions is not None,
        "is_periodic": dataset.periods is not None,
        "has_keys": geometry is not None and geometry.n_keys > 0,
        "lacks_keys": geometry is None and not dataset.geometry.metric.is_precomputed,
        "axes": viewport.projection.axis_names,
        "picture": _encode_figure(picture),
        "sizes": _encode_figure(drawing.draw_sizes(counts)),
        "curve": curve and _encode_figure(curve),
        "k": k,
        "n_queries": len(nearest),
    }


def _describe_estimator(
    estimator: BaseEstimator | None, clusterer: BaseEstimator | None
) -> dict[str, object]:
    parameters = {} if clusterer is None else clusterer.get_params(deep=False)
    round_count = len(getattr(estimator, "history_", ()))
    spent = getattr(estimator, "privacy_spent_", None)
    return {
        "method": None if clusterer is None else type(clusterer).__name__,
        "parameters": {
            name: getattr(value, "__name__", value)
            for name, value in parameters.items()
            if value is not None and name not in _HIDDEN_PARAMETERS
        },
        "search": _encode_figure(plot_search_path(estimator)) if round_count else None,
        "n_rounds": round_count,
        "federated": hasattr(estimator, "privacy_spent_"),
        "privacy_spent": spent if spent is not None and np.isfinite(spent) else None,
    }


def _format_table(
    dataset: Dataset, extents: Extents, labels: np.ndarray
) -> list[tuple[int, str, int, list[list[str]]]]:
    """The label, color, size and formatted extents of each of the clusters `labels`."""
    indices = extents.labels.searchsorted(labels)
    values = np.stack([extents.centers, extents.minima, extents.maxima], axis=2)
    texts = (
        [_format_extent(extent, dataset.get_offset(axis)) for axis, extent in enumerate(row)]
        for row in values[indices, :_TABLE_COLUMN_COUNT].tolist()
    )
    return list(zip(labels, raster.PRIMARY_COLORS, extents.sizes[indices], texts, strict=False))


def _format_extent(extent: list[float], offset: int) -> list[str]:
    """Keep three significant digits of `high - low`, at any distance from zero."""
    _, low, high = extent
    if offset:
        return [str(round(value) + offset) for value in extent]
    if not (1e-9 < high - low < 1e12):
        return [f"{value:.7g}" for value in extent]
    decimals = max(0, 2 - int(np.floor(np.log10(high - low))))
    return [f"{value:.{decimals}f}" for value in extent]


def _redact_urls(text: str) -> str:
    """Remove the password and the query of each URL, because reports are shared."""
    text = re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1:...@", text)
    return re.sub(r"(https?://[^?\s]*)\?\S*=\S*", r"\1?...", text)


def _encode_figure(figure: drawing.Figure) -> str:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    # In savefig, the layout would cost a second rendering of the whole figure.
    canvas = FigureCanvasAgg(figure)
    figure.set_dpi(150)
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine("none")
    png = io.BytesIO()
    canvas.print_png(png, pil_kwargs={"compress_level": 3})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
