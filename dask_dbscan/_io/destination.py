"""Output locations. An output is published completely or not at all, and never over an input."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dask_dbscan._io.errors import OutputExistsError
from dask_dbscan._io.formats import find_format
from dask_dbscan._io.inputs import InputFile
from dask_dbscan._io.locations import Location
from dask_dbscan._tiling.scratch_directory import ScratchDirectory
from dask_dbscan._utils.atomic_writes import write_atomically


@dataclass(frozen=True)
class Destination:
    location: Location
    overwrite: bool

    @classmethod
    def validate(cls, path: str, inputs: Sequence[InputFile], overwrite: bool) -> Destination:
        """Raise now, before any work, the errors that writing to `path` would raise."""
        target = Location.from_path(path)
        for file in inputs:
            protected = [file.location]
            if file.directory and find_format(target.suffix):  # the next run would read the output
                parent = file.location.with_path(file.location.path.rpartition("/")[0])
                protected += [file.directory, parent]
            if any(is_overlapping(target, location) for location in protected):
                raise FileExistsError(
                    f"{path} would replace or join the input {file.location.name}. Input is never "
                    "changed: choose another output path."
                )
        destination = cls(target, overwrite)
        destination.validate_replacement()
        validate_parent(target)
        return destination

    @contextmanager
    def write_atomically(self, scratch_directory: Path | None = None) -> Iterator[Path]:
        """Yield a local path for a file or a Zarr array, and publish it if the block succeeds."""
        with self.open_staging_directory(scratch_directory) as directory:
            temporary_path = Path(directory.path, PurePosixPath(self.location.path).name)
            yield temporary_path
            self.location.filesystem.invalidate_cache()
            self.validate_replacement()  # again, because a run can take hours
            self.publish_path(temporary_path)

    def open_staging_directory(self, scratch_directory: Path | None) -> ScratchDirectory:
        target = self.location
        # A rename is atomic only within one file system.
        parent = Path(target.real_path).parent if target.is_local else scratch_directory
        return ScratchDirectory(parent, hidden=True)

    def publish_path(self, temporary_path: Path) -> None:
        target = self.location
        if target.is_local:
            with write_atomically(target.path) as path:
                temporary_path.rename(path)
        elif temporary_path.is_dir():
            _upload_zarr_array(temporary_path, target)
        else:
            target.filesystem.put_file(str(temporary_path), target.path)

    def validate_replacement(self) -> None:
        target = self.location
        if not target.filesystem.exists(target.path):
            return
        is_store = target.suffix == ".zarr" and target.is_zarr_store()
        if not is_store and not target.filesystem.isfile(target.path):
            raise FileExistsError(
                f"{target.name} is a directory or a device, which is never replaced. Choose "
                "another output path."
            )
        if not self.overwrite:
            raise OutputExistsError(f"{target.name} exists. Choose another output path.")


def validate_parent(target: Location) -> None:
    """Raise an error unless a file can be created at `target`."""
    name, filesystem = target.name, target.filesystem
    if target.is_local:
        directory = Path(target.real_path).parent
        if not directory.is_dir():
            raise FileNotFoundError(f"{name}: there is no directory {directory}. Create it.")
        if not os.access(directory, os.W_OK | os.X_OK):
            raise PermissionError(f"{name}: {directory} is read-only. Choose another path.")
    elif target.is_http:
        raise PermissionError(f"{name}: an HTTP URL is read-only. Choose another path.")
    elif "s3" in filesystem.protocol and not filesystem.exists(target.path.partition("/")[0]):
        raise FileNotFoundError(f"{name}: there is no such bucket. Create it.")


def is_overlapping(first: Location, second: Location) -> bool:
    """Whether both are the same file, under any name, or one contains the other."""
    if first.filesystem.protocol != second.filesystem.protocol:
        return False
    if first.is_local and os.path.exists(first.path) and os.path.samefile(first.path, second.path):
        return True
    first_path, second_path = first.real_path, second.real_path
    return first_path.is_relative_to(second_path) or second_path.is_relative_to(first_path)


def _upload_zarr_array(source: Path, target: Location) -> None:
    """Publish a 1-D array, all of whose chunks are stored, on a file system without renaming.

    Zarr names a chunk "c/0" or "c.0", as its metadata says. The new array takes the separator that
    the old one does not use, so the upload of the metadata replaces the array in one step.
    Only single-file operations are used, because fsspec's `rm` and `put` expand glob characters.
    """
    filesystem, metadata_path = target.filesystem, f"{target.path}/zarr.json"
    old_paths = set(filesystem.find(target.path))
    old = json.loads(filesystem.cat_file(metadata_path)) if metadata_path in old_paths else {}
    is_dotted = '"separator": "."' in json.dumps(old.get("chunk_key_encoding"))
    separator = "." if old_paths and not is_dotted else "/"
    metadata = json.loads((source / "zarr.json").read_bytes())
    metadata["chunk_key_encoding"] = {"name": "default", "configuration": {"separator": separator}}

    chunks = {f"{target.path}/c{separator}{path.name}": path for path in source.glob("c/*")}
    with ExitStack() as rollback:
        for remote_path, path in chunks.items():
            filesystem.makedirs(str(PurePosixPath(remote_path).parent), exist_ok=True)
            filesystem.put_file(str(path), remote_path)
            rollback.callback(filesystem.rm_file, remote_path)
        if old_paths:  # a request that appears to fail may still have replaced the metadata
            rollback.pop_all()
        (source / "zarr.json").write_text(json.dumps(metadata), "utf-8")
        filesystem.put_file(str(source / "zarr.json"), metadata_path)
        rollback.pop_all()
    for remote_path in old_paths - {metadata_path, *chunks}:
        filesystem.rm_file(remote_path)
