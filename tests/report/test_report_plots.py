import io

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from dask_dbscan import plot_cluster_sizes, plot_clusters, plot_k_distances
from dask_dbscan._report.raster import PRIMARY_COLORS

pytest.importorskip("matplotlib")


def make_two_blobs(width=2, n_rows=3000):
    rng = np.random.default_rng(0)
    labels = (rng.random(n_rows) < 0.7).astype(int)
    return rng.normal(0, 0.2, (n_rows, width)) + 5 * labels[:, None], labels


def get_pixels(figure):
    return np.asarray(figure.axes[0].images[0].get_array())


def get_color(figure, x, y):
    left, right, bottom, top = figure.axes[0].images[0].get_extent()
    height, width, _ = get_pixels(figure).shape
    row, column = (y - bottom) / (top - bottom) * height, (x - left) / (right - left) * width
    return get_pixels(figure)[int(row), int(column)]


def parse_color(color):
    return list(bytes.fromhex(color[1:]))


def test_plot_clusters_colors_rows_by_cluster_rank():
    figure = plot_clusters(*make_two_blobs())
    np.testing.assert_allclose(get_color(figure, 5, 5), parse_color(PRIMARY_COLORS[0]), atol=20)
    np.testing.assert_allclose(get_color(figure, 0, 0), parse_color(PRIMARY_COLORS[1]), atol=60)
    assert get_color(figure, 0, 5).tolist() == [255, 255, 255]


def test_plot_clusters_is_independent_of_chunks(client):
    rows, labels = make_two_blobs()
    chunks = (0, 1, 999, 0, 2000)
    lazy = plot_clusters(da.from_array(rows, (chunks, 2)), da.from_array(labels, (chunks,)))
    np.testing.assert_array_equal(get_pixels(lazy), get_pixels(plot_clusters(rows, labels)))


@pytest.mark.parametrize("width", [2, 30])
def test_plot_clusters_counts_and_excludes_outlier(width):
    rows, labels = make_two_blobs(width)
    rows[0], labels[0] = 1e30 * np.cos(np.arange(width)), -1
    ax = plot_clusters(rows, labels).axes[0]
    assert ax.get_title("left") == "2 clusters in 3,000 rows (1 beyond the view)"
    assert 5 * np.sqrt(width / 2) < np.ptp(ax.get_xlim()) < 100


@pytest.mark.parametrize("step", [1, -1])
def test_plot_clusters_draws_longitude_horizontally(step):
    frame = pd.DataFrame({"lat": [10, 20], "$lon_^$": [100, 120]}).iloc[:, ::step]
    figure = plot_clusters(frame, [0, -1], metric="great_circle")
    assert figure.axes[0].get_xlabel() == "$lon_^$"
    assert figure.axes[0].get_xlim() == pytest.approx((100, 120), abs=1)
    figure.savefig(io.BytesIO())  # The name is not valid as a formula.


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (40, 1), (40, 2), (40, 5)])
def test_plot_clusters_draws_identical_rows(shape):
    figure = plot_clusters(np.full(shape, 1e20), np.zeros(shape[0], int))
    assert get_pixels(figure).min() < 150


def test_plot_clusters_uses_given_axes():
    from matplotlib.figure import Figure

    figure = Figure()
    assert plot_clusters(*make_two_blobs(), ax=figure.subplots(1, 2)[1]) is figure
    assert [len(ax.images) for ax in figure.axes] == [0, 1]


@pytest.mark.parametrize("convert", [np.asarray, lambda labels: da.from_array(labels, 3)])
def test_plot_cluster_sizes_draws_descending_bars(convert):
    ax = plot_cluster_sizes(convert(np.array([0, 5, 5, -1, -1, -1, -1, 2, 2, 2]))).axes[0]
    assert [bar.get_height() for bar in ax.patches] == [3, 2, 1]
    assert [text.get_text() for text in ax.get_xticklabels()] == ["2", "5", "0"]


def test_plot_cluster_sizes_subsamples_many_clusters():
    ranks, sizes = plot_cluster_sizes(np.r_[np.arange(100_000), 7, 7]).axes[0].lines[0].get_data()
    assert (ranks[-1], sizes[0], sizes[-1]) == (100_000, 3, 1)
    assert len(ranks) <= 2000


@pytest.mark.parametrize(("metric", "name"), [("manhattan", "cityblock"), ("cosine", "cosine")])
def test_plot_k_distances_is_exact_across_chunks(metric, name):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    rows[:8] = rows[8]
    lazy = da.from_array(rows, ((2, 0, 98, 100), 3))
    curve = plot_k_distances(lazy, 4, metric=metric).axes[0].lines[0].get_ydata()
    expected = np.sort(np.sort(cdist(rows, rows, name))[:, 4])
    np.testing.assert_allclose(curve, expected, atol=1e-12)


def test_plot_k_distances_queries_all_rows():
    line = da.arange(50_000, chunks=7000)[:, None]
    assert set(plot_k_distances(line, 1).axes[0].lines[0].get_ydata()) == {1}


@pytest.mark.parametrize("k", [0, 3, 1.5])
def test_plot_k_distances_rejects_invalid_k(k):
    with pytest.raises(ValueError, match="k must be"):
        plot_k_distances(np.eye(3), k)


def test_plot_k_distances_finds_longitude_by_name():
    frame = pd.DataFrame({"lon": [10, 10.006], "lat": [60, 60]})
    curve = plot_k_distances(frame, 1, metric="great_circle").axes[0].lines[0].get_ydata()
    assert curve == pytest.approx([333.6, 333.6], abs=0.1)


def test_plot_clusters_rejects_series_in_another_order():
    rows, labels = make_two_blobs()
    with pytest.raises(ValueError, match="another order"):
        plot_clusters(pd.DataFrame(rows), pd.Series(labels).sort_values())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
@pytest.mark.parametrize(("width", "metric"), [(2, "euclidean"), (5, "euclidean"), (5, "cosine")])
def test_plot_clusters_is_independent_of_scale(width, metric, scale):
    rows, labels = make_two_blobs(width, 300)
    figure = plot_clusters(rows * scale, labels, metric=metric)
    expected = get_pixels(plot_clusters(rows, labels, metric=metric))
    assert (get_pixels(figure) != expected).mean() < 1e-3
    figure.savefig(io.BytesIO())


@pytest.mark.parametrize("rows", [[[0, 0], [1e-300, 1e-300]], [[-1e301, 0], [1e301, 1]]])
def test_plot_clusters_rejects_range_beyond_matplotlib(rows):
    with pytest.raises(ValueError, match="Rescale"):
        plot_clusters(rows, [0, 0])


@pytest.mark.parametrize(
    "names", [["X", "Y", "Z"], ["z", "x", "y", "vx"], ["northing", "easting", "height"]]
)
def test_plot_clusters_draws_spatial_columns_from_above(names):
    rows, labels = make_two_blobs(len(names), 300)
    frame = pd.DataFrame(rows, columns=names)
    plane = sorted(name for name in names if name.lower() in ("x", "y", "easting", "northing"))
    figure = plot_clusters(frame, labels)
    assert [figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()] == plane
    expected = plot_clusters(frame[plane].to_numpy(), labels)
    np.testing.assert_array_equal(get_pixels(figure), get_pixels(expected))


def test_plots_take_point_geometry():
    points = pytest.importorskip("geopandas").GeoSeries.from_xy([10, 10.006], [60, 60], crs=4326)
    assert plot_clusters(points, [0, 0]).axes[0].get_xlim() == pytest.approx((10, 10.006), abs=1e-3)
    curve = plot_k_distances(points, 1, metric="great_circle").axes[0].lines[0].get_ydata()
    assert curve == pytest.approx([333.6, 333.6], abs=0.1)


def test_plot_k_distances_uses_metric_parameters():
    figure = plot_k_distances([[0, 0], [3, 8]], 1, metric="seuclidean", metric_params={"V": [1, 4]})
    assert figure.axes[0].lines[0].get_ydata().tolist() == [5, 5]
