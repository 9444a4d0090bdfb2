"""A save never loses a model or replaces other data, and a load detects damage."""

import json
import uuid

import dask.array as da
import fsspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dask_dbscan import DBSCAN, load_model
from dask_dbscan._persistence import array_files
from dask_dbscan._persistence.array_files import Directory
from dask_dbscan._persistence.json_values import EstimatorState
from dask_dbscan._persistence.model_directory import validate_model_path, write_model

X = np.array([[0.0, 0], [0.1, 0], [5, 5], [5.1, 5], [9, 9]])


def fit_model(eps, rows=X):
    return DBSCAN(eps, min_samples=2).fit(rows)


@pytest.fixture(params=["local", "memory", "s3"])
def url(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("bucket")
    parents = {"local": tmp_path, "memory": f"memory://{uuid.uuid4().hex}", "s3": "s3://points"}
    return f"{parents[request.param]}/new/spots [1].model"


def list_files(url):
    filesystem, path = fsspec.url_to_fs(url)
    filesystem.invalidate_cache()
    return filesystem.find(path)


def test_save_replaces_a_model_and_deletes_its_files(url):
    assert not validate_model_path(url)
    fit_model(1).save(url)
    old_files = list_files(url)
    assert validate_model_path(url)
    fit_model(20).save(url + "/")
    assert load_model(url).labels_.tolist() == [0] * 5
    assert len(list_files(url)) == len(old_files)
    assert len(set(list_files(url)) & set(old_files)) == 1


@pytest.mark.parametrize("failing_name", ["0.0.npz", "2.0.npz", "model.json"])
def test_interrupted_save_leaves_the_previous_state(url, failing_name, monkeypatch):
    write_file = Directory.write_file

    def write_or_interrupt(directory, name, data):
        if name.endswith(failing_name):
            raise KeyboardInterrupt
        write_file(directory, name, data)

    for _ in ("without a model", "with a model"):
        files = list_files(url)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Directory, "write_file", write_or_interrupt)
            fit_model(20).save(url)
        assert list_files(url) == files
        assert not files or load_model(url).eps == 1
        fit_model(1).save(url)


def test_save_keeps_its_arrays_if_the_response_to_the_manifest_is_lost(bucket, monkeypatch):
    write_file = Directory.write_file

    def write_and_fail(directory, name, data):
        write_file(directory, name, data)
        if name == "model.json":
            raise TimeoutError

    fit_model(1).save("s3://points/model")
    monkeypatch.setattr(Directory, "write_file", write_and_fail)
    with pytest.raises(TimeoutError):
        fit_model(20).save("s3://points/model")
    assert load_model("s3://points/model").eps == 20


@pytest.mark.parametrize("suffix", ["", "/notes.txt", "/model.json", "/data/part.csv"])
def test_save_never_replaces_other_data(url, suffix):
    filesystem, path = fsspec.url_to_fs(url + suffix)
    filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    filesystem.pipe_file(path, b'{"format": "other"}')
    with pytest.raises(FileExistsError, match="not a saved model"):
        fit_model(1).save(url)
    with pytest.raises(ValueError, match="not a saved model"):
        load_model(url)
    assert list_files(url) == [path]


def test_save_keeps_a_file_that_was_added_to_a_model(tmp_path):
    fit_model(1).save(tmp_path)
    (tmp_path / "notes.txt").write_text("kept")
    fit_model(2).save(tmp_path)
    assert (load_model(tmp_path).eps, (tmp_path / "notes.txt").read_text()) == (2, "kept")


def test_save_raises_if_the_workers_have_another_file_system(client):
    url = f"memory://{uuid.uuid4().hex}"
    with pytest.raises(OSError, match="workers do not share"):
        fit_model(1, da.from_array(X, (2, 2))).save(url)
    assert list_files(url) == []


def test_missing_model_raises(url):
    with pytest.raises(FileNotFoundError, match="no model at"):
        load_model(url)


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("rows", [X, da.from_array(X, (2, 2))], ids=["numpy", "dask"])
@pytest.mark.parametrize(
    "damage",
    [flip_byte, lambda path: path.write_bytes(path.read_bytes()[:-9]), lambda path: path.unlink()],
    ids=["changed", "truncated", "deleted"],
)
def test_damage_to_any_file_raises_and_a_save_repairs_it(rows, damage, tmp_path):
    model = fit_model(1, rows)
    model.save(tmp_path / "intact")
    for index in range(len(list_files(str(tmp_path / "intact")))):
        path = (tmp_path / "intact").copy(tmp_path / str(index))
        damage(sorted(path.rglob("*.*"))[index])
        with pytest.raises(ValueError, match="is damaged"):
            load_model(path)
        model.save(path)
        assert_array_equal(load_model(path).predict(X), [0, 0, 1, 1, -1])


def test_large_model_verifies_a_chunk_when_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "MAX_EAGER_BYTES", 0)
    fit_model(1, da.from_array(X, (2, 2))).save(tmp_path)
    flip_byte(next(tmp_path.rglob("0.0.npz")))
    model = load_model(tmp_path)
    with pytest.raises(ValueError, match=r"damaged: the file 0\.0\.npz has another checksum"):
        model.labels_.compute()


def test_newer_version_raises(tmp_path):
    fit_model(1).save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(ValueError, match=r"format_version=2, which is newer.*Upgrade"):
        load_model(tmp_path)


@pytest.mark.parametrize("class_name", ["FutureDBSCAN", "write_report"])
def test_name_that_is_not_an_estimator_raises(class_name, tmp_path):
    write_model(tmp_path, EstimatorState(class_name, {}), {})
    with pytest.raises(ValueError, match=f"{class_name}, which needs a newer release"):
        load_model(tmp_path)
