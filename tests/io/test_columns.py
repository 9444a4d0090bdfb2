import pandas as pd
import pytest
from file_helpers import read_content, read_files


@pytest.mark.parametrize("name", ["id", "UserID", "trip_id", "Label", "cluster", "Unnamed: 0"])
def test_id_and_label_names_are_excluded(tmp_path, name):
    points = read_content(tmp_path, f"{name},width,humid\n7,1.5,2.5\n3,3.5,4.5\n")
    assert points.columns == ["width", "humid"]
    assert name in points.table.notes[-1]


def test_row_counter_is_excluded(tmp_path):
    assert read_content(tmp_path, ",a,b\n0,1.5,2.5\n1,3.5,4.5\n2,0.5,1\n").columns == ["a", "b"]


def test_pandas_index_is_excluded(tmp_path):
    frame = pd.DataFrame({"a": [1.5, 2.5]}, index=pd.Index([0.25, 9.5], name="depth"))
    frame.to_parquet(tmp_path / "in.parquet")
    assert read_files(tmp_path, tmp_path / "in.parquet").columns == ["a"]


def test_integers_beside_fractions_are_ambiguous(tmp_path):
    with pytest.raises(ValueError, match=r"species could be ids or labels.*--columns a,b leaves"):
        read_content(tmp_path, "a,b,species\n1.5,2.5,0\n3.5,4.5,2\n")


def test_y_is_coordinate_only_beside_x(tmp_path):
    assert read_content(tmp_path, "x,y\n1.5,0\n3.5,2\n").columns == ["x", "y"]
    with pytest.raises(ValueError, match="y could be ids or labels"):
        read_content(tmp_path, "x0,x1,y\n1.5,2.5,0\n3.5,4.5,2\n")


@pytest.mark.parametrize("field", ["1.234,5", "1 234,5", "(7,5)", "12,5°N"])
def test_formatted_numbers_raise_and_are_not_excluded_as_text(tmp_path, field):
    with pytest.raises(ValueError, match="row 2, column 'b'"):
        read_content(tmp_path, f"day;a;b\n01.02.2024;1,5;{field}\n02.02.2024;2,5;{field}\n")


def test_spherical_columns_are_latitude_first(tmp_path):
    content = "people,pickup_lon,pickup_lat\n10,20.5,50.5\n"
    for columns in (None, ["pickup_lon", "pickup_lat"]):
        points = read_content(tmp_path, content, columns=columns, spherical=True)
        assert points.X.tolist() == [[50.5, 20.5]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["lattitude"], "Did you mean 'latitude'"),
        (["AB"], "could be any of"),
        (["latitude", "LATITUDE"], "given twice"),
        (["town"], "row 2, column 'town': 'Oslo' is not a plain number"),
    ],
)
def test_invalid_column_is_named(tmp_path, columns, message):
    with pytest.raises(ValueError, match=message):
        read_content(tmp_path, "town,latitude,ab,Ab\nOslo,1.5,2,3\n", columns=columns)


def test_known_labels_may_be_words_or_numbers(tmp_path):
    content = "x,kind\n1,oak\n2,\n3,3\n4,-1\n5,3.0\n6,oak\n7,NA\n"
    labels = read_content(tmp_path, content, columns=["x"]).read_known_labels("kind")
    assert labels.tolist() == [1, -1, 0, -1, 0, 1, -1]
