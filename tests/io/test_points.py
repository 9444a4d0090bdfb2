import threading
from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from file_helpers import EXECUTION, open_table, read_content, read_files, write_output

from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._io import points as points_module
from dask_dbscan._io import table
from dask_dbscan._io.errors import FormatError, MissingValueError, NoRowsError, ReadError
from dask_dbscan._io.points import read_points

X = np.random.default_rng(0).normal(size=(500, 3))
TIMESTAMPS = 1_700_000_000_000_000_001 + np.arange(1500).reshape(500, 3)


@pytest.fixture(autouse=True)
def small_fragments(monkeypatch):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 1000)
    monkeypatch.setattr(points_module, "_ROWS_PER_FETCH", 150)


def split_columns(matrix):
    return dict(zip("xyz", matrix.T, strict=True))


def write_hdf5(path, datasets):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(datasets)


WRITERS = {
    "groups.parquet": lambda path, X: pq.write_table(pa.table(split_columns(X)), path, 30),
    "one_group.parquet": lambda path, X: pq.write_table(pa.table(split_columns(X)), path),
    "lists.parquet": lambda path, X: pq.write_table(pa.table({"v": X.tolist()}), path, 50),
    "plain.npy": np.save,
    "fortran.npy": lambda path, X: np.save(path, X.astype(X.dtype.newbyteorder(">"), order="F")),
    "records.npy": lambda path, X: np.save(path, np.rec.fromarrays(X.T, names="x,y,z")),
    "array.zarr": lambda path, X: zarr.create_array(path, data=X, chunks=(100, 2)),
    "columns.zarr": lambda path, X: zarr.save_group(path, **split_columns(X)),
    "nested.h5": lambda path, X: write_hdf5(path, {"run/points": X}),
    "columns.h5": lambda path, X: write_hdf5(path, {**split_columns(X), "name": [b"a"] * len(X)}),
}


def assert_round_trip(tmp_path, points, expected, labels=None):
    np.testing.assert_array_equal(np.asarray(points.X), expected, strict=True)
    result = pd.read_parquet(write_output(points, tmp_path / "out.parquet", labels))
    assert result.cluster.tolist() == list(range(len(expected)))
    written = np.column_stack([result[name].tolist() for name in points.columns])
    assert written.tolist() == expected.tolist()


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_streams_rows_in_order(tmp_path, name, lazy):
    WRITERS[name](tmp_path / name, X)
    points = read_files(tmp_path, tmp_path / name, lazy=lazy)
    assert len(points.table.fragments) > 3
    assert isinstance(points.X, da.Array if lazy else np.ndarray)
    assert_round_trip(tmp_path, points, X, da.arange(len(X), chunks=77) if lazy else None)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_large_integers_are_not_rounded_in_any_format(tmp_path, name, lazy):
    WRITERS[name](tmp_path / name, TIMESTAMPS)
    opened = open_table(tmp_path, tmp_path / name)
    points = read_points(opened, opened.numeric_columns, EXECUTION, lazy=lazy)
    assert_round_trip(tmp_path, points, TIMESTAMPS)


@pytest.mark.parametrize("offset", [1_700_000_000_000_000_001, -(2**62) - 1, 2**63 + 1])
def test_large_integers_in_text_stay_exact_beside_floats_and_missing_fields(tmp_path, offset):
    content = f"t,x\n{offset},0.5\nNA,1.5\n {offset + 1},2.5\n{offset + 2},\n"
    points = read_content(tmp_path, content, columns=["t", "x"], drop_missing=True)
    assert points.X.to_dict("list") == {0: [offset, offset + 1], 1: [0.5, 2.5]}
    result = pq.read_table(write_output(points, tmp_path / "out.parquet"))
    assert result["t"].to_pylist() == [offset, None, offset + 1, offset + 2]
    assert result["cluster"].to_pylist() == [0, None, 1, None]


def test_large_integers_in_decimal_column_stay_exact(tmp_path):
    values = TIMESTAMPS[:3, 0].tolist()
    pq.write_table(pa.table({"t": list(map(Decimal, values))}), tmp_path / "in.parquet")
    assert read_files(tmp_path, tmp_path / "in.parquet", columns=["t"]).X[0].tolist() == values


def test_large_integer_after_small_ones_is_rejected_unless_private(tmp_path):
    np.save(path := tmp_path / "x.npy", np.append(np.arange(1000), 2**60 + 1))
    with pytest.raises(ReadError, match=r"'column1' contains integers above 2\^53"):
        read_files(tmp_path, path)
    assert read_files(tmp_path, path, is_private=True).X[-1, 0] == 2.0**60


@pytest.mark.parametrize("lazy", [False, True])
def test_command_clusters_nanosecond_timestamps_exactly(run_command, tmp_path, monkeypatch, lazy):
    monkeypatch.setattr(points_module, "fits_in_memory", lambda byte_count: not lazy)
    timestamps = [1_700_000_000_000_000_000 + offset for offset in (0, 1, 2, 100, 101, 102)]
    (tmp_path / "in.csv").write_text("t,x,w\n" + "".join(f"{t},0.5,1\n" for t in timestamps))
    run_command("cluster in.csv -o out.parquet --columns t,x --eps 2 --min-samples 2 --weights w")
    result = pq.read_table("out.parquet").to_pydict()
    assert (result["t"], result["cluster"]) == (timestamps, [0, 0, 0, 1, 1, 1])


def test_array_outputs_contain_only_labels(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(np.float32))
    points = read_files(tmp_path, tmp_path / "x.npy", columns=["3", "1"])
    np.testing.assert_array_equal(points.X, X[:, [2, 0]].astype(np.float32), strict=True)
    assert np.load(write_output(points, tmp_path / "a.npy")).tolist() == list(range(len(X)))
    assert zarr.load(write_output(points, tmp_path / "a.zarr")).tolist() == list(range(len(X)))


@pytest.mark.parametrize("suffix", ["parquet", "npy", "h5", "las", "xlsx"])
def test_content_of_another_format_raises_error_with_file_name(tmp_path, suffix):
    pytest.importorskip({"h5": "h5py", "las": "laspy"}.get(suffix, "pyarrow"))
    with pytest.raises(FormatError, match=rf"fake\.{suffix}"):
        read_content(tmp_path, "x,y\n1,2\n", f"fake.{suffix}")


@pytest.mark.parametrize("lazy", [False, True])
def test_missing_values_in_later_fragments_raise_or_are_dropped(tmp_path, lazy):
    incomplete = X.copy()
    incomplete[100:300, 1] = np.nan
    WRITERS["groups.parquet"](path := tmp_path / "in.parquet", incomplete)
    with pytest.raises(MissingValueError, match=r"in\.parquet, row \d+, column 'y'"):
        np.asarray(read_files(tmp_path, path, lazy=lazy).X)
    points = read_files(tmp_path, path, lazy=lazy, drop_missing=True)
    np.testing.assert_array_equal(points.read_weights("z"), np.delete(X[:, 2], range(100, 300)))
    labels = pq.read_table(write_output(points, tmp_path / "out.parquet"))["cluster"].to_pylist()
    assert labels == [*range(100), *[None] * 200, *range(100, 300)]


def test_points_are_lazy_when_memory_is_insufficient(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    assert points_module.fits_in_memory(10**6)
    assert not points_module.fits_in_memory(10**15)
    monkeypatch.setattr(points_module, "fits_in_memory", lambda byte_count: False)
    assert isinstance(read_files(tmp_path, tmp_path / "x.npy").X, da.Array)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("row_counts", [(0, 200, 0, 100, 0), (0, 0)])
@pytest.mark.parametrize("name", ["groups.parquet", "plain.npy", "array.zarr"])
def test_split_by_file_includes_files_without_rows(tmp_path, name, row_counts, lazy):
    paths = [tmp_path / f"{index}{name}" for index in range(len(row_counts))]
    for path, row_count in zip(paths, row_counts, strict=True):
        WRITERS[name](path, X[:row_count])
    opened = open_table(tmp_path, *paths, is_private=True)
    points = read_points(opened, opened.schema.names, EXECUTION, allow_empty=True, lazy=lazy)
    for block, row_count in zip(points.split_by_file(), row_counts, strict=True):
        np.testing.assert_array_equal(np.asarray(block), X[:row_count], strict=True)
    for output, load in (("o.parquet", pq.read_table), ("o.npy", np.load), ("o.zarr", zarr.load)):
        assert len(load(write_output(points, tmp_path / output))) == sum(row_counts)


def test_input_without_rows_raises_by_default(tmp_path):
    np.save(tmp_path / "x.npy", X[:0])
    with pytest.raises(NoRowsError, match=r"x\.npy has no rows"):
        read_files(tmp_path, tmp_path / "x.npy")


def test_one_thread_reads_and_writes_on_calling_thread(tmp_path, monkeypatch):
    thread_ids, read_columns = set(), table.Fragment.read_columns

    def record_thread(fragment, *arguments):
        assert not fragment.use_threads or EXECUTION.threads.count == 1
        thread_ids.add(threading.get_ident())
        return read_columns(fragment, *arguments)

    monkeypatch.setattr(table.Fragment, "read_columns", record_thread)
    WRITERS["groups.parquet"](path := tmp_path / "in.parquet", X)
    execution = ExecutionOptions.from_parameters(None, 1, None, False)
    points = read_points(open_table(tmp_path, path, execution=execution), ["x", "y"], execution)
    write_output(points, tmp_path / "out.parquet")
    assert thread_ids == {threading.get_ident()}
