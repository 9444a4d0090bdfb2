"""Expands paths, directories, globs and URLs into input files."""

import glob
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dask_dbscan._io.errors import FormatError, ReadError, format_names
from dask_dbscan._io.formats import FORMATS, FileFormat, find_format
from dask_dbscan._io.locations import Location

_AUXILIARY_FILE = re.compile(r"\._.*|readme.*|license.*|.*\.(md|html|xml|prj|lax)", re.IGNORECASE)


class InputFile(NamedTuple):
    """A file or a Zarr store."""

    location: Location
    format: FileFormat
    directory: Location | None = None  # the argument, if that is a directory


def find_input_files(arguments: Sequence[str], format: str | None = None) -> list[InputFile]:
    """List the files of each argument in natural order. `format` overrides their suffixes."""
    requested_format = FORMATS[format] if format else None
    files = [
        file
        for argument in arguments
        for location in _expand_glob(Location.from_path(argument))
        for file in _list_files(location, requested_format)
    ]
    files_by_path: dict[PurePosixPath, InputFile] = {}
    for file in files:
        if file.format != files[0].format:
            raise ReadError(
                f"{files[0].location.name} is {files[0].format.name} and {file.location.name} is "
                f"{file.format.name}. Select files of one format, for example with a glob."
            )
        if (first := files_by_path.setdefault(file.location.real_path, file)) is not file:
            raise ReadError(
                f"{file.location.name} is given twice (first as {first.location.name}), which "
                "would double its density. List each file once."
            )
    return files


def _expand_glob(pattern: Location) -> list[Location]:
    """The longest prefix that exists is literal, even if it contains glob characters."""
    filesystem, prefix = pattern.filesystem, pattern.path
    if filesystem.exists(prefix):
        return [pattern]
    while glob.has_magic(prefix) and not filesystem.exists(prefix):
        prefix = prefix.rpartition("/")[0]
    paths: list[str] = []
    if prefix != pattern.path:
        escaped = glob.escape(prefix) + pattern.path.removeprefix(prefix)
        # fsspec's glob does not follow symbolic links to directories.
        paths = glob.glob(escaped, recursive=True) if pattern.is_local else filesystem.glob(escaped)
    matches = []
    for match in map(pattern.with_path, sorted(paths, key=_get_natural_sort_key)):
        name = PurePosixPath(match.path).name
        # A glob selects "_2024.csv", but not "_SUCCESS".
        if not _is_hidden(name) or (name.startswith("_") and find_format(match.suffix)):
            matches.append(match)
    if not matches:
        raise FileNotFoundError(f"{pattern.name}: no such file or directory. Check the path.")
    return matches


def _list_files(location: Location, requested_format: FileFormat | None) -> list[InputFile]:
    file_format = requested_format or find_format(location.suffix)
    if location.filesystem.isfile(location.path):
        if file_format is None:
            raise FormatError(
                f"The suffix of {location.name} identifies no supported format "
                f"({', '.join(FORMATS)}). Save it as CSV or Parquet."
            )
        return [InputFile(location, file_format)]
    if not location.filesystem.isdir(location.path):
        raise ReadError(f"{location.name} is not a regular file. Save the data to a file first.")
    if file_format is FORMATS["zarr"] or location.is_zarr_store():
        return [InputFile(location, FORMATS["zarr"])]
    return _list_directory(location, requested_format)


def _list_directory(directory: Location, requested_format: FileFormat | None) -> list[InputFile]:
    paths = _walk(directory) if directory.is_local else directory.filesystem.find(directory.path)
    root = directory.path.rstrip("/")
    # The files of a Zarr store are one input.
    names = {re.sub(r"(?<=\.zarr)/.*", "", path.removeprefix(root)).strip("/") for path in paths}
    files, skipped = [], []
    for name in sorted(names - {""}, key=_get_natural_sort_key):
        location, parts = directory.with_path(f"{root}/{name}"), name.split("/")
        suffix_format, is_hidden = find_format(location.suffix), any(map(_is_hidden, parts))
        if not is_hidden and (file_format := requested_format or suffix_format):
            files.append(InputFile(location, file_format, directory))
        elif (suffix_format or not is_hidden) and not _AUXILIARY_FILE.fullmatch(parts[-1]):
            skipped.append(name)
    if not files:
        raise FormatError(f"{directory.name} contains no file with a known suffix. List the files.")
    if skipped:
        warnings.warn(
            f"Skipped {format_names(skipped, 5)} in {directory.name}: the suffix is unknown, or "
            "the name starts with '_' or '.'. To read such a file, list it as an input.",
            stacklevel=2,
        )
    return files


def _walk(directory: Location) -> Iterator[str]:
    """Yield the files below a local directory. Links are followed, each directory once."""
    root = directory.real_path
    visited = {root, *root.parents}  # a link to one of these is a cycle

    def walk_directory(path: str) -> Iterator[str]:
        for child in sorted(Path(path).iterdir()):
            location = Location.from_path(child)
            if not child.is_dir():
                yield location.path
            # A link within `directory` is an alias; the real name may define partition columns.
            elif location.real_path not in visited and not (
                child.is_symlink() and location.real_path.is_relative_to(root)
            ):
                visited.add(location.real_path)
                if os.access(child, os.R_OK) or not _is_hidden(child.name):
                    yield from walk_directory(location.path)

    return walk_directory(directory.path)


def _is_hidden(name: str) -> bool:
    """Writers store their metadata under such names: _SUCCESS, _metadata, .part-0.crc."""
    return name.startswith((".", "_")) and "=" not in name


def _get_natural_sort_key(path: str) -> list[tuple[str, int]]:
    """Sort part.2 before part.10, which is the order in which Dask and Spark write them."""
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", path)]
