"""Paths and URLs on any fsspec file system."""

import lzma
import os
import re
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urlsplit

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from dask_dbscan._io.errors import FormatError, ReadError
from dask_dbscan._utils.optional_imports import import_optional

_CODEC_ERRORS = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, ZstdError)
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


@dataclass(frozen=True)
class Location:
    """A file or directory. It is picklable."""

    filesystem: fsspec.AbstractFileSystem
    path: str  # absolute, literal, and separated by "/" on every platform
    name: str  # as shown in messages

    @classmethod
    def from_path(cls, path_or_url: str | os.PathLike[str]) -> Location:
        name = os.fspath(path_or_url)
        if "://" not in name:
            path = make_path_posix(os.path.abspath(os.path.expanduser(name)))
            return cls(LocalFileSystem(), path, name)
        if name.startswith(("s3://", "s3a://")):
            import_optional("s3fs", "s3")
        filesystem, path = fsspec.url_to_fs(name)
        return cls(filesystem, path, name)

    def with_path(self, path: str) -> Location:
        """Another path on the same file system, named in the same style."""
        if not self.is_local:
            return Location(self.filesystem, path, self.filesystem.unstrip_protocol(path))
        return Location.from_path(path if os.path.isabs(self.name) else os.path.relpath(path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def is_http(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def real_path(self) -> PurePosixPath:
        """The path with symbolic links resolved."""
        path = make_path_posix(os.path.realpath(self.path)) if self.is_local else self.path
        return PurePosixPath(path)

    @property
    def compression(self) -> str | None:
        """A key of `fsspec.compression.compr`."""
        return fsspec.utils.infer_compression(self._file_name.name)

    @property
    def suffix(self) -> str:
        """The suffix that identifies the format: ``.csv`` for ``A.CSV.gz``."""
        return (self._file_name.with_suffix("") if self.compression else self._file_name).suffix

    @property
    def _file_name(self) -> PurePosixPath:
        return PurePosixPath((urlsplit(self.path).path if self.is_http else self.path).lower())

    def is_zarr_store(self) -> bool:
        return any(self.filesystem.isfile(f"{self.path}/{marker}") for marker in _ZARR_MARKERS)

    def open(self) -> IO[bytes]:
        """Open the stored bytes as a seekable file."""
        return open(self.path, "rb") if self.is_local else self.filesystem.open(self.path, "rb")

    @contextmanager
    def open_decompressed(self) -> Iterator[IO[bytes]]:
        with self.open() as file:
            options = {"filename": self._find_zip_member(file)} if self.compression == "zip" else {}
            with fsspec.compression.compr[self.compression](file, mode="rb", **options) as stream:
                yield stream

    def copy_to_local(self, scratch_directory: Path) -> Location:
        """A local and uncompressed file with this content: a copy, unless this is such a file."""
        if self.is_local and not self.compression:
            return self
        copy = Location.from_path(scratch_directory / f"{uuid.uuid4().hex}{self.suffix}")
        if self.compression:
            with self.open_decompressed() as source, open(copy.path, "wb") as target:
                shutil.copyfileobj(source, target)
        else:
            self.filesystem.get_file(self.path, copy.path)
        return copy

    def _find_zip_member(self, file: IO[bytes]) -> str:
        """The only member, apart from directories and the hidden files that macOS adds."""
        members = zipfile.ZipFile(file).namelist()
        names = [name for name in members if not re.search(r"/$|(^|/)\.", name)]
        if len(names) != 1:
            raise ReadError(
                f"{self.name} contains {len(names)} files; expected one table. Extract the "
                "archive, and list the files to read."
            )
        return names[0]

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert the errors by which libraries report corrupt content into a FormatError."""
        try:
            yield
        except (pa.ArrowException, OSError, *_CODEC_ERRORS) as error:
            if isinstance(error, MemoryError | PermissionError) or getattr(error, "errno", None):
                raise  # an error of the system, not of the content
            raise FormatError(
                f"{self.name} is corrupt, or is not in the format of its suffix ({error}). "
                "Copy it again."
            ) from None
