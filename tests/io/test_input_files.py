import ntpath
import os
from pathlib import Path
from types import SimpleNamespace

import fsspec.implementations.local
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from file_helpers import open_table, read_files, write_output

from dask_dbscan._io import locations
from dask_dbscan._io.errors import ReadError
from dask_dbscan._io.inputs import find_input_files
from dask_dbscan._io.writing import validate_output

pytestmark = pytest.mark.filterwarnings("error:Skipped")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names, content="x,y\n1.5,2.5\n"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def list_names(*arguments):
    return [file.location.name for file in find_input_files(arguments)]


def test_directory_is_read_in_natural_order_with_partition_columns(tmp_path):
    directory = tmp_path / "data [1]"
    for day in range(12):
        (leaf := directory / "country=NA" / f"day={day}").mkdir(parents=True)
        rows = {"x": pa.array([day] * (day != 3), pa.float32() if day % 2 else pa.float64())}
        pq.write_table(pa.table(rows), leaf / "part.parquet")
    create_files(directory / "_SUCCESS", directory / "README.md", directory / ".part.crc")
    result = pd.read_parquet(write_output(read_files(tmp_path, directory), "out.parquet"))
    assert result.x.tolist() == result.day.tolist() == [0, 1, 2, *range(4, 12)]
    assert set(result.country) == {"NA"}


def test_partition_values_keep_their_text(tmp_path):
    create_files(
        "in/a%20b=007/p.csv", "in/a%20b=x%2Fy/p.csv", "in/a%20b=__HIVE_DEFAULT_PARTITION__/p.csv"
    )
    result = pq.read_table(write_output(read_files(tmp_path, "in"), "out.parquet"))
    assert result["a b"].to_pylist() == ["007", None, "x/y"]


def test_linked_directories_are_read_once_and_cycles_end():
    create_files("input/year=2024/a.csv", "archive/b.csv", "outside.csv")
    links = {
        "input/2023": "../archive",
        "input/again": "../archive",
        "input/latest": "year=2024",
        "input/parent": "..",
        "archive/back": "../input",
        "archive/self": ".",
    }
    for link, target in links.items():
        Path(link).symlink_to(target)
    assert list_names("input") == ["input/2023/b.csv", "input/year=2024/a.csv"]
    assert list_names("input/2*/*.csv") == ["input/2023/b.csv"]
    with pytest.raises(FileExistsError, match="Input is never changed"):
        validate_output("archive/out.csv", find_input_files(["input"]), overwrite=False)


@pytest.mark.parametrize("name", ["_2024.csv", ".old/b.csv", "b.xlsx", "part-00001"])
def test_skipped_data_file_is_reported(name):
    create_files("input/a.csv", f"input/{name}")
    with pytest.warns(UserWarning, match=f"Skipped {name} in input"):
        assert list_names("input") == ["input/a.csv"]


def test_empty_file_among_inputs_is_reported(tmp_path):
    create_files("a.csv")
    create_files("b.csv", content="")
    with pytest.warns(UserWarning, match=r"empty file\(s\) b.csv"):
        assert open_table(tmp_path, "*.csv").row_count == 1


def test_directory_of_zarr_stores_is_joined(tmp_path):
    for index in range(2):
        zarr.create_array(f"input/{index}.zarr", data=np.full((1, 2), index))
    assert read_files(tmp_path, "input").X.tolist() == [[0, 0], [1, 1]]


def test_glob_characters_of_existing_directory_are_literal(monkeypatch):
    create_files("run[1]/a.csv", "run1/b.csv")
    assert list_names("run[1]/*.csv") == ["run[1]/a.csv"]
    monkeypatch.chdir("run[1]")
    assert list_names("*.csv") == ["a.csv"]


def test_file_given_twice_is_rejected_under_any_name():
    create_files("a.csv")
    Path("link.csv").symlink_to("a.csv")
    for arguments in (["*.csv"], ["a.csv", "a.csv"]):
        with pytest.raises(ReadError, match="given twice"):
            find_input_files(arguments)


def test_files_are_joined_by_column_name(tmp_path):
    create_files("_a.csv", content="x,y\n1.5,2\n")
    create_files("b.csv", content="Y;X\n4;3,5\n")
    points = read_files(tmp_path, "*.csv")
    assert [block.tolist() for block in points.split_by_file()] == [[[1.5, 2]], [[3.5, 4]]]


@pytest.mark.parametrize(
    ("last_names", "message"),
    [
        (["y", "w"], r"lacks the column\(s\) z of a.parquet, and has w\."),
        (["y"], r"lacks the column\(s\) z of a.parquet\."),
        (["y", "z", "w"], r"has the column\(s\) w, which a.parquet lacks"),
    ],
)
def test_column_mismatch_names_differing_column(tmp_path, last_names, message):
    common = {f"x{index}": [1.5] for index in range(30)}
    pq.write_table(pa.table(common | {"y": [1.5], "z": [1.5]}), "a.parquet")
    pq.write_table(rows := pa.table(common | dict.fromkeys(last_names, (1.5,))), "b.parquet")
    with pytest.raises(ReadError, match=f"b.parquet {message}"):
        open_table(tmp_path, "*.parquet")

    pq.write_table(rows[:0], "b.parquet")
    assert open_table(tmp_path, "*.parquet").row_count == 1
    with pytest.raises(ReadError, match=f"b.parquet {message}"):
        open_table(tmp_path, "*.parquet", is_private=True)


def test_directory_input_and_output_work_with_windows_paths(tmp_path, monkeypatch):
    """With Windows' path functions, "C:/data" is still a valid relative path on POSIX."""
    create_files("C:/data/year=2024/a.csv", "C:/out.csv")
    windows = SimpleNamespace(**{**vars(os), "path": ntpath, "sep": "\\"})
    monkeypatch.setattr(locations, "os", windows)
    monkeypatch.setattr(
        fsspec.implementations.local, "os", SimpleNamespace(**{**vars(os), "sep": "\\"})
    )

    for argument in ("C:\\data\\*\\*.csv", "C:\\data"):
        points = read_files(tmp_path, argument, columns=["x", "y"])
        assert points.X.tolist() == [[1.5, 2.5]]
    with pytest.raises(FileExistsError, match="Input is never changed"):
        validate_output("C:\\data\\out.csv", points.table.files, overwrite=False)
    destination = validate_output("C:\\out.csv", points.table.files, overwrite=True)
    with destination.write_atomically() as path:
        path.write_text("new")
        assert (path.name, Path("C:/out.csv").read_text()) == ("out.csv", "x,y\n1.5,2.5\n")
    assert Path("C:/out.csv").read_text() == "new"
    assert points.table.schema.names == ["x", "y", "year"]
