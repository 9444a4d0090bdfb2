"""Row filters, and the groups, times and other columns that accompany X."""

import datetime
import decimal
import uuid

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from file_helpers import EXECUTION, open_table, write_output

from dask_dbscan import DBSCAN
from dask_dbscan._io import table
from dask_dbscan._io.errors import FieldError, MissingValueError, NoRowsError, ReadError
from dask_dbscan._io.points import read_points
from dask_dbscan._io.selection import RowFilter

EITHER_MODE = pytest.mark.parametrize("lazy", [False, True])
POSITIVE_FLAG = RowFilter({"flag": "number"}, lambda rows: pc.greater(rows["flag"], 0))


def read_columns(directory, content, **options):
    """Read CSV text, or a dict of columns as Parquet with two rows in each fragment."""
    if isinstance(content, str):
        (path := directory / "in.csv").write_text(content)
    else:
        rows = pa.table(content)
        rows = rows.append_column("x", pa.array(np.arange(len(rows), dtype=float)))
        pq.write_table(rows, path := directory / "in.parquet", row_group_size=2)
    opened = open_table(directory, path, drop_missing=options.get("drop_missing", False))
    return read_points(opened, ["x"], EXECUTION, **options)


def to_list(values):
    return pd.Series(dask.compute(values)[0]).tolist()


@pytest.fixture(autouse=True)
def small_fragments(monkeypatch):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 30)


@EITHER_MODE
def test_excluded_rows_are_not_validated_and_have_no_label(tmp_path, lazy):
    content = "x;flag;user;t\n1,5;1;a;5\noops;0;;\n2,5;0,5;b;6\n;;;never\n3,5;2;a;7\n"
    keys = {"group_columns": ["user"], "time_column": "t"}
    points = read_columns(tmp_path, content, row_filter=POSITIVE_FLAG, lazy=lazy, **keys)
    assert np.asarray(points.X).tolist() == [[1.5], [2.5], [3.5]]
    assert (points.excluded_row_count, points.missing_row_count) == (2, 0)
    assert to_list(points.read_groups()) == ["a", "b", "a"]
    assert to_list(points.read_times()) == [5, 6, 7]
    labels = pq.read_table(write_output(points, tmp_path / "out.parquet"))["cluster"]
    assert labels.to_pylist() == [0, None, 1, None, 2]


def test_filter_that_excludes_every_row_raises_error(tmp_path):
    with pytest.raises(NoRowsError, match="excludes every row"):
        read_columns(tmp_path, {"flag": [0, None]}, row_filter=POSITIVE_FLAG)


@EITHER_MODE
@pytest.mark.parametrize("name", ["user", "t"])
def test_missing_key_raises_error_with_row_or_is_dropped(tmp_path, lazy, name):
    columns = {"flag": [0, 0, 0, 1, 1, 1], "user": [1] * 6, "t": [1.0] * 6}
    columns[name] = [None, 1, None, None, 2, 3]
    options = {"group_columns": ["user"], "time_column": "t", "row_filter": POSITIVE_FLAG}
    points = read_columns(tmp_path, columns, lazy=lazy, **options)
    with pytest.raises(MissingValueError, match=f"row 4, column '{name}'"):
        dask.compute(points.read_groups(), points.read_times())
    points = read_columns(tmp_path, columns, lazy=lazy, drop_missing=True, **options)
    assert np.asarray(points.X).tolist() == [[4], [5]]
    assert (points.excluded_row_count, points.missing_row_count) == (3, 1)
    assert to_list(points.read_groups() if name == "user" else points.read_times()) == [2, 3]
    assert points.read_frame(["flag"]).pipe(dask.compute)[0].x.tolist() == [4, 5]


@EITHER_MODE
@pytest.mark.parametrize(
    "values",
    [
        pa.array([2**64 - 1, 2**64 - 2], pa.uint64()),
        pa.array(["NA", "na"]).dictionary_encode(),
        pa.array(["a", "a "], pa.string_view()),
        pa.array([0.1, np.nextafter(0.1, 1)]),
        pa.array([True, False]),
        pa.array([b"\xff", b"\xfe"]),
        pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes], pa.uuid()),
        pa.array([decimal.Decimal("1.10"), decimal.Decimal("1.11")]),
        pa.array([1, 2], pa.timestamp("ns", "UTC")),
        pa.array([[1, 2], [12]]),
    ],
    ids=lambda values: str(values.type),
)
def test_group_keys_of_any_type_are_exact(tmp_path, values, lazy):
    codes = [0, 1, 1, 0, 1]
    column = pa.concat_arrays([values[code : code + 1] for code in codes])
    points = read_columns(tmp_path, {"user": column}, group_columns=["user"], lazy=lazy)
    assert pd.Series(to_list(points.read_groups())).factorize()[0].tolist() == codes


@EITHER_MODE
def test_composite_keys_do_not_collide(tmp_path, lazy):
    columns = {"a": ['p", "q', "p", "p", "p", "p\\"], "b": ["r", 'q", "r', "r", "r", "r"]}
    points = read_columns(tmp_path, columns, group_columns=["a", "b"], lazy=lazy)
    assert pd.Series(to_list(points.read_groups())).factorize()[0].tolist() == [0, 1, 2, 2, 3]


def test_group_keys_are_equal_across_formats(tmp_path):
    for content in ("x,a,b\n0.5,7.0, u\n1.5,8,v\n", {"a": [7.0, 8.0], "b": ["u", "v"]}):
        points = read_columns(tmp_path, content, group_columns=["a", "b"])
        assert to_list(points.read_groups()) == ['["7", "u"]', '["8", "v"]']
        points = read_columns(tmp_path, content, group_columns=["a"])
        assert to_list(points.read_groups(as_text=False)) == [7, 8]
        assert to_list(points.read_groups(as_text=True)) == ["7", "8"]
    points = read_columns(tmp_path, "x,a\n0.5,007\n1.5,7\n", group_columns=["a"])
    assert to_list(points.read_groups()) == ["007", "7"]


@EITHER_MODE
@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("2026-05-31", pd.Timestamp("2026-05-31")),
        (" 1500-05-31 14:30 ", pd.Timestamp("1500-05-31 14:30")),
        ("2026-05-31T14:30:00.123456789", pd.Timestamp("2026-05-31 14:30:00.123456789")),
        ("2026-05-31T14:30:00+02:00", pd.Timestamp("2026-05-31 12:30Z")),
        ("2026-05-31 14:30:00 -0200", pd.Timestamp("2026-05-31 16:30Z")),
        ("2026-05-31t14:30:00,5z", pd.Timestamp("2026-05-31 14:30:00.5Z")),
        ("2026-05-31 14:30:00 UTC", pd.Timestamp("2026-05-31 14:30Z")),
        ("2026/05/31 14:30:00", pd.Timestamp("2026-05-31 14:30")),
        ("20260531T143000Z", pd.Timestamp("2026-05-31 14:30Z")),
        ("1780237800123456789", 1780237800123456789),
        ("12,5", 12.5),
    ],
)
def test_time_text_is_parsed_exactly(tmp_path, field, expected, lazy):
    points = read_columns(tmp_path, f"x;t\n1,5;{field}\n", time_column="t", lazy=lazy)
    assert to_list(points.read_times()) == [expected]
    assert points.has_datetimes == isinstance(expected, pd.Timestamp)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("2026-05-31T14:30Z", "2026-05-31T14:31", "has no time zone"),
        ("2026-05-31T14:30", "2026-05-31T14:31+02", "has a time zone"),
        ("2026-05-31", "01/02/2026", "not an ISO 8601 time"),
        ("2026-05-31", "2026-02-30", "not an ISO 8601 time"),
    ],
)
def test_invalid_time_text_raises_error_with_row(tmp_path, first, second, message):
    content = f"x,t\n1.5,{first}\n2.5,{first}\n3.5,{second}\n4.5,{first}\n"
    with pytest.raises(FieldError, match=f"row 4, column 't'.*{message}"):
        read_columns(tmp_path, content, time_column="t").read_times()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (datetime.date(2026, 5, 31), pd.Timestamp("2026-05-31")),
        (datetime.time(1, 30), pd.Timedelta("90min")),
        (decimal.Decimal("1.5"), 1.5),
        (pd.Timestamp("2026-05-31", tz="Europe/Paris"), pd.Timestamp("2026-05-30 22:00Z")),
    ],
)
def test_arrow_types_become_times(tmp_path, value, expected):
    points = read_columns(tmp_path, {"t": [value] * 3}, time_column="t")
    assert to_list(points.read_times()) == [expected] * 3


@pytest.mark.parametrize(
    ("units", "calendar", "value", "expected"),
    [
        ("days since 2000-1-1", "standard", 1.5, pd.Timestamp("2000-01-02 12:00")),
        ("Seconds since 1992-10-8 15:15:42.5 -6:00", "gregorian", 1, "1992-10-08 21:15:43.5"),
        ("hours since 1-1-1 00:00:0.0", "standard", 17067072, "1948-01-01"),
        ("nanoseconds since 2026-05-31T00:00:00Z", "standard", 1, "2026-05-31 00:00:00.000000001"),
        ("days since 2000-02-30", "360_day", 2, pd.Timedelta(days=2)),
    ],
)
def test_cf_units_are_decoded(tmp_path, units, calendar, value, expected):
    group = pytest.importorskip("zarr").open_group(tmp_path / "in.zarr", mode="w")
    group.create_array("x", data=np.zeros(2))
    attributes = {"units": units, "calendar": calendar, "missing_value": -9}
    group.create_array("t", data=np.array([-9, value]), attributes=attributes)
    opened = open_table(tmp_path, tmp_path / "in.zarr")
    points = read_points(opened, ["x"], EXECUTION, time_column="t", drop_missing=True)
    expected = pd.Timestamp(expected) if isinstance(expected, str) else expected
    assert to_list(points.read_times()) == [expected]


@EITHER_MODE
def test_frame_has_typed_columns_with_missing_values(tmp_path, lazy):
    content = "x,n,v,t,s\n0.5,1,1.5,2026-05-31T14:30Z,a\n1.5,,NA,,\n"
    frame = read_columns(tmp_path, content, lazy=lazy).read_frame(["n", "v", "t", "s", "x"])
    expected = pd.DataFrame(
        {
            "x": [0.5, 1.5],
            "n": pd.array([1, None], "Int64"),
            "v": [1.5, np.nan],
            "t": pd.to_datetime(["2026-05-31T14:30Z", None]),
            "s": ["a", None],
        }
    )
    pd.testing.assert_frame_equal(dask.compute(frame)[0], expected, check_dtype=not lazy)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("order", [1, -1])
def test_previous_labels_may_be_absent_and_are_replaced(tmp_path, suffix, order):
    old = pd.DataFrame({"Cluster": pd.array([4, None, -1]), "x": [0.5, 1.5, 2.5]})
    paths = [tmp_path / f"{name}.{suffix}" for name in ("old", "new")]
    for frame, path in zip([old, old[["x"]][:1]], paths, strict=True):
        getattr(frame, f"to_{suffix}")(path, index=False)
    opened = open_table(tmp_path, *paths[::order], previous_labels="cluster")
    points = read_points(opened, opened.numeric_columns, EXECUTION)
    expected = [4, -1, -1, -1] if order == 1 else [-1, 4, -1, -1]
    assert points.read_previous_labels().tolist() == expected
    result = getattr(pd, f"read_{suffix}")(write_output(points, tmp_path / f"out.{suffix}"))
    assert list(result) == ["x", "Cluster"] and result.Cluster.tolist() == [0, 1, 2, 3]
    with pytest.raises(ReadError, match="No input file has the column 'cluster'"):
        open_table(tmp_path, paths[1], previous_labels="cluster")


@EITHER_MODE
def test_groups_and_zoned_times_are_accepted_by_dbscan(tmp_path, lazy):
    times = pa.array([0, 1, 2, 3, 900, 4], pa.timestamp("s", "UTC"))
    columns = {"user": list("ababab"), "t": times}
    points = read_columns(tmp_path, columns, group_columns=["user"], time_column="t", lazy=lazy)
    model = DBSCAN(10, min_samples=2, time_eps="1min")
    labels = model.fit_predict(points.X, groups=points.read_groups(), times=points.read_times())
    assert np.asarray(labels).tolist() == [0, 1, 0, 1, -1, 1]
