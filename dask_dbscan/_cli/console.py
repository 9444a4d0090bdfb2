"""The command's output: results on stdout, and notes, warnings and errors on stderr."""

import json
import logging
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import click


class Console(logging.Handler):
    """The output options of one invocation."""

    def __init__(self, arguments: list[str] | None = None) -> None:
        super().__init__()
        self.arguments = arguments or []
        # Not from the parsed options: an error in another option can precede --json.
        self.is_json = "--json" in self.arguments
        self.is_quiet = False
        self.warnings: list[str] = []

    def print_note(self, message: str) -> None:
        if not self.is_quiet:
            click.echo(_escape_control_characters(message), err=True)

    def print_warning(self, message: object, *_: object, **__: object) -> None:
        self.warnings.append(str(message))
        click.echo(f"Warning: {_escape_control_characters(str(message))}", err=True)

    def print_result(self, lines: list[str], fields: Mapping[str, object]) -> None:
        """Print `lines` or, with --json, `fields`."""
        if self.is_json:
            click.echo(json.dumps(_convert_to_json({**fields, "warnings": self.warnings})))
        else:
            click.echo(_escape_control_characters("\n".join(lines)))

    def print_error(self, error: BaseException, message: str, exit_code: int) -> None:
        if isinstance(error, click.ClickException):
            error.show()
        else:
            click.echo(f"Error: {_escape_control_characters(message)}", err=True)
        if self.is_json:
            click.echo(json.dumps({"error": message, "exit_code": exit_code}))

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        (self.print_warning if is_warning else self.print_note)(record.getMessage())

    @contextmanager
    def capture_messages(self) -> Iterator[None]:
        """Print the library's log records and warnings, without their source locations."""
        logger = logging.getLogger("dask_dbscan")
        previous_level = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = self.print_warning
                yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(previous_level)


def _escape_control_characters(text: str) -> str:
    """Names read from files may contain terminal escape sequences."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _convert_to_json(value: object) -> object:
    """Convert NumPy values to built-in types, and infinity, which JSON lacks, to None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
