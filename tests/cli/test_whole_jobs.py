"""Summaries, point clouds, saved models and stable ids, read back with other libraries."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics.pairwise import haversine_distances

import dask_dbscan
from dask_dbscan._io import points, table

EARTH_RADIUS = 6_371_008.8
SPOTS = np.array([[2.30, 48.80], [2.35, 48.85], [2.40, 48.90], [2.45, 48.82]])  # lon, lat
FIT = "cluster shops.parquet -o spots.parquet --eps 200m --save-model spots.model"
PREDICT = "predict spots.model new.parquet -o labelled.parquet"


@pytest.fixture(params=["in memory", "lazy"])
def route(request, monkeypatch):
    """Run a test on an array, and on several Dask fragments."""
    if request.param == "lazy":
        monkeypatch.setattr(points, "fits_in_memory", lambda byte_count: False)
        monkeypatch.setattr(table, "FRAGMENT_BYTES", 3000)


@pytest.fixture
def geopandas():
    return pytest.importorskip("geopandas")


@pytest.fixture
def run_successfully(run_command):
    def run_and_check(command):
        result = run_command(command)
        assert result["exit_code"] == 0, result["stderr"]
        return result

    return run_and_check


def create_positions(spot_indices, rows_per_spot=30, seed=0):
    centers = np.repeat(SPOTS[spot_indices], rows_per_spot, axis=0)
    return centers + np.random.default_rng(seed).normal(0, 1e-4, centers.shape)


def create_shops(geopandas, positions):
    geometry = geopandas.points_from_xy(*positions.T, crs=4326)
    return geopandas.GeoDataFrame({"rating": np.linspace(1, 5, len(positions))}, geometry=geometry)


def test_stay_points_are_summarized_as_polygons(run_successfully, geopandas, route):
    lon, lat = create_positions([0, 1, 0, 0]).T  # The first user returns to the first spot.
    users = np.repeat(["ann", "ann", "ann", "bob"], 30)
    seconds = np.repeat([0, 3600, 7200, 0], 30) + np.tile(np.arange(30) * 20, 4)
    times = pd.Timestamp("2026-05-01", tz="Europe/Paris") + pd.to_timedelta(seconds, "s")
    tracks = pd.DataFrame({"user": users, "t": times, "lon": lon, "lat": lat, "speed": lat % 1})
    tracks.to_parquet("tracks.parquet", row_group_size=25)
    run_successfully(
        "cluster tracks.parquet -o fixes.parquet --eps 50m --min-samples 10 --group-by user "
        "--time-column t --time-eps 5min --summary stays.geojson --hull convex "
        "--aggregate t:min,max"
    )
    distances = haversine_distances(np.radians(tracks[["lat", "lon"]])) * EARTH_RADIUS
    distances[(users[:, None] != users) | (abs(seconds[:, None] - seconds) > 300)] = 100
    labels = DBSCAN(50, min_samples=10, metric="precomputed").fit_predict(distances)
    fixes = pd.read_parquet("fixes.parquet")
    pd.testing.assert_frame_equal(fixes, tracks.assign(cluster=labels))

    stays = geopandas.read_file("stays.geojson").set_index("cluster").sort_index()
    assert len(stays) == 4 and stays.crs.is_geographic
    for label, rows in fixes[labels >= 0].groupby("cluster"):
        stay = stays.loc[label]
        assert (stay["size"], stay.t_min, stay.t_max) == (len(rows), rows.t.min(), rows.t.max())
        hull = geopandas.points_from_xy(rows.lon, rows.lat).union_all().convex_hull
        assert stay.geometry.symmetric_difference(hull).area < 0.01 * hull.area


def write_forest(path, tree_x):
    """Write a sparse stem of 41 points, a bush of 10 and ground that would connect everything."""
    laspy = pytest.importorskip("laspy")
    stems = [(x, 0, z, 5) for x in tree_x for z in np.arange(41) * 0.39]
    bush = [(tree_x[0] + 3, 0, z, 3) for z in np.arange(10) * 0.1]
    ground = [(x, 0, 0, 2) for x in np.arange(0, 30, 0.1)]
    x, y, z, classes = np.array(stems + bush + ground).T
    cloud = laspy.create(point_format=3, file_version="1.2")
    cloud.x, cloud.y, cloud.z, cloud.classification = x, y, z, classes.astype(np.uint8)
    cloud.write(path)
    return laspy


def test_trees_are_labeled_in_the_point_cloud(run_successfully, route):
    laspy = write_forest("forest.laz", [0, 10])
    run_successfully(
        'cluster forest.laz -o trees.laz --eps 0.8 --where "classification != 2" --scale z=0.5 '
        "--min-cluster-size 30 --summary trees.csv"
    )
    forest, trees = laspy.read("forest.laz"), laspy.read("trees.laz")
    for name in forest.point_format.dimension_names:
        np.testing.assert_array_equal(trees[name], forest[name])
    np.testing.assert_array_equal(trees.cluster, np.repeat([0, 1, -1, -2], [41, 41, 10, 300]))
    summary = pd.read_csv("trees.csv")
    assert summary[["cluster", "size"]].to_numpy().tolist() == [[0, 41], [1, 41]]
    np.testing.assert_allclose(summary.z_max, 40 * 0.39)


def test_output_directory_has_ids_that_hold_across_files(run_successfully):
    laspy = write_forest("a.laz", [0, 10])
    write_forest("b.las", [10, 20])
    run_successfully("cluster a.laz b.las -o trees --eps 0.8 --where classification=5")
    assert sorted(os.listdir("trees")) == ["a.laz", "b.las"]
    assert laspy.read("trees/a.laz").cluster[[20, 60]].tolist() == [0, 1]
    assert laspy.read("trees/b.las").cluster[[20, 60]].tolist() == [1, 2]


@pytest.mark.parametrize(("fit_crs", "new_crs"), [(4326, 4326), (4326, 2154), (2154, 4326)])
def test_saved_model_labels_new_rows(run_successfully, geopandas, route, fit_crs, new_crs):
    shops = create_shops(geopandas, create_positions([0, 1, 2])).to_crs(fit_crs)
    shops.to_parquet("shops.parquet", row_group_size=20)
    new = create_shops(geopandas, create_positions([2, 3, 0], seed=1)).to_crs(new_crs)
    new.rename_geometry("geom").to_parquet("new.parquet", row_group_size=20)
    run_successfully(FIT)
    spots = geopandas.read_parquet("spots.parquet")
    assert spots.crs == shops.crs and spots.geometry.equals(shops.geometry)
    np.testing.assert_array_equal(spots.cluster, np.repeat([0, 1, 2], 30))

    os.remove("shops.parquet")
    assert run_successfully(PREDICT)["n_noise"] == 30
    labelled, expected = geopandas.read_parquet("labelled.parquet"), np.repeat([2, -1, 0], 30)
    assert labelled.crs == new.crs and labelled.geometry.equals(new.geometry)
    np.testing.assert_array_equal(labelled.cluster, expected)
    np.testing.assert_array_equal(dask_dbscan.load_model("spots.model").predict(new), expected)


def test_model_remembers_columns_keys_and_scale(run_successfully, route):
    rows = {"u": 0.0, "v": [0.0, 3.0] * 2, "user": [7, 7, 8, 8], "site": "a", "t": "2026-01-01"}
    pd.DataFrame(rows).to_csv("in.csv", index=False)
    run_successfully(
        "cluster in.csv -o out.csv --columns u,v --eps 1 --min-samples 2 --scale v=0.25 "
        "--group-by user,site --time-column t --time-eps 1h --save-model m"
    )
    times = pd.to_datetime(["2026-01-01 00:30"] * 3 + ["2026-01-01 02:00"])
    new = {"site": "a", "v": 6.0, "other": 1.5, "u": 0.0, "who": [8, 7, 9, 7], "t": times}
    pd.DataFrame(new).to_parquet("new.parquet")
    run_successfully("predict m new.parquet -o new.csv --group-by who,site --summary s.csv")
    assert pd.read_csv("new.csv").cluster.tolist() == [1, 0, -1, -1]
    assert pd.read_csv("s.csv")["size"].tolist() == [1, 1]
    Path("empty.csv").write_text("u,v,user,site,t\n")
    run_successfully("predict m empty.csv -o empty_labeled.csv")
    assert Path("empty_labeled.csv").read_text() == "u,v,user,site,t,cluster\n"


def test_predict_takes_a_model_from_the_library(run_successfully):
    frame = pd.DataFrame(create_positions([0, 1]), columns=["lon", "lat"])
    dask_dbscan.DBSCAN(200, metric="great_circle").fit(frame).save("m")
    frame[["lat", "lon"]].to_csv("new.csv", index=False)
    run_successfully("predict m new.csv -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.repeat([0, 1], 30))


def test_predict_on_no_rows_writes_no_labels(run_successfully, geopandas, route):
    shops = create_shops(geopandas, create_positions([0]))
    shops.to_parquet("shops.parquet")
    shops[:0].to_parquet("new.parquet")
    run_successfully(FIT)
    assert run_successfully(PREDICT)["n_rows"] == 0
    assert geopandas.read_parquet("labelled.parquet").cluster.tolist() == []


def test_ids_persist_in_every_output(run_successfully, geopandas, route):
    yesterday = create_shops(geopandas, create_positions([0, 1, 1, 2]))
    yesterday["cluster"] = np.repeat([9, 4, 6, 2], 30)
    yesterday = yesterday[:92]  # Two rows of the last spot are too few.
    yesterday.to_parquet("yesterday_labelled.parquet", row_group_size=20)
    create_shops(geopandas, create_positions([3, 0], seed=1)).to_parquet("today.parquet")
    command = (
        "cluster yesterday_labelled.parquet today.parquet -o all.parquet --eps 200m "
        "--previous-labels cluster"
    )
    changes = run_successfully(command)["changes"]
    assert changes == {"continued": 2, "appeared": 1, "merged": 1, "vanished": 1}
    rows = geopandas.read_parquet("all.parquet")
    assert sorted(rows.columns) == ["cluster", "geometry", "rating"]
    np.testing.assert_array_equal(rows.cluster, np.repeat([9, 4, -1, 10, 9], [30, 60, 2, 30, 30]))

    run_successfully(f"{command} --overwrite --summary s.gpkg --save-model m --report r.html")
    summary = geopandas.read_file("s.gpkg")
    assert dict(zip(summary.cluster, summary["size"], strict=True)) == {4: 60, 9: 60, 10: 30}
    run_successfully("predict m today.parquet -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.repeat([10, 9], 30))


def test_id_of_excluded_rows_is_not_reused(run_successfully):
    Path("in.csv").write_text("x,y,cluster\n0,0,0\n5,5,7\n9,9,\n")
    run_successfully(
        "cluster in.csv -o out.csv --eps 1 --min-samples 1 --previous-labels cluster --where x!=5"
    )
    assert Path("out.csv").read_text() == "x,y,cluster\n0,0,0\n5,5,\n9,9,8\n"


def test_workers_save_and_apply_a_model(run_successfully, cluster):
    frame = pd.DataFrame(create_positions([0, 1]), columns=["lon", "lat"]).assign(user="ann")
    frame.to_csv("in.csv", index=False)
    address = f"--scheduler {cluster.scheduler_address} --tile-rows 20"
    run_successfully(
        f"cluster in.csv -o out.csv --eps 200m --group-by user --save-model m {address}"
    )
    options = "--summary s.csv --aggregate user:first,lat:max,nunique"
    run_successfully(f"predict m in.csv -o out.npy {options} {address}")
    np.testing.assert_array_equal(np.load("out.npy"), np.repeat([0, 1], 30))
    summary = pd.read_csv("s.csv")
    assert summary.user_first.tolist() == ["ann"] * 2 and summary.lat_nunique.tolist() == [30] * 2


def test_failure_in_a_later_output_publishes_nothing(run_command, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr("dask_dbscan._persistence.saved_models.save_model", raise_disk_full)
    Path("in.csv").write_text("x,y\n0,0\n1,1\n")
    Path("out.csv").write_text("old")
    options = "--eps 2 --min-samples 1 --summary s.csv --save-model m --overwrite"
    assert run_command(f"cluster in.csv -o out.csv {options}")["exit_code"] == 4
    assert sorted(os.listdir()) == ["in.csv", "out.csv"] and Path("out.csv").read_text() == "old"


CLUSTER = "cluster in.csv -o out.csv --eps 2"


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        (f"{CLUSTER} --hull convex", 2, "--hull needs --summary"),
        (f"{CLUSTER} --aggregate x:min", 2, "--aggregate needs --summary"),
        (f"{CLUSTER} --summary s.csv --aggregate min", 2, "not like speed:mean"),
        (f"{CLUSTER} --summary s.csv --aggregate speed:min", 3, "--aggregate: in.csv has no"),
        (f"{CLUSTER} --summary s.csv --aggregate name:mean", 3, "--aggregate"),
        (f"{CLUSTER} --summary s.csv --aggregate x:mode", 3, "--aggregate"),
        (f"{CLUSTER} --summary s.xlsx", 3, "s.xlsx"),
        (f"{CLUSTER} --summary ./out.csv", 2, "overlap"),
        (f"{CLUSTER} --summary in.csv --overwrite", 4, "Input is never changed"),
        (f"{CLUSTER} --summary absent/s.csv", 4, "no directory"),
        (f"{CLUSTER} --save-model out.csv", 2, "overlap"),
        (f"{CLUSTER} --save-model m", 4, "--overwrite"),
        (f"{CLUSTER} --save-model . --overwrite", 4, "not a saved model"),
        (f"{CLUSTER} --previous-labels cluster", 3, "'cluster'"),
        ("predict absent in.csv -o out.csv", 4, "absent"),
        ("predict m in.csv -o out.csv", 3, "was fitted on a, b"),
        ("predict m in.csv -o out.csv --columns x", 3, "has 2 coordinates"),
        (
            "predict m in.csv -o o.csv --columns x,y --where x>5 --summary s.csv",
            3,
            "Omit --summary",
        ),
        ("predict m in.csv -o out.csv --group-by name", 2, "fitted without --group-by"),
    ],
)
def test_invalid_job_fails_before_the_fit(run_command, monkeypatch, command, exit_code, message):
    Path("in.csv").write_text("x,y,name\n0,0,ann\n1,1,bob\n")
    dask_dbscan.DBSCAN().fit(pd.DataFrame({"a": [0.0], "b": [0.0]})).save("m")
    monkeypatch.delattr("dask_dbscan._cli.run.run_algorithm")
    result = run_command(command)
    assert result["exit_code"] == exit_code and message in result["error"]
    assert sorted(os.listdir()) == ["in.csv", "m"]
