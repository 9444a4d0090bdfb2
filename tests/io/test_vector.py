import gzip
import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from file_helpers import EXECUTION, open_table, read_files, write_output

from dask_dbscan._io import table
from dask_dbscan._io.errors import (
    CRSError,
    DatasetError,
    FieldError,
    FormatError,
    MissingValueError,
)
from dask_dbscan._io.points import read_points

geopandas = pytest.importorskip("geopandas")
pyogrio = pytest.importorskip("pyogrio")
shapely = pytest.importorskip("shapely")

X = np.random.default_rng(0).uniform(10, 11, size=(6, 2))
SUFFIXES = ["gpkg", "geojson", "parquet", "feather"]


def make_frame(crs=4326, geometry=None):
    columns = {
        "name": ["a", "é", None, "d", "e", "f"],
        "count": np.arange(6) + 2**40,
        "t": pd.date_range("2026-05-31", periods=6, freq="1500ms"),
    }
    geometry = shapely.points(X) if geometry is None else geometry
    return geopandas.GeoDataFrame(columns, geometry=geometry, crs=crs)


def write_frame(frame, path, **options):
    methods = {".parquet": frame.to_parquet, ".feather": frame.to_feather}
    methods.get(path.suffix, frame.to_file)(path, **options)
    return path


def read_frame(path):
    functions = {".parquet": geopandas.read_parquet, ".feather": geopandas.read_feather}
    return functions.get(path.suffix, geopandas.read_file)(path)


@pytest.mark.parametrize("output_suffix", SUFFIXES)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_conversion_keeps_attributes_points_and_crs(tmp_path, monkeypatch, suffix, output_suffix):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 100)
    frame = make_frame(2263)
    points = read_files(tmp_path, write_frame(frame, tmp_path / f"in #1.{suffix}"), lazy=True)
    np.testing.assert_allclose(points.X, X, rtol=1e-15)
    crs = points.table.get_crs(points.columns)
    assert not crs.is_geographic and crs.get_metres_per_unit() == pytest.approx(1200 / 3937)

    result = read_frame(write_output(points, tmp_path / f"out.{output_suffix}"))
    assert result.crs == frame.crs and set(result) == {*frame, "cluster"}
    np.testing.assert_array_equal(result.get_coordinates(), points.X)
    assert result.cluster.tolist() == list(range(6))
    pd.testing.assert_frame_equal(result[["name", "count"]], frame[["name", "count"]])
    times = pd.to_datetime(result.t, format="ISO8601") if suffix == "geojson" else result.t
    assert times.tolist() == frame.t.tolist()


def test_geoarrow_points_are_written_to_geopackage(tmp_path):
    frame = make_frame(geometry=shapely.points(*X.T, np.arange(6.0)))
    path = write_frame(frame, tmp_path / "in.parquet", geometry_encoding="geoarrow")
    result = read_frame(write_output(read_files(tmp_path, path), tmp_path / "out.gpkg"))
    assert result.geometry.tolist() == frame.geometry.tolist()


def test_latitude_and_longitude_become_points(tmp_path):
    (path := tmp_path / "in.csv").write_text("lat,lon,fid\n48.5,2.25,7\n,3.5,7\n")
    points = read_files(tmp_path, path, spherical=True, drop_missing=True)
    result = read_frame(write_output(points, tmp_path / "out.gpkg"))
    assert result.geometry.tolist() == [shapely.Point(2.25, 48.5), None]
    assert result.crs.is_geographic and result.cluster.isna().tolist() == [False, True]


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_invalid_geometry_or_file_raises_error(tmp_path, suffix):
    for geometry, error, message in [
        (shapely.box(0, 0, 1, 1), FieldError, "row 6.*Polygon.*centroid"),
        (shapely.Point(), MissingValueError, "row 6.*null or empty"),
    ]:
        frame = make_frame(geometry=[*shapely.points(X[:5]), geometry])
        with pytest.raises(error, match=message):
            read_files(tmp_path, path := write_frame(frame, tmp_path / f"in.{suffix}"))
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(FormatError, match="not a complete"):
        read_files(tmp_path, path)


def test_geopackage_layer_is_selected_and_keeps_name_and_ids(tmp_path):
    path = tmp_path / "in.gpkg"
    make_frame(geometry=shapely.buffer(shapely.points(X), 1)).to_file(path, layer="zones")
    make_frame().assign(fid=[3, 5, 8, 13, 21, 34]).to_file(path, layer="shops")
    output = write_output(read_files(tmp_path, path), tmp_path / "out.gpkg")
    assert pyogrio.list_layers(output).tolist() == [["shops", "Point"]]
    with closing(sqlite3.connect(output)) as connection:
        assert connection.execute("SELECT fid FROM shops WHERE cluster = 2").fetchall() == [(8,)]
    make_frame()[:2].to_file(path, layer="stops")
    with pytest.raises(DatasetError, match="zones, shops, stops"):
        read_files(tmp_path, path)
    assert len(read_files(tmp_path, path, dataset="stops").X) == 2


def test_geopackages_with_equal_ids_are_merged(tmp_path):
    paths = [write_frame(make_frame(), tmp_path / f"{name}.gpkg") for name in "ab"]
    result = read_frame(write_output(read_files(tmp_path, *paths), tmp_path / "out.gpkg"))
    assert result.cluster.tolist() == list(range(12))


def test_geojson_keeps_ids_and_exact_times(tmp_path):
    features = [
        {
            "type": "Feature",
            "id": number,
            "properties": {"t": time, "tags": {"a": 1}},
            "geometry": {"type": "Point", "coordinates": [1, 2]},
        }
        for number, time in [(7, "2026-05-31T14:30:00.123456+02:00"), (9, "2026-05-31T14:30:00Z")]
    ]
    content = json.dumps({"type": "FeatureCollection", "features": features})
    (path := tmp_path / "in.geojson.gz").write_bytes(gzip.compress(content.encode()))
    points = read_points(open_table(tmp_path, path), ["geometry"], EXECUTION, time_column="t")
    assert points.read_times()[0] == pd.Timestamp("2026-05-31 12:30:00.123456Z")
    written = json.loads(write_output(points, tmp_path / "out.geojson").read_text())["features"]
    assert written[0]["properties"] == {"id": 7, **features[0]["properties"], "cluster": 0}


def test_spherical_metric_rejects_crs_in_grads(tmp_path):
    with pytest.raises(CRSError, match="has the unit grad"):
        read_files(tmp_path, write_frame(make_frame(4807), tmp_path / "in.gpkg"), spherical=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_labeled_file_joins_new_rows_without_labels(tmp_path, suffix):
    path = write_frame(make_frame(), tmp_path / f"today.{suffix}")
    labeled = write_output(read_files(tmp_path, path), tmp_path / f"yesterday.{suffix}")
    points = read_files(tmp_path, labeled, path, previous_labels="cluster")
    assert points.read_previous_labels().tolist() == [*range(6), *[-1] * 6]
    result = read_frame(write_output(points, tmp_path / f"all.{suffix}"))
    assert result.cluster.tolist() == list(range(12)) and result.crs.to_epsg() == 4326


def test_url_characters_in_paths_are_literal(tmp_path):
    path = write_frame(make_frame(), tmp_path / "in.gpkg").rename(tmp_path / "new!;1.gpkg")
    output = write_output(read_files(tmp_path, path), tmp_path / "out!;1.gpkg")
    assert len(read_frame(output.rename(tmp_path / "out.gpkg"))) == len(X)
