import dask.array as da
import numpy as np
import pandas as pd
import pytest

from dask_dbscan import DBSCAN, cluster_summary, plot_clusters, plot_k_distances, write_report


def measure_periodic_extent(values, period):
    """The center, minimum and maximum after a cut at the largest gap, by sorting."""
    values = np.sort(values % period)
    cut = np.diff(values, prepend=values[-1] - period).argmax()
    values = np.r_[values[cut:], values[:cut] + period]
    return np.array([values.mean(), values[0], values[-1]]) - values.mean() // period * period


@pytest.mark.parametrize("chunk_rows", [None, 37])
def test_periodic_extent_matches_largest_gap(chunk_rows):
    rng, periods = np.random.default_rng(0), [10, 0, 3]
    labels = rng.integers(-1, 30, 700)
    widths = rng.choice([0.001, 0.2, 0.49, 0.6, 0.9, 1], (31, 3))
    rows = (rng.random((31, 3))[labels] + widths[labels] * rng.random((700, 3))) * [10, 50, 3]
    rows += rng.integers(-2, 3, rows.shape) * periods
    X = da.from_array(rows, (chunk_rows, 3)) if chunk_rows else rows

    summary = cluster_summary(X, labels, boxsize=periods)

    assert len(summary) == 30
    for label, actual in summary.iterrows():
        x, y, z = rows[labels == label].T
        extents = measure_periodic_extent(x, 10), [y.mean(), y.min(), y.max()]
        expected = np.r_[len(x), *extents, measure_periodic_extent(z, 3)]
        np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("chunk_rows", [20_000, 3000])
def test_percolating_cluster_spans_the_box(chunk_rows):
    rows = np.random.default_rng(0).permutation(20_000)[:, None] / 2500
    summary = cluster_summary(da.from_array(rows, chunk_rows), np.zeros(20_000, int), boxsize=8)
    np.testing.assert_allclose(summary.iloc[0, 1:], [rows.mean(), 0, rows.max()])


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "minkowski"])
def test_periodic_summary_needs_no_metric_parameters(metric):
    summary = cluster_summary([[1.0], [8.0]], [0, 0], metric=metric, boxsize=10)
    assert summary.iloc[0].tolist() == [2, 9.5, 8, 11]


@pytest.mark.parametrize(
    "options", [{"boxsize": -1}, {"boxsize": [1, 2, 3]}, {"boxsize": 1, "metric": "angular"}]
)
def test_summary_rejects_invalid_boxsize(options):
    with pytest.raises(ValueError, match="boxsize"):
        cluster_summary(np.eye(2), [0, 0], **options)


def test_angular_center_crosses_zero_right_ascension():
    frame = pd.DataFrame({"ra": [359.8, 0.1], "dec": [0, 0]})
    summary = cluster_summary(frame, [0, 0], metric="angular")
    assert summary.loc[0, "ra_centre"] == pytest.approx(359.95)


def test_plot_clusters_wraps_rows_into_the_box():
    pytest.importorskip("matplotlib")
    rows, labels = np.random.default_rng(0).integers(2, 5, (50, 3)) * 1.0, np.arange(50) % 3
    inside, outside = (plot_clusters(X, labels, boxsize=8).axes[0] for X in (rows, rows - 16))
    np.testing.assert_array_equal(inside.images[0].get_array(), outside.images[0].get_array())
    assert inside.get_xlim() == pytest.approx((0, 8), abs=0.3)
    assert (inside.get_xlabel(), inside.get_ylabel()) == ("x0", "x1")


@pytest.mark.parametrize("is_lazy", [False, True])
def test_k_distance_curve_respects_box_groups_and_times(is_lazy):
    pytest.importorskip("matplotlib")
    rng = np.random.default_rng(0)
    rows, groups, times = rng.random((200, 2)), rng.choice(["a", "b", "c"], 200), np.arange(200)
    differences = np.abs(rows[:, None] - rows)
    distances = np.linalg.norm(np.minimum(differences, 1 - differences), axis=2)
    distances[(groups[:, None] != groups) | (np.abs(times[:, None] - times) > 6)] = np.inf
    expected = np.sort(np.sort(distances)[:, 3])
    X = da.from_array(rows, ((2, 0, 98, 100), 2)) if is_lazy else rows

    ax = plot_k_distances(X, 3, boxsize=1, groups=groups, times=times, time_eps=6).axes[0]

    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected[expected < np.inf])
    assert ax.get_title("left").startswith(f"{np.isinf(expected).mean():.1%}")


@pytest.mark.parametrize("has_keys", [False, True])
def test_report_has_periodic_center_and_curve_only_with_keys(tmp_path, has_keys):
    pytest.importorskip("matplotlib")
    rows = np.array([[9.5, 5], [9.75, 5], [0, 5], [5, 5], [5, 5.25]])
    keys = {"groups": [1, 1, 1, 2, 2], "times": np.arange(5)}
    model = DBSCAN(0.3, min_samples=2, boxsize=10, time_eps=6, min_cluster_size=3).fit(rows, **keys)
    write_report(
        tmp_path / "r.html", rows, model.labels_, estimator=model, **keys if has_keys else {}
    )

    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "9.750<small>9.500 to 10.000" in page
    assert ("<h2>k-distance curve" in page) == has_keys != ("no k-distance curve" in page)
