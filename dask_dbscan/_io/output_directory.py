"""An output directory with one file for each input. Its other files are never changed."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from dask_dbscan._io.destination import Destination, is_overlapping, validate_parent
from dask_dbscan._io.formats import FORMATS, find_format
from dask_dbscan._io.inputs import InputFile
from dask_dbscan._io.locations import Location


@dataclass(frozen=True)
class OutputDirectory(Destination):
    files: dict[str, Destination]  # by relative path, in the order of the inputs

    @classmethod
    def validate(cls, path: str, inputs: Sequence[InputFile], overwrite: bool) -> OutputDirectory:
        directory = Location.from_path(path)
        files = {
            name: Destination(directory.with_path(posixpath.join(directory.path, name)), overwrite)
            for name in _choose_names(inputs)
        }
        input_paths = {file.location.real_path for file in inputs}
        for file, output in zip(inputs, files.values(), strict=True):
            target = output.location
            protected = filter(None, [file.location, file.directory])
            if target.real_path in input_paths or any(is_overlapping(target, p) for p in protected):
                raise FileExistsError(
                    f"{target.name} would replace or join the input. Input is never changed: "
                    "choose another output directory."
                )
        destination = cls(directory, overwrite, files)
        destination.validate_replacement()
        validate_parent(destination._get_staging_destination().location)
        return destination

    @contextmanager
    def write_atomically(self, scratch_directory: Path | None = None) -> Iterator[Path]:
        """Yield a local directory, and publish its `files` once all of them are complete."""
        target = self.location
        with self._get_staging_destination().open_staging_directory(scratch_directory) as staging:
            (temporary_path := Path(staging.path, "output")).mkdir()
            yield temporary_path
            target.filesystem.invalidate_cache()
            self.validate_replacement()
            if target.is_local and not os.path.exists(target.path):
                temporary_path.rename(target.real_path)
                return
            for name, file in self.files.items():
                target.filesystem.makedirs(posixpath.dirname(file.location.path), exist_ok=True)
                file.publish_path(temporary_path / name)

    def validate_replacement(self) -> None:
        if self.location.filesystem.isfile(self.location.path):
            raise FileExistsError(f"{self.location.name} is a file. Choose another directory.")
        for file in self.files.values():
            file.validate_replacement()

    def _get_staging_destination(self) -> Destination:
        """A sibling of the staging directory, which is inside the output if that exists."""
        target = self.location
        if target.is_local and os.path.isdir(target.path):  # It may be a mount point.
            target = target.with_path(posixpath.join(target.path, "output"))
        return Destination(target, self.overwrite)


def is_directory_path(path: str, inputs: Sequence[InputFile]) -> bool:
    """Whether it ends in a separator, is a directory, or has no suffix beside several inputs."""
    location = Location.from_path(path)
    if path.endswith(("/", os.sep)):
        return location.suffix != ".zarr"
    if find_format(location.suffix):
        return False
    has_several = len(inputs) > 1 or any(file.directory for file in inputs)
    return (has_several and not location.suffix) or location.filesystem.isdir(location.path)


def _choose_names(inputs: Sequence[InputFile]) -> list[str]:
    """The path of each input below its argument; below the common parent if those collide."""
    paths = [
        urlsplit(file.location.path).path if file.location.is_http else file.location.path
        for file in inputs
    ]
    parents = [posixpath.dirname(f"/{path}") for path in paths]
    roots = [
        f"/{file.directory.path}" if file.directory and not file.location.is_http else parent
        for file, parent in zip(inputs, parents, strict=True)
    ]
    for candidate_roots in (roots, [posixpath.commonpath(parents)] * len(inputs)):
        names = [
            _convert_name(posixpath.relpath(f"/{path}", root), file)
            for path, root, file in zip(paths, candidate_roots, inputs, strict=True)
        ]
        if len({name.casefold() for name in names}) == len(names):
            return names
    raise ValueError("Two inputs would have the same name in the output directory. Rename one.")


def _convert_name(name: str, file: InputFile) -> str:
    """Keep the name, with a suffix that can be written."""
    location, output_format = (
        file.location,
        file.format if file.format.writer else FORMATS["parquet"],
    )
    if location.compression == "zip" or (
        location.compression and not output_format.is_compressible
    ):
        name = str(PurePosixPath(name).with_suffix(""))
    if location.suffix not in output_format.suffixes:
        stem = PurePosixPath(name).with_suffix("") if find_format(location.suffix) else name
        return f"{stem}{output_format.suffixes[0]}"
    return re.sub(r"(?i)\.copc(?=\.laz$)", "", name)  # The output has no COPC index.
