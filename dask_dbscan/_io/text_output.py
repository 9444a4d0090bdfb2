"""Writes labeled rows as CSV or TSV, preserving the characters of every field."""

import codecs
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import fsspec.compression
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.conversion import convert_to_text
from dask_dbscan._io.fields import may_contain
from dask_dbscan._io.locations import Location
from dask_dbscan._io.points import Points
from dask_dbscan._io.prefetch import map_prefetched
from dask_dbscan._io.table import LabeledFragment

_FIELDS_PER_BATCH = 2**19
_LEVELS = {".gz": {"compresslevel": 4}, ".xz": {"preset": 2}}  # the defaults are much slower


def write_text(path: Path, points: Points, labeled_fragments: Iterable[LabeledFragment]) -> None:
    location = Location.from_path(path)
    table, dialect, names = points.table, points.table.dialect, points.table.output_schema.names
    if location.suffix in (".tsv", ".tab"):
        delimiter = "\t"
    else:  # Semicolons accompany decimal commas, and some spreadsheets expect both.
        delimiter = ";" if dialect and dialect.syntax.delimiter == ";" else ","
    spellings = dict(zip(dialect.names, dialect.header or (), strict=False)) if dialect else {}
    header = [*(spellings.get(name, name) for name in names), table.label_column]

    def format_fragment(item: LabeledFragment) -> list[pa.Buffer]:
        rows = item.fragment.read_columns(names).append_column(header[-1], item.labels)
        # Text is several times the size of numbers, so batches bound the temporary memory.
        batches = rows.to_batches(max(1, _FIELDS_PER_BATCH // len(header)))
        return [_format_lines(batch.columns, delimiter) for batch in batches if len(batch)]

    codec = partial(fsspec.compression.compr[location.compression], mode="wb")
    with path.open("wb") as raw_file, codec(raw_file, **_LEVELS.get(path.suffix, {})) as file:
        if dialect and dialect.encoding != "utf-8":
            file.write(codecs.BOM_UTF8)  # Without it, spreadsheets assume a legacy encoding.
        file.write(_format_lines([pa.array([name]) for name in header], delimiter))
        buffers = map_prefetched(format_fragment, labeled_fragments, points.execution.threads)
        for buffer in chain.from_iterable(buffers):
            file.write(buffer)


def _format_lines(columns: list[pa.Array], delimiter: str) -> pa.Buffer:
    """CSV bytes. Arrow's own writer quotes all text, which would turn 42.5 into "42.5"."""
    quote, empty, separator, newline = (
        pa.scalar(text, pa.large_string()) for text in ('"', "", delimiter, "\n")
    )
    fields, special = [], f'"{delimiter}\r\n'
    for index, column in enumerate(convert_to_text(column).fill_null("") for column in columns):
        # Unquoted, a first field such as "# 5" would be read back as a comment.
        markers, comment = ("", "") if index else ("#%/", "|^ *(#|%|//)+ ")
        if may_contain(column, special + markers):
            escaped = pc.replace_substring(column, '"', '""')
            quoted = pc.binary_join_element_wise(quote, escaped, quote, empty)
            needs_quotes = pc.match_substring_regex(column, f"[{special}]{comment}")
            column = pc.if_else(needs_quotes, quoted, column)
        fields.append(column)
    fields[-1] = pc.binary_join_element_wise(fields[-1], newline, empty)
    lines = pc.binary_join_element_wise(*fields, separator)
    return pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), empty)[
        0
    ].as_buffer()
