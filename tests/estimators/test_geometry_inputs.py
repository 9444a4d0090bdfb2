"""Point geometry as X: its coordinates, its CRS, and invalid geometries."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster

from dask_dbscan import (
    DBSCAN,
    KDDBSCAN,
    AdaptiveDBSCAN,
    DRLSearch,
    FederatedDBSCAN,
    k_distances,
    load_model,
)

geopandas, shapely = pytest.importorskip("geopandas"), pytest.importorskip("shapely")

EARTH_RADIUS, UTM = 6_371_008.8, 32633
RNG = np.random.default_rng(0)
LON_LAT = RNG.normal(RNG.normal((15, 65), 0.05, (4, 2)).repeat(60, axis=0), 0.002)
SHOPS = geopandas.GeoDataFrame(
    {"name": "shop", "x": RNG.random(240), "owner": np.arange(240) % 2},
    geometry=geopandas.points_from_xy(*LON_LAT.T),
    crs=4326,
    index=np.arange(240) + 1000,
).rename_geometry("location")
RADIANS = np.radians(LON_LAT[:, ::-1])
EXPECTED = cluster.DBSCAN(80 / EARTH_RADIUS, metric="haversine").fit_predict(RADIANS)


def convert_to_dask(table):
    return pytest.importorskip("dask_geopandas").from_geopandas(table, npartitions=3)


FORMS = {
    "frame": lambda table: table,
    "series": lambda table: table.geometry,
    "array": lambda table: table.geometry.array,
    "dask_frame": convert_to_dask,
    "dask_series": lambda table: convert_to_dask(table).geometry,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("crs", [4326, "OGC:CRS84", UTM, 3857])
def test_great_circle_is_in_metres_in_every_crs(form, crs):
    X = FORMS[form](SHOPS.to_crs(crs))
    model = DBSCAN(80, metric="great_circle").fit(X)
    assert_array_equal(model.labels_, EXPECTED)
    assert_array_equal(model.predict(X), EXPECTED)
    assert model.feature_names_in_.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    "metric, eps", [("haversine", 80 / EARTH_RADIUS), ("angular", np.degrees(80 / EARTH_RADIUS))]
)
def test_other_spherical_metrics_get_their_own_unit(metric, eps):
    assert_array_equal(DBSCAN(eps, metric=metric).fit_predict(SHOPS), EXPECTED)


def test_crs_in_grads_is_converted_to_degrees():
    points = geopandas.GeoSeries.from_xy([0, 0], [0, 1], crs=4807)
    assert_allclose(k_distances(points, 1, metric="angular"), 0.9)


@pytest.mark.parametrize("form", ["frame", "series", "dask_frame"])
@pytest.mark.parametrize(
    "estimator",
    [
        DBSCAN(80),
        KDDBSCAN(),
        AdaptiveDBSCAN(4, random_state=0),
        FederatedDBSCAN(4, privacy_budget=None, random_state=0),
        DRLSearch(max_rounds=4, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_estimator_clusters_the_coordinates_and_predicts_in_any_crs(
    estimator, form, tmp_path
):
    projected = SHOPS.to_crs(UTM)
    coordinates = pd.DataFrame(projected.get_coordinates())
    if form == "dask_frame":
        coordinates = pytest.importorskip("dask.dataframe").from_pandas(coordinates, 3)
    expected_labels = np.asarray(estimator.fit(coordinates).labels_)
    expected_predictions = np.asarray(estimator.predict(coordinates))
    assert_array_equal(estimator.fit(FORMS[form](projected)).labels_, expected_labels)
    estimator.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert_array_equal(loaded.predict(FORMS[form](SHOPS)), expected_predictions)
    assert len(loaded.predict(geopandas.GeoSeries([]))) == 0


def test_federated_clients_are_transformed_to_the_crs_of_the_first():
    projected = SHOPS.to_crs(UTM)
    model = FederatedDBSCAN(4, privacy_budget=None, random_state=0)
    expected = model.fit([projected[::2], projected[1::2]]).cluster_centers_
    assert_allclose(model.fit([projected.geometry[::2], SHOPS[1::2]]).cluster_centers_, expected)
    assert model.crs_ == f"EPSG:{UTM}"


@pytest.mark.parametrize("tile_rows", [None, 100])
def test_labels_can_be_assigned_to_a_filtered_dask_frame(tile_rows, tmp_path, client):
    convert_to_dask(SHOPS).to_parquet(tmp_path / "shops")
    shops = pytest.importorskip("dask_geopandas").read_parquet(tmp_path / "shops")
    shops, subset = shops[shops["x"] > 0.2], SHOPS[SHOPS["x"] > 0.2]
    model = DBSCAN(80, metric="great_circle", tile_rows=tile_rows)
    result = shops.assign(cluster=model.fit_predict(shops, groups=shops["owner"])).compute()
    expected = model.fit_predict(subset.get_coordinates(), groups=subset["owner"])
    assert_array_equal(result.loc[subset.index, "cluster"], expected)
    assert result.crs == SHOPS.crs


def test_model_of_named_columns_predicts_on_geometry():
    table = pd.DataFrame(LON_LAT[:, ::-1], columns=["lat", "lon"])
    model = DBSCAN(80, metric="great_circle").fit(table)
    assert_array_equal(model.predict(SHOPS.to_crs(UTM)), EXPECTED)


def test_predict_raises_if_only_one_side_has_a_crs():
    projected = SHOPS.to_crs(UTM)
    unreferenced = projected.set_crs(None, allow_override=True)
    model = DBSCAN(80).fit(projected)
    with pytest.raises(ValueError, match=r"fitted with a CRS.*set_crs"):
        model.predict(unreferenced)
    with pytest.raises(ValueError, match="fitted without one"):
        model.fit(unreferenced).predict(projected)


@pytest.mark.parametrize("form", ["frame", "dask_frame"])
@pytest.mark.parametrize("eps", [2, 200])
def test_eps_in_metres_on_degrees_warns(form, eps):
    with pytest.warns(UserWarning, match=f"degrees, so eps={eps} is about .* km.*great_circle"):
        DBSCAN(eps).fit(FORMS[form](SHOPS))


def test_plausible_eps_does_not_warn():
    with warnings.catch_warnings(action="error"):
        assert DBSCAN(0.001).fit(SHOPS).n_clusters_
        assert DBSCAN(200).fit(SHOPS.to_crs(UTM)).n_clusters_
        assert (
            DBSCAN(2).fit(geopandas.GeoSeries.from_xy(*[[0] * 5 + [50]] * 2, crs=4326)).n_clusters_
        )


@pytest.mark.parametrize("form", ["frame", "dask_frame"])
@pytest.mark.parametrize(
    "text, message",
    [
        ("POLYGON ((0 0, 1 0, 1 1, 0 0))", "Polygon geometries.*representative_point"),
        ("MULTIPOINT ((0 0))", "MultiPoint geometries.*explode"),
        ("POINT EMPTY", "missing or empty geometries. Drop"),
        (None, "missing or empty geometries. Drop"),
    ],
)
def test_geometry_that_is_not_a_point_raises(form, text, message):
    shops = SHOPS.copy()
    shops.loc[1200, "location"] = shapely.from_wkt(text)
    with pytest.raises(ValueError, match=message):
        DBSCAN(80, metric="great_circle").fit(FORMS[form](shops))


@pytest.mark.parametrize(
    "crs, message",
    [
        (4978, "geocentric"),
        ("IAU_2015:49900", "metres on the Earth"),
        ('LOCAL_CS["site",UNIT["metre",1]]', "local one. Use metric='euclidean'"),
    ],
)
def test_great_circle_raises_for_a_crs_without_terrestrial_longitudes(crs, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(80, metric="great_circle").fit(SHOPS.set_crs(crs, allow_override=True))


def test_geometry_column_of_a_plain_frame_raises():
    with pytest.raises(ValueError, match="'location' holds geometries"):
        DBSCAN().fit(pd.DataFrame(SHOPS[["x", "location"]]))
