"""Recognizes and parses the numbers in text fields, a column at a time."""

import contextlib
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.errors import DecimalMarkError, FieldError, FieldParseError

type TextColumn = pa.Array | pa.ChunkedArray

# In lower case. They apply only to numeric columns.
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "\\n", "-", ".", "?")

_MINUS = "\N{MINUS SIGN}"
_SIGN = f"[-+{_MINUS}]?"
_NUMBER = f"^{_SIGN}" + r"(([0-9]+\.?|[0-9]*{mark}[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"
_ANY_NUMBER = re.compile(_NUMBER.format(mark="[.,]"), re.IGNORECASE)
_FORMATTED_NUMBER = re.compile(
    rf"[\[({{<'\s]*{_SIGN}(?=\.?\d)"
    r"(\d*|\d{1,3}([.,'\s]\d{3})+)([.,]\d*)?([eE]\d+|[eEdD][-+]\d+)?"
    r"\s?([-\])}>',;]*|°\s?[NESW]?|#.*)"
)
_THOUSANDS_LIKE = f"^{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}$"


class DecimalEvidence(NamedTuple):
    mark: str | None = None
    is_certain: bool = False  # it cannot be a thousands separator


def is_number(field: str) -> bool:
    """Whether `field` is a number with either decimal mark."""
    return _ANY_NUMBER.match(field.strip()) is not None


def is_formatted_number(field: str) -> bool:
    """Also `1,234.5`, `[7` or `12.5°N`: their column is rejected rather than skipped as text."""
    return is_number(field) or _FORMATTED_NUMBER.fullmatch(field.strip()) is not None


def is_missing(field: str) -> bool:
    return field.strip().lower() in _MISSING


def mask_missing(column: TextColumn) -> TextColumn:
    """Trim each field, and replace those that denote a missing value by null."""
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(_MISSING)), None, column)


def may_contain(column: TextColumn, characters: str) -> bool:
    """False if no field has any of these ASCII characters. Much faster than a search by field."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    buffers = (bytes(chunk.buffers()[2] or b"") for chunk in chunks)  # may exceed a slice
    return any(code in buffer for buffer in buffers for code in characters.encode())


def find_decimal_mark(column: TextColumn) -> DecimalEvidence:
    """The first certain decimal mark in `column`, or else the first possible one."""
    if not may_contain(column, ".,"):
        return DecimalEvidence()
    has_mark = pc.or_(pc.match_substring(column, "."), pc.match_substring(column, ","))
    fields = pc.utf8_trim_whitespace(column.filter(has_mark))
    numbers = fields.filter(pc.match_substring_regex(fields, _ANY_NUMBER.pattern, ignore_case=True))
    if len(numbers) == 0:
        return DecimalEvidence()
    certain = numbers.filter(pc.invert(pc.match_substring_regex(numbers, _THOUSANDS_LIKE)))
    first = (certain if len(certain) else numbers)[0].as_py()
    return DecimalEvidence("," if "," in first else ".", len(certain) > 0)


def parse_numbers(column: TextColumn, name: str, decimal_mark: str | None) -> TextColumn:
    """Parse as float64, with null for missing values. `decimal_mark=None` accepts no fraction."""
    if decimal_mark == ".":
        with contextlib.suppress(pa.ArrowInvalid):  # a clean column needs only this cast
            return column.cast(pa.float64())
    column = mask_missing(column)
    pattern = _NUMBER.format(mark=f"[{decimal_mark}]" if decimal_mark else "(?:)")
    index = pc.index(pc.match_substring_regex(column, pattern, ignore_case=True), False).as_py()
    if index >= 0:
        raise _make_parse_error(name, index, column[index].as_py(), decimal_mark)
    column = pc.replace_substring(column, _MINUS, "-")
    return pc.replace_substring(column, ",", ".").cast(pa.float64())


def _make_parse_error(name: str, index: int, field: str, decimal_mark: str | None) -> FieldError:
    excerpt = repr(field if len(field) <= 40 else field[:40] + "...")
    if not is_number(field):
        problem = f"is not a plain number such as -1234{decimal_mark or '.'}5. Correct the field."
        return FieldParseError(name, index, f"{excerpt} {problem}")
    problem = (
        f"does not have this column's decimal mark, {decimal_mark!r}. Use one decimal mark."
        if decimal_mark
        else "could have a decimal mark or a thousands mark."
    )
    return DecimalMarkError(name, index, f"{excerpt} {problem} Remove any thousands marks.")
