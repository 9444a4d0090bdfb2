import numpy as np
import pandas as pd
import pytest
from file_helpers import read_files, write_output

from dask_dbscan._io import table
from dask_dbscan._io.errors import FormatError

plyfile = pytest.importorskip("plyfile")


@pytest.mark.parametrize(("is_text", "byte_order"), [(True, "="), (False, "<"), (False, ">")])
def test_vertices_are_read_between_other_elements(tmp_path, monkeypatch, is_text, byte_order):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 200)
    X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    vertices = np.rec.fromarrays([np.arange(50, dtype="u1"), *X.T], names="red,x,y,z")
    arrays = {
        "camera": np.ones(2, [("focal", "f8")]),
        "vertex": vertices,
        "face": np.array([([0, 1, 2],)], [("vertex_indices", "i4", 3)]),
    }
    elements = [plyfile.PlyElement.describe(array, name) for name, array in arrays.items()]
    plyfile.PlyData(elements, is_text, byte_order, ["a comment"]).write(path := tmp_path / "in.ply")
    points = read_files(tmp_path, path, lazy=True)
    np.testing.assert_array_equal(points.X, X)
    result = pd.read_parquet(write_output(points, tmp_path / "out.parquet"))
    assert result.red.tolist() == result.cluster.tolist() == list(range(50))

    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(FormatError, match="not a complete PLY file"):
        read_files(tmp_path, path)


def test_ascii_floats_keep_their_digits(tmp_path):
    header = ["ply", "format ascii 1.0", "element vertex 1", "property float x", "property float y"]
    lines = [*header, "end_header", "", "500000.001 4000000.002 "]
    (path := tmp_path / "in.ply").write_bytes("\r\n".join(lines).encode())
    assert read_files(tmp_path, path).X.tolist() == [[500000.001, 4000000.002]]
