"""Projects labeled rows and counts them into an image of fixed size, block by block."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from dask_dbscan._report.dataset import Block, Dataset, Reduction
from dask_dbscan._report.labels import NOISE, count_keys, merge_counts, rank_clusters
from dask_dbscan._report.sampling import DataSummary
from dask_dbscan._spatial.geometry import Geometry

# The largest clusters have one primary color each. The others cycle through the secondary ones.
PRIMARY_COLORS = (
    *("#1f6fc4", "#f07818", "#1f9d55", "#d62f3f", "#8a52cc"),
    *("#0fa8b8", "#e356a7", "#c9a100", "#8c5a3c", "#23366e"),
)
_SECONDARY_COLORS = (
    *("#6aa9e9", "#f7a860", "#62c48a", "#ee7f86", "#b48fe3", "#55c9d1"),
    *("#f095c9", "#d9c34a", "#bd9173", "#8490cf", "#a3c251"),
)
NOISE_COLOR = "#b0b5bc"
_COLORS = (*PRIMARY_COLORS, *_SECONDARY_COLORS, NOISE_COLOR)

OUTSIDE = -1  # the bin of the rows outside the viewport
_MAX_WIDTH, _MAX_HEIGHT = 1000, 760
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Projection:
    axis_names: tuple[str, ...]
    axes: tuple[int, int] = (0, 1)  # the columns that are drawn, unless there are directions
    embedding: Geometry | None = None  # normalizes the rows, for the cosine metric
    origin: np.ndarray | float = 0.0
    directions: np.ndarray | None = None

    def project(self, rows: np.ndarray) -> np.ndarray:
        """The horizontal and vertical coordinates, with shape (2, n_rows)."""
        if self.directions is not None:
            rows = self.embedding.embed(rows, radius=1) if self.embedding else rows
            return self.directions @ (rows - self.origin).T
        if rows.shape[1] == 1:  # Jitter a single column, so that its density is visible.
            return np.stack([rows[:, 0], np.arange(len(rows)) * _GOLDEN_RATIO % 1])
        return np.array([rows[:, axis] for axis in self.axes], dtype=np.float64)


@dataclass(frozen=True)
class Viewport:
    """The visible rectangle of a projection, and its size in pixels."""

    projection: Projection
    low: np.ndarray
    high: np.ndarray
    width: int
    height: int


def choose_viewport(dataset: Dataset, summary: DataSummary) -> Viewport:
    sample = summary.sample[:, : len(dataset.names)]
    projection = _choose_projection(dataset, sample)
    points = projection.project(sample)
    bounds = projection.project(summary.bounds) if projection.directions is None else points
    low, high = np.minimum(bounds.min(1), points.min(1)), np.maximum(bounds.max(1), points.max(1))

    # Exclude outliers that would compress all other rows into a corner.
    lower = np.quantile(points, 0.005, axis=1, method="higher")
    upper = np.quantile(points, 0.995, axis=1, method="lower")
    spread = upper - lower
    has_outliers = (spread > 0) & (high - low > 10 * spread)
    low = np.where(has_outliers, np.maximum(low, lower - spread / 2), low)
    high = np.where(has_outliers, np.minimum(high, upper + spread / 2), high)
    if dataset.periods is not None:  # Show the whole box, so that its faces are the edges.
        periods = np.append(dataset.periods, np.inf)[list(projection.axes)]
        low, high = np.where(periods < np.inf, [np.zeros(2), periods], [low, high])

    margin = np.where(high > low, 0.03 * (high - low), np.maximum(0.5, 1e-6 * np.abs(low)))
    margin = np.maximum(margin, 1e-13 * np.abs(low))  # a smaller one is lost to rounding
    low, high = low - margin, high + margin
    x_range, y_range = ranges = high - low
    if not ((1e-280 < ranges) & (ranges < 1e300)).all():
        raise ValueError("X must span between 1e-280 and 1e300 to be drawn. Rescale it.")
    # Both axes have the same scale, unless that gives an extreme aspect ratio.
    if dataset.globe:
        x_range *= abs(np.cos(dataset.globe.radians_per_unit * (low[1] + high[1]) / 2))
    is_moderate = 0.2 * x_range < y_range < 3 * x_range
    aspect = 0.25 if len(dataset.names) == 1 else y_range / x_range if is_moderate else 0.6
    height = min(_MAX_HEIGHT, round(_MAX_WIDTH * aspect))
    return Viewport(projection, low, high, round(height / aspect), height)


def _choose_projection(dataset: Dataset, sample: np.ndarray) -> Projection:
    is_spatial = dataset.plane_axes and dataset.metric != "cosine"
    if is_spatial or len(dataset.names) <= 2 or dataset.periods is not None:
        axes, names = dataset.plane_axes or (0, 1), [*dataset.names, ""]
        for axis in axes if dataset.origin is not None else ():
            if names[axis] and (offset := dataset.get_offset(axis)):
                names[axis] += f" {'-' if offset > 0 else '+'} {abs(offset)}"
        return Projection((names[axes[0]], names[axes[1]]), axes)
    from sklearn.utils.extmath import randomized_svd

    embedding = dataset.geometry if dataset.metric == "cosine" else None
    sample = np.asarray(embedding.embed(sample, radius=1) if embedding else sample, np.float64)
    # Outliers would determine both components. This norm cannot overflow or underflow.
    distances = np.abs(sample - np.median(sample, axis=0)).max(axis=1)
    sample = sample[distances <= 5 * np.quantile(distances, 0.99, method="lower")]
    origin = sample.mean(axis=0)
    centered = np.vstack([sample, origin]) - origin  # Two components need two rows.
    directions = randomized_svd(centered / (np.abs(centered).max() or 1), 2, random_state=0)[2]
    # Make each one's largest coefficient positive, so that a top view is not mirrored.
    directions *= np.sign(directions[[0, 1], np.abs(directions).argmax(axis=1)])[:, None]
    axis_names = ("first principal component", "second principal component")
    return Projection(axis_names, embedding=embedding, origin=origin, directions=directions)


def get_primary_labels(label_counts: pd.Series) -> np.ndarray:
    """The labels that have a primary color, in the order of the colors."""
    return rank_clusters(label_counts).index[: len(PRIMARY_COLORS)].to_numpy()


def make_bin_reduction(viewport: Viewport, label_counts: pd.Series) -> Reduction[pd.Series]:
    """Count the rows of each color in each pixel."""
    return Reduction(partial(_bin_block, viewport, get_primary_labels(label_counts)), merge_counts)


def _bin_block(viewport: Viewport, primary_labels: np.ndarray, block: Block) -> pd.Series:
    if not len(block.rows):
        return count_keys(np.empty(0, np.int32))
    x, y = viewport.projection.project(block.rows)
    x = (x - viewport.low[0]) * (viewport.width / (viewport.high[0] - viewport.low[0]))
    y = (y - viewport.low[1]) * (viewport.height / (viewport.high[1] - viewport.low[1]))
    is_inside = (x >= 0) & (x < viewport.width) & (y >= 0) & (y < viewport.height)

    inverse, labels = pd.factorize(block.labels)
    colors = len(PRIMARY_COLORS) + labels % len(_SECONDARY_COLORS)
    for color, label in [*enumerate(primary_labels), (len(_COLORS) - 1, NOISE)]:
        colors[labels == label] = color
    keys = (np.floor(y) * viewport.width + np.floor(x)) * len(_COLORS) + colors[inverse]
    return count_keys(np.where(is_inside, keys, OUTSIDE).astype(np.int32))


def render_image(bins: pd.Series, viewport: Viewport) -> np.ndarray:
    """Convert the counts to an RGB image, bottom row first, with clusters above noise."""
    bins = bins.drop(OUTSIDE, errors="ignore")
    pixels, colors = np.divmod(bins.index.to_numpy(), len(_COLORS))
    palette = np.array([list(bytes.fromhex(color[1:])) for color in _COLORS])
    # The fewer pixels are occupied, the larger the splats.
    radius = float(np.clip(190 / np.sqrt(len(bins) + 1), 0.5, 4.5))
    is_noise = colors == len(_COLORS) - 1

    image = np.full((viewport.height * viewport.width, 3), 255, np.uint8)
    for mask, min_opacity, scale in ((is_noise, 0.7, 0.7), (~is_noise, 0.62, 1)):
        if not mask.any():
            continue
        sources, targets, coverage = _splat_pixels(pixels[mask], viewport, scale * radius)
        targets, inverse = np.unique(targets, return_inverse=True)
        weights = bins.to_numpy()[mask][sources] * coverage
        mass = np.bincount(inverse, weights)
        channels = palette[colors[mask][sources]].T
        blend = np.array([np.bincount(inverse, weights * channel) for channel in channels]) / mass
        # Density is on a log scale. The antialiased edge of a splat has a mass below 1.
        log_saturation = np.log(max(np.quantile(mass, 0.98), 2))
        density = np.minimum(np.log(np.maximum(mass, 1)) / log_saturation, 1)
        opacity = np.minimum(mass, 1) * (min_opacity + (1 - min_opacity) * density)
        image[targets] = (opacity * blend + (1 - opacity) * image[targets].T).T.round()
    return image.reshape(viewport.height, viewport.width, 3)


def _splat_pixels(pixels: np.ndarray, viewport: Viewport, radius: float) -> tuple[np.ndarray, ...]:
    """Widen pixels to disks. Returns each overlap's source index, target pixel and coverage."""
    max_offset = int(np.ceil(radius))
    offsets = np.mgrid[-max_offset : max_offset + 1, -max_offset : max_offset + 1].reshape(2, -1)
    coverage = np.minimum(radius + 0.5 - np.hypot(*offsets), 1)
    (y_offsets, x_offsets), coverage = offsets[:, coverage > 0], coverage[coverage > 0]
    y, x = np.divmod(pixels[:, None], viewport.width)
    y, x = y + y_offsets, x + x_offsets
    sources, taps = np.nonzero((x >= 0) & (x < viewport.width) & (y >= 0) & (y < viewport.height))
    return sources, (y * viewport.width + x)[sources, taps], coverage[taps]
