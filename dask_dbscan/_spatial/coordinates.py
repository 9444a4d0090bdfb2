"""Identifies the latitude and longitude columns by name, for every spherical computation."""

import re
from collections.abc import Hashable, Sequence

# Geographic, equatorial, galactic and ecliptic coordinates.
_LATITUDE_WORDS = {"lat", "latitude", "dec", "decl", "declination", "dej", "decj", "glat", "elat"}
_LONGITUDE_WORDS = {"lon", "long", "lng", "longitude", "ra", "raj", "ascension", "glon", "elon"}


def split_words(name: Hashable) -> set[str]:
    """The lower-case words of a column name: two each in `pickup_lat` and `decimalLatitude`."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", str(name))
    return {word.lower() for word in words}


def find_latitude_longitude(names: Sequence[Hashable]) -> tuple[int, int] | None:
    """The indices of the latitude and the longitude in `names`, or None if they are ambiguous.

    Explicit names take precedence over `y` and `x`. Of two columns, one known name is sufficient.
    """
    # "RAdeg" splits into "r" and "adeg", so each name is also compared without that suffix.
    words = [split_words(name) | {str(name).lower().removesuffix("deg")} for name in names]
    for vocabulary in ((_LATITUDE_WORDS, _LONGITUDE_WORDS), ({"y"}, {"x"})):
        latitudes, longitudes = (
            [index for index, own in enumerate(words) if own & included and not own & excluded]
            for included, excluded in (vocabulary, vocabulary[::-1])
        )
        if len(latitudes) == len(longitudes) == 1:
            return latitudes[0], longitudes[0]
        if latitudes or longitudes:
            if len(names) == 2 and len(latitudes + longitudes) == 1:
                latitude = latitudes[0] if latitudes else 1 - longitudes[0]
                return latitude, 1 - latitude
            return None
    return None
