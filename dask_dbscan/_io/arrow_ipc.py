"""Arrow IPC files and streams. Feather is the file format."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.labeled_rows import LabeledRows
from dask_dbscan._io.locations import Location
from dask_dbscan._io.parquet import create_table
from dask_dbscan._io.parquet_metadata import ParquetMetadata
from dask_dbscan._io.points import Points
from dask_dbscan._io.spool import SpooledFragment, spool_batches
from dask_dbscan._io.table import (
    Fragment,
    LabeledFragment,
    ReadContext,
    Table,
    get_fragment_row_count,
)

_FILE_SIGNATURE = b"ARROW1"


def read_arrow(location: Location, context: ReadContext) -> Table:
    """Copy the rows, because a batch may have any size and may be compressed as a whole."""
    with pa.memory_map(location.copy_to_local(context.scratch_directory).path) as source:
        options = pa.ipc.IpcReadOptions(use_threads=context.use_threads)
        if source.read_at(len(_FILE_SIGNATURE), 0) == _FILE_SIGNATURE:
            reader = pa.ipc.open_file(source, options=options)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source, options=options)
        schema = pa.schema(map(_replace_views, reader.schema), reader.schema.metadata)
        parts = (batch.cast(schema) for batch in _split_batches(batches))
        spools = spool_batches(parts, context.scratch_directory)
        fragments: list[Fragment] = [SpooledFragment(location, *spool) for spool in spools]
    metadata = ParquetMetadata(schema.metadata or {})
    return create_table(location, "arrow", schema, fragments, metadata)


def write_arrow(path: Path, points: Points, fragments: Iterable[LabeledFragment]) -> None:
    rows = LabeledRows.from_points(points)
    schema, dictionaries = rows.schema.with_metadata(rows.build_footer()), {}
    for index, field in enumerate(rows.stored_fields):
        if pa.types.is_dictionary(field.type):  # A file has one dictionary for each column.
            dictionaries[index] = _merge_dictionaries(points.table, field)
            data_type = pa.dictionary(pa.int32(), dictionaries[index].type, field.type.ordered)
            schema = schema.set(index, field.with_type(data_type))
    create_writer = pa.ipc.new_stream if path.suffix.lower() == ".arrows" else pa.ipc.new_file
    with pa.OSFile(str(path), "wb") as file, create_writer(file, schema) as writer:
        for batch in (
            batch for table in rows.read_tables(fragments) for batch in table.to_batches()
        ):
            columns = batch.columns
            for index, dictionary in dictionaries.items():
                codes = pc.index_in(columns[index].dictionary.cast(dictionary.type), dictionary)
                columns[index] = pa.DictionaryArray.from_arrays(
                    codes.take(columns[index].indices),
                    dictionary,
                    ordered=schema[index].type.ordered,
                )
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _replace_views(field: pa.Field) -> pa.Field:
    """Polars writes string and binary views, which many of Arrow's functions do not take."""
    plain_types = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    if pa.types.is_dictionary(field.type):
        value_type = _replace_views(field.with_type(field.type.value_type)).type
        return field.with_type(pa.dictionary(field.type.index_type, value_type, field.type.ordered))
    return next(
        (field.with_type(new) for old, new in plain_types.items() if field.type == old), field
    )


def _split_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, batches):
        step = get_fragment_row_count(batch.nbytes // len(batch))
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _merge_dictionaries(table: Table, field: pa.Field) -> pa.Array:
    merged = pa.array([], table.get_type(field.name))
    for fragment in table.fragments:
        chunks = fragment.read_columns([field.name])[field.name].cast(field.type).chunks
        dictionaries = [chunk.dictionary.cast(merged.type) for chunk in chunks]
        merged = pc.unique(pa.chunked_array([merged, *dictionaries]))
    return merged
