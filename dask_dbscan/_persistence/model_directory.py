"""The directory of a saved model: a JSON manifest, and the subdirectory of arrays that it names.

A save writes a new subdirectory, replaces the manifest in one step, and only then deletes the
previous subdirectory. A reader therefore finds a complete model at any time, also on an object
store, where directories cannot be renamed.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import TypedDict

import fsspec

from dask_dbscan._persistence.array_files import ArrayRecord, Directory, read_arrays, write_arrays
from dask_dbscan._persistence.json_values import JSON, EstimatorState, ValueEncoder, decode_value
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import PathLike

FORMAT_NAME, FORMAT_VERSION = "dask_dbscan model", 1
MANIFEST_NAME = "model.json"
_ARRAYS_PATTERN = re.compile(r"arrays-[0-9a-f]{32}")

type Metadata = Mapping[str, JSON]


class _Manifest(TypedDict):
    """The file also has the key "sha256", the checksum of these."""

    format: str
    format_version: int
    directory: str
    class_name: str
    metadata: Metadata
    attributes: JSON
    arrays: list[ArrayRecord]


def _open_directory(path: PathLike) -> Directory:
    name = os.fspath(path)
    if "://" not in name:
        absolute_path = os.path.abspath(os.path.expanduser(name)).replace(os.sep, "/")
        return Directory(fsspec.filesystem("file"), absolute_path, name)
    if name.startswith(("s3://", "s3a://")):
        import_optional("s3fs", "s3")
    filesystem, remote_path = fsspec.url_to_fs(name)
    return Directory(filesystem, remote_path.rstrip("/"), name)


def _read_manifest_text(directory: Directory) -> str:
    directory.filesystem.invalidate_cache()
    if not directory.filesystem.isfile(f"{directory.path}/{MANIFEST_NAME}"):
        return ""
    return directory.read_file(MANIFEST_NAME).decode(errors="replace")


def _has_model_files(directory: Directory) -> bool:
    """Whether `directory` has the manifest or, if that is damaged, nothing but the arrays."""
    if f'"{FORMAT_NAME}"' in _read_manifest_text(directory):
        return True
    names = directory.get_sizes().keys() - {MANIFEST_NAME}
    return bool(names) and all(map(_ARRAYS_PATTERN.fullmatch, names))


def validate_model_path(path: PathLike) -> bool:
    """Raise the errors that saving to `path` would raise. Returns whether a model is there."""
    directory = _open_directory(path)
    is_file = directory.filesystem.isfile(directory.path)
    has_model = not is_file and _has_model_files(directory)
    if is_file or (not has_model and directory.get_sizes()):
        raise FileExistsError(
            f"{directory.model_name} exists and is not a saved model, so it is never replaced. "
            "Choose another path."
        )
    if directory.is_local:
        parent = directory.path
        while not os.path.exists(parent):
            parent = os.path.dirname(parent)
        if not (os.path.isdir(parent) and os.access(parent, os.W_OK | os.X_OK)):
            raise PermissionError(
                f"{directory.model_name}: {parent} is not a writable directory. Choose another."
            )
    return has_model


def write_model(path: PathLike, state: EstimatorState, metadata: Metadata) -> None:
    """Write or replace a model. After an error, `path` holds the previous model, if any."""
    encoder, directory = ValueEncoder(), _open_directory(path)
    attributes = encoder.encode_value(state.attributes, "attributes")
    validate_model_path(path)
    name, is_new = f"arrays-{uuid.uuid4().hex}", not directory.filesystem.exists(directory.path)
    arrays = directory.get_subdirectory(name)
    try:
        if not directory.is_object_store:  # There, this would create a missing bucket.
            directory.filesystem.makedirs(arrays.path)
        manifest = _Manifest(
            format=FORMAT_NAME,
            format_version=FORMAT_VERSION,
            directory=name,
            class_name=state.class_name,
            metadata=json.loads(json.dumps(metadata, allow_nan=False)),
            attributes=attributes,
            arrays=write_arrays(arrays, encoder.arrays),
        )
        previous_name = _ARRAYS_PATTERN.search(_read_manifest_text(directory))
        _write_manifest(directory, manifest)
    except BaseException:
        with suppress(OSError):
            # A request that appears to fail may still have replaced the manifest.
            if name not in _read_manifest_text(directory):
                arrays.remove_tree()
                if is_new and directory.is_local:
                    os.rmdir(directory.path)
        raise
    if previous_name:
        with suppress(OSError):  # The new model is complete, with or without these files.
            directory.get_subdirectory(previous_name[0]).remove_tree()


def _compute_checksum(manifest: _Manifest) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _write_manifest(directory: Directory, manifest: _Manifest) -> None:
    """An object store replaces a file atomically. Others rename it, unless `mv` would copy."""
    data = json.dumps({**manifest, "sha256": _compute_checksum(manifest)}).encode() + b"\n"
    if directory.is_object_store or type(directory.filesystem).mv is fsspec.AbstractFileSystem.mv:
        directory.write_file(MANIFEST_NAME, data)
        return
    temporary_name = f"{manifest['directory']}/{MANIFEST_NAME}"
    directory.write_file(temporary_name, data)
    move = os.replace if directory.is_local else directory.filesystem.mv
    move(f"{directory.path}/{temporary_name}", f"{directory.path}/{MANIFEST_NAME}")


def read_model_state(path: PathLike) -> tuple[EstimatorState, Metadata]:
    directory = _open_directory(path)
    manifest = _read_manifest(directory)
    arrays = read_arrays(directory.get_subdirectory(manifest["directory"]), manifest["arrays"])
    attributes = decode_value(manifest["attributes"], arrays)
    assert isinstance(attributes, dict)
    return EstimatorState(manifest["class_name"], attributes), manifest["metadata"]


def _read_manifest(directory: Directory) -> _Manifest:
    text, name = _read_manifest_text(directory), directory.model_name
    try:
        content = json.loads(text)
        version = content["format_version"] if content["format"] == FORMAT_NAME else None
    except ValueError, TypeError, KeyError:
        version = None
    if not isinstance(version, int):
        if not directory.filesystem.exists(directory.path):
            raise FileNotFoundError(f"There is no model at {name}. Check the path.")
        if _has_model_files(directory):
            raise directory.make_damage_error(f"{MANIFEST_NAME} is missing or unreadable")
        raise ValueError(f"{name} is not a saved model. Give the directory that save() wrote.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The model {name} has format_version={version}, which is newer than this release of "
            f"dask_dbscan reads ({FORMAT_VERSION}). Upgrade dask_dbscan."
        )
    if content.pop("sha256", None) != _compute_checksum(content):
        raise directory.make_damage_error(f"{MANIFEST_NAME} has another checksum")
    return content
