import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_helpers import EXECUTION, open_table, read_files, write_output

from dask_dbscan._io.crs import CRS
from dask_dbscan._io.errors import CRSError, FieldError, MissingValueError, ReadError
from dask_dbscan._io.geometry import decode_points
from dask_dbscan._io.points import read_points

POINTS = [[10, 60], [10.006, 60], [11, 61], [11, 61.0055]]
MERCATOR = {"type": "ProjectedCRS", "id": {"authority": "EPSG", "code": 3857}}
WGS84 = {"type": "GeographicCRS", "id": {"authority": "EPSG", "code": 4326}}


class GeoArrowType(pa.ExtensionType):
    def __init__(self, metadata):
        self.metadata = metadata
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return json.dumps(self.metadata).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls(json.loads(serialized))


def encode_wkb(values, code=1, order="<"):
    srid = struct.pack(f"{order}I", 4326) if code & 0x20000000 else b""
    header = struct.pack(f"{order}BI", order == "<", code)
    return header + srid + struct.pack(f"{order}{len(values)}d", *values)


WKB = [encode_wkb(point) for point in POINTS]


def write_geoparquet(path, geometry=WKB, **properties):
    column = {"encoding": "WKB", "geometry_types": ["Point"], **properties}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    columns = {"depth": [3.5, 9.1, 10.5, 10.5][: len(geometry)], "geometry": geometry}
    pq.write_table(pa.table(columns, metadata={"geo": json.dumps(geo)}), path)
    return path


def write_native(path, store_schema=False, **metadata):
    geometry = GeoArrowType(metadata).wrap_array(pa.array(WKB))
    rows = pa.table({"depth": [3.5, 9.1, 10.5, 10.5], "geometry": geometry})
    pq.write_table(rows, path, store_schema=store_schema)
    return path


WRITERS = {
    "wkb": write_geoparquet,
    "large_wkb": lambda path: write_geoparquet(path, pa.array(WKB, pa.large_binary())),
    "dictionary": lambda path: write_geoparquet(path, pa.array(WKB).dictionary_encode()),
    "separated": lambda path: write_geoparquet(
        path, [{"x": x, "y": y, "m": 1.0} for x, y in POINTS], encoding="point"
    ),
    "interleaved": lambda path: write_geoparquet(
        path, pa.array(POINTS, pa.list_(pa.float64(), 2)), encoding="point"
    ),
    "geometry": lambda path: write_native(path, crs="OGC:CRS84"),
    "geography": lambda path: write_native(path, True, crs="OGC:CRS84", edges="spherical"),
}


@pytest.mark.parametrize("encoding", WRITERS)
def test_command_clusters_points_with_x_as_longitude(run_command, tmp_path, encoding):
    path = WRITERS[encoding](tmp_path / "in.parquet")
    np.testing.assert_array_equal(read_files(tmp_path, path, lazy=True).X, POINTS)
    run_command("cluster in.parquet -o out.parquet --metric great_circle --eps 500 --min-samples 2")
    result = pq.read_table("out.parquet")
    assert result["cluster"].to_pylist() == [0, 0, -1, -1]
    assert result.drop_columns("cluster").equals(pq.read_table(path))


def test_decode_points_handles_mixed_byte_orders_dimensions_and_slices():
    encodings = [  # type code, values, z
        (1, [1, 2], np.nan),
        (1001, [3, 4, 5], 5),
        (2001, [6, 7, 8], np.nan),
        (3001, [9, 10, 11, 12], 11),
        (0x80000001, [13, 14, 15], 15),
        (0x60000001, [16, 17, 18], np.nan),
        (0xE0000001, [19, 20, 21, 22], 21),
    ]
    wkb = [encode_wkb(values, code, order) for order in "<>" for code, values, _ in encodings]
    column = pa.chunked_array([pa.array([b"skipped", None, *wkb], pa.large_binary())])[1:]
    expected = [[np.nan] * 3, *[[*values[:2], z] for _, values, z in encodings] * 2]
    np.testing.assert_array_equal(np.transpose(decode_points(column, "geometry")), expected)


def test_z_is_clustered_only_on_request(tmp_path):
    opened = open_table(
        tmp_path, write_geoparquet(tmp_path / "z.pq", [encode_wkb([1, 2, 3], 1001)])
    )
    assert read_points(opened, opened.coordinate_columns, EXECUTION).X.tolist() == [[1, 2]]
    assert read_points(opened, ["geometry", "geometry.z"], EXECUTION).X.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (encode_wkb([0, 0, 1, 1], 3), "is a Polygon.*centroid"),
        (encode_wkb([0, 0, 1], 1004, ">"), "is a MultiPoint.*centroid"),
        (WKB[0][:-1], "not valid WKB"),
        (b"", "not valid WKB"),
        (b"POINT (1 2)", "not valid WKB"),
    ],
)
def test_value_that_is_no_point_raises_error_with_row(tmp_path, value, message):
    path = write_geoparquet(tmp_path / "in.parquet", [WKB[0], None, value])
    with pytest.raises(FieldError, match=f"row 3, column 'geometry'.*{message}"):
        read_files(tmp_path, path, drop_missing=True)
    assert len(read_files(tmp_path, path, columns=["depth"]).X) == 3


def test_geoarrow_linestrings_are_rejected(tmp_path):
    lines = [[{"x": 1.0, "y": 2.0}] * 2]
    with pytest.raises(FieldError, match="Only points"):
        read_files(tmp_path, write_geoparquet(tmp_path / "in.pq", lines, encoding="linestring"))


@pytest.mark.parametrize("value", [None, encode_wkb([np.nan, np.nan])], ids=["null", "empty"])
def test_null_or_empty_point_is_missing(tmp_path, value):
    path = write_geoparquet(tmp_path / "in.parquet", [WKB[0], value])
    with pytest.raises(MissingValueError, match=r"row 2.*null or empty"):
        read_files(tmp_path, path)
    assert read_files(tmp_path, path, drop_missing=True).X.tolist() == POINTS[:1]


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize(
    "metadata",
    [{}, {"crs": "EPSG:3857"}, {"crs": MERCATOR}, {"crs": "OGC:CRS84", "edges": "vincenty"}],
    ids=str,
)
def test_native_type_passes_through_with_its_crs(tmp_path, metadata, store_schema):
    path = write_native(tmp_path / "in.parquet", store_schema, **metadata)
    output = write_output(read_files(tmp_path, path), tmp_path / "out.parquet")
    result, expected = (pq.ParquetFile(file).schema.column(1) for file in (output, path))
    assert result.logical_type.to_json() == expected.logical_type.to_json()
    assert pq.read_table(output)["geometry"].to_pylist() == WKB


@pytest.mark.parametrize("write_file", [write_geoparquet, write_native])
def test_projected_crs_is_rejected_with_spherical_metric_or_another_crs(tmp_path, write_file):
    projected = write_file(tmp_path / "projected.parquet", crs=MERCATOR)
    geographic = write_file(tmp_path / "geographic.parquet", crs=WGS84)
    with pytest.raises(CRSError, match="projected CRS EPSG:3857"):
        read_files(tmp_path, projected, spherical=True)
    with pytest.raises(ReadError, match=r"'geometry' has the CRS EPSG:3857 in .* and OGC:CRS84"):
        read_files(tmp_path, projected, geographic)
    assert len(read_files(tmp_path, geographic, write_geoparquet(tmp_path / "default.pq")).X) == 8


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (None, ("UNKNOWN", True)),
        ("srid:0", ("UNKNOWN", True)),
        ("srid:4326", ("OGC:CRS84", True)),
        ("epsg:4269", ("EPSG:4269", True)),
        ("32632", ("EPSG:32632", False)),
        ({"type": "ProjectedCRS", "id": {"authority": "EPSG", "code": 4087}}, ("EPSG:4087", False)),
        (json.dumps(WGS84), ("OGC:CRS84", True)),
        ('GEOGCRS["ETRS89",ID["EPSG",9059]]', ("EPSG:9059", True)),
    ],
)
def test_crs_parse_gives_identifier_and_kind(definition, expected):
    pytest.importorskip("pyproj")
    crs = CRS.parse(definition)
    assert (crs.identifier, crs.is_geographic) == expected


@pytest.mark.parametrize(
    ("second_bbox", "expected"),
    [([40, -5, 41, 0], [0, -5, 41, 1]), ([170, 0, -170, 1], None), (None, None)],
)
def test_joined_metadata_covers_every_file(tmp_path, second_bbox, expected):
    first = write_geoparquet(tmp_path / "a.parquet", bbox=[0, 0, 1, 1])
    second = write_geoparquet(tmp_path / "b.parquet", bbox=second_bbox, geometry_types=["Point Z"])
    output = write_output(read_files(tmp_path, first, second), tmp_path / "out.parquet")
    column = json.loads(pq.read_metadata(output).metadata[b"geo"])["columns"]["geometry"]
    assert (column.get("bbox"), column["geometry_types"]) == (expected, ["Point", "Point Z"])
