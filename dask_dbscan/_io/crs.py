"""Coordinate reference systems. pyproj is imported only for what a file does not state itself."""

import json
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dask_dbscan._io.errors import CRSError
from dask_dbscan._utils.optional_imports import import_optional

if TYPE_CHECKING:
    import pyproj

DEFAULT_CRS = "OGC:CRS84"
_UNKNOWN = "UNKNOWN"
_GEOGRAPHIC_TYPE = re.compile(r'"GeographicCRS"|GEOGCR?S\[', re.IGNORECASE)
_PROJECTED_TYPE = re.compile(r'"ProjectedCRS"|PROJCR?S\[', re.IGNORECASE)  # has a geographic base


@dataclass(frozen=True)
class CRS:
    """A coordinate reference system. Stored x is the longitude or easting, whatever it defines."""

    identifier: str
    definition: str  # PROJJSON, WKT or "authority:code"
    # What a file states beside the definition, as GeoTIFF keys do.
    declared_geographic: bool | None = None
    declared_metres_per_unit: float | None = None
    declared_vertical_metres_per_unit: float | None = None

    @classmethod
    def parse(cls, definition: object) -> CRS:
        """Interpret PROJJSON, WKT, "authority:code", an SRID, or None for an unknown CRS."""
        if isinstance(definition, str) and definition.startswith("{"):
            definition = json.loads(definition)
        if isinstance(definition, Mapping):
            text = json.dumps({key: definition[key] for key in sorted({*definition} - {"$schema"})})
            name, code = definition.get("name"), definition.get("id")
            identifier = code and f"{code['authority']}:{code['code']}".upper()
        else:
            text = str(definition or _UNKNOWN).strip("\0\n ")
            text = re.sub(r"(?i)^(srid:)?(?=\d+$)", "EPSG:", text)
            name = text.split('"')[1] if '"' in text else None
            code = re.search(r'(?:ID|AUTHORITY)\["(\w+)",\s*"?(\w+)"?\]\]$', text.upper())
            identifier = ":".join(code.groups()) if code else not name and text.upper()
        identifier = identifier or f"{name!r} (checksum {zlib.crc32(text.encode()):08x})"
        aliases = {"EPSG:4326": DEFAULT_CRS, "EPSG:0": _UNKNOWN}
        return cls(aliases.get(identifier, identifier), text)

    @property
    def is_known(self) -> bool:
        return self.identifier != _UNKNOWN

    @property
    def is_geographic(self) -> bool:
        """Whether x and y are angles. An unknown CRS does not exclude that."""
        if self.declared_geographic is not None:
            return self.declared_geographic
        if _PROJECTED_TYPE.search(self.definition):
            return False
        if self.identifier in (DEFAULT_CRS, _UNKNOWN) or _GEOGRAPHIC_TYPE.search(self.definition):
            return True
        with suppress(CRSError):
            return self.to_pyproj().is_geographic
        return False

    def validate_degrees(self) -> None:
        """Reject a geographic CRS in another unit, as far as pyproj is there to tell."""
        unit = "degree"
        if self.identifier not in (DEFAULT_CRS, _UNKNOWN):
            with suppress(CRSError, ModuleNotFoundError):
                unit = self.to_pyproj().axis_info[0].unit_name
        if not unit.lower().startswith("degree"):
            raise CRSError(
                f"The CRS {self.identifier} has the unit {unit}, but a spherical metric needs "
                "degrees. Transform the points to EPSG:4326."
            )

    def get_metres_per_unit(self) -> float | None:
        """The length of a unit of x and y; None if they are angles."""
        if self.is_geographic:
            return None
        return self.declared_metres_per_unit or self.to_pyproj().axis_info[0].unit_conversion_factor

    def get_vertical_metres_per_unit(self) -> float | None:
        """The length of a unit of z; None if the CRS has no such axis."""
        if self.declared_vertical_metres_per_unit or self.identifier in (DEFAULT_CRS, _UNKNOWN):
            return self.declared_vertical_metres_per_unit
        return next((axis.unit_conversion_factor for axis in self.to_pyproj().axis_info[2:]), None)

    def is_equivalent(self, other: CRS) -> bool:
        """Whether equal coordinates are equal positions. Without pyproj, only by identifier."""
        if self.identifier == other.identifier:
            return True
        with suppress(CRSError, ModuleNotFoundError):
            return self.to_pyproj().equals(other.to_pyproj(), ignore_axis_order=True)
        return False

    def to_pyproj(self) -> pyproj.CRS:
        library = import_optional("pyproj", "geo")
        try:
            return library.CRS(self.definition)
        except library.exceptions.CRSError:
            raise CRSError(
                f"PROJ cannot interpret the CRS {self.identifier}. Save the file with an EPSG code "
                "or a complete definition."
            ) from None
