"""The root command group: process set-up, and the translation of exceptions to exit codes."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from dask_dbscan._cli.console import Console
from dask_dbscan._io import errors
from dask_dbscan._utils.signals import Terminated, raise_on_termination

# The first match applies. Any other exception is a bug, which exits with 1 and a traceback.
_EXIT_CODES: dict[type[BaseException], int] = {
    click.ClickException: 2,
    Terminated: 128 + signal.SIGTERM,
    KeyboardInterrupt: 128 + signal.SIGINT,
    MemoryError: 5,
    ImportError: 6,
    OSError: 4,
    ValueError: 3,
}
# Their exceptions count as OSError. Matching by name avoids importing them.
_STORAGE_PACKAGES = ("botocore", "aiobotocore", "aiohttp", "fsspec", "zarr")
# The readers' messages name no option. The most specific class applies.
_HINTS: dict[type, str] = {
    errors.FormatError: "--format overrides the suffix.",
    errors.DatasetError: "Select one with --dataset.",
    errors.ColumnError: "--columns selects the coordinates.",
    errors.CRSError: "Omit --metric to use the units of the CRS.",
    errors.EncodingError: "Give its encoding, such as --encoding cp1252 or --encoding utf-16.",
    errors.DialectError: "--separator, --skip-rows and --header or --no-header set the layout.",
    errors.HeaderError: "Give --header or --no-header.",
    errors.FieldParseError: "--columns selects other columns; --drop-missing skips empty fields.",
    errors.DecimalMarkError: "--decimal sets the decimal mark.",
    errors.MissingValueError: "--drop-missing writes rows with an empty field without a label.",
    errors.OutputExistsError: "--overwrite replaces it.",
}


class Program(click.Group):
    def __call__(self, *args: object, **options: object) -> object:
        """The entry point of a process, which may therefore change process-wide state."""
        atexit.register(gc.freeze)  # skips the collection of all imported objects at exit
        if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode every name
            sys.stdout.reconfigure(errors="backslashreplace")
        # On Windows, Click would expand `-o out[1].csv` to an existing out1.csv.
        return super().__call__(*args, **options, windows_expand_args=False)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = Console(list(args))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        console: Console = ctx.obj
        try:
            with console.capture_messages(), raise_on_termination():
                return super().invoke(ctx)
        except (Exception, KeyboardInterrupt, Terminated) as error:
            exit_code = _get_exit_code(error)
            if exit_code is None or os.environ.get("DASK_DBSCAN_TRACEBACK"):
                raise
            console.print_error(error, _format_error(error), exit_code)
            ctx.exit(exit_code)


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Exclude what the block imports from garbage collection, a fifth of the import time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _get_exit_code(error: BaseException) -> int | None:
    if type(error).__module__.partition(".")[0] in _STORAGE_PACKAGES:
        return _EXIT_CODES[OSError]
    if type(error).__name__ == "KilledWorker":
        return _EXIT_CODES[MemoryError]
    return next((code for base, code in _EXIT_CODES.items() if isinstance(error, base)), None)


def _format_error(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, KeyboardInterrupt | Terminated):
        return "Interrupted. No file is left partially written."
    if type(error).__name__ == "KilledWorker":
        return (
            "Workers died repeatedly on one task, most likely for lack of memory. Increase "
            "--memory-limit, or decrease --tile-rows."
        )
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError) and (not str(error) or type(error) is not MemoryError):
        return "Out of memory. Give --workers and --memory-limit to process the input in tiles."
    hint = next((_HINTS[base] for base in type(error).__mro__ if base in _HINTS), "")
    return f"{error} {hint}".strip() or type(error).__name__
