"""Evaluates a parsed condition on the columns of a fragment, with the null semantics of SQL."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial, reduce
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.columns import find_column
from dask_dbscan._io.conversion import is_text
from dask_dbscan._io.errors import ReadError
from dask_dbscan._io.selection import RowFilter
from dask_dbscan._io.table import Table
from dask_dbscan._io.where_syntax import (
    Column,
    Comparison,
    Condition,
    Connective,
    IsNull,
    Membership,
    Negation,
    Operand,
    Value,
)

type _Kind = Literal["number", "time", "stored"]
type _Values = pa.Array | pa.ChunkedArray

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?")


def create_row_filter(table: Table, conditions: Sequence[Condition]) -> RowFilter:
    """Require all `conditions`. A text column is parsed as what it is compared with."""
    condition = Connective("and_kleene", tuple(conditions))
    names: dict[str, str] = {}
    default_kinds: dict[str, _Kind] = {}
    kinds: dict[str, _Kind] = {}
    for column, operand in _list_operands(condition):
        try:
            name = names[column.name] = find_column(table, column.name)
        except ValueError as error:
            raise ValueError(f"--where: {error} A text value needs 'quotes'.") from None
        default_kinds[name] = "number" if name in table.numeric_columns else "stored"
        if (kind := _get_kind(operand)) and kinds.setdefault(name, kind) != kind:
            raise ValueError(f"--where compares {name!r} with values of different types. Use one.")
    predicate = partial(_evaluate_condition, condition, names, table.dialect is not None)
    return RowFilter(columns=default_kinds | kinds, predicate=predicate)


def _list_operands(condition: Condition) -> Iterator[tuple[Column, Operand | None]]:
    """Yield each column, with what it is compared with."""
    match condition:
        case Comparison(_, column, operand):
            yield column, operand
            if isinstance(operand, Column):
                yield operand, column
        case Membership(column, values):
            yield from ((column, value) for value in values)
        case IsNull(column):
            yield column, None
        case Negation(child):
            yield from _list_operands(child)
        case Connective(_, children):
            for child in children:
                yield from _list_operands(child)


def _get_kind(operand: Operand | None) -> _Kind | None:
    if isinstance(operand, str):
        return "time" if _ISO_TIME.fullmatch(operand) else "stored"
    return "number" if type(operand) in (int, float) else None


def _evaluate_condition(
    condition: Condition, names: Mapping[str, str], is_text_file: bool, rows: pa.Table
) -> _Values:
    def get_values(column: Column) -> _Values:
        """NaN counts as null, and so does an empty field of a text file."""
        values = rows[names[column.name]]
        if pa.types.is_floating(values.type):
            values = values.cast(pa.float32()) if values.type == pa.float16() else values
            return pc.if_else(pc.is_nan(values), None, values)
        values = values.cast(pa.large_string()) if is_text(values.type) else values
        if is_text_file and is_text(values.type):
            return pc.if_else(pc.equal(values, ""), None, values)
        return values

    def evaluate_node(node: Condition) -> _Values:
        match node:
            case Negation(child):
                return pc.invert(evaluate_node(child))
            case Connective(function, children):
                return reduce(getattr(pc, function), map(evaluate_node, children))
            case IsNull(column):
                return pc.is_null(get_values(column))
        values = get_values(node.column)
        if values.null_count == len(values):  # its type may be arbitrary
            return pa.nulls(len(values), pa.bool_())
        try:
            if isinstance(node, Membership):
                values, value_set = _convert_literals(values, node.values)
                return pc.if_else(pc.is_valid(values), pc.is_in(values, value_set), None)
            if isinstance(node.operand, Column):
                operands = _unify_numbers(*map(_parse_times, (values, get_values(node.operand))))
                return pc.call_function(node.function, operands)
            values, value_set = _convert_literals(values, [node.operand])
            return pc.call_function(node.function, [values, value_set[0]])
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise ReadError(
                f"--where cannot compare column {node.column.name!r}, of type {values.type}, with "
                f"{node[-1]!r}: {error}"
            ) from None

    return evaluate_node(condition)


def _parse_times(values: _Values) -> _Values:
    """ISO 8601 text as timestamps, since text with different offsets sorts in another order."""
    first = values.drop_null()[:1].to_pylist() if is_text(values.type) else []
    if not (match := first and _ISO_TIME.fullmatch(first[0])):
        return values
    unit = "ns" if len(match[3] or "") > len(".123456") else "us"
    return values.cast(pa.timestamp(unit, "UTC" if match[4] else None))


def _convert_literals(values: _Values, literals: Sequence[Value]) -> list[_Values]:
    """Convert the column and the `literals`, which are of one kind, to a common type."""
    if isinstance(literals[0], bool):
        return [values.cast(pa.bool_()), pa.array(literals)]
    if not isinstance(literals[0], str):
        if pa.types.is_floating(values.type):  # so that 0.1 equals a float32 of 0.1, as in NumPy
            return [values, pa.array([float(literal) for literal in literals], values.type)]
        if pa.types.is_temporal(values.type):
            raise TypeError("write a time in quotes, such as '2026-01-31T12:00'.")
        is_large = all(isinstance(item, int) for item in literals) and any(
            abs(int(item)) >= 2**63 for item in literals
        )
        return _unify_numbers(values, pa.array(literals, pa.decimal128(38) if is_large else None))
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        return _convert_times(values, [str(literal) for literal in literals])
    if not is_text(values.type):
        raise TypeError("write a number without quotes.")
    return [values, pa.array(literals, values.type)]


def _convert_times(values: _Values, literals: list[str]) -> list[_Values]:
    """A literal without a time zone is in the zone of the column."""
    zone = getattr(values.type, "tz", None)
    unit = "ns" if getattr(values.type, "unit", None) == "ns" else "us"
    common_type, times = pa.timestamp(unit, zone), []
    for literal in literals:
        if datetime.fromisoformat(literal).tzinfo is None:
            time = pa.array([literal]).cast(pa.timestamp(unit))
            times.append(pc.assume_timezone(time, zone) if zone else time)
        elif zone:
            times.append(pa.array([literal]).cast(common_type))
        else:
            raise TypeError("the column has no time zone, so the value must have none.")
    return [values.cast(common_type), pa.concat_arrays(times)]


def _unify_numbers(*operands: _Values) -> list[_Values]:
    """Cast numbers to one type, which is exact unless an operand is floating-point."""
    types = {operand.type for operand in operands}
    if len(types) == 1 or any(is_text(item) or pa.types.is_temporal(item) for item in types):
        return list(operands)
    if any(map(pa.types.is_floating, types)):
        # Arrow rounds a decimal correctly only when it is converted through its text.
        texts = (v.cast(pa.string()) if pa.types.is_decimal(v.type) else v for v in operands)
        return [operand.cast(pa.float64(), safe=False) for operand in texts]
    is_wide = pa.uint64() in types or any(map(pa.types.is_decimal, types))
    common_type = pa.decimal256(76, 38) if is_wide else pa.int64()
    return [operand.cast(common_type) for operand in operands]
