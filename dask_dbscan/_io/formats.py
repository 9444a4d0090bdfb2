"""The registry of file formats. A new format needs one entry here."""

from typing import NamedTuple


class FileFormat(NamedTuple):
    """`reader` and `writer` are "module:function", so a run imports only the formats it uses.

    A reader maps (Location, ReadContext) to a Table. A writer takes a local path, the Points and
    an iterable of LabeledFragment.
    """

    name: str
    suffixes: tuple[str, ...]
    reader: str
    writer: str | None = None
    writer_dependency: tuple[str, str] | None = None  # (module, extra), checked before the fit
    is_compressible: bool = False
    input_validator: str | None = None  # raises if the writer cannot take a list of InputFile


FORMATS = {
    file_format.name: file_format
    for file_format in (
        FileFormat(
            "csv",
            (".csv", ".tsv", ".tab", ".txt", ".xyz", ".dat"),
            "text:read_text",
            "text_output:write_text",
            is_compressible=True,
        ),
        FileFormat(
            "parquet",
            (".parquet", ".parq", ".pq", ".geoparquet"),
            "parquet:read_parquet",
            "parquet_output:write_parquet",
        ),
        FileFormat("npy", (".npy",), "arrays:read_npy", "writing:write_npy"),
        FileFormat(
            "zarr", (".zarr",), "arrays:read_zarr", "writing:write_zarr", ("zarr", "formats")
        ),
        FileFormat("hdf5", (".h5", ".hdf5", ".hdf", ".nc", ".nc4"), "arrays:read_hdf5"),
        FileFormat(
            "las",
            (".las", ".laz"),
            "las:read_las",
            "las_output:write_las",
            ("laspy", "las"),
            input_validator="las_output:validate_las_inputs",
        ),
        FileFormat("ply", (".ply",), "ply:read_ply"),
        FileFormat(
            "arrow",
            (".arrow", ".feather", ".ipc", ".arrows"),
            "arrow_ipc:read_arrow",
            "arrow_ipc:write_arrow",
        ),
        FileFormat(
            "gpkg",
            (".gpkg",),
            "vector:read_geopackage",
            "vector:write_geopackage",
            ("pyogrio", "geo"),
        ),
        FileFormat(
            "geojson",
            (".geojson", ".geojsonl", ".geojsons"),
            "vector:read_geojson",
            "vector:write_geojson",
            ("pyogrio", "geo"),
        ),
    )
}


def find_format(suffix: str) -> FileFormat | None:
    return next((entry for entry in FORMATS.values() if suffix in entry.suffixes), None)
