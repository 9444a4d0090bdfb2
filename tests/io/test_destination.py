import gzip

import numpy as np
import pandas as pd
import pytest
import zarr
from file_helpers import read_content, read_files, write_output

from dask_dbscan._io.errors import OutputExistsError
from dask_dbscan._io.inputs import find_input_files
from dask_dbscan._io.writing import validate_output

CONTENT = "x,y\n1.5,2.5\n3.5,4.5\n"


def validate_paths(output, source):
    return validate_output(str(output), find_input_files([str(source)]), overwrite=True)


def test_validate_output_rejects_input_under_any_name(tmp_path):
    (directory := tmp_path / "data").mkdir()
    (source := directory / "in.csv").write_text(CONTENT)
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for output in (
        source,
        directory / "../data/in.csv",
        tmp_path / "soft.csv",
        tmp_path / "hard.csv",
    ):
        with pytest.raises(FileExistsError, match="Input is never changed"):
            validate_paths(output, source)
    with pytest.raises(FileExistsError, match="Input is never changed"):
        validate_paths(directory / "out.csv", directory)


@pytest.mark.parametrize("name", ["out.csv", "out.zarr"])
def test_existing_output_is_replaced_only_with_overwrite(tmp_path, name):
    points = read_content(tmp_path, CONTENT)
    output = write_output(points, tmp_path / name)
    with pytest.raises(OutputExistsError):
        write_output(points, output)
    write_output(points, output, np.array([7, 8]), overwrite=True)
    labels = zarr.load(output) if name.endswith("zarr") else pd.read_csv(output).cluster
    assert labels.tolist() == [7, 8]


def test_validate_output_rejects_invalid_path(tmp_path):
    (source := tmp_path / "in.csv").write_text(CONTENT)
    (tmp_path / "photos.zarr").mkdir()
    with pytest.raises(FileExistsError, match="never replaced"):
        validate_paths(tmp_path / "photos.zarr", source)
    with pytest.raises(FileNotFoundError, match="no directory"):
        validate_paths(tmp_path / "absent/out.csv", source)
    for name in ("out.xlsx", "out", "out.parquet.gz", "out.h5", "out.csv.zip"):
        with pytest.raises(ValueError, match="suffix selects the output format"):
            validate_paths(tmp_path / name, source)


def test_interrupted_write_leaves_only_old_file(tmp_path):
    (output := tmp_path / "out.csv").write_text("old")
    with (
        pytest.raises(KeyboardInterrupt),
        validate_output(str(output), [], True).write_atomically() as path,
    ):
        path.write_text("partial")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


def test_file_created_during_run_is_not_replaced(tmp_path):
    output = tmp_path / "out.csv"
    with (
        pytest.raises(FileExistsError),
        validate_output(str(output), [], False).write_atomically() as path,
    ):
        path.write_text("labels")
        output.write_text("concurrent")
    assert output.read_text() == "concurrent"


def test_output_through_link_has_format_of_given_name(tmp_path):
    (link := tmp_path / "out.csv.gz").symlink_to("blob")
    write_output(read_content(tmp_path, CONTENT), link)
    assert link.is_symlink()
    assert gzip.decompress((tmp_path / "blob").read_bytes()).startswith(b"x,y,cluster")


def test_s3_input_is_read_and_output_is_written(tmp_path, bucket):
    frame = pd.DataFrame({"x": [1.5, 3.5], "y": [2.5, 4.5]})
    bucket.pipe("points/text/a.csv", CONTENT.encode())
    bucket.pipe("points/parts/0.parquet", frame[:1].to_parquet())
    bucket.pipe("points/parts/1.parquet", frame[1:].to_parquet())
    with bucket.open("points/x.npy", "wb") as file:
        np.save(file, frame.to_numpy())
    zarr.create_array("s3://points/x.zarr", data=frame.to_numpy())

    for source in ("x.npy", "x.zarr", "parts", "text/*.csv"):
        points = read_files(tmp_path, f"s3://points/{source}", lazy=source == "parts")
        np.testing.assert_array_equal(points.X, frame)

    write_output(points, "s3://points/out.csv")
    assert bucket.cat("points/out.csv") == b"x,y,cluster\n1.5,2.5,0\n3.5,4.5,1\n"
    write_output(points, "s3://points/out.zarr")
    write_output(points, "s3://points/out.zarr", np.array([7, 8]), overwrite=True)
    assert zarr.load("s3://points/out.zarr").tolist() == [7, 8]
    with pytest.raises(OutputExistsError):
        write_output(points, "s3://points/out.csv")
    with pytest.raises(FileExistsError, match="Input is never changed"):
        validate_paths("s3://points/text/a.csv", "s3://points/text/*.csv")
    with pytest.raises(FileNotFoundError, match="no such bucket"):
        write_output(points, "s3://absent/out.csv")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_failed_s3_upload_keeps_old_zarr_store(tmp_path, bucket, monkeypatch, zarr_format):
    points, url, put_file = read_content(tmp_path, CONTENT), "s3://points/out.zarr", bucket.put_file
    zarr.create_array(url, data=np.arange(5), chunks=(1,), zarr_format=zarr_format)
    for labels in ([7, 8], [-1, 3], [4, 5]):
        old_labels = zarr.load(url).tolist()
        for failing_name in ("0", "zarr.json"):

            def put_or_fail(source, target, failing_name=failing_name):
                if target.endswith(failing_name):
                    raise ConnectionError("the upload was interrupted")
                put_file(source, target)

            with monkeypatch.context() as patch, pytest.raises(ConnectionError):
                patch.setattr(bucket, "put_file", put_or_fail)
                write_output(points, url, np.array([9, 9]), overwrite=True)
            assert zarr.load(url).tolist() == old_labels
        write_output(points, url, np.array(labels), overwrite=True)
        assert zarr.load(url).tolist() == labels
        assert len(bucket.find(url)) == 2


@pytest.mark.parametrize("name", ["out[1].zarr", "out*.zarr", "out[1].npy"])
@pytest.mark.parametrize("root", ["s3://points", "memory://points", "local"])
def test_glob_characters_in_output_path_are_literal(tmp_path, request, root, name):
    if root.startswith("s3"):
        request.getfixturevalue("bucket")
    root = tmp_path if root == "local" else f"{root}/{tmp_path.name}"
    points, sibling = read_content(tmp_path, CONTENT), "out1." + name.rpartition(".")[2]
    write_output(points, f"{root}/{sibling}")
    for labels in ([3, 4], [7, 8]):
        write_output(points, f"{root}/{name}", np.array(labels), overwrite=True)
    assert read_files(tmp_path, f"{root}/{name}").X.ravel().tolist() == [7, 8]
    assert read_files(tmp_path, f"{root}/{sibling}").X.ravel().tolist() == [0, 1]
