"""Parquet. A span is a range of row groups."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from lancefeed_server.storage import files
from lancefeed_server.writing.importing.formats.format import BATCH_BYTES, Span
from lancefeed_server.writing.importing.formats.typed import Typed, even_spans
from lancefeed_server.writing.importing.streams import File

_MAX_BATCH_ROWS = 1 << 16


class Parquet(Typed):
    def spans(self, file: File, most_bytes: int) -> Iterator[Span]:
        return even_spans(file, _open(file).num_row_groups, most_bytes)

    def own_schema(self, file: File) -> pa.Schema:
        return _open(file).schema_arrow

    def may_be_blank(self, file: File) -> list[str]:
        """Lists the columns that might have no values.

        Some writers leave the least and the greatest value out for a single NaN.
        """
        about, names = (opened := _open(file)).metadata, opened.schema_arrow.names
        groups = [about.row_group(each) for each in range(about.num_row_groups)]
        return [
            name
            for at in range(about.num_columns)
            if groups and all(_lacks_bounds(group.column(at)) for group in groups)
            if (name := about.schema.column(at).path) in names
        ]

    def first_row(self, span: Span) -> int:
        metadata = _open(span.file).metadata
        return sum(metadata.row_group(group).num_rows for group in range(span.start))

    def batches(self, span: Span, names: list[str]) -> Iterator[pa.RecordBatch]:
        with _open(span.file) as file:
            for group in range(file.num_row_groups)[span.start : span.stop]:
                about = file.metadata.row_group(group)
                rows = BATCH_BYTES * about.num_rows // max(1, about.total_byte_size)
                size = max(1, min(_MAX_BATCH_ROWS, rows))
                yield from file.iter_batches(size, [group], names, use_threads=False)


def _lacks_bounds(chunk: pq.ColumnChunkMetaData) -> bool:
    found = chunk.statistics
    if found is None or found.has_min_max:
        return False
    return chunk.physical_type in ("DOUBLE", "FLOAT") or found.null_count == chunk.num_values


def _open(file: File) -> pq.ParquetFile:
    """Opens the file with a buffer, so that a huge row group is not held whole."""
    return pq.ParquetFile(
        files.open_raw(file.location),
        buffer_size=4 << 20,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Spark's own. Nanoseconds end in 2262
        page_checksum_verification=True,
    )
