"""Atomic replacement of a local file or directory."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the name of `path`, and move it to `path` on success.

    The block may create a file or a directory. On an error, `path` is left unchanged.
    """
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".dask-dbscan-") as directory:
        temporary_path = Path(directory, Path(path).name)
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        if temporary_path.is_dir() and target.exists():
            _replace_directory(temporary_path, target)
        else:
            temporary_path.replace(target)


def _replace_directory(source: Path, target: Path) -> None:
    """No system call replaces a non-empty directory, so `target` is restored on failure."""
    backup = source.with_name(f"{source.name}.old")
    try:
        target.rename(backup)
        source.rename(target)
    finally:
        if not target.exists():
            backup.rename(target)
