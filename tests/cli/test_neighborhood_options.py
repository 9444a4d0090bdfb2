"""Groups, times, boxes, scales and units on the command line, against distance matrices."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.metrics.pairwise import haversine_distances

import dask_dbscan
from dask_dbscan._cli.main import main
from dask_dbscan._io import table

ROW_COUNT = 400
rng = np.random.default_rng(0)
X = rng.random((ROW_COUNT, 2))
SECONDS = rng.integers(0, 12, ROW_COUNT) * 60
# Concatenated, the two keys of every row would be equal.
FRAME = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "a": rng.choice(["a", "ab"], ROW_COUNT)})
FRAME["b"] = FRAME.a.map({"a": "bc", "ab": "c"})
FRAME["t"] = pd.Timestamp("2026-03-29T00:55Z") + pd.to_timedelta(SECONDS, "s")
IS_OTHER_GROUP = FRAME.a.to_numpy()[:, None] != FRAME.a.to_numpy()
COMMAND = "cluster in.csv -o out.csv --eps 0.08"
TIME_OPTIONS = "--time-column t --time-eps 5min"


@pytest.fixture(autouse=True)
def write_input(run_command):
    FRAME.to_csv("in.csv", index=False)


def get_expected_labels(distances, eps=0.08, is_excluded=False, weights=None):
    distances = np.where(is_excluded, 2 * eps, distances)
    return DBSCAN(eps, metric="precomputed").fit_predict(distances, sample_weight=weights)


def assert_labels(result, expected):
    assert result["exit_code"] == 0, result["stderr"]
    assert np.nanmax(expected) >= 2
    np.testing.assert_array_equal(pd.read_csv("out.csv").cluster, expected)


@pytest.mark.parametrize(
    "times",
    [
        FRAME.t.dt.tz_convert("Europe/Paris").map(pd.Timestamp.isoformat),  # across a DST change
        FRAME.t.dt.tz_localize(None),
    ],
    ids=["zone", "no zone"],
)
def test_groups_and_times_restrict_neighbors(run_command, times):
    FRAME.assign(t=times).to_csv("in.csv", index=False)
    result = run_command(f"{COMMAND} --group-by a,b {TIME_OPTIONS}")
    is_excluded = IS_OTHER_GROUP | (abs(SECONDS[:, None] - SECONDS) > 300)
    assert_labels(result, get_expected_labels(cdist(X, X), is_excluded=is_excluded))


@pytest.mark.parametrize("on_workers", [False, True])
def test_keys_combine_with_weights_filter_and_missing_rows(
    run_command, request, monkeypatch, on_workers
):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 4000)
    weights, speeds = np.arange(ROW_COUNT) % 3 + 1, np.arange(ROW_COUNT) % 10 / 4
    frame = FRAME.assign(t=SECONDS + 0.5, w=weights, speed=speeds)
    frame.loc[::9, "b"] = frame.loc[::11, "t"] = frame.loc[::13, "x"] = None
    frame.to_parquet("in.parquet", row_group_size=50)
    options = "--group-by a --group-by b --time-column t --time-eps 300 --weights w --drop-missing"
    if on_workers:
        options += f" --scheduler {request.getfixturevalue('cluster').scheduler_address}"
    result = run_command(
        f"cluster in.parquet -o out.csv --eps 0.08 {options} --where 'speed < 2' --tile-rows 100"
    )
    rows = np.flatnonzero(frame.notna().all(axis=1) & (speeds < 2))
    is_excluded = (IS_OTHER_GROUP | (abs(SECONDS[:, None] - SECONDS) > 300))[np.ix_(rows, rows)]
    expected = np.full(ROW_COUNT, np.nan)
    expected[rows] = get_expected_labels(cdist(X[rows], X[rows]), 0.08, is_excluded, weights[rows])
    assert_labels(result, expected)
    assert result["columns"] == ["x", "y"]
    assert (result["n_excluded"], result["n_missing"]) == (80, ROW_COUNT - 80 - len(rows))


def test_boxsize_wraps_and_small_clusters_become_noise(run_command):
    differences = abs(X[:, None] - X)
    differences[..., 0] = np.minimum(differences[..., 0], 1 - differences[..., 0])
    labels = get_expected_labels(np.linalg.norm(differences, axis=2), 0.055)
    kept = np.flatnonzero(np.bincount(labels[labels >= 0]) >= 12)
    expected = np.where(np.isin(labels, kept), np.searchsorted(kept, labels), -1)
    result = run_command(f"{COMMAND} --eps 0.055 --boxsize 1,0 --min-cluster-size 12")
    assert_labels(result, expected)


@pytest.mark.parametrize(
    "options",
    [
        "--scale Y=4",
        "--scale x=1 --scale y=4 --metric euclidean",
        """--metric minkowski --metric-params '{"w": [1, 16]}'""",
    ],
)
def test_scale_changes_distances_but_not_the_output(run_command, options):
    result = run_command(f"{COMMAND} --eps 0.11 {options}")
    assert_labels(result, get_expected_labels(cdist(X * [1, 4], X * [1, 4]), 0.11))
    assert pd.read_csv("out.csv").y.equals(pd.read_csv("in.csv").y)


def test_printed_parameters_reproduce_labels(run_command):
    command = f"{COMMAND} --eps 0.11 --scale y=4"
    printed = CliRunner().invoke(main, command).stdout.partition("Parameters: ")[2].splitlines()[0]
    expected = pd.read_csv("out.csv").cluster
    assert_labels(run_command(f"cluster in.csv -o out.csv --overwrite {printed}"), expected)


@pytest.mark.parametrize(
    ("names", "options", "metric"),
    [
        ("lon lat", "--eps 6km", "great_circle"),
        ("x y", "--eps 6km --metric great_circle", "great_circle"),
        ("ra dec", f"--eps {np.degrees(6000 / 6_371_008.8) * 60}arcmin", "angular"),
    ],
)
def test_unit_selects_spherical_metric(run_command, names, options, metric):
    degrees = X + np.array([179.5, 20])
    pd.DataFrame(degrees, columns=names.split()).assign(h=X[:, 0]).to_csv("in.csv", index=False)
    result = run_command(f"{COMMAND} {options}")
    distances = haversine_distances(np.radians(degrees[:, ::-1])) * 6_371_008.8
    assert_labels(result, get_expected_labels(distances, 6000))
    assert result["parameters"]["metric"] == metric and not result["warnings"]


@pytest.mark.parametrize(
    ("crs", "origin", "unit", "is_distorted"),
    [
        (32631, (5e5, 5e6), 1, False),
        (2263, (1e6, 2e5), 1200 / 3937, False),
        (3857, (0, 8.4e6), 1, True),
    ],
)
def test_length_is_converted_to_the_unit_of_the_crs(run_command, crs, origin, unit, is_distorted):
    geopandas = pytest.importorskip("geopandas")
    geometry = geopandas.points_from_xy(*(X * 4000 / unit + origin).T, crs=crs)
    geopandas.GeoDataFrame(geometry=geometry).to_parquet("in.parquet")
    result = run_command("cluster in.parquet -o out.csv --eps 200m")
    assert_labels(result, get_expected_labels(cdist(X, X), 0.05))
    assert ("on the ground" in result["stderr"]) == is_distorted


def test_vertical_unit_of_the_crs_is_applied(run_command):
    geopandas = pytest.importorskip("geopandas")
    feet = X[:, 0] * 4000 * 3937 / 1200 + 1e6
    geometry = geopandas.points_from_xy(feet, feet * 0 + 2e5, X[:, 1] * 4000, crs="EPSG:2263+5703")
    geopandas.GeoDataFrame(geometry=geometry).to_parquet("in.parquet")
    result = run_command("cluster in.parquet -o out.csv --eps 200m --columns geometry.x,geometry.z")
    assert_labels(result, get_expected_labels(cdist(X, X), 0.05))


def test_kddbscan_takes_groups_and_writes_a_report(run_command):
    result = run_command(
        "cluster in.csv -o out.csv --method kddbscan --group-by a --min-cluster-size 9 "
        "--min-shared 7 --report r.html"
    )
    model = dask_dbscan.KDDBSCAN(min_cluster_size=9, min_shared=7)
    assert_labels(result, model.fit_predict(X, groups=FRAME.a))
    assert Path("r.html").stat().st_size


def test_search_keeps_groups_and_times(run_command):
    pytest.importorskip("torch")
    options = f"in.csv -o out.csv --group-by a {TIME_OPTIONS}"
    parameters = run_command(f"search {options} --max-rounds 3 --min-samples 5")["parameters"]
    is_excluded = IS_OTHER_GROUP | (abs(SECONDS[:, None] - SECONDS) > 300)
    expected = get_expected_labels(cdist(X, X), parameters["eps"], is_excluded)
    np.testing.assert_array_equal(pd.read_csv("out.csv").cluster, expected)


def test_filtered_column_stays_a_coordinate_only_by_its_name(run_command):
    FRAME.assign(depth=X.sum(axis=1)).to_csv("in.csv", index=False)
    result = run_command(f"{COMMAND} --where 'x > 0.5' --where 'depth < 1.5'")
    assert result["columns"] == ["x", "y"]
    assert result["n_excluded"] == ((X[:, 0] <= 0.5) | (X.sum(axis=1) >= 1.5)).sum()


def test_report_accepts_integers_above_2_to_the_53(run_command):
    integers = (X * 1000).astype(int)
    pd.DataFrame({"x": integers[:, 0] + 2**60, "y": integers[:, 1]}).to_parquet("in.parquet")
    result = run_command("cluster in.parquet -o out.csv --eps 50 --report r.html --summary s.csv")
    assert_labels(result, get_expected_labels(cdist(integers, integers), 50))
    assert Path("r.html").stat().st_size


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ("--eps 5furlongs", 2, "unit 'furlongs' is unknown"),
        ("--eps 50m", 2, "unit of the columns x, y is unknown"),
        ("--eps 50m --metric cosine", 2, "--metric cosine measures no length"),
        ("--eps 50m --metric angular", 2, "--metric angular measures no length"),
        ("--eps 1deg --metric euclidean", 2, "--metric euclidean measures no angle"),
        ("--eps 50m --columns lat,lon --metric euclidean", 2, "are angles"),
        ("--eps 50m --columns lat,lon --boxsize 5", 2, "--boxsize"),
        ("--eps 50m --columns lat,lon --scale lat=2", 2, "--scale needs"),
        ("--time-column t", 2, "require each other"),
        ("--time-eps 5min", 2, "require each other"),
        ("--time-column t --time-eps 300", 2, "--time-eps 300 needs a unit"),
        ("--time-column lat --time-eps 5min", 2, "holds plain numbers"),
        ("--time-column when --time-eps 5min", 3, "--time-column: in.csv has no column"),
        ("--group-by user", 3, "--group-by: in.csv has no column"),
        ("--group-by x --columns x,y", 3, "given twice"),
        ("--boxsize -1", 2, "--boxsize"),
        ("--boxsize 1,1,1", 2, "--boxsize: boxsize has 3 values"),
        ("--scale y", 2, "not like z=0.25"),
        ("--scale y=0", 2, "--scale"),
        ("--scale lat=2", 2, "not among the coordinates"),
        ("--scale y=2 --metric chebyshev", 2, "--scale needs"),
        ("--metric seuclidean", 2, "--metric-params"),
        ("""--metric seuclidean --metric-params '{"V": [1]}'""", 2, "are for 1 columns"),
        ("--metric-params V=1", 2, "not a JSON object"),
        ("--where 'x >'", 2, "--where"),
        ("--where 'x > 5'", 3, "excludes every row"),
    ],
)
def test_meaningless_combination_names_the_option(run_command, options, exit_code, message):
    FRAME.assign(lat=X[:, 0], lon=X[:, 1]).to_csv("in.csv", index=False)
    result = run_command(f"{COMMAND} --columns x,y {options}")
    assert result["exit_code"] == exit_code and message in result["error"]
    assert os.listdir() == ["in.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"kddbscan {TIME_OPTIONS}", "--time-column belongs to --method dbscan"),
        ("federated --group-by a", "--group-by belongs to --method dbscan or kddbscan"),
        ("federated --n-clusters 2 --bounds 0:1 --where 'x > 0'", "--where infers"),
    ],
)
def test_option_of_another_method_is_rejected(run_command, options, message):
    result = run_command(f"cluster in.csv -o out.csv --method {options}")
    assert result["exit_code"] == 2 and message in result["error"]
