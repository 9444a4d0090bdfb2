"""Private temporary directories that a later process removes if their owner was killed.

A directory's name identifies its owner: the process table, the PID and the process's start time.
Where the owner's process table is not visible (another host or container, or an earlier boot),
only a heartbeat file that has not been updated for `HEARTBEAT_TIMEOUT` proves that it has ended.
"""

import glob
import os
import platform
import posixpath
import re
import secrets
import shutil
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import fsspec
import psutil
import xxhash
from fsspec.implementations.local import LocalFileSystem

HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT = 3600, 7 * 86_400  # seconds; a job may be suspended
_NAME_PATTERN = re.compile(r"\.?dask-dbscan-([0-9a-f]{16})-(\d+)-(\d+)-[0-9a-f]{16}")


class ScratchLocation(NamedTuple):
    """The picklable address of a scratch directory."""

    filesystem: fsspec.AbstractFileSystem
    path: str

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def heartbeat_path(self) -> str:
        return f"{self.path}/heartbeat"

    def is_accessible(self) -> bool:
        """Whether this process can use the directory, and its owner has not begun to remove it."""
        self.filesystem.invalidate_cache()
        is_writable = not self.is_local or os.access(self.path, os.W_OK)
        return is_writable and self.filesystem.exists(self.heartbeat_path)

    def write_heartbeat(self) -> None:
        self.filesystem.pipe_file(self.heartbeat_path, b"%d" % time.time())

    def remove_files(self, paths: list[str]) -> None:
        # Remote file systems expand glob patterns in `rm`.
        self.filesystem.rm(paths if self.is_local else list(map(glob.escape, paths)))

    def keep_only(self, paths: set[str]) -> None:
        self.filesystem.invalidate_cache()
        with suppress(OSError):
            entries = self.filesystem.ls(self.path, detail=False)
            existing = {f"{self.path}/{posixpath.basename(entry)}" for entry in entries}
            self.remove_files(list(existing - paths - {self.heartbeat_path}))

    def remove_tree(self) -> None:
        with suppress(OSError):
            if self.is_local:
                shutil.rmtree(self.path, ignore_errors=True)  # follows no symbolic link
            else:
                self.filesystem.rm(glob.escape(self.path), recursive=True)


class ScratchDirectory:
    """A new directory, with mode 700 if local, that exists until `remove` or interpreter exit.

    `parent` is a path or an fsspec URL, by default the system's temporary directory. Scratch
    directories that ended processes have left in it are removed first.
    """

    def __init__(self, parent: str | Path | None = None, *, hidden: bool = False) -> None:
        parent = parent or Path(tempfile.gettempdir())
        if isinstance(parent, Path):  # never parsed as a URL
            filesystem, root = LocalFileSystem(), parent.absolute().as_posix()
        else:
            filesystem, root = fsspec.url_to_fs(parent)
        _remove_abandoned_directories(filesystem, root)
        owner = f"{_get_process_table_id()}-{os.getpid()}-{_get_start_time(psutil.Process())}"
        name = f"{'.' * hidden}dask-dbscan-{owner}-{secrets.token_hex(8)}"
        self.path = f"{root.rstrip('/')}/{name}"
        self.location = ScratchLocation(filesystem, self.path)
        if self.location.is_local:
            Path(self.path).mkdir(mode=0o700, parents=True)
        else:
            filesystem.makedirs(self.path, exist_ok=True)
        stop = threading.Event()
        self.remove = weakref.finalize(self, _remove_directory, self.location, stop)
        try:
            self.location.write_heartbeat()
        except BaseException:
            self.remove()
            raise
        threading.Thread(target=_repeat_heartbeat, args=(self.location, stop), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.remove()


def _repeat_heartbeat(location: ScratchLocation, stop: threading.Event) -> None:
    while not stop.wait(HEARTBEAT_INTERVAL):
        with suppress(OSError):
            location.write_heartbeat()


def _remove_directory(location: ScratchLocation, stop: threading.Event) -> None:
    stop.set()
    with suppress(OSError):
        location.filesystem.rm_file(location.heartbeat_path)
    for _ in range(50):  # a task that is still running may add a file, which it then removes
        location.remove_tree()
        if not location.filesystem.exists(location.path):
            return
        time.sleep(0.1)


def _remove_abandoned_directories(filesystem: fsspec.AbstractFileSystem, root: str) -> None:
    filesystem.invalidate_cache()
    with suppress(OSError):
        for entry in filesystem.ls(root, detail=False):
            location = ScratchLocation(filesystem, entry.rstrip("/"))
            owner = _NAME_PATTERN.fullmatch(posixpath.basename(location.path))
            if owner and _has_owner_ended(location, owner[1], int(owner[2]), int(owner[3])):
                location.remove_tree()


def _has_owner_ended(location: ScratchLocation, table_id: str, pid: int, start_time: int) -> bool:
    """False wherever the evidence is missing or unreadable."""
    with suppress(OSError, ValueError, OverflowError, psutil.Error):
        if table_id != _get_process_table_id():
            heartbeat = int(location.filesystem.cat_file(location.heartbeat_path))
            return time.time() - heartbeat > HEARTBEAT_TIMEOUT
        if not psutil.pid_exists(pid):
            return True
        process = psutil.Process(pid)
        is_reused = abs(_get_start_time(process) - start_time) > 2
        return is_reused or process.status() == psutil.STATUS_ZOMBIE
    return False


def _get_process_table_id() -> str:
    """Equal for two processes only if a PID means the same to both."""
    try:  # Linux: host names are not unique, and containers have their own PIDs
        identity = Path("/proc/sys/kernel/random/boot_id").read_text()
        identity += os.readlink("/proc/self/ns/pid")
    except OSError:
        identity = platform.node()
    return xxhash.xxh3_64_hexdigest(identity.encode())


def _get_start_time(process: psutil.Process) -> int:
    """In seconds, unaffected by changes of the clock: Linux records it relative to the boot."""
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0))
