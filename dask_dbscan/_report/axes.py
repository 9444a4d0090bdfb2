"""Finds the columns that span the horizontal plane, for hulls and for the view from above."""

from collections.abc import Sequence
from dataclasses import replace

from dask_dbscan._spatial.coordinates import find_latitude_longitude, split_words
from dask_dbscan._spatial.metrics import Spherical, resolve_metric
from dask_dbscan._utils.optional_imports import import_optional

_EAST_WORDS, _NORTH_WORDS = {"east", "easting"}, {"north", "northing"}


def find_plane_axes(names: Sequence[str], sphere: Spherical | None) -> tuple[int, int] | None:
    """The indices of x and y, or of longitude and latitude. None unless both are identified."""
    if sphere:
        return 1 - sphere.latitude_axis, sphere.latitude_axis
    lowercase = [name.lower() for name in names]
    if lowercase.count("x") == lowercase.count("y") == 1:
        return lowercase.index("x"), lowercase.index("y")
    # With a third name, one known name does not determine the other.
    if axes := find_latitude_longitude([*names, ""]):
        return axes[1], axes[0]
    east, north = (
        [index for index, name in enumerate(names) if split_words(name) & words]
        for words in (_EAST_WORDS, _NORTH_WORDS)
    )
    return (east[0], north[0]) if len(east) == len(north) == 1 and east != north else None


def find_geographic_sphere(crs: object, plane_axes: tuple[int, int] | None) -> Spherical | None:
    """The Earth, if the first two columns are the degrees of a geographic `crs`."""
    if plane_axes not in ((0, 1), (1, 0)):
        return None
    definition = import_optional("pyproj", "geo").CRS.from_user_input(crs)
    if not (definition.is_geographic and definition.axis_info[0].unit_name == "degree"):
        return None
    earth = resolve_metric("great_circle")
    assert isinstance(earth, Spherical)
    return replace(earth, latitude_axis=plane_axes[1])
