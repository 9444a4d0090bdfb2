"""Reads one exact group key per row from columns of any type.

A key is an integer or text, so it means the same in every file, format and run. Text is built only
for the distinct values of a fragment.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.conversion import convert_to_text, is_text
from dask_dbscan._io.errors import ColumnError, MissingValueError
from dask_dbscan._io.fields import mask_missing
from dask_dbscan._io.table import ALL_ROWS, Fragment, RowIndex, Table

_MISSING_PROBLEM = "the group key is missing. Fill it in."


class GroupColumn(NamedTuple):
    name: str
    type: pa.DataType
    is_numeric: bool  # then the text "NA" is missing, and "7.0" is 7
    is_padded: bool  # as the fields of a text file may be

    @classmethod
    def from_table(cls, table: Table, name: str) -> GroupColumn:
        is_numeric, is_padded = name in table.numeric_columns, table.dialect is not None
        return cls(name, table.get_type(name), is_numeric, is_padded)

    def read_keys(self, fragment: Fragment, rows: RowIndex) -> tuple[np.ndarray, pa.Array]:
        """The code of each row, and the text of each code, which is null for a missing key."""
        column = fragment.read_columns([self.name], rows)[self.name].cast(self.type)
        array = column.combine_chunks()
        array = array.storage if isinstance(array, pa.ExtensionArray) else array
        array = convert_to_text(array) if pa.types.is_nested(array.type) else array
        encoded = array.dictionary_encode("encode")
        texts = convert_to_text(values := encoded.dictionary)
        if pa.types.is_floating(values.type):  # as the same number in an integer column
            is_integer = pc.and_(pc.equal(pc.trunc(values), values), pc.less(pc.abs(values), 2e18))
            integers = convert_to_text(values.cast(pa.int64(), safe=False))
            texts = pc.if_else(pc.is_nan(values), None, pc.if_else(is_integer, integers, texts))
        elif self.is_numeric and is_text(values.type):
            texts = pc.replace_substring_regex(mask_missing(texts), r"^(-?[0-9]+)[.,]0$", r"\1")
        texts = pc.utf8_trim_whitespace(texts) if self.is_padded else texts
        return encoded.indices.to_numpy(), pc.if_else(pc.equal(texts, ""), None, texts)

    def find_missing_keys(self, fragment: Fragment, rows: RowIndex) -> np.ndarray:
        codes, texts = self.read_keys(fragment, rows)
        return texts.is_null().to_numpy(zero_copy_only=False)[codes]

    def has_integer_keys(self, table: Table) -> bool:
        """Whether the type is an integer, or every field is the plain text of one."""
        if not (self.is_numeric and is_text(self.type)):
            return pa.types.is_integer(self.type)
        all_texts = (self.read_keys(fragment, ALL_ROWS)[1] for fragment in table.fragments)
        return all(_parse_integers(texts) is not None for texts in all_texts)

    def read_integer_keys(self, fragment: Fragment, rows: RowIndex) -> np.ndarray:
        if pa.types.is_integer(self.type):
            column = fragment.read_columns([self.name], rows)[self.name].cast(self.type)
            if not column.null_count:
                return column.to_numpy()
        codes, texts = self.read_complete_keys(fragment, rows)
        if (integers := _parse_integers(texts)) is None:
            raise ColumnError(
                f"{fragment.location.name}, column {self.name!r} has group keys that are not "
                "integers, but the model was fitted on integer keys. Select the same column."
            )
        return integers.to_numpy()[codes]

    def read_complete_keys(self, fragment: Fragment, rows: RowIndex) -> tuple[np.ndarray, pa.Array]:
        codes, texts = self.read_keys(fragment, rows)
        if texts.null_count:
            index = int(self.find_missing_keys(fragment, rows).argmax())
            with fragment.locate_field_errors(rows):
                raise MissingValueError(self.name, index, _MISSING_PROBLEM)
        return codes, texts


def read_text_keys(
    fragment: Fragment, rows: RowIndex, columns: list[GroupColumn]
) -> pa.DictionaryArray:
    """The text of one column, or a list such as ``["ann", "7"]`` for several."""
    parts = [column.read_complete_keys(fragment, rows) for column in columns]
    codes, texts = parts[0]
    if len(parts) > 1:
        for next_codes, next_texts in parts[1:]:
            pairs = pa.array(codes.astype(np.int64) * len(next_texts) + next_codes)
            codes = pairs.dictionary_encode().indices.to_numpy()
        representatives = np.empty(codes.max(initial=-1) + 1, np.int64)
        representatives[codes] = np.arange(len(codes))
        items = [_escape_text(texts).take(codes[representatives]) for codes, texts in parts]
        start, separator, end, empty = pa.array(['["', '", "', '"]', ""], pa.large_string())
        joined = pc.binary_join_element_wise(*items, separator)
        texts = pc.binary_join_element_wise(start, joined, end, empty)
    return texts.dictionary_encode().take(codes)  # "7" and "7.0" have become one text


def _escape_text(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')


def _parse_integers(texts: pa.Array) -> pa.Array | None:
    """None unless the integers reproduce the text: ``007`` is not the key 7."""
    with suppress(pa.ArrowInvalid):
        if (integers := texts.cast(pa.int64())).cast(texts.type).equals(texts):
            return integers
    return None
