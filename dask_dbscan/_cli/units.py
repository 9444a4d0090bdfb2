"""Option values with units: lengths, angles and durations.

The parse functions are Click types: a ValueError becomes a usage error that names the option.
"""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Literal, NamedTuple

import click

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_QUANTITY = re.compile(rf"\s*({_NUMBER})\s*([^\W\d_]+|°)\s*")

# The first name is the one that messages show.
_METERS = {
    "m meter meters metre metres": Fraction(1),
    "km kilometer kilometers kilometre kilometres": Fraction(1000),
    "cm": Fraction(1, 100),
    "mm": Fraction(1, 1000),
    "ft foot feet": Fraction("0.3048"),
    "yd yard yards": Fraction("0.9144"),
    "mi mile miles": Fraction("1609.344"),
    "nmi": Fraction(1852),
}
_DEGREES = {
    "deg degree degrees °": Fraction(1),
    "arcmin arcminute arcminutes": Fraction(1, 60),
    "arcsec arcsecond arcseconds": Fraction(1, 3600),
    "mas": Fraction(1, 3_600_000),
    "rad radian radians": Fraction("57.295779513082320877"),
}
# In decreasing order. The first names are those of pandas.
_NANOSECONDS = {
    "W w week weeks": Fraction(7 * 86400 * 10**9),
    "D d day days": Fraction(86400 * 10**9),
    "h H hr hour hours": Fraction(3600 * 10**9),
    "min m mins minute minutes": Fraction(60 * 10**9),
    "s sec secs second seconds": Fraction(10**9),
    "ms": Fraction(10**6),
    "us µs μs": Fraction(1000),
    "ns": Fraction(1),
}


class Distance(NamedTuple):
    value: float  # in meters for a length, and in degrees for an angle
    kind: Literal["number", "length", "angle"]
    text: str


def parse_distance(text: str) -> Distance:
    """Parse a positive number, which may have a unit of length or angle."""
    if not (match := _QUANTITY.fullmatch(text)):
        distance = Distance(click.FLOAT(text), "number", text)
    elif factor := _find_factor(match[2], _METERS):
        distance = Distance(_multiply(match[1], factor), "length", text)
    elif factor := _find_factor(match[2], _DEGREES):
        distance = Distance(_multiply(match[1], factor), "angle", text)
    else:
        units = _format_units(_METERS | _DEGREES)
        raise ValueError(f"the unit {match[2]!r} is unknown. Use one of {units}, or no unit.")
    if not distance.value > 0:
        raise ValueError(f"{text} is not a number above 0.")
    return distance


def parse_duration(text: str) -> int | float | str:
    """Parse a plain number, or a duration such as 1h30min, which becomes "90min"."""
    if re.fullmatch(_NUMBER, text):
        return int(text) if text.isdecimal() else float(text)
    terms = [(number, _find_factor(unit, _NANOSECONDS)) for number, unit in _QUANTITY.findall(text)]
    if not terms or _QUANTITY.sub("", text) or not all(factor for _, factor in terms):
        raise ValueError(
            f"{text!r} is neither a number of at least 0 nor a duration such as 5min or 1h30min. "
            f"The units are {_format_units(_NANOSECONDS)}."
        )
    nanoseconds = int(sum(Fraction(number) * factor for number, factor in terms))
    names, factor = next(item for item in _NANOSECONDS.items() if nanoseconds % item[1] == 0)
    return f"{nanoseconds // factor}{names.split()[0]}"


def _multiply(number: str, factor: Fraction) -> float:
    """Round only once, so that 1.1km equals 1100m."""
    return float(min(Fraction(number) * factor, Fraction(10**308)))


def _find_factor(unit: str, factors: Mapping[str, Fraction]) -> Fraction:
    """The size of `unit`, or 0 if it is unknown."""
    return next((size for names, size in factors.items() if unit in names.split()), Fraction(0))


def _format_units(factors: Mapping[str, Fraction]) -> str:
    return ", ".join(names.split()[0] for names in factors)
