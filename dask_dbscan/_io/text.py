"""Reads delimited text. Arrow parses a file once, and every field is stored as its text."""

import csv
import string
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dask_dbscan._io.errors import DialectError, ReadError
from dask_dbscan._io.fields import (
    DecimalEvidence,
    find_decimal_mark,
    is_formatted_number,
    mask_missing,
)
from dask_dbscan._io.locations import Location
from dask_dbscan._io.prefetch import map_prefetched
from dask_dbscan._io.spool import SpooledFragment, spool_batches
from dask_dbscan._io.table import Fragment, ReadContext, Table
from dask_dbscan._io.text_dialect import Dialect, infer_dialect
from dask_dbscan._io.text_records import QuoteError, Record, open_text, parse_records, read_blocks


@dataclass
class TextFragment(SpooledFragment):
    dialect: Dialect
    decimal_marks: dict[str, str | None]
    has_empty_rows: bool

    def get_decimal_mark(self, name: str) -> str | None:
        return self.decimal_marks.get(self.get_stored_name(name), ".")

    def get_row_number(self, index: int) -> int:
        records = _read_records(self.location, self.dialect)
        lines = (record.line for record in records if self.has_empty_rows or any(record.fields))
        return next(islice(lines, self.first_row + index, None), super().get_row_number(index))


def read_text(location: Location, context: ReadContext) -> Table:
    """Read with the inferred dialect, or with its alternative if a later record contradicts it."""
    dialect = infer_dialect(location, context.options)
    try:
        return _Scanner(location, dialect, context).read_table()
    except QuoteError:
        if not dialect.may_be_unquoted:
            raise
    except DialectError:
        if dialect.syntax.is_aligned and not context.options.is_private:
            single_space = replace(dialect, syntax=replace(dialect.syntax, is_aligned=False))
            with suppress(ReadError):
                return _Scanner(location, single_space, context).read_table()
        raise
    unquoted = replace(dialect, syntax=replace(dialect.syntax, is_quoted=False))
    return _Scanner(location, unquoted, context).read_table()


class _Scanner:
    """The single pass over a file, which also infers the columns' types and decimal marks."""

    def __init__(self, location: Location, dialect: Dialect, context: ReadContext) -> None:
        self._location, self._dialect, self._context = location, dialect, context
        self._schema = pa.schema([(name, pa.string()) for name in dialect.names])
        self._evidence = dict.fromkeys(dialect.numeric_columns, DecimalEvidence())  # if numeric
        self._untyped_columns = set(dialect.names[dialect.has_row_names :]) - set(self._evidence)
        self._empty_row_count = self._comment_count = 0

    def read_table(self) -> Table:
        name, dialect = self._location.name, self._dialect
        if not dialect.names:
            return Table(name, "csv", self._schema, [], [])
        spooled = list(spool_batches(self._scan_batches(), self._context.scratch_directory))
        marks = {column: self._get_decimal_mark(column) for column in dialect.names}
        fragments: list[Fragment] = [
            TextFragment(self._location, *entry, dialect, marks, self._context.options.drop_missing)
            for entry in spooled
        ]
        skipped_counts = {
            "line(s) above the table": dialect.title_line_count,
            "comment(s)": self._comment_count,
            "row(s) of empty fields": self._empty_row_count,
        }
        notes = [f"Skipped {n:,} {kind} in {name}." for kind, n in skipped_counts.items() if n]
        if dialect.header is None:
            notes.append(f"{name} has no header, so its columns are column1, column2, ...")
        if dialect.has_row_names:
            notes.append(f"The header of {name} is one field short, so column1 holds row names.")
        numeric = [column for column in dialect.names if column in self._evidence]
        table = Table(name, "csv", self._schema, fragments, numeric, dialect=dialect, notes=notes)
        if (declared := dialect.declared_row_count) is not None:
            is_skipped = dialect.data_offset > (self._context.options.skip_rows or 0)
            if is_skipped and declared != table.row_count:
                raise DialectError(f"{name} declares {declared} rows, but has {table.row_count}.")
            if not is_skipped and declared == table.row_count - 1:
                raise DialectError(f"The first line of {name} could be data or the row count.")
        return table

    def _scan_batches(self) -> Iterator[pa.RecordBatch]:
        location, dialect, options = self._location, self._dialect, self._context.options
        try:
            with open_text(location, dialect.encoding, dialect.data_offset) as file:
                blocks = read_blocks(file, dialect.syntax, location.name)
                for rows, count in map_prefetched(self._parse_block, blocks, self._context.threads):
                    self._comment_count += count
                    for batch in rows.to_batches():
                        self._infer_columns(batch)
                        # With drop_missing, an empty row is a missing point and keeps its index.
                        yield batch if options.drop_missing else self._drop_empty_rows(batch)
        except (pa.ArrowInvalid, csv.Error) as error:
            for record in _read_records(location, dialect):
                if len(record.fields) != len(dialect.names):
                    raise DialectError(
                        f"{location.name}, row {record.line} has {len(record.fields)} field(s), "
                        f"but the table has {len(dialect.names)}. Correct or remove the row; a "
                        f"field that contains {dialect.syntax.delimiter!r} needs quotation marks."
                    ) from None
            raise ReadError(f"{location.name} cannot be read as a table: {error}") from None

    def _parse_block(self, item: tuple[pa.Buffer, int]) -> tuple[pa.Table, int]:
        (block, comment_count), syntax = item, self._dialect.syntax
        blanks = syntax.delimiter + string.whitespace
        read_options = pyarrow.csv.ReadOptions(
            column_names=self._schema.names, block_size=block.size + 1, use_threads=False
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=syntax.delimiter,
            quote_char='"' if syntax.is_quoted else False,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(blanks) else "skip",
        )
        types = pyarrow.csv.ConvertOptions(column_types=self._schema, check_utf8=False)
        return pyarrow.csv.read_csv(block, read_options, parse_options, types), comment_count

    def _infer_columns(self, batch: pa.RecordBatch) -> None:
        for name in list(self._untyped_columns):
            if values := mask_missing(batch[name]).drop_null()[:200].to_pylist():
                self._untyped_columns.remove(name)
                if 2 * sum(map(is_formatted_number, values)) >= len(values):
                    self._evidence[name] = DecimalEvidence()
        for name in self._evidence:
            for column in (batch[name][:100], batch[name]):
                if not self._evidence[name].is_certain and (new := find_decimal_mark(column)).mark:
                    self._evidence[name] = new

    def _get_decimal_mark(self, name: str) -> str | None:
        """The column's own mark. For only 1,234 or 1.234, None unless the file corroborates it."""
        options, is_semicolon = self._context.options, self._dialect.syntax.delimiter == ";"
        if options.decimal or options.is_private:
            return options.decimal or ("," if is_semicolon else ".")
        mark, is_certain = self._evidence.get(name, DecimalEvidence())
        if mark is None or is_certain:
            return mark or "."
        expected = self._dialect.decimal_mark or (mark if is_semicolon else ".")
        return mark if mark == expected else None

    def _drop_empty_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not all(pc.any(pc.equal(column, "")).as_py() for column in batch.columns):
            return batch
        kept = batch.filter(reduce(pc.or_, (pc.not_equal(column, "") for column in batch.columns)))
        self._empty_row_count += len(batch) - len(kept)
        return kept


def _read_records(location: Location, dialect: Dialect) -> Iterator[Record]:
    """The data records with their line numbers. Slow, so used only to locate an error."""
    with open_text(location, dialect.encoding, dialect.data_offset) as file:
        blocks = read_blocks(file, dialect.syntax, location.name)
        texts = (block.to_pybytes().decode() for block, _ in blocks)
        for record in parse_records(texts, dialect.syntax, dialect.data_offset, location.name):
            if len(record.fields) == len(dialect.names) or any(map(str.strip, record.fields)):
                yield record
