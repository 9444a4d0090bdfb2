"""Splits text into records: in large blocks for Arrow, or singly with their line numbers.

Comments and alignment are removed first, without changing the number of lines, so that Arrow and
the csv module both parse plain delimited text.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.errors import EncodingError, ReadError
from dask_dbscan._io.locations import Location

MAX_RECORD_LENGTH = 4 * 2**20
COMMENT_MARKER = re.compile(r"[ \t]*(?:#+|%+|//+)")
_BLOCK_LENGTH = 4 * 2**20
_LENGTH_PROBLEM = "has a row longer than 4 MB. Write one point on each line."


class Record(NamedTuple):
    line: int
    last_line: int
    fields: list[str]


class QuoteError(ReadError):
    """A field starts with a quotation mark, and does not end with the one that closes it."""

    last_line = 0  # the line at which parsing stopped


@dataclass(frozen=True)
class Syntax:
    delimiter: str
    is_quoted: bool = True
    is_aligned: bool = False  # any run of spaces and tabs is one delimiter
    is_first_numeric: bool = False  # so no valid record starts with a comment marker
    width: int = 0  # the number of fields; 0 while it is unknown

    def normalize(self, text: str, name: str = "") -> tuple[str, int]:
        """Whole lines as plain delimited text, and the number of comments removed."""
        count = 0
        if self._may_have_comment(text):
            text, count = self._remove_comments(text, name)
        return self._collapse_whitespace(text) if self.is_aligned else text, count

    def _may_have_comment(self, text: str) -> bool:
        """Whether `text` may have a comment. Each test is much faster than the following one."""
        if not (markers := [ord(marker) for marker in "#%/" if marker in text]):
            return False
        codes = np.frombuffer(text.encode(), np.uint8)
        follows_gap = np.roll(codes <= ord(" "), 1)
        if not any((follows_gap & (codes == marker)).any() for marker in markers):
            return False
        delimiter = f"\\x{ord(self.delimiter):02x}"
        no_number = rf"([ \t]|([^{delimiter}\r\n]|{delimiter}+[^-+.\d\r\n])*{delimiter}*[\r\n])"
        pattern = rf" # |(^|[\r\n])[ \t]*[#%/]+{'' if self.is_first_numeric else no_number}"
        return pc.match_substring_regex(text, pattern).as_py()

    def _remove_comments(self, text: str, name: str) -> tuple[str, int]:
        delimiter = " \t" if self.is_aligned else re.escape(self.delimiter)
        blank = " \t" if self.is_aligned else " \t".replace(self.delimiter, "")
        number = rf"[^\r\n]*?[{delimiter}] *[-+.]?\d"
        # Data that starts with a marker: #N/A or #DIV/0! for a number, or #ff0000 as text.
        data = r"#(?:(?i:n/a)|[A-Z/0]+[!?])"
        if not self.is_first_numeric:
            data = rf'[#%/]++(?![{blank}])(?:{number}|[^\r\n]*")'
        pattern = (
            rf"(?<![^\r\n])(?:[{blank}]*+(?!{data})(?P<comment>(?:#|%|//)[^\r\n]*)"
            r"|(?P<numbers>[-+\d.,;|eE \t]*\d) +# [^\r\n]*)"
            + self.is_quoted
            * rf'|(?<![^{delimiter}\r\n])"(?:[^"]++|"")*+"?'
        )
        comment_count = 0

        def replace_match(match: re.Match[str]) -> str:
            nonlocal comment_count
            if match.lastgroup is None:  # a quoted field
                return match[0]
            comment = match["comment"] or ""
            field_count = len(comment.split(None if self.is_aligned else self.delimiter))
            if comment and not self.is_first_numeric and field_count == self.width:
                if re.match(rf"[#%/]++[^{blank}]", comment):
                    return match[0]
                if not self.is_aligned and re.match(number, comment):
                    raise ReadError(
                        f"{name}: the line {comment[:60]!r} could be a comment or a row. Remove "
                        "it, or put its first field in quotation marks."
                    )
            comment_count += 1
            return match["numbers"] or ""

        return re.sub(pattern, replace_match, text), comment_count

    def _collapse_whitespace(self, text: str) -> str:
        codes = np.frombuffer(text.encode(), np.uint8)
        is_blank, is_gap = codes == ord(" "), codes <= ord(" ")
        is_redundant = (is_blank[1:] & is_gap[:-1]).any() or (is_blank[:-1] & is_gap[1:]).any()
        if not (is_redundant or "\t" in text or text.startswith(" ")):
            return text
        is_blank |= codes == ord("\t")
        if self.is_quoted and '"' in text:
            is_blank &= ~np.logical_xor.accumulate(codes == ord('"'))
        if "\t" in text:
            codes = np.where(is_blank, np.uint8(ord(" ")), codes)
        for shift in (-1, 1):  # Drop each blank before, then after, another blank or a line break.
            is_kept = ~(is_blank & np.roll(codes <= ord(" "), shift))
            codes, is_blank = codes[is_kept], is_blank[is_kept]
        return codes.tobytes().decode()


@contextmanager
def open_text(location: Location, encoding: str, offset: int) -> Iterator[TextIO]:
    """Open the file after its first `offset` lines."""
    try:
        with location.open_decompressed() as stream:
            file = io.TextIOWrapper(stream, encoding, newline="")
            next(islice(read_lines(file, location.name), offset, offset), None)
            yield file
    except UnicodeError:
        raise EncodingError(
            f"{location.name} is not {encoding} text. A Western European Windows file is cp1252, "
            "and a spreadsheet's 'Unicode text' is utf-16."
        ) from None


def read_lines(file: TextIO, name: str) -> Iterator[str]:
    while line := file.readline(MAX_RECORD_LENGTH + 3):
        if len(line) > MAX_RECORD_LENGTH + 2:
            raise ReadError(f"{name} {_LENGTH_PROBLEM}")
        yield line


def read_blocks(file: TextIO, syntax: Syntax, name: str) -> Iterator[tuple[pa.Buffer, int]]:
    """Yield normalized UTF-8 blocks of whole records, each with its number of comments.

    Raises csv.Error at a malformed quoted field. Arrow alone would drop the quotation marks of
    `"Big" Apple`, and let an unclosed one absorb whole records.
    """
    delimiter = f"\\x{ord(syntax.delimiter):02x}"
    inner_quote = '"' * syntax.is_aligned  # `_collapse_whitespace` needs the marks in pairs
    field = rf'(?:"(?:[^"]|"")*"|[^"{delimiter}\r\n][^{inner_quote}{delimiter}\r\n]*|)'
    whole_records = rf"^(?:(?:{field}{delimiter})*{field}[\r\n])*"
    remainder = ""
    while text := remainder + file.read(_BLOCK_LENGTH):
        is_last = len(text) == len(remainder)
        text += "\n" * is_last
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        lines, comment_count = syntax.normalize(text[:end], name)
        block, unparsed = pa.scalar(lines), ""
        if syntax.is_quoted and '"' in lines:
            unparsed = pc.replace_substring_regex(block, whole_records, "").as_py()
        if len(unparsed) < len(lines):
            buffer = block.as_buffer()
            yield buffer[: buffer.size - len(unparsed.encode())], comment_count
        remainder = unparsed + text[end:]
        if len(remainder) > (0 if is_last else MAX_RECORD_LENGTH):
            raise csv.Error() if unparsed else ReadError(f"{name} {_LENGTH_PROBLEM}")


def parse_records(texts: Iterable[str], syntax: Syntax, offset: int, name: str) -> Iterator[Record]:
    """Parse normalized text that follows the first `offset` lines of a file."""
    reader = csv.reader(
        (line for text in texts for line in io.StringIO(text, newline="")),
        delimiter=syntax.delimiter,
        quoting=csv.QUOTE_MINIMAL if syntax.is_quoted else csv.QUOTE_NONE,
        strict=True,
    )
    line = offset + 1
    previous_limit = csv.field_size_limit(2 * MAX_RECORD_LENGTH)  # a polygon exceeds the default
    try:
        for fields in reader:
            yield Record(line, offset + reader.line_num, fields)
            line = offset + reader.line_num + 1
    except csv.Error:
        error = QuoteError(
            f"{name}, row {line}: a quoted field is malformed or does not end within 4 MB. Quote "
            'the whole field, and double the quotation marks in it: """Big"" Apple".'
        )
        error.last_line = offset + reader.line_num
        raise error from None
    finally:
        csv.field_size_limit(previous_limit)
