"""Draws reduced data on Matplotlib figures, without pyplot's global state."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dask_dbscan._report.labels import NOISE, rank_clusters
from dask_dbscan._report.raster import NOISE_COLOR, OUTSIDE, PRIMARY_COLORS, Viewport, render_image
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import MetricLike

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

type Axes = matplotlib.axes.Axes
type Figure = matplotlib.figure.Figure

_LINE_COLOR, _ACCENT_COLOR = PRIMARY_COLORS[0], PRIMARY_COLORS[3]
_MAX_BAR_COUNT = 30


def draw_clusters(
    bins: pd.Series, viewport: Viewport, label_counts: pd.Series, ax: Axes | None = None
) -> Figure:
    from matplotlib.lines import Line2D

    width, height, axis_names = viewport.width, viewport.height, viewport.projection.axis_names
    figure, ax = _prepare_axes(ax, (max(width / 120 + 2.2, 6), max(height / 120 + 0.9, 3)))
    (left, bottom), (right, top) = viewport.low, viewport.high
    image = render_image(bins, viewport)
    ax.imshow(image, origin="lower", extent=(left, right, bottom, top), aspect="auto")
    ax.set_box_aspect(height / width)
    ax.set_xlabel(axis_names[0], parse_math=False)  # "$ in, $ out" is not a formula
    ax.set_ylabel(axis_names[1], parse_math=False)
    if not axis_names[1]:
        ax.set_yticks([])

    sizes = rank_clusters(label_counts)
    title = f"{format_count(len(sizes), 'cluster')} in {format_count(label_counts.sum(), 'row')}"
    if OUTSIDE in bins.index:
        title += f" ({bins[OUTSIDE]:,} beyond the view)"
    ax.set_title(title, loc="left")

    entries = list(zip(PRIMARY_COLORS, sizes.index, sizes, strict=False))
    if NOISE in label_counts.index:
        entries.append((NOISE_COLOR, "noise", label_counts[NOISE]))
    ax.legend(
        [Line2D([], [], marker="o", linestyle="", color=color) for color, _, _ in entries],
        [f"{name}: {size:,}" for _, name, size in entries],
        title="largest: rows" if len(sizes) > len(PRIMARY_COLORS) else "cluster: rows",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        handletextpad=0.1,
        fontsize="small",
        title_fontsize="small",
    )
    return figure


def draw_sizes(label_counts: pd.Series, ax: Axes | None = None) -> Figure:
    figure, ax = _prepare_axes(ax)
    sizes = rank_clusters(label_counts)
    if len(sizes) > _MAX_BAR_COUNT:
        # Ranks spaced evenly on the log axis give the same curve as all ranks.
        ranks = np.unique(np.geomspace(1, len(sizes), 2000).round().astype(int))
        ax.loglog(ranks, sizes.to_numpy()[ranks - 1], drawstyle="steps-post", color=_LINE_COLOR)
        ax.set(xlabel="clusters, largest first", ylabel="rows", ylim=(0.8, 2 * sizes.max()))
    elif len(sizes):
        colors = [*PRIMARY_COLORS, *["#b9c6d6"] * _MAX_BAR_COUNT]
        ax.bar(sizes.index.astype(str), sizes, color=colors, log=sizes.max() > 100 * sizes.min())
        ax.set(xlabel="cluster", ylabel="rows")
        ax.tick_params(axis="x", rotation=90 if len(sizes) > 15 else 0)
    else:
        ax.text(0.5, 0.5, "No clusters", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
    _simplify_log_ticks(ax)
    return figure


def draw_k_distances(
    nearest: np.ndarray, k: int, metric: MetricLike, eps: float | None, ax: Axes | None = None
) -> Figure:
    figure, ax = _prepare_axes(ax)
    distances = np.sort(nearest.max(axis=1))
    percentages, is_finite = np.linspace(0, 100, len(distances)), distances < np.inf
    if not is_finite.all():
        title = f"{1 - is_finite.mean():.1%} have no neighbor {k} in their group and time window"
        ax.set_title(title, loc="left", fontsize="small")
        ax.set_xlim(-5, 105)
    distances = distances[is_finite]
    ax.plot(percentages[is_finite], distances, color=_LINE_COLOR)
    unit = {"great_circle": " (m)", "angular": " (degrees)"}.get(str(metric), "")
    ax.set(xlabel="% of rows", ylabel=f"distance to neighbor {k}{unit}")
    if len(distances) and distances[-1] > 20 * np.median(distances):
        # A long tail would flatten the knee. Duplicate rows give zeros, hence symlog.
        ax.set_yscale("symlog", linthresh=np.quantile(distances[distances > 0], 0.01))
        _simplify_log_ticks(ax)
    if eps is not None and np.isfinite(eps):
        ax.axhline(eps, color=_ACCENT_COLOR, linestyle="--", linewidth=1, label=f"eps = {eps:g}")
        ax.legend(frameon=False, loc="upper left")
    return figure


def draw_search_path(history: pd.DataFrame, best_parameters: Mapping[str, float]) -> Figure:
    """Draw the trajectory of the two parameters that varied most, and the scores."""
    figure = _create_figure((10.4, 3.7))
    ax, score_ax = (_prepare_axes(axes)[1] for axes in figure.subplots(1, 2))
    value_counts = history[list(best_parameters)].nunique()
    names = value_counts.sort_values(ascending=False, kind="stable").index[:2]
    coordinates, best_point = [], []
    for name, axis in zip(names, "xy", strict=True):
        values = history[name].to_numpy(dtype=float)
        finite = values[np.isfinite(values)]
        limit = 1.2 * finite.max() if len(finite) else 1.0  # where an infinite alpha is drawn
        coordinates.append(np.minimum(values, limit))
        best_point.append(min(best_parameters[name], limit))
        title = name if len(finite) == len(values) else f"{name} (inf at {limit:.3g})"
        is_log = coordinates[-1].max() > 30 * coordinates[-1].min() > 0
        ax.set(**{f"{axis}label": title, f"{axis}scale": "log" if is_log else "linear"})
    x, y = coordinates
    ax.plot(x, y, color=NOISE_COLOR, linewidth=0.7, zorder=1)
    markers = ax.scatter(x, y, c=history["score"], s=36, zorder=2)
    ax.plot(*best_point, "o", ms=14, mfc="none", mew=1.5, color=_ACCENT_COLOR, label="chosen")
    ax.plot(x[0], y[0], "s", ms=12, mfc="none", color="black", label="first")
    ax.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    figure.colorbar(markers, ax=ax, label="score")

    rounds, scores = history["round"], history["score"]
    score_ax.plot(rounds, scores, "o", ms=4, color=NOISE_COLOR, label="tried")
    score_ax.step(rounds, scores.cummax(), where="post", color=_LINE_COLOR, label="best so far")
    score_ax.set(xlabel="round", ylabel="score")
    score_ax.locator_params(axis="x", integer=True)
    score_ax.legend(frameon=False)
    return figure


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _create_figure(size: tuple[float, float]) -> Figure:
    module = import_optional("matplotlib.figure", "plot")
    return module.Figure(figsize=size, dpi=120, layout="constrained")


def _prepare_axes(ax: Axes | None, size: tuple[float, float] = (5.2, 3.4)) -> tuple[Figure, Axes]:
    ax = ax or _create_figure(size).subplots()
    ax.spines[["top", "right"]].set_visible(False)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure, ax


def _simplify_log_ticks(ax: Axes) -> None:
    """Minor ticks and typeset powers of ten would take longer than the rest of the figure."""
    ax.minorticks_off()
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() != "linear":
            axis.set_major_formatter("{x:,g}")
