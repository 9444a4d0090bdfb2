"""Row conditions, against SQLite and against expected rows."""

import datetime
import sqlite3
from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_helpers import EXECUTION, open_table

from dask_dbscan._io.points import read_points
from dask_dbscan._io.where import create_row_filter
from dask_dbscan._io.where_syntax import parse_condition

FRAME = pd.DataFrame(
    {
        "row": np.arange(8.0),
        "a": pd.array([1, 2, 3, None, 5, -6, 2, 0], "Int64"),
        "b": [0.5, np.nan, 3.0, 1e3, -2.5, 7.0, 2.0, 0.1],
        "kind": ["shop", "it's", None, "shop", "and", "007", "a", "Shop"],
        "max speed": [1, 2, 3, 4, 5, 6, 7, 8],
    }
)


def select_rows(path, text):
    table = open_table(path.parent, path)
    row_filter = create_row_filter(table, [parse_condition(text)])
    points = read_points(table, ["row"], EXECUTION, row_filter=row_filter, allow_empty=True)
    return points.X.ravel().tolist()


@pytest.fixture(params=["csv", "parquet"])
def path(request, tmp_path):
    path = tmp_path / f"rows.{request.param}"
    getattr(FRAME, f"to_{request.param}")(path, index=False)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "a != 2",
        "A==2 or b<0",
        "not a > 2",
        "a > 1 or b > 1 and kind = 'shop'",
        "(a > 1 or b > 1) and not kind <> 'shop'",
        "not (a >= 2 and b <= 3)",
        "2.5 > a",
        "a < b",
        "a>-7 and b >= 1e3 or a=-6",
        "a in (1, 2.0, 5)",
        "a not in (1, 2)",
        "kind in ('it''s', 'and', '007')",
        "kind not in ('shop')",
        "kind >= 'b'",
        "b is null or kind IS NULL",
        "a is not null and kind is not null",
        "b between 0.1 and 3 and a > 0",
        "b not between 0.5 and 3",
        '"max speed" > 6 or `max speed` < 2',
    ],
)
def test_condition_selects_the_rows_that_sqlite_selects(path, text):
    with closing(sqlite3.connect(":memory:")) as connection:
        FRAME.to_sql("rows", connection)
        expected = [row for (row,) in connection.execute(f"select row from rows where {text}")]
    assert expected and select_rows(path, text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [('kind == "a"', [6]), ("1 < a <= 3", [1, 2, 6]), ("(a in [1, 5]) & ~(b < 0)", [0])],
)
def test_pandas_spelling_is_accepted(path, text, expected):
    assert select_rows(path, text) == expected


NOON = datetime.datetime(2026, 1, 1, 12)
TIMES = [NOON, NOON + datetime.timedelta(hours=1), None]


@pytest.mark.parametrize(
    ("values", "text", "expected"),
    [
        (pa.array([2**53, 2**53 + 1, None]), f"v = {2**53 + 1}", [1]),
        (pa.array([2**64 - 1, 2**64 - 2, 0], pa.uint64()), f"v = {2**64 - 1} or v < -1", [0]),
        (pa.array([2, 255, 0], pa.uint8()), "v in (2, 1000) or v < 0.5", [0, 2]),
        (pa.array([0.1, 0.2, None], pa.float32()), "v = 0.1", [0]),
        (pa.array([Decimal("0.1"), Decimal("2.0"), None]), "v = 0.1 or v = 2", [0, 1]),
        (pa.array([True, False, None]), "not v", [1]),
        (pa.array([1, 0, None], pa.uint8()), "v = true", [0]),
        (pa.array(["a", "b", None]).dictionary_encode(), "v != 'a'", [1]),
        (pa.nulls(3), "v is null and not v = 1 or row = 2", [2]),
        (pa.array(TIMES), "v > '2026-01-01 12:30'", [1]),
        (pa.array([NOON.date(), None, None]), "v in ('2026-01-01')", [0]),
        (pa.array(TIMES, pa.timestamp("ms", "Europe/Paris")), "v = '2026-01-01T13:00'", [0]),
        (pa.array(TIMES, pa.timestamp("ms", "Europe/Paris")), "v = '2026-01-01T13:00Z'", [1]),
        (
            pa.array(["2026-01-01T14:00+02:00", "2026-01-01T13:00Z", ""]),
            "v < '2026-01-01T13:00Z'",
            [0],
        ),
    ],
)
def test_literal_is_compared_in_the_type_of_the_column(tmp_path, values, text, expected):
    pq.write_table(pa.table({"row": [0.0, 1.0, 2.0], "v": values}), tmp_path / "rows.parquet")
    assert select_rows(tmp_path / "rows.parquet", text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "character 1; got the end"),
        ("a >", "character 4; got the end"),
        ("a + 1 > 2", "character 3; got '\\+'"),
        ("abs(a) > 2", "character 4; got '\\('"),
        ("(a > 1", "expected '\\)'"),
        ("kind = 'shop", "character 8"),
        ("a = null", "is null"),
        ("1 < 2", "has no column"),
        ("a in (1, 'x')", "all numbers"),
        ("kind in (shop)", "quotes"),
        ("(" * 500 + "a > 1" + ")" * 500, "levels of nesting"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_syntax_is_located(text, message):
    with pytest.raises(ValueError, match=message):
        parse_condition(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind = shop", "no column 'shop'.*needs 'quotes'"),
        ("a = 1 or a = 'x'", "different types"),
        ("kind > 3", "column 'kind'"),
        ("a < kind", "cannot compare column 'a'"),
    ],
)
def test_invalid_comparison_names_its_column(path, text, message):
    with pytest.raises(ValueError, match=message):
        select_rows(path, text)


def test_two_text_columns_of_times_compare_as_instants(tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "row,start,stop\n"
        "0,2026-01-01T12:00+02:00,2026-01-01T11:00Z\n"
        "1,2026-01-01T10:00-02:00,2026-01-01T11:00Z\n"
    )
    assert select_rows(path, "start < stop") == [0]
