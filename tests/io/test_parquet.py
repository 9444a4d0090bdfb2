import json
from datetime import datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_helpers import open_table, read_files, write_output

from dask_dbscan._io import table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

XY = {"x": [0.0, 0.1, 5.5], "y": [0.0, 0.1, 5.5]}
DATES = [datetime(year, 12, 31) for year in (9999, 1, 2020)]
NANOSECONDS = pa.array([-1, 1_700_000_000_000_000_001, None], pa.timestamp("ns"))


@pytest.fixture
def pass_through(tmp_path):
    """Return a function that labels the Parquet files in `tmp_path`, and gives the output path."""

    def write_labeled_copy():
        points = read_files(tmp_path, tmp_path / "*.parquet", columns=["x", "y"])
        return write_output(points, tmp_path / "out.pq")

    return write_labeled_copy


@pytest.mark.parametrize("fragment_bytes", [2**20, 1], ids=["direct", "spooled"])
def test_types_and_metadata_pass_through(tmp_path, monkeypatch, fragment_bytes):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", fragment_bytes)
    columns = {
        "x": pa.array([1, 2], pa.int16()),
        "y": pa.array([Decimal("0.10"), Decimal("2.30")]),
        "big": pa.array([2**63 + 1, None], pa.uint64()),
        "when": pa.array([datetime(2024, 1, 1), None], pa.timestamp("ms", "UTC")),
        "kind": pa.array(["NA", "007"]).dictionary_encode(),
        "a.b": [{"tags": ["é"]}, None],
        "raw": [b"\xff", b""],
    }
    pq.write_table(pa.table(columns, metadata={"geo": "{}"}), source := tmp_path / "in.parquet")
    points = read_files(tmp_path, source, columns=["x", "y"])
    assert points.X.tolist() == [[1, 0.1], [2, 2.3]]
    result = pq.read_table(write_output(points, tmp_path / "out.parquet"))
    assert result.drop_columns("cluster").equals(pq.read_table(source), check_metadata=True)
    assert write_output(points, tmp_path / "out.csv").read_text("utf-8").splitlines()[1:] == [
        '1,0.10,9223372036854775809,2024-01-01 00:00:00.000Z,NA,"{""tags"": [""é""]}",ff,0',
        "2,2.30,,,007,,,1",
    ]


@pytest.mark.parametrize("store_schema", [False, True])
def test_logical_types_pass_through(tmp_path, pass_through, store_schema):
    columns = {
        "uuid": pa.array([bytes(16)] * 3, pa.uuid()),
        "json": pa.array(["{}"] * 3, pa.json_()),
        "utc_time": pa.array([time(10)] * 3),
        "half": pa.array(np.float16([1, 2, 3])),
        "duration": pa.array([1, 2, 3], pa.duration("s")),
        "map": pa.array([[("a", "b")], [], None], pa.map_(pa.string(), pa.string())),
        "view": pa.array(["a", "b", None], pa.string_view()),
        "nothing": pa.nulls(3),
        "absent": pa.nulls(3, pa.string()),
        "nanoseconds": NANOSECONDS,
    }
    options = {"store_schema": store_schema, "write_time_adjusted_to_utc": True}
    pq.write_table(pa.table(XY | columns), source := tmp_path / "in.parquet", **options)
    result, expected = pq.ParquetFile(pass_through()), pq.ParquetFile(source)
    assert list(result.schema)[:-1] == list(expected.schema)
    assert result.read().drop_columns("cluster").equals(expected.read())


def test_pandas_and_polars_frames_pass_through(tmp_path, pass_through):
    frame = pd.DataFrame(XY, index=pd.Index([7, 8, 9], name="key"))
    frame["size"] = pd.Categorical(["s", "l", "s"], ["s", "m", "l"], ordered=True)
    frame.to_parquet(tmp_path / "in.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(pass_through()).drop(columns="cluster"), frame)

    (tmp_path / "out.pq").unlink()
    frame = pl.DataFrame(XY).with_columns(size=pl.Series(["s", "l", "s"], dtype=pl.Enum([*"sml"])))
    frame.write_parquet(tmp_path / "in.parquet")
    result = pl.read_parquet(pass_through()).drop("cluster")
    assert result.schema == frame.schema and result.equals(frame)


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("fragment_bytes", [2**20, 1], ids=["direct", "spooled"])
def test_int96_keeps_range_and_precision(
    tmp_path, pass_through, monkeypatch, fragment_bytes, store_schema
):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", fragment_bytes)
    rows = pa.table(
        {**XY, "dates": DATES, "nested": [[date] for date in DATES], "exact": NANOSECONDS}
    )
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    pq.write_table(rows, tmp_path / "in.parquet", **options)
    result = pq.ParquetFile(output := pass_through(), coerce_int96_timestamp_unit="us")
    assert result.schema.column(2).physical_type == "INT96"
    assert result.read(["dates", "nested"]).to_pydict() == rows.select([2, 3]).to_pydict()
    assert pq.read_table(output)["exact"].combine_chunks() == NANOSECONDS


def test_int96_that_no_unit_represents_warns(tmp_path, pass_through):
    rows = pa.table({**XY, "valid_to": DATES})
    options = {
        "use_dictionary": False,
        "compression": None,
        "use_deprecated_int96_timestamps": True,
    }
    pq.write_table(rows, path := tmp_path / "in.parquet", **options)
    julian_day = (DATES[0].toordinal() + 1_721_425).to_bytes(4, "little")
    path.write_bytes(
        path.read_bytes().replace(bytes(8) + julian_day, b"\1" + bytes(7) + julian_day)
    )
    with pytest.warns(UserWarning, match="valid_to .* truncated to microseconds"):
        result = pq.read_table(pass_through(), coerce_int96_timestamp_unit="us")
    assert result["valid_to"].to_pylist() == DATES


def test_footer_metadata_passes_through_where_files_agree(tmp_path, pass_through):
    for name in "ab":
        with pq.ParquetWriter(tmp_path / f"{name}.parquet", pa.table(XY).schema) as writer:
            writer.write_table(pa.table(XY))
            writer.add_key_value_metadata({"survey": "2024", "tile": name})
    footer = pq.read_metadata(pass_through()).metadata
    assert (footer[b"survey"], footer.get(b"tile")) == (b"2024", None)


def test_spark_schema_in_footer_lists_label_column(tmp_path, pass_through):
    key = b"org.apache.spark.sql.parquet.row.metadata"
    fields = [{"name": name, "type": "double", "nullable": True, "metadata": {}} for name in XY]
    metadata = {key: json.dumps({"type": "struct", "fields": fields})}
    pq.write_table(pa.table(XY, metadata=metadata), tmp_path / "in.parquet")
    assert json.loads(pq.read_metadata(pass_through()).metadata[key])["fields"] == [
        *fields,
        {"name": "cluster", "type": "long", "nullable": True, "metadata": {}},
    ]


@pytest.mark.parametrize(("row_group_size", "store_schema"), [(50, False), (2000, True)])
@pytest.mark.parametrize(
    "make_column",
    [
        pa.array,
        lambda values: pa.array(values, pa.large_string()),
        lambda values: pa.array(values, pa.string_view()),
        lambda values: [[{"text": value}] for value in values],
        lambda values: pa.array(values, pa.json_()),
        lambda values: pa.array([value.ljust(1000).encode() for value in values], pa.binary(1000)),
    ],
    ids=["string", "large", "view", "nested", "json", "fixed_size"],
)
def test_dictionary_encoded_column_keeps_fragments_small(
    tmp_path, monkeypatch, make_column, row_group_size, store_schema
):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 100_000)
    values = ["a", *["b" * 1000] * 1999]
    rows = pa.table({"x": np.arange(2000.0), "text": make_column(values)})
    pq.write_table(rows, path := tmp_path / "in.parquet", row_group_size, store_schema=store_schema)
    parts = [
        fragment.read_columns(["x", "text"]) for fragment in open_table(tmp_path, path).fragments
    ]
    assert max(part.nbytes for part in parts) < 250_000
    assert pa.concat_tables(parts).to_pydict() == rows.to_pydict()


def test_one_long_dictionary_value_causes_no_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 100_000)
    pq.write_table(pa.table({"text": ["b" * 1000, *["a"] * 1999]}), path := tmp_path / "in.parquet")
    [fragment] = open_table(tmp_path, path).fragments
    assert fragment.storage_location.name == str(path)


def test_prefix_encoded_column_keeps_fragments_small(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 100_000)
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(pa.table({"text": ["b" * 1000] * 2000}), path := tmp_path / "in.pq", **options)
    assert max(fragment.row_count for fragment in open_table(tmp_path, path).fragments) < 250
