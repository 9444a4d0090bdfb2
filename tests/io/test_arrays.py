import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from file_helpers import open_table, read_content, read_files, write_output

from dask_dbscan._io import table
from dask_dbscan._io.errors import DatasetError, FormatError, MissingValueError, ReadError

X = np.random.default_rng(0).normal(size=(500, 3))
VALUES = np.array([100.0, 100.25, np.nan, 105.5, 0.0])
ENCODINGS = [
    {},
    {"dtype": "i2", "scale_factor": 0.25, "add_offset": 50.0, "_FillValue": -9999},
    {"dtype": "i4", "scale_factor": 0.25, "missing_value": -1},
    {"dtype": "f4", "_FillValue": -999.9},
    {"dtype": "f8", "add_offset": 100.0, "_FillValue": 1e20},
]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_zarr_from_xarray_is_decoded(tmp_path, encoding, zarr_format):
    variables = {"x": ("row", VALUES), "count": ("row", np.arange(5)), "crs": 0}
    path = tmp_path / "in.zarr"
    xr.Dataset(variables).to_zarr(path, encoding={"x": dict(encoding)}, zarr_format=zarr_format)
    points = read_files(tmp_path, path, columns=["x", "count"], drop_missing=True)
    assert points.X.tolist() == [[100, 0], [100.25, 1], [105.5, 3], [0, 4]]
    result = pq.read_table(write_output(points, tmp_path / "out.parquet"))
    np.testing.assert_array_equal(result["x"].to_numpy(), VALUES)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_fill_value_of_plain_zarr_is_data(tmp_path, zarr_format):
    zarr.create_array(path := tmp_path / "x.zarr", data=np.eye(2), zarr_format=zarr_format)
    np.testing.assert_array_equal(read_files(tmp_path, path).X, np.eye(2))


def test_rectilinear_zarr_is_read_without_changing_configuration(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 1000)
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(path := tmp_path / "x.zarr", data=X, chunks=[[10, 190, 300], [3]])
    points = read_files(tmp_path, path, lazy=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(points.X)), X)
    assert not zarr.config.get("array.rectilinear_chunks")


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.int16([10, -9999]), {"scale_factor": 0.5, "_FillValue": np.int16(-9999)}, 5),
        (np.array([10, -2], ">i2"), {"add_offset": [1.5], "missing_value": [-1, -2]}, 11.5),
        (np.int8([-2, -1]), {"_Unsigned": np.bytes_("true"), "_FillValue": np.int8(-1)}, 254),
        (np.float32([2, -999.9]), {"missing_value": -999.9}, 2),
        (np.float32([2, -999]), {"missing_value": "-999"}, 2),
        (np.float32([2, np.nan]), {"missing_value": "none"}, 2),
    ],
)
@pytest.mark.parametrize("names", [["x"], ["x", "y"]], ids=["matrix", "group"])
def test_hdf5_attributes_unpack_and_mask_values(tmp_path, stored, attributes, expected, names):
    with pytest.importorskip("h5py").File(path := tmp_path / "packed.nc", "w") as file:
        for name in names:
            file.create_dataset(name, data=stored).attrs.update(attributes)
    with pytest.raises(MissingValueError, match="row 2"):
        read_files(tmp_path, path)
    points = read_files(tmp_path, path, drop_missing=True)
    assert points.X.tolist() == [[expected] * len(names)]
    result = pq.read_table(write_output(points, tmp_path / "out.parquet"))
    assert (result[0][0].as_py(), result["cluster"].to_pylist()) == (expected, [0, None])


def test_netcdf_dimension_is_not_a_column(tmp_path):
    with pytest.importorskip("h5py").File(path := tmp_path / "in.nc", "w") as file:
        file.update(x=X[:, 0], y=X[:, 1], obs=np.zeros(len(X), "f4"))
        file["obs"].make_scale("This is a netCDF dimension but not a netCDF variable.       500")
    assert open_table(tmp_path, path).schema.names == ["x", "y"]


def test_netcdf3_error_names_conversion(tmp_path):
    pytest.importorskip("h5py")
    with pytest.raises(ReadError, match="netCDF-3"):
        read_content(tmp_path, b"CDF\x01" + bytes(28), "classic.nc")


def test_long_strings_count_toward_fragment_size(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 50_000)
    with pytest.importorskip("h5py").File(path := tmp_path / "in.h5", "w") as file:
        file.update(x=X[:, 0], text=["a" * 1000] * len(X))
    for fragment in open_table(tmp_path, path).fragments:
        assert fragment.read_columns(["x", "text"]).nbytes < 60_000


def test_one_of_several_datasets_must_be_selected(tmp_path):
    with pytest.importorskip("h5py").File(path := tmp_path / "two.h5", "w") as file:
        file.update({"a/points": X, "b/points": X[:5]})
    for dataset in (None, "c"):
        with pytest.raises(DatasetError, match="a/points, b/points"):
            read_files(tmp_path, path, dataset=dataset)
    np.testing.assert_array_equal(read_files(tmp_path, path, dataset="b/points").X, X[:5])


def test_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    with pytest.raises(FormatError, match="Save a numeric array"):
        read_files(tmp_path, tmp_path / "objects.npy")


@pytest.mark.parametrize("array", [np.zeros(()), np.zeros((2, 2, 2)), np.zeros((2, 0)), X * 1j])
def test_array_that_is_no_table_is_rejected(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(ReadError, match="one row per point"):
        read_files(tmp_path, tmp_path / "x.npy")
