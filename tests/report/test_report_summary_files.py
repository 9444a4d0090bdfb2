import csv
import gzip
import json

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest

from dask_dbscan._report.summary_files import validate_summary_output, write_summary

geopandas = pytest.importorskip("geopandas")
shapely = pytest.importorskip("shapely")

X = np.array([[0, 0], [40, 0], [0, 30], [90, 90], [70, 70]]) + np.array([500_000.1, 5_000_000.1])
LABELS = np.array([0, 0, 0, 7, -1])
VALUES = pd.DataFrame(
    {
        "t": pd.date_range("2026-05-01", periods=5, freq="1500ms", tz="Europe/Paris"),
        "=name": ["=1+1", "a", "b\rc", "-é", "z"],
    }
)
AGGREGATE = {"t": ["max", "std"], "=name": ["first", "last"]}


def write_example(path, X=X, labels=LABELS, **options):
    destination = validate_summary_output(str(path), [], False, options.get("hull"))
    options = {"columns": ["x", "y"], "aggregate_columns": VALUES, **options}
    return write_summary(destination, X, labels, **options)


def read_summary(path):
    return (geopandas.read_parquet if "parquet" in path.suffix else geopandas.read_file)(path)


@pytest.mark.parametrize("hull", [None, "convex"])
@pytest.mark.parametrize("suffix", [".parquet", ".geoparquet", ".gpkg", ".geojson"])
def test_summary_file_keeps_geometry_crs_and_types(tmp_path, suffix, hull):
    path = tmp_path / f"summary{suffix}"
    lazy = da.from_array(X, (2, 2))
    assert write_example(path, lazy, hull=hull, aggregate=AGGREGATE, crs="EPSG:32632") == 2

    table = read_summary(path)
    assert table.crs == ("EPSG:4326" if suffix == ".geojson" else "EPSG:32632")
    assert table[["cluster", "size"]].to_numpy().tolist() == [[0, 3], [7, 1]]
    assert table["t_max"].tolist() == VALUES["t"][2:4].tolist()
    assert table["=name_first"].tolist() == ["=1+1", "-é"]
    assert table["x_min"].tolist() == X[[0, 3], 0].tolist()
    first = shapely.Polygon(X[:3]) if hull else shapely.Point(X[:3].mean(axis=0))
    actual = table.to_crs(32632).geometry.to_numpy()
    assert shapely.hausdorff_distance(actual, [first, shapely.Point(X[3])]).max() < 1e-6
    assert list(tmp_path.iterdir()) == [path]


def test_csv_summary_escapes_formulas_through_fsspec(tmp_path):
    url = f"memory://{tmp_path.name}/summary.csv.gz"
    write_example(url, -X, hull="convex", aggregate=AGGREGATE)
    with fsspec.open(url) as file, gzip.open(file, "rt", encoding="utf-8", newline="") as text:
        first, second = csv.DictReader(text)
    assert (first["'=name_first"], first["'=name_last"]) == ("'=1+1", "b\rc")
    assert (second["'=name_first"], second["x_min"], first["t_std"]) == ("'-é", "-500090.1", "1.5")
    assert shapely.from_wkt(first["geometry"]).equals(shapely.Polygon(-X[:3]))


@pytest.mark.parametrize(
    "rows",
    [
        [[179.123456789012, 1], [-179, 1], [179.5, 2]],
        [[0, 80], [120, 80], [-120, 81]],
        [[-170, 0], [-60, 1], [60, 1], [170, 0]],
        [[-175, 0], [-170, 1], *([longitude, 1] for longitude in range(-165, 176, 5)), [176, 0]],
    ],
    ids=["antimeridian", "pole", "wide", "band"],
)
def test_geojson_summary_follows_rfc_7946(tmp_path, rows):
    paths = [tmp_path / "summary.geojson", tmp_path / "summary.parquet"]
    for path in paths:
        write_example(path, rows, [0] * len(rows), metric="great_circle", hull="convex")
    content = json.loads(paths[0].read_text(encoding="utf-8"))
    hull = shapely.geometry.shape(content["features"][0]["geometry"])
    assert "crs" not in content and hull.is_valid
    assert all(part.exterior.is_ccw for part in shapely.get_parts(hull))
    assert shapely.distance(hull, shapely.points(rows)).max() < 1e-12
    assert hull.area == pytest.approx(read_summary(paths[1]).geometry[0].area)


def test_geojson_summary_of_projected_rows_is_split_at_the_antimeridian(tmp_path):
    points = geopandas.GeoSeries.from_xy([179.9, -179.9, 179.9], [-17, -17, -16.9], crs=4326)
    rows = points.to_crs(32760).get_coordinates()
    write_example(tmp_path / "s.geojson", rows, [0, 0, 0], hull="convex", crs="EPSG:32760")
    assert read_summary(tmp_path / "s.geojson").geometry[0].area == pytest.approx(0.01, rel=0.01)


def test_geojson_summary_without_crs_warns(tmp_path):
    with pytest.warns(UserWarning, match="no CRS"):
        write_example(tmp_path / "s.geojson")
    assert read_summary(tmp_path / "s.geojson").geometry[1] == shapely.Point(X[3])


@pytest.mark.parametrize("suffix", [".geoparquet", ".gpkg", ".geojson"])
def test_summary_file_of_noise_has_no_rows(tmp_path, suffix):
    path = tmp_path / f"summary{suffix}"
    write_example(path, labels=[-1] * 5, hull="concave", aggregate=AGGREGATE, crs="EPSG:32632")
    assert read_summary(path).empty


def test_geopackage_summary_writes_large_unsigned_integers_as_text(tmp_path):
    path, values = tmp_path / "s.gpkg", {"id": np.full(5, 2**64 - 1, np.uint64)}
    write_example(path, aggregate={"id": "first"}, aggregate_columns=values)
    assert read_summary(path)["id_first"][0] == str(2**64 - 1)


def test_geopackage_summary_keeps_arrow_timestamps(tmp_path):
    path, values = tmp_path / "s.gpkg", VALUES.convert_dtypes(dtype_backend="pyarrow")
    write_example(path, aggregate={"t": "min"}, aggregate_columns=values)
    assert read_summary(path)["t_min"].tolist() == VALUES["t"][[0, 3]].tolist()


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_summary_path_may_contain_url_characters(tmp_path, suffix):
    path = tmp_path / f"stays!;v2{suffix}"
    write_example(path, crs="EPSG:32632")
    assert len(read_summary(path.rename(tmp_path / f"plain{suffix}"))) == 2


def test_parquet_summary_has_exact_extent_of_large_integers(tmp_path):
    write_example(tmp_path / "s.parquet", np.array([[1, 0], [3, 0]]) + np.array([2**60, 0]), [0, 0])
    table = pd.read_parquet(tmp_path / "s.parquet")
    assert (table["x_min"][0], table["x_max"][0]) == (2**60 + 1, 2**60 + 3)
    assert "geometry" not in table


@pytest.mark.parametrize("name", ["summary.shp", "summary", "summary.gpkg.gz"])
def test_validate_summary_output_rejects_unknown_suffix(tmp_path, name):
    with pytest.raises(ValueError, match="must end in"):
        validate_summary_output(str(tmp_path / name), [], False)
