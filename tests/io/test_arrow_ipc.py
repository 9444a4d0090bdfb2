import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from file_helpers import read_files, write_output

from dask_dbscan._io import table
from dask_dbscan._io.errors import FormatError

X = np.random.default_rng(0).normal(size=(60, 2))
COLUMNS = {"x": X[:, 0], "y": X[:, 1], "name": list("abc") * 20, "kind": list("uv") * 30}
POLARS_FRAME = pl.DataFrame(COLUMNS).cast({"kind": pl.Categorical})
WRITERS = {
    "in.feather": pd.DataFrame(COLUMNS).astype({"kind": "category"}).to_feather,
    "in.arrow": lambda path: POLARS_FRAME.write_ipc(path, compression="zstd"),
    "in.arrows": POLARS_FRAME.write_ipc_stream,
}


@pytest.mark.parametrize("output_suffix", ["csv", "parquet", "feather"])
@pytest.mark.parametrize("name", WRITERS)
def test_rows_are_read_in_fragments_and_written(tmp_path, monkeypatch, name, output_suffix):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 500)
    WRITERS[name](path := tmp_path / name)
    points = read_files(tmp_path, path)
    assert len(points.table.fragments) > 2
    np.testing.assert_array_equal(points.X, X)
    read_output = getattr(pl, f"read_{output_suffix.replace('feather', 'ipc')}")
    result = read_output(write_output(points, tmp_path / f"out.{output_suffix}"))
    assert result.cast({"kind": pl.String}).equals(pl.DataFrame({**COLUMNS, "cluster": range(60)}))

    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FormatError, match="Copy it again"):
        read_files(tmp_path, path)


def test_different_dictionaries_are_merged(tmp_path):
    for name in "ab":
        frame = pd.DataFrame({"x": [0.5, 1.5], "kind": pd.Categorical([name, None])})
        frame.to_feather(tmp_path / f"{name}.feather")
    output = write_output(read_files(tmp_path, tmp_path / "*.feather"), tmp_path / "out.arrow")
    assert pa.ipc.open_file(output).read_all()["kind"].to_pylist() == ["a", None, "b", None]
