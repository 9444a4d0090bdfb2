"""The errors of reading and writing. The command adds the flag that resolves each class."""

from collections.abc import Sequence


class ReadError(ValueError):
    """The input cannot be used."""


class NoRowsError(ReadError):
    """The input is readable, but has no complete row."""


class FormatError(ReadError):
    """The format of a file is unknown, or its content is invalid in that format."""


class DatasetError(ReadError):
    """`ReadOptions.dataset` does not identify one table of an HDF5 file or Zarr store."""


class ColumnError(ReadError):
    """The selected columns cannot be used as coordinates."""


class CRSError(ReadError):
    """The metric does not apply to the coordinate reference system."""


class EncodingError(ReadError):
    """A text file is not in `ReadOptions.encoding`."""


class DialectError(ReadError):
    """The separator or the first data row of a text file cannot be determined."""


class HeaderError(DialectError):
    """The first row of a text file can be a header or data."""


class FieldError(ReadError):
    """The field at `index` of a fragment is unusable. The fragment sets `position`."""

    def __init__(self, column: str, index: int, problem: str) -> None:
        super().__init__(column, index, problem)
        self.column, self.index, self.problem = column, index, problem
        self.position = f"Column {column!r}"

    def __str__(self) -> str:
        return f"{self.position}: {self.problem}"


class FieldParseError(FieldError):
    """A field is not a number."""


class DecimalMarkError(FieldError):
    """A field can contain a decimal mark or a thousands separator."""


class MissingValueError(FieldError):
    """A coordinate is missing or infinite."""


class OutputExistsError(FileExistsError):
    """The output exists, and overwriting is not enabled."""


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Join at most `max_count` names for a message."""
    text = ", ".join(name if name.isprintable() else repr(name) for name in names[:max_count])
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"
