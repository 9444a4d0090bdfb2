"""Selection of the columns to cluster on."""

import difflib
import re
import shlex
import warnings
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dask_dbscan._io.conversion import convert_to_floats, is_list
from dask_dbscan._io.errors import format_names
from dask_dbscan._io.table import Table, find_matching_columns
from dask_dbscan._spatial.coordinates import find_latitude_longitude, split_words

_SAMPLE_ROWS = 10_000
_MAX_PLAUSIBLE_DEGREES = 10  # as eps: 1,100 km
_ID_OR_LABEL_WORDS = {
    *("id", "idx", "index", "key", "uid", "fid", "objectid", "rowid", "unnamed", "zip", "code"),
    *("label", "labels", "class", "cluster", "target", "category", "truth"),
}
_COORDINATE_NAME = re.compile(r"[xyz]|[xf]_?\d+|lat|latitude|lon|long|lng|longitude", re.IGNORECASE)


def choose_columns(
    table: Table,
    requested: Sequence[str] | None = None,
    *,
    is_spherical: bool = False,
    reserved: Sequence[str] = (),
    auxiliary: Sequence[str] = (),
) -> list[str]:
    """Resolve the `requested` columns, or choose a default. Decisions go to `table.notes`.

    If `is_spherical`, the order is (latitude, longitude). For a private table, no row is read.
    `reserved` columns hold weights, labels or keys, and are never coordinates. `auxiliary` ones are
    filtered or aggregated, and are default coordinates only if their name or the format says so.
    """
    if requested is None:
        columns = _choose_default_columns(table, is_spherical, reserved, auxiliary)
    else:
        columns = list_candidate_columns(table, requested)
        for name in columns:
            if name in reserved or columns.count(name) > 1:
                raise ValueError(f"Column {name!r} is given twice. Use each column only once.")
    if is_spherical and len(columns) == 2:
        columns = [columns[index] for index in find_latitude_longitude(columns) or (0, 1)]
        table.notes.append(f"Reading {columns[0]!r} as latitude and {columns[1]!r} as longitude.")
    return columns


def list_candidate_columns(table: Table, requested: Sequence[str] | None) -> list[str]:
    """The `requested` columns, or those among which the default ones are chosen."""
    if requested is None:
        return table.coordinate_columns or table.numeric_columns
    return table.expand_geometry_columns([find_column(table, name) for name in requested])


def find_column(table: Table, name: str) -> str:
    """Resolve a case-insensitive name, or a 1-based index, to a name of the table."""
    names = table.column_names
    matches = find_matching_columns(name, names)
    if len(matches) > 1:
        raise ValueError(f"{name!r} could be any of {format_names(matches)}. Spell it exactly.")
    if matches:
        return matches[0]
    # If some names are numbers, a number that matches none is a mistake and not an index.
    if name.isdecimal() and 1 <= int(name) <= len(names) and not any(map(str.isdecimal, names)):
        return names[int(name) - 1]
    similar = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {similar[0]!r}?" if similar else "Choose from them."
    if table.dialect and not similar:
        hint += " If the header is on a later line, give --skip-rows."
    raise ValueError(f"{table.name} has no column {name!r}. It has {format_names(names)}. {hint}")


def warn_if_degrees(table: Table, columns: Sequence[str], eps: float) -> str | None:
    """For a planar metric on angles, warn if `eps` is evidently in metres, or return a note."""
    if not (pair := _find_spherical_pair(columns)):
        return None
    crs = table.crs.get(table.geometry_axes.get(pair[0], pair)[0])
    if crs and not crs.is_geographic:
        return None
    is_angle = crs is not None or "y" not in split_words(pair[0])  # x and y may be planar
    hint = f"For metres on the Earth, give --columns {_quote(pair)} --metric great_circle"
    hint += ", or a unit, such as --eps 50m." if is_angle else "."
    if eps >= (1 if is_angle else _MAX_PLAUSIBLE_DEGREES):
        sample = _read_finite_values(table, pair).values()
        ranges = np.array([(v.min(), v.max()) if len(v) else (np.nan,) * 2 for v in sample])
        extent = np.ptp(ranges, axis=1).max()
        max_eps = min(extent, _MAX_PLAUSIBLE_DEGREES) if is_angle else extent
        if (np.abs(ranges) <= [[90], [360]]).all() and eps >= max_eps:
            message = f"{pair[0]!r} and {pair[1]!r} appear to be degrees, so --eps {eps:g} is about"
            warnings.warn(f"{message} {111 * eps:,.0f} km. {hint}", stacklevel=2)
            return None
    return f"Distances are in the units of the columns. {hint}" if is_angle else None


def _find_spherical_pair(names: Sequence[str]) -> list[str]:
    """Return the latitude and the longitude column if both names are known, or else no names."""
    # With only two names, one known name would be sufficient.
    return [names[index] for index in find_latitude_longitude([*names, "", ""]) or ()]


def _choose_default_columns(
    table: Table, is_spherical: bool, reserved: Sequence[str], auxiliary: Sequence[str]
) -> list[str]:
    numeric = [name for name in list_candidate_columns(table, None) if name not in reserved]
    if is_spherical and not (numeric := _find_spherical_pair(numeric)):
        raise ValueError(
            f"The column names of {table.name} ({format_names(table.column_names)}) do not "
            "identify one latitude and one longitude. Give --columns LATITUDE,LONGITUDE, in that "
            "order, by name or by 1-based index, such as --columns 2,1."
        )
    if is_spherical or table.coordinate_columns:
        return numeric
    candidates = [name for name in numeric if not split_words(name) & _ID_OR_LABEL_WORDS]
    named = [name for name in candidates if _is_coordinate_name(name, numeric)]
    is_comment = table.dialect and table.dialect.is_header_comment
    if is_comment and candidates != numeric and len(named) < 2:
        raise ValueError(
            f"The comment above the data of {table.name} could be column names or a title, so "
            f"{format_names([name for name in numeric if name not in candidates])} could be a "
            f"label or a coordinate. Give --columns, such as --columns {_quote(numeric)}."
        )
    named += _find_spherical_pair(numeric)
    omitted = [name for name in candidates if name in auxiliary and name not in named]
    select = _select_by_schema if table.options.is_private else _select_by_values
    columns = select(table, [name for name in candidates if name not in omitted], numeric)
    if omitted and len(columns) == 1 and not is_list(table.schema.field(columns[0]).type):
        raise ValueError(
            f"Without the filtered or aggregated {format_names(omitted)}, only {columns[0]!r} "
            "remains as a coordinate. Name the coordinates with --columns."
        )
    if not columns:
        raise ValueError(
            f"{table.name} has no column of numbers that is not an id or a label. It has "
            f"{format_names(table.schema.names)}. Name the coordinates with --columns."
        )
    used = (*columns, *reserved, *auxiliary)
    if excluded := [name for name in table.schema.names if name not in used]:
        table.notes.append(f"Left out as text, ids or labels: {format_names(excluded)}.")
    return columns


def _select_by_values(table: Table, candidates: list[str], numeric: list[str]) -> list[str]:
    """Exclude row counters. Other integer columns beside non-integer ones are ambiguous."""
    sample = _read_finite_values(table, candidates, _SAMPLE_ROWS)
    integral = [
        name
        for name, values in sample.items()
        if not _is_coordinate_name(name, numeric) and np.array_equal(values, values.round())
    ]
    counters = [name for name in integral if set(np.diff(sample[name])) == {1}]
    columns = [name for name in candidates if name not in counters]
    continuous = [name for name in columns if name not in integral]
    if continuous and continuous != columns:
        raise ValueError(
            f"The integers in {format_names([name for name in columns if name in integral])} could "
            f"be ids or labels. Specify the columns: --columns {_quote(continuous)} leaves them "
            f"out, and --columns {_quote(columns)} uses them."
        )
    return columns


def _select_by_schema(table: Table, candidates: list[str], numeric: list[str]) -> list[str]:
    """Select the columns whose name or floating-point type shows that they are coordinates."""
    named = [name for name in candidates if _is_coordinate_name(name, numeric)]
    types = {name: table.schema.field(name).type for name in candidates}
    columns = [
        name
        for name, data_type in types.items()
        if name in named or pa.types.is_floating(data_type) or is_list(data_type)
    ]
    if columns != candidates and len(named) < 2:
        raise ValueError(
            f"A private fit does not inspect rows to choose its columns, and the header of "
            f"{table.name} does not identify the coordinates. Give --columns, such as --columns "
            f"{_quote(candidates[:8])}."
        )
    return columns


def _is_coordinate_name(name: str, names: Sequence[str]) -> bool:
    # y is a coordinate beside x, and the target beside x0 and x1.
    is_target = name.lower() == "y" and not find_matching_columns("x", names)
    return _COORDINATE_NAME.fullmatch(name) is not None and not is_target


def _read_finite_values(
    table: Table, names: list[str], max_rows: int | None = None
) -> dict[str, np.ndarray]:
    """Read the finite values of each column from the first fragment."""
    fragment, finite_values = table.fragments[0], {}
    rows = fragment.read_columns(names).slice(0, max_rows)
    for name in names:
        with fragment.locate_field_errors():
            values = convert_to_floats(rows[name], name, fragment.get_decimal_mark(name)).ravel()
        finite_values[name] = values[np.isfinite(values)]
    return finite_values


def _quote(names: Sequence[str]) -> str:
    return shlex.quote(",".join(names))
