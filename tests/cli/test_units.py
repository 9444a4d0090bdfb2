import math

import pandas as pd
import pytest

from dask_dbscan._cli.units import parse_distance, parse_duration


@pytest.mark.parametrize(
    ("text", "value", "kind"),
    [
        ("1e3", 1000, "number"),
        ("inf", math.inf, "number"),
        ("50m", 50, "length"),
        ("1.1 km", 1100, "length"),
        ("1e-1mi", 160.9344, "length"),
        ("10ft", 3.048, "length"),
        ("1arcsec", 1 / 3600, "angle"),
        (".5arcmin", 1 / 120, "angle"),
        ("2°", 2, "angle"),
        ("1rad", math.degrees(1), "angle"),
    ],
)
def test_distance_is_converted_to_meters_or_degrees(text, value, kind):
    assert parse_distance(text) == (value, kind, text)


@pytest.mark.parametrize(
    "text", ["5min", "1h30min", "1.5 h", "90s", "2 days", "250ms", "0s", "7ns"]
)
def test_duration_equals_that_of_pandas(text):
    assert pd.Timedelta(parse_duration(text)) == pd.Timedelta(text)


def test_integer_duration_stays_exact():
    assert parse_duration(str(2**53 + 1)) == 2**53 + 1
    assert parse_duration("0.5") == 0.5


@pytest.mark.parametrize("text", ["1,5h", "-5min", "1month", "1M", "min", "1h30", "nan", ""])
def test_ambiguous_duration_is_rejected(text):
    with pytest.raises(ValueError, match="such as 5min"):
        parse_duration(text)
