"""Imports of optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that names the `extra` that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This requires {module.partition('.')[0]}, which is not installed. Install the "
            f'"{extra}" extra: pip install ".[{extra}]" in a clone of dask_dbscan.',
            name=error.name,
        ) from error
