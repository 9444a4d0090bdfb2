"""Copies the point records of LAS and LAZ files, and appends the label as an extra dimension."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from dask_dbscan._io.inputs import InputFile
from dask_dbscan._io.las import PointFragment, laspy, read_header
from dask_dbscan._io.points import Points
from dask_dbscan._io.prefetch import map_prefetched
from dask_dbscan._io.table import MISSING_LABEL, LabeledFragment, Table


def validate_las_inputs(inputs: Sequence[InputFile]) -> None:
    """Raise an error unless the records of `inputs` can be copied to one file."""
    if others := [file.location.name for file in inputs if file.format.name != "las"]:
        raise ValueError(f"LAS output needs LAS or LAZ input, unlike {others[0]}. Write Parquet.")
    first_encodings: dict[str, tuple[object, ...]] = {}
    for file in inputs:
        header = read_header(file.location)
        if header.global_encoding.waveform_data_packets_internal:
            raise ValueError(
                f"{file.location.name} contains waveform packets, which cannot be copied. Write "
                "Parquet, or move the packets to an external .wdp file."
            )
        # A dimension that only some files have is the previous label, or an error of the reader.
        encodings = {
            item.name: (item.dtype, *np.ravel([item.scales, item.offsets]))
            for item in header.point_format.extra_dimensions
        }
        time_type = header.global_encoding.gps_time_type
        encodings[""] = (header.point_format.id, *header.scales, *header.offsets, time_type)
        if any(first_encodings.setdefault(key, value) != value for key, value in encodings.items()):
            raise ValueError(
                f"{inputs[0].location.name} and {file.location.name} differ in point format, "
                "scale, offset or GPS time type, so one LAS file cannot contain both. Name an "
                "output directory, such as labeled/, to get one file for each input."
            )


def write_las(path: Path, points: Points, fragments: Iterable[LabeledFragment]) -> None:
    table, threads = points.table, points.execution.threads
    # The previous ids, and so the new ones, may need 64 bits.
    is_wide = (
        table.label_column in table.schema.names
        and table.get_type(table.label_column).bit_width > 32
    )
    label_type = pa.int64() if is_wide else pa.int32()
    header = _build_header(table, np.dtype(label_type.to_pandas_dtype()))

    def read_labeled_points(item: LabeledFragment) -> laspy.PackedPointRecord:
        assert isinstance(item.fragment, PointFragment)
        stored = item.fragment.load_points().array
        labeled = laspy.PackedPointRecord.zeros(len(stored), header.point_format)
        names = list(labeled.array.dtype.names[:-1])
        labeled.array[names] = stored[names]
        labeled.array[table.label_column] = item.labels.fill_null(MISSING_LABEL).cast(label_type)
        return labeled

    is_compressed = path.suffix.lower() == ".laz"
    backend = laspy.LazBackend.Lazrs if threads.count == 1 else None
    with (
        path.open("wb") as file,
        laspy.LasWriter(
            file, header, is_compressed, backend, closefd=False, encoding_errors="ignore"
        ) as writer,
    ):
        for labeled in map_prefetched(read_labeled_points, fragments, threads):
            writer.write_points(labeled)
        if header.evlrs:
            writer.write_evlrs(header.evlrs)


def _build_header(table: Table, label_dtype: np.dtype) -> laspy.LasHeader:
    location = table.fragments[0].location if table.fragments else table.files[0].location
    header, name = read_header(location), table.label_column
    if header.evlrs:
        header.evlrs[:] = map(_clean_description, header.evlrs)
    header.version = max(header.version, laspy.header.Version(1, 1))  # laspy cannot write 1.0
    for records in (header.vlrs, header.evlrs or []):
        # COPC's index has the byte offsets of the input.
        records[:] = [record for record in records if record.user_id != "copc"]
    descriptors = {
        descriptor.format_name(): descriptor
        for record in header.vlrs.get("ExtraBytesVlr")
        for descriptor in record.extra_bytes_structs
    }
    if name in header.point_format.extra_dimension_names:
        header.remove_extra_dim(name)
    description = "-1 is noise, -2 has no label"
    header.add_extra_dim(
        laspy.ExtraBytesParams(name, label_dtype, description, no_data=[MISSING_LABEL])
    )
    # laspy regenerates the descriptors without their no-data values, and would reset their ranges.
    # It leaves a record of a generic type unchanged.
    [record] = header.vlrs.extract("ExtraBytesVlr")
    *attributes, label = record.extra_bytes_structs
    label.options = label.NO_DATA_BIT_MASK
    if len(table.files) > 1:  # The ranges are those of one file.
        for descriptor in filter(lambda item: item.data_type, descriptors.values()):
            descriptor.options &= ~(label.MIN_BIT_MASK | label.MAX_BIT_MASK)
    record.extra_bytes_structs = [*(descriptors.get(i.format_name(), i) for i in attributes), label]
    header.vlrs.append(
        laspy.VLR(record.user_id, record.record_id, record.description, record.record_data_bytes())
    )
    return header


def _clean_description(record: laspy.VLR) -> laspy.VLR:
    """laspy keeps a description that is not ASCII as bytes, and rejects those in an EVLR."""
    if isinstance(record.description, str):
        return record
    description = record.description.decode("ascii", "ignore")
    return laspy.VLR(record.user_id, record.record_id, description, record.record_data_bytes())
