"""Converts ISO 8601 text, and numbers with the units of the CF conventions, to Arrow times."""

import re
from bisect import bisect_left
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.errors import ColumnError, FieldError
from dask_dbscan._io.fields import TextColumn, mask_missing

# Spellings of ISO 8601 and RFC 3339, and those of SQL exports, that Arrow does not parse.
_REPLACEMENTS = (
    (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6"),
    (r"^(\d{4})/(\d\d)/(\d\d)", r"\1-\2-\3"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"(:\d\d(?:\.\d+)?) ([-+]\d\d:?\d\d)(?: [A-Z]+)?$", r"\1\2"),
    (r" ?(UTC|GMT)$", "Z"),
    (r"\[[^\]]+\]$", ""),
)
_ZONE = re.compile(r"[T ]\d.*[-+Z]")
_NANOSECONDS_BY_UNIT = {
    name: nanoseconds
    for names, nanoseconds in {
        "nanosecond ns": 1,
        "microsecond us": 10**3,
        "millisecond msec ms": 10**6,
        "second sec s": 10**9,
        "minute min": 60 * 10**9,
        "hour hr h": 3600 * 10**9,
        "day d": 86400 * 10**9,
    }.items()
    for name in names.split()
}
_CF_UNITS = re.compile(
    rf"\s*({'|'.join(_NANOSECONDS_BY_UNIT)})s?\s+since\s+(\d+)-(\d+)-(\d+)"
    r"(?:[T ]\s*(\d+)(?::(\d+)(?::(\d+)(?:\.(\d*))?)?)?)?"
    r"\s*(?:Z|UTC|GMT|([-+]?)(\d\d?):?(\d\d)?)?\s*",
    re.IGNORECASE,
)


class TimeUnits(NamedTuple):
    """The CF attributes of a time variable, such as "hours since 1900-01-01"."""

    units: str
    calendar: str

    def get_type(self, name: str) -> pa.DataType:
        """A timestamp; or a duration since the epoch, in a model calendar such as 360_day."""
        unit = "ns" if self._parse_units(name)[0] == 1 else "us"
        return pa.timestamp(unit) if self._is_gregorian else pa.duration(unit)

    def decode_times(self, column: pa.ChunkedArray, name: str, data_type: pa.DataType) -> pa.Array:
        tick = 1 if data_type.unit == "ns" else 1000
        step, epoch = (nanoseconds // tick for nanoseconds in self._parse_units(name))
        values = column.fill_null(0).to_numpy()
        # xarray stores a missing time as the smallest int64.
        is_missing = column.is_null(nan_is_null=True).to_numpy() | (values == -(2**63))
        values = np.where(is_missing, 0, values)
        if (invalid := np.flatnonzero(np.abs(values * float(step) + epoch) >= 2.0**63)).size:
            problem = f"{values[invalid[0]]} {self.units} is out of range. Set it as _FillValue."
            raise FieldError(name, int(invalid[0]), problem)
        whole = values.astype(np.int64)
        ticks = whole * step + epoch
        if values.dtype.kind == "f":
            ticks += np.rint((values - whole) * step).astype(np.int64)
        return pa.array(ticks, data_type, mask=is_missing)

    @property
    def _is_gregorian(self) -> bool:
        return self.calendar in ("standard", "gregorian", "proleptic_gregorian")

    def _parse_units(self, name: str) -> tuple[int, int]:
        """The nanoseconds of one unit, and those from 1970 to the epoch."""
        if not (match := _CF_UNITS.fullmatch(self.units)):
            raise ColumnError(
                f"Column {name!r} has the units {self.units!r}; expected a fixed unit and a date, "
                "such as 'hours since 2000-01-01'. Save the times with such units."
            )
        unit, *parts, fraction, sign, zone_hours, zone_minutes = match.groups("")
        step = _NANOSECONDS_BY_UNIT[unit.lower()]
        if not self._is_gregorian:
            return step, 0
        year, month, day, hours, minutes, seconds = (int(part or 0) for part in parts)
        elapsed = date(year, month, day) - date(1970, 1, 1)
        if (year, month, day) < (1582, 10, 15) and self.calendar != "proleptic_gregorian":
            century = (year - (month < 3)) // 100  # Before the reform, the epoch is a Julian date.
            elapsed += timedelta(century - century // 4 - 2)
        offset = (60 * int(zone_hours or 0) + int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
        elapsed += timedelta(hours=hours, minutes=minutes - offset, seconds=seconds)
        return step, elapsed // timedelta(seconds=1) * 10**9 + int(fraction.ljust(9, "0")[:9])


def infer_timestamp_type(sample: TextColumn) -> pa.DataType:
    """The zone of the first field, in microseconds unless `sample` has more digits."""
    fields = _normalize_times(sample).drop_null()
    unit = "ns" if pc.any(pc.match_substring_regex(fields, r"\.\d{7}")).as_py() else "us"
    return pa.timestamp(unit, "UTC" if len(fields) and _ZONE.search(fields[0].as_py()) else None)


def parse_times(column: TextColumn, name: str, data_type: pa.DataType) -> TextColumn:
    """Parse ISO 8601 text as the timestamp `data_type`, with null for missing values."""
    if (times := _cast_times(column, data_type)) is not None:  # a clean column needs only this
        return times
    if (times := _cast_times(mask_missing(column), data_type)) is not None:
        return times
    fields = _normalize_times(column)
    if (times := _cast_times(fields, data_type)) is not None:
        return times
    index = bisect_left(
        range(len(fields)), True, key=lambda i: _cast_times(fields[: i + 1], data_type) is None
    )
    field, other_zone = fields[index : index + 1], None if data_type.tz else "UTC"
    if _cast_times(field, pa.timestamp(data_type.unit, other_zone)) is not None:
        problem = (
            f"has {'a' if other_zone else 'no'} time zone, unlike the column's first time. Give "
            "every time a zone, or none."
        )
    elif _cast_times(field, pa.timestamp("ns", data_type.tz)) is not None:
        problem = "has nanoseconds, unlike the column's first times. Round it to microseconds."
    else:
        problem = "is not an ISO 8601 time such as 2026-05-31T14:30:00. Convert it to that format."
    raise FieldError(name, index, f"{column[index].as_py()[:60]!r} {problem}")


def _cast_times(fields: TextColumn, data_type: pa.DataType) -> TextColumn | None:
    with suppress(pa.ArrowInvalid):
        fields[:1].cast(data_type)  # Arrow formats a message for every field that fails.
        return fields.cast(data_type)
    return None


def _normalize_times(column: TextColumn) -> TextColumn:
    fields = pc.utf8_upper(mask_missing(column))
    fields = pc.if_else(pc.equal(fields, "NAT"), None, fields)
    for pattern, replacement in _REPLACEMENTS:
        fields = pc.replace_substring_regex(fields, pattern, replacement)
    return fields
