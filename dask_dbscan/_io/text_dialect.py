"""Infers the dialect of a text file from its first lines, by the rules in docs/text-files.md.

1. The delimiter is the one that puts the most digits in numeric columns. General-purpose sniffers
   count regular rows instead, so they split `1,5;2,5` at its commas.
2. The data starts at the first record with numbers in those columns.
3. The header is the line above it that names the most of those columns. Other lines are titles.
4. Where a second interpretation is plausible, inference raises an error.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse, pairwise, takewhile

import pyarrow as pa

from dask_dbscan._io.errors import DialectError, HeaderError, ReadError
from dask_dbscan._io.fields import find_decimal_mark, is_formatted_number, is_missing, is_number
from dask_dbscan._io.locations import Location
from dask_dbscan._io.table import ReadOptions, make_unique_names
from dask_dbscan._io.text_records import (
    COMMENT_MARKER,
    MAX_RECORD_LENGTH,
    QuoteError,
    Record,
    Syntax,
    open_text,
    parse_records,
    read_lines,
)

_SAMPLE_RECORD_COUNT = 200
_MAX_SAMPLE_LINE_COUNT = 5000  # with comments
_MAX_COLUMN_COUNT = 100_000


@dataclass(frozen=True)
class Dialect:
    encoding: str
    syntax: Syntax
    may_be_unquoted: bool  # quotation marks may prove to be text, as in many TSV files
    data_offset: int  # the number of lines above the data
    title_line_count: int
    header: tuple[str, ...] | None  # the fields as written
    is_header_comment: bool  # then its words may be prose, such as `# ground truth`
    names: tuple[str, ...]
    numeric_columns: tuple[str, ...]
    decimal_mark: str | None  # None unless the sample proves one
    has_row_names: bool
    declared_row_count: int | None  # a first line that may be the number of rows


class _Sample:
    """The first records of a file, parsed with one candidate syntax."""

    def __init__(self, lines: list[str], syntax: Syntax, offset: int, name: str) -> None:
        self.lines, self.offset, self.name = dict(enumerate(lines, offset + 1)), offset, name
        self.syntax, self.records = _parse_lines(lines, syntax, offset)
        plain = [record for record in self.records if not self.has_marker(record.line)]
        rows = (
            [record.fields for record in plain if any(map(is_number, record.fields))]
            or [record.fields for record in self.records if any(map(is_number, record.fields))]
            or [record.fields for record in self.records]
        )
        self.width = Counter(map(len, reversed(rows or [[]]))).most_common(1)[0][0]
        if self.width > _MAX_COLUMN_COUNT:
            raise ReadError(f"{name} has over 100,000 columns. Write one point on each line.")
        self.numeric_indices: list[int] = []
        self.digit_count = 0
        columns = zip(*(row for row in rows if len(row) == self.width), strict=True)
        for index, column in enumerate(columns):
            numbers = list(filter(is_number, column))
            if numbers and 2 * len(numbers) >= len(column) - sum(map(is_missing, column)):
                self.numeric_indices.append(index)
                self.digit_count += sum(map("".join(numbers).count, "0123456789"))
        preamble = list(takewhile(lambda record: not self._is_data(record), self.records))
        self.data = self.records[len(preamble) :]
        self.preamble = [record for record in preamble if not self.has_marker(record.line)]
        self.header = self._find_header()
        self.is_regular = all(len(record.fields) == self.width for record in self.data)
        self.is_table = bool(self.data and self.width > 1 and (self.header or not self.preamble))

    def get_numeric_fields(self, fields: list[str]) -> list[str]:
        return [fields[index].strip() for index in self.numeric_indices if index < len(fields)]

    def has_row_names(self, header: Record) -> bool:
        """R's convention: the header is one field short, and the first column has keys."""
        if len(header.fields) != self.width - 1 or self.preamble[-1:] != [header] or not self.data:
            return False
        rows = [record.fields for record in self.data if len(record.fields) == self.width]
        line = self.lines[self.data[0].line].lstrip()
        has_keys = line.startswith('"') or (
            len({row[0] for row in rows}) == len(rows)
            and not any(is_number(row[0]) and not row[0].strip().isdecimal() for row in rows)
            # `x` above `1,5` may be one column with a decimal comma.
            and (self.width > 2 or not re.match(r"\d+,", line))
        )
        return has_keys and any(row[-1] for row in rows)  # otherwise they end in a delimiter

    def has_marker(self, line: int) -> bool:
        return COMMENT_MARKER.match(self.lines[line]) is not None

    def _is_data(self, record: Record) -> bool:
        values = list(filterfalse(is_missing, self.get_numeric_fields(record.fields)))
        return len(record.fields) == self.width and bool(values) and all(map(is_number, values))

    def _find_header(self) -> Record | None:
        """Ties go to the first record, since the later ones may be invalid data."""
        if not self.data:
            return None
        candidates = list(filter(self._may_be_header, self.preamble))
        for line in range(candidates[-1].line if candidates else 0, self.offset, -1):
            if not self.lines[line].strip(" \t\r\n" + self.syntax.delimiter):  # ends the title
                candidates = [record for record in candidates if record.line > line]
                break
        comment_lines = filter(self.has_marker, range(self.data[0].line - 1, self.offset, -1))
        candidates += filter(None, map(self._parse_comment_header, comment_lines))
        return max(candidates, key=self._score_header, default=None)

    def _score_header(self, header: Record) -> tuple[int, bool, bool]:
        """The first column is not counted: a title fills it, and a pandas index does not."""
        fields = ["", *header.fields[0 if self.has_row_names(header) else 1 :]]
        names = set(self.get_numeric_fields(fields)) - {""}
        return len(names), any(fields), len(fields) == self.width

    def _may_be_header(self, record: Record) -> bool:
        """Whether it spans the numeric columns, with a word over some and a fraction over none."""
        fields = [""] * self.has_row_names(record) + record.fields
        names = self.get_numeric_fields(fields)
        return (
            len(names) == len(self.numeric_indices)
            and not "".join(fields[self.width :]).strip()
            and any(not is_number(name) and not is_missing(name) for name in names)
            and all(name.isdecimal() for name in names if is_formatted_number(name))
        )

    def _parse_comment_header(self, line: int) -> Record | None:
        """The comment as a header, if it has one distinct name per column and no `key: value`."""
        if ": " in (text := self.lines[line]):
            return None
        splits = [re.findall(r'[^\s,;"]+', COMMENT_MARKER.sub("", text, count=1))]
        if not self.syntax.is_aligned:
            splits.insert(0, next(csv.reader([text[:100_000]], delimiter=self.syntax.delimiter)))
        for fields in splits:
            names = set(filter(None, map(str.strip, fields)))
            if len(names) == len(fields) == self.width and not any(map(is_number, names)):
                # In prose such as "# cluster data", these words would exclude a coordinate.
                is_prose = any(
                    name.lower() in ("cluster", "class", "label") and _is_fraction(field)
                    for record in self.data
                    for name, field in zip(fields, record.fields, strict=False)
                )
                return None if is_prose else Record(line, line, fields)
        return None


def infer_dialect(location: Location, options: ReadOptions) -> Dialect:
    offset = options.skip_rows or 0
    lines, encoding = _read_sample_lines(location, options)
    sample = _select_sample(lines, options, location.name)
    header, declared_row_count = _select_header(sample, options), None
    first = sample.records[0] if sample.records else None
    data_offset, title_line_count = (header.last_line, header.line - 1) if header else (offset,) * 2
    if first and header is None and options.header is None:
        declared_row_count = _parse_row_count(sample)
        if sample.preamble and declared_row_count is not None:
            data_offset = title_line_count = sample.data[0].line - 1
        elif sample.preamble and len(sample.preamble[0].fields) != sample.width:
            raise DialectError(
                f"{location.name}, row {sample.preamble[0].line} is no header for the "
                f"{sample.width} columns that {sample.syntax.delimiter!r} separates below it."
            )

    has_row_names = header is not None and sample.has_row_names(header)
    fields = [""] * has_row_names + (header.fields if header else [])
    if not "".join(fields[sample.width :]).strip():
        fields = (fields + [""] * sample.width)[: sample.width]
    names = make_unique_names([re.sub(r"^\s*(#+\s|//)", "", f) for f in fields[:1]] + fields[1:])
    numeric_indices = [index for index in sample.numeric_indices if index or not has_row_names]
    numbers = [field for row in sample.data for field in sample.get_numeric_fields(row.fields)]
    evidence = find_decimal_mark(pa.array(numbers, pa.string()))
    delimiter = sample.syntax.delimiter
    is_quoted = delimiter in ",;" or options.is_private
    return Dialect(
        encoding=encoding,
        syntax=replace(
            sample.syntax,
            is_quoted=is_quoted or sample.syntax.is_quoted,
            is_first_numeric=0 in numeric_indices and not options.is_private,
            width=len(names),
        ),
        may_be_unquoted=not (is_quoted or any(f'{delimiter}"' in delimiter + s for s in lines)),
        data_offset=data_offset,
        title_line_count=title_line_count,
        header=tuple(fields) if header else None,
        is_header_comment=bool(header and not options.header and sample.has_marker(header.line)),
        names=tuple(names),
        numeric_columns=tuple(names if options.is_private else (names[i] for i in numeric_indices)),
        decimal_mark=evidence.mark if evidence.is_certain else None,
        has_row_names=has_row_names,
        declared_row_count=declared_row_count,
    )


def _read_sample_lines(location: Location, options: ReadOptions) -> tuple[list[str], str]:
    """The first lines, and the encoding that omits a byte-order mark."""
    lines: list[str] = []
    encoding, length, record_count = options.encoding, 0, 0
    with open_text(location, encoding, options.skip_rows or 0) as file:
        for line in read_lines(file, location.name):
            if encoding == "utf-8" and not lines and line.startswith("\ufeff"):
                encoding = "utf-8-sig"
            line = line.removeprefix("\ufeff").rstrip("\r\n") + "\n"
            if options.is_private and options.header and (marker := COMMENT_MARKER.match(line)):
                line = line[marker.end() :]  # otherwise a row would be published as the names
            lines.append(line)
            length += len(line)
            record_count += bool(line.strip()) and not COMMENT_MARKER.match(line)
            if (
                record_count == (1 if options.is_private else _SAMPLE_RECORD_COUNT)
                or len(lines) == _MAX_SAMPLE_LINE_COUNT
                or length > MAX_RECORD_LENGTH
            ):
                break
    return lines, encoding


def _parse_lines(lines: list[str], syntax: Syntax, offset: int) -> tuple[Syntax, list[Record]]:
    """The non-empty records, with quotation marks as text if they are malformed as quoting."""
    records = []
    try:
        for record in parse_records([syntax.normalize("".join(lines))[0]], syntax, offset, ""):
            if "".join(record.fields).strip():
                records.append(record)
    except QuoteError as error:
        is_partial = len(lines) >= _SAMPLE_RECORD_COUNT or sum(map(len, lines)) > MAX_RECORD_LENGTH
        if syntax.is_quoted and not (is_partial and error.last_line == offset + len(lines)):
            return _parse_lines(lines, replace(syntax, is_quoted=False), offset)
    return syntax, records


def _select_sample(lines: list[str], options: ReadOptions, name: str) -> _Sample:
    """Whitespace is also ordinary text, so it must yield more digits than every other delimiter."""
    parse_sample = partial(_Sample, lines, offset=options.skip_rows or 0, name=name)
    samples = map(parse_sample, map(Syntax, options.separator or ",\t;|"))
    best = max(samples, key=lambda sample: (sample.is_table, sample.digit_count, sample.width))
    has_header = best.is_table and best.header is not None
    if options.separator != " " and (options.separator or (has_header and best.is_regular)):
        return best
    spaced = parse_sample(Syntax(" ", is_aligned=True))
    if not (options.is_private or (spaced.is_table and spaced.is_regular)):
        # Two spaces may instead enclose an empty field.
        spaced = max(spaced, parse_sample(Syntax(" ")), key=lambda s: (s.digit_count, s.is_table))
    if options.separator or (best.width <= 1 < spaced.width and not best.digit_count):
        return spaced
    if spaced.digit_count <= best.digit_count or spaced.width == 1:
        return best
    if has_header and not spaced.is_regular:
        return best
    is_numeric = len(spaced.numeric_indices) == spaced.width
    if best.width == 1 or not best.digit_count or spaced.header or is_numeric:
        return spaced
    if best.syntax.delimiter == ",":
        raise DialectError(f"{name} could be separated by commas, or by spaces.")
    return best


def _select_header(sample: _Sample, options: ReadOptions) -> Record | None:
    if options.header is False or not sample.records:
        return None
    first = next(iter(sample.preamble or sample.data or sample.records))
    if options.header and (sample.preamble or options.is_private):
        return first
    if not sample.data:
        return first
    if options.is_private:
        raise _make_header_error(sample, first)
    if not sample.preamble and _is_numbered_header(sample, options):
        return first
    if sample.header is None:
        return first if options.header else None
    names = sample.get_numeric_fields(sample.header.fields)
    numbers = list(filter(is_number, names))
    if numbers and not (len(numbers) > 1 and _is_range(numbers)):
        if is_number(names[0]) or len(set(names) - {"", *numbers}) <= len(numbers):
            raise _make_header_error(sample, sample.header)
    return sample.header


def _is_numbered_header(sample: _Sample, options: ReadOptions) -> bool:
    """Whether a first record of numbers names the columns: 0,1,2 from pandas, or years."""
    start = 0 if sample.data[0].fields[0].strip() or 0 not in sample.numeric_indices else 1
    first, *others = (sample.get_numeric_fields(row.fields)[start:] for row in sample.data[:4])
    if start and first and _is_range(first):  # above the index of a DataFrame
        return True
    if not others or not _is_progression(first) or any(map(_is_progression, others)):
        return False
    has_integer = any(field.lstrip("-").isdecimal() for field in others[0])
    if options.header or (_is_range(first) and not has_integer):
        return True
    if len(first) == 2 and not _is_range(first):
        return False
    raise _make_header_error(sample, sample.data[0])


def _parse_row_count(sample: _Sample) -> int | None:
    """The first line as `rows` or `rows columns`, unless it looks like the data below it."""
    count, *others = fields = [field.strip() for field in sample.records[0].fields]
    if len(fields) > 2 or not all(map(str.isdecimal, fields)):
        return None
    has_fractions = any("." in "".join(record.fields) for record in sample.data)
    is_distinct = len(fields) < sample.width or (has_fractions and others in ([], ["2"]))
    return int(count) if is_distinct else None


def _is_fraction(field: str) -> bool:
    return (
        is_number(field) and float(field.replace(",", ".").replace("\N{MINUS SIGN}", "-")) % 1 > 0
    )


def _is_range(fields: list[str]) -> bool:
    return fields == [str(index) for index in range(len(fields))]


def _is_progression(fields: list[str]) -> bool:
    if len(fields) < 2 or not all(map(str.isdecimal, fields)):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(fields)}
    return len(steps) == 1 and steps.pop() > 0


def _make_header_error(sample: _Sample, record: Record) -> HeaderError:
    return HeaderError(f"{sample.name}, row {record.line} could be data or column names.")
