"""Scratch directories are removed by their owner, or by a later process if the owner was killed."""

import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import fsspec
import psutil
import pytest
from tiled_jobs import wait_until

from dask_dbscan._tiling import scratch_directory
from dask_dbscan._tiling.scratch_directory import ScratchDirectory

OWNER_PROGRAM = """
import sys
from dask_dbscan._tiling.scratch_directory import ScratchDirectory
with ScratchDirectory(sys.argv[1], hidden=True) as directory:
    assert not {"dask", "distributed", "numpy"} & sys.modules.keys()
    print(directory.path, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["local", "url"])
def parent(request, tmp_path):
    """A path or URL with glob characters, which must be taken literally."""
    path = f"{tmp_path.as_posix()}/scratch[1]"
    return path if request.param == "local" else f"memory://{path}"


def test_directory_is_private_and_removed_after_error(tmp_path):
    with pytest.raises(KeyboardInterrupt), ScratchDirectory(tmp_path / "a::b") as directory:
        assert stat.S_IMODE(os.stat(directory.path).st_mode) == 0o700
        Path(directory.path, "table").write_bytes(b"rows")
        raise KeyboardInterrupt
    assert not list((tmp_path / "a::b").iterdir())


def test_directory_of_other_process_is_removed_only_after_it_is_killed(tmp_path):
    command = [sys.executable, "-c", OWNER_PROGRAM, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        path = Path(owner.stdout.readline().decode().strip())
        (path / "heartbeat").write_text("0")  # as after a long suspension
        ScratchDirectory(tmp_path).remove()
        assert list(tmp_path.iterdir()) == [path]
        owner.kill()
        wait_until(lambda: psutil.Process(owner.pid).status() == psutil.STATUS_ZOMBIE)
        ScratchDirectory(tmp_path).remove()
        assert not list(tmp_path.iterdir())


def test_directories_of_one_process_coexist(parent):
    with ScratchDirectory(parent) as first, ScratchDirectory(parent) as second:
        assert first.location.is_accessible() and second.location.is_accessible()
    assert not first.location.filesystem.exists(first.path)


def test_directory_is_removed_if_its_pid_was_reused(parent, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(scratch_directory, "_get_start_time", lambda process: 10**12)
        abandoned = ScratchDirectory(parent)
    ScratchDirectory(parent).remove()
    assert not abandoned.location.filesystem.exists(abandoned.path)


@pytest.mark.parametrize(("age_days", "is_kept"), [(0, True), (6, True), (None, True), (8, False)])
def test_directory_of_other_host_is_kept_until_heartbeat_expires(parent, age_days, is_kept):
    filesystem, root = fsspec.url_to_fs(parent)
    path = f"{root}/dask-dbscan-{'0' * 16}-99999999-1-{'0' * 16}"
    filesystem.makedirs(path)
    heartbeat = b"" if age_days is None else b"%d" % (time.time() - age_days * 86_400)
    filesystem.pipe_file(f"{path}/heartbeat", heartbeat)
    ScratchDirectory(parent).remove()
    assert filesystem.exists(path) == is_kept


def test_heartbeat_is_updated(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch_directory, "HEARTBEAT_INTERVAL", 0.01)
    with ScratchDirectory(tmp_path) as directory:
        heartbeat = Path(directory.location.heartbeat_path)
        heartbeat.write_text("0")
        wait_until(lambda: int(heartbeat.read_text() or 0) > 0)


def test_other_files_and_link_targets_are_kept(tmp_path):
    (user_directory := tmp_path / "dask-dbscan-results").mkdir()
    (user_directory / "heartbeat").write_text("0")
    (tmp_path / f"dask-dbscan-{'0' * 16}-1-1-{'0' * 16}").symlink_to(user_directory)
    ScratchDirectory(tmp_path).remove()
    assert (user_directory / "heartbeat").exists()
