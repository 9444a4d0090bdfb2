import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dask_dbscan import cluster_summary

geopandas = pytest.importorskip("geopandas")
shapely = pytest.importorskip("shapely")

HULLS = ["convex", "concave"]


def make_clusters(seed):
    """Shuffled blobs, lattices, a circle, exact and rounded lines, duplicates and tiny clusters."""
    rng = np.random.default_rng(seed)
    steps = rng.random((300, 1))
    clusters = [
        rng.normal(size=(2000, 2)),
        rng.integers(0, 6, (300, 2)) * 0.1 + 1e6,
        np.c_[np.cos(7 * steps), np.sin(7 * steps)],
        rng.integers(0, 99, (300, 1)) * [1.0, -3],
        steps * [0.3, 0.7] + 0.1,
        steps * [0, 1],
        np.full((50, 2), 0.1),
        *(rng.integers(0, 3, (size, 2)) / 3 for size in range(1, 9)),
    ]
    labels = np.repeat(3 * np.arange(len(clusters)), list(map(len, clusters)))
    order = rng.permutation(len(labels))
    return np.vstack(clusters)[order], labels[order]


def assert_valid_and_covering(summary, points, labels, tolerance=0):
    assert summary.is_valid.all()
    hulls = summary.geometry.loc[labels].to_numpy()
    assert shapely.distance(hulls, shapely.points(points)).max() <= tolerance


@pytest.mark.parametrize("chunk_rows", [None, 200])
def test_convex_hulls_match_geos(chunk_rows):
    rows, labels = make_clusters(0)
    X = da.from_array(rows, (chunk_rows, 2)) if chunk_rows else rows
    summary = cluster_summary(X, labels, hull="convex")
    assert summary.crs is None and summary.is_valid.all()
    for label, hull in summary.geometry.items():
        expected = shapely.MultiPoint(rows[labels == label]).convex_hull
        assert hull.normalize().equals_exact(expected.normalize(), 0)


def test_concave_hulls_are_independent_of_chunks_and_passes(client, monkeypatch):
    rows, labels = make_clusters(1)
    expected = cluster_summary(rows, labels, hull="concave")
    monkeypatch.setattr("dask_dbscan._report.hulls.MAX_POINTS_PER_PASS", 2200)
    summary = cluster_summary(da.from_array(rows, (900, 2)), labels, hull="concave")
    assert summary.geom_equals_exact(expected, 0).all()
    assert_valid_and_covering(summary, rows, labels, 1e-9)


def test_concave_hull_follows_an_arc():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 5, 40_000), rng.uniform(0.8, 1, 40_000)
    rows, labels = np.c_[radii * np.cos(angles), radii * np.sin(angles)], np.zeros(40_000, int)
    summary = cluster_summary(rows, labels, hull="concave")
    assert_valid_and_covering(summary, rows, labels)
    assert summary.area[0] == pytest.approx(2.5 * (1 - 0.8**2), rel=0.1)


@pytest.mark.parametrize("hull", HULLS)
@pytest.mark.parametrize("first_longitude", [-180, 0])
def test_hulls_are_split_at_the_antimeridian(hull, first_longitude):
    rng, labels = np.random.default_rng(0), np.r_[np.arange(300) % 3, 3, 3, 4]
    points = np.array([[180, -17], [0, 51], [-70, 10]])[labels[:300]] + rng.normal(0, 0.1, (300, 2))
    points = np.vstack([points, [179, 1], [181, 2], [180, 0]])
    frame = pd.DataFrame({"lat": points[:, 1], "lon": points[:, 0]})
    frame["lon"] = (frame["lon"] - first_longitude) % 360 + first_longitude

    summary = cluster_summary(dd.from_pandas(frame, 3), labels, metric="great_circle", hull=hull)

    assert summary.crs == "EPSG:4326"
    expected_types = ["MultiPolygon", "Polygon", "Polygon", "MultiLineString", "Point"]
    assert summary.geom_type.tolist() == expected_types
    assert shapely.area(summary.geometry.to_numpy()).max() < 0.4
    points[:, 0] -= 360 * (points[:, 0] > 180)
    assert_valid_and_covering(summary, points[:-1], labels[:-1], 1e-12)


@pytest.mark.parametrize("hull", HULLS)
@pytest.mark.parametrize(("crs", "pole"), [(3995, 90), (3031, -90)])
def test_hull_around_a_pole_matches_polar_projection(hull, crs, pole):
    xy = np.random.default_rng(0).normal((300, 0), (2000, 500), (200, 2))
    points = geopandas.GeoSeries.from_xy(*xy.T, crs=crs).to_crs(4326)
    rows, labels = points.get_coordinates().to_numpy(), np.zeros(200, int)

    X = da.from_array(rows[:, ::-1], (70, 2))
    summary = cluster_summary(X, labels, metric="great_circle", hull=hull)

    assert_valid_and_covering(summary, np.vstack([rows, [0, pole]]), np.r_[labels, 0])
    expected = shapely.MultiPoint(xy).convex_hull.area
    assert summary.to_crs(crs).area[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("hull", HULLS)
def test_hull_is_split_at_periodic_faces(hull):
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    rows = rng.uniform(-1, 1, (600, 3)) * np.array([[1, 1, 1], [4, 1, 1]])[labels]
    summary = cluster_summary(da.from_array(rows % 10, (99, 3)), labels, boxsize=10, hull=hull)
    assert_valid_and_covering(summary, rows[:, :2] % 10, labels, 1e-12)
    assert shapely.get_num_geometries(summary.geometry).tolist() == [4, 4]
    np.testing.assert_allclose(summary.area, cluster_summary(rows, labels, hull=hull).area)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_summary_of_geometry_keeps_crs(is_lazy):
    points = geopandas.points_from_xy([0, 4, 0, 9], [0, 0, 3, 9], crs=2263)
    frame = geopandas.GeoDataFrame({"name": list("abcd"), "label": [0, 0, 0, -1]}, geometry=points)
    frame = pytest.importorskip("dask_geopandas").from_geopandas(frame, 2) if is_lazy else frame
    summary = cluster_summary(frame, frame["label"], hull="convex", aggregate={"name": "last"})
    assert summary.crs == "EPSG:2263"
    assert (summary.area[0], summary.loc[0, "x_max"], summary.loc[0, "name_last"]) == (6, 4, "c")


def test_geographic_crs_wraps_under_default_metric():
    points = geopandas.GeoSeries.from_xy([179, -179, 179], [0, 0, 1], crs=4326)
    summary = cluster_summary(points, [0, 0, 0], hull="convex")
    assert summary.loc[0, "x_centre"] == pytest.approx(179.667, abs=1e-3)
    assert summary.geometry[0].area == 1


@pytest.mark.parametrize("hull", HULLS)
def test_hulls_of_noise_are_empty(hull):
    summary = cluster_summary(np.eye(2), [-1, -1], hull=hull, boxsize=2)
    assert isinstance(summary, geopandas.GeoDataFrame) and summary.shape == (0, 8)


@pytest.mark.parametrize(("width", "hull"), [(2, "alpha"), (2, True), (1, "convex")])
def test_summary_rejects_invalid_hull(width, hull):
    with pytest.raises(ValueError, match="hull"):
        cluster_summary(np.zeros((1, width)), [0], hull=hull)
