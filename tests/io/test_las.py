import io

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from file_helpers import EXECUTION, open_table, read_files, write_output

from dask_dbscan._io import table
from dask_dbscan._io.errors import FormatError, ReadError
from dask_dbscan._io.points import read_points
from dask_dbscan._io.selection import RowFilter

laspy = pytest.importorskip("laspy")
lazrs = pytest.importorskip("lazrs")

X = np.random.default_rng(0).normal(size=(500, 3))


@pytest.fixture(autouse=True)
def small_fragments(monkeypatch):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 2000)


def make_cloud(point_format=6):
    cloud = laspy.create(point_format=point_format)
    cloud.header.scales, cloud.header.offsets = [0.001] * 3, [5e5, 0, 0]
    cloud.x, cloud.y, cloud.z = X[:, 0] + 5e5, X[:, 1], X[:, 2]
    cloud.intensity = np.arange(len(X))
    return cloud


def write_variable_chunks(cloud, path):
    """Write chunks of variable size, as COPC requires."""
    cloud.write(buffer := io.BytesIO(), do_compress=True)
    prefix = buffer.getvalue()[: int.from_bytes(buffer.getvalue()[96:100], "little")]
    fixed, variable = (
        lazrs.LazVlr.new_for_compression(cloud.point_format.id, 0, flag) for flag in (False, True)
    )
    with open(path, "wb") as file:
        file.write(prefix.replace(bytes(fixed.record_data()), bytes(variable.record_data())))
        compressor = lazrs.LasZipCompressor(file, variable)
        compressor.reserve_offset_to_chunk_table()
        for chunk in np.split(cloud.points.array, [1, 40, 170, 180, 333, 499]):
            compressor.compress_many(chunk.tobytes())
            compressor.finish_current_chunk()
        compressor.done()


@pytest.mark.parametrize("point_format", [3, 6])
@pytest.mark.parametrize("name", ["cloud.las", "cloud.laz", "cloud.copc.laz"])
def test_every_point_is_scaled_and_keeps_its_attributes(tmp_path, name, point_format):
    write_cloud = write_variable_chunks if "copc" in name else laspy.LasData.write
    write_cloud(make_cloud(point_format), path := tmp_path / name)
    points = read_files(tmp_path, path)
    assert len(points.table.fragments) > 2
    np.testing.assert_allclose(points.X - [5e5, 0, 0], X, atol=0.001)
    result = pd.read_csv(write_output(points, tmp_path / "out.csv"))
    assert result.intensity.tolist() == result.cluster.tolist() == list(range(len(X)))

    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(FormatError, match="Copy it again"):
        read_files(tmp_path, path)


def test_files_with_different_crs_are_rejected(tmp_path):
    for name, code in (("a", 32632), ("b", 32632), ("c", 32633)):
        cloud = make_cloud()
        wkt = (
            f'PROJCS["{name}",GEOGCS["WGS 84",AUTHORITY["EPSG","4326"]],AUTHORITY["EPSG","{code}"]]'
        )
        cloud.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
        cloud.write(tmp_path / f"{name}.las")
    assert len(read_files(tmp_path, tmp_path / "[ab].las").X) == 2 * len(X)
    with pytest.raises(ReadError, match=r"EPSG:32632 in .*a\.las and EPSG:32633 in .*c\.las"):
        read_files(tmp_path, tmp_path / "*.las")


def test_coordinates_are_decompressed_once(tmp_path, monkeypatch):
    make_cloud().write(path := tmp_path / "cloud.laz")
    requested_counts, read_points = [], laspy.LasReader.read_points

    def record_count(reader, count):
        requested_counts.append(count)
        return read_points(reader, count)

    monkeypatch.setattr(laspy.LasReader, "read_points", record_count)
    read_files(tmp_path, path)
    assert sum(requested_counts) == len(X)


def make_survey(point_format=6):
    """A cloud with an extra dimension that has a no-data value, and with custom records."""
    cloud = make_cloud(point_format)
    cloud.add_extra_dim(
        laspy.ExtraBytesParams("height", "i2", scales=[0.1], offsets=[3.0], no_data=[-99])
    )
    cloud.height, cloud.classification = X[:, 2], np.arange(len(X)) % 3
    cloud.header.add_crs(pytest.importorskip("pyproj").CRS(2263))
    cloud.vlrs.append(laspy.VLR("survey", 7, "a note", b"\x00\xff"))
    if point_format == 6:
        cloud.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("survey", 8, "a note", b"e" * 70_000)])
    return cloud


def get_records(cloud):
    records = [*cloud.vlrs, *(cloud.evlrs or [])]
    return {(item.user_id, item.record_id): item.record_data_bytes() for item in records}


@pytest.mark.parametrize("point_format", [1, 6])
@pytest.mark.parametrize("names", [("in.las", "out.laz"), ("in.laz", "out.las")])
def test_output_keeps_every_record_and_adds_signed_labels(tmp_path, names, point_format):
    make_survey(point_format).write(path := tmp_path / names[0])
    row_filter = RowFilter({"classification": "number"}, lambda rows: pc.not_equal(rows[0], 2))
    points = read_points(open_table(tmp_path, path), ["x", "y"], EXECUTION, row_filter=row_filter)
    labels = np.arange(len(points.X)) - 1
    result, cloud = laspy.read(write_output(points, tmp_path / names[1], labels)), laspy.read(path)

    for name in cloud.point_format.dimension_names:
        np.testing.assert_array_equal(result[name], cloud[name])
    np.testing.assert_array_equal(result.xyz, cloud.xyz)
    np.testing.assert_array_equal(result.cluster[cloud.classification != 2], labels)
    assert set(result.cluster[cloud.classification == 2]) == {-2}
    assert result.header.are_points_compressed == names[1].endswith("z")
    records, expected = get_records(result), get_records(cloud)
    assert records.pop(("LASF_Spec", 4)).startswith(expected.pop(("LASF_Spec", 4)))
    assert records == expected


def test_copc_input_loses_only_its_index(tmp_path):
    cloud = make_cloud()
    cloud.vlrs.insert(0, laspy.VLR("copc", 1, "", bytes(160)))
    write_variable_chunks(cloud, path := tmp_path / "in.copc.laz")
    write_output(read_files(tmp_path, path), f"{tmp_path}/out/")
    result = laspy.read(tmp_path / "out/in.laz")
    assert result.intensity.tolist() == result.cluster.tolist() == list(range(len(X)))
    assert not result.vlrs.get_by_id("copc")


def test_existing_cluster_dimension_is_kept_unless_it_has_previous_labels(tmp_path):
    make_cloud().write(path := tmp_path / "in.las")
    labeled = write_output(read_files(tmp_path, path), tmp_path / "labeled.las")
    result = laspy.read(write_output(read_files(tmp_path, labeled), tmp_path / "again.las"))
    assert list(result.point_format.extra_dimension_names) == ["cluster", "cluster_2"]

    points = read_files(tmp_path, path, labeled, previous_labels="cluster")
    assert points.read_previous_labels().tolist() == [-1] * len(X) + list(range(len(X)))
    for output, expected in [("merged.las", 0), ("out/labeled.las", len(X))]:
        write_output(points, tmp_path / output.partition("/")[0])
        result = laspy.read(tmp_path / output)
        assert list(result.point_format.extra_dimension_names) == ["cluster"]
        assert result.cluster.tolist() == list(range(expected, 2 * len(X)))


def test_output_that_cannot_keep_records_is_rejected(tmp_path):
    for name, offset in (("a", 0), ("b", 1)):
        cloud = make_cloud()
        cloud.change_scaling(offsets=[5e5, offset, 0])
        cloud.write(tmp_path / f"{name}.las")
    with pytest.raises(ValueError, match="Name an output directory"):
        write_output(read_files(tmp_path, tmp_path / "*.las"), tmp_path / "out.laz")
    np.save(tmp_path / "in.npy", X)
    with pytest.raises(ValueError, match="needs LAS or LAZ input"):
        write_output(read_files(tmp_path, tmp_path / "in.npy"), tmp_path / "out.laz")


@pytest.mark.parametrize("point_format", [1, 6], ids=["geotiff", "wkt"])
def test_crs_gives_units_and_reaches_geoparquet(tmp_path, point_format):
    geopandas = pytest.importorskip("geopandas")
    make_survey(point_format).write(path := tmp_path / "in.laz")
    points = read_files(tmp_path, path)
    assert points.table.get_crs(["y"]).get_metres_per_unit() == pytest.approx(1200 / 3937)
    result = geopandas.read_parquet(write_output(points, tmp_path / "out.parquet"))
    assert result.crs.to_epsg() == 2263
    np.testing.assert_array_equal(result.get_coordinates(include_z=True), points.X)


@pytest.mark.parametrize(
    ("point_format", "old", "new"),
    [(1, b"\x01\x02OTHER", b"\x01\x00OTHER"), (6, b"a note", b"\xe9 note")],
    ids=["version 1.0", "latin-1 descriptions"],
)
def test_old_or_nonconforming_header_is_written(tmp_path, point_format, old, new):
    make_survey(point_format).write(path := tmp_path / "in.las")
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    result = laspy.read(write_output(read_files(tmp_path, path), tmp_path / "out.las"))
    assert result.cluster.tolist() == list(range(len(X)))
