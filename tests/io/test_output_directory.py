import fsspec
import numpy as np
import pandas as pd
import pytest
from file_helpers import read_files, write_output

from dask_dbscan._io import text_output
from dask_dbscan._io.errors import OutputExistsError


def write_inputs(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    return [directory / name for name in contents]


def read_contents(directory):
    paths = filter(lambda path: path.is_file(), directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


@pytest.fixture
def points(tmp_path):
    contents = {"a.csv": "x,y\n1.5,2.5\n", "b.csv": "x,y\n", "c.csv": "Y;X\n3,5;4,5\n5,5;6,5\n"}
    return read_files(tmp_path, *write_inputs(tmp_path / "in", contents))


def test_each_file_keeps_its_columns_and_labels_span_files(tmp_path, points):
    assert read_contents(write_output(points, tmp_path / "out")) == {
        "a.csv": "x,y,cluster\n1.5,2.5,0\n",
        "b.csv": "x,y,cluster\n",
        "c.csv": "Y;X;cluster\n3,5;4,5;1\n5,5;6,5;2\n",
    }


def test_only_outputs_are_replaced_and_only_with_overwrite(tmp_path, points):
    write_inputs(output := tmp_path / "out", {"a.csv": "old", "notes.txt": "kept"})
    with pytest.raises(OutputExistsError, match=r"a\.csv exists"):
        write_output(points, output)
    contents = read_contents(write_output(points, output, overwrite=True))
    assert contents["notes.txt"] == "kept" and contents["a.csv"] != "old" and len(contents) == 4
    with pytest.raises(FileExistsError, match="Input is never changed"):
        write_output(points, tmp_path / "in", overwrite=True)


@pytest.mark.parametrize("old", [{}, {"a.csv": "old"}])
def test_failure_in_last_file_publishes_nothing(tmp_path, points, monkeypatch, old):
    write_inputs(output := tmp_path / "out", old)
    write_text = text_output.write_text

    def fail_on_last_file(path, *arguments):
        write_text(path, *arguments)
        if path.name == "c.csv":
            raise OSError("disk full")

    monkeypatch.setattr(text_output, "write_text", fail_on_last_file)
    with pytest.raises(OSError, match="disk full"):
        write_output(points, output, overwrite=True)
    assert read_contents(output) == old and output.exists() == bool(old)


def test_equal_names_keep_their_directories(tmp_path):
    paths = write_inputs(tmp_path, dict.fromkeys(["may/a.csv", "june/a.csv"], "x\n1.5\n"))
    output = write_output(read_files(tmp_path, *paths), tmp_path / "out")
    assert read_contents(output).keys() == {"may/a.csv", "june/a.csv"}


def test_partitioned_parquet_stays_partitioned(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5], "year": [2025, 2026]})
    frame.to_parquet(tmp_path / "in", partition_cols=["year"])
    output = write_output(read_files(tmp_path, tmp_path / "in", columns=["x"]), tmp_path / "out")
    assert pd.read_parquet(output).to_dict("list") == {**frame.to_dict("list"), "cluster": [0, 1]}


def test_directory_at_url_receives_each_file(tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.ones((2, 2)))
    url = write_output(read_files(tmp_path, tmp_path / "*.npy"), f"memory://{tmp_path.name}/out/")
    with fsspec.open(f"{url}b.npy") as file:
        assert np.load(file).tolist() == [2, 3]
